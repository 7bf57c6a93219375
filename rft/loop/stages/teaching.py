"""The stages that make a round's training data, and train on it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from rft.core.disk.files import publish, write_lines
from rft.core.identity import unit_hash
from rft.core.trace_format import as_trace
from rft.core.types import Demonstration, Example, Message, Practice, PreferencePair, Source
from rft.loop.feedback import is_correction
from rft.loop.inputs.fallback import is_from_fallback
from rft.loop.schedule import Schedule
from rft.loop.stages import start
from rft.loop.stages.revising import second_tries
from rft.loop.stages.tally import why_nothing_to_train
from rft.loop.state import Round, grouped
from rft.method.pairs import Pairer, with_replay
from rft.method.retrieval import best_success
from rft.method.traces import balanced, round_traces
from rft.models.training.distribution import Distribution
from rft.models.training.protocol import TrainingJob
from rft.runs.planning.settling import epochs_to_see
from rft.tasks.references import known_response

_PROMPTS_AT_ONCE = 256
_REMINDERS_PER_PAIR, _REMINDERS_PER_SECOND_TRY = 2, 4
# In supervised training, one of the user's rows is seen this many times as often as a made-up one.
_USERS_WEIGHT = 3
# The first answer has been taught before, and the second is new.
_SECOND_TRY_WEIGHT = 2


def pair(round: Round, schedule: Schedule) -> None:
    config, limits = round.config, round.context.limits
    if round.files.pairs.exists():
        return

    # A plain chosen answer would teach the model to drop the format again.
    in_format = partial(as_trace, prompts=round.context.problems.prompts)
    pairer = Pairer(
        task=round.task,
        settings=replace(config.pairs, gold=round.plan.gold, truncated=round.plan.truncated),
        encoder=limits.chat,
        max_length=limits.max_pair_length,
        retries_are_controls=config.remembers,
        reformat=in_format if limits.in_tags else str,
    )

    def pairs() -> Iterator[PreferencePair]:
        dropped: Counter[str] = Counter()
        pools = zip(round.examples, _training_prompts(round), schedule.pools(), strict=True)
        for example, prompt, (attempts, retries) in pools:
            made = pairer.pair(example, prompt, attempts, retries)
            if isinstance(made, str):
                dropped[made] += 1
            else:
                yield from (replace(one, source=_source(example, one)) for one in made)
        round.files.dropped.write(dict(dropped))
        tried = grouped(round.files.practice_attempts)
        for example in (one.example(round.task.reasoning) for one in round.files.practice):
            made = pairer.pair(example, round.prompt_builder.bare(example), tried[example.id], ())
            yield from () if isinstance(made, str) else (replace(one, source="practice") for one in made)

    found = pairs()
    if first := next(found, None):
        round.files.pairs.write(itertools.chain([first], found))
    else:
        # Of an empty line, `datasets` says that it has no data. An empty file ends in a bare StopIteration.
        write_lines(round.files.pairs.path, ["\n"])


def _source(example: Example, pair: PreferencePair) -> Source:
    """A fallback's answer is another model's word, and not the user's."""
    return "correction" if is_from_fallback(example) and pair.source in ("gold", "worked") else pair.source


def demonstrate(round: Round) -> None:
    """What a supervised round trains on: correct responses, or traces and the user's own rows."""
    config, limits, dropped = round.config, round.context.limits, Counter[str]()
    if round.files.traces.exists():
        return

    def usable(made: Iterable[Demonstration | str]) -> Iterator[Demonstration]:
        for one in made:
            if isinstance(one, str):
                dropped[one] += 1
            elif limits.chat and limits.max_pair_length < len(limits.chat.encode_prompt(one.prompt)) + len(
                limits.chat.encode_answer(one.completion[0]["content"])
            ):
                dropped["too_long"] += 1
            else:
                yield one

    if round.is_start:
        shown = list(usable(itertools.chain(_correct_responses(round), start.with_cases(round))))
    else:
        shown = list(usable(_correct_responses(round) if config.traits.imitates else round.context.run.given))
    if not config.warms_up(round.number):
        shown += usable(_demonstrations(round, round.files.practice))
    if round.revises:
        shown += usable(second_tries(round))
    elif limits.in_tags:
        made = round_traces(round.files, round.examples, round.context.problems, round.plan.gold)
        traces = list(usable(made))
        shown += (even := balanced(traces, round.seed("balance")))
        dropped["unbalanced"] = len(traces) - len(even)
    round.files.dropped.write(dict(+dropped))
    round.files.traces.write(shown)


def train(round: Round, schedule: Schedule) -> None:
    context, files, config = round.context, round.files, round.config
    if context.trainer is None or context.policy is None or files.checkpoint.exists():
        return
    if next(itertools.chain(files.pairs, files.traces), None) is None:
        reason = why_nothing_to_train(files, schedule.gold_would_help)
        context.progress.say(f"Round {round.number} does not train. {reason}")
        return
    job = TrainingJob(
        **_what_to_train(round, schedule),
        start=round.start,
        folder=files.training,
        seed=round.seed("train"),
        on_step=context.tracker.steps_of(round.number),
    )
    # A server that keeps off GPU 0 may still be on one that further training processes need.
    if any(0 < device < Distribution.of(config.dpo).processes for device in config.backend.devices):
        context.policy.close()
    context.policy.release()
    context.release_reflector()
    with context.timed("train"):
        context.trainer.train(job)
        publish(files.training, files.checkpoint)


def _what_to_train(round: Round, schedule: Schedule) -> dict[str, Any]:
    """A job's rows, with its epochs and learning rate where they are not DPO's."""
    config, traces, epochs = round.config, round.files.traces, round.plan.answer_epochs
    warm_up: dict[str, Any] = {"demonstrations": traces, "learning_rate": config.warmup.learning_rate}
    if round.is_start or config.traits.practises_blind:
        times = {"with_cases": 1, "practice": max(1, epochs // _USERS_WEIGHT)}
        repeated = [one for one in traces for _ in range(times.get(one.kind, epochs))]
        return warm_up | {"demonstrations": repeated, "epochs": 1}
    if round.revises:
        times = {one.id: config.pairs.correction_repeats for one in round.examples if is_correction(one)}
        warm_up["demonstrations"] = [
            one
            for one in traces
            for _ in range(_SECOND_TRY_WEIGHT if one.kind == "corrected" else times.get(one.example_id, 1))
        ]
    if config.warms_up(round.number):
        return warm_up | {"epochs": config.warmup.epochs or 1}
    if config.traits.imitates_answers:
        # A control that is trained less well than rft's own start would flatter rft.
        return warm_up | {"epochs": config.warmup.epochs or config.dpo.epochs or epochs}
    kind, rows = ("demonstrations", traces) if config.traits.imitates else ("pairs", _pairs(round))
    return {
        kind: rows,
        "epochs": config.dpo.epochs or epochs_to_see(schedule.rows_to_see, sum(1 for _ in rows)),
    }


def _pairs(round: Round) -> list[PreferencePair]:
    """The round's, with replayed ones and reminders."""
    run, settings = round.context.run, round.config.pairs
    rounds = [run.round(number).pairs for number in range(1, round.number + 1)]
    pairs = list(with_replay([run.earlier_pairs, *rounds], settings.replay, round.seed("replay")))
    practice = {one.id: one for one in round.files.practice}
    made_up = [one for one in pairs if one.example_id in practice]
    times = {one.id: settings.correction_repeats for one in round.examples if is_correction(one)}
    own = [one for one in pairs if one.source != "practice" for _ in range(times.get(one.example_id, 1))]
    own += _reminders(round, [*own, *made_up])
    if round.config.dpo.sft_weight:
        failed = {one.example_id for one in made_up}
        known = (one for id, one in practice.items() if id not in failed)
        made_up += map(_with_itself, _demonstrations(round, known))
        # An answer that was right, and yet declined, is one to grow surer of.
        declined = {one.id for one in round.examples if is_from_fallback(one)}
        declined -= {one.example_id for one in own}
        right = (one for one in _correct_responses(round) if not isinstance(one, str)) if declined else ()
        own += (_with_itself(one) for one in right if one.example_id in declined)
    return [*own * (2 if len(made_up) > len(own) else 1), *made_up]


def _demonstrations(round: Round, practice: Iterable[Practice]) -> Iterator[Demonstration]:
    for example in (one.example(round.task.reasoning and not round.is_supervised) for one in practice):
        if example.response:
            prompt = round.prompt_builder.bare(example)
            yield Demonstration.of(prompt, example.response, example_id=example.id, kind="practice")


def _reminders(round: Round, pairs: list[PreferencePair]) -> list[PreferencePair]:
    """Some of what the start and reflection tuning taught, so that a few mistakes do not undo it."""
    run, config, seed = round.context.run, round.config, round.seed("remind")
    paired = {pair.example_id for pair in pairs}
    taught = itertools.chain(run.earlier_answers, run.round(0).traces)
    rest = [one for one in taught if one.kind == "gold" and one.example_id not in paired]
    count = int(_REMINDERS_PER_PAIR * len(pairs) * config.pairs.replay) if config.dpo.sft_weight else 0
    told = [one for one in run.round(1).traces if one.kind == "corrected"] if round.plan.revises else []

    def some(rows: list[Demonstration], most: int) -> list[PreferencePair]:
        return list(map(_with_itself, sorted(rows, key=lambda one: unit_hash(seed, one.example_id))[:most]))

    return some(rest, count) + some(told, count // _REMINDERS_PER_SECOND_TRY)


def _with_itself(one: Demonstration) -> PreferencePair:
    """A pair on which only the likelihood term has a gradient."""
    return PreferencePair(
        prompt=one.prompt,
        chosen=one.completion,
        rejected=one.completion,
        example_id=one.example_id,
        source="practice" if one.kind == "practice" else "gold",
        images=one.images,
    )


def _training_prompts(round: Round) -> Iterator[list[Message]]:
    if round.config.pairs.prompt == "bare" or not round.config.remembers:
        yield from map(round.prompt_builder.bare, round.examples)
        return
    problems = round.retried()
    while batch := list(itertools.islice(problems, _PROMPTS_AT_ONCE)):
        found = iter(
            round.context.retriever.cases([one for one, used, _ in batch if not used], round.presentation)
        )
        for example, retrieval, _ in batch:
            cases = retrieval.cases if retrieval else next(found)
            yield round.prompt_builder.with_cases(example, cases, round.presentation)


def _correct_responses(round: Round) -> Iterator[Demonstration | str]:
    found = grouped(round.history(round.number)) if round.config.traits.imitates_successes else None
    for example in round.examples:
        if found is None:
            response = known_response(round.task, example)
        else:
            response = (
                example.response or ((best := best_success(found[example.id])) and best.response) or None
            )
        prompt = round.prompt_builder.bare(example)
        if response is None:
            yield "no_correct_answer"
        else:
            kind = "gold" if found is None or example.response else "solved"
            kind = "practice" if example.made_up else kind
            yield Demonstration.of(prompt, response, example_id=example.id, kind=kind)
