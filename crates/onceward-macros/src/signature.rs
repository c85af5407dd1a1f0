//! The function under `#[tool]`, and the role of each of its parameters.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, FnArg, Ident, ItemFn, Meta, Pat, PatType, Result, ReturnType, Type,
    parse_quote,
};

use crate::options::Options;

pub(crate) struct Function {
    /// Without the parameters' attributes that the macro reads.
    pub(crate) item: ItemFn,
    pub(crate) parameters: Vec<Parameter>,
}

pub(crate) struct Parameter {
    pub(crate) ident: Ident,
    pub(crate) role: Role,
    /// The type that is stored, which the function may borrow.
    pub(crate) owned: TokenStream,
    pub(crate) borrowed: bool,
    /// Docs, `serde` and `schemars`.
    pub(crate) attrs: Vec<Attribute>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The model gives it.
    Argument,
    FromIntend,
    Bound,
    Context,
    Attempt,
}

impl Function {
    pub(crate) fn parse(tokens: TokenStream, options: &Options) -> Result<Self> {
        let mut item: ItemFn = syn::parse2(tokens).map_err(|error| {
            Error::new(
                error.span(),
                format!("#[tool] goes on an `async fn`: {error}"),
            )
        })?;
        let signature = &mut item.sig;
        if signature.asyncness.is_none() {
            return refuse(signature.fn_token, "a tool is async: write `async fn`");
        }
        if !signature.generics.params.is_empty() {
            return refuse(
                &signature.generics,
                "a tool has one schema, so it cannot be generic: name the types",
            );
        }
        if options.has("effect") && matches!(signature.output, ReturnType::Default) {
            return refuse(
                &signature.ident,
                "an effect says how it ended: return `Result<T, EffectError>`",
            );
        }
        let read = |(index, input): (usize, &mut FnArg)| match input {
            FnArg::Typed(typed) => Parameter::read(index, typed, options),
            FnArg::Receiver(receiver) => refuse(
                receiver,
                "a tool is a free function: pass its state as `#[bind] state: &State`",
            ),
        };
        let parameters = signature
            .inputs
            .iter_mut()
            .enumerate()
            .map(read)
            .collect::<Result<Vec<_>>>()?;
        if let Some(parameter) = parameters
            .iter()
            .find(|parameter| parameter.ident == signature.ident)
        {
            let message = "a parameter cannot have its tool's name: rename it, \
                or rename the function and keep the tool's name with `name = \"…\"`";
            return refuse(&parameter.ident, message);
        }
        Ok(Self { item, parameters })
    }

    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = &Parameter> {
        self.parameters
            .iter()
            .filter(move |parameter| parameter.role == role)
    }

    /// The parameters that make up an effect's action.
    pub(crate) fn action(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters
            .iter()
            .filter(|parameter| matches!(parameter.role, Role::Argument | Role::FromIntend))
    }
}

impl Parameter {
    fn read(index: usize, typed: &mut PatType, options: &Options) -> Result<Self> {
        let role = take_role(typed)?;
        check_role(role, typed, options)?;
        let is_json = matches!(role, Role::Argument | Role::FromIntend);
        let is_for_field = |attr: &Attribute| {
            ["doc", "serde", "schemars"]
                .iter()
                .any(|name| attr.path().is_ident(name))
        };
        let attrs: Vec<_> = typed
            .attrs
            .extract_if(.., |attr| is_for_field(attr))
            .collect();
        if let Some(attr) = attrs
            .iter()
            .find(|attr| !is_json && !attr.path().is_ident("doc"))
        {
            return refuse(
                attr,
                "the model never sees this parameter: remove the attribute",
            );
        }
        let ident = match &*typed.pat {
            Pat::Ident(named) => named.ident.clone(),
            _ if !is_json => format_ident!("dependency_{index}"),
            other => {
                return refuse(
                    other,
                    "the model needs a name for each argument: write `name: Type`",
                );
            }
        };
        let (owned, borrowed) = match bare(&typed.ty) {
            Type::ImplTrait(_) => {
                return refuse(&typed.ty, "a tool cannot be generic: name the type");
            }
            Type::Reference(reference) if reference.mutability.is_some() => {
                return refuse(
                    reference,
                    "calls run concurrently: take `&T`, with a `Mutex` inside if it changes",
                );
            }
            Type::Reference(reference) if !is_json => {
                (bare(&reference.elem).to_token_stream(), true)
            }
            Type::Reference(reference) if is_named(&reference.elem, "str") => {
                (quote!(::std::string::String), true)
            }
            Type::Reference(reference) => {
                return refuse(
                    reference,
                    "take the model's argument by value, or mark a dependency with `#[bind]`",
                );
            }
            other => (other.to_token_stream(), false),
        };
        let parameter = Self {
            ident,
            role,
            owned,
            borrowed,
            attrs,
        };
        if parameter.is_read_elsewhere(options) {
            typed.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
        Ok(parameter)
    }

    /// Whether the key, `intend` or `look_up` reads it, so that the function itself need not.
    fn is_read_elsewhere(&self, options: &Options) -> bool {
        let in_key = options
            .key
            .iter()
            .any(|key| key.value().contains(&format!("{{{}}}", self.name())));
        match self.role {
            Role::Bound => options.intend.is_some() || options.look_up.is_some(),
            Role::Argument => in_key || options.intend.is_some(),
            Role::FromIntend | Role::Context | Role::Attempt => in_key,
        }
    }

    /// Without any `r#`.
    pub(crate) fn name(&self) -> String {
        self.ident.unraw().to_string()
    }

    /// What to pass for it, where `__bound`, `__args`, and `__cx` or `__attempt` are in scope.
    pub(crate) fn value(&self) -> TokenStream {
        let ident = &self.ident;
        match (self.role, self.borrowed) {
            (Role::Bound, true) => quote!(&*__bound.#ident),
            (Role::Bound, false) => quote!(::core::clone::Clone::clone(&__bound.#ident)),
            (Role::Context, _) => quote!(__cx),
            (Role::Attempt, _) => quote!(__attempt),
            (Role::Argument | Role::FromIntend, true) => quote!(&__args.#ident),
            (Role::Argument | Role::FromIntend, false) => quote!(__args.#ident),
        }
    }

    /// Its field in a struct of arguments.
    pub(crate) fn field(&self) -> TokenStream {
        let Self {
            attrs,
            ident,
            owned,
            ..
        } = self;
        quote!(#(#attrs)* #ident: #owned)
    }
}

fn take_role(typed: &mut PatType) -> Result<Role> {
    let is_marker =
        |attr: &mut Attribute| attr.path().is_ident("bind") || attr.path().is_ident("from_intend");
    let markers: Vec<_> = typed.attrs.extract_if(.., is_marker).collect();
    let (target, borrowed) = match bare(&typed.ty) {
        Type::Reference(reference) => (&*reference.elem, true),
        other => (other, false),
    };
    let given = [("Context", Role::Context), ("Attempt", Role::Attempt)];
    match (
        markers.as_slice(),
        given.into_iter().find(|(name, _)| is_named(target, name)),
    ) {
        ([], None) => Ok(Role::Argument),
        ([], Some((_, role))) if borrowed => Ok(role),
        ([], Some((name, _))) => refuse(target, &format!("take it by reference: `&{name}`")),
        ([marker], _) if matches!(marker.meta, Meta::Path(_)) => {
            Ok(if marker.path().is_ident("bind") {
                Role::Bound
            } else {
                Role::FromIntend
            })
        }
        ([.., marker], _) => refuse(marker, "write one plain `#[bind]` or `#[from_intend]`"),
    }
}

fn check_role(role: Role, typed: &PatType, options: &Options) -> Result<()> {
    let message = match role {
        Role::Context if options.has("effect") => {
            "an effect's function only sends: take `attempt: &Attempt`, and read the `Context` in `intend = function_name`"
        }
        Role::Attempt if !options.has("effect") => {
            "only an effect has attempts: write `#[tool(effect)]`, or take `cx: &Context`"
        }
        Role::FromIntend if options.intend.is_none() => {
            "nothing gives this value: write `#[tool(effect, intend = function_name)]`"
        }
        _ => return Ok(()),
    };
    refuse(typed, message)
}

/// Without parentheses, or the invisible ones of `macro_rules!`.
fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        other => other,
    }
}

fn is_named(ty: &Type, name: &str) -> bool {
    matches!(bare(ty), Type::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == name))
}

fn refuse<T>(tokens: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}
