// The list of incidents, and the permanent page of each.
import {
  Badge, Card, Dialog, Empty, FAULT_KINDS, Field, Heading, Icon, Pending, Table, WindowPicker, api, can, count, dateTime, duration,
  html, iso, now, timeZone, to, useApi, useMore, useState, windowOf,
} from "../kit.js";

const WINDOWS = { "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days" };
const STATES = {
  open: { label: "Open", tone: "bad", icon: "alarm" },
  recovered: { label: "Recovered", tone: "good", icon: "check" },
  accepted: { label: "New normal", tone: "idle", icon: "flag" },
  withdrawn: { label: "Withdrawn", tone: "idle", icon: "ban" },
};
const AFFECTED = { label: "Affected", tone: "idle", icon: "alarm" };
const MARGIN_MS = 60000;

const When = ({ at }) => html`<time datetime=${at}>${dateTime(at)} ${timeZone(at)}</time>`;
const lasted = ({ started_at, ended_at }) => duration((ended_at ? Date.parse(ended_at) : now()) - Date.parse(started_at));

export default function Incidents({ rest, query }) {
  const id = rest.replace(/\/+$/, "");
  return id ? html`<${Incident} id=${id} />` : html`<${List} query=${query} />`;
}

function List({ query }) {
  const { data, error } = useApi("incidents", windowOf(query, "7d"), { every: 10000 });
  const [shown, more] = useMore(data?.incidents ?? [], 50);
  const columns = {
    Cause: ({ id, node }) => html`<a href=${to(`/incidents/${id}`)}>${node}</a>`,
    Fault: ({ kind }) => html`<${Badge} ...${FAULT_KINDS[kind]} />`,
    State: ({ state }) => html`<${Badge} ...${STATES[state]} />`,
    Began: ({ started_at }) => html`<${When} at=${started_at} />`,
    Lasted: lasted,
    "Nodes affected": ({ explains }) => count(explains.length),
  };
  return html`<${Heading} title="Incidents" note="Each is one cause with its symptoms, from onset to recovery.">
      <${WindowPicker} query=${query} choices=${WINDOWS} usual="7d" />
    <//>
    ${!data ? html`<${Pending} error=${error} />` : html`<${Card} flush>${shown.length
      ? html`<${Table} label="Incidents" columns=${columns} rows=${shown} rowKey=${({ id }) => id} />${more}`
      : html`<${Empty} title="No incidents in this time" icon="check">
          An incident opens when a node is silent, failing or slow for about a minute.
        <//>`}<//>`}`;
}

function Incident({ id }) {
  const { data, error } = useApi(`incidents/${encodeURIComponent(id)}`, {}, { every: 10000 });
  const [isClosing, setClosing] = useState(false);
  const [affected, more] = useMore(data?.explains ?? [], 20);
  if (!data) return html`<${Heading} title="Incident" /><${Pending} error=${error} />`;

  const { node, kind, state, started_at, ended_at, evidence, symptoms } = data;
  const window = { start: iso(Date.parse(started_at) - MARGIN_MS), end: ended_at };
  const close = (body) => api(`incidents/${data.id}/close`, { body });
  return html`<${Heading} title=${node}>
      <${Badge} ...${FAULT_KINDS[kind]} /><${Badge} ...${STATES[state]} />
      <a class="button" href=${to("/graph", { ...window, cause: node })}>Show on the graph</a>
      ${can("investigate") && html`<a class="button" href=${to("/investigations", { ...window, node: kind !== "telemetry" && node })}>
        <${Icon} name="search" />Investigate
      </a>`}
      ${state === "open" && can("operate") && html`<button onClick=${() => setClosing(true)}>Close as the new normal…</button>`}
    <//>
    <div class="stack">
      ${state === "withdrawn" && html`<p class="notice info" role="status"><${Icon} name="flag" /><span>${data.merged_into
        ? html`This proved to be a symptom of <a href=${to(`/incidents/${data.merged_into}`)}>another incident</a>.`
        : "Later spans showed that this was no fault, but a delay, a restart or a fall in traffic."}</span></p>`}
      <${Card} title="What happened"><div class="stack">
        <dl class="facts">
          <dt>Began</dt><dd><${When} at=${started_at} /></dd>
          <dt>Ended</dt><dd>${ended_at ? html`<${When} at=${ended_at} />` : "Not yet"}</dd>
          <dt>Lasted</dt><dd>${lasted(data)}</dd>
          ${data.close_reason && html`<dt>Closed${data.closed_by && " by"}</dt>
            <dd>${data.closed_by && `${data.closed_by}: `}${data.close_reason}</dd>`}
        </dl>
        <div>${evidence.map((line) => html`<p>${line}</p>`)}</div>
      </div><//>
      ${affected.length > 0 && html`<${Card} flush title="Nodes affected">
        <${Table} label="Nodes affected" rows=${affected} rowKey=${(each) => each} columns=${{
          Node: (each) => html`<a href=${to("/graph", { ...window, node: each })}>${each}</a>`,
          Symptom: (each) => html`<${Badge} ...${FAULT_KINDS[symptoms[each]] ?? AFFECTED} />`,
        }} />${more}
      <//>`}
    </div>
    ${isClosing && html`<${Dialog} title="Close as the new normal" action="Close the incident" onSubmit=${close} onClose=${() => setClosing(false)}>
      <p class="muted">Its alert ends, and the present state of these nodes becomes their baseline. Use this for a service that was retired.</p>
      <${Field} label="Reason" name="reason" rows="2" maxlength="2000" required />
      <${Field} label="Your name" name="by" maxlength="200" required autocomplete="name" defaultValue=${localStorage.signature} />
    <//>`}`;
}
