"""OpenAI Agents SDK with OpenInference: the parent agent has three agents as tools."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from uuid import uuid4

import scripted_openai
from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    ToolExecutionConfig,
    Usage,
    function_tool,
    set_trace_processors,
)
from capture import BRANCHES, TOOL_LOOP, exporter, main, provider, trace_ids, within_limit
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

set_trace_processors([])  # no upload to OpenAI
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)


class Scripted(Model):
    def __init__(self, reply):
        self.reply = reply

    async def get_response(self, *args, **kwargs):
        return ModelResponse(output=await self.reply(), usage=Usage(), response_id=None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def say(text):
    part = ResponseOutputText(type="output_text", text=text, annotations=[])
    return [
        ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[part]
        )
    ]


def call(names, arguments='{"input": "go"}'):
    return [
        ResponseFunctionToolCall(
            type="function_call", call_id=uuid4().hex, name=name, arguments=arguments
        )
        for name in names
    ]


def branch_agent(run, name):
    async def reply():
        return say(await run.work(name))

    return Agent(name=name, model=Scripted(reply))


def build(run, turns):
    agents = {name: branch_agent(run, name) for name in BRANCHES}
    handoffs = [agents.pop("security_review")] if run.scenario == "ok__handoff" else []

    async def reply():
        return turns.pop(0) if turns else say(run.finish())

    async def security_review(input: str) -> str:
        return await within_limit(Runner.run(agents["security_review"], input))

    gated = "security_review" if run.kind in ("paused", "denied") else None
    tools = {
        name: agent.as_tool(name, name, needs_approval=name == gated)
        for name, agent in agents.items()
    }
    if run.kind == "cancelled":
        tools["security_review"] = function_tool(security_review)
    return Agent(
        name="release_review", model=Scripted(reply), tools=list(tools.values()), handoffs=handoffs
    )


async def resume(run, saved):
    parent = build(run, [])
    state = await RunState.from_json(parent, saved)
    for item in state.get_interruptions():
        (state.approve if run.kind == "paused" else state.reject)(item)
    with run.named():
        await Runner.run(parent, state)


def resume_elsewhere(run, saved):
    asyncio.run(resume(run, saved))
    provider.force_flush()
    return run.attempts, exporter.lines, trace_ids.seen


async def review_with_openai_model(run):
    """Scripted makes no model span and has no finish reason, so these use the real classes."""

    @function_tool
    async def security_review(input: str) -> dict:
        return await run.work("security_review")

    tools = {name: branch_agent(run, name).as_tool(name, name) for name in BRANCHES}
    if run.kind == "error_as_data":
        tools["security_review"] = security_review
    chat = run.scenario.endswith("__chat_completions")
    client = scripted_openai.client(run, {"input": "go"}, asynchronous=True)
    model = (OpenAIChatCompletionsModel if chat else OpenAIResponsesModel)("scripted", client)
    parent = Agent(name="release_review", model=model, tools=list(tools.values()))
    in_turn = ToolExecutionConfig(max_function_tool_concurrency=1)
    config = RunConfig(tool_execution=in_turn) if run.kind == "siblings" else None
    await Runner.run(parent, "Review the release", max_turns=3, run_config=config)


async def review(run):
    if run.kind in TOOL_LOOP:
        await review_with_openai_model(run)
        return
    turns = [call(names) for names in run.turns()]
    if run.scenario == "ok__handoff":
        turns = [call(["tests", "docs"]), call(["transfer_to_security_review"], "{}")]
    named = run.scenario.endswith("__named_workflow")
    config = RunConfig(workflow_name="release_review", group_id=run.id) if named else None
    with run.named():
        result = await Runner.run(build(run, turns), "Review the release", run_config=config)
    if not result.interruptions:
        return
    run.parent.append("paused")
    saved = result.to_state().to_json()
    if run.scenario.endswith("__same_process"):
        await resume(run, saved)
        return
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        run.attempts, lines, seen = pool.submit(resume_elsewhere, run, saved).result()
    exporter.lines += lines
    trace_ids.seen |= seen


HOW = {
    "ok": "The model calls three Agent.as_tool() tools in one turn.",
    "ok__named_workflow": (
        "As ok, with RunConfig(workflow_name='release_review', group_id='run-1')."
    ),
    "ok__handoff": "tests and docs are tools; then the parent hands off to security_review.",
    "skipped": "The model calls two tools.",
    "swallowed": "The sub-agent raises; the SDK by default gives the model an error text.",
    "retried": "As swallowed, and the model calls the tool again.",
    "cancelled": (
        "The tool runs the sub-agent under asyncio.wait_for and returns text on a timeout."
    ),
    "parent_error": "The parent's last model call raises.",
    "paused": "needs_approval=True; the RunState is saved, then approved and run in a new process.",
    "paused__same_process": (
        "As paused, but resumed in the same process: the resumed part emits no spans."
    ),
    "denied": "As paused, but rejected.",
    "parent_error__named_workflow": "As parent_error, with workflow_name='release_review'.",
    "concurrent": "asyncio.gather of two Runner.run() calls.",
    "error_as_data": (
        "OpenAIResponsesModel; security_review is a plain tool that returns the mapping."
    ),
    "siblings": (
        "OpenAIResponsesModel and max_function_tool_concurrency=1; the first sub-agent raises."
    ),
    "step_limit": "OpenAIResponsesModel and max_turns=3; run() raises MaxTurnsExceeded.",
    "cut_off": (
        "OpenAIResponsesModel; the last response has status 'incomplete'; run() raises "
        "ModelBehaviorError."
    ),
    "cut_off__chat_completions": (
        "OpenAIChatCompletionsModel; the last reply has finish_reason='length'; run() returns its "
        "text."
    ),
}

if __name__ == "__main__":
    packages = ["openai-agents", "openinference-instrumentation-openai-agents"]
    main("openai_agents_openinference", review, packages, HOW)
