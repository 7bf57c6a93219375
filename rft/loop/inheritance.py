"""`from_run`: a new run that builds on an earlier one's adapter, memory, split and pairs.

All of it is copied before the first round, so the earlier run is not needed afterwards.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rft.core.config.data import COLUMN_KEYS
from rft.core.config.schema import Config
from rft.core.disk.files import copy_folder
from rft.core.errors import InputError
from rft.core.row_needs import RowNeeds
from rft.core.trace_format import as_trace
from rft.core.types import Demonstration, Example, PreferencePair, images_of
from rft.data.parsing.repeats import drop_overlap
from rft.data.splits import Splits, giving_way, load_splits
from rft.loop.feedback import carry_lessons, is_correction
from rft.loop.practice.edits import carry_over
from rft.memory.banks import start_from_bank
from rft.memory.memory import Memory
from rft.method.pairs import with_replay
from rft.runs.config.inheriting import chosen_values, on_top_of
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.other_rows import unseen
from rft.runs.store.damage import FOR_A_NEW_RUN, refuse_damage
from rft.runs.store.exports import is_export, run_of
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan, stored_splits, stored_values
from rft.runs.store.trust import refuse_strange_code
from rft.tasks.kinds import kind_of, settled_name
from rft.tasks.presentation import LEVERS

# The adapter and the split would mean something else under another value of these.
_BINDING = ("model.name", "model.chat_template_kwargs.", "model.processor_kwargs.", "lora.", "data.seed")
_UNLESS_SET: tuple[str, ...] = (
    *("model.quantization", "model.max_images", "prompts", "memory.embedder", "memory.image_embedder"),
    *COLUMN_KEYS,
)
_WITH_THE_DATA = (
    "rounds",
    "practice.",
    "sampling.",
    "pairs.truncated",
    "dpo.learning_rate",
    "dpo.epochs",
    "reflector.max_",
)


def with_inherited_settings(config: Config) -> Config:
    if config.from_run is None:
        if config.data.feedback:
            raise InputError("data.feedback needs from_run: the run whose model was corrected. Add it.")
        return config
    if is_export(export := RunFolder(config.from_run).path):
        config = replace(config, from_run=str(run_of(export).path))
        # An export that has moved is no longer among the run's.
        if not config.data.feedback and RunFolder(export).feedback.path.is_dir():
            config = replace(config, data=replace(config.data, feedback=str(export)))
    run = RunFolder(config.run_dir)
    earlier = stored_values(run if run.inherited.exists() else _earlier(config))
    own, carried = chosen_values(config), _UNLESS_SET
    if config.task.name in ("auto", earlier["task.name"]):
        carried += ("task.", "reflector.") if kind_of(earlier["task.name"]).needs_judge else ("task.",)
    if config.traits.trains and not config.traits.imitates:
        carried += ("warmup.traces",)
    if config.data.train is None:
        # The same problems again, so what suited them stands.
        shown = {f"memory.{key}": value for key, value in _presentation(config, run).items()}
        earlier |= shown
        carried += (*_WITH_THE_DATA, *shown)
        earlier["task.name"] = settled_name(earlier["task.name"])
    merged = on_top_of(
        earlier,
        own,
        carries=lambda key: key.startswith(carried),
        binds=_BINDING,
        refusal=lambda key: (
            f"from_run={config.from_run} has {key}={earlier.get(key)}, and a run that builds on it must "
            f"too. Remove {key}={own[key]}; to carry only the memory over, use memory.bank instead."
        ),
    )
    if not run.inherited.exists():
        refuse_strange_code(_earlier(config), merged, own)
    # A model that writes its traces in tags goes on doing so.
    is_new = earlier["warmup.traces"] and not run.inherited.exists()
    in_tags = earlier["warmup.traces"] == "tags" or (is_new and not stored_plan(_earlier(config)).revises)
    if in_tags and merged.warmup.traces:
        merged = replace(merged, warmup=replace(merged.warmup, traces="tags"))
    return merged


def _presentation(config: Config, run: RunFolder) -> dict[str, Any]:
    """How the earlier run came to show its memory. A run that has begun has that in its own config."""
    if run.inherited.exists():
        stored = stored_values(run)
        return {key: stored[f"memory.{key}"] for key in LEVERS}
    shown = stored_plan(_earlier(config)).presentation
    return {key: getattr(shown, key) for key in LEVERS} if shown and shown.k else {}


def inherited_splits(config: Config, needs: RowNeeds) -> Splits:
    refuse_damage(_earlier(config), FOR_A_NEW_RUN)
    if config.data.train is not None:
        return with_inherited_split(config, load_splits(config.data, needs))
    if config.data.validation or config.data.eval:
        raise InputError(
            "Without data.train, from_run keeps the earlier run's held-out problems. Remove "
            "data.validation and data.eval, or measure on other data with `rft eval`."
        )
    old = stored_splits(_earlier(config))
    return replace(old, earlier=_trained(old))


def with_inherited_split(config: Config, new: Splits) -> Splits:
    """What was held out stays held out, and nothing that was ever trained on is measured."""
    earlier, notes = _earlier(config), list(new.notes)
    old = giving_way(
        stored_splits(earlier), (one.question for one in (*new.train, *new.validation, *new.eval))
    )
    trained = _trained(old)
    fresh = {one.id for one in unseen([*new.validation, *new.eval], trained, earlier.rows_beside_data())}

    def is_new(one: Example) -> bool:
        return one.id in fresh

    held_out = _latest([*old.eval, *drop_overlap(list(filter(is_new, new.eval)), old.validation, [])])
    validation = _latest([*old.validation, *drop_overlap(list(filter(is_new, new.validation)), held_out, [])])
    if count := sum(not is_new(one) for one in (*new.validation, *new.eval)):
        notes.append(f"{count:,} rows are not measured, as {config.from_run} trained on them.")
    # Rows of data.train go back to training, where a corrected answer takes effect.
    carved = [
        one for name in ("validation", "eval") if not getattr(config.data, name) for one in getattr(new, name)
    ]
    train = drop_overlap(
        [*new.train, *(one for one in carved if not is_new(one))], [*held_out, *validation], notes
    )
    if not train:
        raise InputError(f"Every row of data.train is held out in {config.from_run}. Give new rows.")
    return replace(new, train=train, validation=validation, eval=held_out, earlier=trained, notes=notes)


def take_over(limits: TokenLimits, run: RunFolder, memory: Memory) -> dict[str, int]:
    """Copy the adapter, the pairs and the lessons, and count them."""
    if not run.inherited.exists():
        earlier, splits = _earlier(limits.config), limits.problems.splits
        run.earlier_given.write(earlier.warm_up_rows())
        # A run that trains nothing hands on what it was given.
        if adapter := next(filter(Path.exists, (earlier.adapter, earlier.earlier_checkpoint)), None):
            copy_folder(adapter, run.earlier_checkpoint)
        answers = {one.id: one.answer for one in splits.train}
        before = _latest(splits.earlier)
        corrected = {one.id for one in before if answers.get(one.id, one.answer) != one.answer}
        run.earlier_pairs.write(_pairs(earlier, limits, corrected))
        if taught := list(_answers(earlier, limits, corrected)):
            run.earlier_answers.write(taught)
        held_out = {key for one in (*splits.validation, *splits.eval) for key in one.source_keys}
        if limits.config.traits.remembers:
            start_from_bank(str(earlier.memory.absolute()), memory, held_out, corrected)
            carry_lessons(limits.config, memory, held_out)
            carry_over(limits.problems, earlier, run, memory, held_out)
        run.inherited.write({"pairs": sum(1 for _ in run.earlier_pairs), "lessons": len(memory)})
    return run.inherited.read()


def _earlier(config: Config) -> RunFolder:
    earlier = RunFolder(config.from_run)
    earlier.refuse_lost_manifest()
    if not earlier.summary.exists():
        unfinished = "has not finished: it has no summary.json. Finish it with `rft resume`"
        problem = unfinished if earlier.manifest.exists() else "is no run"
        raise InputError(f"from_run={config.from_run} {problem}.")
    if config.run_dir and RunFolder(config.run_dir).path.resolve() == earlier.path.resolve():
        raise InputError("from_run and run_dir are the same folder. Give the new run a folder of its own.")
    return earlier


def _trained(old: Splits) -> list[Example]:
    """Each problem as it was last taught, and before those the rows that a correction has overruled."""
    rows = [*old.earlier, *old.train]
    corrected = {one.id for one in _latest(rows) if is_correction(one)}
    return [*_latest([one for one in rows if one.id in corrected and not is_correction(one)]), *_latest(rows)]


def _latest(examples: list[Example]) -> list[Example]:
    return list({example.id: example for example in examples}.values())


def _pairs(earlier: RunFolder, limits: TokenLimits, corrected: set[str]) -> Iterator[PreferencePair]:
    """Under today's prompt, whose instruction may list new labels."""
    examples = {one.id: one for one in limits.problems.splits.earlier if one.id not in corrected}
    rounds = [earlier.round(number).pairs for number in range(1, earlier.rounds_begun() + 1)]
    for pair in with_replay([earlier.earlier_pairs, *rounds], share=1, seed=0):
        if example := examples.get(pair.example_id):
            prompt = limits.problems.prompt_builder.bare(example)
            prompt = limits.chat.prepare(prompt) if limits.chat else prompt
            pair = replace(pair, prompt=prompt, images=images_of(prompt) or None)
            if not limits.in_tags:
                yield pair
            elif text := as_trace(pair.chosen[0]["content"], limits.problems.prompts):
                yield replace(pair, chosen=[{"role": "assistant", "content": text}])


def _answers(earlier: RunFolder, limits: TokenLimits, corrected: set[str]) -> Iterator[Demonstration]:
    """Those that a start has taught, under today's prompt."""
    examples = {one.id: one for one in limits.problems.splits.earlier if one.id not in corrected}
    for one in (*earlier.earlier_answers, *earlier.round(0).traces):
        if one.kind == "gold" and (example := examples.get(one.example_id)) and not limits.in_tags:
            prompt = limits.problems.prompt_builder.bare(example)
            yield replace(one, prompt=prompt, images=images_of(prompt) or None)
