//! Signed messages by which services say what became of an effect.

mod message;
mod route;
mod signature;
mod waiting;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

pub use self::message::InboundMessage;
pub(crate) use self::route::routes;
pub use self::signature::{Hmac, Signature};
pub(crate) use self::waiting::with_agent;
use crate::SetupError;

const MAX_NAME_BYTES: usize = 64;

type Read = dyn Fn(&Value) -> Result<Option<InboundMessage>, String> + Send + Sync;

/// The route `POST /inbound/NAME`, at which a service reports on effects. It takes no bearer token.
///
/// ```
/// use onceward_server::{Inbound, InboundMessage, Signature};
///
/// # let secret = "whsec_of_an_example";
/// let bank = Inbound::new("bank", Signature::stripe(secret), |body| {
///     let refund = &body["data"]["object"];
///     let message = match refund["status"].as_str() {
///         Some("succeeded") => InboundMessage::done(refund.clone()),
///         Some("failed") => InboundMessage::failed("the bank sent it back"),
///         _ => return Ok(None),
///     };
///     Ok(refund["id"].as_str().map(|id| message.reference(id)))
/// })
/// .kind("refund");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Inbound {
    name: String,
    signature: Signature,
    read: Arc<Read>,
    kinds: Vec<String>,
    tenant: Option<String>,
}

impl Inbound {
    /// `read` gets each JSON body whose signature is right, and gives `None` for one that settles nothing.
    /// Its error goes to the log, and the service is told to send the message again.
    pub fn new(
        name: impl Into<String>,
        signature: Signature,
        read: impl Fn(&Value) -> Result<Option<InboundMessage>, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            signature,
            read: Arc::new(read),
            kinds: Vec::new(),
            tenant: None,
        }
    }

    /// Lets the service report on effects of this kind. It needs at least one.
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.kinds.push(kind.into());
        self
    }

    /// Lets it report on this tenant's effects alone.
    pub fn tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = Some(tenant.into());
        self
    }

    /// The fault that would keep the server from starting.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) || !self.name.bytes().all(is_plain) {
            return Err(format!(
                "its name must be 1 to {MAX_NAME_BYTES} letters, digits, `-` or `_`"
            ));
        }
        if self.kinds.is_empty() {
            return Err("name the kinds of effect that it reports on".to_owned());
        }
        self.signature.check()
    }
}

pub(crate) fn check(all: &[Inbound]) -> Result<(), SetupError> {
    let mut names = HashSet::new();
    for inbound in all {
        let fault = |fault| SetupError(format!("inbound {:.100?}: {fault}", inbound.name));
        inbound.check().map_err(fault)?;
        if !names.insert(&inbound.name) {
            return Err(fault("another has the same name".to_owned()));
        }
    }
    Ok(())
}

impl fmt::Debug for Inbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbound")
            .field("name", &self.name)
            .field("kinds", &self.kinds)
            .finish_non_exhaustive()
    }
}
