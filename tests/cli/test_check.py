import pytest

from rft.cli import main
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
