"""Shapes of query and of filter, each with a grammar of its wordings.

`(a|b)` is a choice, `[a]` is optional, `<rule>` is one of RULES, and `{slot}` is filled from the database.
"""

import random
import re
from collections.abc import Mapping
from typing import NamedTuple

RULES = {
    "show": "[please|can you|could you|||||] (show|show me|list|give me|give|find|get|get me|tell me|return|display"
    "|fetch|pull up|look up|report|provide)|i (need|want|would like)[ to see| to know]|i'd like[ to see]|let me see",
    "is": "(what is|what is|what's|<show>|<show>) the|(what is|<show>) the|[the]",
    "are": "(what are|<show>|<show>) the|(what are|<show>) the|[the]",
    "calc": "<is>|<is>|<is>|(calculate|compute|work out|determine|find out) the",
    "rows": "(|the|the|all|all|all the|all of the|our) {rows}",
    "some": "[the] {rows}",
    "of": "(of|of|of|for) <rows>",
    "over": "(of|of|of|for|for|across|among|over) <rows>",
    "for": "(for|for|among|across|looking at|considering|out of) <rows>,|(take|consider|look at) <rows>.",
    "number": "number|number|number|count|total number",
    "exist": "are there|are there|do we have|exist|are (listed|recorded|on record)|are there (in total|altogether)",
    "count": "how many {rows} <exist>|<calc> <number> of {rows}|count <rows>"
    "|(tell me|show me|find out|can you tell me|i (want|need) to know) how many {rows} (there are|we have)",
    "each": "for each|for each|for every|per|per|by|in each|grouped by|broken down by|split by",
    "Each": "(for each|for each|for every|per|by|in each) {g},",
    "distinct": "distinct|different|unique",
    "with": "with|with|having|that has|which has",
    "and": "and|and|and|and the|along with the|together with the|as well as the|plus the",
    "SUM": "total|total|total|sum of the|sum of|combined|summed|overall total",
    "AVG": "average|average|average|mean|mean|avg",
    "MAX": "highest|highest|maximum|maximum|largest|greatest|biggest|max",
    "MIN": "lowest|lowest|minimum|minimum|smallest|least|min",
    "MAX time": "latest|latest|most recent|newest",
    "MIN time": "earliest|earliest|oldest",
    "DESC": "in descending order|descending|from (highest to lowest|high to low|largest to smallest)"
    "|, (highest|largest|biggest) first|in decreasing order",
    "ASC": "|in ascending order|ascending|from (lowest to highest|low to high|smallest to largest)"
    "|, (lowest|smallest) first|in increasing order",
    "DESC time": "in descending order|from (latest to earliest|newest to oldest)|, (latest|most recent) first",
    "ASC time": "|in ascending order|from (earliest to latest|oldest to newest)|, (earliest|oldest) first",
    ">": "above|over|greater than|more than|higher than|larger than|exceeding|of more than",
    "<": "below|under|less than|lower than|smaller than|of less than",
    ">=": "of at least|of no less than|greater than or equal to|at or above",
    "<=": "of at most|of no more than|less than or equal to|of up to",
    "> count": "more than|more than|over",
    "< count": "fewer than|less than|under",
    ">= count": "at least|at least|no fewer than",
    "<= count": "at most|no more than",
    "> time": "after|after|later than",
    "< time": "before|before|earlier than|prior to",
    ">= time": "no earlier than|not before",
    "<= time": "no later than|up to and including",
    "whose": "whose|whose|where the|where|for which the",
    "only": "(only include|include only|only consider|just|only|limit it to|restrict it to) (those|the ones)",
}
# The roles of which a slot's column has the first that the table offers. `p` and `q` are the parent's.
SLOTS = {
    **{
        "n": "name",
        "h": "handle",
        "g": "group",
        "j": "group",
        "m": "measure",
        "w": "measure",
        "o": "ordered",
    },
    **{"t": "text", "a": "any", "b": "any", "c": "any", "p": "plain", "q": "name"},
}


class Shape(NamedTuple):
    weight: float
    query: str
    """`@` is FROM and WHERE. `{F}` and `{E}` are aggregates, `{X}` an extreme, `{D}` a direction."""
    wordings: str
    """One a line. `{are}` says the last filter as a verb, and `{it}` is one row, by its handle."""


# fmt: off
SHAPES = [
    Shape(6, "SELECT {a} @", """<are> {a:s} <of>
        <is> {a} <of>
        <for> (<are> {a:s}|what are their {a:s}|<show> their {a:s})
        <is> {a} (of|for) (each|every) (of the {rows}|{row})
        which {rows} {are}? <show> (their {a:s}|the {a}|just the {a})"""),
    Shape(4, "SELECT {n} @", """(which|what) {rows} {are}
        (name <rows>|<show> <rows> by name|what are <rows> called)
        <are> {n:s} <of>
        <are> {n:s} of <some> that {are}"""),
    Shape(5, "SELECT {a}, {b} @", """(<are> {a:s} <and> {b:s}|<is> {a} <and> {b}) <of>
        <for> <show> (the|their) ({a} and {b}|{a:s} and {b:s})
        <show> the {a} (and|and the) {b} (of|for) (each|every) (of the {rows}|{row})
        <are> {a:s} <of>(, along with| together with|, and also) their {b:s}
        which {rows} {are}? <show> (their|the) {a} and {b}"""),
    Shape(1.5, "SELECT {a}, {b}, {c} @", """<are> ({a}, {b}[,] and {c}|{a:s}, {b:s}[,] and {c:s}) <of>
        <for> <show> (the|their) {a}, {b}[,] and {c}"""),
    Shape(.5, "SELECT * @", "<show> (everything about|all details of|all columns for|the full records of) <some>"),
    Shape(4, "SELECT {a} @ {it}", """<is> {a} (of|of|for) {it}
        (what|which) {a} does {it} have
        for {it}, <is> {a}"""),
    Shape(1, "SELECT {a}, {b} @ {it}", "<are> {a} <and> {b} (of|for) {it}\nfor {it}, <are> {a} and {b}"),
    Shape(9, "SELECT COUNT(*) @", """<count>
        <count>
        how many (|of the) {rows} {are}
        (<calc> <number> of|count [the]) {rows} that {are}
        (how many {rows}|<for> how many (are there|{are}))"""),
    Shape(11, "SELECT {F}({m}) @", """<calc> <F> {m} <over>
        <calc> <F> {m} <over>
        <for> <calc> <F> {m}
        <for> (what is|what's|<show>) their <F> {m}
        <verb>"""),
    Shape(1, "SELECT {X}({o}) @", "<is> <X> {o} <over>\n<for> <is> <X> {o}"),
    Shape(2, "SELECT {F}({m}), {E}({m}) @", """<are> <F> (and|and the|{m} and the) <E> {m} <over>
        <for> <are> <F> and [the] <E> {m}"""),
    Shape(1, "SELECT {F}({m}), {E}({w}) @", "<are> <F> {m} <and> <E> {w} <over>\n<for> <are> <F> {m} <and> <E> {w}"),
    Shape(.5, "SELECT MIN({m}), MAX({m}), AVG({m}) @", "<are> <MIN>, <MAX>[,] and <AVG> {m} <over>"),
    Shape(1, "SELECT COUNT(*), {F}({m}) @", """<is> <number> of {rows} and their <F> {m}
        how many {rows} <exist>, and what is their <F> {m}"""),
    Shape(3, "SELECT DISTINCT {g} @", """<are> <distinct> ({g:s}|{g} values) <over>
        <for> (<are> <distinct> {g:s}|(which|what) <distinct> {g:s} (are there|occur|appear))
        (which|what) <distinct> {g:s} (do <some> have|(appear|occur|are found) among <some>)
        <are> {g:s} <of>(, without (duplicates|repeats)|, each only once|. List each once)"""),
    Shape(3, "SELECT COUNT(DISTINCT {g}) @", """how many <distinct> {g:s} (do <some> have|(are there|appear) among <some>)
        (<calc> number of|count the) <distinct> ({g:s}|{g} values) <over>
        <for> (how many <distinct> {g:s} are there|count the <distinct> {g:s})"""),
    Shape(3, "SELECT {n} @ ORDER BY {o} {D} LIMIT 1", """(which|what) (of the {rows}|{row}) has the <X> {o}
        <for> which [one] has the <X> {o}
        (<is>|name the) {row} <with> the <X> {o}"""),
    Shape(4, "SELECT {a} @ ORDER BY {o} {D} LIMIT 1", """<is> {a} of the {row} <with> the <X> {o}
        <for> <is> {a} of the one <with> the <X> {o}
        which (of the {rows}|of the {rows}|{row}) has the <X> {o}? <show> (its|the) {a}"""),
    Shape(1, "SELECT {a}, {b} @ ORDER BY {o} {D} LIMIT 1", """<are> {a} and {b} of the {row} <with> the <X> {o}
        <for> <are> {a} and {b} of the one <with> the <X> {o}"""),
    Shape(1.5, "SELECT {n} @ ORDER BY {o} {D} LIMIT {k}", """(which|what) {k} {rows} have the <X> {o}
        (<are>|name the) ({k} {rows} with the <X> {o}|<top> {k} {rows} by {o})"""),
    Shape(3, "SELECT {a} @ ORDER BY {o} {D} LIMIT {k}", """<are> {a:s} of the {k} {rows} with the <X> ({o}|{o:s})
        (<is> {a}|<are> {a:s}) of the <top> {k} {rows} (by|ranked by|in terms of) {o}
        <for> <are> {a:s} of the {k} with the <X> {o}
        which {k} {rows} have the <X> {o}? <show> their {a:s}"""),
    Shape(1, "SELECT {a}, {o} @ ORDER BY {o} {D} LIMIT {k}",
        "<are> {a} and {o} of the ({k} {rows} with the <X> {o}|<top> {k} {rows} by {o})"),
    Shape(3, "SELECT {a} @ ORDER BY {o} {D}", """<are> {a:s} <of> <sorted> {o} <D>
        <sort> <rows> by {o} <D>(, and|.) (show|list|give|return) their {a:s}"""),
    Shape(1, "SELECT {a}, {b} @ ORDER BY {o} {D}", "<are> ({a} and {b}|{a:s} and {b:s}) <of> <sorted> {o} <D>"),
    Shape(.5, "SELECT {t} @ ORDER BY {t}", "<are> {t:s} <of> (in alphabetical order|alphabetically|from A to Z)"),
    Shape(7, "SELECT {g}, COUNT(*) @ GROUP BY {g}", """(<count>|how many {rows}) <each> {g}
        <Each> (<count>|how many {rows})
        how many {rows} (does each {g} have|(belong to|fall under) each {g})
        <show> (each|every) {g} (and|with|along with) (its|the) <number> of {rows}
        (group|break down|split) <rows> by {g} (and count them|with a count for each)"""),
    Shape(7, "SELECT {g}, {F}({m}) @ GROUP BY {g}", """<calc> <F> {m} <over>[,] <each> {g}
        <Each> <calc> <F> {m} <over>
        <for> <calc> <F> {m} <each> {g}
        <show> (each|every) {g} (and|with|along with) the <F> {m} of (its {rows}|<some>)
        (group|break down|split) <rows> by {g} and (show|give|find|compute) the <F> {m} [of each group]"""),
    Shape(.7, "SELECT {g}, COUNT(*), {F}({m}) @ GROUP BY {g}", """<Each> <are> number of {rows} and their <F> {m}
        <are> <number> of {rows} and their <F> {m} <each> {g}"""),
    Shape(.5, "SELECT {g}, COUNT(DISTINCT {j}) @ GROUP BY {g}", """<Each> how many <distinct> {j:s} do <some> have
        <for> (<is> number of|count the) <distinct> {j:s} <each> {g}"""),
    Shape(.5, "SELECT {g}, {j}, COUNT(*) @ GROUP BY {g}, {j}", "<count> <each> {g} and {j}"),
    Shape(.7, "SELECT {g}, COUNT(*) @ GROUP BY {g} ORDER BY COUNT(*) {D}",
        "<count> <each> {g}, (<most> first|(sorted|ordered) by (the count|that number) <D>)"),
    Shape(4, "SELECT {g} @ GROUP BY {g} ORDER BY COUNT(*) {D} LIMIT 1", """(which|what) {g} has the (<most>|<X> number of) {rows}
        <is> <common> {g} (of|among|for|across) <rows>
        <is> {g} <with> the (<most>|<X> number of) {rows}
        <for> (<is> <common> {g}|which {g} is [the] <common>)"""),
    Shape(1, "SELECT {g} @ GROUP BY {g} ORDER BY COUNT(*) {D} LIMIT {k}", """which {k} {g:s} have the <most> {rows}
        <are> ({k} <common> {g:s} among <rows>|{k} {g:s} with the <most> {rows}|<top> {k} {g:s} by number of {rows})"""),
    Shape(2, "SELECT {g} @ GROUP BY {g} ORDER BY {S}({m}) {D} LIMIT 1", """(which|what) {g} has the <X> <S> {m} <over>
        <for> (which {g} has|<is> {g} with) the <X> <S> {m}"""),
    Shape(.7, "SELECT {g} @ GROUP BY {g} ORDER BY {S}({m}) {D} LIMIT {k}",
        "<for> (which {k} {g:s} have the <X>|<are> <top> {k} {g:s} by) <S> {m}"),
    Shape(3, "SELECT {g} @ GROUP BY {g} HAVING COUNT(*) {op} {size}", """(which|what) {g:s} have <op count> {size} {rows}
        <are> {g:s} (with|that have|having) <op count> {size} {rows}
        <for> which {g:s} (occur|appear) <op count> {size} times"""),
    Shape(1, "SELECT {g} @ GROUP BY {g} HAVING AVG({m}) {op} {bound}",
        "<for> (which {g:s} have|<are> {g:s} with) (an average|a mean) {m} <op> {bound}"),
    Shape(14, "SELECT {a}, {p} @", """<are> {a:s} <of>[,] (and|with|along with|together with) the {p} of their {parent}
        <for> <show> (the|their) {a} and (the|their) ({parent}'s|{parent}) {p}
        <is> {a} of each {row} and the {p} of its {parent}"""),
    Shape(4, "SELECT {p} @ {it}", "<is> ({p} of the {parent}|{parent} {p}) (of|for) {it}"),
    Shape(5, "SELECT {q} FROM {up} WHERE {key} NOT IN (SELECT {link} @)",
        """(which|what) {parents} (have no|do not have any|don't have any) {rows}
        <are> {q:s} of [the] {parents} (with no|without|without any|that have no) {rows}"""),
    Shape(3, "SELECT COUNT(*) FROM {up} WHERE {key} NOT IN (SELECT {link} @)",
        "(how many {parents} (have no|do not have any)|<is> number of {parents} (with no|without [any])) {rows}"),
    Shape(3, "SELECT {q} FROM {up} WHERE {key} IN (SELECT {link} @)",
        "((which|what) {parents} have|<are> {q:s} of [the] {parents} (with|that have)) (any|one or more) {rows}"),
]

# What an aggregate's verb says, and the words that go with a direction.
VERBS = {
    "SUM": "(add up|sum|sum up|total up) the ({m}|{m:s}) <of>|what do the {m:s} of <some> (add up to|come to)"
        "|(in total|altogether), what is the {m} of <some>",
    "AVG": "average the ({m}|{m:s}) <of>|on average, what is the {m} of <some>|what {m} do <some> have on average",
    "MAX": "how high does the {m} of <some> (go|get)|<is> <MAX> {m} [recorded] (of|for|among) any of the {rows}",
    "MIN": "how low does the {m} of <some> (go|get)|<is> <MIN> {m} [recorded] (of|for|among) any of the {rows}",
}
DIRECTIONS = {
    "DESC": {"sort": "sort|order|rank", "sorted": "[,] (sorted|ordered|ranked) by",
        "most": "most", "top": "top", "common": "most common|most common|most frequent|commonest"},
    "ASC": {"sort": "sort|order|arrange", "sorted": "[,] (sorted|ordered) by",
        "most": "fewest", "top": "bottom", "common": "least common|least frequent|rarest"},
}


class Filter(NamedTuple):
    weight: float
    role: str
    test: str
    after_noun: str
    as_verb: str


FILTERS = [
    Filter(12, "group", "{f} = {v}", "<whose> {f} (is|is|is|equals|is equal to) {v}|with [the] {f} {v}|with {f:a} of {v}"
        "|with {v} as the {f}", "have ([the] {f} {v}|{f:a} of {v}|{v} as their {f})"),
    Filter(1, "name", "{f} = {v}", "(named|called|with the {f}|whose {f} is) {v}", "are (named|called) {v}"),
    Filter(1.5, "group", "{f} != {v}", "<whose> {f} (is not|isn't|is anything but) {v}|with {f:a} other than {v}",
        "(do not have|don't have) [the] {f} {v}|have {f:a} other than {v}"),
    Filter(1.5, "group", "{f} IN ({v}, {u})", "(<whose> {f} is [either]|with [the] {f}) {v} or {u}",
        "have ([the] {f}|{f:a} of [either]) {v} or {u}"),
    Filter(7, "ordered", "{f} {op} {v}", "(with {f:a}|with {f}|having {f:a}) <op> {v}|<whose> {f} is <is op> {v}",
        "have {f:a} <op> {v}"),
    Filter(.5, "measure", "{f} >= {v}", "with {f:a} of {v} or (more|higher|above)", "have {f:a} of {v} or more"),
    Filter(1.5, "ordered", "{f} BETWEEN {v} AND {u}",
        "(with {f:a}|<whose> {f} is) (between {v} and {u}|from {v} to {u}|in the range {v} to {u})",
        "have {f:a} between {v} and {u}"),
    Filter(.8, "measure", "{f} > (SELECT AVG({f}) FROM {table})",
        "with (an above-average {f}|{f:a} <>> the [overall] average)|whose {f} is (above|higher than) [the] average",
        "have {f:a} <>> the [overall] average|have a higher {f} than average"),
    Filter(.4, "measure", "{f} < (SELECT AVG({f}) FROM {table})",
        "with (a below-average {f}|{f:a} <<> the [overall] average)|whose {f} is (below|lower than) [the] average",
        "have {f:a} <<> the [overall] average|have a lower {f} than average"),
    Filter(3, "date", "{year} = {v}", "with {f:a} in [the year] {v}|whose {f} (is|falls) in {v}", "have {f:a} in {v}"),
    Filter(.7, "text", "{f} LIKE {part}", "whose {f} (contains|includes) {v}|with {v} in the {f}", "have {v} in their {f}"),
    Filter(.7, "gaps", "{f} IS NULL", "(with no|without a recorded) {f}|<whose> {f} is (missing|unknown|null)",
        "have no {f} [recorded]"),
    Filter(.4, "gaps", "{f} IS NOT NULL", "with a (known|recorded) {f}|<whose> {f} is not (missing|null)",
        "have {f:a} (recorded|on record)"),
]
# What can be said without "is" or "equals", by the column's words: `{v}` is the value, or two with "or".
IDIOMS = {
    r"(city|town|country|state|region|continent|district|county|province|location)( name)?":
        "(in|in|in|from|located in) {v}|in the {f} [of] {v}",
    r"(\w+ )?(category|department|group|class|genre|segment|division|branch|warehouse|store|team|zone|tier)":
        "in (the {v} {f}|[the] {f} {v})|from the {v} {f}",
    r"year": "(in|from) [the year] {v}",
    r"(author|artist|director|writer|maker|manufacturer|publisher|brand|supplier|vendor)( name)?": "(by|from) [{f}] {v}",
    r"(customer|client|user|owner|employee|member|patient|student|account)( name| id)?": "(for|from) {f} {v}",
    r"(\w+ )?(type|kind)": "of [the] {f} {v}",
    r"(\w+)-(by|in|to|from|with) value": r"\1 \2 {v}",
}
# fmt: on


def expanded(grammar: str, rules: Mapping[str, str], rng: random.Random) -> str:
    """One of its wordings, with the slots still open."""
    text, changes = f"({grammar})", 1
    while changes:
        text = text.replace("[", "(|(").replace("]", "))")
        text, changes = re.subn(r"\(([^()]*)\)", lambda one: rng.choice(one[1].split("|")), text)
        if not changes:
            text, changes = re.subn(r"<([\w ]+|[<>]=?(?: \w+)?)>", lambda one: f"({rules[one[1]]})", text)
    return re.sub(r" +(?=[,.?])", "", " ".join(text.split()))
