"""Running the loop from Python. The command line is a thin layer on this."""

import heapq
from dataclasses import replace

from rft.core.config.schema import Config
from rft.core.disk.storage import explain_storage_errors
from rft.core.errors import ServerError
from rft.core.meanings import meaning_of
from rft.core.progress import Progress, quieten_libraries
from rft.core.results import RunSummary
from rft.core.terminal import show
from rft.core.types import Lesson
from rft.data.splits import Splits
from rft.memory.practice import is_practice
from rft.report import closing_line
from rft.runs.config.checks import refuse_idle_keys
from rft.runs.config.compose import ConfigSource, load_config
from rft.runs.results.display import summary_lines
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan
from rft.runs.store.trust import named_code, note_as_run

_LESSONS_SHOWN = 3


def train(config: ConfigSource = None) -> RunSummary:
    """Run the loop, or go on with the run in `run_dir`, and return its summary.

    `config` is a list of overrides as on the command line, `["task=labels", "data.train=rows.csv"]`, or a
    mapping with nested or dotted keys. Without it, the quickstart runs. Bad input raises `InputError`.
    With `reflector=batch` it raises `WaitingForReplies`; call it again once they are there.
    """
    quieten_libraries()
    return run_config(load_config(config))


def run_config(config: Config, stored: Splits | None = None) -> RunSummary:
    from rft.loop.build import build_context
    from rft.loop.inheritance import with_inherited_settings
    from rft.loop.rounds import run_loop

    config = with_inherited_settings(config)
    run, progress = RunFolder(config.run_dir), Progress()
    if not run.has_begun():
        refuse_idle_keys(config)
    note_as_run(named_code(config))
    resume = run.resume_command
    try:
        with (
            explain_storage_errors(run.path, f"the same command again, or {resume}"),
            build_context(replace(config, run_dir=str(run.path)), progress, stored) as context,
        ):
            summary = replace(run_loop(context), run_dir=str(run.path))
            with context.memory.indexed() as index:
                lessons = [one for one in index.lessons if one.status == "active" and not is_practice(one)]
    except (KeyboardInterrupt, ServerError):
        if run.config.exists():
            progress.say(f"Stopped. Finished work is kept; to go on: {resume}")
        raise
    best = heapq.nlargest(_LESSONS_SHOWN, lessons, key=_worth_showing)
    some = [one for one in best if one.lesson] or best[:1]
    if (shown := stored_plan(run).presentation) and not shown.written:
        # Their credit was earned by their cases, since the model never saw these words.
        some = [replace(one, uses=0) if one.lesson and one.response else one for one in some]
    show(*summary_lines(summary, run.path, some), f"  {closing_line(run.path)}")
    return summary


def _worth_showing(lesson: Lesson) -> tuple[bool, bool, int, bool]:
    is_verified = meaning_of(lesson.lesson) is not None
    return is_verified, bool(lesson.lesson), lesson.helpful - lesson.harmful, bool(lesson.wrong_answer)
