"""Problems that share an image, a passage or a conversation. What is learned from one may answer the next.

What most problems share is their setting, such as a logo, an instruction or a schema, and ties none together.
A problem that shares nothing keeps the group that it has, or none, and so its side of the split.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rft.core.disk.images import image_id
from rft.core.identity import digest, fold
from rft.core.row_needs import RowNeeds
from rft.core.types import Example, shown_images, user_turn
from rft.data.files import names
from rft.data.files.rows import Table
from rft.data.parsing.cells import cell_text, lookup
from rft.data.parsing.columns import Columns
from rft.data.parsing.problem_ids import identity, image_group
from rft.data.parsing.repeats import CONVERSATION_GROUP, IMAGE_GROUP, PASSAGE_GROUP

_SIDES = 3
_PARAGRAPH_CHARACTERS = 200
_LONGEST_LABEL = 20
_SCHEMA = re.compile(r"create table", re.I)
_INSTRUCTION = re.compile(
    r"\W*(?:you|your|in this task|task|instructions?|definition|please|given|below|classify|answer|decide"
    r"|determine|extract|label|rate|read|respond|solve|summari[sz]e|translate|write)\b",
    re.I,
)

_Holders = dict[str, set[str]]
"""The ids of the problems that have each image or passage."""


def passages_of(table: Table, columns: Columns) -> dict[str, str]:
    named = [c for c in columns.question if names.plain_name(c.rpartition(".")[2]) in names.ASKED_ABOUT]
    if not named or len(named) == len(columns.question):
        return {}
    return {row.origin: "\n".join(cell_text(lookup(row.values, c)) for c in named) for row in table.rows}


class Grouping:
    def __init__(self, rows: Sequence[tuple[Example, str]], needs: RowNeeds) -> None:
        """Each example comes with the text of its passage's column, if there is one."""
        self._count = len({example.id for example, _ in rows})
        self._groups: dict[str, str] = {}
        self._shared: dict[str, set[str]] = defaultdict(set)
        self._parted: dict[str, set[str]] = defaultdict(set)
        same_images, links = _holders(), _holders()
        uses = Counter(passage for _, passage in rows)
        # A program's context is a schema or code, and a log of calls has groups of its own.
        has_passages = not needs.verbatim and not needs.calls
        for example, passage in rows:
            if group := image_group(images := shown_images(example)):
                self._groups[example.id] = group
                same_images[group].add(example.id)
            for image in images:
                links[IMAGE_GROUP + image_id(image)].add(example.id)
            is_instruction = 10 * uses[passage] > len(rows) and _INSTRUCTION.match(passage)
            if has_passages and _is_passage(passage) and not is_instruction:
                links[PASSAGE_GROUP + digest(fold(passage))].add(example.id)
        if has_passages:
            links |= self._paragraphs([one for one, passage in rows if not passage and not shown_images(one)])
        if needs.read_scripts:
            links |= _conversations([one for one, _ in rows])
        for ids in _shared(same_images).values():
            self._shared["image"] |= ids
        self._join(_shared(same_images), _shared(links))

    def placed(self, example: Example) -> Example:
        return replace(example, group=self._groups[example.id]) if example.id in self._groups else example

    def notes(self, examples: Iterable[Example], name: str) -> list[str]:
        own = {example.id for example in examples}
        shared = [
            f"{count} problems of {name} share their {thing} with another, and stay on its side of the "
            "split. data.group_key=none parts them."
            for thing, ids in self._shared.items()
            if (count := len(ids & own))
        ]
        return shared + [
            f"{count} problems of {name} share one {thing}, or a chain of them, and are too many for one "
            "side of the split. If that gives their answers away, choose the sides with data.group_key."
            for thing, ids in self._parted.items()
            if (count := len(ids & own))
        ]

    def _paragraphs(self, examples: Sequence[Example]) -> _Holders:
        """Passages within questions: long lines that a few share, and that are most of their text."""
        lines = {
            example.id: [
                line
                for text in (
                    *(t["content"] for t in example.context if t["role"] == "user"),
                    example.question,
                )
                for line in text.split("\n")
            ]
            for example in examples
        }
        holders = _holders()
        for id, own in lines.items():
            for line in own:
                if len(line) >= _PARAGRAPH_CHARACTERS and not _INSTRUCTION.match(line) and _is_passage(line):
                    holders[line].add(id)
        links = _holders()
        for id, own in lines.items():
            shared = [line for line in own if 1 < len(holders.get(line, ())) <= self._count / 4]
            if 2 * sum(map(len, shared)) > sum(map(len, own)):
                links[PASSAGE_GROUP + digest(fold(" ".join(shared)))].add(id)
        return links

    def _join(self, same_images: _Holders, links: _Holders) -> None:
        """Problems are one group if anything leads from one to the other."""
        usual = {key for key, ids in links.items() if 2 * len(ids) > self._count}
        for key in usual:
            if links[key] not in same_images.values():
                self._parted[_thing(key)] |= links[key]
        if not (links := {key: ids for key, ids in links.items() if key not in usual}):
            return
        from scipy.cluster.hierarchy import DisjointSet

        sets = DisjointSet(id for ids in (*links.values(), *same_images.values()) for id in ids)
        for first, *others in (*links.values(), *same_images.values()):
            for other in others:
                sets.merge(first, other)
        keys = defaultdict(list)
        for key, (first, *_) in links.items():
            keys[sets[first]].append(key)
        can_split = self._count - len(sets) + sets.n_subsets >= _SIDES
        for root, own in keys.items():
            ids = sets.subset(root)
            fits = can_split and 2 * len(ids) <= self._count
            before = {self._groups.get(id) for id in ids}
            if len(before) == 1 and None not in before:
                continue
            for key in own:
                (self._shared if fits else self._parted)[_thing(key)] |= links[key]
            if fits:
                self._groups |= dict.fromkeys(ids, min(filter(None, before), default=min(own)))


def _conversations(examples: Sequence[Example]) -> _Holders:
    """A follow-up's prompt has the answers to the questions before it."""
    links = _holders()
    for example in examples:
        turns = [*example.context, user_turn(example.question)]
        first = next(at for at, turn in enumerate(turns) if turn["role"] == "user")
        links[CONVERSATION_GROUP + identity(turns[: first + 1], ())].add(example.id)
    return links


def _holders() -> _Holders:
    return defaultdict(set)


def _shared(holders: _Holders) -> _Holders:
    return {key: ids for key, ids in holders.items() if len(ids) > 1}


def _thing(key: str) -> str:
    return key.partition(":")[0]


def _is_passage(text: str) -> bool:
    """And no word such as `billing` or `N/A`."""
    return (" " in text.strip() or len(text) > _LONGEST_LABEL) and not _SCHEMA.search(text)
