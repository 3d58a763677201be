"""GitLab, hosted or self-managed."""

import re
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from models.fields import Json
from planyard.errors import Unauthenticated
from planyard.outbox.http import RemoteError
from planyard.trackers.adapters.base import Headers, Tracker, forge_address
from planyard.trackers.facts import Comment, Ignored, Person, Ticket, Trigger, moment

_DEVELOPER = 30
# Payloads do not flag bots, but GitLab names them.
_BOT = re.compile(r"(project|group)_\d+_bot.*|service_account_.*|(support|alert|automation)[-_]bot.*")


class GitLab(Tracker):
    title = "GitLab"
    default_api_url = "https://gitlab.com/api/v4"
    longest_comment = 1_000_000
    # Inside 60 a minute.
    burst, seconds_per_write = 29, 2
    is_forge = True

    @classmethod
    def api_url_from(cls, url: str) -> str:
        return url.removesuffix("/api/v4") + "/api/v4"

    def verify(self, headers: Headers, body: bytes) -> None:
        if "webhook-signature" not in headers:
            return self._verify_header(headers, "X-Gitlab-Token", self._secret)
        try:
            Webhook(self._secret).verify(body, dict(headers), json_parse=False)
        except (WebhookVerificationError, ValueError) as error:
            raise Unauthenticated(f"webhook-signature was refused: {error}.") from None
        return None

    def parse(self, headers: Headers, payload: Json) -> Trigger:
        kind, about = payload.get("object_kind"), payload.get("object_attributes", {})
        if kind == "note":
            if about["noteable_type"] != "Issue" or about.get("system"):
                raise Ignored("It is not a person's comment on an issue.")
            if about.get("action", "create") != "create":
                raise Ignored("A comment was edited, and only new ones count.")
            note = {**about, "body": about["note"], "author": {"id": about["author_id"], **payload["user"]}}
            note["confidential"] = payload.get("event_type") == "confidential_note"
            return Trigger.of(_key(payload["project"]["path_with_namespace"], payload["issue"]), _comment(note))
        if kind not in ("issue", "work_item"):
            raise Ignored(f"A {kind} event is not about an issue.")
        change = payload.get("changes", {}).get("labels", {})
        before, after, user = change.get("previous") or [], change.get("current") or [], payload["user"]
        if is_new := about.get("action") == "open":
            before, after = [], about.get("labels") or payload.get("labels") or after
            user = {"id": about["author_id"], **user}
        if not self._has_label({label["title"] for label in after} - {label["title"] for label in before}):
            raise Ignored(f"The issue did not gain the label '{self.connection.label}'.")
        at = moment(about["created_at" if is_new else "updated_at"])
        return Trigger(ticket=_key(payload["project"]["path_with_namespace"], about), person=_person(user), at=at)

    def project_in(self, payload: Json) -> str | None:
        project: str | None = payload.get("project", {}).get("path_with_namespace")
        return project

    @property
    def site(self) -> str:
        return self.connection.api_url.removesuffix("/api/v4")

    def address(self, key_or_url: str) -> str | None:
        return forge_address(key_or_url, self.site)

    def identify(self) -> Person:
        return _person(self._get("/user"))

    def ticket(self, key: str) -> Ticket:
        name, _, number = key.partition("#")
        project = self._get(f"/projects/{quote(name, safe='')}")
        name, path = project["path_with_namespace"], f"/projects/{project['id']}/issues/{number}"
        issue = self._get(path)
        # Comments are emailed to whoever wrote in.
        is_service_desk = bool(issue.get("service_desk_reply_to"))
        shows_code = not is_service_desk and project.get("repository_access_level") in ("enabled", "public")
        return Ticket(
            key=_key(name, issue),
            id=str(issue["id"]),
            path=path,
            url=issue["web_url"],
            title=issue["title"],
            description=issue.get("description") or "",
            traits={"project": [name], "repo": [name], "label": issue["labels"]},
            outsiders_read=project.get("visibility") != "private" or is_service_desk,
            is_service_desk=is_service_desk,
            open_code=project["web_url"] if shows_code else None,
        )

    def comments(self, ticket: Ticket) -> Iterator[Comment]:
        return self._notes(ticket.path)

    def _notes(self, path: str) -> Iterator[Comment]:
        return (_comment(note) for note in self._linked_pages(f"{path}/notes", sort="asc") if not note.get("system"))

    def standing(self, person: Person, ticket: Ticket) -> tuple[list[str], bool]:
        # Older servers leave the id out of payloads.
        user_id = person.id or next((user["id"] for user in self._get("/users", username=person.handle)), 0)
        if (self._get_if_shown(f"/users/{user_id}") or {}).get("bot"):
            raise Ignored(f"{person.name} is a bot.")
        return [], self._access_level(ticket.path.rpartition("/issues/")[0], user_id) >= _DEVELOPER

    def _access_level(self, project_path: str, user_id: object) -> int:
        member = self._get_if_shown(f"{project_path}/members/all/{user_id}") or {}
        return int(member.get("access_level", 0)) if member.get("state", "active") == "active" else 0

    def create_comment(self, ticket: Ticket, body: str) -> str:
        internal = {"internal": True} if ticket.is_service_desk else {}
        return str(self._send("POST", f"{ticket.path}/notes", {"body": body, **internal}).json()["id"])

    def edit_comment(self, ticket: Ticket, comment_id: str, body: str) -> None:
        self._send("PUT", f"{ticket.path}/notes/{comment_id}", {"body": body})

    def recent(self, project: str | None, since: datetime) -> Iterator[Trigger]:
        path = f"/projects/{quote(project or '', safe='')}"
        issues = list(self._linked_pages(f"{path}/issues", updated_after=since.isoformat(), scope="all"))
        # Any token can read a public project, whose members are strangers to this installation.
        if issues and not self._access_level(path, self.account.id):
            raise RemoteError(f"{self.account.name} is not a member of {project}.", 403)
        for issue in issues:
            key, issue_path = _key(project or "", issue), f"{path}/issues/{issue['iid']}"
            if self._has_label(issue["labels"]):
                for event in self._linked_pages(f"{issue_path}/resource_label_events"):
                    if event["action"] == "add" and event["label"] and self._has_label([event["label"]["name"]]):
                        yield Trigger(ticket=key, person=_person(event["user"]), at=moment(event["created_at"]))
            if issue.get("user_notes_count", 1):
                yield from (Trigger.of(key, comment) for comment in self._notes(issue_path))

    def _authorization(self) -> dict[str, str]:
        return {"PRIVATE-TOKEN": self._token}


def _key(project: str, issue: Json) -> str:
    return f"{project}#{issue['iid']}"


def _person(user: Json | None) -> Person:
    user = user or {"username": "ghost"}
    name = user["username"]
    is_bot = bool(user.get("bot") or _BOT.fullmatch(name))
    return Person(handle=name, id=str(user["id"]) if "id" in user else None, is_bot=is_bot)


def _comment(note: Json) -> Comment:
    return Comment(
        id=str(note["id"]),
        author=_person(note["author"]),
        body=note["body"] or "",
        created_at=moment(note["created_at"]),
        is_restricted=bool(note.get("internal") or note.get("confidential")),
    )
