import pytest

from rft.cli import main
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_values
from tests.loop import ladder
from tests.scripted import MemorisingTrainer, ScriptedPolicy, copies_nearest_case, topic_rows, write_rows


class Recording(MemorisingTrainer):
    def __init__(self):
        super().__init__()
        self.whole = []

    def train(self, job):
        self.whole.append(job)
        super().train(job)


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "conf" / "experiment").mkdir(parents=True)
        (tmp_path / "conf" / "experiment" / "mine.yaml").write_text(f"# @package _global_\n{text}\n")
        monkeypatch.chdir(tmp_path)
        return "mine"

    return write


@pytest.mark.parametrize(
    ("text", "rounds", "temperature"),
    [("seed: 0", 1, 1.2), ("rounds: 2\nsampling: {temperature: 0.8}", 2, 0.8)],
)
def test_an_experiments_usual_values_are_honoured(scripted_run, experiment, text, rounds, temperature):
    policy = ScriptedPolicy(copies_nearest_case)
    summary = scripted_run(policy, experiment=experiment(text), method="cases_only")
    assert len(summary.rounds) == rounds
    assert {request.temperature for request in policy.requests} == {0, temperature}
    assert RunFolder(summary.run_dir).plan.read().temperature == temperature


@pytest.mark.parametrize(("text", "epochs"), [("seed: 0", 6), ("dpo: {epochs: 1}", 1)])
def test_an_experiments_one_epoch_is_honoured_after_waves(scripted_run, experiment, tmp_path, text, epochs):
    trainer = Recording()
    scripted_run(ladder.climber(), trainer, experiment=experiment(text), **ladder.settings(tmp_path, 3, 2))
    assert [job.epochs for job in trainer.whole] == [epochs]


def test_an_experiments_default_value_is_not_replaced_by_an_earlier_runs(scripted_run, experiment, tmp_path):
    first = scripted_run(method="plain_dpo", rounds=1, sampling__n=2, sampling__top_p=0.9).run_dir
    later = RunFolder(tmp_path / "later")
    settings = {"from_run": first, "run_dir": later.path, "data.train": None, "method": "plain_dpo"}
    scripted_run(experiment=experiment("sampling: {n: 4}"), **settings)
    assert [stored_values(later)[f"sampling.{key}"] for key in ("n", "top_p")] == [4, 0.9]


@pytest.mark.parametrize(
    "settings", [{"task": "labels"}, {"task": "exact"}, {"warmup.epochs": 8, "warmup.learning_rate": 3e-4}]
)
def test_the_supervised_control_is_trained_as_well_as_the_start(scripted_run, tmp_path, settings):
    def first_job(method):
        trainer = Recording()
        scripted_run(trainer=trainer, method=method, rounds=1, run_dir=tmp_path / method, **settings)
        job = trainer.whole[0]
        return job.epochs * sum(one.kind == "gold" for one in job.demonstrations), job.learning_rate

    (seen, rate), (seen_by_control, controls_rate) = first_job("cases_only"), first_job("sft_gold")
    assert seen_by_control >= seen > 45 and controls_rate == rate


def test_check_prints_the_plan(tmp_path, tiny_model, capsys):
    data = write_rows(tmp_path / "rows.csv", topic_rows(45))
    settings = ["task=labels", f"data.train={data}", f"model.name={tiny_model()}", "backend=transformers"]
    assert main(["check", *settings]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "schedule one retry start from the answers; epochs: 3 samples at temperature 1.2" in said
