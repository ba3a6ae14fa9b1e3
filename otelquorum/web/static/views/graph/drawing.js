// The nodes are links over an SVG of the edges, in a box that the browser scrolls.
import {
  Icon, compact, duration, html, percent, plural, useEffect, useLayoutEffect, useMemo, useRef, useState, withQuery,
} from "../../kit.js";
import { labelsOf } from "./labels.js";

const SIZE = { width: 184, height: 52 };
const FAR = 0.3, LEAST_TO_READ = 0.45, CLOSEST = 1.5, MARGIN = 50;

/** New metrics move nothing: only new nodes or edges are laid out again. */
function useLayout(graph, box) {
  const [placed, setPlaced] = useState(null);
  const shape = useMemo(() => JSON.stringify([graph.nodes, graph.edges].map((all) => all.map(({ id }) => id))), [graph]);
  useEffect(() => {
    const index = new Map(graph.nodes.map(({ id }, at) => [id, at]));
    const worker = new Worker(new URL("layout.js", import.meta.url), { type: "module" });
    const byId = (all, places) => new Map(all.map(({ id }, at) => [id, places[at]]));
    worker.onmessage = ({ data }) => {
      worker.terminate();
      setPlaced({ ...data, shape, nodes: byId(graph.nodes, data.nodes), edges: byId(graph.edges, data.edges.map(curve)) });
    };
    worker.onerror = () => setPlaced({ shape, hasFailed: true });
    worker.postMessage({
      count: index.size,
      pairs: graph.edges.map((edge) => [index.get(edge.source), index.get(edge.target)]),
      size: SIZE,
      room: { width: box.current.clientWidth, height: box.current.clientHeight },
    });
    return () => worker.terminate();
  }, [shape]);
  return { placed: placed?.hasFailed ? null : placed, hasFailed: placed?.hasFailed, isBusy: placed?.shape !== shape };
}

function curve([first, ...rest]) {
  const at = ({ x, y }) => `${Math.round(x)} ${Math.round(y)}`;
  const middle = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  const bends = rest.slice(0, -1).map((point, n) => `Q${at(point)} ${at(n === rest.length - 2 ? rest.at(-1) : middle(point, rest[n + 1]))}`);
  return `M${at(first)}${bends.join("")}`;
}

export function Drawing({ graph, marks, lit, chosen }) {
  const box = useRef(), sheet = useRef(), anchor = useRef(), dragged = useRef(0);
  const { placed, isBusy, hasFailed } = useLayout(graph, box);
  const [room, setRoom] = useState();
  useLayoutEffect(() => {
    const measure = () => setRoom(box.current.getBoundingClientRect());
    measure();
    addEventListener("resize", measure);
    return () => removeEventListener("resize", measure);
  }, []);
  const [chosenZoom, setZoom] = useState(null);
  const fit = placed ? Math.min(1, (room.width - MARGIN) / placed.width, (room.height - MARGIN) / placed.height) : 1;
  const zoom = chosenZoom ?? fit;

  /** Keeps a point of the drawing, by default that in the middle, where it is on the screen. */
  function zoomTo(next, point) {
    const outer = box.current.getBoundingClientRect(), inner = sheet.current.getBoundingClientRect();
    const { x, y } = point ?? { x: outer.x + outer.width / 2, y: outer.y + outer.height / 2 };
    anchor.current = { x: (x - inner.x) / zoom, y: (y - inner.y) / zoom, left: x - outer.x, top: y - outer.y };
    setZoom(Math.max(fit, Math.min(CLOSEST, next)));
  }
  const show = ({ x, y, left, top }) => box.current.scrollTo(x * zoom - left, y * zoom - top);
  useLayoutEffect(() => {
    if (anchor.current) show(anchor.current);
    anchor.current = null;
  }, [zoom]);
  useLayoutEffect(() => {
    const place = !isBusy && placed?.nodes.get(chosen);
    if (!place) return;
    const middle = { ...place, left: box.current.clientWidth / 2, top: box.current.clientHeight / 2 };
    if (zoom >= LEAST_TO_READ) return show(middle);
    anchor.current = middle;
    setZoom(0.75);
  }, [chosen, isBusy]);
  useLayoutEffect(() => setZoom(null), [Math.round(Math.log2(graph.nodes.length))]);

  function onWheel(event) {
    if (!placed || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    zoomTo(zoom * Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 120), { x: event.clientX, y: event.clientY });
  }
  function onPointerMove({ buttons, pointerType, movementX, movementY }) {
    if (buttons !== 1 || pointerType !== "mouse") return;
    dragged.current += Math.abs(movementX) + Math.abs(movementY);
    box.current.scrollBy(-movementX, -movementY);
  }
  const content = useMemo(() => placed && html`<${Content} graph=${graph} placed=${placed} marks=${marks} lit=${lit} chosen=${chosen} />`,
    [graph, placed, marks, lit, chosen, location.search]);
  const control = (label, icon, onClick) => html`<button aria-label=${label} title=${label} onClick=${onClick}><${Icon} name=${icon} /></button>`;

  return html`<div class="drawing" aria-busy=${isBusy}>
    ${placed && html`<div class="zoom">
      ${control("Zoom in", "plus", () => zoomTo(zoom * 1.5))}${control("Zoom out", "minus", () => zoomTo(zoom / 1.5))}
      ${control("Fit", "fit", () => setZoom(null))}
    </div>`}
    <div ref=${box} class="viewport" onWheel=${onWheel} onPointerMove=${onPointerMove} onPointerDown=${() => (dragged.current = 0)}
      onClick=${(event) => event.detail && dragged.current > 5 && event.preventDefault()}>
      ${placed && html`<div ref=${sheet} class="sheet" style=${{ width: `${placed.width * zoom}px`, height: `${placed.height * zoom}px` }}>
        <div class="canvas ${lit ? "selected" : ""} ${zoom < FAR ? "far" : ""}"
          style=${{ width: `${placed.width}px`, height: `${placed.height}px`, scale: `${zoom}`, "--zoom": zoom < FAR ? `${zoom}` : "1" }}>${content}</div>
      </div>`}
    </div>
    ${placed && zoom < FAR && html`<p class="hint muted small">Choose a node or a cause to see it close up.</p>`}
    ${(isBusy || hasFailed) && html`<p class="working" role="status">${hasFailed && !isBusy ? "This graph could not be laid out." : `Laying out ${plural(graph.nodes.length, "node")}…`}</p>`}
  </div>`;
}

function Content({ graph, placed, marks, lit, chosen }) {
  const labels = useMemo(() => labelsOf(graph.nodes), [placed, graph.nodes.length]);
  const kindOf = (edge) => (lit?.edges.has(edge.id) ? "lit" : edge.errors > edge.requests / 20 ? "erring" : "plain");
  const edges = graph.edges.filter(({ id }) => placed.edges.has(id)).sort((a, b) => (kindOf(a) === "lit") - (kindOf(b) === "lit"));
  return html`<svg width=${placed.width} height=${placed.height} aria-hidden="true">
      ${["plain", "erring", "lit"].map((kind) => html`<marker id="arrow-${kind}" class=${kind} viewBox="0 0 10 10" refX="9" refY="5"
        markerUnits="userSpaceOnUse" markerWidth="9" markerHeight="9" orient="auto"><path d="M0 0 10 5 0 10z" /></marker>`)}
      ${edges.map((edge) => html`<path key=${edge.id} data-edge=${edge.id} class="edge ${kindOf(edge)} ${edge.requests ? "" : "quiet"}"
        d=${placed.edges.get(edge.id)} marker-end="url(#arrow-${kindOf(edge)})" />`)}
    </svg>
    ${graph.nodes.filter(({ id }) => placed.nodes.has(id)).map((node) => {
      const { x, y } = placed.nodes.get(node.id), mark = marks.get(node.id);
      return html`<a key=${node.id} href=${withQuery({ node: node.id, cause: null })} title=${node.id} draggable=${false}
        class="node ${mark ? `marked ${mark.tone}` : ""} ${mark?.rank ? "cause" : ""} ${lit?.nodes.has(node.id) ? "lit" : ""}"
        aria-current=${node.id === chosen ? "true" : null}
        style=${{ left: `${x - SIZE.width / 2}px`, top: `${y - SIZE.height / 2}px`, width: `${SIZE.width}px`, height: `${SIZE.height}px` }}>
        <${Icon} name=${node.kind} /><strong>${labels.get(node.id) ?? node.name}</strong><small>${traffic(node)}</small>
        ${mark && html`<span class="flag">${mark.rank ? `Cause ${mark.rank}: ${mark.hasEnded ? "ended" : mark.label.toLowerCase()}` : mark.label}</span>`}
      </a>`;
    })}`;
}

export const traffic = ({ requests, errors, latency_ms }) =>
  requests
    ? `${compact(requests)} ${requests > 1 ? "calls" : "call"}${errors ? ` · ${percent(errors, requests)} failed` : latency_ms ? ` · p95 ${duration(latency_ms.p95)}` : ""}`
    : "no calls";
