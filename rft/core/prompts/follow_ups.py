"""Questions such as "And for last year?", which mean nothing without those before them."""

import re

from rft.core.meanings import words_in
from rft.core.types import Example

_OPENING = re.compile(
    r"(?i)\s*(?:\.\.\.|…|(?:(?:ok(?:ay)?|thanks|great|good)\W+)?(?:and|but|(?:what|how) about"
    r"|(?:the )?same(?= as| but| for| again| thing| query|,)|now(?= for| by| only| just| the same|,)"
    r"|of (?:those|these|them)|ditto|und|et|y)\b(?!-))"
)
_LEANS = re.compile(
    # Early in a question, a pronoun has nothing there to stand for.
    r"(?i)\W*(?:\S+\s+){0,4}?(?:those(?! (?:who|that|which|with))|these|them|they|it|he|she|ones?\W*$"
    r"|(?<!and )(?<!with )(?<!by )(?:their|its|his|her)|that(?= by| for| in| down| one|\W*$))\b"
    r"|.*\b(?:instead|as well|too|again)\W*$|\W*(?:only|just|now|also|then|no,|sorry|actually)(?!\w)"
    r"|\W*(?:in|for|by|from|per|since|with|without|last|this|(?:ex|in)clud\w+|sort\w*)\b(?:\s+\S+){0,5}\s*$"
)
_FEW_WORDS, _MOST_EARLIER = 2, 3


def opens_as_follow_up(question: str) -> bool:
    """Sure enough to tie it to the question before it in a file."""
    return bool(_OPENING.match(question))


def earlier_questions(example: Example) -> list[str]:
    """Those that it may lean on, oldest first. A question that is whole by itself begins a new subject."""
    before = [turn["content"] for turn in example.context if turn["role"] == "user"]
    found, question = list[str](), example.question
    while before and _may_lean(question):
        found.insert(0, question := before.pop())
    # The first names the subject.
    return found[:1] + found[1:][1 - _MOST_EARLIER :]


def _may_lean(question: str) -> bool:
    is_short = len(words_in(question)) <= _FEW_WORDS
    return is_short or opens_as_follow_up(question) or bool(_LEANS.match(question))
