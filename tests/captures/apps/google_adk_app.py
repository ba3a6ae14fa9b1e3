"""Google ADK: an LlmAgent with AgentTools; variants use the Workflow graph and ParallelAgent."""

import asyncio

from capture import BRANCHES, TOOL_LOOP, main
from google.adk.agents import LlmAgent, ParallelAgent, RunConfig
from google.adk.events import Event, RequestInput
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import START, FunctionNode, JoinNode, RetryConfig, Workflow
from google.genai.types import Content, FunctionResponse, Part


class Scripted(BaseLlm):
    model: str = "scripted"
    reply: object
    run: object = None  # given to the parent's model

    async def generate_content_async(self, llm_request, stream=False):
        parts, reason = await self.reply(), None
        if self.run and self.run.kind in TOOL_LOOP:
            # Gemini says STOP after function calls too.
            reason = "MAX_TOKENS" if self.run.kind == "cut_off" and parts[0].text else "STOP"
        yield LlmResponse(content=Content(role="model", parts=parts), finish_reason=reason)


class OneAtATime(AgentTool):
    """ADK starts all the calls of a turn together, and has no setting against that."""

    def __init__(self, agent):
        super().__init__(agent)
        self.lock = asyncio.Lock()

    async def run_async(self, **kwargs):
        async with self.lock:
            return await super().run_async(**kwargs)


def branch_agent(run, name):
    async def reply():
        return [Part(text=await run.work(name))]

    return LlmAgent(name=name, model=Scripted(reply=reply))


def llm_parent(run):
    turns = run.turns()

    async def reply():
        if not turns:
            return [Part(text=run.finish())]
        return [Part.from_function_call(name=name, args={"request": "go"}) for name in turns.pop(0)]

    async def security_review(request: str) -> str:
        return await run.work("security_review")

    tools = {name: AgentTool(branch_agent(run, name)) for name in BRANCHES}
    if run.kind in ("paused", "denied"):
        tools["security_review"] = FunctionTool(security_review, require_confirmation=True)
    if run.kind == "error_as_data":
        tools["security_review"] = FunctionTool(security_review)
    if run.kind == "siblings":
        tools["security_review"] = OneAtATime(branch_agent(run, "security_review"))
    return LlmAgent(
        name="release_review",
        model=Scripted(reply=reply, run=run),
        tools=list(tools.values()),
        on_tool_error_callback=lambda tool, args, tool_context, error: {"error": str(error)},
    )


def workflow_parent(run):
    def node(name):
        async def work(ctx):
            if (run.kind, name) == ("paused", "security_review") and not ctx.resume_inputs:
                yield RequestInput(interrupt_id="approval", message="Start the security review?")
            else:
                yield await run.work(name)

        retry = RetryConfig(max_attempts=2, initial_delay=0.01) if run.kind == "retried" else None
        return FunctionNode(func=work, name=name, retry_config=retry, rerun_on_resume=True)

    def plan():
        return Event(route=run.planned)

    def decide():
        return run.finish()

    nodes = {name: node(name) for name in BRANCHES}
    edges = [(START, plan, nodes), (tuple(nodes.values()), JoinNode(name="join"), decide)]
    return Workflow(name="release_review", edges=edges)


async def review(run):
    if run.scenario.endswith("__workflow"):
        runner = InMemoryRunner(node=workflow_parent(run), app_name="app")
    elif run.scenario.endswith("__parallel_agent"):
        agents = [branch_agent(run, name) for name in BRANCHES]
        runner = InMemoryRunner(
            ParallelAgent(name="release_review", sub_agents=agents), app_name="app"
        )
    else:
        runner = InMemoryRunner(llm_parent(run), app_name="app")
    await runner.session_service.create_session(app_name="app", user_id="u", session_id=run.id)

    async def send(part):
        message = Content(role="user", parts=[part])
        config = RunConfig(max_llm_calls=3) if run.kind == "step_limit" else None
        stream = runner.run_async(
            user_id="u", session_id=run.id, new_message=message, run_config=config
        )
        events = [e async for e in stream]
        return [
            c for e in events for c in e.get_function_calls() if c.name.startswith("adk_request_")
        ]

    with run.named():
        asks = await send(Part(text="Review the release"))
    for ask in asks:
        run.parent.append("paused")
        answer = FunctionResponse(
            id=ask.id, name=ask.name, response={"confirmed": run.kind == "paused"}
        )
        with run.named(resume=True):
            await send(Part(function_response=answer))


main(
    "google_adk",
    review,
    ["google-adk"],
    {
        "ok": "The model calls three AgentTools in one turn.",
        "skipped": "The model calls two tools.",
        "swallowed": (
            "The sub-agent raises; "
            "on_tool_error_callback returns an error result (without it the parent raises)."
        ),
        "retried": "As swallowed, and the model calls the tool again.",
        "parent_error": "The parent's last model call raises.",
        "paused": (
            "security_review is a FunctionTool with require_confirmation; "
            "a second run_async() confirms."
        ),
        "denied": "As paused, but not confirmed.",
        "concurrent": "asyncio.gather of two run_async() calls in different ADK sessions.",
        "error_as_data": "security_review is a plain tool that returns the mapping.",
        "siblings": (
            "Both calls start together; a lock in the tool runs the sub-agents in turn, and the "
            "first raises."
        ),
        "step_limit": "RunConfig(max_llm_calls=3); run_async() raises LlmCallsLimitExceededError.",
        "cut_off": "The last reply has finish_reason=MAX_TOKENS; run_async() ends as usual.",
        "ok__parallel_agent": "A ParallelAgent with three sub-agents.",
        "ok__workflow": "A Workflow routes to three function nodes, joins them and decides.",
        "skipped__workflow": "The route names two nodes, so the join and decide never run either.",
        "retried__workflow": "The node has a RetryConfig.",
        "parent_error__workflow": "The decide node raises.",
        "paused__workflow": (
            "The node yields RequestInput before its work; a second run_async() answers."
        ),
    },
)
