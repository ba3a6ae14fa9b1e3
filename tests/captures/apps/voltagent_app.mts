// VoltAgent: an Agent with function tools, exported by a span processor given to its observability.
// Run it with NODE_ENV=production, or importing VoltAgent downloads a list of models.
import { createOpenAI } from "@ai-sdk/openai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { Agent, createTool, VoltAgent, VoltAgentObservability } from "@voltagent/core";
import { z } from "zod";
import { INSTRUCTIONS, main, PROMPT, type Run, serve, TOOLS, TRACES_URL } from "./capture.mts";

const processor = new BatchSpanProcessor(new OTLPTraceExporter({ url: TRACES_URL }));
const observability = new VoltAgentObservability({
  serviceName: "release-bot",
  spanProcessors: [processor],
  voltOpsSync: { sampling: { strategy: "never" } }, // nothing goes to VoltAgent's service
});
const voltAgent = new VoltAgent({ agents: {}, observability, checkDependencies: false });

async function review(run: Run) {
  const openai = createOpenAI({ baseURL: await serve(() => run.reply()), apiKey: "unused" });
  const parameters = z.object({ component: z.string() });
  const agent = new Agent({
    name: "release_review",
    instructions: INSTRUCTIONS,
    model: openai.chat("gpt-4.1-mini"),
    tools: Object.entries(TOOLS).map(([name, description]) =>
      createTool({ name, description, parameters, execute: () => run.work(name) }),
    ),
    maxRetries: 0,
    maxSteps: run.kind === "step_limit" ? 3 : 5,
  });
  voltAgent.registerAgent(agent);
  await agent.generateText(PROMPT);
}

await main({
  stack: "voltagent",
  review,
  flush: () => processor.forceFlush(),
  packages: [
    "@voltagent/core",
    "ai",
    "@ai-sdk/openai",
    "@opentelemetry/sdk-trace-base",
    "@opentelemetry/exporter-trace-otlp-http",
  ],
  how: { step_limit: "maxSteps: 3; generateText() returns with no text." },
});
