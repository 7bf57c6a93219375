"""How many of a `house_rules` run's lessons are true, and how much of its practice is wrong.

The judge is the generator's own rules, and none of rft's checks. Practice is freely worded, so the verdict on
it rests on cue words: read the rows that --show prints.
"""

import argparse
import functools
import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import sqlglot
from sqlglot import exp

import rft
from rft.data.generated.house_rules import HOUSES
from rft.data.generated.house_rules.house import House, Rule
from rft.runs.results.evaluation import wilson
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from rft.tasks.sql.text import find_query

MOST_STEPS = 20_000_000
LESSON = re.compile(r"""\W*(.+?)["'”’`]?\s+means\s+(?:WHERE\s+)?(.+)""", re.I | re.S)
NOT = r"(?:\b(?:not|non|no|nor|neither|never|without|except|exclud\w+|ignor\w+|other than)\b|n['’]t\b)"
NUMBERS = dict(zip("two three four five six seven eight nine ten".split(), range(2, 11), strict=True))  # noqa: SIM905
_UNITS = r"(?! (?:\w+ )?(?:units|items|pieces|days|hours))"
_COUNT = r"how many|number of|count|tally"
_SUM = r"total\w*|sum\w*|add\w*|combined|altogether"
_HIGH = r"highest|largest|biggest|greatest|max|maximum|longest|(?<!at )most"
_LOW = r"lowest|smallest|min|minimum|shortest|cheapest|fewest|(?<!at )least"
_EXTREME = rf"{_HIGH}|{_LOW}|top|peak|best|worst|first|last|\w{{3,}}est"
# Words of a question, and the features of which its query must have one.
CUES = {
    rf"(?:{_COUNT}){_UNITS}": {"count"},
    r"average|mean": {"avg"},
    _SUM: {"sum", "count"},
    r"(?:total|sum of the) (?:quantity|price|credit|stock|cost)": {"sum"},
    _HIGH: {"max", "descending"},
    _LOW: {"min", "ascending"},
    r"(?:per|for each|in each) (?!order|ticket|one|of)\w+": {"group"},
    r"distinct|different|unique": {"distinct", "group"},
}
# A feature of a query, and the words of which its question must have one.
CALLS_FOR = {
    "count": rf"{_COUNT}|{_EXTREME}|total|how often|more|fewer|at least|at most",
    "avg": r"averag\w+|mean|avg|typical\w*",
    "sum": rf"{_SUM}|{_EXTREME}|how many|how much|number of|overall|in all",
    "max": _EXTREME,
    "min": _EXTREME,
    "group": rf"per|each|every|by|which|who|what \w+s|break\w*|distinct|different|unique|{_EXTREME}",
}


@dataclass(frozen=True)
class Condition:
    """One test of a query. `rows` are those that pass, with any NOT around it applied."""

    node: exp.Expr
    table: str
    rows: frozenset[int] | None


class Auditor:
    def __init__(self, house: House) -> None:
        self.house = house
        self._connection = sqlite3.connect(f"{house.database().as_uri()}?mode=ro", uri=True)
        self._connection.set_authorizer(lambda action, *_: action == sqlite3.SQLITE_ATTACH)
        self._connection.set_progress_handler(lambda: True, MOST_STEPS)
        self._rows = functools.cache(self._select)
        self._columns: dict[str, list[str]] = {}
        self._holders: dict[str, set[str]] = defaultdict(set)
        words = {rule.word for rule in house.rules}
        for table in house.tables:
            cursor = self._connection.execute(f"SELECT * FROM {table.name}")
            names = self._columns[table.name] = [column[0] for column in cursor.description]
            for row in cursor:
                for name, value in zip(names, row, strict=True):
                    if isinstance(value, str) and len(value) > 1 and value not in words:
                        self._holders[value].add(name)

    def close(self) -> None:
        self._connection.close()

    def words_in(self, text: str) -> list[Rule]:
        return [rule for rule in self.house.rules if _has(_pattern(rule), text)]

    def judge_lesson(self, lesson: str) -> tuple[list[Rule], bool]:
        """The words that it is about, and whether it is true. With none, the rules cannot tell."""
        if not (parts := LESSON.match(lesson)) or not (rules := self.words_in(parts[1])):
            return [], False
        meant = " AND ".join(f"{'NOT ' * _is_denied(rule, parts[1])}({rule.condition})" for rule in rules)
        try:
            claim = sqlglot.parse_one(parts[2].strip("`.; \n"), "sqlite")
        except sqlglot.errors.SqlglotError:
            return rules, False
        table = rules[0].table
        if any(column.table in self._columns.keys() - {table} for column in claim.find_all(exp.Column)):
            return rules, False
        rows = self._rows(table, _unqualified(claim))
        return rules, rows is not None and rows == self._rows(table, meant)

    def faults(self, question: str, response: str) -> list[str]:
        """What is wrong with a practice problem, each as `kind: detail`."""
        query = find_query(response) or response
        try:
            self._connection.execute(query).fetchall()
            tree = sqlglot.parse_one(query, "sqlite")
        except (sqlite3.Error, sqlglot.errors.SqlglotError) as error:
            return [f"does not run: {error}"]
        known = {name for names in self._columns.values() for name in names}
        known |= {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
        for column in list(tree.find_all(exp.Column)):
            # SQLite takes an unknown name in double quotes for text.
            if column.this.args.get("quoted") and column.name.lower() not in known:
                column.replace(exp.Literal.string(column.name))
        conditions = list(self._conditions(tree))
        return [
            *self._condition_faults(question, conditions),
            *self._value_faults(question, tree, conditions),
            *self._connective_faults(question, tree),
            *_shape_faults(question, tree, known),
        ]

    def _condition_faults(self, question: str, conditions: list[Condition]) -> Iterator[str]:
        explained = []
        for rule in self.words_in(question):
            everything = self._rows(rule.table, "1") or frozenset()
            for part in rule.conditions:
                rows = self._rows(rule.table, part) or frozenset()
                # A denial that does not stand right before the word may or may not reach it.
                allowed = [] if _is_denied(rule, question) else [rows]
                allowed += [everything - rows] if re.search(NOT, question, re.I) else []
                found = [one for one in conditions if one.table == rule.table and one.rows in allowed]
                explained += found
                if not found:
                    yield f"word without its rule: {rule.word} ({part})"
        for one in conditions:
            if one not in explained and not _is_spelled(one.node, question):
                yield f"condition not asked for: {one.node.sql()}"

    def _value_faults(self, question: str, tree: exp.Expr, conditions: list[Condition]) -> Iterator[str]:
        for value, holders in self._holders.items():
            if value.lower() in question.lower() and _has(value, question):
                on_holders = [one.node for one in conditions if holders & _column_names(one.node)]
                if not any(_tests_for(node, value) for node in on_holders):
                    yield f"value missing: {value}"
        used = {int(one.name) for one in tree.find_all(exp.Literal) if one.name.isdecimal()}
        for number in map(int, re.findall(r"(?<![\d.,])\d+(?![.,]?\d)", question)):
            if not used & {number - 1, number, number + 1}:
                yield f"value missing: {number}"

    def _connective_faults(self, question: str, tree: exp.Expr) -> Iterator[str]:
        has_or = tree.find(exp.Or, exp.In, exp.Union, exp.Case, exp.Filter)
        if tree.find(exp.Or) and not re.search(rf"\b(?:or|either|and)\b|{NOT}", question, re.I):
            yield "connective: OR is not asked for"
        word = "|".join(map(_pattern, self.words_in(question)))
        either = word and _has(rf"(?:{word})(?: \w+)? or (?:\w+ ){{0,2}}(?:{word})", question)
        if either and not has_or and not re.search(NOT, question, re.I):
            yield "connective: OR is missing"

    def _conditions(self, tree: exp.Expr) -> Iterator[Condition]:
        tables = {one.alias_or_name.lower(): one.name.lower() for one in tree.find_all(exp.Table)}
        for node, is_denied in _tests(tree):
            column = node.find(exp.Column)
            name, prefix = (column.name.lower(), column.table.lower()) if column else ("", "")
            select = node.parent_select or tree
            near = [tables.get(prefix, ""), *(one.name.lower() for one in select.find_all(exp.Table))]
            table = next((one for one in near if name in self._columns.get(one, ())), "")
            yield Condition(node, table, self._rows(table, f"{'NOT ' * is_denied}({_unqualified(node)})"))

    def _select(self, table: str, condition: str) -> frozenset[int] | None:
        try:
            found = self._connection.execute(f"SELECT id FROM {table} WHERE {condition}")
            return frozenset(number for (number,) in found)
        except sqlite3.Error:
            return None


def _tests(node: exp.Expr, is_denied: bool = False, is_test: bool = False) -> Iterator[tuple[exp.Expr, bool]]:
    """The simple conditions, with lists and ranges taken apart, and whether a NOT governs each."""
    if isinstance(node, exp.Not):
        yield from _tests(node.this, not is_denied, True)
    elif isinstance(node, exp.In) and node.expressions:
        for value in node.expressions:
            yield _within(node, node.this.eq(value)), is_denied
    elif isinstance(node, exp.Between):
        yield _within(node, node.this >= node.args["low"]), is_denied
        yield _within(node, node.this <= node.args["high"]), is_denied
    elif (isinstance(node, exp.Predicate) and not node.find(exp.Select)) or (
        is_test and isinstance(node, exp.Column)
    ):
        yield node, is_denied
    else:
        tests = isinstance(node, exp.Where | exp.Connector) or (is_test and isinstance(node, exp.Paren))
        for child in node.iter_expressions():
            yield from _tests(child, is_denied, tests)


def _within(whole: exp.Expr, part: exp.Expr) -> exp.Expr:
    part.parent = whole.parent
    return part


def _is_spelled(condition: exp.Expr, question: str) -> bool:
    """Whether the question gives its values or, if it has none, its columns. A join needs neither."""
    literals = list(condition.find_all(exp.Literal))
    if not literals:
        names = _column_names(condition) - {"id"}
        return all(name.endswith("_id") or _has(name.replace("_", "[_ ]"), question) for name in names)
    numbers = {float(one) for one in re.findall(r"\d+(?:\.\d+)?", question.replace(",", ""))}
    numbers |= {number for word, number in NUMBERS.items() if _has(word, question)}
    numbers |= {1} if _has(r"(?:than|least|exactly|within) one|once", question) else set()
    if isinstance(condition, exp.GT | exp.GTE | exp.LT | exp.LTE):
        numbers |= {number + step for number in numbers for step in (-1, 1)}

    def is_there(text: str) -> bool:
        if re.fullmatch(r"\d+(\.\d+)?", text):
            return float(text) in numbers
        # The article is no tier.
        return _has(re.escape(text) if len(text) > 1 else rf"tier\W+{text}|{text}\W+tier|or {text}", question)

    return all(is_there(one.name.strip("%")) for one in literals)


def _tests_for(condition: exp.Expr, value: str) -> bool:
    texts = [one.name for one in condition.find_all(exp.Literal)]
    if condition.find(exp.Like, exp.Lower, exp.Upper, exp.Collate):
        return value.lower() in [text.lower().strip("%") for text in texts]
    return value in texts


def _shape_faults(question: str, tree: exp.Expr, columns: set[str]) -> Iterator[str]:
    features = {one.key for one in tree.find_all(exp.AggFunc, exp.Group, exp.Distinct)}
    features |= {"descending" if one.args.get("desc") else "ascending" for one in tree.find_all(exp.Ordered)}
    for cue, wanted in CUES.items():
        if (said := re.search(rf"\b(?:{cue})\b", question, re.I)) and not features & wanted:
            yield f"shape: the query does not do {said[0]!r}"
    for feature, cue in CALLS_FOR.items():
        if feature in features and not _has(cue, question):
            yield f"shape: {feature} is not asked for"
    used = set().union(*map(_column_names, tree.find_all(exp.AggFunc, exp.Group, exp.Order, exp.Distinct)))
    cue = rf"\b(?:{_SUM}|{_HIGH}|{_LOW}|average|mean|per|for each) (?:of )?(?:the )?(\w+)"
    for name in re.findall(cue, question.lower()):
        if name in columns & {"quantity", "price", "credit", "stock", "cost", "city", "year"} - used:
            yield f"shape: {name} is not the column used"


def _column_names(node: exp.Expr) -> set[str]:
    return {column.name.lower() for column in node.find_all(exp.Column)}


def _unqualified(node: exp.Expr) -> str:
    return node.transform(lambda one: exp.Column(this=one.this) if isinstance(one, exp.Column) else one).sql(
        "sqlite"
    )


def _pattern(rule: Rule) -> str:
    return rule.word.removesuffix("s").replace(" ", "[- ]").replace("ll", "ll?") + "s?"


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(rf"\b(?:{pattern})\b", text, re.I))


def _is_denied(rule: Rule, text: str) -> bool:
    return bool(re.search(rf"{NOT}[- ](?:(?:from|on|the|a|an) )*{_pattern(rule)}\b", text, re.I))


def share(count: int, total: int) -> str:
    if not total:
        return "0 of 0"
    low, high = wilson(count, total)
    return f"{count} of {total} ({count / total:.1%}; {low:.1%} to {high:.1%})"


def report(auditor: Auditor, lessons: list[str], practice: list[dict], show: bool) -> Iterator[str]:
    judged = [(lesson, *auditor.judge_lesson(lesson)) for lesson in lessons]
    decided = [(lesson, rules, is_true) for lesson, rules, is_true in judged if rules]
    yield f"True lessons: {share(sum(is_true for *_, is_true in decided), len(decided))}"
    yield from (f"  false: {lesson}" for lesson, _, is_true in decided if not is_true)
    taught = {rules[0] for _, rules, is_true in decided if is_true and len(rules) == 1}
    yield f"Words with a true lesson: {len(taught)} of {len(auditor.house.rules)}"
    hidden = [rule for rule in auditor.house.rules if not rule.guessable]
    yield f"  of those that cannot be guessed: {len(taught.intersection(hidden))} of {len(hidden)}"
    yield from (f"  none for: {rule.word}" for rule in hidden if rule not in taught)
    yield f"Lessons that the rules cannot decide: {len(judged) - len(decided)}"
    yield from (f"  {lesson}" for lesson, rules, _ in judged if not rules)
    wrong = [
        (row, faults) for row in practice if (faults := auditor.faults(row["question"], row["response"]))
    ]
    yield f"Wrong practice: {share(len(wrong), len(practice))}"
    kinds = Counter(kind for _, faults in wrong for kind in {fault.split(":")[0] for fault in faults})
    yield from (f"  {kind}: {count}" for kind, count in kinds.most_common())
    for row, faults in wrong if show else ():
        yield f"\n{row['question']}\n  {row['response']}\n  {'; '.join(faults)}"
        yield f"  lessons: {', '.join(row.get('lesson_ids') or ['none'])}"


def practice_of(run: Path) -> list[dict]:
    files = sorted(run.glob("rounds/**/practice.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--show", action="store_true", help="print the wrong practice")
    parser.add_argument("--data", choices=HOUSES, help="by default the run's data.train")
    options = parser.parse_args()
    for run in options.runs:
        source = options.data or stored_config(RunFolder(run)).data.train
        if source not in HOUSES:
            raise SystemExit(f"{run} was trained on {source}. Say whose rules hold with --data.")
        lessons = [one.lesson for one in rft.Memory.open(run).lessons(status="active") if one.lesson]
        with closing(Auditor(HOUSES[source])) as auditor:
            print(run, *report(auditor, lessons, practice_of(run), options.show), "", sep="\n")


if __name__ == "__main__":
    main()
