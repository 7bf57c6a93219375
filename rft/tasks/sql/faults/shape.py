"""Signs that a query returns another kind of result than an English question asks for."""

from collections.abc import Iterator

from sqlglot import exp

from rft.tasks.sql.luck.wording import FRAMING, Wording, words_of

_CUES = {exp.Sum: "sum", exp.Avg: "average", exp.Count: "count"}


def misshapen(query: exp.Expr, question: Wording) -> Iterator[str]:
    """A lone aggregate is often asked for without its word, as in "the population of Europe"."""
    if not isinstance(query, exp.Select) or FRAMING.isdisjoint(question.words):
        return
    shown = [one.unalias() for one in query.selects]
    if len(shown) > 1 and not any(map(question.cues, (*_CUES.values(), "ranking"))):
        yield from (f"Nothing asks for {one.sql()}." for one in shown if type(one) in _CUES)
    if not query.find(exp.AggFunc, exp.Add, exp.Div):
        named = set(words_of(query.sql()))
        for function in (exp.Sum, exp.Avg):
            cues = (question.words[place] for place in sorted(question.cues(_CUES[function])))
            if word := next((one for one in cues if one not in named), None):
                yield f'"{word}" means {function.sql_name()}, which is missing.'
    group = query.args.get("group")
    if group and not query.args.get("limit") and all(isinstance(one, exp.AggFunc) for one in shown):
        yield from (f"SELECT {one.sql()} is missing." for one in group.expressions[:1])
