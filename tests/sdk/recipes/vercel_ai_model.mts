import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { detectResources, envDetector } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { registerTelemetry, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";

const exporter = new OTLPTraceExporter({ url: `${process.env.OTELQUORUM_URL}/v1/traces` });
const resource = detectResources({ detectors: [envDetector] });
export const provider = new NodeTracerProvider({ resource, spanProcessors: [new BatchSpanProcessor(exporter)] });
provider.register();
registerTelemetry(new OpenTelemetry());

const step = (name: string) =>
  tool({ inputSchema: z.object({}), execute: async () => (console.log(`ran ${name}`), `${name} passed`) });
export const tools = { tests: step("tests"), security_review: step("security_review") };

// It skips the review until it is told that the review did not run.
export const model = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const has = (text: string) => JSON.stringify(prompt).includes(text);
    const isOwed = has("'security_review' did not run") && !has("review passed");
    const toolName = !has("tests passed") ? "tests" : isOwed ? "security_review" : "finish";
    return {
      content: [{ type: "tool-call", toolCallId: crypto.randomUUID(), toolName, input: '{"text": "Approved."}' }],
      finishReason: { unified: "tool-calls" },
      usage: { inputTokens: { total: 1 }, outputTokens: { total: 1 } },
      warnings: [],
    };
  },
});
