"""For `rft check`: all that a run sends to a server."""

from collections.abc import Iterator

from rft.core.config.schema import Config
from rft.core.types import shown_images
from rft.runs.planning.problems import Problems


def what_leaves(config: Config, problems: Problems, calls: int, verdicts: int | None) -> Iterator[str]:
    """`calls` and `verdicts` are the most that the reflector and the judge are asked for."""
    reflector, has_database = config.reflector, bool(config.task.database)
    instruction = (
        "the task's instruction"
        + ", with the database's schema and stored values that questions name" * has_database
    )
    images = ", images" * any(map(shown_images, problems.everything))
    asked = f"with their earlier turns, options, tools{images} and answers or references"
    if reflector.is_remote and config.has_reflector:
        receiver = reflector.url or f"wherever you send the run's batch files for {reflector.name}"
        quoted = "rows of the database" if has_database else "the expected answer, tests and their output"
        quoted += ", or whatever your grader writes" * bool(config.task.function)
        to_reflect = [
            f"training problems, {asked}",
            "the definitions of task.notes" * bool(problems.splits.definitions),
            "the model's responses, and any that the data has logged",
            f"the grader's feedback, which can quote {quoted}",
            "cases and lessons from the memory, those of a bank, an earlier run and users' feedback included",
            "queries that were mended or reused, which hold values from the database" * has_database,
        ]
        to_practise = [
            "solved training problems, also an earlier run's, with their system turns, tools, right "
            f"responses and answers{', and the lessons' * config.reflects}, to write practice from",
            "some stored values of each table, since the problems are made up from the database"
            * any(one.made_up for one in problems.splits.train),
            "the questions that it made up, with more of the same, for a second answer",
        ]
        yield from _notice(
            f"{receiver}, the reflector, in at most {calls:,} calls",
            instruction,
            *to_reflect * config.reflects,
            *to_practise * config.writes_practice,
            "saved queries without a question, with some that have one and your definitions"
            * bool(problems.splits.unasked),
        )
    if reflector.kind == "server" and problems.kind.needs_judge:
        cap = "with no cap on calls" if verdicts is None else f"in at most {verdicts:,} calls"
        yield from _notice(
            f"{reflector.url}, the judge, {cap}",
            "the rubric, and the rows of task.verdicts",
            f"training, validation and held-out problems, {asked}",
            "every response that is graded",
            "from `rft check` itself: the rubric, those rows, and some problems to try the judge on",
        )
    if config.backend.url:
        yield from _notice(
            f"{config.backend.url}, which runs the model",
            f"every prompt: {instruction}; problems of all three sets; cases and lessons from the memory",
            "practice, which is made from the training problems and lessons"
            * (config.traits.practises and config.practice.count > 0),
            "all that a reflector is asked: answers, responses and the grader's feedback"
            * (config.has_reflector and reflector.kind == "self"),
            "the path of each trained adapter" * config.trains,
        )


def _notice(receiver: str, *things: str) -> Iterator[str]:
    yield f"\nThis leaves the machine for {receiver}:"
    yield from (f"  - {thing}" for thing in things if thing)
