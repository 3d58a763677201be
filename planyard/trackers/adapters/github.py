"""GitHub and GitHub Enterprise Server, with a token or as an App."""

import threading
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote, urlsplit

import httpx2
from cachetools import TTLCache, cached

from models.fields import Json
from planyard.errors import Invalid
from planyard.repos.login import app_proof
from planyard.trackers.adapters.base import Headers, Tracker, forge_address
from planyard.trackers.facts import Comment, Ignored, Person, Ticket, Trigger, moment


class GitHub(Tracker):
    title = "GitHub"
    default_api_url = "https://api.github.com"
    longest_comment = 65_536
    # Inside both 80 a minute and 500 an hour.
    burst, seconds_per_write = 60, 8.2
    is_forge = True

    @classmethod
    def api_url_from(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.hostname == "github.com":
            return "https://api.github.com"
        is_site = parts.scheme == "https" and not parts.path and not parts.netloc.startswith("api.")
        return f"{url}/api/v3" if is_site else url

    def verify(self, headers: Headers, body: bytes) -> None:
        self._verify_hmac(headers, "X-Hub-Signature-256", "sha256=", body)

    def parse(self, headers: Headers, payload: Json) -> Trigger:
        event, action, issue = headers.get("X-GitHub-Event"), payload.get("action"), payload.get("issue")
        if event not in ("issues", "issue_comment") or not issue:
            raise Ignored(f"A {event} event is not about an issue.")
        if "pull_request" in issue:
            raise Ignored("It is about a pull request.")
        if not self._is_our_installation(payload):
            raise Ignored("It comes from another installation of the App.")
        key = _key(payload["repository"]["full_name"], issue)
        if event == "issue_comment":
            if action != "created":
                raise Ignored(f"A comment was {action}, and only new ones count.")
            return Trigger.of(key, _comment({**payload["comment"], "user": payload["sender"]}))
        added = [payload["label"]] if action == "labeled" else issue.get("labels", []) if action == "opened" else []
        if not self._has_label(label["name"] for label in added):
            raise Ignored(f"The issue was {action}, but did not gain the label '{self.connection.label}'.")
        at = issue["created_at" if action == "opened" else "updated_at"]
        return Trigger(ticket=key, person=_person(payload["sender"]), at=moment(at))

    def project_in(self, payload: Json) -> str | None:
        return payload.get("repository", {}).get("full_name") if self._is_our_installation(payload) else None

    def _is_our_installation(self, payload: Json) -> bool:
        """Anyone can install a public App, and its webhooks all have the same secret."""
        ours = self.connection.installation_id
        return not ours or str(payload.get("installation", {}).get("id", ours)) == ours

    @property
    def site(self) -> str:
        return self.connection.api_url.removesuffix("/api/v3").replace("://api.", "://")

    def address(self, key_or_url: str) -> str | None:
        return forge_address(key_or_url, self.site)

    def identify(self) -> Person:
        if not self.connection.app_id:
            return _person(self._get("/user"))
        if not self.connection.installation_id:
            found = self._send("GET", "/app/installations", headers=self._as_app()).json()
            if len(found) != 1:
                listed = ", ".join(f"{item['id']} ({item['account']['login']})" for item in found) or "none"
                raise Invalid(f"installation_id: name one of the App's installations. It has {listed}.")
            self.connection.installation_id = str(found[0]["id"])
        self._authorization()
        return Person(handle=self._send("GET", "/app", headers=self._as_app()).json()["slug"] + "[bot]", is_bot=True)

    def ticket(self, key: str) -> Ticket:
        project, _, number = key.partition("#")
        repo, issue = self._get(f"/repos/{project}"), self._get(f"/repos/{project}/issues/{number}")
        name = repo["full_name"]
        return Ticket(
            key=_key(name, issue),
            id=str(issue["id"]),
            path=f"/repos/{name}/issues/{number}",
            url=issue["html_url"],
            title=issue["title"],
            description=issue.get("body") or "",
            traits={"project": [name], "repo": [name], "label": [label["name"] for label in issue["labels"]]},
            outsiders_read=not repo["private"] or repo.get("visibility") == "internal",
            open_code=repo.get("html_url"),
        )

    def comments(self, ticket: Ticket) -> Iterator[Comment]:
        return map(_comment, self._linked_pages(f"{ticket.path}/comments"))

    def standing(self, person: Person, ticket: Ticket) -> tuple[list[str], bool]:
        repo = ticket.path.rpartition("/issues/")[0]
        found = self._get_if_shown(f"{repo}/collaborators/{quote(person.handle, safe='')}/permission") or {}
        return [], found.get("permission") in ("admin", "write")

    def create_comment(self, ticket: Ticket, body: str) -> str:
        return str(self._send("POST", f"{ticket.path}/comments", {"body": body}).json()["id"])

    def edit_comment(self, ticket: Ticket, comment_id: str, body: str) -> None:
        self._send("PATCH", f"{ticket.path.rpartition('/')[0]}/comments/{comment_id}", {"body": body})

    def recent(self, project: str | None, since: datetime) -> Iterator[Trigger]:
        stamp = since.strftime("%Y-%m-%dT%H:%M:%SZ")
        for issue in self._linked_pages(f"/repos/{project}/issues", since=stamp, state="all"):
            if "pull_request" in issue:
                continue
            key, path = _key(project or "", issue), f"/repos/{project}/issues/{issue['number']}"
            if self._has_label(label["name"] for label in issue["labels"]):
                for event in self._linked_pages(f"{path}/events"):
                    if event["event"] == "labeled" and self._has_label([event["label"]["name"]]):
                        yield Trigger(ticket=key, person=_person(event["actor"]), at=moment(event["created_at"]))
            if issue["comments"]:
                for comment in self._linked_pages(f"{path}/comments", since=stamp):
                    yield Trigger.of(key, _comment(comment))

    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._installation_token() if self.connection.app_id else self._token}"}

    def _as_app(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {app_proof(self.connection.app_id or '', self._token)}"}

    def _identity(self) -> tuple[str | None, ...]:
        connection = self.connection
        return connection.api_url, connection.app_id, connection.installation_id, connection.encrypted_token

    # Such a token lasts an hour.
    @cached(TTLCache(1000, 45 * 60), key=_identity, lock=threading.Lock())
    def _installation_token(self) -> str:
        path = f"/app/installations/{self.connection.installation_id}/access_tokens"
        narrowed = {"permissions": {"issues": "write", "metadata": "read"}}
        return str(self._send("POST", path, narrowed, headers=self._as_app()).json()["token"])

    def _is_rate_limit(self, response: httpx2.Response) -> bool:
        headers = response.headers
        says_so = "retry-after" in headers or headers.get("x-ratelimit-remaining") == "0"
        return response.status_code == 429 or (
            response.status_code == 403 and (says_so or "rate limit" in response.text)
        )


def _key(project: str, issue: Json) -> str:
    return f"{project}#{issue['number']}"


def _person(user: Json | None) -> Person:
    """A deleted account is null."""
    if not user:
        return Person(handle="ghost")
    return Person(handle=user["login"], id=str(user["id"]), is_bot=user.get("type") == "Bot")


def _comment(comment: Json) -> Comment:
    return Comment(
        id=str(comment["id"]),
        author=_person(comment["user"]),
        body=comment.get("body") or "",
        created_at=moment(comment["created_at"]),
    )
