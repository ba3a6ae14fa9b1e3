// Vercel AI SDK: the parent agent delegates to three sub-agents through tools of the same names.
// `node vercel_ai_app.mjs` uses the OpenTelemetry integration; `... legacy` uses LegacyOpenTelemetry.
// Scenario names may follow; it saves those, or else all, in ../vercel_ai/ or ../vercel_ai_legacy/.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { LegacyOpenTelemetry, OpenTelemetry } from "@ai-sdk/otel";
import { trace } from "@opentelemetry/api";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { isStepCount, registerTelemetry, tool, ToolLoopAgent } from "ai";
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
  error_as_data: 'security_review returned {"error": ...} and threw nothing; the parent returned success.',
  siblings: "One turn asked for security_review twice; the first call failed and the second passed.",
  step_limit: "All three branches succeeded; the parent hit its step limit with no answer.",
  cut_off: "All three branches succeeded; the parent's answer was cut off by the token limit.",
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
const chosen = process.argv.slice(legacy ? 3 : 2);
const unknown = chosen.find((name) => !(name in SCENARIOS));
if (unknown) throw new Error(`no scenario ${unknown}: choose from ${Object.keys(SCENARIOS).join(", ")}`);
registerTelemetry(legacy ? new LegacyOpenTelemetry() : new OpenTelemetry());

// `reply` returns text, or a list of tools to call.
function agent(name, reply, options, ending = "stop") {
  async function doGenerate() {
    const answer = await reply();
    const calls = Array.isArray(answer);
    return {
      content: calls
        ? answer.map((toolName) => ({ type: "tool-call", toolCallId: crypto.randomUUID(), toolName, input: "{}" }))
        : [{ type: "text", text: answer }],
      finishReason: { unified: calls ? "tool-calls" : ending },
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
    const failsOnce = ["retried", "siblings"].includes(kind) && !attempts.length;
    const fails = name === "security_review" && (["swallowed", "error_as_data"].includes(kind) || failsOnce);
    attempts.push(fails ? "failed" : "succeeded");
    if (fails && kind === "error_as_data") return { error: "scanner unavailable" };
    if (fails) throw new Error("scanner unavailable");
    return `${name} passed`;
  }
  const turns = [kind === "skipped" ? ["tests", "docs"] : BRANCHES];
  if (kind === "retried") turns.push(["security_review"]);
  if (kind === "siblings") turns[0] = ["tests", "security_review", "security_review", "docs"];
  if (kind === "step_limit") turns.push(...Array(100).fill(["tests"]));
  function reply() {
    if (!turns.length && kind === "parent_error") throw new Error("release gate crashed");
    return turns.shift() ?? (kind === "cut_off" ? "release appr" : "release approved");
  }
  const delegate = (name) => async () => (await agent(name, () => work(name)).generate({ prompt: "go" })).text;
  // The SDK starts all the calls of a turn together, so for `siblings` the tool queues its own.
  let last = Promise.resolve();
  const queued = () => (last = last.catch(() => {}).then(delegate("security_review")));
  const special = { error_as_data: () => work("security_review"), siblings: queued }[kind];
  const execute = (name) => (name === "security_review" && special) || delegate(name);
  const parent = agent("release_review", reply, {
    tools: Object.fromEntries(BRANCHES.map((name) => [name, tool({ inputSchema: z.object({}), execute: execute(name) })])),
    toolApproval: ["paused", "denied"].includes(kind) ? { security_review: "user-approval" } : undefined,
    stopWhen: kind === "step_limit" ? isStepCount(3) : undefined,
  }, kind === "cut_off" ? "length" : "stop");
  try {
    const messages = [{ role: "user", content: "Review the release" }];
    const result = await parent.generate({ messages });
    const ask = result.content.find((part) => part.type === "tool-approval-request");
    if (ask) {
      run.parent.push("paused");
      const answer = { type: "tool-approval-response", approvalId: ask.approvalId, approved: kind === "paused" };
      await parent.generate({ messages: [...messages, ...result.responseMessages, { role: "tool", content: [answer] }] });
    }
    run.parent.push(result.finishReason === "stop" || ask ? "success" : "stopped");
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
const aboutFile = new URL("about.json", folder);
const scenarios = existsSync(aboutFile) ? JSON.parse(readFileSync(aboutFile)).scenarios : {};
for (const name of chosen.length ? chosen : Object.keys(SCENARIOS)) {
  lines.length = 0;
  const runs = name === "concurrent" ? await concurrent() : [await review(name)];
  await provider.forceFlush();
  writeFileSync(new URL(`${name}.jsonl.gz`, folder), gzipSync(lines.join("")));
  scenarios[name] = { truth: SCENARIOS[name], spans: lines.length, runs };
}
const require = createRequire(import.meta.url);
const packages = ["ai", "@ai-sdk/otel", "@opentelemetry/sdk-trace-node"];
const versions = Object.fromEntries(packages.map((name) => [name, require(`${name}/package.json`).version]));
const about = { app: "apps/vercel_ai_app.mjs", versions, scenarios };
writeFileSync(aboutFile, JSON.stringify(about, null, 1) + "\n");
