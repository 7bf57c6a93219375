"""A problem's identity and system turn, for rows of data and for questions from elsewhere alike."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rft.core.disk.images import image_id
from rft.core.identity import digest, problem_id
from rft.core.tools.calls import tools_of
from rft.core.tools.schemas import parameters_by_name
from rft.core.types import Example, Message, images_of, user_turn
from rft.data.parsing.repeats import IMAGE_GROUP


def identified(example: Example) -> Example:
    """With the id that it has as a row of data, and with its images' group unless it has a group.

    A lesson that has its `source_keys` as `sources` is withheld from that row.
    """
    turns = [*example.context, user_turn(example.question, example.images)]
    group = example.group or image_group(images_of(turns))
    return replace(example, id=identity(turns, example.options), group=group)


def identity(turns: Sequence[Message], options: Sequence[str]) -> str:
    """Of the problem that the last of `turns` asks."""
    *earlier, question = (turn["content"] for turn in turns if "tools" not in turn)
    tools = sorted(parameters_by_name(tools_of(turns)))
    return problem_id(question, *earlier, *options, *map(image_id, images_of(turns)), *tools)


def image_group(images: Sequence[str]) -> str | None:
    return IMAGE_GROUP + digest(*sorted(map(image_id, images))) if images else None


def shared_system(examples: Iterable[Example]) -> tuple[str, ...]:
    """The texts of the system turns, if every example has the same."""
    shared: tuple[str, ...] = ()
    for example in examples:
        own = _system(example)
        if not own or shared not in ((), own):
            return ()
        shared = own
    return shared


def under_system(example: Example, system: Sequence[str]) -> Example:
    """Unless it has a system turn of its own. Its id stays, so that its own lessons stay withheld."""
    if not system or _system(example):
        return example
    turns = (Message(role="system", content=text) for text in system)
    return replace(example, context=(*turns, *example.context))


def _system(example: Example) -> tuple[str, ...]:
    return tuple(
        turn["content"] for turn in example.context if turn["role"] == "system" and "tools" not in turn
    )
