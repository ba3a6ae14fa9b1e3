"""Decides whether a scanned question asks for a cause or for data, and builds its lookups.

Each function takes from the question only the terms that its tool acts on. The caller refuses a
question that has any left, so a word is never silently ignored.
"""

from collections.abc import Iterable
from typing import Any

from otelquorum.common.lookups import ToolName
from otelquorum.common.times import format_duration
from otelquorum.investigate.question.model import Lookup
from otelquorum.investigate.question.parse import phrases, words
from otelquorum.investigate.question.scan import Mention, ScannedQuestion
from otelquorum.investigate.sources.inventory import Inventory, closest
from otelquorum.investigate.tools.traces import SLOW_SPAN

_TROUBLE = ("symptom", "well", "failing", "slow")
_WITH_TROUBLE = {*_TROUBLE, "blame", "context", "errors", "requests", "which", "newest", "not"}
_PERCENTILES = ("p50", "p90", "p95", "p99")
_FAULTS = (
    *_TROUBLE,
    *_PERCENTILES,
    "not",
    "errors",
    "warnings",
    "5xx",
    "failed_share",
    "latency",
    "take",
)
_SIDES = {"from": -1, "to": 1}

Arguments = dict[str, Any]


def take_cause(q: ScannedQuestion) -> bool:
    """Returns whether the question asks what is wrong, and if so takes its terms."""
    if q.has("runbook", "panel") or q.terms.get("count", "").startswith("how"):
        return False
    if q.terms.get("why") in ("why", "how come"):  # but not "why does web call cart?"
        if (q.mentions or len(q.terms) > 1) and not (q.has(*_FAULTS) or q.states):
            return False
    elif not q.has("why"):
        has_trouble = q.has(*_TROUBLE) or (q.has("blame", "context") and q.has("errors"))
        allowed = _WITH_TROUBLE | ({"latency", "show"} if q.has("symptom") else set())
        # Neither "which are healthy?" nor "which are not failing?" asks for the faulty ones.
        is_inverted = q.has("which") and q.has("well") != q.has("not")
        if not has_trouble or is_inverted or q.states or not q.terms.keys() <= allowed:
            return False
    q.take(*q.terms.keys() - {"unanswerable", "hypothetical", "4xx", "runs"})
    q.states.clear()
    return True


def take_lookups(
    q: ScannedQuestion, text: str, inventory: Inventory
) -> tuple[ToolName | None, list[Lookup]]:
    """Returns the tool that fits, if any, and one lookup for each node or measure."""
    is_listing = q.take("show") or q.has("newest")
    if q.take("which"):  # every tool lists its largest values first
        q.is_ranking = q.take("most") or not (q.mentions or q.has("traces"))
        if q.take("slowest"):
            q.terms.setdefault("latency", "slowest")
    if q.take("search"):  # only now is an unquoted id something to search for, and not a name
        ids = [each for each in phrases(text) if each.lower() in q.unknown]
        q.phrases, q.unknown = (
            q.phrases + ids,
            [w for w in q.unknown if w not in map(str.lower, ids)],
        )
        q.terms.setdefault("logs", "search")
    wants_lines = q.has("errors") and is_listing and q.terms.keys() <= {"errors", "newest"}

    tool: ToolName
    if q.has("runbook"):
        tool, each = "runbook", _document(q, text, inventory.sections, inventory)
    elif q.has("panel"):
        tool, each = "panel", _document(q, text, inventory.panels, inventory)
    elif q.has("runs") or q.states or (q.workflows and not q.mentions):
        tool, each = "runs", _runs(q)
    elif q.has("logs", "warnings") or wants_lines:
        tool, each = "logs", _for_each_node(q, _logs(q))
    elif q.has("traces", "spans", "4xx", "5xx") or q.thresholds:
        tool, each = "traces", _for_each_node(q, _traces(q))
    elif metric := _metric(q, inventory):
        tool, each = "metric", _for_each_node(q, {"name": metric})
    elif not q.has("edges") and (measures := _measures(q)):
        ends = _ends(q, inventory)
        tool, each = "requests", [{"measure": m, **end} for m in measures for end in ends]
    elif _asks_for_edges(q):
        q.take("edges", "requests", "sends")
        tool, each = "traffic", _for_each_node(q, {})
    else:
        return None, []
    return tool, [Lookup(tool=tool, **arguments) for arguments in each]


def _asks_for_edges(q: ScannedQuestion) -> bool:
    """A question such as "which queries does it get?" does not: it asks for their content."""
    said = q.terms.get("requests", "")
    is_sent = bool(said) and q.has("sends")
    return q.has("edges") or is_sent or said in ("call", "calls", "called", "calling", "traffic")


def _for_each_node(q: ScannedQuestion, arguments: Arguments) -> list[Arguments]:
    return [arguments | {"node": mention.nodes[0]} for mention in q.mentions] or [arguments]


def _document(
    q: ScannedQuestion, text: str, titles: Iterable[str], inventory: Inventory
) -> list[Arguments]:
    """Finds the closest title that has every unknown word, and is about a node that was named."""
    q.take("runbook", "panel", "context", "hypothetical")
    asked = {node for mention in q.mentions for node in mention.nodes}
    needed = set(words(" ".join(q.unknown + q.phrases)))
    hints = needed | set(words(" ".join(q.terms.values())))
    for title in closest(text, titles):
        about, has = inventory.mentioned(title)[-1:], set(words(title))
        is_about_it = bool(asked.intersection(about)) or (
            not (asked and about) and bool(hints & has)
        )
        if needed <= has and is_about_it:
            q.take(*_TROUBLE, "why", *(t for t, said in q.terms.items() if has >= set(words(said))))
            q.unknown, q.phrases = [], []
            return [{"name": title}]
    q.terms.clear()
    return []


def _runs(q: ScannedQuestion) -> list[Arguments]:
    q.take("runs", "count", "newest")
    if not q.states:  # the count by state answers these too
        q.take("failing", "share")
    if not q.workflows:
        q.unknown += [mention.said for mention in q.mentions]
    workflows = [{"workflow": each} for each in q.workflows] or [{}]
    states = [{"state": each} for each in q.states] or [{}]
    q.states = []
    return [{**workflow, **state} for workflow in workflows for state in states]


def _logs(q: ScannedQuestion) -> Arguments:
    q.take("logs", "newest")
    if q.terms.get("requests", "").startswith("message"):
        q.take("requests")
    is_error = q.take("errors", "failing")
    return {
        "level": "warning" if q.take("warnings") else "error" if is_error else None,
        "contains": q.phrases.pop() if q.phrases else None,
        "count": q.take("count") or q.is_ranking,
    }


def _traces(q: ScannedQuestion) -> Arguments:
    # Tempo counts spans. It reports the number of traces only with the examples that it found.
    count = (q.take("count") and not q.has("traces", "requests")) or q.is_ranking
    q.take("traces", "spans", "requests", "take", "newest")
    failed = "failed" if q.take("errors", "failing") else None
    slow = SLOW_SPAN if q.take("slow") else None
    return {
        "outcome": "4xx" if q.take("4xx") else "5xx" if q.take("5xx") else failed,
        "longer_than": format_duration(q.thresholds.pop()) if q.thresholds else slow,
        "count": count,
    }


def _metric(q: ScannedQuestion, inventory: Inventory) -> str | None:
    """Finds the metric that was named, or the only one whose name has every unknown word."""
    needed = set(words(" ".join(q.unknown)))
    fitting = [name for name in inventory.metrics if needed and needed <= set(words(name))]
    if q.metrics:
        name = q.metrics.pop()
    elif len(fitting) == 1:
        name, q.unknown = fitting[0], []
    else:
        return None
    reported = {"counter": "rate", "gauge": "count"}.get(inventory.metrics[name], "p95")
    q.take("metric", reported, *(t for t, said in q.terms.items() if said in words(name)))
    return name


def _measures(q: ScannedQuestion) -> list[str]:
    if q.has("latency", *_PERCENTILES):
        measures = [each for each in ("mean", *_PERCENTILES) if q.take(each)]
        q.take("latency", "take")
        return measures or ["p95"]
    if q.take("failed_share") or (q.has("share") and q.take("errors", "failing")):
        q.take("share", "mean")
        return ["failed_share"]
    if q.take("errors", "failing"):
        q.take("count")
        return ["failures"]
    if q.take("rate"):
        q.take("count", "mean")
        return ["rate"]
    return ["count"] if q.has("requests") and (q.take("count") or q.is_ranking) else []


def _ends(q: ScannedQuestion, inventory: Inventory) -> list[Arguments]:
    """Decides which nodes are the clients of the requests, and which the servers."""
    sends, has_requests = bool(q.mentions) and q.take("sends"), q.take("requests")
    # "To web and cart" is one list of servers, but "between web and cart" is two ends.
    lists: list[list[Mention]] = []
    for mention in q.mentions:
        if lists and mention.preposition == "and" and lists[-1][0].preposition != "between":
            lists[-1].append(mention)
        else:
            lists.append([mention])
    is_directed = sends or any(mention.preposition or mention.is_kind for mention in q.mentions)
    if len(lists) == 2 and (is_directed or has_requests):
        clients, servers = sorted(lists, key=lambda each: _SIDES.get(each[0].preposition, 0))
        client, server = clients[0], servers[0]
        is_stated = client.preposition == "from" or server.preposition == "to"
        if not is_stated and client.nodes[0] in inventory.targets.get(server.nodes[0], ()):
            clients, servers = servers, clients
        if is_stated or servers[0].nodes[0] in inventory.targets.get(clients[0].nodes[0], ()):
            return [{"client": c.nodes[0], "node": s.nodes[0]} for c in clients for s in servers]
    ends: list[Arguments] = []
    for each in lists:
        side = each[0].preposition
        is_client = side != "to" and (sends or (has_requests and side == "from"))
        ends += [{"client" if is_client else "node": mention.nodes[0]} for mention in each]
    return ends or [{}]
