// Genkit: a flow that calls generate() with three tools, with Genkit's own spans.
import { openAICompatible } from "@genkit-ai/compat-oai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { genkit, z } from "genkit";
import { enableTelemetry, flushTracing } from "genkit/tracing";
import { INSTRUCTIONS, main, PROMPT, type Run, serve, TOOLS, TRACES_URL } from "./capture.mts";

await enableTelemetry({
  serviceName: "release-bot",
  autoDetectResources: false, // keeps the host's name out of the captures
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url: TRACES_URL }))],
});

async function review(run: Run) {
  const baseURL = await serve(() => run.reply());
  const plugin = openAICompatible({ name: "openai", baseURL, apiKey: "unused", maxRetries: 0 });
  const ai = genkit({ plugins: [plugin] });
  // A tool that throws ends generate(), so either the tool or the flow has to catch.
  const flowCatches = run.scenario.endsWith("__flow_catches");
  const tools = Object.entries(TOOLS).map(([name, description]) =>
    ai.defineTool({ name, description, inputSchema: z.object({ component: z.string() }) }, () =>
      run.work(name).catch((error) => {
        if (flowCatches) throw error;
        return `Error: ${error.message}`;
      }),
    ),
  );
  const flow = ai.defineFlow("release_review", async (prompt: string) => {
    const model = "openai/gpt-4.1-mini";
    const maxTurns = run.kind === "step_limit" ? 3 : undefined;
    try {
      return (await ai.generate({ model, system: INSTRUCTIONS, prompt, tools, maxTurns })).text;
    } catch (error) {
      if (!flowCatches) throw error;
      return "release approved";
    }
  });
  await flow(PROMPT);
}

await main({
  stack: "genkit",
  review,
  flush: flushTracing,
  packages: ["genkit", "@genkit-ai/compat-oai", "@opentelemetry/exporter-trace-otlp-http"],
  how: {
    swallowed: "A throw would end generate(), so the tool catches its error and returns text.",
    swallowed__flow_catches: "The tool throws, and so does generate(); the flow catches that.",
    retried: "The tool catches its error and returns text; the model calls it again.",
    siblings:
      "One turn calls the tool for two components; the first call returns its error as text.",
    step_limit: "maxTurns: 3; generate() throws.",
  },
});
