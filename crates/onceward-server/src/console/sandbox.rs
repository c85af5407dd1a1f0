//! The seam through which `onceward demo` shows its bank.

/// The demo's bank, which draws its own part of the console. Outside the compatibility promise.
#[doc(hidden)]
pub trait Sandbox: Send + Sync + 'static {
    /// HTML inside a form on every page, with buttons named `switch`.
    fn switches(&self) -> String;
    /// Whether there is a switch with this value.
    fn press(&self, switch: &str) -> bool;
    /// The HTML of its own page. The console's paths start with `base`.
    fn books(&self, base: &str) -> String;
    /// Messages to try in the playground.
    fn suggestions(&self) -> &[&str];
}
