//! AWS Signature Version 4, for a POST.

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use ring::hmac;
use sha2::{Digest, Sha256};

use crate::trace::digest::hex;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

#[derive(Clone, PartialEq)]
pub(in crate::model::providers) struct Keys {
    pub(super) id: String,
    pub(super) secret: String,
    pub(super) session_token: Option<String>,
}

pub(in crate::model::providers) struct Signer {
    region: String,
    service: &'static str,
}

impl Signer {
    pub(in crate::model::providers) fn new(region: &str, url: &Url) -> Self {
        let is_mantle = url
            .host_str()
            .unwrap_or_default()
            .contains("bedrock-mantle");
        Self {
            region: region.to_owned(),
            service: if is_mantle {
                "bedrock-mantle"
            } else {
                "bedrock"
            },
        }
    }

    /// The headers that sign this request.
    pub(in crate::model::providers) fn headers(
        &self,
        keys: &Keys,
        url: &Url,
        body: &str,
        now: Timestamp,
    ) -> Vec<(&'static str, String)> {
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let scope = format!(
            "{}/{}/{}/aws4_request",
            &time[..8],
            self.region,
            self.service
        );
        // In the order of their names.
        let mut headers = vec![
            ("host", url.authority().to_owned()),
            ("x-amz-date", time.clone()),
        ];
        if let Some(token) = &keys.session_token {
            headers.push(("x-amz-security-token", token.clone()));
        }
        let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
        let lines = headers
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n"));
        let canonical = [
            "POST".to_owned(),
            // The path is escaped a second time, as AWS does on its side.
            utf8_percent_encode(url.path(), ESCAPED_IN_PATH).to_string(),
            canonical_query(url),
            lines.collect(),
            names.clone(),
            hex(&Sha256::digest(body)),
        ];
        let request_hash = hex(&Sha256::digest(canonical.join("\n")));
        let mut key = format!("AWS4{}", keys.secret).into_bytes();
        for part in scope.split('/') {
            key = mac(&key, part);
        }
        let signature = mac(
            &key,
            &format!("{ALGORITHM}\n{time}\n{scope}\n{request_hash}"),
        );
        let authorization = format!(
            "{ALGORITHM} Credential={}/{scope}, SignedHeaders={names}, Signature={}",
            keys.id,
            hex(&signature)
        );
        // The client sends the host by itself.
        headers[0] = ("authorization", authorization);
        headers
    }
}

fn canonical_query(url: &Url) -> String {
    let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    let mut pairs: Vec<_> = url
        .query_pairs()
        .map(|(name, value)| (escape(&name), escape(&value)))
        .collect();
    pairs.sort();
    let pairs = pairs.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(pairs).join("&")
}

fn mac(key: &[u8], text: &str) -> Vec<u8> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
}

#[cfg(test)]
mod tests {
    use super::{Keys, Signer, Url};

    /// botocore computed the expected signature.
    #[test]
    fn a_signature_is_that_of_the_aws_sdk() {
        let path = "model/arn:aws:bedrock:eu-west-1:1:profile%2Fclaude-v1:0/invoke?b=2&a=x%20y";
        let url = Url::parse(&format!(
            "https://bedrock-runtime.eu-west-1.amazonaws.com/{path}"
        ))
        .unwrap();
        let keys = Keys {
            id: "AKIDEXAMPLE".into(),
            secret: "secret".into(),
            session_token: Some("session".into()),
        };
        let now = "2026-01-02T03:04:05Z".parse().unwrap();
        let headers = Signer::new("eu-west-1", &url).headers(&keys, &url, r#"{"é":1}"#, now);
        assert_eq!(
            headers[0].1,
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20260102/eu-west-1/bedrock/aws4_request, \
             SignedHeaders=host;x-amz-date;x-amz-security-token, \
             Signature=b721ddd8b58996a6aa76930e06b2ce99329593796a04290a7d2225bd5c5a36cd"
        );
    }
}
