//! Filters for the lists of threads, requests, effects and budgets. A filter left unset matches everything.

use std::fmt;
use std::str::FromStr;

use crate::trace::digest::KeyHash;
use crate::trace::{
    EffectState, InvalidId, RequestId, RequestKind, RequestState, State, Tag, ThreadId, Timestamp,
};

/// The most items on a page.
pub const MAX_PAGE: u32 = 500;

/// Part of a list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Where the next page starts, if there is one.
    pub next: Option<Cursor>,
}

/// A place in a list. It converts to and from text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub(crate) created_at: Timestamp,
    /// In the list of budgets, a count's id.
    pub(crate) thread: ThreadId,
    /// 0 in the lists of threads and budgets.
    pub(crate) tag: Tag,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}_{}",
            self.created_at.unix_ms(),
            RequestId::new(self.thread, self.tag)
        )
    }
}

impl FromStr for Cursor {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let (time, id) = text.split_once('_')?;
            let RequestId { thread, tag } = id.parse().ok()?;
            Some(Self {
                created_at: Timestamp::from_unix_ms(time.parse().ok()?),
                thread,
                tag,
            })
        };
        parse().ok_or(InvalidId("a cursor"))
    }
}

macro_rules! query {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* } $($extra:tt)*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            pub(crate) tenant: Option<String>,
            $(pub(crate) $field: Option<$type>,)*
            pub(crate) after: Option<Cursor>,
            limit: Option<u32>,
            $($extra)*
        }

        impl $name {
            /// No filter, and pages of 50.
            pub fn new() -> Self {
                Self::default()
            }

            /// Only this tenant's.
            #[must_use]
            pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
                self.tenant = Some(tenant.into());
                self
            }

            $(
                $(#[$field_doc])*
                #[must_use]
                pub fn $field(mut self, $field: impl Into<$type>) -> Self {
                    self.$field = Some($field.into());
                    self
                }
            )*

            /// Goes on from an earlier page's `next`.
            #[must_use]
            pub fn after(mut self, cursor: impl Into<Option<Cursor>>) -> Self {
                self.after = cursor.into();
                self
            }

            /// The size of the page, from 1 to [`MAX_PAGE`].
            #[must_use]
            pub fn limit(mut self, limit: u32) -> Self {
                self.limit = Some(limit.clamp(1, MAX_PAGE));
                self
            }

            pub(crate) fn page_size(&self) -> usize {
                self.limit.unwrap_or(50) as usize
            }
        }
    };
}

query! {
    /// Which threads to list, newest first.
    ThreadQuery {
        /// Only this owner's.
        owner: String,
        /// Only this agent's.
        agent: String,
        /// Only those in this state.
        state: State,
        /// Only those below this thread, which is at the top of its tree.
        root: ThreadId,
        /// Only those with no parent, or only the others.
        top_level: bool,
        /// Only those with [unsent](super::Overview::unsent) actions, or only the others.
        unsent: bool,
        /// Only those that were opened at or after this time.
        since: Timestamp,
        /// Only those that were opened before this time.
        until: Timestamp,
    }
}

query! {
    /// Which requests to list, oldest first.
    RequestQuery {
        /// Only those in this state.
        state: RequestState,
        /// Only those of this kind.
        kind: RequestKind,
        /// Only this agent's.
        agent: String,
    }
    pub(crate) audience: Option<Audience>,
    pub(crate) key_hash: Option<KeyHash>,
}

/// Matches a request whose thread has this owner, or which names one of these roles.
#[derive(Clone, Debug)]
pub(crate) struct Audience {
    pub(crate) owner: String,
    pub(crate) roles: Vec<String>,
}

impl RequestQuery {
    /// Only the open approvals of this business key. Outside the compatibility promise.
    #[doc(hidden)]
    #[must_use]
    pub fn open_for_key(mut self, tenant: &str, kind: &str, key: &str) -> Self {
        self.key_hash = Some(KeyHash::new(tenant, kind, key));
        self.state(RequestState::Open)
    }

    /// Only those on this user's own threads, or addressed to one of these roles.
    #[must_use]
    pub fn concerning(
        mut self,
        user: impl Into<String>,
        roles: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.audience = Some(Audience {
            owner: user.into(),
            roles: roles.into_iter().map(Into::into).collect(),
        });
        self
    }
}

query! {
    /// Which effects to list, newest first.
    EffectQuery {
        /// Only those in this state.
        state: EffectState,
        /// Only those of this kind.
        kind: String,
        /// Only this thread's.
        thread: ThreadId,
        /// Only those with this business key, receipts included. Without a tenant, that of `default`.
        key: String,
        /// Only those whose business key contains this text, in either case of ASCII letters. No index serves it.
        key_part: String,
        /// Only those that sent this idempotency key.
        idempotency_key: String,
        /// Only those with, or without, an alarm that nobody has acknowledged.
        alarm: bool,
        /// Only those with exactly this audit value, receipts included. A number is written as in JSON.
        audit: String,
        /// With [`audit`](Self::audit): only where the value has this name.
        audit_name: String,
    }
}

impl EffectQuery {
    /// Only those that the service knows by this [name](crate::Tool::reference). It replaces [`audit`](Self::audit).
    #[must_use]
    pub fn reference(self, reference: impl Into<String>) -> Self {
        self.audit(reference).audit_name(crate::trace::REFERENCE)
    }
}

query! {
    /// Which counts of budgets to list, newest first.
    BudgetQuery {
        /// Only this budget's.
        name: String,
        /// Only those for this value.
        per: String,
        /// Only those of budgets with no `per`, or only the others.
        shared: bool,
        /// Only those whose period has not ended, or only the others.
        current: bool,
    }
}
