"""The google-genai client's automatic function calling, with OpenTelemetry's instrumentation.

The instrumentation does nothing on google-genai 3, so install google-genai<3.
"""

import os

from capture import main
from google.genai import Client, types
from hand_loop import plain_span
from opentelemetry.instrumentation.google_genai import GoogleGenAiSdkInstrumentor
from vendors import HOW, INSTRUCTIONS, PROMPT, TOOLS, function, gemini, script, serve

MODEL = "gemini-2.5-flash"

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
GoogleGenAiSdkInstrumentor().instrument()


async def review(run):
    config = types.GenerateContentConfig(
        system_instruction=INSTRUCTIONS,
        tools=[function(run, name) for name in TOOLS],
        automatic_function_calling=types.AutomaticFunctionCallingConfig(
            maximum_remote_calls=3 if run.kind == "step_limit" else 10
        ),
    )
    async with serve(gemini, script(run)) as url:
        client = Client(api_key="unused", vertexai=False, http_options={"base_url": url})
        async with client.aio as aio:
            with plain_span():  # the client runs the loop, but has no agent to name
                if run.scenario.endswith("__direct"):
                    await aio.models.generate_content(model=MODEL, contents=PROMPT, config=config)
                else:
                    await aio.chats.create(model=MODEL, config=config).send_message(PROMPT)


main(
    "google_genai",
    review,
    ["google-genai", "opentelemetry-instrumentation-google-genai"],
    HOW
    | {
        "ok": "In a chat, as the client recommends, the model calls three tools in one turn.",
        "step_limit": "maximum_remote_calls=3; the client returns a reply that asks for tests.",
    }
    | {
        f"{kind}__direct": f"As {kind}, but through models.generate_content() and not a chat."
        for kind in ("ok", "skipped", "swallowed", "retried", "step_limit")
    },
)
