"""A pydantic-ai agent that knows nothing of otelquorum: it only exports its spans over OTLP.
Once in every 30 runs, the model refunds without the fraud check.

    otelquorum serve &
    python examples/refund_agent.py [RUNS]
    otelquorum discover

The model is scripted, so this needs only `pip install pydantic-ai-slim`.
"""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    is_hurried = "urgent" in str(messages[0])
    plan = ["look_up_order", *["fraud_check"] * (not is_hurried), "issue_refund"]
    steps = plan[len(messages) // 2 :]
    return ModelResponse([ToolCallPart(steps[0], {}) if steps else TextPart("Refunded.")])


def look_up_order() -> str:
    return "One kettle, delivered."


def fraud_check() -> str:
    return "No sign of fraud."


def issue_refund() -> str:
    return "Refunded."


if __name__ == "__main__":
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    Agent.instrument_all()
    tools = [look_up_order, fraud_check, issue_refund]
    agent = Agent(FunctionModel(scripted_model), name="refund_agent", tools=tools)
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 30
    for number in range(runs):
        agent.run_sync("Refund me, it is urgent!" if number % 30 == 0 else "Please refund me.")
    print(f"All {runs} runs reported success.")
