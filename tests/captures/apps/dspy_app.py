"""DSPy: a ReAct module with function tools, traced by OpenInference.

Run it with LITELLM_LOCAL_MODEL_COST_MAP=True, or DSPy fetches a price list.
"""

import dspy
from capture import main
from openinference.instrumentation.dspy import DSPyInstrumentor
from vendors import (
    GIVING_UP,
    HOW,
    INSTRUCTIONS,
    PROMPT,
    TOOLS,
    Reply,
    function,
    openai_responses,
    script,
    serve,
)

DSPyInstrumentor().instrument()


async def review(run):
    scripted = script(run)

    async def model(request):
        """ReAct wants a thought in tags with each turn, and the answer as a call to submit."""
        at_the_limit = run.kind == "step_limit" and isinstance(request.get("tool_choice"), dict)
        reply = Reply(text=GIVING_UP) if at_the_limit else await scripted(request)
        if reply.cut:
            return Reply(text=f"<next_thought>\n{reply.text}", cut=True)
        calls = reply.calls or [("submit", {"verdict": reply.text})]
        return Reply(calls, "<next_thought>\nOn to the next step.\n</next_thought>")

    agent = dspy.ReAct(
        dspy.Signature("request -> verdict", INSTRUCTIONS),
        tools=[function(run, name) for name in TOOLS],
        max_iters=3 if run.kind == "step_limit" else 20,
    )
    async with serve(openai_responses, model) as url:
        lm = dspy.LM(
            "openai/gpt-4.1-mini", api_base=url, api_key="unused", cache=False, num_retries=0
        )
        with dspy.context(lm=lm):
            await agent.acall(request=PROMPT)


main(
    "dspy_openinference",
    review,
    ["dspy", "openinference-instrumentation-dspy"],
    HOW
    | {
        "step_limit": "max_iters=3; ReAct then forces a submit, in which the model gives up.",
        "cut_off": "The token limit cuts short every reply after the tools' turn; ReAct raises.",
    },
)
