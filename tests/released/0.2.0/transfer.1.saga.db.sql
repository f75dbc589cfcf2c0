BEGIN TRANSACTION;
CREATE TABLE actions (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        who TEXT NOT NULL,
        reason TEXT NOT NULL,
        done_us INTEGER NOT NULL
    );
CREATE TABLE control (
        store_id TEXT NOT NULL,
        claim TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        details TEXT NOT NULL
    );
INSERT INTO "control" VALUES('1f9aff0b54653ef2','2-e5ddc0043c0a8073',3,1798561553530339,'{"generation":{"number":0,"id":"","version":1,"takes_live":false,"code":{"plans":[{"version":1,"after_us":0,"steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since_us":0,"succeeded":"DebitConfirmed","after":[],"point_of_no_return":false},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since_us":0,"succeeded":"CreditConfirmed","after":["debit"],"point_of_no_return":true}}}],"messages":{"TransferRequested":{"transfer_id":{"required":true,"accepts":["string"],"limits":{}},"source":{"required":false,"accepts":["string"],"limits":{}},"target":{"required":false,"accepts":["string"],"limits":{}},"amount_cents":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"DebitConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"TransferFailed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"debit.pending":{},"payback.confirmed":{},"payback.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"payback.fenced":{},"CreditConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"credit.pending":{}},"starters":["TransferRequested"],"workflow":null},"counts":[2],"next_count":null,"is_frozen":false},"ancestors":[],"abandoned":{},"floor":{"checkpoint":[0,0],"history_id":0,"why":""},"replay_until":0,"pruned_us":0,"moved_through":0,"took_live":false,"has_followed":false,"undone_by_hand":[],"skipped":{},"state_schema":"f3c976f7c8e3762782ddfa6e","checked_code":"7ace1c3f03766f35178a33f0","steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since_us":0,"succeeded":"DebitConfirmed","after":[],"point_of_no_return":false},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since_us":0,"succeeded":"CreditConfirmed","after":["debit"],"point_of_no_return":true}},"stall":null}');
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
        packed_sent TEXT,
        packed_message BLOB,
        packed_state TEXT,
        packed_instance TEXT
    , sent TEXT AS (replace(replace(replace(replace(CAST(packed_sent AS TEXT), char(1), '{"type":"'), char(2), '","to":"'), char(3), '","operation_id":"'), char(4), '","data":{')) VIRTUAL, message BLOB AS (iif(event = '?', packed_message, CAST(replace(replace(replace(replace(replace(CAST(packed_message AS TEXT), char(1), '{"specversion":"1.0","id":"'), char(2), '","subject":"'), char(3), ',"operationid":"'), char(4), '","causationid":"'), char(5), '","traceparent":"00-') AS BLOB))) VIRTUAL, state TEXT AS (replace(replace(replace(replace(replace(CAST(packed_state AS TEXT), char(1), '{"outcome":"unknown","undo":"not due","result":null,"amount_cents":'), char(2), '{"outcome":"succeeded","undo":"not due","result":'), char(3), ',"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}'), char(4), '},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":'), char(5), '"amount_cents":')) VIRTUAL, instance TEXT AS (replace(replace(replace(replace(replace(replace(CAST(packed_instance AS TEXT), char(1), ',"standing":{"status":"pending","unknown":["'), char(2), ',"standing":{"status":"completed"},"ended":true'), char(3), '"],"waiting_for":["'), char(4), '"],"at_risk_cents":'), char(5), '},"deadlines":{"timeout":1.0}'), char(6), ',"armings":{"timeout":1},"starts":{"')) VIRTUAL);
INSERT INTO "history" VALUES(1,1,1798561553500149,1798561553504190,'transfer-1','TransferRequested','f6aba6df24fb81996061','applied','',NULL,'[debitbanktransfer/transfer-1/debit"account":"alice","amount_cents":2500}}]',X'016636616261366466323466623831393936303631222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564027472616E736665722D31222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D31222C22736F75726365223A22616C696365222C22746172676574223A22626F62222C22616D6F756E745F63656E7473223A323530307D037472616E736665722F7472616E736665722D312F4073746172740435616435623361373037313564616561333264610536323761366531356463323934636437386239643131626261373936646466322D313431383033323432383464313130632D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob",2500},"steps":{"debit":2500null}','{"version":1debitdebit2500TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-627a6e15dc294cd78b9d11bba796ddf2-c42560329b1adf2f-01","TransferRequested":"c42560329b1adf2f"}}');
INSERT INTO "history" VALUES(2,2,1798561553519275,1798561553522252,'transfer-1','DebitConfirmed','82230020f48d026abb5a','applied','','{"debit":"succeeded"}','[creditbanktransfer/transfer-1/credit"account":"bob","amount_cents":2500}}]',X'013832323330303230663438643032366162623561222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564027472616E736665722D31222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D037472616E736665722F7472616E736665722D312F64656269740466393936323861363563396435313235623534310536323761366531356463323934636437386239643131626261373936646466322D373137353230336662346535663831372D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob",2500},"steps":{"debit":{"account":"alice",2500},2500,"credit":2500null}','{"version":1creditcredit2500,"armings":{"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-627a6e15dc294cd78b9d11bba796ddf2-c42560329b1adf2f-01","TransferRequested":"c42560329b1adf2f","DebitConfirmed":"7be115b665d38ab9"}}');
INSERT INTO "history" VALUES(3,3,1798561553530339,1798561553531202,'transfer-1','CreditConfirmed','22d720680057a5026d27','applied','','{"credit":"succeeded"}',NULL,X'013232643732303638303035376135303236643237222C22736F75726365223A2262616E6B222C2274797065223A22437265646974436F6E6669726D6564027472616E736665722D31222C2264617461223A7B226163636F756E74223A22626F62222C22616D6F756E745F63656E7473223A323530307D037472616E736665722F7472616E736665722D312F6372656469740438373738366331666130353863366666336134360536323761366531356463323934636437386239643131626261373936646466322D376537306561633435613337666133372D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob",2500},"steps":{"debit":{"account":"alice",2500},2500,"credit":{"account":"bob",2500},2500"completed"}','{"version":1,"armings":{"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-627a6e15dc294cd78b9d11bba796ddf2-c42560329b1adf2f-01","TransferRequested":"c42560329b1adf2f","DebitConfirmed":"7be115b665d38ab9","CreditConfirmed":"8c2c1eee4bf380c9"}}');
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
CREATE TABLE publications (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        message BLOB NOT NULL,
        status TEXT NOT NULL DEFAULT 'pending',
        error TEXT,
        UNIQUE (sequence, time_us)
    );
CREATE TABLE resumed_functions (since_us INTEGER NOT NULL);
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
INSERT INTO "sagas" VALUES('transfer-1',3,'completed',1,0,0,'',0,1798561553500149,1798561553531202,0,0,0,0);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('coordinator',4);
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
INSERT INTO "spans" VALUES('transfer-1','627a6e15dc294cd78b9d11bba796ddf2','c42560329b1adf2f','14180324284d110c','coordinator','process TransferRequested',1798561553502720,1798561553503126,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.1","messaging.message.id":"f6aba6df24fb81996061","messaging.message.conversation_id":"transfer-1","saga.message":"TransferRequested","saga.operation_id":"transfer/transfer-1/@start","saga.type":"transfer","saga.position":1,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','627a6e15dc294cd78b9d11bba796ddf2','7be115b665d38ab9','7175203fb4e5f817','coordinator','process DebitConfirmed',1798561553520358,1798561553520945,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.1","messaging.message.id":"82230020f48d026abb5a","messaging.message.conversation_id":"transfer-1","saga.message":"DebitConfirmed","saga.operation_id":"transfer/transfer-1/debit","saga.step":"debit","saga.type":"transfer","saga.position":2,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','627a6e15dc294cd78b9d11bba796ddf2','8c2c1eee4bf380c9','7e70eac45a37fa37','coordinator','process CreditConfirmed',1798561553530642,1798561553530976,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.1","messaging.message.id":"22d720680057a5026d27","messaging.message.conversation_id":"transfer-1","saga.message":"CreditConfirmed","saga.operation_id":"transfer/transfer-1/credit","saga.step":"credit","saga.type":"transfer","saga.position":3,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"completed"}',NULL);
CREATE INDEX history_by_saga ON history (saga);
CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';
CREATE INDEX sagas_newest_first ON sagas (started_us DESC);
CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;
CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;
CREATE INDEX publications_open ON publications (status) WHERE status != 'done';
CREATE TRIGGER keep_older_releases_out BEFORE UPDATE OF claim ON control
    WHEN NEW.claim != '' AND NOT instr(NEW.claim, '-')
        AND coalesce(json_extract(NEW.details, '$.generation.counts'), '[1]') != '[1]'
    BEGIN SELECT RAISE(ABORT, 'this saga type has partitions: upgrade this coordinator'); END;
CREATE INDEX spans_by_saga ON spans (saga);
DELETE FROM "sqlite_sequence";
COMMIT;
