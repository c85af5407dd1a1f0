//! The server, driven over HTTP on loopback.
#![allow(dead_code, reason = "each module uses a part of the harness")]

mod ag_ui;
mod billing;
mod console;
mod harness;
mod tenx;
