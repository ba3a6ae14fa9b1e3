// The agents' permission requests, with the buttons that answer them.
import {
  Badge, Card, Notice, Problem, Time, api, can, html, sentence, useApi, useEffect, useLayoutEffect, useRef, useState,
} from "../../kit.js";
import { AgentLink, FAST_POLL, TaskLink } from "./common.js";

const REACTION_MS = 800; // a click this soon after a request has moved was meant for another

export function PermissionRequests({ filter = () => true }) {
  const requests = useApi("permissions", {}, FAST_POLL).data?.permissions.filter(filter) ?? [];
  return html`<${RequestList} requests=${requests} />`;
}

/**
 * A click must never land on a request that took another's place. So while the pointer is over the
 * list, a request that goes away leaves a gap of its size; and one that has just moved is disabled.
 */
export function RequestList({ requests }) {
  const list = useRef(), heights = useRef(new Map()), answered = useRef(new Set());
  const [problem, setProblem] = useState(), [, rerender] = useState();
  const byId = new Map(requests.map((request) => [request.id, request]));
  const gaps = list.current?.matches(":hover")
    ? [...heights.current.keys()].filter((id) => !byId.has(id) && !answered.current.has(id))
    : [];
  const ids = [...byId.keys(), ...gaps].sort((a, b) => a - b);
  useLayoutEffect(() => {
    heights.current = new Map(ids.map((id, index) => [id, list.current.children[index].getBoundingClientRect().height]));
  });

  function answer(id, allow) {
    answered.current.add(id);
    api(`permissions/${id}`, { body: { allow } }).then(
      () => setProblem(),
      (error) => (answered.current.delete(id), setProblem(error.message)),
    );
  }

  return html`${ids.length > 0 && html`<${Card} title="Requests for permission" flush>
      <ul ref=${list} class="list requests" onPointerLeave=${() => rerender({})}>${ids.map((id) => byId.has(id)
        ? html`<${Request} key=${id} request=${byId.get(id)} answer=${(allow) => answer(id, allow)} />`
        : html`<li key="gap ${id}" class="muted" style=${{ height: `${heights.current.get(id)}px` }}>Request ${id} no longer waits.</li>`)}
      </ul>
    <//>`}
    ${problem && html`<${Problem}>${sentence(problem)}<//>`}`;
}

function Request({ request, answer }) {
  const item = useRef(), [top, setTop] = useState(), [steadyTop, setSteadyTop] = useState(null);
  useLayoutEffect(() => setTop(item.current.offsetTop));
  useEffect(() => {
    const timer = setTimeout(setSteadyTop, REACTION_MS, top);
    return () => clearTimeout(timer);
  }, [top]);
  const { kind, agent, task, at, title, paths, input, diff, allows_always, denies_always } = request;
  const button = (allow, label) =>
    html`<button class=${allow && !allows_always ? "primary" : null} disabled=${top !== steadyTop} onClick=${() => answer(allow)}>${label}</button>`;
  return html`<li ref=${item} class="stack tight">
    <div class="row">
      <${Badge} label=${kind} tone="warn" icon="question" />
      <${AgentLink} name=${agent} /><${TaskLink} id=${task} />
      <span class="muted"><${Time} at=${at} /></span>
    </div>
    <strong class="said">${title}</strong>
    ${paths.length > 0 && html`<ul class="paths" aria-label="Paths">${paths.map((path) => html`<li><code>${path}</code></li>`)}</ul>`}
    ${diff && html`<${Diff} text=${diff} />`}
    ${input && html`<pre tabindex="0">${input}</pre>`}
    ${allows_always && html`<${Notice}>The agent offers only “always allow”. If you allow this, it will not ask again for such calls.<//>`}
    ${denies_always && html`<${Notice}>The agent offers only “always deny”. If you deny this, it will refuse such calls from now on.<//>`}
    ${can("operate") && html`<div class="row">
      ${button(true, allows_always ? "Allow always" : "Allow")}${button(false, denies_always ? "Deny always" : "Deny")}
    </div>`}
  </li>`;
}

const DIFF_TONES = { "+": "ink good", "-": "ink bad", "@": "muted" };

const Diff = ({ text }) => html`<pre class="diff" tabindex="0">${text.split("\n").map((line) =>
  html`<span class=${DIFF_TONES[line[0]]}>${`${line}\n`}</span>`)}</pre>`;
