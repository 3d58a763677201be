"""Stand-ins for Jira Cloud, Jira Data Center and Linear, with the project SHOP."""

import base64
import re
import time
from datetime import UTC, datetime, timedelta

from tests.trackers.standin import PAGE, SERVICE, TOKEN, USERS, Refusal, StandIn, route

ISSUE = r"/rest/api/2/issue/(?:SHOP-|900)(\d+)"


class JiraCloud(StandIn):
    kind, longest, logs_first_labels = "jira", 32_767, False
    options = {"username": "planner@example.com"}
    authorization = "Basic " + base64.b64encode(f"planner@example.com:{TOKEN}".encode()).decode()
    user_field, edit_permission = "accountId", "EDIT_ISSUES"
    shows_permissions = True

    def key(self, issue):
        return f"SHOP-{issue.number}"

    def page_of(self, issue):
        return f"{self.url}/browse/{self.key(issue)}"

    def signed(self, secret, body):
        return {"X-Hub-Signature": f"sha256={self.hmac(secret, body)}"}

    def authenticate(self, headers, path):
        if "Authorization" not in headers and re.fullmatch(ISSUE, path):
            if not self.is_public:
                raise Refusal(404)
        elif headers.get("Authorization") != self.authorization:
            raise Refusal(401)

    def _user(self, user):
        kind = "app" if user.is_bot else "atlassian"
        return {"accountId": user.name, "displayName": user.name.title(), "accountType": kind}

    def _time(self, at):
        return at.strftime("%Y-%m-%dT%H:%M:%S.%f%z")

    def _note(self, note):
        visibility = {"visibility": {"type": "role", "value": "Administrators"}} if note.is_restricted else {}
        return {
            "id": str(note.id),
            "author": self._user(note.by),
            "body": note.body,
            "created": self._time(note.at),
            **visibility,
        }

    def _issue(self, issue):
        kind = "service_desk" if self.is_service_desk else "software"
        fields = {
            "summary": issue.title,
            "description": issue.body,
            "labels": issue.labels,
            "components": [{"name": "Checkout"}],
            "project": {"key": "SHOP", "name": "The shop", "projectTypeKey": kind},
            "created": self._time(issue.at),
            "creator": self._user(issue.by),
            "comment": self._page("comments", [self._note(note) for note in issue.notes], {}),
        }
        return {"id": f"900{issue.number}", "key": self.key(issue), "fields": fields}

    def _changes(self, issue):
        return [
            {"author": self._user(by), "created": self._time(at), "items": [{"field": "labels", "toString": name}]}
            for name, by, at in issue.labellings
        ]

    def _page(self, name, items, query):
        start = int(query.get("startAt", 0))
        return {name: items[start : start + PAGE], "startAt": start, "maxResults": PAGE, "total": len(items)}

    def _event(self, name, **more):
        return {}, {"webhookEvent": name, "timestamp": self.now().timestamp() * 1000, **more}

    def _matching(self, query):
        minutes = re.fullmatch(r'updated >= -(\d+)m( AND project = "SHOP")? ORDER BY created', query["jql"])[1]
        since = datetime.now(UTC) - timedelta(minutes=int(minutes))
        return [self._issue(issue) for issue in self.issues.values() if issue.updated >= since]

    def opened_event(self, issue):
        return self._event("jira:issue_created", issue=self._issue(issue), user=self._user(issue.by))

    def labelled_event(self, issue, before, by):
        item = {"field": "labels", "fromString": " ".join(before) or None, "toString": " ".join(issue.labels)}
        return self._event(
            "jira:issue_updated", issue=self._issue(issue), user=self._user(by), changelog={"items": [item]}
        )

    def comment_event(self, issue, note):
        return self._event("comment_created", issue={"key": self.key(issue)}, comment=self._note(note))

    @route("GET", "/rest/api/2/myself")
    def own_user(self, _):
        return self._user(SERVICE)

    @route("GET", "/rest/api/2/user")
    def show_user(self, query):
        return {"groups": {"items": [{"name": f"{query[self.user_field]}s"}]}}

    @route("GET", "/rest/api/2/user/permission/search")
    def editors(self, query):
        if not self.shows_permissions:
            raise Refusal(403)
        assert query["permissions"] == self.edit_permission
        return [self._user(user) for user in USERS if user.writes and user.name.startswith(query[self.user_field])]

    @route("GET", "/rest/api/2/search")
    def search(self, query):
        raise Refusal(410)

    @route("GET", "/rest/api/2/search/jql")
    def search_by_token(self, query):
        start, issues = int(query.get("nextPageToken", 0)), self._matching(query)
        more = {"nextPageToken": str(start + PAGE)} if len(issues) > start + PAGE else {}
        return {"issues": issues[start : start + PAGE], **more}

    @route("GET", ISSUE)
    def show_issue(self, _, number):
        return {**self._issue(self.issue(number)), "changelog": {"histories": self._changes(self.issue(number))}}

    @route("GET", ISSUE + "/changelog")
    def changelog(self, query, number):
        return self._page("values", self._changes(self.issue(number)), query)

    @route("GET", ISSUE + "/comment")
    def list_notes(self, query, number):
        return self._page("comments", [self._note(note) for note in self.issue(number).notes], query)

    @route("POST", ISSUE + "/comment")
    def create(self, body, number):
        is_internal = body.get("properties") == [{"key": "sd.public.comment", "value": {"internal": True}}]
        return 201, {}, self._note(self.write(body["body"], self.issue(number), is_restricted=is_internal))

    @route("PUT", ISSUE + r"/comment/(\d+)")
    def edit(self, body, _number, note_id):
        return self._note(self.write(body["body"], note_id=note_id))


class JiraDataCenter(JiraCloud):
    options, authorization = {"projects": ["SHOP"]}, f"Bearer {TOKEN}"
    user_field, edit_permission = "username", "EDIT_ISSUE"
    search_by_token = changelog = None

    def _user(self, user):
        """It has no flag for bots, and its automations act as nobody."""
        return None if user.is_bot else {"name": user.name, "key": f"JIRAUSER{user.id}", "displayName": user.name}

    def comment_event(self, issue, note):
        address = f"{self.url}/rest/api/2/issue/900{issue.number}/comment/{note.id}"
        return self._event("comment_created", comment={**self._note(note), "self": address})

    @route("GET", "/rest/api/2/search")
    def search(self, query):
        return self._page("issues", self._matching(query), query)


class Linear(StandIn):
    kind, longest, logs_first_labels = "linear", 50_000, False
    options = {}

    def key(self, issue):
        return f"SHOP-{issue.number}"

    def page_of(self, issue):
        return f"https://linear.app/acme/issue/{self.key(issue)}/a-title"

    def signed(self, secret, body):
        return {"Linear-Signature": self.hmac(secret, body)}

    def authenticate(self, headers, path):
        if headers.get("Authorization") != TOKEN:
            raise self._errors(401, "Authentication required", "AUTHENTICATION_ERROR")

    def _errors(self, status, message, code, headers=None):
        return Refusal(status, {"errors": [{"message": message, "extensions": {"code": code}}]}, headers)

    def rate_limit(self):
        reset = {"X-RateLimit-Requests-Reset": str(int((time.time() + 120) * 1000))}
        return self._errors(400, "Rate limit exceeded", "RATELIMITED", reset)

    def too_long(self):
        return self._errors(200, "Argument Validation Error", "INVALID_INPUT")

    def no_comment(self):
        return self._errors(200, "Entity not found: Comment", "INPUT_ERROR")

    def _user(self, user):
        return {"id": f"user-{user.id}", "name": user.name, "app": user.is_bot}

    def _labels(self, names):
        return [{"id": f"label-{name}", "name": name} for name in names]

    def _note(self, issue, note):
        return {
            "id": str(note.id),
            "body": note.body,
            "createdAt": note.at.isoformat(),
            "user": self._user(note.by),
            "botActor": None,
            "issue": {"identifier": self.key(issue)},
        }

    def _issue(self, issue):
        return {
            "id": f"issue-{issue.number}",
            "identifier": self.key(issue),
            "url": self.page_of(issue),
            "title": issue.title,
            "description": issue.body,
            "team": {"key": "SHOP", "name": "The shop"},
            "project": None,
            "labels": {"nodes": self._labels(issue.labels)},
            "createdAt": issue.at.isoformat(),
            "updatedAt": issue.updated.isoformat(),
            "creator": self._user(issue.by),
            "syncedWith": [{"service": "github"}] if self.is_public else None,
        }

    def _event(self, kind, action, by, data, **more):
        actor = {**self._user(by), "type": "OauthClient" if by.is_bot else "user"}
        stamp = time.time() * 1000
        return {}, {"type": kind, "action": action, "actor": actor, "data": data, "webhookTimestamp": stamp, **more}

    def _data(self, issue):
        labels = self._labels(issue.labels)
        return {**self._issue(issue), "labels": labels, "labelIds": [label["id"] for label in labels]}

    def opened_event(self, issue):
        return self._event("Issue", "create", issue.by, self._data(issue))

    def labelled_event(self, issue, before, by):
        earlier = {"labelIds": [label["id"] for label in self._labels(before)]}
        return self._event("Issue", "update", by, self._data(issue), updatedFrom=earlier)

    def comment_event(self, issue, note):
        return self._event(
            "Comment", "create", note.by, {**self._note(issue, note), "issueId": f"issue-{issue.number}"}
        )

    def _page(self, items, variables):
        end = int(variables.get("after", 0)) + PAGE
        return {"nodes": items[end - PAGE : end], "pageInfo": {"hasNextPage": len(items) > end, "endCursor": str(end)}}

    @route("POST", "/graphql")
    def graphql(self, body):
        field = re.search(r"\{\s*(\w+)", body["query"])[1]
        return {"data": {field: getattr(self, f"_get_{field}")(body["variables"], body["query"])}}

    def _get_viewer(self, *_):
        return self._user(SERVICE)

    def _get_user(self, variables, _):
        user = USERS[int(variables["id"].removeprefix("user-")) - 1]
        return {"email": f"{user.name}@example.com", "active": True, "guest": not user.writes, "app": user.is_bot}

    def _get_issue(self, variables, query):
        issue = self.issue(variables["id"].rpartition("-")[2])
        if "comments(" in query:
            return {"comments": self._page([self._note(issue, note) for note in issue.notes[::-1]], variables)}
        if "history(" in query:
            history = [
                {"createdAt": at.isoformat(), "addedLabelIds": [f"label-{name}"], "actor": self._user(by)}
                for name, by, at in issue.labellings
            ]
            return {"history": self._page([{"addedLabelIds": None}, *history], variables)}
        return self._issue(issue)

    def _get_issues(self, variables, _):
        since = datetime.fromisoformat(variables["filter"]["updatedAt"]["gte"])
        label = variables["filter"]["labels"]["some"]["name"]["eqIgnoreCase"]
        issues = [issue for issue in self.issues.values() if issue.updated >= since and label in issue.labels]
        return self._page([self._issue(issue) for issue in issues], variables)

    def _get_comments(self, variables, _):
        since = datetime.fromisoformat(variables["filter"]["createdAt"]["gte"])
        notes = [self._note(issue, note) for issue in self.issues.values() for note in issue.notes if note.at >= since]
        return self._page([note for note in notes if "/plan" in note["body"]], variables)

    def _get_commentCreate(self, variables, _):
        issue = self.issue(variables["input"]["issueId"].removeprefix("issue-"))
        return {"comment": {"id": str(self.write(variables["input"]["body"], issue).id)}}

    def _get_commentUpdate(self, variables, _):
        return {"success": bool(self.write(variables["input"]["body"], note_id=variables["id"]))}
