import pytest

from rft import InputError
from rft.cli import main
from rft.core.prompts import Prompts
from rft.loop.notice import what_leaves
from rft.runs.config.compose import load_config
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from tests.scripted import topic_rows, write_rows


@pytest.fixture
def check(tiny_model, capsys, monkeypatch):
    def no_weights(*args, **kwargs):
        raise AssertionError("rft check loaded weights")

    monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", no_weights)

    def run(*overrides):
        status = main(["check", f"model.name={tiny_model()}", *overrides])
        shown = capsys.readouterr()
        return status, shown.out + shown.err

    return run


def test_it_shows_columns_prompt_long_rows_and_work(check, tmp_path):
    data = write_rows(tmp_path / "rows.csv", [*topic_rows(40), ("~" * 5000, "pin")], ("Text", "Category"))
    status, shown = check("task=labels", f"data.train={data}", "data.train_limit=10", "sampling.n=3")
    assert status == 0
    for part in ("Text", "Category", "10 training", "| <|start|>system", "60 samples", "20 calls", "MB"):
        assert part in shown
    assert "rows.csv:42: skipped" in check("task=labels", f"data.train={data}")[1]


def test_it_lists_answers_that_the_grader_refuses(check, tmp_path):
    (tmp_path / "picky.py").write_text(
        "def grade(response, answer):\n    return response == answer != 'pin'\n"
    )
    data = write_rows(tmp_path / "rows.csv", topic_rows(30))
    _, shown = check("task=custom", f"task.function={tmp_path / 'picky.py'}:grade", f"data.train={data}")
    assert "accepts 20 of the 30" in shown
    assert "rows.csv:4: 'pin' is wrong" in shown


def test_it_uses_the_users_templates_and_keeps_escapes_out_of_the_terminal(check, tmp_path):
    (tmp_path / "task_labels.jinja").write_text("Pick: {{ labels | join('/') }}")
    rows = [(f"\x1b[2J{{{{ 7 * 7 }}}} {question}", answer) for question, answer in topic_rows(9)]
    _, shown = check(
        "task=labels", f"data.train={write_rows(tmp_path / 'rows.csv', rows)}", f"prompts={tmp_path}"
    )
    assert "Pick: card/loan/pin" in shown
    assert "{{ 7 * 7 }}" in shown
    assert "\x1b" not in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "task"),
    [
        *((f"banking77/{name}.csv", "labels") for name in ("train", "test", "ten_train", "ten_test")),
        *((f"restaurants/{name}.jsonl", "json") for name in ("train", "test")),
        *((f"gsm8k/{name}.jsonl", "math") for name in ("train", "test", "graded_solutions")),
        ("svamp/SVAMP.json", "math"),
        ("math500/test.jsonl", "math"),
        ("bigbench_mistake/multistep_arithmetic.jsonl", "math"),
        ("bigbench_mistake/logical_deduction.jsonl", "choice"),
        ("bigbench_mistake/tracking_shuffled_objects.jsonl", "choice"),
    ],
)
def test_every_public_text_set_passes(check, shared_data, file, task):
    status, shown = check(f"task={task}", f"data.train={shared_data / file}")
    assert status == 0
    accepted, total = shown.partition("Grader: accepts ")[2].partition(" correct")[0].split(" of the ")
    assert accepted == total


def test_a_long_list_of_labels_is_encoded_once_and_counted_exactly(tmp_path, tiny_model, monkeypatch):
    rows = write_rows(
        tmp_path / "rows.csv", [(f"message {'x' * (n % 7)}{n}", f"label_{n}") for n in range(200)]
    )
    config = load_config({"task": "labels", "data.train": rows, "model.name": tiny_model()})
    limits, encoded = TokenLimits(config, Problems.of(config)), []
    encode, builder = limits.chat.encode_prompt, limits.problems.prompt_builder
    monkeypatch.setattr(
        limits.chat, "encode_prompt", lambda turns: encoded.append(str(turns)) or encode(turns)
    )
    assert limits.prompt_lengths == [len(encode(builder.bare(one))) for one in limits.problems.everything]
    assert sum(len(text) > 1000 for text in encoded) == 1


@pytest.mark.parametrize("name", sorted(Prompts().sources))
def test_every_template_is_tried(tmp_path, name):
    file = tmp_path / f"{name}.jinja"
    file.write_text(Prompts().sources[name] + "{% if own is defined %}{{ own }}{% endif %}")
    assert Prompts(tmp_path).replaced.keys() == {name}
    file.write_text("{% if 1 > 2 %}{{ typo }}{% endif %}")
    with pytest.raises(InputError, match=rf"{name}\.jinja: 'typo' is undefined"):
        Prompts(tmp_path)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("{{ typo }}", 2),
        ("{% for one in attempts %}{{ one.typo }}{% endfor %}", 2),
        ("{{ question + 1 }}", 2),
        ("{{ answer.split('####')[1] }} {{ range(2) | list }}", 0),
    ],
)
def test_a_faulty_template_is_refused(check, tmp_path, text, status):
    (tmp_path / "reflect.jinja").write_text(text)
    data = write_rows(tmp_path / "rows.csv", topic_rows(9))
    given, shown = check("task=labels", f"data.train={data}", f"prompts={tmp_path}")
    assert (given, "reflect.jinja" in shown) == (status, bool(status))


def test_each_job_of_a_sweep_is_checked_and_nothing_written(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "rows.csv", topic_rows(9))
    status, shown = check("--multirun", "task=labels", "data.train=rows.csv", "seed=0,1")
    assert status == 0 and "Job 1 seed=1" in shown and shown.count("Planned, at most") == 2
    status, shown = check("task=labels", "data.train=none.csv,rows.csv", "-m")
    assert status == 2 and "1 of 2 jobs would fail" in shown and "Planned, at most" in shown
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_it_names_all_that_a_hosted_reflector_gets(check, tmp_path):
    rows = [(f"how many shops opened in {year}", f"[[{year}]]") for year in range(2000, 2020)]
    settings = (
        "task=sql",
        "task.database=builtin:shop",
        f"data.train={write_rows(tmp_path / 'r.csv', rows)}",
    )
    assert "leaves the machine" not in check(*settings)[1]
    hosted = ("reflector=server", "reflector.url=http://127.0.0.1:9/v1", "reflector.name=m")
    notice = check(*settings, *hosted, "reflector.max_calls=7", "rounds=2")[1].partition(
        "leaves the machine"
    )[2]
    for part in ("127.0.0.1:9", "at most 14 calls", "schema", "rows of the database", "mended", "memory"):
        assert part in notice
    batch = check(*settings, "reflector=batch", "reflector.name=m", "reflector.max_calls=7", "rounds=2")[1]
    assert batch.endswith(
        notice.replace("http://127.0.0.1:9/v1", "wherever you send the run's batch files for m")
    )


@pytest.mark.parametrize(("weights", "is_advised"), [(8e9, True), (80e9, False)])
def test_4_bits_are_advised_only_where_they_would_fit(check, monkeypatch, weights, is_advised):
    monkeypatch.setattr("rft.models.sizing.card_bytes", lambda model: 12e9)
    monkeypatch.setattr("rft.models.sizing.count_weights", lambda *_: weights)
    shown = check("dpo.token_budget=512")[1]
    assert "The GPU has 12 GB" in shown and ("model.quantization=4bit" in shown) == is_advised


def test_it_names_all_that_a_hosted_judge_gets(tmp_path):
    settings = {"task": "judge", "task.rubric": "Be kind.", "method": "cases_only", "reflector": "server"}
    settings |= {"reflector.url": "http://127.0.0.1:9/v1", "reflector.name": "m"}
    config = load_config(settings | {"data.train": write_rows(tmp_path / "rows.csv", topic_rows(9))})
    notice = "\n".join(what_leaves(config, Problems.of(config, grades=False), calls=0, verdicts=30))
    for part in ("the judge, in at most 30 calls", "rubric", "held-out problems", "every response"):
        assert part in notice
    assert "the reflector" not in notice
