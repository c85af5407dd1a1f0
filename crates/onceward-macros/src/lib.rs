//! The `#[tool]` attribute of Onceward. Use it as `onceward::tool`, where it is documented.

mod duration;
mod effect;
mod expand;
mod key;
mod options;
mod signature;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;

/// The generated code names the crate `onceward`, so depend on it under that name.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, function: TokenStream) -> TokenStream {
    expand::tool(options.into(), function.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
