BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('da7ba3473316');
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
INSERT INTO "operations" VALUES('purchase/p-1/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_c5211ebeda28903f"}',NULL,NULL,1798217205401414,1798217205472586,NULL);
INSERT INTO "operations" VALUES('purchase/p-4/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_234a51c98d1bf6ef"}',NULL,NULL,1798217205401887,1798217205472951,NULL);
INSERT INTO "operations" VALUES('purchase/p-2/payment','charge','succeeded','done','{"amount_cents":2500}','{"charge_id":"ch_e0b9de41002636bc"}',NULL,NULL,1798217205401759,1798217205472875,1798217206496412);
INSERT INTO "operations" VALUES('purchase/p-3/payment','charge','fenced','none','null','{"reason":"never received"}',NULL,NULL,1798217207418190,1798217207418336,NULL);
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL,
        traceparent TEXT,
        body BLOB NOT NULL
    );
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('participant',1);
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
INSERT INTO "spans" VALUES('p-1','a4fc950b2957d171e5814b9001cf7d5c','8b88fea30e13d797','8b67c3898d6f2809','payment','process charge',1798217205401440,1798217205401739,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"39c76d17c21e-2","messaging.message.conversation_id":"p-1","saga.message":"charge","saga.operation_id":"purchase/p-1/payment","saga.admission":"run","saga.operation.state":"under way"}',NULL);
INSERT INTO "spans" VALUES('p-2','fb64178d339f5c00e3d34004e1bc4706','37b3b03907a34a13','bdfbdd012235e920','payment','process charge',1798217205401764,1798217205401877,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"39c76d17c21e-4","messaging.message.conversation_id":"p-2","saga.message":"charge","saga.operation_id":"purchase/p-2/payment","saga.admission":"run","saga.operation.state":"under way"}',NULL);
INSERT INTO "spans" VALUES('p-4','cec68729c36a81aabf70f8fd10c0c573','cb0ad6f31ca9eafd','e3fc1ad98a4f75d0','payment','process charge',1798217205401891,1798217205401958,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"39c76d17c21e-8","messaging.message.conversation_id":"p-4","saga.message":"charge","saga.operation_id":"purchase/p-4/payment","saga.admission":"run","saga.operation.state":"under way"}',NULL);
INSERT INTO "spans" VALUES('p-1','a4fc950b2957d171e5814b9001cf7d5c','bfdb0418b51025e1','8b88fea30e13d797','payment','call charge',1798217205435411,1798217205461084,'{"saga.call":"charge","saga.operation_id":"purchase/p-1/payment","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','fb64178d339f5c00e3d34004e1bc4706','65e48eda77227912','37b3b03907a34a13','payment','call charge',1798217205435619,1798217205462205,'{"saga.call":"charge","saga.operation_id":"purchase/p-2/payment","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-4','cec68729c36a81aabf70f8fd10c0c573','a66b558c1aa24ba6','cb0ad6f31ca9eafd','payment','call charge',1798217205435678,1798217205462754,'{"saga.call":"charge","saga.operation_id":"purchase/p-4/payment","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','fb64178d339f5c00e3d34004e1bc4706','41c7772bbf286274','70a8af3f89f72b65','payment','process refund',1798217206479769,1798217206480056,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"39c76d17c21e-20","messaging.message.conversation_id":"p-2","saga.message":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','fb64178d339f5c00e3d34004e1bc4706','e911bcbc68f1e68e','41c7772bbf286274','payment','call refund',1798217206488921,1798217206495625,'{"saga.call":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-3','d54ed81a0edb3cc803cd4f884c0669d1','adfefda00bc107ed','ab6869ac905a08d4','payment','process inquire',1798217207418200,1798217207418493,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"39c76d17c21e-25","messaging.message.conversation_id":"p-3","saga.message":"inquire","saga.operation_id":"purchase/p-3/payment","saga.admission":"fence","saga.operation.state":"fenced"}',NULL);
INSERT INTO "spans" VALUES('p-4','cec68729c36a81aabf70f8fd10c0c573','5334385b956d2262','d5f4ebb28ccf63fd','payment','process inquire',1798217207418535,1798217207418623,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"39c76d17c21e-26","messaging.message.conversation_id":"p-4","saga.message":"inquire","saga.operation_id":"purchase/p-4/payment","saga.admission":"repeat outcome","saga.operation.state":"succeeded"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
COMMIT;
