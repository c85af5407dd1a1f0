//! The signature of a JSON Web Token (RFC 7515 and 7518). The key decides which algorithms count, never
//! the token.
//!
//! This calls ring itself. The usual crate picks its cryptography for the whole process, and panics in an
//! application that turns on another backend.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::Value;

const MAX_TOKEN_BYTES: usize = 16 << 10;

/// A token that has been read and not yet verified.
pub(super) struct Signed<'a> {
    header: Value,
    pub(super) claims: Value,
    message: &'a [u8],
    signature: Vec<u8>,
}

impl<'a> Signed<'a> {
    pub(super) fn parse(token: &'a str) -> Option<Self> {
        if token.len() > MAX_TOKEN_BYTES {
            return None;
        }
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let object = |part| {
            let text = String::from_utf8(decode(part)?).ok()?;
            onceward::json::parse(&text).ok().filter(Value::is_object)
        };
        // `crit` names extensions that a reader must understand, and we know none.
        let header = object(header).filter(|header| header.get("crit").is_none())?;
        Some(Self {
            header,
            claims: object(claims)?,
            message: message.as_bytes(),
            signature: decode(signature)?,
        })
    }

    fn algorithm(&self) -> &str {
        self.header["alg"].as_str().unwrap_or_default()
    }

    pub(super) fn is_signed_with(&self, secret: &[u8]) -> bool {
        let algorithm = match self.algorithm() {
            "HS256" => hmac::HMAC_SHA256,
            "HS384" => hmac::HMAC_SHA384,
            "HS512" => hmac::HMAC_SHA512,
            _ => return false,
        };
        hmac::verify(
            &hmac::Key::new(algorithm, secret),
            self.message,
            &self.signature,
        )
        .is_ok()
    }

    /// Whether the token says that this JSON Web Key signed it, or names no key.
    pub(super) fn names(&self, key: &Value) -> bool {
        self.header.get("kid").is_none_or(|id| *id == key["kid"])
    }

    pub(super) fn is_signed_by(&self, key: &Value) -> bool {
        let allows = |field, wanted: &str| key.get(field).is_none_or(|declared| declared == wanted);
        self.names(key)
            && allows("use", "sig")
            && allows("alg", self.algorithm())
            && self.verify(key).is_some()
    }

    fn verify(&self, key: &Value) -> Option<()> {
        let bytes = |field: &str| decode(key[field].as_str()?.trim_end_matches('='));
        let point = || Some([vec![4], bytes("x")?, bytes("y")?].concat());
        let (algorithm, public): (&dyn VerificationAlgorithm, _) =
            match (key["kty"].as_str()?, key["crv"].as_str(), self.algorithm()) {
                ("RSA", _, _) => return self.verify_rsa(&bytes("n")?, &bytes("e")?),
                ("EC", Some("P-256"), "ES256") => (&signature::ECDSA_P256_SHA256_FIXED, point()?),
                ("EC", Some("P-384"), "ES384") => (&signature::ECDSA_P384_SHA384_FIXED, point()?),
                ("OKP", Some("Ed25519"), "EdDSA" | "Ed25519") => (&signature::ED25519, bytes("x")?),
                _ => return None,
            };
        UnparsedPublicKey::new(algorithm, public)
            .verify(self.message, &self.signature)
            .ok()
    }

    fn verify_rsa(&self, modulus: &[u8], exponent: &[u8]) -> Option<()> {
        let parameters = match self.algorithm() {
            "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
            "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
            "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
            "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
            "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
            "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
            _ => return None,
        };
        // Some issuers publish the modulus with a leading zero, which ring refuses.
        let key = RsaPublicKeyComponents {
            n: modulus.strip_prefix(&[0]).unwrap_or(modulus),
            e: exponent,
        };
        key.verify(parameters, self.message, &self.signature).ok()
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok()
}
