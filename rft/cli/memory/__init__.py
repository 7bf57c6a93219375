"""`rft memory`: the arguments. The actions are imported after parsing, so that --help loads no LanceDB."""

import argparse
from collections.abc import Sequence
from typing import get_args

from rft.cli.parser import Parser
from rft.core.errors import InputError
from rft.core.types import LessonStatus


def main(argv: Sequence[str]) -> None:
    arguments = _parser().parse_args(argv or ["--help"])
    from rft.cli.memory import actions as memory_actions

    try:
        getattr(memory_actions, f"do_{arguments.action}")(arguments)
    except InputError:
        # A run's inventory can tell which of the store's files is at fault.
        from rft.runs.store.damage import refuse_damaged_memory
        from rft.runs.store.folder import RunFolder

        if (run := RunFolder(arguments.store)).inventory.exists():
            refuse_damaged_memory(run)
        raise


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="rft memory", description="Read and edit a memory of lessons.")
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary)
        command.add_argument("store", metavar="STORE", help="a run folder, or a bank's name or path")
        command.add_argument("--json", action="store_true", help="print JSON, for scripts")
        return command

    command = action("list", "list written lessons, then plain cases, then practice; in JSON, oldest first")
    command.add_argument("--kind", choices=("written", "case", "practice"), help="only entries of this kind")
    _add_filters(command)
    command.add_argument("--limit", type=_count, help="0 for all (default: 50 in a table, all in JSON)")

    command = action("search", "find the lessons that a question would retrieve, and say why")
    command.add_argument("text", metavar="QUESTION")
    _add_images(command)
    command.add_argument("-k", "--k", type=_count, default=5, help="how many (default: 5)")

    command = action("show", "trace a lesson to its mistakes, its practice, and where it helped and harmed")
    command.add_argument("id", metavar="ID", help="a lesson's id, or its first characters")

    _add_filters(action("stats", "show the model's weaknesses, by error type and by cluster"))

    command = action("add", "add a lesson of your own, making the store if there is none")
    _add_texts(command, required=True)
    _add_images(command)
    command.add_argument("--pin", action="store_true", help="always retrieve it first, and never retire it")
    _add_embedder(command)

    command = action("edit", "change a lesson; its history keeps the old text")
    command.add_argument("id", metavar="ID", help="a lesson's id, or its first characters")
    _add_texts(command, required=False)
    command.add_argument("--pin", action=argparse.BooleanOptionalAction, help="pin or unpin it")

    for name, summary in {
        "delete": "hide lessons; restore brings them back",
        "restore": "make deleted or retired lessons active again",
        "purge": "erase lessons and their practice for good, from the store and its run's files",
    }.items():
        action(name, summary).add_argument("ids", metavar="ID", nargs="+")

    command = action("save", "publish the memory as a bank, for memory.bank=NAME")
    command.add_argument("name", metavar="NAME", help="a name under ./memory, or a path")

    command = action("export", "write every lesson, with its history, to a file")
    command.add_argument("file", metavar="FILE", help="JSON Lines; or, named *.csv, a spreadsheet")

    command = action("import", "add the lessons of a file, making the store if there is none")
    command.add_argument("file", metavar="FILE", help="JSON Lines; a row needs only lesson and question")
    _add_embedder(command)

    command = action("reembed", "switch the store to another embedder")
    command.add_argument("--embedder", help="a sentence-transformers Hub id or folder")
    command.add_argument("--image-embedder", help="an image encoder's Hub id or folder")
    return parser


def _add_filters(command: argparse.ArgumentParser) -> None:
    command.add_argument("--round", type=_count, help="only lessons first stored in this round")
    command.add_argument("--error-type", help="only lessons of this error type")
    command.add_argument("--status", choices=get_args(LessonStatus), help="default: active and retired")


def _add_texts(command: argparse.ArgumentParser, required: bool) -> None:
    command.add_argument("--lesson", required=required, help="the advice")
    command.add_argument("--question", required=required, help="a question that it applies to")
    command.add_argument("--answer", help="that question's correct final answer")
    command.add_argument("--response", help="a whole correct response")
    command.add_argument("--error-type", help="the kind of mistake that it prevents")


def _add_images(command: argparse.ArgumentParser) -> None:
    summary = "an image of the question; repeat it for several, in order"
    command.add_argument("--image", action="append", default=[], metavar="FILE", help=summary)


def _add_embedder(command: argparse.ArgumentParser) -> None:
    command.add_argument("--embedder", help="a new store's sentence-transformers model (default: MiniLM)")
    command.add_argument("--image-embedder", help="the encoder for a store's first images (default: DINOv2)")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
