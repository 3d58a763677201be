"""Linear."""

import json
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import httpx2

from models.fields import Json
from planyard.errors import Unauthenticated
from planyard.trackers.adapters.base import Headers, Tracker, keyed_address
from planyard.trackers.facts import Comment, Ignored, Person, Ticket, Trigger, moment

_REPLAY_SECONDS = 60
_USER = "{ id name app }"
_COMMENT = f"id body createdAt user {_USER} botActor {{ name }}"
_MORE = "pageInfo { hasNextPage endCursor }"


class Linear(Tracker):
    title = "Linear"
    default_api_url = "https://api.linear.app/graphql"
    # Linear publishes no limit. A comment that it refuses is shortened and sent again.
    longest_comment = 50_000
    # At two requests each, inside the smallest published quota of 1,500 an hour.
    burst, seconds_per_write = 60, 8

    @classmethod
    def api_url_from(cls, url: str) -> str:
        return url.removesuffix("/graphql") + "/graphql"

    def verify(self, headers: Headers, body: bytes) -> None:
        self._verify_hmac(headers, "Linear-Signature", "", body)
        try:
            is_fresh = abs(json.loads(body)["webhookTimestamp"] / 1000 - time.time()) <= _REPLAY_SECONDS
        except ValueError, KeyError, TypeError:
            is_fresh = False
        if not is_fresh:
            raise Unauthenticated("webhookTimestamp is not within a minute of this server's clock.")

    def parse(self, headers: Headers, payload: Json) -> Trigger:
        kind, action, data = payload.get("type"), payload.get("action"), payload.get("data", {})
        actor = payload.get("actor")
        if actor and actor.get("type", "user") != "user":
            raise Ignored("It was done by an app or an integration.")
        if kind == "Comment":
            if action != "create" or not data.get("issueId"):
                raise Ignored("It is not a new comment on an issue.")
            return Trigger.of(data["issueId"], _comment(data))
        if kind != "Issue":
            raise Ignored(f"A {kind} event is not about an issue.")
        before = [] if action == "create" else payload.get("updatedFrom", {}).get("labelIds", data.get("labelIds"))
        added = [label["name"] for label in data.get("labels", []) if label["id"] not in (before or [])]
        if not self._has_label(added):
            raise Ignored(f"The issue did not gain the label '{self.connection.label}'.")
        creator = {"id": data["creatorId"]} if action == "create" and data.get("creatorId") else None
        return Trigger(
            ticket=data.get("identifier") or data["id"],
            person=_person(actor or creator),
            at=moment(data["createdAt" if action == "create" else "updatedAt"]),
        )

    def address(self, key_or_url: str) -> str | None:
        return keyed_address(key_or_url, r"https://linear\.app/[^/]+/issue/")

    def identify(self) -> Person:
        return _person(self._query(f"query {{ viewer {_USER} }}")["viewer"])

    def ticket(self, key: str) -> Ticket:
        issue = self._query(
            """query($id: String!) { issue(id: $id) {
                id identifier url title description team { key name } project { name }
                labels(first: 100) { nodes { name } } externalUserCreator { id } syncedWith { service }
            } }""",
            id=key,
        )["issue"]
        project = [issue["project"]["name"]] if issue.get("project") else []
        return Ticket(
            key=issue["identifier"],
            id=issue["id"],
            path=issue["id"],
            url=issue["url"],
            title=issue["title"],
            description=issue.get("description") or "",
            traits={
                "project": [issue["team"]["key"], issue["team"]["name"], *project],
                "label": [label["name"] for label in issue["labels"]["nodes"]],
            },
            # It came from, or is copied to, a place whose readers are not known.
            outsiders_read=bool(issue.get("externalUserCreator") or issue.get("syncedWith")),
        )

    def comments(self, ticket: Ticket) -> Iterator[Comment]:
        return map(_comment, self._issue_nodes(ticket.id, "comments", _COMMENT))

    def standing(self, person: Person, ticket: Ticket) -> tuple[list[str], bool]:
        user = self._query("query($id: String!) { user(id: $id) { email active guest app } }", id=person.id)["user"]
        if user["app"]:
            raise Ignored(f"{person.name} is a bot.")
        return [user["email"]], user["active"] and not user["guest"]

    def create_comment(self, ticket: Ticket, body: str) -> str:
        mutation = "mutation($input: CommentCreateInput!) { commentCreate(input: $input) { comment { id } } }"
        return str(self._query(mutation, input={"issueId": ticket.id, "body": body})["commentCreate"]["comment"]["id"])

    def edit_comment(self, ticket: Ticket, comment_id: str, body: str) -> None:
        self._query(
            "mutation($id: String!, $input: CommentUpdateInput!) { commentUpdate(id: $id, input: $input) { success } }",
            id=comment_id,
            input={"body": body},
        )

    def recent(self, project: str | None, since: datetime) -> Iterator[Trigger]:
        """One pass covers the workspace: the flow checks each ticket's project."""
        after, label = {"gte": since.isoformat()}, {"name": {"eqIgnoreCase": self.connection.label}}
        fields = (
            f"id identifier createdAt creator {_USER} botActor {{ name }} labels(first: 50) {{ nodes {{ id name }} }}"
        )
        for issue in self._found("issues", "IssueFilter", fields, updatedAt=after, labels={"some": label}):
            ours = {label["id"] for label in issue["labels"]["nodes"] if self._has_label([label["name"]])}
            history = self._issue_nodes(
                issue["id"], "history", f"createdAt addedLabelIds actor {_USER} botActor {{ name }}"
            )
            changes = [change for change in history if ours.intersection(change["addedLabelIds"] or [])]
            for change in changes or [{**issue, "actor": issue["creator"]}]:
                person = _person(None if change.get("botActor") else change["actor"])
                yield Trigger(ticket=issue["identifier"], person=person, at=moment(change["createdAt"]))
        wanted = {"createdAt": after, "body": {"containsIgnoreCase": "/plan"}}
        for comment in self._found("comments", "CommentFilter", f"{_COMMENT} issue {{ identifier }}", **wanted):
            if comment["issue"]:
                yield Trigger.of(comment["issue"]["identifier"], _comment(comment))

    def _found(self, kind: str, filter_type: str, fields: str, **conditions: Json) -> Iterator[Json]:
        query = f"""query($filter: {filter_type}, $after: String) {{
            {kind}(filter: $filter, first: 50, after: $after) {{ nodes {{ {fields} }} {_MORE} }} }}"""
        return self._pages(query, [kind], filter=conditions)

    def _issue_nodes(self, issue_id: str, kind: str, fields: str) -> Iterator[Json]:
        query = f"""query($id: String!, $after: String) {{ issue(id: $id) {{
            {kind}(first: 100, after: $after) {{ nodes {{ {fields} }} {_MORE} }} }} }}"""
        return self._pages(query, ["issue", kind], id=issue_id)

    def _pages(self, query: str, place: list[str], **variables: Any) -> Iterator[Json]:
        while True:
            page = self._query(query, **variables)
            for name in place:
                page = page[name]
            yield from page["nodes"]
            if not page["pageInfo"]["hasNextPage"]:
                return
            variables["after"] = page["pageInfo"]["endCursor"]

    def _query(self, query: str, **variables: Any) -> Any:
        answer = self._send("POST", "", {"query": query, "variables": variables}).json()
        if errors := answer.get("errors"):
            said, code = errors[0].get("message", ""), errors[0].get("extensions", {}).get("code")
            statuses = {"AUTHENTICATION_ERROR": 401, "INTERNAL_SERVER_ERROR": 500, "INTERNAL_ERROR": 500}
            raise self._error("refused", said, 404 if "not found" in said.lower() else statuses.get(code, 400))
        return answer["data"]

    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}" if self._token.startswith("lin_oauth_") else self._token}

    def _is_rate_limit(self, response: httpx2.Response) -> bool:
        return response.status_code == 429 or ('"RATELIMITED"' in response.text and "errors" in response.json())


def _person(user: Json | None) -> Person:
    """Integrations, automations and people outside the workspace have none."""
    if not user:
        return Person(handle="nobody", is_bot=True)
    return Person(handle=user["id"], id=user["id"], display_name=user.get("name"), is_bot=bool(user.get("app")))


def _comment(comment: Json) -> Comment:
    user = comment.get("user") or (comment.get("userId") and {"id": comment["userId"]}) or None
    author = _person(user)
    author.is_bot |= bool(comment.get("botActor"))
    return Comment(id=comment["id"], author=author, body=comment["body"], created_at=moment(comment["createdAt"]))
