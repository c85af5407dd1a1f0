//! The server, driven over HTTP on loopback.
#![allow(dead_code, reason = "each module uses a part of the harness")]

mod billing;
mod harness;
