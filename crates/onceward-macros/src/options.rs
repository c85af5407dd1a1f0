//! What is written inside `#[tool(…)]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::spanned::Spanned;
use syn::{Error, ExprPath, LitStr, Result, Token};

use crate::duration::Duration;

const FOR_ALL: [&str; 4] = ["repeatable", "effect", "name", "timeout"];
const FOR_EFFECTS: [&str; 10] = [
    "key",
    "per_call",
    "kind",
    "resend_within",
    "look_up",
    "settle",
    "look_up_first",
    "intend",
    "on_cancel",
    "uuid_v4",
];
/// As in `Effect::timeout`.
const DEFAULT_TIMEOUT_MS: u64 = 30_000;

#[derive(Default)]
pub(crate) struct Options {
    /// Each option that was written, and where.
    given: Vec<(String, Span)>,
    pub(crate) name: Option<LitStr>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) key: Option<LitStr>,
    pub(crate) kind: Option<LitStr>,
    pub(crate) resend_within: Option<Duration>,
    pub(crate) settle: Option<Duration>,
    pub(crate) look_up: Option<ExprPath>,
    pub(crate) intend: Option<ExprPath>,
    /// A variant of `OnCancel`.
    pub(crate) on_cancel: Option<TokenStream>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        syn::meta::parser(|meta| options.read(&meta)).parse2(tokens)?;
        options.check_kind()?;
        options.check_effect()?;
        Ok(options)
    }

    pub(crate) fn has(&self, option: &str) -> bool {
        self.span_of(option).is_some()
    }

    fn span_of(&self, option: &str) -> Option<Span> {
        self.given
            .iter()
            .find(|(name, _)| name == option)
            .map(|(_, span)| *span)
    }

    fn read(&mut self, meta: &ParseNestedMeta) -> Result<()> {
        let option = meta.path.to_token_stream().to_string();
        if self.has(&option) {
            return Err(meta.error(format!("`{option}` is given twice: keep one")));
        }
        match option.as_str() {
            "repeatable" | "effect" | "per_call" | "look_up_first" | "uuid_v4"
                if meta.input.peek(Token![=]) =>
            {
                return Err(meta.error(format!(
                    "`{option}` takes no value: write it alone, or leave it out"
                )));
            }
            "repeatable" | "effect" | "per_call" | "look_up_first" | "uuid_v4" => {}
            "name" => self.name = Some(value(meta, "name = \"charge_card\"")?),
            "key" => self.key = Some(value(meta, "key = \"charge-{order_id}\"")?),
            "kind" => self.kind = Some(value(meta, "kind = \"charge\"")?),
            "timeout" => self.timeout = Some(duration(meta, &option)?),
            "resend_within" => self.resend_within = Some(duration(meta, &option)?),
            "settle" => self.settle = Some(duration(meta, &option)?),
            "look_up" => self.look_up = Some(value(meta, "look_up = function_name")?),
            "intend" => self.intend = Some(value(meta, "intend = function_name")?),
            "on_cancel" => self.on_cancel = Some(on_cancel(meta)?),
            "approval" => {
                return Err(
                    meta.error("a gate is set where the tool is used: call `.approval(…)` on it")
                );
            }
            "description" => {
                return Err(
                    meta.error("the description is the function's doc comment: write `/// …`")
                );
            }
            _ => {
                let all = FOR_ALL.join(", ");
                let effects = FOR_EFFECTS.join(", ");
                return Err(meta.error(format!(
                    "`{option}` is no option of #[tool]: use {all}, {effects}"
                )));
            }
        }
        self.given.push((option, meta.path.span()));
        Ok(())
    }

    fn check_kind(&self) -> Result<()> {
        let misplaced = self
            .given
            .iter()
            .find(|(name, _)| FOR_EFFECTS.contains(&name.as_str()));
        match (self.span_of("repeatable"), self.has("effect"), misplaced) {
            (None, false, _) => Err(Error::new(
                Span::call_site(),
                "say what a crash may do to this tool: write `#[tool(repeatable)]` if it is safe to run again, \
                 or `#[tool(effect)]` if it must not happen twice",
            )),
            (Some(span), true, _) => Err(Error::new(
                span,
                "a tool is `repeatable` or an `effect`: keep one",
            )),
            (Some(_), _, Some((name, span))) => Err(Error::new(
                *span,
                format!(
                    "`{name}` is for effects: write `effect` in place of `repeatable`, or remove `{name}`"
                ),
            )),
            _ => Ok(()),
        }
    }

    fn check_effect(&self) -> Result<()> {
        for option in ["settle", "look_up_first"] {
            if let (Some(span), None) = (self.span_of(option), &self.look_up) {
                return Err(Error::new(
                    span,
                    format!("`{option}` needs a look-up: add `look_up = function_name`"),
                ));
            }
        }
        if let (Some(span), Some(_)) = (self.span_of("per_call"), &self.key) {
            return Err(Error::new(
                span,
                "`per_call` makes each call an action of its own: remove it, or `key`",
            ));
        }
        let timeout_ms = self
            .timeout
            .as_ref()
            .map_or(DEFAULT_TIMEOUT_MS, |timeout| timeout.ms);
        if let Some(window) = self
            .resend_within
            .as_ref()
            .filter(|window| window.ms <= timeout_ms)
        {
            let message = "no resend fits in this window: make `timeout`, which is \"30s\" by default, shorter than it";
            return Err(Error::new(window.span, message));
        }
        Ok(())
    }
}

fn value<T: Parse>(meta: &ParseNestedMeta, example: &str) -> Result<T> {
    meta.value()
        .and_then(|input| input.parse())
        .map_err(|_| meta.error(format!("write it as `{example}`")))
}

fn duration(meta: &ParseNestedMeta, option: &str) -> Result<Duration> {
    meta.value()
        .map_err(|_| meta.error(format!("write it as `{option} = \"30s\"`")))?
        .parse()
}

fn on_cancel(meta: &ParseNestedMeta) -> Result<TokenStream> {
    match meta
        .value()
        .and_then(|input| input.parse::<LitStr>())
        .map(|policy| policy.value())
        .as_deref()
    {
        Ok("finish") => Ok(quote!(Finish)),
        Ok("abandon") => Ok(quote!(Abandon)),
        _ => Err(meta.error("write it as `on_cancel = \"finish\"` or `on_cancel = \"abandon\"`")),
    }
}
