// The Agents view: the list of the supervisor's agents, or one agent with its transcript.
import { Card, Empty, Heading, Pending, Problem, Table, count, html, useApi } from "../kit.js";
import { AgentBadge, AgentLink, DetailList, FAST_POLL, TaskLink } from "./supervisor/common.js";
import { PermissionRequests } from "./supervisor/permissions.js";
import { TranscriptCard } from "./supervisor/transcript.js";

const COLUMNS = {
  Agent: (agent) => html`<${AgentLink} name=${agent.name} />`,
  State: (agent) => html`<${AgentBadge} state=${agent.state} />`,
  Now: (agent) => html`<${TaskLink} id=${agent.task} />`,
  Done: (agent) => count(agent.done),
  "Need a person": (agent) => count(agent.needs_person),
};

export default function Agents({ rest: name }) {
  const { data, error } = useApi("agents", {}, FAST_POLL);
  if (!data) return html`<${Heading} title=${name || "Agents"} /><${Pending} error=${error} />`;
  if (name) return html`<${Agent} name=${name} agent=${data.agents.find((agent) => agent.name === name)} />`;
  const active = data.agents.filter((agent) => agent.task).length;
  return html`<${Heading} title="Agents" note="${active} with a task, of at most ${data.max_active}." />
    <${PermissionRequests} />
    <${Card} flush><${Table} label="Agents" columns=${COLUMNS} rows=${data.agents} rowKey=${(agent) => agent.name} /><//>`;
}

function Agent({ name, agent }) {
  if (!agent) return html`<${Heading} title=${name} /><${Empty} title="No agent in the settings has this name" />`;
  return html`<${Heading} title=${name} />
    ${agent.error && html`<${Problem}><span class="said">It ${agent.error}</span><//>`}
    <${PermissionRequests} filter=${(request) => request.agent === name} />
    <div class="split">
      <${TranscriptCard} agent=${name} />
      <${Card} title="Agent" aside=${html`<${AgentBadge} state=${agent.state} />`}><${DetailList} of=${{
        Now: agent.task && html`<${TaskLink} id=${agent.task} />`,
        Done: count(agent.done),
        "Need a person": count(agent.needs_person),
      }} /><//>
    </div>`;
}
