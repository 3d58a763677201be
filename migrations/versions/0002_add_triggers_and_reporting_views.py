"""Add the triggers that guard and total the books, and the reporting views."""

from alembic import op

revision = "0002"
down_revision = "0001"

_KEYS = "day, team_id, cost_centre, profile, model, role, lane, outcome"
_FIGURES = (
    "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_write_5m_tokens", "cache_write_1h_tokens",
    "web_searches", "unpriced_iterations", "cache_saved_usd", "economy_saved_usd",
)  # fmt: skip
_ADD = ", ".join(f"{name} = d.{name} + excluded.{name}" for name in (*_FIGURES, "cost_usd", "adjustments_usd"))

_TRIGGERS = f"""
CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only';
END $$;

CREATE FUNCTION total_ledger() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ledger_days AS d ({_KEYS}, {", ".join(_FIGURES)}, cost_usd, adjustments_usd)
    SELECT {_KEYS}, {", ".join(f"sum({name})" for name in _FIGURES)}, coalesce(sum(cost_usd), 0),
           coalesce(sum(cost_usd) FILTER (WHERE attempt_id IS NULL), 0)
    FROM (SELECT (booked_at AT TIME ZONE 'UTC')::date AS day, * FROM added) dated
    GROUP BY {_KEYS} ORDER BY {_KEYS}
    ON CONFLICT ({_KEYS}) DO UPDATE SET {_ADD};
    RETURN NULL;
END $$;
CREATE TRIGGER total AFTER INSERT ON ledger REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION total_ledger();

CREATE FUNCTION total_plan() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ledger_days AS d ({_KEYS}, plans)
    SELECT (NEW.created_at AT TIME ZONE 'UTC')::date, team_id, cost_centre, profile, model, 'executor',
           NEW.lane, 'useful', 1
    FROM runs WHERE id = NEW.run_id
    ON CONFLICT ({_KEYS}) DO UPDATE SET plans = d.plans + 1;
    RETURN NULL;
END $$;
CREATE TRIGGER total AFTER INSERT ON plans FOR EACH ROW WHEN (NEW.is_first_success) EXECUTE FUNCTION total_plan();
"""

_TRAITS = """
    teams.name AS team, nullif(l.cost_centre, '') AS cost_centre, nullif(l.profile, '') AS profile,
    nullif(l.model, '') AS model, l.role, nullif(l.lane, '') AS lane, nullif(l.outcome, '') AS outcome
"""

# Views run with their owner's rights, so a role that has only these sees no request, plan or transcript.
_VIEWS = f"""
CREATE SCHEMA reporting;

CREATE VIEW reporting.usage AS
SELECT l.id AS entry, l.booked_at, l.sent_at, {_TRAITS}, l.run_id, runs.batch_id, repos.name AS repo,
       runs.ticket ->> 'key' AS ticket, runs.tags::jsonb AS tags, {", ".join(f"l.{name}" for name in _FIGURES)},
       l.cost_usd, l.attempt_id IS NULL AS is_adjustment, l.corrects_id AS corrects_entry, l.reason, l.author
FROM ledger l JOIN teams ON teams.id = l.team_id
LEFT JOIN runs ON runs.id = l.run_id LEFT JOIN repos ON repos.id = runs.repo_id;

CREATE VIEW reporting.daily_usage AS
SELECT l.day, {_TRAITS}, {", ".join(f"l.{name}" for name in _FIGURES)}, l.cost_usd, l.adjustments_usd, l.plans
FROM ledger_days l JOIN teams ON teams.id = l.team_id;

CREATE VIEW reporting.runs AS
SELECT r.id AS run_id, teams.name AS team, nullif(r.cost_centre, '') AS cost_centre, repos.name AS repo, r.batch_id,
       r.ticket ->> 'key' AS ticket, r.tags::jsonb AS tags, r.requested_by, r.profile, r.model, r.status,
       r.reason_code, r.turns, r.advisor_calls, r.budget_usd, r.cost_usd, r.unknown_usd, r.held_usd,
       r.created_at, r.started_at, r.finished_at
FROM runs r JOIN teams ON teams.id = r.team_id JOIN repos ON repos.id = r.repo_id;

CREATE VIEW reporting.unknown_attempts AS
SELECT a.id AS attempt_id, a.sent_at, teams.name AS team, a.run_id, a.model, a.lane, a.request_id,
       a.estimate_usd AS seen_usd, a.bound_usd
FROM attempts a JOIN teams ON teams.id = a.team_id WHERE a.outcome = 'unknown';

CREATE VIEW reporting.budgets AS
SELECT m.month, teams.name AS team, m.budget_usd, m.cost_usd, m.unknown_usd, m.held_usd, m.is_closed
FROM team_months m JOIN teams ON teams.id = m.team_id;

CREATE VIEW reporting.statements AS
SELECT s.number, m.month, s.team, s.cost_usd, s.adjustments_usd, s.markup_percent, s.markup_usd, s.total_usd,
       m.closed_at, m.closed_by
FROM closed_months m, json_to_recordset(m.document -> 'statements') AS s(
    number text, team text, cost_usd numeric, adjustments_usd numeric, markup_percent numeric, markup_usd numeric,
    total_usd numeric
);

DO $$
BEGIN
    BEGIN
        CREATE ROLE planyard_reporting NOLOGIN;
    EXCEPTION WHEN duplicate_object OR unique_violation OR insufficient_privilege THEN
        NULL;
    END;
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'planyard_reporting') THEN
        GRANT USAGE ON SCHEMA reporting TO planyard_reporting;
        GRANT SELECT ON ALL TABLES IN SCHEMA reporting TO planyard_reporting;
    END IF;
END $$;
"""


def upgrade() -> None:
    connection = op.get_bind()
    connection.exec_driver_sql(_TRIGGERS)
    for table in ("ledger", "price_rules", "closed_months"):
        connection.exec_driver_sql(
            f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
        )
    connection.exec_driver_sql(_VIEWS)


def downgrade() -> None:
    """The role stays: it belongs to the whole server, whose other databases may use it."""
    op.execute("DROP SCHEMA reporting CASCADE")
    op.execute("DROP FUNCTION refuse_change, total_ledger, total_plan CASCADE")
