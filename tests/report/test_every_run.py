"""Pages of folders that the loop and the diagnosis themselves wrote."""

import pytest

from rft.core.disk.files import publish
from rft.report import write_report
from tests.diagnosis.conftest import diagnose, traces  # noqa: F401
from tests.diagnosis.known import model, perfect
from tests.loop.test_from_run import QUICK
from tests.report.folders import Page
from tests.scripted import ScriptedPolicy, topic_rows, true_label, write_rows

SMALL = QUICK | {"rows": topic_rows(24), "rounds": 2}


@pytest.fixture
def watch(monkeypatch):
    """Writes a page after each file that appears in a folder, and gives the list of their texts."""

    def start(folder, first_file):
        texts = []

        def publish_and_report(draft, path):
            publish(draft, path)
            is_news = path.name not in ("seconds.json", "report.html") and ".parts" not in str(path)
            if (folder / first_file).exists() and is_news:
                texts.append(Page(write_report(folder)).text)

        monkeypatch.setattr("rft.core.disk.files.publish", publish_and_report)
        return texts

    return start


@pytest.mark.slow
@pytest.mark.from_base_model
def test_there_is_a_page_at_every_moment_of_a_run(scripted_run, tmp_path, watch):
    texts = watch(tmp_path / "run", "manifest.json")
    later = write_rows(tmp_path / "later.csv", topic_rows(30)[24:])
    for rounds in (1, 2):
        summary = scripted_run(
            **SMALL | {"rounds": rounds}, evaluation__pass_at=2, evaluation__sets__later=later
        )
    assert sum("This run has not finished" in text for text in texts) > 30
    assert any("It has done 1 of 2 rounds" in text for text in texts)
    page = Page(write_report(tmp_path / "run"))
    assert "has not finished" not in page.text and summary.rounds[1].trained_pairs == 0
    assert "2 0.0% 0/15 – – – –" in page.rows
    assert f"{summary.pass_at['dpo'][2]:.1%}" in page.row("pass@2")
    assert f"{summary.other_sets['later']['memory'].correct}/6" in page.row("later")
    assert f"{summary.nearest_copy.correct}/{summary.nearest_copy.total}" in page.row("control")
    assert f"{sum(summary.prompt_tokens.values()):,}" in page.row("All")


@pytest.mark.parametrize(
    ("settings", "lacks"),
    [
        ({"method": "memory_only"}, {"#training"}),
        ({"method": "cases_only", "sampling__max_problems": 6}, set()),
        ({"method": "random_lessons"}, set()),
        ({"method": "plain_dpo"}, {"#memory", "#weaknesses"}),
        ({"method": "sft_gold"}, {"#memory", "#weaknesses"}),
        ({"warmup__traces": True, "memory__k": 0}, set()),
    ],
    ids=lambda one: str(one) if isinstance(one, dict) else "",
)
def test_every_method_has_a_page(scripted_run, tmp_path, settings, lacks):
    def guesses(request, rng):
        return true_label(request.messages[-1]["content"]) if rng.random() < 0.5 else "card"

    summary = scripted_run(ScriptedPolicy(guesses), **SMALL | {"sampling__n": 2} | settings)
    page = Page(write_report(tmp_path / "run"))
    for arm, score in summary.eval.items():
        assert f"{score.correct}/{score.total}" in page.row(f"{arm} ")
    lacks = lacks - {"#weaknesses"} if summary.possibly_mislabelled else lacks
    assert {"#training", "#memory", "#weaknesses", "#rounds"} - set(page.links()) == lacks


def test_a_run_on_an_earlier_one_that_finds_nothing_to_learn(scripted_run, tmp_path):
    scripted_run(**SMALL | {"rounds": 1})
    knows = ScriptedPolicy(lambda request, rng: true_label(request.messages[-1]["content"]))
    more = {"rounds": 1, "rows": topic_rows(40)[24:], "run_dir": tmp_path / "next", "pairs__replay": 0}
    scripted_run(knows, **SMALL | more, from_run=tmp_path / "run")
    page = Page(write_report(tmp_path / "next"))
    assert "No round trained, so dpo is the earlier run's model" in page.text
    assert "within noise 0 fixed, 0 broken" in page.row("previous")


def test_a_run_without_a_model(scripted_run, tmp_path, tiny_model):
    rows = [(question, answer, "loan") for question, answer in topic_rows(24)]
    summary = scripted_run(
        data__train=write_rows(tmp_path / "log.csv", rows, ("question", "answer", "response")),
        data__attempts_key="response",
        model__name=None,
        reflector="model",
        reflector__name=tiny_model(),
    )
    page = Page(write_report(tmp_path / "run"))
    (result,) = summary.rounds
    assert f"This run made {result.asked} reflections and {result.pairs['gold']} pairs" in page.text


def test_a_diagnosis_has_its_tables_and_curve(diagnose, tmp_path, watch):  # noqa: F811
    texts = watch(tmp_path / "diagnosis", "diagnosis.settings.json")
    diagnose(perfect())
    assert "This diagnosis has not finished" in texts[0]
    page = Page(write_report(tmp_path / "diagnosis"))
    assert "flags wrong answers more often than right ones, and fixes 7 of 7 mistakes" in page.text
    assert "100.0% 7/7 (64.6–100.0)" in page.row("wrong should be flagged")
    assert page.row("check_again").endswith("better 7 ahead, 0 behind")
    assert "By error type (model-labelled)" in page.text and "3/7" in page.row("wrong 42.9%")
    assert [tag for tag, _ in page.elements].count("polyline") == 3


@pytest.mark.parametrize(
    ("settings", "claim"),
    [
        ({"diagnose__conditions": "detect"}, "is not shown to tell wrong answers from right ones"),
        ({"diagnose__conditions": "locate", "diagnose__judge": False}, "The difference is within noise"),
        ({"diagnose__answers": "own"}, "fixes 0 of 12 mistakes"),
    ],
)
def test_a_diagnosis_claims_only_what_it_measured(diagnose, tmp_path, settings, claim):  # noqa: F811
    diagnose(model(), **settings)
    assert claim in Page(write_report(tmp_path / "diagnosis")).text
