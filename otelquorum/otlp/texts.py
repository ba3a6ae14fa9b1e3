"""A column of text values, which can be searched without making a Python object of each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import AnyStr

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Texts:
    """One attribute's value in each of some spans, as UTF-8. Any other type of value is empty."""

    data: bytes  # it goes on for a byte or more after each text
    ranges: NDArray[np.int64]  # a row of first offsets, and a row of ends

    @classmethod
    def of(cls, values: Iterable[object]) -> "Texts":
        own = [v.encode(errors="surrogatepass") if isinstance(v, str) else b"" for v in values]
        offsets = np.cumsum([0, *map(len, own)], dtype=np.int64)
        return cls(b"".join([*own, b"\0"]), np.stack([offsets[:-1], offsets[1:]]))

    @property
    def sizes(self) -> NDArray[np.int64]:
        sizes: NDArray[np.int64] = self.ranges[1] - self.ranges[0]
        return sizes

    def encoded(self) -> list[bytes]:
        """Returns the texts. If one holds a NUL, all are empty."""
        return self._unless_split_wrongly(self._separated().split(b"\0"))

    def decoded(self) -> list[str]:
        """Returns the texts. If one holds a NUL or is not valid UTF-8, all are empty."""
        try:
            return self._unless_split_wrongly(self._separated().decode().split("\0"))
        except UnicodeDecodeError:
            return [""] * self.ranges.shape[1]

    def start_with(self, characters: str) -> NDArray[np.bool_]:
        return self._have_at(self.ranges[0], characters)

    def end_with(self, characters: str) -> NDArray[np.bool_]:
        return self._have_at(self.ranges[1] - 1, characters)

    def may_contain(self, words: Sequence[str]) -> NDArray[np.bool_]:
        """Returns which texts hold any of the words. Some others may be true as well."""
        needles = [word.encode() for word in words]
        return np.array([any(map(text.__contains__, needles)) for text in self._each()], bool)

    def _each(self) -> list[bytes]:
        data, (begins, ends) = self.data, self.ranges.tolist()
        return [data[begin:end] for begin, end in zip(begins, ends, strict=True)]

    def _separated(self) -> bytes:
        """Returns the texts with a NUL after each. Splitting that is quicker than slicing."""
        return b"\0".join([*self._each(), b""])

    def _unless_split_wrongly(self, parts: list[AnyStr]) -> list[AnyStr]:
        empty, count = parts.pop(), self.ranges.shape[1]
        return parts if len(parts) == count else [empty] * count

    def _have_at(self, offsets: NDArray[np.int64], characters: str) -> NDArray[np.bool_]:
        is_wanted = np.zeros(256, bool)
        is_wanted[list(characters.encode())] = True
        found = is_wanted.take(np.frombuffer(self.data, np.uint8).take(offsets))
        return np.logical_and(found, self.sizes)
