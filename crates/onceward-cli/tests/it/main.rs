//! Tests of the real binary.

mod commands;
mod config;
mod demo;
mod harness;
mod look_ups;
mod manual;
mod mcp;
mod operator;
mod replies;
mod requests;
mod stripe;
mod values;
