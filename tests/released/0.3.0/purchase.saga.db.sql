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
INSERT INTO "control" VALUES('acda6128def5d13f',13,1798724142750105,'{"program":"21279d5fe83c5722b9afa4eb","setup":{"version":1,"code":{"plans":[{"version":1,"after_us":0,"steps":{}}],"messages":{"purchase.requested":{"amount_cents":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":100000000000.0}},"quantity":{"required":false,"accepts":["integer"],"limits":{"exclusiveMinimum":0.0,"maximum":1000000.0}}},"reservation.succeeded":{},"reservation.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"reservation.pending":{},"release.confirmed":{},"release.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"release.fenced":{},"payment.succeeded":{"charge_id":{"required":false,"accepts":["null","string"],"limits":{}}},"payment.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"payment.pending":{},"refund.confirmed":{},"refund.failed":{"reason":{"required":false,"accepts":["string"],"limits":{}}},"refund.fenced":{}},"starters":["purchase.requested"],"workflow":"purchase","result":{"value":{"required":true,"accepts":["null"],"limits":{}}},"upgrades":{},"aliases":{}},"counts":[2]},"checked_code":"12d72828aeebdb2a0ac9e352","driver":"acda6128def5d13f","begun":[1]}','a8e0586eb35b',11,'a8e0586eb35b',11,'vm:/tmp/tmp6hbimgyf/lab',0);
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
INSERT INTO "deadlines" VALUES('p-4','inquire_after',2,1798724144745535,'00-9c611e6e167ce07ec0ab15bdc74eb20f-45a69beec03f67fe-01',0,NULL);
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
INSERT INTO "history" VALUES(1,1,1798724140720254,1798724140734145,'p-3','purchase.requested','2df5ab651312c48009fe','applied','',NULL,'[{"type":"reserve","to":"reservation","operation_id":"purchase/p-3/reservation","data":{"quantity":1}},{"type":"charge","to":"payment","operation_id":"purchase/p-3/payment","data":{"amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223264663561623635313331326334383030396665222C22736F75726365223A22636C69656E74222C2274797065223A2270757263686173652E726571756573746564222C227375626A656374223A22702D33222C2264617461223A7B22616D6F756E745F63656E7473223A323530302C227175616E74697479223A317D7D','{"version":1,"standing":{"status":"pending","unknown":["payment","reservation"],"waiting_for":["payment","reservation"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01"}}','{"fields":"{\"request\":{\"amount_cents\":2500,\"quantity\":1}}","call reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"},"call payment":{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}}','["00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01",null,"6c03f0981bc4bca0",1798724140731659,686,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(2,2,1798724140721597,1798724140734145,'p-4','purchase.requested','10157f283fdffbe4e2ec','applied','',NULL,'[{"type":"reserve","to":"reservation","operation_id":"purchase/p-4/reservation","data":{"quantity":1}},{"type":"charge","to":"payment","operation_id":"purchase/p-4/payment","data":{"amount_cents":2500}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223130313537663238336664666662653465326563222C22736F75726365223A22636C69656E74222C2274797065223A2270757263686173652E726571756573746564222C227375626A656374223A22702D34222C2264617461223A7B22616D6F756E745F63656E7473223A323530302C227175616E74697479223A317D7D','{"version":1,"standing":{"status":"pending","unknown":["payment","reservation"],"waiting_for":["payment","reservation"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01"}}','{"fields":"{\"request\":{\"amount_cents\":2500,\"quantity\":1}}","call reservation":{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"},"call payment":{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}}','["00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01",null,"c58bee1cb40e3028",1798724140732539,1436,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(3,3,1798724140750933,1798724140756157,'p-3','reservation.succeeded','26e0ef8289b313fef331','applied','','{"reservation":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223236653065663832383962333133666566333331222C22736F75726365223A227265736572766174696F6E222C2274797065223A227265736572766174696F6E2E737563636565646564222C227375626A656374223A22702D33222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D332F7265736572766174696F6E222C22636175736174696F6E6964223A223539363931643434613936326337396636366336222C227472616365706172656E74223A2230302D38353964326537363663613630366533346665303631303464633465393031312D663863613966346131323162326238622D3031227D','{"version":1,"standing":{"status":"pending","unknown":["payment"],"waiting_for":["payment"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01"}}','{"progress reservation":{"state":"succeeded","result":{},"told":"result","turn":2}}','["00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01",null,"6f95252b7a2d08bb",1798724140753398,366,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(4,4,1798724140751303,1798724140756157,'p-4','reservation.succeeded','4faf0af553fb9e9aca3f','applied','','{"reservation":"succeeded"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223466616630616635353366623965396163613366222C22736F75726365223A227265736572766174696F6E222C2274797065223A227265736572766174696F6E2E737563636565646564222C227375626A656374223A22702D34222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D342F7265736572766174696F6E222C22636175736174696F6E6964223A223930306565613531616332383833646531393365222C227472616365706172656E74223A2230302D39633631316536653136376365303765633061623135626463373465623230662D383036366464366566666464656133642D3031227D','{"version":1,"standing":{"status":"pending","unknown":["payment"],"waiting_for":["payment"],"at_risk_cents":2500},"deadlines":{"remind_after":1.0,"timeout":1.0},"armings":{"remind_after":1,"timeout":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01"}}','{"progress reservation":{"state":"succeeded","result":{},"told":"result","turn":2}}','["00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01",null,"4a32e2f9fb6033de",1798724140753785,204,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(5,5,1798724141736880,1798724141738937,'p-3','timeout','db5cfc9b16495f5aa76b','applied','','{"intent":"to cancel"}','[{"type":"release","to":"reservation","operation_id":"purchase/p-3/reservation/undo","data":{}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226462356366633962313634393566356161373662222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A2274696D656F7574222C227375626A656374223A22702D33222C2264617461223A7B7D2C2273656E747573223A313739383732343134313733323838362C2261726D696E67223A312C227472616365706172656E74223A2230302D38353964326537363663613630366533346665303631303464633465393031312D366330336630393831626334626361302D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"due":["release"],"waiting_for":["payment","release"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01","#intent":"3ece536d8dc10dae"}}','{"course":{"phase":"cancelling","reason":"payment timed out"},"progress payment":{"overdue":true},"progress reservation":{"state":"undo due","result":{},"told":"result","turn":2}}','["00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01",null,"3ece536d8dc10dae",1798724141737661,288,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(6,6,1798724141736998,1798724141738937,'p-4','timeout','c51d7bd668f667a1e1fa','applied','','{"intent":"to cancel"}','[{"type":"release","to":"reservation","operation_id":"purchase/p-4/reservation/undo","data":{}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226335316437626436363866363637613165316661222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A2274696D656F7574222C227375626A656374223A22702D34222C2264617461223A7B7D2C2273656E747573223A313739383732343134313733323838362C2261726D696E67223A312C227472616365706172656E74223A2230302D39633631316536653136376365303765633061623135626463373465623230662D633538626565316362343065333032382D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"due":["release"],"waiting_for":["payment","release"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01","#intent":"bd501e03cb3b56a7"}}','{"course":{"phase":"cancelling","reason":"payment timed out"},"progress payment":{"overdue":true},"progress reservation":{"state":"undo due","result":{},"told":"result","turn":2}}','["00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01",null,"bd501e03cb3b56a7",1798724141738012,190,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(7,7,1798724141746646,1798724141749911,'p-3','release.confirmed','32feca2766b11c90d243','applied','','{"release":"confirmed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223332666563613237363662313163393064323433222C22736F75726365223A227265736572766174696F6E222C2274797065223A2272656C656173652E636F6E6669726D6564222C227375626A656374223A22702D33222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D332F7265736572766174696F6E2F756E646F222C22636175736174696F6E6964223A223830323665623530393865373038333664306632222C227472616365706172656E74223A2230302D38353964326537363663613630366533346665303631303464633465393031312D373365636535373938363831633666642D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"waiting_for":["payment"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01","#intent":"3ece536d8dc10dae"}}','{"progress reservation":{"state":"undone","result":{},"told":"result","turn":2}}','["00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01",null,"40ebc5430e42a8de",1798724141749404,287,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(8,8,1798724141746772,1798724141749911,'p-4','release.confirmed','a1adb4faec263e7e6283','applied','','{"release":"confirmed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A226131616462346661656332363365376536323833222C22736F75726365223A227265736572766174696F6E222C2274797065223A2272656C656173652E636F6E6669726D6564222C227375626A656374223A22702D34222C2264617461223A7B7D2C226F7065726174696F6E6964223A2270757263686173652F702D342F7265736572766174696F6E2F756E646F222C22636175736174696F6E6964223A223233326431393265656235663431656539316332222C227472616365706172656E74223A2230302D39633631316536653136376365303765633061623135626463373465623230662D303662393534373532393164623238382D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"waiting_for":["payment"],"at_risk_cents":2500},"deadlines":{"escalate_after":1.0,"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01","#intent":"bd501e03cb3b56a7"}}','{"progress reservation":{"state":"undone","result":{},"told":"result","turn":2}}','["00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01",null,"2fcdfcdb625e347f",1798724141749710,124,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(9,9,1798724142742498,1798724142743789,'p-3','escalate_after','407644c244485e4913ff','applied','','{"escalation":"raised"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223430373634346332343434383565343931336666222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A22657363616C6174655F6166746572222C227375626A656374223A22702D33222C2264617461223A7B7D2C2273656E747573223A313739383732343134323733393030312C2261726D696E67223A312C227472616365706172656E74223A2230302D38353964326537363663613630366533346665303631303464633465393031312D336563653533366438646331306461652D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"waiting_for":["payment"],"escalated":true,"at_risk_cents":2500},"deadlines":{"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01","#intent":"3ece536d8dc10dae"}}','{"course":{"phase":"cancelling","escalated":true,"reason":"payment timed out"}}','["00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01",null,"834a8b3885033fe1",1798724142743447,177,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(10,10,1798724142742635,1798724142743789,'p-4','escalate_after','0730886569fee0fdd8ad','applied','','{"escalation":"raised"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223037333038383635363966656530666464386164222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A22657363616C6174655F6166746572222C227375626A656374223A22702D34222C2264617461223A7B7D2C2273656E747573223A313739383732343134323733393030312C2261726D696E67223A312C227472616365706172656E74223A2230302D39633631316536653136376365303765633061623135626463373465623230662D626435303165303363623362353661372D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"waiting_for":["payment"],"escalated":true,"at_risk_cents":2500},"deadlines":{"inquire_after":1.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":1},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01","#intent":"bd501e03cb3b56a7"}}','{"course":{"phase":"cancelling","escalated":true,"reason":"payment timed out"}}','["00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01",null,"140b26c9bda50e71",1798724142743642,60,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(11,11,1798724142743128,1798724142746090,'p-3','inquire_after','36b55a9554ffc7e9550b','applied','',NULL,'[{"type":"inquire","to":"payment","operation_id":"purchase/p-3/payment","data":{"command":"charge","abandon":true}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A223336623535613935353466666337653935353062222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A22696E71756972655F6166746572222C227375626A656374223A22702D33222C2264617461223A7B7D2C2273656E747573223A313739383732343134323733393030312C2261726D696E67223A312C227472616365706172656E74223A2230302D38353964326537363663613630366533346665303631303464633465393031312D336563653533366438646331306461652D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"waiting_for":["payment"],"escalated":true,"at_risk_cents":2500},"deadlines":{"inquire_after":2.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":2},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01","#intent":"3ece536d8dc10dae"}}','{"course":{"phase":"cancelling","escalated":true,"reason":"payment timed out","inquire_times":2}}','["00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01",null,"7a6ee62fb92138ce",1798724142745608,216,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(12,12,1798724142743340,1798724142746090,'p-4','inquire_after','b34d160893da6b3e5276','applied','',NULL,'[{"type":"inquire","to":"payment","operation_id":"purchase/p-4/payment","data":{"command":"charge","abandon":true}}]',X'7B227370656376657273696F6E223A22312E30222C226964223A226233346431363038393364613662336535323736222C22736F75726365223A22636F6F7264696E61746F722F7075726368617365222C2274797065223A22696E71756972655F6166746572222C227375626A656374223A22702D34222C2264617461223A7B7D2C2273656E747573223A313739383732343134323733393030312C2261726D696E67223A312C227472616365706172656E74223A2230302D39633631316536653136376365303765633061623135626463373465623230662D626435303165303363623362353661372D3031227D','{"version":1,"standing":{"status":"cancelling","unknown":["payment"],"waiting_for":["payment"],"escalated":true,"at_risk_cents":2500},"deadlines":{"inquire_after":2.0},"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":2},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01","#intent":"bd501e03cb3b56a7"}}','{"course":{"phase":"cancelling","escalated":true,"reason":"payment timed out","inquire_times":2}}','["00-9c611e6e167ce07ec0ab15bdc74eb20f-c58bee1cb40e3028-01",null,"45a69beec03f67fe",1798724142745902,90,"sagalab.log.purchase.0",null]');
INSERT INTO "history" VALUES(13,13,1798724142750105,1798724142751207,'p-3','payment.failed','36568531bdb3e92d6436','late','never received','{"payment":"failed"}',NULL,X'7B227370656376657273696F6E223A22312E30222C226964223A223336353638353331626462336539326436343336222C22736F75726365223A227061796D656E74222C2274797065223A227061796D656E742E6661696C6564222C227375626A656374223A22702D33222C2264617461223A7B22726561736F6E223A226E65766572207265636569766564227D2C226F7065726174696F6E6964223A2270757263686173652F702D332F7061796D656E74222C22636175736174696F6E6964223A223764386364643839313632323061313564633538222C227472616365706172656E74223A2230302D38353964326537363663613630366533346665303631303464633465393031312D313862643032653630353166613333382D3031227D','{"version":1,"standing":{"status":"cancelled"},"ended":true,"armings":{"remind_after":1,"timeout":1,"escalate_after":1,"inquire_after":2},"starts":{"purchase.requested":"bf78e4a953b40eee238ca2e9"},"marks":{"#root":"00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01","#intent":"3ece536d8dc10dae"}}','{"course":{"phase":"cancelled","reason":"payment timed out"},"progress payment":{"state":"failed","turn":3,"answer":{"reason":"never received"}}}','["00-859d2e766ca606e34fe06104dc4e9011-6c03f0981bc4bca0-01",null,"e22612a7ac2f0bfd",1798724142750714,404,"sagalab.log.purchase.0","3ece536d8dc10dae"]');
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
INSERT INTO "parts" VALUES('p-3','call payment','{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}');
INSERT INTO "parts" VALUES('p-3','call reservation','{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"}');
INSERT INTO "parts" VALUES('p-3','course','{"phase":"cancelled","reason":"payment timed out"}');
INSERT INTO "parts" VALUES('p-3','fields','{"request":{"amount_cents":2500,"quantity":1}}');
INSERT INTO "parts" VALUES('p-3','progress payment','{"state":"failed","turn":3,"answer":{"reason":"never received"}}');
INSERT INTO "parts" VALUES('p-3','progress reservation','{"state":"undone","result":{},"told":"result","turn":2}');
INSERT INTO "parts" VALUES('p-4','call payment','{"name":"charge","data":{"amount_cents":2500},"amount_cents":2500,"to":"payment","undo":"refund","number":1}');
INSERT INTO "parts" VALUES('p-4','call reservation','{"name":"reserve","data":{"quantity":1},"to":"reservation","undo":"release"}');
INSERT INTO "parts" VALUES('p-4','course','{"phase":"cancelling","escalated":true,"reason":"payment timed out","inquire_times":2}');
INSERT INTO "parts" VALUES('p-4','fields','{"request":{"amount_cents":2500,"quantity":1}}');
INSERT INTO "parts" VALUES('p-4','progress payment','{"overdue":true}');
INSERT INTO "parts" VALUES('p-4','progress reservation','{"state":"undone","result":{},"told":"result","turn":2}');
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
INSERT INTO "sagas" VALUES('p-3',13,'cancelled',1,0,0,'',0,1798724140720254,1798724142751207,1,0,0,0);
INSERT INTO "sagas" VALUES('p-4',12,'cancelling',0,1,0,'payment',2500,1798724140721597,1798724142746090,0,0,0,0);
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
