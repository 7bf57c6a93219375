"""`rft resume`."""

import argparse


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="rft resume", description="Finish a run from its own folder, or give it more rounds."
    )
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", help="rounds=N, or a key that only affects speed"
    )
    arguments = parser.parse_args(argv)

    from rft.api import run_config
    from rft.cli.process import prepare_process
    from rft.compose import changed_values
    from rft.manifest import stored_splits, stored_values
    from rft.run import RunFolder
    from rft.validation import to_config

    prepare_process()
    run = RunFolder(arguments.run)
    values = stored_values(run) | changed_values(arguments.overrides) | {"run_dir": str(run.path)}
    run_config(to_config(values), stored_splits(run))
    return 0
