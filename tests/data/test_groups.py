import json
import random

import pytest
from PIL import Image

from rft.core.config.data import DataSettings
from rft.data.splits import load_splits
from rft.tasks.kinds import needs_of


@pytest.fixture
def split(save):
    def loaded(rows, task="exact", held_out=None, **keys):
        def saved(own, name):
            return own and save("".join(json.dumps(row) + "\n" for row in own), name)

        files = {"train": saved(rows, "train.jsonl"), "eval": saved(held_out, "test.jsonl")}
        return load_splits(DataSettings(**files, **keys), needs_of(task))

    return loaded


def sides(splits):
    """The answers, which name what a row shares."""
    return [{one.answer for one in side} for side in (splits.train, splits.validation, splits.eval)]


def is_apart(splits):
    return sum(map(len, sides(splits))) == len(set.union(*sides(splits)))


def story(number):
    return f"Boat {number} left at dawn. " + "The sea was calm and the nets came up full. " * 5


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        (lambda passage, asked: {"context": passage[:20], "question": asked}, {}),
        (
            lambda passage, asked: {"Body": passage, "Question": asked},
            {"question_key": "{Body} So {Question}"},
        ),
        (lambda passage, asked: {"article": passage, "ask": asked}, {"question_key": "article+ask"}),
        (lambda passage, asked: {"instruction": asked, "input": passage}, {}),
        (lambda passage, asked: {"prompt": f"Read this.\n\n{passage}\n\n{asked}"}, {}),
    ],
)
def test_rows_that_share_a_passage_stay_on_one_side(split, row, keys):
    rows = [row(story(n), f"Why {q}?") | {"answer": f"s{n}"} for n in range(12) for q in range(5)]
    splits = split(rows, **keys)
    assert is_apart(splits) and "60 problems of train.jsonl share their passage" in splits.notes[0]
    assert not is_apart(split(rows, group_key="none", **keys))


def test_a_held_out_files_passage_is_not_trained_on(split):
    rows = [{"passage": story(n), "question": "Who?", "answer": f"s{n}"} for n in range(20)]
    splits = split(rows, held_out=[rows[3] | {"question": "When?"}])
    assert (
        is_apart(splits) and "train.jsonl:4 is left out: it has the passage of held-out" in splits.notes[-1]
    )


@pytest.mark.parametrize(
    ("row", "task"),
    [
        (lambda n: {"context": story(n), "question": "Who?"}, "exact"),
        (lambda n: {"context": story(0), "question": f"Who {n}?"}, "exact"),
        (lambda n: {"context": story(n % 2), "question": f"Who {n}?"}, "exact"),
        (lambda n: {"context": story(n * (n < 6)), "question": f"Who {n}?"}, "exact"),
        (lambda n: {"context": "abcdef"[n % 6], "question": f"Who {n}?"}, "exact"),
        (lambda n: {"context": f"You are clerk {n % 4}.", "question": f"Who {n}?"}, "exact"),
        (lambda n: {"context": f"CREATE TABLE t{n % 9} (a)", "question": f"Who {n}?"}, "exact"),
        (lambda n: {"context": f"t{n % 9}(a, b)", "question": f"Who {n}?"}, "sql"),
        (lambda n: {"instruction": f"Classify as {story(n % 9)}", "input": f"Who {n}?"}, "exact"),
        (lambda n: {"system": story(n % 9), "question": f"Who {n}?"}, "exact"),
        (lambda n: {"question": f"{story(0)}\nWho {n}?"}, "exact"),
    ],
)
def test_an_instruction_a_schema_or_a_passage_of_its_own_moves_no_row(split, row, task):
    rows = [row(n) | {"answer": f"a{n}"} for n in range(60)]
    assert sides(split(rows, task)) == sides(split(rows, task, group_key="none"))


@pytest.fixture
def showing(tmp_path):
    def row(shades, answer):
        for shade in shades:
            Image.new("L", (4, 4), shade).save(tmp_path / f"{shade}.png")
        return {"images": [f"{shade}.png" for shade in shades], "question": "What differs?", "answer": answer}

    return row


@pytest.mark.parametrize("logo", [[], [255]])
def test_rows_that_share_one_of_their_images_stay_on_one_side(split, showing, logo):
    # Within a scene, each row shares one image with the next alone.
    rows = [
        showing([*logo, 10 * n + step, 10 * n + step + 1], f"s{n}") for n in range(10) for step in range(4)
    ]
    splits = split(rows)
    assert is_apart(splits) and not is_apart(split(rows, group_key="none"))
    random.Random(0).shuffle(rows)
    assert sides(split(rows)) == sides(splits)


@pytest.mark.parametrize("shades", [lambda n: [255, n], lambda n: [n, n + 1]], ids=["logo", "chain"])
def test_what_would_tie_all_rows_together_ties_none_and_is_said(split, showing, shades):
    splits = split([showing(shades(n), f"a{n}") for n in range(10)])
    assert len({one.group for one in splits.train + splits.validation + splits.eval}) == 10
    assert "10 problems of train.jsonl share one image" in splits.notes[0]
