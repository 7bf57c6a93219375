import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.cli import main
from rft.core.results import Comparison
from rft.memory.memory import Memory
from rft.models.checkpoint import CheckpointFolder
from rft.report import write_report
from rft.report.charts import ticks
from tests.memory.embedders import WordEmbedder
from tests.memory.records import picture
from tests.report.folders import ARMS, Page, write_run

STORED = Path(__file__).parents[1] / "fixtures" / "format1" / "run"


def page_of(run):
    return Page(write_report(run.path))


def test_the_answer_comes_first_with_counts_and_intervals(tmp_path):
    page = page_of(write_run(tmp_path))
    assert page.text.index("Use the trained model with the memory") < page.text.index("Held-out accuracy")
    assert "31 of 40 held-out problems right (77.5%), against 10 (25.0%)" in page.text
    assert page.row("dpo+memory").endswith("77.5% 31/40 (62.5–87.7) 0.0% 0/40 better 22 fixed, 1 broken")
    assert "The base model with the memory gets 29, which is within noise of" in page.text
    assert "The trained model alone gets" not in page.text
    assert "answer's format" not in page.text
    assert page.row("All") == "All 1 h 06 min 1,234"
    assert "sesame" not in page.source and "private.invalid" not in page.source


@pytest.mark.parametrize(
    ("dpo", "recommended", "headline"),
    [
        (range(12), "dpo", "No clear gain over the base model"),
        (range(2), "dpo", "The gain did not hold on held-out data"),
        (range(30), "base", "Keep the base model"),
    ],
)
def test_the_headline_claims_no_more_than_was_shown(tmp_path, dpo, recommended, headline):
    run = write_run(tmp_path, {"base": range(10), "dpo": dpo}, lessons=0)
    run.summary.write(replace(run.summary.read(), recommended=recommended))
    assert f"<h1>{headline}</h1>" in page_of(run).source


def test_a_gain_is_tempered_by_the_format_and_the_nearest_copy(tmp_path):
    run = write_run(tmp_path, failure="truncated", lessons=0)
    summary = run.summary.read()
    against = {"dpo+memory": Comparison(fixed=3, broken=1, p_value=0.625)}
    run.summary.write(replace(summary, nearest_copy=summary.eval["memory"], against_nearest_copy=against))
    page = page_of(run)
    assert "on 22 of the 22 fixed problems, the base model gave no readable answer" in page.text
    assert "gets 29. The trained model with the memory is within noise of that (ahead on 3," in page.text
    assert "29/40" in page.row("control")


def test_weaknesses_shrink_by_type_and_by_cluster(tmp_path):
    page = page_of(write_run(tmp_path, lessons=12))
    assert page.row("format").startswith("format 50.0% 6/12 0.0% 0/12 shrank 6 gone, 0 new")
    assert page.row("logic").endswith("6/12 within noise 0 gone, 0 new 75.0% 6/8 25.0% 2/8")
    assert page.row("plastic chip").endswith("6/6 0.0% 0/6 shrank 6 gone, 0 new 15 → 10 of 20")
    assert page.row("borrow interest").endswith("6/6 within noise 0 gone, 0 new 15 → 9 of 20")


def test_the_lists_hold_exactly_the_fixed_and_broken_problems(tmp_path):
    changes = page_of(write_run(tmp_path, lessons=0)).data["changes"]
    assert (len(changes), changes[0]["after"]) == (4, "dpo+memory")
    for change in changes:
        before, after = (set(ARMS[change[side]]) for side in ("before", "after"))
        assert {kind: set(one["rows"]) for kind, one in change["kinds"].items()} == {
            "fixed": after - before,
            "broken": before - after,
            "still wrong": set(range(40)) - before - after,
        }


def test_what_does_not_fit_is_left_out_and_the_page_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("rft.report.lessons._MOST_LESSONS", 4)
    monkeypatch.setattr("rft.report.lessons._MOST_CHARACTERS", 3000)
    monkeypatch.setattr("rft.report.thumbnails._MOST_IMAGES", 1)
    images = [picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue", "green")]
    arms = {"base": (), "memory": range(150)}
    page = page_of(write_run(tmp_path / "run", arms, text=" word" * 900, images=images, held_out=range(150)))
    fixed = page.data["changes"][0]["kinds"]["fixed"]
    assert (fixed["total"], len(fixed["rows"]), len(page.data["problems"])) == (150, 100, 100)
    assert max(fixed["rows"]) > 100
    assert all("characters left out" in one["question"] for one in page.data["problems"].values())
    assert "This page holds 4:" in page.text and "2 images could not be read or did not fit" in page.text
    assert {f"lesson-train{n}" for n in range(3)} < {lesson["id"] for lesson in page.data["lessons"]}
    assert all("[…]" in one["lesson"] and len(one["lesson"]) < 200 for one in page.data["lessons"])


def test_each_image_is_embedded_once_and_a_lost_one_costs_only_itself(tmp_path):
    images = [picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue")]
    run = write_run(tmp_path / "run", images=images)
    page = page_of(run)
    assert page.source.count("data:image/") == 2
    shown = {one["answer"]: one["images"] for one in (*page.data["problems"].values(), *page.data["lessons"])}
    assert sorted(shown.values()) == [[0], [1]]

    for path in run.path.rglob(Path(next(iter(run.split("eval"))).images[0]).name):
        path.write_bytes(b"broken")
    assert page_of(run).source.count("data:image/") == 1


def test_deleted_and_purged_lessons_stay_out(tmp_path):
    run = write_run(tmp_path)
    memory = Memory.open(run.memory, embedder=WordEmbedder())
    memory.delete("lesson-train0")
    memory.purge("lesson-train1")
    source = page_of(run).source
    assert [f"Advice number{n}" in source for n in range(3)] == [False, False, True]


def test_a_diverged_loss_and_a_damaged_memory_are_reported(tmp_path):
    run = write_run(tmp_path)
    log = CheckpointFolder(run.round(1).checkpoint).log
    log.write(replace(log.read(), steps=[{"loss": 3e38}, {"loss": math.inf}, {"loss": math.nan}]))
    shutil.rmtree(run.memory / "lessons.lance" / "data")
    page = page_of(run)
    assert "not finite at 2 steps" in page.text and "memory cannot be read" in page.text
    assert not any("nan" in attributes.get("points", "") for _, attributes in page.elements)


def test_it_takes_no_lock_and_writes_only_the_page(tmp_path):
    run = write_run(tmp_path)
    with run.locked():
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        first = write_report(tmp_path).read_bytes()
        assert write_report(tmp_path).read_bytes() == first
        after = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path != run.report}
    assert after == before


def test_results_of_rft_eval_show_until_the_run_changes(tmp_path, capsys):
    run = write_run(tmp_path, lessons=0)
    other = write_run(run.other_eval("later").path, {"base": range(7)}, held_out=range(9), lessons=0)
    assert page_of(run).row("later").startswith("later 77.8% 7/9")
    assert main(["report", str(other.path)]) == 2
    assert f"rft report {run.path}" in capsys.readouterr().err
    run.summary.write(replace(run.summary.read(), best_round=1))
    assert "Other held-out sets" not in page_of(run).text


def test_bad_folders_are_refused_by_name(tmp_path, capsys):
    newer, damaged, blocked = (
        write_run(tmp_path / name, lessons=0) for name in ("newer", "damaged", "blocked")
    )
    newer.manifest.write({"format": 99})
    damaged.summary.path.write_text("{")
    blocked.report.mkdir()
    messages = {
        tmp_path / "nowhere": "does not exist",
        tmp_path: "is not a run, a sweep or a diagnosis",
        newer.config: "is not a run",
        newer.path: "Upgrade rft",
        damaged.path: "summary.json is damaged",
        blocked.path: "Cannot make",
    }
    for path, message in messages.items():
        assert main(["report", str(path)]) == 2
        assert message in (said := capsys.readouterr().err) and str(path) in said
    assert not list(tmp_path.rglob("*.draft"))


@pytest.mark.slow
def test_the_command_reports_on_the_first_releases_run_without_torch(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "moved here")
    script = (
        "import sys; from rft.cli import main; assert main(['report', sys.argv[1]]) == 0;"
        "import rft.report.sweep_page, rft.report.diagnosis_page, rft.diagnosis.api;"
        "assert not {'torch', 'transformers', 'sentence_transformers'} & sys.modules.keys()"
    )
    printed = subprocess.run([sys.executable, "-c", script, run], check=True, capture_output=True, text=True)
    assert printed.stdout == f"{run / 'report.html'}\n"
    assert len(Page(run / "report.html").data["lessons"]) == 12


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_ticks_are_few_and_distinct_and_span_the_values(ends):
    low, high = sorted(ends)
    found = ticks(low, high)
    slack = (found[1] - found[0]) * 0.011
    assert 2 <= len({f"{tick:g}" for tick in found}) == len(found) <= 7
    assert found[0] - slack <= low <= high <= found[-1] + slack
