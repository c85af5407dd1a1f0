-- A process of format 1 checks the format only when it starts. These renames fence it: each of its
-- writes to a thread or a notice uses one of the old names, even a write that is already waiting for
-- this migration's lock. Never bring those names back.
ALTER TABLE @threads RENAME COLUMN epoch TO lease_epoch;
ALTER TABLE @erased RENAME TO erased_threads;
ALTER TABLE @notices RENAME TO notice_outbox;

INSERT INTO @effect_kinds SELECT DISTINCT kind FROM @effects;

CREATE INDEX threads_by_root ON @threads (root, created_at, id) WHERE root IS NOT NULL;
CREATE INDEX threads_unsent ON @threads (created_at, id) WHERE unsent IS NOT NULL;

CREATE INDEX requests_open_by_key ON @requests (key_hash, created_at, thread, tag)
    WHERE state = 'open' AND key_hash IS NOT NULL;

-- No index holds `used`, so a busy count changes in place.
CREATE INDEX budgets_by_time ON @budgets (created_at, id);
CREATE INDEX budgets_by_per ON @budgets (per, created_at, id) WHERE per IS NOT NULL;
CREATE INDEX budgets_shared ON @budgets (ends_at) WHERE per IS NULL;
