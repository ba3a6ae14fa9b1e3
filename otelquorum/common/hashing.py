"""Hashes arrays of ids. Ids need not be random, but keys for sorting and searching must be."""

from typing import Any

from numpy.typing import NDArray


def mixed(words: NDArray[Any]) -> NDArray[Any]:
    """Hashes unsigned 64-bit words with SplitMix64's finalizer."""
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9
    words = (words ^ words >> 27) * 0x94D049BB133111EB
    hashes: NDArray[Any] = words ^ words >> 31
    return hashes


def trace_hashes(ids: NDArray[Any]) -> NDArray[Any]:
    """Hashes the trace id in the first two words of each row. Results are stored."""
    return mixed(mixed(ids[:, 0] + 1) ^ ids[:, 1])


def span_hashes(traces: NDArray[Any], span_ids: NDArray[Any]) -> NDArray[Any]:
    """Hashes span ids, each with its trace's hash."""
    return mixed(traces ^ span_ids)
