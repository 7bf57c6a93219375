"""Each subcommand of `rft` is a module with `main(argv)`, imported when it runs."""

import importlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rft.cli.parser import TRUST_FLAG
from rft.core.errors import InputError, ServerError, WaitingForReplies, nearest
from rft.core.process import TRUST_VARIABLE
from rft.core.terminal import printable

COMMANDS = {
    "train": "[KEY=VALUE ...] [--multirun]  run the loop; with no arguments, the quickstart",
    "check": "[KEY=VALUE ...]               dry run: config, data, grader, one prompt, planned work",
    "resume": "RUN_OR_SWEEP [rounds=N]       finish or extend",
    "eval": "RUN [KEY=VALUE ...]           a run's arms on other data",
    "report": "RUN_OR_SWEEP                  write report.html there",
    "review": "RUN --count N --to FILE       the problems most worth correcting",
    "chat": "RUN                           talk to the result, with its memory",
    "serve": "RUN [--host H] [--port P]     OpenAI's API with the memory, feedback, and a page",
    "export": "RUN --as KIND --to PATH       the model, or training data",
    "diagnose": "[KEY=VALUE ...] [--multirun]  can a model find and fix its own mistakes?",
    "reflect": "--model_name_or_path ...      the Reflection Agent",
    "grade": "FILE --task NAME              grade a file of responses",
    "memory": "ACTION STORE ...              read and edit a memory",
}
_RUN_A_FOLDERS_CODE = ("train", "check", "resume", "eval", "export", "diagnose", "serve")
_WITHOUT_MODELS = ("review", "check", "report", "grade", "memory")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 the user's input is wrong, 3 waiting for replies, 1 anything else."""
    command, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print("rft: reflection fine-tuning. A model learns from its own mistakes.\n")
        print("\n".join(f"  rft {name:<9}{usage}" for name, usage in COMMANDS.items()))
        print("\nEach command has its own --help.")
        return 0
    if command == "--version":
        from importlib.metadata import version

        print(f"rft {version('rft')}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the text may be in a script that the locale lacks
    try:
        if command not in COMMANDS:
            raise InputError(f"There is no command {command!r}. Did you mean {nearest(command, COMMANDS)}?")
        module = importlib.import_module(f"rft.cli.{command}")
        if hasattr(module, "USAGE") and {"-h", "--help"} & set(arguments):
            print(module.USAGE)
            return 0
        if command not in _WITHOUT_MODELS:
            from rft.core.process import prepare_process

            prepare_process()
        if command in _RUN_A_FOLDERS_CODE and TRUST_FLAG in arguments:
            with _trusting():
                return module.main([one for one in arguments if one != TRUST_FLAG]) or 0
        return module.main(arguments) or 0
    except (InputError, ServerError) as error:
        print(f"rft: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except WaitingForReplies as waiting:
        print(printable(str(waiting)), file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 1
    except BrokenPipeError:
        # The reader of a pipe, such as `head`, has seen enough; keep the exit's flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


@contextmanager
def _trusting() -> Iterator[None]:
    """Through the environment, which a sweep's jobs inherit."""
    before = os.environ.get(TRUST_VARIABLE, "")
    os.environ[TRUST_VARIABLE] = "1"
    try:
        yield
    finally:
        os.environ[TRUST_VARIABLE] = before
