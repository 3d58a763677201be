import csv
import io
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from python_calamine import CalamineWorkbook
from sqlalchemy import text
from sqlalchemy.exc import ProgrammingError

from tests.harness import read
from tests.reports.conftest import LAST_MONTH

FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def spent(service, last_month):
    """A closed month with a run and an unknown attempt, and a correction to it. Returns the ledger's total."""
    service.run(read(breaks="drop"), request="CONFIDENTIAL api", tags={"app": FORMULA})
    last_month()
    service.call("POST", f"/v1/months/{LAST_MONTH:%Y-%m}/close", {"accept_unknown": True})
    correction = {"team": "platform", "month": "last month", "amount_usd": "-0.05", "reason": FORMULA}
    service.call("POST", "/v1/adjustments", correction)
    return service.simulator.bill - service.simulator.exchanges[0].cost - Decimal("0.05")


def export(service, **query):
    return service.api.get("/v1/reports/usage", params=query).raise_for_status().content


def test_spreadsheets_hold_numbers_as_numbers_and_text_as_text(service, spent):
    rows = list(csv.DictReader(io.StringIO(export(service, by="tag:app", format="csv").decode("utf-8-sig"))))
    assert (rows[0]["tag:app"], rows[1]["cost_usd"]) == (f"'{FORMULA}", "-0.05")
    assert sum(Decimal(row["cost_usd"]) for row in rows) == spent
    book = CalamineWorkbook.from_filelike(io.BytesIO(export(service, by="tag:app", format="xlsx")))
    _, tagged, untagged = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert (tagged[0], untagged[1]) == (FORMULA, -0.05)


def test_focus_passes_the_toolkit_and_adds_up(service, spent, tmp_path):
    (file := tmp_path / "focus.csv").write_bytes(export(service, format="focus"))
    linted = subprocess.run(
        [Path(sys.executable).with_name("focus-toolkit"), "validate", file], capture_output=True, text=True, check=False
    )
    assert linted.returncode == 0, linted.stdout + linted.stderr
    rows = list(csv.DictReader(io.StringIO(file.read_text())))
    assert sum(Decimal(row["BilledCost"]) for row in rows) == spent
    assert [row["ChargeCategory"] for row in rows if row["ChargeClass"] == "Correction"] == ["Adjustment"]


def as_analyst(service, statement):
    with service.runtime.engine.begin() as connection:
        connection.execute(text("SET LOCAL ROLE planyard_reporting"))
        return connection.execute(text(statement)).all()


def test_the_reporting_role_runs_the_ready_queries_and_sees_no_text(service, spent):
    page = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
    queries = [query for query in re.findall(r"```sql\n(.*?)```", page, re.S) if query.startswith("SELECT")]
    assert len(queries) > 5
    for query in queries:
        assert as_analyst(service, query), query
    for view in ("usage", "daily_usage"):
        assert as_analyst(service, f"SELECT sum(cost_usd) FROM reporting.{view}") == [(spent,)]

    columns = "SELECT table_schema, table_name, column_name FROM information_schema.columns"
    for schema, table, column in service.sql(f"{columns} WHERE table_schema = 'reporting'"):
        assert f"`{column}`" in page
        assert not re.search("CONFIDENTIAL|app.py", str(as_analyst(service, f"SELECT {column} FROM {schema}.{table}")))
    for (table,) in service.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        with pytest.raises(ProgrammingError, match="permission denied"):
            as_analyst(service, f"TABLE public.{table}")
