"""A response can be right for the wrong reason. It then counts, but is not taught."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from rft.core.generation import Policy
from rft.core.types import Attempt, Example, Grade, Message
from rft.tasks.protocol import Task
from rft.tasks.references import is_teachable

_COMMON_SHARE, _COMMON_COUNT = 0.05, 4


def with_doubts(
    task: Task,
    fresh: Sequence[tuple[Example, Attempt]],
    *,
    earlier: Mapping[str, Sequence[Attempt]],
    trusted: Iterable[str],
    counted: Iterable[Attempt],
    policy: Callable[[], Policy | None],
    bare: Callable[[Example], list[Message]],
) -> list[Grade]:
    """The grades of a whole step's `fresh` attempts, in their order. No attempt here has its token ids.

    `earlier` is all that was checked before for each of these problems, in any round. `trusted` are the
    user's responses and the undoubted successes so far, of any problem. Common results are found among
    `counted`. `policy` gives the round's, and takes the device from a local reflector.
    """
    common = common_results(counted)
    return [with_doubt(attempt, common).grade for _, attempt in fresh]


def common_results(attempts: Iterable[Attempt]) -> set[str]:
    """What many problems' wrong responses come to, such as 0. Being right by one proves little."""
    problems, wrong = set(), set()
    for attempt in attempts:
        problems.add(attempt.example_id)
        if attempt.grade.verdict == "wrong" and attempt.grade.extracted is not None:
            wrong.add((attempt.example_id, attempt.grade.extracted))
    counts = Counter(result for _, result in wrong)
    return {
        result for result in counts if counts[result] >= max(_COMMON_COUNT, _COMMON_SHARE * len(problems))
    }


def with_doubt(attempt: Attempt, common: set[str]) -> Attempt:
    if not is_teachable(attempt) or attempt.grade.extracted not in common:
        return attempt
    doubt = "Wrong responses to many other problems have the same result, so it may be luck."
    return replace(attempt, grade=replace(attempt.grade, doubt=doubt))
