"""The scripts for PostgreSQL. All that are missing run in one transaction."""

# `owner` is the session that is carrying out the work, or sending the message.
RECORDS = (
    # Release 0.1.0.
    """
    CREATE TABLE {ours}.identity AS SELECT left(md5(gen_random_uuid()::text), 12) AS identity;

    CREATE TABLE {ours}.operations (
        id text COLLATE "C" PRIMARY KEY,
        name text NOT NULL,
        action text NOT NULL,
        undo text NOT NULL,
        command text NOT NULL,
        outcome text NOT NULL,
        action_asked text,
        undo_asked text,
        received_us bigint NOT NULL,
        decided_us bigint,
        undone_us bigint,
        owner bigint
    );
    CREATE INDEX ON {ours}.operations (owner) WHERE action = 'under way' OR undo = 'under way';
    CREATE INDEX ON {ours}.operations (coalesce(undone_us, decided_us));

    CREATE TABLE {ours}.outbox (
        key text NOT NULL,
        subject text NOT NULL,
        message_id text NOT NULL,
        traceparent text,
        body bytea NOT NULL,
        id bigserial PRIMARY KEY,
        owner bigint
    );

    CREATE TABLE {ours}.spans (
        saga text NOT NULL,
        trace_id text NOT NULL,
        span_id text NOT NULL,
        parent_id text,
        service text NOT NULL,
        name text NOT NULL,
        start_us bigint NOT NULL,
        end_us bigint NOT NULL,
        attributes text NOT NULL,
        links text,
        id bigserial PRIMARY KEY
    );
    CREATE INDEX ON {ours}.spans (saga);

    CREATE TABLE {ours}.complaints (
        time_us bigint, saga text, message text, reason text, id bigserial PRIMARY KEY
    );
    """,
    # Release 0.3.0.
    """
    -- Release 0.2.0 stored a fenced compensation as one that was done at no time.
    UPDATE {ours}.operations SET undo = 'fenced' WHERE undo = 'done' AND undone_us IS NULL;

    -- Release 0.1.0 left events without an owner, for the process that was sending earlier ones.
    -- If there is none, they get an owner that is not alive, so that the next process adopts them.
    UPDATE {ours}.outbox SET owner = -1 WHERE owner IS NULL
        AND NOT EXISTS (SELECT FROM {ours}.outbox WHERE key = '#events' AND owner IS NOT NULL);

    ALTER TABLE {ours}.operations
        ADD COLUMN open_attempt text NOT NULL DEFAULT 'several',
        ADD COLUMN is_unwanted boolean NOT NULL DEFAULT false,
        ADD COLUMN last_error text,
        ADD COLUMN pruned text;
    """,
)
EVENTS = (
    # Release 0.2.0.
    """
    CREATE TABLE {ours}.sent_events (
        message_id text NOT NULL,
        subject text NOT NULL,
        type text NOT NULL,
        saga text NOT NULL,
        operation_id text,
        sequence bigint,
        time_us bigint NOT NULL,
        id bigserial PRIMARY KEY
    );
    """,
    # Release 0.3.0.
    """
    CREATE TABLE {ours}.kept_events (
        subject text NOT NULL,
        message_id text NOT NULL UNIQUE,
        traceparent text,
        body bytea NOT NULL,
        sequence bigint NOT NULL,
        time_us bigint NOT NULL,
        id bigserial,
        PRIMARY KEY (subject, id)
    );
    """,
)
