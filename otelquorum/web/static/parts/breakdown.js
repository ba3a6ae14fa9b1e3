// A card that compares a workflow's share of bad runs by version, model, service and environment.
import { useApi } from "../lib/api.js";
import { count, percent, sentence } from "../lib/format.js";
import { to } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Badge, Card, Table, useMore } from "./basics.js";

const DIMENSIONS = ["version", "model", "service", "environment"];
const GROUPS_SHOWN = 5;
const POLL_MS = 15000;

/**
 * `window` is a query's `start`, `end` or `last`. With a run's `context`, that run's groups are
 * marked. The card is absent until some dimension has two groups to compare.
 */
export function Breakdown({ workflow, window = {}, context, aside }) {
  const replies = DIMENSIONS.map((by) => useApi(workflow ? "breakdown" : null, { workflow, by, ...window }, { every: POLL_MS }).data);
  const compared = replies.filter((reply) => reply?.groups.length > 1);
  return compared.length > 0 && html`<${Card} flush title="Bad runs by context" aside=${aside}>
    ${compared.map((reply) => html`<${Groups} key=${reply.by} ...${reply} window=${window} context=${context} />`)}
    ${!compared.some((reply) => reply.worse) && html`<p class="padded muted">No group is worse than chance explains.</p>`}
  <//>`;
}

function Groups({ workflow, by, groups, worse, also_worse, window, context }) {
  const own = by === "model" ? context?.models : [context?.[by]];
  const isOwn = ({ value }) => !!own?.includes(value);
  const isWorse = ({ value }) => value === worse || also_worse.includes(value);
  const [rows, more] = useMore(groups.toSorted((a, b) => isWorse(b) - isWorse(a) || isOwn(b) - isOwn(a)), GROUPS_SHOWN);
  const columns = {
    [sentence(by)]: (group) => html`<div class="row">
      <a class="id" href=${to("/runs", { workflow, [by]: group.value, ...window })}>${group.value}</a>
      ${isOwn(group) && html`<span class="muted small">this run</span>`}
      ${isWorse(group) && html`<${Badge} label="Worse beyond chance" tone="bad" icon="flag" />`}
    </div>`,
    "Bad runs": ({ bad, runs }) => html`<span class="whole">${count(bad)} of ${count(runs)}</span>`,
    Share: ({ bad, runs }) => html`<span class="whole">${percent(bad, runs)}</span>`,
  };
  return html`<div class="breakdown">
    <${Table} label=${`Bad runs by ${by}`} columns=${columns} rows=${rows} rowKey=${(group) => group.value} />${more}
  </div>`;
}
