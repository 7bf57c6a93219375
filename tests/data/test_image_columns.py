import base64
import io
import json
import shutil
import warnings
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rft.core.config.data import DataSettings
from rft.core.disk.images import image_id, open_image
from rft.core.errors import InputError
from rft.core.identity import problem_id
from rft.core.row_needs import RowNeeds
from rft.data.files.rows import Table
from rft.data.parsing.columns import find_columns
from rft.data.parsing.examples import example_from_row, examples_from_table
from rft.data.parsing.image_cells import ImageFinder
from rft.data.sources import read_source
from rft.data.splits import load_splits


def png(shade):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(buffer, "PNG")
    return buffer.getvalue()


def url(shade):
    return "data:image/png;base64," + base64.b64encode(png(shade)).decode()


def shades(paths):
    return [open_image(path).getpixel((0, 0))[0] for path in paths]


@pytest.fixture(autouse=True)
def pictures(tmp_path):
    (tmp_path / "pics").mkdir()
    for shade in range(20):
        (tmp_path / f"pics/{shade}.png").write_bytes(png(shade))


@pytest.fixture
def jsonl(save):
    return lambda *rows, name="train.jsonl": save("\n".join(map(json.dumps, rows)), name)


def source(path, whole_rows=False, **keys):
    return read_source(str(path), "train", DataSettings(**keys), RowNeeds(whole_rows=whole_rows))


def row(image, question="q", answer="a", **more):
    return {"image": image, "question": question, "answer": answer, **more}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("pics/1.png", [1]),
        (" .\\pics\\1.png ", [1]),
        ("C:\\Users\\me\\pics\\1.png", [1]),
        ("/on/another/machine/pics/1.png", [1]),
        (["pics/2.png", "pics/1.png"], [2, 1]),
        ('["pics/2.png", "pics/1.png"]', [2, 1]),
        ("['pics/2.png', 'pics/1.png']", [2, 1]),
        ("pics/2.png; pics/1.png", [2, 1]),
        ({"path": "pics/1.png", "width": 4}, [1]),
        ([{"path": "pics/2.png"}, {"bytes": None, "path": "pics/1.png"}], [2, 1]),
        (url(3), [3]),
        (url(3).partition(",")[2].rstrip("="), [3]),
    ],
)
def test_a_cell_in_any_spelling(jsonl, cell, expected):
    (found,) = source(jsonl(row(cell, "<image>" * len(expected) + "\nq"))).examples
    assert (shades(found.images), found.question) == (expected, "q")
    assert found.id == problem_id("q", *map(image_id, found.images))


def test_a_large_data_url_is_no_overlong_field(jsonl):
    padded = base64.b64encode(png(5) + bytes(800_000)).decode()
    assert shades(source(jsonl(row(f"data:image/png;base64,{padded}"))).examples[0].images) == [5]


def test_paths_start_at_the_file_or_the_root_and_outlast_a_change_of_folder(save, tmp_path, monkeypatch):
    save("Photos\n\nimage,label\n1.png,cat\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(
        InputError, match=rf"train.csv:4: .*1.png does not exist.*image_root={tmp_path}/pics,"
    ):
        source("train.csv")
    with pytest.raises(InputError, match=r"data.image_root is .*pix, which is no folder"):
        source("train.csv", image_root="pix")
    (found,) = source("train.csv", image_root="pics").examples
    assert found.images == (str(tmp_path / "pics/1.png"),)


@pytest.mark.parametrize(
    ("cells", "keys", "expected"),
    [
        ({"Photo": "pics/1.png"}, {}, [1]),
        ({"image_2": "pics/2.png", "image_1": "pics/1.png", "image_3": None}, {}, [1, 2]),
        ({"after": "pics/2.png", "before": "pics/1.png"}, {"image_key": "before+after"}, [1, 2]),
        ({"meta": {"file": "pics/1.png"}}, {"image_key": "meta.file"}, [1]),
        ({"image": "pics/1.png", "source": "scan.png"}, {}, [1]),
        ({"image": "nginx:latest"}, {"image_key": "none"}, []),
        ({"avatar": "https://example.invalid/me.png"}, {}, []),
    ],
)
def test_the_columns_that_are_taken(jsonl, cells, keys, expected):
    (found,) = source(jsonl({"question": "Open a.png", "answer": "b.png", **cells}), **keys).examples
    assert shades(found.images) == expected
    assert (found.id == problem_id("Open a.png")) == (found.group is None) == (not expected)


def test_two_unnamed_columns_are_put_to_the_user(save):
    with pytest.raises(InputError, match=r"data.image_key=before\+after"):
        source(save("before,after,answer\npics/1.png,pics/2.png,a\n"))


def test_the_mark_stays_in_text_data_and_goes_with_the_images(jsonl):
    assert (
        source(jsonl({"question": "Is <image> SVG?", "answer": "a"})).examples[0].question
        == "Is <image> SVG?"
    )
    marked = jsonl(row("pics/1.png", "Look:<image> is\n<image>\nit red?"))
    assert source(marked, image_key="none").examples[0].question == "Look: is\nit red?"


def test_images_and_labels_alone(save):
    (found,) = source(save("id,file,label\n7,pics/1.png,big cat\n")).examples
    assert (found.question, found.answer, shades(found.images)) == (
        "What does this image show?",
        "big cat",
        [1],
    )
    doubtful = save("image,Frage,label\npics/1.png,Was ist das,cat\n,Und das,dog\n")
    with pytest.raises(InputError, match=r"'Frage'.*question_key=COLUMN, or ask the same"):
        source(doubtful)
    fixed = source(doubtful, question_key="Which pet?")
    assert [example.question for example in fixed.examples] == ["Which pet?"]
    assert fixed.problems == ["train.csv:3 is left out: it has no image in 'image'."]


def test_images_in_a_conversation_stay_with_their_turn(jsonl):
    def chat(first, second, **more):
        contents = (first, "x", second, "y")
        turns = [{"role": r, "content": c} for r, c in zip(["user", "assistant"] * 2, contents, strict=True)]
        return {"messages": turns, **more}

    one, two, slot = {"type": "text", "text": "one"}, {"type": "text", "text": "two"}, {"type": "image"}
    both = ["pics/1.png", "pics/2.png"]
    spellings = [
        chat([{"type": "image_url", "image_url": {"url": url(1)}}, one], [two, slot | {"image": both[1]}]),
        chat([slot | {"text": None, "index": 0}, one], [slot, two], images=both),
        chat("<image>\none", "two\n<image>", images=both),
    ]
    examples = [source(jsonl(spelling)).examples[0] for spelling in spellings]
    for found in examples:
        assert (found.question, shades(found.images), found.answer) == ("two", [2], "y")
        assert (found.context[0]["content"], shades(found.context[0]["images"])) == ("one", [1])
        assert (found.id, found.context[1]) == (examples[0].id, {"role": "assistant", "content": "x"})
    (unmarked,) = source(jsonl(chat("one", "two", image=both[0]))).examples
    assert (shades(unmarked.context[0]["images"]), unmarked.images) == ([1], ())
    (plain,) = source(jsonl(spellings[0]), image_key="none").examples
    assert plain.id == problem_id("two", "one", "x")


def test_images_as_datasets_stores_them(tmp_path):
    import datasets

    features = datasets.Features(picture=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    cells = [{"bytes": png(1), "path": "gone.png"}, str(tmp_path / "pics/2.png")]
    data = datasets.Dataset.from_dict({"picture": cells, "label": [0, 1]}, features)
    data.to_parquet(tmp_path / "set.parquet")
    data.save_to_disk(tmp_path / "saved")
    for label, shade in (("cat", 1), ("dog", 2)):
        (tmp_path / "sorted" / label).mkdir(parents=True)
        shutil.copy(tmp_path / f"pics/{shade}.png", tmp_path / "sorted" / label)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
        for name in ("set.parquet", "saved", "sorted"):
            examples = source(tmp_path / name, whole_rows=True).examples
            assert [(shades(e.images), e.answer) for e in examples] == [([1], "cat"), ([2], "dog")]
            assert "PNG" not in json.dumps(examples[0].columns)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (row("pics/gone.png"), "gone.png does not exist"),
        (row("pics"), "pics does not exist"),
        (row("x" * 5000), "xxx does not exist"),
        (row("cut.png"), "cut.png cannot be read"),
        (row("huge.ppm"), "huge.ppm has more than 50,000,000 pixels"),
        (row("data:image/png;base64,AAAA"), "its image cannot be read"),
        (row("data:image/png;base64,A"), "not valid base64"),
        (row({"name": "pics/1.png"}), "does not exist"),
        (row("https://example.invalid/1.png?key=secret"), "never fetches; download"),
        (row("pics/1.png", "<image><image>q"), "more images than it has"),
    ],
)
def test_one_bad_image_costs_its_row_and_many_stop_the_run(jsonl, save, bad, reason):
    save(png(1)[:45], "cut.png")
    save("P6 9000 9000 255 ", "huge.ppm")
    found = source(jsonl(row("pics/1.png"), bad))
    (problem,) = found.problems
    assert len(found.examples) == 1
    assert problem.startswith("train.jsonl:2 is left out") and reason in problem and "secret" not in problem
    with pytest.raises(InputError, match=rf"2 of the 4 rows.*train.jsonl:3: .*{reason}.*image_key=none"):
        source(jsonl(row("pics/1.png"), row(None), bad, bad))


def test_rows_without_an_image_are_counted_and_a_gap_is_refused(jsonl):
    found = source(
        jsonl(row("pics/1.png", b=None), row("", b=""), row("", b="pics/2.png")), image_key="image+b"
    )
    assert [len(example.images) for example in found.examples] == [1, 0]
    assert "have no image, and are asked without one; the first is train.jsonl:2" in found.notes[-1]
    assert "train.jsonl:3 is left out: it has no image in 'image'" in found.problems[0]


def test_questions_on_one_picture_stay_on_one_side(jsonl, tmp_path):
    def sides_per_picture(splits):
        sides = (splits.train, splits.validation, splits.eval)
        return sum(len({image_id(e.images[0]) for e in side}) for side in sides) / 10

    for shade in range(10):
        Image.open(tmp_path / f"pics/{shade}.png").save(tmp_path / f"{shade}.bmp")
    rows = [row(f"pics/{n}.png" if q % 2 else f"{n}.bmp", f"q{q}") for n in range(10) for q in range(6)]
    splits = load_splits(DataSettings(train=jsonl(*rows)))
    assert (
        sides_per_picture(splits) == 1 and "60 problems of train.jsonl share their image" in splits.notes[0]
    )
    assert sides_per_picture(load_splits(DataSettings(train=jsonl(*rows), group_key="none"))) > 1

    held_out = jsonl(row("0.bmp", "new"), name="test.jsonl")
    notes = load_splits(DataSettings(train=jsonl(*rows), eval=held_out)).notes
    assert sum("shows the image of held-out test.jsonl" in note for note in notes) == 6
    with pytest.raises(InputError, match=r"too few.*data.group_key=none"):
        load_splits(DataSettings(train=jsonl(*rows[:6])))


def test_reason_rft_files_with_a_folder_of_images_each(save, tmp_path):
    def rows(numbers):
        calls = "<answer>change_color(obj1, red), change_size(obj2, large)</answer>"
        shared = {"problem": "<image><image>\nWhy?", "problem_no_prompt": "[]", "cot": "So.", "answer": calls}
        return json.dumps(
            [{"id": f"t-{n}", "image": [f"{n}.png", {"path": "0.png"}], **shared} for n in numbers]
        )

    (tmp_path / "test_images").mkdir()
    for shade in (0, 1):
        (tmp_path / f"test_images/{shade}.png").write_bytes(png(100 + shade))
    settings = DataSettings(
        train=save(rows(range(1, 20)), "train.json"),
        eval=save(rows([1]), "test.json"),
        image_root=str(tmp_path / "pics"),
        eval_image_root=str(tmp_path / "test_images"),
    )
    before = list(warnings.filters)
    splits = load_splits(settings)
    assert (len(splits.train + splits.validation), warnings.filters) == (19, before)
    assert len(splits.notes) == 1 and "19 problems of train.json share one image" in splits.notes[0]
    (found,) = splits.eval
    assert (found.question, shades(found.images), found.solution) == ("Why?", [101, 100], "So.")
    assert found.answer == "change_color(obj1, red), change_size(obj2, large)"


def table_of(values):
    table = Table("t")
    table.add(values, "t:1")
    return table


def test_outputs_are_graded_without_their_images():
    table = table_of(row("gone.png", img="gone.png", response="a"))
    columns = find_columns(table, DataSettings(attempts_key="response"), need_question=False)
    assert example_from_row(table.rows[0], columns).images == ()


WORDS = st.sampled_from(
    ["path", "bytes", "url", "type", "image", "text", "<image>", "~/", "file://[", url(1)]
)
CELLS = st.recursive(
    WORDS | st.text(max_size=4) | st.binary(max_size=4) | st.none() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@given(CELLS, CELLS, st.sampled_from(["user", "system"]))
def test_any_cell_is_used_or_reported(image, content, role):
    turns = [{"role": role, "content": content}, {"role": "user", "content": "q"}]
    table = table_of({"image": image, "messages": turns, "answer": "a"})
    columns = find_columns(table, DataSettings())
    try:
        examples, problems = examples_from_table(table, columns, finder=ImageFinder(Path(__file__).parent))
    except InputError as error:
        examples, problems = [], [str(error)]
    assert len(examples) + len(problems) == 1 and all("t:1" in problem for problem in problems)
    assert all(set(shades(example.images)) <= {1} for example in examples)
