// The view of one run: its verdict, advice, timeline and facts.
import {
  BAD_STATES, Badge, Breakdown, Card, Copy, Empty, Heading, Icon, Pending, STATES, StateBadge, Time, TraceLink, can, html, iso,
  visibleId, dateTime, needsPerson, sentence, session, spaced, to, useApi, useTitle,
} from "../../kit.js";
import { TaskActions } from "../supervisor/actions.js";
import { Actions } from "./actions.js";
import { Causes, History, Manifests, Receipts, BadFacts } from "./records.js";
import { Timeline } from "./timeline.js";

const TRACES_SHOWN = 5;
const WEEK_MS = 7 * 24 * 3600 * 1000;

export function Run({ id }) {
  const { data: run, error } = useApi("run", { run_id: id });
  useTitle(id);
  if (error?.status === 404) {
    return html`<${Heading} title=${id} /><${Card}><${Empty} title="No run has this id">
      Its first fact may still be on its way, or retention has purged it. It will show here if it
      arrives. <a href=${to("/runs", { search: id })}>Search for it as a trace id, or an id's start</a>.
    <//><//>`;
  }
  if (!run) return html`<${Heading} title=${id} /><${Pending} error=${error} />`;
  const workflow = run.workflow ?? "unknown";
  return html`<div class="heading">
      <div>
        <nav class="crumbs" aria-label="Breadcrumbs">
          <a href=${to("/runs")}>Runs</a><${Icon} name="right" /><a href=${to("/runs", { workflow })}>${workflow}</a>
        </nav>
        <div class="title"><h1>${visibleId(id)}</h1><${Copy} text=${id} label="Copy the run id" /></div>
      </div>
      <div class="row">
        ${can("investigate") && html`<a class="button" href=${to("/investigations", { run: id })}><${Icon} name="search" />Investigate</a>`}
        <${Actions} run=${run} />
      </div>
    </div>
    <${Verdict} run=${run} />
    <${Timeline} run=${run} />
    <div class="split">
      <div class="stack">
        ${BAD_STATES.includes(run.state) && html`<${Breakdown} workflow=${run.workflow} context=${run.context}
          window=${{ start: iso(new Date(run.created_at) - WEEK_MS) }} aside="From a week before this run" />`}
        <${Causes} run=${run} /><${BadFacts} run=${run} /><${Receipts} run=${run} /><${History} run=${run} />
      </div>
      <div class="stack"><${Details} run=${run} /><${Manifests} run=${run} /></div>
    </div>`;
}

/** The supervisor's task that this run belongs to, if any. */
function useTask(runId) {
  const id = session.get().views.includes("tasks") && /^task-(\d{1,18})-[0-9a-f]{8}$/.exec(runId)?.[1];
  const task = useApi(id ? `tasks/${id}` : null).data;
  return task?.run_id === runId ? task : null;
}

const TASK_ADVICE = {
  needs_person: "The supervisor writes its receipts, so act on the task.",
  cancelled: "It was cancelled, so nothing more will happen.",
  done: "It is done.",
};

/** The daemon computes the cure. It ends the explanation, and this only marks it. */
function Explanation({ run: { explanation, cure }, task }) {
  const finding = cure ? explanation.slice(0, -`; ${cure}.`.length) : explanation;
  if (!task) return html`<p class="explanation" aria-live="polite">${finding}${cure && html`; <strong>${cure}</strong>.`}</p>`;
  return html`<p class="explanation" aria-live="polite">${finding}${cure && "."}</p>
    <p>This is the run of <a href=${to(`/tasks/${task.id}`)}>task ${task.id}: ${task.title}</a>.
      ${" "}<strong>${TASK_ADVICE[task.state] ?? "The supervisor tells its agent what is missing."}</strong></p>
    <div class="row"><${TaskActions} task=${task} /></div>`;
}

function Verdict({ run }) {
  const { tone } = STATES[run.state], task = useTask(run.run_id);
  const closed = run.acknowledged && run.acknowledgements.at(-1);
  const isOnlyLate = run.gaps.length > 0 && run.gaps.every((gap) => gap.status === "late");
  return html`<section class="card verdict ${tone}" aria-label="Verdict">
    <div class="row">
      <${StateBadge} state=${run.state} />
      <code class="muted">${run.reason}</code>
      ${needsPerson(run) && html`<${Badge} label="Needs a person" icon="flag" />`}
      ${run.alarming && !run.settled && html`<${Badge} label="Not settled: spans may still arrive" icon="clock" />`}
      ${run.mode === "shadow" && html`<${Badge} label="Shadow mode: no alert" />`}
      ${run.repaired && html`<${Badge} label="Repaired: it first ended with work missing" />`}
      ${run.sampled && html`<${Badge} label="Sampled: spans may be missing" icon="flag" />`}
      ${run.replayed && html`<${Badge} label="Replayed: no alert" icon="clock" />`}
    </div>
    <${Explanation} run=${run} task=${task} />
    ${closed
      ? html`<p class="muted"><strong>Acknowledged as ${spaced(closed.disposition)}</strong>${closed.by && ` by ${closed.by}`}, <${Time} at=${closed.at} />: ${closed.reason}</p>`
      : isOnlyLate && html`<p class="muted">The work is done, but the claim came first: the parent does not wait for its branches.</p>`}
  </section>`;
}

function Details({ run }) {
  const when = (time) => time && dateTime(time);
  const traces = run.trace_ids.slice(0, TRACES_SHOWN), more = run.trace_ids.length - traces.length;
  const { service, environment, version, models, conversation_id } = run.context;
  const similar = (by, value) => value && html`<div><a href=${to("/runs", { workflow: run.workflow, [by]: value })}>${value}</a></div>`;
  const facts = [
    ["Service", similar("service", service)],
    ["Environment", similar("environment", environment)],
    ["Version", similar("version", version)],
    [models.length > 1 ? "Models" : "Model", models.length > 0 && models.map((model) => similar("model", model))],
    ["Conversation", conversation_id && html`<a href=${to("/runs", { conversation_id })}>${conversation_id}</a>`],
    ["First heard", when(run.created_at)],
    ["Frozen", when(run.frozen_at)],
    ["Claim", run.claim ? `${sentence(run.claim)}, ${when(run.claimed_at)}` : "None yet"],
    ["Deadline", when(run.deadline)],
    ["Assurance", run.assurance === "activity" ? "Activity: some work is only known to have run" : "Outcome"],
    ["Quorum", run.optional_quorum > 0 && `${run.optional_quorum} of the optional branches`],
    ...Object.entries(run.labels),
    [traces.length > 1 ? "Traces" : "Trace", traces.length > 0 && html`
      ${traces.map((id) => html`<div><${TraceLink} id=${id} length=${session.get().trace_url ? 24 : 32} /></div>`)}
      ${more > 0 && html`<p class="muted small">and ${more} more, beside their receipts</p>`}
      ${!session.get().trace_url && html`<p class="muted small">Set <code>trace_url</code> to link to your tracing backend.</p>`}`],
  ];
  return html`<${Card} title="Details"><dl class="facts">
    ${facts.filter(([, value]) => value).map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}
  </dl><//>`;
}
