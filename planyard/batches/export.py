"""A batch's plans as a table, or as a folder of Markdown with an index."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from itertools import batched
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import undefer

from models.batches import BatchSummary
from models.fields import decimal_string
from models.tables import Repo, Run, StoredPlan
from planyard.access.actors import Actor
from planyard.batches.views import LATEST_PLAN, find_batch, summarise
from planyard.markdown import code, line, render_plan
from planyard.runs.plans import document_of
from planyard.runtime import Runtime
from planyard.tabular.write import Format, stream_file, write_table

_PAGE = 500
_NOTES = ("decisions", "risks", "tests", "questions")
_COLUMNS = (
    "run_id",
    "repo",
    "ticket",
    "url",
    "title",
    "status",
    "reason",
    "commit",
    "cost_usd",
    "simulated",
    "size",
    "summary",
    "files",
    "steps",
    *_NOTES,
)

_Entry = tuple[Run, str, StoredPlan | None]


def export_batch(runtime: Runtime, actor: Actor, batch_id: UUID, format: Format | None) -> Iterator[bytes]:
    """With no format, a zip of Markdown. Refuses at once, and reads only as the result is consumed."""
    actor.require("read_content")
    with runtime.transaction() as session:
        find_batch(session, actor, batch_id)
        if format is None:
            return _zipped(runtime, summarise(session, runtime.settings, actor, batch_id))
    as_text = format in ("csv", "xlsx")
    rows = (_row(entry, runtime.settings.simulate, as_text) for entry in _entries(runtime, batch_id))
    return write_table(format, _COLUMNS, rows)


def _entries(runtime: Runtime, batch_id: UUID) -> Iterator[_Entry]:
    """A short transaction for each page, so that a slow reader holds no connection."""
    with runtime.transaction() as session:
        ids = session.scalars(select(Run.id).where(Run.batch_id == batch_id).order_by(Run.created_at)).all()
    query = select(Run, Repo.name, StoredPlan).join(Repo, Repo.id == Run.repo_id).outerjoin(StoredPlan, LATEST_PLAN)
    for some in batched(ids, _PAGE, strict=False):
        with runtime.transaction() as session:
            page = query.where(Run.id.in_(some)).options(undefer(Run.request)).order_by(Run.created_at)
            rows = session.execute(page).all()
        yield from ((run, repo, stored) for run, repo, stored in rows)


def _row(entry: _Entry, simulated: bool, as_text: bool) -> list[object]:
    run, repo, stored = entry
    ticket, plan = run.ticket or {}, dict(stored.document) if stored else {}
    if plan and as_text:
        plan["files"] = [f"{change['action']} {change['path']}" for change in plan["files"]]
        plan["steps"] = [f"{number}. {step['title']}: {step['detail']}" for number, step in enumerate(plan["steps"], 1)]
    about = [run.id, repo, ticket.get("key"), ticket.get("url"), run.title, run.status, run.reason, run.commit]
    return [*about, run.cost_usd, simulated, *map(plan.get, _COLUMNS[len(about) + 2 :])]


def _zipped(runtime: Runtime, summary: BatchSummary) -> Iterator[bytes]:
    files: dict[UUID, str] = {}
    listing: dict[str, list[str]] = {total.repo: [] for total in summary.repos}
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for run, repo, stored in _entries(runtime, summary.id):
                key = (run.ticket or {}).get("key") or ""
                label = line(f"{key} {run.title}")
                if stored:
                    slug = re.sub(r"[^A-Za-z0-9]+", "-", f"{key} {run.title}").strip("-")[:60]
                    files[run.id] = f"{repo}/{slug}-{run.id.hex[:8]}.md".replace("/-", "/")
                    archive.writestr(files[run.id], render_plan(document_of(run, repo, stored, [], runtime.settings)))
                    label = f"[{label}]({files[run.id]}), size {stored.document['size']}"
                trouble = "" if run.status == "succeeded" else f": **{run.status}**. {line(run.reason or '')}"
                listing[repo].append(f"- {label}{trouble}")
            archive.writestr("index.md", "\n".join(_index(summary, listing, files)) + "\n")
        yield from stream_file(file)


def _index(summary: BatchSummary, listing: dict[str, list[str]], files: dict[UUID, str]) -> Iterator[str]:
    counts = ", ".join(f"{count} {status}" for status, count in summary.counts.items())
    label = " Simulated: a script wrote these plans." * summary.simulated
    yield f"# Plans of {summary.created_at:%Y-%m-%d}\n\n{counts}, for ${decimal_string(summary.cost_usd)}.{label}"
    for total in summary.repos:
        sizes = ", ".join(f"{count} {size}" for size, count in total.sizes.items())
        yield f"\n## {line(total.repo)}\n\nPlans: {sizes}. Cost: ${decimal_string(total.cost_usd)}.\n"
        yield from listing[total.repo]
    if summary.questions:
        yield "\n## Open questions\n"
    for asked in summary.questions:
        yield from (f"- [{line(asked.name)}]({files[asked.run_id]}): {line(question)}" for question in asked.questions)
    if summary.overlaps:
        yield "\n## Files that several plans change\n"
    for overlap in summary.overlaps:
        plans = ", ".join(f"[{line(run.name)}]({files[run.run_id]})" for run in overlap.runs)
        yield f"- {code(overlap.path)} in {line(overlap.repo)}: {plans}"
