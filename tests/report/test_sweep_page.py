import dataclasses

import pytest

from rft.core.config.schema import Config
from rft.report import write_report
from rft.report.comparisons import compare_settings, comparison_lines
from rft.runs.sweeps.plan import Job, Sweep
from rft.runs.sweeps.table import sweep_rows, table_lines
from tests.diagnosis.conftest import diagnose, traces  # noqa: F401
from tests.diagnosis.known import model, perfect
from tests.report.folders import Page, write_sweep


def trained(right, **more):
    return {"arms": {"base": range(5), "dpo": right}, **more}


@pytest.fixture
def methods(tmp_path):
    return write_sweep(
        tmp_path,
        [
            (["method=plain_dpo", "seed=0"], trained(range(2, 12))),
            (["method=plain_dpo", "seed=1"], trained(range(29), held_out=range(39, -1, -1))),
            (["method=plain_dpo", "seed=2"], None),
            *((["method=reflect", f"seed={seed}"], trained(range(4, 34))) for seed in range(3)),
        ],
    )


def test_reflect_is_tested_against_its_control_seed_by_seed(methods):
    (found,) = compare_settings(methods.path)
    assert (found.ours, found.theirs) == ("method=reflect", "method=plain_dpo")
    first, reordered = (seed.change for seed in found.arms[0].seeds)
    # Two-sided: at most 2 heads in 24 tosses of a fair coin.
    assert (first.fixed, first.broken, first.p_value) == (22, 2, pytest.approx(2 * (1 + 24 + 276) / 2**24))
    assert (reordered.fixed, reordered.broken) == (5, 4)
    assert comparison_lines(methods.path)[1:4] == [
        "  dpo: 0.750 against 0.487; better at 1 of 2 seeds, within noise at 1 of 2 seeds",
        "    seed 0: 30/40 against 10/40; better (22 fixed, 2 broken), p < 0.001",
        "    seed 1: 30/40 against 29/40; within noise of it (5 fixed, 4 broken), p = 1.00",
    ]


@pytest.mark.parametrize("other", [{"held_out": range(1, 41)}, {"held_out": range(20)}, {"text": " other"}])
def test_different_problems_or_answers_are_not_tested(tmp_path, other):
    write_sweep(
        tmp_path, [(["data.seed=0"], trained(range(30))), (["data.seed=1"], trained(range(6), **other))]
    )
    assert "not tested, as the held-out problems differ" in comparison_lines(tmp_path)[2]
    assert "not tested at 1 of 1 seed" in Page(write_report(tmp_path)).text


def test_a_grid_changes_one_key_at_a_time_and_a_search_compares_with_its_best(tmp_path):
    def pairs(name, settings):
        write_sweep(tmp_path / name, [(one.split(), trained(range(9 + n))) for n, one in enumerate(settings)])
        return [f"{one.ours} | {one.theirs}" for one in compare_settings(tmp_path / name)]

    assert pairs("grid", [f"k={k} method={name}" for k in (1, 2) for name in ("sft_gold", "reflect")]) == [
        "k=1 method=reflect | k=1 method=sft_gold",
        "k=2 method=reflect | k=2 method=sft_gold",
        "k=1 method=sft_gold | k=2 method=sft_gold",
        "k=1 method=reflect | k=2 method=reflect",
    ]
    assert pairs("search", ["a=1 b=1", "a=2 b=2", "a=3 b=3"]) == ["a=3 b=3 | a=1 b=1", "a=3 b=3 | a=2 b=2"]
    assert pairs("seeds", ["seed=0", "seed=1"]) == comparison_lines(tmp_path / "seeds") == []
    assert "One setting, 2 jobs" in Page(write_report(tmp_path / "seeds")).text


def test_settings_stand_side_by_side_and_every_link_leads_to_a_fresh_page(methods):
    stale = methods.job(0).report
    stale.write_text("from before the job finished")
    methods.job(5).summary.path.unlink()
    methods.job(4).config.write_text("[")
    page = Page(write_report(methods.path))
    assert "Validation data favours method=reflect" in page.text and "has finished 4 of 6 jobs" in page.text
    assert "2 of 3 jobs finished 42.5% ± 42.4 34/80" in page.row("method=plain_dpo")
    assert page.row("Job 2").endswith("not started") and "config.yaml is damaged" in page.row("Job 4")
    links = [link for link in page.links() if not link.startswith("#")]
    assert links == [f"{number}/report.html" for number in (0, 1, 3, 5)]
    assert all("rft report" in Page(methods.path / link).text for link in links)


@pytest.mark.parametrize(
    ("dpo", "both", "said"),
    [
        (range(2), range(30), "did harm with k=2: dpo gets 5.0%, against 50.0% for base; worse at 1 of 1"),
        (range(20), range(9), "did harm with k=2: dpo+memory gets 22.5%, against 75.0% for memory"),
        (range(19), range(30), "may have done harm with k=2: dpo gets 47.5%, against 50.0% for base"),
    ],
)
def test_harm_from_training_is_not_hidden_behind_the_recommended_arm(tmp_path, dpo, both, said):
    untrained = {"base": range(20), "memory": range(30)}
    fine, harmed = (
        {"arms": untrained | {"dpo": a, "dpo+memory": b}} for a, b in [[range(30)] * 2, (dpo, both)]
    )
    write_sweep(tmp_path, [(["k=1"], fine), (["k=2"], harmed)])
    page = Page(write_report(tmp_path))
    assert (
        said in page.text and said in "".join(comparison_lines(tmp_path)) and "harm with k=1" not in page.text
    )
    assert ("<h1>Training did harm in 1 of 2 settings." in page.source) == said.startswith("did")
    assert "k=1 against k=2. The recommended arm gets 75.0% against 75.0%; within noise" in page.text


def test_a_sweep_with_too_little_validation_data_says_so_first(tmp_path):
    write_sweep(tmp_path, [(["k=1"], trained(range(7))), (["k=2"], trained(range(30)))])
    assert (
        "<h1>Too few validation problems to tell which arm is best in 1 of 2"
        in Page(write_report(tmp_path)).source
    )


def test_a_sweep_that_has_only_begun(tmp_path):
    write_sweep(tmp_path, [(["seed=0"], None)])
    assert "No job has finished yet" in Page(write_report(tmp_path)).text


def test_a_sweep_of_diagnoses(diagnose, tmp_path):  # noqa: F811
    sweep, config = Sweep(tmp_path / "sweep"), dataclasses.asdict(Config())
    for number, examined in enumerate((perfect(), model())):
        diagnose(examined, run_dir=str(sweep.job(number).path), diagnose__conditions="detect")
        sweep.record(
            [Job(number=number, command="diagnose", setting=[f"model.name=m{number}"], config=config)]
        )
    page = Page(write_report(sweep.path))
    assert "7/7" in page.row("model.name=m0") and "0/7" in page.row("model.name=m1")
    assert "Detection" in Page(sweep.job(1).report).text and comparison_lines(sweep.path) == []


def test_a_score_on_made_up_problems_is_called_so_and_chooses_no_setting(tmp_path):
    sweep = write_sweep(tmp_path, [([f"rounds={rounds}"], trained(range(9 * rounds))) for rounds in (1, 2)])
    for file in (sweep.job(number).summary for number in range(2)):
        summary = file.read()
        scores = {arm: dataclasses.replace(one, made_up=one.total) for arm, one in summary.eval.items()}
        file.write(dataclasses.replace(summary, validation=scores))
    rows = sweep_rows(tmp_path)
    assert not any(row.best for row in rows)
    for text in ("\n".join(table_lines(rows)), write_report(tmp_path).read_text()):
        assert "on made-up problems" in text and "Validation accuracy" not in text
