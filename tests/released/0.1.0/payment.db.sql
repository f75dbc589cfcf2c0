BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('478fa23ee20b');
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
INSERT INTO "operations" VALUES('purchase/p-1/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_9d25e732622f48b8"}',NULL,NULL,1798218997791300,1798218997839200,NULL);
INSERT INTO "operations" VALUES('purchase/p-4/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_98f9e2ef7254f61f"}',NULL,NULL,1798218997800907,1798218997839583,NULL);
INSERT INTO "operations" VALUES('purchase/p-2/payment','charge','succeeded','done','{"amount_cents":2500}','{"charge_id":"ch_bae009ea8054c768"}',NULL,NULL,1798218997791756,1798218997839465,1798218998792103);
INSERT INTO "operations" VALUES('purchase/p-3/payment','charge','fenced','none','null','{"reason":"never received"}',NULL,NULL,1798218999776674,1798218999776788,NULL);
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
INSERT INTO "spans" VALUES('p-1','7ce35e2f4b529c8f3e59cdf2535efcd6','d69b27177997a446','d229c8d210ec85e9','payment','process charge',1798218997791329,1798218997791718,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"ecec1e32557b-2","messaging.message.conversation_id":"p-1","saga.message":"charge","saga.operation_id":"purchase/p-1/payment","saga.admission":"run","saga.operation.state":"under way"}',NULL);
INSERT INTO "spans" VALUES('p-2','5a9cbb1f87c4990e7d1b03f06071d8c0','54731c5a12e463d5','3019cd3719396ac6','payment','process charge',1798218997791767,1798218997800866,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"ecec1e32557b-4","messaging.message.conversation_id":"p-2","saga.message":"charge","saga.operation_id":"purchase/p-2/payment","saga.admission":"run","saga.operation.state":"under way"}',NULL);
INSERT INTO "spans" VALUES('p-4','538067140373318b962257c9f3c0a433','69c99eee150ffc22','517794354c248bd7','payment','process charge',1798218997800921,1798218997801142,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"ecec1e32557b-8","messaging.message.conversation_id":"p-4","saga.message":"charge","saga.operation_id":"purchase/p-4/payment","saga.admission":"run","saga.operation.state":"under way"}',NULL);
INSERT INTO "spans" VALUES('p-1','7ce35e2f4b529c8f3e59cdf2535efcd6','d30c01f8ebd14f06','d69b27177997a446','payment','call charge',1798218997816550,1798218997836452,'{"saga.call":"charge","saga.operation_id":"purchase/p-1/payment","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','5a9cbb1f87c4990e7d1b03f06071d8c0','687c42dd3cc9868a','54731c5a12e463d5','payment','call charge',1798218997816791,1798218997836528,'{"saga.call":"charge","saga.operation_id":"purchase/p-2/payment","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-4','538067140373318b962257c9f3c0a433','50a75777c969380f','69c99eee150ffc22','payment','call charge',1798218997816951,1798218997836557,'{"saga.call":"charge","saga.operation_id":"purchase/p-4/payment","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','5a9cbb1f87c4990e7d1b03f06071d8c0','d51593862d57c256','bfa10e30789e01e1','payment','process refund',1798218998788323,1798218998788546,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"ecec1e32557b-20","messaging.message.conversation_id":"p-2","saga.message":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','5a9cbb1f87c4990e7d1b03f06071d8c0','af51f1824c033625','d51593862d57c256','payment','call refund',1798218998790193,1798218998791579,'{"saga.call":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.outcome":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-3','e226c9a9b39734066fdef463d5960210','7b8d517b7909fe13','4be52d149f65a184','payment','process inquire',1798218999776684,1798218999776914,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"ecec1e32557b-25","messaging.message.conversation_id":"p-3","saga.message":"inquire","saga.operation_id":"purchase/p-3/payment","saga.admission":"fence","saga.operation.state":"fenced"}',NULL);
INSERT INTO "spans" VALUES('p-4','538067140373318b962257c9f3c0a433','3349afc89f6b1e87','ece10adf0a8dcad9','payment','process inquire',1798218999782143,1798218999782320,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"ecec1e32557b-26","messaging.message.conversation_id":"p-4","saga.message":"inquire","saga.operation_id":"purchase/p-4/payment","saga.admission":"repeat outcome","saga.operation.state":"succeeded"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
COMMIT;
