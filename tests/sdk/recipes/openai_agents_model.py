from agents import Model, ModelResponse, Usage, function_tool, set_trace_processors
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from script import next_tool, security_review, tests

set_trace_processors([])  # no upload to OpenAI


class Scripted(Model):
    async def get_response(self, system_instructions, input, *_, **__):
        text = ResponseOutputText(type="output_text", text="Approved.", annotations=[])
        item = ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[text]
        )
        if name := next_tool(input):
            item = ResponseFunctionToolCall(
                type="function_call", call_id=name, name=name, arguments="{}"
            )
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


model, tools = Scripted(), [function_tool(tests), function_tool(security_review)]
