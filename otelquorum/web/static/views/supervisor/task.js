// The view of one task: its evidence, its transcript, and the operator's actions.
import {
  Badge, Card, Copy, Heading, Notice, Pending, STATUSES, StateBadge, Time, html, toRun, useApi,
} from "../../kit.js";
import { TaskActions } from "./actions.js";
import { AgentLink, DetailList, FAST_POLL, TaskBadge } from "./common.js";
import { PermissionRequests } from "./permissions.js";
import { TranscriptCard } from "./transcript.js";

export function Task({ id }) {
  const { data: task, error } = useApi(`tasks/${encodeURIComponent(id)}`, {}, FAST_POLL);
  if (!task) return html`<${Heading} title="Task ${id}" /><${Pending} error=${error} />`;

  return html`<${Heading} title=${task.title} note="Task ${task.id}"><${TaskActions} task=${task} /><//>
    ${task.state === "needs_person" && html`<${Notice}><span class="said">${task.note}</span><//>`}
    <${PermissionRequests} filter=${(request) => request.task === task.id} />
    <div class="split">
      <div class="stack">
        <${FailedChecks} task=${task} />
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
    </div>`;
}

/** Why each branch failed when it was last checked, unless the task's note already says so. */
function FailedChecks({ task: { failed_checks, state, note } }) {
  const failures = Object.entries(failed_checks).filter(([, why]) => state !== "needs_person" || !note?.includes(why));
  return failures.length > 0 && html`<${Card} title="Why the last check failed" flush><ul class="list failures">
    ${failures.map(([name, why]) => html`<li key=${name} class="stack tight"><code>${name}</code><pre tabindex="0">${why}</pre></li>`)}
  </ul><//>`;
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
