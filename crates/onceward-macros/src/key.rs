//! Business keys such as `"charge-{order_id}"`.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::{Error, LitStr, Result};

use crate::signature::{Function, Parameter};

/// The expression that makes the key from `arguments`.
pub(crate) fn format(
    key: &LitStr,
    function: &Function,
    arguments: &TokenStream,
) -> Result<TokenStream> {
    let (template, names) = split(&key.value()).map_err(|fault| Error::new(key.span(), fault))?;
    if names.is_empty() {
        let message = "this key is the same for every call, so the tool could act only once, ever: \
            put an argument in it, as in \"charge-{order_id}\"";
        return Err(Error::new(key.span(), message));
    }
    let field = |name: &String| {
        let found = function
            .action()
            .find(|parameter| parameter.name() == *name);
        found
            .map(|parameter| &parameter.ident)
            .ok_or_else(|| Error::new(key.span(), unknown(name, function)))
    };
    let fields = names.iter().map(field).collect::<Result<Vec<_>>>()?;
    Ok(quote_spanned! {key.span()=>
        ::std::format!(#template, #(::onceward::__private::key_part(&#arguments.#fields)),*)
    })
}

fn unknown(name: &str, function: &Function) -> String {
    let known: Vec<_> = function
        .action()
        .map(Parameter::name)
        .map(|name| format!("`{{{name}}}`"))
        .collect();
    let fix = match known.is_empty() {
        true => "add it, or make the key in an `intend`".to_owned(),
        false => format!("use {}", known.join(" or ")),
    };
    format!("the key names `{{{name}}}`, which is no argument of this tool: {fix}")
}

/// A format string with `{}` for each placeholder, and their names.
fn split(mut rest: &str) -> std::result::Result<(String, Vec<String>), &'static str> {
    const UNPAIRED: &str =
        "the key has an unpaired brace: write `{argument}`, or `{{` and `}}` for plain braces";
    let mut template = String::new();
    let mut names = Vec::new();
    while let Some(at) = rest.find(['{', '}']) {
        let (text, tail) = rest.split_at(at);
        template += text;
        if tail.starts_with("{{") || tail.starts_with("}}") {
            template += &tail[..2];
            rest = &tail[2..];
        } else {
            let (name, after) = tail
                .strip_prefix('{')
                .and_then(|tail| tail.split_once('}'))
                .ok_or(UNPAIRED)?;
            template += "{}";
            names.push(name.to_owned());
            rest = after;
        }
    }
    Ok((template + rest, names))
}
