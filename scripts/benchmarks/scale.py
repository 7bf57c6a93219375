"""The loop's own cost at 1,000 and at 10,000 problems, with scripted models and a scripted embedder.

Run it from the checkout's root, as `python -m scripts.benchmarks.scale`: it borrows the tests' stand-ins.
"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import rft
import rft.loop.build
import rft.loop.rounds
from rft.core.process import prepare_process
from tests.memory.embedders import WordEmbedder
from tests.scripted import TOPICS, MemorisingTrainer, ScriptedPolicy, copies_nearest_case, write_rows
from tests.tiny import save_tiny_model


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(problems: int, folder: Path) -> None:
    rng, topics = random.Random(0), list(TOPICS.items())
    rows = [
        (" ".join([words, *(f"w{rng.randrange(10**6)}" for _ in range(8))]), label)
        for label, words in rng.choices(topics, k=2 * problems)
    ]
    config = {
        "task": "labels",
        "backend": "transformers",
        "run_dir": folder / "run",
        "rounds": 1,
        "model.name": save_tiny_model(folder / "model"),
        "data": {"train": write_rows(folder / "rows.csv", rows), "train_limit": problems},
        "data.validation_limit": problems // 10,
        "data.eval_limit": problems // 10,
        "reflector.max_calls": None,
    }
    with (
        patch("rft.models.generation.backends.make_policy", return_value=ScriptedPolicy(copies_nearest_case)),
        patch("rft.loop.build.make_trainer", return_value=MemorisingTrainer()),
        patch("rft.memory.embedders.text.make_embedder", return_value=WordEmbedder()),
    ):
        loaded, start = peak_megabytes(), time.perf_counter()
        summary = rft.train(config)
    seconds = time.perf_counter() - start
    print(
        f"{summary.rounds[0].problems:,} problems: {seconds:.1f} s, "
        f"peak {peak_megabytes():.0f} MB, of which imports {loaded:.0f} MB"
    )


def main() -> None:
    if len(sys.argv) > 1:
        prepare_process()
        with tempfile.TemporaryDirectory() as folder:
            measure(int(sys.argv[1]), Path(folder))
        return
    for problems in ("1000", "10000"):
        child = subprocess.run(
            [sys.executable, "-m", "scripts.benchmarks.scale", problems], capture_output=True, text=True
        )
        print(child.stderr if child.returncode else child.stdout.splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
