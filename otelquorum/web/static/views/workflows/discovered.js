// A workflow that no policy covers: its steps, its suspects, and its draft.
import { Badge, Card, Copy, Empty, Heading, Time, TraceLink, count, html, visibleId, plural, session } from "../../kit.js";
import { StepBars } from "./steps.js";

const KINDS = { missing_step: "Missing step", stopped_early: "Stopped early", failed_call: "Failed call" };

export function Discovered({ name, runs, steps, suspects, policy, note, services, details }) {
  const { finished_runs, latest_suspects, suspect_kinds, draft } = details;
  const yaml = `workflows:\n${draft}`;
  const kinds = Object.entries(suspect_kinds).map(([kind, number]) => html`<${Badge} tone="warn" label=${`${KINDS[kind]}: ${count(number)}`} />`);
  return html`<${Heading} title=${visibleId(name)} note=${plural(runs, "run") + (services.length ? ` from ${services.join(", ")}` : "")}>
      <${Badge} tone="info" label="Not covered by a policy" />
    <//>
    <${Card} title="Steps" aside="In their usual order">
      ${steps.length ? html`<${StepBars} steps=${steps} total=${finished_runs} />` : html`<p class="muted">No finished run has shown a step.</p>`}
    <//>
    <${Card} flush title="Suspects" aside=${kinds.length > 0 && kinds}>
      ${suspects ? html`<ul class="list suspects">${latest_suspects.map((each) => html`<li>
        <span><${TraceLink} id=${each.trace_id} /></span>
        <p>${each.explanation}</p>
        <span class="muted"><${Time} at=${each.started_at} /></span>
      </li>`)}
        <li class="muted small">${suspects > latest_suspects.length && `The latest ${latest_suspects.length} of ${count(suspects)}. `}A suspect is no verdict, and never alerts.
          ${!session.get().trace_url && html` Set <code>trace_url</code> to link each to its trace.`}</li>
      </ul>` : html`<${Empty} icon="check" title="No run looks unfinished" />`}
    <//>
    <${Card} title="Draft policy" aside=${policy && html`<${Copy} text=${yaml} label="Copy the draft" />`}>
      ${policy ? html`<div class="stack tight">
        <p class="muted">Save it, and start the daemon with <code>otelquorum serve --config FILE</code>. In shadow mode, runs get verdicts but alert nobody.</p>
        <pre>${yaml}</pre>
      </div>` : html`<p>${note}</p>`}
    <//>`;
}
