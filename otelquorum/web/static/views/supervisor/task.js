// The view of one task: its evidence, its transcript, and the operator's actions.
import {
  Badge, Card, Copy, Dialog, Field, Heading, Icon, Pending, STATUSES, StateBadge, Time, api, can, html,
  toRun, useApi, useState,
} from "../../kit.js";
import { AgentLink, DetailList, FAST_POLL, PermissionRequests, TaskBadge, TranscriptCard } from "./common.js";

const DECISIONS = {
  approve: { label: "Approve", says: "This accepts the changes to protected paths in the commit that was checked, and closes the task. Read them first." },
  retry: { label: "Send back", says: "Its agent goes on, with new limits." },
  cancel: { label: "Cancel task", says: "Its agent stops. Its branch and files are kept." },
};

function choices({ state, awaits_approval }) {
  if (state === "needs_person") return [...(awaits_approval ? ["approve"] : []), "retry", "cancel"];
  return ["open", "working"].includes(state) ? ["cancel"] : [];
}

export function Task({ id }) {
  const { data: task, error } = useApi(`tasks/${encodeURIComponent(id)}`, {}, FAST_POLL);
  const [verb, setVerb] = useState();
  if (!task) return html`<${Heading} title="Task ${id}" /><${Pending} error=${error} />`;

  const decide = ({ note }) => api(`tasks/${task.id}/${verb}`, { body: { note: note?.trim() || undefined } });
  return html`<${Heading} title=${task.title} note="Task ${task.id}">
      ${can("operate") && choices(task).map((name) => html`
        <button key=${name} class=${name === "approve" ? "primary" : null} onClick=${() => setVerb(name)}>${DECISIONS[name].label}</button>`)}
    <//>
    ${task.state === "needs_person" && html`<p class="notice warn"><${Icon} name="flag" /><span class="said">${task.note}</span></p>`}
    <${PermissionRequests} filter=${(request) => request.task === task.id} />
    <div class="split">
      <div class="stack">
        ${task.body && html`<${Card} title="What to do"><p class="said">${task.body}</p><//>`}
        <${TranscriptCard} task=${task.id} />
      </div>
      <div class="stack">
        <${Card} title="Task" aside=${html`<${TaskBadge} state=${task.state} />`}><${DetailList} of=${{
          Agent: task.agent && html`<${AgentLink} name=${task.agent} />`,
          Branch: html`<code>${task.branch}</code> <${Copy} text=${task.branch} label="Copy the branch's name" />`,
          Checked: task.commit && html`<code title=${task.commit}>${task.commit.slice(0, 12)}</code>`,
          Turns: task.turns,
          Retries: task.retries,
          Filed: html`<${Time} at=${task.created_at} />`,
          Due: task.state === "working" && html`<${Time} at=${task.deadline} />`,
        }} /><//>
        ${task.base && html`<${Evidence} runId=${task.run_id} />`}
      </div>
    </div>
    ${verb && html`<${Dialog} title=${DECISIONS[verb].label} action=${DECISIONS[verb].label} onSubmit=${decide} onClose=${() => setVerb()}>
      <p>${DECISIONS[verb].says}</p>
      ${verb === "approve" && task.commit && html`<pre>git diff ${task.base.slice(0, 12)} ${task.commit.slice(0, 12)}</pre>`}
      ${verb === "retry" && html`<${Field} label="What to tell it" name="note" rows="3" />`}
    <//>`}`;
}

function Evidence({ runId }) {
  const { data: run, error } = useApi(`runs/${runId}`, {}, FAST_POLL);
  if (!run) return html`<${Card} title="Evidence"><${Pending} error=${error} /><//>`;
  const isUnchecked = (branch) => run.state === "waiting" && branch.status === "missing";
  return html`<${Card} title="Evidence" aside=${html`<${StateBadge} state=${run.state} />`} flush>
    <ul class="list crew" aria-label="Evidence">
      ${run.branches.map((branch) => html`<li key=${branch.id} class="row"><code>${branch.id}</code>
        <${Badge} ...${isUnchecked(branch) ? { label: "Owed", icon: "clock" } : STATUSES[branch.status]} />
      </li>`)}
      <li><a href=${toRun(runId)}>See its run</a></li>
    </ul>
  <//>`;
}
