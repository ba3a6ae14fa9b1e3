// The getting-started steps: how to send a first run.
import { Card, Copy, html, plural, session, sum, to, useApi } from "../../kit.js";

const PYTHON = `import otelquorum

with otelquorum.run("release_review", ["tests", "security_review"], timeout="15m") as run:
    with run.branch("tests") as branch:
        branch.result({"failed": 0}, check=True)
    # security_review never runs, and the parent ends well.`;

const ADOPT = `otelquorum discover
otelquorum policy draft > quorum.yaml
otelquorum serve --config quorum.yaml`;

const withEnvironment = (variables, code) => `# In the agent's environment:\n${variables.map((line) => `#   ${line}\n`).join("")}${code}`;

function span(url, isProtected, runId) {
  const attributes = Object.entries({
    "otelquorum.run.id": { stringValue: runId },
    "otelquorum.manifest": { stringValue: '{"workflow":"hello","timeout":"15m","branches":[{"id":"work"}]}' },
    "otelquorum.parent": { boolValue: true },
  }).map(([key, value]) => `\n    ${JSON.stringify({ key, value })}`);
  return `now=$(date +%s)000000000
curl ${url}v1/traces -H 'Content-Type: application/json'${isProtected ? ' -H "Authorization: Bearer $OTELQUORUM_TOKEN"' : ""} -d '
{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":"hello",
  "traceId":"0af7651916cd43dd8448eb211c80319c","spanId":"b7ad6b7169203331",
  "startTimeUnixNano":"'$now'","endTimeUnixNano":"'$now'",
  "attributes":[${attributes.join(",")}]}]}]}]}'`;
}

const Step = ({ title, code, children }) => html`<${Card} title=${title} aside=${html`<${Copy} text=${code} label="Copy: ${title}" />`}>
  <div class="stack tight"><p class="muted">${children}</p><pre>${code}</pre></div>
<//>`;

export function Welcome({ isEmpty }) {
  const url = location.origin + to("/"), base = url.slice(0, -1), isProtected = session.get().is_protected;
  const found = useApi("discovered").data?.workflows ?? [];
  const sdk = [`OTELQUORUM_URL=${base}`, isProtected && "OTELQUORUM_TOKEN=YOUR_INGEST_TOKEN"].filter(Boolean);
  const exporter = [
    `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=${url}v1/traces`,
    "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
    isProtected && "OTEL_EXPORTER_OTLP_TRACES_HEADERS=Authorization=Bearer%20YOUR_INGEST_TOKEN",
  ].filter(Boolean);
  return html`<div class="card padded welcome">
      <h2>${isEmpty ? "No run has arrived yet" : "Connect an agent"}</h2>
      <p class="muted">A run says what it owes, and otelquorum holds its claim of success against what came.${isEmpty && " This page changes as soon as the first one arrives."}</p>
      <p>Send to <code>${base}</code>${isProtected
        ? html`, with a token that has the scope <code>ingest</code>. Put it in <code>OTELQUORUM_TOKEN</code> first.`
        : ". This daemon needs no token."}</p>
      <p>${found.length
        ? html`Discovery has found ${plural(found.length, "workflow")} in your spans, with ${plural(sum(found.map((each) => each.suspects)), "suspect run")}.`
        : html`Point an agent's OTLP exporter at <code>${url}v1/traces</code>, and its workflows appear with no set-up.`}</p>
      <a class="button primary" href=${to("/workflows")}>See the workflows</a>
    </div>
    <${Step} title="Send the first span" code=${span(url, isProtected, isEmpty ? "my-first-run" : "hello-'$now'")}>
      This parent owes one branch and ends well without it, which is a false completion.
    <//>
    <${Step} title="Then use the SDK" code=${withEnvironment(sdk, PYTHON)}>In a Python agent, say what a run owes and report each branch.<//>
    <${Step} title="Or leave the agent alone" code=${withEnvironment(exporter, ADOPT)}>
      Discovery drafts a policy from the agent's own spans.
    <//>`;
}
