"""A run's plans, and whether the repository has moved on from one."""

from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.insight import Staleness
from models.plan import Plan
from models.runs import PlanDocument
from models.tables import Repo, Run, StoredPlan
from planyard.access.actors import Actor
from planyard.errors import NotFound
from planyard.repos.anchors import compare, is_stale
from planyard.repos.registry import visible_repos
from planyard.runs.views import find_run
from planyard.runtime import Runtime
from planyard.settings import Settings


def plan_documents(session: Session, settings: Settings, actor: Actor, run_id: UUID) -> list[PlanDocument]:
    """Oldest first."""
    actor.require("read_content")
    run = find_run(session, actor, run_id)
    repo, feedback, documents = session.get_one(Repo, run.repo_id), list[str](), []
    for stored in session.scalars(select(StoredPlan).where(StoredPlan.run_id == run.id).order_by(StoredPlan.version)):
        if stored.feedback and stored.feedback not in feedback[-1:]:
            feedback.append(stored.feedback)
        documents.append(document_of(run, repo.name, stored, feedback, settings))
    return documents


def document_of(run: Run, repo: str, stored: StoredPlan, feedback: list[str], settings: Settings) -> PlanDocument:
    return PlanDocument.model_validate(
        {
            **{name: getattr(run, name) for name in ("title", "request", "commit", "snapshot", "files_url")},
            **{name: getattr(stored, name) for name in ("run_id", "version", "faults", "excerpts", "created_at")},
            "plan": stored.document,
            "feedback": feedback,
            "repo": repo,
            "simulated": settings.simulate,
        }
    )


def plan_document(
    session: Session, settings: Settings, actor: Actor, run_id: UUID, version: int | None
) -> PlanDocument:
    documents = plan_documents(session, settings, actor, run_id)
    return documents[_version(find_run(session, actor, run_id), version) - 1]


def staleness(runtime: Runtime, actor: Actor, run_id: UUID, version: int | None, ref: str | None) -> Staleness:
    """Fetches, so it holds no transaction meanwhile."""
    with runtime.transaction() as session:
        run = find_run(session, actor, run_id)
        repo = session.scalar(visible_repos(actor).where(Repo.id == run.repo_id))
        if repo is None:
            raise NotFound("This run's repository was removed, or is no longer yours to use.")
        stored = session.get_one(StoredPlan, (run.id, _version(run, version)))
        anchors = stored.anchors
    tree = runtime.mirrors.current_tree(repo, ref or run.ref)
    files, evidence = compare(Plan.model_validate(stored.document), anchors, tree)
    return Staleness(
        stale=is_stale(files, evidence),
        version=stored.version,
        planned_commit=run.commit or "",
        current_commit=tree.commit,
        files=files,
        evidence=evidence,
    )


def _version(run: Run, wanted: int | None) -> int:
    if run.plan_version is None:
        raise NotFound(f"This run has no plan: it is {run.status}.")
    if wanted and wanted > run.plan_version:
        raise NotFound(f"There is no version {wanted}: the latest is {run.plan_version}.")
    return wanted or run.plan_version
