"""A model export's memory."""

from dataclasses import replace
from pathlib import Path

from rft.core.disk.places import alias
from rft.core.meanings import meaning_of
from rft.memory.embedders.text import SentenceEmbedder, image_embedder_of
from rft.memory.memory import Memory
from rft.memory.practice import is_outdated
from rft.memory.records import Entry
from rft.tasks.presentation import Presentation, as_case


def save_lessons(memory: Memory, folder: Path, shown: Presentation | None) -> int:
    """Only what can reach a prompt that is `shown` so; with None, all but the deleted. Returns how many."""
    entries = [entry for entry in memory.entries() if entry.lesson.status != "deleted"]
    if shown:
        active = {one.lesson.id: one.lesson for one in entries if one.lesson.status == "active"}
        standing = (one for one in entries if one.lesson.id in active and not is_outdated(one.lesson, active))
        entries = [_as_shown(entry, shown) for entry in standing]
    # The entries bring their vectors, so this only gives the store its names.
    named = SentenceEmbedder(alias(memory.embedder.name), alias(image_embedder_of(memory.embedder)))
    return Memory.open(folder, create=True, embedder=named).adopt(entries)


def _as_shown(entry: Entry, shown: Presentation) -> Entry:
    # Without its line, a lesson on a phrase would be a second copy of its case, and its practice outdated.
    advice = entry.lesson.lesson if meaning_of(entry.lesson.lesson) else shown.advice(as_case(entry.lesson))
    return Entry(replace(entry.lesson, lesson=advice, reflection="", wrong_answer=""), vector=entry.vector)
