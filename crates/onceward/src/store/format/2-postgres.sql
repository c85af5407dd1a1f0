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

CREATE TABLE @budgets (
    id uuid PRIMARY KEY,
    used bigint NOT NULL,
    latest_limit bigint NOT NULL,
    starts_at bigint,
    ends_at bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    tenant text NOT NULL,
    name text NOT NULL,
    per text
);

CREATE TABLE @rejections (
    key_hash bytea,
    number bigint,
    thread uuid NOT NULL,
    tag bigint NOT NULL,
    created_at bigint NOT NULL,
    actor text NOT NULL,
    role text,
    digest text NOT NULL,
    PRIMARY KEY (key_hash, number)
);

CREATE TABLE @audit_values (
    hash bytea,
    created_at bigint,
    thread uuid,
    tag bigint,
    PRIMARY KEY (hash, created_at, thread, tag)
);

CREATE TABLE @memos (
    thread uuid,
    name text COLLATE "C",
    value text NOT NULL,
    PRIMARY KEY (thread, name)
);

ALTER TABLE @threads ADD COLUMN root uuid, ADD COLUMN unsent bigint, ADD COLUMN unsent_since bigint;
ALTER TABLE @requests ADD COLUMN key_hash bytea;
ALTER TABLE @effects ADD COLUMN audit text, ADD COLUMN erased_owner text;
ALTER TABLE @notices DROP CONSTRAINT notices_pkey, ALTER COLUMN kind TYPE text COLLATE "C",
    ADD PRIMARY KEY (thread, seq, subscriber, kind), ADD COLUMN effect bigint, ADD COLUMN erased_time bigint,
    ADD COLUMN erased_tenant text, ADD COLUMN erased_owner text, ADD COLUMN erased_agent text;
