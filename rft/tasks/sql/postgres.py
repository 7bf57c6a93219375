"""A PostgreSQL database, asked so that a query can change nothing and reach no file.

A read-only transaction stops writes, but not a function that takes a lock, ends a session or connects
elsewhere. The server marks all such functions as volatile, so a query may name none that is.
"""

import contextlib
import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import cast

import psycopg
import sqlglot
from psycopg import sql
from sqlglot.tokens import TokenType

from rft.core.errors import InputError
from rft.core.identity import digest
from rft.tasks.sql.database import ONLY_READING, Column, QueryError, Result, Table, TooSlowError, fetched

_CONNECT_SECONDS = 10
# Classes of SQLSTATE. The others, such as a lost connection or a table that is locked, are no wrong answer.
_FAULTS_OF_QUERY = ("0A", "21", "22", "2F", "38", "39", "3F", "42", "54", "P0")
_TEXTS = (TokenType.STRING, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING)

_IS_POWERFUL = """
SELECT bool_or(pg_has_role(oid, 'MEMBER')) FROM pg_roles
WHERE rolsuper OR rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program')
"""
# A table outside the search path is named with its schema.
_NAME = """
CASE WHEN pg_table_is_visible({0}.oid) THEN '' ELSE {0}.relnamespace::regnamespace || '.' END || {0}.relname
"""
_COLUMNS = f"""
SELECT t.oid, {_NAME.format("t")}, t.oid::regclass::text,
    CASE WHEN t.relkind = 'v' THEN pg_get_viewdef(t.oid) END,
    c.attname, quote_ident(c.attname), format_type(c.atttypid, c.atttypmod),
    EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = t.oid AND k.contype = 'p'
        AND c.attnum = ANY(k.conkey)),
    (
        SELECT ARRAY[{_NAME.format("parent")}, other.attname::text]
        FROM pg_constraint k JOIN pg_class parent ON parent.oid = k.confrelid
        JOIN pg_attribute other ON other.attrelid = k.confrelid
            AND other.attnum = k.confkey[array_position(k.conkey, c.attnum)]
        WHERE k.conrelid = t.oid AND k.contype = 'f' ORDER BY k.oid LIMIT 1
    ),
    coalesce(obj_description(t.oid, 'pg_class'), ''), coalesce(col_description(t.oid, c.attnum), '')
FROM pg_class t JOIN pg_attribute c ON c.attrelid = t.oid AND c.attnum > 0 AND NOT c.attisdropped
JOIN pg_namespace n ON n.oid = t.relnamespace AND n.nspname !~ '^pg_|^information_schema$'
WHERE t.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT t.relispartition
    AND has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(t.oid, c.attnum, 'SELECT')
    AND NOT EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid, d.deptype) = (t.tableoid, t.oid, 'e'))
ORDER BY t.relname, n.nspname, c.attnum
"""
_CONTENTS = "SELECT count(*), sum(hashtextextended(ROW({})::text, 0)) FROM {}"
_VOLATILE = """
SELECT lower(proname) FROM pg_proc
WHERE provolatile = 'v' AND prorettype <> 'trigger'::regtype AND NOT 'internal'::regtype = ANY(proargtypes)
"""
_HAS_READ = "SELECT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = ANY(%s::oid[]))"


class PostgresServer:
    dialect = "PostgreSQL"
    grammar = "postgres"

    def __init__(self, url: str, seconds: float) -> None:
        self._url, self._seconds = url, seconds
        try:
            self._connection = self._connect()
        except psycopg.Error as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{reason}. A password goes in PGPASSWORD or ~/.pgpass") from None
        with self._transaction():
            is_powerful, listed, volatile = (
                self._connection.execute(query).fetchall() for query in (_IS_POWERFUL, _COLUMNS, _VOLATILE)
            )
        if is_powerful == [(True,)]:
            self.close()
            raise InputError(
                "its user is a superuser, or can reach the server's files. Put another in the URL, after "
                "CREATE ROLE rft LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO rft"
            )
        self._oids = list({oid for oid, *_ in listed})
        self.tables: dict[str, Table] = {}
        self._spellings: dict[str, str] = {}
        for _, table, spelled_table, view, column, spelled_column, kind, is_primary, link, *notes in listed:
            own = self.tables.setdefault(table, Table(spelled_table, [], view, comment=notes[0]))
            own.columns.append(Column(column, kind, is_primary, link and tuple(link), notes[1]))
            self._spellings[column] = spelled_column
        self._volatile = {name for (name,) in volatile}
        self._own_names = {name.rpartition(".")[2].lower() for name in (*self.tables, *self._spellings)}

    def spelled(self, name: str) -> str:
        return self._spellings.get(name) or sql.Identifier(name).as_string()

    def run(self, query: str) -> Result:
        self._refuse_volatile(query)
        try:
            with self._transaction():
                # Declaring a cursor runs nothing, and fails for all but one query that holds no change.
                with self._connection.cursor("rft") as probe:
                    description = probe.execute(query.encode()).description
                # From a cursor, the server would first write all the rows to its disk.
                stream = cast(Generator, self._connection.cursor().stream(query.encode()))
                with contextlib.closing(stream):
                    result = fetched(stream, description)
                has_read = self._connection.execute(_HAS_READ, [self._oids]).fetchall() == [(True,)]
                return replace(result, reads_table=has_read)
        except psycopg.errors.QueryCanceled:
            raise TooSlowError(self._seconds) from None
        except psycopg.errors.ReadOnlySqlTransaction:
            raise QueryError(ONLY_READING) from None
        except psycopg.Error as error:
            if isinstance(error, psycopg.DataError) or (error.sqlstate or "").startswith(_FAULTS_OF_QUERY):
                raise QueryError(error.diag.message_primary or str(error)) from None
            raise

    def fingerprint(self) -> str:
        """The server reads every row, and sends a sum."""
        sums = []
        for table in self.tables.values():
            columns = ", ".join(self.spelled(column.name) for column in table.columns)
            # What cannot be read, such as a broken view, cannot change a verdict either.
            with contextlib.suppress(psycopg.ProgrammingError, psycopg.DataError), self._transaction():
                self._connection.execute("SET LOCAL statement_timeout = 0")
                sums.append(
                    self._connection.execute(_CONTENTS.format(columns, table.spelled).encode()).fetchall()
                )
        return digest(repr(self.tables), repr(sums))

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> psycopg.Connection:
        connection = psycopg.connect(
            self._url,
            connect_timeout=_CONNECT_SECONDS,
            client_encoding="utf8",
            fallback_application_name="rft",
            prepare_threshold=None,
        )
        connection.read_only = True
        return connection

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        """The settings are the transaction's, so that they hold behind a pooler too."""
        if self._connection.closed:
            self._connection = self._connect()
        milliseconds = math.ceil(1000 * self._seconds)
        with self._connection.transaction(force_rollback=True):
            self._connection.execute(
                f"SET LOCAL statement_timeout = {milliseconds}; "
                f"SET LOCAL lock_timeout = {milliseconds // 2 or 1}; "
                "SET LOCAL standard_conforming_strings = on"
            )
            yield

    def _refuse_volatile(self, query: str) -> None:
        if "\0" in query or 'u&"' in query.lower():
            raise QueryError("it holds a null character, or a name in escapes")
        try:
            tokens = sqlglot.tokenize(query, read=self.grammar)
        except sqlglot.errors.TokenError:
            raise QueryError("a quote or a comment is not closed") from None
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            name = token.text.lower()
            # `value.function` is a call too, so only a table's or a column's name may stand without brackets.
            is_call = name not in self._own_names or (following and following.token_type == TokenType.L_PAREN)
            if name in self._volatile and token.token_type not in _TEXTS and is_call:
                raise QueryError(f"{name} is a volatile function, which may change something")
