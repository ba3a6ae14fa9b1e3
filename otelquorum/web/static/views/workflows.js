// The Workflows view: those that discovery found, and those that already get verdicts.
import {
  BAD_STATES, Badge, Card, Empty, Heading, Icon, Pending, Table, go, html, visibleId, plural, count, stylesheet, sum, to,
  useApi, useMore, withQuery,
} from "../kit.js";
import { Covered } from "./workflows/covered.js";
import { Discovered } from "./workflows/discovered.js";
import { StepStrip } from "./workflows/steps.js";

await stylesheet(import.meta.url);

const toWorkflow = (name) => to("/workflows", { name });

export default function Workflows({ query }) {
  return query.name ? html`<${Workflow} key=${query.name} name=${query.name} />` : html`<${List} search=${query.q ?? ""} />`;
}

function Workflow({ name }) {
  const { data, error } = useApi("discovered", { workflow: name });
  if (!data) return html`<${Heading} title=${visibleId(name)} /><${Pending} error=${error} />`;
  return data.workflows.length ? html`<${Discovered} ...${data.workflows[0]} />` : html`<${Covered} name=${name} />`;
}

function List({ search }) {
  const discovered = useApi("discovered"), counts = useApi("counts"), policy = useApi("policy", {}, { every: 10000 });
  const matching = (rows) => rows.filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()));
  const uncovered = matching(discovered.data?.workflows ?? []);
  const covered = matching(coveredWorkflows(counts.data?.workflows ?? {}, policy.data?.entries ?? []));
  const [shownUncovered, moreUncovered] = useMore(uncovered, 50), [shownCovered, moreCovered] = useMore(covered, 50);
  const heading = html`<${Heading} title="Workflows"><label class="search"><${Icon} name="search" />
    <input type="search" aria-label="Filter by name" placeholder="Filter by name" value=${search}
      onInput=${(event) => go(withQuery({ q: event.target.value }), { replace: true })} />
  </label><//>`;
  if (!discovered.data || !counts.data || !policy.data) {
    return html`${heading}<${Pending} error=${discovered.error ?? counts.error ?? policy.error} />`;
  }
  const { enabled, one_in } = discovered.data;
  const link = ({ name }) => html`<a href=${toWorkflow(name)}>${visibleId(name)}</a>`;
  return html`${heading}
    ${!enabled && html`<p class="notice idle">Discovery is off: the daemon has <code>discovery: false</code>.</p>`}
    ${one_in > 1 && html`<p class="notice info">Under this load, discovery reads one trace in ${count(one_in)}.</p>`}
    <${Card} flush title="Not covered by a policy" aside="Found in spans. Suspects never alert.">
      ${uncovered.length ? html`<${Table} label="Discovered workflows" rows=${shownUncovered} rowKey=${(row) => row.name} columns=${{
        Workflow: link,
        Runs: ({ runs }) => count(runs),
        Suspects: ({ suspects }) => suspects ? html`<${Badge} tone="warn" icon="flag" label=${plural(suspects, "suspect")} />` : "None",
        Steps: ({ steps }) => html`<${StepStrip} steps=${steps} />`,
        Draft: ({ policy: entry, note }) => entry ? html`<${Badge} tone="good" icon="check" label="Ready" />` : html`<span class="muted">${note.split(":")[0]}</span>`,
      }} />${moreUncovered}` : html`<${Empty} icon="agent" title=${search ? "No name matches" : "No uncovered workflow so far"}>
        Point an agent's OTLP exporter at <code>${location.origin + to("/v1/traces")}</code>. It appears here a few seconds after its first run.
      <//>`}
    <//>
    <${Card} flush title="Covered" aside="By the policy or the SDK">
      ${covered.length ? html`<${Table} label="Covered workflows" rows=${shownCovered} rowKey=${(row) => row.name} columns=${{
        Workflow: link,
        Runs: ({ runs }) => count(runs),
        "Bad runs": ({ bad }) => bad ? html`<${Badge} tone="bad" icon="alarm" label=${count(bad)} />` : "None",
      }} />${moreCovered}` : html`<${Empty} title=${search ? "No name matches" : "No workflow gets verdicts yet"}>Adopt a draft to cover one.<//>`}
    <//>`;
}

/** Returns the workflows with runs or a policy entry, those with the most bad runs first. */
function coveredWorkflows(counts, entries) {
  const states = new Map([...entries.map(({ workflow }) => [workflow, {}]), ...Object.entries(counts)]);
  return [...states]
    .map(([name, own]) => ({ name, runs: sum(Object.values(own)), bad: sum(BAD_STATES.map((state) => own[state] ?? 0)) }))
    .sort((a, b) => b.bad - a.bad || b.runs - a.runs || a.name.localeCompare(b.name));
}
