// The view of one run: its verdict, advice, timeline and facts.
import {
  BAD_STATES, Badge, Breakdown, Card, Copy, Empty, Heading, Icon, Pending, STATES, StateBadge, Time, TraceLink, can, html, iso,
  visibleId, dateTime, needsPerson, sentence, session, spaced, to, useApi, useTitle,
} from "../../kit.js";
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

const ADVICE = {
  invalid_manifest: "Revise the manifest, and correct it in the agent.",
  conflicting_manifests: "Revise the manifest, to say which one holds.",
  shed: "Facts were dropped over a cap, so no verdict can be trusted. Check the work by hand, or run it under a new id.",
  run_id_reused: "Run the work under a new id.",
  no_manifest: "If the freeze was lost, a revision can say what the run owes.",
  finished_after_claim: "The work is done, but the claim came first. Have the parent claim again, and make it wait for its branches.",
  stopped_early: "Every branch is covered, but the agent gave no full answer. Raise its token or step limit, and run it again.",
  sampled: "Send the daemon this workflow's spans before any sampling. Until then, a skipped branch cannot be told from a dropped span.",
  restored: "The backup lacks this run's end. Check the work by hand if it matters.",
  shared_task: "A task that outlived a run did this work, maybe for another run. Use run.branch() in it, or end it inside its run.",
  never_started: "Find out why the scheduled job did not start, and run it.",
  paused: "The parent waits for a person to answer it.",
  declined: "A person refused this work. Nothing more is owed, unless that was a mistake.",
};

function Verdict({ run }) {
  const { tone, more } = STATES[run.state];
  const closed = run.acknowledged && run.acknowledgements.at(-1);
  const advice = ADVICE[run.reason] ?? more;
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
    <p class="explanation" aria-live="polite">${run.explanation}</p>
    ${closed
      ? html`<p class="muted"><strong>Acknowledged as ${spaced(closed.disposition)}</strong>${closed.by && ` by ${closed.by}`}, <${Time} at=${closed.at} />: ${closed.reason}</p>`
      : advice && html`<p class="muted"><strong>What to do.</strong> ${advice}</p>`}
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
