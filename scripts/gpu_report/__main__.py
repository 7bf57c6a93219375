"""Checks and times rft on this machine's GPU, with random weights in the shapes of real models."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from rft.core.progress import noise_to, quieten_libraries
from scripts.gpu_report import checks
from scripts.gpu_report.models import SHAPES, Bench

_SECONDS = 540


def outcome(check: checks.Check, bench: Bench) -> Iterator[str]:
    try:
        yield from check(bench)
    except ModuleNotFoundError as error:
        yield f"skipped: needs {str(error.name).partition('.')[0]}"
    except torch.OutOfMemoryError:
        yield "skipped: out of memory"
    except Exception as error:  # one failure must not cost the rest of the report
        yield f"FAILED: {type(error).__name__}: {str(error)[:300]}"


def main() -> int:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in SHAPES if (name != "tiny") == on_gpu]
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=usual)
    names, began, failed = parser.parse_args().shapes, time.monotonic(), False
    quieten_libraries()
    print(f"{torch.cuda.get_device_name() if on_gpu else 'No GPU: the CPU'}, torch {torch.__version__}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, noise_to(None):
            bench = Bench(name, Path(folder))
            for check in (*checks.EVERY_SHAPE, *(checks.FIRST_SHAPE if name == names[0] else ())):
                is_late = time.monotonic() - began > _SECONDS
                for line in ["skipped: out of time"] if is_late else outcome(check, bench):
                    print(f"{name:<6}{check.__name__:<20}{line}", flush=True)
                    failed |= line.startswith("FAILED")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
