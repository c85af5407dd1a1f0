//! The examples' agents, and the examples as a user runs them.

mod charge_card;
mod programs;
mod refund_desk;
mod sketches;
