-- A process of format 1 checks the format only when it starts. These renames fence it: each of its
-- writes to a thread or a notice uses one of the old names, even a write that is already waiting for
-- this migration's lock. Never bring those names back.
ALTER TABLE @threads RENAME COLUMN epoch TO lease_epoch;
ALTER TABLE @erased RENAME TO erased_threads;
ALTER TABLE @notices RENAME TO notice_outbox;

INSERT INTO @effect_kinds SELECT DISTINCT kind FROM @effects;
