"""Runs `rft train` unbroken, and then with a SIGKILL at a random moment in each of many stages.

    python -m tests.killer FOLDER KEY=VALUE ...

A moment is a number of Python calls into a stage, so the machine's speed does not move it. Each run is a fork
of this process, which only imports. FOLDER/kills.json says what each kill left behind.
"""

import contextlib
import importlib
import json
import os
import random
import signal
import sys
import traceback
import warnings
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

from rft.cli import main
from rft.loop import build, stages
from rft.loop import rounds as loop
from rft.loop.proposers.base import Proposer
from rft.loop.schedule import OneRetry
from rft.loop.state import Round
from rft.memory.embedders import text as embedding
from rft.models.training import (
    dpo,  # noqa: F401
    snapshots,
)
from tests.memory.embedders import WordEmbedder

MOMENTS = [
    *("1 check sample", "1 reflect sample", "1 remember sample", "1 check retry", "1 sum_up", "1 train"),
    *("1 train", "2 join", "2 pair", "2 train", "2 evaluate", "conclude"),
]


def watch_stages(calls, doomed=None, limit=0):
    """Counts each stage's calls into `calls`, or kills this process at call `limit` of the stage `doomed`."""

    def watched(function):
        def stage(owner, *args):
            round, steps = getattr(owner, "round", owner), [one for one in args if isinstance(one, Proposer)]
            name = " ".join([function.__name__, *(step.name for step in steps)])
            name = f"{round.number} {name}" if isinstance(round, Round) else name
            calls[name] = 0

            def count(*_):
                calls[name] += 1
                if name == doomed and calls[name] >= limit:
                    os.kill(os.getpid(), signal.SIGKILL)

            def start(*_):
                sys.settrace(count if doomed in (None, name) else None)

            # Training counts from its first step, so that its kills fall among the steps and snapshots.
            hook = register_optimizer_step_post_hook(start)
            if "train" not in name:
                start()
            try:
                return function(owner, *args)
            finally:
                sys.settrace(None)
                hook.remove()

        return stage

    for name in {moment.lstrip("12").split()[0] for moment in MOMENTS}:
        owner = {"conclude": loop, "sum_up": OneRetry}.get(name, stages)
        setattr(owner, name, watched(getattr(owner, name)))


def train_in_fork(run, overrides, *doom):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status, calls = 1, {}
    try:
        watch_stages(calls, *doom)
        status = main(["train", *overrides, f"run_dir={run}"])
        run.with_suffix(".json").write_text(json.dumps({"calls": calls, "modules": list(sys.modules)}))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def kill_and_resume(folder, overrides):
    warnings.filterwarnings("ignore", "lancedb fork support")
    embedding.make_embedder = lambda config: WordEmbedder()
    build.PROBLEMS_PER_PART["transformers"] = 3
    snapshots.SECONDS_BETWEEN = 0
    # Import here whatever a run imports as it goes, or most moments would fall inside those imports.
    assert train_in_fork(folder / "rehearsal", [*overrides, "rounds=1"], "no stage") == 0
    for module in json.loads((folder / "rehearsal.json").read_text())["modules"]:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    assert train_in_fork(folder / "unbroken", overrides) == 0
    calls = json.loads((folder / "unbroken.json").read_text())["calls"]
    run, rng, kills = folder / "killed", random.Random(0), []
    for moment in MOMENTS:
        # Training is killed early enough to leave steps for the next kill.
        share = rng.uniform(0.15, 0.45) if "train" in moment else rng.uniform(0.1, 0.9)
        status = train_in_fork(run, overrides, moment, share * calls[moment])
        left = sorted(path.relative_to(run).as_posix() for path in run.rglob("*"))
        kills.append({"moment": moment, "status": status, "left": left})
    (folder / "kills.json").write_text(json.dumps(kills))
    return train_in_fork(run, overrides)


if __name__ == "__main__":
    sys.exit(kill_and_resume(Path(sys.argv[1]), sys.argv[2:]))
