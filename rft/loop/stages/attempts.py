"""The stages that store a step's attempts, and join all steps' files into the round's."""

import heapq
from collections.abc import Sequence
from dataclasses import replace

from rft.core.results import PracticeMade
from rft.core.types import FAILURES
from rft.loop.proposers.base import Proposer
from rft.loop.schedule import Schedule
from rft.loop.state import Round, without_tokens
from rft.method import luck


def check(round: Round, schedule: Schedule, step: Proposer) -> None:
    """Whoever proposed it, a success is looked at for luck before it is stored."""
    if not step.files.attempts.exists():
        proposed, wave = step.propose(), step.number or None
        fresh = [replace(one, wave=wave) for one in without_tokens(proposed)]
        ids = {one.example_id for one in fresh}
        grades = luck.with_doubts(
            round.task,
            [(round.by_id[one.example_id], one) for one in fresh],
            problems=round.examples,
            earlier={id: [*round.earlier.get(id, ()), *round.checked.get(id, ())] for id in ids},
            passed={one.id for one in round.examples if round.has_passed(one.id)},
            trusted=round.trusted_responses(),
            counted=schedule.counted(fresh),
            policy=round.policy,
            bare=round.prompt_builder.bare,
        )
        graded = zip(proposed, grades, strict=True)
        step.files.attempts.write(replace(one, grade=grade, wave=wave) for one, grade in graded)
    step.files.graded.remove()
    step.record()


def join(round: Round, steps: Sequence[Proposer]) -> None:
    """In the order of the problems, so that all that follows can read them side by side."""
    files, places = round.files, {one.id: place for place, one in enumerate(round.examples)}
    retries = (step.in_order() for step in steps)
    files.retries.write(heapq.merge(*retries, key=lambda one: places[one.example_id]))
    latest = {found.example_id: found for step in steps for found in step.files.retrieved}
    files.retrieved.write(latest[id] for id in places if id in latest)
    if round.config.remembers:
        failed = {one.example_id for one in steps[0].attempts if one.grade.verdict in FAILURES}
        files.reflections.write(
            round.reflection(id) for id in places if id in failed or id in round.reflections
        )
    if round.config.remembers and not round.is_start:
        files.lessons.write(lesson for step in steps for lesson in step.files.lessons)
    if practised := [step.files for step in steps if step.files.practice.exists()]:
        files.practice_made.write(sum((one.made.read() for one in practised), PracticeMade()))
        files.practice_attempts.write(attempt for one in practised for attempt in one.attempts)
        files.practice.write(round.practice)
