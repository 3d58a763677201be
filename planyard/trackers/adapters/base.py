"""What an adapter provides, and the HTTP that they share."""

import hashlib
import hmac
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

import httpx2

from models.fields import Json
from models.tables import Connection
from planyard.errors import Unauthenticated
from planyard.markdown import Markdown
from planyard.outbox.http import RemoteError, exchange, hold_seconds
from planyard.settings import Settings
from planyard.trackers.facts import Comment, Person, Ticket, Trigger
from planyard.trackers.markup import TicketMarkdown
from planyard.vault import unseal

Headers = Mapping[str, str]


class Tracker(ABC):
    title: ClassVar[str]
    default_api_url: ClassVar[str | None] = None
    markup: ClassVar[Markdown] = TicketMarkdown()
    # In UTF-16 code units, which are never fewer than characters.
    longest_comment: ClassVar[int]
    # So many comments can be written at once, and then one every so many seconds.
    burst: ClassVar[int]
    seconds_per_write: ClassVar[float]
    # Whether its projects are git repositories, which are polled one by one.
    is_forge: ClassVar[bool] = False

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self.connection, self._settings = connection, settings
        self.requests_made = 0
        # A long poll must not keep a worker from stopping.
        self.is_wanted: Callable[[], bool] = lambda: True

    @classmethod
    def api_url_from(cls, url: str) -> str:
        """People give the site's address as often as its API's."""
        return url

    @abstractmethod
    def verify(self, headers: Headers, body: bytes) -> None:
        """Raises `Unauthenticated` unless the tracker sent these bytes."""

    @abstractmethod
    def parse(self, headers: Headers, payload: Json) -> Trigger:
        """Raises `Ignored` for anything but a new comment or the label's arrival. Makes no request."""

    def project_in(self, payload: Json) -> str | None:
        """For forges: the project that a webhook is about."""
        return None

    @abstractmethod
    def address(self, key_or_url: str) -> str | None:
        """The key of a ticket, if this could be one of this tracker's."""

    @abstractmethod
    def identify(self) -> Person:
        """The account that the credentials belong to."""

    @abstractmethod
    def ticket(self, key: str) -> Ticket: ...

    @abstractmethod
    def comments(self, ticket: Ticket) -> Iterable[Comment]: ...

    @abstractmethod
    def standing(self, person: Person, ticket: Ticket) -> tuple[list[str], bool]:
        """Further names by which an allow-list may know this person, and whether they have write access."""

    @abstractmethod
    def create_comment(self, ticket: Ticket, body: str) -> str:
        """Returns its id."""

    @abstractmethod
    def edit_comment(self, ticket: Ticket, comment_id: str, body: str) -> None: ...

    @abstractmethod
    def recent(self, project: str | None, since: datetime) -> Iterable[Trigger]:
        """At least every comment and labelling since then. `project` is None for all that the account sees."""

    @abstractmethod
    def _authorization(self) -> dict[str, str]: ...

    @property
    def site(self) -> str:
        """Where people see it."""
        return self.connection.api_url

    @cached_property
    def account(self) -> Person:
        return Person.model_validate(self.connection.account)

    @cached_property
    def _token(self) -> str:
        return unseal(self._settings, self.connection.encrypted_token, f"the token of '{self.connection.name}'")

    @cached_property
    def _secret(self) -> str:
        return unseal(self._settings, self.connection.encrypted_secret, "the webhook's secret")

    def _has_label(self, labels: Iterable[str]) -> bool:
        return self.connection.label.casefold() in map(str.casefold, labels)

    def _verify_hmac(self, headers: Headers, name: str, prefix: str, body: bytes) -> None:
        self._verify_header(headers, name, prefix + hmac.new(self._secret.encode(), body, hashlib.sha256).hexdigest())

    @staticmethod
    def _verify_header(headers: Headers, name: str, expected: str) -> None:
        if name not in headers:
            raise Unauthenticated(f"There is no {name} header. Give the webhook this connection's secret.")
        if not hmac.compare_digest(headers[name].encode(), expected.encode()):
            raise Unauthenticated(f"{name} does not match. Give the webhook this connection's secret.")

    def _send(
        self, method: str, path: str, body: Json | None = None, params: Any = None, headers: Headers | None = None
    ) -> httpx2.Response:
        if not self.is_wanted():
            raise RemoteError("The worker stopped part-way.")
        self.requests_made += 1
        credentials = self._authorization() if headers is None else headers
        request = httpx2.Request(
            method,
            self.connection.api_url + path,
            params=params,
            json=body,
            headers={"Accept": "application/json", **credentials},
        )
        with exchange(request, self.title) as response:
            response.read()
        if self._is_rate_limit(response):
            raise RemoteError(f"{self.title}'s rate limit was reached.", 429, hold_seconds(response.headers))
        if credentials and self._ignored_credentials(response):
            raise RemoteError(f"{self.title} did not accept the token.", 401)
        if not response.is_success:
            said = response.text if "json" in response.headers.get("content-type", "") else ""
            raise self._error(f"answered {response.status_code} to {method} {path}", said, response.status_code)
        if "html" in response.headers.get("content-type", ""):
            # As a sign-on proxy does, to credentials that it does not know.
            raise RemoteError(f"{self.title} answered with a web page. Check api_url and the token.", 401)
        return response

    def _error(self, what: str, said: str, status: int) -> RemoteError:
        said = " ".join(said.replace(self._token, "[token]").split())[:300]
        return RemoteError(f"{self.title} {what}{f': {said}' if said else '.'}", status)

    def _is_rate_limit(self, response: httpx2.Response) -> bool:
        return response.status_code == 429

    def _ignored_credentials(self, response: httpx2.Response) -> bool:
        return False

    def _get(self, path: str, **params: Any) -> Any:
        return self._send("GET", path, params=params).json()

    def _get_if_shown(self, path: str, **params: Any) -> Any:
        """None if it does not exist, or this account may not see it."""
        try:
            return self._get(path, **params)
        except RemoteError as error:
            if error.is_final:
                return None
            raise

    def _linked_pages(self, path: str, **params: Any) -> Iterator[Json]:
        query = httpx2.QueryParams({**params, "per_page": 100})
        while True:
            response = self._send("GET", path, params=query)
            yield from response.json()
            if link := response.links.get("next"):
                # Only the query is taken, so that a link cannot send the token to another host.
                query = query.merge(httpx2.URL(link["url"]).params)
            elif page := response.headers.get("x-next-page"):
                query = query.set("page", page)
            else:
                return


def forge_address(key_or_url: str, site: str) -> str | None:
    """`group/project#12`, from itself or from an issue's URL on `site`."""
    project = r"((?:[\w.-]*\w[\w.-]*/)+?[\w.-]*\w[\w.-]*)"
    in_url = rf"{re.escape(site)}/{project}(?:/-)?/(?:issues|work_items)/(\d+)/?(?:[?#].*)?"
    found = re.fullmatch(rf"{project}#(\d+)", key_or_url) or re.fullmatch(in_url, key_or_url, re.IGNORECASE)
    return f"{found[1]}#{found[2]}" if found else None


def keyed_address(key_or_url: str, url_start: str) -> str | None:
    """`SHOP-12`, from itself or from a URL that matches `url_start`."""
    found = re.fullmatch(rf"(?:{url_start})?([A-Z][A-Z0-9_]*-\d+)(?:[/?#].*)?", key_or_url, re.IGNORECASE)
    return found[1].upper() if found else None
