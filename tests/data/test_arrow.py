import datasets
import pyarrow
import pyarrow.parquet
import pytest

from rft.core.errors import InputError
from rft.data.files.tables import read_rows

NAMED = [("a", "bad"), ("b", "good")]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture
def labelled():
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
    )
    return datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [0, 1, -1]}, features)


def test_class_labels_become_names_and_unlabelled_rows_are_reported(labelled, tmp_path, read, pairs):
    labelled.to_parquet(tmp_path / "t.parquet")
    labelled.save_to_disk(tmp_path / "saved")
    assert pairs(tmp_path / "t.parquet") == pairs(tmp_path / "saved") == NAMED
    assert read(tmp_path / "t.parquet")[1] == ["t.parquet:row 3 is left out: it has no answer in 'label'."]


def test_single_precision_numbers_keep_their_digits(tmp_path, pairs):
    table = pyarrow.table({"question": ["q"], "answer": pyarrow.array([0.1], pyarrow.float32())})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert pairs(tmp_path / "t.parquet") == [("q", "0.1")]


def test_a_split_is_named_or_follows_the_purpose(labelled, tmp_path, pairs):
    folder = tmp_path / "saved"
    datasets.DatasetDict(train=labelled.select([0]), test=labelled.select([1])).save_to_disk(folder)
    assert pairs(folder) + pairs(f"{folder}:test") == NAMED
    assert read_rows(folder, purpose="eval").rows[0].origin == "saved:test:row 1"
    for source, purpose in ((f"{folder}:dev", "eval"), (folder, "validation")):
        with pytest.raises(InputError, match="train, test"):
            read_rows(source, purpose=purpose)


def test_a_folder_laid_out_like_a_hub_repository(labelled, tmp_path, pairs):
    folder, card = tmp_path / "repository", "---\nconfigs:\n"
    for index, name in enumerate(("main", "hard")):
        (folder / name).mkdir(parents=True)
        labelled.select([index]).to_parquet(folder / name / "train.parquet")
        card += f"- config_name: {name}\n  data_files: {name}/train.parquet\n"
    (folder / "README.md").write_text(card + "---\n")
    assert pairs(folder, hub_config="hard") == NAMED[1:]
    with pytest.raises(InputError, match=r"data\.hub_config"):
        pairs(folder)


def test_a_hub_name_goes_to_the_library_and_a_mistyped_path_does_not(labelled, monkeypatch, pairs):
    asked = []
    monkeypatch.setattr(datasets, "load_dataset", lambda *args: asked.append(args) or {"test": labelled})
    assert pairs("owner/name:test", hub_config="main") == NAMED
    with pytest.raises(InputError, match="There is no file"):
        pairs("missing/train.csv")
    assert asked == [("owner/name", "main")]


def test_a_plain_folder_keeps_answers_as_typed(save, tmp_path, pairs):
    save("question,answer\nBond?,007\n")
    assert pairs(tmp_path) == [("Bond?", "007")]


def test_a_cut_parquet_file_is_refused(save):
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read_rows(save(b"PAR1 cut", "t.parquet"))
