"""What differs between trackers."""

from models.tables import Connection
from models.trackers import TrackerKind
from planyard.settings import Settings
from planyard.trackers.adapters.base import Tracker
from planyard.trackers.adapters.github import GitHub
from planyard.trackers.adapters.gitlab import GitLab
from planyard.trackers.adapters.jira import Jira
from planyard.trackers.adapters.linear import Linear

TRACKERS: dict[TrackerKind, type[Tracker]] = {"github": GitHub, "gitlab": GitLab, "jira": Jira, "linear": Linear}


def tracker_for(connection: Connection, settings: Settings) -> Tracker:
    return TRACKERS[connection.kind](connection, settings)
