import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rft
from rft.cli import main
from rft.core.config.data import DataSettings
from rft.core.generation import Completion
from rft.core.types import images_of
from rft.data.sources import read_source
from rft.runs.store.answer_settings import AnswerSettings, stored_config
from rft.runs.store.folder import RunFolder
from rft.serving.sections import Sections, split
from tests.scripted import TOPICS, topic_rows, write_rows
from tests.tiny import save_picture

TRACE = (
    "<thinking>\n2+2=5\n</thinking>\n<reflection>\nNo.\n</reflection>\n<output>\nIt is \\boxed{4}.\n</output>"
)


def asked(requests):
    return [(one.messages, one.max_tokens, one.temperature, one.top_p, one.n) for one in requests]


@pytest.mark.parametrize(
    "settings", [{}, {"method": "random_lessons", "memory.form": "notes", "memory.written": True}]
)
def test_every_arm_is_asked_just_what_the_run_asked_it(scripted_run, policy, tmp_path, settings):
    scripted_run(policy, rounds=1, **{"memory.background": 2} | settings)
    run = RunFolder(tmp_path / "run")
    held_out = list(run.split("eval"))
    measured = asked(policy.requests)
    for arm in ("base", "memory", "dpo", "dpo+memory"):
        policy.requests.clear()
        with rft.load(run.path, arm=arm) as model:
            answers = model.answer_all(one.question for one in held_out)
        assert all(request in measured for request in asked(policy.requests))
        assert bool(policy.learned) == ("dpo" in arm)
        assert [(one.text, tuple(case.lesson_id for case in one.lessons)) for one in answers] == [
            (one.response, one.lesson_ids) for one in run.arm(arm)
        ]
        assert all(one.lessons for one in answers) == ("memory" in arm)
    assert rft.load(run.path).arm == run.summary.read().recommended


def test_it_needs_none_of_the_users_files_and_runs_no_grader(finished, policy, tmp_path):
    own, trace = tmp_path / "own", tmp_path / "grader ran"
    own.mkdir()
    (own / "grade.py").write_text(
        f"open({str(trace)!r}, 'w')\ndef grade(response, answer):\n    return response == answer\n"
    )
    (own / "say.txt").write_text("Name the {{ topic }}.")
    (own / "retry_lessons.jinja").write_text("{{ notes | length }} notes. {{ question }}")
    settings = {"task.function": f"{own}/grade.py:grade", "task.instruction_file": own / "say.txt"}
    run = finished(task="custom", prompts=own, **settings, **{"memory.form": "notes"})
    trace.unlink()
    question = f"{TOPICS['pin']} lost"
    expected = [
        {"role": "system", "content": "Name the {{ topic }}."},
        {"role": "user", "content": f"2 notes. {question}"},
    ]
    for folder in (own, run.path / "data", run.path / "rounds"):
        shutil.rmtree(folder)
    (tmp_path / "rows.csv").unlink()
    assert rft.load(run.path.rename(tmp_path / "moved"), arm="memory").messages(question) == expected
    assert not trace.exists() and not policy.requests


def test_the_datas_system_turn_is_delivered_with_the_instruction(briefed, tmp_path):
    system = f"{briefed.manifest.read()['instruction']}\n\nYou work at a bank."
    export = tmp_path / "export"
    assert main(["export", str(briefed.path), "--as", "adapter", "--to", str(export), "--with-memory"]) == 0
    assert "You work at a bank." not in (export / "README.md").read_text()
    for folder in (briefed.path, export):
        model = rft.load(folder, arm="memory")
        for history in ((), model.answer("Hello").history):
            assert model.messages("Again", history=history)[0]["content"] == system

    values = json.loads((export / "rft-export.json").read_text())
    del values["recipe"]["system"], values["contents"]
    (export / "rft-export.json").write_text(json.dumps(values | {"files": []}))
    assert rft.load(export).messages("Hello")[0]["content"] == values["recipe"]["instruction"]

    first, *others = briefed.split("eval")
    briefed.split("eval").write(
        [*others, rft.Example(id="", question="?", answer="", context=first.context[1:])]
    )
    assert AnswerSettings.of(briefed, stored_config(briefed)).system == ("You work at a bank.",)


def test_a_streamed_answer_is_taken_apart(finished, policy):
    model, pieces = rft.load(finished().path), []
    assert model.arm == "dpo+memory"
    policy.script = lambda request, rng: TRACE
    answer = model.answer("Two and two?", stream=pieces.append)
    assert "".join(pieces) == str(answer) == TRACE and len(pieces) > 1
    parts = (answer.thinking, answer.reflection, answer.output, answer.final)
    assert parts == ("2+2=5", "No.", "It is \\boxed{4}.", "4")


@given(st.lists(st.sampled_from([*"<>/ a", "think", "ing", "<reflection>", "</", "output>", "<think>"])))
def test_sections_do_not_depend_on_where_the_text_is_cut(pieces):
    sections, texts = Sections(), dict.fromkeys(("thinking", "reflection", "output"), "")
    for index, piece in enumerate([*pieces, ""]):
        for name, text in sections.feed(piece, last=index == len(pieces)):
            texts[name] += text
    assert {name: text.strip() for name, text in texts.items()} == split("".join(pieces))


def test_a_long_conversation_loses_its_oldest_turns_and_says_so(finished, policy, tiny_model):
    run = finished(**{"model.name": tiny_model(max_position_embeddings=400)})
    model, history = rft.load(run.path, arm="base"), [{"role": "system", "content": "Be brief."}]
    policy.script = lambda request, rng: Completion("card")
    for number in range(2):
        history = model.answer(f"{number} {'x' * 100}", history=history).history
    assert [turn["role"] for turn in history] == ["system", *["user", "assistant"] * 2]
    with pytest.warns(UserWarning, match="oldest turns"):
        answer = model.answer(f"2 {'x' * 100}", history=history)
    assert answer.dropped_turns == 2
    system, *turns = policy.requests[-1].messages
    assert system["content"].endswith("Be brief.")
    assert [turn["content"][0] for turn in turns] == list("1c2")


def test_a_correction_is_used_from_then_on(finished):
    run, question = finished(), "an unheard-of request"
    model = rft.load(run.path, arm="memory")
    assert model.answer(question).final != "loan"
    with pytest.warns(UserWarning, match="no longer describes"):
        saved = model.remember(question, answer="loan")
    answer = rft.load(run.path, arm="memory").answer(question)
    assert (answer.final, answer.lessons[0].lesson_id) == ("loan", saved.id)
    with pytest.raises(rft.InputError, match="reads no lessons"):
        rft.load(run.path, arm="dpo").remember(question, answer="loan")


def test_options_are_lettered_as_in_the_run(finished, tmp_path):
    rows = [(question, "card", "loan", "pin", label) for question, label in topic_rows(30)]
    data = write_rows(tmp_path / "choices.csv", rows, ("question", "A", "B", "C", "answer"))
    model = rft.load(finished(task="choice", **{"data.train": data}).path, arm="memory")
    assert model.messages("Which?", options=["up", "down"])[-1]["content"].endswith("Which?\nA. up\nB. down")
    with pytest.warns(UserWarning):
        assert model.remember("Which?", options=["up", "down"], answer="down").response == "B"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_correction_is_withheld_from_its_row_and_its_images_rows(finished, tiny_model, tmp_path):
    pictures = [save_picture(tmp_path / f"{i}.png", (10 * i, 0, 0)) for i in range(20)]
    header, options = ("question", "answer", "image", "A", "B", "C"), list(TOPICS)
    rows = [(*row, picture, *options) for row, picture in zip(topic_rows(20), pictures, strict=True)]
    data = write_rows(tmp_path / "seen.csv", rows, header)
    run = finished(task="choice", method="memory_only", data__train=data, model__name=tiny_model("idefics3"))
    model, picture = rft.load(run.path, arm="memory"), save_picture(tmp_path / "new.png", (1, 200, 3))
    asked = [("odd words", picture), ("more odd words", picture), ("strange text", "")]
    new = write_rows(tmp_path / "new.csv", [(text, "pin", image, *options) for text, image in asked], header)
    saved = {
        model.remember(text, answer="pin", options=options, images=image or ()).id
        for text, image in asked[::2]
    }
    typed = [model.answer(text, options=options, images=image or ()) for text, image in asked]
    measured = model.answer_all(read_source(new, "eval", DataSettings()).examples)
    for free, guarded in zip(typed, measured, strict=True):
        assert (own := free.lessons[0].lesson_id) in saved
        assert own not in [case.lesson_id for case in guarded.lessons]


def test_a_url_selects_the_server_and_the_runs_own_is_never_used(finished, policy, monkeypatch):
    run, backends = finished(backend="server", **{"backend.url": "http://stored.invalid/v1"}), []
    monkeypatch.setattr(
        "rft.models.generation.backends.make_policy",
        lambda _, backend, *a, **k: backends.append(backend) or policy,
    )
    rft.load(run.path, url="http://mine.invalid/v1", api_key_env="MY_KEY").answer("Hello")
    rft.load(run.path)
    assert [(one.name, one.url, one.api_key_env) for one in backends] == [
        ("server", "http://mine.invalid/v1", "MY_KEY"),
        ("transformers", None, None),
    ]


def test_bad_input_is_named(finished, tmp_path):
    from PIL import Image

    run = finished(method="plain_dpo", **{"model.trust_remote_code": True})
    model = rft.load(run.path, trust_remote_code=True)
    for call, message in [
        (lambda: rft.load(run.path), "runs code of its own"),
        (lambda: rft.load(tmp_path), "neither a run nor"),
        (lambda: rft.load(run.path, arm="memory"), "arms are base, dpo"),
        (lambda: rft.load(run.path, url="localhost"), "must look like"),
        (lambda: model.answer(" "), "not a question"),
        (lambda: model.answer("?", options=["up", "down"]), "shows no options"),
        (lambda: model.answer("?", images=tmp_path / "no.png"), "does not exist"),
        (lambda: model.answer("?", images=Image.new("RGB", (8, 8))), "text model"),
        (lambda: model.answer("?", history=["Hi"]), "needs a role"),
        (lambda: model.answer_all("?"), "takes a list"),
        (lambda: model.answer_all([{"text": "?"}]), "no field 'text'"),
        (lambda: (run.set_summary_aside(), rft.load(run.path)), "rft resume"),
    ]:
        with pytest.raises(rft.InputError, match=message):
            call()


def test_a_training_question_is_shown_its_own_lesson_unless_it_comes_as_an_example(finished):
    run = finished()
    example = next(iter(run.split("train")))
    typed, guarded = rft.load(run.path, arm="memory").answer_all([example.question, example])
    assert typed.lessons[0].question == example.question
    assert guarded.lessons and example.question not in [case.question for case in guarded.lessons]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_conversations_images_come_before_the_lessons_and_never_exceed_the_limit(
    finished, policy, tiny_model, tmp_path
):
    pictures = [save_picture(tmp_path / f"{i}.png", (10 * i, 0, 0)) for i in range(20)]
    rows = [(*row, picture) for row, picture in zip(topic_rows(20), pictures, strict=True)]
    data = write_rows(tmp_path / "seen.csv", rows, ("question", "answer", "image"))
    run = finished(**{"data.train": data, "model.name": tiny_model("idefics3"), "model.max_images": 2})
    model, history, counts = rft.load(run.path, arm="memory"), (), []
    for picture in pictures[:3]:
        answer = model.answer(TOPICS["pin"], images=picture, history=history)
        history = answer.history
        counts.append(
            (len(images_of(policy.requests[-1].messages)), len(answer.lessons), answer.dropped_turns)
        )
    assert counts == [(2, 1, 0), (2, 0, 0), (2, 0, 2)]
