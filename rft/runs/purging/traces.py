"""What in a record is a purged lesson's. Records are known by their fields, whatever file they are in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rft.core.identity import digest, fold
from rft.core.meanings import meaning_of
from rft.core.types import DEFINITION, Lesson
from rft.memory.practice import is_practice
from rft.memory.purging import Wordings, with_practice
from rft.memory.records import Entry

MARK = "[purged]"

_TEXTS = ("question", "lesson", "reflection", "answer", "response", "wrong_answer")
_PROSE = {*_TEXTS, "content", "text", "feedback", "extracted", "first_wrong_step"}
# In bytes. A shorter text, such as "7", is found in any other by chance.
_SHORTEST = 6
# A shorter text may also be a word of the files' own, such as "correct", so it is sought in prose alone.
_SHORTEST_ANYWHERE = 24
_IMAGE = re.compile(r"rft-[0-9a-f]{32}")


class Traces:
    def __init__(
        self, ids: Iterable[str], entries: Sequence[Entry], rows: dict[str, Any], settings: Any
    ) -> None:
        """`entries` are all of the memory's, and `rows` the problems by id.

        Words that another lesson, another problem or the `settings` have too are theirs, and stay.
        """
        named = set(ids)
        self.ids = with_practice(named, [entry.lesson for entry in entries])
        along = self.ids - named
        self.practice = sum(one.lesson.id in along and is_practice(one.lesson) for one in entries)
        """How much goes with them."""
        gone = [entry for entry in entries if entry.lesson.id in self.ids]
        kept = [entry for entry in entries if entry.lesson.id not in self.ids]
        self.ids |= _sources(gone) - _sources(kept)
        self._wordings = Wordings(
            Lesson(lesson=one.get("lesson", ""), reflection=one.get("reflection", ""), question="")
            for entry in gone
            for one in _versions(entry)
        )
        self._kept_lessons = {one.lesson.lesson for one in kept if meaning_of(one.lesson.lesson)}
        others = {
            f"{'practice' if is_practice(one.lesson) else 'lesson'} {one.lesson.id}": [
                text for name, text in _texts(one) if name != "reflection" or not self._wordings.are_in(text)
            ]
            for one in kept
        }
        others |= {row["origin"] or id: row for id, row in rows.items() if id not in self.ids}
        holders = {name: fold(" ".join(strings(one))) for name, one in others.items()}
        holders["the run's settings"] = fold(" ".join(strings(settings)))

        texts = {(name, text) for entry in gone for name, text in _texts(entry)}
        folded = {text: fold(text) for _, text in texts}
        held = {text: [name for name in holders if folded[text] in holders[name]] for text in folded}
        asked = (one for entry in gone if entry.lesson.id in named for one in _texts(entry))
        telling = (text for name, text in asked if name in ("question", "lesson"))
        self.also_in = sorted({name for text in telling for name in held[text]})
        self._questions = {fold(text) for name, text in texts if name == "question" and not held[text]}
        own = [text for text in held if not held[text]]
        self._in_prose, self._anywhere = _pattern(own, _SHORTEST), _pattern(own, _SHORTEST_ANYWHERE)
        self._images = _images([entry.lesson.images for entry in gone])
        self._images_in_use = _images([entry.lesson.images for entry in kept])

    def has_image(self, name: str) -> bool:
        """Once every record has been seen: whether none but the lesson's named this file."""
        return bool(_images(name) & (self._images - self._images_in_use))

    def row(self, record: Any) -> Any:
        """None if it is about the lesson or its problem, or would train on its words. Else without them."""
        cleaned = None if self._is_about(record) else self.within(record)
        if isinstance(record, dict) and cleaned != record and "prompt" in record:
            cleaned = None
        self._images |= _images(record) if cleaned is None else set()
        self._images_in_use |= _images(cleaned)
        return cleaned

    def within(self, value: Any, field: str = "") -> Any:
        if isinstance(value, str):
            return (self._in_prose if field in _PROSE else self._anywhere).sub(MARK, value)
        if isinstance(value, list):
            return [self.within(one, field) for one in value if not self._is_about(one)]
        if not isinstance(value, dict):
            return value
        cleaned = {self.within(name): self.within(one, name) for name, one in self._unstated(value).items()}
        if any(cleaned.get(name) != value.get(name) for name in ("response", "text")):
            # The tokens spell the text.
            cleaned.pop("token_ids", None)
            if isinstance(cleaned.get("grade"), dict):
                cleaned["grade"]["doubt"] = "Part of the response was purged."
        return cleaned

    def _unstated(self, record: dict[str, Any]) -> dict[str, Any]:
        """A reflection keeps its other lessons, and none of its own words."""
        lesson, text = record.get("lesson"), record.get("reflection", record.get("text"))
        if not (isinstance(lesson, str) and isinstance(text, str)):
            return record
        if "reflection" in record:
            return record | {"reflection": ""} if self._wordings.are_in(text) else record
        lines = lesson.splitlines()
        rest = [one for one in lines if one in self._kept_lessons or not self._wordings.are_in(one)]
        if rest == lines and not self._wordings.are_in(text):
            return record
        screened = record.get("screened") or (None if rest else "purged")
        return record | dict.fromkeys(("lesson", "text"), "\n".join(rest)) | {"screened": screened}

    def _is_about(self, record: Any) -> bool:
        if not isinstance(record, dict):
            return False
        question = record.get("text" if "term" in record else "question")
        if isinstance(question, str) and (
            fold(question) in self._questions or self._is_their_practice(record)
        ):
            # Other records know it by its id alone.
            self.ids.update([record["id"]] if isinstance(record.get("id"), str) and record["id"] else ())
            return True
        return any(str(record.get(name)) in self.ids for name in ("id", "lesson_id", "example_id"))

    def _is_their_practice(self, record: dict[str, Any]) -> bool:
        if "made_from" not in record:
            return False
        entry_id = digest("practice", record.get("id"), record.get("response"))
        return not self.ids.isdisjoint(strings([entry_id, record.get("lesson_ids"), record["made_from"]]))


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for one in value.values() if isinstance(value, dict) else value:
            yield from strings(one)


def _versions(entry: Entry) -> list[dict[str, Any]]:
    """The lesson, what was merged into it, and what edits replaced."""
    events = [event for event in entry.history if event.kind != "credited"]
    return [vars(entry.lesson), *({"question": one.question} | one.details for one in events)]


def _texts(entry: Entry) -> Iterator[tuple[str, str]]:
    for version in _versions(entry):
        yield from ((name, version[name]) for name in _TEXTS if version.get(name, "").strip())
        if entry.lesson.error_type == DEFINITION and (text := version.get("question", "").partition(": ")[2]):
            yield "question", text  # it is stored, and asked about, apart from its term


def _sources(entries: Iterable[Entry]) -> set[str]:
    """The user's problems. Practice names those that it was made from, but does not stand for them."""
    return {source for one in entries if not is_practice(one.lesson) for source in one.lesson.sources}


def _images(value: Any) -> set[str]:
    return {name for text in strings(value) for name in _IMAGE.findall(text)}


def _pattern(texts: Iterable[str], shortest: int) -> re.Pattern[str]:
    """Any of the texts, in any case and spacing, but not as a part of a longer word."""
    long = (text for text in texts if len(text.strip().encode()) >= shortest)
    spelled = (r"\s+".join(map(re.escape, text.split())) for text in sorted(long, key=len, reverse=True))
    edge = r"(?:(?<![a-z0-9])|(?![a-z0-9]))"
    return re.compile(f"{edge}(?:{'|'.join(spelled) or '(?!)'}){edge}", re.I)
