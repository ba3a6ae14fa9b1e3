"""Turns a chunk of spans into the graph's columns, classifying each shape once."""

from functools import cache, partial

import numpy as np

from otelquorum.common.semconv import OPEN
from otelquorum.common.times import HOUR
from otelquorum.frameworks.classify import SpanClass
from otelquorum.graph.build.classify import URL_KEYS, NodeClassifier, link_shape, url_origin
from otelquorum.graph.build.node_ids import NodeNames
from otelquorum.graph.build.span_batch import GraphColumns, GraphShape, SpanBatch
from otelquorum.otlp.columns import Bools, Columns, Ints
from otelquorum.otlp.shapes import Varies

_UNUSED = GraphShape("")  # stands for a shape whose spans were each classified alone


def read_spans(
    columns: Columns, classes: list[SpanClass], has_ids: Bools, names: NodeNames, into: SpanBatch
) -> None:
    classifier_of, epoch = cache(partial(NodeClassifier, names)), names.epoch()

    def classify(number: int) -> GraphShape:
        shape = columns.shapes[number]
        return classifier_of(shape.group).classify(shape, classes[number])

    found = columns.evaluate("graph", epoch, classify)
    shapes = [each for each in found if not isinstance(each, Varies)]
    shape_of, of_shapes = columns.shape_of, list(range(len(found)))
    if len(shapes) < len(found):
        shapes = [_UNUSED if isinstance(each, Varies) else each for each in found]
        shape_of, (rows, like) = shape_of.copy(), _representatives(columns, found)
        firsts, which = np.unique(like, return_inverse=True)
        shape_of[rows] = len(shapes) + which
        for _, number, span in columns.each_span(firsts):
            shapes.append(
                classifier_of(columns.shapes[number].group).classify(span, classes[number])
            )
            of_shapes.append(number)

    # A span that is still open counts when it ends.
    counts = has_ids & (columns.starts < columns.ends)
    if not counts.all():
        counts |= has_ids & ~columns.where([OPEN in shape.attributes for shape in columns.shapes])
    spans = GraphColumns(shapes, shape_of, columns.ids, columns.starts, columns.ends)
    if len(of_shapes) == len(found) and counts.all():
        into.add(spans)
    else:
        _add_rows(spans, np.flatnonzero(counts), into)

    if len(rows := columns.link_rows):
        roots = (columns.shapes[number].header.is_root for number in of_shapes)
        links = list(map(link_shape, shapes, roots))
        is_parent = (columns.link_ids == columns.ids[rows][:, [0, 1, 3]]).all(1)
        is_kept = np.array([*map(bool, links)])[shape_of[rows]] & counts[rows] & ~is_parent
        spans = spans._replace(shapes=[each or _UNUSED for each in links])
        _add_rows(spans._replace(targets=columns.link_ids[is_kept]), rows[is_kept], into)

    versions = columns.evaluate(
        "version", epoch, lambda number: classifier_of(columns.shapes[number].group).version
    )
    if any(versions):
        into.versions += _first_in_each_hour(columns, counts, versions)


def _representatives(columns: Columns, found: list[GraphShape | Varies]) -> tuple[Ints, Ints]:
    """Return the rows whose shape is not enough to classify them, and for each a row that is
    classified in the same way. Requests to one origin are, whatever their paths."""
    rows = columns.rows_where([isinstance(each, Varies) for each in found])
    like = np.arange(len(columns))
    keys = [(each.key or "") if isinstance(each, Varies) else "" for each in found]
    # With a second URL key, an empty first would leave the node to that one.
    keys = [
        key if [key] == [each for each in URL_KEYS if each in shape.attributes][-1:] else ""
        for key, shape in zip(keys, columns.shapes, strict=True)
    ]
    if len(requests := columns.rows_where(keys)):
        origins = map(url_origin, columns.texts(requests, keys).decoded())
        numbered = zip(columns.shape_of[requests].tolist(), origins, requests.tolist(), strict=True)
        first = dict[object, int]().setdefault
        like[requests] = [first((n, origin), row) if origin else row for n, origin, row in numbered]
    return rows, like[rows]


def _add_rows(spans: GraphColumns, rows: Ints, into: SpanBatch) -> None:
    if len(rows):
        used, shape_of = np.unique(spans.shape_of[rows], return_inverse=True)
        shapes = [spans.shapes[number] for number in used.tolist()]
        times = spans.starts[rows], spans.ends[rows]
        into.add(GraphColumns(shapes, shape_of, spans.ids[rows], *times, spans.targets))


def _first_in_each_hour(
    columns: Columns, counts: Bools, versions: list[tuple[str, str] | Varies | None]
) -> list[tuple[str, int, str]]:
    distinct = [each for each in dict.fromkeys(versions) if isinstance(each, tuple)]
    numbers: dict[object, int] = {each: number for number, each in enumerate(distinct)}
    which = np.array([numbers.get(each, -1) for each in versions])[columns.shape_of]
    rows = np.flatnonzero(counts & (which >= 0) & (columns.starts > 0))
    starts = columns.starts[rows]
    keys, key_of = np.unique(starts // HOUR * len(distinct) + which[rows], return_inverse=True)
    firsts = np.full(len(keys), np.iinfo(np.int64).max)
    np.minimum.at(firsts, key_of, starts)
    named = (distinct[number] for number in (keys % len(distinct)).tolist())
    return [(s, first, version) for (s, version), first in zip(named, firsts.tolist(), strict=True)]
