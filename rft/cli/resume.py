"""`rft resume`."""

import argparse

from rft.errors import InputError


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="rft resume", description="Finish a run or a sweep, or give it more rounds."
    )
    parser.add_argument("run", metavar="RUN_OR_SWEEP", help="its folder")
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", help="rounds=N, or a key that only affects speed"
    )
    arguments = parser.parse_args(argv)

    from rft.api import run_config
    from rft.cli.process import prepare_process
    from rft.compose import changed_values
    from rft.manifest import may_change, stored_splits, stored_values
    from rft.run import RunFolder, SweepFolder
    from rft.sweep import resume_sweep
    from rft.validation import to_config

    prepare_process()
    run, sweep = RunFolder(arguments.run), SweepFolder(arguments.run)
    changes = changed_values(arguments.overrides)
    for key in changes:
        # A run checks its own settings, but it keeps its data, and a sweep has jobs that never started.
        if not may_change(key) and (sweep.plan.exists() or key.startswith(("data.", "run_dir"))):
            raise InputError(f"Resuming cannot change {key}. Start afresh with `rft train`.")
    if sweep.plan.exists():
        return resume_sweep(sweep, changes)
    run_config(to_config(stored_values(run), changes, {"run_dir": str(run.path)}), stored_splits(run))
    return 0
