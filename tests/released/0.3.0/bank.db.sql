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
INSERT INTO "events" VALUES(1,'alice',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79872414029201865195e+09);
INSERT INTO "events" VALUES(2,'bob',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79872414029290342328e+09);
INSERT INTO "events" VALUES(3,'carol',1,'AccountOpened','{"amount_cents":1000000}',NULL,1.79872414029296231272e+09);
INSERT INTO "events" VALUES(4,'transfer/transfer-1',1,'TransferRequested','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','transfer/transfer-1/@start',1.79872414073208785061e+09);
INSERT INTO "events" VALUES(5,'transfer/transfer-2',1,'TransferRequested','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','transfer/transfer-2/@start',1.79872414073639678953e+09);
INSERT INTO "events" VALUES(6,'alice',2,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79872414076206755639e+09);
INSERT INTO "events" VALUES(7,'alice',3,'DebitConfirmed','{"account":"alice","amount_cents":2500}','transfer/transfer-1/debit',1.79872414076502370834e+09);
INSERT INTO "events" VALUES(8,'transfer/transfer-2',2,'TransferFailed','{"reason":"there is no account nobody"}','transfer/transfer-2/credit',1.7987241407721674442e+09);
INSERT INTO "events" VALUES(9,'bob',2,'CreditConfirmed','{"account":"bob","amount_cents":2500}','transfer/transfer-1/credit',1.79872414077412819859e+09);
INSERT INTO "events" VALUES(10,'alice',4,'DebitPaidBack','{"account":"alice","amount_cents":2500}','transfer/transfer-2/debit',1.79872414078026604655e+09);
CREATE TABLE identity (identity TEXT NOT NULL);
INSERT INTO "identity" VALUES('75ee1661f22f');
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
INSERT INTO "operations" VALUES('transfer/transfer-1/@start','request-transfer','succeeded','none','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}','{"transfer_id":"transfer-1","source":"alice","target":"bob","amount_cents":2500}',NULL,NULL,1798724140731737,1798724140732470,NULL,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/@start','request-transfer','succeeded','none','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}','{"transfer_id":"transfer-2","source":"alice","target":"nobody","amount_cents":2500}',NULL,NULL,1798724140736225,1798724140736501,NULL,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-1/debit','debit','succeeded','none','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798724140764829,1798724140765104,NULL,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/credit','credit','failed','none','{"account":"nobody","amount_cents":2500}','{"reason":"there is no account nobody"}',NULL,NULL,1798724140771362,1798724140771674,NULL,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-1/credit','credit','succeeded','none','{"account":"bob","amount_cents":2500}','{"account":"bob","amount_cents":2500}',NULL,NULL,1798724140773971,1798724140774287,NULL,'several',0,NULL,NULL);
INSERT INTO "operations" VALUES('transfer/transfer-2/debit','debit','succeeded','done','{"account":"alice","amount_cents":2500}','{"account":"alice","amount_cents":2500}',NULL,NULL,1798724140760866,1798724140762258,1798724140780436,'several',0,NULL,NULL);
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
INSERT INTO "sagalab_kept_events" VALUES('sagalab.log.transfer.1','e93391fefa449022a78a','00-0940a7aaed99e186d79df36d21528d53-78865c195eba060f-01',X'7B227370656376657273696F6E223A22312E30222C226964223A226539333339316665666134343930323261373861222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D31222C22736F75726365223A22616C696365222C22746172676574223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F407374617274222C22636175736174696F6E6964223A226530356635613665313239613635323538303764222C227472616365706172656E74223A2230302D30393430613761616564393965313836643739646633366432313532386435332D373838363563313935656261303630662D3031227D',1,1798724140762629,1);
INSERT INTO "sagalab_kept_events" VALUES('sagalab.log.transfer.0','9c7b7144a9fdac8756ee','00-ca0b01c2d2eb00dc155d779d1e4b127e-365777a912da8627-01',X'7B227370656376657273696F6E223A22312E30222C226964223A223963376237313434613966646163383735366565222C22736F75726365223A2262616E6B222C2274797065223A225472616E73666572526571756573746564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B227472616E736665725F6964223A227472616E736665722D32222C22736F75726365223A22616C696365222C22746172676574223A226E6F626F6479222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F407374617274222C22636175736174696F6E6964223A226161303736366663623263343764383561633332222C227472616365706172656E74223A2230302D63613062303163326432656230306463313535643737396431653462313237652D333635373737613931326461383632372D3031227D',1,1798724140762630,2);
INSERT INTO "sagalab_kept_events" VALUES('sagalab.log.transfer.0','e57ffbc494ac3497c3d1','00-ca0b01c2d2eb00dc155d779d1e4b127e-80e43ab4e6738c43-01',X'7B227370656376657273696F6E223A22312E30222C226964223A226535376666626334393461633334393763336431222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F6465626974222C22636175736174696F6E6964223A223136633039373030633962306335616531373530222C227472616365706172656E74223A2230302D63613062303163326432656230306463313535643737396431653462313237652D383065343361623465363733386334332D3031227D',2,1798724140772511,3);
INSERT INTO "sagalab_kept_events" VALUES('sagalab.log.transfer.1','97e7dfcf65272d34cdeb','00-0940a7aaed99e186d79df36d21528d53-0ea901d619e86071-01',X'7B227370656376657273696F6E223A22312E30222C226964223A223937653764666366363532373264333463646562222C22736F75726365223A2262616E6B222C2274797065223A224465626974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22616C696365222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F6465626974222C22636175736174696F6E6964223A223339303536616432613635643765626239646630222C227472616365706172656E74223A2230302D30393430613761616564393965313836643739646633366432313532386435332D306561393031643631396538363037312D3031227D',2,1798724140772512,4);
INSERT INTO "sagalab_kept_events" VALUES('sagalab.log.transfer.0','2b11fc6358e3090ca574','00-ca0b01c2d2eb00dc155d779d1e4b127e-75acf921ed17534b-01',X'7B227370656376657273696F6E223A22312E30222C226964223A223262313166633633353865333039306361353734222C22736F75726365223A2262616E6B222C2274797065223A225472616E736665724661696C6564222C227375626A656374223A227472616E736665722D32222C2264617461223A7B22726561736F6E223A227468657265206973206E6F206163636F756E74206E6F626F6479227D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D322F637265646974222C22636175736174696F6E6964223A223264316432343963656137316637363066376533222C227472616365706172656E74223A2230302D63613062303163326432656230306463313535643737396431653462313237652D373561636639323165643137353334622D3031227D',3,1798724140780621,5);
INSERT INTO "sagalab_kept_events" VALUES('sagalab.log.transfer.1','3620ac57439bdedd782a','00-0940a7aaed99e186d79df36d21528d53-c1a66bf8ea0d10a8-01',X'7B227370656376657273696F6E223A22312E30222C226964223A223336323061633537343339626465646437383261222C22736F75726365223A2262616E6B222C2274797065223A22437265646974436F6E6669726D6564222C227375626A656374223A227472616E736665722D31222C2264617461223A7B226163636F756E74223A22626F62222C22616D6F756E745F63656E7473223A323530307D2C226F7065726174696F6E6964223A227472616E736665722F7472616E736665722D312F637265646974222C22636175736174696F6E6964223A223436313465323266376232383539336637653730222C227472616365706172656E74223A2230302D30393430613761616564393965313836643739646633366432313532386435332D633161363662663865613064313061382D3031227D',3,1798724140780622,6);
CREATE TABLE sagalab_sent_events (
        message_id TEXT NOT NULL,
        subject TEXT NOT NULL,
        type TEXT NOT NULL,
        saga TEXT NOT NULL,
        operation_id TEXT,
        sequence INTEGER,
        time_us INTEGER NOT NULL
    );
INSERT INTO "sagalab_sent_events" VALUES('e93391fefa449022a78a','sagalab.log.transfer.1','TransferRequested','transfer-1','transfer/transfer-1/@start',1,1798724140762587);
INSERT INTO "sagalab_sent_events" VALUES('9c7b7144a9fdac8756ee','sagalab.log.transfer.0','TransferRequested','transfer-2','transfer/transfer-2/@start',1,1798724140762588);
INSERT INTO "sagalab_sent_events" VALUES('e57ffbc494ac3497c3d1','sagalab.log.transfer.0','DebitConfirmed','transfer-2','transfer/transfer-2/debit',2,1798724140772494);
INSERT INTO "sagalab_sent_events" VALUES('97e7dfcf65272d34cdeb','sagalab.log.transfer.1','DebitConfirmed','transfer-1','transfer/transfer-1/debit',2,1798724140772496);
INSERT INTO "sagalab_sent_events" VALUES('2b11fc6358e3090ca574','sagalab.log.transfer.0','TransferFailed','transfer-2','transfer/transfer-2/credit',3,1798724140780607);
INSERT INTO "sagalab_sent_events" VALUES('3620ac57439bdedd782a','sagalab.log.transfer.1','CreditConfirmed','transfer-1','transfer/transfer-1/credit',3,1798724140780609);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('participant',2);
INSERT INTO "schema_versions" VALUES('outbox',1);
INSERT INTO "schema_versions" VALUES('spans',1);
INSERT INTO "schema_versions" VALUES('events',2);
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
INSERT INTO "spans" VALUES('transfer-1','0940a7aaed99e186d79df36d21528d53','78865c195eba060f',NULL,'bank','process request-transfer',1798724140731770,1798724140732982,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"e05f5a6e129a6525807d","messaging.message.conversation_id":"transfer-1","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-1/@start","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ca0b01c2d2eb00dc155d779d1e4b127e','365777a912da8627',NULL,'bank','process request-transfer',1798724140736243,1798724140736618,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"aa0766fcb2c47d85ac32","messaging.message.conversation_id":"transfer-2","saga.message":"request-transfer","saga.operation_id":"transfer/transfer-2/@start","saga.admission":"run","saga.operation.state":"succeeded"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ca0b01c2d2eb00dc155d779d1e4b127e','80e43ab4e6738c43','4e0f535f4672795d','bank','process debit',1798724140761230,1798724140762443,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"16c09700c9b0c5ae1750","messaging.message.conversation_id":"transfer-2","saga.message":"debit","saga.operation_id":"transfer/transfer-2/debit","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"debit"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','0940a7aaed99e186d79df36d21528d53','0ea901d619e86071','9c90c8ee3d7d454e','bank','process debit',1798724140764838,1798724140765251,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"39056ad2a65d7ebb9df0","messaging.message.conversation_id":"transfer-1","saga.message":"debit","saga.operation_id":"transfer/transfer-1/debit","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"debit"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ca0b01c2d2eb00dc155d779d1e4b127e','75acf921ed17534b','fef26f31cdde80f3','bank','process credit',1798724140771372,1798724140772376,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"2d1d249cea71f760f7e3","messaging.message.conversation_id":"transfer-2","saga.message":"credit","saga.operation_id":"transfer/transfer-2/credit","saga.admission":"run","saga.operation.state":"failed","saga.step":"credit"}',NULL);
INSERT INTO "spans" VALUES('transfer-1','0940a7aaed99e186d79df36d21528d53','c1a66bf8ea0d10a8','b1fd3ab0cd5e587d','bank','process credit',1798724140773977,1798724140774412,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"4614e22f7b28593f7e70","messaging.message.conversation_id":"transfer-1","saga.message":"credit","saga.operation_id":"transfer/transfer-1/credit","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"credit"}',NULL);
INSERT INTO "spans" VALUES('transfer-2','ca0b01c2d2eb00dc155d779d1e4b127e','9b923d59cbb3334d','7c1c3a8216b7aa2e','bank','process payback',1798724140779463,1798724140780526,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.commands.bank","messaging.message.id":"2bcef7c210da5073d472","messaging.message.conversation_id":"transfer-2","saga.message":"payback","saga.operation_id":"transfer/transfer-2/debit/undo","saga.admission":"run","saga.operation.state":"succeeded","saga.step":"debit"}',NULL);
CREATE INDEX operations_under_way ON operations (received_us)
        WHERE action = 'under way' OR undo = 'under way';
CREATE INDEX spans_by_saga ON spans (saga);
CREATE INDEX sagalab_kept_events_by_subject ON sagalab_kept_events (subject);
CREATE INDEX events_by_operation ON events (operation_id);
COMMIT;
