"""`rft review`."""

import shlex
from pathlib import Path

from rft.cli.parser import Parser
from rft.core.errors import InputError
from rft.core.terminal import printable


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="rft review",
        description="Write the problems that are most worth correcting, each with an empty response.",
    )
    parser.add_argument("run", metavar="RUN", help="a run that has sampled its problems")
    parser.add_argument("--count", type=int, default=20, metavar="N", help="how many problems (default: 20)")
    parser.add_argument("--to", required=True, metavar="FILE", help="a new .csv, .xlsx or .jsonl file")
    arguments = parser.parse_args(argv)
    if arguments.count < 1:
        raise InputError("--count must be at least 1.")

    from rft.data.files.writing import writer_for
    from rft.runs.results.review import worth_confirming, worth_correcting
    from rft.runs.store.folder import RunFolder
    from rft.runs.store.manifest import stored_values

    run, path = RunFolder(arguments.run), Path(arguments.to).expanduser()
    write = writer_for(path)
    stored_values(run)
    is_made_up = any(one.made_up for one in run.split("validation"))
    if not (is_made_up or run.round(1).attempts.exists()):
        raise InputError(
            f"{run.path} has no attempts in {run.round(1).attempts.path}, so nothing to correct."
        )
    to_confirm = worth_confirming(run, arguments.count) if is_made_up else []
    if not (unsolved := to_confirm or worth_correcting(run, arguments.count)):
        solved = f"Every problem that {run.path} tried has a correct response."
        trusted = f"Nothing in {run.path} was taught on a model's word alone."
        print(printable(f"{trusted if is_made_up else solved} No file was written."))
        return 0
    rows = [
        {
            "id": one.example.id,
            "context": "\n".join(f"{turn['role']}: {turn['content']}" for turn in one.example.context),
            "images": "\n".join(one.example.images),
            "question": one.example.question,
            "options": "\n".join(one.example.options),
            "expected": one.example.answer,
            "attempt": one.attempt.response,
            "feedback": one.feedback,
        }
        for one in unsolved
    ]
    used = [name for name in rows[0] if any(row[name] for row in rows) or name == "question"]
    blank = dict.fromkeys(["confirmed"] * bool(to_confirm) + ["response"], "")
    write([{name: row[name] for name in used} | blank for row in rows])
    command = shlex.join(["rft", "train", f"from_run={run.path}", f"data.worked={path}"])
    print(printable(f"Wrote {len(rows):,} problems to {path}, the most useful first."))
    confirm = "Put yes under confirmed where the attempt is right. " * bool(to_confirm)
    print(printable(f"{confirm}Fill in response for as many as you like, then: {command}"))
    return 0
