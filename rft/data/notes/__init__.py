"""A page of the user's own words, as definitions.

Each sentence opens a definition, goes on with the one before, or is a remark. A heading names the text below
it, unless that text names terms of its own. Front matter, comments and struck-out words are passed over.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rft.core.disk.encoding import read_text
from rft.core.errors import InputError
from rft.core.terminal import counted
from rft.core.types import Definition
from rft.data.notes.blocks import LABEL, Block, blocks_of
from rft.data.notes.sentences import Naming, heading_naming, naming, plain, sentences

MAX_BYTES = 1_000_000
_TERMS_SHOWN = 12


def read_notes(path: str | Path) -> list[Definition]:
    """In the page's order. A term with several names gives one definition for each."""
    return read_page(path)[0]


def read_page(path: str | Path) -> tuple[list[Definition], list[str]]:
    """The definitions, and notes that say what was read."""
    file = Path(path).expanduser()
    if file.is_file() and file.stat().st_size > MAX_BYTES:
        raise InputError(f"task.notes={path} is over the limit of {MAX_BYTES:,} bytes. Keep the definitions.")
    if file.suffix.lower() in (".csv", ".doc", ".docx", ".odt", ".pdf", ".rtf", ".xlsx"):
        raise InputError(f"task.notes={path} is not plain text. Save it as text or Markdown.")
    blocks, hidden = blocks_of(read_text(file))
    if not (found := _definitions(blocks)):
        raise InputError(f"task.notes={path} has no text. Write lines such as: late order: took over 5 days")
    terms = list(dict.fromkeys(one.term for one in found if one.term))
    listed = ", ".join(terms[:_TERMS_SHOWN]) + ", ..." * (len(terms) > _TERMS_SHOWN)
    note = f"{file.name} defines {counted(len(terms), 'term')}" + f": {listed}" * bool(terms) + "."
    for what, lines in (
        ("Read as remarks", [one.line for one in found if not one.term]),
        ("Passed over as front matter, a comment or struck out", hidden),
    ):
        if lines := sorted(set(lines)):
            note += f" {what}: line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}."
    return found, [note]


def definitions_in(text: str) -> list[Definition]:
    """Of a row's evidence, which is no Markdown: `rate refers to a / b; late refers to c > 5`."""
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    return _definitions([Block(lines)] if lines else [])


@dataclass
class _Entry:
    names: tuple[str, ...]
    text: str
    line: int
    block: Block
    is_labelled: bool = False
    """By a heading or a colon, so that plain statements after it belong to it."""
    holds_section: bool = False


@dataclass
class _Reader:
    entries: list[_Entry] = field(default_factory=list)
    heading: Block | None = None
    """One that has no text yet."""

    def read_heading(self, block: Block | None) -> None:
        above = self.heading
        if above and (block is None or block.heading <= above.heading):
            self.entries.append(_Entry((), above.text, above.line, above))
        self.heading = block
        if block and (named := naming(block.text)) and named.text:
            self.entries.append(_Entry(named.names, named.text, block.line, block, True, True))
            self.heading = None

    def read(self, block: Block) -> None:
        if block.names:
            self.entries.append(_Entry(block.names, block.text, block.line, block, True))
        elif block.is_code:
            self._add(block.text, block.line, block, None)
        else:
            said = [(line, text, naming(text)) for line, text in sentences(block.lines)]
            lines = dict(block.lines)
            is_list = sum(text == lines[line] for line, text, named in said if named) > max(1, len(lines) / 3)
            for line, text, named in said:
                # Among definitions of one line each, a sentence on a line of its own is a remark.
                if is_list and not named and text == lines[line] and not self._is_open:
                    self.entries.append(_Entry((), text, line, block))
                else:
                    self._add(text.removeprefix("A: "), line, block, named)
        self.heading = None

    @property
    def _is_open(self) -> bool:
        return bool(self.heading or (self.entries and not self.entries[-1].text))

    def _add(self, text: str, line: int, block: Block, named: Naming | None) -> None:
        heading, self.heading = self.heading, None
        last = self.entries[-1] if self.entries and not heading else None
        goes_on = last is not None and _goes_on(last, block)
        if last and last.names and not last.text and named and named.is_label:
            self.entries.pop()  # it was a section's title
        elif named and heading and heading.heading == LABEL and re.fullmatch(r"(\w+ ){2,}\w+", heading.text):
            self.entries.append(_Entry((), heading.text, heading.line, heading))
        elif named and last and goes_on and named.is_weak and last.is_labelled:
            named = None
        if named:
            self.entries.append(_Entry(named.names, named.text, line, block, named.is_label))
        elif heading and not heading.is_title and (titled := heading_naming(heading.text)):
            self.entries.append(
                _Entry(titled.names, f"{titled.text} {text}".strip(), heading.line, block, True, True)
            )
        elif last and goes_on:
            gap = " " if block is last.block else "\n"
            last.text, last.block = f"{last.text}{gap}{text}".strip(), _owner(last, block)
        else:
            is_sentence = heading and not heading.is_title and len(heading.text.split()) > 3
            self.entries.append(
                _Entry((), f"{heading.text}\n{text}" if heading and is_sentence else text, line, block)
            )


def _goes_on(entry: _Entry, block: Block) -> bool:
    is_open = not entry.text or entry.text.endswith(":")
    is_inside = block is entry.block or block.depth > entry.block.depth or block.item == entry.block.item != 0
    if not entry.names:  # each point of a list is a remark of its own
        return block is entry.block or block.is_code
    return entry.holds_section or block.is_code or is_open or is_inside


def _owner(entry: _Entry, block: Block) -> Block:
    """The block that later ones are compared with. Points of a list stay inside what they began in."""
    return block if block.depth <= entry.block.depth and not block.is_code else entry.block


def _definitions(blocks: Iterable[Block]) -> list[Definition]:
    reader = _Reader()
    for block in blocks:
        (reader.read_heading if block.heading else reader.read)(block)
    reader.read_heading(None)
    return [one for entry in reader.entries for one in _named(entry)]


def _named(entry: _Entry) -> Iterator[Definition]:
    text = re.sub(r"[;,]$", "", plain(entry.text))
    if not text:  # a term that nobody has defined yet
        yield Definition("", " / ".join(entry.names), entry.line)
    else:
        yield from (Definition(name, text, entry.line) for name in entry.names or [""])
