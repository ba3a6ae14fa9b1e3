import dataclasses
import enum
import hashlib
from datetime import UTC, datetime
from pathlib import PurePosixPath

import pydantic
import pytest

from otelquorum import digest


def test_it_is_sha_256_over_canonical_json():
    canonical = '{"a":[1,2.5,null],"b":"é"}'.encode()
    assert (
        digest({"b": "é", "a": (1.0, 2.5, None)})
        == f"sha256:{hashlib.sha256(canonical).hexdigest()}"
    )


class Colour(enum.StrEnum):
    RED = "red"


class Model(pydantic.BaseModel):
    tags: set[str]


@dataclasses.dataclass
class Report:
    model: Model
    count: int


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (
            Report(Model(tags={"b", "a", "c"}), 2**60),
            {"model": {"tags": ["a", "b", "c"]}, "count": str(2**60)},
        ),
        ({1: Colour.RED}, {"1": "red"}),
        (float("nan"), "nan"),
        (datetime(2027, 1, 1, tzinfo=UTC), "2027-01-01T00:00:00Z"),
        ([b"abc", PurePosixPath("a/b")], ["YWJj", "a/b"]),
    ],
)
def test_usual_results_have_a_json_form(value, plain):
    assert digest(value) == digest(plain)


@pytest.mark.parametrize("value", [object(), "\ud83d"])
def test_others_are_refused(value):
    with pytest.raises(TypeError):
        digest(value)
