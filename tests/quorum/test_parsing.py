import re
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.common import times
from otelquorum.common.times import format_duration, format_time, parse_duration, parse_time
from otelquorum.quorum.manifest import InvalidManifest, parse_manifest, validate_manifest
from tests.support.helpers import manifest


@pytest.mark.parametrize(
    "spelling", [5400, 5400.0, "5400", "90m", "1h30m", "1.5h", " 1H 30Min ", timedelta(minutes=90)]
)
def test_spellings_of_a_duration(spelling):
    assert parse_duration(spelling) == 5400 * times.SECOND


@pytest.mark.parametrize(
    "bad", ["", "soon", "1h30", "-5s", "1,5s", "5y", "1e3", -1, True, None, 10**400, float("nan")]
)
def test_what_is_no_duration(bad):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(bad)


@pytest.mark.parametrize(
    "spelling",
    [
        "2027-01-31T09:30:00Z",
        "2027-01-31t09:30:00.000z",
        "2027-01-31 10:30:00+01:00",
        "20270131T093000Z",
    ],
)
def test_spellings_of_a_time(spelling):
    assert format_time(parse_time(spelling)) == "2027-01-31T09:30:00Z"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("2027-01-31T09:30:00", "no time zone"),
        ("01/02/2027", "RFC 3339"),
        (1801387800, "RFC 3339"),
        ("1970-01-01T00:00:00Z", "between the years"),
        ("9999-12-31T23:59:59-23:00", "between the years"),
    ],
)
def test_what_is_no_time(bad, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(bad)


@given(st.integers(0, times.LONGEST), st.integers(times.EARLIEST, times.LATEST - 1))
def test_text_forms_lose_nothing(duration, time):
    assert parse_duration(format_duration(duration)) == duration
    assert parse_time(format_time(time)) == time


@pytest.mark.parametrize(
    ("given_manifest", "cause"),
    [
        (manifest(branches=[]), "branches is empty"),
        (manifest("a", "b", "a"), "'a' is repeated"),
        (manifest(optional_quorum=1), "only 0 of the branches are optional"),
        (manifest(optional_quorum=-1), "optional_quorum: Input should be greater"),
        (manifest({"id": "a", "required": False}), "nothing is owed"),
        (manifest(timeout=None), "exactly one of timeout and deadline"),
        (manifest(timeout=5, deadline="2030-01-01T00:00:00Z"), "exactly one"),
        (
            manifest("a", {"id": "b", "requried": False}),
            "[1]: unknown key 'requried'; the nearest valid key is 'required'",
        ),
        (manifest({"id": "a", "required": None}), "branches[0].required"),
        (manifest("a\0"), "NUL"),
        (manifest("a" * 201), "1 to 200 characters"),
        ([], "must be a mapping"),
    ],
)
def test_an_invalid_manifest_names_its_fault(given_manifest, cause):
    with pytest.raises(InvalidManifest, match=re.escape(cause)):
        validate_manifest(given_manifest)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
KEYS = ["workflow", "timeout", "deadline", "optional_quorum", "branches"]
BRANCH_KEYS = ["id", "required", "authority", "max_age", "evidence"]


@given(st.sampled_from(KEYS + BRANCH_KEYS), json_values)
def test_any_value_is_refused_by_name_or_survives_storage(key, value):
    edited = manifest(**{key: value}) if key in KEYS else manifest("a", {"id": "b", key: value})
    try:
        valid = validate_manifest(edited)
    except InvalidManifest as error:
        problem = str(error)
    else:
        assert parse_manifest(valid.text).model_dump() == valid.model_dump()
        return
    assert key in problem
