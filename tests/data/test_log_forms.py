"""One conversation, as each provider, framework and public data set logs it."""

import csv
import json
from pathlib import Path

import pytest

from rft.cli import main
from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.tools.call_logs import as_reply
from rft.core.tools.calls import Call, read_calls, steps_of, tools_of, write_calls
from rft.core.tools.schemas import as_tools, default_of
from rft.data.sources import read_source
from rft.tasks.kinds import needs_of

CASES = Path(__file__).parents[1] / "cases"
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOL = {"name": "tide", "description": "High tide.", "parameters": SCHEMA}
VIK, NESS = {"port": "Vik"}, {"port": "Ness"}
CALLS = [Call("tide", VIK), Call("tide", NESS)]
ASKED, SAID = "Vik and Ness?", "Six and nine."


def text(words, kind="text"):
    return [{"type": kind, "text": words}]


def sharegpt(*turns):
    return [{"from": role, "value": value} for role, value in turns]


LANGCHAIN = [
    {"type": "human", "content": ASKED},
    {
        "type": "ai",
        "content": [{"type": "tool_use", "id": "a", "name": "tide", "input": VIK}],
        "tool_calls": [{"name": "tide", "args": VIK, "id": "a"}, {"name": "tide", "args": NESS, "id": "b"}],
        "invalid_tool_calls": [],
    },
    {"type": "tool", "tool_call_id": "b", "content": "r9"},
    {"type": "tool", "tool_call_id": "a", "content": "r6"},
    {"type": "ai", "content": SAID, "tool_calls": []},
]
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}
LOGS = {
    "anthropic": {
        "system": text("It is May."),
        "tools": [{"name": "tide", "description": "High tide.", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": text(ASKED)},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                    {"type": "tool_use", "id": "a", "name": "tide", "input": VIK},
                    {"type": "tool_use", "id": "b", "name": "tide", "input": NESS},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "b", "content": text("r9")},
                    {"type": "tool_result", "tool_use_id": "a", "content": "r6"},
                ],
            },
            {"role": "assistant", "content": text(SAID)},
        ],
    },
    "responses": {
        "instructions": "It is May.",
        "tools": [{"type": "function"} | TOOL],
        "input": [
            {"type": "message", "role": "user", "content": text(ASKED, "input_text")},
            {"type": "reasoning", "id": "r", "summary": [], "content": []},
            {
                "type": "function_call",
                "id": "1",
                "call_id": "a",
                "name": "tide",
                "arguments": json.dumps(VIK),
            },
            {
                "type": "function_call",
                "id": "2",
                "call_id": "b",
                "name": "tide",
                "arguments": json.dumps(NESS),
            },
            {"type": "function_call_output", "call_id": "b", "output": "r9"},
            {"type": "function_call_output", "call_id": "a", "output": "r6"},
            {"type": "message", "role": "assistant", "content": text(SAID, "output_text")},
        ],
    },
    "langchain": {"system": "It is May.", "tools": [TOOL], "messages": LANGCHAIN},
    "langchain's dicts": {
        "system": "It is May.",
        "tools": [{"name": "tide", "description": "High tide.", "args": SCHEMA["properties"]}],
        "messages": [{"type": turn["type"], "data": turn} for turn in LANGCHAIN],
    },
    "langchain's dumps": {
        "system": "It is May.",
        "tools": [TOOL],
        "messages": [
            {"lc": 1, "type": "constructor", "id": ["langchain", CLASSES[turn["type"]]], "kwargs": turn}
            for turn in LANGCHAIN
        ],
    },
    "gemini": {
        "system": "It is May.",
        "tools": [{"functionDeclarations": [TOOL]}],
        "contents": [
            {"role": "user", "parts": [{"text": ASKED}]},
            {"role": "model", "parts": [{"functionCall": {"name": "tide", "args": a}} for a in (VIK, NESS)]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "tide", "response": {"h": h}}} for h in ("r6", "r9")],
            },
            {"role": "model", "parts": [{"text": SAID}]},
        ],
    },
    "toolace": {
        "system": f"It is May. You can invoke:\n{json.dumps([TOOL | {'required': None}])}. \n"
        "Put it in the format of [func1(name=value, name2=value2...), func2(params)]\n",
        "conversations": sharegpt(
            ("user", ASKED),
            ("assistant", '[tide(port="Vik"), tide(port="Ness")]'),
            ("tool", json.dumps([{"name": "tide", "results": hour} for hour in ("r6", "r9")])),
            ("assistant", SAID),
        ),
    },
    "glaive": {
        "system": f"SYSTEM: It is May. Use these if required -\n{json.dumps(TOOL, indent=4)}\n\n",
        "chat": f"USER: {ASKED}\n\n\n"
        + "".join(
            f"""ASSISTANT: <functioncall> {{"name": "tide", "arguments": '{json.dumps(a)}'}}\n\n"""
            for a in (VIK, NESS)
        )
        + f"FUNCTION RESPONSE: r6\n\nFUNCTION RESPONSE: r9\n\n\nASSISTANT: {SAID} <|endoftext|>\n\n",
    },
    "hermes": {
        "category": "Sea",
        "conversations": sharegpt(
            (
                "system",
                "It is May. Signatures are within <tools> </tools> tags.\n"
                f"<tools>\n{[{'type': 'function', 'function': TOOL}]}\n</tools>\nWrite each call so:\n"
                '<tool_call>\n{"name": <function-name>, "arguments": <args-dict>}\n</tool_call>',
            ),
            ("human", ASKED),
            (
                "gpt",
                "\n".join(
                    f"<tool_call>\n{ {'arguments': a, 'name': 'tide'} }\n</tool_call>" for a in (VIK, NESS)
                ),
            ),
            ("tool", "<tool_response>\nr6\n</tool_response>\n<tool_response>\nr9\n</tool_response>\n"),
            ("gpt", SAID),
        ),
    },
}


def read(path, task="tools"):
    return read_source(str(path), "train", DataSettings(), needs_of(task))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("form", LOGS)
def test_every_form_gives_the_same_problems(tmp_path, form, suffix):
    row, path = LOGS[form], tmp_path / f"log.{suffix}"
    if suffix == "jsonl":
        path.write_text(f"{json.dumps(row)}\n" * 2)
    elif suffix == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([row, row.values(), row.values()])
    else:
        import pyarrow as pa
        import pyarrow.parquet

        try:
            table = pa.Table.from_pylist([row, row])
        except pa.ArrowException:  # text in one turn and parts in the next fit no one type
            table = pa.Table.from_pylist([row | {"messages": json.dumps(row["messages"])}] * 2)
        pyarrow.parquet.write_table(table, path)
    source = read(path)
    first, second = source.examples[:2]
    assert not source.problems and len(source.examples) == 4
    assert (first.question, read_calls(first.answer), second.answer) == (ASKED, ("", CALLS), SAID)
    *_, six, nine = steps_of(second.question)
    assert "r6" in six["content"] and "r9" in nine["content"] and "tool_response" not in six["content"]
    assert tools_of(first.context) == as_tools([TOOL])
    system = first.context[-1]["content"]
    assert system.startswith("It is May.") and not set(system) & set("{}[]<>")


def test_every_case_gets_its_verdict(capsys):
    assert main(["grade", "--task", "tools", str(CASES / "tools.jsonl")]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(rows) == 16 and [row["verdict"] for row in rows] == [row["expected"] for row in rows]


def test_the_cases_logs_are_read_as_turns():
    items, chat = read(CASES / "call_items.jsonl").examples, read(CASES / "chat_as_text.jsonl").examples
    assert [turn["role"] for turn in steps_of(items[0].question)] == ["user", "assistant", "tool"]
    assert len(items) == 6 and items[0].answer == write_calls([Call("get_tide", NESS)])
    assert len(chat) == 12 and [one.answer for one in chat[:2]] == [
        write_calls([Call("get_tide", VIK)]),
        "At six.",
    ]
    assert all(tools_of(one.context)[0]["function"]["name"] == "get_tide" for one in items + chat)


ONE = json.dumps({"name": "tide", "arguments": VIK})
WIRE = {"id": "1", "type": "function", "function": {"name": "tide", "arguments": json.dumps(VIK)}}


@pytest.mark.parametrize(
    "reference",
    [
        "tide(port='Vik')",
        'tide({"port": "Vik"})',
        "```python\n[tide(port='Vik')]\n```",
        'One moment. [tide(port = "Vik",)]',
        ["tide(port='Vik')"],
        f"Looking.\n```json\n{ONE}\n```",
        f"[TOOL_CALLS] [{ONE}]",
        f"<|python_tag|>{ONE}<|eom_id|>",
        f"<TOOLCALL>[{ONE}]</TOOLCALL>",
        f"<tool_call>\\n{ONE}\\n</tool_call>",
        f"<think>Or [tide(port='Ness')]?</think><function_call>{ONE}</function_call>",
        '<function=tide>{"port": "Vik"}</function>',
        'Thought: look it up.\nAction: tide\nAction Input: {"port": "Vik"}',
        "[{'name': 'tide', 'args': {'port': 'Vik'}, 'type': 'tool_call'}]",
        {"role": "assistant", "content": "", "toolCalls": [{"toolName": "tide", "args": str(VIK)}]},
        {"tool": "tide", "tool_input": VIK, "log": "Invoking"},
        {"thought": "", "tool_calls": [json.loads(ONE)]},
        {"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [WIRE]}}]},
        {
            "object": "response",
            "output": [{"type": "reasoning"}, {"type": "function_call", **json.loads(ONE)}],
        },
        {"type": "ai", "content": "", "additional_kwargs": {"tool_calls": [WIRE]}},
        [*text("Wait."), {"type": "tool_use", "id": "u", "name": "tide", "input": VIK}],
        {
            "output": {
                "message": {"role": "assistant", "content": [{"toolUse": {"name": "tide", "input": VIK}}]}
            }
        },
        [
            {"role": "assistant", "tool_calls": [WIRE]},
            {"role": "tool", "content": "6"},
            {"role": "ai", "content": "6"},
        ],
    ],
    ids=str,
)
def test_a_reference_in_any_form(reference):
    reply = as_reply(reference, ["tide"])
    assert read_calls(reply)[1] == CALLS[:1] and as_reply(reply, ["tide"]) == reply


@pytest.mark.parametrize(
    ("reference", "calls"),
    [
        (
            """[Today's Tide (v2)(from="a, b)", x-y=[1, {"k": null}], on=True), sea.now()]""",
            [
                Call("Today's Tide (v2)", {"from": "a, b)", "x-y": [1, {"k": None}], "on": True}),
                Call("sea.now", {}),
            ],
        ),
        (
            """<functioncall> {"name": "say", "arguments": '{"it": "it's", "loud": true}'} <|endoftext|>""",
            [Call("say", {"it": "it's", "loud": True})],
        ),
        ('<functioncall> {"name": "now"}', [Call("now", {})]),
        ("tide(port='Vik')\ntide(port='Ness')", CALLS),
    ],
)
def test_names_and_values_that_a_parser_of_python_would_refuse(reference, calls):
    assert read_calls(as_reply(reference))[1] == calls


@pytest.mark.parametrize(
    "reference",
    [
        '[tide("Vik")]',
        "[tide(Vik)]",
        "[tide(port=Vik)]",
        '[tide(port="Vik"',
        '[tide(port="Vik", port="Ness")]',
        "[tide(port=open('x'))]",
        'I will call tide(port="Vik") now.',
        '<functioncall> {"name": "tide", "argu',
        "<functioncall>",
        ONE[:-3],
        '{"tide": {"port": ',
        '<invoke name="tide"><parameter name="port">Vik</parameter></invoke>',
        "<tide><port>Vik</port></tide>",
        "name: tide\nport: Vik",
        "Action: tide\nAction Input: Vik",
        ["tide"],
        "[tide]",
        [{"type": "reasoning"}],
        {"name": "tide", "text": "Vik"},
        {"name": "tide", "arguments": "[" * 5000},
        {"name": "tide", "with": VIK},
        {"name": "tide", "port": "Vik"},
        {"role": "assistant", "content": [{"type": "server_tool_use", "name": "tide", "input": VIK}]},
        {"type": "ai", "content": "", "invalid_tool_calls": [{"name": "tide", "args": '{"po'}]},
        [{"type": "web_search_call", "id": "w"}],
    ],
    ids=lambda reference: str(reference)[:60],
)
def test_what_looks_like_a_call_never_means_none(save, reference):
    rows = [{"question": f"q{n}", "tools": [TOOL], "answer": a} for n, a in enumerate([reference, ONE, ONE])]
    source = read(save("\n".join(map(json.dumps, rows)), "log.jsonl"))
    assert len(source.examples) == 2 and "log.jsonl:1 is left out" in source.problems[0]


@pytest.mark.parametrize(
    "words",
    [
        "The tide (at Vik) is at six.",
        "[The table](tides.html) has it.",
        "[1] See the tide table (page 2).",
        "I cannot use `tide` without a port: which one?",
        "Name: Vik\nTide: six",
        "f(x) = 2(x + 1)",
    ],
)
def test_words_stay_words(words):
    assert as_reply(words, ["tide"]) == words


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        (
            sharegpt(("human", "?"), ("gpt", "CALL tide Vik"), ("tool", "6"), ("gpt", "Six.")),
            "no call is found",
        ),
        ([{"role": "user", "content": "?"}, {"type": "item_reference", "id": "x"}], "is no turn"),
    ],
)
def test_a_conversation_that_is_not_understood_is_reported(save, turns, reason):
    with pytest.raises(InputError, match=reason):
        read(save(json.dumps({"input": turns, "output": ONE}), "log.jsonl"))


def test_a_transcript_is_text_to_other_tasks(save):
    said = "USER: Hi\nASSISTANT: Go away."
    assert (
        read(save(json.dumps({"text": said, "label": "rude"}), "t.jsonl"), "exact").examples[0].question
        == said
    )


@pytest.mark.parametrize(
    ("given", "schema"),
    [
        ({"type": "int, optional", "default": "3"}, {"type": "integer", "default": 3}),
        ({"type": "bool, optional", "default": "False"}, {"type": "boolean", "default": False}),
        ({"type": "Optional[float]", "default": "0.5"}, {"type": "number", "default": 0.5}),
        ({"type": "str, optional", "default": 10}, {"type": "string", "default": "10"}),
        ({"type": "str", "default": "10"}, {"type": "string", "default": "10"}),
        ({"type": "List[int], optional"}, {"type": "array", "items": {"type": "integer"}}),
        ({"type": "List[Tuple[int, str]]"}, {"type": "array", "items": {"type": "array"}}),
        ({"type": "Dict[str, int]"}, {"type": "object"}),
        ({"type": "Union[int, str]"}, {}),
    ],
    ids=str,
)
def test_pythons_types_become_a_schema(given, schema):
    (tool,) = as_tools([{"name": "f", "parameters": {"x": given}}])
    field = tool["function"]["parameters"]["properties"]["x"]
    assert field | {"default": default_of(field)} == {"default": None} | schema
