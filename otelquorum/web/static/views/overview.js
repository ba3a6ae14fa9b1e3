// The Overview: runs that need a person, verdicts over time, and each workflow's most frequent gaps.
import {
  BAD_STATES, Badge, Card, Empty, Heading, Icon, Notice, Pending, Problem, RUN_WINDOWS, STATES, STATUSES, StateBadge,
  FAULT_KINDS, Time, WindowPicker, count, html, outage, visibleId, percent, plural, session, stylesheet, sum, to, toRun, useApi,
  useEffect, useState, windowOf, withQuery,
} from "../kit.js";
import { RequestList } from "./supervisor/permissions.js";
import { Chart } from "./overview/chart.js";
import { Welcome } from "./overview/welcome.js";

await stylesheet(import.meta.url);

const NEWEST = 4, ABOVE_THE_FOLD = 3;
const total = (states) => sum(Object.values(states));

export default function Overview({ query }) {
  const window = windowOf(query, "24h");
  const { data, error, isStale } = useApi("overview", { ...window, limit: query.limit }, { keep: true });
  const waiting = useApi("runs", { unacknowledged: true, limit: NEWEST });
  const isSupervised = session.get().views.includes("tasks");
  const requests = useApi(isSupervised ? "permissions" : null, {}, { every: 1000 }).data?.permissions;
  const stuckTasks = useApi(isSupervised ? "tasks" : null, { state: "needs_person", limit: 1 }).data?.counts.needs_person;
  const isSupervisorClear = !isSupervised || (requests?.length === 0 && stuckTasks === 0);
  const causes = useApi(data ? "hypotheses" : null, {}, { every: 10000 }).data?.hypotheses ?? [];
  const policy = useApi(data ? "policy" : null, {}, { every: 30000 }).data;
  // The charts below the fold are most of the work, so the first paint goes without them.
  const [isPainted, setPainted] = useState(!!data);
  useEffect(() => void (data && waiting.data && setPainted(true)), [data, waiting.data]);
  const heading = html`<${Heading} title="Overview">
    ${data?.stored !== 0 && !query.welcome && html`<a class="button" href=${to("/", { welcome: true })}>Connect an agent</a><${WindowPicker} query=${query} choices=${RUN_WINDOWS} usual="24h" />`}
  <//>`;
  if (!data || !waiting.data) return html`${heading}<${Pending} error=${error ?? waiting.error} />`;
  const notices = html`
    ${policy?.error && html`<${Problem}>The policy could not be reloaded, so the last good one is in force: ${policy.error}<//>`}
    <${RequestList} requests=${requests ?? []} />
    ${stuckTasks > 0 && html`<${Notice}><a href=${to("/tasks", { state: "needs_person" })}>${plural(stuckTasks, "task needs", "tasks need")} a person</a>.<//>`}
    ${causes.length > 0 && html`<${Causes} causes=${causes} />`}`;
  if (data.stored === 0 || query.welcome) return html`${heading}${notices}<${Welcome} isEmpty=${data.stored === 0} />`;

  const runs = (filter) => to("/runs", { ...filter, ...window });
  const unshown = data.workflow_count - data.workflows.length;
  return html`${heading}${notices}
    <div class="stack ${isStale ? "stale" : ""}" aria-busy=${!!isStale}>
      <${NeedsPerson} runs=${waiting.data.runs} counts=${data.unacknowledged} isRestClear=${isSupervisorClear} />
      <${Card} flush title="Verdicts" aside=${html`
        ${data.repaired > 0 && html`<a href=${runs({ repaired: true })}><${Badge} label=${`${count(data.repaired)} repaired`} tone="good" icon="check" /></a>`}
        <a href=${runs()}>${plural(total(data.states), "run")}, by when they opened</a>`}>
        <ul class="tiles">${Object.entries(STATES).map(([state, { label, tone, icon }]) => html`<li class=${tone}>
          <a href=${runs({ state })}><span><${Icon} name=${icon} /> ${label}</span>
            <b class=${data.states[state] ? "" : "muted"}>${count(data.states[state] ?? 0)}</b></a>
        </li>`)}</ul>
        <div class="padded"><${Chart} overview=${data} steps=${data.steps} isLarge /></div>
      <//>
      <${Card} flush title="Workflows" aside="Those with the most bad runs first">
        <ul class="list">${data.workflows.slice(0, isPainted ? undefined : ABOVE_THE_FOLD).map((each) => html`<${Workflow} key=${each.workflow} ...${each} overview=${data} runs=${runs} />`)}</ul>
        ${data.workflows.length === 0 && html`<${Empty} title="No run opened in this window">Choose a longer one.<//>`}
        ${unshown > 0 && data.workflows.length < 1000 && html`<p class="padded">
          <a href=${withQuery({ limit: Math.min(1000, data.workflows.length + 100) })}>Show more of the other ${count(unshown)}</a>
        </p>`}
      <//>
    </div>`;
}

const Causes = ({ causes: [first, ...rest] }) => html`<a class="card lead" href=${to("/graph", { cause: first.node })}>
  <${Badge} ...${FAULT_KINDS[first.kind]} />
  <span><strong>${first.node}</strong> <span class="muted">is the likely cause of a change that began <${Time} at=${first.onset} />${
    rest.length > 0 && `, and there ${rest.length > 1 ? "are" : "is"} ${rest.length} more`}.</span></span>
  <span class="onward">See the graph <${Icon} name="right" /></span>
</a>`;

/** It gives the all-clear only if nothing else waits for a person, and the daemon is answering. */
function NeedsPerson({ runs, counts, isRestClear }) {
  const isOffline = outage.use();
  const list = (state) => to("/runs", { state, unacknowledged: true });
  if (!runs.length) {
    return isRestClear && !isOffline && html`<p class="card lead good"><span class="ink"><${Icon} name="check" /></span>
      <span><strong>No run needs a person.</strong> <span class="muted">One does once its bad verdict has settled, until it heals or is acknowledged.</span></span></p>`;
  }
  const aside = html`${BAD_STATES.filter((state) => counts[state]).map((state) => html`<a href=${list(state)}>
      <${Badge} ...${STATES[state]} label=${`${count(counts[state])} ${STATES[state].label.toLowerCase()}`} /></a>`)}
    <a href=${list()}>All ${count(total(counts))}</a>`;
  return html`<${Card} flush title="Needs a person" aside=${aside}><ul class="list waiting">
    ${runs.map((run) => html`<li key=${run.run_id}>
      <span><${StateBadge} state=${run.state} /></span>
      <a href=${toRun(run.run_id)}>${visibleId(run.run_id)}</a>
      <p class="muted">${run.explanation}</p>
      <span class="muted"><${Time} at=${run.created_at} /></span>
    </li>`)}
  </ul><//>`;
}

function Workflow({ workflow, states, steps, gaps, repaired, overview, runs }) {
  const ended = sum(["complete", ...BAD_STATES].map((state) => states[state] ?? 0));
  return html`<li class="workflow">
    <div class="stack tight">
      <div>
        <h3><a href=${runs({ workflow })}>${workflow}</a></h3>
        <p class="muted small">${plural(total(states), "run")}${ended > 0 && `; ${percent(states.complete ?? 0, ended)} of those ended are complete`}${
          repaired > 0 && `, ${count(repaired)} after a repair`}</p>
      </div>
      <div class="row">${BAD_STATES.filter((state) => states[state]).map((state) => html`<a href=${runs({ workflow, state })}>
        <${Badge} ...${STATES[state]} label=${`${count(states[state])} ${STATES[state].label.toLowerCase()}`} /></a>`)}
      </div>
    </div>
    <${Chart} overview=${overview} steps=${steps} workflow=${workflow} />
    <div class="uncovered">
      <p class="muted small">${gaps.length ? "Most often uncovered"
        : BAD_STATES.some((state) => states[state]) ? "Open its bad runs to see their gaps. Only the required branches of settled alerts are counted here, not those of shadow or missed runs."
        : ended < total(states) ? "No gap so far, but some runs have not ended" : "No required branch was left uncovered"}</p>
      ${gaps.map(({ branch, status, runs: number }) => html`<a class=${STATUSES[status].tone}
        href=${runs({ workflow, branch, status })} style=${{ "--share": `${(100 * number) / gaps[0].runs}%` }}>
        <span>${branch} <span class="ink small">${STATUSES[status].label.toLowerCase()}</span></span><b>${count(number)}</b>
      </a>`)}
    </div>
  </li>`;
}
