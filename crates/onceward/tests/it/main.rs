//! Tests of the library through its public API, in one binary.
