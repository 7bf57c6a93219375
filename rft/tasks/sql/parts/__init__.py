"""A query's conditions, columns and formulas as pieces. What needs the database is done in the worker."""

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.tokens import TokenType

from rft.tasks.parts import Parts, Piece, Stated, is_within
from rft.tasks.sql.faults.shape import misshapen
from rft.tasks.sql.luck.wording import Wording
from rft.tasks.sql.parts.composer import unqualified, written
from rft.tasks.sql.schema.facts import TableFacts
from rft.tasks.sql.syntax import parsed
from rft.tasks.sql.text import find_query
from rft.tasks.workers.worker import Worker, WorkerError

_LONGEST, _TABLES_DESCRIBED = 4000, 5
_DRAWS_A_DRILL, _SPARE_DRAWS = 4, 300


class QueryParts(Parts):
    recombines, states, takes_advice = True, True, False

    def __init__(self, worker: Worker, describe: Callable[[str], TableFacts]) -> None:
        self._worker, self._describe = worker, describe
        self._pieces = functools.lru_cache(maxsize=2**15)(self._read_pieces)

    def pieces(self, question: str, response: str) -> list[Piece]:
        return self._pieces(question, response)

    def has(self, response: str, piece: str) -> bool:
        """Conditions may come in any order, and under any alias."""
        return bool(runs := _runs(piece)) and all(is_within(run, _tokens(response)) for run in runs)

    def joined(self, pieces: Sequence[str]) -> str:
        return " AND ".join(pieces)

    def flaw(self, response: str) -> str:
        found = self._ask("flaw", response)
        return "does_not_run" if found is None else found

    def objections(self, question: str, response: str) -> list[str]:
        query = find_query(response)
        tree = parsed(query, "sqlite") if query and len(query) <= _LONGEST else None
        return list(misshapen(tree, Wording(question))) if tree else []

    def stated(self, piece: str, term: str, definition: str, is_users: bool) -> Stated | None:
        if max(len(piece), len(definition)) > _LONGEST:
            return None
        found = self._call("stated", text=piece, term=term, definition=definition, is_users=is_users)
        return Stated(**found | {"piece": Piece(**found["piece"])}) if found else None

    def form(self, term: str, definition: str) -> str | None:
        return self._call("form", term=term, definition=definition[:_LONGEST])

    def facts(self, responses: Sequence[str]) -> str:
        own = [table for one in responses for table in self._ask("tables", one) or ()]
        joined = (other for table in own for other in self._describe(table).joins)
        tables = list(dict.fromkeys([*own, *joined]))[: max(len(set(own)), _TABLES_DESCRIBED)]
        return "\n".join(self._describe(one).text for one in tables)

    def drills(
        self, count: int, seed: int, like: Sequence[str] = (), held_back: bool = False
    ) -> list[tuple[str, str]]:
        queries = [one for one in map(find_query, like) if one and len(one) <= _LONGEST]
        found: dict[str, str] = {}
        start = 0
        # A small database has only so many.
        while len(found) < count and start < _DRAWS_A_DRILL * count + _SPARE_DRAWS:
            try:
                stop = start + count - len(found)
                made = self._worker.call(
                    action="drills", start=start, stop=stop, seed=seed, like=queries, held_back=held_back
                )
            except WorkerError:
                break
            for question, query in filter(None, made):
                found.setdefault(question, query)
            start += len(made) or count
        return list(found.items())

    def alike(self, piece: Piece, rng: random.Random) -> Piece | None:
        found = self._call("alike", piece=asdict(piece), draw=rng.random())
        return Piece(**found) if found else None

    def swapped(self, response: str, old: Piece, new: Piece) -> str | None:
        return self._ask("swapped", response, old=old.text, new=new.text)

    def redefined(self, response: str, old: str, new: str) -> str | None:
        return self._ask("redefined", response, old=old, new=new)

    def narrowed(self, response: str, piece: Piece, at: int) -> str | None:
        return self._ask("narrowed", response, table=piece.subject, condition=piece.text, at=at)

    def widened(self, response: str, piece: Piece) -> str | None:
        return self._ask("redefined", response, old=piece.text, new="")

    def nested(self, response: str, piece: Piece, inner: str) -> str | None:
        return self._ask("nested", response, condition=piece.text, inner=find_query(inner) or "")

    def _read_pieces(self, question: str, response: str) -> list[Piece]:
        return [Piece(**one) for one in self._ask("pieces", response, question=question) or ()]

    def _ask(self, edit: str, response: str, **arguments: Any) -> Any:
        query = find_query(response)
        return self._call(edit, query=query, **arguments) if query and len(query) <= _LONGEST else None

    def _call(self, edit: str, **arguments: Any) -> Any:
        try:
            return self._worker.call(action="compose", edit=edit, **arguments)
        except WorkerError:
            return None


@functools.lru_cache(maxsize=2**15)
def _tokens(response: str) -> list[str]:
    """A lesson's piece is read whole, though it may have a subquery in it."""
    query = find_query(response) or response
    whole = parsed(response, "sqlite") if query != response and len(response) <= _LONGEST else None
    if isinstance(whole, exp.Condition) and whole.find(exp.Select):
        query = response
    return [token for run in _runs(query) for token in (*run, "and")]


@functools.lru_cache(maxsize=2**15)
def _runs(text: str) -> list[list[str]]:
    """The tokens between one AND and the next."""
    tree = parsed(text, "sqlite") if len(text) <= _LONGEST else None
    tree = tree.this if isinstance(tree, exp.Paren) else tree
    try:
        found = sqlglot.tokenize(written(unqualified(tree), "sqlite") if tree else text, read="sqlite")
    except sqlglot.errors.SqlglotError:
        return []
    runs: list[list[str]] = [[]]
    for token in found:
        if token.token_type == TokenType.AND:
            runs.append([])
        else:
            runs[-1].append(token.text if token.token_type == TokenType.STRING else token.text.casefold())
    return list(filter(None, runs))
