import io
import json

import pytest
from datasets import load_dataset
from transformers import AutoTokenizer
from trl import apply_chat_template

import rft
from rft.cli import main
from rft.core.tools.calls import Call, tools_of, write_calls
from rft.runs.store.folder import RunFolder
from tests.diagnosis.known import write_jsonl
from tests.models.generation.test_calling import real_template
from tests.scripted import ScriptedPolicy, topic_rows
from tests.serving.server.conftest import serve  # noqa: F401

TOOLS = [
    {"name": name, "parameters": {"properties": {"n": {"type": "integer"}}}}
    for name in ("card", "loan", "pin")
]


def caller(request, rng):
    """Repeats the last call that it was shown, and reports a result."""
    if request.messages[-1]["role"] == "tool":
        return f"It is {request.messages[-1]['content']}."
    shown = [turn["content"] for turn in request.messages if "<tool_call>" in turn["content"]]
    return shown[-1] if shown else "I cannot tell."


@pytest.fixture
def policy():
    return ScriptedPolicy(caller)


@pytest.fixture
def run(scripted_run, policy, tmp_path):
    rows = [
        {"question": question, "answer": [Call(name, {"n": 1})._asdict()]}
        for question, name in topic_rows(30)
    ]
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    settings = {
        "task": "tools",
        "task.tools": tmp_path / "tools.json",
        "data.train": write_jsonl(tmp_path / "log.jsonl", rows),
    }
    settings |= {"rounds": 1, "memory.k": 1, "memory.background": 0, "warmup.answers": False}
    return RunFolder(scripted_run(policy, **settings).run_dir)


def test_a_run_offers_the_tools_and_delivers_calls(run, policy, tmp_path):
    score = run.summary.read().eval["memory"]
    assert score.correct == score.total
    assert all(len(tools_of(one.messages)) == 3 for one in policy.requests if one.constraint)
    assert "card(n=1)" in run.report.read_text()

    (tmp_path / "tools.json").unlink()
    with rft.load(run.path, arm="memory") as model:
        first = model.answer("plastic chip visa")
        assert [call["function"] for call in first.tool_calls] == [{"name": "card", "arguments": '{"n": 1}'}]
        assert model.answer(history=[*first.history, {"role": "tool", "content": "42"}]).text == "It is 42."
        # No case calls a tool that is not on offer.
        assert all(
            "card" not in case.response for case in model.answer("plastic chip visa", tools=TOOLS[1:]).lessons
        )


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client_calls_and_goes_on_with_the_result(run, serve, stream):  # noqa: F811
    served, tools = serve(run.path), [{"type": "function", "function": tool} for tool in TOOLS]
    messages = [{"role": "user", "content": "borrow interest debt"}]

    def reply():
        if not stream:
            return served.openai.chat.completions.create(model="memory", messages=messages, tools=tools)
        with served.openai.chat.completions.stream(model="memory", messages=messages, tools=tools) as events:
            return events.get_final_completion()

    first = reply()
    (call,) = first.choices[0].message.tool_calls
    assert (first.choices[0].finish_reason, call.function.name) == ("tool_calls", "loan")
    messages += [first.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": "9"}]
    assert reply().choices[0].message.content == "It is 9."

    assert (
        served.feedback(first.id, answer=json.dumps([{"name": "pin", "arguments": {"n": 2}}])).status_code
        == 200
    )
    del messages[1:]
    assert reply().choices[0].message.tool_calls[0].function.arguments == '{"n": 2}'


def test_the_chat_calls_and_goes_on_with_a_result(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("borrow interest debt\n/result 9\n/result 10\n"))
    capsys.readouterr()
    assert main(["chat", str(run.path), "--arm", "memory", "--tools", str(tmp_path / "tools.json")]) == 2
    answers, remarks = capsys.readouterr()
    assert answers == write_calls([Call("loan", {"n": 1})]) + "\nIt is 9.\n"
    assert "Line 3: No call is waiting" in remarks


def test_trl_takes_the_exported_pairs(run, tmp_path, tiny_model):
    assert main(["export", str(run.path), "--as", "pairs", "--to", str(tmp_path / "out")]) == 0
    (file,) = (tmp_path / "out").glob("*.jsonl")
    row = load_dataset("json", data_files=str(file), split="train", cache_dir=tmp_path / "cache")[0]
    tokenizer = AutoTokenizer.from_pretrained(tiny_model(template=real_template("qwen2_5")))
    texts = apply_chat_template(row, tokenizer, tools=json.loads(row["tools"]))
    assert '"name": "pin"' in texts["prompt"]
    assert any(write_calls([Call(tool["name"], {"n": 1})]) in texts["chosen"] for tool in TOOLS)


def test_data_without_tools_and_tools_for_another_task_are_refused(scripted_run, tmp_path):
    rows = [{"question": question, "answer": []} for question, _ in topic_rows(12)]
    with pytest.raises(rft.InputError, match=r"task\.tools=FILE"):
        scripted_run(task="tools", data__train=write_jsonl(tmp_path / "log.jsonl", rows))
    with rft.load(scripted_run(rounds=1).run_dir) as model, pytest.raises(rft.InputError, match="task=tools"):
        model.answer("Hi", tools=TOOLS)
