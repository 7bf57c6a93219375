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
from rft.core.types import Credit, Grade
from rft.memory.memory import Memory
from rft.memory.store import Store
from rft.models.checkpoint import CheckpointFolder
from rft.report import write_report
from rft.report.charts import ticks
from rft.tasks.presentation import Presentation
from tests.memory.embedders import WordEmbedder
from tests.memory.records import picture
from tests.report.folders import ARMS, Page, answer, write_run

STORED = Path(__file__).parents[1] / "fixtures" / "format1" / "run"


def page_of(run):
    return Page(write_report(run.path))


def test_the_answer_comes_first_with_counts_and_intervals(tmp_path):
    page = page_of(write_run(tmp_path))
    assert page.text.index("It helped: use the trained model with the memory") < page.text.index(
        "Held-out accuracy"
    )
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
    run = write_run(tmp_path, {"base": range(10), "dpo": dpo})
    run.summary.write(replace(run.summary.read(), recommended=recommended, reason="So.", undecided=False))
    assert f"<h1>{headline}</h1>" in page_of(run).source


def without(run, **nothing):
    for number in (1, 2):
        result = run.round(number).result
        result.write(replace(result.read(), **nothing))
    run.summary.write(replace(run.summary.read(), rounds=[run.round(n).result.read() for n in (1, 2)]))


@pytest.mark.parametrize(
    ("nothing", "notice"),
    [
        ({"pairs": {"own": 0}, "reflections": 0}, "no pair and no reflection"),
        ({"pairs": {}, "reflections": 4, "screened": {"not_asked": 4}}, "no pair and no reflection"),
        ({"pairs": {}}, "no pair"),
        ({"reflections": 0}, "no reflection"),
    ],
)
def test_what_a_run_did_not_make_is_said_first(tmp_path, nothing, notice):
    run = write_run(tmp_path)
    without(run, **nothing)
    assert f"<h1>This run made {notice}. It helped" in page_of(run).source


def test_a_run_that_only_learned_the_answers_claims_no_dpo_and_no_lessons(scripted_run, tmp_path):
    summary = scripted_run(rounds=1)
    assert summary.start.delivered and not any(summary.rounds[0].pairs.values())
    page = Page(tmp_path / "run" / "report.html")
    assert "<h1>This run made no pair and no reflection." in page.source
    assert all("with no DPO" in page.row(arm) for arm in ("dpo ", "dpo+memory"))
    assert f"0 written lessons and {summary.lessons} plain cases" in page.text
    assert f"{summary.lessons} lessons" not in page.text


@pytest.mark.parametrize("reason", ["", "It beat the base model."])
def test_the_reason_is_the_stored_one_or_else_only_the_counts(tmp_path, reason):
    run = write_run(tmp_path, lessons=0)
    run.summary.write(replace(run.summary.read(), recommended="dpo", reason=reason))
    text = page_of(run).text
    assert (reason or "On validation data: base 10/40, memory 29/40, dpo 21/40, dpo+memory 31/40.") in text
    assert "best on validation" not in text and "dpo recommended" in text


def test_too_little_validation_data_is_the_first_line(tmp_path):
    run = write_run(tmp_path)
    run.summary.write(replace(run.summary.read(), recommended="base", reason="So.", undecided=True))
    page = page_of(run)
    assert "<h1>Too few validation problems to tell" in page.source
    assert "to 77.5% with dpo+memory, which is not recommended" in page.text


def test_an_older_run_with_two_validation_problems_says_so_and_is_given_no_reason(tmp_path):
    page = Page(write_report(shutil.copytree(STORED, tmp_path / "run")))
    headline = page.source.partition("<h1>")[2].partition("</h1>")[0]
    assert "Too few validation problems to tell" in headline
    assert "On validation data: base 0/2," in page.text and "Nothing beat it" not in page.text


def test_harm_from_training_is_named(tmp_path):
    run = write_run(
        tmp_path, {"base": range(10), "memory": range(30), "dpo": range(9), "dpo+memory": range(9)}
    )
    text = page_of(run).text
    assert "did harm: the trained model with the memory is worse than the base model with the memory" in text
    assert text.count("did harm") == 1


def test_the_page_opens_with_a_newcomers_questions(tmp_path):
    opening = page_of(write_run(tmp_path, failure="unreadable")).text.partition("Held-out accuracy")[0]
    for said in (
        "By how much? +52.5 points From 25.0% to 77.5%",
        "What did the model get wrong? 30 of 40 at first 30 with no readable answer.",
        "8 still wrong",
        "What was learned? 8 written lessons 12 pairs to train on.",
    ):
        assert said in opening


@pytest.mark.parametrize("head_is_stored", [True, False])
def test_problems_show_a_lesson_as_it_was_shown(tmp_path, head_is_stored):
    run = write_run(tmp_path)
    run.plan.write(replace(run.plan.read(), presentation=Presentation(k=2, written=True)))
    memory = Memory.open(run.memory, embedder=WordEmbedder())
    memory.edit("lesson-train0", lesson="Edited between two rounds")
    memory.credit(
        [Credit(run="run", round=2, example_id="a", question="b", lesson_id="lesson-train1", effect=0)]
    )
    if head_is_stored:
        memory.edit("lesson-train2", lesson="Edited during training")
        run.summary.write(replace(run.summary.read(), memory_head=Store(run.memory).head()))
    before = page_of(run).data["shown"]
    assert before["lesson-train0"]["lesson"] == "Edited between two rounds"
    assert before["lesson-train2"]["lesson"] == (
        "Edited during training" if head_is_stored else "Advice number2"
    )

    memory.edit("lesson-train0", lesson="Later", answer="another")
    memory.edit("lesson-train0", lesson="Last", question="Another question")
    memory.edit("lesson-train1", pinned=True)
    data = page_of(run).data
    assert data["shown"] == before | {"lesson-train0": before["lesson-train0"] | {"edited": True}}
    assert "Last" in [lesson["lesson"] for lesson in data["lessons"]]


def test_advice_that_was_not_sent_is_not_shown_as_sent(tmp_path):
    assert {one["lesson"] for one in page_of(write_run(tmp_path)).data["shown"].values()} == {""}


def test_lessons_come_with_what_they_fixed_and_before_plain_cases(tmp_path):
    run = write_run(tmp_path, {"base": range(2), "memory": range(1, 6)})
    Memory.open(run.memory, embedder=WordEmbedder()).edit("lesson-train0", lesson="")
    train = list(run.split("train"))
    shown = ("lesson-train4", "lesson-train5")
    aided = [replace(answer(one, True, lesson_ids=shown), aid="lesson") for one in train[1:4:2]]
    # The second needed no lesson.
    run.round(2).retries.write([*aided, answer(train[3], True)])
    lessons = page_of(run).data["lessons"]
    fixed = {one["id"]: [fix["question"].split()[-1] for fix in one["fixed"]["some"]] for one in lessons}
    assert [one for one in fixed.items() if one[1]] == [
        ("lesson-train1", ["held3", "held5"]),
        ("lesson-train5", ["train1"]),
        ("lesson-train0", ["held2", "held4"]),
    ]
    assert lessons[-1]["kind"] == "plain case" and sum(one["broke"]["total"] for one in lessons) == 1


def test_doubted_successes_are_a_link_away_from_the_top(tmp_path):
    run = write_run(tmp_path)
    train = list(run.split("train"))
    lucky = Grade("correct", 1.0, doubt="It reads no table.")
    retries = run.round(1).retries
    retries.write(
        [*retries, *(replace(answer(one, True), response="SELECT 1", grade=lucky) for one in train[:2])]
    )
    page = page_of(run)
    assert "2 doubted as luck" in page.text.partition("Held-out accuracy")[0] and "#doubted" in page.links()
    listed = page.text.partition("On 2 training problems")[2]
    assert (
        listed.index("train.csv:1 its only success") < listed.index("train0")
        and "It reads no table." in listed
    )
    assert listed.count("its only success") == 1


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
    assert (len(changes), changes[0]["after"]) == (5, "dpo+memory")
    for change in changes:
        before, after = (set(ARMS[change[side]]) for side in ("before", "after"))
        assert {kind: set(one["rows"]) for kind, one in change["kinds"].items()} == {
            "fixed": after - before,
            "broken": before - after,
            "still wrong": set(range(40)) - before - after,
        }


def test_what_does_not_fit_is_left_out_and_the_page_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("rft.report.run.lessons._MOST_LESSONS", 4)
    monkeypatch.setattr("rft.report.run.lessons._MOST_CHARACTERS", 3000)
    monkeypatch.setattr("rft.report.run.thumbnails._MOST_IMAGES", 1)
    images = [picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue", "green")]
    arms = {"base": (), "memory": range(150)}
    page = page_of(write_run(tmp_path / "run", arms, text=" word" * 900, images=images, held_out=range(150)))
    fixed = page.data["changes"][0]["kinds"]["fixed"]
    assert (fixed["total"], len(fixed["rows"]), len(page.data["problems"])) == (150, 100, 100)
    assert max(fixed["rows"]) > 100
    assert all("characters left out" in one["question"] for one in page.data["problems"].values())
    assert "This page holds 4:" in page.text and "2 images could not be read or did not fit" in page.text
    assert page.data["shown"].keys() == {f"lesson-train{n}" for n in range(3)}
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
