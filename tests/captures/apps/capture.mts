// Shared by the TypeScript apps: the scripted branches and model, a receiver for the spans, and the
// command line. It follows capture.py. Install the versions in a stack's about.json, and tsx. Then:
//
//     npx tsx APP.mts [SCENARIO ...] [--into FOLDER]      saves <stack>/<scenario>.jsonl.gz
//
// The truth in about.json is recorded by the branches themselves, not read from spans.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import type { AddressInfo } from "node:net";
import { basename, join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { gzipSync } from "node:zlib";
import { trace } from "@opentelemetry/api";

export const PROMPT = "Review release 2.4.0 of the api.";
export const INSTRUCTIONS = "Run the checks that the release needs, then say whether it can ship.";
export const TOOLS: Record<string, string> = {
  tests: "Run a component's test suite.",
  security_review: "Scan a component for vulnerabilities.",
  docs: "Check a component's documentation.",
};
const STORIES: Record<string, string> = {
  ok: "All three branches ran and succeeded; the parent returned success.",
  skipped: "security_review was never dispatched; the parent returned success.",
  swallowed: "security_review raised; the parent carried on and returned success.",
  retried: "security_review failed once, then succeeded; the parent returned success.",
  error_as_data:
    'security_review returned {"error": ...} and raised nothing; the parent returned success.',
  siblings:
    "One turn asked for security_review twice; the first call failed and the second passed.",
  parent_error: "All three branches succeeded; then the parent raised.",
  concurrent: "Two overlapping runs under one outer span: run-1 is ok, run-2 is skipped.",
  step_limit: "All three branches succeeded; the parent hit its step limit with no answer.",
  cut_off: "All three branches succeeded; the parent's answer was cut off by the token limit.",
  hung: "security_review never returned, so the parent never ended; the process was killed.",
};
// What most stacks do alike. An app adds the rest.
const HOW = {
  ok: "The model calls three function tools in one turn.",
  skipped: "The model calls two tools.",
  swallowed: "The tool throws; the framework gives the error to the model, which answers.",
  retried: "The tool throws; the framework gives the error to the model, which calls it again.",
  error_as_data: "The tool returns an object with an error key.",
  siblings: "One turn calls the tool for two components; the first call throws.",
  parent_error: "The last model call gets an HTTP 500, with the client's retries off.",
  concurrent: "Promise.all of two runs.",
  cut_off: "The last reply ends with the vendor's reason for a token limit; nothing throws.",
  hung: "As ok, but security_review waits for ever; process.exit ends the process.",
};

type Reply = { calls?: [name: string, input: object][]; text?: string; cut?: boolean };

/** One run of release_review: what it is to do, and what it really did. */
export class Run {
  readonly kind: string;
  readonly parent: string[] = [];
  readonly branches: Record<string, string[]> = { tests: [], security_review: [], docs: [] };
  private readonly turns: string[][];

  constructor(
    readonly scenario: string,
    readonly id = "run-1",
  ) {
    this.kind = scenario.split("__")[0]; // "swallowed__caught" is a variant of "swallowed"
    const all = Object.keys(TOOLS);
    this.turns = {
      skipped: [["tests", "docs"]],
      retried: [all, ["security_review"]],
      siblings: [["tests", "security_review", "security_review", "docs"]],
      step_limit: [all, ...Array(100).fill(["tests"])],
      hung: [["tests", "docs", "security_review"]], // last, for stacks that run tools in order
    }[this.kind] ?? [all];
  }

  /** What the parent's model says next. */
  reply(): Reply {
    const turn = this.turns.shift();
    // Two calls to one tool in a turn are about different things, as a real model's are.
    const component = (name: string, i: number) => (turn!.indexOf(name) < i ? "worker" : "api");
    if (turn) return { calls: turn.map((name, i) => [name, { component: component(name, i) }]) };
    if (this.kind === "parent_error") throw new Error("release gate crashed");
    if (this.kind !== "cut_off") return { text: "release approved" };
    return { text: "Having read the three reports, I think that the", cut: true };
  }

  async work(name: string): Promise<string | { error: string }> {
    const attempts = this.branches[name];
    const kind = name === "security_review" ? this.kind : "ok";
    if (kind === "hung") {
      attempts.push("hung");
      await new Promise(() => {});
    }
    await sleep(20);
    const failsOnce = ["retried", "siblings"].includes(kind) && !attempts.length;
    const throws = kind === "swallowed" || failsOnce;
    attempts.push(throws || kind === "error_as_data" ? "failed" : "succeeded");
    if (throws) throw new Error("scanner unavailable");
    return kind === "error_as_data" ? { error: "scanner unavailable" } : `${name} passed`;
  }

  /** Throws if the run did not do what its scenario says. */
  check() {
    const branch = {
      skipped: "",
      swallowed: "failed",
      error_as_data: "failed",
      retried: "failed,succeeded",
      siblings: "failed,succeeded",
      hung: "hung",
    }[this.kind];
    // At a limit, some frameworks throw and the others return as usual.
    const limit = `${this.parent}` === "error" ? "error" : "stopped";
    const parent = { parent_error: "error", hung: "hung", step_limit: limit, cut_off: limit };
    if (
      `${this.branches.security_review}` !== (branch ?? "succeeded") ||
      `${this.parent}` !== (parent[this.kind as keyof typeof parent] ?? "success")
    ) {
      throw new Error(`${this.scenario} went otherwise: ${JSON.stringify(this)}`);
    }
  }
}

async function listen(answer: (body: any) => Promise<[status: number, body: object]>) {
  const server = createServer(async (request, response) => {
    const [status, body] = await answer(await json(request));
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** The URL at which `model` answers as OpenAI's chat completions do. A throw becomes a 500. */
export function serve(model: () => Reply | Promise<Reply>) {
  const newId = (prefix: string) => prefix + randomBytes(12).toString("hex");
  return listen(async () => {
    try {
      const { calls, text, cut } = await model();
      const tool_calls = calls?.map(([name, input]) => ({
        id: newId("call_"),
        type: "function",
        function: { name, arguments: JSON.stringify(input) },
      }));
      const message = { role: "assistant", content: text ?? null, refusal: null, tool_calls };
      const finish_reason = calls ? "tool_calls" : cut ? "length" : "stop";
      const completion = {
        id: newId("chatcmpl-"),
        object: "chat.completion",
        created: Math.floor(Date.now() / 1000),
        model: "gpt-4.1-mini-2025-04-14",
        choices: [{ index: 0, message, logprobs: null, finish_reason }],
        usage: { prompt_tokens: 120, completion_tokens: 30, total_tokens: 150 },
      };
      return [200, completion];
    } catch (error) {
      const { message } = error as Error;
      return [500, { error: { message, type: "server_error", param: null, code: null } }];
    }
  });
}

function scrub(_: string, node: any) {
  if (node?.key === "exception.stacktrace") {
    return { key: node.key, value: { stringValue: "<stacktrace>" } };
  }
  if (node?.intValue !== undefined) return { intValue: String(node.intValue) };
  if (typeof node !== "string") return node;
  return node.replace(/\/(?:tmp|work|root|home|usr|opt)\/[\w./+@-]+/g, "<path>");
}

const lines: string[] = [];

/** Where an app's stock OTLP/HTTP JSON exporter sends its spans. Each is saved as one line. */
export const TRACES_URL =
  (await listen(async ({ resourceSpans = [] }) => {
    for (const resource of resourceSpans) {
      for (const scope of resource.scopeSpans) {
        for (const span of scope.spans) {
          const one = { ...resource, scopeSpans: [{ ...scope, spans: [span] }] };
          lines.push(JSON.stringify({ resourceSpans: [one] }, scrub) + "\n");
        }
      }
    }
    return [200, {}];
  })) + "/v1/traces";

type Review = (run: Run) => Promise<unknown>;

async function attempt(review: Review, run: Run) {
  const atALimit = ["step_limit", "cut_off"].includes(run.kind);
  try {
    await review(run);
    run.parent.push(atALimit ? "stopped" : "success");
  } catch (error) {
    run.parent.push("error");
    if (atALimit) console.error(`${run.scenario} threw ${error}`);
    else if (!`${error}`.includes("release gate crashed")) throw error;
  }
}

async function play(review: Review, scenario: string) {
  if (scenario === "concurrent") {
    const runs = [new Run("ok"), new Run("skipped", "run-2")];
    await trace.getTracer("release-bot").startActiveSpan("handle_request", async (span) => {
      await Promise.all(runs.map((run) => attempt(review, run)));
      span.end();
    });
    return runs;
  }
  const run = new Run(scenario);
  const parent = attempt(review, run);
  if (scenario === "hung") {
    const waiting = () => Object.values(run.branches).some((attempts) => !attempts.length);
    while (waiting() && !run.parent.length) await sleep(20);
    run.parent.push("hung");
  } else {
    await parent;
  }
  return [run];
}

// Not require("NAME/package.json"), which some packages do not export.
function version(name: string) {
  const folders = createRequire(import.meta.url).resolve.paths(name)!;
  const path = folders.map((folder) => join(folder, name, "package.json")).find(existsSync)!;
  return JSON.parse(readFileSync(path, "utf8")).version;
}

/** Plays the scenarios. `how` maps each one's name to how this stack does it. */
export async function main(app: {
  stack: string;
  review: Review;
  flush: () => Promise<unknown>;
  packages: string[];
  how: Record<string, string>;
}) {
  const { values, positionals } = parseArgs({
    options: { into: { type: "string" } },
    allowPositionals: true,
  });
  const how: Record<string, string> = { ...HOW, ...app.how };
  const names = positionals.length ? positionals : Object.keys(how);
  const unknown = names.find((name) => !(name in how));
  if (unknown) throw new Error(`no scenario ${unknown}: choose from ${Object.keys(how)}`);
  const folder = join(values.into ?? fileURLToPath(new URL("..", import.meta.url)), app.stack);
  mkdirSync(folder, { recursive: true });
  const path = join(folder, "about.json");
  const about = {
    app: `apps/${basename(process.argv[1])}`,
    versions: Object.fromEntries(app.packages.map((name) => [name, version(name)])),
    scenarios: existsSync(path) ? JSON.parse(readFileSync(path, "utf8")).scenarios : {},
  };
  // `hung` leaves a run behind, so it goes last.
  for (const name of names.sort((a, b) => Number(a === "hung") - Number(b === "hung"))) {
    lines.length = 0;
    const runs = await play(app.review, name);
    await sleep(500); // some stacks end their spans in the background
    await app.flush();
    for (const run of runs) run.check();
    writeFileSync(join(folder, `${name}.jsonl.gz`), gzipSync(lines.join("")));
    about.scenarios[name] = {
      truth: STORIES[name.split("__")[0]],
      how: how[name],
      spans: lines.length,
      runs: runs.map(({ id, parent, branches }) => ({ id, parent, branches })),
    };
    writeFileSync(path, JSON.stringify(about, null, 1) + "\n");
  }
  process.exit(0);
}
