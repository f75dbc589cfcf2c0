"""The SQL that makes a saga type's store, and brings an earlier one up to date.

Each script runs in a transaction of its own. Append to `SCRIPTS`. A released script stays as it is
until a later release has taken all its work back.
"""

from ...shared.database import Migration
from ..storage.marks import UNJOURNALLED
from .whole_states import move_history

_TABLES = """
    CREATE TABLE control (
        store_id TEXT NOT NULL,
        claim TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        details TEXT NOT NULL
    );
    INSERT INTO control VALUES (lower(hex(randomblob(8))), '', 0, 0, '{}');

    -- A row for each record. `state` and `instance` are the saga after it.
    CREATE TABLE history (
        id INTEGER PRIMARY KEY,
        position INTEGER,  -- NULL for an event from the live path
        time_us INTEGER NOT NULL,
        committed_us INTEGER NOT NULL,
        saga TEXT NOT NULL,
        event TEXT NOT NULL,
        message_id TEXT NOT NULL,
        verdict TEXT NOT NULL,
        note TEXT NOT NULL,
        facts TEXT,
        sent TEXT,
        message BLOB,
        state TEXT,
        instance TEXT
    );
    CREATE INDEX history_by_saga ON history (saga);
    CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';

    -- What lists need of each saga. It follows from the history, whose row `head` is the latest.
    CREATE TABLE sagas (
        id TEXT PRIMARY KEY,
        head INTEGER NOT NULL,
        status TEXT NOT NULL,
        archived INTEGER NOT NULL,
        escalated INTEGER NOT NULL,
        disputed INTEGER NOT NULL,
        waiting_for TEXT NOT NULL,
        at_risk_cents INTEGER NOT NULL,
        started_us INTEGER NOT NULL,
        updated_us INTEGER NOT NULL,
        late INTEGER NOT NULL,
        duplicate INTEGER NOT NULL,
        rejected INTEGER NOT NULL,
        conflict INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX sagas_newest_first ON sagas (started_us DESC);
    CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;

    CREATE TABLE deadlines (
        saga TEXT NOT NULL,
        name TEXT NOT NULL,
        arming INTEGER NOT NULL,
        due_us INTEGER NOT NULL,
        traceparent TEXT,
        firings INTEGER NOT NULL DEFAULT 0,
        message_id TEXT,
        PRIMARY KEY (saga, name)
    ) WITHOUT ROWID;
    CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
    CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;

    CREATE TABLE publications (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        message BLOB NOT NULL,
        status TEXT NOT NULL DEFAULT 'pending',
        error TEXT,
        UNIQUE (sequence, time_us)
    );
    CREATE INDEX publications_open ON publications (status) WHERE status != 'done';

    -- Each skip, reset, rebase, trim, prune and new version.
    CREATE TABLE actions (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        who TEXT NOT NULL,
        reason TEXT NOT NULL,
        done_us INTEGER NOT NULL
    );
    """
_PARKING = """
    CREATE TABLE parked (
        saga TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        error TEXT NOT NULL,
        traceback TEXT,
        since_us INTEGER NOT NULL,
        attempts INTEGER NOT NULL
    );
    -- The records that a parked saga has yet to handle, in the order of `place`. An orphan
    -- is handled at its start's position and time, so where it arrived is kept beside those.
    CREATE TABLE parked_records (
        saga TEXT NOT NULL,
        place INTEGER NOT NULL,
        position INTEGER,
        time_us INTEGER NOT NULL,
        arrived_position INTEGER NOT NULL,
        arrived_us INTEGER NOT NULL,
        event TEXT NOT NULL,
        message_id TEXT NOT NULL,
        message BLOB NOT NULL,
        PRIMARY KEY (saga, place)
    );
    -- Workflows whose function is parked, and which still handle their records.
    CREATE TABLE parked_functions (
        saga TEXT PRIMARY KEY,
        error TEXT NOT NULL,
        traceback TEXT NOT NULL,
        since_us INTEGER NOT NULL
    );
    -- Those that have stopped being parked since the generation began.
    CREATE TABLE resumed_functions (since_us INTEGER NOT NULL);
    """
# Release 0.2.0 named the latest skipped records in the metadata, by their times. For the others,
# and for those of 0.1.0, the history is all that can tell.
_NAME_SKIPPED_RECORDS = """
    ALTER TABLE actions ADD COLUMN saga TEXT;
    ALTER TABLE actions ADD COLUMN event TEXT;
    UPDATE actions SET saga = h.saga, event = h.event FROM history h
    WHERE kind = 'skip' AND h.position = actions.position AND h.time_us = actions.time_us;
    UPDATE actions SET saga = named.value ->> 0, event = named.value ->> 1
    FROM control, json_each(details, '$.skipped') named
    WHERE kind = 'skip' AND named.key = CAST(actions.time_us AS TEXT);
    UPDATE control SET details = json_remove(details, '$.skipped');
    """
# Release 0.1.0 recorded no code, only the steps that it last ran. Those stand in as every version's
# plan, so that the store can be inspected until first_start.py has recorded the code.
_NOTE_WHAT_NEEDS_THE_CODE = """
    UPDATE control SET details = json_set(details, '$.unconverted.money', json('true'))
    WHERE EXISTS (SELECT 1 FROM history);

    UPDATE control SET details = json_set(details,
        '$.unconverted.steps', coalesce(details -> '$.steps', '{}') -> '$',
        '$.unconverted.state_schema', details ->> '$.state_schema',
        '$.generation.code', json_object(
            'messages', json_object(),
            'starters', json_array(),
            'plans', json((
                SELECT json_group_array(json_object(
                    'version', version, 'steps', coalesce(details -> '$.steps', '{}') -> '$'))
                FROM (
                    SELECT details ->> '$.generation.version' AS version FROM control
                    UNION SELECT instance ->> '$.version'
                    FROM sagas JOIN history ON history.id = head
                    ORDER BY 1)))))
    WHERE details ->> '$.generation.version' AND details ->> '$.generation.code' IS NULL;

    UPDATE control SET details = json_remove(details, '$.steps', '$.state_schema');
    """
# What drove a follower's store before the journal is not known.
UNKNOWN_DRIVER = "unknown"
_JOURNAL = f"""
    -- The last entry that the store has applied, and the last that was more than routine.
    ALTER TABLE control ADD COLUMN term TEXT NOT NULL DEFAULT '';
    ALTER TABLE control ADD COLUMN sequence INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE control ADD COLUMN decided_term TEXT NOT NULL DEFAULT '';
    ALTER TABLE control ADD COLUMN decided_sequence INTEGER NOT NULL DEFAULT 0;
    -- The host and the directory in which a node has last opened the store.
    ALTER TABLE control ADD COLUMN place TEXT NOT NULL DEFAULT '';
    -- The earlier terms, each with the last of its entries that the store has applied.
    CREATE TABLE terms (term TEXT PRIMARY KEY, last INTEGER NOT NULL) WITHOUT ROWID;
    -- What a reset keeps of each saga for its replay: the versions of its rounds, and the
    -- name, arming and due time of each of its deadlines.
    CREATE TABLE rewound (saga TEXT PRIMARY KEY, versions TEXT, deadlines TEXT NOT NULL);

    DROP TRIGGER IF EXISTS keep_older_releases_out;
    ALTER TABLE control DROP COLUMN claim;
    DROP TABLE resumed_functions;
    UPDATE control SET
        term = '{UNJOURNALLED}', sequence = time_us,
        decided_term = '{UNJOURNALLED}', decided_sequence = time_us
    WHERE details ->> '$.generation.version';
    """
_SETUP = f"""
    UPDATE control SET details = json_set(details,
        '$.setup', json_remove(details -> '$.generation', '$.number', '$.id', '$.takes_live'),
        '$.driver', iif(details ->> '$.has_followed', '{UNKNOWN_DRIVER}', store_id))
    WHERE details ->> '$.generation.version';
    UPDATE control SET details = json_remove(details,
        '$.generation', '$.ancestors', '$.abandoned', '$.has_followed');
    """
_PARTS = """
    ALTER TABLE history RENAME TO whole_history;
    -- A row for each record. `instance` is the saga's summary after it, and `changes` has each
    -- part that it changed. `span` is what storage/spans.py needs, besides the row, to make a span.
    CREATE TABLE history (
        id INTEGER PRIMARY KEY,
        position INTEGER,  -- NULL for an event from the live path
        time_us INTEGER NOT NULL,
        committed_us INTEGER NOT NULL,
        saga TEXT NOT NULL,
        event TEXT NOT NULL,
        message_id TEXT NOT NULL,
        verdict TEXT NOT NULL,
        note TEXT NOT NULL,
        facts TEXT,
        sent TEXT,
        message BLOB,
        instance TEXT,
        changes TEXT,
        span TEXT,
        -- A client looks for its message before it sends it again, and a history may span years.
        -- This is the id that a client's message had when it was first sent, or for a service's
        -- answer to a start, the id of that start.
        sending TEXT AS (CASE
            WHEN NOT (instr(message, '"source":"client"') OR instr(message, '/@start"')) THEN NULL
            WHEN NOT json_valid(CAST(message AS TEXT)) THEN NULL
            WHEN CAST(message AS TEXT) ->> 'operationid' GLOB '*/@start'
                THEN CAST(message AS TEXT) ->> 'causationid'
            ELSE coalesce(CAST(message AS TEXT) ->> 'original', CAST(message AS TEXT) ->> 'id')
        END) VIRTUAL
    );
    -- Each saga's parts as they are now. They follow from the changes in its history.
    CREATE TABLE parts (
        saga TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT,
        PRIMARY KEY (saga, name)
    ) WITHOUT ROWID;
    CREATE TRIGGER drop_part AFTER INSERT ON parts WHEN NEW.value IS NULL
    BEGIN DELETE FROM parts WHERE saga = NEW.saga AND name = NEW.name; END;
    -- The spans of rows that were committed before this time are past their retention.
    ALTER TABLE control ADD COLUMN spans_from_us INTEGER NOT NULL DEFAULT 0;
    """
_LABELS = """
    -- An index of the parts named `labels`. Each `label` is NAME=VALUE.
    CREATE TABLE labels (label TEXT, saga TEXT, PRIMARY KEY (label, saga)) WITHOUT ROWID;
    CREATE TRIGGER add_labels AFTER INSERT ON parts WHEN NEW.name = 'labels' BEGIN
        REPLACE INTO labels SELECT key || '=' || value, NEW.saga FROM json_each(NEW.value);
    END;
    CREATE TRIGGER drop_labels AFTER DELETE ON parts WHEN OLD.name = 'labels' BEGIN
        DELETE FROM labels
        WHERE saga = OLD.saga AND label IN (SELECT key || '=' || value FROM json_each(OLD.value));
    END;
    """
_FINISH_HISTORY = """
    DROP TABLE whole_history;
    CREATE INDEX history_by_saga ON history (saga);
    CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';
    CREATE INDEX unapplied_by_saga ON history (saga) WHERE verdict IN ('duplicate', 'rejected');
    CREATE INDEX history_by_sending ON history (saga, sending) WHERE sending IS NOT NULL;
    """

SCRIPTS: tuple[Migration, ...] = (
    # Release 0.1.0.
    _TABLES,
    # Release 0.2.0. Its last two scripts made a trigger, and packed the history behind generated
    # columns of the old names. The next release drops both, so no store needs them any longer.
    _PARKING,
    "",
    "",
    # Release 0.3.0.
    _NAME_SKIPPED_RECORDS + _NOTE_WHAT_NEEDS_THE_CODE + _JOURNAL + _SETUP + _PARTS + _LABELS,
    move_history,
    _FINISH_HISTORY,
)
