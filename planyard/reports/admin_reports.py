"""Anthropic's usage and cost reports: fetching their pages, and summing them by UTC day and model."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import httpx2
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from models.fields import Json, Label
from models.finance import ReconcileQuery
from planyard.billing.prices import canonical
from planyard.errors import Invalid, describe_faults
from planyard.settings import Settings

Key = tuple[date, str]

_MOST_PAGES = 200


class _Result(BaseModel):
    model: Label | None = None
    workspace_id: Label | None = None
    api_key_id: Label | None = None
    cost_type: Label | None = None
    # In cents.
    amount: Decimal | None = Field(None, ge=-(10**15), le=10**15)
    uncached_input_tokens: int | None = None
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation: dict[str, int] = {}


class _Bucket(BaseModel):
    starting_at: AwareDatetime = Field(gt=datetime(2020, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
    results: list[_Result]


class _Page(BaseModel):
    data: list[_Bucket]
    has_more: bool = False
    next_page: str | None = None


@dataclass
class Theirs:
    days: set[date] = field(default_factory=set)
    # None where that report was not given.
    tokens: defaultdict[Key, Counter[str]] | None = None
    dollars: defaultdict[Key, Decimal] | None = None


def fetch_pages(settings: Settings, query: ReconcileQuery, start: datetime, end: datetime) -> list[Json]:
    key = query.admin_key or settings.anthropic_admin_key
    if settings.simulate or key is None or not key.get_secret_value().isascii():
        raise Invalid(
            "Set ANTHROPIC_ADMIN_KEY, or give saved replies of the reports. A simulated stack takes only those."
        )
    if not query.workspace and not query.api_key_id:
        raise Invalid(
            "The reports cover the whole organisation. Give this service's workspace (or 'default') or API key id."
        )
    window = {
        "starting_at": f"{start:%Y-%m-%dT%H:%M:%SZ}",
        "ending_at": f"{end:%Y-%m-%dT%H:%M:%SZ}",
        "bucket_width": "1d",
        "limit": 31,
    }
    # Both are filtered afterwards: the default workspace has no id to ask for, and the cost report has no filter.
    reports = {
        "usage_report/messages": ["model", "workspace_id", "api_key_id"],
        "cost_report": ["description", "workspace_id"],
    }
    headers = {"x-api-key": key.get_secret_value().strip(), "anthropic-version": "2023-06-01"}
    base = f"{(settings.anthropic_base_url or 'https://api.anthropic.com').rstrip('/')}/v1/organizations/"
    with httpx2.Client(base_url=base, headers=headers, timeout=60) as http:
        return [
            page for path, groups in reports.items() for page in _pages(http, path, {**window, "group_by[]": groups})
        ]


def _pages(http: httpx2.Client, path: str, params: Json) -> Iterator[Json]:
    for _ in range(_MOST_PAGES):
        try:
            page = http.get(path, params=params).raise_for_status().json()
        except httpx2.HTTPStatusError as error:
            raise Invalid(f"Anthropic's {path} answered {error.response.status_code}. It takes an Admin key.") from None
        except (httpx2.HTTPError, ValueError) as error:
            raise Invalid(f"Could not read Anthropic's {path} ({type(error).__name__}).") from None
        yield page
        if not page.get("has_more"):
            return
        params = {**params, "page": page["next_page"]}


def sum_pages(pages: list[Json], query: ReconcileQuery) -> Theirs:
    try:
        parsed = [_Page.model_validate(page) for page in pages]
    except ValidationError as error:
        raise Invalid(
            f"That is not a reply of the usage or the cost report: {describe_faults(error.errors(), 3)}."
        ) from None
    theirs, seen, workspaces = Theirs(), set[tuple[bool, datetime]](), set[str]()
    for bucket in (bucket for page in parsed for bucket in page.data):
        theirs.days.add(day := bucket.starting_at.astimezone(UTC).date())
        is_cost = any(result.amount is not None for result in bucket.results)
        if bucket.results and (is_cost, bucket.starting_at) in seen:
            raise Invalid(f"Two of the replies cover {day}, which would count it twice.")
        seen.update([(is_cost, bucket.starting_at)] * bool(bucket.results))
        for result in bucket.results:
            workspaces.add(result.workspace_id or "default")
            _add(theirs, day, result, query)
    _check(parsed, workspaces, query)
    return theirs


def _add(theirs: Theirs, day: date, result: _Result, query: ReconcileQuery) -> None:
    ours = query.workspace in (None, result.workspace_id or "default")
    name = result.model or result.cost_type
    if name is None or (result.amount is None and result.uncached_input_tokens is None):
        raise Invalid("The usage report must be grouped by model, and the cost report by description.")
    key = (day, canonical(name))
    if result.amount is None:
        theirs.tokens = defaultdict(Counter) if theirs.tokens is None else theirs.tokens
        if ours and query.api_key_id in (None, result.api_key_id):
            theirs.tokens[key].update(
                input_tokens=result.uncached_input_tokens or 0,
                output_tokens=result.output_tokens,
                cache_read_input_tokens=result.cache_read_input_tokens,
                cache_write_5m_tokens=result.cache_creation.get("ephemeral_5m_input_tokens", 0),
                cache_write_1h_tokens=result.cache_creation.get("ephemeral_1h_input_tokens", 0),
            )
    # The cost report cannot tell one key from another.
    elif not query.api_key_id:
        theirs.dollars = defaultdict(Decimal) if theirs.dollars is None else theirs.dollars
        if ours:
            theirs.dollars[key] += result.amount / 100


def _check(pages: list[_Page], workspaces: set[str], query: ReconcileQuery) -> None:
    def kinds(page: _Page) -> set[bool]:
        return {result.amount is None for bucket in page.data for result in bucket.results}

    def follows(later: _Page, page: _Page) -> bool:
        same_report = not kinds(later) or not kinds(page) or kinds(later) == kinds(page)
        gap = later.data[0].starting_at - page.data[-1].starting_at if later.data and page.data else timedelta(0)
        return same_report and timedelta(0) < gap <= timedelta(days=1)

    if any(page.has_more and not any(follows(later, page) for later in pages) for page in pages):
        raise Invalid("A reply says has_more, and its next page is missing. Save every page.")
    if not query.workspace and not query.api_key_id and len(workspaces) > 1:
        raise Invalid(f"The replies cover the workspaces {', '.join(sorted(workspaces))}. Choose with --workspace.")
    if query.workspace and workspaces and query.workspace not in workspaces:
        raise Invalid(
            f"The replies have nothing for {query.workspace}, only {', '.join(sorted(workspaces))}. "
            "Group them by workspace_id, or leave it out if they are already filtered."
        )
