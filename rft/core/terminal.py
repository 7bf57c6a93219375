"""Showing users' and models' text in a terminal without letting it act."""

import re
import sys
from collections.abc import Iterable, Sequence

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with escapes and direction overrides spelled out. Wrap it in `rich.text.Text` to bar markup."""
    return _CONTROLS.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def show(*lines: str) -> None:
    """A command's output."""
    print(printable("\n".join(lines)), flush=True)


def remark(text: str) -> None:
    """Say something beside a command's output."""
    print(printable(text), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tallied(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts)


def first_notes(notes: Sequence[str], where_all_are: str, limit: int = 8) -> list[str]:
    more = [f"... and {len(notes) - limit:,} more; {where_all_are}."] if len(notes) > limit else []
    return [*notes[:limit], *more]
