// The operator's actions on a run: acknowledge, revise and resolve. Each needs a reason, and deletes nothing.
import {
  BAD_STATES, Choice, Dialog, Field, api, shortTime, can, html, escapeBidi, iso, now, plural, useEffect, useMore, useState,
} from "../../kit.js";
import { manifestText, nameOf, receiptBadge } from "./records.js";

export function Actions({ run }) {
  const [Open, setOpen] = useState(null);
  if (!can("operate")) return html`<span class="muted small">Your token can read, but not change, runs.</span>`;
  const opens = (dialog) => () => setOpen(() => dialog);
  return html`<button onClick=${opens(Revise)}>Revise…</button>
    ${discardable(run).length > 0 && html`<button onClick=${opens(Resolve)}>Resolve…</button>`}
    ${BAD_STATES.includes(run.state) && html`<button class=${run.acknowledged ? "" : "primary"} onClick=${opens(Acknowledge)}>
      ${run.acknowledged ? "Acknowledge again…" : "Acknowledge…"}
    </button>`}
    ${Open && html`<${Open} run=${run} onClose=${() => setOpen(null)} />`}`;
}

const ReasonAndName = () => html`<${Field} label="Reason" name="reason" rows="2" maxlength="2000" required />
  <${Field} label="Your name" name="by" maxlength="200" required autocomplete="name"
    defaultValue=${localStorage.signature} onChange=${(event) => (localStorage.signature = event.target.value)} />`;

const Disposition = () => html`<fieldset>
  <legend>Close as</legend>
  <${Choice} type="radio" name="disposition" value="fixed" required>Fixed <span class="muted">· the work was done some other way</span><//>
  <${Choice} type="radio" name="disposition" value="accepted">Accepted <span class="muted">· the gap is real, and will stay</span><//>
  <${Choice} type="radio" name="disposition" value="false_alarm">False alarm <span class="muted">· the verdict is wrong</span><//>
</fieldset>`;

const acknowledge = (body) => api("acknowledgements", { body });

const Acknowledge = ({ run, onClose }) => html`<${Dialog} title="Acknowledge this run" action="Acknowledge"
  onClose=${onClose} onSubmit=${(fields) => acknowledge({ run_id: run.run_id, ...fields })}>
  <p class="muted">It will no longer need a person. Its verdict stays as it is.</p>
  <${Disposition} /><${ReasonAndName} />
<//>`;

export function AcknowledgeAll({ filter, onClose }) {
  // A run that opens while the reason is typed has not been seen, and is left alone.
  const [seen] = useState({ ...filter, created_before: iso(now()) });
  const [scope, setScope] = useState("Counting the runs…");
  useEffect(() => {
    acknowledge({ filter: seen, disposition: "accepted", reason: "count", dry_run: true }).then(
      ({ count }) => setScope(`This closes ${plural(count, "run")}. Their verdicts stay as they are.`),
      (error) => setScope(error.message),
    );
  }, []);
  return html`<${Dialog} title="Acknowledge all these runs" action="Acknowledge" onClose=${onClose}
    onSubmit=${(fields) => acknowledge({ filter: seen, ...fields })}>
    <p class="muted" role="status">${scope}</p><${Disposition} /><${ReasonAndName} />
  <//>`;
}

function Revise({ run, onClose }) {
  const blank = { workflow: run.workflow ?? "", timeout: "15m", branches: [...new Set(run.receipts.map((r) => r.branch_id))].map((id) => ({ id })) };
  const [text] = useState(() => escapeBidi(manifestText(run.manifests.at(-1)?.manifest ?? blank)));
  function revise({ manifest, reason, by }) {
    try {
      manifest = JSON.parse(manifest);
    } catch (error) {
      throw new Error(`The manifest is not valid JSON: ${error.message}`);
    }
    return api("revisions", { body: { run_id: run.run_id, manifest, reason, approved_by: by } });
  }
  return html`<${Dialog} title="Revise the manifest" action="Revise" onSubmit=${revise} onClose=${onClose}>
    <p class="muted">This changes what the run owes, and judges it again. Earlier versions stay on record.</p>
    <${Field} label="Manifest" name="manifest" class="code" rows="11" spellcheck=${false} required defaultValue=${text} />
    <${ReasonAndName} />
  <//>`;
}

/** Returns the facts that can be discarded, with those of uncovered branches first. */
function discardable(run) {
  const covered = new Set(run.branches.filter((branch) => branch.status === "covered").map((branch) => branch.id));
  const rank = (receipt) => 2 * covered.has(receipt.branch_id) + (receipt.status === "succeeded");
  const live = (facts) => facts.filter((fact) => !fact.discarded);
  return [
    ...live(run.bad_facts).filter((bad) => bad.about !== "manifest").map((bad) => [bad.id, "Unusable fact", bad.problem]),
    ...live(run.events).filter((event) => event.kind === "decline").map((event) => [event.id, event.branch_id, `declined by ${event.by}`]),
    ...live(run.receipts).sort((a, b) => rank(a) - rank(b)).map((receipt) => [
      receipt.id,
      nameOf(receipt),
      `attempt ${receipt.attempt}, ${receiptBadge(receipt).label.toLowerCase()} at ${shortTime(receipt.observed_at)} ${receipt.digest?.slice(0, 19) ?? ""}`,
    ]),
  ];
}

function Resolve({ run, onClose }) {
  const [facts, more] = useMore(discardable(run), 50);
  function resolve({ reason, by }, form) {
    if (!form.has("discard")) throw new Error("Choose at least one fact to discard.");
    return api("resolutions", { body: { run_id: run.run_id, discard: form.getAll("discard"), reason, approved_by: by } });
  }
  return html`<${Dialog} title="Resolve by discarding facts" action="Discard" onSubmit=${resolve} onClose=${onClose}>
    <p class="muted">The run is judged again without them. They stay on record, and cannot be brought back.</p>
    <fieldset><legend>Discard</legend><div class="choices">
      ${facts.map(([id, name, more]) => html`<${Choice} key=${id} type="checkbox" name="discard" value=${id}>${name} <span class="muted">· ${more}</span><//>`)}
      ${more}
    </div></fieldset>
    <${ReasonAndName} />
  <//>`;
}
