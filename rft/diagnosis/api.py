"""Starting and resuming a diagnosis. What can be refused cheaply is refused before any model loads."""

import dataclasses
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from rft.core.config.schema import WITH_THE_CHECK, Config
from rft.core.disk.storage import explain_storage_errors
from rft.core.errors import InputError
from rft.core.identity import digest
from rft.core.progress import Progress, noise_to
from rft.core.terminal import first_notes, show
from rft.diagnosis.inputs import DiagnosisInputs, load_inputs, with_run_settings
from rft.memory.banks import bank_path
from rft.report import closing_line
from rft.runs.config.checks import to_config
from rft.runs.diagnoses.folder import DiagnosisFolder, Start
from rft.runs.diagnoses.records import Diagnosis
from rft.runs.diagnoses.table import table_lines
from rft.runs.planning.problems import Problems
from rft.runs.store.answer_settings import AnswerSettings, stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import changed_settings, refuse_changes, stored_splits
from rft.runs.store.trust import named_code, note_as_run, refuse_strange_code
from rft.tasks.prompted import reword, users_instruction
from rft.tasks.protocol import Inspectable


def check_config(config: Config) -> None:
    """Raise InputError for settings that no data could make right."""
    config = with_run_settings(config)
    if config.model.name is None:
        raise InputError("There is no model to diagnose. Name one with model.name.")
    if config.reflector.answers_later and config.diagnose.judge:
        raise InputError(
            "A diagnosis cannot wait for reflector=batch. Use reflector=server or reflector=model, "
            "or diagnose.judge=false."
        )
    asked = config.diagnose.chosen_conditions()
    if _memory(config) is None and "lessons" in asked and config.diagnose.conditions != "all":
        raise InputError("The condition lessons needs a memory. Add memory.bank or diagnose.run.")


def is_diagnosis(path: str | Path) -> bool:
    return DiagnosisFolder(path).manifest.exists()


def resume_diagnosis(path: str | Path, changes: dict[str, Any]) -> float:
    """The data's files are no longer needed."""
    folder = DiagnosisFolder(path)
    if "rounds" in changes:
        raise InputError("A diagnosis cannot be given more rounds. Start a new one with diagnose.rounds=N.")
    start = folder.start()
    config = to_config(start.config, changes, {"run_dir": str(folder.path)})
    refuse_strange_code(folder, config, changes)
    if not folder.is_begun():
        return run_diagnosis(config)
    return run_diagnosis(
        config, DiagnosisInputs(splits=stored_splits(folder), given=list(folder.given_answers), notes=[])
    )


def run_diagnosis(config: Config, stored: DiagnosisInputs | None = None) -> float:
    """Diagnose into `config.run_dir`, or go on there, and print the table.

    Returns the accuracy after the last revision; without any, detection's balanced accuracy; else NaN.
    """
    folder, progress = DiagnosisFolder(config.run_dir), Progress()
    folder.refuse_foreign()
    check_config(config)
    config = replace(with_run_settings(config), run_dir=str(folder.path))
    note_as_run(named_code(config))
    try:
        with explain_storage_errors(folder.path, folder.resume_command), ExitStack() as stack:
            diagnosis = _carry_out(config, stored or load_inputs(config), folder, progress, stack)
    except KeyboardInterrupt:
        if folder.manifest.exists():
            progress.say(f"Stopped. To go on: {folder.resume_command}")
        raise
    show(*table_lines(diagnosis), "", *diagnosis.notes, f"All figures are in {folder.result.path}.")
    show(closing_line(folder.path))
    return _score(diagnosis)


def _carry_out(
    config: Config, inputs: DiagnosisInputs, folder: DiagnosisFolder, progress: Progress, stack: ExitStack
) -> Diagnosis:
    with progress.stage("loading libraries"), noise_to(None):
        from rft.diagnosis.models import make_models
        from rft.diagnosis.stages import Stages

        problems = stack.enter_context(_problems(config, inputs))
        is_named = config.diagnose.conditions != "all" and "filtered" in config.diagnose.chosen_conditions()
        if is_named and not isinstance(problems.task, Inspectable):
            raise InputError(
                f"task={problems.task_name} has no check that does without the answer. Remove "
                f"{' and '.join(WITH_THE_CHECK)} from diagnose.conditions."
            )
        own = users_instruction(config.task)
        if own and folder.is_begun() and digest(own) == folder.start().fingerprints["the instruction"]:
            reword(problems.task, own)
        models = make_models(config, problems, inputs.given, folder, progress, stack)
        notes = [*inputs.notes, *models.limits.warnings()]

    stack.enter_context(folder.locked())
    stack.enter_context(noise_to(folder.log))
    fingerprints = {
        "the data": inputs.fingerprint,
        "the instruction": digest(problems.task.instruction),
        "the prompts folder": digest(problems.prompts.replaced),
        "the model's revision": models.limits.chat.revision if models.limits.chat else None,
        "diagnose.run": _run_fingerprint(config.diagnose.run),
    }
    if folder.is_begun():
        start = folder.start()
        changes = changed_settings(to_config(start.config), config)
        refuse_changes(folder, "diagnosis", changes, start.fingerprints, fingerprints)
    else:
        folder.clear()
    folder.manifest.write(Start(config=dataclasses.asdict(config), fingerprints=fingerprints))
    if result := folder.result.get():
        return result
    if not folder.is_begun():
        folder.split("train").write(inputs.splits.train)
        folder.split("eval").write(inputs.splits.eval)
        folder.given_answers.write(inputs.given)
        folder.write_notes(notes)

    progress.say(f"Diagnosis {folder.path}: {config.model.name} on {models.backend}.")
    progress.say(*first_notes(notes, f"see {folder.data_notes}"))
    # So that a wrong address, name or key costs no sampling.
    for endpoint in models.untried:
        endpoint.probe(next((one.images for one in inputs.splits.eval if one.images), ()))
    memory = _memory(config)
    lacking = {*["lessons"] * (not memory), *WITH_THE_CHECK * (not isinstance(problems.task, Inspectable))}
    conditions = tuple(name for name in config.diagnose.chosen_conditions() if name not in lacking)
    diagnosis = Stages(
        config=config,
        conditions=conditions,
        inputs=inputs,
        problems=problems,
        models=models,
        memory=memory,
        folder=folder,
        progress=progress,
    ).run()
    folder.result.write(diagnosis)
    folder.paid_replies.unlink(missing_ok=True)
    return diagnosis


def _problems(config: Config, inputs: DiagnosisInputs) -> Problems:
    if config.diagnose.run:
        run = RunFolder(config.diagnose.run)
        if config.prompts is None:
            return AnswerSettings.of(run, stored_config(run)).graded(config, inputs.splits)
    elif config.task.reasoning is None and any(one.marked for one in inputs.given):
        config = replace(config, task=replace(config.task, reasoning=True))
    return Problems.of(config, inputs.splits)


def _memory(config: Config) -> Path | None:
    if config.memory.bank:
        return bank_path(config.memory.bank)
    return RunFolder(config.diagnose.run).memory if config.diagnose.run else None


def _run_fingerprint(run: str | None) -> str | None:
    """A run that is extended delivers another model and memory."""
    if run is None:
        return None
    folder = RunFolder(run)
    return digest(folder.manifest.read()["id"], len(folder.summary.read().rounds))


def _score(diagnosis: Diagnosis) -> float:
    figures = diagnosis.overall
    if figures.curve:
        return figures.curve[-1].correct.count / figures.curve[-1].correct.total
    if (found := figures.detection) and figures.wrong and figures.right:
        return (found.wrong.flagged.count / figures.wrong + found.right.passed.count / figures.right) / 2
    return math.nan
