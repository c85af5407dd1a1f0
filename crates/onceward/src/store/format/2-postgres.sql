CREATE TABLE @effect_kinds (
    kind text COLLATE "C" PRIMARY KEY
);

CREATE TABLE @onceward_copy (
    id bigint PRIMARY KEY,
    state text NOT NULL,
    peer text NOT NULL
);

CREATE TABLE @onceward_copy_runs (
    id bigint PRIMARY KEY
);
