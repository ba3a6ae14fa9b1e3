"""Microsoft Agent Framework: an agent with agents as tools; variants use a Workflow."""

from uuid import uuid4

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    Executor,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
)
from agent_framework.observability import ChatTelemetryLayer, enable_instrumentation
from capture import BRANCHES, main, within_limit

enable_instrumentation()


class Scripted(FunctionInvocationLayer, ChatTelemetryLayer, BaseChatClient):
    """`reply` returns text, or a list of tools to call."""

    def __init__(self, reply, run=None):
        super().__init__()
        self.reply, self.run = reply, run

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        async def contents():
            # At its limit, the SDK asks once more with the tools turned off.
            forced = options.get("tool_choice") == "none"
            reply = self.run.finish() if forced else await self.reply()
            if isinstance(reply, str):
                return [Content.from_text(reply)]
            return [
                Content.from_function_call(uuid4().hex, name, arguments={"task": "go"})
                for name in reply
            ]

        async def whole():
            parts = await contents()
            reason = self.run and self.run.finish_reason(calls=parts[0].type == "function_call")
            return ChatResponse(messages=[Message("assistant", parts)], finish_reason=reason)

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=await contents())

        return ResponseStream(updates(), finalizer=ChatResponse.from_updates) if stream else whole()


class Step(Executor):
    def __init__(self, run, name):
        super().__init__(id=name)
        self.run = run

    @handler
    async def start(self, message: str, ctx: WorkflowContext[str]) -> None:
        if (self.run.kind, self.id) == ("paused", "security_review"):
            await ctx.request_info("Start the security review?", bool)
        else:
            await ctx.send_message(message if self.id == "plan" else await self.run.work(self.id))

    @response_handler
    async def resume(
        self, original_request: str, response: bool, ctx: WorkflowContext[str]
    ) -> None:
        await ctx.send_message(await self.run.work(self.id))


class Decide(Step):
    @handler
    async def decide(self, results: list[str], ctx: WorkflowContext[str, str]) -> None:
        await ctx.yield_output(self.run.finish())


async def review_workflow(run):
    plan, steps = Step(run, "plan"), [Step(run, name) for name in BRANCHES]
    builder = WorkflowBuilder(name="release_review", start_executor=plan, output_from="all")
    builder.add_multi_selection_edge_group(plan, steps, lambda message, targets: run.planned)
    workflow = builder.add_fan_in_edges(steps, Decide(run, "decide")).build()
    with run.named():
        result = await workflow.run("Review the release")
    for ask in result.get_request_info_events():
        run.parent.append("paused")
        with run.named(resume=True):
            await workflow.run(responses={ask.request_id: True})


async def review(run):
    if run.scenario.endswith("__workflow"):
        await review_workflow(run)
        return
    turns = run.turns()

    async def reply():
        return turns.pop(0) if turns else run.finish()

    def tool(name):
        gated = run.kind in ("paused", "denied") and name == "security_review"
        agent = Agent(Scripted(lambda: run.work(name)), name=name)

        async def security_review(task: str) -> str | dict:
            if run.kind == "error_as_data":
                return await run.work(name)
            return await within_limit(agent.run(task))

        if run.kind in ("cancelled", "error_as_data") and name == "security_review":
            return security_review
        return agent.as_tool(approval_mode="always_require" if gated else "never_require")

    client = Scripted(reply, run)
    settings = {
        "siblings": {"allow_concurrent_invocation": False},
        "step_limit": {"max_iterations": 3},
    }
    client.function_invocation_configuration.update(settings.get(run.kind, {}))
    parent = Agent(client, name="release_review", tools=[tool(name) for name in BRANCHES])
    session = parent.create_session(session_id=run.id)
    with run.named():
        result = await parent.run("Review the release", session=session)
    if result.user_input_requests:
        run.parent.append("paused")
        answers = [
            ask.to_function_approval_response(run.kind == "paused")
            for ask in result.user_input_requests
        ]
        with run.named(resume=True):
            await parent.run(Message("user", answers), session=session)


main(
    "agent_framework",
    review,
    ["agent-framework-core"],
    {
        "ok": "The model calls three Agent.as_tool() tools in one turn.",
        "skipped": "The model calls two tools.",
        "swallowed": "The sub-agent raises; the SDK by default gives the model an error result.",
        "retried": "As swallowed, and the model calls the tool again.",
        "cancelled": (
            "The tool runs the sub-agent under asyncio.wait_for and returns text on a timeout."
        ),
        "parent_error": "The parent's last model call raises.",
        "paused": "approval_mode='always_require'; a second run() approves.",
        "denied": "As paused, but refused.",
        "concurrent": "asyncio.gather of two run() calls.",
        "error_as_data": "security_review is a plain tool that returns the mapping.",
        "siblings": "allow_concurrent_invocation=False; the first sub-agent raises.",
        "step_limit": (
            "max_iterations=3; the SDK then forces a reply with tool_choice='none', and run() "
            "returns it."
        ),
        "cut_off": "The last reply has finish_reason='length'; run() returns its text.",
        "ok__workflow": "A Workflow fans out to three executors and in to decide.",
        "skipped__workflow": (
            "The selection names two executors, so the fan-in and decide never run either."
        ),
        "parent_error__workflow": "The decide executor raises.",
        "paused__workflow": (
            "The executor calls request_info() before its work; a second run() answers."
        ),
    },
)
