BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('46612e872eed');
CREATE TABLE movements (operation_id TEXT, kind TEXT, quantity INTEGER, time REAL);
INSERT INTO "movements" VALUES('purchase/p-1/reservation','reserve',1,1.79821720538555312159e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','reserve',1,1.7982172053862149715e+09);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','reserve',1,1.79821720538637280458e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','reserve',1,1.79821720538651347157e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','release',1,1.79821720639519691464e+09);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','release',1,1.79821720639547157289e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','release',1,1.79821720640193986892e+09);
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
INSERT INTO "operations" VALUES('purchase/p-1/reservation','reserve','succeeded','none','{"quantity":1}','{}',NULL,NULL,1798217205376006,1798217205385664,NULL);
INSERT INTO "operations" VALUES('purchase/p-2/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798217205386072,1798217205386233,1798217206395221);
INSERT INTO "operations" VALUES('purchase/p-3/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798217205386300,1798217205386388,1798217206395485);
INSERT INTO "operations" VALUES('purchase/p-4/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798217205386443,1798217205386528,1798217206401984);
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
INSERT INTO "spans" VALUES('p-1','a4fc950b2957d171e5814b9001cf7d5c','6e614121a5e128ce','8b67c3898d6f2809','reservation','process reserve',1798217205376033,1798217205386005,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"39c76d17c21e-1","messaging.message.conversation_id":"p-1","saga.message":"reserve","saga.operation_id":"purchase/p-1/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','fb64178d339f5c00e3d34004e1bc4706','d09ee3d150a523dc','bdfbdd012235e920','reservation','process reserve',1798217205386085,1798217205386284,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"39c76d17c21e-3","messaging.message.conversation_id":"p-2","saga.message":"reserve","saga.operation_id":"purchase/p-2/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-3','d54ed81a0edb3cc803cd4f884c0669d1','56f6c331f374be55','20b36f2b095c289a','reservation','process reserve',1798217205386305,1798217205386427,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"39c76d17c21e-5","messaging.message.conversation_id":"p-3","saga.message":"reserve","saga.operation_id":"purchase/p-3/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-4','cec68729c36a81aabf70f8fd10c0c573','2e4b66246ce8d8fc','e3fc1ad98a4f75d0','reservation','process reserve',1798217205386448,1798217205386577,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"39c76d17c21e-7","messaging.message.conversation_id":"p-4","saga.message":"reserve","saga.operation_id":"purchase/p-4/reservation","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-2','fb64178d339f5c00e3d34004e1bc4706','4246c64259b19e0f','fa2ad9111c67bb8a','reservation','process release',1798217206394919,1798217206395354,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"39c76d17c21e-17","messaging.message.conversation_id":"p-2","saga.message":"release","saga.operation_id":"purchase/p-2/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-3','d54ed81a0edb3cc803cd4f884c0669d1','7264a72c4d4d3243','7ae882c0c2bf36f0','reservation','process release',1798217206395394,1798217206395524,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"39c76d17c21e-18","messaging.message.conversation_id":"p-3","saga.message":"release","saga.operation_id":"purchase/p-3/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('p-4','cec68729c36a81aabf70f8fd10c0c573','3c37ec2f39821175','b3fa839be04a25d3','reservation','process release',1798217206395547,1798217206402164,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"39c76d17c21e-19","messaging.message.conversation_id":"p-4","saga.message":"release","saga.operation_id":"purchase/p-4/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
CREATE TABLE stock (supplied INTEGER NOT NULL, available INTEGER NOT NULL);
INSERT INTO "stock" VALUES(1000000000000,999999999999);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX movements_by_operation ON movements (operation_id);
COMMIT;
