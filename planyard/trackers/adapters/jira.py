"""Jira Cloud and Data Center. Version 2 of the API takes wiki markup on both."""

import base64
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from models.fields import Json
from planyard.errors import Invalid
from planyard.outbox.http import RemoteError
from planyard.trackers.adapters.base import Headers, Tracker, keyed_address
from planyard.trackers.facts import Comment, Ignored, Person, Ticket, Trigger, moment
from planyard.trackers.markup import JiraWiki

_API = "/rest/api/2"
_INTERNAL = {"properties": [{"key": "sd.public.comment", "value": {"internal": True}}]}


class Jira(Tracker):
    title = "Jira"
    markup = JiraWiki()
    longest_comment = 32_767
    burst, seconds_per_write = 15, 0.5

    @classmethod
    def api_url_from(cls, url: str) -> str:
        if urlsplit(url).hostname == "api.atlassian.com":
            raise Invalid("api_url: give the site's own address, such as https://NAME.atlassian.net.")
        return re.sub(r"/rest/api/\w+$", "", url)

    def verify(self, headers: Headers, body: bytes) -> None:
        self._verify_hmac(headers, "X-Hub-Signature", "sha256=", body)

    def parse(self, headers: Headers, payload: Json) -> Trigger:
        event, issue = payload.get("webhookEvent"), payload.get("issue")
        is_new, is_update = event == "jira:issue_created", event == "jira:issue_updated"
        if is_new and self._has_label(payload["issue"]["fields"].get("labels") or []):
            at = moment(payload["issue"]["fields"]["created"])
            return Trigger(ticket=payload["issue"]["key"], person=_person(payload.get("user")), at=at)
        if is_update and self._adds_label(payload.get("changelog") or {}):
            at = datetime.fromtimestamp(payload["timestamp"] / 1000, UTC)
            return Trigger(ticket=payload["issue"]["key"], person=_person(payload.get("user")), at=at)
        if event == "comment_created" or (is_update and payload.get("issue_event_type_name") == "issue_commented"):
            if "comment" not in payload:
                raise Ignored("The comment comes in an event of its own.")
            # Older servers send no issue, but the comment's address has its id.
            key = issue["key"] if issue else payload["comment"]["self"].split("/")[-3]
            return Trigger.of(key, _comment(payload["comment"]))
        if is_new or is_update:
            raise Ignored(f"The issue did not gain the label '{self.connection.label}'.")
        raise Ignored(f"A {event} event is neither a new comment nor a label.")

    def _adds_label(self, change: Json) -> bool:
        return any(
            self._has_label(set((item.get("toString") or "").split()) - set((item.get("fromString") or "").split()))
            for item in change.get("items", [])
            if item["field"] == "labels"
        )

    def address(self, key_or_url: str) -> str | None:
        return keyed_address(key_or_url, rf"{re.escape(self.connection.api_url)}/browse/")

    def identify(self) -> Person:
        is_hosted = (urlsplit(self.connection.api_url).hostname or "").endswith(".atlassian.net")
        if is_hosted and not self.connection.username:
            raise Invalid("username: Jira Cloud needs the email address that the token belongs to.")
        return _person(self._get(f"{_API}/myself"))

    @property
    def _is_cloud(self) -> bool:
        """Only Cloud's accounts have an id."""
        return self.account.id is not None

    def ticket(self, key: str) -> Ticket:
        issue = self._get(f"{_API}/issue/{quote(key, safe='')}", fields="summary,description,labels,components,project")
        fields, path = issue["fields"], f"{_API}/issue/{issue['key']}"
        is_service_desk = fields["project"].get("projectTypeKey") == "service_desk"
        return Ticket(
            key=issue["key"],
            id=issue["id"],
            path=path,
            url=f"{self.connection.api_url}/browse/{issue['key']}",
            title=fields["summary"],
            description=fields.get("description") or "",
            traits={
                "project": [fields["project"]["key"], fields["project"]["name"]],
                "component": [component["name"] for component in fields.get("components") or []],
                "label": fields.get("labels") or [],
            },
            outsiders_read=is_service_desk or self._opens_without_signing_in(path),
            is_service_desk=is_service_desk,
        )

    def _opens_without_signing_in(self, path: str) -> bool:
        try:
            self._send("GET", path, params={"fields": "summary"}, headers={})
        except RemoteError as error:
            if error.is_final or error.http_status == 401:
                return False
            raise
        return True

    def comments(self, ticket: Ticket) -> Iterator[Comment]:
        return map(_comment, self._counted_pages(f"{ticket.path}/comment", "comments"))

    def standing(self, person: Person, ticket: Ticket) -> tuple[list[str], bool]:
        who = {"accountId" if self._is_cloud else "username": person.handle}
        groups = []
        if any(name.lower().startswith("group:") for name in self.connection.allow):
            user = self._get_if_shown(f"{_API}/user", expand="groups", **who) or {}
            groups = [f"group:{group['name']}" for group in user.get("groups", {}).get("items", [])]
        # A service desk grants its customers permissions too, so there only the allow-list counts.
        if ticket.is_service_desk:
            return groups, False
        try:
            edit = "EDIT_ISSUES" if self._is_cloud else "EDIT_ISSUE"
            editors = self._get(f"{_API}/user/permission/search", permissions=edit, issueKey=ticket.key, **who)
        except RemoteError as error:
            # Only a project's administrators may ask, and Data Center tells others 401.
            if not error.is_final and error.http_status != 401:
                raise
            editors = []
        return groups, any(_person(editor).handle == person.handle for editor in editors)

    def create_comment(self, ticket: Ticket, body: str) -> str:
        return str(self._send("POST", f"{ticket.path}/comment", _content(ticket, body)).json()["id"])

    def edit_comment(self, ticket: Ticket, comment_id: str, body: str) -> None:
        self._send("PUT", f"{ticket.path}/comment/{comment_id}", _content(ticket, body))

    def recent(self, project: str | None, since: datetime) -> Iterator[Trigger]:
        # Data Center answers a dead token's search with no results and no sign of trouble.
        self.identify()
        # A date would be read in the account's time zone.
        minutes = int((datetime.now(UTC) - since).total_seconds() // 60) + 2
        jql = f"updated >= -{minutes}m" + (f" AND project = {json.dumps(project)}" if project else "")
        for issue in self._search(jql=f"{jql} ORDER BY created", fields="labels,created,creator,comment"):
            key, fields, path = issue["key"], issue["fields"], f"{_API}/issue/{issue['key']}"
            if self._has_label(fields.get("labels") or []):
                changes = [change for change in self._changes(path) if self._adds_label(change)]
                for change in changes or [{"author": fields.get("creator"), "created": fields["created"]}]:
                    yield Trigger(ticket=key, person=_person(change.get("author")), at=moment(change["created"]))
            page = fields.get("comment") or {"comments": [], "total": 0}
            is_whole = len(page["comments"]) >= page["total"]
            for comment in page["comments"] if is_whole else self._counted_pages(f"{path}/comment", "comments"):
                yield Trigger.of(key, _comment(comment))

    def _changes(self, path: str) -> Iterator[Json]:
        if self._is_cloud:
            yield from self._counted_pages(f"{path}/changelog", "values")
        else:
            yield from self._get(path, fields="labels", expand="changelog")["changelog"]["histories"]

    def _search(self, **params: Any) -> Iterator[Json]:
        if not self._is_cloud:
            yield from self._counted_pages(f"{_API}/search", "issues", **params)
            return
        while True:
            page = self._get(f"{_API}/search/jql", maxResults=100, **params)
            yield from page["issues"]
            if not page.get("nextPageToken"):
                return
            params["nextPageToken"] = page["nextPageToken"]

    def _counted_pages(self, path: str, field: str, **params: Any) -> Iterator[Json]:
        start = 0
        while True:
            page = self._get(path, startAt=start, maxResults=100, **params)
            yield from page[field]
            start += len(page[field])
            if not page[field] or start >= page["total"]:
                return

    def _ignored_credentials(self, response: httpx2.Response) -> bool:
        """Jira can answer a dead token as it would a stranger: with no results, or with 404."""
        return response.headers.get("x-seraph-loginreason", "").endswith("AUTHENTICATED_FAILED")

    def _authorization(self) -> dict[str, str]:
        if self.connection.username:
            pair = f"{self.connection.username}:{self._token}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        return {"Authorization": f"Bearer {self._token}"}


def _content(ticket: Ticket, body: str) -> Json:
    return {"body": body, **(_INTERNAL if ticket.is_service_desk else {})}


def _person(user: Json | None) -> Person:
    """Anonymous users and some automations have none."""
    if not user:
        return Person(handle="nobody", is_bot=True)
    return Person(
        handle=user.get("accountId") or user["name"],
        id=user.get("accountId"),
        display_name=user.get("displayName"),
        is_bot=user.get("accountType") == "app",
    )


def _comment(comment: Json) -> Comment:
    return Comment(
        id=str(comment["id"]),
        author=_person(comment.get("author")),
        body=comment.get("body") or "",
        created_at=moment(comment["created"]),
        is_restricted=bool(comment.get("visibility")),
    )
