"""Which column plays which role: as the settings say, else by its name, and never by a guess."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rft.core import errors
from rft.core.config.data import DataSettings
from rft.core.errors import InputError, nearest
from rft.core.row_needs import USUAL_NEEDS, RowNeeds
from rft.core.tools.providers import Turn
from rft.data.files import names
from rft.data.files.names import plain_name
from rft.data.files.rows import Table
from rft.data.parsing.cells import cell_text, lookup
from rft.data.parsing.chat import chat_turns, logged_turns
from rft.data.parsing.image_columns import holds_prose, image_candidates, is_series
from rft.data.parsing.layouts import (
    closing_reply,
    has_marked_options,
    holds_sql,
    most_have,
    nested_question,
    option_series,
    rating,
    rating_of,
)

RESPONSE_COLUMNS = ("response", "completion", "output", "prediction")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_CALLED_ANSWER = re.compile(r"(?!incorrect|wrong|model|predicted)(?:\w+_)?answers?(?:_text)?")
IMAGE_QUESTION = "What does this image show?"

_USUAL_NAMES = {
    "solution": names.SOLUTION,
    "options": names.OPTIONS,
    "aliases": names.ALIASES,
    "system": names.SYSTEM,
    "history": names.HISTORY,
}
# Columns that could each be the answer, in layouts where it is known which one is.
_KNOWN_ANSWERS = {
    frozenset({"answer", "solution"}): "answer",  # MATH-500
    frozenset({"final_answer", "solution"}): "final_answer",
    frozenset({"answer", "response"}): "answer",  # graded outputs
    frozenset({"answer", "solution", "response"}): "answer",
    frozenset({"label", "label_text"}): "label_text",
}


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns of one table, by role, spelled as in the table."""

    question: tuple[str, ...]
    """Joined line by line, unless there is a template. Empty if questions are optional and absent."""
    template: str | None = None
    """Without question columns, it is the one question that is asked of every image."""
    image: tuple[str, ...] = ()
    answer: str | None
    """The question's own column if the answer is the conversation's last turn. None if it is optional."""
    answer_parts: tuple[str, ...] = ()
    """In place of `answer`."""
    solution: str | None = None
    options: tuple[str, ...] = ()
    aliases: str | None = None
    group: str | None = None
    attempts: tuple[str, ...] = ()
    system: str | None = None
    history: str | None = None
    tools: str | None = None
    database: str | None = None
    rating: str | None = None
    """True or false: whether the answer column, which holds a model's output, is right."""

    def by_role(self) -> dict[str, str]:
        """The roles that are filled, each as its `data.*_key` could say it."""
        roles = {role: "+".join(v) if isinstance(v, tuple) else v for role, v in vars(self).items()}
        roles["question"] = roles.pop("template") or roles["question"]
        return {role: column for role, column in roles.items() if column}


def named_columns(settings: DataSettings) -> list[str]:
    """Every name that the settings may mean as a column."""
    keys = [value for name, value in vars(settings).items() if name.endswith("_key") and value is not None]
    texts = [str(text) for key in keys for text in (key if isinstance(key, list) else [key])]
    return [name for text in texts for name in PLACEHOLDER.findall(text) or text.split("+")]


def find_columns(
    table: Table, settings: DataSettings, needs: RowNeeds = USUAL_NEEDS, *, need_question: bool = True
) -> Columns:
    """Give each role its column. Raises InputError, with the key to set, where there is none or doubt.

    A column that a key claims is no candidate for another role: with `attempts_key="response"`,
    `response` is the model's output and never the answer.
    """
    given = {
        role: _given(table, role, getattr(settings, f"{role}_key"))
        for role in (
            "answer",
            "solution",
            "options",
            "aliases",
            "group",
            "attempts",
            "image",
            "system",
            "history",
        )
    }
    if settings.answer_key and not given["answer"] and not needs.answer_optional:
        raise InputError(f"{_key('answer')} is none, but this task needs answers. {_listing(table)}")
    key = settings.question_key
    is_fixed = isinstance(key, str) and key.endswith("?") and "{" not in key and not match_column(table, key)
    question, template = ((), key) if is_fixed else _given_question(table, key)
    # A group may well be named by the passage, the question or the answer.
    claimed = {*question, *(column for role in given if role != "group" for column in given[role])}
    # A conversation that is named as the answer holds the question too.
    claimed -= {c for c in given["answer"] if not question and plain_name(c) in names.CHAT}
    free = [column for column in table.columns if column not in claimed]
    if settings.image_key is None and need_question:
        given["image"] = _usual_images(table, free)
        free = [column for column in free if column not in given["image"]]
    if is_fixed and not given["image"]:  # then it can only have been meant as a column
        _given(table, "question", key)
    if not question and not is_fixed:
        has_candidate = any(plain_name(column) in names.QUESTION for column in free)
        needed = need_question and (has_candidate or not given["image"])
        question = _usual_question(table, free, needs, needed)
    free = [column for column in free if column not in question]
    if len(question) == 1 and not template and (inner := nested_question(table, question[0])):
        question, given["options"] = inner[:1], given["options"] or inner[1:]
    if settings.options_key is None and not given["options"] and needs.shows_options:
        given["options"] = _marked_options(table, given["answer"] or free)
    parts = () if settings.answer_key else tuple(filter(needs.is_answer_part, free))
    parts = parts if len(parts) > 1 else ()
    is_settled = settings.answer_key or parts
    answer = given["answer"] if is_settled else _usual_answer(table, free, question, given, needs)
    free = [column for column in free if column not in answer]
    for role, usual in _USUAL_NAMES.items():
        if getattr(settings, f"{role}_key") is None and not given[role]:
            given[role] = tuple(c for name in usual for c in free if plain_name(c) == name)[:1]
    if needs.calls and settings.system_key is None and not given["system"]:
        given["system"] = tuple(c for c in free if plain_name(c) == "instructions")  # OpenAI's Responses
    if settings.options_key is None and not given["options"]:
        given["options"] = option_series(free)
    if given["image"] and not question and not template:
        used = {column for columns in given.values() for column in columns}
        template = _image_question(
            table, [c for c in free if c not in used and plain_name(c) not in names.ANSWER]
        )
    return Columns(
        question=question,
        template=template,
        image=given["image"],
        answer=next(iter(answer), None),
        answer_parts=parts,
        solution=next(iter(given["solution"]), None),
        options=given["options"],
        aliases=next(iter(given["aliases"]), None),
        group=next(iter(given["group"]), None),
        attempts=given["attempts"],
        system=next(iter(given["system"]), None),
        history=next(iter(given["history"]), None),
        tools=next((c for name in names.TOOLS for c in free if needs.calls and plain_name(c) == name), None),
        database=first_column(table, ("db_id", "database", "db")) if needs.names_database else None,
        rating=rating_of(table, answer, free),
    )


def match_column(table: Table, name: str) -> str | None:
    """The column that `name` means, whatever its case and spacing, or the path into one."""
    if name in table.columns:
        return name
    for column in table.columns:
        if plain_name(column) == plain_name(name) != "":
            return column
    return name if any(lookup(row.values, name) is not None for row in table.rows) else None


def first_column(table: Table, names: Iterable[str]) -> str | None:
    return next(filter(None, (match_column(table, name) for name in names)), None)


def _given(table: Table, role: str, key: str | None) -> tuple[str, ...]:
    if key is None:
        return ()
    if column := match_column(table, key):
        return (column,)
    if key.lower() == "none" and role != "question":
        return ()
    if "+" in key and role in ("question", "options", "attempts", "image"):
        return tuple(column for name in key.split("+") for column in _given(table, role, name))
    raise InputError(
        f"{_key(role)} names {key!r}, but {table.name} has no such column. "
        f"Did you mean {nearest(key, table.columns)!r}? {_listing(table)}"
    )


def _given_question(table: Table, key: object) -> tuple[tuple[str, ...], str | None]:
    if isinstance(key, str) and key not in table.columns and PLACEHOLDER.search(key):
        # Braces around anything but a word, as in a JSON example, are part of the text.
        fields = [n for n in PLACEHOLDER.findall(key) if n in table.columns or re.fullmatch(r"[\w. -]+", n)]
        spelled = {name: _given(table, "question", name)[0] for name in fields}
        if spelled:
            template = PLACEHOLDER.sub(lambda found: f"{{{spelled.get(found[1], found[1])}}}", key)
            return tuple(spelled.values()), template.replace("\\n", "\n")
    keys = [] if key is None else key if isinstance(key, list) else [key]
    return tuple(column for name in keys for column in _given(table, "question", str(name))), None


def _usual_question(table: Table, free: list[str], needs: RowNeeds, needed: bool) -> tuple[str, ...]:
    found = [column for column in free if plain_name(column) in names.QUESTION]
    if needs.verbatim:
        found = [column for column in free if plain_name(column) in names.STATEMENT] or found
        found = found or [column for column in free if plain_name(column) == "description"]
        # Spider's `query` is the answer.
        found = [c for c in found if plain_name(c) not in names.PROGRAM or not holds_sql(table, c)] or found
    if not found and (needed or needs.calls):
        unnamed = [c for c in free if plain_name(c) not in (*names.ANSWER, *names.HISTORY, *names.SYSTEM)]
        found = [column for column in unnamed if most_have(table, column, _turns_reader(needs))]
    terms = [column for column in free if needs.verbatim and plain_name(column) in names.DEFINITIONS]
    if sorted(map(plain_name, found)) == ["input", "instruction"]:  # Alpaca
        return (*terms, *sorted(found, key=plain_name, reverse=True))
    if len(found) != 1:
        if needed:
            raise _doubt(table, "question", found)
        return ()
    if terms and most_have(table, found[0], chat_turns):
        return (found[0],)
    # SVAMP's and SQuAD's questions mean nothing without the text that they ask about.
    asks_about_text = plain_name(found[0]) in ("question", "instruction", "query")
    return (*(c for c in free if asks_about_text and plain_name(c) in names.PASSAGE), *terms, found[0])


def _turns_reader(needs: RowNeeds) -> Callable[[Any], list[Turn]]:
    return logged_turns if needs.calls else chat_turns


def _usual_answer(
    table: Table,
    free: list[str],
    question: tuple[str, ...],
    given: dict[str, tuple[str, ...]],
    needs: RowNeeds,
) -> tuple[str, ...]:
    usual = names.ANSWER - names.TOPIC | names.OUTCOME | names.PROGRAM if needs.verbatim else names.ANSWER
    usual = names.ANSWER - names.TOPIC | names.CALLS if needs.calls else usual
    found = [column for column in free if plain_name(column) in usual]
    found = [column for column in found if column not in given["group"]] or found
    if len(given["options"]) == 1 and has_marked_options(table, given["options"][0]):
        return given["options"]
    if not needs.verbatim and all(plain_name(column) in (*names.TOPIC, "label") for column in found):
        # A topic is the answer only for want of anything that is called one.
        found += [c for c in free if found and _CALLED_ANSWER.fullmatch(plain_name(c))]
    programs = [column for column in found if plain_name(column) in names.PROGRAM]
    if needs.verbatim and len(programs) > 1:  # Spider's `sql` is its `query`, parsed
        parsed = [c for c in programs if most_have(table, c, lambda value: isinstance(value, dict))]
        found, programs = ([c for c in own if c not in parsed] for own in (found, programs))
    others = [column for column in found if column not in programs]
    if needs.verbatim and programs and len(others) == 1 and plain_name(others[0]) in names.OUTCOME:
        table.notes.append(
            f"Responses are checked against {others[0]!r} of {table.name}, and not {programs[0]!r}. "
            f"{_key('answer')} chooses."
        )
        return (others[0],)
    if rated := rating_of(table, [c for c in found if plain_name(c) in names.MODEL_OUTPUT], found):
        found.remove(rated)
    elif question != given["attempts"] and (rated := rating_of(table, question, found)):
        if most_have(table, question[0], _replies_with_rating):  # the label may be what it should have said
            raise _doubt(table, "answer", [*question, *found])
        found.remove(rated)
    plain = frozenset(map(plain_name, found))
    known = _KNOWN_ANSWERS.get(plain)
    if plain == {"answer", "target"} and {"steps", "mistake_index"} & set(map(plain_name, table.columns)):
        known = "target"  # BIG-Bench Mistake, where `answer` is the model's
    if needs.verbatim and "test" in plain and "entry_point" in map(plain_name, table.columns):
        known = "test"  # LeetCode's, beside a reference and the same tests as data
    certain = [c for c in found if plain_name(c) == known or plain_name(c) in names.CORRECT_ANSWER]
    if len(certain or found) == 1:
        return ((certain or found)[0],)
    if not found and len(question) == 1 and not (needs.answer_optional and question == given["attempts"]):
        conversations = (_turns_reader(needs)(lookup(row.values, question[0])) for row in table.rows)
        if any(len(turns) > 1 and turns[-1].get("role") != "user" for turns in conversations):
            return question
    if not found and given["solution"]:
        return given["solution"]
    if not found and needs.answer_optional:
        table.notes.append(
            f"No column of {table.name} is named like the answer, so the grader gets an empty one. "
            f"If one holds it, give {_key('answer')}=COLUMN."
        )
        return ()
    raise _doubt(table, "answer", found)


def _replies_with_rating(conversation: Any) -> bool:
    return rating(re.split(r"[.,!]", cell_text(closing_reply(conversation)))[0]) is not None


def _marked_options(table: Table, free: Sequence[str]) -> tuple[str, ...]:
    found = [column for column in free if has_marked_options(table, column)]
    if len(found) > 1:
        raise _doubt(table, "options", found)
    return tuple(found)


def _usual_images(table: Table, free: list[str]) -> tuple[str, ...]:
    found = image_candidates(table, free)
    if len(found) > 1 and not is_series(found):
        raise InputError(
            f"Several columns of {table.name} could be the image: {', '.join(found)}. "
            f"Choose one, as in {_override('image', found[0])}, show them all in order with "
            f"{_override('image', '+'.join(found))}, or take none with data.image_key=none."
        )
    return tuple(found)


def _image_question(table: Table, unused: list[str]) -> str:
    """For images and their answers alone. Any other text might be a question under an unusual name."""
    if any(holds_prose(table, column) for column in unused):
        raise InputError(
            f"No column of {table.name} is named like the question. {_listing(table)} Name it with "
            "data.question_key=COLUMN, or ask the same of every image: "
            f"\"data.question_key='{IMAGE_QUESTION}'\"."
        )
    return IMAGE_QUESTION


def _doubt(table: Table, role: str, found: list[str]) -> InputError:
    if not found:
        return InputError(
            f"No column of {table.name} is named like the {role}. {_listing(table)} "
            f"Name it with {_key(role)}=COLUMN, or add a header if these are not column names."
        )
    outputs = [column for column in found if plain_name(column) in names.MODEL_OUTPUT]
    example = next((column for column in found if column not in outputs), found[0])
    message = f"Several columns of {table.name} could be the {role}: {', '.join(found)}. "
    message += f"Choose one, as in {_override(role, example)}."
    if outputs:
        message += f" If {outputs[0]} is a model's logged output, add {_override('attempts', outputs[0])}."
    elif role == "question":
        message += f" Or join them: {_override(role, '+'.join(found))}."
    return InputError(message)


def _key(role: str) -> str:
    return errors.key(f"data.{role}_key")


def _override(role: str, column: str) -> str:
    """The override as it must be typed, through both the shell and Hydra."""
    return shlex.quote(
        f"{_key(role)}=" + (column if re.fullmatch(r"[\w+.-]+", column, re.ASCII) else f'"{column}"')
    )


def _listing(table: Table) -> str:
    shown = [repr(column[:60]) for column in table.columns[:30]]
    listing = f"Its columns are {', '.join(shown)}{' and more' if len(table.columns) > 30 else ''}."
    # The sheet or the header that was taken may be the cause.
    return " ".join([listing, *table.notes])
