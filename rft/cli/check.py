"""`rft check`: what a run would do, without loading any weights."""

USAGE = """usage: rft check [KEY=VALUE ...]

A dry run of `rft train` with the same keys: the columns taken, the counts, one rendered prompt,
prompts that are too long, correct answers that the grader refuses, and the work planned."""


def main(argv: list[str]) -> None:
    from rft.core.progress import quieten_libraries
    from rft.core.terminal import show
    from rft.loop.dry_run import dry_run
    from rft.runs.config.compose import load_config

    quieten_libraries()
    for line in dry_run(load_config(argv)):
        show(line)
