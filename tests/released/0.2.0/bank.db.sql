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
INSERT INTO "events" VALUES(1,'alice',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79856155302683758728e+09);
INSERT INTO "events" VALUES(2,'bob',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79856155302697038643e+09);
INSERT INTO "events" VALUES(3,'carol',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79856155302702140803e+09);
INSERT INTO "events" VALUES(4,'transfer/transfer-1',1,'TransferRequested','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','transfer/transfer-1/@start',1.79856155348089146611e+09);
INSERT INTO "events" VALUES(5,'transfer/transfer-2',1,'TransferRequested','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','transfer/transfer-2/@start',1.79856155348158311844e+09);
INSERT INTO "events" VALUES(6,'alice',2,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79856155350207710269e+09);
INSERT INTO "events" VALUES(7,'alice',3,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-1/debit',1.79856155351052618028e+09);
INSERT INTO "events" VALUES(8,'transfer/transfer-2',2,'TransferFailed','{"reason":"there is no account nobody"}','transfer/transfer-2/credit',1798561553.51351);
INSERT INTO "events" VALUES(9,'alice',4,'DebitPaidBack','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79856155352540183068e+09);
INSERT INTO "events" VALUES(10,'bob',2,'CreditConfirmed','{"account":"bob","amount_cents":2500}','transfer/transfer-1/credit',1.79856155352778935433e+09);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('ab7552949994');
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
INSERT INTO "operations" VALUES('transfer/transfer-1/@start','request-transfer','succeeded','none','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}',NULL,NULL,1798561553480508,1798561553481182,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/@start','request-transfer','succeeded','none','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}',NULL,NULL,1798561553481464,1798561553481654,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-1/debit','debit','succeeded','none','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798561553509475,1798561553510771,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/credit','credit','failed','none','{"account":"nobody","amount_cents":2500}','{"reason":"there is no account nobody"}',NULL,NULL,1798561553512986,1798561553513133,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/debit','debit','succeeded','done','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798561553501845,1798561553502200,1798561553525525);
INSERT INTO "operations" VALUES('transfer/transfer-1/credit','credit','succeeded','none','{"account":"bob","amount_cents":2500}','{"account":"bob","amount_cents":2500}',NULL,NULL,1798561553527643,1798561553527909,NULL);
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL,
        traceparent TEXT,
        body BLOB NOT NULL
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
INSERT INTO "sagalab_sent_events" VALUES('f6aba6df24fb81996061','sagalab.log.transfer.0','TransferRequested','transfer-1','transfer/transfer-1/@start',1,1798561553502529);
INSERT INTO "sagalab_sent_events" VALUES('e15a35f081afe7ef26fe','sagalab.log.transfer.0','TransferRequested','transfer-2','transfer/transfer-2/@start',2,1798561553502531);
INSERT INTO "sagalab_sent_events" VALUES('70bf5a85f4645a8ccab5','sagalab.log.transfer.0','DebitConfirmed','transfer-2','transfer/transfer-2/debit',3,1798561553510929);
INSERT INTO "sagalab_sent_events" VALUES('82230020f48d026abb5a','sagalab.log.transfer.0','DebitConfirmed','transfer-1','transfer/transfer-1/debit',4,1798561553525665);
INSERT INTO "sagalab_sent_events" VALUES('ca1cc58d45e72548ac57','sagalab.log.transfer.0','TransferFailed','transfer-2','transfer/transfer-2/credit',5,1798561553525666);
INSERT INTO "sagalab_sent_events" VALUES('22d720680057a5026d27','sagalab.log.transfer.0','CreditConfirmed','transfer-1','transfer/transfer-1/credit',7,1798561553630327);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('participant',1);
INSERT INTO "schema_versions" VALUES('outbox',1);
INSERT INTO "schema_versions" VALUES('spans',1);
INSERT INTO "schema_versions" VALUES('events',1);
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
INSERT INTO "spans" VALUES('transfer-1','627a6e15dc294cd78b9d11bba796ddf2','14180324284d110c',NULL,'bank','process request-transfer',1798561553480533,1798561553481420,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"5ad5b3a70715daea32da","messaging.message.conversation_id":"transfer-1","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-1/@start","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','1b5a61bcebbcf1f5',NULL,'bank','process request-transfer',1798561553481473,1798561553481728,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"c5bc65f004a388b9dd24","messaging.message.conversation_id":"transfer-2","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-2/@start","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','b2f47f6dac8bf6a7','ba002abe0416c4a0','bank','process debit',1798561553501867,1798561553502361,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"d63d2923e6eaf7def9f3","messaging.message.conversation_id":"transfer-2","saga.message":"debit","saga.operation_id":"transfer/transfer-2/debit","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"debit"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','627a6e15dc294cd78b9d11bba796ddf2','7175203fb4e5f817','c42560329b1adf2f','bank','process debit',1798561553509481,1798561553510855,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"f99628a65c9d5125b541","messaging.message.conversation_id":"transfer-1","saga.message":"debit","saga.operation_id":"transfer/transfer-1/debit","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"debit"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','09e061a9f45641b8','b7f5d2fb82f43897','bank','process credit',1798561553512992,1798561553513607,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"de33122c43848a9836ab","messaging.message.conversation_id":"transfer-2","saga.message":"credit","saga.operation_id":"transfer/transfer-2/credit","saga.admission":"run","saga.operation.state":"failed","saga.step":"credit"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','7b01b38a19e6f0b189404376d2f9aa33','a414b27d852963fb','2e72ebb7d1273726','bank','process payback',1798561553524684,1798561553525588,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"92f1fe3bbd81b9e19b5e","messaging.message.conversation_id":"transfer-2","saga.message":"payback","saga.operation_id":"transfer/transfer-2/debit/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"debit"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','627a6e15dc294cd78b9d11bba796ddf2','7e70eac45a37fa37','7be115b665d38ab9','bank','process credit',1798561553527648,1798561553528026,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"87786c1fa058c6ff3a46","messaging.message.conversation_id":"transfer-1","saga.message":"credit","saga.operation_id":"transfer/transfer-1/credit","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"credit"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX events_by_operation ON events (operation_id);
COMMIT;
