import {
  Badge, Card, Empty, Icon, Pending, FAULT_KINDS, Time, count, duration, html, percent, plural, sentence, shortTime, timeZone, to,
  useApi, useMore, withQuery,
} from "../../kit.js";
import { traffic } from "./drawing.js";

const NodeLink = ({ id }) => html`<a href=${withQuery({ node: id, cause: null })}>${id}</a>`;

export function Hypotheses({ data, error, chosen }) {
  const [shown, more] = useMore(data?.hypotheses ?? [], 10);
  return html`<${Card} flush title="Likely causes" aside="The likeliest first">
    ${!data && html`<${Pending} error=${error} />`}
    ${data?.hypotheses.length === 0 && html`<${Empty} title="No change found" icon="check">
      No incident was open in this window, and no node fell silent, began to fail or slowed. One that is rarely called can be down unseen.
    <//>`}
    <ol class="list causes">${shown.map((each, index) => html`<${Hypothesis} key=${each.incident_id ?? each.node} ...${each}
      rank=${index + 1} isChosen=${each === chosen} isOpen=${chosen ? each === chosen : index === 0} />`)}</ol>
    ${more}
  <//>`;
}

const Hypothesis = ({ node, kind, onset, ended_at, incident_id, explains, evidence, rank, isChosen, isOpen }) => html`<li class=${isChosen ? "chosen" : ""}>
  <a href=${withQuery({ cause: isChosen ? null : node, node: null })} aria-current=${isChosen ? "true" : null}>
    <span class="rank">${rank}</span><strong>${node}</strong><${Badge} ...${FAULT_KINDS[kind]} />
  </a>
  <p class="muted small">
    <${Period} start=${onset} end=${ended_at} />${explains.length > 0 && ` · explains ${plural(explains.length, "other node")}`}
    ${incident_id && html` · <a href=${to(`/incidents/${incident_id}`)}>Incident</a>`}
  </p>
  <ul class="evidence">${evidence.slice(0, isOpen ? undefined : 1).map((line) => html`<li>${line}</li>`)}</ul>
</li>`;

const Period = ({ start, end }) => end
  ? html`Ended <${Time} at=${end} />: ${shortTime(start)} to ${shortTime(end)} ${timeZone(end)}`
  : html`Since ${shortTime(start)} ${timeZone(start)}, <${Time} at=${start} />`;

/** What ended before the window. A shared link to a cause then still leads to it. */
export function EarlierIncidents({ node, end, isQuiet }) {
  const { data } = useApi(node || isQuiet ? "incidents" : null, { last: node ? "35d" : "24h", end }, { every: 30000 });
  const found = data?.incidents.filter((each) => each.ended_at && (!node || each.node === node)).slice(0, 3);
  return found?.length > 0 && html`<${Card} flush title="Before this window"><ol class="list earlier">
    ${found.map((each) => html`<li key=${each.id}>
      <a href=${to(`/incidents/${each.id}`)}><strong>${each.node}</strong><${Badge} ...${FAULT_KINDS[each.kind]} /></a>
      <p class="muted small"><${Period} start=${each.started_at} end=${each.ended_at} /></p>
    </li>`)}
  </ol><//>`;
}

function Neighbours({ title, edges, end }) {
  const [shown, more] = useMore(edges.toSorted((a, b) => b.requests - a.requests), 8);
  return edges.length > 0 && html`<div><h3>${title}</h3><ul class="neighbours">
    ${shown.map((edge) => html`<li key=${edge.id}>
      <${NodeLink} id=${edge[end]} /><span class="muted small">${edge.origin === "declared" ? "declared, never seen" : traffic(edge)}</span>
    </li>`)}
  </ul>${more}</div>`;
}

export function Inspector({ node, graph, mark }) {
  const { id, name, kind, requests, errors, latency_ms } = node;
  const close = html`${mark && html`<${Badge} ...${mark} />`}
    <a class="muted" href=${withQuery({ node: null })} aria-label="Close"><${Icon} name="close" /></a>`;
  return html`<${Card} title=${name} aside=${close}><div class="stack">
    <dl class="facts">
      <dt>Kind</dt><dd>${sentence(kind)}</dd>
      ${node.namespace && html`<dt>Namespace</dt><dd>${node.namespace}</dd>`}
      ${node.environment && html`<dt>Environment</dt><dd>${node.environment}</dd>`}
      <dt>Calls</dt><dd>${count(requests)}</dd>
      <dt>Errors</dt><dd>${count(errors)}${errors > 0 && requests > 0 && ` (${percent(errors, requests)})`}</dd>
      ${latency_ms && html`<dt>Latency</dt><dd>${Object.entries(latency_ms).map(([share, ms]) => `${share} ${duration(ms)}`).join(" · ")}</dd>`}
    </dl>
    <${Neighbours} title="Fed by" edges=${graph.edges.filter((edge) => edge.target === id)} end="source" />
    <${Neighbours} title="Feeds" edges=${graph.edges.filter((edge) => edge.source === id)} end="target" />
  </div><//>`;
}
