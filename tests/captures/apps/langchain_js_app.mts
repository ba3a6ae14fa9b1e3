// LangChain.js: createAgent with function tools, traced by OpenInference.
import { LangChainInstrumentation } from "@arizeai/openinference-instrumentation-langchain";
import * as CallbackManagerModule from "@langchain/core/callbacks/manager";
import { ChatOpenAI } from "@langchain/openai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { createAgent, modelCallLimitMiddleware, tool } from "langchain";
import { z } from "zod";
import { INSTRUCTIONS, main, PROMPT, type Run, serve, TOOLS, TRACES_URL } from "./capture.mts";

const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "release-bot" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url: TRACES_URL }))],
});
provider.register();
new LangChainInstrumentation().manuallyInstrument(CallbackManagerModule);

async function review(run: Run) {
  const configuration = { baseURL: await serve(() => run.reply()) };
  const apiKey = "unused";
  const schema = z.object({ component: z.string() });
  const limited = run.scenario === "step_limit__middleware";
  const agent = createAgent({
    name: "release_review",
    model: new ChatOpenAI({ model: "gpt-4.1-mini", maxRetries: 0, configuration, apiKey }),
    systemPrompt: INSTRUCTIONS,
    tools: Object.entries(TOOLS).map(([name, description]) =>
      tool(() => run.work(name), { name, description, schema }),
    ),
    middleware: limited ? [modelCallLimitMiddleware({ runLimit: 3, exitBehavior: "end" })] : [],
  });
  const recursionLimit = run.scenario === "step_limit" ? 6 : 25;
  await agent.invoke({ messages: [{ role: "user", content: PROMPT }] }, { recursionLimit });
}

await main({
  stack: "langchain_js",
  review,
  flush: () => provider.forceFlush(),
  packages: [
    "langchain",
    "@arizeai/openinference-instrumentation-langchain",
    "@langchain/core",
    "@langchain/openai",
    "@opentelemetry/sdk-trace-node",
    "@opentelemetry/resources",
    "@opentelemetry/exporter-trace-otlp-http",
  ],
  how: {
    step_limit: "recursionLimit: 6, which is 3 turns; invoke() throws.",
    step_limit__middleware: "modelCallLimitMiddleware ends the run after 3 turns; nothing throws.",
  },
});
