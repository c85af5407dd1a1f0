//! Slack, mail and `[[people]]`.

mod checks;
mod mail;
mod outages;
mod rig;
mod slack;
