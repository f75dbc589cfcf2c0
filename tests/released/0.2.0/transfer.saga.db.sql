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
INSERT INTO "control" VALUES('47bbd9bf7a9312ef','2-66955acaf6b0501d',7,1798561553529110,'{"generation":{"number":1,"id":"4a14c638d4f8af16","version":1,"takes_live":false,"code":{"plans":[{"version":1,"after_us":0,"steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since_us":0,"succeeded":"DebitConfirmed","after":[],"point_of_no_return":false},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since_us":0,"succeeded":"CreditConfirmed","after":["debit"],"point_of_no_return":true}}}],"messages":{"TransferRequested":{"transfer_id":{"required":true,"accepts":["string"],"limits":{}},"source":{"required":false,"accepts":["string"],"limits":{}},"target":{"required":false,"accepts":["string"],"limits":{}},"amount_cents":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"DebitConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"TransferFailed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"debit.pending":{},"payback.confirmed":{},"payback.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"payback.fenced":{},"CreditConfirmed":{"account":{"required":true,"accepts":["string"],"limits":{}},"amount_cents":{"required":true,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}}},"credit.pending":{}},"starters":["TransferRequested"],"workflow":null},"counts":[2],"next_count":null,"is_frozen":false},"ancestors":["0-"],"abandoned":{},"floor":{"checkpoint":[0,0],"history_id":0,"why":""},"replay_until":0,"pruned_us":0,"moved_through":0,"took_live":false,"has_followed":false,"undone_by_hand":[],"skipped":{},"state_schema":"f3c976f7c8e3762782ddfa6e","checked_code":"7ace1c3f03766f35178a33f0","steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since_us":0,"succeeded":"DebitConfirmed","after":[],"point_of_no_return":false},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since_us":0,"succeeded":"CreditConfirmed","after":["debit"],"point_of_no_return":true}},"stall":null}');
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
INSERT INTO "history" VALUES(1,2,1798561553486102,1798561553494746,'transfer-2','TransferRequested','e15a35f081afe7ef26fe','applied','',NULL,'[debitbanktransfer/transfer-2/debit"account":"alice","amount_cents":2500}}]',X'016531356133356630383161666537656632366665222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564027472616E736665722D32222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D32222C22736F75726365223A22616C696365222C22746172676574223A226E6F626F6479222C22616D6F756E745F63656E7473223A323530307D037472616E736665722F7472616E736665722D322F4073746172740463356263363566303034613338386239646432340537623031623338613139653666306231383934303433373664326639616133332D316235613631626365626263663166352D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody",2500},"steps":{"debit":2500null}','{"version":1debitdebit2500TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-7b01b38a19e6f0b189404376d2f9aa33-ba002abe0416c4a0-01","TransferRequested":"ba002abe0416c4a0"}}');
INSERT INTO "history" VALUES(2,3,1798561553503428,1798561553506646,'transfer-2','DebitConfirmed','70bf5a85f4645a8ccab5','applied','','{"debit":"succeeded"}','[creditbanktransfer/transfer-2/credit"account":"nobody","amount_cents":2500}}]',X'013730626635613835663436343561386363616235222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564027472616E736665722D32222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D037472616E736665722F7472616E736665722D322F64656269740464363364323932336536656166376465663966330537623031623338613139653666306231383934303433373664326639616133332D623266343766366461633862663661372D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody",2500},"steps":{"debit":{"account":"alice",2500},2500,"credit":2500null}','{"version":1creditcredit2500,"armings":{"timeout":2},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-7b01b38a19e6f0b189404376d2f9aa33-ba002abe0416c4a0-01","TransferRequested":"ba002abe0416c4a0","DebitConfirmed":"b7f5d2fb82f43897"}}');
INSERT INTO "history" VALUES(3,5,1798561553516226,1798561553521618,'transfer-2','TransferFailed','ca1cc58d45e72548ac57','applied','there is no account nobody','{"credit":"failed","intent":"to cancel"}','[paybackbanktransfer/transfer-2/debit/undo}}]',X'016361316363353864343565373235343861633537222C22736F75726365223A2262616E6B222C2274797065223A225472616E736665724661696C6564027472616E736665722D32222C2264617461223A7B22726561736F6E223A227468657265206973206E6F206163636F756E74206E6F626F6479227D037472616E736665722F7472616E736665722D322F6372656469740464653333313232633433383438613938333661620537623031623338613139653666306231383934303433373664326639616133332D303965303631613966343536343162382D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody",2500},"steps":{"debit":{"outcome":"succeeded","undo":"due","result":{"account":"alice",2500},2500,"credit":{"outcome":"failed","undo":"not due","result":null,2500},"cancelling":true,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"cancelling","due":["paybackpayback2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-7b01b38a19e6f0b189404376d2f9aa33-ba002abe0416c4a0-01","TransferRequested":"ba002abe0416c4a0","DebitConfirmed":"b7f5d2fb82f43897","TransferFailed":"2e72ebb7d1273726","#intent":"2e72ebb7d1273726"}}');
INSERT INTO "history" VALUES(4,6,1798561553526693,1798561553527549,'transfer-2','payback.confirmed','b9e5457b46a3c576af9f','applied','','{"payback":"confirmed"}',NULL,X'016239653534353762343661336335373661663966222C22736F75726365223A2262616E6B222C2274797065223A227061796261636B2E636F6E6669726D6564027472616E736665722D32222C2264617461223A7B7D037472616E736665722F7472616E736665722D322F64656269742F756E646F0439326631666533626264383162396531396235650537623031623338613139653666306231383934303433373664326639616133332D613431346232376438353239363366622D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody",2500},"steps":{"debit":{"outcome":"succeeded","undo":"confirmed","result":{"account":"alice",2500},2500,"credit":{"outcome":"failed","undo":"not due","result":null,2500},"cancelling":true,"retrying":false,"escalated":false,"backoff_times":1,"settled":"cancelled"}','{"version":1,"standing":{"status":"cancelled"},"ended":true,"armings":{"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-7b01b38a19e6f0b189404376d2f9aa33-ba002abe0416c4a0-01","TransferRequested":"ba002abe0416c4a0","DebitConfirmed":"b7f5d2fb82f43897","TransferFailed":"2e72ebb7d1273726","#intent":"2e72ebb7d1273726","payback.confirmed":"0cf339b9ffa21c18"}}');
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
INSERT INTO "sagas" VALUES('transfer-2',4,'cancelled',1,0,0,'',0,1798561553486102,1798561553527549,0,0,0,0);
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
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','ba002abe0416c4a0','1b5a61bcebbcf1f5','coordinator','process TransferRequested',1798561553492240,1798561553493371,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"e15a35f081afe7ef26fe","messaging.message.conversation_id":"transfer-2","saga.message":"TransferRequested","saga.operation_id":"transfer/transfer-2/@start","saga.type":"transfer","saga.position":2,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','b7f5d2fb82f43897','b2f47f6dac8bf6a7','coordinator','process DebitConfirmed',1798561553505250,1798561553505653,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"70bf5a85f4645a8ccab5","messaging.message.conversation_id":"transfer-2","saga.message":"DebitConfirmed","saga.operation_id":"transfer/transfer-2/debit","saga.step":"debit","saga.type":"transfer","saga.position":3,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','2e72ebb7d1273726','09e061a9f45641b8','coordinator','process TransferFailed',1798561553519540,1798561553519902,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"ca1cc58d45e72548ac57","messaging.message.conversation_id":"transfer-2","saga.message":"TransferFailed","saga.operation_id":"transfer/transfer-2/credit","saga.step":"credit","saga.type":"transfer","saga.position":5,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"cancelling","saga.note":"there is no account nobody"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','0cf339b9ffa21c18','a414b27d852963fb','coordinator','process payback.confirmed',1798561553527008,1798561553527334,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"b9e5457b46a3c576af9f","messaging.message.conversation_id":"transfer-2","saga.message":"payback.confirmed","saga.operation_id":"transfer/transfer-2/debit/undo","saga.step":"debit","saga.type":"transfer","saga.position":6,"saga.verdict":"applied","saga.status.before":"cancelling","saga.status.after":"cancelled"}',NULL);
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
