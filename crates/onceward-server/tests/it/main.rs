//! The server, driven over HTTP on loopback.

mod access;
mod actions;
mod ag_ui;
mod api;
mod auth;
mod billing;
mod bounds;
mod budgets;
mod console;
mod console_status;
mod console_ways;
mod harness;
mod limits;
mod mcp;
mod metrics;
mod pages;
mod shop;
mod spec;
mod staff_notes;
mod streams;
mod tenx;
mod trees;
mod webhooks;
