// The getting-started steps: how to send a first run.
import { Card, Copy, html, session, to } from "../../kit.js";

const PYTHON = `import otelquorum

with otelquorum.run("release_review", ["tests", "security_review"], timeout="15m") as run:
    with run.branch("tests") as branch:
        branch.result({"failed": 0}, check=True)
    # security_review never runs, and the parent ends well.`;

const POLICY = `workflows:
  - name: release_review    # the agent's name in its spans
    timeout: 15m
    branches: [tests, security_review]`;

function span(url, isProtected) {
  const attributes = Object.entries({
    "otelquorum.run.id": { stringValue: "my-first-run" },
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

export function Welcome() {
  const url = location.origin + to("/");
  return html`<div class="card padded welcome">
      <h2>No run has arrived yet</h2>
      <p class="muted">A run says what it owes, and otelquorum holds its claim of success against what came. This page changes as soon as the first one arrives.</p>
    </div>
    <${Step} title="Send the first span" code=${span(url, session.get().is_protected)}>
      This parent owes one branch and ends well without it, which is a false completion.
    <//>
    <div class="pair">
      <${Step} title="Then use the SDK" code=${PYTHON}>In a Python agent, say what a run owes and report each branch.<//>
      <${Step} title="Or leave the agent alone" code=${POLICY}>
        If its framework emits spans, point an OTLP exporter at <code>${url}v1/traces</code>, and give this to <code>otelquorum serve --config</code>.
      <//>
    </div>`;
}
