-- The indexes of format 1, in both databases. Most are partial, so a thread that needs nobody's
-- attention costs them nothing.

CREATE INDEX threads_by_time ON @threads (created_at, id);
CREATE INDEX threads_by_owner ON @threads (owner, created_at, id);
CREATE INDEX threads_due ON @threads (agent, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX threads_due_by_tenant ON @threads (agent, tenant, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX threads_nudged ON @threads (id) WHERE nudged;
CREATE INDEX threads_on_hold ON @threads (id) WHERE on_hold;
CREATE INDEX threads_failed ON @threads (created_at, id) WHERE state = 'failed';
CREATE INDEX threads_over ON @threads (over_since) WHERE over_since IS NOT NULL;

CREATE INDEX requests_by_time ON @requests (created_at, thread, tag);
CREATE INDEX requests_open ON @requests (created_at, thread, tag) WHERE state = 'open';
CREATE INDEX requests_open_by_tenant ON @requests (tenant, created_at, thread, tag) WHERE state = 'open';

CREATE UNIQUE INDEX effects_claims ON @effects (key_hash, claim);
CREATE INDEX effects_by_time ON @effects (created_at, thread, tag);
CREATE INDEX effects_in_doubt ON @effects (created_at, thread, tag) WHERE state = 'in_doubt';
CREATE INDEX effects_pending ON @effects (created_at, thread, tag) WHERE state = 'pending';
CREATE INDEX effects_alarmed ON @effects (created_at, thread, tag) WHERE alarm;

CREATE INDEX notices_due ON @notices (subscriber, due_at, thread, seq);

CREATE UNIQUE INDEX holds_once ON @holds ((tenant IS NULL), (coalesce(tenant, '')));
