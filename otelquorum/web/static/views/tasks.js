// The Tasks view: the list of tasks, or one task.
import {
  Card, Dialog, Empty, Field, Heading, Pager, Pending, Table, Time, api, can, count, go, html,
  newIdempotencyKey, sum, to, useApi, useState,
} from "../kit.js";
import { Task } from "./supervisor/task.js";
import { AgentLink, TASK_STATES, TaskBadge } from "./supervisor/common.js";
import { PermissionRequests } from "./supervisor/permissions.js";

export default function Tasks({ rest, query }) {
  return rest ? html`<${Task} id=${rest} />` : html`<${List} query=${query} />`;
}

const COLUMNS = {
  State: (task) => html`<${TaskBadge} state=${task.state} />`,
  Task: (task) => task.id,
  Title: (task) => html`<a href=${to(`/tasks/${task.id}`)}>${task.title}</a>`,
  Agent: (task) => html`<${AgentLink} name=${task.agent} />`,
  Turns: (task) => task.turns,
  Retries: (task) => task.retries,
  Changed: (task) => html`<${Time} at=${task.updated_at} />`,
};

function List({ query }) {
  const { state, cursor } = query;
  const { data, error } = useApi("tasks", { state, cursor }, { keep: true });
  const [isFiling, setFiling] = useState(false);
  const tab = (name, label, number) => html`<a href=${to("/tasks", { state: name })}
    aria-current=${name === (state ?? "") ? "page" : null}>${label} <b>${count(number)}</b></a>`;

  return html`<${Heading} title="Tasks">
      ${can("operate") && html`<button class="primary" onClick=${() => setFiling(true)}>New task</button>`}
    <//>
    <${PermissionRequests} />
    ${data ? html`
      <nav class="row states" aria-label="States">
        ${tab("", "All", sum(Object.values(data.counts)))}
        ${Object.entries(TASK_STATES).map(([name, { label }]) => tab(name, label, data.counts[name]))}
      </nav>
      <div class="tasks"><${Card} flush>${data.tasks.length
        ? html`<${Table} label="Tasks" columns=${COLUMNS} rows=${data.tasks} rowKey=${(task) => task.id} />`
        : html`<${Empty} title=${state ? "No task is in this state" : "No tasks yet"}>A task closes only when its branch passes the checks.<//>`}
      <//></div>
      <${Pager} query=${query} next=${data.next} />`
    : html`<${Pending} error=${error} />`}
    ${isFiling && html`<${NewTask} onClose=${() => setFiling(false)} />`}`;
}

/** The idempotency key is part of the draft, so a resend after a lost reply files the task once. */
function NewTask({ onClose }) {
  const [key] = useState(newIdempotencyKey);
  const file = async (body) => go(to(`/tasks/${(await api("tasks", { body })).id}`));
  return html`<${Dialog} title="New task" action="File it" draft="new task" onSubmit=${file} onClose=${onClose}>
    <${Field} label="Title" name="title" required />
    <${Field} label="What to do" name="body" rows="6" />
    <input hidden name="idempotency_key" defaultValue=${key} />
  <//>`;
}
