-- A dump of schema version 1 with one handled message. Never change it.
BEGIN TRANSACTION;
CREATE TABLE claimbus_inbox (endpoint TEXT, id BLOB, expires_at INTEGER NOT NULL, PRIMARY KEY (endpoint, id)) WITHOUT ROWID;
INSERT INTO "claimbus_inbox" VALUES('billing',X'6F726465722D37',4952473325773);
CREATE TABLE claimbus_schema (component TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "claimbus_schema" VALUES('claimbus_inbox',1);
CREATE INDEX claimbus_inbox_expiry ON claimbus_inbox (expires_at);
COMMIT;
