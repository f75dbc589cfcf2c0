BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('02a3bd130f01');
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
INSERT INTO "operations" VALUES('purchase/p-1/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_a1b854f9d7d33867"}',NULL,NULL,1798724140741748,1798724140747756,NULL,'9c3bb41f6549',0,NULL,NULL);
INSERT INTO "operations" VALUES('purchase/p-4/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_2b45e7d1af9ce3c9"}',NULL,NULL,1798724140745143,1798724140751530,NULL,'793303a93c65',0,NULL,NULL);
INSERT INTO "operations" VALUES('purchase/p-2/payment','charge','succeeded','done','{"amount_cents":2500}','{"charge_id":"ch_54e97ab45a94f7b1"}',NULL,NULL,1798724140742164,1798724140748085,1798724141764102,'d99a07905a4c',0,NULL,NULL);
INSERT INTO "operations" VALUES('purchase/p-3/payment','charge','fenced','none','null','{"reason":"never received"}',NULL,NULL,1798724142748797,1798724142748878,NULL,'several',0,NULL,NULL);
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
INSERT INTO "spans" VALUES('p-1','4dcc7702412fe3ed8b642ad325519332','6f39a544c479ce24','43cb2075261b66b0','payment','process charge',1798724140741800,1798724140742130,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"8f1bfb48bcd3a839a93b","messaging.message.conversation_id":"p-1","saga.message":"charge","saga.operation_id":"purchase/p-1/payment","saga.admission":"run","saga.operation.state":"under way","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','3c10351695cea67a969883d7ea2de650','faf830bcc2ff4810','690a3c11b0cfdc94','payment','process charge',1798724140742169,1798724140742259,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"865332b913cfe6625b63","messaging.message.conversation_id":"p-2","saga.message":"charge","saga.operation_id":"purchase/p-2/payment","saga.admission":"run","saga.operation.state":"under way","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-4','9c611e6e167ce07ec0ab15bdc74eb20f','f2ddfeabf0beba41','c58bee1cb40e3028','payment','process charge',1798724140745174,1798724140745324,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"bae68ca35b5347e694ac","messaging.message.conversation_id":"p-4","saga.message":"charge","saga.operation_id":"purchase/p-4/payment","saga.admission":"run","saga.operation.state":"under way","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-1','4dcc7702412fe3ed8b642ad325519332','fa4d46542f9f79b9','6f39a544c479ce24','payment','call charge',1798724140744124,1798724140747159,'{"saga.call":"charge","saga.operation_id":"purchase/p-1/payment","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','3c10351695cea67a969883d7ea2de650','5828c23fb0d087ad','faf830bcc2ff4810','payment','call charge',1798724140744309,1798724140747210,'{"saga.call":"charge","saga.operation_id":"purchase/p-2/payment","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-4','9c611e6e167ce07ec0ab15bdc74eb20f','86e8b2468cc94384','f2ddfeabf0beba41','payment','call charge',1798724140746198,1798724140748754,'{"saga.call":"charge","saga.operation_id":"purchase/p-4/payment","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','3c10351695cea67a969883d7ea2de650','373e03024b0f6cb8','0b214b38adc5bc19','payment','process refund',1798724141762493,1798724141762669,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"cf549797eba6feb24479","messaging.message.conversation_id":"p-2","saga.message":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','3c10351695cea67a969883d7ea2de650','a2e68192692b428c','373e03024b0f6cb8','payment','call refund',1798724141763325,1798724141763798,'{"saga.call":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-3','859d2e766ca606e34fe06104dc4e9011','18bd02e6051fa338','7a6ee62fb92138ce','payment','process inquire',1798724142748802,1798724142748981,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"7d8cdd8916220a15dc58","messaging.message.conversation_id":"p-3","saga.message":"inquire","saga.operation_id":"purchase/p-3/payment","saga.admission":"fence","saga.operation.state":"fenced","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-4','9c611e6e167ce07ec0ab15bdc74eb20f','db8284ea2b724280','45a69beec03f67fe','payment','process inquire',1798724142748997,1798724142749067,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"da1887f7b16dc0306691","messaging.message.conversation_id":"p-4","saga.message":"inquire","saga.operation_id":"purchase/p-4/payment","saga.admission":"repeat outcome","saga.operation.state":"succeeded","saga.step":"payment"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX sagalab_kept_events_by_subject ON sagalab_kept_events (subject);
COMMIT;
