import json
from importlib.resources import files

import pytest

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.task import TaskSettings
from rft.core.generation import Constraint, Request
from rft.core.prompts import Prompts
from rft.core.tools.call_logs import offering
from rft.core.tools.calls import Call, read_calls, write_calls
from rft.core.tools.schemas import as_tools
from rft.core.types import Example, user_turn
from rft.models.generation.chat import ChatFormat
from rft.models.generation.constraining import Constrainer, structured_outputs
from rft.models.generation.local.policy import TransformersPolicy
from rft.tasks.build import build_task
from tests.tiny import PLAIN

FIELDS = {"item": {"type": "string", "description": "It"}, "count": {"type": "integer", "description": "N"}}
TOOLS = as_tools(
    [{"name": "order", "description": "Buy.", "parameters": {"properties": FIELDS, "required": ["item"]}}]
)
CALL = write_calls([Call("order", {"item": "12", "count": 3})])
ASKED = [{"role": "system", "content": "Help.", "tools": TOOLS}, user_turn("Three of 12")]


def real_template(name):
    return files("trl").joinpath("chat_templates", f"{name}.jinja").read_text()


@pytest.mark.parametrize(
    ("family", "is_native"), [("qwen2_5", True), ("qwen3", True), ("qwen3_5_nothink", True), (None, False)]
)
def test_tools_and_calls_go_through_the_models_own_template(tiny_model, family, is_native):
    chat = ChatFormat(
        ModelSettings(name=str(tiny_model(template=real_template(family) if family else PLAIN)))
    )
    assert chat.calling.is_native == is_native
    later = chat.render(
        [*ASKED, {"role": "assistant", "content": CALL}, {"role": "tool", "content": "done42"}]
    )
    assert "Buy." in later and "done42" in later
    taught = chat.encode_answer(CALL, tools=TOOLS)
    assert read_calls(chat.completion(taught, tools=TOOLS).text)[1] == read_calls(CALL)[1]
    assert ("<function=order>" in chat.tokenizer.decode(taught)) == (family == "qwen3_5_nothink")


@pytest.mark.parametrize("share_prefixes", [True, False])
def test_a_random_model_keeps_to_each_form(tiny_model, share_prefixes):
    settings = ModelSettings(name=str(tiny_model()), dtype="float32")
    policy = TransformersPolicy(
        settings, BackendSettings(share_prefixes=share_prefixes), ChatFormat(settings), print
    )
    schema = {
        "type": "object",
        "properties": {"on": {"type": "boolean"}},
        "required": ["on"],
        "additionalProperties": False,
    }
    forms = [Constraint("regex", "yes|no|caf\u00e9"), Constraint("json", json.dumps(schema)), None]
    requests = [
        Request(messages=[user_turn("?")], max_tokens=24, n=12, temperature=2, constraint=form)
        for form in forms
    ]
    labels, objects, free = ({one.text for one in own} for _, own in sorted(policy.generate(requests)))
    assert len(labels) > 1 and labels <= {"yes", "no", "caf\u00e9"} and not free & labels
    assert objects <= {'{"on": true}', '{"on": false}'}


@pytest.mark.parametrize(
    ("response", "is_allowed"),
    [
        (CALL, True),
        (f"One moment.\n{CALL}\n{CALL}", True),
        ("No need.", True),
        (CALL.replace("order", "other"), False),
        (CALL.replace("3", '"3"'), False),
        (CALL.replace('"item": "12", ', ""), False),
    ],
)
def test_calls_are_held_to_their_schemas(tiny_model, response, is_allowed):
    chat = ChatFormat(ModelSettings(name=str(tiny_model())))
    request = Request(messages=ASKED, max_tokens=9, constraint=Constraint("calls"))
    matcher = Constrainer(chat).matcher(request)
    assert (matcher.consume_tokens(chat.tokenizer.encode(response)) and matcher.is_accepting()) == is_allowed
    assert '\\"order\\"' in structured_outputs(request, chat)["structural_tag"]


PLACE = {"properties": {"town": {"type": "string"}, "floor": {"type": "integer"}}, "required": ["town"]}
SENDING = {
    "properties": FIELDS
    | {"to": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/At"}}, {"type": "null"}]}},
    "required": ["item"],
    "$defs": {"At": PLACE},
}


@pytest.mark.parametrize(
    ("arguments", "keeps_to_schema"),
    [
        ({"count": 3, "item": "caf\u00e9"}, True),
        ({"item": "a", "count": None}, True),
        ({"count": 3.0, "item": "a"}, True),
        ({"to": [{"floor": 2, "town": "Vik"}, {"floor": None, "town": "Ness"}], "item": "a"}, True),
        ({"item": None}, False),
        ({"item": "a", "count": "3"}, False),
        ({"item": "a", "unlisted": 1}, False),
    ],
    ids=str,
)
def test_decoding_allows_what_is_taught(tiny_model, arguments, keeps_to_schema):
    offered = offering(as_tools([{"name": "send", "parameters": SENDING}]))
    logged = f"<tool_call>{json.dumps({'args': arguments, 'name': 'send'})}</tool_call>"
    example = Example(id="1", question="?", answer=logged, context=tuple(offered))
    task = build_task(TaskSettings(name="tools"), [example], Prompts())
    chat = ChatFormat(ModelSettings(name=str(tiny_model())))
    request = Request(messages=[*offered, user_turn("?")], max_tokens=9, constraint=task.form([example]))

    def is_allowed(response):
        matcher = Constrainer(chat).matcher(request)
        return matcher.consume_tokens(chat.tokenizer.encode(response)) and matcher.is_accepting()

    assert is_allowed(task.gold(example)) and task.grade(example, task.gold(example)).correct
    assert is_allowed(write_calls([Call("send", {"other": 1})])) != keeps_to_schema
