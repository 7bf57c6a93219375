"""A file's copy of a lesson that the store has. What was edited in the file is taken, and nothing stale."""

from collections.abc import Mapping, Set

from rft.core.identity import digest
from rft.memory.memory import Memory
from rft.memory.merging import own_problem, stamped
from rft.memory.records import Entry

_EDITABLE = ("lesson", "question", "answer", "response", "error_type", "pinned")
_OF_STATUS = ("retired", "reinstated", "deleted", "restored")


def take_edits(memory: Memory, stored: Mapping[str, Entry], copy: Entry, keys: Set[str]) -> bool:
    """`keys` are those that the file gives. Returns whether the store's lesson changed."""
    if (original := _original(stored, copy)) is None:
        return False
    seen, old = {event.id for event in copy.history}, original.lesson
    since = [event for event in original.history if event.id not in seen]
    changes = {}
    for name in keys & set(_EDITABLE):
        # An edit records the value that it replaced, and a merge may have filled a gap.
        earlier = [one.details[name] for one in since if one.kind == "edited" and name in one.details]
        earlier += [
            "" for one in since if one.kind == "merged" and one.details.get(name) == getattr(old, name)
        ]
        if (value := getattr(copy.lesson, name)) not in (getattr(old, name), *earlier):
            changes[name] = value
    if changes:
        memory.edit(old.id, **changes)
    status = copy.lesson.status
    if "status" not in keys or status == old.status or any(one.kind in _OF_STATUS for one in since):
        return bool(changes)
    (memory.restore if status == "active" else memory.delete)(old.id)
    return True


def _original(stored: Mapping[str, Entry], copy: Entry) -> Entry | None:
    """Not a lesson that merely has the same id, as those of two runs or of two numbered files can."""
    lesson_id, lesson = copy.lesson.id, stamped(copy.lesson)
    while holder := stored.get(lesson_id):
        if copy.history and copy.history[0].id in {event.id for event in holder.history}:
            return holder
        if own_problem(lesson) in holder.lesson.sources or own_problem(holder.lesson) in lesson.sources:
            return None if copy.history else holder
        lesson_id = digest(lesson_id, own_problem(lesson))
    return None
