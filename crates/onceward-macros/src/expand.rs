//! The items that a tool's function becomes.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Ident, Meta, Result};

use crate::effect;
use crate::options::Options;
use crate::signature::{Function, Parameter, Role};

/// The most that every vendor takes.
const MAX_NAME_BYTES: usize = 64;

pub(crate) fn tool(options: TokenStream, function: TokenStream) -> Result<TokenStream> {
    let options = Options::parse(options)?;
    let function = Function::parse(function, &options)?;
    let name = tool_name(&options, &function)?;
    let ident = &function.item.sig.ident;
    let vis = &function.item.vis;

    let mut call = function.item.clone();
    call.sig.ident = Ident::new("call", ident.span());
    let docs: Vec<_> = call
        .attrs
        .extract_if(.., |attr| attr.path().is_ident("doc"))
        .collect();
    let lines = docs.iter().filter_map(|attr| match &attr.meta {
        Meta::NameValue(doc) => Some(&doc.value),
        _ => None,
    });
    let fields = function.with_role(Role::Argument).map(Parameter::field);
    let serialize = options
        .has("effect")
        .then(|| quote!(#[derive(::onceward::__private::serde::Serialize)]));
    let (items, into_tool) = match options.has("effect") {
        true => (
            effect::implement(&options, &function)?,
            quote!(__SPEC.effect(self)),
        ),
        false => (TokenStream::new(), repeatable(&options, &function)),
    };
    let conversions = conversions(&function);
    let is_effect = options.has("effect");

    Ok(quote! {
        #(#docs)*
        #[allow(non_camel_case_types, missing_docs)]
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        #vis struct #ident;

        impl #ident {
            /// The tool's own function, with no check of its arguments and no record.
            #call
        }

        const _: () = {
            #serialize
            #[derive(::onceward::__private::serde::Deserialize, ::onceward::__private::schemars::JsonSchema)]
            #[serde(crate = "::onceward::__private::serde", deny_unknown_fields)]
            #[schemars(crate = "::onceward::__private::schemars")]
            struct __Args { #(#fields,)* }

            static __SPEC: ::onceward::__private::Spec =
                ::onceward::__private::Spec::of::<__Args>(#name, &[#(#lines),*], #is_effect);

            impl ::core::convert::From<#ident> for ::std::sync::Arc<::onceward::model::ToolSpec> {
                fn from(_: #ident) -> Self {
                    __SPEC.shared()
                }
            }

            impl __Bound {
                fn into_tool(self) -> ::onceward::Tool {
                    #into_tool
                }
            }

            #conversions
            #items
        };
    })
}

fn tool_name(options: &Options, function: &Function) -> Result<String> {
    let ident = &function.item.sig.ident;
    let (name, span) = match &options.name {
        Some(name) => (name.value(), name.span()),
        None => (ident.unraw().to_string(), ident.span()),
    };
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(name);
    }
    let rule = format!(
        "vendors take tool names of 1 to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`"
    );
    Err(Error::new(
        span,
        format!("{rule}: give one with `name = \"…\"`"),
    ))
}

fn repeatable(options: &Options, function: &Function) -> TokenStream {
    let signature = &function.item.sig;
    let ident = &signature.ident;
    let values = function.parameters.iter().map(Parameter::value);
    let timeout = options.timeout.iter();
    let into_result = quote_spanned!(signature.output.span()=> into_result());
    quote! {
        use ::onceward::__private::Plain as _;
        let __bound = ::std::sync::Arc::new(self);
        __SPEC.repeatable(move |__cx| {
            let __bound = ::std::sync::Arc::clone(&__bound);
            async move {
                let (__args, __cx) = (__cx.args::<__Args>()?, &__cx);
                ::onceward::__private::Returned(#ident::call(#(#values),*).await).#into_result
            }
        })
        #(.timeout(#timeout))*
    }
}

/// `__Bound`, and the ways from the tool's name to a `Tool`.
fn conversions(function: &Function) -> TokenStream {
    let ident = &function.item.sig.ident;
    let vis = &function.item.vis;
    let bound: Vec<_> = function.with_role(Role::Bound).collect();
    let names: Vec<_> = bound.iter().map(|parameter| parameter.name()).collect();
    let message = format!(
        "`{ident}` needs its dependencies: write `{ident}.bind({})`",
        names.join(", ")
    );
    let ready = match bound.is_empty() {
        true => quote! {
            struct __Bound;

            impl __Ready for (#ident,) {
                fn tool() -> ::onceward::Tool {
                    __Bound.into_tool()
                }
            }
        },
        false => bind(function, &bound),
    };
    // With `for<'a>`, a bound that does not hold is an error where it is used, and not here. A bound on
    // the tool itself, and not on a tuple, would be reported as `Into<Tool>`, without the message.
    quote! {
        #ready

        #[diagnostic::on_unimplemented(message = #message, label = "not bound yet")]
        pub trait __Ready {
            fn tool() -> ::onceward::Tool;
        }

        impl ::core::convert::From<#ident> for ::onceward::Tool where for<'a> (#ident,): __Ready {
            fn from(_: #ident) -> Self {
                <(#ident,) as __Ready>::tool()
            }
        }

        impl #ident {
            /// The tool, with a gate in front of it.
            #[must_use]
            #vis fn approval(self, __approval: ::onceward::Approval) -> ::onceward::Tool
            where
                for<'a> (Self,): __Ready,
            {
                <(Self,) as __Ready>::tool().approval(__approval)
            }
        }
    }
}

fn bind(function: &Function, bound: &[&Parameter]) -> TokenStream {
    let tool = &function.item.sig.ident;
    let vis = &function.item.vis;
    let mut fields = Vec::new();
    let mut inputs = Vec::new();
    let mut values = Vec::new();
    for Parameter {
        ident,
        owned,
        borrowed,
        ..
    } in bound
    {
        if *borrowed {
            fields.push(quote!(#ident: ::std::sync::Arc<#owned>));
            inputs.push(quote!(#ident: impl ::core::convert::Into<::std::sync::Arc<#owned>>));
            values.push(quote!(#ident: ::core::convert::Into::into(#ident)));
        } else {
            fields.push(quote!(#ident: #owned));
            inputs.push(quote!(#ident: #owned));
            values.push(quote!(#ident));
        }
    }
    quote! {
        struct __Bound { #(#fields,)* }

        impl #tool {
            /// The tool, with the dependencies that the model never sees.
            #[must_use]
            #vis fn bind(self, #(#inputs),*) -> ::onceward::Tool {
                __Bound { #(#values,)* }.into_tool()
            }
        }
    }
}
