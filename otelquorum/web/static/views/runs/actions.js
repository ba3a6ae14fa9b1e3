// The operator's actions on a run: acknowledge, revise and resolve. Each needs a reason, and deletes nothing.
// Each sends the fingerprint of what its dialog showed, so it never applies to something else.
import {
  BAD_STATES, Choice, Dialog, Field, Notice, StateBadge, api, can, escapeBidi, html, iso, now, plural, shortTime, useEffect,
  useMore, useSeen, useState,
} from "../../kit.js";
import { manifestChanges, manifestText, nameOf, receiptBadge } from "./records.js";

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

/** The verdict that a dialog acts on. */
const SeenVerdict = ({ run }) => html`<p><${StateBadge} state=${run.state} /> ${run.explanation}</p>`;

function Acknowledge({ run, onClose }) {
  const { seen, submit, review } = useSeen(run);
  return html`<${Dialog} title="Acknowledge this run" action="Acknowledge" draft="acknowledge ${run.run_id}" review=${review}
    isReady=${BAD_STATES.includes(seen.state)} onClose=${onClose}
    onSubmit=${(fields) => submit((if_match) => acknowledge({ run_id: run.run_id, ...fields, if_match }))}>
    <${SeenVerdict} run=${seen} />
    <p class="muted">It will no longer need a person, unless it gets a new gap. Its verdict stays as it is.</p>
    <${Disposition} /><${ReasonAndName} />
  <//>`;
}

export function AcknowledgeAll({ filter: given, onClose }) {
  // Runs that open later are left out, or in a storm the set would never hold still.
  const [filter] = useState({ ...given, created_before: iso(now()) });
  const [{ seen, earlier, changed, problem }, setState] = useState({});
  const dryRun = () => acknowledge({ filter, disposition: "accepted", reason: "count", dry_run: true });
  useEffect(() => void dryRun().then((seen) => setState({ seen }), (error) => setState({ problem: error.message })), []);

  const submit = (fields) => acknowledge({ filter, ...fields, if_match: seen.fingerprint }).catch(async (error) => {
    if (error.status === 409) setState({ seen, earlier, changed: await dryRun() });
    throw error;
  });
  return html`<${Dialog} title="Acknowledge all these runs" action="Acknowledge" draft="acknowledge all" isReady=${!!seen}
    review=${changed && (() => setState({ seen: changed, earlier: seen }))} onSubmit=${submit} onClose=${onClose}>
    <p class="muted" role="status">${problem ?? (seen ? `This closes ${plural(seen.count, "run")}. Their verdicts stay as they are.` : "Counting the runs…")}</p>
    ${(changed || earlier) && html`<${Notice}>${changed ? runChanges(seen, changed) : runChanges(earlier, seen)}<//>`}
    <${Disposition} /><${ReasonAndName} />
  <//>`;
}

/** Compares two dry runs, each of which names only its newest 1,000 runs. */
function runChanges(before, after) {
  const only = (word, one, other) => {
    const known = new Set(other.run_ids), isCut = other.count > known.size;
    const comparable = isCut ? one.run_ids.slice(0, one.run_ids.findLastIndex((id) => known.has(id)) + 1) : one.run_ids;
    const ids = comparable.filter((id) => !known.has(id));
    return ids.length ? `${word}: ${ids.slice(0, 5).join(", ")}${ids.length > 5 ? ` and ${ids.length - 5} more` : ""}. ` : "";
  };
  return only("New", after, before) + only("No longer among them", before, after)
    || (before.count === after.count ? "The verdict of one or more has changed." : `There were ${before.count}.`);
}

function Revise({ run, onClose }) {
  const { seen, earlier, submit, review } = useSeen(run);
  const blank = { workflow: seen.workflow ?? "", timeout: "15m", branches: [...new Set(seen.receipts.map((r) => r.branch_id))].map((id) => ({ id })) };
  const current = seen.manifests.at(-1), isSuperseded = earlier && earlier.manifest_version !== seen.manifest_version;
  function revise({ [`manifest ${seen.manifest_version}`]: manifest, reason, by }) {
    try {
      manifest = JSON.parse(manifest);
    } catch (error) {
      throw new Error(`The manifest is not valid JSON: ${error.message}`);
    }
    return submit((if_match) => api("revisions", { body: { run_id: run.run_id, manifest, reason, approved_by: by, if_match } }));
  }
  // The field is named for its version, so that text or a draft based on an older one is never sent.
  return html`<${Dialog} title="Revise the manifest" action="Revise" draft="revise ${run.run_id}" review=${review} onSubmit=${revise} onClose=${onClose}>
    <p class="muted">This changes what the run owes, and judges it again. Earlier versions stay on record.</p>
    ${earlier && html`<${SeenVerdict} run=${seen} />`}
    ${isSuperseded && html`<${Notice}>Version ${current.version}${current.approved_by && `, by ${current.approved_by},`} is now in force.
      ${" "}${earlier.manifests.length > 0 && manifestChanges(earlier.manifests.at(-1), current)}Make your change again in it, below.<//>`}
    <${Field} key=${seen.manifest_version} label="Manifest" name=${`manifest ${seen.manifest_version}`} class="code" rows="11" spellcheck=${false} required
      defaultValue=${escapeBidi(manifestText(current?.manifest ?? blank))} />
    <${ReasonAndName} />
  <//>`;
}

/** Returns the facts that can be discarded: receipts that conflict, then those of other gaps, then the rest. */
function discardable(run) {
  const branches = new Map(run.branches.map((branch) => [branch.id, branch]));
  const items = new Map(run.branches.map(({ id, items }) => [id, new Map(items?.uncovered.map((item) => [item.id, item.status]))]));
  function rank({ branch_id, item, status }) {
    const branch = branches.get(branch_id);
    const own = branch?.items ? (items.get(branch_id).get(item) ?? "covered") : branch?.status;
    return own === "conflict" ? 0 : (own === "covered" ? 3 : 1) + (status === "succeeded");
  }
  const inOrder = (a, b) => rank(a) - rank(b) || (rank(a) ? 0 : nameOf(a).localeCompare(nameOf(b)));
  const live = (facts) => facts.filter((fact) => !fact.discarded);
  return [
    ...live(run.bad_facts).filter((bad) => bad.about !== "manifest").map((bad) => [bad.id, "Unusable fact", bad.problem]),
    ...live(run.events).filter((event) => event.kind === "decline").map((event) => [event.id, event.branch_id, `declined by ${event.by}`]),
    ...live(run.receipts).sort(inOrder).map((receipt) => [
      receipt.id,
      nameOf(receipt),
      `attempt ${receipt.attempt}, ${receiptBadge(receipt).label.toLowerCase()} at ${shortTime(receipt.observed_at)} ${receipt.digest?.slice(0, 19) ?? ""}`,
    ]),
  ];
}

function Resolve({ run, onClose }) {
  const { seen, earlier, submit, review } = useSeen(run);
  const [facts, more] = useMore(discardable(seen), 50);
  function resolve({ reason, by }, form) {
    if (!form.has("discard")) throw new Error("Choose at least one fact to discard.");
    const body = { run_id: run.run_id, discard: form.getAll("discard"), reason, approved_by: by };
    return submit((if_match) => api("resolutions", { body: { ...body, if_match } }));
  }
  return html`<${Dialog} title="Resolve by discarding facts" action="Discard" draft="resolve ${run.run_id}" review=${review} onSubmit=${resolve} onClose=${onClose}>
    <p class="muted">The run is judged again without them. They stay on record, and cannot be brought back.</p>
    ${earlier && html`<${SeenVerdict} run=${seen} />`}
    <fieldset><legend>Discard</legend><div class="choices">
      ${facts.map(([id, name, more]) => html`<${Choice} key=${id} type="checkbox" name="discard" value=${id}>${name} <span class="muted">· ${more}</span><//>`)}
      ${more}
    </div></fieldset>
    <${ReasonAndName} />
  <//>`;
}
