"""Maps a request for data to tools by English keywords, with no model."""

import re
from collections.abc import Iterator, Sequence

from otelquorum.investigate.question.parse import (
    phrases,
    significant_words,
    thresholds,
    unquoted,
    words,
)
from otelquorum.investigate.sources.inventory import closest
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import ANY, Tool
from otelquorum.investigate.tools.documents import Panel, Runbook
from otelquorum.investigate.tools.internal import Runs, Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import SLOW_SPAN, Traces
from otelquorum.quorum.states import STATES

_RUNBOOKS = "runbooks?|playbooks?|docs|documentation"
_PANELS = "panels?|dashboards?"
DOCUMENTS = f"{_RUNBOOKS}|{_PANELS}"
_COUNTING = r"how many|how often|count|number of"
_RANKING = rf"{_COUNTING}|which services?|most|noisiest|volume"
_FAILING = r"fail\w*|errors?|exceptions?|5xx"
_OF_REQUESTS = rf"requests?|calls?|latency|how long|response times?|throughput|{_FAILING}"
_OF_LINES = r"show|latest|recent|newest|last (?:\d+ )?(?:errors?|exceptions?)|what errors|tail"
_OF_EDGES = r"call(?:s|ers?|ing)?|feeds?|depend\w*|talks?|upstream|downstream|consumes?|who uses"
_MEASURES = {
    "p99": r"p99|99th",
    "p90": r"p90|90th",
    "p50": r"p50|median",
    "mean": r"average|mean",
    "p95": r"p95|95th|latency|how long|how slow|how fast|slowest|response times?",
    "failed_share": rf"(?:share|fraction|percent\w*|ratio|proportion)\b.*\b(?:{_FAILING})"
    r"|(?:error|failure) (?:rate|ratio|share|percent\w*)",
    "failures": _FAILING,
    "rate": r"rate|(?:a|per|each) sec(?:ond)?|throughput|rps|qps|traffic|how busy",
    "count": _COUNTING,
}


class KeywordRouter:
    """Chooses tools, and their values, from one question's words."""

    def __init__(self, state: InvestigationState) -> None:
        self._case, self._found = state, state.inventory
        self._whole = state.asked.text
        self._text = self._found.without_names(unquoted(self._whole).replace("%", " percent "))
        quoted = filter(None, map(self._found.node, phrases(self._whole)))
        self._nodes = self._found.mentioned(unquoted(self._whole)) or list(quoted)

    def tools(self) -> Iterator[Tool]:
        """The best fit comes first. Some may be of a backend that is not set."""
        if self._says(_RUNBOOKS):
            yield from map(Runbook, self._nearest(list(self._found.sections)))
        elif self._says(_PANELS):
            yield from map(Panel, self._nearest(list(self._found.panels)))
        elif metric := self._metric_named():
            yield self._metric(metric)
        elif self._says(r"logs?|logg\w+|lines?"):
            yield self._logs()
            if self._says(_COUNTING) and self._says(_FAILING):
                yield self._requests("failures")
        elif self._says("traces?|spans?"):
            yield self._traces()
        elif self._says("runs|workflows?|verdicts?"):
            states = [s for s in STATES if self._says(s.replace("_", "[ _]") + "(?:ions?)?")]
            yield Runs(workflow_in(self._case) or ANY, max(states, key=len, default=ANY))
        elif self._says(r"warn\w*") or self._is_a_search() or self._wants_error_lines():
            yield self._logs()
        else:
            yield from self._metric_tools()

    def _metric_tools(self) -> Iterator[Tool]:
        is_of_edges = self._says(_OF_EDGES)
        if not (self._says(_OF_REQUESTS) or is_of_edges):
            yield from map(self._metric, self._nearest(Metric.choices(self._case)["name"]))
        if measure := next((m for m, cue in _MEASURES.items() if self._says(cue)), None):
            yield self._requests(measure)
            if measure in ("failures", "failed_share"):
                yield self._logs("count")
        elif is_of_edges:
            yield self.traffic()

    def traffic(self) -> Tool:
        return Traffic(self._nodes[-1] if self._nodes else ANY)

    def _says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})\b", self._text))

    def _name(self, names: list[str], node: str | None = None) -> str:
        """A node that the backend lacks stays as it is, so that the call is refused: a wider
        query would answer another question."""
        node = node or next(iter(self._nodes), None)
        return self._found.backend_name(node, names) or node or ANY

    def _nearest(self, names: Sequence[str]) -> list[str]:
        """It shares a telling word with the question, and is not about other nodes alone."""
        said, asked = significant_words(self._text), set(self._nodes)
        said |= significant_words(self._whole) if self._says(DOCUMENTS) else set()
        for name in closest(self._whole, [name for name in names if said & set(words(name))]):
            about = set(self._found.mentioned(name))
            if not (asked and about) or asked & about:
                return [name]
        return []

    def _metric_named(self) -> str | None:
        """As Prometheus spells it, or OpenTelemetry, with dots and no `_total`."""
        said = [each.replace(".", "_") for each in re.findall(r"\w+[_.][\w:.]*\w", self._whole)]
        names = (name for each in said for name in (each, f"{each}_total"))
        return next((name for name in names if name in self._found.metrics), None)

    def _metric(self, name: str) -> Tool:
        return Metric(name, self._name(self._found.metric_services))

    def _search_phrase(self) -> str | None:
        return next((each for each in phrases(self._whole) if not self._found.node(each)), None)

    def _is_a_search(self) -> bool:
        return bool(self._search_phrase()) and self._says(r"search|grep|find|contain\w*|mention\w*")

    def _wants_error_lines(self) -> bool:
        is_a_figure = self._says(rf"{_RANKING}|{_MEASURES['failed_share']}|requests?|calls?")
        return self._says("errors?|exceptions?") and self._says(_OF_LINES) and not is_a_figure

    def _logs(self, show: str | None = None) -> Tool:
        level = "warning" if self._says(r"warn\w*") else "error" if self._says(_FAILING) else ANY
        return Logs(
            show or ("count" if self._says(_RANKING) else "lines"),
            self._name(self._found.log_services),
            level,
            self._search_phrase() or ANY,
        )

    def _traces(self) -> Tool:
        cues = {"4xx": r"4xx", "5xx": r"5xx", "failed": _FAILING}
        slow = [SLOW_SPAN] if self._says(r"slow\w*") else []
        return Traces(
            "count" if self._says(_RANKING) else "examples",
            next(iter(self._nodes), ANY),
            next((outcome for outcome, cue in cues.items() if self._says(cue)), ANY),
            next(iter(thresholds(self._whole) + slow), ANY),
        )

    def _requests(self, measure: str) -> Tool:
        client, server = ANY, ANY
        if len(self._nodes) > 1:
            one, other = self._nodes[:2]
            if one in self._found.targets.get(other, ()):
                one, other = other, one
            client, server = (
                self._name(self._found.clients, one),
                self._name(self._found.servers, other),
            )
        elif self._nodes and self._says(r"from|sen[dt]s?|publish\w*|produce\w*|ma[dk]es?"):
            client = self._name(self._found.clients)
        elif self._nodes:
            server = self._name(self._found.servers)
        return Requests(measure, client, server)


def workflow_in(state: InvestigationState) -> str | None:
    said = f" {' '.join(words(state.asked.text))} "
    named = [each for each in state.inventory.workflows if f" {' '.join(words(each))} " in said]
    return max(named, key=len, default=None)
