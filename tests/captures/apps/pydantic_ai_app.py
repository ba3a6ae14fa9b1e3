"""pydantic-ai: the parent agent delegates to three sub-agents through tools of the same names."""

from capture import BRANCHES, main, within_limit
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, Tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import UsageLimits

Agent.instrument_all()


def branch_tool(run, name):
    async def model(messages, info):
        return ModelResponse([TextPart(await run.work(name))])

    agent = Agent(FunctionModel(model), name=name)

    async def plain() -> dict:
        return await run.work(name)

    if (run.kind, name) == ("error_as_data", "security_review"):
        return Tool(plain, name=name)

    async def delegate() -> str:
        try:
            if run.scenario.endswith("__plain_tool"):
                return await run.work(name)
            if run.kind == "cancelled":
                return await within_limit(agent.run("go"), name)
            return run.result(name, (await agent.run("go")).output)
        except RuntimeError as error:
            if run.kind in ("retried", "siblings") or run.scenario == "swallowed__model_retry":
                raise ModelRetry(str(error)) from error
            return f"{name} could not run"

    gated = run.kind in ("paused", "denied") and name == "security_review"
    return Tool(delegate, name=name, requires_approval=gated, sequential=run.kind == "siblings")


async def review(run):
    turns = run.turns()

    async def model(messages, info):
        reason = run.finish_reason(calls=bool(turns))
        if not turns:
            return ModelResponse([TextPart(run.finish())], finish_reason=reason)
        calls = [ToolCallPart(name, {}) for name in turns.pop(0)]
        return ModelResponse(calls, finish_reason=reason and "tool_call")

    parent = Agent(
        FunctionModel(model),
        name="release_review",
        tools=[branch_tool(run, name) for name in BRANCHES],
        output_type=[str, DeferredToolRequests],
    )
    limits = UsageLimits(request_limit=3) if run.kind == "step_limit" else None
    with run.named():
        result = await parent.run("Review the release", usage_limits=limits)
    if isinstance(result.output, DeferredToolRequests):
        run.parent.append("paused")
        approvals = {call.tool_call_id: run.kind == "paused" for call in result.output.approvals}
        with run.named():
            await parent.run(
                message_history=result.all_messages(),
                deferred_tool_results=DeferredToolResults(approvals=approvals),
            )


main(
    "pydantic_ai",
    review,
    ["pydantic-ai-slim"],
    {
        "ok": "The model calls three tools in one turn; each tool runs a sub-agent.",
        "skipped": "The model calls two tools.",
        "swallowed": "The sub-agent raises; the tool catches it and returns text.",
        "swallowed__model_retry": "The tool raises ModelRetry; the model does not call it again.",
        "swallowed__plain_tool": "No sub-agents; the tool catches its own error and returns text.",
        "retried": "The tool raises ModelRetry; the model calls it again.",
        "cancelled": (
            "The tool runs the sub-agent under asyncio.wait_for and returns text on a timeout."
        ),
        "parent_error": "The parent's last model call raises.",
        "paused": "requires_approval=True; a second run() brings the history and the approval.",
        "denied": "As paused, but the approval is False.",
        "concurrent": "asyncio.gather of two run() calls.",
        "error_as_data": "security_review is a plain tool that returns the mapping.",
        "siblings": "The tools have sequential=True; the first call raises ModelRetry.",
        "step_limit": "UsageLimits(request_limit=3); run() raises UsageLimitExceeded.",
        "cut_off": "The last reply has finish_reason='length'; run() returns its text.",
    },
)
