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
INSERT INTO "control" VALUES('3ac51aa01fa8011f',4,1798724140781465,'{"setup":{"version":1,"code":{"plans":[{"version":1,"after_us":0,"steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since_us":0,"succeeded":"DebitConfirmed","after":[],"point_of_no_return":false},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since_us":0,"succeeded":"CreditConfirmed","after":["debit"],"point_of_no_return":true}}}],"messages":{"TransferRequested":{"transfer_id":{"required":true,"accepts":["string"],"limits":{}},"source":{"required":false,"accepts":["string"],"limits":{}},"target":{"required":false,"accepts":["string"],"limits":{}},"amount_cents":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"DebitConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"TransferFailed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"debit.pending":{},"payback.confirmed":{},"payback.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"payback.fenced":{},"CreditConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"credit.pending":{}},"starters":["TransferRequested"],"workflow":null,"result":null,"upgrades":{},"aliases":{}},"counts":[2]},"checked_code":"04c3e6c25527b1c0b873705a","driver":"3ac51aa01fa8011f","begun":[1]}','5ea651f4a0e7',6,'5ea651f4a0e7',5,'vm:/tmp/tmp6hbimgyf/lab',0);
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
INSERT INTO "history" VALUES(1,1,1798724140742742,1798724140746956,'transfer-2','TransferRequested','9c7b7144a9fdac8756ee','applied','',NULL,'[{"type":"debit","to":"bank","operation_id":"transfer/transfer-2/debit","data":{"account":"alice","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223963376237313434613966646163383735366565222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D32222C22736F75726365223A22616C696365222C22746172676574223A226E6F626F6479222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F407374617274222C22636175736174696F6E6964223A226161303736366663623263343764383561633332222C227472616365706172656E74223A2230302D63613062303163326432656230306463313535643737396431653462313237652D333635373737613931326461383632372D3031227D','{"version":1,"standing":{"status":"pending","unknown":["debit"],"waiting_for":["debit"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01"}}','{"fields":"{\"request\":{\"transfer_id\":\"transfer-2\",\"source\":\"alice\",\"target\":\"nobody\",\"amount_cents\":2500}}","call debit":{"name":"debit","data":{"account":"alice","amount_cents":2500},"amount_cents":2500,"to":"bank","undo":"payback","is_declared":true}}','["00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01",null,"4e0f535f4672795d",1798724140745938,879,"sagalab.log.transfer.0",null]');
INSERT INTO "history" VALUES(2,2,1798724140764130,1798724140766497,'transfer-2','DebitConfirmed','e57ffbc494ac3497c3d1','applied','','{"debit":"succeeded"}','[{"type":"credit","to":"bank","operation_id":"transfer/transfer-2/credit","data":{"account":"nobody","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226535376666626334393461633334393763336431222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F6465626974222C22636175736174696F6E6964223A223136633039373030633962306335616531373530222C227472616365706172656E74223A2230302D63613062303163326432656230306463313535643737396431653462313237652D383065343361623465363733386334332D3031227D','{"version":1,"standing":{"status":"pending","unknown":["credit"],"waiting_for":["credit"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":2,"timeout":2},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01"}}','{"call credit":{"name":"credit","data":{"account":"nobody","amount_cents":2500},"amount_cents":2500,"to":"bank","after":["debit"],"point_of_no_return":true,"number":1,"is_declared":true},"progress debit":{"state":"succeeded","result":{"account":"alice","amount_cents":2500}}}','["00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01",null,"fef26f31cdde80f3",1798724140765733,613,"sagalab.log.transfer.0",null]');
INSERT INTO "history" VALUES(3,3,1798724140773392,1798724140774855,'transfer-2','TransferFailed','2b11fc6358e3090ca574','applied','there is no account nobody','{"credit":"failed","intent":"to cancel"}','[{"type":"payback","to":"bank","operation_id":"transfer/transfer-2/debit/undo","data":{}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223262313166633633353865333039306361353734222C22736F75726365223A2262616E6B222C2274797065223A225472616E736665724661696C6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B22726561736F6E223A227468657265206973206E6F206163636F756E74206E6F626F6479227D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F637265646974222C22636175736174696F6E6964223A223264316432343963656137316637363066376533222C227472616365706172656E74223A2230302D63613062303163326432656230306463313535643737396431653462313237652D373561636639323165643137353334622D3031227D','{"version":1,"standing":{"status":"cancelling","due":["payback"],"waiting_for":["payback"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":2,"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01","#intent":"7c1c3a8216b7aa2e"}}','{"course":{"phase":"cancelling","reason":"there is no account nobody"},"progress credit":{"state":"failed"},"progress debit":{"state":"undo due","result":{"account":"alice","amount_cents":2500}}}','["00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01",null,"7c1c3a8216b7aa2e",1798724140774038,663,"sagalab.log.transfer.0",null]');
INSERT INTO "history" VALUES(4,4,1798724140781465,1798724140782520,'transfer-2','payback.confirmed','443b34d72f9ed029124f','applied','','{"payback":"confirmed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223434336233346437326639656430323931323466222C22736F75726365223A2262616E6B222C2274797065223A227061796261636B2E636F6E6669726D6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B7D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F64656269742F756E646F222C22636175736174696F6E6964223A223262636566376332313064613530373364343732222C227472616365706172656E74223A2230302D63613062303163326432656230306463313535643737396431653462313237652D396239323364353963626233333334642D3031227D','{"version":1,"standing":{"status":"cancelled"},"ended":true,"armings":{"remind_after":2,"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01","#intent":"7c1c3a8216b7aa2e"}}','{"course":{"phase":"cancelled","reason":"there is no account nobody"},"progress debit":{"state":"undone","result":{"account":"alice","amount_cents":2500}}}','["00-ca0b01c2d2eb00dc155d779d1e4b127e-4e0f535f4672795d-01",null,"2bb514fbed90ddf0",1798724140781997,457,"sagalab.log.transfer.0",null]');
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
INSERT INTO "parts" VALUES('transfer-2','call credit','{"name":"credit","data":{"account":"nobody","amount_cents":2500},"amount_cents":2500,"to":"bank","after":["debit"],"point_of_no_return":true,"number":1,"is_declared":true}');
INSERT INTO "parts" VALUES('transfer-2','call debit','{"name":"debit","data":{"account":"alice","amount_cents":2500},"amount_cents":2500,"to":"bank","undo":"payback","is_declared":true}');
INSERT INTO "parts" VALUES('transfer-2','course','{"phase":"cancelled","reason":"there is no account nobody"}');
INSERT INTO "parts" VALUES('transfer-2','fields','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}}');
INSERT INTO "parts" VALUES('transfer-2','progress credit','{"state":"failed"}');
INSERT INTO "parts" VALUES('transfer-2','progress debit','{"state":"undone","result":{"account":"alice","amount_cents":2500}}');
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
INSERT INTO "sagas" VALUES('transfer-2',4,'cancelled',1,0,0,'',0,1798724140742742,1798724140782520,0,0,0,0);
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
