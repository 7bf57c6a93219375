"""A run's page, from whatever its folder holds so far."""

import itertools
import shlex
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rft.core.config.methods import DEFAULT_METHOD, METHODS
from rft.core.errors import InputError
from rft.core.results import Accuracy, RunSummary, Slice
from rft.core.types import Attempt
from rft.memory.overview.browsing import count_kinds
from rft.models.checkpoint import CheckpointFolder
from rft.report import curves, findings
from rft.report.page import write_page
from rft.report.privacy import Privacy, shown_settings
from rft.report.run import weaknesses
from rft.report.run.accepted import doubted, least_like_reference
from rft.report.run.lessons import lesson_rows, read_memory, shown_cases
from rft.report.run.phrases import outcomes_by_lesson
from rft.report.run.problems import MOST_PER_LIST, changed_problems, effects_by_lesson
from rft.report.run.thumbnails import Thumbnails
from rft.report.wording import WHY_DROPPED
from rft.runs.results import changes
from rft.runs.results.confidence import LEVEL, calibration_of
from rft.runs.store import migrate
from rft.runs.store.damage import FOR_A_REPORT, refuse_damage
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import read_manifest, stored_plan, stored_values

_MOST_ROWS = 20
_PRECISIONS = (0.8, 0.9, 0.95)


def write_run_page(run: RunFolder) -> Path:
    _refuse_other_eval(run)
    config = stored_values(run) if run.config.exists() or run.rounds_begun() else {}
    refuse_damage(run, FOR_A_REPORT)
    summary = migrate.summary(stored) if (stored := run.summary.get()) else None
    folders = {number: run.round(number) for number in range(run.rounds_begun() + 1)}
    results = [result for files in folders.values() if (result := files.result.get())]
    rounds = [result for result in results if result.round]
    logs = {n: log for n, files in folders.items() if (log := CheckpointFolder(files.checkpoint).log.get())}

    examples = list(run.split("eval")) if summary else []
    answers = {arm: list(run.arm(arm)) for arm in summary.eval} if summary else {}
    # A run that is being extended removes some, perhaps just after its summary was read.
    answers = {arm: own for arm, own in answers.items() if own and len(own) == len(examples)}

    memory, failures, thumbnails = read_memory(run), weaknesses.read_failures(run), Thumbnails()
    privacy, method = Privacy(config), METHODS[config.get("method", DEFAULT_METHOD)]
    made, featured = findings.Made.of(results), findings.featured(summary) if summary else None
    central_images = [thumbnails.places(cluster.central.images) for cluster in memory.clusters]
    data = changed_problems(examples, answers, featured, thumbnails, privacy)
    used = (id for one in data["problems"].values() for arm in one["arms"].values() for id in arm["lessons"])
    presentation = stored_plan(run, with_limits=False).presentation if config else None
    data["shown"] = shown_cases(memory, used, presentation, thumbnails) if presentation else {}
    effects = effects_by_lesson(run, examples, answers, memory.as_measured)
    outcomes = outcomes_by_lesson(examples, answers, featured, memory.as_measured)
    data["lessons"] = lesson_rows(memory, effects, outcomes, thumbnails)
    nearest = {} if method.retrieves_at_random else answers
    clusters = zip(
        memory.clusters, weaknesses.by_cluster(failures, memory, nearest), central_images, itertools.count(1)
    )
    notes = run.data_notes.read_text("utf-8", "replace").splitlines() if run.data_notes.exists() else []

    return write_page(
        run.report,
        "run",
        data=data | {"images": thumbnails.urls},
        conclusion=(
            findings.finished(summary, answers, made, method)
            if summary
            else findings.unfinished(rounds, config.get("rounds"))
        ),
        made=made,
        why_dropped=WHY_DROPPED,
        is_blind=method.practises_blind,
        featured=featured,
        trained_by=findings.trained_by(summary) if summary else "",
        verdicts={arm: Counter(one.grade.verdict for one in own) for arm, own in answers.items()},
        privacy=privacy,
        settings=shown_settings(config, "diagnose."),
        manifest=read_manifest(run),
        summary=summary,
        other_sets=_other_sets(run, summary) if summary else {},
        weakest_slices=_weakest_slices(summary) if summary else {},
        rounds=rounds,
        results=results,
        validation_chart=curves.validation_chart(results),
        solved_chart=curves.solved_chart(
            {"this run": curves.solved_curve(rounds), "no cases": curves.unaided_curve(rounds)}
        ),
        precision_chart=curves.precision_chart(answers),
        precisions=_precisions(run, summary, answers) if summary else {},
        level=LEVEL,
        logs=logs,
        training_charts=curves.training_charts(logs),
        diverged_steps=curves.diverged_steps(logs),
        failures=failures,
        error_types=weaknesses.by_error_type(failures, rounds),
        clusters=sorted(clusters, key=lambda row: row[1].remaining, reverse=True),
        mislabelled=list(itertools.islice(run.mislabelled, _MOST_ROWS)) if summary else [],
        accepted=least_like_reference(run),
        doubted=doubted(run),
        since=changes.latest(run) if summary else [],
        memory=memory,
        kinds=count_kinds(memory.lessons),
        presentation=presentation,
        images_left_out=thumbnails.left_out,
        most_per_list=MOST_PER_LIST,
        most_rows=_MOST_ROWS,
        seconds=summary.seconds if summary else run.seconds.get() or {},
        notes=list(map(privacy.message, notes)),
    )


def _refuse_other_eval(folder: RunFolder) -> None:
    path = folder.path.resolve()
    run = RunFolder(path.parent.parent)
    if run.manifest.exists() and run.other_eval(path.name).path == path:
        raise InputError(
            f"{folder.path} is part of a run, whose report shows it: rft report {shlex.quote(str(run.path))}"
        )


def _other_sets(run: RunFolder, summary: RunSummary) -> dict[str, dict[str, Accuracy]]:
    """With what `rft eval` measured, unless the run has delivered another model or memory since."""
    found = dict(summary.other_sets)
    for path in sorted(run.other_eval("").path.glob("*")):
        other = None if path.name in found else run.other_eval(path.name).summary.get()
        if other and (other.best_round, other.lessons) == (summary.best_round, summary.lessons):
            found[path.name] = other.eval
    return found


def _precisions(
    run: RunFolder, summary: RunSummary, answers: dict[str, list[Attempt]]
) -> dict[float, list[bool] | None]:
    """Whether each held-out answer that the recommended arm would give is right; None where it refuses."""
    arm, evidence = summary.recommended or "", run.calibration.get()
    if arm not in answers or not (calibration := evidence and calibration_of(evidence, arm)):
        return {}
    given: dict[float, list[bool] | None] = dict.fromkeys(_PRECISIONS)
    for precision in _PRECISIONS:
        with suppress(InputError):
            least = calibration.threshold(precision)
            served = (one for one in answers[arm] if one.check != "failed" and (one.confidence or 0) >= least)
            given[precision] = [one.grade.correct for one in served]
    return given


def _weakest_slices(summary: RunSummary) -> dict[str, list[tuple[str, Slice]]]:
    def accuracy(named: tuple[str, Slice]) -> float:
        return named[1].correct.get(summary.recommended or "", 0) / named[1].total

    kinds = {"label": summary.by_label, "group": summary.by_group}
    return {kind: sorted(slices.items(), key=accuracy) for kind, slices in kinds.items()}
