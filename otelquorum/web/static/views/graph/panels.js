import {
  Badge, Card, Empty, Icon, Pending, FAULT_KINDS, Time, count, duration, html, percent, plural, sentence, useMore, withQuery,
} from "../../kit.js";
import { figures } from "./drawing.js";

const NodeLink = ({ id }) => html`<a href=${withQuery({ node: id, cause: null })}>${id}</a>`;

export function Hypotheses({ data, error, chosen }) {
  const [shown, more] = useMore(data?.hypotheses ?? [], 10);
  return html`<${Card} flush title="Hypotheses" aside="The likeliest cause first">
    ${!data && html`<${Pending} error=${error} />`}
    ${data?.hypotheses.length === 0 && html`<${Empty} title="No change found" icon="check">
      No node fell silent, began to fail or slowed, against the hour before this window. One that is rarely called can be down unseen.
    <//>`}
    <ol class="list causes">${shown.map((each, index) => html`<${Hypothesis} key=${each.node} ...${each}
      rank=${index + 1} isChosen=${each === chosen} isOpen=${chosen ? each === chosen : index === 0} />`)}</ol>
    ${more}
  <//>`;
}

const Hypothesis = ({ node, kind, onset, explains, evidence, rank, isChosen, isOpen }) => html`<li class=${isChosen ? "chosen" : ""}>
  <a href=${withQuery({ cause: isChosen ? null : node, node: null })} aria-current=${isChosen ? "true" : null}>
    <span class="rank">${rank}</span><strong>${node}</strong><${Badge} ...${FAULT_KINDS[kind]} />
  </a>
  <p class="muted small">Began <${Time} at=${onset} />${explains.length > 0 && `, and explains ${plural(explains.length, "other node")}`}</p>
  <ul class="evidence">${evidence.slice(0, isOpen ? undefined : 1).map((line) => html`<li>${line}</li>`)}</ul>
</li>`;

function Neighbours({ title, edges, end }) {
  const [shown, more] = useMore(edges.toSorted((a, b) => b.requests - a.requests), 8);
  return edges.length > 0 && html`<div><h3>${title}</h3><ul class="neighbours">
    ${shown.map((edge) => html`<li key=${edge.id}>
      <${NodeLink} id=${edge[end]} /><span class="muted small">${edge.origin === "declared" ? "declared, never seen" : figures(edge)}</span>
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
      <dt>Calls</dt><dd>${count(requests)}</dd>
      <dt>Errors</dt><dd>${count(errors)}${errors > 0 && requests > 0 && ` (${percent(errors, requests)})`}</dd>
      ${latency_ms && html`<dt>Latency</dt><dd>${Object.entries(latency_ms).map(([share, ms]) => `${share} ${duration(ms)}`).join(" · ")}</dd>`}
    </dl>
    <${Neighbours} title="Fed by" edges=${graph.edges.filter((edge) => edge.target === id)} end="source" />
    <${Neighbours} title="Feeds" edges=${graph.edges.filter((edge) => edge.source === id)} end="target" />
  </div><//>`;
}
