"""A pattern: finding it in a response, running it, and taking it apart."""

import functools
import re
import string
from collections.abc import Callable, Iterable
from typing import NamedTuple

import re2

import rft

LONGEST = 1000

_OPTIONS = re2.Options()
_OPTIONS.log_errors, _OPTIONS.never_capture = False, True
_MOST_BITS = 100
_LABEL = re.compile(r"\A(?:regexp?|regular expression|expression|pattern|answer):\s+", re.I)
# Bare quotes and slashes may be a part of the pattern, but not outside its anchors.
_WRAPPED = re.compile(r"""r"(.+)"|r'(.+)'|(["'/])(\^.*|.*\$)\3""")
_ESCAPE = r"\\(?:[pPx]\{[^}]*+\}|[pP].|x..|.)"
_TERM = re.compile(
    r"(?P<atom>\[\^?\]?(?:\[:\^?\w++:\]|\\.|[^\]])*+\]"
    r"|\((?:\?:)?(?!\?)(?:\[(?:\\.|[^\]])*+\]|\\.|[^()\[])*+\)"  # a group with none inside
    rf"|\(\?P?<\w++>|\(\?[\w-]*+[:)]|{_ESCAPE}|[^\W_]+(?![*+?{{])|.)"
    r"(?P<count>(?:[*+?]|\{\d++(?:,\d*+)?\})\??|)",
    re.S,
)
_SHORTHAND = {"": "{1}", "?": "{0,1}", "*": "{0,}", "+": "{1,}"}


class Term(NamedTuple):
    """Something that is matched so many times, or a bracket, bar or anchor between such things."""

    atom: str
    times: str = ""

    def __str__(self) -> str:
        return self.atom + self.times

    @property
    def meaning(self) -> tuple[object, str]:
        """The same for `\\d+` and `[0-9]{1,}`."""
        return self.characters or self.atom.replace("(?:", "("), _SHORTHAND.get(self.times, self.times)

    @property
    def characters(self) -> frozenset[str]:
        """Those of ASCII that it takes, if it is no group."""
        return frozenset() if self.atom.startswith("(") else _characters(self.atom)


@functools.lru_cache(maxsize=4096)
def _characters(atom: str) -> frozenset[str]:
    try:
        return frozenset(filter(matcher(atom), string.printable.strip() + " "))
    except ValueError:
        return frozenset()


def matcher(pattern: str) -> Callable[[str], bool]:
    """Whether a whole string matches. Raises ValueError for a pattern that RE2 refuses."""
    if len(pattern) > LONGEST:
        raise ValueError(f"The pattern is longer than {LONGEST:,} characters.")
    try:
        compiled = re2.compile(_bytes(pattern), _OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:100]
        raise ValueError(f"RE2, which has no lookaround or backreferences, refuses it: {cause}") from None
    return lambda text: compiled.fullmatch(_bytes(text)) is not None


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def terms(pattern: str) -> list[Term]:
    return [Term(found["atom"], found["count"]) for found in _TERM.finditer(pattern)]


def leaves(pattern: str) -> list[Term]:
    """Its terms, with each group opened into its brackets and what is between them."""
    found = []
    for term in terms(pattern):
        inner = re.fullmatch(r"\((?:\?:)?(?!\?)(.*)\)", term.atom, re.S)
        found += [Term("("), *terms(inner[1]), Term(")", term.times)] if inner else [term]
    return found


def joined(parts: Iterable[object]) -> str:
    return "".join(map(str, parts))


def find_pattern(response: str) -> str | None:
    """Without a language's quotes. Any other code must be bits of it, as in an explanation."""
    given = [_LABEL.sub("", code) for code in rft.code_in(response)]
    pattern = max(given, key=len, default="")
    if not pattern or "\n" in pattern or not all(one in pattern for one in given[:_MOST_BITS]):
        return None
    quoted = _WRAPPED.fullmatch(pattern)
    return quoted[quoted.lastindex or 0] if quoted else pattern
