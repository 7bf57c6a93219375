"""Finding the code in a response or a question, before any sandbox sees it."""

import ast
import contextlib
import functools
import keyword
import re
import textwrap
from collections.abc import Sequence

from rft.tasks.python.syntax import DEFINITIONS, FUNCTIONS, IMPORTS, bound, statements, walk
from rft.tasks.reading.code_blocks import answer_text, fenced

_DEFINITION = re.compile(r"^(?:(?:async )?def \w++ *+\(|class \w++ *+[(:])", re.M)
_ASSIGNMENT = r"\*?[\w.]++(?:, ?\*?\w++)*+,?(?:: [^=\n]++| *+[-+*/|&^%]{0,2}+)=(?!=)"
_STATEMENT = re.compile(
    rf"{_DEFINITION.pattern}|^(?:import \w|from [\w.]++ import |@\w|{_ASSIGNMENT}|print\(|[\w.]*input\("
    r"|sys\.|(?:for|while|if|try|with)\b[^\n]*:\s*?$|for \w++ in range\()",
    re.M,
)
# A line at the margin that no statement begins like, or that ends as a sentence does.
_PROSE = re.compile(
    rf"\n(?!(?:{'|'.join(keyword.kwlist)}|print|match)\b|[\w.]++[(\[]|{_ASSIGNMENT}"
    r"|[a-z_\d][\w.]*+ ?[-+*/%<>]|[\s@#\"'(\[{)\]}])"
    rf"|\n(?!\s|{_ASSIGNMENT})(?=[^\n#]*+(?<=[\w)`][.!])(?:\n|\Z))"
)
_MOST_TRIED = 50
_ASSERTION = re.compile(r"^[ \t>]*+(assert [^\n`]++)", re.M)
_DOCTEST = re.compile(r"^[ \t]*+>>> (?!print\()(\w++\([^\n]*+)\n[ \t]*+(?!>>>)(\S[^\n]*+)", re.M)


def find_code(response: str, names: Sequence[str], question: str = "") -> str | None:
    """The last piece of code that defines what the tests call, or completes what `question` begins."""
    text = answer_text(response)
    blocks, unfenced = _blocks(text), _unfenced(text)
    for pieces in (blocks, unfenced):
        if defining := [piece for piece in pieces if any(_defines(piece, name) for name in names)]:
            return defining[-1]
    for body in blocks[::-1] or _bodies(text):
        if whole := _completed(question, body):
            return whole
    pieces = blocks or unfenced
    if not names:  # a whole program, which may be followed by a sample of its input or output
        printing = [one for one in blocks or [*unfenced, text] if re.search(r"\b(?:print|write)\(", one)]
        if whole_programs := [one for one in printing if statements(one)]:
            return whole_programs[-1]
    return next(iter([one for one in pieces if _DEFINITION.search(one)][::-1] or pieces), None)


@functools.lru_cache(maxsize=256)
def given_code(question: str) -> tuple[ast.stmt, ...]:
    """What a question imports and defines, without the examples that it runs."""
    found: list[ast.stmt] = []
    for piece in _blocks(question) or _unfenced(question):
        # A function that is left to be written may have no body yet.
        body = statements(piece) or statements(f"{piece}\n{' ' * 16}pass")
        if any(isinstance(one, DEFINITIONS + IMPORTS) for one in body) or any(map(str.isupper, bound(body))):
            found += [
                one for one in body if isinstance(one, (*DEFINITIONS, *IMPORTS, ast.Assign, ast.AnnAssign))
            ]
    return tuple(found)


def shown_tests(question: str) -> str:
    """The question's own assertions, and its `>>>` examples as assertions."""
    lines = _ASSERTION.findall(question)
    for call, result in _DOCTEST.findall(question):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            lines.append(f"assert {call} == {ast.literal_eval(result)!r}")
    return "\n".join(filter(statements, lines[:_MOST_TRIED]))


def _blocks(text: str) -> list[str]:
    """Backticks in a string or a comment are no fence."""
    if statements(text):
        return []
    return [block for block in fenced(text, lambda block: bool(statements(block))) if block]


def _unfenced(text: str) -> list[str]:
    pieces: list[str] = []
    while len(pieces) < _MOST_TRIED and (start := _STATEMENT.search(text)):
        pieces.append(_before_prose(text[start.start() :]))
        text = text[start.start() + len(pieces[-1]) :]
    return pieces


def _before_prose(text: str) -> str:
    """Such a line inside a string or brackets is code, as shows by what comes before it not being whole."""
    ends = [found.start() for found in _PROSE.finditer(text)][:_MOST_TRIED]
    whole = (end for end in (*ends, len(text)) if statements(text[:end]) or text[:end].rstrip()[-1:] == ":")
    return text[: next(whole, ends[0] if ends else len(text))]


def _bodies(text: str) -> list[str]:
    """The reply may begin with the body, or with a sentence."""
    indented = re.search(r"^[ \t]++\S", text, re.M)
    rests = [text, text[indented.start() :]] if indented and not statements(text) else [text]
    return [piece for rest in rests for piece in (rest, _PROSE.split(rest)[0])]


def _completed(question: str, body: str) -> str | None:
    """The question's last function, if it is still empty, with this body."""
    given = [one for one in given_code(question) if isinstance(one, DEFINITIONS)]
    last = given and (given[-1].body[-1] if isinstance(given[-1], ast.ClassDef) else given[-1])
    if not isinstance(last, FUNCTIONS) or not all(map(_is_preamble, last.body)):
        return None
    begun = statements(ast.unparse(given[-1]))[0]
    function = next(
        node for node in ast.walk(begun) if isinstance(node, FUNCTIONS) and node.name == last.name
    )
    kept = [one for one in function.body if isinstance(one, IMPORTS)]
    function.body = [*kept, ast.Pass()]
    head, _, indent = ast.unparse(begun).removesuffix("pass").rpartition("\n")
    body = textwrap.dedent(body).strip()
    # The first line alone loses its indentation where a cell or a reply is stripped.
    spellings = [textwrap.indent(body, indent), indent + body]
    after = statements(f"{head}\n{spellings[1]}")[1:]
    for spelling in spellings[:: -1 if all(isinstance(one, DEFINITIONS) for one in after) else 1]:
        made = statements(whole := f"{head}\n{spelling}")
        added = (
            node
            for node in walk(made[:1])
            if isinstance(node, ast.stmt) and node.lineno > head.count("\n") + 1
        )
        if any(not isinstance(node, ast.Expr) or isinstance(node.value, ast.Call) for node in added):
            return whole
    return None


def _is_preamble(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, (ast.Pass, ast.Raise, *IMPORTS))


def _defines(code: str, name: str) -> bool:
    return bool(re.search(rf"^(?:(?:def|class) {name}\b|{name} *+=)", code, re.M))
