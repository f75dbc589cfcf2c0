BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('a5cb1a55646b');
CREATE TABLE movements (operation_id TEXT, kind TEXT, quantity INTEGER, time REAL);
INSERT INTO "movements" VALUES('purchase/p-1/reservation','reserve',1,1.79872414074167633057e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','reserve',1,1.79872414074214816096e+09);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','reserve',1,1.79872414074727201465e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','reserve',1,1.79872414074783921241e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','release',1,1.79872414174076271061e+09);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','release',1,1.79872414174540734294e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','release',1,1.79872414174565577508e+09);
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
    , open_attempt TEXT NOT NULL DEFAULT 'several', is_unwanted INTEGER NOT NULL DEFAULT 0, last_error TEXT, pruned TEXT);
INSERT INTO "operations" VALUES('purchase/p-1/reservation','reserve','succeeded','none','{"quantity":1}','{}',NULL,NULL,1798724140741359,1798724140741741,NULL,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('purchase/p-2/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798724140742058,1798724140742166,1798724141740787,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('purchase/p-3/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798724140747134,1798724140747298,1798724141745430,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('purchase/p-4/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798724140747409,1798724140747860,1798724141745669,'several',0,NULL,NULL);
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL,
        traceparent TEXT,
        body BLOB NOT NULL
    );
CREATE TABLE sagalab_kept_events (
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL UNIQUE,
        traceparent TEXT,
        body BLOB NOT NULL,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        id INTEGER PRIMARY KEY
    );
CREATE TABLE sagalab_sent_events (
        message_id TEXT NOT NULL,
        subject TEXT NOT NULL,
        type TEXT NOT NULL,
        saga TEXT NOT NULL,
        operation_id TEXT,
        sequence INTEGER,
        time_us INTEGER NOT NULL
    );
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('participant',2);
INSERT INTO "schema_versions" VALUES('outbox',1);
INSERT INTO "schema_versions" VALUES('spans',1);
INSERT INTO "schema_versions" VALUES('events',2);
INSERT INTO "schema_versions" VALUES('own',1);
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
INSERT INTO "spans" VALUES('p-1','4dcc7702412fe3ed8b642ad325519332','d7b75ad541f9219c','43cb2075261b66b0','reservation','process reserve',1798724140741395,1798724140742011,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"5796487e7bb2bf4d370c","messaging.message.conversation_id":"p-1","saga.message":"reserve","saga.operation_id":"purchase/p-1/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-2','3c10351695cea67a969883d7ea2de650','5283cd0941365ccb','690a3c11b0cfdc94','reservation','process reserve',1798724140742063,1798724140742210,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"b2b29a7e2b125acebe94","messaging.message.conversation_id":"p-2","saga.message":"reserve","saga.operation_id":"purchase/p-2/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-3','859d2e766ca606e34fe06104dc4e9011','f8ca9f4a121b2b8b','6c03f0981bc4bca0','reservation','process reserve',1798724140747142,1798724140747389,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"59691d44a962c79f66c6","messaging.message.conversation_id":"p-3","saga.message":"reserve","saga.operation_id":"purchase/p-3/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-4','9c611e6e167ce07ec0ab15bdc74eb20f','8066dd6effddea3d','c58bee1cb40e3028','reservation','process reserve',1798724140747413,1798724140747921,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"900eea51ac2883de193e","messaging.message.conversation_id":"p-4","saga.message":"reserve","saga.operation_id":"purchase/p-4/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-2','3c10351695cea67a969883d7ea2de650','5bf9db482d6a89e7','481bf2c9933619bc','reservation','process release',1798724141740555,1798724141740874,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"2a3eac943534d0bda6b4","messaging.message.conversation_id":"p-2","saga.message":"release","saga.operation_id":"purchase/p-2/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-3','859d2e766ca606e34fe06104dc4e9011','73ece5798681c6fd','3ece536d8dc10dae','reservation','process release',1798724141745135,1798724141745549,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"8026eb5098e70836d0f2","messaging.message.conversation_id":"p-3","saga.message":"release","saga.operation_id":"purchase/p-3/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-4','9c611e6e167ce07ec0ab15bdc74eb20f','06b95475291db288','bd501e03cb3b56a7','reservation','process release',1798724141745575,1798724141745704,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"232d192eeb5f41ee91c2","messaging.message.conversation_id":"p-4","saga.message":"release","saga.operation_id":"purchase/p-4/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
CREATE TABLE stock (supplied INTEGER NOT NULL, available INTEGER NOT NULL);
INSERT INTO "stock" VALUES(1000000000000,999999999999);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX sagalab_kept_events_by_subject ON sagalab_kept_events (subject);
CREATE INDEX movements_by_operation ON movements (operation_id);
COMMIT;
