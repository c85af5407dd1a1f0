//! The `Effect` implementation of an effect tool.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{ExprPath, Result, ReturnType};

use crate::key;
use crate::options::Options;
use crate::signature::{Function, Parameter, Role};

pub(crate) fn implement(options: &Options, function: &Function) -> Result<TokenStream> {
    let signature = &function.item.sig;
    let ident = &signature.ident;
    let values = function.parameters.iter().map(Parameter::value);
    let output = match &signature.output {
        ReturnType::Type(_, ty) => {
            quote_spanned!(ty.span()=> <#ty as ::onceward::__private::Fallible>::Output)
        }
        ReturnType::Default => quote!(()),
    };
    let action = action(options, function);
    let intend = intend(options, function)?;
    let settings = settings(options);
    let look_up = options.look_up.as_ref().map(|path| look_up(path, function));
    Ok(quote! {
        #action

        impl ::onceward::Effect for __Bound {
            type Args = __Action;
            type Output = #output;

            async fn intend(
                &self,
                __cx: &::onceward::Context,
            ) -> ::core::result::Result<::onceward::Intent<__Action>, ::onceward::StepError> {
                let __bound = self;
                #intend
            }

            async fn perform(
                &self,
                __args: __Action,
                __attempt: &::onceward::Attempt,
            ) -> ::core::result::Result<Self::Output, ::onceward::EffectError> {
                let __bound = self;
                ::onceward::__private::Fallible::into_ending(#ident::call(#(#values),*).await)
            }

            #settings
        }

        #look_up
    })
}

/// The type of the action's arguments: the model's, and those from `intend`.
fn action(options: &Options, function: &Function) -> TokenStream {
    if options.intend.is_none() {
        return quote!(
            type __Action = __Args;
        );
    }
    let fields = function.action().map(
        |Parameter {
             attrs,
             ident,
             owned,
             ..
         }| {
            let attrs = attrs.iter().filter(|attr| attr.path().is_ident("serde"));
            quote!(#(#attrs)* #ident: #owned)
        },
    );
    quote! {
        #[derive(::onceward::__private::serde::Serialize, ::onceward::__private::serde::Deserialize)]
        #[serde(crate = "::onceward::__private::serde", deny_unknown_fields)]
        struct __Action { #(#fields,)* }
    }
}

fn intend(options: &Options, function: &Function) -> Result<TokenStream> {
    let intent = match &options.intend {
        None => quote!(::onceward::Intent::new(__cx.args::<__Args>()?)),
        Some(path) => authors_intent(path, function),
    };
    let keyed = match &options.key {
        Some(template) => {
            let key = key::format(template, function, &quote!(__args))?;
            quote!(::onceward::__private::with_key(__intent, |__args| #key))
        }
        None if options.has("per_call") => quote!(__intent.per_call()),
        None => quote!(__intent),
    };
    Ok(quote! {
        let __intent = #intent;
        ::core::result::Result::Ok(#keyed)
    })
}

/// The author's function takes the model's arguments, so they are read a second time for the action.
fn authors_intent(path: &ExprPath, function: &Function) -> TokenStream {
    let bound = function.with_role(Role::Bound).map(Parameter::value);
    let values = function.with_role(Role::Argument).map(Parameter::value);
    let given = function
        .with_role(Role::Argument)
        .map(|parameter| &parameter.ident);
    let (names, types): (Vec<_>, Vec<_>) = function
        .with_role(Role::FromIntend)
        .map(|parameter| (&parameter.ident, &parameter.owned))
        .unzip();
    let (pattern, ty) = match (names.as_slice(), types.as_slice()) {
        ([name], [ty]) => (quote!(#name), quote!(#ty)),
        _ => (quote!((#(#names),*)), quote!((#(#types),*))),
    };
    let inputs = bound.chain([quote!(__cx)]).chain(values);
    let call = quote_spanned!(path.span()=> #path(#(#inputs),*).await?);
    quote! {{
        let __args = __cx.args::<__Args>()?;
        let __intent: ::onceward::Intent<#ty> = #call;
        let __args = __cx.args::<__Args>()?;
        ::onceward::__private::map_args(__intent, |#pattern| __Action { #(#given: __args.#given,)* #(#names,)* })
    }}
}

fn settings(options: &Options) -> TokenStream {
    let start = if options.look_up.is_some() {
        quote!(look_up)
    } else {
        quote!(ask)
    };
    let window = options.resend_within.iter();
    let settle = options.settle.iter();
    let first = options
        .has("look_up_first")
        .then(|| quote!(.look_up_first()));
    let timeout = options.timeout.iter();
    let on_cancel = options.on_cancel.iter();
    let kind = options.kind.iter();
    let uuid_v4 = options.has("uuid_v4").then(|| {
        quote!(
            fn uuid_v4(&self) -> bool {
                true
            }
        )
    });
    quote! {
        #uuid_v4
        fn recovery(&self) -> ::onceward::Recovery<Self> {
            ::onceward::Recovery::#start() #(.resend_within(#window))* #(.settle(#settle))* #first
        }
        #(fn timeout(&self) -> ::core::time::Duration { #timeout })*
        #(fn on_cancel(&self) -> ::onceward::OnCancel { ::onceward::OnCancel::#on_cancel })*
        #(fn kind(&self) -> ::core::option::Option<&str> { ::core::option::Option::Some(#kind) })*
    }
}

fn look_up(path: &ExprPath, function: &Function) -> TokenStream {
    let inputs = function
        .with_role(Role::Bound)
        .map(Parameter::value)
        .chain([quote!(__attempt)]);
    let found =
        quote_spanned!(path.span()=> ::core::convert::Into::into(#path(#(#inputs),*).await?));
    quote! {
        impl ::onceward::LookUp for __Bound {
            async fn look_up(
                &self,
                _: __Action,
                __attempt: &::onceward::Attempt,
            ) -> ::core::result::Result<::onceward::Found<Self::Output>, ::onceward::StepError> {
                let __bound = self;
                ::core::result::Result::Ok(#found)
            }
        }
    }
}
