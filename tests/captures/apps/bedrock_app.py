"""A hand-written tool loop on boto3's Converse API, traced by OpenInference."""

import asyncio
import json
import os
from http import HTTPStatus

import boto3
from botocore.config import Config
from capture import main
from hand_loop import HOW, SCHEMA, loop, plain_span
from loopback import serve
from openinference.instrumentation.bedrock import BedrockInstrumentor
from vendors import INSTRUCTIONS, PROMPT, TOOLS, new_id, script

# So that boto3 asks no metadata service, and reads no profile of the person who runs this.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
BedrockInstrumentor().instrument()


def converse(model):
    async def respond(request):
        headers = {"Content-Type": "application/json"}
        try:
            reply = await model(request)
        except RuntimeError as error:
            headers["x-amzn-ErrorType"] = "InternalServerException"
            return HTTPStatus.INTERNAL_SERVER_ERROR, headers, json.dumps({"message": str(error)})
        calls = [
            {"toolUse": {"toolUseId": new_id("tooluse_"), "name": name, "input": arguments}}
            for name, arguments in reply.calls
        ]
        content = [{"text": reply.text or "I will run the checks."}, *calls]
        body = {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if calls else "max_tokens" if reply.cut else "end_turn",
            "usage": {"inputTokens": 120, "outputTokens": 30, "totalTokens": 150},
            "metrics": {"latencyMs": 400},
        }
        return HTTPStatus.OK, headers, json.dumps(body)

    return respond


def tool_result(call_id, text, failed):
    """As in AWS's guide: an object goes back as JSON, and an error as text with a status."""
    block = {"json": json.loads(text)} if text.startswith("{") else {"text": text}
    status = {"status": "error"} if failed else {}
    return {"toolResult": {"toolUseId": call_id, "content": [block]} | status}


async def review(run):
    tools = [
        {"toolSpec": {"name": name, "description": text, "inputSchema": {"json": SCHEMA}}}
        for name, text in TOOLS.items()
    ]
    messages = [{"role": "user", "content": [{"text": PROMPT}]}]

    async def ask():
        # boto3 blocks, and the scripted model answers on this event loop.
        reply = await asyncio.to_thread(
            client.converse,
            modelId="us.anthropic.claude-haiku-4-5-20251001-v1:0",
            system=[{"text": INSTRUCTIONS}],
            messages=messages,
            toolConfig={"tools": tools},
            inferenceConfig={"maxTokens": 1024},
        )
        message = reply["output"]["message"]
        messages.append(message)
        calls = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        return message["content"][0]["text"], [(c["toolUseId"], c["name"]) for c in calls]

    def tell(results):
        messages.append({"role": "user", "content": [tool_result(*result) for result in results]})

    async with serve(converse(script(run))) as url:
        client = boto3.client(
            "bedrock-runtime",
            region_name="us-east-1",
            endpoint_url=url,
            aws_access_key_id="unused",
            aws_secret_access_key="unused",
            config=Config(retries={"total_max_attempts": 1}),
        )
        with plain_span():
            await loop(run, ask, tell)


main("bedrock", review, ["boto3", "openinference-instrumentation-bedrock"], HOW)
