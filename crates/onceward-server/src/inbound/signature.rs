//! Whether a body is from the holder of a secret.

use std::fmt;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::hmac;

use crate::webhook::signing_key;

/// How far a message's time may be from this machine's.
const MAX_AGE: Duration = Duration::from_mins(5);
/// Each costs a pass over the body.
const MAX_SIGNATURES: usize = 8;

/// How a service signs its messages, and the secret.
#[derive(Clone)]
#[must_use]
pub struct Signature {
    scheme: Scheme,
    secrets: Vec<String>,
}

#[derive(Clone, Debug)]
enum Scheme {
    Stripe,
    StandardWebhooks,
    Plain(Hmac),
}

/// An HMAC of the body alone, in one header. By default it is SHA-256, in hex.
#[derive(Clone, Debug)]
#[must_use]
pub struct Hmac {
    header: String,
    algorithm: hmac::Algorithm,
    is_base64: bool,
    prefix: String,
}

/// What a message's headers say.
struct Claim {
    /// What was signed before the body.
    preamble: String,
    /// In seconds since 1970.
    time: Option<u64>,
    signatures: Vec<Vec<u8>>,
}

impl Hmac {
    /// The signature is in the header of this name.
    pub fn in_header(name: impl Into<String>) -> Self {
        Self {
            header: name.into(),
            algorithm: hmac::HMAC_SHA256,
            is_base64: false,
            prefix: String::new(),
        }
    }

    /// The hash is SHA-1.
    pub fn sha1(mut self) -> Self {
        self.algorithm = hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY;
        self
    }

    /// The hash is SHA-512.
    pub fn sha512(mut self) -> Self {
        self.algorithm = hmac::HMAC_SHA512;
        self
    }

    /// The signature is written in base64.
    pub fn base64(mut self) -> Self {
        self.is_base64 = true;
        self
    }

    /// The header's value starts with this, such as `sha256=`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    fn claim(&self, headers: &HeaderMap) -> Option<Claim> {
        let written = text(headers, &self.header)?.strip_prefix(&self.prefix)?;
        let decode = if self.is_base64 {
            from_base64
        } else {
            from_hex
        };
        Some(Claim {
            preamble: String::new(),
            time: None,
            signatures: vec![decode(written)?],
        })
    }
}

impl Signature {
    /// Stripe's `Stripe-Signature` header, with the endpoint's secret.
    pub fn stripe(secret: impl Into<String>) -> Self {
        Self::new(Scheme::Stripe, secret)
    }

    /// The headers of Standard Webhooks, or of Svix. The secret is `whsec_` and then its key in base64.
    pub fn standard_webhooks(secret: impl Into<String>) -> Self {
        Self::new(Scheme::StandardWebhooks, secret)
    }

    /// A plain HMAC. It signs no time, so a message of any age is believed.
    pub fn hmac(hmac: Hmac, secret: impl Into<String>) -> Self {
        Self::new(Scheme::Plain(hmac), secret)
    }

    fn new(scheme: Scheme, secret: impl Into<String>) -> Self {
        let secrets = vec![secret.into()];
        Self { scheme, secrets }
    }

    /// Believes this secret too, as during a rotation.
    pub fn or_secret(mut self, secret: impl Into<String>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if let Scheme::Plain(plain) = &self.scheme
            && plain.header.parse::<HeaderName>().is_err()
        {
            return Err(format!("{:.100?} is no header's name", plain.header));
        }
        self.keys().map(drop)
    }

    fn keys(&self) -> Result<Vec<hmac::Key>, String> {
        let key = |secret: &String| match &self.scheme {
            _ if secret.trim().is_empty() => Err("its secret is empty".to_owned()),
            Scheme::StandardWebhooks => signing_key(secret),
            Scheme::Stripe => Ok(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())),
            Scheme::Plain(plain) => Ok(hmac::Key::new(plain.algorithm, secret.as_bytes())),
        };
        self.secrets.iter().map(key).collect()
    }

    /// `now` is the time since 1970. The error is for the sender.
    pub(super) fn verify(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: Duration,
    ) -> Result<(), &'static str> {
        let claim = match &self.scheme {
            Scheme::Stripe => stripe_claim(headers),
            Scheme::StandardWebhooks => {
                standard_claim(headers, "webhook").or_else(|| standard_claim(headers, "svix"))
            }
            Scheme::Plain(plain) => plain.claim(headers),
        };
        let claim = claim.ok_or("the message has no signature that can be read")?;
        let signed = [claim.preamble.as_bytes(), body].concat();
        let is_signed_with = |key: &hmac::Key| {
            let mut signatures = claim.signatures.iter().take(MAX_SIGNATURES);
            // This compares in constant time.
            signatures.any(|signature| hmac::verify(key, &signed, signature).is_ok())
        };
        if !self.keys().iter().flatten().any(is_signed_with) {
            return Err("the message's signature is wrong");
        }
        match claim.time {
            Some(time) if time.abs_diff(now.as_secs()) > MAX_AGE.as_secs() => {
                Err("the message's time is over five minutes from the server's")
            }
            _ => Ok(()),
        }
    }
}

/// `Stripe-Signature: t=TIME,v1=HEX,v1=HEX`
fn stripe_claim(headers: &HeaderMap) -> Option<Claim> {
    let fields = text(headers, "stripe-signature")?.split(',').map(str::trim);
    let time = fields.clone().find_map(|field| field.strip_prefix("t="))?;
    let signatures = fields.filter_map(|field| from_hex(field.strip_prefix("v1=")?));
    Some(Claim {
        preamble: format!("{time}."),
        time: Some(time.parse().ok()?),
        signatures: signatures.collect(),
    })
}

/// `webhook-signature: v1,BASE64 v1,BASE64`, beside `webhook-id` and `webhook-timestamp`.
fn standard_claim(headers: &HeaderMap, family: &str) -> Option<Claim> {
    let header = |name: &str| text(headers, &format!("{family}-{name}"));
    let (id, time) = (header("id")?, header("timestamp")?);
    let fields = header("signature")?.split(' ');
    let signatures = fields.filter_map(|field| from_base64(field.strip_prefix("v1,")?));
    Some(Claim {
        preamble: format!("{id}.{time}."),
        time: Some(time.parse().ok()?),
        signatures: signatures.collect(),
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| u8::try_from(digit(pair.first()?)? * 16 + digit(pair.get(1)?)?).ok();
    text.as_bytes().chunks(2).map(byte).collect()
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signature")
            .field("scheme", &self.scheme)
            .finish_non_exhaustive()
    }
}
