// Vercel AI SDK: the parent agent delegates to three sub-agents through tools of the same names.
// `node vercel_ai_app.mjs` uses the OpenTelemetry integration; `... legacy` uses LegacyOpenTelemetry.
// It saves every scenario in ../vercel_ai/ or ../vercel_ai_legacy/.
import { mkdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { LegacyOpenTelemetry, OpenTelemetry } from "@ai-sdk/otel";
import { trace } from "@opentelemetry/api";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { registerTelemetry, tool, ToolLoopAgent } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";

const BRANCHES = ["tests", "security_review", "docs"];
const SCENARIOS = {
  ok: "All three branches ran and succeeded; the parent returned success.",
  skipped: "security_review was never dispatched; the parent returned success.",
  swallowed: "security_review threw; the model was given the error and the parent returned success.",
  retried: "security_review failed once, then succeeded; the parent returned success.",
  parent_error: "All three branches succeeded; then the parent's last model call threw.",
  paused: "The run paused for approval of security_review, then a second generate() ran it to the end.",
  denied: "The run paused; the human refused, so security_review never ran; the parent resumed and returned success.",
  concurrent: "Two overlapping runs under one outer span: run-1 is ok, run-2 is skipped.",
};

const lines = [];
const scrub = (_, node) =>
  node?.key === "exception.stacktrace" ? { key: node.key, value: { stringValue: "<stacktrace>" } }
  : node?.intValue !== undefined ? { intValue: String(node.intValue) }
  : node;
const exporter = {
  export(spans, done) {
    const request = JSON.parse(new TextDecoder().decode(JsonTraceSerializer.serializeRequest(spans)));
    lines.push(JSON.stringify(request, scrub) + "\n");
    done({ code: 0 });
  },
  async shutdown() {},
};
const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "release-bot" }),
  spanProcessors: [new SimpleSpanProcessor(exporter)],
});
provider.register();
const legacy = process.argv[2] === "legacy";
registerTelemetry(legacy ? new LegacyOpenTelemetry() : new OpenTelemetry());

// `reply` returns text, or a list of tools to call.
function agent(name, reply, options) {
  async function doGenerate() {
    const answer = await reply();
    const calls = Array.isArray(answer);
    return {
      content: calls
        ? answer.map((toolName) => ({ type: "tool-call", toolCallId: crypto.randomUUID(), toolName, input: "{}" }))
        : [{ type: "text", text: answer }],
      finishReason: { unified: calls ? "tool-calls" : "stop" },
      usage: { inputTokens: { total: 1 }, outputTokens: { total: 1 } },
      warnings: [],
    };
  }
  const model = new MockLanguageModelV4({ doGenerate });
  return new ToolLoopAgent({ model, telemetry: { functionId: name }, ...options });
}

async function review(kind, id = "run-1") {
  const run = { id, parent: [], branches: Object.fromEntries(BRANCHES.map((name) => [name, []])) };
  async function work(name) {
    await sleep(20);
    const attempts = run.branches[name];
    const fails = name === "security_review" && (kind === "swallowed" || (kind === "retried" && !attempts.length));
    attempts.push(fails ? "failed" : "succeeded");
    if (fails) throw new Error("scanner unavailable");
    return `${name} passed`;
  }
  const turns = [kind === "skipped" ? ["tests", "docs"] : BRANCHES];
  if (kind === "retried") turns.push(["security_review"]);
  function reply() {
    if (!turns.length && kind === "parent_error") throw new Error("release gate crashed");
    return turns.shift() ?? "release approved";
  }
  const delegate = (name) => async () => (await agent(name, () => work(name)).generate({ prompt: "go" })).text;
  const parent = agent("release_review", reply, {
    tools: Object.fromEntries(BRANCHES.map((name) => [name, tool({ inputSchema: z.object({}), execute: delegate(name) })])),
    toolApproval: ["paused", "denied"].includes(kind) ? { security_review: "user-approval" } : undefined,
  });
  try {
    const messages = [{ role: "user", content: "Review the release" }];
    const result = await parent.generate({ messages });
    const ask = result.content.find((part) => part.type === "tool-approval-request");
    if (ask) {
      run.parent.push("paused");
      const answer = { type: "tool-approval-response", approvalId: ask.approvalId, approved: kind === "paused" };
      await parent.generate({ messages: [...messages, ...result.responseMessages, { role: "tool", content: [answer] }] });
    }
    run.parent.push("success");
  } catch (error) {
    run.parent.push("error");
    if (kind !== "parent_error") console.error("UNEXPECTED", kind, error);
  }
  return run;
}

const concurrent = () =>
  trace.getTracer("release-bot").startActiveSpan("handle_request", (span) =>
    Promise.all([review("ok"), review("skipped", "run-2")]).finally(() => span.end()));

const folder = new URL(`../vercel_ai${legacy ? "_legacy" : ""}/`, import.meta.url);
mkdirSync(folder, { recursive: true });
const scenarios = {};
for (const [name, truth] of Object.entries(SCENARIOS)) {
  lines.length = 0;
  const runs = name === "concurrent" ? await concurrent() : [await review(name)];
  await provider.forceFlush();
  writeFileSync(new URL(`${name}.jsonl.gz`, folder), gzipSync(lines.join("")));
  scenarios[name] = { truth, spans: lines.length, runs };
}
const require = createRequire(import.meta.url);
const packages = ["ai", "@ai-sdk/otel", "@opentelemetry/sdk-trace-node"];
const versions = Object.fromEntries(packages.map((name) => [name, require(`${name}/package.json`).version]));
const about = { app: "apps/vercel_ai_app.mjs", versions, scenarios };
writeFileSync(new URL("about.json", folder), JSON.stringify(about, null, 1) + "\n");
