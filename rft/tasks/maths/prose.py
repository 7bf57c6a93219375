"""Reading the mathematical answer out of a sentence, or finding that the sentence leaves it open."""

import re
from dataclasses import replace

from rft.tasks.maths.clock import TIME, Time
from rft.tasks.maths.number_words import in_digits
from rft.tasks.maths.quantities import NUMBER, QUALIFIER, is_unit, parse_quantity, plain_math, quantity_of
from rft.tasks.reading.extraction import NEGATION, Final, offers_alternative, retracts, unwrap

_SENTENCE_END = re.compile(r"(?<=[.!?。])(?<!\.\.)\s++|\n\s*+")
_REASON = re.compile(
    r"[ ,(](?:because|since|which|as|where|when|so that)\b"
    r"|, not\b| — | \((?=(?:[^()]{0,40} )?(?!sqrt)[a-z]{3})"
)
_NEXT_CLAUSE = re.compile(r"(?:[,;]|,? and) (?:s?he|they|we|leaving|meaning)\b")
_MATH_SPAN = re.compile(r"(?<!\\)\$\$?((?:[^$\\]|\\.)++)\$|\\[(\[]((?:[^\\]|\\[^()\[\]])++)\\[)\]]", re.S)
_WORD = re.compile(
    r"(?<![\\a-zA-Z{])(?!sqrt|inf|(?:sin|cos|tan|cot|sec|csc|log|exp)(?![a-z]{2}))[a-zA-Z]{3,}+|\b(?:is|so|it)\b|^A:"
)
_RESULT = re.compile(
    r"(?:=|≈|\\approx|:(?= )|\b(?:is|are|be|was|equals|gives|gets?|leaves|total of)\b) ?(?=-?[\d.]|\\frac)"
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|before|in|for|per|over|during|within|on|at|with|from|among|across|each|every|all|day|week|step)"
    r"(?: the| all| those| these| her| his| their)? \Z",
    re.I,
)
_BOUND = re.compile(
    r"\b(?:at (?:least|most)|up to|between|(?:some|any)where from"
    r"|either|maybe|perhaps|possibly|(?:could|might|may) be"
    r"|(?:root|half|square|cube|factorial|reciprocal|negative|multiple) of|twice)\b"
    r"|(?:\b(?:above|below|under) |[<>≤≥≠±] ?)-?\d",
    re.I,
)
_DESCRIBING_NEGATION = re.compile(r"\b(?:who|that) (?:do|does|did|are|were|have)(?: not|n['’]t)")
_OTHER_NUMBER = re.compile(r"\bor\b[a-zA-Z ,]{0,25}+(?:= ?)?(?=-?[\d.\\])", re.I)
_OPERATOR_BEFORE = re.compile(r"(?:[\^_√{/×÷]|[\d)] ?[-+*x]|\\[a-z]+) ?\(?\Z|\d:\Z")
_OPERATOR_AFTER = re.compile(r"[\^_²³π√(]|!(?!\Z)|[.:,]\d|\.\.| ?(?:[-+*/×÷] ?[\d(\\]|\\[a-z]|\+|[π√])")
_TURNS = re.compile(
    r"\b(?:but|however|instead|should|really|rather|error|wrong|mistake|re(?:check|calculat|comput|do|read)\w*+)\b",
    re.I,
)
_ARRIVES = re.compile(r"\b(?:is|be|at|gives) \d\d?:\d\d\D{0,8}\Z")
_MERIDIEM = re.compile(r"\b([ap])\.m\.(?! [A-Z])", re.I)
_LONGEST_SENTENCE = 2000
_NUMBER_WORD = re.compile(
    r"\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w{3,5}teen|twenty)\b"
)
_GIVES_UP = re.compile(
    r"(?:(?:n['’]t|\bnot) enough|insufficient|missing|need more) (?:information|data|details)"
    r"|\b(?:cannot|can['’]t|impossible to|unable to) (?:be )?(?:determine|solve|answer|tell|say)"
    r"|\bI (?:do not|don['’]t) know|\b(?:not sure|depends on|unclear)\b",
    re.I,
)
# Of "4x + 2 = 30": the 30 is what was given, and not what was found.
_UNSOLVED = re.compile(
    r"(?:\d[a-wyz]\b|\dx(?! ?\d)|\b[b-wyz] ?[-+*/^²]|(?<!\d )\bx ?[-+*/^²]|[-+*/] ?[b-z]\b)"
    r"[^=,;:]{0,30}+= ?\Z"
)


def claimed_math(final: Final, numeric: bool) -> str | None:
    """The answer alone, through `plain_math`; None if there is none or the response does not stand by it.

    `numeric` says that a plain number is expected, so that a lone number may be picked out of words.
    """
    sentence, following, listed = _answer_sentence(final)
    if final.denied or listed or retracts(following) or len(sentence) > _LONGEST_SENTENCE:
        return None
    if numeric and final.mark == "none" and _GIVES_UP.search(final.text):
        return None
    if final.mark == "statement" and NUMBER.match(plain_math(sentence)):
        sentence = _NEXT_CLAUSE.split(sentence)[0]
    claim = _in_sentence(sentence, numeric, enclosed=final.mark in ("box", "tag"))
    later = plain_math(following[:_LONGEST_SENTENCE])
    if claim and (_goes_on_to_another(later, claim) or _arrives_elsewhere(later, claim)):
        return None
    return claim or None


def claimed_time(final: Final) -> Time | None:
    """The one time of day that the answer's sentence gives, or the one that it arrives at."""
    sentence, following, listed = _answer_sentence(replace(final, text=_MERIDIEM.sub(r"\1m", final.text)))
    text = plain_math(sentence[:_LONGEST_SENTENCE])
    text = text[text.rfind("=") + 1 :] if final.mark != "statement" else _REASON.split(text)[0]
    times = list(map(Time.of, TIME.finditer(text)))
    doubted = NEGATION.search(text) or _BOUND.search(text) or re.search(r"\b(?:or|and|before|after)\b", text)
    if not times or doubted or listed or final.is_withdrawn(following):
        return None
    # The times before the last are where it started from, unless they make a span.
    return times[-1] if all(map(times[-1].equals, times)) or _ARRIVES.search(text) else None


def _answer_sentence(final: Final) -> tuple[str, str, bool]:
    """The sentence with the answer, the text after it, and whether it is one item of a bare list."""
    if final.mark == "box":
        return " ".join(final.text.split()), final.after, False
    # Display mathematics may span lines.
    text = re.sub(r"(\\\[|\$\$)\s++|(?<=\S)\s++(?=\\\]|\$\$)", r"\1", final.text)
    sentences = [each for each in _SENTENCE_END.split(text) if each.strip(" *`$")] or [""]
    if final.mark == "statement":
        index, neighbour = 0, sentences[1:2]
    else:
        with_digits = [i for i, each in enumerate(sentences) if re.search(r"\d|\$|\\[(\[]", each)]
        index = with_digits[-1] if with_digits else len(sentences) - 1
        neighbour = sentences[max(0, index - 1) : index]
    bare = [
        NUMBER.fullmatch(unwrap(plain_math(each)).lstrip("* ")) for each in (sentences[index], *neighbour)
    ]
    values = {str(quantity_of(match)) for match in bare if match}
    listed = len(values) > 1 or (final.mark != "statement" and sentences[index].endswith("?"))
    return sentences[index], " ".join(sentences[index + 1 :]) + final.after, listed


def _in_sentence(sentence: str, numeric: bool, enclosed: bool) -> str | None:
    text = unwrap(plain_math(unwrap(sentence).lstrip(": ")))
    if numeric and not enclosed:
        text = text.removesuffix("!")  # an exclamation, and not a factorial
    if numeric:
        text = plain_math(in_digits(text))
    if numeric and _OTHER_NUMBER.search(text):
        return _one_value(text)
    clause = text
    for reason in _REASON.finditer(text):
        if not numeric or re.search(r"\d", text[: reason.start()]):
            clause = unwrap(text[: reason.start()].rstrip(", "))
            break
    if parse_quantity(clause) or not _WORD.search(clause):
        return clause
    if numeric:
        return _lone_number(clause)
    spans = [plain_math(dollars or brackets) for dollars, brackets in _MATH_SPAN.findall(sentence)]
    prose = _MATH_SPAN.sub(" ", sentence)
    if NEGATION.search(prose) and (spans or not enclosed) and text.lower() != "no":
        return None
    if not spans:
        return re.split(r"\b(?:is|are|equals) ", clause)[-1]
    result = (
        re.split(r"\b(?:is|are|equals|get)\b", sentence)[-1] if not re.search(r"\bor\b", prose) else sentence
    )
    ending = [plain_math(dollars or brackets) for dollars, brackets in _MATH_SPAN.findall(result)]
    return ", ".join(unwrap(span) for span in ending or spans)


def _lone_number(clause: str) -> str | None:
    """The one number that a clause reports, with the word after it, which may be its unit."""
    results = [*_RESULT.finditer(clause)]
    start = results[-1].end() if results else 0
    own_clause = re.split(r"[,;] |\b(?:so|but)\b", clause[:start])[-1] + clause[start:]
    numbers = [*NUMBER.finditer(clause, start)]
    if len(numbers) > 1 or _NUMBER_WORD.search(clause, start):
        numbers = [each for each in numbers if not _CIRCUMSTANCE.search(clause[: each.start()][-30:])]
    if len({str(quantity_of(each)) for each in numbers}) != 1 or _BOUND.search(own_clause):
        return None
    number = numbers[0]
    before, after = clause[: number.start()], clause[number.end() :]
    lead_up = _DESCRIBING_NEGATION.sub("", re.split(r"[,;] |\b(?:so|but)\b", before)[-1])
    if NEGATION.search(lead_up) or retracts(after) or _UNSOLVED.search(before[-60:]):
        return None
    next_word = re.match(r" ?[^\W\d_]*", after)
    word = next_word[0] if next_word and next_word[0].strip() else ""
    if _OPERATOR_BEFORE.search(before[-30:]) or _OPERATOR_AFTER.match(after) or QUALIFIER.match(word.strip()):
        return None
    is_variable = word and not is_unit(word) and (len(word.strip()) == 1 or not word.startswith(" "))
    if is_variable or re.search(r"\bor (?:more|less|fewer|so)\b", after):
        return None
    return number[0] + word if parse_quantity(number[0] + word) else number[0]


def _one_value(text: str) -> str | None:
    """Several spellings of one number, as in "1/2 or 0.5", are no hedge."""
    numbers = [*NUMBER.finditer(text)]
    values = [quantity_of(each) for each in numbers]
    shares = {value.value / (100 if value.percent else 1) if value else None for value in values}
    only_numbers = not re.search(r"[\\^√π]", NUMBER.sub("", text)) and not NEGATION.search(text)
    return numbers[0][0] if len(numbers) > 1 and len(shares) == 1 and only_numbers else None


def _goes_on_to_another(following: str, claim: str) -> bool:
    """Whether "or" follows with a different number. An "or" that opens another method is harmless."""
    if not offers_alternative(following):
        return False
    other = _SENTENCE_END.split(following.lstrip(". \n"), maxsplit=1)[0]
    is_short = len(other.split()) <= 7 and re.search(r"\d", other)
    return bool(is_short) and _one_value(f"{claim} {other}") is None


def _arrives_elsewhere(following: str, claim: str) -> bool:
    """Whether the text after a number turns against it, and ends on another that is no check of it."""
    turn, claimed = _TURNS.search(following), NUMBER.search(claim)
    if not turn or not claimed:
        return False
    numbers = {str(quantity_of(one)) for one in NUMBER.finditer(following, turn.start())}
    return bool(numbers) and str(quantity_of(claimed)) not in numbers
