"""What a row asks: its turns up to the user's last, each with its images."""

import re
from collections.abc import Sequence

from rft.core.types import Message, user_turn
from rft.data.files.names import DEFINITIONS, PASSAGE, plain_name
from rft.data.files.rows import Row
from rft.data.parsing.cells import UnusableRowError, cell_text, lookup
from rft.data.parsing.chat import chat_messages, chat_turns, turn_images
from rft.data.parsing.columns import IMAGE_QUESTION, PLACEHOLDER, Columns
from rft.data.parsing.image_cells import ImageFinder, UnusableImageError, image_sources

_MARK = "<image>"
_LONE_MARKS = re.compile(rf"(?<!\S)(?:{_MARK}\s*)+")
_JOINED_MARKS = re.compile(rf"(?:{_MARK})+ ?")

_Places = list[str | bytes | None]


def asked_turns(row: Row, columns: Columns, finder: ImageFinder | None) -> list[Message]:
    """The last one is the question. Without a `finder`, images are passed over."""
    turns, places = _turns(row, columns)
    listed = finder.files(_listed_images(row, columns)) if finder else []
    is_visual = bool(columns.image) or any(places)
    if finder and is_visual:
        own = [[file for source in marked for file in _files(source, finder)] for marked in places]
        for turn, files in zip(turns, _share_out(listed, turns, own), strict=True):
            if files and turn["role"] != "user":
                raise UnusableRowError(f"it has an image in the {turn['role']}'s turn, and not in the user's")
            if files:
                turn["images"] = files
    if is_visual or not finder:  # in other data, the mark is part of the text
        for turn in turns:
            turn["content"] = _JOINED_MARKS.sub(" ", _LONE_MARKS.sub("", turn["content"])).strip()
    if columns.question and not turns[-1]["content"]:
        if "images" not in turns[-1]:
            raise UnusableRowError("it does not end with a question from the user")
        turns[-1]["content"] = IMAGE_QUESTION
    if columns.template and not columns.question and finder and not listed:
        raise UnusableRowError(f"it has no image in {'+'.join(columns.image)!r}")
    return turns


def has_images(row: Row, columns: Columns) -> bool:
    turns = (turn for column in columns.question for turn in chat_turns(lookup(row.values, column)))
    return bool(columns.image) or any(map(turn_images, turns))


def _turns(row: Row, columns: Columns) -> tuple[list[Message], list[_Places]]:
    """The turns' text, and the images that each holds itself."""
    values = {column: lookup(row.values, column) for column in columns.question}
    if not columns.template and len(values) == 1 and (messages := chat_messages(*values.values())):
        if messages[-1]["role"] == "assistant":  # the answer or a logged output: never shown
            messages.pop()
        if not messages or messages[-1]["role"] != "user":
            raise UnusableRowError("its conversation does not end with a question from the user")
        return messages, [turn_images(turn) for turn in chat_turns(*values.values())[: len(messages)]]
    texts = {column: "" if value in ([], {}) else cell_text(value) for column, value in values.items()}
    # Copied from a web page, text may have a no-break space for every space. Among others, one is meant.
    texts = {column: text if " " in text else text.replace("\xa0", " ") for column, text in texts.items()}
    # A passage without its question is no problem, but an instruction without an input is one.
    needed = [column for column in texts if plain_name(column) not in PASSAGE | DEFINITIONS] or list(texts)
    if needed and not any(texts[column] for column in needed):
        raise UnusableRowError(f"it has no question in {'+'.join(needed)!r}")
    if columns.template:
        question = PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), columns.template).strip()
    else:
        question = "\n".join(text for text in texts.values() if text)
    return [user_turn(question)], [[]]


def _listed_images(row: Row, columns: Columns) -> list[str | bytes]:
    cells = [image_sources(lookup(row.values, column)) for column in columns.image]
    if [] in cells and any(cells[cells.index([]) :]):
        empty = columns.image[cells.index([])]
        raise UnusableRowError(f"it has no image in {empty!r}, which would shift those after it")
    return [source for cell in cells for source in cell]


def _files(source: str | bytes | None, finder: ImageFinder) -> Sequence[str | None]:
    return [None] if source is None else finder.files([source])


def _share_out(listed: list[str], turns: list[Message], places: list[list[str | None]]) -> list[list[str]]:
    """Each turn's images. Those of the image columns fill the marked places in order."""
    places = [own or [None] * turn["content"].count(_MARK) for turn, own in zip(turns, places, strict=True)]
    own = [source for marked in places for source in marked if source]
    waiting = [source for source in listed if source not in own]
    if (wanted := sum(marked.count(None) for marked in places)) > len(waiting):
        raise UnusableImageError(
            f"it marks the places of more images than it has ({wanted} to {len(waiting)})"
        )
    shared = [[source or waiting.pop(0) for source in marked] for marked in places]
    first_asked = next(index for index, turn in enumerate(turns) if turn["role"] == "user")
    shared[max((index for index, marked in enumerate(places) if marked), default=first_asked)] += waiting
    return shared
