"""The clients that people use, as they come."""

import json
import os
import subprocess
import sys
from pathlib import Path

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from rft.core.errors import ServerError
from rft.core.generation import Completion
from tests.scripted import copies_nearest_case
from tests.serving.server.conftest import CHAT, QUESTION, chat

CLOCK = {"name": "clock", "description": "The time now.", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture
def obliging(served, policy):
    """Its model keeps to a JSON constraint, as a real one must."""

    def script(request, rng):
        if request.constraint.kind != "json":
            return copies_nearest_case(request, rng)
        if forms := json.loads(request.constraint.spec).get("anyOf"):
            return json.dumps(
                {"name": forms[0]["properties"]["name"]["const"], "arguments": {"topic": "card"}}
            )
        return '{"topic": "card"}'

    policy.script = script
    return served


@pytest.mark.slow
@pytest.mark.parametrize(("library", "count"), [("langchain", 14), ("litellm", 6)])
def test_a_library_asks_streams_and_gets_structured_output(obliging, library, count, tmp_path):
    command = [sys.executable, Path(__file__).with_name("clients.py"), library, f"{obliging.url}/v1"]
    # No proxy, key or tracing of the user's.
    bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    done = subprocess.run(command, env=bare, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads(done.stdout.splitlines()[-1]) == {"answers": ["card"] * count, "elsewhere": []}


def test_what_changes_no_answer_is_accepted(served):
    first = served.ask(QUESTION).choices[0].message
    turns = [
        {
            "role": "developer",
            "content": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "x"}}],
        },
        {"role": "user", "name": "someone", "content": QUESTION},
        first.model_dump() | {"reasoning_content": "Hm.", "provider_specific_fields": {"refusal": None}},
        {"role": "user", "content": QUESTION},
    ]
    idle = {"store": True, "metadata": {"a": "b"}, "service_tier": "auto", "prompt_cache_key": "k", "n": 1}
    idle |= {"modalities": ["text"], "logit_bias": {}, "stop": [], "parallel_tool_calls": False, "top_p": 1}
    reply = served.openai.chat.completions.create(model="memory", messages=turns, **idle)
    assert reply.choices[0].message.content == "card"


def test_open_webuis_requests_are_answered(served):
    """Its chat offers tools of its own, and sends their results as text blocks."""
    call = {"id": "c1", "index": 0, "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    tools = [{"type": "function", "function": CLOCK}]
    chatting = chat(stream=True, stream_options={"include_usage": True}, tools=tools)
    result = [{"type": "text", "text": QUESTION, "cache_control": {"type": "ephemeral"}}]
    steps = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    steps.append({"role": "tool", "tool_call_id": "c1", "content": result})
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hello"}]},
        {"type": "reasoning", "id": "r1", "summary": [], "encrypted_content": None},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]},
        {"type": "function_call", "call_id": "c1", "name": "clock", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": QUESTION},
    ]
    responding = {"model": "memory", "input": items, "instructions": "Be brief.", "stream": True, "seed": 3}
    for route, body in (
        (CHAT, chatting),
        (CHAT, chatting | {"messages": chatting["messages"] + steps}),
        (CHAT, chat(stream=False, max_tokens=1000, temperature=0.8, top_p=0.9, seed=1, stop=["\n"])),
        ("/v1/responses", responding | {"tools": [{"type": "function", "strict": False, **CLOCK}]}),
    ):
        reply = served.http.post(route, json=body)
        assert reply.status_code == 200 and '"error": {' not in reply.text and '"lessons"' in reply.text, (
            reply.text
        )


def events_of(served, **body):
    """Each is checked against the library's own types."""
    text = served.http.post("/v1/responses", json={"model": "memory", "stream": True, **body}).text
    lines = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    events = list(map(pydantic.TypeAdapter(ResponseStreamEvent).validate_json, lines))
    assert [one.sequence_number for one in events] == list(range(len(events)))
    return events


def test_responses_answer_whole_or_streamed_and_take_feedback(served, policy):
    whole = served.openai.responses.create(model="memory", input=QUESTION, instructions="Be brief.")
    assert (whole.output_text, whole.status, len(whole.lessons)) == ("card", "completed", 2)
    assert (
        Response.model_validate(whole.to_dict()) and "Be brief." in policy.requests[0].messages[0]["content"]
    )
    with served.openai.responses.stream(model="memory", input=QUESTION) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()
    assert (pieces, streamed.output_text) == (list("card"), "card")
    assert served.feedback(streamed.id, answer="loan").json()["state"] == "in force"
    assert events_of(served, input=QUESTION)[-1].response.output_text == "loan"

    served.openai.responses.create(model="base", input="And then?", previous_response_id=streamed.id)
    assert [turn["content"] for turn in policy.requests[-1].messages[1:]] == [QUESTION, "card", "And then?"]
    for id in ("resp_unknown", served.ask(QUESTION).id):
        with pytest.raises(openai.NotFoundError):
            served.openai.responses.create(model="base", input="Hi", previous_response_id=id)
    with pytest.raises(openai.BadRequestError, match="200 messages"):
        turns = [{"role": "user", "content": "Hi"}] * 199
        served.openai.responses.create(model="base", input=turns, previous_response_id=streamed.id)
    with pytest.raises(openai.BadRequestError, match="does not honour conversation"):
        served.openai.responses.create(model="base", input="Hi", conversation="one")


def test_responses_call_and_say_when_they_were_cut_off_or_failed(obliging, policy):
    tools = [
        {"type": "function", "name": "sort", "parameters": {"properties": {"topic": {}}}, "strict": False}
    ]
    events = events_of(
        obliging, input=QUESTION, tools=tools, tool_choice={"type": "function", "name": "sort"}
    )
    (call,) = events[-1].response.output
    assert call.arguments == '{"topic": "card"}' == "".join(getattr(one, "delta", "") for one in events)

    policy.script = lambda request, rng: Completion("ca", "length")
    last = events_of(obliging, input=QUESTION, max_output_tokens=2)[-1]
    assert (last.type, last.response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )
    assert policy.requests[-1].max_tokens == 2

    def breaking(request, write):
        write("ca")
        raise ServerError("It broke off.")

    policy.stream = breaking
    assert events_of(obliging, input=QUESTION)[-1].type == "response.failed"
    with pytest.raises(openai.APIError, match="broke off"):
        list(obliging.openai.responses.create(model="memory", input=QUESTION, stream=True))
