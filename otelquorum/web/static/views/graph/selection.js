// Which nodes are marked, and which nodes and edges a selection lights.
import { FAULT_KINDS } from "../../kit.js";

const AFFECTED = { label: "Affected", tone: "idle", icon: "alarm" };

/** A cause also has its `rank`. */
export function marksOf(hypotheses) {
  return new Map([
    ...hypotheses.flatMap((each) => each.explains.map((id) => [id, AFFECTED])),
    ...hypotheses.flatMap((each) => Object.entries(each.symptoms).map(([id, kind]) => [id, FAULT_KINDS[kind]])),
    // A node with two incidents in the window gets the mark of the first.
    ...hypotheses.map((each, index) => [each.node, { ...FAULT_KINDS[each.kind], rank: index + 1, hasEnded: !!each.ended_at }]).toReversed(),
  ]);
}

export function around({ edges }, id) {
  const own = edges.filter((edge) => edge.source === id || edge.target === id);
  return { nodes: new Set([id, ...own.flatMap((edge) => [edge.source, edge.target])]), edges: new Set(own.map((edge) => edge.id)) };
}

/** Silence travels along the edges, and errors and delay against them, so both ways are tried. */
export function pathsFrom(graph, cause) {
  const along = graph.edges.map((edge) => [edge.source, edge.target]);
  const against = along.map((pair) => pair.toReversed());
  const trees = [along, against, [...along, ...against]].map((steps) => shortestPaths(cause.node, steps));
  const wanted = new Set([cause.node, ...cause.explains]);
  for (const symptom of cause.explains) {
    const cameFrom = trees.find((tree) => tree.has(symptom));
    for (let id = symptom; id; id = cameFrom?.get(id)) wanted.add(id);
  }
  const edges = graph.edges.filter((edge) => wanted.has(edge.source) && wanted.has(edge.target));
  return { nodes: new Set(graph.nodes.map((node) => node.id).filter((id) => wanted.has(id))), edges: new Set(edges.map((edge) => edge.id)) };
}

function shortestPaths(start, steps) {
  const onward = Map.groupBy(steps, ([from]) => from), cameFrom = new Map([[start, null]]);
  for (const id of cameFrom.keys()) {
    for (const [, next] of onward.get(id) ?? []) if (!cameFrom.has(next)) cameFrom.set(next, id);
  }
  return cameFrom;
}
