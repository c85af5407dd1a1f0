//! Tests of the real binary.

mod demo;
mod harness;
mod operator;
