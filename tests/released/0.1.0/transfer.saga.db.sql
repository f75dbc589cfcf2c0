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
INSERT INTO "control" VALUES('f4862d6ad2bec7dd','1e5d2d07627987fe',7,1798218997929403,'{"generation":{"number":0,"id":"","version":1,"takes_live":false},"floor":{"checkpoint":[0,0],"history_id":0,"why":""},"replay_until":0,"pruned_us":0,"took_live":false,"has_followed":false,"undone_by_hand":[],"state_schema":"7a256070277b9f9112173b27","steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since_us":0},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since_us":0}},"stall":null}');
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
        state TEXT,
        instance TEXT
    );
INSERT INTO "history" VALUES(1,1,1798218997738430,1798218997753282,'transfer-1','TransferRequested','d1d8c9fb0c8d-1','applied','',NULL,'[{"type":"debit","to":"bank","operation_id":"transfer/transfer-1/debit","data":{"account":"alice","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226431643863396662306338642D31222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D31222C22736F75726365223A22616C696365222C22746172676574223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F407374617274222C22636175736174696F6E6964223A223765343138303263336131612D35222C227472616365706172656E74223A2230302D33366635323531636239393637636136613964303336346463303539663338352D333934323263393138646462316630372D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500},"steps":{"debit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["debit"],"waiting_for":["debit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":1},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-36f5251cb9967ca6a9d0364dc059f385-b6a99f857b97c710-01","TransferRequested":"b6a99f857b97c710"}}');
INSERT INTO "history" VALUES(2,2,1798218997748787,1798218997773685,'transfer-2','TransferRequested','d1d8c9fb0c8d-2','applied','',NULL,'[{"type":"debit","to":"bank","operation_id":"transfer/transfer-2/debit","data":{"account":"alice","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226431643863396662306338642D32222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D32222C22736F75726365223A22616C696365222C22746172676574223A226E6F626F6479222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F407374617274222C22636175736174696F6E6964223A223765343138303263336131612D36222C227472616365706172656E74223A2230302D66363864306634613364373236366631396635396238383835333730396164612D316233633639343935363932646639652D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["debit"],"waiting_for":["debit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-f68d0f4a3d7266f19f59b88853709ada-ba118b50e80adcfb-01","TransferRequested":"ba118b50e80adcfb"}}');
INSERT INTO "history" VALUES(3,3,1798218997807286,1798218997824647,'transfer-1','DebitConfirmed','d1d8c9fb0c8d-3','applied','','{"debit":"succeeded"}','[{"type":"credit","to":"bank","operation_id":"transfer/transfer-1/credit","data":{"account":"bob","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226431643863396662306338642D33222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F6465626974222C22636175736174696F6E6964223A226563656331653332353537622D39222C227472616365706172656E74223A2230302D33366635323531636239393637636136613964303336346463303539663338352D303033333861653530316134313431332D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"not due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["credit"],"waiting_for":["credit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-36f5251cb9967ca6a9d0364dc059f385-b6a99f857b97c710-01","TransferRequested":"b6a99f857b97c710","DebitConfirmed":"bc9dec0ae64e7781"}}');
INSERT INTO "history" VALUES(4,4,1798218997823078,1798218997844248,'transfer-2','DebitConfirmed','d1d8c9fb0c8d-4','applied','','{"debit":"succeeded"}','[{"type":"credit","to":"bank","operation_id":"transfer/transfer-2/credit","data":{"account":"nobody","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226431643863396662306338642D34222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F6465626974222C22636175736174696F6E6964223A226563656331653332353537622D3130222C227472616365706172656E74223A2230302D66363864306634613364373236366631396635396238383835333730396164612D616165336530393262666139313464642D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"not due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["credit"],"waiting_for":["credit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":2},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-f68d0f4a3d7266f19f59b88853709ada-ba118b50e80adcfb-01","TransferRequested":"ba118b50e80adcfb","DebitConfirmed":"9f47834dcf220b13"}}');
INSERT INTO "history" VALUES(5,5,1798218997859997,1798218997884383,'transfer-1','CreditConfirmed','d1d8c9fb0c8d-5','applied','','{"credit":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226431643863396662306338642D35222C22736F75726365223A2262616E6B222C2274797065223A22437265646974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F637265646974222C22636175736174696F6E6964223A226563656331653332353537622D3131222C227472616365706172656E74223A2230302D33366635323531636239393637636136613964303336346463303539663338352D633436363033353965373639353933622D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"not due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"succeeded","undo":"not due","result":{"account":"bob","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":"completed"}','{"version":1,"standing":{"status":"completed"},"ended":true,"armings":{"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-36f5251cb9967ca6a9d0364dc059f385-b6a99f857b97c710-01","TransferRequested":"b6a99f857b97c710","DebitConfirmed":"bc9dec0ae64e7781","CreditConfirmed":"83a6694773853e15"}}');
INSERT INTO "history" VALUES(6,6,1798218997891377,1798218997905618,'transfer-2','TransferFailed','d1d8c9fb0c8d-6','applied','there is no account nobody','{"credit":"failed","intent":"to cancel"}','[{"type":"payback","to":"bank","operation_id":"transfer/transfer-2/debit/undo","data":{}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226431643863396662306338642D36222C22736F75726365223A2262616E6B222C2274797065223A225472616E736665724661696C6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B22726561736F6E223A227468657265206973206E6F206163636F756E74206E6F626F6479227D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F637265646974222C22636175736174696F6E6964223A226563656331653332353537622D3132222C227472616365706172656E74223A2230302D66363864306634613364373236366631396635396238383835333730396164612D373362623064646439633365323333652D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"failed","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":true,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"cancelling","due":["payback"],"waiting_for":["payback"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-f68d0f4a3d7266f19f59b88853709ada-ba118b50e80adcfb-01","TransferRequested":"ba118b50e80adcfb","DebitConfirmed":"9f47834dcf220b13","TransferFailed":"e88ba202578f65ac","#intent":"e88ba202578f65ac"}}');
INSERT INTO "history" VALUES(7,7,1798218997929403,1798218997941635,'transfer-2','payback.confirmed','d1d8c9fb0c8d-7','applied','','{"payback":"confirmed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226431643863396662306338642D37222C22736F75726365223A2262616E6B222C2274797065223A227061796261636B2E636F6E6669726D6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B7D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F64656269742F756E646F222C22636175736174696F6E6964223A226563656331653332353537622D3133222C227472616365706172656E74223A2230302D66363864306634613364373236366631396635396238383835333730396164612D653465336432333538353637393539382D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"confirmed","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"failed","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":true,"retrying":false,"escalated":false,"backoff_times":1,"settled":"cancelled"}','{"version":1,"standing":{"status":"cancelled"},"ended":true,"armings":{"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-f68d0f4a3d7266f19f59b88853709ada-ba118b50e80adcfb-01","TransferRequested":"ba118b50e80adcfb","DebitConfirmed":"9f47834dcf220b13","TransferFailed":"e88ba202578f65ac","#intent":"e88ba202578f65ac","payback.confirmed":"39e7c7159c35f26b"}}');
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL,
        traceparent TEXT,
        body BLOB NOT NULL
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
INSERT INTO "sagas" VALUES('transfer-1',5,'completed',1,0,0,'',0,1798218997738430,1798218997884383,0,0,0,0);
INSERT INTO "sagas" VALUES('transfer-2',7,'cancelled',1,0,0,'',0,1798218997748787,1798218997941635,0,0,0,0);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('coordinator',1);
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
INSERT INTO "spans" VALUES('transfer-1','36f5251cb9967ca6a9d0364dc059f385','b6a99f857b97c710','39422c918ddb1f07','coordinator','process TransferRequested',1798218997747002,1798218997750495,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d1d8c9fb0c8d-1","messaging.message.conversation_id":"transfer-1","saga.message":"TransferRequested","saga.operation_id":"transfer/transfer-1/@start","saga.type":"transfer","saga.position":1,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','ba118b50e80adcfb','1b3c69495692df9e','coordinator','process TransferRequested',1798218997770322,1798218997770908,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d1d8c9fb0c8d-2","messaging.message.conversation_id":"transfer-2","saga.message":"TransferRequested","saga.operation_id":"transfer/transfer-2/@start","saga.type":"transfer","saga.position":2,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','36f5251cb9967ca6a9d0364dc059f385','bc9dec0ae64e7781','00338ae501a41413','coordinator','process DebitConfirmed',1798218997814536,1798218997820917,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d1d8c9fb0c8d-3","messaging.message.conversation_id":"transfer-1","saga.message":"DebitConfirmed","saga.operation_id":"transfer/transfer-1/debit","saga.type":"transfer","saga.position":3,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','9f47834dcf220b13','aae3e092bfa914dd','coordinator','process DebitConfirmed',1798218997834121,1798218997834743,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d1d8c9fb0c8d-4","messaging.message.conversation_id":"transfer-2","saga.message":"DebitConfirmed","saga.operation_id":"transfer/transfer-2/debit","saga.type":"transfer","saga.position":4,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','36f5251cb9967ca6a9d0364dc059f385','83a6694773853e15','c4660359e769593b','coordinator','process CreditConfirmed',1798218997873112,1798218997873859,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d1d8c9fb0c8d-5","messaging.message.conversation_id":"transfer-1","saga.message":"CreditConfirmed","saga.operation_id":"transfer/transfer-1/credit","saga.type":"transfer","saga.position":5,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"completed"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','e88ba202578f65ac','73bb0ddd9c3e233e','coordinator','process TransferFailed',1798218997900649,1798218997902099,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d1d8c9fb0c8d-6","messaging.message.conversation_id":"transfer-2","saga.message":"TransferFailed","saga.operation_id":"transfer/transfer-2/credit","saga.type":"transfer","saga.position":6,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"cancelling","saga.note":"there is no account nobody"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','39e7c7159c35f26b','e4e3d23585679598','coordinator','process payback.confirmed',1798218997935985,1798218997936600,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d1d8c9fb0c8d-7","messaging.message.conversation_id":"transfer-2","saga.message":"payback.confirmed","saga.operation_id":"transfer/transfer-2/debit/undo","saga.type":"transfer","saga.position":7,"saga.verdict":"applied","saga.status.before":"cancelling","saga.status.after":"cancelled"}',NULL);
CREATE INDEX history_by_saga ON history (saga);
CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';
CREATE INDEX sagas_newest_first ON sagas (started_us DESC);
CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;
CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;
CREATE INDEX publications_open ON publications (status) WHERE status != 'done';
CREATE INDEX spans_by_saga ON spans (saga);
DELETE FROM "sqlite_sequence";
COMMIT;
