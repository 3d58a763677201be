"""Rows from JSON or JSON Lines, as trackers' APIs and command lines write them."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from models.batches import MAX_ITEMS
from models.fields import storable
from planyard.errors import Invalid
from planyard.tabular.rows import Row, cell_text, filled_cells, normalised

_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_WRAPPERS = ("items", "issues", "tickets", "repos", "repositories", "nodes", "data")
_NAMING_KEYS = ("nameWithOwner", "key", "identifier", "name", "title", "body", "text")


def json_table(text: str) -> tuple[dict[str, str], Iterator[Row]]:
    documents = _json_documents(text)
    if len(documents) == 1:
        top = documents[0][1]
        while (
            isinstance(top, dict)
            and (inner := next((top[key] for key in _WRAPPERS if isinstance(top.get(key), list | dict)), None))
            is not None
        ):
            top = inner
        documents = list(enumerate(top, 1)) if isinstance(top, list) else documents
    elif all(isinstance(document, list) for _, document in documents):
        # Pages of a listing, one after another.
        documents = list(enumerate((*page for _, page in documents), 1))
    headers: dict[str, str] = {}
    rows = []
    for number, item in islice(documents, MAX_ITEMS + 1):
        if not isinstance(item, dict):
            rows.append(
                Row(number, {}, "it is not valid JSON" if isinstance(item, ValueError) else "it is not a JSON object")
            )
            continue
        # Jira nests an issue's fields, and Planyard's own items their ticket.
        flat = item | {**item[nest] for nest in ("fields", "ticket") if isinstance(item.get(nest), dict)}
        headers |= {normalised(key): storable(key) for key in flat}
        try:
            cells = filled_cells((normalised(key), value) for key, given in flat.items() for value in _texts(given))
        except RecursionError:
            # The decoder goes far deeper than Python's own functions may.
            rows.append(Row(number, {}, "it is nested too deeply"))
        else:
            rows.append(Row(number, cells))
    return headers, iter(rows)


def _json_documents(text: str) -> list[tuple[int, Any]]:
    """Each top-level value with its line. In JSON Lines a broken line is its error, so that all can be reported."""
    decoder, documents, position, line = json.JSONDecoder(), list[tuple[int, Any]](), 0, 1
    while (start := _NOT_SPACE.search(text, position)) and len(documents) <= MAX_ITEMS:
        line += text.count("\n", position, start.start())
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            if not documents and not re.match(r"\s*\{.*\S.*\r?\n\{", text):
                raise Invalid(f"The file is not valid JSON: {str(error)[:200]}.") from None
            document, position = ValueError(), text.find("\n", start.start()) % (len(text) + 1)
        documents.append((line, document))
        line += text.count("\n", start.start(), position)
    return documents


def _texts(value: object) -> list[str]:
    if isinstance(value, list):
        return [*_texts(item) for item in value]
    if not isinstance(value, dict):
        return [cell_text(value)]
    if "content" in value:
        # Atlassian's document format.
        return [
            ("" if value.get("type") in ("paragraph", "heading", "codeBlock") else "\n").join(_texts(value["content"]))
        ]
    return _texts(next((value[key] for key in (*_NAMING_KEYS, "comments", "nodes") if key in value), None))
