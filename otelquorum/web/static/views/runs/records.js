// The cards that list a run's facts: receipts, invalid facts, likely causes, history and manifests.
import {
  Badge, Card, StateBadge, FAULT_KINDS, Table, TraceLink, shortTime, count, duration, html, iso, dateTime, now,
  sentence, spaced, to, useMore,
} from "../../kit.js";

const ROWS = 12;
const MINUTE = 60000;

export const nameOf = (receipt) => receipt.branch_id + (receipt.item === null ? "" : ` / ${receipt.item}`);

export function receiptBadge(receipt) {
  if (receipt.discarded) return { label: "Discarded", tone: "idle", icon: "ban" };
  if (receipt.status === "failed") return { label: "Failed", tone: "warn", icon: "cross" };
  return receipt.verified && receipt.digest
    ? { label: "Verified", tone: "good", icon: "check" }
    : { label: "Succeeded", tone: "info", icon: "check" };
}

const RECEIPT = {
  Branch: (receipt) => html`<span>${nameOf(receipt)}${receipt.attempt > 1 && html` <span class="muted small">attempt ${receipt.attempt}</span>`}</span>`,
  Result: (receipt) => html`<div><${Badge} ...${receiptBadge(receipt)} />
    ${receipt.error_type && html` <a class="small" href=${to("/runs", { error_type: receipt.error_type })}>${receipt.error_type}</a>`}
  </div>`,
  Evidence: ({ digest, verifier }) => html`<div>
    ${digest ? html`<code title=${digest}>${digest.length > 20 ? `${digest.slice(0, 19)}…` : digest}</code>` : html`<span class="muted">No digest</span>`}
    ${verifier && html` <span class="muted small">by ${verifier}</span>`}
  </div>`,
  Ended: ({ observed_at }) => html`<time datetime=${observed_at} title=${dateTime(observed_at)}>${shortTime(observed_at)}</time>`,
  Took: ({ started_at, observed_at }) => started_at !== observed_at && html`<time>${duration(new Date(observed_at) - new Date(started_at))}</time>`,
  Trace: ({ trace_id }) => trace_id && html`<span class="whole"><${TraceLink} id=${trace_id} length=${8} /></span>`,
};

export function Receipts({ run }) {
  const isPlain = (receipt) => receipt.status === "succeeded" && !receipt.discarded;
  const isLong = run.receipts.length > ROWS;
  const [rows, more] = useMore(isLong ? run.receipts.toSorted((a, b) => isPlain(a) - isPlain(b)) : run.receipts, ROWS);
  return html`<${Card} flush title="Receipts" aside=${count(run.receipts.length) + (isLong ? ", failures first" : "")}>
    ${rows.length
      ? html`<${Table} label="Receipts" columns=${RECEIPT} rows=${rows} rowKey=${(receipt) => receipt.id} />`
      : html`<p class="padded muted">No branch has reported.</p>`}
    ${more}
  <//>`;
}

export function BadFacts({ run }) {
  const [rows, more] = useMore(run.bad_facts, ROWS);
  return rows.length > 0 && html`<${Card} flush title="Facts that could not be used"><ul class="list">
    ${rows.map((bad) => html`<li key=${bad.id}>
      <${Badge} label=${bad.discarded ? "Discarded" : sentence(spaced(bad.about))} tone=${bad.discarded ? "idle" : "odd"} />
      ${" "}${bad.branch_id && `${bad.branch_id}: `}${bad.problem}
    </li>`)}
  </ul>${more}<//>`;
}

export function Causes({ run }) {
  const end = Math.min(now(), new Date(run.claimed_at ?? run.deadline ?? now()).getTime() + MINUTE);
  const onGraph = ({ node, onset }) =>
    to("/graph", { cause: node, start: iso(Math.min(new Date(onset), end) - MINUTE), end: iso(end) });
  return run.hypotheses.length > 0 && html`<${Card} flush title="Likely causes" aside="From the graph, while it ran"><ol class="list">
    ${run.hypotheses.map((cause) => html`<li key=${cause.node} class="stack tight">
      <div class="row">
        <${Badge} ...${FAULT_KINDS[cause.kind]} /><a href=${onGraph(cause)}><strong>${cause.node}</strong></a>
        <span class="muted">bears on ${cause.branches.join(", ")}</span>
      </div>
      <p class="muted">${cause.evidence.join(" ")}</p>
    </li>`)}
  </ol><//>`;
}

const by = (name) => (name ? ` by ${name}` : "");
const EVENTS = {
  expansion: (event) => ["Expanded", `${event.branch_id} has ${count(event.items.length)} declared items.`],
  pause: () => ["Paused", "The parent waits for a person."],
  resume: () => ["Resumed", "The parent goes on."],
  decline: (event) => ["Declined", `${event.branch_id}${by(event.by)}${event.discarded ? " (discarded)" : ""}.`],
};

export function History({ run }) {
  const entries = [
    ...run.events.map((event) => [event.at, ...EVENTS[event.kind](event)]),
    ...run.manifests.filter((each) => each.version > 1).map((each) => [each.at, "Revised", `To version ${each.version}${by(each.approved_by)}: ${each.reason}`]),
    ...run.resolutions.map((each) => [each.at, "Resolved", `${count(each.discard.length)} discarded${by(each.approved_by)}: ${each.reason}`]),
    ...run.acknowledgements.map((each) => [each.at, "Acknowledged", `As ${spaced(each.disposition)}${by(each.by)}: ${each.reason}`]),
    ...run.history.map((change) => [change.at, null, change.explanation, change.state]),
  ];
  const [rows, more] = useMore(entries.sort(([a], [b]) => new Date(a) - new Date(b)).reverse(), ROWS, "earlier");
  return html`<${Card} flush title="History" aside="Newest first"><ol class="list history">
    ${rows.map(([at, label, text, state]) => html`<li>
      <time class="muted" datetime=${at}>${dateTime(at)}</time>
      <span>${state ? html`<${StateBadge} state=${state} />` : html`<${Badge} label=${label} />`}</span>
      <p>${text}</p>
    </li>`)}
  </ol>${more}<//>`;
}

/** Formats a manifest as JSON with one line for each key and branch, so that it is easy to edit. */
export function manifestText({ branches, ...rest }) {
  const line = (value) => JSON.stringify(value, null, 1).replace(/([[{])\n */g, "$1").replace(/\n *([\]}])/g, "$1").replace(/\n */g, " ");
  const keys = Object.entries(rest).map(([key, value]) => `  "${key}": ${line(value)},\n`);
  return `{\n${keys.join("")}  "branches": [\n${branches.map((branch) => `    ${line(branch)}`).join(",\n")}\n  ]\n}`;
}

export function manifestChanges(older, newer) {
  const [was, is] = [older, newer].map(({ manifest }) => new Set(manifest.branches.map((branch) => branch.id)));
  const listed = (word, from, without) => {
    const ids = [...from].filter((id) => !without.has(id));
    return ids.length ? `${word} ${ids.slice(0, 10).join(", ")}${ids.length > 10 ? ` and ${ids.length - 10} more` : ""}. ` : "";
  };
  return listed("Removes", was, is) + listed("Adds", is, was);
}

export function Manifests({ run: { manifests } }) {
  return manifests.length > 0 && html`<${Card} flush title="Manifest"><ol class="list">
    ${manifests.map((each, index) => html`<li key=${index} class="stack tight">
      <p><strong>Version ${each.version}</strong> <span class="muted">${each.version > 1 ? "revised" : "frozen"} ${dateTime(each.at)}${by(each.approved_by)}</span></p>
      ${each.reason && html`<p>${index > 0 && manifestChanges(manifests[index - 1], each)}<q>${each.reason}</q></p>`}
      <details open=${index === manifests.length - 1 && each.manifest.branches.length <= 20}>
        <summary>As JSON</summary><pre>${manifestText(each.manifest)}</pre>
      </details>
    </li>`).reverse()}
  </ol><//>`;
}
