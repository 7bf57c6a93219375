"""Sweeps in one process, with scripted models and the real Hydra and Optuna."""

import csv
import shutil
import statistics
import sys
import types
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
import yaml

from rft.cli import main
from rft.cli.sweep import run_sweep
from rft.runs.store.folder import RunFolder
from rft.runs.sweeps.plan import Job, Sweep
from rft.runs.sweeps.table import Row, sweep_rows, write_csv
from tests.models.generation.batch_service import answer
from tests.scripted import REFLECTION, MemorisingTrainer, ScriptedPolicy, topic_rows, true_label, write_rows

OPTUNA = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=0")


@pytest.fixture
def troubles():
    """What each job, by number, raises as it starts."""
    return {}


@pytest.fixture
def sweep(tmp_path, monkeypatch, tiny_model, word_embedder, troubles):
    """Job n's model is right on more of the problems than job n - 1's."""

    def make_policy(*args, log, **kwargs):
        number = int(log.parent.name)
        if number in troubles:
            raise troubles.pop(number)

        def script(request, rng):
            question = request.messages[-1]["content"]
            return true_label(question) if int(question.rpartition("ref")[2]) % 5 <= number else "No idea."

        return ScriptedPolicy(script)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rft.models.generation.backends.make_policy", make_policy)
    monkeypatch.setattr("rft.loop.build.make_trainer", lambda *args: MemorisingTrainer())
    write_rows(tmp_path / "rows.csv", topic_rows(90))
    keys = ["task=labels", "data.train=rows.csv", f"model.name={tiny_model()}", "backend=transformers"]
    keys += ["method=plain_dpo", "rounds=1", "sampling.n=1", "hydra.sweep.dir=s"]
    return lambda *overrides: main(["train", "--multirun", *keys, *overrides])


def finished(path="s"):
    return sorted(number for row in sweep_rows(path) for number in row.finished)


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_has_a_row_per_setting(sweep, capsys):
    assert sweep("dpo.beta=0.05,0.1", "seed=0,1") == 0
    low, high = read_csv("s/sweep.csv")
    assert [(row["dpo.beta"], row["jobs"], row["best on validation"]) for row in (low, high)] == [
        ("0.05", "0 1", ""),
        ("0.1", "2 3", "yes"),
    ]
    summaries = [RunFolder(f"s/{number}").summary.read() for number in (2, 3)]
    for column, scores in {
        "validation base": [one.validation["base"] for one in summaries],
        "held-out recommended": [one.eval[one.recommended] for one in summaries],
    }.items():
        mean, spread = (f(one.accuracy for one in scores) for f in (statistics.mean, statistics.stdev))
        counts = sum(one.correct for one in scores), sum(one.total for one in scores)
        assert spread > 0
        cells = [float(high[f"{column} {name}"]) for name in ("mean", "sd", "count", "total")]
        assert cells == pytest.approx([mean, spread, *counts], abs=1e-6)
    assert f"{mean:.3f} ± {spread:.3f} ({counts[0]}/{counts[1]})" in capsys.readouterr().out

    # The mark follows the validation data, whatever the held-out set says.
    for number in (0, 1):
        summary = RunFolder(f"s/{number}").summary
        record = summary.read()
        record.eval.update(dict.fromkeys(record.eval, summaries[1].eval["base"]))
        summary.write(record)
    assert [row.best for row in sweep_rows("s")] == [False, True]


def test_no_cell_of_the_csv_is_a_formula(tmp_path):
    values = ["=1+1", "@SUM(A1)", "+1", "-2+3", 'a,"b"\n=c', "é"]
    write_csv(
        [Row(setting={"key": one}, jobs=(0,), finished=(), figures={}) for one in values], tmp_path / "t"
    )
    assert [row["key"] for row in read_csv(tmp_path / "t")] == [f"'{one}" for one in values[:4]] + values[4:]


def test_failures_and_a_stop_cost_nothing_even_if_the_folder_moves(sweep, troubles, capsys):
    troubles.update({0: RuntimeError("a bug"), 2: KeyboardInterrupt()})
    assert sweep("seed=0,1,2,3", "hydra.sweep.dir=my sweep, née a=b") == 1
    assert capsys.readouterr().err.endswith("to go on: rft resume 'my sweep, née a=b'\n")
    shutil.move("my sweep, née a=b", "s")
    assert finished() == [1]
    assert not Path("s/3").exists()

    # The job that never started is measured on the same problems, though their file has changed.
    write_rows(Path("rows.csv"), topic_rows(30))
    assert main(["resume", "s"]) == 0
    assert finished() == [0, 1, 2, 3]
    assert list(RunFolder("s/3").split("eval")) == list(RunFolder("s/1").split("eval"))
    started = [line.split()[1] for line in capsys.readouterr().err.splitlines() if line.startswith("Run ")]
    assert started == ["s/3:", "s/0:", "s/2:"]


@pytest.mark.slow
def test_a_sweep_is_extended_but_never_changed(sweep, capsys):
    varied = "dpo.token_budget=64,128"
    assert sweep(varied) == 0
    plan = Path("s/sweep.json").read_text()
    for refused, message in [
        (lambda: sweep(varied, "dpo.beta=0.3"), "dpo.beta: 0.1 -> 0.3"),
        (lambda: sweep(varied, "seed=0,1"), "jobs: 2 -> 4"),
        (lambda: sweep(varied, *OPTUNA), "a new search"),
        (lambda: sweep(varied, "hydra.sweep.dir=s/0"), "holds a run"),
        (lambda: main(["resume", "s", "dpo.beta=0.3"]), "cannot change dpo.beta"),
        (lambda: main(["resume", "s", "dpo.token_budget=32"]), "compares values of dpo.token_budget"),
        (lambda: main(["resume", "s", "hydra.sweep.dir=t"]), "cannot change hydra.sweep.dir"),
    ]:
        assert refused() == 2
        assert message in capsys.readouterr().err
    with Sweep("s").locked():
        assert main(["resume", "s"]) == 2
    assert "Another process" in capsys.readouterr().err
    assert Path("s/sweep.json").read_text() == plan

    assert sweep(varied) == 0
    assert main(["resume", "s", "rounds=2"]) == 0
    assert [len(RunFolder(f"s/{number}").summary.read().rounds) for number in (0, 1)] == [2, 2]
    assert main(["resume", "s", "rounds=1"]) == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seed=0,x"], "seed"),
        (["seed=range(0,0)"], "no jobs"),
        (["dpo.beta=interval(0.1,0.2)"], "hydra/sweeper=optuna"),
        (["dpo.beta=interval(0,0.2)", *OPTUNA], "greater than 0"),
        (["memory.k=interval(0,4)", *OPTUNA], "memory.k"),
        (["hydra/launcher=joblb"], "joblb"),
        (["hydra.launcher.n_jobs=2"], "n_jobs"),
        (["experiment=quickstrt"], "Did you mean quickstart"),
        (["hydra/launcher=joblib", "dpo.processes=1,4"], "Job 1 needs 4 GPUs, and 2 are visible"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_job(sweep, monkeypatch, capsys, overrides, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "70,71")
    assert sweep(*overrides) == 2
    assert message in capsys.readouterr().err
    assert not Path("s").exists()


def test_an_experiment_file_may_hold_the_sweep(sweep):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/own.yaml").write_text(
        "# @package _global_\nhydra:\n  sweeper:\n    params:\n      dpo.beta: 0.2,0.3\n"
    )
    assert sweep("experiment=own") == 0
    assert [row.setting for row in sweep_rows("s")] == [{"dpo.beta": "0.2"}, {"dpo.beta": "0.3"}]
    assert "beta: 0.3" in RunFolder("s/1").config.read_text()


def test_optuna_maximises_validation_accuracy_past_a_failed_job(sweep, troubles):
    troubles[0] = RuntimeError("a bug")
    assert sweep("dpo.beta=tag(log,interval(0.01,1))", *OPTUNA) == 1
    assert finished() == [1, 2, 3]
    best = next(row for row in sweep_rows("s") if row.best)
    found = yaml.safe_load(Path("s/optimization_results.yaml").read_text())
    accuracies = [RunFolder(f"s/{number}").summary.read().validation["base"].accuracy for number in (1, 2, 3)]
    assert found["best_value"] == max(accuracies) > min(accuracies)
    assert list(found["best_params"].values()) == [float(best.setting["dpo.beta"])]


def test_resuming_a_search_finishes_only_the_jobs_that_had_started(sweep, troubles):
    troubles[1] = KeyboardInterrupt()
    assert sweep("dpo.beta=interval(0.01,1)", *OPTUNA) == 1
    assert finished() == [0]
    assert main(["resume", "s"]) == 0
    assert finished() == [job.number for job in Sweep("s").jobs()] == [0, 1]


@pytest.mark.slow
def test_jobs_recorded_by_many_processes_are_all_kept(tmp_path):
    batches = [[Job(number=number, setting=[], config={})] for number in reversed(range(60))]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        list(pool.map(Sweep(tmp_path).record, batches))
    assert [job.number for job in Sweep(tmp_path).jobs()] == list(range(60))


def test_a_sweep_of_diagnoses_is_resumed_as_one(tmp_path, monkeypatch):
    checked, done, stop = [], {}, [KeyboardInterrupt]

    def run_diagnosis(config):
        if config.seed and stop:
            raise stop.pop()
        done[Path(config.run_dir)] = {"detection": (config.seed + 1, 4), "correction": (0, 0)}
        return 0.5

    stand_in = types.SimpleNamespace(check_config=checked.append, run_diagnosis=run_diagnosis)
    stand_in.is_diagnosis, stand_in.resume_diagnosis = done.__contains__, None
    monkeypatch.setitem(sys.modules, "rft.diagnosis.api", stand_in)
    monkeypatch.setattr("rft.runs.diagnoses.folder.sweep_figures", done.get)
    with pytest.raises(KeyboardInterrupt):
        run_sweep(["seed=0,1", f"hydra.sweep.dir={tmp_path}"], command="diagnose")
    assert [config.seed for config in checked] == [0, 1]
    assert main(["resume", str(tmp_path)]) == 0
    (row,) = sweep_rows(tmp_path)
    assert {name: one.counts for name, one in row.figures["diagnosis"].items()} == {
        "detection": ((1, 4), (2, 4))
    }
    assert not row.best


def test_a_study_can_be_kept_in_a_database(sweep):
    assert sweep("dpo.beta=interval(0.01,1)", *OPTUNA, "hydra.sweeper.storage=sqlite:///study.db") == 0


def test_the_command_line_replaces_a_sweep_in_an_experiment_file(sweep):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/own.yaml").write_text(
        "# @package _global_\nhydra:\n  sweeper:\n    params:\n      dpo.beta: 0.2,0.3\n"
    )
    assert sweep("experiment=own", "dpo.beta=0.4,0.5") == 0
    assert [row.setting for row in sweep_rows("s")] == [{"dpo.beta": "0.4"}, {"dpo.beta": "0.5"}]


def test_jobs_that_wait_for_replies_have_not_failed(sweep, capsys):
    batch = ("method=memory_only", "reflector=batch", "reflector.name=strong", "practice.count=0")
    assert sweep(*batch, *OPTUNA, "dpo.beta=interval(0.02,0.5)") == 2
    assert "cannot wait for reflector=batch" in capsys.readouterr().err
    assert sweep(*batch, "seed=0,1") == 3
    said = capsys.readouterr().err
    assert "  s/0/batch/1.requests.jsonl\n  s/1/batch/1.requests.jsonl\n" in said
    assert "did not finish" not in said and "Traceback" not in said
    for number, status in enumerate((3, 0)):
        answer(Path(f"s/{number}/batch/1.requests.jsonl"), lambda body: REFLECTION)
        assert (main(["resume", "s"]), finished()) == (status, list(range(number + 1)))
