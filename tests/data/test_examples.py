import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.row_needs import RowNeeds
from rft.data.files.rows import Table
from rft.data.parsing.answers import part_answer
from rft.data.parsing.columns import find_columns
from rft.data.parsing.examples import example_from_row, examples_from_table

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "2+2?"}]},
    {"role": "assistant", "content": "5"},
]


def table_of(*rows):
    table = Table("t")
    for line, row in enumerate(rows, 1):
        table.add(row, f"t:{line}")
    return table


def example(row, **keys):
    table = table_of(row)
    return example_from_row(table.rows[0], find_columns(table, DataSettings(**keys)))


def roles(header, **keys):
    return find_columns(table_of(dict.fromkeys(header.split(","), "x")), DataSettings(**keys)).by_role()


@pytest.mark.parametrize(
    ("header", "question", "answer"),
    [
        ("id,Text,Category", "Text", "Category"),
        ("prompt,response", "prompt", "response"),
        ("problem,solution,answer", "problem", "answer"),
        ("question,response,answer", "question", "answer"),
        ("question,answer,groundTruth", "question", "groundTruth"),
        ("input,steps,answer,target", "input", "target"),
        ("text,label,label_text", "text", "label_text"),
        ("input,instruction,output", "instruction+input", "output"),
        ("Question,Body,Answer", "Body+Question", "Answer"),
    ],
)
def test_usual_columns_are_found(header, question, answer):
    assert (roles(header)["question"], roles(header)["answer"]) == (question, answer)


@pytest.mark.parametrize(
    ("header", "keys", "message"),
    [
        ("prompt,response,label", {}, "response, label.*answer_key=label.*attempts_key=response"),
        ("input,answer,target", {}, "answer, target"),
        ("question,answer,answer (2)", {}, "Several"),
        ("question,text,answer", {}, "question_key=question"),
        ("Frage,answer", {}, "'Frage'.*question_key"),
        ("text,label", {"answer_key": "lable"}, "Did you mean 'label'"),
        ("text,label", {"question_key": "Say {txet}"}, "Did you mean 'text'"),
        ("prompt,response", {"attempts_key": "response"}, "answer_key"),
        ("image,img,question,answer", {}, r"image_key=image\+img"),
    ],
)
def test_doubt_is_put_to_the_user(header, keys, message):
    with pytest.raises(InputError, match=message):
        roles(header, **keys)


def test_a_claimed_column_is_no_candidate():
    assert roles("prompt,response,label", attempts_key="response")["answer"] == "label"
    assert roles("question,answer,category", group_key="category")["answer"] == "answer"
    assert "solution" not in roles("problem,solution,answer", solution_key="none")


@pytest.mark.parametrize(
    ("key", "question"),
    [
        ("story+ask", "Tom has {ask}.\nWhy?"),
        (["Story", "Ask"], "Tom has {ask}.\nWhy?"),
        ('{story} Q: {ask} as {"a": 1}', 'Tom has {ask}. Q: Why? as {"a": 1}'),
    ],
)
def test_a_question_from_several_columns(key, question):
    row = {"Story": "Tom has {ask}.", "Ask": "Why?", "answer": 1}
    assert example(row, question_key=key).question == question


@pytest.mark.parametrize(
    ("text", "answer", "solution"),
    [
        ("9 * 2 = $<<9*2=18>>18.\n#### 18", "18", "9 * 2 = $18."),
        ("<think>Count.</think><answer> 3 </answer>", "3", "Count."),
        (r"So $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}", r"So $\boxed{\frac{1}{2}}$."),
        (r"$\boxed{\{1\}}$", r"\{1\}", None),
        ("#### Steps\nmix well", "#### Steps\nmix well", None),
        ('{"tag": "<answer>1</answer>"}', '{"tag": "<answer>1</answer>"}', None),
    ],
)
def test_the_final_answer_is_parted_from_the_working(text, answer, solution):
    assert part_answer(text) == (answer, solution)


def test_reason_rft_rows():
    found = example(
        {"problem": "q", "image": [], "cot": "<think>So.</think>", "solution": "<answer>3</answer>"}
    )
    assert (found.answer, found.solution) == ("3", "So.")


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_the_last_turn_of_a_chat_is_the_answer_or_a_logged_output(spell):
    found = example({"messages": spell(CHAT)})
    assert (found.context, found.question, found.answer) == ((CHAT[0],), "2+2?", "5")
    logged = example({"messages": spell(CHAT), "answer": 4}, question_key="messages", attempts_key="messages")
    assert (logged.question, logged.answer, logged.attempts) == ("2+2?", "4", ("5",))


@pytest.mark.parametrize(
    "cells",
    [
        {"options": ["red", "1.10"]},
        {"options": '["red", 1.10]'},
        {"options": "['red', '1.10']"},
        {"options": "['red' '1.10']"},
        {"choices": "red | 1.10"},
        {"choices": {"text": ["red", "1.10"], "label": ["A", "B"]}},
        {"Option A": "red", "Option B": "1.10", "Option C": ""},
    ],
)
def test_options_in_any_spelling(cells):
    assert example({"question": "q", "answer": "A", **cells}).options == ("red", "1.10")


def test_identity_ignores_spelling_but_not_options():
    plain = example({"question": "Which  one?", "answer": "A"})
    assert plain.id == example({"question": "which\xa0ONE?", "answer": "B"}).id
    assert plain.id != example({"question": "Which one?", "answer": "A", "options": ["x", "y"]}).id


def test_aliases_and_nested_keys():
    found = example({"question": "q", "answers": {"text": ["NYC", "New York", "NYC"]}})
    assert (found.answer, found.aliases) == ("NYC", ("New York",))
    assert example({"prompt": "q", "reward": {"truth": 7}}, answer_key="reward.truth").answer == "7"


def test_outputs_can_be_read_without_questions():
    table = table_of({"response": "[1, 2]", "answer": "4"})
    columns = find_columns(table, DataSettings(attempts_key="response"), need_question=False)
    found = example_from_row(table.rows[0], columns)
    assert (found.question, found.answer, found.attempts) == ("", "4", ("[1, 2]",))


WORDS = st.sampled_from(["role", "content", "user", "assistant", "type", "text", "", "[", "{1: 2}", "#### 1"])
VALUES = st.recursive(
    WORDS | st.text(max_size=5) | st.none() | st.floats() | st.dates() | st.just(CHAT),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=4,
)


@given(st.fixed_dictionaries(dict.fromkeys(["question", "answers", "options", "cot", "log"], VALUES)))
def test_any_row_is_used_or_reported(row):
    table = table_of(row)
    columns = find_columns(table, DataSettings(attempts_key="log"))
    examples, problems = examples_from_table(table, columns, RowNeeds(whole_rows=True))
    assert len(examples) + len(problems) == 1
    for found in examples:
        assert found.question and found.answer
        assert (
            json.loads(json.dumps(dataclasses.asdict(found), allow_nan=False))["columns"].keys() == row.keys()
        )
