"""`rft report`."""

from rft.cli.parser import Parser
from rft.core.terminal import show


def main(argv: list[str]) -> None:
    parser = Parser(
        prog="rft report",
        description="Write report.html, one page that needs no network, into a folder of results.",
    )
    parser.add_argument(
        "folder", metavar="RUN_OR_SWEEP", help="a run, a sweep or a diagnosis; it may still be running"
    )
    arguments = parser.parse_args(argv)

    from rft.report import write_report
    from rft.runs.store.damage import refuse_damaged_memory
    from rft.runs.store.folder import RunFolder

    show(str(write_report(arguments.folder)))
    # After the page, whose other figures hold without it.
    refuse_damaged_memory(RunFolder(arguments.folder))
