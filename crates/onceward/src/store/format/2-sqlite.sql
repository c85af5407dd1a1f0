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
