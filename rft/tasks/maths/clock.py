"""Times of day, which SymPy would take for ratios: to it, 3:30 equals 1:10."""

import re
from typing import NamedTuple

TIME = re.compile(
    r"(?<![\d:.])([01]?\d|2[0-4])(?::([0-5]\d)(?![\d:])|(?= ?[ap]\.?m\b))(?: ?([ap])\.? ?m\b\.?)?", re.I
)


class Time(NamedTuple):
    hour: int
    minute: int
    half: str
    """`a`, `p` or nothing."""

    @classmethod
    def of(cls, found: re.Match[str]) -> "Time":
        hour, half = int(found[1]), (found[3] or "").lower()
        return cls(
            hour % 12, int(found[2] or 0), half or ("p" if 12 < hour < 24 else "a" if hour % 24 == 0 else "")
        )

    def equals(self, other: "Time") -> bool:
        return self[:2] == other[:2] and (self.half == other.half or not self.half or not other.half)


def parse_time(text: str) -> Time | None:
    found = TIME.fullmatch(text.strip())
    return Time.of(found) if found else None
