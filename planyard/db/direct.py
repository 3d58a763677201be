"""The statements of every turn and submission, run by psycopg alone.

Building a query, running it through the ORM and flushing cost five to ten times what the driver does. These use the
session's own transaction and give ordinary mapped objects, so code that changes a run cannot tell the difference.
Errors are psycopg's, not SQLAlchemy's wrappers.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import Any, cast

import psycopg
from cachetools import LRUCache
from sqlalchemy import JSON, ClauseElement, ColumnElement, Select, Table, literal_column
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.orm import InstanceState, Mapper, Session, class_mapper, make_transient_to_detached
from sqlalchemy.orm.attributes import instance_state

_DIALECT = cast(Any, PGDialect_psycopg)(paramstyle="numeric_dollar")
_GIVEN = re.compile(r"\$([a-z_]+)")


def given(name: str) -> ColumnElement[Any]:
    """A `Query`'s parameter. All its other values are written into it, so that partial indexes match."""
    return literal_column(f"${name}")


class Query[*Columns]:
    """A SELECT that is compiled once. It loads no relationship and no deferred column."""

    def __init__(self, statement: Select[*Columns]) -> None:
        self._statement = statement

    def all(self, session: Session, **values: object) -> list[tuple[*Columns]]:
        sql, names, mappers = self._compiled
        rows = _execute(session, sql, [values[name] for name in names]).fetchall()
        return [_with_objects(session, mappers, row) for row in rows] if any(mappers) else rows

    def first(self, session: Session, **values: object) -> tuple[*Columns] | None:
        return next(iter(self.all(session, **values)), None)

    def scalar[Value](self: Query[Value], session: Session, **values: object) -> Value | None:
        return row[0] if (row := self.first(session, **values)) else None

    def one[Value](self: Query[Value], session: Session, **values: object) -> Value:
        ((value,),) = self.all(session, **values)
        return value

    @cached_property
    def _compiled(self) -> tuple[str, list[str], list[Mapper[Any] | None]]:
        selected = [description["expr"] for description in self._statement.column_descriptions]
        mappers: list[Mapper[Any] | None] = [
            class_mapper(item) if isinstance(item, type) else None for item in selected
        ]
        columns: list[Any] = []
        for item, mapper in zip(selected, mappers, strict=True):
            columns += [mapper.columns[name] for name in _loaded(mapper)] if mapper else [item]
        sql = _sql_of(self._statement.with_only_columns(*columns))
        names = list(dict.fromkeys(_GIVEN.findall(sql)))
        return _GIVEN.sub(lambda found: f"${names.index(found[1]) + 1}", sql), names, mappers


def then_write[Value](work: Callable[[Session], Value]) -> Callable[[Session], Value]:
    """A transaction's `work`, followed by `write_changes`."""

    def work_and_write(session: Session) -> Value:
        value = work(session)
        write_changes(session)
        return value

    return work_and_write


def write_changes(session: Session) -> None:
    """Flush in one statement, as a transaction's last step. Its objects are detached, without their server defaults."""
    assert not session.deleted, "deletions need the session's own flush"
    values, writes = _Values(), []
    # In order, so that the same changes are the same statement, which Postgres then plans only once.
    for state in sorted(map(instance_state, session.dirty), key=lambda state: state.class_.__name__):
        table, row = _table_of(state), state.dict
        changed = [
            f'"{name}" = {values.slot(table, name, row[name])}'
            for name, before in state.committed_state.items()
            if isinstance(row[name], ClauseElement) or row[name] != before
        ]
        if changed:
            key = zip(state.mapper.primary_key, state.identity or (), strict=True)
            match = " AND ".join(f'"{column.name}" = {values.slot(table, column.name, value)}' for column, value in key)
            writes.append(f"UPDATE {table.name} SET {', '.join(changed)} WHERE {match}")

    added: defaultdict[str, list[str]] = defaultdict(list)
    for state in map(instance_state, session.new):
        insert, row_sql = values.insertion(_table_of(state), state.dict)
        added[insert].append(row_sql)
    writes += [f"{insert} {', '.join(rows)}" for insert, rows in added.items()]

    session.expunge_all()
    if writes:
        # Foreign keys are checked when the whole statement ends, so the order of its parts does not matter.
        parts = ", ".join(f"write_{number} AS ({write})" for number, write in enumerate(writes))
        _execute(session, f"WITH {parts} SELECT", values)


def insert_row[Value](session: Session, kind: type[Value], row: Mapping[str, object]) -> Value:
    """Insert now, and return the row as the session's object, with its server defaults."""
    values, mapper = _Values(), class_mapper(kind)
    insert, row_sql = values.insertion(cast(Table, mapper.local_table), row)
    names = _loaded(mapper)
    (stored,) = _execute(session, f"{insert} {row_sql} RETURNING {_quoted(names)}", values).fetchall()
    return cast(Value, _adopt(session, mapper, {**row, **dict(zip(names, stored, strict=True))}))


class _Values(list[object]):
    """A statement's parameters, gathered while its text is written."""

    def slot(self, table: Table, name: str, value: object) -> str:
        if isinstance(value, ClauseElement):
            return _sql_of(value)
        self.append(json.dumps(value) if value is not None and name in _json_columns(table) else value)
        return f"${len(self)}"

    def insertion(self, table: Table, fields: Mapping[str, object]) -> tuple[str, str]:
        """The start of an INSERT, and one row for it."""
        row = {name: value for name, value in fields.items() if value is not None and name[0] != "_"}
        for name, default in _defaults(table):
            if name not in row:
                row[name] = default.arg(None) if default.is_callable else default.arg
        slots = ", ".join([self.slot(table, name, value) for name, value in row.items()])
        return f"INSERT INTO {table.name} ({_quoted(row)}) VALUES", f"({slots})"


def _quoted(names: Iterable[str]) -> str:
    return '"' + '", "'.join(names) + '"'


def _execute(session: Session, sql: str, values: Sequence[object]) -> psycopg.Cursor[Any]:
    connection = session.connection().connection
    # A cursor that repeats its statement keeps what it has worked out about the columns.
    if (cursors := connection.info.get("cursors")) is None:
        cursors = connection.info["cursors"] = LRUCache(100)
    if (kept := cursors.get(sql)) is None:
        kept = cursors[sql] = psycopg.RawCursor(cast(Any, connection.driver_connection)), sql.encode()
    cursor: psycopg.Cursor[Any] = kept[0]
    return cursor.execute(kept[1], values)


def _with_objects(session: Session, mappers: list[Mapper[Any] | None], row: tuple[Any, ...]) -> Any:
    values = iter(row)
    return tuple(
        _adopt(session, mapper, dict(zip(names := _loaded(mapper), islice(values, len(names)), strict=True)))
        if mapper
        else next(values)
        for mapper in mappers
    )


def _adopt(session: Session, mapper: Mapper[Any], row: dict[str, Any]) -> object:
    """As with the ORM, an object that the session already has keeps its values."""
    instance = mapper.class_manager.new_instance()
    instance.__dict__.update(row)
    make_transient_to_detached(instance)
    if (known := session.identity_map.get(cast(Any, instance_state(instance).key))) is not None:
        return known
    session.add(instance)
    return instance


@lru_cache(maxsize=256)
def _sql_of(expression: ClauseElement) -> str:
    return str(expression.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True}))


def _table_of(state: InstanceState[Any]) -> Table:
    return cast(Table, state.mapper.local_table)


@cache
def _loaded(mapper: Mapper[Any]) -> list[str]:
    return [attribute.key for attribute in mapper.column_attrs if not attribute.deferred]


@cache
def _json_columns(table: Table) -> frozenset[str]:
    return frozenset(column.name for column in table.columns if isinstance(column.type, JSON))


@cache
def _defaults(table: Table) -> list[tuple[str, Any]]:
    return [(column.name, column.default) for column in table.columns if column.default is not None]
