"""Sweeps as whole processes, with a tiny real model, and two GPUs that do not exist."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rft.runs.store.folder import RunFolder
from rft.runs.sweeps.table import sweep_rows
from tests.scripted import topic_rows, write_rows

pytestmark = pytest.mark.slow

# It notes its job's GPUs, and holds the job up while two files match the pattern in `hold`.
GRADER = """
import os, pathlib, time

def grade(response, answer):
    pathlib.Path(f"gpus-{os.environ['CUDA_VISIBLE_DEVICES']}").touch()
    hold = pathlib.Path("hold")
    try:
        while len(list(pathlib.Path().glob(hold.read_text()))) >= 2:
            pathlib.Path("held").touch()
            time.sleep(0.05)
    except FileNotFoundError:
        pass
    return len(response) % 2 == 0
"""
# Stand-ins for the commands that submitit calls. They run one job here, and again if it asks to be requeued.
SLURM = {
    "sbatch": """export SLURM_JOB_ID=7
touch queued
(while rm queued; do bash "$1"; done) >> slurm.log 2>&1 &
echo Submitted batch job 7""",
    "srun": 'while [ "$1" != "$PYTHON" ]; do shift; done; exec "$@"',
    "scontrol": '[ "$*" = "requeue 7" ] && touch queued',
    "sacct": "echo 'JobID|State|NodeList'; echo '7|RUNNING|here'",
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts `rft` in a process group of its own, which ends with the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "70,71")
    started = []

    def rft(*arguments):
        with Path("output").open("a") as output:
            command = [sys.executable, "-m", "rft", *arguments]
            started.append(
                psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
            )
        return started[-1]

    yield rft
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def sweep(start, tiny_model):
    Path("grader.py").write_text(GRADER)
    keys = ["task=custom", "task.function=grader.py:grade", "task.timeout=600", "sampling.max_tokens=16"]
    keys += [f"data.train={write_rows(Path('rows.csv'), topic_rows(12))}", f"model.name={tiny_model()}"]
    keys += ["backend=transformers", "model.dtype=float32", "method=plain_dpo", "rounds=1", "sampling.n=2"]
    keys += ["pairs.truncated=false"]
    return lambda *overrides: start("train", "--multirun", *keys, "hydra.sweep.dir=s", *overrides)


def output():
    return Path("output").read_text()


def wait_for(condition, process=None):
    deadline = time.monotonic() + 400
    while not (found := condition()):
        assert time.monotonic() < deadline and (process is None or process.poll() is None), output()
        time.sleep(0.05)
    return found


def running(process, module):
    """Its descendants that are `python -m module`."""
    found = []
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] * (module in child.cmdline())
    return found


def test_a_sweep_killed_half_way_is_finished_by_resume(sweep, start):
    Path("hold").write_text("s/*/summary.json")
    process = sweep("dpo.beta=0.05,0.1", "seed=0,1", "hydra/launcher=submitit_local")
    wait_for(Path("held").exists, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    done = {path: path.stat().st_mtime_ns for path in Path("s").glob("*/summary.json")}
    assert 2 <= len(done) < 4

    Path("hold").unlink()
    assert start("resume", "s").wait() == 0, output()
    assert [row.finished for row in sweep_rows("s")] == [(0, 1), (2, 3)]
    assert all(RunFolder(f"s/{number}").adapter.exists() for number in range(4))
    assert {path: path.stat().st_mtime_ns for path in done} == done
    assert Path("s/sweep.csv").exists()
    seen = sorted(path.name for path in Path().glob("gpus-*"))
    assert seen == ["gpus-70", "gpus-71"]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_crash_costs_one_job_and_sigterm_stops_them_all(sweep, launcher):
    process = sweep("seed=0,1,2,3", f"hydra/launcher={launcher}")

    def two_jobs(without=None):
        jobs = [job for job in running(process, "rft.cli.sweep") if job != without]
        return jobs if len(jobs) == 2 else None

    crashed, spared = wait_for(two_jobs, process)
    crashed.kill()
    jobs = wait_for(lambda: two_jobs(without=crashed), process)
    assert spared in jobs
    assert sorted(job.environ()["CUDA_VISIBLE_DEVICES"] for job in jobs) == ["70", "71"]

    process.terminate()
    assert process.wait() == 1
    assert "to go on: rft resume s\n" in output()
    for job in jobs:
        with contextlib.suppress(psutil.NoSuchProcess):
            wait_for(lambda job=job: job.status() == psutil.STATUS_ZOMBIE)
    assert not list(Path("s").glob("*/summary.json"))


def test_a_job_that_slurm_requeues_goes_on_where_it_stopped(sweep, tmp_path, monkeypatch):
    Path("bin").mkdir()
    for name, script in SLURM.items():
        Path("bin", name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHON", sys.executable)
    Path("hold").write_text("s/0/rounds/001/*.jsonl")
    process = sweep("hydra/launcher=submitit_slurm")
    wait_for(Path("held").exists, process)
    attempts = RunFolder("s/0").round(1).attempts.path
    sampled = attempts.stat().st_mtime_ns

    # The stand-in's job has left the family tree, but not the process group.
    (job,) = (
        one
        for one in psutil.process_iter(["cmdline", "cwd"])
        if one.info["cwd"] == str(tmp_path) and "submitit.core._submit" in (one.info["cmdline"] or ())
    )
    job.send_signal(signal.SIGTERM)
    wait_for(lambda: "Bypassing signal SIGTERM" in Path("slurm.log").read_text(), process)
    job.send_signal(signal.SIGUSR2)
    wait_for(lambda: not job.is_running(), process)
    Path("hold").unlink()
    assert process.wait() == 0, output()
    assert Path("slurm.log").read_text().count("Run s/0") == 2
    assert attempts.stat().st_mtime_ns == sampled
    assert "#SBATCH --gpus-per-node=1" in next(Path("s/.submitit").rglob("*submission.sh")).read_text()
