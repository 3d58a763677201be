"""Add the console's sign-ins, the words that runs are searched by, and daily totals by repository."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "0004"
down_revision = "0003"

_COUNTS = (
    "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_write_5m_tokens", "cache_write_1h_tokens",
    "web_searches", "unpriced_iterations",
)  # fmt: skip
_AMOUNTS = ("cache_saved_usd", "economy_saved_usd", "cost_usd")
_SUMS = {
    **{name: f"sum(l.{name})" for name in (*_COUNTS, *_AMOUNTS)},
    "adjustments_usd": "sum(l.cost_usd) FILTER (WHERE l.attempt_id IS NULL)",
    "advisor_usd": "sum(l.cost_usd) FILTER (WHERE l.role = 'advisor')",
}


def _list_words(runs: str) -> str:
    return f"""
        INSERT INTO run_words (created_at, id, words)
        SELECT created_at, id, strip(to_tsvector('english', spaced(concat_ws(' ', title, ticket ->> 'key'))))
                               || array_to_tsvector(ARRAY[team_id::text, repo_id::text])
        FROM {runs}
    """


def _total_ledger(ledger: str) -> str:
    # A subquery, since a join that was planned while `runs` was small would go on scanning it.
    return f"""
        INSERT INTO repo_days AS d (day, team_id, repo_id, {", ".join(_SUMS)})
        SELECT (l.booked_at AT TIME ZONE 'UTC')::date, l.team_id,
               coalesce((SELECT repo_id FROM runs WHERE id = l.run_id), '00000000-0000-0000-0000-000000000000'),
               {", ".join(f"coalesce({total}, 0)" for total in _SUMS.values())}
        FROM {ledger} l GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
        ON CONFLICT (day, team_id, repo_id)
        DO UPDATE SET {", ".join(f"{name} = d.{name} + excluded.{name}" for name in _SUMS)}
    """


def _total_plans(plans: str) -> str:
    return f"""
        INSERT INTO repo_days AS d (day, team_id, repo_id, plans)
        SELECT (p.created_at AT TIME ZONE 'UTC')::date, team_id, repo_id, count(*)
        FROM {plans} p JOIN runs ON runs.id = p.run_id WHERE p.is_first_success GROUP BY 1, 2, 3
        ON CONFLICT (day, team_id, repo_id) DO UPDATE SET plans = d.plans + excluded.plans
    """


def _trigger(name: str, when: str, statement: str) -> str:
    return f"""
        CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NULL; END $$;
        CREATE TRIGGER {name} AFTER {when} EXECUTE FUNCTION {name}();
    """


_ADDED = "REFERENCING NEW TABLE AS added FOR EACH STATEMENT"
_TRIGGERS = {
    "list_run_words": (f"INSERT ON runs {_ADDED}", _list_words("added")),
    "total_ledger_by_repo": (f"INSERT ON ledger {_ADDED}", _total_ledger("added")),
    "total_plan_by_repo": ("INSERT ON plans FOR EACH ROW WHEN (NEW.is_first_success)", _total_plans("(SELECT NEW.*)")),
    # Some keys can be restored, and their old sign-ins must not come back with them.
    "end_sign_ins": (
        "UPDATE ON api_keys FOR EACH ROW WHEN (NEW.removed_at IS NOT NULL)",
        "DELETE FROM sign_ins WHERE key_id = NEW.id",
    ),
}
# Postgres would keep a path or an address as one word, and read the end of SHOP-12 as a negative number.
_SPACED = """
    CREATE FUNCTION spaced(words text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN translate(words, '-_/.:@<>&+~', '           ')
"""


def upgrade() -> None:
    # Writers wait until the commit, so the filling misses no row. Turns lock their run first, so this cannot deadlock.
    op.execute("LOCK TABLE runs IN EXCLUSIVE MODE")
    op.create_table(
        "sign_ins",
        sa.Column("sha256", sa.Text(), primary_key=True),
        sa.Column("key_id", sa.Uuid(), sa.ForeignKey("api_keys.id"), primary_key=True),
        sa.Column("in_use", sa.Boolean(), nullable=False),
        sa.Column("is_link", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "run_words",
        sa.Column("created_at", sa.DateTime(timezone=True), primary_key=True),
        sa.Column("id", sa.Uuid(), primary_key=True),
        sa.Column("words", TSVECTOR(), nullable=False),
    )
    op.create_table(
        "repo_days",
        sa.Column("day", sa.Date(), primary_key=True),
        sa.Column("team_id", sa.Uuid(), primary_key=True),
        sa.Column("repo_id", sa.Uuid(), primary_key=True),
        *(
            sa.Column(
                name, sa.Numeric() if name.endswith("_usd") else sa.BigInteger(), server_default="0", nullable=False
            )
            for name in (*_SUMS, "plans")
        ),
    )
    connection = op.get_bind()
    connection.exec_driver_sql(_SPACED)
    for name, (when, statement) in _TRIGGERS.items():
        connection.exec_driver_sql(_trigger(name, when, statement))
    for filling in (_list_words("runs"), _total_ledger("ledger"), _total_plans("plans")):
        connection.exec_driver_sql(filling)
    op.create_index(
        op.f("run_words_words_idx"),
        "run_words",
        ["words"],
        postgresql_using="gin",
        postgresql_with={"gin_pending_list_limit": 256},
    )


def downgrade() -> None:
    op.execute(f"DROP FUNCTION spaced, {', '.join(_TRIGGERS)} CASCADE")
    for table in ("repo_days", "run_words", "sign_ins"):
        op.drop_table(table)
