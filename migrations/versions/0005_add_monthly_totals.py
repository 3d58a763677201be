"""Add totals by month, so that a year of spend is quick to chart."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_KEYS = {
    "month": sa.Date,
    "team_id": sa.Uuid,
    "repo_id": sa.Uuid,
    "model": sa.Text,
    "role": sa.Text,
    "outcome": sa.Text,
}
_FIGURES = (
    "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_write_5m_tokens", "cache_write_1h_tokens",
    "web_searches", "unpriced_iterations", "cache_saved_usd", "economy_saved_usd", "cost_usd",
)  # fmt: skip
_ADDED = (*_FIGURES, "adjustments_usd")

_LEDGER = f"""
    INSERT INTO ledger_months AS m ({", ".join([*_KEYS, *_ADDED])})
    SELECT date_trunc('month', booked_at AT TIME ZONE 'UTC')::date, team_id,
           coalesce((SELECT repo_id FROM runs WHERE id = l.run_id), '00000000-0000-0000-0000-000000000000'),
           model, role, outcome, {", ".join(f"coalesce(sum({name}), 0)" for name in _FIGURES)},
           coalesce(sum(cost_usd) FILTER (WHERE attempt_id IS NULL), 0)
    FROM {{}} l GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 1, 2, 3, 4, 5, 6
    ON CONFLICT ({", ".join(_KEYS)})
    DO UPDATE SET {", ".join(f"{name} = m.{name} + excluded.{name}" for name in _ADDED)}
"""
_PLANS = f"""
    INSERT INTO ledger_months AS m ({", ".join(_KEYS)}, plans)
    SELECT date_trunc('month', p.created_at AT TIME ZONE 'UTC')::date, team_id, repo_id, model, 'executor', 'useful',
           count(*)
    FROM {{}} p JOIN runs ON runs.id = p.run_id WHERE p.is_first_success GROUP BY 1, 2, 3, 4
    ON CONFLICT ({", ".join(_KEYS)}) DO UPDATE SET plans = m.plans + excluded.plans
"""
_TRIGGERS = f"""
    CREATE FUNCTION total_ledger_by_month() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN {_LEDGER.format("added")}; RETURN NULL; END $$;
    CREATE TRIGGER total_ledger_by_month AFTER INSERT ON ledger REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION total_ledger_by_month();

    CREATE FUNCTION total_plan_by_month() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN {_PLANS.format("(SELECT NEW.*)")}; RETURN NULL; END $$;
    CREATE TRIGGER total_plan_by_month AFTER INSERT ON plans
    FOR EACH ROW WHEN (NEW.is_first_success) EXECUTE FUNCTION total_plan_by_month();
"""


def upgrade() -> None:
    # Turns lock their run first, so taking this before the triggers' locks cannot deadlock.
    op.execute("LOCK TABLE runs IN EXCLUSIVE MODE")
    op.create_table(
        "ledger_months",
        *(sa.Column(name, kind(), primary_key=True) for name, kind in _KEYS.items()),
        *(
            sa.Column(name, sa.Numeric() if "usd" in name else sa.BigInteger(), server_default="0", nullable=False)
            for name in (*_ADDED, "plans")
        ),
    )
    for statement in (_TRIGGERS, _LEDGER.format("ledger"), _PLANS.format("plans")):
        op.get_bind().exec_driver_sql(statement)


def downgrade() -> None:
    op.execute("DROP FUNCTION total_ledger_by_month, total_plan_by_month CASCADE")
    op.drop_table("ledger_months")
