CREATE TABLE effect_kinds (
    kind TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE onceward_copy (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL,
    peer TEXT NOT NULL
) STRICT;

CREATE TABLE onceward_copy_runs (
    id INTEGER PRIMARY KEY
) STRICT;

CREATE TABLE budgets (
    id BLOB PRIMARY KEY,
    used INTEGER NOT NULL,
    latest_limit INTEGER NOT NULL,
    starts_at INTEGER,
    ends_at INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    per TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE rejections (
    key_hash BLOB NOT NULL,
    number INTEGER NOT NULL,
    thread BLOB NOT NULL,
    tag INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    actor TEXT NOT NULL,
    role TEXT,
    digest TEXT NOT NULL,
    PRIMARY KEY (key_hash, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE audit_values (
    hash BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    thread BLOB NOT NULL,
    tag INTEGER NOT NULL,
    PRIMARY KEY (hash, created_at, thread, tag)
) STRICT, WITHOUT ROWID;

CREATE TABLE memos (
    thread BLOB NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (thread, name)
) STRICT;

ALTER TABLE threads ADD COLUMN root BLOB;
ALTER TABLE threads ADD COLUMN unsent INTEGER;
ALTER TABLE threads ADD COLUMN unsent_since INTEGER;
ALTER TABLE requests ADD COLUMN key_hash BLOB;
ALTER TABLE effects ADD COLUMN audit TEXT;
ALTER TABLE effects ADD COLUMN erased_owner TEXT;

-- The primary key gains `kind`, which SQLite can do only in a new table.
ALTER TABLE notices RENAME TO old_notices;
CREATE TABLE notices (
    thread BLOB NOT NULL,
    seq INTEGER NOT NULL,
    subscriber TEXT NOT NULL,
    kind TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    tries INTEGER NOT NULL,
    effect INTEGER,
    erased_time INTEGER,
    erased_tenant TEXT,
    erased_owner TEXT,
    erased_agent TEXT,
    PRIMARY KEY (thread, seq, subscriber, kind)
) STRICT, WITHOUT ROWID;
INSERT INTO notices SELECT *, NULL, NULL, NULL, NULL, NULL FROM old_notices;
DROP TABLE old_notices;
CREATE INDEX notices_due ON notices (subscriber, due_at, thread, seq);
