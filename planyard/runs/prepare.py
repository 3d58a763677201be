"""The first part of a turn: run the tools that were asked for, then open an attempt or end the run."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID, uuid4

from filelock import Timeout
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from models.fields import Json, storable
from models.runs import Lane
from models.tables import LIVE_BATCH, Attempt, Purse, Run, StoredPlan
from planyard import events, metrics
from planyard.agent.endings import Ending, earlier_success
from planyard.agent.reply import reply
from planyard.agent.request import (
    advisor_uses_left,
    build_request,
    input_ceiling,
    opening,
    shared_prefix,
    wanted_max_tokens,
)
from planyard.agent.steer import out_of_turns, steer, wrap_up_turn
from planyard.agent.transcript import Transcript
from planyard.billing import budgets, ledger
from planyard.billing.bounds import Quote
from planyard.db.direct import Query, given, then_write
from planyard.provider.send import SDK_VERSION
from planyard.repos.anchors import anchors_of
from planyard.repos.git import RepoError
from planyard.repos.likely import likely_files
from planyard.repos.mirror import Pin
from planyard.repos.overview import overview
from planyard.repos.tools import Workspace
from planyard.runs import pinning, prefixes
from planyard.runs.admission import kept_for_others, pause_for_money, wait_for_money
from planyard.runs.claim import Claim
from planyard.runs.lifecycle import lock_run, release, schedule, stop, store_entries
from planyard.runtime import Runtime

# One turn's tool results, all together.
_MOST_RESULT_TOKENS, _LEAST_RESULT_BYTES = 60_000, 2000
_FETCH_PATIENCE, _PREFIX_WAIT = 0.5, 0.5
_SUCCEEDED_BEFORE = exists().where(StoredPlan.run_id == Run.id, StoredPlan.is_first_success)
_PLAN_HISTORY = Query(select(Run.feedback, _SUCCEEDED_BEFORE).where(Run.id == given("id")))


@dataclass(frozen=True)
class Prepared:
    attempt_id: UUID
    request: Json
    lane: Lane
    # The shared opening that other runs are waiting for this one to cache.
    leads: str | None


class Preparation:
    """Slow work happens outside any transaction; one short one then commits its results."""

    def __init__(self, runtime: Runtime, claim: Claim, home: str) -> None:
        self._runtime, self._mirrors, self._claim, self._home = runtime, runtime.mirrors, claim, home
        self._setup = claim.setup
        self._transcript = Transcript(claim.entries)
        self._opened: Prepared | None = None

    def run(self) -> Prepared | None:
        claim, transcript = self._claim, self._transcript
        try:
            self._pin = self._find_pin()
            self._workspace = Workspace(self._mirrors.tree(claim.repo, self._pin))
            if not transcript.has("opening"):
                if not self._workspace.tree.under():
                    raise RepoError(
                        f"'{claim.repo.name}' has no files to read. Check its ref, paths and exclude.", "no_files"
                    )
                tree = self._workspace.tree
                likely = storable(likely_files(tree, claim.request))
                transcript.append(opening(self._setup, storable(overview(tree)), claim.request, likely))
        except RepoError as error:
            failed = error
            self._let_go(lambda session, run: pinning.give_up(session, run, failed, self._home, self._runtime.settings))
            return None
        except Timeout:
            self._let_go(pinning.stand_aside)
            return None
        # Results that the run could not afford to send would strand what it has already spent.
        room = self._quote(transcript).room_for_input(budgets.left(claim.run), _MOST_RESULT_TOKENS)
        ending = reply(self._setup, transcript, self._workspace, max(room * 3 // 2, _LEAST_RESULT_BYTES))
        ending = ending or out_of_turns(self._setup, transcript)
        # Worked out before any lock is taken, since all of a team's turns wait for the same one.
        next_step = ending or self._quote(transcript)
        return self._runtime.persist(then_write(lambda session: self._commit(session, next_step)))

    def _find_pin(self) -> Pin:
        run = self._claim.run
        if run.commit:
            return Pin(run.commit, run.root, run.snapshot)
        age = (self._claim.claimed_at - run.created_at).total_seconds()
        return self._mirrors.pin(self._claim.repo, run.ref, age, _FETCH_PATIENCE if run.batch_id else -1)

    def _quote(self, transcript: Transcript) -> Quote:
        setup = self._setup
        return Quote(
            self._runtime.prices,
            setup.profile,
            input_ceiling(setup, transcript),
            advisor_uses_left(setup, transcript),
            self._claim.run.lane,
        )

    def _commit(self, session: Session, next_step: Ending | Quote) -> Prepared | None:
        claim = self._claim
        run = lock_run(session, claim.run.id)
        if self._opened and (attempt := session.get(Attempt, self._opened.attempt_id)):
            # This transaction committed before, and only the reply was lost.
            return self._opened if attempt.outcome == "open" else None
        if run.lease != claim.lease or run.status != "running" or run.entry_count != len(claim.entries):
            # Cancelled, taken away, or overtaken by a late response.
            if release(run, claim.lease):
                schedule(session, run, "running")
            return None
        if not pinning.record_pin(session, run, self._pin, self._home):
            release(run, claim.lease)
            schedule(session, run, "running")
            return None
        if isinstance(next_step, Ending):
            self._end(session, run, next_step)
            return None
        self._opened = self._open_attempt(session, run, next_step)
        return self._opened

    def _open_attempt(self, session: Session, run: Run, quote: Quote) -> Prepared | None:
        claim, setup, now = self._claim, self._setup, datetime.now(UTC)
        wrap_up, floor = quote.wrap_up, quote.floor
        purses: list[Purse] = [run, *budgets.lock_shared(session, run, now)]
        spare = min(budgets.left(purse) - kept_for_others(session, run, purse, wrap_up) for purse in purses) - wrap_up
        low_on_money = spare < floor

        steered = Transcript(self._transcript.entries)
        steer(setup, steered, low_on_money)
        if len(steered.entries) > len(self._transcript.entries):
            # Steering can switch the advisor off, or restart the count of its uses.
            quote = self._quote(steered)
        poorest, busiest = min(purses, key=budgets.left), min(purses, key=budgets.free)
        money = budgets.left(poorest) if low_on_money else spare
        max_tokens = quote.largest_max_tokens(wanted_max_tokens(setup, steered), money)
        bound = quote.bound(max_tokens)

        if bound > budgets.free(busiest):
            store_entries(session, run, self._transcript.entries[run.entry_count :])
            self._stand_down(session, run, poorest, busiest, bound)
            return None
        prefix, place = None, "go"
        if run.priority == LIVE_BATCH and not run.turns:
            prefix = hashlib.sha256(shared_prefix(setup, steered).encode()).hexdigest()
            place = prefixes.approach(session, prefix)
        if place == "wait":
            store_entries(session, run, self._transcript.entries[run.entry_count :])
            release(run, self._claim.lease)
            schedule(session, run, "running", delay=_PREFIX_WAIT)
            return None
        store_entries(session, run, steered.entries[run.entry_count :])
        run.turn_attempts += 1
        attempt = Attempt(
            id=uuid4(),
            run_id=run.id,
            team_id=run.team_id,
            turn=run.turns + 1,
            number=run.turn_attempts,
            model=run.model,
            max_tokens=max_tokens,
            sdk_version=SDK_VERSION,
            sent_at=now,
            bound_usd=bound,
            entry_count=run.entry_count,
            lane=claim.run.lane,
        )
        ledger.open_attempt(session, attempt, purses)
        events.record(session, run, "turn", turn=attempt.turn, attempt=attempt.number, model=attempt.model)
        if attempt.lane == "economy":
            run.lease, run.leased_at = attempt.id, None
            schedule(session, run, "waiting", "provider_batch", "Its turn is in a provider batch, at half price.")
        return Prepared(
            attempt.id, build_request(setup, steered, max_tokens), attempt.lane, prefix if place == "lead" else None
        )

    def _stand_down(self, session: Session, run: Run, poorest: Purse, busiest: Purse, bound: Decimal) -> None:
        """Money that others merely hold means wait. Money that is gone means stop."""
        release(run, self._claim.lease)
        if bound <= budgets.left(poorest):
            wait_for_money(session, run, busiest)
        elif ending := earlier_success(self._setup, self._transcript):
            self._end(session, run, ending)
        else:
            pause_for_money(session, run, poorest, bound)

    def _end(self, session: Session, run: Run, ending: Ending) -> None:
        release(run, self._claim.lease)
        if ending.plan:
            run.plan_version = (run.plan_version or 0) + 1
            ((feedback, succeeded_before),) = _PLAN_HISTORY.all(session, id=run.id)
            excerpts = self._workspace.excerpts(ending.plan.evidence)
            session.add(
                StoredPlan(
                    run_id=run.id,
                    version=run.plan_version,
                    feedback=feedback,
                    lane=run.lane,
                    is_first_success=ending.status == "succeeded" and not succeeded_before,
                    anchors=anchors_of(ending.plan, self._workspace.tree),
                    document=ending.plan.model_dump(),
                    faults=ending.faults,
                    excerpts=[excerpt.model_dump() for excerpt in excerpts],
                )
            )
        if ending.status != "failed":
            run.feedback = None
        if ending.status == "refused":
            run.refusal_category = ending.refusal_category and storable(str(ending.refusal_category))
            metrics.count(session, "refusals", run.refusal_category or "none")
        if self._transcript.turns_used >= wrap_up_turn(self._setup):
            metrics.count(session, "turn_limit_endings", ending.status)
        stop(session, run, ending.status, ending.code, ending.reason)

    def _let_go(self, then: Callable[[Session, Run], None]) -> None:
        def commit(session: Session) -> None:
            run = lock_run(session, self._claim.run.id)
            if release(run, self._claim.lease):
                then(session, run)

        self._runtime.persist(commit)
