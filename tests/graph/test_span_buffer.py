import numpy as np
import pytest

from otelquorum.graph.build.span_buffer import SpanBuffer


@pytest.mark.parametrize("pointer", ["parent", "stuck_at", "awaited_by"])
def test_compaction_renumbers_each_column_that_points_to_a_row(pointer):
    buffer = SpanBuffer(4)
    buffer.size, getattr(buffer, pointer)[2] = 4, 3
    buffer.keep(np.array([0, 2, 3]))
    assert getattr(buffer, pointer).tolist() == [0, 2, 0, 0]
