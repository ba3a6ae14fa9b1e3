// One investigation: its progress while it runs, and then its answer.
import {
  Badge, Card, Copy, Heading, Icon, Pending, Problem, shortTime, html, dateTime, plural, timeZone, to, toRun, useApi,
  useLayoutEffect, useMore, useState,
} from "../../kit.js";

const POLL_MS = 400;
const TIME = /(?:(\d{4}-\d\d-\d\d) )?(\d\d:\d\d:\d\d) UTC/.source;
// Evidence from these sources opens in this tab, because a new tab would not be signed in.
const VIEWS = { graph: "Show in the graph", runs: "Show in the runs" };
const STATUSES = {
  supported: { label: "Supported", tone: "bad" },
  symptom: { label: "Symptom", tone: "warn" },
  unsupported: { label: "No change", tone: "good" },
  unexamined: { label: "Not examined", tone: "doubt" },
};

export function Report({ id }) {
  const [hasEnded, setEnded] = useState(false);
  const { data, error } = useApi(`investigations/${encodeURIComponent(id)}`, {}, { every: hasEnded ? 0 : POLL_MS });
  useLayoutEffect(() => setEnded(!!data && data.state !== "running"), [data?.state]);
  if (!data) return html`<${Heading} title="Investigation" /><${Pending} error=${error} />`;

  const report = forBrowser(data);
  const { state, run_id, hypotheses, open, facts, evidence } = report;
  const note = `${dateTime(report.start)} to ${shortTime(report.end, report.start)} ${timeZone(report.end)}${report.asked_by ? `, asked by ${report.asked_by}` : ""}`;
  const others = facts.filter((fact) => !evidence.includes(fact.id));
  return html`<${Heading} title=${report.question} note=${note}>
      ${run_id && html`<a class="button" href=${toRun(run_id)}>Open the run</a>`}
      <a class="button" href=${to("/investigations")}>Ask another</a>
    <//>
    <div class="split">
      <div class="stack">
        ${state === "running" && html`<${Card} title="Answer"><p class="muted" role="status">Investigating…</p><//>`}
        ${state === "failed" && html`<${Problem}>${report.answer}<//>`}
        ${state === "done" && html`<${Answer} report=${report} />`}
        ${evidence.length > 0 && html`<${Facts} title="Evidence" facts=${evidence.map((key) => facts[key - 1])} first=${evidence.length} />`}
        ${others.length > 0 && html`<${Facts} title="Also checked" facts=${others} first=${0} />`}
      </div>
      <div class="stack">
        ${open.length > 0 && html`<${Lines} title="Still open" lines=${open} />`}
        ${hypotheses.length > 0 && html`<${Card} title="Hypotheses" flush><ul class="list">${hypotheses.map(Hypothesis)}</ul><//>`}
        ${report.progress.length > 0 && html`<${Lines} title="Steps" lines=${report.progress} />`}
      </div>
    </div>`;
}

/** Puts the report's times in the browser's zone, and makes its links to the web UI relative. */
function forBrowser(report) {
  const local = (found, date = report.asked_at.slice(0, 10), time) => {
    const at = Date.parse(`${date}T${time}Z`);
    return isNaN(at) ? found : `${shortTime(at, report.asked_at)} ${timeZone(at)}`;
  };
  const inZone = (text) => text?.replace(new RegExp(TIME, "g"), local);
  const origin = report.link.slice(0, report.link.lastIndexOf("/investigations/"));
  const facts = report.facts.map((fact) => ({
    ...fact,
    says: inZone(fact.says),
    samples: fact.samples.map((line) => line.replace(new RegExp(fact.source === "logs" ? `^${TIME}` : TIME), local)),
    view: Object.hasOwn(VIEWS, fact.source) && to(fact.link.slice(origin.length)),
  }));
  return { ...report, facts, answer: inZone(report.answer), answer_in_english: inZone(report.answer_in_english), open: report.open.map(inZone) };
}

function Answer({ report }) {
  const aside = html`${report.confidence !== null && `Confidence ${report.confidence.toFixed(2)}, `}
    ${plural(report.model_calls, "model call")}<${Copy} text=${report.text} label="Copy the answer and its evidence" />`;
  return html`<${Card} title=${report.refused ? "No answer" : "Answer"} aside=${aside}><div class="stack tight">
    <p class="answer" dir="auto">${report.answer}</p>
    ${report.answer_in_english && html`<p class="muted">Translated by a model from: ${report.answer_in_english}</p>`}
    ${report.next_step && html`<p class="notice info"><span><strong>Next step:</strong> ${report.next_step}</span></p>`}
  </div><//>`;
}

function Facts({ title, facts, first }) {
  const [shown, more] = useMore(facts, first, "facts");
  return html`<${Card} title=${title} flush>
    ${shown.length > 0 && html`<ol class="list">${shown.map((fact) => html`<${Fact} key=${fact.id} ...${fact} />`)}</ol>`}${more}
  <//>`;
}

function Fact({ source, says, samples, query, link, view, chosen_by }) {
  const isProse = source === "graph" || source === "documents";
  const [first, rest] = [samples.slice(0, 3), samples.slice(3)];
  return html`<li class="stack tight">
    <p><${Badge} label=${source} /> ${says} ${chosen_by === "model" && html`<${Badge} label="chosen by the model" tone="odd" />`}</p>
    ${isProse && samples.length > 0 && html`<ul class="sentences">${samples.map((line) => html`<li>${line}</li>`)}</ul>`}
    ${!isProse && first.length > 0 && html`<pre>${first.join("\n")}</pre>`}
    ${!isProse && rest.length > 0 && html`<details><summary>${plural(rest.length, "more line")}</summary><pre>${rest.join("\n")}</pre></details>`}
    ${view && html`<a class="query" href=${view}>${view.startsWith(to("/incidents/")) ? "Show the incident" : VIEWS[source]}</a>`}
    ${!view && /^https?:/.test(link) && html`<a class="query" href=${link} target="_blank" rel="noreferrer"><code>${query}</code> <${Icon} name="out" /></a>`}
  </li>`;
}

const Hypothesis = ({ node, status, confidence, explained_by }) => html`<li>
  <div class="heading"><strong>${node}</strong><${Badge} ...${STATUSES[status]} /></div>
  ${status === "supported" && html`<p class="muted small">Confidence ${confidence.toFixed(2)}</p>`}
  ${explained_by && html`<p class="muted small">Accounted for by ${explained_by}</p>`}
</li>`;

const Lines = ({ title, lines }) =>
  html`<${Card} title=${title} flush><ul class="list">${lines.map((line) => html`<li>${line}</li>`)}</ul><//>`;
