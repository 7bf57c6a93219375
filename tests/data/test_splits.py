import subprocess
import sys
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.data.splits import load_splits
from rft.runs.config.checks import to_config


def numbered(numbers):
    return "question,answer\n" + "".join(f"q{number},{number}\n" for number in numbers)


def load(train, **keys):
    return load_splits(DataSettings(train=str(train), **keys))


def ids(splits):
    return [{example.id for example in part} for part in (splits.train, splits.validation, splits.eval)]


def test_sides_survive_new_rows_and_a_new_order_but_not_a_new_seed(save):
    before = ids(load(save(numbered(range(500)))))
    source = save(numbered(reversed(range(1000))))
    after = ids(load(source))
    assert all(old < new for old, new in zip(before, after, strict=True))
    assert [len(side) for side in after] == pytest.approx([650, 150, 200], abs=40)
    assert ids(load(source, seed=1)) != after


def test_limits_are_exact_and_nested(save):
    source = save(numbered(range(1000)))
    small, large = ids(load(source, train_limit=20, eval_limit=9)), ids(load(source, train_limit=300))
    assert [len(side) for side in small] == [20, 32, 9]
    assert [len(side) for side in large[:2]] == [300, 60]
    assert all(old < new for old, new in zip(small, large, strict=True))


def test_training_gets_what_validation_leaves_but_never_a_held_out_problem(save):
    source = save(numbered(range(1000)))
    held_out = ids(load(source))[2]
    splits = load(source, train_limit=999, validation_limit=10, eval_limit=5)
    assert len(splits.train) == 1000 - len(held_out) - 10
    assert not ids(splits)[0] & held_out
    assert "data.train_limit is 999" in splits.notes[0]


def test_a_given_test_set_stays_whole_and_out_of_training(save):
    splits = load(save(numbered(range(50))), eval=save(numbered([7, 100, 100]).upper(), "test.csv"))
    assert len(splits.eval) == 3
    assert len(splits.train) + len(splits.validation) == 49
    assert "train.csv:9 is left out: it repeats the question of held-out test.csv:2." in splits.notes
    assert any(note.startswith("test.csv:3 and test.csv:4 ask the same") for note in splits.notes)


@pytest.fixture
def held_out(save):
    return {"validation": save(numbered([1]), "dev.csv"), "eval": save(numbered([2]), "test.csv")}


def test_repeats_are_merged_and_conflicts_settled(save, held_out):
    rows = "text,label\nsame,Top Up\nSAME,top  up\ntie,a\ntie,b\nvote,a\nvote,b\nvote,b\n"
    splits = load(save(rows), **held_out)
    assert [(e.question, e.answer) for e in splits.train] == [("same", "Top Up"), ("vote", "b")]
    conflicts = [note for note in splits.notes if "conflicting" in note]
    assert len(conflicts) == 2 and "train.csv:4 says 'a', train.csv:5 says 'b'" in conflicts[0]


def test_a_log_gathers_each_questions_outputs(save, held_out):
    splits = load(save("question,response,answer\nq,3,4\nq,5,4\nq,,4\n"), attempts_key="response", **held_out)
    assert [e.attempts for e in splits.train] == [("3", "5")]
    assert splits.columns == {"question": "question", "answer": "answer", "attempts": "response"}
    assert splits.notes == []


@pytest.mark.parametrize("seed", range(8))
def test_three_problems_are_enough(save, seed):
    assert [len(side) for side in ids(load(save(numbered(range(3))), seed=seed))] == [1, 1, 1]


def test_too_little_data_is_refused(save):
    with pytest.raises(InputError, match="2 usable, 3 needed"):
        load(save(numbered([1, 2, 2])))
    source = save(numbered(range(9)))
    with pytest.raises(InputError, match="repeats the question of held-out"):
        load(source, eval=source)
    with pytest.raises(InputError, match="No validation problem"):
        load(save(numbered([20]), "other.csv"), validation=source, eval=source)


@given(
    rows=st.lists(st.tuples(st.integers(0, 25), st.integers(0, 12)), max_size=40),
    seed=st.integers(0, 99),
    validation_limit=st.none() | st.integers(1, 3),
)
def test_no_question_or_group_is_on_two_sides(tmp_path_factory, rows, seed, validation_limit):
    path = tmp_path_factory.getbasetemp() / "grouped.csv"
    rows = rows + [(100 + n, 100 + n) for n in range(30)]
    path.write_text("question,answer,story\n" + "".join(f"q{q},{q},{story}\n" for q, story in rows))
    splits = load(path, group_key="story", seed=seed, validation_limit=validation_limit)
    sides = (splits.train, splits.validation, splits.eval)
    keys = [{key for example in side for key in example.source_keys} for side in sides]
    assert all(keys) and not any(a & b for a, b in combinations(keys, 2))
    assert [len(side) for side in sides] == [len(side) for side in ids(splits)]


def test_built_in_data_fills_the_splits_that_are_not_given(save):
    limits = {"train_limit": 40, "validation_limit": 8, "eval_limit": 12}
    assert [len(side) for side in ids(load("builtin:requests", **limits))] == [40, 8, 12]
    assert load("builtin:requests", eval=save(numbered([1])), **limits).eval[0].question == "q1"
    with pytest.raises(InputError, match="builtin:requests"):
        load("builtin:request")


@pytest.mark.parametrize("keys", [{"eval_limit": 0}, {"answer_key": " "}, {"question_key": [None]}])
def test_bad_settings_name_their_key(keys):
    with pytest.raises(InputError, match=f"data.{next(iter(keys))}"):
        to_config({"data": {"train": "rows.csv", **keys}})


def test_settings_are_a_structured_config():
    merged = OmegaConf.merge(OmegaConf.structured(DataSettings), {"question_key": ["Body", "Question"]})
    assert OmegaConf.to_object(merged) == DataSettings(question_key=["Body", "Question"])


def test_text_files_need_no_heavy_library(save):
    program = (
        "import sys; from rft.data.splits import DataSettings, load_splits;"
        "load_splits(DataSettings(train=sys.argv[1], eval=sys.argv[2]));"
        "print(*{'datasets', 'pandas', 'torch', 'pyarrow', 'openpyxl'} & set(sys.modules))"
    )
    files = [save(numbered(range(9))), save('{"question": "q", "answer": 1}', "test.jsonl")]
    result = subprocess.run(
        [sys.executable, "-c", program, *files], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == ""
