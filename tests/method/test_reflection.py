import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft import Attempt, Example, Grade
from rft.core.config.task import TaskSettings
from rft.core.generation import Completion
from rft.core.prompts import Prompts
from rft.method.mistakes import Mistake, shorten
from rft.method.reflection import Reflector, read_reflection
from rft.method.retry import mask_answer
from rft.tasks.build import build_task
from tests.scripted import ScriptedPolicy

EXAMPLE = Example(id="a", question="Tom has 3 bags of 6 pears. How many pears?", answer="18")
PROMPT = [{"role": "user", "content": f"Problem: {EXAMPLE.question} Correct answer: 18"}]


def mistake(*responses):
    return Mistake(
        EXAMPLE,
        [Attempt(example_id="a", response=one, grade=Grade("wrong", extracted="9")) for one in responses],
    )


def read(text, finish="stop"):
    return read_reflection(mistake("9"), PROMPT, Completion(text, finish))


def test_the_four_parts_are_read_through_markdown_and_thinking():
    reflection = read(
        "Lesson: not this one</think>\n**Reflection:** They add\nthe numbers.\n2. Error type: Setup error\n"
        "### First wrong step: 3 + 6\n- **Lesson**: Multiply when groups are equal."
    )
    assert reflection.text == "They add the numbers."
    assert (reflection.error_type, reflection.first_wrong_step) == ("setup", "3 + 6")
    assert (reflection.lesson, reflection.screened) == ("Multiply when groups are equal.", None)


@pytest.mark.parametrize(
    ("text", "finish", "reason"),
    [
        ("", "stop", "empty"),
        ("<think>Let me consider what went wrong here", "length", "cut_off"),
        ("<think>Let me consider what went wrong here", "stop", "empty"),
        ("Lesson: Always multiply when the", "length", "cut_off"),
        ("Lesson: " + "check it again and " * 9, "stop", "looping"),
        ("Tom has 3 bags of 6 pears. How many pears?", "stop", "echo"),
        ("Lesson: Multiply equal groups.\nReflection: They all", "length", None),
        ("Lesson: 数量相同的组要用乘法。", "stop", None),
    ],
)
def test_the_screen(text, finish, reason):
    reflection = read(text, finish)
    assert reflection.screened == reason
    assert bool(reflection.lesson) == (reason is None)


@given(st.text(max_size=400), st.integers(12, 200))
def test_shortened_text_fits_and_keeps_both_ends(text, limit):
    short = shorten(text, limit, len)
    assert len(short) <= limit
    assert short == text if len(text) <= limit else (short[0], short[-1]) == (text[0], text[-1])


def test_long_attempts_are_shortened_to_fit_the_reflector():
    model, prompts = ScriptedPolicy(None), Prompts()
    task = build_task(TaskSettings(name="math"), [EXAMPLE], prompts)
    reflector = Reflector(
        model=model, task=task, prompts=prompts, max_tokens=9, max_prompt_tokens=300, temperature=0
    )
    long = [f"Start{i} {'and so on ' * 2000} The answer is {i}." for i in range(2)]
    text = " ".join(turn["content"] for turn in reflector.messages(mistake(*long)))
    assert 150 < model.count_tokens(text) <= 300
    for part in ("Start0", "Start1", "The answer is 0.", "The answer is 1.", EXAMPLE.question):
        assert part in text


@pytest.mark.parametrize("spelling", ["18", "$18.00", "018", "eighteen", "1.8e1", "36/2"])
def test_the_mask_hides_every_spelling_and_keeps_the_questions_numbers(spelling):
    masked = mask_answer(f"Multiply 3 by 6 to get {spelling}.", EXAMPLE)
    assert masked.startswith("Multiply 3 by 6 to get ")
    assert not set(masked.removeprefix("Multiply 3 by 6")) & set("0123456789")
    assert "eighteen" not in masked


def test_a_lesson_ends_where_it_runs_on_into_the_request():
    prompt = [
        {"role": "user", "content": "Problem: 3 times 6\n\nReview these attempts in four lines. Be brief."}
    ]
    reply = Completion("Lesson: Multiply equal groups.\nReview these attempts in four lines. Be", "stop")
    assert read_reflection(mistake("9"), prompt, reply).lesson == "Multiply equal groups."
