import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.graph.build.matching import matches
from tests.fuzz.damage import examples

_KEYS = st.lists(st.integers(0, 20) | st.integers(0, 2**64 - 1), max_size=60)


@examples(200)
@given(_KEYS, _KEYS)
def test_each_key_is_matched_with_its_first_place_among_the_wanted(keys, wanted):
    found, places = matches(np.array(keys, np.uint64), np.array(wanted, np.uint64))
    expected = [(at, wanted.index(key)) for at, key in enumerate(keys) if key in wanted]
    assert list(zip(found.tolist(), places.tolist(), strict=True)) == expected
