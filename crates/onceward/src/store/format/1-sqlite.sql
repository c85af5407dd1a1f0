-- Format 1 is released, so this file never changes.

CREATE TABLE threads (
    id BLOB PRIMARY KEY,
    nonce INTEGER NOT NULL,
    events INTEGER NOT NULL,
    epoch INTEGER,
    due_at INTEGER,
    takeovers INTEGER NOT NULL,
    nudged INTEGER NOT NULL,
    on_hold INTEGER NOT NULL,
    over_since INTEGER,
    state TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT
) STRICT, WITHOUT ROWID;

-- With rowids, so that a new event goes to the table's end and no older one is moved.
CREATE TABLE events (
    thread BLOB NOT NULL,
    seq INTEGER NOT NULL,
    time INTEGER NOT NULL,
    append INTEGER,
    body TEXT NOT NULL,
    PRIMARY KEY (thread, seq)
) STRICT;

CREATE TABLE requests (
    thread BLOB NOT NULL,
    tag INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    state TEXT NOT NULL,
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    kind TEXT NOT NULL,
    role TEXT,
    PRIMARY KEY (thread, tag)
) STRICT, WITHOUT ROWID;

CREATE TABLE effects (
    thread BLOB NOT NULL,
    tag INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    key_hash BLOB NOT NULL,
    claim INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    idempotency_key BLOB NOT NULL,
    state TEXT NOT NULL,
    alarm INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    key TEXT,
    args_hash TEXT NOT NULL,
    approvers TEXT NOT NULL,
    PRIMARY KEY (thread, tag)
) STRICT, WITHOUT ROWID;

CREATE TABLE notices (
    thread BLOB NOT NULL,
    seq INTEGER NOT NULL,
    subscriber TEXT NOT NULL,
    kind TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    tries INTEGER NOT NULL,
    PRIMARY KEY (thread, seq, subscriber)
) STRICT, WITHOUT ROWID;

CREATE TABLE erased (
    thread BLOB NOT NULL,
    nonce INTEGER NOT NULL,
    PRIMARY KEY (thread, nonce)
) STRICT, WITHOUT ROWID;

CREATE TABLE holds (
    tenant TEXT,
    actor TEXT NOT NULL,
    since INTEGER NOT NULL
) STRICT;
