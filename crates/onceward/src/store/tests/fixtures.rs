//! Empty databases, and short ways to write appends.

use super::*;

pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const PAST: Timestamp = Timestamp::from_unix_ms(1_000);
pub(super) const FUTURE: Timestamp = Timestamp::from_unix_ms(9_000_000_000_000);
pub(super) const NONCE: u64 = u64::MAX - 1;

pub(super) type Db = Arc<dyn Backend>;

/// An empty database that can be opened many times.
pub(super) struct Bed {
    pub(super) url: String,
    memory: Option<Store>,
    _folder: Option<tempfile::TempDir>,
}

impl Bed {
    pub(super) fn memory() -> Self {
        Self {
            url: "memory:".into(),
            memory: Some(Store::memory()),
            _folder: None,
        }
    }

    #[cfg(feature = "sqlite")]
    pub(super) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            url: format!("sqlite://{}/store.db", folder.path().display()),
            memory: None,
            _folder: Some(folder),
        }
    }

    /// A fresh schema on the server that the variable names.
    #[cfg(feature = "postgres")]
    pub(super) fn postgres(variable: &str) -> Self {
        let server = std::env::var(variable)
            .unwrap_or_else(|_| panic!("{variable} is not set: use scripts/services"));
        Self {
            url: format!("{server}?schema=test_{:x}", getrandom::u64().unwrap()),
            memory: None,
            _folder: None,
        }
    }

    pub(super) async fn open(&self) -> Db {
        match &self.memory {
            Some(store) => store.0.clone(),
            None => Store::open(&self.url).await.unwrap().0,
        }
    }
}

pub(super) fn id(number: u32) -> ThreadId {
    ThreadId::from_bytes(u128::from(number).to_be_bytes())
}

/// One event from outside, which leaves the thread waiting.
pub(super) fn at(thread: u32, seq: u64) -> Append {
    Append {
        thread: id(thread),
        nonce: NONCE,
        id: u64::MAX - seq,
        seq,
        open: None,
        events: vec![format!("event {seq}")],
        lease: Lease::Outside,
        head: Head {
            state: State::Waiting,
            wake_at: None,
            on_hold: false,
            open_effects: false,
        },
        unsent: None,
        agent: None,
        not_after: None,
        requests: vec![],
        effects: vec![],
        budgets: vec![],
        rejections: vec![],
        notices: vec![],
    }
}

pub(super) fn open(thread: u32) -> Append {
    open_as(thread, "default", "ann", "refunds")
}

pub(super) fn open_as(thread: u32, tenant: &str, owner: &str, agent: &str) -> Append {
    let identity = Identity {
        tenant: tenant.into(),
        owner: owner.into(),
        agent: agent.into(),
        name: None,
        root: None,
    };
    Append {
        open: Some(Arc::new(identity)),
        ..at(thread, 0)
    }
}

impl Append {
    pub(super) fn with_lease(self, lease: Lease) -> Self {
        Self { lease, ..self }
    }

    pub(super) fn with_state(self, state: State) -> Self {
        Self {
            head: Head { state, ..self.head },
            ..self
        }
    }

    pub(super) fn with_wake(self, time: Timestamp) -> Self {
        Self {
            head: Head {
                wake_at: Some(time),
                ..self.head
            },
            ..self
        }
    }

    pub(super) fn with_request(mut self, row: RequestRow) -> Self {
        self.requests.push(RequestRow {
            id: RequestId::new(self.thread, row.id.tag),
            ..row
        });
        self
    }

    pub(super) fn with_effect(mut self, guard: Guard, row: EffectRow) -> Self {
        self.effects.push(EffectWrite {
            row: EffectRow {
                id: EffectId::new(self.thread, row.id.tag),
                ..row
            },
            guard,
            rejections_seen: 0,
        });
        self
    }

    pub(super) fn with_claim(self, key: &str, claim: u32) -> Self {
        self.with_effect(Guard::Claim, effect(1, key, claim, EffectState::Sending))
    }

    /// A change to a count whose limit is 100. It is capped if it is positive.
    pub(super) fn with_charge(mut self, per: &str, change: i64) -> Self {
        let charge = charge(per);
        self.budgets.push(BudgetWrite {
            id: charge.count_id("default"),
            tenant: "default".into(),
            charge,
            change,
            is_capped: change > 0,
            intent: self.seq,
        });
        self
    }

    /// A notice for `mail`, if the latest charge takes its count to this mark.
    pub(super) fn with_crossing(mut self, kind: NoticeKind, mark: u64) -> Self {
        let budget = self.budgets.len() - 1;
        self.notices.push(NewNotice {
            subscriber: "mail".into(),
            seq: self.seq,
            kind,
            effect: None,
            crossing: Some(Crossing { budget, mark }),
        });
        self
    }

    pub(super) fn with_rejection(mut self, key_hash: KeyHash) -> Self {
        self.rejections.push(NewRejection {
            key_hash,
            tag: Tag(7),
            user: "finance-1".into(),
            role: Some("finance".into()),
            digest: "00ff".into(),
        });
        self
    }

    pub(super) fn with_notice(mut self, subscriber: &str) -> Self {
        self.notices.push(NewNotice {
            subscriber: subscriber.into(),
            seq: self.seq,
            kind: NoticeKind::Alarm,
            effect: Some(Tag(7)),
            crossing: None,
        });
        self
    }

    pub(super) async fn written(self, db: &Db) -> Appended {
        db.append(self).await.unwrap()
    }

    /// `ok`, or the name of the refusal.
    pub(super) async fn verdict(self, db: &Db) -> String {
        verdict(&db.append(self).await)
    }
}

pub(super) fn verdict(outcome: &Result<Appended, Refusal>) -> String {
    match outcome {
        Ok(_) => "ok".into(),
        Err(Refusal::Error(error)) if error.is_transient() => format!("transient: {error}"),
        Err(Refusal::Error(_)) => "permanent".into(),
        Err(refusal) => format!("{refusal:?}"),
    }
}

pub(super) fn request(tag: u32, state: RequestState) -> RequestRow {
    RequestRow {
        id: RequestId::new(id(0), Tag(tag)),
        tenant: "default".into(),
        owner: "ann".into(),
        agent: "refunds".into(),
        kind: RequestKind::Approval,
        role: None,
        state,
        key_hash: None,
        created_at: PAST,
        updated_at: PAST,
    }
}

pub(super) fn effect(tag: u32, key: &str, claim: u32, state: EffectState) -> EffectRow {
    EffectRow {
        id: EffectId::new(id(0), Tag(tag)),
        claim,
        state,
        ..effect_of("default", "refund", key)
    }
}

pub(super) fn effect_of(tenant: &str, kind: &str, key: &str) -> EffectRow {
    EffectRow {
        id: EffectId::new(id(0), Tag(1)),
        tenant: tenant.into(),
        kind: kind.into(),
        key: Some(key.into()),
        args_hash: "00ff".into(),
        state: EffectState::Sending,
        alarm: false,
        owner: Some("ann".into()),
        approvers: vec!["finance-1".into()],
        audit: serde_json::Map::new(),
        created_at: PAST,
        updated_at: PAST,
        key_hash: KeyHash::new(tenant, kind, key),
        claim: 0,
        generation: 0,
        idempotency_key: digest::idempotency_key(tenant, kind, key, 0),
    }
}

/// With an empty `per`, the count is shared. That of `old` has a period, which is over.
pub(super) fn charge(per: &str) -> Charge {
    Charge {
        budget: "cap".into(),
        per: (!per.is_empty()).then(|| per.into()),
        period: (per == "old").then(|| PAST..PAST.plus_ms(1)),
        amount: 1,
        limit: 100,
        over: Over::Refuse,
        waived: false,
    }
}

pub(super) fn key(key: &str) -> KeyHash {
    KeyHash::new("default", "refund", key)
}

pub(super) fn wanting(limit: usize, epoch: Epoch) -> TakeDue {
    TakeDue {
        agents: vec!["refunds".into()],
        limit,
        epoch,
        lease: HOUR,
        after_tenant: String::new(),
        except_tenant: None,
    }
}

pub(super) async fn row(db: &Db, thread: u32) -> ThreadRow {
    db.read(id(thread), 0, Some(0)).await.unwrap().unwrap().row
}

pub(super) async fn taken(db: &Db, take: TakeDue) -> Vec<ThreadId> {
    db.take_due(take)
        .await
        .unwrap()
        .into_iter()
        .map(|(thread, _)| thread)
        .collect()
}

/// Waits until the database's clock has moved on.
pub(super) async fn tick(db: &Db) {
    let start = db.now().await.unwrap();
    while db.now().await.unwrap() <= start {
        tokio::task::yield_now().await;
    }
}

/// Starts all the appends before any is answered.
pub(super) async fn at_once(db: &Db, appends: impl IntoIterator<Item = Append>) -> Vec<String> {
    futures_util::future::join_all(appends.into_iter().map(|append| append.verdict(db))).await
}

/// Opening fails for good, with a message that names the cause and no password.
pub(super) async fn assert_refused(url: &str, cause: &str) {
    let error = Store::open(url).await.unwrap_err();
    let message = error.to_string();
    assert!(
        !error.is_transient() && message.contains(cause) && !message.contains("secret"),
        "{url}: {error:?}"
    );
}

pub(super) async fn assert_polls_find_nothing(db: &Db) {
    assert_eq!(taken(db, wanting(9, 1)).await, []);
    assert_eq!(db.nudged().await.unwrap(), []);
    assert_eq!(db.take_notices("mail".into(), 9, HOUR).await.unwrap(), []);
}
