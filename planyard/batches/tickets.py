"""Tickets from a file: which columns say what, and which rows are not work to plan."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from models.batches import ImportOptions, SkippedRow
from planyard.errors import Invalid
from planyard.tabular.read import pairs, read_table
from planyard.tabular.rows import Row, Table, normalised

FIELDS = {
    "title": "title|summary|resumo|resumen|zusammenfassung|résumé|titel|titre|título subject|issuetitle name|task",
    "description": "description|body|request|descrição|descripción|beschreibung details|text",
    "key": "issuekey|chavedaitem|clavedeincidencia|vorgangsschlüssel key|identifier|ticket number|iid id|issueid",
    "url": "htmlurl|weburl url|link",
    "comments": "comments|comment comentário|comentario|kommentar",
    "parent": "parentsummary|parenttitle|epiclinksummary parent|parentissue parentkey parentid "
    "customfieldepiclink|epiclink",
    "status": "status state",
    "type": "issuetype|tipodeitem|tipodeincidencia|vorgangstyp worktype type",
    "repo": "repo|repository repos|repositories",
    "ref": "ref",
    "profile": "profile",
    "project": "projectkey project projectname",
    "component": "components|component",
    "label": "labels|label tags",
}
_CLOSED = {
    "closed", "done", "resolved", "complete", "completed", "canceled", "cancelled", "duplicate", "merged", "wontdo",
    "wontfix", "rejected", "concluído", "finalizado", "finalizada", "erledigt", "fertig", "terminé",
}  # fmt: skip
_NO = {"false", "no", "0", "none", "unresolved", "n"}
# Jira writes a comment as date;account;text.
_JIRA_COMMENT = re.compile(r"\d[^;\n]{5,25}\d:\d\d[^;\n]{0,12};[^;\n]{0,130};")
_ISSUE_URL = re.compile(r"https?://[^/]+/(.+?)(?:/-)?/(?:issues|work_items)/\d+")


@dataclass(frozen=True)
class FileTicket:
    row: int
    title: str
    request: str
    system: str | None
    key: str | None
    url: str | None
    ref: str | None
    profile: str | None
    # Its values for each kind of mapping rule.
    traits: dict[str, list[str]]
    # The tracker's own `owner/name`, as opposed to a column of registered names.
    home: str | None


@dataclass
class Backlog:
    columns: dict[str, str] = field(default_factory=dict)
    tickets: list[FileTicket] = field(default_factory=list)
    skipped: list[SkippedRow] = field(default_factory=list)


def read_backlog(data: bytes, options: ImportOptions) -> Backlog:
    table = read_table(data, FIELDS, ("title", "description"), options)
    backlog = Backlog({name: table.headers[header] for name, header in table.columns.items()})
    reader, reasons_to_skip = _Reader(table), list(_filters(table, options))
    for row in table.rows:
        title = next(iter(table.values(row, "title")), "")[:120]
        try:
            if row.fault:
                raise Invalid(row.fault)
            if why := next((why for why, applies in reasons_to_skip if applies(row)), None):
                backlog.skipped.append(SkippedRow(row=row.number, title=title, why=why))
            else:
                backlog.tickets.append(reader.ticket(row))
        except Invalid as error:
            backlog.skipped.append(SkippedRow(row=row.number, title=title, why="bad", detail=str(error)))
    return backlog


def _filters(table: Table, options: ImportOptions) -> Iterator[tuple[str, Callable[[Row], bool]]]:
    """A --where on a column takes the place of the default rule that reads it."""

    def values(row: Row, *headers: str) -> set[str]:
        cells = [cell for header in headers for cell in row.cells.get(header, ())]
        return {normalised(part) for cell in cells for part in (cell, *cell.split(","))}

    conditions: defaultdict[tuple[str, bool], set[str]] = defaultdict(set)
    for column, value in pairs(options.where, "--where COLUMN=VALUE"):
        name = normalised(column)
        header = name if name in table.headers else table.columns.get(name)
        if header is None:
            raise Invalid(f"--where: the file has no column '{column.rstrip('!')}'.")
        conditions[header, column.endswith("!")].add(normalised(value))
    yield (
        "filtered",
        lambda row: any(
            bool((values(row, header) or {""}) & wanted) == negated for (header, negated), wanted in conditions.items()
        ),
    )
    if options.all:
        return
    chosen = {header for header, negated in conditions if not negated}
    states, kind = (table.columns.get("status", ""), "statuscategory"), table.columns.get("type", "")
    endings = ("resolution", "completed", "canceled", "closed")
    if "archived" not in chosen:
        yield "archived", lambda row: bool(values(row, "archived", "archivedat") - _NO)
    if chosen.isdisjoint((*states, *endings)):
        yield "closed", lambda row: bool(values(row, *states) & _CLOSED or values(row, *endings) - _NO)
    if kind not in chosen:
        yield "epic", lambda row: bool(values(row, kind) & {"epic", "épico", "épica"})


class _Reader:
    def __init__(self, table: Table) -> None:
        self._table = table
        headers = table.headers
        self._system = (
            "jira"
            if "issuekey" in headers
            else "linear"
            if {"team", "cyclenumber"} <= headers.keys()
            else "github"
            if "number" in headers
            else None
        )
        ids = (table.columns.get("key", ""), "issueid", "id", "uuid")
        self._title_by_id = {
            _whole(key): title
            for row in table.rows
            for title in table.values(row, "title")
            for header in ids
            for key in row.cells.get(header, ())
        }

    def ticket(self, row: Row) -> FileTicket:
        table = self._table
        title, description = " ".join(self._text(row, "title").split()), self._text(row, "description")
        if not title and not description:
            raise Invalid("it has no title or description")
        parts = [title, description]
        if parent := _whole(table.value(row, "parent")):
            # A bare key whose ticket is not in the file says nothing.
            is_key = re.fullmatch(r"[A-Z][A-Z0-9_]*-\d+|#?\d+|[0-9a-f-]{36}", parent)
            named = self._title_by_id.get(parent) or ("" if is_key else parent)
            parts.append(named and f"Part of: {named}")
        # Some APIs give the number of comments where others give the comments.
        comments = [
            _without_stamp(comment) for comment in table.values(row, "comments") if not _whole(comment).isdigit()
        ]
        parts += [f"Comment:\n{comment}" for comment in comments if comment]

        url, repos = table.value(row, "url"), table.listed(row, "repo")
        in_url = _ISSUE_URL.fullmatch(url)
        home = repos[0] if len(repos) == 1 and "/" in repos[0] else in_url[1] if in_url else None
        projects = [
            value
            for header in (table.columns.get("project", ""), "projectname", "project", "team")
            for value in row.cells.get(header, ())
        ]
        key = _whole(table.value(row, "key"))
        return FileTicket(
            row=row.number,
            title=title or description.partition("\n")[0][:120],
            request="\n\n".join(filter(None, parts)),
            system=next(iter(row.cells.get("system", ())), self._system),
            key=key or None,
            url=url or None,
            ref=table.value(row, "ref") or None,
            profile=table.value(row, "profile") or None,
            traits={
                "project": [*projects, *re.findall(r"^([A-Z][A-Z0-9_]*)-\d+$", key)],
                "component": [*table.values(row, "component"), *table.listed(row, "component")],
                "label": [*table.values(row, "label"), *table.listed(row, "label")],
                "repo": repos or ([home] if home else []),
            },
            home=home,
        )

    def _text(self, row: Row, field: str) -> str:
        text = self._table.value(row, field)
        # Linear puts an apostrophe before text that a spreadsheet could take for a formula.
        return text[1:] if self._system == "linear" and re.match(r"'[-+=@>]", text) else text


def _whole(cell: str) -> str:
    """A column of whole numbers that has been through pandas comes back as 12.0."""
    return cell.removesuffix(".0") if cell[:-2].isdigit() else cell


def _without_stamp(comment: str) -> str:
    return comment[stamp.end() :].strip() if (stamp := _JIRA_COMMENT.match(comment)) else comment
