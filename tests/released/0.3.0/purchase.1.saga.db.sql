BEGIN TRANSACTION;
CREATE TABLE actions (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        who TEXT NOT NULL,
        reason TEXT NOT NULL,
        done_us INTEGER NOT NULL
    , saga TEXT, event TEXT);
CREATE TABLE control (
        store_id TEXT NOT NULL,
        position INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        details TEXT NOT NULL
    , term TEXT NOT NULL DEFAULT '', sequence INTEGER NOT NULL DEFAULT 0, decided_term TEXT NOT NULL DEFAULT '', decided_sequence INTEGER NOT NULL DEFAULT 0, place TEXT NOT NULL DEFAULT '', spans_from_us INTEGER NOT NULL DEFAULT 0);
INSERT INTO "control" VALUES('be5aa77da16a1077',9,1798724141764890,'{"program":"21279d5fe83c5722b9afa4eb","setup":{"version":1,"code":{"plans":[{"version":1,"after_us":0,"steps":{}}],"messages":{"purchase.requested":{"amount_cents":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}},"quantity":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":1000000.0}}},"reservation.succeeded":{},"reservation.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"reservation.pending":{},"release.confirmed":{},"release.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"release.fenced":{},"payment.succeeded":{"charge_id":{"required":false,"accepts":["null","string"],"limits":{}}},"payment.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"payment.pending":{},"refund.confirmed":{},"refund.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"refund.fenced":{}},"starters":["purchase.requested"],"workflow":"purchase","result":{"value":{"required":true,"accepts":["null"],"limits":{}}},"upgrades":{},"aliases":{}},"counts":[2]},"checked_code":"12d72828aeebdb2a0ac9e352","driver":"be5aa77da16a1077","begun":[0]}','3c43875e7e52',10,'3c43875e7e52',10,'vm:/tmp/tmp6hbimgyf/lab',0);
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
        sent TEXT,
        message BLOB,
        instance TEXT,
        changes TEXT,
        span TEXT,
        -- A client looks for its message before it sends it again, and a history may span years.
        -- This is the id that a client's message had when it was first sent, or for a service's
        -- answer to a start, the id of that start.
        sending TEXT AS (CASE
            WHEN NOT (instr(message, '"source":"client"') OR instr(message, '/@start"')) THEN NULL
            WHEN NOT json_valid(CAST(message AS TEXT)) THEN NULL
            WHEN CAST(message AS TEXT) ->> 'operationid' GLOB '*/@start'
                THEN CAST(message AS TEXT) ->> 'causationid'
            ELSE coalesce(CAST(message AS TEXT) ->> 'original', CAST(message AS TEXT) ->> 'id')
        END) VIRTUAL
    );
INSERT INTO "history" VALUES(1,1,1798724140720084,1798724140730961,'p-1','purchase.requested','bdcc61305bbbaf5c07fe','applied','',NULL,'[{"type":"reserve","to":"reservation","operation_id":"purchase/p-1/reservation","data":{"quantity":1}},{"type":"charge","to":"payment","operation_id":"purchase/p-1/payment","data":{"amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226264636336313330356262626166356330376665222C22736F75726365223A22636C69656E74222C2274797065223A2270757263686173652E726571756573746564222C227375626A656374223A22702D31222C2264617461223A7B22616D6F756E745F63656E7473223A323530302C227175616E74697479223A317D7D','{"version":1,"standing":{"status":"pending","unknown":["payment","reservation"],"waiting_for":["payment","reservation"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-4dcc7702412fe3ed8b642ad325519332-43cb2075261b66b0-01"}}','{"fields":"{\"request\":{\"amount_cents\":2500,\"quantity\":1}}","call reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"},"call payment":{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}}','["00-4dcc7702412fe3ed8b642ad325519332-43cb2075261b66b0-01",null,"43cb2075261b66b0",1798724140725709,3053,"sagalab.log.purchase.1",null]');
INSERT INTO "history" VALUES(2,2,1798724140721523,1798724140730961,'p-2','purchase.requested','3df6cadea7f65f3ebd86','applied','',NULL,'[{"type":"reserve","to":"reservation","operation_id":"purchase/p-2/reservation","data":{"quantity":1}},{"type":"charge","to":"payment","operation_id":"purchase/p-2/payment","data":{"amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223364663663616465613766363566336562643836222C22736F75726365223A22636C69656E74222C2274797065223A2270757263686173652E726571756573746564222C227375626A656374223A22702D32222C2264617461223A7B22616D6F756E745F63656E7473223A323530302C227175616E74697479223A317D7D','{"version":1,"standing":{"status":"pending","unknown":["payment","reservation"],"waiting_for":["payment","reservation"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01"}}','{"fields":"{\"request\":{\"amount_cents\":2500,\"quantity\":1}}","call reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"},"call payment":{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}}','["00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01",null,"690a3c11b0cfdc94",1798724140729030,630,"sagalab.log.purchase.1",null]');
INSERT INTO "history" VALUES(3,3,1798724140748604,1798724140750367,'p-1','reservation.succeeded','7227f604d7e401727646','applied','','{"reservation":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223732323766363034643765343031373237363436222C22736F75726365223A227265736572766174696F6E222C2274797065223A227265736572766174696F6E2E737563636565646564222C227375626A656374223A22702D31222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D312F7265736572766174696F6E222C22636175736174696F6E6964223A223537393634383765376262326266346433373063222C227472616365706172656E74223A2230302D34646363373730323431326665336564386236343261643332353531393333322D643762373561643534316639323139632D3031227D','{"version":1,"standing":{"status":"pending","unknown":["payment"],"waiting_for":["payment"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-4dcc7702412fe3ed8b642ad325519332-43cb2075261b66b0-01"}}','{"progress reservation":{"state":"succeeded","result":{},"told":"result","turn":2}}','["00-4dcc7702412fe3ed8b642ad325519332-43cb2075261b66b0-01",null,"800fc92b6fc4510c",1798724140749463,538,"sagalab.log.purchase.1",null]');
INSERT INTO "history" VALUES(4,4,1798724140748756,1798724140750367,'p-2','reservation.succeeded','b30e492a19150f911450','applied','','{"reservation":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226233306534393261313931353066393131343530222C22736F75726365223A227265736572766174696F6E222C2274797065223A227265736572766174696F6E2E737563636565646564222C227375626A656374223A22702D32222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D322F7265736572766174696F6E222C22636175736174696F6E6964223A226232623239613765326231323561636562653934222C227472616365706172656E74223A2230302D33633130333531363935636561363761393639383833643765613264653635302D353238336364303934313336356363622D3031227D','{"version":1,"standing":{"status":"pending","unknown":["payment"],"waiting_for":["payment"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01"}}','{"progress reservation":{"state":"succeeded","result":{},"told":"result","turn":2}}','["00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01",null,"cf65382115fd94fd",1798724140750044,243,"sagalab.log.purchase.1",null]');
INSERT INTO "history" VALUES(5,5,1798724140751265,1798724140756533,'p-1','payment.succeeded','0d887841eb6152dd294d','applied','','{"payment":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223064383837383431656236313532646432393464222C22736F75726365223A227061796D656E74222C2274797065223A227061796D656E742E737563636565646564222C227375626A656374223A22702D31222C2264617461223A7B226368617267655F6964223A2263685F61316238353466396437643333383637227D2C226F7065726174696F6E6964223A2270757263686173652F702D312F7061796D656E74222C22636175736174696F6E6964223A223866316266623438626364336138333961393362222C227472616365706172656E74223A2230302D34646363373730323431326665336564386236343261643332353531393333322D666134643436353432663966373962392D3031227D','{"version":1,"standing":{"status":"completed"},"ended":true,"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-4dcc7702412fe3ed8b642ad325519332-43cb2075261b66b0-01"}}','{"course":{"phase":"completed"},"result":{"value":null},"progress payment":{"state":"succeeded","result":{"charge_id":"ch_a1b854f9d7d33867"},"told":"result","turn":4}}','["00-4dcc7702412fe3ed8b642ad325519332-43cb2075261b66b0-01",null,"e365e85a2e17e13f",1798724140754837,477,"sagalab.log.purchase.1",null]');
INSERT INTO "history" VALUES(6,6,1798724141734585,1798724141735895,'p-2','timeout','f107e217aefcbe660d53','applied','','{"intent":"to cancel"}','[{"type":"release","to":"reservation","operation_id":"purchase/p-2/reservation/undo","data":{}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226631303765323137616566636265363630643533222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A2274696D656F7574222C227375626A656374223A22702D32222C2264617461223A7B7D2C2273656E747573223A313739383732343134313733303939362C2261726D696E67223A312C227472616365706172656E74223A2230302D33633130333531363935636561363761393639383833643765613264653635302D363930613363313162306366646339342D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"due":["release"],"waiting_for":["payment","release"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01","#intent":"481bf2c9933619bc"}}','{"course":{"phase":"cancelling","reason":"payment timed out"},"progress payment":{"overdue":true},"progress reservation":{"state":"undo due","result":{},"told":"result","turn":2}}','["00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01",null,"481bf2c9933619bc",1798724141735090,426,"sagalab.log.purchase.1",null]');
INSERT INTO "history" VALUES(7,7,1798724141742492,1798724141743666,'p-2','release.confirmed','c4cd12d85f7bb2312f96','applied','','{"release":"confirmed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226334636431326438356637626232333132663936222C22736F75726365223A227265736572766174696F6E222C2274797065223A2272656C656173652E636F6E6669726D6564222C227375626A656374223A22702D32222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D322F7265736572766174696F6E2F756E646F222C22636175736174696F6E6964223A223261336561633934333533346430626461366234222C227472616365706172656E74223A2230302D33633130333531363935636561363761393639383833643765613264653635302D356266396462343832643661383965372D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"waiting_for":["payment"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01","#intent":"481bf2c9933619bc"}}','{"progress reservation":{"state":"undone","result":{},"told":"result","turn":2}}','["00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01",null,"2d278f208288af1e",1798724141743230,332,"sagalab.log.purchase.1",null]');
INSERT INTO "history" VALUES(8,8,1798724141759239,1798724141760413,'p-2','payment.succeeded','9b3eb1c0e4aeb7cebdb7','late','','{"payment":"succeeded"}','[{"type":"refund","to":"payment","operation_id":"purchase/p-2/payment/undo","data":{}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223962336562316330653461656237636562646237222C22736F75726365223A227061796D656E74222C2274797065223A227061796D656E742E737563636565646564222C227375626A656374223A22702D32222C2264617461223A7B226368617267655F6964223A2263685F35346539376162343561393466376231227D2C226F7065726174696F6E6964223A2270757263686173652F702D322F7061796D656E74222C22636175736174696F6E6964223A223836353333326239313363666536363235623633222C227472616365706172656E74223A2230302D33633130333531363935636561363761393639383833643765613264653635302D353832386332336662306430383761642D3031227D','{"version":1,"standing":{"status":"cancelling","due":["refund"],"waiting_for":["refund"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01","#intent":"481bf2c9933619bc"}}','{"progress payment":{"state":"undo due","result":{"charge_id":"ch_54e97ab45a94f7b1"},"turn":3}}','["00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01",null,"0b214b38adc5bc19",1798724141759893,338,"sagalab.log.purchase.1","481bf2c9933619bc"]');
INSERT INTO "history" VALUES(9,9,1798724141764890,1798724141765949,'p-2','refund.confirmed','f370f64b81c27637bd6a','applied','','{"refund":"confirmed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226633373066363462383163323736333762643661222C22736F75726365223A227061796D656E74222C2274797065223A22726566756E642E636F6E6669726D6564222C227375626A656374223A22702D32222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D322F7061796D656E742F756E646F222C22636175736174696F6E6964223A226366353439373937656261366665623234343739222C227472616365706172656E74223A2230302D33633130333531363935636561363761393639383833643765613264653635302D613265363831393236393262343238632D3031227D','{"version":1,"standing":{"status":"cancelled"},"ended":true,"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01","#intent":"481bf2c9933619bc"}}','{"course":{"phase":"cancelled","reason":"payment timed out"},"progress payment":{"state":"undone","result":{"charge_id":"ch_54e97ab45a94f7b1"},"turn":3}}','["00-3c10351695cea67a969883d7ea2de650-690a3c11b0cfdc94-01",null,"45751613c67e1429",1798724141765536,328,"sagalab.log.purchase.1",null]');
CREATE TABLE labels (label TEXT, saga TEXT, PRIMARY KEY (label, saga)) WITHOUT ROWID;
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
CREATE TABLE parts (
        saga TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT,
        PRIMARY KEY (saga, name)
    ) WITHOUT ROWID;
INSERT INTO "parts" VALUES('p-1','call payment','{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}');
INSERT INTO "parts" VALUES('p-1','call reservation','{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"}');
INSERT INTO "parts" VALUES('p-1','course','{"phase":"completed"}');
INSERT INTO "parts" VALUES('p-1','fields','{"request":{"amount_cents":2500,"quantity":1}}');
INSERT INTO "parts" VALUES('p-1','progress payment','{"state":"succeeded","result":{"charge_id":"ch_a1b854f9d7d33867"},"told":"result","turn":4}');
INSERT INTO "parts" VALUES('p-1','progress reservation','{"state":"succeeded","result":{},"told":"result","turn":2}');
INSERT INTO "parts" VALUES('p-1','result','{"value":null}');
INSERT INTO "parts" VALUES('p-2','call payment','{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}');
INSERT INTO "parts" VALUES('p-2','call reservation','{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"}');
INSERT INTO "parts" VALUES('p-2','course','{"phase":"cancelled","reason":"payment timed out"}');
INSERT INTO "parts" VALUES('p-2','fields','{"request":{"amount_cents":2500,"quantity":1}}');
INSERT INTO "parts" VALUES('p-2','progress payment','{"state":"undone","result":{"charge_id":"ch_54e97ab45a94f7b1"},"turn":3}');
INSERT INTO "parts" VALUES('p-2','progress reservation','{"state":"undone","result":{},"told":"result","turn":2}');
CREATE TABLE publications (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        sequence INTEGER NOT NULL,
        time_us INTEGER NOT NULL,
        message BLOB NOT NULL,
        status TEXT NOT NULL DEFAULT 'pending',
        error TEXT,
        UNIQUE (sequence, time_us)
    );
CREATE TABLE rewound (saga TEXT PRIMARY KEY, versions TEXT, deadlines TEXT NOT NULL);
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
INSERT INTO "sagas" VALUES('p-1',5,'completed',1,0,0,'',0,1798724140720084,1798724140756533,0,0,0,0);
INSERT INTO "sagas" VALUES('p-2',9,'cancelled',1,0,0,'',0,1798724140721523,1798724141765949,1,0,0,0);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('coordinator',7);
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
CREATE TABLE terms (term TEXT PRIMARY KEY, last INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "terms" VALUES('',0);
CREATE INDEX sagas_newest_first ON sagas (started_us DESC);
CREATE VIEW archive AS SELECT * FROM sagas WHERE archived;
CREATE INDEX deadlines_armed ON deadlines (due_us) WHERE firings = 0;
CREATE INDEX deadlines_fired ON deadlines (due_us) WHERE firings > 0;
CREATE INDEX publications_open ON publications (status) WHERE status != 'done';
CREATE TRIGGER drop_part AFTER INSERT ON parts WHEN NEW.value IS NULL
    BEGIN DELETE FROM parts WHERE saga = NEW.saga AND name = NEW.name; END;
CREATE TRIGGER add_labels AFTER INSERT ON parts WHEN NEW.name = 'labels' BEGIN
        REPLACE INTO labels SELECT key || '=' || value, NEW.saga FROM json_each(NEW.value);
    END;
CREATE TRIGGER drop_labels AFTER DELETE ON parts WHEN OLD.name = 'labels' BEGIN
        DELETE FROM labels
        WHERE saga = OLD.saga AND label IN (SELECT key || '=' || value FROM json_each(OLD.value));
    END;
CREATE INDEX history_by_saga ON history (saga);
CREATE INDEX orphans_by_saga ON history (saga) WHERE verdict = 'orphan';
CREATE INDEX unapplied_by_saga ON history (saga) WHERE verdict IN ('duplicate', 'rejected');
CREATE INDEX history_by_sending ON history (saga, sending) WHERE sending IS NOT NULL;
CREATE INDEX spans_by_saga ON spans (saga);
DELETE FROM "sqlite_sequence";
COMMIT;
