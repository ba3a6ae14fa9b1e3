"""Infers the instrumentation scope of spans whose file format drops it (console and Phoenix).

Some rows of the framework table apply to one scope only. Without them, a run that hit its
framework's step limit could be judged complete.
"""

import re
from functools import lru_cache

from otelquorum.offline.formats.span import FileSpan

# By scope: a pattern for a line of `_fingerprint` that only that framework's spans have. Other
# spans of the trace take the same scope, unless they match a pattern themselves.
_TRACE_MARKERS = {
    "crewai": r"crew_id",
    "smolagents": r"smolagents\..+|name=FinalAnswerTool",
    "dspy": r"name=(\w+Adapter\.(acall|__call__)|(Predict|ChainOfThought|ReAct)\S*\.a?forward)",
    "openinference.instrumentation.llama_index": (
        r"name=(\w*(Agent|Workflow)\.(init_run|run_agent_step|_done)|FunctionTool\.a?call)"
    ),
    "openinference.instrumentation.openai_agents": r"name=(Agent workflow|turn|handoff to .*)",
    "instrumentation.langchain": r"traceloop\..*\.(langgraph|ls)_\w+|metadata=(langgraph|ls|lc)_",
    "semantic_kernel": r"sk\.available_functions",
    "strands": r"provider=strands-agents",
    "agent_framework": r"provider=microsoft\.agent_framework|agent_framework\..+|edge_group\.id",
    "gcp.vertex.agent": r"gcp\.vertex\.agent\..+",
    "haystack": r"haystack\..+",
    "claude_code": r"name=claude_code\..+",
    "google_genai": r"provider=(gcp\.)?(gemini|vertex_ai|gen_ai)",
}
# These say nothing about other spans: pydantic-ai's rules would misread another library's.
_SPAN_MARKERS = {
    "pydantic-ai": r"pydantic_ai\..+|gen_ai\.agent\.call\.id|model_request_parameters"
    r"|name=(agent run|running tools?)",
}
_MARKERS = {
    scope: re.compile(f"(?m)^(?:{pattern})$")
    for scope, pattern in (_SPAN_MARKERS | _TRACE_MARKERS).items()
}
_METADATA_PREFIX = re.compile(r'"((?:langgraph|ls|lc)_)\w+": ?')


def infer_scopes(spans: list[FileSpan]) -> None:
    unscoped = [span for span in spans if not span.scope]
    by_trace: dict[bytes, str] = {}
    for span in unscoped:
        span.scope = _marked_scope(_fingerprint(span))
        if span.scope in _TRACE_MARKERS:
            # A framework's marker beats that of the model client under it, which is listed last.
            known = by_trace.get(span.trace_id, span.scope)
            by_trace[span.trace_id] = min(known, span.scope, key=list(_TRACE_MARKERS).index)
    for span in unscoped:
        span.scope = span.scope or by_trace.get(span.trace_id, "")


@lru_cache(1024)
def _marked_scope(fingerprint: str) -> str:
    return next((scope for scope, marker in _MARKERS.items() if marker.search(fingerprint)), "")


def _fingerprint(span: FileSpan) -> str:
    """Returns the span's attribute keys, name, provider and kind of metadata, one to a line."""
    attributes = span.attributes
    provider = attributes.get("gen_ai.provider.name") or attributes.get("gen_ai.system")
    prefix = _METADATA_PREFIX.search(str(attributes.get("metadata", "")))
    lines = f"name={span.name}", f"provider={provider}", f"metadata={prefix and prefix[1]}"
    return "\n".join((*attributes, *lines))
