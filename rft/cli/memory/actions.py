"""What each `rft memory` action does. Results go to stdout, and remarks to stderr."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rft.cli.memory import views
from rft.core.disk.images import open_image
from rft.core.errors import InputError
from rft.core.terminal import counted, printable, remark
from rft.core.types import Lesson
from rft.memory.banks import locate, save_bank
from rft.memory.embedders.text import Embedder, SentenceEmbedder, image_embedder_of
from rft.memory.embedders.vectors import try_embedder
from rft.memory.files.exporting import entry_json, write_entries
from rft.memory.files.importing import import_lessons, read_lessons
from rft.memory.memory import Memory
from rft.memory.merging import apart
from rft.memory.overview.browsing import count_kinds, kind_of_lesson, practice_outlook, written_first
from rft.memory.overview.weaknesses import summarize
from rft.memory.store import find_store

_TABLE_ROWS = 50
_TEXTS = ("lesson", "question", "answer", "response", "error_type")


def do_list(args: Namespace) -> None:
    limit = args.limit or None
    found = _open(args).lessons(**_filters(args), limit=limit if args.json and not args.kind else None)
    found = [one for one in found if args.kind in (None, kind_of_lesson(one))]
    if args.json:
        views.print_json(found[:limit])
    else:
        views.print_lessons(
            written_first(found), _TABLE_ROWS if args.limit is None else args.limit or len(found)
        )


def do_search(args: Namespace) -> None:
    hits = _open(args).search(args.text, args.k, images=_images(args))
    if args.json:
        print(json.dumps([vars(h.lesson) | {"similarity": h.similarity, "score": h.score} for h in hits]))
    else:
        views.print_hits(hits)


def do_show(args: Namespace) -> None:
    memory = _open(args)
    entry = memory.get(args.id)
    practice = _practice(memory, entry.lesson)
    if args.json:
        print(json.dumps(entry_json(entry) | ({"practice": list(map(vars, practice))} if practice else {})))
    else:
        views.print_trace(entry)
        views.print_practice(entry.lesson, practice)


def do_stats(args: Namespace) -> None:
    memory = _open(args)
    entries = memory.entries()
    if (args.round, args.error_type, args.status) != (None, None, None):
        chosen = {lesson.id for lesson in memory.lessons(**_filters(args))}
        entries = [entry for entry in entries if entry.lesson.id in chosen]
    kinds = count_kinds(entry.lesson for entry in entries if entry.lesson.status != "deleted")
    summary = {"embedder": memory.embedder.name, "kinds": kinds} | summarize(entries)
    if args.json:
        print(json.dumps(summary))
    else:
        views.print_stats(summary)


def do_add(args: Namespace) -> None:
    texts = _texts(args)
    if not (args.lesson + texts.get("answer", "") + texts.get("response", "")).strip():
        raise InputError("--lesson is empty. Give a lesson, or an --answer to make it a worked case.")
    lesson = apart(Lesson(pinned=args.pin, images=_images(args), **texts))
    memory = _open_or_create(args, [lesson])
    (stored,) = memory.add([lesson])
    if not stored.question:
        raise InputError(f"That lesson was purged from {memory.path} for good. Reword it to add it.")
    if args.pin and not stored.pinned:
        stored = memory.edit(stored.id, pinned=True)
    _report(args, vars(stored), f"Lesson {stored.id} is {views.state(stored)}.")


def do_edit(args: Namespace) -> None:
    texts = _texts(args)
    if not texts and args.pin is None:
        raise InputError("Nothing to change. Give --lesson, --answer or another option of `edit --help`.")
    memory = _open(args)
    lesson = memory.edit(args.id, pinned=args.pin, **texts)
    message = f"Edited lesson {lesson.id}, which is {views.state(lesson)}."
    _report(args, vars(lesson), message + _outlooks(memory, [lesson]))


def do_delete(args: Namespace) -> None:
    advice = " `rft memory restore` undoes this; `purge` erases the text."
    memory = _open(args)
    deleted = memory.delete(*args.ids)
    _report_all(args, deleted, "Deleted", advice + _outlooks(memory, deleted))


def do_restore(args: Namespace) -> None:
    _report_all(args, _open(args).restore(*args.ids), "Restored")


def do_purge(args: Namespace) -> None:
    # The other actions need none of a run's code, which is slow to import.
    from rft.report import closing_line
    from rft.runs.purging import purge

    done = purge(_open(args), args.ids)
    rewritten = [closing_line(done.folder)] if done.had_report else []
    _report(args, {"purged": done.ids}, "\n".join([*done.lines(), *rewritten]))


def do_save(args: Namespace) -> None:
    path = save_bank(_open(args), args.name)
    kinds = count_kinds(Memory.open(path).lessons())
    message = f"Saved {views.tally(kinds)} to {path}. Start a run with memory.bank={args.name}."
    _report(args, {"bank": str(path), "lessons": kinds.total()}, message)


def do_export(args: Namespace) -> None:
    entries = _open(args).entries()
    write_entries(entries, Path(args.file).expanduser())
    if args.json:
        print(json.dumps({"exported": len(entries)}))
    else:
        # The file may be stdout itself.
        remark(f"Exported {views.tally(count_kinds(one.lesson for one in entries))} to {args.file}.")


def do_import(args: Namespace) -> None:
    file = read_lessons(Path(args.file).expanduser())
    if file.ignored_keys:
        remark(f"Ignoring keys that lessons do not have: {', '.join(file.ignored_keys)}.")
    done = import_lessons(_open_or_create(args, [entry.lesson for entry in file.entries]), file)
    practice = f" and {counted(done.practice, 'practice problem')}" * bool(done.practice)
    lessons = counted(done.imported - done.practice, "lesson")
    message = f"Imported {lessons}{practice}, and took {counted(done.edited, 'edit')}."
    if done.skipped:
        message += f" Skipped {done.skipped:,} that the store already has or has purged."
    _report(args, {name: getattr(done, name) for name in ("imported", "edited", "skipped")}, message)


def do_reembed(args: Namespace) -> None:
    if not (args.embedder or args.image_embedder):
        raise InputError("Nothing to change. Give --embedder, --image-embedder or both.")
    memory = _open(args)
    if args.image_embedder and not any(entry.lesson.images for entry in memory.entries()):
        raise InputError(f"{memory.path} has no images, so any image embedder fits. Drop --image-embedder.")
    embedder = _embedder(args, memory.embedder)
    memory.reembed(embedder)
    names = {"embedder": embedder.name, "image_embedder": embedder.image_embedder}
    chosen = " and ".join(filter(None, [args.embedder, args.image_embedder]))
    _report(args, names, f"{memory.path} now uses {chosen}.")


def _practice(memory: Memory, lesson: Lesson) -> list[Lesson]:
    with memory.indexed() as index:
        return index.practice_of(lesson.id)


def _outlooks(memory: Memory, lessons: Sequence[Lesson]) -> str:
    outlooks = ((one.id, practice_outlook(one, _practice(memory, one))) for one in lessons)
    return "".join(f"\n{id}: {outlook}" for id, outlook in outlooks if outlook)


def _filters(args: Namespace) -> dict:
    return {"round": args.round, "error_type": args.error_type, "status": args.status}


def _open(args: Namespace) -> Memory:
    return Memory.open(locate(args.store))


def _open_or_create(args: Namespace, lessons: Sequence[Lesson]) -> Memory:
    path = locate(args.store)
    if find_store(path):
        return Memory.open(path, embedder=_embedder(args, Memory.open(path).embedder))
    embedder = _embedder(args, SentenceEmbedder())
    # A mistyped name must not leave a store behind that is bound to it.
    try_embedder(embedder, (lesson.images for lesson in lessons))
    return Memory.open(path, create=True, embedder=embedder)


def _embedder(args: Namespace, default: Embedder) -> SentenceEmbedder:
    images = args.image_embedder or image_embedder_of(default)
    return SentenceEmbedder(args.embedder or default.name, image_embedder=images)


def _images(args: Namespace) -> tuple[str, ...]:
    """Checked before any model loads."""
    for path in args.image:
        open_image(path)
    return tuple(args.image)


def _texts(args: Namespace) -> dict:
    if args.question is not None and not args.question.strip():
        raise InputError("--question is empty. Lessons are found by their question, so give one.")
    return {name: getattr(args, name) for name in _TEXTS if getattr(args, name) is not None}


def _report(args: Namespace, result: object, message: str) -> None:
    print(json.dumps(result) if args.json else printable(message))


def _report_all(args: Namespace, lessons: Sequence[Lesson], done: str, advice: str = "") -> None:
    _report(args, list(map(vars, lessons)), f"{done} {', '.join(one.id for one in lessons)}.{advice}")
