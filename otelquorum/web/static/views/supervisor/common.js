// Components that the supervisor's views (Tasks, Chat and Agents) share.
import { Badge, html, stylesheet, to } from "../../kit.js";

await stylesheet(import.meta.url);

export const FAST_POLL = { every: 1000 };

export const TASK_STATES = {
  needs_person: { label: "Needs a person", tone: "warn", icon: "flag" },
  working: { label: "Working", tone: "info", icon: "tool" },
  open: { label: "Open", tone: "idle", icon: "clock" },
  done: { label: "Done", tone: "good", icon: "check" },
  cancelled: { label: "Cancelled", tone: "idle", icon: "ban" },
};

const AGENT_STATES = {
  asking: { label: "Asking", tone: "warn", icon: "question" },
  failing: { label: "Failing", tone: "bad", icon: "alarm" },
  working: { label: "Working", tone: "info", icon: "tool" },
  checking: { label: "Being checked", tone: "odd", icon: "search" },
  idle: { label: "Idle", icon: "clock" },
  stopped: { label: "Not running", icon: "minus" },
};

export const TaskBadge = ({ state }) => html`<${Badge} ...${TASK_STATES[state]} />`;
export const AgentBadge = ({ state }) => html`<${Badge} ...${AGENT_STATES[state]} />`;
export const TaskLink = ({ id }) => id && html`<a href=${to(`/tasks/${id}`)}>Task ${id}</a>`;
export const AgentLink = ({ name }) => name && html`<a href=${to(`/agents/${name}`)}>${name}</a>`;

export const DetailList = ({ of }) => html`<dl class="facts">
  ${Object.entries(of).map(([name, value]) => (value || value === 0) && html`<dt>${name}</dt><dd>${value}</dd>`)}
</dl>`;
