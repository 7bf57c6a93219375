import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(__file__).parents[2] / "scripts" / "gpu-report"
ABSENT = """
import sys
sys.modules.update(dict.fromkeys(["trl", "lancedb", "hydra", "datasets", "llguidance"]))
"""


def report(**environment):
    environment = os.environ | {"PYTHON": sys.executable} | environment
    done = subprocess.run([COMMAND, "--shapes", "tiny"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return [" ".join(line.split()[1:]) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_every_check_runs_with_a_small_shape():
    passed = {line.split()[0] for line in report() if " ok: " in line}
    assert passed >= {"tree_attention", "training", "whole_round"}


@pytest.mark.slow
def test_what_needs_an_absent_package_is_skipped_by_name(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ABSENT)
    lines = report(PYTHONPATH=str(tmp_path))
    assert any(line.startswith("tree_attention ok") for line in lines)
    assert any(line.startswith("sampling rft") for line in lines)
    assert any(
        line.startswith(("training skipped: needs trl", "training skipped: needs datasets")) for line in lines
    )
