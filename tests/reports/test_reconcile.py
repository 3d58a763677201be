import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.harness import read
from tests.stubs import http_stub

MODEL = "claude-sonnet-5-5"


def pages_of(service):
    """What Anthropic would report: all that the simulator billed, and another workspace's use. Two pages each."""
    tokens = Counter()
    for exchange in service.simulator.exchanges:
        usage = exchange.message["usage"]
        tokens.update({name: count for name, count in usage.items() if isinstance(count, int)})
    used = {
        "uncached_input_tokens": tokens["input_tokens"],
        "output_tokens": tokens["output_tokens"],
        "cache_read_input_tokens": tokens["cache_read_input_tokens"],
        "cache_creation": {"ephemeral_5m_input_tokens": tokens["cache_creation_input_tokens"]},
    }
    today = datetime.now(UTC).date()

    def report(result):
        results = [{"model": MODEL, "workspace_id": workspace, **result} for workspace in ("wrk_ours", None)]
        yesterday = {"starting_at": f"{today - timedelta(days=1)}T00:00:00Z", "results": []}
        return [
            {"data": [yesterday], "has_more": True, "next_page": "second"},
            {"data": [{"starting_at": f"{today}T00:00:00Z", "results": results}], "has_more": False},
        ]

    return {"messages": report(used), "cost_report": report({"amount": str(service.simulator.bill * 100)})}


@pytest.fixture
def pages(service):
    service.run(read(breaks="drop"), profile="solo")
    return pages_of(service)


def test_paged_reports_in_cents_are_compared_and_unknown_attempts_explain_the_gap(service, pages):
    def answer(request, _body):
        url = urlsplit(request.path)
        page = pages[url.path.rpartition("/")[2]]["page" in parse_qs(url.query)]
        return 200 if request.headers["x-api-key"] == "admin" else 401, {}, json.dumps(page).encode()

    query = {"period": "last 2 days", "workspace": "wrk_ours"}
    with http_stub(answer) as url:
        service.runtime.settings = service.settings.model_copy(update={"anthropic_base_url": url})
        fetched = service.call("POST", "/v1/reports/reconcile", query | {"admin_key": "admin"})
        assert "Admin key" in service.api.post("/v1/reports/reconcile", json=query | {"admin_key": "no"}).text
    saved = [page for report in pages.values() for page in report]
    assert service.call("POST", "/v1/reports/reconcile", query | {"pages": saved}) == fetched

    lost, (line,) = service.simulator.exchanges[0], fetched["items"]
    assert (line["model"], line["unknown_attempts"]) == (MODEL, 1)
    assert line["token_gaps"]["output_tokens"] == lost.message["usage"]["output_tokens"]
    assert Decimal(fetched["gap_usd"]) == Decimal(fetched["explained_at_most_usd"]) == lost.cost
    assert Decimal(fetched["unexplained_usd"]) == 0


def test_saved_replies_that_would_mislead_are_refused(service, pages):
    first, second = pages["cost_report"]
    for query, says in (
        ({"pages": [first], "workspace": "wrk_ours"}, "next page is missing"),
        ({"pages": [second, second], "workspace": "wrk_ours"}, "count it twice"),
        ({"pages": [second]}, "Choose with --workspace"),
        ({"pages": [second], "workspace": "wrk_typo"}, "nothing for wrk_typo"),
        ({"pages": [{"type": "error"}]}, "not a reply"),
    ):
        assert says in service.api.post("/v1/reports/reconcile", json=query).text
