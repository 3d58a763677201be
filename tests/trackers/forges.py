"""Stand-ins for GitHub and GitLab, with the project acme/shop."""

from datetime import UTC, datetime
from uuid import uuid4

import jwt
from standardwebhooks import Webhook

from tests.trackers.standin import SERVICE, TOKEN, USERS, Refusal, StandIn, route


def since(query, name):
    return datetime.fromisoformat(query.get(name, "2000-01-01T00:00:00Z"))


class GitHub(StandIn):
    kind, longest, logs_first_labels = "github", 65_536, True
    app_key = None
    options = {"projects": ["acme/shop"]}

    def key(self, issue):
        return f"acme/shop#{issue.number}"

    def page_of(self, issue):
        return f"{self.url}/acme/shop/issues/{issue.number}"

    def signed(self, secret, body):
        return {"X-Hub-Signature-256": f"sha256={self.hmac(secret, body)}", "X-GitHub-Delivery": str(uuid4())}

    def authenticate(self, headers, path):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        if path.startswith("/app"):
            claims = jwt.decode(token, jwt.Key.load(self.app_key.public_key(), "RS256"), ["RS256"], issuer="77")
            assert claims["exp"] - claims["iat"] <= 600
        elif token != ("installation-token" if self.app_key else TOKEN) or "User-Agent" not in headers:
            raise Refusal(401, {"message": "Bad credentials"})

    def rate_limit(self):
        return Refusal(403, {"message": "You have exceeded a secondary rate limit."}, {"Retry-After": "120"})

    def too_long(self):
        return Refusal(422)

    def _user(self, user):
        if self.app_key and user == SERVICE:
            return {"id": 99, "login": "planyard[bot]", "type": "Bot"}
        return {"id": user.id, "login": user.name, "type": "Bot" if user.is_bot else "User"}

    def _issue(self, issue):
        return {
            "id": 9000 + issue.number,
            "number": issue.number,
            "html_url": self.page_of(issue),
            "title": issue.title,
            "body": issue.body,
            "labels": [{"name": name} for name in issue.labels],
            "comments": len(issue.notes),
            "created_at": issue.at.isoformat(),
            "updated_at": issue.updated.isoformat(),
        }

    def _note(self, note):
        return {"id": note.id, "user": self._user(note.by), "body": note.body, "created_at": note.at.isoformat()}

    def _event(self, name, action, issue, by, **more):
        payload = {"action": action, "issue": self._issue(issue), "repository": self.repository({}), **more}
        return {"X-GitHub-Event": name}, {**payload, "sender": self._user(by), "installation": {"id": 5}}

    def opened_event(self, issue):
        return self._event("issues", "opened", issue, issue.by)

    def labelled_event(self, issue, before, by):
        return self._event("issues", "labeled", issue, by, label={"name": issue.labels[-1]})

    def comment_event(self, issue, note):
        return self._event("issue_comment", "created", issue, note.by, comment=self._note(note))

    @route("GET", "/user")
    def own_user(self, _):
        return self._user(SERVICE)

    @route("GET", "/app")
    def app(self, _):
        return {"slug": "planyard"}

    @route("GET", "/app/installations")
    def installations(self, _):
        return [{"id": 5, "account": {"login": "acme"}}]

    @route("POST", "/app/installations/5/access_tokens")
    def access_token(self, body):
        assert "contents" not in body["permissions"]
        return 201, {}, {"token": "installation-token"}

    @route("GET", "/repos/acme/shop")
    def repository(self, _):
        return {"full_name": "acme/shop", "private": not self.is_public, "html_url": f"{self.url}/acme/shop"}

    @route("GET", r"/repos/acme/shop/collaborators/([^/]+)/permission")
    def permission(self, _, name):
        return {"permission": "write" if any(user.writes and user.name == name for user in USERS) else "read"}

    @route("GET", "/repos/acme/shop/issues")
    def list_issues(self, query):
        recent = [self._issue(issue) for issue in self.issues.values() if issue.updated >= since(query, "since")]
        return self.linked_page([{"number": 999, "pull_request": {}}, *recent], query)

    @route("GET", r"/repos/acme/shop/issues/(\d+)")
    def show_issue(self, _, number):
        return self._issue(self.issue(number))

    @route("GET", r"/repos/acme/shop/issues/(\d+)/events")
    def events(self, query, number):
        events = [
            {"event": "labeled", "label": {"name": name}, "actor": self._user(by), "created_at": at.isoformat()}
            for name, by, at in self.issue(number).labellings
        ]
        return self.linked_page([{"event": "subscribed"}, *events], query)

    @route("GET", r"/repos/acme/shop/issues/(\d+)/comments")
    def list_notes(self, query, number):
        notes = [self._note(note) for note in self.issue(number).notes if note.at >= since(query, "since")]
        return self.linked_page(notes, query)

    @route("POST", r"/repos/acme/shop/issues/(\d+)/comments")
    def create(self, body, number):
        return 201, {}, self._note(self.write(body["body"], self.issue(number)))

    @route("PATCH", r"/repos/acme/shop/issues/comments/(\d+)")
    def edit(self, body, note_id):
        return self._note(self.write(body["body"], note_id=note_id))


PROJECT = "/api/v4/projects/(?:7|acme%2Fshop)"


class GitLab(StandIn):
    kind, longest, logs_first_labels = "gitlab", 1_000_000, True
    options = {"projects": ["acme/shop"]}
    members = (1, 2, 3, 4)

    def key(self, issue):
        return f"acme/shop#{issue.number}"

    def page_of(self, issue):
        return f"{self.url}/acme/shop/-/issues/{issue.number}"

    def signed(self, secret, body, at=None):
        at, message_id = at or datetime.now(UTC), str(uuid4())
        signature = Webhook(secret).sign(message_id, at, body)
        return {"webhook-id": message_id, "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}

    def authenticate(self, headers, path):
        if headers.get("PRIVATE-TOKEN") != TOKEN:
            raise Refusal(401)

    def write(self, text, *arguments, **options):
        assert not [line for line in text.replace("\r", "").split("\n") if line.startswith("/")], "a quick action"
        return super().write(text, *arguments, **options)

    def _user(self, user):
        return {"id": user.id, "username": user.name}

    def _issue(self, issue):
        return {
            "id": 9000 + issue.number,
            "iid": issue.number,
            "web_url": self.page_of(issue),
            "title": issue.title,
            "description": issue.body,
            "labels": issue.labels,
            "user_notes_count": len(issue.notes),
            "service_desk_reply_to": "customer@example.com" if self.is_service_desk else None,
        }

    def _note(self, note):
        return {
            "id": note.id,
            "author": self._user(note.by),
            "body": note.body,
            "system": False,
            "internal": note.is_restricted,
            "created_at": note.at.isoformat(),
        }

    def _event(self, kind, by, about, **more):
        return {}, {
            "object_kind": kind,
            "user": self._user(by),
            "project": self.project({}),
            "object_attributes": about,
            **more,
        }

    def _about(self, issue, action):
        times = {"created_at": f"{issue.at:%F %T} UTC", "updated_at": f"{issue.updated:%F %T} UTC"}
        labels = [{"title": name} for name in issue.labels]
        return {"iid": issue.number, "author_id": issue.by.id, "action": action, "labels": labels, **times}

    def opened_event(self, issue):
        return self._event("issue", issue.by, self._about(issue, "open"), changes={})

    def labelled_event(self, issue, before, by):
        about = self._about(issue, "update")
        change = {"previous": [{"title": name} for name in before], "current": about["labels"]}
        return self._event("issue", by, about, changes={"labels": change})

    def comment_event(self, issue, note):
        about = {"id": note.id, "note": note.body, "noteable_type": "Issue", "author_id": note.by.id}
        kind = "confidential_note" if note.is_restricted else "note"
        about["created_at"] = f"{note.at:%F %T} UTC"
        return self._event("note", note.by, about, issue={"iid": issue.number}, event_type=kind)

    @route("GET", "/api/v4/user")
    def own_user(self, _):
        return self._user(SERVICE)

    @route("GET", "/api/v4/users")
    def find_users(self, query):
        return [self._user(user) for user in USERS if user.name == query["username"]]

    @route("GET", r"/api/v4/users/(\d+)")
    def show_user(self, _, user_id):
        return {"bot": USERS[int(user_id) - 1].is_bot}

    @route("GET", PROJECT)
    def project(self, _):
        return {
            "id": 7,
            "path_with_namespace": "acme/shop",
            "web_url": f"{self.url}/acme/shop",
            "visibility": "public" if self.is_public else "private",
            "repository_access_level": "enabled",
        }

    @route("GET", PROJECT + r"/members/all/(\d+)")
    def member(self, _, user_id):
        if int(user_id) not in self.members:
            raise Refusal(404)
        return {"state": "active", "access_level": 30 if USERS[int(user_id) - 1].writes else 20}

    @route("GET", PROJECT + "/issues")
    def list_issues(self, query):
        recent = [issue for issue in self.issues.values() if issue.updated >= since(query, "updated_after")]
        return self.linked_page([self._issue(issue) for issue in recent], query)

    @route("GET", PROJECT + r"/issues/(\d+)")
    def show_issue(self, _, number):
        return self._issue(self.issue(number))

    @route("GET", PROJECT + r"/issues/(\d+)/resource_label_events")
    def events(self, query, number):
        events = [
            {"action": "add", "label": {"name": name}, "user": self._user(by), "created_at": at.isoformat()}
            for name, by, at in self.issue(number).labellings
        ]
        return self.linked_page([{"action": "add", "label": None}, *events], query)

    @route("GET", PROJECT + r"/issues/(\d+)/notes")
    def list_notes(self, query, number):
        return self.linked_page([{"system": True}, *map(self._note, self.issue(number).notes)], query)

    @route("POST", PROJECT + r"/issues/(\d+)/notes")
    def create(self, body, number):
        return 201, {}, self._note(self.write(body["body"], self.issue(number), is_restricted=body.get("internal")))

    @route("PUT", PROJECT + r"/issues/\d+/notes/(\d+)")
    def edit(self, body, note_id):
        return self._note(self.write(body["body"], note_id=note_id))
