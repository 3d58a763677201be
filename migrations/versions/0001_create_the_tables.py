"""Create the tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "closed_months",
        sa.Column("month", sa.Date(), nullable=False),
        sa.Column("closed_by", sa.Text(), nullable=False),
        sa.Column("closed_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("document", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("month", name=op.f("closed_months_pkey")),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("value", sa.Numeric(), nullable=False),
        sa.PrimaryKeyConstraint("name", "label", name=op.f("counters_pkey")),
    )
    op.create_table(
        "credentials",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("encrypted_secret", sa.Text(), nullable=False),
        sa.Column("username", sa.Text(), nullable=True),
        sa.Column("app_id", sa.Text(), nullable=True),
        sa.Column("installation_id", sa.Text(), nullable=True),
        sa.Column("api_url", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("kind IN ('token', 'ssh_key', 'github_app')", name=op.f("credentials_known_kind")),
        sa.PrimaryKeyConstraint("id", name=op.f("credentials_pkey")),
        sa.UniqueConstraint("name", name=op.f("credentials_name_key")),
    )
    op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("simulated", sa.Boolean(), nullable=False),
        sa.CheckConstraint("id = 1", name=op.f("installation_one_row")),
        sa.PrimaryKeyConstraint("id", name=op.f("installation_pkey")),
    )
    op.create_table(
        "ledger_days",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("cost_centre", sa.Text(), nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("cost_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("adjustments_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("plans", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_read_input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_write_5m_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_write_1h_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("web_searches", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("unpriced_iterations", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_saved_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("economy_saved_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint(
            "day",
            "team_id",
            "cost_centre",
            "profile",
            "model",
            "role",
            "lane",
            "outcome",
            name=op.f("ledger_days_pkey"),
        ),
    )
    op.create_table(
        "prefixes",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("is_cached", sa.Boolean(), nullable=False),
        sa.Column("until", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name=op.f("prefixes_pkey")),
    )
    op.create_table(
        "price_rules",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("effective_from", sa.Date(), nullable=False),
        sa.Column("rates", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("discount_percent", sa.Numeric(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("(rates IS NULL) <> (discount_percent IS NULL)", name=op.f("price_rules_rates_or_discount")),
        sa.PrimaryKeyConstraint("id", name=op.f("price_rules_pkey")),
    )
    op.create_table(
        "provider_holds",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("placed_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("until", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("scope", name=op.f("provider_holds_pkey")),
    )
    op.create_table(
        "setups",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("document", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name=op.f("setups_pkey")),
    )
    op.create_table(
        "teams",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("monthly_budget_usd", sa.Numeric(), nullable=True),
        sa.Column("cost_centre", sa.Text(), nullable=True),
        sa.Column("markup_percent", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("removed_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("teams_pkey")),
    )
    op.create_index(
        op.f("teams_name_idx"), "teams", ["name"], unique=True, postgresql_where=sa.text("removed_at IS NULL")
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("home", sa.Text(), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("leases", postgresql.ARRAY(sa.Uuid()), nullable=False),
        sa.Column("heartbeat_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("workers_pkey")),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("prefix", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("removed_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("role IN ('viewer', 'member', 'finance', 'admin')", name=op.f("api_keys_known_role")),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("api_keys_team_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("api_keys_pkey")),
        sa.UniqueConstraint("sha256", name=op.f("api_keys_sha256_key")),
    )
    op.create_table(
        "batches",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True), nullable=True),
        sa.Column("skipped", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("admit_after", sa.DateTime(timezone=True), nullable=True),
        sa.Column("budget_usd", sa.Numeric(), nullable=True),
        sa.Column("cost_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("unknown_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("held_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("batches_team_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("batches_pkey")),
    )
    op.create_index(op.f("batches_deadline_idx"), "batches", ["deadline"], unique=False)
    op.create_table(
        "idempotency_keys",
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("body_sha256", sa.Text(), nullable=False),
        sa.Column("created_id", sa.Uuid(), nullable=False),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("idempotency_keys_team_id_fkey")),
        sa.PrimaryKeyConstraint("team_id", "key", name=op.f("idempotency_keys_pkey")),
    )
    op.create_table(
        "repos",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("credential_id", sa.Uuid(), nullable=True),
        sa.Column("default_ref", sa.Text(), nullable=True),
        sa.Column("forge", sa.Text(), nullable=True),
        sa.Column("tags", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("paths", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("exclude", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("removed_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["credential_id"], ["credentials.id"], name=op.f("repos_credential_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("repos_pkey")),
    )
    op.create_index(
        op.f("repos_name_idx"), "repos", ["name"], unique=True, postgresql_where=sa.text("removed_at IS NULL")
    )
    op.create_table(
        "team_months",
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("month", sa.Date(), nullable=False),
        sa.Column("last_started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("is_closed", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("admit_after", sa.DateTime(timezone=True), nullable=True),
        sa.Column("budget_usd", sa.Numeric(), nullable=True),
        sa.Column("cost_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("unknown_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("held_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("team_months_team_id_fkey")),
        sa.PrimaryKeyConstraint("team_id", "month", name=op.f("team_months_pkey")),
    )
    op.create_table(
        "batch_pins",
        sa.Column("batch_id", sa.Uuid(), nullable=False),
        sa.Column("repo_id", sa.Uuid(), nullable=False),
        sa.Column("ref", sa.Text(), nullable=False),
        sa.Column("pin", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("home", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name=op.f("batch_pins_batch_id_fkey")),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("batch_pins_repo_id_fkey")),
        sa.PrimaryKeyConstraint("batch_id", "repo_id", "ref", name=op.f("batch_pins_pkey")),
    )
    op.create_table(
        "provider_batches",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("batch_id", sa.Uuid(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("remote_id", sa.Text(), nullable=True),
        sa.Column("ruled_out", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.Column("lease", sa.Uuid(), nullable=True),
        sa.Column("check_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name=op.f("provider_batches_batch_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("provider_batches_pkey")),
        sa.UniqueConstraint("remote_id", name=op.f("provider_batches_remote_id_key")),
    )
    op.create_index(op.f("provider_batches_check_at_idx"), "provider_batches", ["check_at"], unique=False)
    op.create_table(
        "repo_teams",
        sa.Column("repo_id", sa.Uuid(), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("repo_teams_repo_id_fkey")),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("repo_teams_team_id_fkey")),
        sa.PrimaryKeyConstraint("repo_id", "team_id", name=op.f("repo_teams_pkey")),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("key_id", sa.Uuid(), nullable=False),
        sa.Column("requested_by", sa.Text(), nullable=False),
        sa.Column("cost_centre", sa.Text(), server_default="", nullable=False),
        sa.Column("batch_id", sa.Uuid(), nullable=True),
        sa.Column("repo_id", sa.Uuid(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("feedback", sa.Text(), nullable=True),
        sa.Column("ticket", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("tags", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("setup_sha256", sa.Text(), nullable=False),
        sa.Column("ref", sa.Text(), nullable=True),
        sa.Column("commit", sa.Text(), nullable=True),
        sa.Column("root", sa.Text(), server_default="", nullable=False),
        sa.Column("snapshot", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("files_url", sa.Text(), nullable=True),
        sa.Column("pinned_by_home", sa.Text(), nullable=True),
        sa.Column("stays_home", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("status", sa.Text(), server_default="queued", nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("reason_code", sa.Text(), nullable=True),
        sa.Column("refusal_category", sa.Text(), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease", sa.Uuid(), nullable=True),
        sa.Column("leased_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("crashes", sa.Integer(), server_default="0", nullable=False),
        sa.Column("minimum_usd", sa.Numeric(), nullable=False),
        sa.Column("expected_usd", sa.Numeric(), nullable=False),
        sa.Column("turns", sa.Integer(), server_default="0", nullable=False),
        sa.Column("tool_calls", sa.Integer(), server_default="0", nullable=False),
        sa.Column("advisor_calls", sa.Integer(), server_default="0", nullable=False),
        sa.Column("first_advisor_turn", sa.Integer(), nullable=True),
        sa.Column("plan_version", sa.Integer(), nullable=True),
        sa.Column("unpriced_iterations", sa.Integer(), server_default="0", nullable=False),
        sa.Column("turn_attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("entry_count", sa.Integer(), server_default="0", nullable=False),
        sa.Column("event_count", sa.Integer(), server_default="0", nullable=False),
        sa.Column("transcript_expired", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("budget_usd", sa.Numeric(), nullable=True),
        sa.Column("cost_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("unknown_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("held_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.CheckConstraint(
            "(due_at IS NOT NULL) = (status IN ('queued', 'running', 'waiting') AND lease IS NULL)",
            name=op.f("runs_due_or_leased"),
        ),
        sa.CheckConstraint(
            "(finished_at IS NULL) = (status IN ('queued', 'running', 'waiting') OR status = 'paused')",
            name=op.f("runs_finished_has_a_time"),
        ),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'waiting', 'paused', 'succeeded', 'refused', 'failed', 'cancelled')",
            name=op.f("runs_known_status"),
        ),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name=op.f("runs_batch_id_fkey")),
        sa.ForeignKeyConstraint(["key_id"], ["api_keys.id"], name=op.f("runs_key_id_fkey")),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("runs_repo_id_fkey")),
        sa.ForeignKeyConstraint(["setup_sha256"], ["setups.sha256"], name=op.f("runs_setup_sha256_fkey")),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("runs_team_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("runs_pkey")),
    )
    op.create_index(
        op.f("runs_batch_id_status_idx"),
        "runs",
        ["batch_id", "status"],
        unique=False,
        postgresql_where=sa.text("batch_id IS NOT NULL"),
    )
    op.create_index(op.f("runs_created_at_id_idx"), "runs", ["created_at", "id"], unique=False)
    op.create_index(
        op.f("runs_fingerprint_idx"),
        "runs",
        ["fingerprint"],
        unique=False,
        postgresql_where=sa.text("fingerprint IS NOT NULL"),
    )
    op.create_index(
        op.f("runs_finished_at_idx"),
        "runs",
        ["finished_at"],
        unique=False,
        postgresql_where=sa.text("NOT transcript_expired"),
    )
    op.create_index(
        op.f("runs_leased_at_idx"),
        "runs",
        ["leased_at"],
        unique=False,
        postgresql_where=sa.text("leased_at IS NOT NULL"),
    )
    op.create_index(
        "runs_new_idx",
        "runs",
        ["team_id", "priority", "due_at"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL AND started_at IS NULL"),
    )
    op.create_index(op.f("runs_repo_id_status_idx"), "runs", ["repo_id", "status"], unique=False)
    op.create_index(
        op.f("runs_setup_sha256_finished_at_idx"),
        "runs",
        ["setup_sha256", "finished_at"],
        unique=False,
        postgresql_where=sa.text("status = 'succeeded'"),
    )
    op.create_index(
        "runs_started_idx",
        "runs",
        ["priority", "due_at"],
        unique=False,
        postgresql_where=sa.text("status IN ('queued', 'running', 'waiting') AND started_at IS NOT NULL"),
    )
    op.create_index(op.f("runs_team_id_created_at_id_idx"), "runs", ["team_id", "created_at", "id"], unique=False)
    op.create_table(
        "attempts",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("run_id", sa.Uuid(), nullable=True),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("max_tokens", sa.Integer(), nullable=False),
        sa.Column("sdk_version", sa.Text(), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("entry_count", sa.Integer(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("provider_batch_id", sa.Uuid(), nullable=True),
        sa.Column("bound_usd", sa.Numeric(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("settled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("unknown_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("estimate_usd", sa.Numeric(), nullable=True),
        sa.Column("request_id", sa.Text(), nullable=True),
        sa.Column("stop_reason", sa.Text(), nullable=True),
        sa.Column("input_transformations", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("usage", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.CheckConstraint("(outcome = 'open') = (settled_at IS NULL)", name=op.f("attempts_settled_has_a_time")),
        sa.CheckConstraint(
            "outcome IN ('open', 'useful', 'wasted', 'unknown', 'rejected')", name=op.f("attempts_known_outcome")
        ),
        sa.ForeignKeyConstraint(
            ["provider_batch_id"], ["provider_batches.id"], name=op.f("attempts_provider_batch_id_fkey")
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("attempts_run_id_fkey")),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("attempts_team_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("attempts_pkey")),
    )
    op.create_index(
        op.f("attempts_outcome_sent_at_idx"),
        "attempts",
        ["outcome", "sent_at"],
        unique=False,
        postgresql_where=sa.text("outcome IN ('open', 'unknown')"),
    )
    op.create_index(
        op.f("attempts_provider_batch_id_sent_at_idx"),
        "attempts",
        ["provider_batch_id", "sent_at"],
        unique=False,
        postgresql_where=sa.text("outcome = 'open' AND lane = 'economy'"),
    )
    op.create_index(op.f("attempts_run_id_turn_number_idx"), "attempts", ["run_id", "turn", "number"], unique=True)
    op.create_table(
        "evaluation_cases",
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("variant", sa.Text(), nullable=False),
        sa.Column("files", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("evaluation_cases_run_id_fkey")),
        sa.PrimaryKeyConstraint("run_id", name=op.f("evaluation_cases_pkey")),
    )
    op.create_table(
        "events",
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("data", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("events_run_id_fkey")),
        sa.PrimaryKeyConstraint("run_id", "seq", name=op.f("events_pkey")),
    )
    op.create_table(
        "plans",
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("document", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("faults", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("excerpts", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("feedback", sa.Text(), nullable=True),
        sa.Column("is_first_success", sa.Boolean(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("anchors", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("plans_run_id_fkey")),
        sa.PrimaryKeyConstraint("run_id", "version", name=op.f("plans_pkey")),
    )
    op.create_index(
        op.f("plans_created_at_idx"),
        "plans",
        ["created_at"],
        unique=False,
        postgresql_where=sa.text("is_first_success"),
    )
    op.create_table(
        "transcript_entries",
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("message", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("facts", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("transcript_entries_run_id_fkey")),
        sa.PrimaryKeyConstraint("run_id", "seq", name=op.f("transcript_entries_pkey")),
    )
    op.create_table(
        "ledger",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("attempt_id", sa.Uuid(), nullable=True),
        sa.Column("iteration", sa.Integer(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("booked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("run_id", sa.Uuid(), nullable=True),
        sa.Column("cost_centre", sa.Text(), server_default="", nullable=False),
        sa.Column("profile", sa.Text(), server_default="", nullable=False),
        sa.Column("model", sa.Text(), server_default="", nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), server_default="", nullable=False),
        sa.Column("outcome", sa.Text(), server_default="", nullable=False),
        sa.Column("rates", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("list_rates", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("terms", postgresql.ARRAY(sa.Text()), server_default="{}", nullable=False),
        sa.Column("cost_usd", sa.Numeric(), nullable=True),
        sa.Column("corrects_id", sa.BigInteger(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("author", sa.Text(), nullable=True),
        sa.Column("input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_read_input_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_write_5m_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_write_1h_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("web_searches", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("unpriced_iterations", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cache_saved_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.Column("economy_saved_usd", sa.Numeric(), server_default="0", nullable=False),
        sa.CheckConstraint(
            "(attempt_id IS NULL) = (reason IS NOT NULL AND author IS NOT NULL)",
            name=op.f("ledger_adjustment_says_why"),
        ),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempts.id"], name=op.f("ledger_attempt_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("ledger_pkey")),
    )
    op.create_index(
        "ledger_adjustments_idx", "ledger", ["id"], unique=False, postgresql_where=sa.text("attempt_id IS NULL")
    )
    op.create_index(op.f("ledger_attempt_id_iteration_idx"), "ledger", ["attempt_id", "iteration"], unique=True)
    op.create_index(op.f("ledger_booked_at_idx"), "ledger", ["booked_at"], unique=False)
    op.create_index(
        op.f("ledger_corrects_id_idx"),
        "ledger",
        ["corrects_id"],
        unique=False,
        postgresql_where=sa.text("corrects_id IS NOT NULL"),
    )
    op.create_index(op.f("ledger_run_id_idx"), "ledger", ["run_id"], unique=False)
    op.create_index(
        op.f("ledger_sent_at_idx"),
        "ledger",
        ["sent_at"],
        unique=False,
        postgresql_where=sa.text("sent_at <> booked_at"),
    )


def downgrade() -> None:
    op.drop_index(op.f("ledger_sent_at_idx"), table_name="ledger", postgresql_where=sa.text("sent_at <> booked_at"))
    op.drop_index(op.f("ledger_run_id_idx"), table_name="ledger")
    op.drop_index(
        op.f("ledger_corrects_id_idx"), table_name="ledger", postgresql_where=sa.text("corrects_id IS NOT NULL")
    )
    op.drop_index(op.f("ledger_booked_at_idx"), table_name="ledger")
    op.drop_index(op.f("ledger_attempt_id_iteration_idx"), table_name="ledger")
    op.drop_index("ledger_adjustments_idx", table_name="ledger", postgresql_where=sa.text("attempt_id IS NULL"))
    op.drop_table("ledger")
    op.drop_table("transcript_entries")
    op.drop_index(op.f("plans_created_at_idx"), table_name="plans", postgresql_where=sa.text("is_first_success"))
    op.drop_table("plans")
    op.drop_table("events")
    op.drop_table("evaluation_cases")
    op.drop_index(op.f("attempts_run_id_turn_number_idx"), table_name="attempts")
    op.drop_index(
        op.f("attempts_provider_batch_id_sent_at_idx"),
        table_name="attempts",
        postgresql_where=sa.text("outcome = 'open' AND lane = 'economy'"),
    )
    op.drop_index(
        op.f("attempts_outcome_sent_at_idx"),
        table_name="attempts",
        postgresql_where=sa.text("outcome IN ('open', 'unknown')"),
    )
    op.drop_table("attempts")
    op.drop_index(op.f("runs_team_id_created_at_id_idx"), table_name="runs")
    op.drop_index(
        "runs_started_idx",
        table_name="runs",
        postgresql_where=sa.text("status IN ('queued', 'running', 'waiting') AND started_at IS NOT NULL"),
    )
    op.drop_index(
        op.f("runs_setup_sha256_finished_at_idx"), table_name="runs", postgresql_where=sa.text("status = 'succeeded'")
    )
    op.drop_index(op.f("runs_repo_id_status_idx"), table_name="runs")
    op.drop_index(
        "runs_new_idx", table_name="runs", postgresql_where=sa.text("due_at IS NOT NULL AND started_at IS NULL")
    )
    op.drop_index(op.f("runs_leased_at_idx"), table_name="runs", postgresql_where=sa.text("leased_at IS NOT NULL"))
    op.drop_index(op.f("runs_finished_at_idx"), table_name="runs", postgresql_where=sa.text("NOT transcript_expired"))
    op.drop_index(op.f("runs_fingerprint_idx"), table_name="runs", postgresql_where=sa.text("fingerprint IS NOT NULL"))
    op.drop_index(op.f("runs_created_at_id_idx"), table_name="runs")
    op.drop_index(op.f("runs_batch_id_status_idx"), table_name="runs", postgresql_where=sa.text("batch_id IS NOT NULL"))
    op.drop_table("runs")
    op.drop_table("repo_teams")
    op.drop_index(op.f("provider_batches_check_at_idx"), table_name="provider_batches")
    op.drop_table("provider_batches")
    op.drop_table("batch_pins")
    op.drop_table("team_months")
    op.drop_index(op.f("repos_name_idx"), table_name="repos", postgresql_where=sa.text("removed_at IS NULL"))
    op.drop_table("repos")
    op.drop_table("idempotency_keys")
    op.drop_index(op.f("batches_deadline_idx"), table_name="batches")
    op.drop_table("batches")
    op.drop_table("api_keys")
    op.drop_table("workers")
    op.drop_index(op.f("teams_name_idx"), table_name="teams", postgresql_where=sa.text("removed_at IS NULL"))
    op.drop_table("teams")
    op.drop_table("setups")
    op.drop_table("provider_holds")
    op.drop_table("price_rules")
    op.drop_table("prefixes")
    op.drop_table("ledger_days")
    op.drop_table("installation")
    op.drop_table("credentials")
    op.drop_table("counters")
    op.drop_table("closed_months")
