"""A response as pieces that a question's words call for, and how a task puts pieces together anew."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

_TOKEN = re.compile(r"\d+(?:\.\d+)?|\w+|[<>=!]+|[^\w\s\"'`]")
_VALUE = re.compile(
    r"""(?P<key>\w+)["']?\s*[:=]\s*(?P<value>"[^"]*"|'[^']*'|[\w.-]+(?![\w.-]*\s*\()|\[[^\]]*\])"""
)
_CALLED = re.compile(r"(\w+)\(")


@dataclass(frozen=True, kw_only=True)
class Piece:
    text: str
    """Spelled alike in every response."""
    noun: str
    """What an error type calls it."""
    said: str = ""
    """The question's own words for it, where it is copied from there."""
    is_secret: bool = False
    """It holds a constant that the question does not give, so only a lesson can explain it."""
    kind: str = ""
    """Pieces of one kind can stand in for each other. Empty for one that nothing can."""
    subject: str = ""
    """What it narrows down, such as a table. It can be added to other responses about that."""


@dataclass(frozen=True, kw_only=True)
class Stated:
    """A piece that is meant to say what a definition does."""

    piece: Piece
    noun: str
    """What it is about."""
    is_whole: bool
    """Whether it has the definition's constants, as far as can be told."""
    fit: int
    """Higher for one that is closer to the definition's words."""
    short: int = 0
    """So many of the term's first words say as much as all of it: "late", of "late order"."""
    problems: Sequence[Sequence[str]] = field(default=(), compare=False)
    """Questions with their responses, for a piece that fits into no other problem."""


class Parts:
    """For responses of which nothing is known. A method that cannot do as it is asked returns None."""

    recombines = False
    states = False
    """Whether a definition can be put as a piece."""
    takes_advice = True
    """Whether lessons in free words are kept. Not where every lesson can be put so that it can be checked."""

    def pieces(self, question: str, response: str) -> list[Piece]:
        return []

    def has(self, response: str, piece: str) -> bool:
        return is_within(tokens(piece), tokens(response))

    def joined(self, pieces: Sequence[str]) -> str:
        return ", ".join(pieces)

    def flaw(self, response: str) -> str:
        """What shows, without any reference, that it is no use as practice."""
        return ""

    def objections(self, question: str, response: str) -> list[str]:
        """Where it seems to give another kind of thing than is asked for, in sentences for the model."""
        return []

    def stated(self, piece: str, term: str, definition: str, is_users: bool) -> Stated | None:
        """Unless the user wrote it, its slips are mended, and it may have no constants of its own."""
        return None

    def form(self, term: str, definition: str) -> str | None:
        """A regular expression for the plain pieces that a definition might come to."""
        return None

    def facts(self, responses: Sequence[str]) -> str:
        """What the data holds where these responses look, and next to that."""
        return ""

    def drills(
        self, count: int, seed: int, like: Sequence[str] = (), held_back: bool = False
    ) -> list[tuple[str, str]]:
        """Up to `count` questions with their responses, made without a model and true by construction.

        Most resemble the responses in `like`. Those `held_back` are in wordings that the others never have.
        """
        return []

    def alike(self, piece: Piece, rng: random.Random) -> Piece | None:
        """One of its kind that no solved problem need have."""
        return None

    def swapped(self, response: str, old: Piece, new: Piece) -> str | None:
        return self.redefined(response, old.text, new.text)

    def redefined(self, response: str, old: str, new: str) -> str | None:
        return response.replace(old, new) if response.count(old) == 1 else None

    def narrowed(self, response: str, piece: Piece, at: int) -> str | None:
        """With the piece, after `at` of those that it has."""
        return None

    def widened(self, response: str, piece: Piece) -> str | None:
        """Without the piece."""
        return None

    def nested(self, response: str, piece: Piece, inner: str) -> str | None:
        """With whatever `inner` comes to in place of the piece's value."""
        return None


class Label(Parts):
    takes_advice = False

    def pieces(self, question: str, response: str) -> list[Piece]:
        return [Piece(text=response.strip(), noun="label", is_secret=True)]

    def has(self, response: str, piece: str) -> bool:
        return tokens(piece) == tokens(response)


class Fields(Parts):
    """Objects and calls, whose values are mostly copied from the question."""

    recombines = True

    def pieces(self, question: str, response: str) -> list[Piece]:
        return [_field(one, question, response) for one in _VALUE.finditer(response)]

    def alike(self, piece: Piece, rng: random.Random) -> Piece | None:
        """No digit rises, so a time or a date stays one."""
        said = re.sub(r"[2-9]", lambda digit: str(rng.randint(1, int(digit[0]))), piece.said)
        before, _, after = piece.text.rpartition(piece.said)
        return replace(piece, text=before + said + after, said=said) if said != piece.said else None


def _field(field: re.Match[str], question: str, response: str) -> Piece:
    value, start = field["value"].strip("\"'"), field.start()
    is_copied = _count(value, question) == 1
    # One that the response has twice, or that is part of a longer number, cannot be changed by itself.
    is_free = is_copied and _count(value, response) == 1
    is_free = is_free and not re.search(rf"\d[.,:/-]{re.escape(value)}|{re.escape(value)}[.,:/-]\d", question)
    called = "".join(_CALLED.findall(response, 0, start)[-1:])
    return Piece(
        text=response[start - response.endswith(('"', "'"), 0, start) : field.end()],
        noun="value",
        said=value * is_copied,
        is_secret=not is_copied,
        kind=f"{called} {field['key']} {value != field['value']}" * is_free,
    )


def _count(words: str, text: str) -> int:
    return len(re.findall(rf"(?<!\w){re.escape(words)}(?!\w)", text)) if words else 0


def tokens(text: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(text.casefold()))


def is_within(part: Sequence[str], whole: Sequence[str]) -> bool:
    return bool(part) and "\0{}\0".format("\0".join(part)) in "\0{}\0".format("\0".join(whole))


def error_type(right: Sequence[Piece], wrong: Sequence[Piece]) -> str:
    """Such as "dropped condition". Empty where the pieces do not tell."""
    right_texts, wrong_texts = ({one.text for one in some} for some in (right, wrong))
    lacking = [one for one in right if one.text not in wrong_texts]
    extra = [one for one in wrong if one.text not in right_texts]
    if not lacking:
        return f"extra {extra[0].noun}" if extra else ""
    noun = max(lacking, key=lambda one: one.is_secret).noun
    if noun == "label":
        return "confused label"
    return f"{'wrong' if any(one.noun == noun for one in extra) else 'dropped'} {noun}"
