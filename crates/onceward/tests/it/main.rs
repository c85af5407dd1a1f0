//! Tests of the library through its public API, in one binary.
mod desk;
mod gates;
mod keys;
mod promise;
mod turns;
mod workers;

mod macros;
