"""Checks that an installation can do its job, each with what to do if it cannot."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

from anthropic._data.deprecated_models import DEPRECATED_MODELS
from sqlalchemy import text
from sqlalchemy.orm import Session

from models.fields import decimal_string
from models.health import Check, DoctorOptions
from models.profile import Profile
from models.tables import Attempt, Repo
from planyard.access.actors import Actor
from planyard.agent import prompts
from planyard.agent.profiles import choose_profile
from planyard.agent.request import advisor_uses_left, build_request, input_ceiling
from planyard.agent.setup import freeze
from planyard.agent.transcript import Transcript
from planyard.billing import budgets, ledger
from planyard.billing.bounds import Quote
from planyard.billing.prices import Terms
from planyard.errors import Invalid
from planyard.health import queue_state, redis_problem
from planyard.provider.send import SDK_VERSION, Provider
from planyard.provider.stream import Stream
from planyard.queue import connect_redis
from planyard.repos.git import RepoError
from planyard.repos.mirror import Mirrors
from planyard.repos.registry import visible_repos
from planyard.runs import holds
from planyard.runtime import Runtime

_OLDEST_POSTGRES, _OLDEST_REDIS = 15, 7
_PROBE_MAX_TOKENS = 32


def examine(runtime: Runtime, actor: Actor, options: DoctorOptions) -> list[Check]:
    actor.require("administer")
    with runtime.transaction() as session:
        runtime.prices.refresh(session)
        checks = list(_servers(session, runtime))
        repos = session.scalars(visible_repos(actor).order_by(Repo.name)).all()
    with ThreadPoolExecutor(16) as pool:
        checks += pool.map(lambda repo: _repository(runtime.mirrors, repo), repos)
    with Provider(runtime.settings) as provider:
        checks.append(key := _key(provider))
        for name in options.profiles or dict.fromkeys([runtime.settings.default_profile, *runtime.profiles]):
            try:
                profile = choose_profile(runtime.profiles, name)
                checks.append(_models(runtime, name, profile))
            except Invalid as error:
                checks.append(Check(name=f"profile {name}", status="failed", detail=str(error)))
                continue
            if options.call and key.status != "failed":
                checks.append(_call(runtime, provider, actor, name, profile))
    return checks


def _servers(session: Session, runtime: Runtime) -> Iterator[Check]:
    yield _version("postgres", session.scalars(text("SHOW server_version")).one().split()[0], _OLDEST_POSTGRES)
    if problem := redis_problem(runtime.settings):
        yield Check(name="redis", status="failed", detail=problem)
    else:
        with connect_redis(runtime.settings) as client:
            yield _version("redis", str(client.info("server")["redis_version"]), _OLDEST_REDIS)
    queue = queue_state(session, runtime.settings)
    if queue.workers:
        yield Check(name="workers", status="ok", detail=f"{queue.workers} running, with {queue.slots} slots")
    else:
        detail = "None is running. `planyard plan` starts its own; `planyard up` or `planyard worker` keeps one."
        yield Check(name="workers", status="warning" if queue.due else "ok", detail=detail)
    for hold in holds.by_scope(session).values():
        yield Check(name="queue", status="warning", detail=f"Held at the last attempt: {hold.reason}")


def _version(server: str, version: str, oldest: int) -> Check:
    if int(re.split(r"\D", version)[0]) >= oldest:
        return Check(name=server, status="ok", detail=f"version {version}")
    return Check(
        name=server, status="failed", detail=f"Version {version} is too old; {oldest} is the oldest supported."
    )


def _repository(mirrors: Mirrors, repo: Repo) -> Check:
    try:
        mirrors.check_access(repo)
    except RepoError as error:
        return Check(name=f"repository {repo.name}", status="failed", detail=str(error))
    return Check(name=f"repository {repo.name}", status="ok", detail="readable")


def _key(provider: Provider) -> Check:
    failure = provider.check_key()
    if failure is None:
        return Check(name="key", status="ok", detail="accepted")
    if failure.remedy == "hold_all" or failure.code == "unreachable":
        return Check(name="key", status="failed", detail=failure.message)
    return Check(name="key", status="warning", detail=f"Could not be checked. {failure.message}")


def _models(runtime: Runtime, name: str, profile: Profile) -> Check:
    fallbacks = [] if isinstance(profile.fallbacks, str) else profile.fallbacks
    models = [profile.executor, *filter(None, [profile.advisor]), *fallbacks]
    prices = []
    for model in models:
        rates = runtime.prices.require(model, 0, Terms(datetime.now(UTC)))
        prices.append(f"{model} ${decimal_string(rates['input_tokens'])}/${decimal_string(rates['output_tokens'])}")
    if ending := [
        f"{model} is deprecated, and ends on {DEPRECATED_MODELS[model]}."
        for model in models
        if model in DEPRECATED_MODELS
    ]:
        return Check(name=f"profile {name}", status="warning", detail=" ".join(ending))
    return Check(name=f"profile {name}", status="ok", detail=f"{', '.join(prices)} per million tokens in/out")


def _call(runtime: Runtime, provider: Provider, actor: Actor, name: str, profile: Profile) -> Check:
    """A run's real first request, cut short. The API checks its pair, betas and retention before it answers."""
    setup, transcript, title = freeze(profile), Transcript(), f"call {name}"
    transcript.say("opening", prompts.PROBE)
    quote = Quote(runtime.prices, profile, input_ceiling(setup, transcript), advisor_uses_left(setup, transcript))
    attempt = Attempt(
        id=uuid4(),
        team_id=actor.team_id,
        turn=1,
        number=1,
        model=profile.executor,
        max_tokens=_PROBE_MAX_TOKENS,
        sdk_version=SDK_VERSION,
        sent_at=datetime.now(UTC),
        bound_usd=quote.bound(_PROBE_MAX_TOKENS),
    )
    with runtime.transaction() as session:
        month = budgets.lock_month(session, actor.team_id, attempt.sent_at)
        if budgets.free(month) < attempt.bound_usd:
            return Check(name=title, status="failed", detail="Your team's monthly budget does not cover the call.")
        ledger.open_attempt(session, attempt, [month])
        # No lease watches this attempt, so it is unknown until it reports.
        ledger.close_attempt(session, attempt, [month], "unknown")

    result = provider.send(Stream(build_request(setup, transcript, _PROBE_MAX_TOKENS), setup.betas))

    with runtime.transaction() as session:
        month = budgets.lock_month(session, actor.team_id, attempt.sent_at)
        attempt = session.get_one(Attempt, attempt.id)
        attempt.request_id, attempt.error = result.request_id, result.failure.message if result.failure else None
        if iterations := ledger.record_result(attempt, result.message, runtime.prices, profile.cache_ttl):
            ledger.close_attempt(session, attempt, [month], "useful", iterations)
        elif result.failure and not result.failure.maybe_billed:
            ledger.close_attempt(session, attempt, [month], "rejected")
    if result.failure:
        return Check(name=title, status="failed", detail=result.failure.message)
    cost = ledger.exact_cost(iterations)
    return Check(name=title, status="ok", detail=f"accepted, for ${decimal_string(cost)}")
