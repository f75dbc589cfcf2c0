BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE events (
        position INTEGER PRIMARY KEY,
        stream TEXT NOT NULL,
        version INTEGER NOT NULL,
        type TEXT NOT NULL,
        data TEXT NOT NULL,
        operation_id TEXT,
        time REAL NOT NULL,
        UNIQUE (stream, version)
    );
INSERT INTO "events" VALUES(1,'alice',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79821720465868139268e+09);
INSERT INTO "events" VALUES(2,'bob',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79821720465917634962e+09);
INSERT INTO "events" VALUES(3,'carol',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79821720465922570229e+09);
INSERT INTO "events" VALUES(4,'transfer/transfer-1',1,'TransferRequested','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','transfer/transfer-1/request-transfer',1.79821720534706544873e+09);
INSERT INTO "events" VALUES(5,'transfer/transfer-2',1,'TransferRequested','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','transfer/transfer-2/request-transfer',1.79821720535624551776e+09);
INSERT INTO "events" VALUES(6,'alice',2,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-1/debit',1.79821720547484111786e+09);
INSERT INTO "events" VALUES(7,'alice',3,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79821720556458306307e+09);
INSERT INTO "events" VALUES(8,'bob',2,'CreditConfirmed','{"account":"bob","amount_cents":2500}','transfer/transfer-1/credit',1.7982172056569402218e+09);
INSERT INTO "events" VALUES(9,'transfer/transfer-2',2,'TransferFailed','{"reason":"there is no account nobody"}','transfer/transfer-2/credit',1.79821720569912600522e+09);
INSERT INTO "events" VALUES(10,'alice',4,'DebitPaidBack','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79821720577762699131e+09);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('2016febb99a6');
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
INSERT INTO "operations" VALUES('transfer/transfer-1/request-transfer','request-transfer','succeeded','none','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','{}',NULL,NULL,1798217205346550,1798217205347445,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/request-transfer','request-transfer','succeeded','none','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','{}',NULL,NULL,1798217205347695,1798217205356537,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-1/debit','debit','succeeded','none','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798217205474444,1798217205474890,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-1/credit','credit','succeeded','none','{"account":"bob","amount_cents":2500}','{"account":"bob","amount_cents":2500}',NULL,NULL,1798217205656442,1798217205656986,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/credit','credit','failed','none','{"account":"nobody","amount_cents":2500}','{"reason":"there is no account nobody"}',NULL,NULL,1798217205698137,1798217205698456,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/debit','debit','succeeded','done','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798217205564109,1798217205564637,1798217205777700);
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
CREATE TABLE snapshots (stream TEXT PRIMARY KEY, version INTEGER, balance_cents INTEGER);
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
INSERT INTO "spans" VALUES('transfer-1','b05b250c6ca900d4e7c44f568ef7a71c','3066e7072fb8a655',NULL,'bank','process request-transfer',1798217205346591,1798217205347570,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"616f49ed3b1a-5","messaging.message.conversation_id":"transfer-1","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-1/request-transfer","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','c55e3ef27be9f12f',NULL,'bank','process request-transfer',1798217205347710,1798217205356622,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"616f49ed3b1a-6","messaging.message.conversation_id":"transfer-2","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-2/request-transfer","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','b05b250c6ca900d4e7c44f568ef7a71c','0d2cc2983546ae0f','56c9f1f8b3c7d4c3','bank','process debit',1798217205474463,1798217205475073,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"39c76d17c21e-9","messaging.message.conversation_id":"transfer-1","saga.message":"debit","saga.operation_id":"transfer/transfer-1/debit","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','2952e01cee53ffd5','50e939e38f81c86d','bank','process debit',1798217205564132,1798217205564900,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"39c76d17c21e-10","messaging.message.conversation_id":"transfer-2","saga.message":"debit","saga.operation_id":"transfer/transfer-2/debit","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','b05b250c6ca900d4e7c44f568ef7a71c','c86866d39dfd52bc','63137662288ad4b1','bank','process credit',1798217205656468,1798217205657192,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"39c76d17c21e-11","messaging.message.conversation_id":"transfer-1","saga.message":"credit","saga.operation_id":"transfer/transfer-1/credit","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','0c1ab685b503fcb8','2dad3d8574898c30','bank','process credit',1798217205698156,1798217205699347,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"39c76d17c21e-12","messaging.message.conversation_id":"transfer-2","saga.message":"credit","saga.operation_id":"transfer/transfer-2/credit","saga.admission":"run","saga.operation.state":"failed"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ff7eb4c7067bf91e09b95ff719ee6c8a','521d51cd053afd5e','c01cd3df051cad78','bank','process payback',1798217205776392,1798217205777840,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"39c76d17c21e-13","messaging.message.conversation_id":"transfer-2","saga.message":"payback","saga.operation_id":"transfer/transfer-2/debit/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX events_by_operation ON events (operation_id);
COMMIT;
