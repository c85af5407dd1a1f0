-- Format 1 is released, so this file never changes. Names sort by their bytes, as in the other stores.

CREATE TABLE @threads (
    id uuid PRIMARY KEY,
    nonce bigint NOT NULL,
    events bigint NOT NULL,
    epoch bigint,
    due_at bigint,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    over_since bigint,
    takeovers integer NOT NULL,
    nudged boolean NOT NULL,
    on_hold boolean NOT NULL,
    state text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    agent text COLLATE "C" NOT NULL,
    name text
);

CREATE TABLE @events (
    thread uuid,
    seq bigint,
    time bigint NOT NULL,
    append bigint,
    body text NOT NULL,
    PRIMARY KEY (thread, seq)
);

CREATE TABLE @requests (
    thread uuid,
    tag bigint,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    state text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    owner text NOT NULL,
    agent text NOT NULL,
    kind text NOT NULL,
    role text,
    PRIMARY KEY (thread, tag)
);

CREATE TABLE @effects (
    thread uuid,
    tag bigint,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    claim bigint NOT NULL,
    generation bigint NOT NULL,
    idempotency_key uuid NOT NULL,
    key_hash bytea NOT NULL,
    alarm boolean NOT NULL,
    state text COLLATE "C" NOT NULL,
    tenant text NOT NULL,
    kind text NOT NULL,
    key text,
    args_hash text NOT NULL,
    approvers text NOT NULL,
    PRIMARY KEY (thread, tag)
);

CREATE TABLE @notices (
    thread uuid,
    seq bigint,
    due_at bigint NOT NULL,
    tries integer NOT NULL,
    subscriber text COLLATE "C",
    kind text NOT NULL,
    PRIMARY KEY (thread, seq, subscriber)
);

CREATE TABLE @erased (
    thread uuid,
    nonce bigint,
    PRIMARY KEY (thread, nonce)
);

CREATE TABLE @holds (
    tenant text COLLATE "C",
    actor text NOT NULL,
    since bigint NOT NULL
);
