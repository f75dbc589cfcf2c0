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
INSERT INTO "control" VALUES('0808e462230f63e9','3f95f769b1347a21',7,1798217205808452,'{"generation":{"number":0,"id":"","version":1},"floor":{"checkpoint":[0,0],"history_id":0,"why":""},"replay_until":0,"pruned_us":0,"took_live":false,"state_schema":"7a256070277b9f9112173b27","steps":{"debit":{"participant":"bank","command":"debit","undo":"payback","harmless":false,"since":0},"credit":{"participant":"bank","command":"credit","undo":null,"harmless":false,"since":0}},"stall":null}');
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
INSERT INTO "history" VALUES(1,1,1798217205400510,1798217205420533,'transfer-1','TransferRequested','d0108311b097-1','applied','',NULL,'[{"type":"debit","to":"bank","operation_id":"transfer/transfer-1/debit","data":{"account":"alice","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226430313038333131623039372D31222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D31222C22736F75726365223A22616C696365222C22746172676574223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C22636175736174696F6E6964223A223631366634396564336231612D35222C227472616365706172656E74223A2230302D62303562323530633663613930306434653763343466353638656637613731632D333036366537303732666238613635352D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500},"steps":{"debit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["debit"],"waiting_for":["debit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":1},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-b05b250c6ca900d4e7c44f568ef7a71c-56c9f1f8b3c7d4c3-01","TransferRequested":"56c9f1f8b3c7d4c3"}}');
INSERT INTO "history" VALUES(2,2,1798217205411304,1798217205455632,'transfer-2','TransferRequested','d0108311b097-3','applied','',NULL,'[{"type":"debit","to":"bank","operation_id":"transfer/transfer-2/debit","data":{"account":"alice","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226430313038333131623039372D33222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D32222C22736F75726365223A22616C696365222C22746172676574223A226E6F626F6479222C22616D6F756E745F63656E7473223A323530307D2C22636175736174696F6E6964223A223631366634396564336231612D36222C227472616365706172656E74223A2230302D66663765623463373036376266393165303962393566663731396565366338612D633535653365663237626539663132662D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["debit"],"waiting_for":["debit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ff7eb4c7067bf91e09b95ff719ee6c8a-50e939e38f81c86d-01","TransferRequested":"50e939e38f81c86d"}}');
INSERT INTO "history" VALUES(3,3,1798217205537007,1798217205576318,'transfer-1','DebitConfirmed','d0108311b097-5','applied','','{"debit":"succeeded"}','[{"type":"credit","to":"bank","operation_id":"transfer/transfer-1/credit","data":{"account":"bob","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226430313038333131623039372D35222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F6465626974222C22636175736174696F6E6964223A223339633736643137633231652D39222C227472616365706172656E74223A2230302D62303562323530633663613930306434653763343466353638656637613731632D306432636332393833353436616530662D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"not due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["credit"],"waiting_for":["credit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-b05b250c6ca900d4e7c44f568ef7a71c-56c9f1f8b3c7d4c3-01","TransferRequested":"56c9f1f8b3c7d4c3","DebitConfirmed":"63137662288ad4b1"}}');
INSERT INTO "history" VALUES(4,4,1798217205597940,1798217205635020,'transfer-2','DebitConfirmed','d0108311b097-6','applied','','{"debit":"succeeded"}','[{"type":"credit","to":"bank","operation_id":"transfer/transfer-2/credit","data":{"account":"nobody","amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226430313038333131623039372D36222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F6465626974222C22636175736174696F6E6964223A223339633736643137633231652D3130222C227472616365706172656E74223A2230302D66663765623463373036376266393165303962393566663731396565366338612D323935326530316365653533666664352D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"not due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"unknown","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"pending","unknown":["credit"],"waiting_for":["credit"],"at_risk_cents":2500},"deadlines":{"timeout":1.0},"armings":{"timeout":2},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ff7eb4c7067bf91e09b95ff719ee6c8a-50e939e38f81c86d-01","TransferRequested":"50e939e38f81c86d","DebitConfirmed":"2dad3d8574898c30"}}');
INSERT INTO "history" VALUES(5,5,1798217205685912,1798217205698684,'transfer-1','CreditConfirmed','d0108311b097-7','applied','','{"credit":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226430313038333131623039372D37222C22736F75726365223A2262616E6B222C2274797065223A22437265646974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F637265646974222C22636175736174696F6E6964223A223339633736643137633231652D3131222C227472616365706172656E74223A2230302D62303562323530633663613930306434653763343466353638656637613731632D633836383636643339646664353262632D3031227D','{"request":{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"not due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"succeeded","undo":"not due","result":{"account":"bob","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":"completed"}','{"version":1,"standing":{"status":"completed"},"ended":true,"armings":{"timeout":2},"starts":{"TransferRequested":"3578f47b0269ac51d5b182b1"},"marks":{"#root":"00-b05b250c6ca900d4e7c44f568ef7a71c-56c9f1f8b3c7d4c3-01","TransferRequested":"56c9f1f8b3c7d4c3","DebitConfirmed":"63137662288ad4b1","CreditConfirmed":"17028c644a551c6b"}}');
INSERT INTO "history" VALUES(6,6,1798217205723994,1798217205746347,'transfer-2','TransferFailed','d0108311b097-8','applied','there is no account nobody','{"credit":"failed","intent":"to cancel"}','[{"type":"payback","to":"bank","operation_id":"transfer/transfer-2/debit/undo","data":{}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226430313038333131623039372D38222C22736F75726365223A2262616E6B222C2274797065223A225472616E736665724661696C6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B22726561736F6E223A227468657265206973206E6F206163636F756E74206E6F626F6479227D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F637265646974222C22636175736174696F6E6964223A223339633736643137633231652D3132222C227472616365706172656E74223A2230302D66663765623463373036376266393165303962393566663731396565366338612D306331616236383562353033666362382D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"due","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"failed","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":true,"retrying":false,"escalated":false,"backoff_times":1,"settled":null}','{"version":1,"standing":{"status":"cancelling","due":["payback"],"waiting_for":["payback"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ff7eb4c7067bf91e09b95ff719ee6c8a-50e939e38f81c86d-01","TransferRequested":"50e939e38f81c86d","DebitConfirmed":"2dad3d8574898c30","TransferFailed":"c01cd3df051cad78","#intent":"c01cd3df051cad78"}}');
INSERT INTO "history" VALUES(7,7,1798217205808452,1798217205835571,'transfer-2','payback.confirmed','d0108311b097-9','applied','','{"payback":"confirmed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226430313038333131623039372D39222C22736F75726365223A2262616E6B222C2274797065223A227061796261636B2E636F6E6669726D6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B7D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F64656269742F756E646F222C22636175736174696F6E6964223A223339633736643137633231652D3133222C227472616365706172656E74223A2230302D66663765623463373036376266393165303962393566663731396565366338612D353231643531636430353361666435652D3031227D','{"request":{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500},"steps":{"debit":{"outcome":"succeeded","undo":"confirmed","result":{"account":"alice","amount_cents":2500},"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null},"credit":{"outcome":"failed","undo":"not due","result":null,"amount_cents":2500,"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}},"cancelling":true,"retrying":false,"escalated":false,"backoff_times":1,"settled":"cancelled"}','{"version":1,"standing":{"status":"cancelled"},"ended":true,"armings":{"timeout":2,"escalate_after":1,"inquire_after":1},"starts":{"TransferRequested":"b6e8a4a6001fcb3338b80055"},"marks":{"#root":"00-ff7eb4c7067bf91e09b95ff719ee6c8a-50e939e38f81c86d-01","TransferRequested":"50e939e38f81c86d","DebitConfirmed":"2dad3d8574898c30","TransferFailed":"c01cd3df051cad78","#intent":"c01cd3df051cad78","payback.confirmed":"1bc8428f98dd2444"}}');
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
INSERT INTO "sagas" VALUES('transfer-1',5,'completed',1,0,0,'',0,1798217205400510,1798217205698684,0,0,0,0);
INSERT INTO "sagas" VALUES('transfer-2',7,'cancelled',1,0,0,'',0,1798217205411304,1798217205835571,0,0,0,0);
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
INSERT INTO "spans" VALUES('transfer-1','b05b250c6ca900d4e7c44f568ef7a71c','56c9f1f8b3c7d4c3','3066e7072fb8a655','coordinator','process TransferRequested',1798217205412519,1798217205413425,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d0108311b097-1","messaging.message.conversation_id":"transfer-1","saga.message":"TransferRequested","saga.type":"transfer","saga.position":1,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','50e939e38f81c86d','c55e3ef27be9f12f','coordinator','process TransferRequested',1798217205453495,1798217205454157,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d0108311b097-3","messaging.message.conversation_id":"transfer-2","saga.message":"TransferRequested","saga.type":"transfer","saga.position":2,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','b05b250c6ca900d4e7c44f568ef7a71c','63137662288ad4b1','0d2cc2983546ae0f','coordinator','process DebitConfirmed',1798217205555041,1798217205555834,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d0108311b097-5","messaging.message.conversation_id":"transfer-1","saga.message":"DebitConfirmed","saga.operation_id":"transfer/transfer-1/debit","saga.type":"transfer","saga.position":3,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','2dad3d8574898c30','2952e01cee53ffd5','coordinator','process DebitConfirmed',1798217205630312,1798217205631095,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d0108311b097-6","messaging.message.conversation_id":"transfer-2","saga.message":"DebitConfirmed","saga.operation_id":"transfer/transfer-2/debit","saga.type":"transfer","saga.position":4,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','b05b250c6ca900d4e7c44f568ef7a71c','17028c644a551c6b','c86866d39dfd52bc','coordinator','process CreditConfirmed',1798217205687293,1798217205692369,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d0108311b097-7","messaging.message.conversation_id":"transfer-1","saga.message":"CreditConfirmed","saga.operation_id":"transfer/transfer-1/credit","saga.type":"transfer","saga.position":5,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"completed"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','c01cd3df051cad78','0c1ab685b503fcb8','coordinator','process TransferFailed',1798217205737877,1798217205739145,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d0108311b097-8","messaging.message.conversation_id":"transfer-2","saga.message":"TransferFailed","saga.operation_id":"transfer/transfer-2/credit","saga.type":"transfer","saga.position":6,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"cancelling","saga.note":"there is no account nobody"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','1bc8428f98dd2444','521d51cd053afd5e','coordinator','process payback.confirmed',1798217205828036,1798217205828659,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.transfer.0","messaging.message.id":"d0108311b097-9","messaging.message.conversation_id":"transfer-2","saga.message":"payback.confirmed","saga.operation_id":"transfer/transfer-2/debit/undo","saga.type":"transfer","saga.position":7,"saga.verdict":"applied","saga.status.before":"cancelling","saga.status.after":"cancelled"}',NULL);
CREATE INDEX history_by_saga ON history (saga);
CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';
CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;
CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;
CREATE INDEX publications_open ON publications (status) WHERE status != 'done';
CREATE INDEX spans_by_saga ON spans (saga);
DELETE FROM "sqlite_sequence";
COMMIT;
