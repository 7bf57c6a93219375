"""A correction's life, as callers see it."""

import json
import random
import shutil
from pathlib import Path

import pytest

import rft
from rft.cli import main
from rft.core.tools.calls import Call
from rft.runs.store.corrected import corrections_of
from rft.runs.store.folder import RunFolder
from tests.diagnosis.known import write_jsonl
from tests.scripted import TOPICS, topic_rows, write_rows
from tests.serving.server.conftest import CHAT, QUESTION, chat

SECRET = "plastic chip visa of account 4711"


def test_saving_again_puts_it_in_force_whatever_became_of_its_lesson(served, memory):
    id = served.ask(QUESTION).id
    for spoil in (
        memory.delete,
        lambda lesson: memory.edit(lesson, answer="pin"),
        lambda lesson: memory.edit(lesson, response="pin"),
        lambda lesson: memory.edit(lesson, question="something else"),
        memory.purge,
    ):
        for again in (id, served.ask(QUESTION).id):
            spoil(served.feedback(id, answer="loan").json()["lesson"]["id"])
            assert (
                not (spoilt := served.ask(QUESTION)).corrected or spoilt.choices[0].message.content != "loan"
            )
            assert served.feedback(again, answer="loan").json()["applies_to"]
            assert served.answer(QUESTION) == "loan"
            served.feedback(again, withdraw=True)


def test_a_correction_follows_its_edits_into_training_and_keeps_its_pin(served, run, memory):
    first = served.correct("plastic chp visa", lesson="Mind the loan.")
    memory.edit(first["lesson"]["id"], question=QUESTION, answer="pin", pinned=True)
    assert served.ask(QUESTION).corrected and not served.ask("plastic chp visa").corrected
    assert [(one.question, one.answer) for one, _ in corrections_of(run)] == [(QUESTION, "pin")]

    second = served.correct(QUESTION, "other")["lesson"]["id"]
    assert memory.get(second).lesson.pinned
    memory.restore(first["lesson"]["id"])
    assert (served.answer(QUESTION), memory.get(second).lesson.status) == ("pin", "deleted")
    assert [one.answer for one, _ in corrections_of(run)] == ["pin"]


def test_without_a_memory_a_correction_is_kept_for_training_and_can_be_withdrawn(finished, serve):
    run = finished(method="plain_dpo", **{"memory.k": None, "memory.background": None})
    served = serve(run.path)
    saved = served.correct(QUESTION, model="base")
    assert (saved["state"], len(corrections_of(run))) == ("kept", 1)
    assert served.feedback(saved["id"], withdraw=True).json()["changed"]
    assert corrections_of(run) == [] and served.page("queue")["totals"]["wrong"] == 1


def refusal(served, answer, **options):
    reply = served.feedback(served.ask("Which one?", **options).id, answer=answer)
    assert reply.status_code in (200, 400)
    return reply.json()["error"]["message"] if reply.status_code == 400 else None


def test_sql_that_cannot_be_right_is_refused_by_a_run_and_by_its_export(serve, sql_run, tmp_path):
    served = serve(sql_run.path)
    unsound = ["DELETE FROM staff", "SELECT nope FROM", "SELECT 1; DROP TABLE staff", '[["n1"]]', "no idea"]
    assert [one for one in unsound if not refusal(served, one)] == []
    assert "nope" in refusal(served, "SELECT nope FROM staff")
    assert not served.ask("Which one?").corrected and not sql_run.feedback.all()
    with rft.load(sql_run.path, arm="memory") as model, pytest.raises(rft.InputError, match="cannot be the"):
        model.remember("Which one?", answer=unsound[0])

    lesson = served.correct("Which one?", "SELECT pay FROM staff")["lesson"]["id"]
    for field in ("answer", "response"):
        assert served.http.post(f"/page/lessons/{lesson}", json={field: unsound[0]}).status_code == 400
    assert served.answer("Which one?") == "SELECT pay FROM staff"

    to = tmp_path / "export"
    assert main(["export", str(sql_run.path), "--as", "adapter", "--with-memory", "--to", str(to)]) == 0
    exported = serve(to)
    assert all(refusal(exported, one) for one in unsound) and not refusal(exported, "SELECT name FROM staff")


@pytest.mark.parametrize(
    ("task", "answer", "refused", "accepted"),
    [
        ("labels", str, {"laon": "'loan'", "cardd": "'card'"}, ["loan", "mortgage", "card2"]),
        (
            "transform",
            "change_kind(obj1, {})".format,
            {
                "change_kind(obj2, pin); change_kind(obj3": "Only 'change_kind(obj2, pin)'",
                "change_knd(obj2, pin)": "change_kind(obj2, pin)",
                "change_kind(obj2, sideways)": "form",
                "pin": "no call",
            },
            ["change_kind(obj7,pin)"],
        ),
        (
            "json",
            '{{"kind": "{}"}}'.format,
            {'{"kind": "pin"': "not JSON", '{"knid": "pin"}': '"kind"', '{"kind": "pin", "x": 1}': "form"},
            [json.dumps({"kind": "long " * 40})],
        ),
    ],
)
def test_a_mistyped_answer_is_refused_with_the_reason(
    finished, serve, tmp_path, task, answer, refused, accepted
):
    rows = write_rows(tmp_path / "own.csv", [(question, answer(label)) for question, label in topic_rows(18)])
    served = serve(finished(task=task, method="memory_only", **{"data.train": rows}).path)
    for given, reason in refused.items():
        assert reason in refusal(served, given)
    assert not any(refusal(served, given) for given in accepted)


def test_a_call_that_the_tools_cannot_take_is_refused(finished, serve, tmp_path):
    tools = [{"name": name, "parameters": {"properties": {"n": {"type": "integer"}}}} for name in TOPICS]
    rows = [
        {"question": question, "answer": [Call(name, {"n": 1})._asdict()], "tools": tools}
        for question, name in topic_rows(18)
    ]
    data = write_jsonl(tmp_path / "log.jsonl", rows)
    served = serve(finished(task="tools", method="memory_only", **{"data.train": data}).path)
    assert "cannot be read" in refusal(served, '<tool_call>{"name": "loan", "arguments": {')
    calls = [Call("lone", {}), Call("loan", {"n": "x"}), Call("loan", {"m": 1}), Call("loan", {"n": 2})]
    assert [bool(refusal(served, json.dumps([call._asdict()]))) for call in calls] == [
        True,
        True,
        True,
        False,
    ]


def test_no_reply_has_another_callers_words_even_after_training(serve, served, run, tmp_path):
    served.correct(SECRET, lesson="Account 4711 is in debt.")
    served.correct(f"{SECRET} too", None, lesson="Ask about 4711.")
    assert served.answer("plastic chip visa of account") == "loan"
    trained = rft.train({"from_run": run.path, "run_dir": tmp_path / "next", "backend": "transformers"})
    for server in (served, serve(trained.run_dir)):
        for stream in (False, True):
            body = chat("plastic chip visa of account", stream=stream)
            assert "account 4711" not in (text := server.http.post(CHAT, json=body).text.lower())
            assert "about 4711" not in text and "lessons" in text
        assert [one["lesson"] for one in server.ask(SECRET).lessons] == [""]
    assert len(served.ask(TOPICS["pin"]).lessons) == 2


def test_a_named_callers_correction_is_theirs_alone_until_the_keeper_shares_it(served, policy):
    saved = served.correct(SECRET, user="first")
    assert served.answer(SECRET, user="first") == served.answer(f"{SECRET} again", user="first") == "loan"
    policy.requests.clear()
    for other in ({"user": "second"}, {}):
        assert served.answer("plastic chip visa of account", **other) == "card"
    assert "4711" not in str(policy.requests)
    assert served.answer(SECRET, user="second") == "card"

    served.page("answers", {"id": saved["id"], "answer": "loan", "for_everyone": True})
    assert served.answer(SECRET, user="second") == served.answer(SECRET, user="first") == "loan"


@pytest.mark.parametrize("name", ["answers", "export"])
def test_what_the_last_release_stored_still_applies(
    name, serve, tmp_path, monkeypatch, tiny_model, word_embedder
):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(tiny_model())
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "format1-late" / name, name)
    served, folder = serve(name), RunFolder(name)
    stored = [one for one in folder.feedback.all() if one.answer]
    assert [served.answer(one.question) for one in stored] == [one.answer for one in stored] != []
    for withdraw in (True, False):
        served.feedback(stored[0].id, **{"withdraw": True} if withdraw else {"answer": stored[0].answer})
        assert served.ask(stored[0].question, max_tokens=1).corrected != withdraw
    if name == "answers":
        only_logged = served.feedback("chatcmpl-e7be6ea5a683ba13ea4a0ac7", answer="savings").json()
        assert served.answer(folder.feedback.get(only_logged["id"]).question) == "savings"
    served.correct(stored[0].question, "mortgage")
    assert served.page(f"answers/{stored[0].id}")["state"] == "replaced"


@pytest.mark.parametrize("seed", range(3))
def test_answers_agree_with_the_page_through_any_corrections_edits_withdrawals_and_restarts(
    serve, run, memory, seed
):
    rng, served = random.Random(seed), serve(run.path)
    questions = [f"{words} asked" for words in TOPICS.values()]
    # What a person would expect, kept apart from the server: each card's correction, and the one in force.
    asked, corrections, lessons, in_force = {}, {}, {}, {}

    def end(id):
        for question in [question for question, own in in_force.items() if own == id]:
            del in_force[question]

    for step in range(50):
        act = rng.choice(["new", "save", "save", "edit", "move", "withdraw", "delete", "restore", "restart"])
        id, answer = rng.choice(sorted(lessons, key=list(asked).index) or [None]), f"label {rng.randrange(3)}"
        if act == "new" or id is None:
            question = rng.choice(questions)
            asked[id := served.ask(question).id] = question
            lessons[id] = served.feedback(id, correct=False, answer=answer).json()["lesson"]["id"]
            corrections[id], in_force[question] = (question, answer), id
        elif act == "save":
            served.page("answers", {"id": id, "answer": answer})
            end(id)
            corrections[id], in_force[asked[id]] = (asked[id], answer), id
        elif act == "edit":
            served.page(f"lessons/{lessons[id]}", {"answer": answer})
            corrections[id] = corrections[id][0], answer
        elif act == "move":
            memory.edit(lessons[id], question=(question := rng.choice(questions)))
            corrections[id] = question, corrections[id][1]
            if id in in_force.values():
                end(id)
                in_force[question] = id
        elif act == "withdraw":
            served.feedback(id, withdraw=True)
            end(id)
        elif act == "delete":
            memory.delete(lessons[id])
            end(id)
        elif act == "restore":
            served.page(f"lessons/{lessons[id]}", {"status": "active"})
            in_force[corrections[id][0]] = id
        else:
            served.stop()
            served = serve(run.path)

        expected, where = dict(corrections[id] for id in in_force.values()), (step, act)
        replies = {question: served.ask(question) for question in questions}
        given = {
            question: one.choices[0].message.content for question, one in replies.items() if one.corrected
        }
        listed = served.page("lessons", show="yours")["lessons"]
        assert given == expected, where
        assert sorted((one["question"], one["answer"], one["state"]) for one in listed) == sorted(
            (*one, "in force") for one in expected.items()
        ), where
        cards = {id: served.page(f"answers/{id}") for id in asked}
        assert {id for id, card in cards.items() if card["state"] == "in force"} == set(in_force.values()), (
            where
        )
        assert {id: card["answer"] for id, card in cards.items()} == {id: corrections[id][1] for id in asked}
        waiting = {id for id in asked if corrections[id][0] not in in_force}
        assert {one["id"] for one in served.page("queue")["wrong"]} == waiting, where
        assert {one.question: one.answer for one, _ in corrections_of(run)} == expected, where


def test_a_follow_up_has_the_cases_and_the_correction_of_its_conversation(sql_run, serve, policy):
    served, query = serve(sql_run.path), "SELECT pay FROM staff WHERE name = 'n2'"
    one, other = (example.question for example in list(sql_run.split("train"))[:2])

    def after(first):
        turns = [("user", first), ("assistant", "SELECT pay FROM staff"), ("user", "And last year?")]
        messages = [{"role": role, "content": text} for role, text in turns]
        return served.openai.chat.completions.create(model="memory", messages=messages)

    reply = after(one)
    # The nearest case, and then the conversation.
    assert [turn["content"] for turn in policy.requests[-1].messages[-5::2]] == [one, one, "And last year?"]
    served.feedback(reply.id, answer=query).raise_for_status()
    assert after(one).choices[0].message.content == query
    assert after(other).choices[0].message.content != query
