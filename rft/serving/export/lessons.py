"""A model export's memory."""

from dataclasses import replace
from pathlib import Path

from rft.core.disk.places import alias
from rft.memory.embedders.text import SentenceEmbedder, image_embedder_of
from rft.memory.memory import Memory
from rft.memory.practice import is_on_phrase, is_outdated, on_its_own
from rft.memory.records import Entry
from rft.tasks.presentation import Presentation, as_case


def save_lessons(memory: Memory, folder: Path, shown: Presentation | None) -> int:
    """Only what can reach a prompt that is `shown` so; with None, all but the deleted. Returns how many."""
    entries = [entry for entry in memory.entries() if entry.lesson.status != "deleted"]
    if shown:
        active = {one.lesson.id: one.lesson for one in entries if one.lesson.status == "active"}
        standing = (one for one in entries if one.lesson.id in active and not is_outdated(one.lesson, active))
        entries = [_as_shown(one, shown) for one in standing if shown.written or not is_on_phrase(one.lesson)]
    # The entries bring their vectors, so this only gives the store its names.
    named = SentenceEmbedder(alias(memory.embedder.name), alias(image_embedder_of(memory.embedder)))
    return Memory.open(folder, create=True, embedder=named).adopt(entries)


def _as_shown(entry: Entry, shown: Presentation) -> Entry:
    lesson = replace(entry.lesson, lesson=shown.advice(as_case(entry.lesson)), reflection="", wrong_answer="")
    return Entry(lesson if shown.written else on_its_own(lesson), vector=entry.vector)
