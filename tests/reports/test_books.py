from decimal import ROUND_HALF_UP, Decimal

import pytest
from sqlalchemy.exc import DBAPIError

from tests.harness import read
from tests.reports.conftest import LAST_MONTH, usage

MONTH = f"{LAST_MONTH:%Y-%m}"


def cost(service, **query):
    return Decimal(usage(service, **query)["total"]["cost_usd"])


@pytest.mark.parametrize("change", ["UPDATE ledger SET cost_usd = 0", "DELETE FROM ledger", "TRUNCATE ledger"])
def test_the_database_refuses_to_change_the_ledger(service, change):
    service.run()
    with pytest.raises(DBAPIError, match="append-only"):
        service.sql(change)


def test_a_discount_applies_from_its_day_and_repricing_appends_the_difference_once(service, last_month):
    service.run()
    last_month()
    listed, finance = service.simulator.bill, service.client("finance", "accounts")
    rule = {"discount_percent": 20, "effective_from": f"{MONTH}-16", "reason": "Contract"}
    order = {"period": MONTH, "reason": "Backdated"}
    assert finance.post("/v1/prices", json=rule).status_code == 201
    assert finance.post("/v1/reprice", json=order).json()["adjustments"] == 0
    service.finish(service.submit())
    assert cost(service, period="this month") == (service.simulator.bill - listed) * Decimal("0.8")

    finance.post("/v1/prices", json=rule | {"effective_from": f"{MONTH}-15"})
    assert Decimal(finance.post("/v1/reprice", json=order | {"dry_run": True}).json()["amount_usd"]) == -listed / 5
    assert cost(service, period=MONTH) == listed
    rows = service.sql("SELECT * FROM ledger ORDER BY id")
    assert finance.post("/v1/reprice", json=order).json()["adjustments"] == 5
    assert finance.post("/v1/reprice", json=order).json()["adjustments"] == 0
    assert cost(service, period=MONTH) == listed * Decimal("0.8")
    assert service.sql("SELECT * FROM ledger ORDER BY id")[: len(rows)] == rows
    assert {item["reason"] for item in finance.get("/v1/adjustments").json()["items"]} == {"Backdated"}


def test_a_closed_month_is_frozen_and_later_corrections_land_in_the_open_one(service, last_month):
    run = service.run()
    last_month()
    finance, spent = service.client("finance", "accounts"), Decimal(run["cost_usd"])
    assert finance.patch("/v1/teams/platform", json={"markup_percent": 50}).is_success
    credit = {"team": "platform", "month": MONTH, "amount_usd": "10", "reason": "Support"}
    finance.post("/v1/adjustments", json=credit).raise_for_status()
    assert finance.post("/v1/months/this month/close").status_code == 409
    closed = finance.post("/v1/months/last month/close").json()
    (statement,) = closed["statements"]
    cents = [amount.quantize(Decimal("0.01"), ROUND_HALF_UP) for amount in (spent, Decimal(10), (spent + 10) / 2)]
    assert [Decimal(statement[f"{name}_usd"]) for name in ("cost", "adjustments", "markup")] == cents
    assert (statement["number"], Decimal(statement["total_usd"])) == (f"{MONTH}-001", sum(cents))

    exported = finance.get(f"/v1/months/{MONTH}/statements").content
    finance.post("/v1/adjustments", json=credit | {"amount_usd": "-3"}).raise_for_status()
    finance.post("/v1/prices", json={"discount_percent": 100, "effective_from": f"{MONTH}-01", "reason": "Free"})
    finance.post("/v1/reprice", json={"period": MONTH, "reason": "Free"}).raise_for_status()
    finance.patch("/v1/teams/platform", json={"markup_percent": 0})
    assert finance.get(f"/v1/months/{MONTH}").json() == closed
    assert finance.get(f"/v1/months/{MONTH}/statements").content == exported
    assert (cost(service, period=MONTH), cost(service, period="this month")) == (spent + 10, -3 - spent)
    assert finance.post(f"/v1/months/{MONTH}/close").status_code == 409


def test_closing_shows_what_is_open_and_a_late_response_lands_in_the_open_month(service, last_month, gate):
    service.simulator.script.extend([read(breaks="drop"), read(gate=gate)])
    service.submit()
    service.driver.take_turn()
    service.sql("UPDATE runs SET due_at = now()")
    turn = service.turn_in_flight()
    last_month()
    refused = service.api.post(f"/v1/months/{MONTH}/close")
    assert (refused.status_code, "1 attempts in flight, 1 unknown" in refused.text) == (409, True)
    service.call("POST", f"/v1/months/{MONTH}/close", {"accept_unknown": True})
    gate.set()
    turn.result()
    assert (cost(service, period=MONTH), cost(service, period="this month")) == (0, service.simulator.exchanges[1].cost)
    service.check_books()


def test_a_response_belongs_to_the_month_in_which_it_was_sent(service, last_month):
    service.run()
    assert [line["month"] for line in usage(service, by="month")["items"] if Decimal(line["cost_usd"])] == [MONTH]


@pytest.mark.parametrize("role", ["member", "viewer"])
def test_only_finance_and_admins_keep_the_books(service, role):
    client, why = service.client(role, "platform"), {"reason": "x"}
    attempts = [
        client.post("/v1/prices", json={"discount_percent": 9, "effective_from": "2026-01-01", **why}),
        client.post("/v1/reprice", json={"period": MONTH, **why}),
        client.post("/v1/adjustments", json={"team": "platform", "amount_usd": -9, **why}),
        client.post(f"/v1/months/{MONTH}/close"),
        client.post("/v1/reports/reconcile", json={}),
        client.patch("/v1/teams/platform", json={"markup_percent": 0}),
        *(client.get(path) for path in ("/v1/prices", "/v1/adjustments", f"/v1/months/{MONTH}/statements")),
    ]
    assert {response.status_code for response in attempts} == {403}
