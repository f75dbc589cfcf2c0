BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('82b3852c2c4a');
CREATE TABLE movements (operation_id TEXT, kind TEXT, quantity INTEGER, time REAL);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','reserve',1,1.79856155349146080014e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','reserve',1,1.79856155349187111849e+09);
INSERT INTO "movements" VALUES('purchase/p-1/reservation','reserve',1,1.79856155350714588163e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','reserve',1,1.79856155350766038891e+09);
INSERT INTO "movements" VALUES('purchase/p-3/reservation','release',1,1.79856155448974966998e+09);
INSERT INTO "movements" VALUES('purchase/p-4/reservation','release',1,1.79856155449118661877e+09);
INSERT INTO "movements" VALUES('purchase/p-2/reservation','release',1,1.79856155450645422942e+09);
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
INSERT INTO "operations" VALUES('purchase/p-1/reservation','reserve','succeeded','none','{"quantity":1}','{}',NULL,NULL,1798561553506900,1798561553507163,NULL);
INSERT INTO "operations" VALUES('purchase/p-3/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798561553491122,1798561553491524,1798561554489767);
INSERT INTO "operations" VALUES('purchase/p-4/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798561553491778,1798561553491885,1798561554491199);
INSERT INTO "operations" VALUES('purchase/p-2/reservation','reserve','succeeded','done','{"quantity":1}','{}',NULL,NULL,1798561553507573,1798561553507675,1798561554506469);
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
INSERT INTO "spans" VALUES('p-3','e31621411cfa6836f4eef55ab3232eb7','42c13cebac745135','5c22b3c833f2ddda','reservation','process reserve',1798561553491152,1798561553491733,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"284664ceb8ece0bc8622","messaging.message.conversation_id":"p-3","saga.message":"reserve","saga.operation_id":"purchase/p-3/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-4','3ab9b29e70ea3c6f2ebe3148411797e7','0b605f237fdc1b64','0291a8da58678d4e','reservation','process reserve',1798561553491787,1798561553491932,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"b07ccb7dcc70c6ca3df2","messaging.message.conversation_id":"p-4","saga.message":"reserve","saga.operation_id":"purchase/p-4/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-1','22cd22c40de986c2b7656fd6dd49b0dc','080c0312173e2fa6','044f9e8bad218a10','reservation','process reserve',1798561553506909,1798561553507553,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"c9ed4db56b24f2501e6e","messaging.message.conversation_id":"p-1","saga.message":"reserve","saga.operation_id":"purchase/p-1/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','09a1b3f337c299be','7e0a6c9c96968c3c','reservation','process reserve',1798561553507577,1798561553507726,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"1012a6fad65571d36886","messaging.message.conversation_id":"p-2","saga.message":"reserve","saga.operation_id":"purchase/p-2/reservation","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-3','e31621411cfa6836f4eef55ab3232eb7','4a2ea54f7a1c691d','3d164cbe25e73bfc','reservation','process release',1798561554489564,1798561554489852,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"2939aa363863303633cb","messaging.message.conversation_id":"p-3","saga.message":"release","saga.operation_id":"purchase/p-3/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-4','3ab9b29e70ea3c6f2ebe3148411797e7','a35f208ac7f94ec5','a896be0adf0aec2a','reservation','process release',1798561554491078,1798561554491264,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"6ba431043120af310476","messaging.message.conversation_id":"p-4","saga.message":"release","saga.operation_id":"purchase/p-4/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','15844963b0c6a440','ab007a722e81e0f0','reservation','process release',1798561554506332,1798561554506537,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.reservation","messaging.message.id":"2fab1fcfb5597f5ba222","messaging.message.conversation_id":"p-2","saga.message":"release","saga.operation_id":"purchase/p-2/reservation/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"reservation"}',NULL);
CREATE TABLE stock (supplied INTEGER NOT NULL, available INTEGER NOT NULL);
INSERT INTO "stock" VALUES(1000000000000,999999999999);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX movements_by_operation ON movements (operation_id);
COMMIT;
