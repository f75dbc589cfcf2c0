BEGIN TRANSACTION;
CREATE TABLE entries (
            reference TEXT NOT NULL,
            idempotency_key TEXT NOT NULL,
            kind TEXT NOT NULL,
            amount_cents INTEGER NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (reference, idempotency_key)
        ) WITHOUT ROWID;
INSERT INTO "entries" VALUES('purchase/p-1/payment','02a3bd130f01:purchase/p-1/payment','charge',2500,1.79872414074428272246e+09);
INSERT INTO "entries" VALUES('purchase/p-2/payment','02a3bd130f01:purchase/p-2/payment','charge',2500,1.798724140744377613e+09);
INSERT INTO "entries" VALUES('purchase/p-2/payment','02a3bd130f01:purchase/p-2/payment/undo','refund',2500,1.79872414176346373561e+09);
INSERT INTO "entries" VALUES('purchase/p-4/payment','02a3bd130f01:purchase/p-4/payment','charge',2500,1.79872414074629831315e+09);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('gateway',1);
COMMIT;
