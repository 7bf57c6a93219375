"""The names that people give their columns and splits."""

import re

from rft.core.identity import fold

CHAT = frozenset({"messages", "conversation", "conversations"})
QUESTION = CHAT | {
    *("question", "problem", "prompt", "instruction", "input", "text"),
    *("questions", "inputs", "query", "sentence", "message", "utterance", "question_text"),
}
PASSAGE = frozenset({"body", "context", "passage", "story"})
ASKED_ABOUT = PASSAGE | {"article", "paragraph", "document", "text", "passages", "contexts", "abstract"}
# What a question's words mean, for a task that turns them into a query or a program.
DEFINITIONS = frozenset(
    {"evidence", "hint", "hints", "knowledge", "external_knowledge", "definition", "definitions", "glossary"}
)
# These say that they are the correct answer, so that a plain `answer` beside one is the model's.
CORRECT_ANSWER = frozenset(
    {"correct_answer", "ground_truth", "gold", "gold_answer", "gold_label", "true_label", "answer_key"}
    | {"expected", "expected_answer", "expected_output", "reference_answer", "best_answer"}
)
MODEL_OUTPUT = frozenset({"response", "output", "completion"})
ANSWER = (
    CORRECT_ANSWER
    | MODEL_OUTPUT
    | {"answer", "solution", "label", "category", "target"}
    | {"answers", "final_answer", "label_text", "intent", "class", "sentiment", "chosen"}
)
# For a task that runs the response: what running it must give, and what a person wrote to get that.
OUTCOME = frozenset(
    {"result", "results", "rows", "expected", "expected_rows", "expected_result", "expected_results"}
    | {"test", "tests", "test_list", "test_cases", "test_code", "unit_tests", "asserts"}
    | {"input_output", "public_tests", "public_test_cases"}
)
# Beside one of these, `prompt` is code that runs first.
STATEMENT = frozenset({"problem_description", "problem_statement", "question_content"})
PROGRAM = frozenset({"sql", "query", "gold_sql", "sql_query", "code", "solution", "canonical_solution"})
TOPIC = frozenset({"category", "class", "intent", "sentiment"})
SOLUTION = ("cot", "solution", "rationale")
OPTIONS = ("options", "choices", "endings", "answer_choices", "answer_options")
ALIASES = ("aliases", "answer_aliases", "correct_answers")
TOOLS = ("tools", "functions", "function", "available_tools")
CALLS = frozenset({"tool_calls", "calls", "function_call", "expected_calls"})
SYSTEM = ("system", "system_prompt", "system_message", "system_instruction")
HISTORY = ("history", "chat_history", "conversation_history")
# With true and false in it, it says whether the row's response is a good one.
RATING = frozenset(
    {"label", "correct", "is_correct", "accepted", "desirable", "kto_tag", "rating", "is_good"}
)
# Left unused, such a column may leave the problem without a part of itself.
PART_OF_PROBLEM = re.compile(
    r"(?:system|history|context|passage|paragraph|article|document|story|hint|premise|hypothesis|input"
    r"|evidence|(?:external_)?knowledge|definition|glossary"
    r"|option|choice|distractor|incorrect_answer|tool|function)s?(?:_?\w{1,2})?"
)
IMAGE = frozenset(
    {"image", "images", "img", "image_path", "image_paths", "image_url", "image_file", "img_path"}
)
SPLITS = {"train": ("train",), "validation": ("validation", "valid", "val", "dev"), "eval": ("test", "eval")}


def plain_name(column: str) -> str:
    """`Correct Answer`, `correctAnswer` and `correct-answer:` are all `correct_answer`."""
    column = re.sub(r" \(\d+\)$", "", column)  # the mark on a repeated header
    return "_".join(re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))))
