-- Every write is one statement, so no transaction stays open while the server waits for a client,
-- and nothing depends on the session, which a pooler may change.
--
-- Each function's name ends in its format, and a migration installs this file anew. So a process
-- never calls a function that was written for other tables than it knows.
--
-- Locks are taken in one order: onceward_copy, the holds, threads by id, keys by number, counts by
-- number, new threads by id, new kinds by name.

CREATE FUNCTION @begin_read{v}() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE 'this server is a standby' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION @commit_durably{v}() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true);
END $$;

CREATE FUNCTION @begin_write{v}() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    setting text;
    stored_format integer;
    is_closed boolean;
BEGIN
    -- A check that follows a lock must see what the lock's last owner wrote.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'the store needs: ALTER ROLE % SET default_transaction_isolation = ''read committed''',
            quote_ident(current_user);
    END IF;
    setting := set_config('lock_timeout', '5s', true);
    setting := @commit_durably{v}();
    -- The fence. A migration or a copy locks onceward_copy, so this waits for it and sees what it did.
    SELECT version, EXISTS (SELECT FROM @onceward_copy) INTO stored_format, is_closed FROM @onceward_format;
    IF '_v' || stored_format IS DISTINCT FROM '{v}' THEN
        RAISE 'a newer Onceward has migrated this store to format %, so upgrade this one', stored_format;
    END IF;
    IF is_closed THEN
        RAISE 'this store was closed by `onceward copy`';
    END IF;
    RETURN @begin_read{v}();
END $$;

-- Reads a batch of threads in one snapshot. `place` counts from 0. A thread's own row has the `seq` -1
-- and the clock as its time. Unlike a query that a client sends, this one is planned only once.
CREATE FUNCTION @read{v}(r_id uuid[], r_seq bigint[], r_end bigint[], max_bytes bigint) RETURNS TABLE (
    place bigint, seq bigint, "time" bigint, append bigint, body text,
    id uuid, tenant text, owner text, agent text, name text, state text, events bigint,
    created_at bigint, updated_at bigint, due_at bigint, nonce bigint, epoch bigint, takeovers integer,
    root uuid, unsent bigint
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    ready boolean := @begin_read{v}();
    clock bigint := {clock};
BEGIN
    RETURN QUERY SELECT r.n - 1, found.*
    FROM unnest(r_id, r_seq, r_end) WITH ORDINALITY r (id, first, last, n), LATERAL (
        SELECT -1::bigint, clock, NULL::bigint, NULL::text, t.id, t.tenant, t.owner, t.agent, t.name, t.state,
            t.events, t.created_at, t.updated_at, t.due_at, t.nonce, t.lease_epoch, t.takeovers, t.root, t.unsent
        FROM @threads t WHERE t.id = r.id
        UNION ALL
        SELECT v.seq, v.time, v.append, v.body, NULL, NULL, NULL, NULL, NULL, NULL,
            NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
        FROM (
            SELECT e.*, sum(octet_length(e.body)) OVER (ORDER BY e.seq) - octet_length(e.body) AS bytes_before
            FROM @events e WHERE e.thread = r.id AND e.seq >= r.first AND e.seq < r.last) v
        WHERE v.bytes_before < max_bytes
        OFFSET 0) found;
END $$;

CREATE FUNCTION @hold{v}(covered text, setter text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @begin_write{v}();
    -- Waits for the appends that have already found no hold.
    PERFORM pg_advisory_xact_lock('@holds'::regclass::oid::integer, 0);
    INSERT INTO @holds VALUES (covered, setter, {now}) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

CREATE FUNCTION @unhold{v}(covered text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @begin_write{v}();
    DELETE FROM @holds WHERE tenant IS NOT DISTINCT FROM covered;
    UPDATE @threads SET due_at = {now} WHERE id IN (
        SELECT id FROM @threads WHERE on_hold AND lease_epoch IS NULL AND (covered IS NULL OR tenant = covered)
        ORDER BY id FOR UPDATE);
    RETURN true;
END $$;

CREATE FUNCTION @erase{v}(target uuid, its_nonce bigint, its_events bigint) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    erased record;
BEGIN
    PERFORM @begin_write{v}();
    DELETE FROM @threads WHERE id = target AND nonce = its_nonce AND events = its_events
    RETURNING tenant, owner, agent INTO erased;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO @erased_threads VALUES (target, its_nonce) ON CONFLICT DO NOTHING;
    UPDATE @notice_outbox n SET erased_tenant = erased.tenant, erased_owner = erased.owner, erased_agent = erased.agent,
        erased_time = coalesce((SELECT time FROM @events WHERE thread = target AND seq = n.seq), due_at)
    WHERE thread = target AND erased_time IS NULL;
    DELETE FROM @events WHERE thread = target;
    DELETE FROM @requests WHERE thread = target;
    UPDATE @effects SET key = NULL, erased_owner = erased.owner WHERE thread = target;
    RETURN true;
END $$;

-- Refuses each append that would take a count past a limit, with a running sum over those before it. An
-- amount that another append gives back is not counted on, since that append may yet be refused.
CREATE FUNCTION @refuse_over_budget{v}(
    verdict integer[], used bigint[],
    b_of bigint[], b_count bigint[], b_change bigint[], b_limit bigint[], b_capped boolean[]
) RETURNS integer[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    first_write integer := 1;
BEGIN
    FOR w IN 1 .. cardinality(b_of) LOOP
        IF verdict[b_of[w]] = 0 AND b_capped[w] AND used[b_count[w]] + b_change[w] > b_limit[w] THEN
            verdict[b_of[w]] := 8;
        END IF;
        CONTINUE WHEN b_of[w + 1] = b_of[w];
        IF verdict[b_of[w]] = 0 THEN
            FOR own IN first_write .. w LOOP
                used[b_count[own]] := least(used[b_count[own]] + greatest(b_change[own], 0), 1::bigint << 62);
            END LOOP;
        END IF;
        first_write := w + 1;
    END LOOP;
    RETURN verdict;
END $$;

-- Commits a batch of appends, which come sorted by thread and share no thread or key. Each group of
-- arrays is a table, and its `_of` column is the place of a row's append. It returns for each append
--   -1 written, and the writer has the lease      1 missing      3 stale    5 hold        7 rejected
--    0 written                                    2 lease lost   4 late     6 key taken   8 over budget
-- The settings keep a plan that was made for empty tables good for large ones.
CREATE FUNCTION @append{v}(
    a_id uuid[], a_nonce bigint[], a_seq bigint[], a_count bigint[], a_not_after bigint[],
    a_lease text[], a_epoch bigint[], a_lease_ms bigint[],
    a_state text[], a_wake_at bigint[], a_on_hold boolean[], a_over boolean[],
    a_tenant text[], a_owner text[], a_agent text[], a_name text[],
    a_root uuid[], a_unsent bigint[], a_unsent_since bigint[],
    v_of bigint[], v_seq bigint[], v_append bigint[], v_body text[],
    r_of bigint[], r_tag bigint[], r_state text[], r_tenant text[], r_owner text[], r_agent text[],
    r_kind text[], r_role text[], r_key_hash bytea[],
    e_of bigint[], e_tag bigint[], e_claim bigint[], e_generation bigint[], e_idempotency_key uuid[],
    e_key_hash bytea[], e_alarm boolean[], e_state text[], e_tenant text[], e_kind text[], e_key text[],
    e_args_hash text[], e_approvers text[], e_audit text[],
    u_of bigint[], u_tag bigint[], u_hash bytea[],
    n_of bigint[], n_seq bigint[], n_subscriber text[], n_kind text[], n_effect bigint[],
    n_budget bigint[], n_mark bigint[],
    g_of bigint[], g_tenant text[], g_key_hash bytea[], g_claim bigint[], g_rejections_seen bigint[],
    g_taken boolean[], g_own_tags text[],
    j_of bigint[], j_key_hash bytea[], j_tag bigint[], j_actor text[], j_role text[], j_digest text[],
    c_id uuid[], c_starts_at bigint[], c_ends_at bigint[], c_tenant text[], c_name text[], c_per text[],
    b_of bigint[], b_count bigint[], b_change bigint[], b_limit bigint[], b_capped boolean[],
    key_locks integer[], count_locks integer[]
) RETURNS TABLE (outcome integer, written_at bigint) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    verdict integer[];
    places tid[];
    clock bigint;
    hit record;
    -- For each count: what it holds, its limit, and whether it has changed.
    c_used bigint[];
    c_limit bigint[];
    c_changed boolean[];
    -- For each write to a count: what that holds before and after.
    b_before bigint[];
    b_after bigint[];
    ready boolean := @begin_write{v}();
BEGIN
    IF g_of <> '{}' THEN
        PERFORM pg_advisory_xact_lock_shared('@holds'::regclass::oid::integer, 0);
    END IF;
    SELECT array_agg(CASE
            WHEN a.tenant IS NOT NULL AND t.ctid IS NOT NULL THEN 3
            WHEN a.tenant IS NULL AND t.nonce IS DISTINCT FROM a.nonce THEN 1
            WHEN a.lease IN ('keep', 'end') AND t.lease_epoch IS DISTINCT FROM a.epoch THEN 2
            WHEN coalesce(t.events, 0) <> a.seq THEN 3
            ELSE 0 END ORDER BY a.n), array_agg(t.ctid ORDER BY a.n)
    INTO verdict, places
    FROM unnest(a_id, a_nonce, a_seq, a_lease, a_epoch, a_tenant) WITH ORDINALITY
        a (id, nonce, seq, lease, epoch, tenant, n)
    LEFT JOIN LATERAL (SELECT ctid, nonce, events, lease_epoch FROM @threads WHERE id = a.id FOR UPDATE) t ON true;
    IF key_locks <> '{}' THEN
        PERFORM pg_advisory_xact_lock('@effects'::regclass::oid::integer, k) FROM unnest(key_locks) k;
    END IF;
    IF count_locks <> '{}' THEN
        PERFORM pg_advisory_xact_lock('@budgets'::regclass::oid::integer, k) FROM unnest(count_locks) k;
    END IF;

    -- The statements below take their snapshots, and this its time, after the locks.
    clock := {clock};
    IF clock > ANY (a_not_after) THEN
        FOR n IN 1 .. cardinality(a_id) LOOP
            IF verdict[n] = 0 AND clock > a_not_after[n] THEN
                verdict[n] := 4;
            END IF;
        END LOOP;
    END IF;
    IF g_of <> '{}' THEN
        FOR hit IN
            SELECT g.n, min(CASE
                WHEN EXISTS (SELECT FROM @holds h WHERE h.tenant IS NULL OR h.tenant = g.tenant) THEN 5
                WHEN g.taken OR EXISTS (
                    SELECT FROM @effects e
                    WHERE e.key_hash = g.key_hash
                      AND NOT (e.thread = a_id[g.n] AND e.tag = ANY (g.own_tags::bigint[]))
                      AND (e.state = 'done' OR e.claim = g.claim
                           OR g.claim IS NOT NULL AND e.state IN ('sending', 'pending', 'in_doubt'))) THEN 6
                WHEN g.claim IS NOT NULL AND EXISTS (
                    SELECT FROM @rejections j WHERE j.key_hash = g.key_hash AND j.number = g.rejections_seen + 1) THEN 7
                END) AS refusal
            FROM unnest(g_of, g_tenant, g_key_hash, g_claim, g_rejections_seen, g_taken, g_own_tags)
                g (n, tenant, key_hash, claim, rejections_seen, taken, own_tags)
            WHERE verdict[g.n] = 0 GROUP BY g.n
        LOOP
            verdict[hit.n] := coalesce(hit.refusal, 0);
        END LOOP;
    END IF;
    IF b_of <> '{}' THEN
        SELECT array_agg(coalesce(b.used, 0) ORDER BY c.n), array_agg(b.latest_limit ORDER BY c.n) INTO c_used, c_limit
        FROM unnest(c_id) WITH ORDINALITY c (id, n)
        LEFT JOIN LATERAL (SELECT used, latest_limit FROM @budgets WHERE id = c.id OFFSET 0) b ON true;
        verdict := @refuse_over_budget{v}(verdict, c_used, b_of, b_count, b_change, b_limit, b_capped);
    END IF;

    IF array_remove(a_tenant, NULL) <> '{}' THEN
        FOR hit IN
            WITH a AS (
                SELECT * FROM unnest(a_id, a_nonce, a_count, a_lease, a_epoch, a_lease_ms, a_state, a_wake_at,
                        a_on_hold, a_over, a_tenant, a_owner, a_agent, a_name, a_root, a_unsent, a_unsent_since) WITH ORDINALITY
                    a (id, nonce, count, lease, epoch, lease_ms, state, wake_at,
                        on_hold, is_over, tenant, owner, agent, name, root, unsent, unsent_since, n)
                WHERE tenant IS NOT NULL AND verdict[n] = 0
            ), opened AS (
                INSERT INTO @threads
                SELECT id, nonce, count, epoch, coalesce(clock + lease_ms, wake_at), clock, clock,
                    CASE WHEN is_over THEN clock END, 0, false, on_hold, state, tenant, owner, agent, name,
                    root, unsent, unsent_since
                FROM a ON CONFLICT DO NOTHING RETURNING id
            )
            SELECT n, CASE WHEN id NOT IN (SELECT id FROM opened) THEN 3 WHEN lease = 'take' THEN -1 ELSE 0 END AS code
            FROM a
        LOOP
            verdict[hit.n] := hit.code;
        END LOOP;
        -- After the insert, which may have waited for the very erasure.
        FOR hit IN
            SELECT n FROM unnest(a_id, a_nonce, a_tenant) WITH ORDINALITY a (id, nonce, tenant, n),
                LATERAL (SELECT FROM @erased_threads e WHERE e.thread = a.id AND e.nonce = a.nonce OFFSET 0) e
            WHERE tenant IS NOT NULL AND verdict[n] <= 0
        LOOP
            DELETE FROM @threads WHERE id = a_id[hit.n];
            verdict[hit.n] := 1;
        END LOOP;
    END IF;
    IF array_position(a_tenant, NULL) IS NOT NULL THEN
        FOR hit IN
            UPDATE @threads t SET events = t.events + a.count, state = a.state, on_hold = a.on_hold,
                agent = coalesce(a.agent, t.agent), unsent = a.unsent, unsent_since = a.unsent_since,
                (lease_epoch, due_at, takeovers, nudged, updated_at, over_since) = (
                    SELECT epoch_after,
                        CASE WHEN takes THEN clock + a.lease_ms WHEN epoch_after IS NULL THEN a.wake_at ELSE t.due_at END,
                        CASE WHEN epoch_after IS NULL THEN 0 WHEN epoch_after <> t.lease_epoch THEN t.takeovers + 1 ELSE t.takeovers END,
                        epoch_after IS NOT NULL AND epoch_after IS DISTINCT FROM a.epoch AND (t.nudged OR a.count > 0),
                        last_event, CASE WHEN a.is_over THEN last_event END
                    FROM (SELECT a.lease = 'take' AND (t.lease_epoch IS NULL OR t.lease_epoch = a.epoch OR t.due_at <= clock),
                            CASE WHEN a.count > 0 THEN clock ELSE t.updated_at END) x (takes, last_event),
                        LATERAL (SELECT CASE WHEN takes THEN a.epoch WHEN a.lease <> 'end' THEN t.lease_epoch END)
                            y (epoch_after))
            FROM unnest(places, a_count, a_lease, a_epoch, a_lease_ms, a_state, a_wake_at, a_on_hold, a_over,
                    a_agent, a_unsent, a_unsent_since) WITH ORDINALITY
                a (place, count, lease, epoch, lease_ms, state, wake_at, on_hold, is_over, agent, unsent, unsent_since, n)
            WHERE t.ctid = a.place AND verdict[a.n] = 0
            RETURNING a.n, CASE WHEN t.lease_epoch = a.epoch THEN -1 ELSE 0 END AS code
        LOOP
            verdict[hit.n] := hit.code;
        END LOOP;
    END IF;

    INSERT INTO @events SELECT a_id[n], seq, clock, append, body
    FROM unnest(v_of, v_seq, v_append, v_body) v (n, seq, append, body) WHERE verdict[n] <= 0;
    IF r_of <> '{}' THEN
        INSERT INTO @requests SELECT a_id[n], tag, clock, clock, state, tenant, owner, agent, kind, role, key_hash
        FROM unnest(r_of, r_tag, r_state, r_tenant, r_owner, r_agent, r_kind, r_role, r_key_hash)
            r (n, tag, state, tenant, owner, agent, kind, role, key_hash)
        WHERE verdict[n] <= 0
        ON CONFLICT (thread, tag) DO UPDATE SET updated_at = clock, state = excluded.state,
            tenant = excluded.tenant, owner = excluded.owner, agent = excluded.agent, kind = excluded.kind,
            role = excluded.role, key_hash = excluded.key_hash;
    END IF;
    IF e_of <> '{}' THEN
        INSERT INTO @effects SELECT a_id[n], tag, clock, clock, claim, generation, idempotency_key, key_hash,
            alarm, state, tenant, kind, key, args_hash, approvers, audit
        FROM unnest(e_of, e_tag, e_claim, e_generation, e_idempotency_key, e_key_hash,
                e_alarm, e_state, e_tenant, e_kind, e_key, e_args_hash, e_approvers, e_audit)
            e (n, tag, claim, generation, idempotency_key, key_hash,
                alarm, state, tenant, kind, key, args_hash, approvers, audit)
        WHERE verdict[n] <= 0
        ON CONFLICT (thread, tag) DO UPDATE SET updated_at = clock, claim = excluded.claim,
            generation = excluded.generation, idempotency_key = excluded.idempotency_key,
            key_hash = excluded.key_hash, alarm = excluded.alarm, state = excluded.state, tenant = excluded.tenant,
            kind = excluded.kind, key = excluded.key, args_hash = excluded.args_hash, approvers = excluded.approvers,
            audit = excluded.audit;
    END IF;
    IF u_of <> '{}' THEN
        INSERT INTO @audit_values SELECT u.hash, e.created_at, a_id[u.n], u.tag
        FROM unnest(u_of, u_tag, u_hash) u (n, tag, hash),
            LATERAL (SELECT created_at FROM @effects WHERE thread = a_id[u.n] AND tag = u.tag OFFSET 0) e
        WHERE verdict[u.n] <= 0 ON CONFLICT DO NOTHING;
    END IF;
    IF j_of <> '{}' THEN
        INSERT INTO @rejections
        SELECT j.key_hash, (SELECT coalesce(max(number), 0) + 1 FROM @rejections WHERE key_hash = j.key_hash),
            a_id[n], tag, clock, actor, role, digest
        FROM unnest(j_of, j_key_hash, j_tag, j_actor, j_role, j_digest) j (n, key_hash, tag, actor, role, digest)
        WHERE verdict[n] <= 0;
    END IF;
    IF b_of <> '{}' THEN
        FOR w IN 1 .. cardinality(b_of) LOOP
            CONTINUE WHEN verdict[b_of[w]] > 0;
            b_before[w] := c_used[b_count[w]];
            b_after[w] := least(greatest(b_before[w] + b_change[w], 0), 1::bigint << 62);
            c_used[b_count[w]] := b_after[w];
            c_changed[b_count[w]] := true;
            IF b_change[w] > 0 OR c_limit[b_count[w]] IS NULL THEN
                c_limit[b_count[w]] := b_limit[w];
            END IF;
        END LOOP;
        INSERT INTO @budgets SELECT id, c_used[n], c_limit[n], starts_at, ends_at, clock, clock, tenant, name, per
        FROM unnest(c_id, c_starts_at, c_ends_at, c_tenant, c_name, c_per) WITH ORDINALITY
            c (id, starts_at, ends_at, tenant, name, per, n)
        WHERE c_changed[n]
        ON CONFLICT (id) DO UPDATE SET used = excluded.used, latest_limit = excluded.latest_limit, updated_at = clock;
    END IF;
    IF g_of <> '{}' THEN
        INSERT INTO @effect_kinds SELECT DISTINCT kind FROM unnest(e_of, e_kind) e (n, kind)
        WHERE verdict[n] <= 0 ORDER BY kind ON CONFLICT DO NOTHING;
    END IF;
    IF n_of <> '{}' THEN
        INSERT INTO @notice_outbox SELECT DISTINCT a_id[n], seq, clock, 0, subscriber, kind, effect
        FROM unnest(n_of, n_seq, n_subscriber, n_kind, n_effect, n_budget, n_mark)
            o (n, seq, subscriber, kind, effect, budget, mark),
            LATERAL (SELECT array_position(b_of, n) + budget) x (w)
        WHERE verdict[n] <= 0 AND (mark IS NULL OR b_before[w] < mark AND mark <= b_after[w])
        ON CONFLICT (thread, seq, subscriber, kind) DO UPDATE SET due_at = clock, tries = 0, effect = excluded.effect,
            erased_time = NULL, erased_tenant = NULL, erased_owner = NULL, erased_agent = NULL;
    END IF;
    RETURN QUERY SELECT unnest(verdict), clock;
END $$;
