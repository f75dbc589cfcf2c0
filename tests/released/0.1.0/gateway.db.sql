BEGIN TRANSACTION;
CREATE TABLE entries (
            reference TEXT NOT NULL,
            idempotency_key TEXT NOT NULL,
            kind TEXT NOT NULL,
            amount_cents INTEGER NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (reference, idempotency_key)
        ) WITHOUT ROWID;
INSERT INTO "entries" VALUES('purchase/p-1/payment','478fa23ee20b:purchase/p-1/payment','charge',2500,1.79821899781676602363e+09);
INSERT INTO "entries" VALUES('purchase/p-2/payment','478fa23ee20b:purchase/p-2/payment','charge',2500,1.79821899781689906118e+09);
INSERT INTO "entries" VALUES('purchase/p-2/payment','478fa23ee20b:purchase/p-2/payment/undo','refund',2500,1.79821899879038739206e+09);
INSERT INTO "entries" VALUES('purchase/p-4/payment','478fa23ee20b:purchase/p-4/payment','charge',2500,1.79821899781712889673e+09);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('gateway',1);
COMMIT;
