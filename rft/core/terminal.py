"""Showing users' and models' text in a terminal without letting it act."""

import re
import sys

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with escapes and direction overrides spelled out. Wrap it in `rich.text.Text` to bar markup."""
    return _CONTROLS.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def remark(text: str) -> None:
    """Say something beside a command's output."""
    print(printable(text), file=sys.stderr, flush=True)
