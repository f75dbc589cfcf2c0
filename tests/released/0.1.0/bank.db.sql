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
INSERT INTO "events" VALUES(1,'alice',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79821899731420135502e+09);
INSERT INTO "events" VALUES(2,'bob',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79821899731438779833e+09);
INSERT INTO "events" VALUES(3,'carol',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79821899731443762783e+09);
INSERT INTO "events" VALUES(4,'transfer/transfer-1',1,'TransferRequested','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','transfer/transfer-1/@start',1.7982189977302541733e+09);
INSERT INTO "events" VALUES(5,'transfer/transfer-2',1,'TransferRequested','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','transfer/transfer-2/@start',1.79821899774509739878e+09);
INSERT INTO "events" VALUES(6,'alice',2,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-1/debit',1.79821899778875279431e+09);
INSERT INTO "events" VALUES(7,'alice',3,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79821899781397628783e+09);
INSERT INTO "events" VALUES(8,'bob',2,'CreditConfirmed','{"account":"bob","amount_cents":2500}','transfer/transfer-1/credit',1.79821899784720206261e+09);
INSERT INTO "events" VALUES(9,'transfer/transfer-2',2,'TransferFailed','{"reason":"there is no account nobody"}','transfer/transfer-2/credit',1.79821899787578153616e+09);
INSERT INTO "events" VALUES(10,'alice',4,'DebitPaidBack','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79821899792023849485e+09);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('9b878c602304');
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
INSERT INTO "operations" VALUES('transfer/transfer-1/@start','request-transfer','succeeded','none','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}',NULL,NULL,1798218997729731,1798218997730304,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/@start','request-transfer','succeeded','none','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}',NULL,NULL,1798218997744625,1798218997745163,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-1/debit','debit','succeeded','none','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798218997788333,1798218997788816,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-1/credit','credit','succeeded','none','{"account":"bob","amount_cents":2500}','{"account":"bob","amount_cents":2500}',NULL,NULL,1798218997846776,1798218997847253,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/credit','credit','failed','none','{"account":"nobody","amount_cents":2500}','{"reason":"there is no account nobody"}',NULL,NULL,1798218997874797,1798218997875154,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/debit','debit','succeeded','done','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798218997813677,1798218997814007,1798218997920312);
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
INSERT INTO "spans" VALUES('transfer-1','36f5251cb9967ca6a9d0364dc059f385','39422c918ddb1f07',NULL,'bank','process request-transfer',1798218997729763,1798218997730723,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"7e41802c3a1a-5","messaging.message.conversation_id":"transfer-1","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-1/@start","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','1b3c69495692df9e',NULL,'bank','process request-transfer',1798218997744653,1798218997745441,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"7e41802c3a1a-6","messaging.message.conversation_id":"transfer-2","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-2/@start","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','36f5251cb9967ca6a9d0364dc059f385','00338ae501a41413','b6a99f857b97c710','bank','process debit',1798218997788357,1798218997789122,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"ecec1e32557b-9","messaging.message.conversation_id":"transfer-1","saga.message":"debit","saga.operation_id":"transfer/transfer-1/debit","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','aae3e092bfa914dd','ba118b50e80adcfb','bank','process debit',1798218997813694,1798218997814189,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"ecec1e32557b-10","messaging.message.conversation_id":"transfer-2","saga.message":"debit","saga.operation_id":"transfer/transfer-2/debit","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','36f5251cb9967ca6a9d0364dc059f385','c4660359e769593b','bc9dec0ae64e7781','bank','process credit',1798218997846801,1798218997847492,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"ecec1e32557b-11","messaging.message.conversation_id":"transfer-1","saga.message":"credit","saga.operation_id":"transfer/transfer-1/credit","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','73bb0ddd9c3e233e','9f47834dcf220b13','bank','process credit',1798218997874818,1798218997880795,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"ecec1e32557b-12","messaging.message.conversation_id":"transfer-2","saga.message":"credit","saga.operation_id":"transfer/transfer-2/credit","saga.admission":"run","saga.operation.state":"failed"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','f68d0f4a3d7266f19f59b88853709ada','e4e3d23585679598','e88ba202578f65ac','bank','process payback',1798218997919080,1798218997920446,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"ecec1e32557b-13","messaging.message.conversation_id":"transfer-2","saga.message":"payback","saga.operation_id":"transfer/transfer-2/debit/undo","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX events_by_operation ON events (operation_id);
COMMIT;
