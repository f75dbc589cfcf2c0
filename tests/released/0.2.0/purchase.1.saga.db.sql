BEGIN TRANSACTION;
CREATE TABLE actions (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        who TEXT NOT NULL,
        reason TEXT NOT NULL,
        done_us INTEGER NOT NULL
    );
CREATE TABLE control (
        store_id TEXT NOT NULL,
        claim TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        details TEXT NOT NULL
    );
INSERT INTO "control" VALUES('6bff2d5daa5a9729','2-ef1cc0e617bc81a6',9,1798561554515089,'{"generation":{"number":0,"id":"","version":1,"takes_live":false,"code":{"plans":[{"version":1,"after_us":0,"steps":{}}],"messages":{"purchase.requested":{"amount_cents":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}},"quantity":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":1000000.0}}},"reservation.succeeded":{},"reservation.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"reservation.pending":{},"release.confirmed":{},"release.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"release.fenced":{},"payment.succeeded":{"charge_id":{"required":false,"accepts":["null","string"],"limits":{}}},"payment.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"payment.pending":{},"refund.confirmed":{},"refund.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"refund.fenced":{}},"starters":["purchase.requested"],"workflow":"purchase"},"counts":[2],"next_count":null,"is_frozen":false},"ancestors":[],"abandoned":{},"floor":{"checkpoint":[0,0],"history_id":0,"why":""},"replay_until":0,"pruned_us":0,"moved_through":0,"took_live":false,"has_followed":false,"undone_by_hand":[],"skipped":{},"state_schema":"2a01a3042bbcfefbf7887336","checked_code":"1b33b7afe3408e9a29f0b9f9","steps":{},"stall":null}');
CREATE TABLE deadlines (
        saga TEXT NOT NULL,
        name TEXT NOT NULL,
        arming INTEGER NOT NULL,
        due_us INTEGER NOT NULL,
        traceparent TEXT,
        firings INTEGER NOT NULL DEFAULT 0,
        message_id TEXT,
        PRIMARY KEY (saga, name)
    ) WITHOUT ROWID;
CREATE TABLE history (
        id INTEGER PRIMARY KEY,
        position INTEGER,  -- NULL for an event from the live path
        time_us INTEGER NOT NULL,
        committed_us INTEGER NOT NULL,
        saga TEXT NOT NULL,
        event TEXT NOT NULL,
        message_id TEXT NOT NULL,
        verdict TEXT NOT NULL,
        note TEXT NOT NULL,
        facts TEXT,
        packed_sent TEXT,
        packed_message BLOB,
        packed_state TEXT,
        packed_instance TEXT
    , sent TEXT AS (replace(replace(replace(replace(CAST(packed_sent AS TEXT), char(1), '{"type":"'), char(2), '","to":"'), char(3), '","operation_id":"'), char(4), '","data":{')) VIRTUAL, message BLOB AS (iif(event = '?', packed_message, CAST(replace(replace(replace(replace(replace(CAST(packed_message AS TEXT), char(1), '{"specversion":"1.0","id":"'), char(2), '","subject":"'), char(3), ',"operationid":"'), char(4), '","causationid":"'), char(5), '","traceparent":"00-') AS BLOB))) VIRTUAL, state TEXT AS (replace(replace(replace(replace(replace(CAST(packed_state AS TEXT), char(1), '{"outcome":"unknown","undo":"not due","result":null,"amount_cents":'), char(2), '{"outcome":"succeeded","undo":"not due","result":'), char(3), ',"attempt":1,"disputed":false,"ruled":false,"attested":false,"ruling":null}'), char(4), '},"cancelling":false,"retrying":false,"escalated":false,"backoff_times":1,"settled":'), char(5), '"amount_cents":')) VIRTUAL, instance TEXT AS (replace(replace(replace(replace(replace(replace(CAST(packed_instance AS TEXT), char(1), ',"standing":{"status":"pending","unknown":["'), char(2), ',"standing":{"status":"completed"},"ended":true'), char(3), '"],"waiting_for":["'), char(4), '"],"at_risk_cents":'), char(5), '},"deadlines":{"timeout":1.0}'), char(6), ',"armings":{"timeout":1},"starts":{"')) VIRTUAL);
INSERT INTO "history" VALUES(1,1,1798561553489489,1798561553501510,'p-1','purchase.requested','3f72393c958a6249e5ee','applied','',NULL,'[reservereservationpurchase/p-1/reservation"quantity":1}},chargepaymentpurchase/p-1/payment"amount_cents":2500}}]',X'013366373233393363393538613632343965356565222C22736F75726365223A22636C69656E74222C2274797065223A2270757263686173652E72657175657374656402702D31222C2264617461223A7B22616D6F756E745F63656E7473223A323530302C227175616E74697479223A317D7D','{"request":{2500,"quantity":1},"steps":{"reservation":{},"payment":{2500}},"calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}}}','{"version":1payment","reservationpayment","reservation2500purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-22cd22c40de986c2b7656fd6dd49b0dc-044f9e8bad218a10-01","purchase.requested":"044f9e8bad218a10"}}');
INSERT INTO "history" VALUES(2,2,1798561553489526,1798561553501510,'p-2','purchase.requested','4a72739f243ff2292c90','applied','',NULL,'[reservereservationpurchase/p-2/reservation"quantity":1}},chargepaymentpurchase/p-2/payment"amount_cents":2500}}]',X'013461373237333966323433666632323932633930222C22736F75726365223A22636C69656E74222C2274797065223A2270757263686173652E72657175657374656402702D32222C2264617461223A7B22616D6F756E745F63656E7473223A323530302C227175616E74697479223A317D7D','{"request":{2500,"quantity":1},"steps":{"reservation":{},"payment":{2500}},"calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}}}','{"version":1payment","reservationpayment","reservation2500purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-32e0a0551e7bdd18285e3a9ab770e1f5-7e0a6c9c96968c3c-01","purchase.requested":"7e0a6c9c96968c3c"}}');
INSERT INTO "history" VALUES(3,3,1798561553510125,1798561553514282,'p-1','reservation.succeeded','68403bebef272530716f','applied','','{"reservation":"succeeded"}',NULL,X'013638343033626562656632373235333037313666222C22736F75726365223A227265736572766174696F6E222C2274797065223A227265736572766174696F6E2E73756363656564656402702D31222C2264617461223A7B7D0370757263686173652F702D312F7265736572766174696F6E0463396564346462353662323466323530316536650532326364323263343064653938366332623736353666643664643439623064632D303830633033313231373365326661362D3031227D','{"request":{2500,"quantity":1},"steps":{"reservation":{"outcome":"succeeded","result":{}},"payment":{2500}},"calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release","answer":{},"order":1},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}},"answered":1}','{"version":1paymentpayment2500purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-22cd22c40de986c2b7656fd6dd49b0dc-044f9e8bad218a10-01","purchase.requested":"044f9e8bad218a10","reservation.succeeded":"00e04bfbaea80404"}}');
INSERT INTO "history" VALUES(4,4,1798561553510146,1798561553514282,'p-2','reservation.succeeded','8f303778899c0fc31471','applied','','{"reservation":"succeeded"}',NULL,X'013866333033373738383939633066633331343731222C22736F75726365223A227265736572766174696F6E222C2274797065223A227265736572766174696F6E2E73756363656564656402702D32222C2264617461223A7B7D0370757263686173652F702D322F7265736572766174696F6E0431303132613666616436353537316433363838360533326530613035353165376264643138323835653361396162373730653166352D303961316233663333376332393962652D3031227D','{"request":{2500,"quantity":1},"steps":{"reservation":{"outcome":"succeeded","result":{}},"payment":{2500}},"calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release","answer":{},"order":1},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}},"answered":1}','{"version":1paymentpayment2500purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-32e0a0551e7bdd18285e3a9ab770e1f5-7e0a6c9c96968c3c-01","purchase.requested":"7e0a6c9c96968c3c","reservation.succeeded":"d5d166ee83f3483e"}}');
INSERT INTO "history" VALUES(5,5,1798561553514010,1798561553517429,'p-1','payment.succeeded','99fde1dbca11e5e981e2','applied','','{"payment":"succeeded"}',NULL,X'013939666465316462636131316535653938316532222C22736F75726365223A227061796D656E74222C2274797065223A227061796D656E742E73756363656564656402702D31222C2264617461223A7B226368617267655F6964223A2263685F32333365663431323764633062643134227D0370757263686173652F702D312F7061796D656E740438666139393564643661373866323836653937340532326364323263343064653938366332623736353666643664643439623064632D356135376237663938653234326231652D3031227D','{"request":{2500,"quantity":1},"steps":{"reservation":{"outcome":"succeeded","result":{}},"payment":{"outcome":"succeeded","result":{"charge_id":"ch_233ef4127dc0bd14"},2500}},"settled":"completed","calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release","answer":{},"order":1},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund","answer":{"charge_id":"ch_233ef4127dc0bd14"},"order":2}},"answered":2,"returned":{"value":null},"is_committed":true}','{"version":1purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-22cd22c40de986c2b7656fd6dd49b0dc-044f9e8bad218a10-01","purchase.requested":"044f9e8bad218a10","reservation.succeeded":"00e04bfbaea80404","payment.succeeded":"b3f94d2db5591639"}}');
INSERT INTO "history" VALUES(6,6,1798561554503148,1798561554504658,'p-2','timeout','20b4b150f637c36e2a00','applied','','{"intent":"to cancel"}','[releasereservationpurchase/p-2/reservation/undo}}]',X'013230623462313530663633376333366532613030222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A2274696D656F757402702D32222C2264617461223A7B7D2C2261726D696E67223A312C227472616365706172656E74223A2230302D33326530613035353165376264643138323835653361396162373730653166352D376530613663396339363936386333632D3031227D','{"request":{2500,"quantity":1},"steps":{"reservation":{"outcome":"succeeded","undo":"due","result":{}},"payment":{2500,"deadline":"","overdue":true}},"cancelling":true,"calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release","answer":{},"order":1},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}},"answered":1,"reason":"payment timed out"}','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"due":["releasepayment","release2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-32e0a0551e7bdd18285e3a9ab770e1f5-7e0a6c9c96968c3c-01","purchase.requested":"7e0a6c9c96968c3c","reservation.succeeded":"d5d166ee83f3483e","timeout":"ab007a722e81e0f0","#intent":"ab007a722e81e0f0"}}');
INSERT INTO "history" VALUES(7,7,1798561554507464,1798561554509367,'p-2','release.confirmed','e102fb97ba9d256394e7','applied','','{"release":"confirmed"}',NULL,X'016531303266623937626139643235363339346537222C22736F75726365223A227265736572766174696F6E222C2274797065223A2272656C656173652E636F6E6669726D656402702D32222C2264617461223A7B7D0370757263686173652F702D322F7265736572766174696F6E2F756E646F0432666162316663666235353937663562613232320533326530613035353165376264643138323835653361396162373730653166352D313538343439363362306336613434302D3031227D','{"request":{2500,"quantity":1},"steps":{"reservation":{"outcome":"succeeded","undo":"confirmed","result":{}},"payment":{2500,"deadline":"","overdue":true}},"cancelling":true,"calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release","answer":{},"order":1},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}},"answered":1,"reason":"payment timed out"}','{"version":1,"standing":{"status":"cancelling","unknown":["paymentpayment2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-32e0a0551e7bdd18285e3a9ab770e1f5-7e0a6c9c96968c3c-01","purchase.requested":"7e0a6c9c96968c3c","reservation.succeeded":"d5d166ee83f3483e","timeout":"ab007a722e81e0f0","#intent":"ab007a722e81e0f0","release.confirmed":"4af72dfa5fa5fb96"}}');
INSERT INTO "history" VALUES(8,8,1798561554509994,1798561554510956,'p-2','payment.succeeded','b20896b02bc0042ff964','late','','{"payment":"succeeded"}','[refundpaymentpurchase/p-2/payment/undo}}]',X'016232303839366230326263303034326666393634222C22736F75726365223A227061796D656E74222C2274797065223A227061796D656E742E73756363656564656402702D32222C2264617461223A7B226368617267655F6964223A2263685F35356234326633323833303136386638227D0370757263686173652F702D322F7061796D656E740465323262353235363162616563613763353634360533326530613035353165376264643138323835653361396162373730653166352D393264373963306536646162303432342D3031227D','{"request":{2500,"quantity":1},"steps":{"reservation":{"outcome":"succeeded","undo":"confirmed","result":{}},"payment":{"outcome":"succeeded","undo":"due","result":{"charge_id":"ch_55b42f32830168f8"},2500}},"cancelling":true,"calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release","answer":{},"order":1},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}},"ready":["payment"],"answered":1,"reason":"payment timed out"}','{"version":1,"standing":{"status":"cancelling","due":["refundrefund2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-32e0a0551e7bdd18285e3a9ab770e1f5-7e0a6c9c96968c3c-01","purchase.requested":"7e0a6c9c96968c3c","reservation.succeeded":"d5d166ee83f3483e","timeout":"ab007a722e81e0f0","#intent":"ab007a722e81e0f0","release.confirmed":"4af72dfa5fa5fb96","payment.succeeded":"4314b7936945ad42"}}');
INSERT INTO "history" VALUES(9,9,1798561554515089,1798561554516481,'p-2','refund.confirmed','d7273b5ef85e93a829e2','applied','','{"refund":"confirmed"}',NULL,X'016437323733623565663835653933613832396532222C22736F75726365223A227061796D656E74222C2274797065223A22726566756E642E636F6E6669726D656402702D32222C2264617461223A7B7D0370757263686173652F702D322F7061796D656E742F756E646F0465336633326236666239376264663636323735620533326530613035353165376264643138323835653361396162373730653166352D336430363565313231653230613662622D3031227D','{"request":{2500,"quantity":1},"steps":{"reservation":{"outcome":"succeeded","undo":"confirmed","result":{}},"payment":{"outcome":"succeeded","undo":"confirmed","result":{"charge_id":"ch_55b42f32830168f8"},2500}},"cancelling":true,"settled":"cancelled","calls":{"reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release","answer":{},"order":1},"payment":{"name":"charge","data":{2500},2500,"to":"payment","undo":"refund"}},"answered":1,"reason":"payment timed out"}','{"version":1,"standing":{"status":"cancelled"},"ended":true,"armings":{"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-32e0a0551e7bdd18285e3a9ab770e1f5-7e0a6c9c96968c3c-01","purchase.requested":"7e0a6c9c96968c3c","reservation.succeeded":"d5d166ee83f3483e","timeout":"ab007a722e81e0f0","#intent":"ab007a722e81e0f0","release.confirmed":"4af72dfa5fa5fb96","payment.succeeded":"4314b7936945ad42","refund.confirmed":"73fa2bf4470e9088"}}');
CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL,
        subject TEXT NOT NULL,
        message_id TEXT NOT NULL,
        traceparent TEXT,
        body BLOB NOT NULL
    );
CREATE TABLE parked (
        saga TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        error TEXT NOT NULL,
        traceback TEXT,
        since_us INTEGER NOT NULL,
        attempts INTEGER NOT NULL
    );
CREATE TABLE parked_functions (
        saga TEXT PRIMARY KEY,
        error TEXT NOT NULL,
        traceback TEXT NOT NULL,
        since_us INTEGER NOT NULL
    );
CREATE TABLE parked_records (
        saga TEXT NOT NULL,
        place INTEGER NOT NULL,
        position INTEGER,
        time_us INTEGER NOT NULL,
        arrived_position INTEGER NOT NULL,
        arrived_us INTEGER NOT NULL,
        event TEXT NOT NULL,
        message_id TEXT NOT NULL,
        message BLOB NOT NULL,
        PRIMARY KEY (saga, place)
    );
CREATE TABLE publications (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        message BLOB NOT NULL,
        status TEXT NOT NULL DEFAULT 'pending',
        error TEXT,
        UNIQUE (sequence, time_us)
    );
CREATE TABLE resumed_functions (since_us INTEGER NOT NULL);
CREATE TABLE sagas (
        id TEXT PRIMARY KEY,
        head INTEGER NOT NULL,
        status TEXT NOT NULL,
        archived INTEGER NOT NULL,
        escalated INTEGER NOT NULL,
        disputed INTEGER NOT NULL,
        waiting_for TEXT NOT NULL,
        at_risk_cents INTEGER NOT NULL,
        started_us INTEGER NOT NULL,
        updated_us INTEGER NOT NULL,
        late INTEGER NOT NULL,
        duplicate INTEGER NOT NULL,
        rejected INTEGER NOT NULL,
        conflict INTEGER NOT NULL
    ) WITHOUT ROWID;
INSERT INTO "sagas" VALUES('p-1',5,'completed',1,0,0,'',0,1798561553489489,1798561553517429,0,0,0,0);
INSERT INTO "sagas" VALUES('p-2',9,'cancelled',1,0,0,'',0,1798561553489526,1798561554516481,1,0,0,0);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('coordinator',4);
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
INSERT INTO "spans" VALUES('p-1','22cd22c40de986c2b7656fd6dd49b0dc','044f9e8bad218a10',NULL,'coordinator','process purchase.requested',1798561553495369,1798561553495901,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"3f72393c958a6249e5ee","messaging.message.conversation_id":"p-1","saga.message":"purchase.requested","saga.type":"purchase","saga.position":1,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','7e0a6c9c96968c3c',NULL,'coordinator','process purchase.requested',1798561553496080,1798561553498443,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"4a72739f243ff2292c90","messaging.message.conversation_id":"p-2","saga.message":"purchase.requested","saga.type":"purchase","saga.position":2,"saga.verdict":"applied","saga.status.before":"none","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('p-1','22cd22c40de986c2b7656fd6dd49b0dc','00e04bfbaea80404','080c0312173e2fa6','coordinator','process reservation.succeeded',1798561553511647,1798561553512200,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"68403bebef272530716f","messaging.message.conversation_id":"p-1","saga.message":"reservation.succeeded","saga.operation_id":"purchase/p-1/reservation","saga.step":"reservation","saga.type":"purchase","saga.position":3,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','d5d166ee83f3483e','09a1b3f337c299be','coordinator','process reservation.succeeded',1798561553512225,1798561553512623,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"8f303778899c0fc31471","messaging.message.conversation_id":"p-2","saga.message":"reservation.succeeded","saga.operation_id":"purchase/p-2/reservation","saga.step":"reservation","saga.type":"purchase","saga.position":4,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"pending"}',NULL);
INSERT INTO "spans" VALUES('p-1','22cd22c40de986c2b7656fd6dd49b0dc','b3f94d2db5591639','5a57b7f98e242b1e','coordinator','process payment.succeeded',1798561553516016,1798561553517056,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"99fde1dbca11e5e981e2","messaging.message.conversation_id":"p-1","saga.message":"payment.succeeded","saga.operation_id":"purchase/p-1/payment","saga.step":"payment","saga.type":"purchase","saga.position":5,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"completed"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','ab007a722e81e0f0','7e0a6c9c96968c3c','coordinator','process timeout',1798561554503593,1798561554503968,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"20b4b150f637c36e2a00","messaging.message.conversation_id":"p-2","saga.message":"timeout","saga.type":"purchase","saga.position":6,"saga.verdict":"applied","saga.status.before":"pending","saga.status.after":"cancelling","saga.deadline.arming":1}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','4af72dfa5fa5fb96','15844963b0c6a440','coordinator','process release.confirmed',1798561554508372,1798561554508722,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"e102fb97ba9d256394e7","messaging.message.conversation_id":"p-2","saga.message":"release.confirmed","saga.operation_id":"purchase/p-2/reservation/undo","saga.step":"reservation","saga.type":"purchase","saga.position":7,"saga.verdict":"applied","saga.status.before":"cancelling","saga.status.after":"cancelling"}',NULL);
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','4314b7936945ad42','92d79c0e6dab0424','coordinator','process payment.succeeded',1798561554510295,1798561554510655,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"b20896b02bc0042ff964","messaging.message.conversation_id":"p-2","saga.message":"payment.succeeded","saga.operation_id":"purchase/p-2/payment","saga.step":"payment","saga.type":"purchase","saga.position":8,"saga.verdict":"late","saga.status.before":"cancelling","saga.status.after":"cancelling"}','[{"trace_id":"32e0a0551e7bdd18285e3a9ab770e1f5","span_id":"ab007a722e81e0f0","reason":"missed"}]');
INSERT INTO "spans" VALUES('p-2','32e0a0551e7bdd18285e3a9ab770e1f5','73fa2bf4470e9088','3d065e121e20a6bb','coordinator','process refund.confirmed',1798561554515610,1798561554515967,'{"messaging.system.name":"nats","messaging.operation.name":"process","messaging.operation.type":"process","messaging.destination.name":"sagalab.log.purchase.1","messaging.message.id":"d7273b5ef85e93a829e2","messaging.message.conversation_id":"p-2","saga.message":"refund.confirmed","saga.operation_id":"purchase/p-2/payment/undo","saga.step":"payment","saga.type":"purchase","saga.position":9,"saga.verdict":"applied","saga.status.before":"cancelling","saga.status.after":"cancelled"}',NULL);
CREATE INDEX history_by_saga ON history (saga);
CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';
CREATE INDEX sagas_newest_first ON sagas (started_us DESC);
CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;
CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;
CREATE INDEX publications_open ON publications (status) WHERE status != 'done';
CREATE TRIGGER keep_older_releases_out BEFORE UPDATE OF claim ON control
    WHEN NEW.claim != '' AND NOT instr(NEW.claim, '-')
        AND coalesce(json_extract(NEW.details, '$.generation.counts'), '[1]') != '[1]'
    BEGIN SELECT RAISE(ABORT, 'this saga type has partitions: upgrade this coordinator'); END;
CREATE INDEX spans_by_saga ON spans (saga);
DELETE FROM "sqlite_sequence";
COMMIT;
