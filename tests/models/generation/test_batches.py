"""Asking through files, whatever comes back."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.errors import InputError, WaitingForReplies
from rft.core.generation import Completion, Request
from rft.core.types import user_turn
from rft.models.generation.remote.batches import Batches
from tests.models.generation.batch_service import answer, records, reply, save
from tests.tiny import save_picture

REQUESTS = [Request(messages=[user_turn(f"é\u2028{i}")], max_tokens=9, temperature=0.7) for i in range(20)]
TEXTS = [f"É\u2028{i}" for i in range(20)]


class Asker:
    """Each call is that of a run that has just been resumed."""

    def __init__(self, folder):
        self.folder, self.said = Path(folder), []

    def __call__(self, requests=REQUESTS):
        batches = Batches("strong", self.folder, "rft resume RUN", self.said.append)
        return [completions for _, completions in sorted(batches.generate(requests))]

    def texts(self):
        return [one.text for (one,) in self()]

    def waits(self, requests=REQUESTS):
        with pytest.raises(WaitingForReplies) as waiting:
            self(requests)
        return waiting.value.requests


@pytest.fixture
def ask(tmp_path):
    return Asker(tmp_path)


def shout(body):
    return body["messages"][-1]["content"].upper()


def good(path):
    return [reply(one, shout(one["body"])) for one in records(path)]


def refused(line, message, status=400):
    body = {"error": {"message": message, "type": "invalid_request_error", "code": None}}
    return line | {"response": {"status_code": status, "body": body}}


def expired(line):
    return line | {"response": None, "error": {"code": "batch_expired", "message": "Too late."}}


def refused_by_vllm(line, message="Too long."):
    error = {"error": {"message": message, "type": "BadRequestError", "code": 400}}
    return line | {"response": {"status_code": 400, "body": None}, "error": error}


def silent(line):
    return reply({"custom_id": line["custom_id"], "body": {}}, None, "length")


def test_requests_are_written_once_as_the_api_takes_them(ask):
    path = ask.waits([REQUESTS[0]] * 2)
    (line,) = records(path)
    body = {"model": "strong", "messages": REQUESTS[0].messages, "max_completion_tokens": 9}
    body |= {"temperature": 0.7, "top_p": 1, "seed": 0}
    assert line == {
        "custom_id": line["custom_id"],
        "method": "POST",
        "url": "/v1/chat/completions",
        "body": body,
    }
    assert ask.waits() == path and list(ask.folder.iterdir()) == [path]
    answer(path, shout)
    assert ask([REQUESTS[0]] * 2) == [[Completion(TEXTS[0], "stop", (), 50, 7)]] * 2
    assert len(records(ask.waits())) == 19


def test_several_choices_images_and_no_usage(ask, tmp_path):
    picture = save_picture(tmp_path / "picture.png", "red")
    requests = [
        replace(REQUESTS[0], n=3),
        replace(REQUESTS[1], n=2, temperature=0),
        replace(REQUESTS[2], n=2),
    ]
    path = ask.waits([*requests, Request(messages=[user_turn("What?", [str(picture)])], max_tokens=9)])
    *lines, seeing = records(path)
    assert [line["body"].get("n") for line in lines] == [3, None, 2]
    assert seeing["body"]["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/png")
    replies = [reply(line, "Cut short", "length") for line in lines]
    replies[2]["response"]["body"] = {"choices": [{"message": {"content": "Two words"}}]}
    save(path, replies)
    cut = Completion("Cut short", "length", (), 50, 7)
    assert ask(requests) == [
        [cut] * 3,
        [cut] * 2,
        [Completion("Two words", "stop", (), 4, 3), Completion("")],
    ]
    assert ask.said == ["strong gives fewer choices than `n` asks for. The others count as empty."]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda line: line | {"custom_id": "another"}, "no reply"),
        (expired, "batch_expired: Too late"),
        (refused_by_vllm, "Too long"),
        (lambda line: line | {"response": None, "error": "Not served."}, "Not served"),
        (lambda line: refused(line, "No such model.", 404), "No such model"),
        (lambda line: line | {"response": {"status_code": 500}}, "status 500"),
        (lambda line: line | {"response": {"body": {"choices": [7]}}}, "a line that is no chat completion"),
        (silent, "max_completion_tokens ran out before any text"),
    ],
)
def test_a_few_failures_count_as_empty_and_most_are_refused(ask, spoil, cause):
    path = ask.waits()
    lines = good(path)
    replies = save(path, [*map(spoil, lines[:19]), lines[19]])
    with pytest.raises(InputError, match=rf"leaves 19 of 20 requests unanswered: {cause} \(19\)"):
        ask()
    save(path, [*map(spoil, lines[:2]), *lines[2:]])
    assert ask.texts() == ["", "", *TEXTS[2:]]
    assert ask.said == [
        f"{replies} leaves 2 of 20 requests unanswered: {cause} (2). They count as empty replies."
    ]


def test_more_failures_are_asked_for_once_more(ask):
    first = ask.waits()
    save(first, good(first)[8:])
    second = ask.waits()
    assert records(second) == records(first)[:8]
    save(second, good(second)[7:])
    assert ask.texts() == [""] * 7 + TEXTS[7:]


def test_a_lone_request_that_always_fails_ends(ask):
    for _ in range(2):
        path = ask.waits(REQUESTS[:1])
        save(path, map(expired, good(path)))
    assert ask(REQUESTS[:1]) == [[Completion("")]]


def test_what_a_refused_file_answers_is_not_bought_again(ask):
    first = ask.waits()
    replies = save(first, good(first)[:4])
    replies.write_bytes(replies.read_bytes().rpartition("É".encode()[1:])[0])
    with pytest.raises(InputError, match=f"17 of 20 .* cut short .* delete {first}"):
        ask()
    first.unlink()
    second = ask.waits()
    assert (second.name, len(records(second))) == ("2.requests.jsonl", 17)
    answer(second, shout)
    assert ask.texts() == TEXTS


def test_the_wrong_file_is_refused(ask):
    earlier = answer(ask.waits(REQUESTS[:19]), shout)
    path = ask.waits()
    for content, cause in {
        earlier.read_bytes(): "is another batch's",
        b'{"id": "batch_1", "status": "completed"}': "is not a batch's output",
        path.read_bytes(): "is not a batch's output",
        b"": r"no reply \(1\)",
    }.items():
        save(path, []).write_bytes(content)
        with pytest.raises(InputError, match=cause):
            ask()
    answer(path, shout)
    assert ask.texts() == TEXTS


def test_a_refused_parameter_is_left_out_from_then_on(ask):
    first = ask.waits(REQUESTS[:10])
    save(
        first, [refused(one, "Unsupported value: 'temperature' does not support 0.7.") for one in good(first)]
    )
    second = ask.waits(REQUESTS[:10])
    save(second, [refused_by_vllm(one, "This model's maximum context length is 8.") for one in good(second)])
    answer(ask.waits(REQUESTS[:10]), shout)
    last = ask.waits()
    assert {tuple(line["body"]) for line in records(last)} == {("model", "messages", "top_p", "seed")}
    answer(last, shout)
    assert ask.texts() == TEXTS


def test_it_says_when_openai_would_refuse_the_size(ask, monkeypatch):
    monkeypatch.setattr("rft.models.generation.remote.batches._MOST_REQUESTS", 19)
    with pytest.raises(WaitingForReplies, match="split it by lines"):
        ask()


@given(
    st.randoms(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\n\n", ""]),
)
def test_order_repeats_errors_and_encoding_change_nothing(rng, encoding, line_end):
    with tempfile.TemporaryDirectory() as folder:
        ask = Asker(folder)
        path = ask.waits()
        lines = good(path)
        lines += [*rng.sample(lines, 3), *map(expired, rng.sample(lines, 3)), silent(lines[0])]
        rng.shuffle(lines)
        text = "".join(json.dumps(line, ensure_ascii=False) + line_end for line in lines)
        save(path, []).write_bytes(text.encode(encoding))
        assert (ask.texts(), ask.said) == (TEXTS, [])
