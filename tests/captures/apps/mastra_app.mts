// Mastra: an Agent with function tools, or with sub-agents, exported by Mastra's OtelExporter.
// It needs Node 22. Run it with MASTRA_TELEMETRY_DISABLED=1 and MASTRA_OFFLINE=1.
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { z } from "zod";
import { INSTRUCTIONS, main, PROMPT, type Run, serve, TOOLS, TRACES_URL } from "./capture.mts";

// Only for the outer span of `concurrent`: Mastra's exporter does not use a tracer provider.
const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "release-bot" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url: TRACES_URL }))],
});
provider.register();

const exporter = new OtelExporter({
  provider: { custom: { endpoint: TRACES_URL, protocol: "http/json" } },
  signals: { logs: false },
});
const observability = new Observability({
  configs: { otel: { serviceName: "release-bot", exporters: [exporter] } },
});
const mastra = new Mastra({ observability, logger: false });

async function settings(name: string, reply: Parameters<typeof serve>[0]) {
  const model = { id: "openai/gpt-4.1-mini", url: await serve(reply), apiKey: "unused" } as const;
  return { id: name, name, model };
}

async function review(run: Run) {
  const delegates = run.scenario.endsWith("__sub_agents");
  const tools: Record<string, ReturnType<typeof createTool>> = {};
  const agents: Record<string, Agent> = {};
  for (const [id, description] of Object.entries(TOOLS)) {
    if (delegates) {
      const own = await settings(id, async () => ({ text: `${await run.work(id)}` }));
      // By default Mastra repeats a failed model call, which would run the branch again.
      const once = { errorProcessorDefaults: false };
      agents[id] = new Agent({ ...own, ...once, description, instructions: description });
    } else {
      const inputSchema = z.object({ component: z.string() });
      tools[id] = createTool({ id, description, inputSchema, execute: () => run.work(id) });
    }
  }
  const own = await settings("release_review", () => {
    const reply = run.reply();
    // The model is offered each sub-agent as agent-NAME.
    if (!delegates) return reply;
    return { ...reply, calls: reply.calls?.map(([name]) => [`agent-${name}`, { prompt: PROMPT }]) };
  });
  const key = crypto.randomUUID(); // each run has an agent of its own
  mastra.addAgent(new Agent({ ...own, instructions: INSTRUCTIONS, tools, agents }), key);
  const outer = trace.getActiveSpan()?.spanContext();
  const result = await mastra.getAgent(key).generate(PROMPT, {
    maxSteps: run.kind === "step_limit" ? 3 : 5,
    tracingOptions: outer && { traceId: outer.traceId, parentSpanId: outer.spanId },
  });
  if (result.error) throw result.error;
}

await main({
  stack: "mastra_agent",
  review,
  flush: () => Promise.all([observability.flush(), provider.forceFlush()]),
  packages: [
    "@mastra/core",
    "@mastra/observability",
    "@mastra/otel-exporter",
    "@opentelemetry/sdk-trace-node",
    "@opentelemetry/resources",
    "@opentelemetry/exporter-trace-otlp-http",
  ],
  how: {
    parent_error: "The last model call gets an HTTP 500, and so do Mastra's own retries of it.",
    step_limit: "maxSteps: 3; generate() returns with no text.",
    ok__sub_agents: "The parent has three sub-agents; the model calls them in one turn.",
    skipped__sub_agents: "The model calls two sub-agents.",
    swallowed__sub_agents: "The sub-agent's model call fails; the parent's model answers.",
    retried__sub_agents: "The sub-agent's model call fails; the parent calls it again.",
  },
});
