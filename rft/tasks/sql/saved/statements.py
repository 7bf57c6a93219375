"""A script as its statements and their comments, in any dialect, with or without semicolons.

It is not parsed: one broken statement must not cost the others.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

QUOTED = (
    # A quote that is never closed ends with its statement.
    r"'(?:(?!;[ \t]*\n|\n--)[^'])*+'|\"[^\"\n]*+\"|`[^`\n]*+`|\[[^\][\n':{]*+\]"
    r"|\$(?P<tag>(?:[a-z_]\w*)?)\$.*?\$(?P=tag)\$"
)
_TOKEN = re.compile(
    r"(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z)|\{#.*?(?:#\}|\Z)|^[ \t]*(?:#+[ \t!]|#+$|//|REM\b)[^\n]*)"
    r"|(?P<end>^[ \t]*(?:GO(?: \d+)?;?|/|```\w*)[ \t]*(?=$|--)|\\g\b)"
    r"|(?P<command>^[ \t]*(?:\\[a-z]|\.[a-z]+\b(?![,.)])|@set\b|DELIMITER\b|\{\{\s*config\b)[^\n]*)"
    rf"|{QUOTED}|(?P<space>\n|[^\S\n]+)|[\w@.]+|.",
    re.I | re.M | re.S,
)
_SETTINGS = frozenset({"USE", "SET", "DECLARE", "DEFINE", "PRAGMA", "PRINT", "BEGIN", "START"})
_COMMANDS = _SETTINGS | {
    *("CREATE", "DROP", "ALTER", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "GRANT", "REVOKE"),
    *("COMMIT", "ROLLBACK", "ATTACH", "DETACH", "VACUUM", "EXPLAIN", "EXEC", "EXECUTE", "INSTALL"),
}
# These are also functions, or names of columns.
_OTHER_COMMANDS = {
    "REPLACE",
    "ANALYZE",
    "SHOW",
    "DESCRIBE",
    "COPY",
    "LOAD",
    "CALL",
    "COMMENT",
    "END",
    "DO",
    "IF",
}
_BEFORE_QUERY = frozenset({"(", "UNION", "ALL", "EXCEPT", "INTERSECT", "MINUS", "DISTINCT", "AS", "FOR"})
_CTE = re.compile(r"WITH\s+(?:RECURSIVE\s+)?[^\s(]+\s*(?:\([^()]*\)\s*)?AS\b", re.I)
_BLOCK_END = re.compile(r"END\b(?!\s+(?:IF|LOOP|WHILE)\b)", re.I)


class Comment(NamedTuple):
    text: str
    line: int

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")


@dataclass
class Statement:
    line: int
    above: list[Comment]
    beside: list[Comment] = field(default_factory=list)
    """On its last line, and after a script's last statement, below it."""
    last_line: int = 0
    pieces: list[str] = field(default_factory=list)
    outer: list[str] = field(default_factory=list)
    """Its tokens outside brackets, in capitals."""

    @property
    def text(self) -> str:
        """Without comments."""
        return "".join(self.pieces).strip()

    @property
    def is_query(self) -> bool:
        """Or is meant as one, like `SELEC`."""
        verbs = (one for one in self.outer if one in ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE"))
        verb = next(verbs, "SELECT") if self.outer[0] == "WITH" else self.outer[0]
        return verb not in _COMMANDS | _OTHER_COMMANDS and not self._is_for_client

    @property
    def is_setting(self) -> bool:
        return self.outer[0] in _SETTINGS or self._is_for_client

    @property
    def _is_for_client(self) -> bool:
        return self.outer[0].startswith(("\\", ".", "@SET", "DELIMITER", "{{"))

    def awaits_query(self) -> bool:
        takes_one = self.outer[0] in ("INSERT", "REPLACE", "EXPLAIN") or "WITH" in self.outer
        return takes_one and not {"SELECT", "VALUES"}.intersection(self.outer)


def statements_of(script: str) -> list[Statement]:
    found: list[Statement] = []
    comments: list[Comment] = []
    current: Statement | None = None
    line, depth, blocks, previous = 1, 0, 0, ""
    for token in _TOKEN.finditer(script):
        text, kind, word = token[0], token.lastgroup, token[0].strip().upper()
        if kind == "comment":
            is_beside = found and found[-1].last_line == line
            (found[-1].beside if is_beside else comments).append(Comment(text.strip(), line))
            if current:
                _drop_space(current.pieces)
                current.pieces += [" "] * text.startswith("/*")
        elif kind == "space":
            if current and text == "\n":
                _drop_space(current.pieces)
            if current and not (text == "\n" == current.pieces[-1]):
                current.pieces.append(text if text == "\n" else text.replace("\xa0", " "))
        elif kind == "end" or (text == ";" and not blocks):
            if current and text == ";":
                current.last_line = line
            current = None
        else:
            is_first = current is not None and current.last_line < line
            if current and is_first and not blocks and _begins(token, current, previous, depth):
                current = None
            if current is None:
                found.append(current := Statement(line, comments))
                depth = blocks = 0
            comments, current.beside = [], []
            current.pieces.append(text)
            current.last_line = line + text.count("\n")
            depth = max(0, depth - (text == ")"))
            current.outer += [word] * (not depth)
            depth += text == "("
            # The body of a trigger or procedure has statements of its own.
            if current.outer[0] in ("CREATE", "ALTER") and (word == "BEGIN" or (blocks and word == "CASE")):
                blocks += 1
            elif blocks and word == "END" and _BLOCK_END.match(script, token.start()):
                blocks -= 1
            previous = word
            if kind == "command" and len(current.outer) == 1:
                current = None
        line += text.count("\n")
    if found:
        found[-1].beside += comments
    return found


def _begins(token: re.Match[str], current: Statement, previous: str, depth: int) -> bool:
    """Whether the first word of a line cannot belong to the statement before it."""
    word = token[0].upper()
    if word == "SELECT" or (word == "WITH" and _CTE.match(token.string, token.start())):
        if previous in _BEFORE_QUERY:
            return False
        return previous != ")" if depth else not current.awaits_query()
    is_command = word in _COMMANDS - {"START"} or token.lastgroup == "command"
    is_expected = previous in (",", "SELECT", "FOR", "AS", "AND", "OR", "BY", "WHERE", "ON")
    return is_command and not (depth or is_expected or current.awaits_query())


def _drop_space(pieces: list[str]) -> None:
    while pieces[-1].isspace() and pieces[-1] != "\n":
        pieces.pop()
