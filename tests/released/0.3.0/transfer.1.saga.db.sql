BEGIN TRANSACTION;
CREATE TABLE actions (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        who TEXT NOT NULL,
        reason TEXT NOT NULL,
        done_us INTEGER NOT NULL
    , saga TEXT, event TEXT);
CREATE TABLE control (
        store_id TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        details TEXT NOT NULL
    , term TEXT NOT NULL DEFAULT '', sequence INTEGER NOT NULL DEFAULT 0, decided_term TEXT NOT NULL DEFAULT '', decided_sequence INTEGER NOT NULL DEFAULT 0, place TEXT NOT NULL DEFAULT '', spans_from_us INTEGER NOT NULL DEFAULT 0);
INSERT INTO "control" VALUES('1eb2ccdd5fee9c0c',3,1798724140775483,'{"setup":{"version":1,"code":{"plans":[{"version":1,"after_us":0,"steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since_us":0,"succeeded":"DebitConfirmed","after":[],"point_of_no_return":false},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since_us":0,"succeeded":"CreditConfirmed","after":["debit"],"point_of_no_return":true}}}],"messages":{"TransferRequested":{"transfer_id":{"required":true,"accepts":["string"],"limits":{}},"source":{"required":false,"accepts":["string"],"limits":{}},"target":{"required":false,"accepts":["string"],"limits":{}},"amount_cents":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"DebitConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"TransferFailed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"debit.pending":{},"payback.confirmed":{},"payback.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"payback.fenced":{},"CreditConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"credit.pending":{}},"starters":["TransferRequested"],"workflow":null,"result":null,"upgrades":{},"aliases":{}},"counts":[2]},"checked_code":"04c3e6c25527b1c0b873705a","driver":"1eb2ccdd5fee9c0c","begun":[0]}','ec61fe55e5cf',5,'ec61fe55e5cf',5,'vm:/tmp/tmp6hbimgyf/lab',0);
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
INSERT INTO "history" VALUES(1,1,1798724140738748,1798724140745631,'transfer-1','TransferRequested','e93391fefa449022a78a','applied','',NULL,'[{"type":"debit","to":"bank","operation_id":"transfer/transfer-1/debit","data":{"account":"alice","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226539333339316665666134343930323261373861222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D31222C22736F75726365223A22616C696365222C22746172676574223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F407374617274222C22636175736174696F6E6964223A226530356635613665313239613635323538303764222C227472616365706172656E74223A2230302D30393430613761616564393965313836643739646633366432313532386435332D373838363563313935656261303630662D3031227D','{"version":1,"standing":{"status":"pending","unknown":["debit"],"waiting_for":["debit"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-0940a7aaed99e186d79df36d21528d53-9c90c8ee3d7d454e-01"}}','{"fields":"{\"request\":{\"transfer_id\":\"transfer-1\",\"source\":\"alice\",\"target\":\"bob\",\"amount_cents\":2500}}","call debit":{"name":"debit","data":{"account":"alice","amount_cents":2500},"amount_cents":2500,"to":"bank","undo":"payback","is_declared":true}}','["00-0940a7aaed99e186d79df36d21528d53-9c90c8ee3d7d454e-01",null,"9c90c8ee3d7d454e",1798724140743103,1108,"sagalab.log.transfer.1",null]');
INSERT INTO "history" VALUES(2,2,1798724140766474,1798724140768316,'transfer-1','DebitConfirmed','97e7dfcf65272d34cdeb','applied','','{"debit":"succeeded"}','[{"type":"credit","to":"bank","operation_id":"transfer/transfer-1/credit","data":{"account":"bob","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223937653764666366363532373264333463646562222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F6465626974222C22636175736174696F6E6964223A223339303536616432613635643765626239646630222C227472616365706172656E74223A2230302D30393430613761616564393965313836643739646633366432313532386435332D306561393031643631396538363037312D3031227D','{"version":1,"standing":{"status":"pending","unknown":["credit"],"waiting_for":["credit"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":2,"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-0940a7aaed99e186d79df36d21528d53-9c90c8ee3d7d454e-01"}}','{"call credit":{"name":"credit","data":{"account":"bob","amount_cents":2500},"amount_cents":2500,"to":"bank","after":["debit"],"point_of_no_return":true,"number":1,"is_declared":true},"progress debit":{"state":"succeeded","result":{"account":"alice","amount_cents":2500}}}','["00-0940a7aaed99e186d79df36d21528d53-9c90c8ee3d7d454e-01",null,"b1fd3ab0cd5e587d",1798724140767715,436,"sagalab.log.transfer.1",null]');
INSERT INTO "history" VALUES(3,3,1798724140775483,1798724140777040,'transfer-1','CreditConfirmed','3620ac57439bdedd782a','applied','','{"credit":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223336323061633537343339626465646437383261222C22736F75726365223A2262616E6B222C2274797065223A22437265646974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F637265646974222C22636175736174696F6E6964223A223436313465323266376232383539336637653730222C227472616365706172656E74223A2230302D30393430613761616564393965313836643739646633366432313532386435332D633161363662663865613064313061382D3031227D','{"version":1,"standing":{"status":"completed"},"ended":true,"armings":{"remind_after":2,"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-0940a7aaed99e186d79df36d21528d53-9c90c8ee3d7d454e-01"}}','{"course":{"phase":"completed"},"progress credit":{"state":"succeeded","result":{"account":"bob","amount_cents":2500}}}','["00-0940a7aaed99e186d79df36d21528d53-9c90c8ee3d7d454e-01",null,"6dfec5adbc3b8ad5",1798724140776190,764,"sagalab.log.transfer.1",null]');
CREATE TABLE labels (label TEXT, saga TEXT, PRIMARY KEY (label, saga)) WITHOUT ROWID;
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL,
        traceparent TEXT,
        body BLOB NOT NULL
    );
CREATE TABLE parked (
        saga TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        error TEXT NOT NULL,
        traceback TEXT,
        since_us INTEGER NOT NULL,
        attempts INTEGER NOT NULL
    );
CREATE TABLE parked_functions (
        saga TEXT PRIMARY KEY,
        error TEXT NOT NULL,
        traceback TEXT NOT NULL,
        since_us INTEGER NOT NULL
    );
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
CREATE TABLE parts (
        saga TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT,
        PRIMARY KEY (saga, name)
    ) WITHOUT ROWID;
INSERT INTO "parts" VALUES('transfer-1','call credit','{"name":"credit","data":{"account":"bob","amount_cents":2500},"amount_cents":2500,"to":"bank","after":["debit"],"point_of_no_return":true,"number":1,"is_declared":true}');
INSERT INTO "parts" VALUES('transfer-1','call debit','{"name":"debit","data":{"account":"alice","amount_cents":2500},"amount_cents":2500,"to":"bank","undo":"payback","is_declared":true}');
INSERT INTO "parts" VALUES('transfer-1','course','{"phase":"completed"}');
INSERT INTO "parts" VALUES('transfer-1','fields','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}}');
INSERT INTO "parts" VALUES('transfer-1','progress credit','{"state":"succeeded","result":{"account":"bob","amount_cents":2500}}');
INSERT INTO "parts" VALUES('transfer-1','progress debit','{"state":"succeeded","result":{"account":"alice","amount_cents":2500}}');
CREATE TABLE publications (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        message BLOB NOT NULL,
        status TEXT NOT NULL DEFAULT 'pending',
        error TEXT,
        UNIQUE (sequence, time_us)
    );
CREATE TABLE rewound (saga TEXT PRIMARY KEY, versions TEXT, deadlines TEXT NOT NULL);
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
INSERT INTO "sagas" VALUES('transfer-1',3,'completed',1,0,0,'',0,1798724140738748,1798724140777040,0,0,0,0);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('coordinator',7);
INSERT INTO "schema_versions" VALUES('outbox',1);
INSERT INTO "schema_versions" VALUES('spans',1);
CREATE TABLE spans (
        saga TEXT NOT NULL,
        trace_id TEXT NOT NULL,
        span_id TEXT NOT NULL,
        parent_id TEXT,
        service TEXT NOT NULL,
        name TEXT NOT NULL,
        start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL,
        attributes TEXT NOT NULL,
        links TEXT
    );
CREATE TABLE terms (term TEXT PRIMARY KEY, last INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "terms" VALUES('',0);
CREATE INDEX sagas_newest_first ON sagas (started_us DESC);
CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;
CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;
CREATE INDEX publications_open ON publications (status) WHERE status != 'done';
CREATE TRIGGER drop_part AFTER INSERT ON parts WHEN NEW.value IS NULL
    BEGIN DELETE FROM parts WHERE saga = NEW.saga AND name = NEW.name; END;
CREATE TRIGGER add_labels AFTER INSERT ON parts WHEN NEW.name = 'labels' BEGIN
        REPLACE INTO labels SELECT key || '=' || value, NEW.saga FROM json_each(NEW.value);
    END;
CREATE TRIGGER drop_labels AFTER DELETE ON parts WHEN OLD.name = 'labels' BEGIN
        DELETE FROM labels
        WHERE saga = OLD.saga AND label IN (SELECT key || '=' || value FROM json_each(OLD.value));
    END;
CREATE INDEX history_by_saga ON history (saga);
CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';
CREATE INDEX unapplied_by_saga ON history (saga) WHERE verdict IN ('duplicate', 'rejected');
CREATE INDEX history_by_sending ON history (saga, sending) WHERE sending IS NOT NULL;
CREATE INDEX spans_by_saga ON spans (saga);
DELETE FROM "sqlite_sequence";
COMMIT;
