from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from script import next_tool, security_review, tests


def reply(messages, _):
    name = next_tool(messages)
    return ModelResponse([ToolCallPart(name, {}) if name else TextPart("Approved.")])


model, tools = FunctionModel(reply), [tests, security_review]
