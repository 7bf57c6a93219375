"""`rft eval`."""

import argparse
import re
from pathlib import Path

from rft.cli.parser import Parser
from rft.core.terminal import first_notes, show

_KEYS = """  rft eval outputs/banking data.eval=last_month.csv         what transfers
  rft eval outputs/banking task=math data.eval=sums.jsonl   what was forgotten

keys:
  data.eval=FILE  data.eval_limit=N  data.question_key=...  the problems; by default the run's held-out set
  task=NAME  task.instruction=...  sampling.max_tokens=N    how to ask and grade; by default as the run did
  backend=...  backend.*  model.device  model.dtype  model.max_images"""


def main(argv: list[str]) -> None:
    parser = Parser(
        prog="rft eval",
        description="Measure a finished run's arms on other data or another task. Run it again to resume.",
        epilog=_KEYS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("run", metavar="RUN", help="its folder")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*")
    parser.add_argument("--name", help="the results go to RUN/evals/NAME; by default named after the data")
    parser.add_trust_flag()
    arguments = parser.parse_intermixed_args(argv)

    from rft.core.disk.storage import explain_storage_errors
    from rft.core.progress import Progress
    from rft.loop.transfer.elsewhere import check_changes, context_elsewhere
    from rft.loop.transfer.measuring import (
        measure_transfer,
        measurement_fingerprint,
        other_folder,
        table_lines,
    )
    from rft.report import closing_line
    from rft.runs.config.compose import changed_values
    from rft.runs.results.changes import change_lines, since_the_run
    from rft.runs.store.answer_settings import finished_summary, stored_config
    from rft.runs.store.damage import FOR_MEASURING
    from rft.runs.store.folder import RunFolder

    run, progress = RunFolder(arguments.run), Progress()
    stored = stored_config(run, FOR_MEASURING)
    summary = finished_summary(run)
    changes = changed_values(arguments.overrides)
    check_changes(changes)
    with (
        explain_storage_errors(run.path, "give the same command again."),
        context_elsewhere(run, stored, changes, progress) as (context, notes),
    ):
        examples = context.problems.splits.eval
        stem = re.sub(r"\W+", "-", Path(str(changes.get("data.eval", "held-out"))).stem)[:60]
        name = arguments.name or f"{stem}-{measurement_fingerprint(context, examples)[:6]}".lstrip("-")
        folder = other_folder(run, name)
        progress.say(*first_notes(notes, f"see {folder.data_notes}"))
        result = measure_transfer(context, summary, name, examples, notes)
    # Under another grader, a changed verdict would say nothing about the memory.
    since = [] if any(key.startswith("task.") for key in changes) else since_the_run(run, folder)
    show(*table_lines(result, folder), *change_lines(since))
    show(f"\nThe answers and summary.json are in {folder.path}", *([closing_line(run.path)] if since else ()))
