//! The real binary in a folder of its own, with mock services on loopback.

mod billing;
mod mock;
mod project;
mod served;
mod stalling;

use std::time::Duration;

pub(crate) use billing::{BANK_KEY, charge, charging, order_of, with_bank};
pub(crate) use mock::{Answer, Mock, Seen, call};
pub(crate) use project::{FINANCE_1, FINANCE_2, OPERATOR, OWNER, Project, Ran, python, token};
pub(crate) use served::{Served, client};
pub(crate) use stalling::{pay, with_stalling_server};

/// Waits until `probe` gives a value. The limit only ends a test that hangs.
pub(crate) async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"))
}
