// Components that the supervisor's views (Tasks, Chat and Agents) share.
import {
  Badge, Card, Problem, Time, api, can, clock, html, dateTime, sentence, stylesheet, to, useApi,
  useLayoutEffect, useRef, useState,
} from "../../kit.js";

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

/** The requests for permission that wait, perhaps only those of one agent or task. */
export function PermissionRequests({ filter = () => true }) {
  const waiting = useApi("permissions", {}, FAST_POLL).data?.permissions.filter(filter) ?? [];
  const [problem, setProblem] = useState();
  // The second click of a double one would land on the next request.
  const answer = (id, allow) => (event) => event.detail < 2 &&
    api(`permissions/${id}`, { body: { allow } }).then(() => setProblem(), (error) => setProblem(error.message));
  return html`${problem && html`<${Problem}>${sentence(problem)}<//>`}
    ${waiting.length > 0 && html`<${Card} title="Requests for permission" flush>
      <ul class="list requests">${waiting.map((request) => html`<li key=${request.id} class="stack tight">
        <div class="row">
          <${Badge} label=${request.kind} tone="warn" icon="question" />
          <${AgentLink} name=${request.agent} /><${TaskLink} id=${request.task} />
          <span class="muted"><${Time} at=${request.at} /></span>
        </div>
        <strong>${request.title}</strong>
        ${request.detail && html`<pre tabindex="0">${request.detail}</pre>`}
        ${can("operate") && html`<div class="row">
          <button class="primary" onClick=${answer(request.id, true)}>Allow</button>
          <button onClick=${answer(request.id, false)}>Deny</button>
        </div>`}
      </li>`)}</ul>
    <//>`}`;
}

/** It stays at its end, unless the reader has scrolled back. */
export function Transcript({ label, entries }) {
  const box = useRef(), isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current.scrollTop = box.current.scrollHeight;
  }, [entries.at(-1)?.id]);
  const onScroll = ({ target }) => (isAtEnd.current = target.scrollHeight - target.scrollTop - target.clientHeight < 40);
  return html`<div class="transcript" role="log" aria-label=${label} tabindex="0" ref=${box} onScroll=${onScroll}>
    ${joined(entries).map((entry) => html`<${Entry} key=${entry.id} ...${entry} />`)}
  </div>`;
}

const FOLDED = { prompt: "Prompt", thought: "Thought", tool: "Tool", plan: "Plan" };

function Entry({ kind, agent, task, at, text }) {
  const time = html`<time class="muted small" datetime=${at} title=${dateTime(at)}>${clock(at)}</time>`;
  if (kind === "event" || kind === "no_answer") {
    return html`<div class="entry event">${time}<div>
      <span class="whose"><${TaskLink} id=${task} /> <${AgentLink} name=${agent} /></span> <span class="said">${text}</span>
    </div></div>`;
  }
  if (kind in FOLDED) {
    return html`<div class="entry">${time}<details>
      <summary>${FOLDED[kind]}: ${text.trim().split("\n")[0].slice(0, 200)}</summary><pre>${text}</pre>
    </details></div>`;
  }
  return html`<div class="entry ${kind}">${time}<div>
    <strong>${kind === "person" ? "You" : agent}</strong><p class="said">${text.trim()}</p>
  </div></div>`;
}

/** What an agent says arrives in pieces, and others' events may fall between them. */
function joined(entries) {
  const whole = [], lastOf = new Map();
  for (const entry of entries) {
    const last = lastOf.get(entry.agent);
    if (["message", "thought"].includes(entry.kind) && last?.kind === entry.kind && last.task === entry.task) {
      last.text += entry.text;
    } else {
      whole.push({ ...entry });
      lastOf.set(entry.agent, whole.at(-1));
    }
  }
  return whole;
}

/** The transcript of an agent or a task. */
export function TranscriptCard({ agent, task }) {
  const [limit, setLimit] = useState(200);
  const entries = useApi("transcript", { agent, task, limit }, { ...FAST_POLL, keep: true }).data?.entries;
  const more = entries?.length === 200 && html`<button onClick=${() => setLimit(1000)}>Show earlier</button>`;
  return html`<${Card} title="Transcript" aside=${entries?.length === 1000 ? "The last 1,000 entries" : more} flush>
    ${entries?.length
      ? html`<${Transcript} label="Transcript" entries=${entries} />`
      : html`<p class="pending" aria-busy=${!entries}>${entries ? "Nothing yet." : "Loading…"}</p>`}
  <//>`;
}
