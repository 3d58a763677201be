"""A report as a file."""

from collections.abc import Iterator

from models.finance import ReportQuery
from planyard.access.actors import Actor
from planyard.reports import focus
from planyard.reports.engine import COLUMNS, ReportRun
from planyard.runtime import Runtime
from planyard.tabular.write import spooled, write_table


def export_report(runtime: Runtime, actor: Actor, query: ReportQuery) -> Iterator[bytes]:
    report, simulated = ReportRun(actor, query), runtime.settings.simulate
    if query.format == "focus":
        return spooled(write_table("csv", focus.COLUMNS, focus.charges(runtime, actor, query), bom=False))
    label = {"simulated": True} if simulated else {}

    def rows() -> Iterator[list[object]]:
        with runtime.transaction() as session:
            for line in report.lines(session):
                yield [*line.values(), *label.values()]

    def trailer() -> dict[str, object]:
        return {"total": report.total, "start": report.span.start, "end": report.span.end, "simulated": simulated}

    return spooled(write_table(query.format, [*report.keys, *COLUMNS, *label], rows(), trailer=trailer))
