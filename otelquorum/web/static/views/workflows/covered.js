// A workflow that gets verdicts: how often each branch was covered, and its latest bad runs.
import {
  BAD_STATES, Badge, Breakdown, Card, Empty, Heading, Pending, StateBadge, Time, html, visibleId, plural, to, toRun, useApi,
} from "../../kit.js";
import { StepBars } from "./steps.js";

const RUNS_READ = 200, BAD_RUNS_SHOWN = 10;

export function Covered({ name }) {
  const { data, error } = useApi("runs", { workflow: name, limit: RUNS_READ }, { every: 10000 });
  if (!data) return html`<${Heading} title=${visibleId(name)} /><${Pending} error=${error} />`;
  const bad = data.runs.filter(({ state }) => BAD_STATES.includes(state));
  const ended = [...data.runs.filter(({ state }) => state === "complete"), ...bad];
  const heading = html`<${Heading} title=${visibleId(name)}>
    ${data.runs[0]?.mode === "shadow" && html`<${Badge} label="Shadow mode: it alerts nobody" />`}
    <a class="button" href=${to("/runs", { workflow: name })}>All its runs</a>
  <//>`;
  if (!ended.length) return html`${heading}<${Empty} title="No run of this workflow has ended" />`;
  return html`${heading}
    <${Card} title="Steps" aside=${`How often each was covered, in the latest ${plural(ended.length, "run")}`}>
      <${StepBars} steps=${coverage(ended)} total=${ended.length} />
    <//>
    <${Breakdown} workflow=${name} window=${{ last: "7d" }} aside="In the last 7 days" />
    <${Card} flush title="Latest bad runs">
      ${bad.length ? html`<ul class="list suspects">${bad.slice(0, BAD_RUNS_SHOWN).map((run) => html`<li key=${run.run_id}>
        <span><a href=${toRun(run.run_id)}>${visibleId(run.run_id)}</a></span>
        <p><${StateBadge} state=${run.state} /> ${run.explanation}</p>
        <span class="muted"><${Time} at=${run.created_at} /></span>
      </li>`)}</ul>` : html`<${Empty} icon="check" title="None among these runs" />`}
    <//>`;
}

function coverage(runs) {
  const steps = new Map();
  for (const { id, status, required } of runs.flatMap((run) => run.branches)) {
    const step = steps.get(id) ?? steps.set(id, { id, runs: 0, owed: 0 }).get(id);
    step.runs += status === "covered";
    step.owed += required;
  }
  return [...steps.values()].map((step) => ({ ...step, share: step.runs / runs.length, usual: step.owed > runs.length / 2 }));
}
