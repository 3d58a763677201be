import pygit2
import pytest

from planyard.repos.tools import Workspace
from planyard.repos.tree import Tree
from tests.harness import git, make_repo


def workspace_of(folder, files, **scope):
    make_repo(folder, files)
    return Workspace(Tree(pygit2.Repository(folder), git(folder, "rev-parse", "HEAD"), **scope))


@pytest.fixture
def tools(tmp_path):
    """Makes a repository, and gives a function that runs a tool on it."""

    def make(files, **scope):
        workspace = workspace_of(tmp_path / "repo", files, **scope)
        return lambda name, **arguments: workspace.run_tool(name, arguments)

    return make
