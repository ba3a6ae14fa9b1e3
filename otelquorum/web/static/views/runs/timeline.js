// A run's timeline: one lane for each branch, with a bar for each attempt and a gap for missing work.
import {
  Badge, Card, Icon, count, duration, html, isOpen, dateTime, plural, statusBadge, useMore, useState, worstFirst,
} from "../../kit.js";
import { receiptBadge } from "./records.js";
import { scaleOf } from "./scale.js";

const UNFOLDED = 12; // more branches or items than this fold to those that are not covered
const ATTEMPTS_DRAWN = 50;

export function Timeline({ run }) {
  const scale = scaleOf(run);
  const receipts = Map.groupBy(run.receipts, (receipt) => receipt.branch_id);
  const owed = new Set(run.branches.map((branch) => branch.id));
  const lanes = [
    ...run.branches,
    ...[...receipts.keys()].filter((id) => !owed.has(id)).map((id) => ({ id, status: "unowed" })),
  ].map((branch) => ({ ...branch, receipts: receipts.get(branch.id) ?? [] }));
  const required = run.branches.filter((branch) => branch.required);
  const covered = required.filter((branch) => branch.status === "covered").length;
  const summary = required.length > 0 && `${count(covered)} of ${plural(required.length, "required branch", "required branches")} covered`;

  return html`<${Card} flush title="Owed and arrived" aside=${summary}><div class="timeline ${scale.isCrowded ? "crowded" : ""}">
    <div class="lane marks"><div class="track">
      ${scale.marks.map((mark) => html`<span class="mark ${mark.kind}" title=${dateTime(mark.at)}
        style=${{ left: `${mark.x}%`, "--share": mark.x }}>
        ${mark.label}${mark.kind !== "freeze" && html` <span class="muted">${after(mark.at - scale.zero)}</span>`}
      </span>`)}
    </div></div>
    <div class="lanes">
      <div class="lane rules" aria-hidden="true"><div class="track">
        ${scale.ticks.map(({ x }) => html`<i style=${{ left: `${x}%` }} />`)}
        ${pauses(run, scale).map((style) => html`<i class="pause" style=${style} />`)}
        ${scale.isBroken && html`<i class="break" />`}
        ${scale.marks.map(({ kind, x }) => html`<i class=${kind} style=${{ left: `${x}%` }} />`)}
      </div></div>
      <${Lanes} lanes=${lanes} noun=${["branch", "branches"]} run=${run} scale=${scale} />
      ${lanes.length === 0 && html`<p class="padded muted">No manifest says what this run owes.</p>`}
    </div>
    <div class="lane ticks" aria-hidden="true"><div class="track">
      ${scale.ticks.map((tick) => html`<span style=${{ left: `${tick.x}%` }}>${tick.after ? duration(tick.after) : 0}</span>`)}
    </div></div>
  </div><//>`;
}

const after = (ms) => (ms < 0 ? "−" : "+") + duration(Math.abs(ms));

function pauses(run, scale) {
  const events = run.events.filter((event) => event.kind === "pause" || event.kind === "resume");
  return events.flatMap((event, index) => (event.kind === "pause" ? [scale.between(event.at, events[index + 1]?.at ?? scale.due)] : []));
}

function Lanes({ lanes, noun, ...context }) {
  const [isUnfolded, setUnfolded] = useState(false);
  const folds = lanes.length > UNFOLDED;
  const folded = folds ? lanes.filter((lane) => lane.status === "covered") : [];
  const [shown, more] = useMore(folds ? worstFirst(lanes.filter((lane) => lane.status !== "covered")) : lanes, UNFOLDED, "more that are not covered");
  const [opened, moreOpened] = useMore(folded, 50);
  const draw = (lane) => html`<${Lane} key=${lane.id} lane=${lane} ...${context} />`;
  return html`<ul>
    ${shown.map(draw)}
    ${more && html`<li>${more}</li>`}
    ${folded.length > 0 && html`<li key="fold" class="lane">
      <button class="ghost name" aria-expanded=${isUnfolded} onClick=${() => setUnfolded(!isUnfolded)}>
        <${Icon} name=${isUnfolded ? "down" : "right"} />${plural(folded.length, `covered ${noun[0]}`, `covered ${noun[1]}`)}
      </button>
      <div class="track"><i class="bar folded good" style=${envelope(folded.flatMap((lane) => lane.receipts), context.scale)} /></div>
    </li>`}
    ${isUnfolded && opened.map(draw)}
    ${isUnfolded && moreOpened && html`<li>${moreOpened}</li>`}
  </ul>`;
}

function envelope(receipts, scale) {
  if (!receipts.length) return { display: "none" };
  const times = receipts.flatMap((receipt) => [Date.parse(receipt.started_at), Date.parse(receipt.observed_at)]);
  return scale.between(times.reduce((a, b) => Math.min(a, b)), times.reduce((a, b) => Math.max(a, b)));
}

function itemsOf({ id: branch, items, receipts, required }, events) {
  const expansions = events.filter((event) => event.kind === "expansion" && event.branch_id === branch);
  const declared = new Set(expansions.flatMap((event) => event.items));
  const isOwed = (id) => id !== null && (!expansions.length || declared.has(id));
  const byItem = Map.groupBy(receipts, (receipt) => receipt.item);
  const statuses = new Map(items.uncovered.map((item) => [item.id, item.status]));
  for (const id of byItem.keys()) if (!statuses.has(id)) statuses.set(id, isOwed(id) ? "covered" : "unowed");
  return [...statuses].map(([id, status]) => ({
    id: id ?? "(no item named)", status, required: required && status !== "unowed", isItem: true, receipts: byItem.get(id) ?? [],
  }));
}

function Lane({ lane, run, scale }) {
  const { id, status, required, items, receipts, isItem } = lane;
  const words = status === "unowed" ? { label: "Not owed", tone: "odd", icon: "diamond" } : statusBadge(status, run, required);
  const hasItems = items?.total > 0 || items?.uncovered.length > 0;
  const isAbsent = !hasItems && status !== "covered" && status !== "unowed" && receipts.every((receipt) => receipt.discarded);
  const absence = status === "declined" ? "Declined" : isOpen(run) ? "No receipt yet" : receipts.length ? "Every receipt was discarded" : "Never reported";
  const rows = hasItems ? [] : stacked(receipts.slice(-ATTEMPTS_DRAWN));
  return html`<li>
    <div class="lane">
      <span class="name">${id}${required === false && !isItem && html` <span class="muted small">optional</span>`}</span>
      <span class="status"><${Badge} ...${words} /></span>
      <div class="track">
        ${isAbsent && html`<span class="gap ${words.tone}" style=${scale.between(scale.zero, Math.max(scale.zero, scale.due))}><span>${absence}</span></span>`}
        ${hasItems && html`<span class="tally">${count(items.covered)} of ${plural(items.total, "item")}${items.declared === false ? " seen are" : ""} covered; ${count(items.needed)} needed</span>`}
        ${rows.map((row) => html`<div class="attempts">${row.map((receipt) => html`<${Attempt} key=${receipt.id} receipt=${receipt} scale=${scale} />`)}</div>`)}
      </div>
    </div>
    ${hasItems && html`<${Lanes} lanes=${itemsOf(lane, run.events)} noun=${["item", "items"]} run=${run} scale=${scale} />`}
  </li>`;
}

/** Puts overlapping attempts in separate rows, so that none hides another. */
function stacked(receipts) {
  const rows = [];
  for (const receipt of receipts) {
    const row = rows.find((each) => Date.parse(each.at(-1).observed_at) < Date.parse(receipt.started_at));
    row ? row.push(receipt) : rows.push([receipt]);
  }
  return rows;
}

function Attempt({ receipt, scale }) {
  const { label, tone, icon } = receiptBadge(receipt);
  const took = new Date(receipt.observed_at) - new Date(receipt.started_at);
  const title = `Attempt ${receipt.attempt}: ${label.toLowerCase()} at ${dateTime(receipt.observed_at)}, after ${duration(took)}`;
  return html`<span class="bar ${tone}" role="img" aria-label=${title} title=${title}
    style=${scale.between(receipt.started_at, receipt.observed_at)}>
    <${Icon} name=${icon} /><span>${receipt.attempt > 1 && `#${receipt.attempt} · `}${took > 0 && duration(took)}</span>
  </span>`;
}
