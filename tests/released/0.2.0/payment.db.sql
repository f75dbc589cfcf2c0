BEGIN TRANSACTION;
CREATE TABLE complaints (time_us INTEGER, saga TEXT, message TEXT, reason TEXT);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('41e672591a50');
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
INSERT INTO "operations" VALUES('purchase/p-4/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_0950a5dfb2aa2b15"}',NULL,NULL,1798561553491387,1798561553497367,NULL);
INSERT INTO "operations" VALUES('purchase/p-1/payment','charge','succeeded','none','{"amount_cents":2500}','{"charge_id":"ch_233ef4127dc0bd14"}',NULL,NULL,1798561553505013,1798561553508171,NULL);
INSERT INTO "operations" VALUES('purchase/p-2/payment','charge','succeeded','done','{"amount_cents":2500}','{"charge_id":"ch_55b42f32830168f8"}',NULL,NULL,1798561553505132,1798561553508265,1798561554514098);
INSERT INTO "operations" VALUES('purchase/p-3/payment','charge','fenced','none','null','{"reason":"never received"}',NULL,NULL,1798561555495887,1798561555496009,NULL);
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
INSERT INTO "spans" VALUES('p-4','3ab9b29e70ea3c6f2ebe3148411797e7','916229e6123fb6ee','0291a8da58678d4e','payment','process charge',1798561553491414,1798561553491701,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"34382e2ed824f005c505","messaging.message.conversation_id":"p-4","saga.message":"charge","saga.operation_id":"purchase/p-4/payment","saga.admission":"run","saga.operation.state":"under way","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-4','3ab9b29e70ea3c6f2ebe3148411797e7','fa64b28b496f38eb','916229e6123fb6ee','payment','call charge',1798561553493812,1798561553496953,'{"saga.call":"charge","saga.operation_id":"purchase/p-4/payment","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-1','22cd22c40de986c2b7656fd6dd49b0dc','e8d7147b753382d0','044f9e8bad218a10','payment','process charge',1798561553505020,1798561553505120,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"8fa995dd6a78f286e974","messaging.message.conversation_id":"p-1","saga.message":"charge","saga.operation_id":"purchase/p-1/payment","saga.admission":"run","saga.operation.state":"under way","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','2d95c00c48664667','7e0a6c9c96968c3c','payment','process charge',1798561553505135,1798561553505191,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"e22b52561baeca7c5646","messaging.message.conversation_id":"p-2","saga.message":"charge","saga.operation_id":"purchase/p-2/payment","saga.admission":"run","saga.operation.state":"under way","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-1','22cd22c40de986c2b7656fd6dd49b0dc','5a57b7f98e242b1e','e8d7147b753382d0','payment','call charge',1798561553506003,1798561553507403,'{"saga.call":"charge","saga.operation_id":"purchase/p-1/payment","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','92d79c0e6dab0424','2d95c00c48664667','payment','call charge',1798561553506080,1798561553507456,'{"saga.call":"charge","saga.operation_id":"purchase/p-2/payment","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','1166994c3e972717','4314b7936945ad42','payment','process refund',1798561554512354,1798561554512506,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.payment","messaging.message.id":"e3f32b6fb97bdf66275b","messaging.message.conversation_id":"p-2","saga.message":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','3d065e121e20a6bb','1166994c3e972717','payment','call refund',1798561554513082,1798561554513842,'{"saga.call":"refund","saga.operation_id":"purchase/p-2/payment/undo","saga.outcome":"succeeded","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-3','e31621411cfa6836f4eef55ab3232eb7','54e78df9b876bdc4','5cc0e3f1d2abcb40','payment','process inquire',1798561555495892,1798561555496100,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"4a078305284345484937","messaging.message.conversation_id":"p-3","saga.message":"inquire","saga.operation_id":"purchase/p-3/payment","saga.admission":"fence","saga.operation.state":"fenced","saga.step":"payment"}',NULL);
INSERT INTO "spans" VALUES('p-4','3ab9b29e70ea3c6f2ebe3148411797e7','e53fc6951157a2d4','daad33b74bc23771','payment','process inquire',1798561555496116,1798561555496195,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.inquiries.payment","messaging.message.id":"97e90d86ef85183ad57d","messaging.message.conversation_id":"p-4","saga.message":"inquire","saga.operation_id":"purchase/p-4/payment","saga.admission":"repeat outcome","saga.operation.state":"succeeded","saga.step":"payment"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
COMMIT;
