BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('7b56df2a9281');
CREATE TABLE movements (operation_id TEXT, kind TEXT, quantity INTEGER, time REAL);
INSERT INTO "movements" VALUES('purchase/p-1/reservation','reserve',1,1.79821899776837801927e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','reserve',1,1.79821899777011132235e+09);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','reserve',1,1.79821899777034068107e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','reserve',1,1.79821899777051591876e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','release',1,1.79821899876162457458e+09);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','release',1,1.79821899876195335395e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','release',1,1.79821899876217842105e+09);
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
INSERT INTO "operations" VALUES('purchase/p-1/reservation','reserve','succeeded','none','{"quantity":1}','{}',NULL,NULL,1798218997768097,1798218997769534,NULL);
INSERT INTO "operations" VALUES('purchase/p-2/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798218997769929,1798218997770136,1798218998761651);
INSERT INTO "operations" VALUES('purchase/p-3/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798218997770240,1798218997770358,1798218998761970);
INSERT INTO "operations" VALUES('purchase/p-4/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798218997770436,1798218997770531,1798218998762192);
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
INSERT INTO "spans" VALUES('p-1','7ce35e2f4b529c8f3e59cdf2535efcd6','05837760cc468015','d229c8d210ec85e9','reservation','process reserve',1798218997768121,1798218997769859,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"ecec1e32557b-1","messaging.message.conversation_id":"p-1","saga.message":"reserve","saga.operation_id":"purchase/p-1/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','5a9cbb1f87c4990e7d1b03f06071d8c0','2733ae99ab4bfbe4','3019cd3719396ac6','reservation','process reserve',1798218997769939,1798218997770219,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"ecec1e32557b-3","messaging.message.conversation_id":"p-2","saga.message":"reserve","saga.operation_id":"purchase/p-2/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-3','e226c9a9b39734066fdef463d5960210','e78ca46dbc041472','69506f0aaf60dbe4','reservation','process reserve',1798218997770247,1798218997770418,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"ecec1e32557b-5","messaging.message.conversation_id":"p-3","saga.message":"reserve","saga.operation_id":"purchase/p-3/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-4','538067140373318b962257c9f3c0a433','5bf49aa0f153d280','517794354c248bd7','reservation','process reserve',1798218997770441,1798218997770620,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"ecec1e32557b-7","messaging.message.conversation_id":"p-4","saga.message":"reserve","saga.operation_id":"purchase/p-4/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','5a9cbb1f87c4990e7d1b03f06071d8c0','589dddd195783398','f264a8b5bd15f050','reservation','process release',1798218998761354,1798218998761791,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"ecec1e32557b-17","messaging.message.conversation_id":"p-2","saga.message":"release","saga.operation_id":"purchase/p-2/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-3','e226c9a9b39734066fdef463d5960210','3f16401816c73ba6','c4a56e8c3c726e8b','reservation','process release',1798218998761840,1798218998762031,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"ecec1e32557b-18","messaging.message.conversation_id":"p-3","saga.message":"release","saga.operation_id":"purchase/p-3/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-4','538067140373318b962257c9f3c0a433','2fe5dc2aeeff9de5','2c3b0b7aebe3be3c','reservation','process release',1798218998762088,1798218998762236,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"ecec1e32557b-19","messaging.message.conversation_id":"p-4","saga.message":"release","saga.operation_id":"purchase/p-4/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
CREATE TABLE stock (supplied INTEGER NOT NULL, available INTEGER NOT NULL);
INSERT INTO "stock" VALUES(1000000000000,999999999999);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX movements_by_operation ON movements (operation_id);
COMMIT;
