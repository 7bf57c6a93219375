"""A page of text or Markdown as its headings, paragraphs, code and rows of tables, in plain words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from rft.data.notes.sentences import CLOSE, OPEN, heading_naming, is_label, naming, plain

# Indented text is no code in a plain file, and `[late]: ...` is no link.
_MARKDOWN = (
    MarkdownIt("commonmark", {"maxNesting": 100})
    .enable(["table", "strikethrough"])
    .disable(["code", "reference", "html_block"])
)
_HIDDEN = re.compile(
    r"\A\s*+(---|\+\+\+)[ \t]*\n(?=[\w-]+ ?[:=]).*?\n(?:\1|\.\.\.)[ \t]*$"
    r"|<!--.*?(?:-->|\Z)|~~[^~\n]++~~(?!~)",
    re.S | re.M,
)
_BULLET = re.compile(r"^([ \t]*)(?:[•◦▪●‣·–—o]|\(?[a-z]\)|\(\d+\))[ \t]+", re.M)
_TAGS = {"b": OPEN, "strong": OPEN, "/b": CLOSE, "/strong": CLOSE, "code": "`", "/code": "`", "/dt": ":"}
_LAYOUT_TAG = re.compile(r"/?(?:br|p|div|span|ul|ol|li|dl|dt|dd|i|em|u|details|summary)(?: ?/| \w+=.*)?")
_TERM_COLUMN = re.compile(r"(?i)\b(?:term|word|phrase|name|metric|concept|kpi|say)s?\b")
_OTHER_NAMES = re.compile(r"(?i)\b(?:also|aka|alias(?:es)?|synonyms?|other names?|abbreviations?)\b")
_CODE_COLUMN = re.compile(r"(?i)\b(?:sql|expression|filter)\b")
_TEXT_COLUMN = re.compile(r"(?i)mean|defin|descri|explan|rule|what|^$")
LABEL = 7


@dataclass(frozen=True, eq=False)
class Block:
    lines: Sequence[tuple[int, str]]
    """Each with its number."""
    heading: int = 0
    """Its level. A term on a line of its own is a heading below all others."""
    is_title: bool = False
    depth: int = 0
    item: int = 0
    """The line on which the point of a list that holds it begins."""
    is_code: bool = False
    names: tuple[str, ...] = ()
    """Those that a table's row defines."""

    @property
    def line(self) -> int:
        return self.lines[0][0]

    @property
    def text(self) -> str:
        return " ".join(text for _, text in self.lines)


def blocks_of(page: str) -> tuple[list[Block], list[int]]:
    """Also the lines on which something begins that a reader of the page does not see."""
    hidden = [page.count("\n", 0, one.start()) + 1 for one in _HIDDEN.finditer(page)]
    page = _HIDDEN.sub(lambda one: "\n" * one[0].count("\n"), page).replace("\xa0", " ")
    # A wrapped comparison is no quotation.
    page = re.sub(r"(?m)^([ \t]*)>(?==| ?\d)", r"\1\\>", _BULLET.sub(r"\1- ", page))
    blocks = list(_blocks(SyntaxTreeNode(_MARKDOWN.parse(page)), page.split("\n")))
    if (
        len(blocks) > 1
        and re.fullmatch(r"\w+(?: \w+)?", blocks[0].text)
        and not blocks[0].heading + blocks[0].depth
    ):
        blocks[0] = blocks[0] if blocks[0].names else replace(blocks[0], heading=1)
    if blocks and blocks[0].heading and all(not 0 < one.heading <= blocks[0].heading for one in blocks[1:]):
        others = (one.heading or one.names or naming(one.lines[0][1]) for one in blocks[1:])
        blocks[0] = replace(blocks[0], is_title=any(others))
    return blocks, hidden


def _blocks(parent: SyntaxTreeNode, source: list[str], depth: int = 0, item: int = 0) -> Iterator[Block]:
    for node in parent.children:
        line = node.map[0] + 1 if node.map else 0
        if node.type == "heading":
            # A rule under a paragraph makes a heading of all of it.
            lines = _lines(node, line)
            is_ruled = "#" not in node.markup and (len(lines) > 1 or naming(_text(node)))
            if is_ruled:
                yield from _paragraph(lines, source, depth, item)
            elif lines:
                yield Block(lines, heading=int(node.tag[1]))
        elif node.type == "paragraph":
            yield from _paragraph(_lines(node, line), source, depth, item, _may_be_label(node))
        elif node.type == "fence" and node.content.strip():
            code = f"```{node.info.strip()}\n{node.content.rstrip()}\n```"
            yield Block([(line, code)], depth=depth, item=item, is_code=True)
        elif node.type == "table":
            yield from _rows([row for part in node.children for row in part.children], source)
        elif node.type == "list_item":
            yield from _blocks(node, source, depth + 1, line)
        else:
            yield from _blocks(node, source, depth, item)


def _may_be_label(paragraph: SyntaxTreeNode) -> bool:
    """It has something below it, and is not itself what a term above it means."""
    above, below = paragraph.previous_sibling, paragraph.next_sibling
    if below is None or below.type in ("heading", "hr"):
        return False
    if above is None or above.type not in ("heading", "paragraph") or _text(paragraph).endswith((CLOSE, ":")):
        return True
    return not is_label(_text(above))


def _paragraph(
    lines: list[tuple[int, str]], source: list[str], depth: int, item: int, leads: bool = False
) -> Iterator[Block]:
    """Parted where a term has a line to itself."""

    def indent(at: int) -> int:
        raw = source[min(lines[at][0], len(source)) - 1].expandtabs()
        return len(raw) - len(raw.lstrip())

    start = 0
    for at, (number, text) in enumerate(lines):
        is_last = at == len(lines) - 1
        is_fresh = not at or lines[at - 1][1].endswith((".", "`")) or indent(at) < indent(at - 1)
        if is_last:
            has_text = leads and not at
        else:
            below = lines[at + 1][1]
            is_set_off = below[0] == ":" or (not depth and indent(at + 1) > indent(at))
            is_fresh |= below[0] == ":"
            has_text = is_set_off or below[0].isupper() or (text[0], text[-1]) == (OPEN, CLOSE)
        if is_fresh and has_text and is_label(text):
            if start < at:
                yield Block(lines[start:at], depth=depth, item=item)
            if depth:  # it names only what is inside its point of the list
                yield Block([(number, text.rstrip(":") + ":")], depth=depth, item=item)
            else:
                yield Block([(number, text)], heading=LABEL)
            start = at + 1
    if rest := [(number, text.removeprefix(": ").strip()) for number, text in lines[start:]]:
        yield Block(rest, depth=depth, item=item)


def _rows(rows: list[SyntaxTreeNode], source: list[str]) -> Iterator[Block]:
    cells = [[plain(_text(cell)) for cell in row.children] for row in rows]
    header = cells[0]
    is_header = not any("`" in cell or len(cell.split()) > 4 for cell in header)
    header = header if is_header else [""] * len(header)
    worded = [at for at in range(len(header)) if any(re.search(r"[^\W\d]", row[at]) for row in cells[1:])]
    aliases = [at for at in worded if _OTHER_NAMES.search(header[at])]
    term = next((at for at in worded if _TERM_COLUMN.search(header[at]) and at not in aliases), None)
    term = min(worded, default=0) if term is None else term
    for node, row in list(zip(rows, cells, strict=True))[is_header:]:
        line = node.map[0] + 1 if node.map else 0
        # Markdown drops the cells that have no header, as after SQL's `||`.
        row[-1] = "|".join(
            [row[-1], *re.split(r"(?<!\\)\|", source[line - 1].strip().strip("|"))[len(row) :]]
        )
        named = {at: found for at in (term, *aliases) if (found := heading_naming(row[at]))}
        named = named if term in named else {}
        parts = [found.text for found in named.values() if found.text]
        for at, cell in enumerate(row):
            if at not in named and cell.strip("-–— ") and (at > term or at in worded):
                cell = f"`{cell}`" if _CODE_COLUMN.search(header[at]) and "`" not in cell else cell
                is_plain = _TEXT_COLUMN.search(header[at]) or _CODE_COLUMN.search(header[at])
                parts.append(cell if is_plain else f"{header[at]}: {cell}")
        names = tuple(name for found in named.values() for name in found.names)
        if names or parts:
            yield Block([(line, "; ".join(parts))], names=names)


def _lines(node: SyntaxTreeNode, first: int) -> list[tuple[int, str]]:
    lines = (re.sub(r"^\[[ xX]\] ", "", line.strip()) for line in _inline(node.children, "").split("\n"))
    return [(number, line) for number, line in enumerate(lines, first) if plain(line)]


def _text(node: SyntaxTreeNode) -> str:
    return " ".join(text for _, text in _lines(node, 0))


def _inline(nodes: Sequence[SyntaxTreeNode], text: str) -> str:
    for node in nodes:
        if node.type in ("softbreak", "hardbreak"):
            text += "\n"
        elif node.type == "code_inline":
            text += f"{node.markup}{node.content}{node.markup}"
        elif node.type in ("strong", "em"):
            inner = _inline(node.children, "")
            # The stars of `a*b*c` and `count(*) / count(*)` are not emphasis.
            is_emphasis = not re.match(r"[\w)]", text[-1:]) and not inner.startswith(")")
            text += f"{OPEN}{plain(inner)}{CLOSE}" if is_emphasis else f"{node.markup}{inner}{node.markup}"
        elif node.type == "html_inline":
            tag = node.content[1:-1].lower()
            text += _TAGS.get(tag, " " if _LAYOUT_TAG.fullmatch(tag) else node.content)
        else:
            text = _inline(node.children, text) if node.children else text + node.content
    return text
