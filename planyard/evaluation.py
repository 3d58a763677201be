"""Judging profiles on a repository's own history: each commit's message is planned against its parent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, product
from statistics import fmean, median
from uuid import UUID, uuid4

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.batches import BatchOptions
from models.insight import Evaluation, NewEvaluation, VariantScore
from models.runs import NewRun
from models.tables import EvaluationCase, Run, StoredPlan
from planyard.access.actors import Actor
from planyard.batches.submit import store_batch
from planyard.batches.views import LATEST_PLAN, show_batch
from planyard.errors import Invalid, NotFound
from planyard.repos.registry import find_repo
from planyard.runs.submit import Intake
from planyard.runtime import Runtime
from planyard.settings import Settings
lazy from planyard.repos.history import past_changes  # loads numpy, which most routes do not need


def start_evaluation(runtime: Runtime, actor: Actor, new: NewEvaluation) -> UUID:
    actor.require("spend")
    with runtime.transaction() as session:
        repo = find_repo(session, actor, new.repo)
    tree = runtime.mirrors.current_tree(repo, new.ref or repo.default_ref or "HEAD")
    changes = list(islice(past_changes(tree), new.commits))
    if not changes:
        raise Invalid(f"'{repo.name}' has no recent commit that describes a change to 20 source files or fewer.")
    variants = list(product(dict.fromkeys(new.profiles), dict.fromkeys(new.efforts) or [None]))
    options, batch_id = BatchOptions(budget_usd=new.budget_usd), uuid4()
    with runtime.transaction() as session:
        intake, rows, cases = Intake(session, runtime, actor, options), [], []
        # Commit by commit, so that a budget that runs out still leaves like to compare with like.
        for change, (profile, effort) in product(changes, variants):
            run = NewRun(repo=repo.name, request=change.message, ref=change.parent, profile=profile, effort=effort)
            rows.append(intake.row(run))
            variant = f"{profile}/{effort}" if effort else profile
            cases.append(
                EvaluationCase(run_id=rows[-1]["id"], commit=change.commit, variant=variant, files=change.files)
            )
        store_batch(session, intake, actor, options, rows, batch_id, {})
        session.add_all(cases)
    return batch_id


@dataclass(frozen=True)
class _Result:
    run: Run
    changed: set[str]
    # None if the run gave no sound plan.
    planned: set[str] | None


def show_evaluation(session: Session, settings: Settings, actor: Actor, batch_id: UUID) -> Evaluation:
    batch = show_batch(session, settings, actor, batch_id)
    rows = session.execute(
        select(EvaluationCase, Run, StoredPlan.document)
        .join(Run, Run.id == EvaluationCase.run_id)
        .outerjoin(StoredPlan, LATEST_PLAN)
        .where(Run.batch_id == batch_id)
        .order_by(Run.created_at)
    ).all()
    if not rows:
        raise NotFound(f"The batch {batch_id} is not an evaluation.")
    commits = {case.commit for case, _, _ in rows}
    unfinished = {case.commit for case, run, _ in rows if run.status not in ("succeeded", "refused", "failed")}
    results: defaultdict[str, list[_Result]] = defaultdict(list)
    for case, run, plan in rows:
        planned = {change["path"] for change in plan["files"]} if run.status == "succeeded" else None
        results[case.variant] += [] if case.commit in unfinished else [_Result(run, set(case.files), planned)]
    scores = [_score(variant, found) for variant, found in results.items()]
    return Evaluation(id=batch_id, commits=len(commits), compared=len(commits - unfinished), items=scores, batch=batch)


def _score(variant: str, results: list[_Result]) -> VariantScore:
    runs = [result.run for result in results]
    first_turns = [run.first_advisor_turn for run in runs if run.first_advisor_turn]
    return VariantScore(
        variant=variant,
        runs=len(runs),
        plans=sum(result.planned is not None for result in results),
        recall=_mean(len(result.changed & (result.planned or set())) / len(result.changed) for result in results),
        precision=_mean(
            len(result.changed & result.planned) / len(result.planned) for result in results if result.planned
        ),
        cost_usd=round(sum((run.cost_usd for run in runs), Decimal(0)) / len(runs), 6) if runs else None,
        turns=_mean(run.turns for run in runs),
        seconds=_mean(
            (run.finished_at - run.started_at).total_seconds() for run in runs if run.finished_at and run.started_at
        ),
        consulted=_mean(run.advisor_calls > 0 for run in runs),
        first_consulted_turn=median(first_turns) if first_turns else None,
    )


def _mean(values: Iterable[float]) -> float | None:
    return round(fmean(listed), 3) if (listed := list(values)) else None
