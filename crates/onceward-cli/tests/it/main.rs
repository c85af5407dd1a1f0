//! Tests of the real binary.

mod action_commands;
mod actions;
mod agents;
mod bounds;
mod budget_race;
mod budgets;
mod commands;
mod config;
mod deadlines;
mod demo;
mod harness;
mod inbound;
mod kills;
mod look_ups;
mod manual;
mod mcp;
mod mcp_serving;
mod operator;
mod replies;
mod requests;
mod sequences;
mod stores;
mod stripe;
mod tls;
mod typescript;
mod values;
