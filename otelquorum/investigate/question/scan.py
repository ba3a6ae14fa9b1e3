"""Splits a question into known names, terms of the vocabulary, and unread words."""

from dataclasses import dataclass, field
from typing import NamedTuple

from otelquorum.common.times import format_duration
from otelquorum.graph.series.measures import KINDS, kind_of
from otelquorum.graph.traversal import walk
from otelquorum.investigate.question import parse
from otelquorum.investigate.question.vocabulary import first_term
from otelquorum.investigate.sources.inventory import MAX_NAME_WORDS, Inventory
from otelquorum.quorum.states import STATES, State

_STATES: dict[str, State] = {state.replace("_", " "): state for state in STATES}
_STATES |= dict.fromkeys(("false completions", "falsely complete"), "false_complete")
_PREPOSITIONS = {"from": "from", "to": "to", "into": "to", "between": "between"}
_PREPOSITIONS |= dict.fromkeys(("and", "or"), "and")


class Mention(NamedTuple):
    """Words that refer to nodes: by name, or by kind as in "the database"."""

    said: str
    nodes: list[str]  # empty for a kind of which no node is known
    preposition: str = ""  # "from", "to", "between", or "and" for one that continues a list
    is_kind: bool = False


@dataclass
class ScannedQuestion:
    """The parts of a question. The router takes those that it uses; the rest are unread."""

    mentions: list[Mention] = field(default_factory=list)
    terms: dict[str, str] = field(default_factory=dict)  # each with the words that meant it
    phrases: list[str] = field(default_factory=list)
    thresholds: list[int] = field(default_factory=list)
    workflows: list[str] = field(default_factory=list)
    metrics: list[str] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # neither a name nor in the vocabulary
    times: list[str] = field(default_factory=list)  # times that could not be read
    is_ranking: bool = False  # as in "which service has the most errors?"

    def has(self, *terms: str) -> bool:
        return not self.terms.keys().isdisjoint(terms)

    def take(self, *terms: str) -> bool:
        """Marks the terms as used, and returns whether any was there."""
        return any([self.terms.pop(term, None) for term in terms])  # noqa: C419 - pop them all

    @property
    def unread(self) -> list[str]:
        """The words that nothing has used."""
        left = [*self.times, *self.unknown, *self.terms.values(), *self.phrases, *self.metrics]
        return list(dict.fromkeys([*left, *self.states, *map(format_duration, self.thresholds)]))


def scan(text: str, inventory: Inventory) -> ScannedQuestion:
    rest, times = parse.without_values(text)
    scanned = ScannedQuestion(times=times, thresholds=parse.thresholds(text))
    for phrase in parse.quoted(text):
        if not _add_name(scanned, inventory, parse.words(phrase), ""):
            scanned.phrases.append(phrase)
    tokens, preposition = parse.tokens(rest), ""
    while tokens:
        term, said = first_term(" ".join(tokens[:MAX_NAME_WORDS])) or ("", "")
        size = len(said.split())
        # A name beats a term that is no longer than it: `log-shipper` does not ask for logs.
        for length in range(min(MAX_NAME_WORDS, len(tokens)), max(size, 1) - 1, -1):
            if _add_name(scanned, inventory, parse.words(" ".join(tokens[:length])), preposition):
                size, said = length, "(a name)"
                break
        else:
            if term in KINDS:
                nodes = [node for node in inventory.nodes if kind_of(node) == term]
                scanned.mentions.append(Mention(term, nodes, preposition, is_kind=True))
            elif term:
                scanned.terms.setdefault(term, said)
            elif not said:
                scanned.unknown.append(tokens[0])
        if said != "the":
            preposition = _PREPOSITIONS.get(said, "")
        del tokens[: max(size, 1)]
    _narrow_kinds(scanned, inventory)
    return scanned


def _add_name(
    scanned: ScannedQuestion, inventory: Inventory, words: list[str], preposition: str
) -> bool:
    """Records the nodes, workflow, metric or run state that the words name, if any."""
    said = " ".join(words)
    nodes, workflow = inventory.nodes_named(words), inventory.workflow_named(words)
    if nodes and all(nodes != each.nodes for each in scanned.mentions):
        scanned.mentions.append(Mention(said, nodes, preposition))
    if workflow:
        scanned.workflows.append(workflow)
    if nodes or workflow:
        return True
    metric = inventory.metric_named(words) if words[1:] else None  # `up` is an English word too
    if metric:
        scanned.metrics.append(metric)
    elif said in _STATES:
        scanned.states.append(_STATES[said])
    return bool(metric) or said in _STATES


def _narrow_kinds(scanned: ScannedQuestion, inventory: Inventory) -> None:
    """In "the orders queue" the kind qualifies the name. In "cart's database" the name narrows the
    kind to the nodes that it is connected to."""
    for kind in [each for each in scanned.mentions if each.is_kind]:
        place = scanned.mentions.index(kind)
        names = [(n, each) for n, each in enumerate(scanned.mentions) if not each.is_kind]
        for n, name in names:
            if abs(n - place) == 1 and (both := [x for x in name.nodes if x in kind.nodes]):
                scanned.mentions[n] = name._replace(nodes=both)
                del scanned.mentions[place]
                break
        else:
            named = [node for _, name in names for node in name.nodes]
            near = {*walk(named, inventory.targets), *walk(named, inventory.feeders)}
            connected = [node for node in kind.nodes if node in near]
            scanned.mentions[place] = kind._replace(nodes=connected if named else kind.nodes)
