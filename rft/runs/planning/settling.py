"""From the config, the data and the tokenizer to a plan."""

import math
from dataclasses import replace
from typing import Any

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.generation import Constraint, Decoding
from rft.core.types import can_be_varied
from rft.models.generation.chat import ChatFormat
from rft.models.generation.thinking import HOSTED_THINKING_TOKENS, THINKING_TOKENS
from rft.runs.planning.plan import Plan
from rft.runs.planning.problems import Problems
from rft.tasks.kinds import kind_of
from rft.tasks.presentation import LEVERS, Presentation
from rft.tasks.protocol import Inspectable

_REASONING_TOKENS = 512
_SHORT_ANSWER_MARGIN = 16
# Where the data does not show how long a response is: room for a query or a short function.
_UNSEEN_ANSWER_TOKENS = 256
_CHECK_TOKENS = 96
# What the makers of thinking models advise. Greedy thinking often goes round in circles.
_THINKERS_DECODING = Decoding(temperature=0.6, top_p=0.95)
# A model that has been trained on a row seldom errs on it. Hotter samples show its second-best answer.
_SEARCHING_TEMPERATURE = 1.2
CASES_IN_WAVES = 3
_ANSWERS_TO_SEE, _MOST_EPOCHS = 2400, 6
# With labels the cases' vote gives most of the accuracy, and the weights little.
_SHARE_FOR_LABELS = 0.5
# In weights. A smaller model changes the response and forgets the question.
_SMALLEST_WRITER = 1e9


def make_plan(
    config: Config, problems: Problems, chat: ChatFormat | None, reflector: ChatFormat | None = None
) -> Plan:
    """`reflector` is the local one's."""
    task, sampling, thinks = problems.task, config.sampling, bool(chat and chat.thinks)
    wants_waves = problems.checker_only or bool(sampling.waves) or config.traits.needs_waves
    in_waves = wants_waves and config.model.name is not None
    gold, truncated = pair_sources(config, thinks, task.reasoning, problems.checker_only)
    # Someone else's reasoning often makes a model worse than its own.
    wants_start = config.remembers and gold and not task.reasoning and not in_waves
    revises = config.warmup.traces is True and isinstance(task, Inspectable)
    in_tags = bool(config.warmup.traces) and not revises
    starts = _starts(config, problems, wants_start, in_tags)
    form = _form(config, problems, thinks, in_tags)
    tokens = sampling.max_tokens or _attempt_tokens(problems, chat, form)
    decoding = _THINKERS_DECODING if thinks else Decoding()
    if config.evaluation.temperature is not None:
        decoding = replace(decoding, temperature=config.evaluation.temperature)
    repairs, reuses = _shortcuts(config, problems, in_waves, thinks)
    recombines, writes = _practice(config, problems, thinks, reflector)
    needs_slips = (starts or config.from_run) if revises else (starts and not (recombines or writes))
    is_searching = needs_slips and sampling.temperature is None
    return Plan(
        checker_only=problems.checker_only,
        schedule="waves" if in_waves else "one_retry",
        repairs=repairs,
        reuses=reuses,
        starts_from_answers=starts,
        answer_epochs=answer_epochs(config, len(problems.splits.train)),
        form=form,
        decoding=decoding,
        temperature=_SEARCHING_TEMPERATURE if is_searching else sampling.plain_temperature,
        attempt_tokens=tokens,
        answer_tokens=2 * tokens + _CHECK_TOKENS if in_tags else tokens,
        presentation=presentation_for(config, in_waves),
        gold=gold,
        truncated=truncated,
        sampled_in_4bit=bool(config.model.quantization) and config.backend.name != "server",
        practice=config.practice.count * (recombines or writes),
        recombines=recombines,
        writes_practice=writes,
        revises=revises,
    )


def refuse_nothing_to_imitate(config: Config, problems: Problems) -> None:
    if (
        config.traits.imitates_answers
        and problems.checker_only
        and not any(one.response for one in problems.splits.train)
    ):
        raise InputError(
            f"method={config.method} trains on the data's answers, but the grader does not accept them as "
            "responses. Name a column of responses with data.answer_key, or use method=rejection_sampling."
        )


def pair_sources(config: Config, thinks: bool, reasons: bool, checker_only: bool) -> tuple[Any, bool]:
    """What `pairs.gold` and `pairs.truncated` come to."""
    gold, truncated = config.pairs.gold, config.pairs.truncated
    if gold == "auto":
        # The data's answers have no thinking, and a bare number as a chosen answer teaches brevity.
        gold = False if thinks else "with_solution" if reasons else True
    if truncated == "auto":
        # Cut-off reasoning may have been on its way to the answer. A response that is asked for the
        # answer alone, and runs far past the longest in the data, was not.
        truncated = not (thinks or reasons or checker_only or config.sampling.max_tokens)
    return gold, truncated


def thinking_tokens(chat: ChatFormat | None) -> int:
    """Without a `chat` the model is hosted."""
    return min(THINKING_TOKENS, chat.context_length // 2) * chat.thinks if chat else HOSTED_THINKING_TOKENS


def epochs_to_see(wanted: int, rows: int) -> float:
    """One pass over a few rows is too few steps."""
    return min(_MOST_EPOCHS, max(1, wanted / max(1, rows)))


def answer_epochs(config: Config, rows: int) -> int:
    if config.warmup.epochs:
        return math.ceil(config.warmup.epochs)
    has_vote = kind_of(config.task.name).has_labels and not config.traits.imitates
    epochs = epochs_to_see(_ANSWERS_TO_SEE, min(rows, config.sampling.max_problems or rows))
    return max(1, int(epochs * (_SHARE_FOR_LABELS if has_vote else 1)))


def presentation_for(config: Config, in_waves: bool) -> Presentation | None:
    usual = Presentation(by_vote=kind_of(config.task.name).has_labels)
    if in_waves:
        fixed = config.traits.fixed_cases
        usual = Presentation(k=0 if fixed else CASES_IN_WAVES, background=fixed)
    return as_set(usual, config) if config.traits.remembers else None


def as_set(usual: Presentation, config: Config) -> Presentation:
    """What the user set stands."""
    own = {key: getattr(config.memory, key) for key in LEVERS}
    return replace(usual, **{key: value for key, value in own.items() if value is not None})


def _starts(config: Config, problems: Problems, is_wanted: bool, in_tags: bool) -> bool:
    obstacles = {
        f"method={config.method} trains no pairs": not config.trains or config.traits.imitates,
        "the grader does not accept the answers as responses": problems.checker_only,
        "another warm-up is set": in_tags or config.warmup.file,
        "from_run has a trained model already": config.from_run,
    }
    return _settled("warmup.answers", config.warmup.answers, is_wanted, obstacles)


def _form(config: Config, problems: Problems, thinks: bool, in_tags: bool) -> Constraint | None:
    obstacles = {
        f"task={problems.task_name} has no fixed form": problems.form is None,
        "responses reason before their answer": problems.task.reasoning or in_tags,
        "this model thinks before its answer": thinks,
    }
    return (
        problems.form if _settled("sampling.constrain", config.sampling.constrain, True, obstacles) else None
    )


def _settled(key: str, value: object, is_wanted: bool, obstacles: dict[str, Any]) -> bool:
    """Of a key that is true, false or auto."""
    obstacle = next(filter(obstacles.get, obstacles), None)
    if obstacle and value is True:
        raise InputError(f"{key}=true cannot hold, as {obstacle}. Remove it.")
    return bool(is_wanted if value == "auto" else value) and not obstacle


def _shortcuts(config: Config, problems: Problems, in_waves: bool, thinks: bool) -> tuple[bool, bool]:
    """The user's hooks work under any schedule, and a task's own in waves."""
    own, is_on = config.task, config.sampling.shortcuts
    repairs = bool(own.repair or (in_waves and problems.shortcuts.can_repair)) and config.traits.repairs
    # A case has no working, and the model must not be taught to leave that out.
    by_task = in_waves and problems.shortcuts.can_reuse and not problems.task.reasoning and not thinks
    reuses = bool(own.reuse or by_task) and config.traits.retries_with_memory
    if is_on and reuses and thinks:
        raise InputError(
            "task.reuse would teach this model to leave out its thinking, since a case has none. Remove it, "
            "or switch the thinking off, as with model.chat_template_kwargs.enable_thinking=false."
        )
    return is_on and repairs, is_on and reuses


def _practice(
    config: Config, problems: Problems, thinks: bool, reflector: ChatFormat | None
) -> tuple[bool, bool]:
    """Whether it is recombined, and whether it is written."""
    obstacles = {
        "there is no model to practise": not config.model.name,
        "a made-up response would teach this model to leave out its thinking": thinks,
        "every check of a made-up problem would be a call to the judge": problems.kind.needs_judge,
        "no problem is a single question in text": not any(map(can_be_varied, problems.splits.train)),
        "practice.count is 0": not config.practice.count,
    }
    obstacle = next(filter(obstacles.get, obstacles), None)
    if obstacle and config.traits.practises_blind:
        raise InputError(
            f"method={config.method} cannot make up problems, as {obstacle}. Use another method."
        )
    if obstacle or not config.traits.practises:
        return False, False
    can_recombine = problems.parts.recombines and not problems.task.reasoning
    writes = config.writes_practice
    if writes and reflector and not config.traits.practises_blind:
        from rft.models.sizing import count_weights  # imports torch

        writes = count_weights(reflector.config, config.reflector_model) >= _SMALLEST_WRITER
    return can_recombine and config.remembers, writes


def _attempt_tokens(problems: Problems, chat: ChatFormat | None, form: Constraint | None) -> int:
    if chat and chat.thinks:
        return thinking_tokens(chat)
    if chat is None or problems.task.reasoning:
        return _REASONING_TOKENS
    known = (*problems.splits.train, *problems.splits.earlier)
    longest = max(map(chat.count_tokens, problems.responses(known, problems.checker_only)), default=0)
    least = problems.kind.response_tokens or _UNSEEN_ANSWER_TOKENS * problems.checker_only
    # A form bounds a wrong answer too, which with this much room comes to its end and can be graded.
    margin = 3 * longest if form else longest // 2
    return max(longest + max(_SHORT_ANSWER_MARGIN, margin), least)
