"""Connects to a model through pydantic-ai. It is imported only if a model is configured."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from openai import AsyncOpenAI, OpenAIError
from pydantic_ai import Agent, NativeOutput, StructuredDict
from pydantic_ai.exceptions import ModelHTTPError, UnexpectedModelBehavior, UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from otelquorum.common.errors import StartupError
from otelquorum.common.times import SECOND
from otelquorum.investigate.llm.client import CompleteFn, LlmError, Schema
from otelquorum.settings import investigate

_MAX_TOKENS = 2000


def connect(settings: investigate.Model) -> CompleteFn:
    model = _model(settings)
    model_settings: Any = {"max_tokens": _MAX_TOKENS, "temperature": 0}
    if not settings.url and settings.name.startswith("openai"):
        model_settings["openai_store"] = False  # its Responses API keeps prompts by default

    async def ask(task: str, given: str, schema: Schema) -> dict[str, Any]:
        shape = StructuredDict(schema, name="reply")
        # Local servers are more reliable at structured output than at tool calls.
        output: Any = NativeOutput(shape) if settings.url else shape
        agent: Agent[None, dict[str, Any]] = Agent(
            model, output_type=output, instructions=task, retries=0
        )
        try:
            async with asyncio.timeout(settings.timeout / SECOND):
                run = await agent.run(
                    given,
                    usage_limits=UsageLimits(request_limit=1),
                    model_settings=model_settings,
                )
        except TimeoutError:
            raise LlmError("did not answer in time", is_permanent=True) from None
        except ModelHTTPError as error:  # its text may quote the key
            raise LlmError(f"answered {error.status_code}", is_permanent=True) from None
        except UnexpectedModelBehavior:
            raise LlmError("gave a reply that could not be read", is_permanent=False) from None
        except Exception as error:  # providers raise their own types; code still answers
            raise LlmError(f"failed ({type(error).__name__})", is_permanent=True) from None
        return run.output

    return ask


def _model(settings: investigate.Model) -> Model:
    if settings.url:
        key = settings.token.get_secret_value() if settings.token else "none"
        with _without_openai_variables():
            client = AsyncOpenAI(base_url=settings.url, api_key=key, max_retries=0)
        return OpenAIChatModel(settings.name, provider=OpenAIProvider(openai_client=client))
    if settings.token:
        raise StartupError("model.token goes with model.url; a provider reads its own variable")
    try:
        model = infer_model(settings.name)
    except (UserError, ImportError, OpenAIError, ValueError) as error:
        raise StartupError(f"model.name: {error}") from None
    # A client's own retries would spend requests beyond `max_calls`.
    provider_client: Any = getattr(model, "client", None)
    if hasattr(provider_client, "max_retries"):
        provider_client.max_retries = 0
    return model


@contextmanager
def _without_openai_variables() -> Iterator[None]:
    """Hides the organisation, project and headers that the client would read from the environment.
    They are meant for OpenAI, and must not reach another server."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)
