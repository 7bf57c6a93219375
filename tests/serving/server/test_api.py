import base64
import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from PIL import Image

import rft
from rft.cli import main
from rft.core.generation import Completion
from tests.models.generation.mock_server import answer, refusal, serving
from tests.serving.server.conftest import CHAT, chat

QUESTION = "plastic chip visa and more"


def streamed(served, question, model):
    chunks = list(served.ask(question, model, stream=True, stream_options={"include_usage": True}))
    assert chunks[-1].usage.total_tokens and chunks[-2].choices[0].finish_reason
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])


@pytest.mark.slow
def test_a_real_model_answers_as_it_was_measured_streamed_or_not_and_many_at_once(real_run, serve):
    run = real_run
    served, questions = serve(run.path), [one.question for one in run.split("eval")]
    arms = [model.id for model in served.openai.models.list()]
    assert sorted(arms) == ["base", "dpo", "dpo+memory", "memory"]
    measured = {arm: [one.response for one in run.arm(arm)] for arm in arms}
    assert measured["base"] != measured["dpo"]
    with ThreadPoolExecutor(32) as clients:
        whole = {arm: clients.map(served.answer, questions, [arm] * 99) for arm in arms}
        pieces = {arm: clients.map(streamed, [served] * 99, questions, [arm] * 99) for arm in arms}
    assert {arm: list(whole[arm]) for arm in arms} == measured == {arm: list(pieces[arm]) for arm in arms}


def test_an_answer_names_its_lessons(served, run):
    reply = served.ask(QUESTION)
    with rft.load(run.path, arm="memory") as model:
        loaded = model.answer(QUESTION)
    assert reply.choices[0].message.content == loaded.text == "card"
    assert [one["id"] for one in reply.lessons] == [one.lesson_id for one in loaded.lessons] != []
    assert served.http.get("/health").json() == {"status": "ok"}


def test_bad_requests_are_refused_in_openais_shape(served, policy):
    with pytest.raises(openai.NotFoundError, match="The models are"):
        served.ask(QUESTION, "gpt")
    with pytest.raises(openai.BadRequestError, match="does not honour logit_bias") as refused:
        served.ask(QUESTION, logit_bias={"1": 2})
    assert refused.value.code == "unsupported_parameter"
    policy.requests.clear()
    for body in (
        *(
            chat(n=2),
            chat(stop=7),
            chat(tool_choice="required"),
            chat(temperature=3),
            chat(messages=[]),
            chat(""),
            chat("x" * 100_001),
        ),
        chat(messages=[{"role": "assistant", "content": "Hi"}]),
        *(
            chat([{"type": "image_url", "image_url": {"url": url}}])
            for url in (f"{served.url}/health", "a.png")
        ),
    ):
        reply = served.http.post(CHAT, json=body)
        assert reply.status_code == 400 and reply.json()["error"]["message"], body
    for content in (b"{", b"[" * 100_000, b"\xff"):
        assert (
            served.http.post(CHAT, content=content, headers={"Content-Type": "application/json"}).status_code
            == 400
        )
    assert not policy.requests
    assert served.ask(QUESTION, n=1, frequency_penalty=0, stop=None, max_tokens=3, temperature=0.5).choices
    assert (policy.requests[0].max_tokens, policy.requests[0].temperature) == (3, 0.5)


def test_top_p_alone_samples_unless_it_is_the_usual_one(served, policy):
    for options in ({"top_p": 0.9}, {"top_p": 0.9}, {"top_p": 1}, {"top_p": 0.9, "temperature": 0}):
        served.ask(QUESTION, **options)
    assert [(one.temperature, one.top_p) for one in policy.requests] == [(1, 0.9), (1, 0.9), (0, 1), (0, 0.9)]
    assert policy.requests[0].seed != policy.requests[1].seed


def test_an_image_comes_as_a_data_url(finished, tiny_model, serve, policy):
    run = finished(
        method="plain_dpo",
        **{"model.name": tiny_model("idefics3"), "memory.k": None, "memory.background": None},
    )
    Image.new("RGB", (9, 9), "red").save(file := io.BytesIO(), "PNG")
    picture = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"},
    }
    served = serve(run.path)
    reply = served.ask([picture, {"type": "text", "text": "Which?"}], "base")
    assert Image.open(policy.requests[-1].messages[-1]["images"][0]).getpixel((0, 0)) == (255, 0, 0)
    assert served.feedback(reply.id, answer="card").json()["applies_to"] == []
    assert Image.open(run.feedback.get(reply.id).images[0]).size == (9, 9)


def test_other_sites_can_neither_read_nor_write(served):
    for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, {"Host": "other.example"}):
        assert served.http.get("/page/lessons", headers=headers).status_code == 403
        assert served.http.post(CHAT, json=chat(), headers=headers).status_code == 403
    assert (
        served.http.post(CHAT, content=json.dumps(chat()), headers={"Content-Type": "text/plain"}).status_code
        == 415
    )
    assert served.http.post(CHAT, json=chat(), headers={"Origin": served.url}).status_code == 200


def test_a_key_guards_all_but_the_empty_page(serve, run):
    served = serve(run.path, key="sesame")
    assert served.answer(QUESTION) == "card"
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        statuses = [
            served.http.get(route, headers=headers).status_code
            for route in ("/v1/models", "/page/lessons", "/", "/health")
        ]
        assert statuses == [401, 401, 200, 200]


def test_the_command_refuses_an_unsafe_or_taken_address_before_loading(capsys):
    assert main(["serve", "nowhere", "--host", "0.0.0.0"]) == 2
    assert "--api-key-env" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "nowhere", "--port", str(taken.getsockname()[1])]) == 2
    assert "Cannot listen" in capsys.readouterr().err


def test_limits_refuse_at_once_and_hanging_up_frees_a_place(serve, run, policy):
    served, begun, freed = serve(run.path, max_requests=1), threading.Event(), threading.Event()
    with served.begin("", length=10**9) as connection:
        assert b" 413 " in connection.recv(100)

    def endless(request, write):
        begun.set()
        try:
            while not freed.wait(0.01):
                write("on ")
        finally:
            freed.set()
        return Completion("")

    policy.stream, answering = endless, policy.stream
    with served.begin(json.dumps(chat())):
        assert begun.wait(30)
        with pytest.raises(openai.RateLimitError):
            served.ask(QUESTION)
        assert served.http.get("/health").status_code == 200
    assert freed.wait(30)
    policy.stream = answering
    assert served.answer(QUESTION) == "card"


def test_any_endpoint_can_answer_with_the_memory_alone(serve, run):
    with serving(lambda route, body: answer(f"{len(body['messages'])} turns")) as other:
        served = serve(run.path, upstream=other)
        assert [model.id for model in served.openai.models.list()] == ["memory", "base"]
        assert (served.answer(QUESTION), streamed(served, QUESTION, "base")) == ("6 turns", "2 turns")


def test_without_the_log_no_question_is_written_unless_it_gets_feedback(serve, run):
    served = serve(run.path, logs=False)
    reply = served.ask("a secret question")
    assert not [path for path in run.path.rglob("*") if path.is_file() and b"a secret" in path.read_bytes()]
    assert served.feedback(reply.id, correct=False).status_code == 200
    assert run.feedback.get(reply.id).question == "a secret question"


def test_an_upstreams_refusal_is_an_error_and_quotes_no_other_caller(serve, run):
    def script(route, body):
        said = json.dumps(body["messages"])
        return refusal(f"Not allowed: {said[-300:]}") if "forbidden" in said else answer("card")

    with serving(script) as other:
        served = serve(run.path, upstream=other)
        for stream in (False, True):
            with pytest.raises(openai.BadRequestError, match="Not allowed"):
                served.ask("forbidden words", stream=stream)
        served.correct("my balance is 4711")
        with pytest.raises(openai.BadRequestError) as refused:
            served.ask("my balance is forbidden")
        assert "4711" in json.dumps(other.seen[-1]) + json.dumps(other.seen[-2])
        assert "4711" not in refused.value.response.text
        assert served.answer(QUESTION) == "card"


def test_the_page_is_for_this_machine_or_for_its_own_key(serve, run):
    def statuses(served, key, **headers):
        headers["Authorization"] = f"Bearer {key}"
        return [
            served.http.get(route, headers=headers).status_code for route in ("/v1/models", "/page/queue")
        ]

    one_key, two_keys = serve(run.path, key="caller"), serve(run.path, key="caller", page_key="keeper")
    assert statuses(one_key, "caller") == [200, 200]
    assert statuses(one_key, "caller", Forwarded="for=unknown") == [200, 403]
    assert statuses(two_keys, "caller") == [200, 401]
    assert statuses(two_keys, "keeper", Forwarded="for=unknown") == [401, 200]


def test_the_servers_own_key_is_not_sent_upstream(run, monkeypatch):
    monkeypatch.setenv("RFT_API_KEY", "the-callers-key")
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    with serving(lambda route, body: answer("OK")) as other:
        flags = ["--port", "0", "--url", other.url, "--model", "any", "--api-key-env", "RFT_API_KEY"]
        assert main(["serve", str(run.path), *flags]) == 0
    assert set(other.keys) == {None}
