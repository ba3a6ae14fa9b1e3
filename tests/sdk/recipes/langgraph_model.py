from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from script import next_tool, security_review, tests


class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools):
        return self

    def _generate(self, messages, *_, **__):
        calls = [{"name": name, "args": {}, "id": name}] if (name := next_tool(messages)) else []
        message = AIMessage("" if calls else "Approved.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


model, tools = Scripted(), [tests, security_review]
