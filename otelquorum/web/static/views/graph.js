import {
  Empty, Heading, Icon, Pending, WindowPicker, can, count, go, html, plural, stylesheet, to, useApi,
  useMemo, windowOf, withQuery,
} from "../kit.js";
import { Drawing } from "./graph/drawing.js";
import { EarlierIncidents, Hypotheses, Inspector } from "./graph/panels.js";
import { around, marksOf, pathsFrom } from "./graph/selection.js";

await stylesheet(import.meta.url);

const WINDOWS = { "5m": "Last 5 minutes", "15m": "Last 15 minutes", "1h": "Last hour", "6h": "Last 6 hours", "24h": "Last 24 hours", "7d": "Last 7 days" };
const LEGIBLE = 40; // in a larger graph, a selection is drawn by itself
const MOST_NODES = 1000, MOST_EDGES = 3000;

export default function Graph({ query }) {
  const window = windowOf(query, "5m");
  const { data: graph, error } = useApi("graph", window, { every: 5000 });
  const causes = useApi("hypotheses", window, { every: 5000 });
  const hypotheses = causes.data?.hypotheses;
  const cause = hypotheses?.find((each) => each.node === query.cause);
  const node = graph?.nodes.find((each) => each.id === query.node);
  const marks = useMemo(() => marksOf(hypotheses ?? []), [hypotheses]);
  const lit = useMemo(() => graph && (node ? around(graph, node.id) : cause && pathsFrom(graph, cause)), [graph, node, cause]);

  const heading = html`<${Heading} title="Graph">
    ${graph?.nodes.length > 0 && html`<${Finder} nodes=${graph.nodes} />`}
    <${WindowPicker} query=${query} choices=${WINDOWS} usual="5m" />
    ${can("investigate") && html`<a class="button" href=${to("/investigations", { ...windowOf(query), node: query.node ?? query.cause })}><${Icon} name="search" />Investigate</a>`}
  <//>`;
  const earlier = hypotheses && !cause && html`<${EarlierIncidents} node=${query.cause} end=${window.end} isQuiet=${!hypotheses.length} />`;
  if (!graph) return html`${heading}<${Pending} error=${error} />`;
  if (!graph.nodes.length) {
    return html`${heading}<div class="card"><${Empty} title="No spans in this window" icon="service">
      The graph is learnt from the spans that services send. Choose another time, or connect a service.
    <//></div>${earlier}`;
  }

  const canNarrow = lit?.nodes.size > 0 && graph.nodes.length > LEGIBLE;
  const isNarrowed = canNarrow && (query.whole !== "true" || !fits(graph));
  const drawn = isNarrowed ? narrowed(graph, lit, node?.id ?? cause.node) : graph;
  return html`${heading}<div class="graph-view">
    <div class="stack side">
      ${node && html`<${Inspector} key=${node.id} node=${node} graph=${graph} mark=${marks.get(node.id)} />`}
      <${Hypotheses} ...${causes} chosen=${!node && cause} />
      ${earlier}
    </div>
    <section class="card map" aria-label="Who feeds whom">
      <header>
        <h2>Who feeds whom</h2>
        <div class="row muted">
          ${isNarrowed && `${count(drawn.nodes.length)} of `}${plural(graph.nodes.length, "node")}, ${plural(drawn.edges.length, "edge")}
          ${canNarrow && fits(graph) && html`<a href=${withQuery({ whole: isNarrowed })}>${isNarrowed ? "Show the whole graph" : "Show only the selection"}</a>`}
          ${lit && html`<a href=${withQuery({ cause: null, node: null, whole: null })}>Clear the selection</a>`}
        </div>
      </header>
      ${fits(drawn)
        ? html`<${Drawing} graph=${drawn} marks=${marks} lit=${lit} chosen=${node?.id ?? cause?.node} />`
        : html`<${Empty} title="Too large to draw at once">
            The limit is ${count(MOST_NODES)} nodes and ${count(MOST_EDGES)} edges. Choose a cause, or find a node.
          <//>`}
    </section>
  </div>`;
}

/** The selection, and for context the neighbours of its centre, if they are few. */
function narrowed(graph, lit, centre) {
  const near = around(graph, centre);
  const parts = near.nodes.size <= LEGIBLE / 2 ? [lit, near] : [lit];
  const kept = (kind) => graph[kind].filter(({ id }) => parts.some((part) => part[kind].has(id)));
  return { nodes: kept("nodes"), edges: kept("edges") };
}

const fits = ({ nodes, edges }) => nodes.length <= MOST_NODES && edges.length <= MOST_EDGES;

function Finder({ nodes }) {
  function find(input) {
    const text = input.value.trim().toLowerCase();
    const found = nodes.find(({ id }) => id === input.value) ?? nodes.find(({ name }) => name.toLowerCase() === text) ??
      nodes.find(({ id }) => id.toLowerCase().includes(text));
    input.setCustomValidity(found ? "" : "No node has that in its name.");
    if (input.reportValidity()) go(withQuery({ node: found.id, cause: null }));
  }
  return html`<form class="search" role="search" onSubmit=${(event) => (event.preventDefault(), find(event.target.elements.node))}>
    <${Icon} name="search" />
    <input name="node" type="search" list="nodes" aria-label="Find a node" placeholder="Find a node" required autocomplete="off"
      onInput=${({ target }) => target.setCustomValidity("")} />
    <datalist id="nodes">${nodes.slice(0, MOST_NODES).map(({ id }) => html`<option key=${id} value=${id} />`)}</datalist>
  </form>`;
}
