"""Classifies the spans in columns, once for each shape."""

from dataclasses import replace

import numpy as np

from otelquorum.frameworks.classify import SpanClass
from otelquorum.frameworks.table import FrameworkTable
from otelquorum.otlp.columns import Columns
from otelquorum.otlp.shapes import Shape, Varies


def classify(columns: Columns, frameworks: FrameworkTable) -> tuple[Columns, list[SpanClass]]:
    """Returns the columns, and the class of each of their shapes. A span whose name is in a value
    too long for a shape gets a shape of its own."""

    def class_of(shape: Shape) -> SpanClass:
        table = frameworks.for_scope(shape.group.scope)
        return table.classify(shape.name, shape.attributes, shape.group.read)

    found = columns.evaluate("class", frameworks, lambda number: class_of(columns.shapes[number]))
    classes = [each for each in found if not isinstance(each, Varies)]
    if len(classes) == len(found):
        return columns, classes
    varies = np.array([isinstance(each, Varies) for each in found])
    shapes = [shape for shape, goes in zip(columns.shapes, varies, strict=True) if not goes]
    shape_of = ((~varies).cumsum() - 1)[columns.shape_of]
    for row, number, span in columns.each_span(np.flatnonzero(varies[columns.shape_of])):
        shape_of[row] = len(shapes)
        shape, attributes = columns.shapes[number], span.attributes
        shapes.append(shape.with_values({key: attributes[key] for key in shape.attributes}))
        classes.append(class_of(shapes[-1]))
    return replace(columns, shapes=shapes, shape_of=shape_of), classes
