//! An event's stored JSON. `Event` has no serde form of its own, since this one lacks `seq` and `time`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Body, CallId, Event, Route, Tag, Timestamp, is_default};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Event")]
struct Envelope {
    #[serde(skip)]
    seq: u64,
    #[serde(skip)]
    time: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    actor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Arc<str>>,
    turn: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    step: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    call: Option<CallId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subcall: Option<Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    route: Option<Route>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    once: Option<(String, String)>,
    body: Body,
}

#[derive(Serialize)]
struct Written<'a>(#[serde(with = "Envelope")] &'a Event);

#[derive(Deserialize)]
struct Read(#[serde(with = "Envelope")] Event);

impl Event {
    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(&Written(self)).expect("an event is plain data")
    }

    pub(crate) fn decode(seq: u64, time: Timestamp, json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).map(|Read(event)| Self { seq, time, ..event })
    }
}
