//! Tests of the library through its public API, in one binary.
mod actions;
mod arguments;
mod blocking;
mod bound_effects;
mod bounds;
mod budgets;
mod crash_test;
mod cut_short;
mod desk;
mod examples;
mod gates;
mod keys;
mod macros;
mod namesakes;
mod promise;
#[cfg(feature = "sqlite")]
mod react;
mod second_payments;
mod sequences;
#[cfg(feature = "unstable-internals")]
mod slow_store;
mod trees;
mod trying;
mod turns;
mod workers;

#[cfg(all(unix, feature = "sqlite"))]
mod format;
#[cfg(all(unix, feature = "sqlite"))]
mod processes;
mod spans;
#[cfg(all(unix, feature = "sqlite"))]
mod stuck;
