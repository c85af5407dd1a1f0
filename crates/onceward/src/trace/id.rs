//! Identities of threads, and of the calls, requests and effects in them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::{Builder, Uuid};

use super::{Timestamp, digest};

/// A text that is not an id.
#[derive(Clone, Debug, thiserror::Error)]
#[error("this is not {0} id")]
pub struct InvalidId(pub(crate) &'static str);

/// The id of a thread: a UUID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(Uuid);

impl ThreadId {
    /// The id of the thread that this owner opened, or will open, under this name.
    pub fn named(tenant: &str, owner: &str, name: &str) -> Self {
        let hash = digest::of_parts(&["onceward thread", tenant, owner, name]);
        Self(Builder::from_custom_bytes(digest::prefix(&hash)).into_uuid())
    }

    /// The id of the thread that this owner starts with this idempotency key.
    pub(crate) fn keyed(tenant: &str, owner: &str, key: &str) -> Self {
        // No name has a control character, so this is nobody's.
        Self::named(tenant, owner, &format!("\0{key}"))
    }

    /// The id of the thread of this owner's equal submissions. No name and no key gives it.
    pub(crate) fn of_action(tenant: &str, owner: &str, submission_hash: &str) -> Self {
        let hash = digest::of_parts(&["onceward action", tenant, owner, submission_hash]);
        Self(Builder::from_custom_bytes(digest::prefix(&hash)).into_uuid())
    }

    /// The id of a child. `place` tells it from the parent's other children.
    pub(crate) fn of_child(parent: Self, parent_nonce: u64, place: &str) -> Self {
        let (parent, nonce) = (parent.to_string(), parent_nonce.to_string());
        let hash = digest::of_parts(&["onceward child", &parent, &nonce, place]);
        Self(Builder::from_custom_bytes(digest::prefix(&hash)).into_uuid())
    }

    /// Sorted by time, so that new threads land on the same index pages.
    pub(crate) fn fresh(now: Timestamp, random: [u8; 10]) -> Self {
        Self(Builder::from_unix_timestamp_millis(now.unix_ms().unsigned_abs(), &random).into_uuid())
    }

    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    #[cfg(any(test, feature = "sqlite", feature = "postgres"))]
    pub(crate) fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl fmt::Display for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.hyphenated().fmt(f)
    }
}

impl fmt::Debug for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ThreadId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        Uuid::try_parse(text)
            .map(Self)
            .map_err(|_| InvalidId("a thread"))
    }
}

/// Names a request or an effect within its thread. It is random, so that an id from a deleted
/// thread does not fit a later thread of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tag(pub(crate) u32);

macro_rules! id_in_thread {
    ($name:ident, $what:literal) => {
        #[doc = concat!("The id of ", $what, ": its thread's id, a dot and eight hex digits.")]
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            pub(crate) thread: ThreadId,
            pub(crate) tag: Tag,
        }

        impl $name {
            /// The id for a tag that an event of this thread carries.
            pub fn new(thread: ThreadId, tag: Tag) -> Self {
                Self { thread, tag }
            }

            /// The thread that it belongs to.
            pub fn thread(&self) -> ThreadId {
                self.thread
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}.{:08x}", self.thread, self.tag.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let parse = || {
                    let (thread, tag) = text.split_once('.').filter(|(_, tag)| tag.len() == 8)?;
                    Some(Self {
                        thread: thread.parse().ok()?,
                        tag: Tag(u32::from_str_radix(tag, 16).ok()?),
                    })
                };
                parse().ok_or(InvalidId($what))
            }
        }
    };
}

id_in_thread!(RequestId, "a request");
id_in_thread!(EffectId, "an effect");

macro_rules! stored_as_text {
    ($($name:ident),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(de::Error::custom)
            }
        }
    )*};
}

stored_as_text!(ThreadId, RequestId, EffectId);

/// A tool call's identity: its place in the trace. Providers' own ids repeat or are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallId(u64, u32);

impl CallId {
    /// The call at `index` in the model output at `seq`.
    pub fn new(seq: u64, index: u32) -> Self {
        Self(seq, index)
    }

    /// The `seq` of the model output that made the call.
    pub fn seq(&self) -> u64 {
        self.0
    }

    /// The call's place in that output, from 0.
    pub fn index(&self) -> u32 {
        self.1
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call_{}_{}", self.0, self.1)
    }
}
