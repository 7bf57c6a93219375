"""A response can be right for the wrong reason. It then counts, but is not taught.

The task says what speaks against a success, and which other responses it cannot be told from. Among those,
the policy's likelihood decides, if it is clear. If not, none is taught, and `rft review` offers the problem.
"""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace

from rft.core.generation import Policy, Scoring
from rft.core.types import Attempt, Example, Grade, Message, images_of
from rft.tasks.prompted import brief
from rft.tasks.protocol import Task
from rft.tasks.references import is_teachable
from rft.tasks.suspicion import Suspicious

_COMMON_SHARE, _COMMON_COUNT = 0.05, 4
_COMMON = "Wrong responses to many other problems have the same result, so it may be luck."
_HARD_SHARE, _HARD_COUNT = 0.4, 10
_CLEAR_LEAD = math.log(3)
_MOST_PEERS = 8


def with_doubts(
    task: Task,
    fresh: Sequence[tuple[Example, Attempt]],
    *,
    problems: Sequence[Example],
    earlier: Mapping[str, Sequence[Attempt]],
    passed: Set[str],
    trusted: Iterable[str],
    counted: Iterable[Attempt],
    policy: Callable[[], Policy | None],
    bare: Callable[[Example], list[Message]],
) -> list[Grade]:
    """The grades of a whole step's `fresh` attempts, in their order.

    `problems` are the round's, `earlier` all that was checked before for each, and `passed` the ids of those
    with a correct response. `trusted` are the user's responses and the undoubted successes so far. Common
    results are found among `counted`.
    `policy` takes the device from a local reflector, so it is called only when it has to decide.
    """
    common = common_results(counted)
    grades = [
        replace(one.grade, doubt=_COMMON)
        if is_teachable(one) and one.grade.extracted in common
        else one.grade
        for _, one in fresh
    ]
    if not isinstance(task, Suspicious):
        return grades
    successes: dict[str, dict[str, Example]] = defaultdict(dict)
    for (example, attempt), grade in zip(fresh, grades, strict=True):
        if grade.correct and not grade.doubt:
            successes[example.id][attempt.response] = example
    suspicion = functools.partial(task.suspicion, trusted=set(trusted), others=problems)
    hard = _hard_words(problems, passed | {example.id for example, one in fresh if one.grade.correct})
    doubts: dict[tuple[str, str], str] = {}
    for id, own in successes.items():
        example = next(iter(own.values()))
        # Only what stands by itself may speak against another.
        sound = [response for response in sorted(own, key=len) if not suspicion(example, response).doubt]
        peers = [*(one.response for one in earlier.get(id, ()) if is_teachable(one)), *sound][:_MOST_PEERS]
        likelihood = functools.cache(functools.partial(_log_likelihood, policy, bare(example)))
        for response in own:
            found = suspicion(example, response, peers=peers if response in sound else ())
            doubts[id, response] = (
                found.doubt or _overlooked(found.ignored, hard) or _undecided(found.contenders, likelihood)
            )
    return [
        replace(grade, doubt=grade.doubt or doubts.get((example.id, attempt.response), ""))
        for (example, attempt), grade in zip(fresh, grades, strict=True)
    ]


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


def _hard_words(problems: Sequence[Example], passed: Set[str]) -> set[str]:
    """Those whose problems are far more seldom solved than the rest, such as "major" in "major cities"."""
    asked, solved = Counter[str](), Counter[str]()
    for problem in problems:
        words = set(re.findall(r"\w{4,}", problem.question.casefold()))
        asked.update(words)
        solved.update(words if problem.id in passed else ())
    seldom = _HARD_SHARE * len(passed) / max(len(problems), 1)
    return {word for word, count in asked.items() if count >= _HARD_COUNT and solved[word] < seldom * count}


def _overlooked(ignored: Sequence[str], hard: Set[str]) -> str:
    word = next((one for one in ignored if one in hard), None)
    return (
        f"Nothing in it stands for {word!r}, and most questions with that word are unsolved." if word else ""
    )


def _undecided(contenders: Sequence[str], likelihood: Callable[[str], float | None]) -> str:
    for rival in contenders[1:]:
        own, theirs = likelihood(contenders[0]), likelihood(rival)
        if own is None or theirs is None or own - theirs < _CLEAR_LEAD:
            return f"Neither the question nor the model rules out another success: {brief(rival)}"
    return ""


def _log_likelihood(
    policy: Callable[[], Policy | None], prompt: list[Message], response: str
) -> float | None:
    scorer = None if images_of(prompt) else policy()
    return scorer.log_likelihood(prompt, response) if isinstance(scorer, Scoring) else None
