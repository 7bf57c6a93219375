import pytest

from rft.core.config.data import DataSettings
from rft.data.splits import load_splits
from rft.tasks.short.options import find_notation


@pytest.mark.parametrize(
    ("name", "question", "answer", "problems"),
    [
        ("banking77/train.csv", "text", "category", 9999),
        ("banking77/test.csv", "text", "category", 3079),
        ("restaurants/train.jsonl", "question", "answer", 3396),
        ("restaurants/test.jsonl", "question", "answer", 1510),
        ("gsm8k/train.jsonl", "question", "answer", 7473),
        ("gsm8k/test.jsonl", "question", "answer", 1319),
        ("gsm8k/graded_solutions.jsonl", "question", "answer", 500),
        ("svamp/SVAMP.json", "Body+Question", "Answer", 1000),
        ("math500/test.jsonl", "problem", "answer", 500),
        ("bigbench_mistake/logical_deduction.jsonl", "input", "target", 300),
        ("bigbench_mistake/multistep_arithmetic.jsonl", "input", "target", 300),
        ("bigbench_mistake/tracking_shuffled_objects.jsonl", "input", "target", 300),
    ],
)
def test_each_text_set_loads_as_it_lies(shared_data, name, question, answer, problems):
    splits = load_splits(DataSettings(train=str(shared_data / name)))
    assert (splits.columns["question"], splits.columns["answer"]) == (question, answer)
    examples = splits.train + splits.validation + splits.eval
    assert len(examples) == problems and not any(one.group for one in examples)


def test_gsm8k_answers_are_numbers_and_its_solutions_are_clean(shared_data, read):
    examples, _ = read(shared_data / "gsm8k/test.jsonl")
    assert all(e.answer.replace(",", "").lstrip("-").isdigit() for e in examples)
    assert not [e.origin for e in examples if "<<" in e.solution or "####" in e.solution]


def test_the_ten_intents_keep_their_whole_test_set(shared_data):
    train, test = (str(shared_data / f"banking77/ten_{split}.csv") for split in ("train", "test"))
    splits = load_splits(DataSettings(train=train, eval=test))
    assert (len(splits.train + splits.validation), len(splits.eval), splits.notes) == (300, 300, [])


@pytest.mark.parametrize("name", ["color_grid", "color_hexagon", "shape_morph"])
def test_picture_puzzles_load_as_they_lie(shared_data, name):
    splits = load_splits(DataSettings(train=str(shared_data / f"puzzlevqa/{name}.json")))
    sides = (splits.train, splits.validation, splits.eval)
    examples = [example for side in sides for example in side]
    assert splits.columns == {role: role for role in ("question", "image", "answer", "options")}
    assert len(examples) > 80 and find_notation(examples) == "text"
    assert not [note for note in splits.notes if "left out" in note]
    assert sum(len({e.group for e in side}) for side in sides) == len({e.group for e in examples})
