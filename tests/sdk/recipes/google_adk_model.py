from google.adk.models import BaseLlm, LlmResponse
from google.genai.types import Content, Part
from script import next_tool, security_review, tests


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        name = next_tool([content.model_dump() for content in llm_request.contents])
        part = Part.from_function_call(name=name, args={}) if name else Part(text="Approved.")
        yield LlmResponse(content=Content(role="model", parts=[part]), finish_reason="STOP")


model, tools = Scripted(model="scripted"), [tests, security_review]
