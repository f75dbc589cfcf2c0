"""The scripts for SQLite. Each runs in a transaction of its own."""

RECORDS = (
    # Release 0.1.0.
    """
    CREATE TABLE identity (identity TEXT NOT NULL);
    INSERT INTO identity VALUES (lower(hex(randomblob(6))));

    CREATE TABLE operations (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        action TEXT NOT NULL,
        undo TEXT NOT NULL,
        command TEXT NOT NULL,
        outcome TEXT NOT NULL,
        action_asked TEXT,
        undo_asked TEXT,
        received_us INTEGER NOT NULL,
        decided_us INTEGER,
        undone_us INTEGER
    );
    CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';

    CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
    """,
    # Release 0.3.0.
    """
    -- Release 0.2.0 stored a fenced compensation as one that was done at no time.
    UPDATE operations SET undo = 'fenced' WHERE undo = 'done' AND undone_us IS NULL;

    ALTER TABLE operations ADD COLUMN open_attempt TEXT NOT NULL DEFAULT 'several';
    ALTER TABLE operations ADD COLUMN is_unwanted INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE operations ADD COLUMN last_error TEXT;
    ALTER TABLE operations ADD COLUMN pruned TEXT;
    """,
)
EVENTS = (
    # Release 0.2.0.
    """
    CREATE TABLE sagalab_sent_events (
        message_id TEXT NOT NULL,
        subject TEXT NOT NULL,
        type TEXT NOT NULL,
        saga TEXT NOT NULL,
        operation_id TEXT,
        sequence INTEGER,
        time_us INTEGER NOT NULL
    );
    """,
    # Release 0.3.0.
    """
    CREATE TABLE sagalab_kept_events (
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL UNIQUE,
        traceparent TEXT,
        body BLOB NOT NULL,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        id INTEGER PRIMARY KEY
    );
    CREATE INDEX sagalab_kept_events_by_subject ON sagalab_kept_events (subject);
    """,
)
