//! Faults that leave threads stuck or damaged elsewhere, each on both databases.

mod connections;
mod crowds;
mod damage;
mod turns;
