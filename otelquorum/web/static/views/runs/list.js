// The list of runs, with its filters and pages.
import {
  Badge, Card, Empty, Heading, Icon, Pager, Pending, RUN_WINDOWS, STATES, StateBadge, Table, Time,
  WindowPicker, can, count, go, html, visibleId, plural, spaced, statusBadge, sum, to, toRun, useApi,
  useLayoutEffect, useRef, useState, windowOf, withQuery, worstFirst,
} from "../../kit.js";
import { AcknowledgeAll } from "./actions.js";

const GAPS_SHOWN = 3;
const FACETS = ["service", "environment", "version", "model", "conversation_id", "error_type", "repaired"];
const OVERFLOW_LABEL = "(other)"; // an alert's label for every workflow past the cap

const filtered = (changes) => withQuery({ cursor: null, newer: null, ...changes });

export function List({ query }) {
  const { state, search, branch, status, uncovered, cursor } = query;
  const workflow = query.workflow === OVERFLOW_LABEL ? null : query.workflow;
  const unacknowledged = query.unacknowledged === "true";
  const window = windowOf(query, "");
  const list = useRef();
  // Pin the list while it is being read, because new runs would move its rows.
  const isInUse = () => list.current?.matches(":focus-within") || list.current?.getBoundingClientRect().top < 0;
  const pin = (page) => !cursor && page.here && isInUse() && { cursor: page.here };
  const facets = FACETS.filter((name) => query[name]).map((name) => [name, query[name]]);
  const filter = { state, workflow, unacknowledged, search, branch, status, uncovered, ...Object.fromEntries(facets), ...window };
  const page = useApi("runs", { ...filter, cursor }, { pin, keep: true });
  const workflows = useApi("counts", window, { keep: true }).data?.workflows;
  const [isClosing, setClosing] = useState(false);

  const chosen = Object.entries(workflows ?? {}).filter(([name]) => !workflow || name === workflow);
  // The database keeps no counts for the other filters, and a wrong count is worse than none.
  const isCounted = workflows && !unacknowledged && !search && !branch && !uncovered && !facets.length;
  const counted = (name) => sum(chosen.map(([, states]) => (name ? (states[name] ?? 0) : sum(Object.values(states)))));
  const tab = (name, { label, tone, icon }) => html`<a class=${tone} href=${filtered({ state: name })}
    aria-current=${(state ?? "") === name ? "true" : null}>
    ${icon && html`<${Icon} name=${icon} />`}${label}${isCounted && html` <b>${count(counted(name))}</b>`}
  </a>`;
  const canCloseAll = unacknowledged && can("operate") && page.data?.runs.length > 0 &&
    !(search || branch || uncovered || facets.length || window.start || window.end || window.last);

  return html`<${Heading} title="Runs">
      ${canCloseAll && html`<button onClick=${() => setClosing(true)}>Acknowledge all…</button>`}
    <//>
    <div class="row filters">
      <${TextFilter} name="search" text=${search ?? ""} label="Run or trace id" placeholder="The start of a run id or a trace id" icon="search" />
      <${TextFilter} name="uncovered" text=${uncovered ?? ""} label="Uncovered branch" placeholder="Uncovered branch" icon="gap" />
      <select aria-label="Workflow" value=${workflow ?? ""} onChange=${(event) => go(filtered({ workflow: event.target.value }))}>
        <option value="">All workflows</option>
        ${[...new Set([...Object.keys(workflows ?? {}), workflow])].filter(Boolean).sort()
          .map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
      </select>
      <${WindowPicker} query=${query} choices=${{ "": "Any time", ...RUN_WINDOWS }} />
      <label class="choice button"><input type="checkbox" checked=${unacknowledged}
        onChange=${() => go(filtered({ unacknowledged: !unacknowledged }))} />Needs a person</label>
      ${facets.map(([name, value]) => html`<a key=${name} class="button wraps" href=${filtered({ [name]: null })}>
        ${spaced(name)}: ${value} <${Icon} name="close" /><span class="unseen">Remove this filter</span>
      </a>`)}
      ${branch && html`<a class="button wraps" href=${filtered({ branch: null, status: null })}>
        ${branch}: ${spaced(status ?? "")} <${Icon} name="close" /><span class="unseen">Remove this filter</span>
      </a>`}
    </div>
    <nav class="tabs" aria-label="State">
      ${tab("", { label: "All" })}${Object.entries(STATES).map((entry) => tab(...entry))}
    </nav>
    <div ref=${list} class="runs ${page.isStale ? "stale" : ""}" aria-busy=${!!page.isStale}>
      ${page.data ? html`<${Rows} runs=${page.data.runs} />` : html`<${Pending} ...${page} />`}
    </div>
    ${page.data && html`<div class="heading">
      <p class="muted small">${page.data.runs.length > 0 && `${plural(page.data.runs.length, "run")}${
        isCounted ? ` of ${count(counted(state))}` : ""}, newest first.`}</p>
      <${Pager} query=${query} next=${page.data.next} />
    </div>`}
    ${page.isPinned && html`<p class="held">Newer runs wait while you read these.</p>`}
    ${isClosing && html`<${AcknowledgeAll} filter=${{ workflow: workflow || null, state: state || null }} onClose=${() => setClosing(false)} />`}`;
}

/** A text input that sets one parameter of the query, on Enter or when it is emptied. */
function TextFilter({ name, text, label, placeholder, icon }) {
  const input = useRef(), isSearch = name === "search";
  useLayoutEffect(() => void (input.current.value = text), [text]);
  const submit = (event) => (event.preventDefault(), go(filtered({ [name]: input.current.value.trim() })));
  return html`<form class="search ${isSearch ? "" : "narrow"}" role=${isSearch ? "search" : null} onSubmit=${submit}>
    <${Icon} name=${icon} />
    <input ref=${input} type=${isSearch ? "search" : "text"} maxlength="200" aria-label=${label}
      placeholder=${placeholder} onInput=${(event) => event.target.value || submit(event)} />
  </form>`;
}

const COLUMNS = {
  Verdict: (run) => html`<div><${StateBadge} state=${run.state} /><${VerdictNote} run=${run} /></div>`,
  Run: (run) => html`<div>
    <a class="id" href=${toRun(run.run_id)}>${visibleId(run.run_id)}</a>
    ${run.state !== "complete" && html`<p class="muted small">${run.explanation}</p>`}
  </div>`,
  Workflow: (run) => run.workflow ?? html`<span class="muted">unknown</span>`,
  Branches: (run) => html`<${Gaps} run=${run} />`,
  Opened: (run) => html`<span class="muted"><${Time} at=${run.created_at} /></span>`,
};

const Rows = ({ runs }) => html`<${Card} flush>${runs.length
  ? html`<${Table} label="Runs" columns=${COLUMNS} rows=${runs} rowKey=${(run) => run.run_id} />`
  : html`<${Empty} title="No run matches">Widen the filters, or <a href=${to("/runs")}>show all runs</a>.<//>`}
<//>`;

function VerdictNote({ run }) {
  const word = run.acknowledged ? "acknowledged" : run.mode === "shadow" ? "shadow mode" : run.alarming && !run.settled && "not settled";
  return word && html`<p class="muted small">${word}</p>`;
}

function Gaps({ run }) {
  // A run that never started has no `gaps`, as no branch is to blame. It still lacks all that it owed.
  const gaps = worstFirst(run.reason === "never_started" ? run.branches.filter((branch) => branch.required) : run.gaps);
  if (!gaps.length) {
    const covered = run.branches.filter((branch) => branch.status === "covered").length;
    return html`<span class="muted">${run.branches.length ? `${covered} of ${run.branches.length} covered` : "None known"}</span>`;
  }
  return html`<div class="row gaps">
    ${gaps.slice(0, GAPS_SHOWN).map(({ id, status }) => {
      const words = statusBadge(status, run);
      return html`<${Badge} ...${words} label=${`${id}: ${words.label.toLowerCase()}`} />`;
    })}
    ${gaps.length > GAPS_SHOWN && html`<span class="muted small">and ${count(gaps.length - GAPS_SHOWN)} more</span>`}
  </div>`;
}
