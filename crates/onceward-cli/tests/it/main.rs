//! Tests of the real binary.

mod demo;
