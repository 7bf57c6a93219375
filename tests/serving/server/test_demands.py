"""`stop`, `response_format` and `tool_choice`."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.generation import Completion
from rft.core.tools.calls import Call, tools_of, write_calls
from rft.serving.server.demands import Stopper
from tests.diagnosis.known import write_jsonl
from tests.models.generation.mock_server import answer, serving
from tests.scripted import TOPICS, topic_rows
from tests.serving.server.conftest import QUESTION

COUNT = {"properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": COUNT}} for name in TOPICS]
PIN = {"type": "function", "function": {"name": "pin"}}


class Kind(pydantic.BaseModel):
    name: Literal["card", "loan"]


class Verdict(pydantic.BaseModel):
    kind: Kind
    sure: bool


@given(st.lists(st.text("ab\n", max_size=4)), st.lists(st.text("ab\n", min_size=1, max_size=3), max_size=3))
def test_text_ends_before_the_first_stop_however_it_is_cut(pieces, stops):
    text, stopper = "".join(pieces), Stopper(stops)
    ends = (text[:end] for end in range(len(text) + 1) if text[:end].endswith(tuple(stops)))
    first = next(ends, None)
    expected = text if first is None else first[: -max(len(one) for one in stops if first.endswith(one))]
    assert "".join(map(stopper.feed, pieces)) + stopper.feed("", last=True) == expected


def test_stop_ends_the_text_and_the_models_work(served, policy):
    def endless(request, write):
        write("one two")
        while True:
            write("\nmore")

    served.correct("corrected", "a new label")
    assert served.answer("corrected", stop=" new") == "a"
    policy.stream = endless
    reply = served.ask(QUESTION, stop=["\n", "never"])
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("one two", "stop")
    assert reply.usage.prompt_tokens and reply.usage.completion_tokens
    chunks = [chunk.choices[0] for chunk in served.ask(QUESTION, stop="o\nm", stream=True)]
    assert ("".join(one.delta.content or "" for one in chunks), chunks[-1].finish_reason) == (
        "one tw",
        "stop",
    )


@pytest.mark.slow
def test_a_real_model_keeps_to_a_schema_a_call_and_a_stop(real_run, serve):
    served = serve(real_run.path)
    asked = {"model": "memory", "messages": [{"role": "user", "content": QUESTION}]}
    plain = served.answer(QUESTION)
    assert served.answer(QUESTION, stop=plain[2:]) == plain[:2]

    served.correct(QUESTION)
    completions = served.openai.chat.completions
    assert completions.parse(**asked, response_format=Verdict).choices[0].message.parsed.kind.name
    assert served.openai.responses.parse(model="base", input=QUESTION, text_format=Verdict).output_parsed.kind
    assert served.answer(QUESTION, response_format={"type": "json_object"}, max_tokens=4).startswith("{")
    tools = [*TOOLS, openai.pydantic_function_tool(Verdict)]
    for choice, names in (("required", {*TOPICS, "Verdict"}), (PIN, {"pin"})):
        (reply,) = served.ask(QUESTION, tools=tools, tool_choice=choice).choices
        assert reply.finish_reason == "tool_calls" and reply.message.tool_calls[0].function.name in names
    (call,) = served.ask(QUESTION, tools=tools[-1:], tool_choice="required").choices[0].message.tool_calls
    assert Verdict.model_validate_json(call.function.arguments)


def test_a_schema_that_cannot_be_followed_is_refused_before_the_model(served, policy):
    for schema in ({"type": "nothing"}, {"$ref": "#/missing"}, {"$ref": f"{served.url}/health"}):
        with pytest.raises(openai.BadRequestError, match="schema cannot be followed"):
            served.ask(QUESTION, response_format={"type": "json_schema", "json_schema": {"schema": schema}})
    with pytest.raises(openai.BadRequestError, match="not in tools"):
        served.ask(QUESTION, tools=TOOLS[:1], tool_choice=PIN)
    assert not policy.requests


def test_a_task_without_tools_answers_as_if_none_were_offered(served, policy):
    assert served.answer(QUESTION, tools=TOOLS) == served.answer(QUESTION) == "card"
    assert policy.requests[0] == policy.requests[1]


def test_a_host_is_asked_in_its_own_terms_and_held_to_them(serve, run):
    replies = [answer("OK")]
    with serving(lambda route, body: replies[-1]) as other:
        served = serve(run.path, upstream=other)
        for demand in ({"response_format": {"type": "json_object"}}, {"tools": TOOLS, "tool_choice": PIN}):
            with pytest.raises(openai.InternalServerError, match="does not keep to"):
                served.ask(QUESTION, **demand)
        (_, as_json), (_, as_call) = other.seen[-2:]
        assert as_json["response_format"]["type"].startswith("json")
        assert ([one["function"]["name"] for one in as_call["tools"]], as_call["tool_choice"]) == (
            ["pin"],
            "required",
        )
        replies.append(answer(None, tool_calls=[{"function": {"name": "pin", "arguments": '{"n": 1}'}}]))
        assert served.ask(QUESTION, tools=TOOLS, tool_choice=PIN).choices[0].message.tool_calls


def test_a_model_that_has_learned_tools_calls_as_it_is_told(finished, serve, policy, tmp_path):
    rows = [
        {"question": question, "answer": [Call(name, {"n": 1})._asdict()], "tools": TOOLS}
        for question, name in topic_rows(18)
    ]
    data = write_jsonl(tmp_path / "log.jsonl", rows)
    served = serve(finished(task="tools", method="memory_only", **{"data.train": data}).path)
    first = served.ask(QUESTION, tools=TOOLS).choices[0].message
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "42"}
    messages = [{"role": "user", "content": QUESTION}, first, result]
    reply = served.openai.chat.completions.create(
        model="memory", messages=messages, tools=TOOLS, tool_choice="none"
    )
    sent = policy.requests[-1].messages
    assert not reply.choices[0].message.tool_calls and not tools_of(sent) and "<tool_call>" not in str(sent)
    assert [turn["content"] for turn in sent[-3:]] == [QUESTION, "card(n=1)", "42"]

    policy.script = lambda request, rng: write_calls([Call("pin", {"n": 1}), Call("loan", {"n": 2})])
    counts = [
        len(served.ask(QUESTION, parallel_tool_calls=one).choices[0].message.tool_calls)
        for one in (True, False)
    ]
    assert counts == [2, 1]
    policy.script = lambda request, rng: Completion('<think>\n{"name": "pin", "arguments": {"n": 2}}')
    (call,) = served.ask(QUESTION, tool_choice=PIN).choices[0].message.tool_calls
    (form,) = json.loads(policy.requests[-1].constraint.spec)["anyOf"]
    assert (call.function.arguments, form["properties"]["name"]) == ('{"n": 2}', {"const": "pin"})
