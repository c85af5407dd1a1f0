//! Durations such as `"23h"` and `"1m30s"`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Error, LitStr, Result};

const UNITS: [(&str, u64); 5] = [
    ("ms", 1),
    ("s", 1000),
    ("m", 60_000),
    ("h", 3_600_000),
    ("d", 86_400_000),
];
const MAX_MS: u64 = 3650 * 86_400_000;
const EXPECTED: &str =
    "write a duration in quotes, in whole `ms`, `s`, `m`, `h` or `d`, such as \"30s\" or \"1h30m\"";

pub(crate) struct Duration {
    pub(crate) ms: u64,
    pub(crate) span: Span,
}

impl Parse for Duration {
    fn parse(input: ParseStream) -> Result<Self> {
        let text: LitStr = input
            .parse()
            .map_err(|error| Error::new(error.span(), EXPECTED))?;
        match whole_ms(&text.value()) {
            Some(ms @ 1..=MAX_MS) => Ok(Self {
                ms,
                span: text.span(),
            }),
            Some(_) => Err(Error::new(
                text.span(),
                "a duration is from \"1ms\" to \"3650d\"",
            )),
            None => Err(Error::new(text.span(), EXPECTED)),
        }
    }
}

fn whole_ms(text: &str) -> Option<u64> {
    let mut rest = text.trim();
    let mut total = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let (unit, ms) = UNITS.iter().find(|(unit, _)| tail.starts_with(unit))?;
        total = Some(
            number
                .parse::<u64>()
                .ok()?
                .saturating_mul(*ms)
                .saturating_add(total.unwrap_or(0)),
        );
        rest = tail[unit.len()..].trim_start();
    }
    total
}

impl ToTokens for Duration {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let ms = self.ms;
        tokens.extend(quote!(::core::time::Duration::from_millis(#ms)));
    }
}
