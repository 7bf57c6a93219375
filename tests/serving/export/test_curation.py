"""What an export holds and where it may go, on scripted runs."""

import errno
import json
import re
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import rft
from rft.cli import main
from rft.core.trace_format import parts_of
from rft.runs.store.folder import RunFolder
from rft.serving.export.curation import Row, sound_rows, without_majority
from tests.scripted import ScriptedPolicy, true_label, true_lesson


def export(run, kind, to, *options):
    return main(["export", str(run.path), "--as", kind, "--to", str(to), *options])


def read(folder):
    rows = [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]
    return rows, json.loads((folder / "rft-export.json").read_text())


@pytest.fixture
def run(scripted_run):
    """The model gets loans right and calls everything else a loan. On PINs it reflects badly."""

    def reflect(request, rng):
        question = request.messages[-1]["content"]
        if not question.startswith("Problem:"):
            return "loan"
        source = "" if true_label(question) == "card" else ", as the grader says"
        note = re.search("note[0-9]+", question)[0]
        return f"Reflection: Weigh {note} before choosing{source}.\n{true_lesson(question)}"

    policy = ScriptedPolicy(reflect, reflect)
    return RunFolder(scripted_run(policy, rounds=1, reflector__max_calls=100).run_dir)


@pytest.mark.from_base_model
def test_repeated_broken_and_leaking_pairs_are_removed_and_counted(run, tmp_path, capsys):
    pairs, held_out = list(run.round(1).pairs), next(iter(run.split("eval")))
    bad = [
        pairs[0],
        replace(pairs[1], chosen=[{"role": "assistant", "content": " "}]),
        replace(pairs[2], rejected=pairs[2].chosen),
        replace(pairs[3], example_id=held_out.id),
    ]
    run.round(1).pairs.write(pairs + bad)
    assert export(run, "pairs", tmp_path / "pairs") == 0
    rows, manifest = read(tmp_path / "pairs")
    assert [(row["prompt"], row["chosen"]) for row in rows] == [(pair.prompt, pair.chosen) for pair in pairs]
    assert set(rows[0]) == {"prompt", "chosen", "rejected", "source", "round", "example_id"}
    assert manifest["removed"] == {"repeat": 1, "empty": 1, "same_answers": 1, "held_out_problem": 1}
    assert "Removed: 1 repeat, 1 empty, 1 same_answers, 1 held_out_problem." in capsys.readouterr().out


@pytest.mark.from_base_model
def test_traces_are_balanced_and_instructions_cite_nothing_unseen(run, tmp_path):
    labels = Counter(one.answer for one in run.split("train"))
    wrong = labels["card"] + labels["pin"]
    assert export(run, "reflection-tuning", tmp_path / "out") == 0
    rows, manifest = read(tmp_path / "out")
    assert manifest["kinds"] == {"corrected": wrong, "kept": wrong}
    assert manifest["removed"] == {"unbalanced": labels["loan"]}
    for row in rows:
        trace = parts_of(row["completion"][0]["content"])
        assert trace.output == true_label(row["prompt"][-1]["content"])
        assert (trace.thinking == trace.output) == (row["kind"] == "kept")
    assert export(run, "reflection-tuning", tmp_path / "out", "--no-balance") == 0
    assert read(tmp_path / "out")[1]["rows"] == wrong + labels.total()

    assert export(run, "instructions", tmp_path / "reviews") == 0
    rows, manifest = read(tmp_path / "reviews")
    # The reflector is asked about two mistakes of each kind.
    assert (len(rows), manifest["removed"]) == (2, {"cites_grader": 2, "not_asked": wrong - 4})
    assert "Correct answer: card\nWrong attempt 1: loan" in rows[0]["instruction"]
    assert re.fullmatch(
        r'Weigh note\d+ before choosing.\s.*"plastic chip visa" means card', rows[0]["response"], re.S
    )


def test_a_thinking_models_traces_hold_its_answers_without_its_thinking(scripted_run, tmp_path):
    policy = ScriptedPolicy(lambda request, rng: "<think>\nA card? A pin?\n</think>\n\nloan")
    run = RunFolder(scripted_run(policy, rounds=1, method="plain_dpo").run_dir)
    assert export(run, "reflection-tuning", tmp_path / "out", "--no-balance") == 0
    rows, _ = read(tmp_path / "out")
    traces = [(row["kind"], parts_of(row["completion"][0]["content"])) for row in rows]
    assert {trace.thinking for kind, trace in traces if kind == "corrected"} == {"loan"}
    assert {trace.output for _, trace in traces} == {"card", "loan", "pin"}


def test_a_question_that_differs_from_a_held_out_one_in_punctuation_leaks():
    def row(question):
        example = rft.Example(id=question, question=question, answer="1")
        return Row(example=example, kind="", chats={"prompt": [{"role": "user", "content": question}]})

    rows = list(map(row, ["Well, what is 1.0", "Well what is 10?", "Well what is -1.0?"]))
    assert list(sound_rows(rows, [row("well what is 1.0?").example], Counter())) == rows[1:]


@given(st.lists(st.sampled_from("aaabc"), max_size=40))
def test_balancing_only_thins_a_majority_and_by_at_most_half(kinds):
    rows = [Row(example=None, kind=kind, chats={}) for kind in kinds]
    before, after = Counter(kinds), Counter(row.kind for row in without_majority(rows, 0))
    for kind, count in before.items():
        others = len(kinds) - count
        cut = count > others >= len(kinds) / 10
        assert after[kind] == (max(others, -(-count // 2)) if cut else count)


def test_mistakes_without_a_type_are_not_thinned():
    example = rft.Example(id="a", question="?", answer="")
    rows = [Row(example=example, kind=kind, chats={}) for kind in [""] * 8 + ["logic"] * 2]
    assert without_majority(rows, 0) == rows


@pytest.mark.from_base_model
def test_only_an_earlier_export_is_replaced_and_only_by_a_whole_one(run, tmp_path, monkeypatch, capsys):
    def state():
        return {path: path.read_bytes() for path in (tmp_path / "to").rglob("*") if path.is_file()}

    folder, file = tmp_path / "to" / "folder", tmp_path / "to" / "pairs.jsonl"
    for place in (folder, file, folder, file):
        assert export(run, "pairs", place) == 0
    assert sorted(path.name for path in file.parent.iterdir()) == [
        "folder",
        "pairs.jsonl",
        "pairs.rft-export.json",
    ]

    def disk_full(draft, place):
        if place in (folder, file):
            raise OSError(errno.ENOSPC, "No space left")
        draft.replace(place)

    before = state()
    run.round(1).pairs.write(list(run.round(1).pairs)[::-1])
    with monkeypatch.context() as patch:
        patch.setattr("rft.serving.export.destination.publish", disk_full)
        assert export(run, "pairs", folder) == export(run, "pairs", file) == 2
        assert capsys.readouterr().err.count("No space left") == 2
    assert state() == before

    (folder / ".notes").write_text("mine")
    (mine := file.with_name("mine.jsonl")).write_text("{}")
    file.write_text(file.read_text() + "{}\n")
    before = state()
    for place in (folder, file, mine, folder / ".notes", run.path, file.with_suffix(".csv")):
        assert export(run, "pairs", place) == 2
        assert "--to" in capsys.readouterr().err.splitlines()[-1]
    assert state() == before


def test_an_export_that_was_edited_or_is_of_another_kind_is_kept(run, tmp_path, capsys):
    def refused(kind, words):
        return export(run, kind, folder) == 2 and words in capsys.readouterr().err

    (run.adapter / "adapter_config.json").write_text("{}")
    save_file({}, run.adapter / "adapter_model.safetensors")
    folder = tmp_path / "model"
    assert export(run, "adapter", folder, "--with-memory") == 0
    rft.load(folder, arm="memory").messages("Merely used")
    assert export(run, "adapter", folder, "--with-memory") == 0
    weights = (folder / "adapter_model.safetensors").read_bytes()
    (folder / "adapter_model.safetensors").write_bytes(weights[::-1])
    assert refused("adapter", "adapter_model.safetensors was changed")
    (folder / "adapter_model.safetensors").write_bytes(weights)
    (folder / "memory" / "notes.txt").write_text("mine")
    assert refused("adapter", "memory was changed")
    (folder / "memory" / "notes.txt").unlink()
    assert refused("pairs", "--as adapter") and refused("merged", "--as adapter")
    for name, old, new, words in [
        ("README.md", "Measured", "measured", "README.md was changed"),
        ("rft-export.json", "Classify", "classify", "rft-export.json was changed"),
        ("rft-export.json", '"contents"', '"files"', "does not record its contents"),
    ]:
        text = (folder / name).read_text()
        (folder / name).write_text(text.replace(old, new))
        assert refused("adapter", words)
        (folder / name).write_text(text)
    memory = rft.Memory.open(folder)
    edited = memory.edit(memory.lessons()[0].id, lesson="My own words.")
    assert refused("adapter", "memory was changed")
    assert edited in rft.Memory.open(folder).lessons()


def test_a_run_that_never_trained_exports_its_prompt_and_memory(scripted_run, tmp_path, capsys):
    run = RunFolder(scripted_run(method="memory_only", rounds=1, **{"reflector.max_calls": 0}).run_dir)
    questions = [one.question for one in run.split("eval")]
    for kind in ("adapter", "merged"):
        assert export(run, kind, tmp_path / kind) == 0
        assert "No round trained" in capsys.readouterr().out
        assert (tmp_path / kind / "model.safetensors").exists() == (kind == "merged")
        answers = rft.load(tmp_path / kind).answer_all(questions)
        assert [one.text for one in answers] == [one.response for one in run.arm("memory")]

    for folder in (tmp_path / "adapter", run.path):
        with pytest.warns(UserWarning):
            rft.load(folder).remember("new words", answer="pin")
    assert export(run, "adapter", tmp_path / "adapter") == 2
    assert "would be lost" in capsys.readouterr().err
    assert export(run, "adapter", tmp_path / "later") == 0
    assert "memory has been changed" in (tmp_path / "later" / "README.md").read_text()

    assert export(run, "instructions", tmp_path / "none") == 2
    assert "not_asked" in capsys.readouterr().err and not (tmp_path / "none").exists()

    manifest = tmp_path / "later" / "rft-export.json"
    values = json.loads(manifest.read_text())
    values["recipe"]["model"]["trust_remote_code"] = True
    for change, message in [
        ({}, "code of its own"),
        ({"format": 2}, "Upgrade"),
        ({"kind": "pairs"}, "holds data"),
    ]:
        manifest.write_text(json.dumps(values | change))
        with pytest.raises(rft.InputError, match=message):
            rft.load(manifest.parent)
