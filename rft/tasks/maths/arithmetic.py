"""Arithmetic slips: the equations that a text writes down, recomputed exactly.

A false alarm misleads a reflector more than a miss does. So an equation is passed over if it may be algebra,
a change of units or part of something longer, and is a slip only if no fair reading of it holds. Nothing is
executed, every number is bounded, and the time is linear in the text.
"""

import ast
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

_MAX_TOKENS = 120
_MAX_DIGITS = 40
_MAX_BITS = 512
_MAX_UNIT_WORDS = 5

_NOTE = re.compile(r"<<([^<>\n]*+)>>")
_REWRITES = [
    (r"\{,\}", ","),
    (r"\\(?:text|mathrm|textbf|boxed)\{([^{}]*+)\}", r" \1 "),
    (r"(?<![\d.])(\d++) ?\\[dt]?frac\{(\d++)\}\{(\d++)\}", r"\1 \2/\3"),
    (r"\\[dt]?frac\{([^{}]*+)\}\{([^{}]*+)\}", r"((\1)/(\2))"),
    (r"\^\{([^{}]*+)\}", r"^(\1)"),
    (r"(?<=[\d)])\*\*(?=[\d(])", "^"),
    (r"\\times|\\cdot\b|[×·∙⋅]|\\\*", "*"),
    (r"\\div|÷", "/"),
    ("[−–]", "-"),
    (r"\\(?=%)|\\?[$€£¥₹]|\\left|\\right|\\[,;!]|\*\*|&(?==)", ""),
    (r"\\[()\[\]]|^\s*+(?:[-*•]|\d++[.)])\s", " ; "),
    (r"\([a-zA-Z][a-zA-Z ']{2,40}+\)", " "),
    (r"(?<=[a-zA-Z\d]) ?/ ?(?=[a-zA-Z]{2})", " per "),
    (r"(?<=[\d)%])[xX](?=\(?\.?\d)|(?<= )(?:[xX]|times|multiplied by) (?=\(?-?\.?\d)", "* "),
    (r"(?<=\d)(?:\.\.\.|…)", ""),
    (r"(?<= )divided by (?=\(?\d)", "/ "),
    (r"(?<= )plus (?=\(?\d)", "+ "),
    (r"(?<= )minus (?=\(?\d)", "- "),
    (r"(?<=\d) ?percent\b", "%"),
    (r"\band (?=-\d)", "; "),
]
_TOKEN = re.compile(
    r"(?P<unknown>\d++(?::\d++)++|\d++, \d{3}\b|(?<= )\. \d++|\b0\d++|(?<=\))[a-zA-Z]++|\\[a-zA-Z]++|[<>!]=)"
    r"|(?P<number>\d++ \d\d?/\d\d?(?![\d/]|\.\d)"
    r"|(?:\d{1,3}(?:,\d{3}(?!\d))++|\d++|(?=\.\d))(?:\.\d++)?(?: ?%)?)"
    r"|(?P<word>[^\W\d_](?:[^\W\d_]|['’-](?=[^\W\d_]))++|[aI](?= [a-z]{2}))"
    r"|(?P<sign>[-+*/^()\[\]=])|(?P<stop>[;:?\"]|[.,](?!\d))|(?P<other>\S)",
    re.ASCII,
)
# Words that tie a number to more than the equation shows: after it, and before it.
_SCALE = re.compile("squared|cubed|remainder|rem|pi|dozens?|hundreds?|thousands?|millions?|billions?|am|pm")
_LINK = re.compile(
    "of|times|twice|half|double|triple|plus|minus|less|than|by|negative|remainder|mod|sqrt|sin|cos|tan|log|ln"
    "|day|week|step"
)
_NEW_CLAUSE = frozenset(("so", "is", "then", "because", "since"))
_MEASURES = [
    re.compile(rf"\b({names})s?\b")
    for names in (
        "sec|second|min|minute|hr|hour|day|week|month|year",
        "mm|cm|centimeter|meter|km|kilometer|inch|inche|ft|foot|feet|yard|mile",
        "mg|gram|kg|kilogram|oz|ounce|lb|pound|ton|ml|liter|cup|pint|quart|gallon",
    )
]
_COINS = re.compile(r"\b(?:cents?|penn(?:y|ies)|nickels?|dimes?|quarters?)\b")
_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@dataclass(frozen=True)
class Slip:
    """A written equation that does not hold."""

    expression: str
    stated: str
    """What the text says that the expression equals."""
    value: str
    """What it does equal."""
    line: int
    """From 0."""

    @property
    def description(self) -> str:
        return f"{self.expression} is {self.value}, not {self.stated}."


@dataclass
class _Side:
    """What stands between two equals signs, or between one and the prose."""

    tokens: list[re.Match[str]] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    whole: bool = True

    @property
    def text(self) -> str:
        spaced = (" " * (a.end() < b.start()) + b[0] for a, b in itertools.pairwise(self.tokens))
        return self.tokens[0][0] + "".join(spaced)

    @property
    def numbers(self) -> list[str]:
        return [token[0] for token in self.tokens if token.lastgroup == "number"]


def slips(text: str) -> list[Slip]:
    """The equations in `text` that do not hold, in order. One that a line repeats is given once."""
    found: dict[tuple[int, str], Slip] = {}
    for number, line in enumerate(text.split("\n")):
        for part in (*_NOTE.findall(line), _NOTE.sub("", line)) if "=" in line else ():
            for left, right in _equations(part):
                if (value := _other_value(left, right)) is not None:
                    found.setdefault((number, value), Slip(left.text, right.text, value, number))
    return list(found.values())


def _equations(line: str) -> Iterator[tuple[_Side, _Side]]:
    for pattern, replacement in _REWRITES:
        line = re.sub(pattern, replacement, line)
    for chain in _chains(line):
        _drop_unmatched(chain[0].tokens, 0, "([", ")]")
        _drop_unmatched(chain[-1].tokens, -1, ")]", "([")
        yield from itertools.pairwise(chain)


def _chains(line: str) -> Iterator[list[_Side]]:
    """Each run of mathematics, split at its equals signs. A few words after a number are its unit."""
    chain: list[_Side] = [_Side()]
    words: list[str] = []
    for token in _TOKEN.finditer(f"{line};"):
        side = chain[-1]
        if token.lastgroup == "word":
            words.append(token[0].lower())
            continue
        after_value = bool(side.tokens) and _ends_value(side.tokens[-1])
        is_unit = len(words) <= _MAX_UNIT_WORDS and _NEW_CLAUSE.isdisjoint(words)
        goes_on = after_value and is_unit and token[0] in "+-*/^)]="
        if token.lastgroup == "stop" or (words and not goes_on):
            near = after_value and len(words) <= 2 and token.lastgroup != "stop"
            if words and side.tokens:
                side.whole &= not (_SCALE.fullmatch(words[0]) or (near and _LINK.fullmatch(words[-1])))
            side.units += words[:2]
            yield chain
            # As in "half of 10 + 2", "total - 2 + 3" and "3 for 2 * 5".
            tied = bool(words) and token.lastgroup != "stop" and bool(_LINK.fullmatch(words[-1]))
            dash = token[0] == "-" and not re.match(r" -[\d(]", line[token.start() - 1 : token.end() + 1])
            unfinished = near or (bool(side.tokens) and not after_value and token.lastgroup != "stop")
            trailing = unfinished and len(chain) == 1 and words[-1] not in _NEW_CLAUSE
            chain = [side := _Side(whole=not (tied or dash or trailing))]
        elif words:
            side.units += words
            side.whole &= not (_SCALE.fullmatch(words[0]) or ("/" in side.text and words[0] == "of"))
        words = []
        if token[0] == "=":
            chain.append(_Side())
        elif len(side.tokens) >= _MAX_TOKENS or token.lastgroup in ("unknown", "other"):
            side.whole = False
        elif token.lastgroup != "stop":
            side.tokens.append(token)


def _ends_value(token: re.Match[str]) -> bool:
    return token.lastgroup == "number" or token[0] in ")]"


def _drop_unmatched(tokens: list[re.Match[str]], end: int, these: str, others: str) -> None:
    """Brackets around a whole equation."""
    spare = sum((token[0] in these) - (token[0] in others) for token in tokens)
    while spare > 0 and tokens[end][0] in these:
        del tokens[end]
        spare -= 1


def _other_value(left: _Side, right: _Side) -> str | None:
    """What `left` is, if that is certainly not `right`."""
    if not (left.whole and right.whole and len(left.numbers) > 1 and right.numbers) or _changes_units(
        left, right
    ):
        return None
    values, stated = _readings(left.tokens), _readings(right.tokens)
    if not values or not stated:
        return None
    # "2 + 3 = 5 * 4 = 20" is a running total, whose first step ends at the 5.
    stated += [value for end in (1, 2) for value in _readings(right.tokens[:end])]
    places = max(len(number.rstrip("% ").partition(".")[2]) for number in right.numbers)
    for value, claim in itertools.product(values, stated):
        if len(right.numbers) > 1:
            slack = abs(value) / 100 if places else Fraction(0)
        else:
            slack = Fraction(1, 10**places * (100 if "%" in right.text and claim == stated[0] else 1))
        if abs(value - claim) < slack or abs(value - claim) <= abs(value) / 10**12:
            return None
    exact = Decimal(values[0].numerator) / values[0].denominator
    return f"{exact:f}" if len(exact.as_tuple().digits) < 20 else f"about {float(exact):.6g}"


def _changes_units(left: _Side, right: _Side) -> bool:
    units = " ".join([*left.units, *right.units])
    # "1/2 hour = 30" and "pages 1-5 = 20" name an amount, and compute nothing.
    pair = re.fullmatch(r"(\d+)([/-])(\d+)", left.text)
    if pair and Decimal(pair[1]) < Decimal(pair[3]) and not re.search(r"[-./%]", right.text):
        return True
    return bool(_COINS.search(units)) or any(len(set(kind.findall(units))) > 1 for kind in _MEASURES)


def _readings(tokens: Sequence[re.Match[str]]) -> list[Fraction]:
    """The values that a writer may have meant, the literal one first. Empty if it is no expression."""
    source = ""
    numbers: list[Fraction] = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if before and _ends_value(before) and token[0] in "([" and before.end() == token.start():
            source += "*"
        if token.lastgroup != "number":
            source += {"^": "**", "[": "(", "]": ")"}.get(token[0], token[0])
        elif len(token[0]) > _MAX_DIGITS or token[0].endswith(("/0", "/00")):
            return []
        else:
            source += " " * bool(before and before.end() < token.start())
            source += f"{'p' if '%' in token[0] else 'n'}{len(numbers)}"
            numbers.append(sum(map(Fraction, re.sub("[,%]", "", token[0]).split()), Fraction(0)))
    spellings = [
        source,
        source.replace("p", "n"),  # 20% + 30% = 50
        re.sub(r"([-+]) ?(p\d+)$", r"*(one\1\2)", source),  # 50 + 10% = 55
        re.sub(r"(?<=/) ?(n\d++/ ?n\d++)", r"(\1)", source),  # 10 / 1/2 = 20
    ]
    try:
        trees = [ast.parse(spelling.strip(), mode="eval") for spelling in dict.fromkeys(spellings)]
        return [_compute(tree.body, numbers) for tree in trees]
    except (SyntaxError, ArithmeticError):
        return []


def _compute(node: ast.expr, numbers: Sequence[Fraction]) -> Fraction:
    match node:
        case ast.Name("one"):
            return Fraction(1)
        case ast.Name(name) if name[1:].isdigit():
            return numbers[int(name[1:])] / (100 if name[0] == "p" else 1)
        case ast.UnaryOp(ast.USub(), operand):
            return -_compute(operand, numbers)
        case ast.BinOp(left, sign, right):
            a, b = _compute(left, numbers), _compute(right, numbers)
            if type(sign) in _OPERATIONS and _bits(a) + _bits(b) <= _MAX_BITS:
                return _OPERATIONS[type(sign)](a, b)
            if isinstance(sign, ast.Pow) and b.denominator == 1 and _bits(a) * abs(b) <= _MAX_BITS:
                return a**b.numerator
    raise ArithmeticError("not plain arithmetic, or too large")


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())
