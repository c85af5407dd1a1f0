//! The server, driven over HTTP on loopback.
#![allow(dead_code, reason = "each module uses a part of the harness")]

mod access;
mod ag_ui;
mod api;
mod auth;
mod billing;
mod console;
mod harness;
mod limits;
mod spec;
mod streams;
mod tenx;
mod webhooks;
