"""A run's arms on other data or another task: what transfers, and what was forgotten.

Nothing is chosen or learned here. The memory is only read, and is shown as the run chose to show it.
"""

import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from rft.core.arms import ARMS, BASE
from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.identity import digest
from rft.core.results import FORMAT, RunSummary
from rft.core.types import Example
from rft.loop.answering import add_confidence, answer_all
from rft.loop.context import RunContext
from rft.memory.records import lessons_fingerprint
from rft.runs.config.checks import flatten
from rft.runs.results.display import summary_lines
from rft.runs.results.evaluation import compare
from rft.runs.store import migrate
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.grader_files import grader_fingerprints
from rft.runs.store.paths import is_path
from rft.tasks.kinds import settled_name

_NAME = re.compile(r"\w[\w.+-]{0,99}")


def measure_transfer(
    context: RunContext,
    summary: RunSummary,
    name: str,
    examples: Sequence[Example],
    notes: Sequence[str] = (),
) -> RunSummary:
    """Measure the arms of `summary` on `examples`, into `evals/NAME`, or go on where that stopped.

    `examples` must be new to the run, and the task and plan of `parts` must cover them: see `rows.py`.
    """
    run, other = context.run, other_folder(context.run, name)
    weights = {"trained": run.adapter if run.adapter.exists() else None, "earlier": run.earlier_checkpoint}
    arms = [arm for arm in ARMS.values() if arm.name in summary.arms]
    with other.locked():
        _open(other, context, summary, examples)
        other.write_notes(notes)
        scores, there = {}, replace(context, run=other)
        for arm in arms:
            answers, checkpoint = other.arm(arm.name), weights.get(arm.weights)
            if arm.is_trained and checkpoint is None:
                answers.write(other.arm(arm.untrained.name))
            shown = context.plan.presentation if arm.with_memory else None
            scores[arm.name] = answer_all(
                there, answers, list(examples), checkpoint, shown, f"{name} {arm.name}"
            )
        # Validation says nothing of another task.
        if (evidence := run.calibration.get()) and context.problems.task_name == settled_name(
            stored_config(run).task.name
        ):
            add_confidence(context, evidence, examples, other)
        result = RunSummary(
            run_dir=str(other.path),
            eval=scores,
            against_base={
                arm.name: compare(other.arm(BASE.name), other.arm(arm.name))
                for arm in arms
                if not arm.is_baseline
            },
            validation={},
            recommended=summary.recommended,
            best_round=summary.best_round,
            rounds=[],
            lessons=len(context.memory),
            possibly_mislabelled=0,
            seconds=other.seconds.read(),
            tokens={
                "evaluate": sum(
                    one.all_tokens or len(one.token_ids) for arm in scores for one in other.arm(arm)
                )
            },
        )
        other.summary.write(result)
    return result


def other_folder(run: RunFolder, name: str) -> RunFolder:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a folder of results. Use letters, digits, _, - and dots.")
    return run.other_eval(name)


def table_lines(result: RunSummary, folder: RunFolder) -> list[str]:
    """The table that a run ends with, without its advice."""
    return list(itertools.takewhile(bool, summary_lines(result, folder.path, ())))


def measurement_fingerprint(context: RunContext, examples: Sequence[Example]) -> str:
    """Changes with whatever the model is asked, runs on or is graded by."""
    return digest(_questions(context, examples), _setup(context.config))


def _questions(context: RunContext, examples: Sequence[Example], task: dict | None = None) -> str:
    config, content = context.config, hashlib.sha256()
    for one in examples:
        given = (one.id, one.question, one.options, one.answer, one.aliases, one.group, one.columns)
        content.update(digest(*given).encode())
    asked = (context.problems.task.instruction, context.limits.answer_tokens, config.model.dtype)
    return digest(content.hexdigest(), task or _settings(config), *asked)


def _settings(config: Config) -> dict:
    """Those of the task that were set. A file is known by its name, which is the same from any folder."""
    chosen = flatten(asdict(config.task), "task.")
    usual = dict(flatten(asdict(Config().task), "task.")) | {"task.edited": config.task.edited}
    return {key: Path(one).name if is_path(key, one) else one for key, one in chosen if one != usual[key]}


def _setup(config: Config) -> str:
    """Without the keys that only affect speed, so that a smaller batch goes on where a large one failed."""
    backend, graders = config.backend, sorted(grader_fingerprints(config.task).values())
    engine = (backend.name, backend.url, backend.command, backend.args, config.model.device)
    return digest(*engine, config.model.max_images, graders)


def _open(other: RunFolder, context: RunContext, summary: RunSummary, examples: Sequence[Example]) -> None:
    """Answers are given again if the set-up, or their arm's memory or weights, have changed.

    Another set-up is not refused, since a run with further sets may be resumed on another back end.
    """
    now = {
        "questions": _questions(context, examples),
        "setup": _setup(context.config),
        "memory": digest(
            lessons_fingerprint(context.memory.lessons(status="active")), context.memory.embedder.name
        ),
        "dpo": digest(summary.best_round, *["start"] * bool(summary.start and summary.start.delivered)),
    }
    before = now
    if stored := other.manifest.get():
        questions = partial(_questions, context, examples)
        before = migrate.eval_fingerprints(stored, context.config.task, questions, now["questions"])
    if before["questions"] != now["questions"]:
        raise InputError(f"{other.path} holds results on other data or settings. Give another --name.")
    for arm in ARMS.values():
        matters = {"setup": True, "memory": arm.with_memory, "dpo": arm.is_trained}
        if any(before.get(part) != now[part] for part in matters if matters[part]):
            other.summary.path.unlink(missing_ok=True)
            other.arm(arm.name).remove()
    other.split("eval").write(examples)
    other.manifest.write({"format": FORMAT, "task": context.problems.task_name, "fingerprints": now})
