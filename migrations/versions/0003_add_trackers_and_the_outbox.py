"""Add tracker connections, callback endpoints, the inbox and the outbox."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0003"
down_revision = "0002"

# A trigger, so that every way of stopping a run, one at a time or by the thousand, writes the outbox in its own
# transaction. The key-share lock passes over an endpoint that is being removed, which would fail that transaction.
_ANNOUNCE = """
CREATE FUNCTION announce_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE deliveries d SET status = 'pending', due_at = now(), attempts = 0, generation = generation + 1
    FROM ticket_comments c WHERE c.run_id = NEW.id AND d.comment_id = c.id;

    IF NEW.finished_at IS NOT NULL THEN
        INSERT INTO deliveries (id, due_at, endpoint_id, type, run_id, batch_id, ending)
        SELECT gen_random_uuid(), now(), e.id, told.type, told.run_id, told.batch_id, told.ending
        FROM endpoints e JOIN (VALUES
            ('run', 'run.' || NEW.status, NEW.id, NULL::uuid, json_build_object(
                'status', NEW.status, 'reason', NEW.reason, 'reason_code', NEW.reason_code,
                'plan_version', NEW.plan_version, 'finished_at', NEW.finished_at)),
            ('batch', 'batch.finished', NULL, NEW.batch_id, NULL)
        ) told (subject, type, run_id, batch_id, ending) ON told.subject = ANY (e.events)
        WHERE e.enabled AND coalesce(e.team_id, NEW.team_id) = NEW.team_id
          AND coalesce(told.run_id, told.batch_id) IS NOT NULL
        FOR KEY SHARE OF e
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER UPDATE OF status ON runs FOR EACH ROW
WHEN (OLD.status <> NEW.status AND NOT ARRAY[OLD.status, NEW.status] <@ ARRAY['queued', 'running', 'waiting'])
EXECUTE FUNCTION announce_run();
"""


def upgrade() -> None:
    op.create_table(
        "endpoints",
        sa.Column("encrypted_url", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=True),
        sa.Column("events", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("encrypted_secret", sa.Text(), nullable=False),
        sa.Column("held_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("endpoints_team_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("endpoints_pkey")),
        sa.UniqueConstraint("name", name=op.f("endpoints_name_key")),
    )
    op.create_table(
        "connections",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("api_url", sa.Text(), nullable=False),
        sa.Column("encrypted_token", sa.Text(), nullable=False),
        sa.Column("username", sa.Text(), nullable=True),
        sa.Column("app_id", sa.Text(), nullable=True),
        sa.Column("installation_id", sa.Text(), nullable=True),
        sa.Column("account", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("key_id", sa.Uuid(), nullable=False),
        sa.Column("team_id", sa.Uuid(), nullable=False),
        sa.Column("repo", sa.Text(), nullable=True),
        sa.Column("rules", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("profile", sa.Text(), nullable=True),
        sa.Column("budget_usd", sa.Numeric(), nullable=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("projects", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("allow", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("allow_writers", sa.Boolean(), nullable=False),
        sa.Column("public_repos", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("runs_per_ticket", sa.Integer(), nullable=False),
        sa.Column("poll_seconds", sa.Integer(), nullable=False),
        sa.Column("poll_due_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("polled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("poll_error", sa.Text(), nullable=True),
        sa.Column("paced_until", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("encrypted_secret", sa.Text(), nullable=False),
        sa.Column("held_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("kind IN ('github', 'gitlab', 'jira', 'linear')", name=op.f("connections_known_kind")),
        sa.ForeignKeyConstraint(["key_id"], ["api_keys.id"], name=op.f("connections_key_id_fkey")),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("connections_team_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("connections_pkey")),
        sa.UniqueConstraint("name", name=op.f("connections_name_key")),
    )
    op.create_table(
        "heard_projects",
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name=op.f("heard_projects_connection_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("connection_id", "project", name=op.f("heard_projects_pkey")),
    )
    op.create_table(
        "inbound_events",
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("ticket", sa.Text(), nullable=True),
        sa.Column("person", sa.Text(), nullable=True),
        sa.Column("trigger", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("awaited_run_id", sa.Uuid(), nullable=True),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock_timestamp()"), nullable=False
        ),
        sa.CheckConstraint("(status = 'pending') = (due_at IS NOT NULL)", name=op.f("inbound_events_pending_is_due")),
        sa.CheckConstraint(
            "status IN ('pending', 'acted', 'ignored', 'refused', 'failed')", name=op.f("inbound_events_known_status")
        ),
        sa.ForeignKeyConstraint(["awaited_run_id"], ["runs.id"], name=op.f("inbound_events_awaited_run_id_fkey")),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name=op.f("inbound_events_connection_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("inbound_events_pkey")),
        sa.UniqueConstraint("connection_id", "fingerprint", name=op.f("inbound_events_connection_id_fingerprint_key")),
    )
    op.create_index(
        op.f("inbound_events_connection_id_created_at_id_idx"),
        "inbound_events",
        ["connection_id", "created_at", "id"],
        unique=False,
    )
    op.create_index(
        op.f("inbound_events_connection_id_due_at_idx"),
        "inbound_events",
        ["connection_id", "due_at"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_table(
        "ticket_comments",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("ticket", sa.Text(), nullable=False),
        sa.Column("ticket_id", sa.Text(), nullable=True),
        sa.Column("repo_id", sa.Uuid(), nullable=True),
        sa.Column("run_id", sa.Uuid(), nullable=True),
        sa.Column("notice", sa.Text(), nullable=True),
        sa.Column("runs", sa.Integer(), server_default="0", nullable=False),
        sa.Column("labelled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("is_confidential", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("remote_id", sa.Text(), nullable=True),
        sa.Column("creating_since", sa.DateTime(timezone=True), nullable=True),
        sa.Column("body_sha256", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name=op.f("ticket_comments_connection_id_fkey"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("ticket_comments_repo_id_fkey")),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("ticket_comments_run_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("ticket_comments_pkey")),
        sa.UniqueConstraint(
            "connection_id",
            "ticket",
            "repo_id",
            name=op.f("ticket_comments_connection_id_ticket_repo_id_key"),
            postgresql_nulls_not_distinct=True,
        ),
    )
    op.create_index(
        op.f("ticket_comments_connection_id_ticket_id_idx"),
        "ticket_comments",
        ["connection_id", "ticket_id"],
        unique=False,
    )
    op.create_index(op.f("ticket_comments_run_id_idx"), "ticket_comments", ["run_id"], unique=False)
    op.create_table(
        "deliveries",
        sa.Column("status", sa.Text(), server_default="pending", nullable=False),
        sa.Column("generation", sa.Integer(), server_default="0", nullable=False),
        sa.Column("connection_id", sa.Uuid(), nullable=True),
        sa.Column("comment_id", sa.Uuid(), nullable=True),
        sa.Column("is_bulk", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("endpoint_id", sa.Uuid(), nullable=True),
        sa.Column("type", sa.Text(), nullable=True),
        sa.Column("run_id", sa.Uuid(), nullable=True),
        sa.Column("batch_id", sa.Uuid(), nullable=True),
        sa.Column("ending", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("payload", sa.Text(), nullable=True),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock_timestamp()"), nullable=False
        ),
        sa.CheckConstraint("(status = 'pending') = (due_at IS NOT NULL)", name=op.f("deliveries_pending_is_due")),
        sa.CheckConstraint("status IN ('pending', 'sent', 'failed')", name=op.f("deliveries_known_status")),
        sa.CheckConstraint("num_nonnulls(comment_id, endpoint_id) = 1", name=op.f("deliveries_comment_or_callback")),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name=op.f("deliveries_batch_id_fkey")),
        sa.ForeignKeyConstraint(
            ["comment_id"], ["ticket_comments.id"], name=op.f("deliveries_comment_id_fkey"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name=op.f("deliveries_connection_id_fkey"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["endpoint_id"], ["endpoints.id"], name=op.f("deliveries_endpoint_id_fkey"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("deliveries_run_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("deliveries_pkey")),
        sa.UniqueConstraint("comment_id", name=op.f("deliveries_comment_id_key")),
    )
    op.create_index(
        op.f("deliveries_connection_id_is_bulk_due_at_idx"),
        "deliveries",
        ["connection_id", "is_bulk", "due_at"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(op.f("deliveries_created_at_id_idx"), "deliveries", ["created_at", "id"], unique=False)
    op.create_index(
        op.f("deliveries_endpoint_id_batch_id_idx"),
        "deliveries",
        ["endpoint_id", "batch_id"],
        unique=True,
        postgresql_where=sa.text("payload IS NULL"),
    )
    op.create_index(
        op.f("deliveries_endpoint_id_due_at_idx"),
        "deliveries",
        ["endpoint_id", "due_at"],
        unique=False,
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        op.f("deliveries_status_created_at_id_idx"), "deliveries", ["status", "created_at", "id"], unique=False
    )
    op.get_bind().exec_driver_sql(_ANNOUNCE)


def downgrade() -> None:
    op.execute("DROP FUNCTION announce_run CASCADE")
    op.execute("DROP TABLE deliveries, ticket_comments, inbound_events, heard_projects, connections, endpoints")
