BEGIN TRANSACTION;
CREATE TABLE entries (
            reference TEXT NOT NULL,
            idempotency_key TEXT NOT NULL,
            kind TEXT NOT NULL,
            amount_cents INTEGER NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (reference, idempotency_key)
        ) WITHOUT ROWID;
INSERT INTO "entries" VALUES('purchase/p-1/payment','da7ba3473316:purchase/p-1/payment','charge',2500,1.79821720543559288975e+09);
INSERT INTO "entries" VALUES('purchase/p-2/payment','da7ba3473316:purchase/p-2/payment','charge',2500,1.79821720543567204475e+09);
INSERT INTO "entries" VALUES('purchase/p-2/payment','da7ba3473316:purchase/p-2/payment/undo','refund',2500,1.79821720648909640308e+09);
INSERT INTO "entries" VALUES('purchase/p-4/payment','da7ba3473316:purchase/p-4/payment','charge',2500,1798217205.43572);
CREATE TABLE schema_versions (part PRIMARY KEY, version);
INSERT INTO "schema_versions" VALUES('gateway',1);
COMMIT;
