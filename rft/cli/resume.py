"""`rft resume`."""

from typing import Any

from rft.cli.parser import Parser
from rft.core.errors import InputError


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="rft resume", description="Finish a run, a diagnosis or a sweep, or give runs more rounds."
    )
    parser.add_argument("run", metavar="RUN_OR_SWEEP", help="its folder")
    parser.add_argument(
        "overrides",
        metavar="KEY=VALUE",
        nargs="*",
        help="rounds=N, or a key that only affects speed; for a sweep, also hydra/launcher=NAME",
    )
    parser.add_trust_flag()
    arguments = parser.parse_args(argv)

    from rft.runs.sweeps.plan import Sweep

    if Sweep(arguments.run).plan.exists():
        return _resume_sweep(arguments.run, arguments.overrides)
    _resume_one(arguments.run, arguments.overrides)
    return 0


def _resume_sweep(path: str, overrides: list[str]) -> int:
    from rft.cli.sweep import resume_sweep
    from rft.cli.sweep.launching import is_hydras

    # Jobs that never started have no settings of their own to check a change against.
    changes = _changes([one for one in overrides if not is_hydras(one)], refused=("",))
    return resume_sweep(path, changes, [one for one in overrides if is_hydras(one)])


def _resume_one(path: str, overrides: list[str]) -> None:
    from rft.diagnosis.api import is_diagnosis, resume_diagnosis
    from rft.loop.api import run_config
    from rft.runs.config.checks import to_config
    from rft.runs.store.damage import ROWS, refuse_damage
    from rft.runs.store.folder import RunFolder
    from rft.runs.store.manifest import stored_splits, stored_values
    from rft.runs.store.trust import refuse_strange_code

    run = RunFolder(path)
    # A run checks its other settings itself.
    changes = _changes(overrides, refused=("data.", "run_dir"))
    if is_diagnosis(run.path):
        resume_diagnosis(run.path, changes)
    else:
        config = to_config(stored_values(run), changes, {"run_dir": str(run.path)})
        refuse_damage(run, ROWS)
        refuse_strange_code(run, config, changes)
        run_config(config, stored_splits(run))


def _changes(overrides: list[str], refused: tuple[str, ...]) -> dict[str, Any]:
    """Keys that start with one of `refused` must be among those that only affect speed."""
    if not overrides:
        return {}
    from rft.runs.config.compose import changed_values
    from rft.runs.store.manifest import may_change

    changes = changed_values(overrides)
    for key in changes:
        if key.startswith(refused) and not may_change(key):
            raise InputError(f"Resuming cannot change {key}. Start afresh with `rft train`.")
    return changes
