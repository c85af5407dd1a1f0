//! What Linux says about a process.

use std::fmt::Display;
use std::fs::read_to_string;
use std::process::Child;
use std::time::Duration;

use crate::Result;

/// Resident memory now, in MB. `process` is an id, or `self`.
pub(crate) fn rss_mb(process: impl Display) -> Result<f64> {
    status_mb(process, "VmRSS:")
}

/// The most resident memory that a process has had, in MB.
pub(crate) fn peak_rss_mb(process: impl Display) -> Result<f64> {
    status_mb(process, "VmHWM:")
}

fn status_mb(process: impl Display, field: &str) -> Result<f64> {
    let status = read_to_string(format!("/proc/{process}/status"))?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .ok_or("the process has ended")?;
    let kib: f64 = value.trim_end_matches("kB").trim().parse()?;
    Ok((kib * 1024.0 / 1e5).round() / 10.0)
}

/// The CPU time of one of PostgreSQL's processes, if it runs on this machine.
pub(crate) fn postgres_cpu(process: &str) -> Option<Duration> {
    read_to_string(format!("/proc/{process}/comm"))
        .ok()
        .filter(|name| name.trim() == "postgres")?;
    let figures = read_to_string(format!("/proc/{process}/schedstat")).ok()?;
    figures
        .split(' ')
        .next()?
        .parse()
        .ok()
        .map(Duration::from_nanos)
}

/// The CPU time of a process's living threads.
#[cfg(feature = "http")]
pub(crate) fn cpu_of(process: u32) -> Result<Duration> {
    let mut nanos = 0;
    for task in std::fs::read_dir(format!("/proc/{process}/task"))? {
        // A thread may have just ended.
        let figures = read_to_string(task?.path().join("schedstat")).unwrap_or_default();
        nanos += figures
            .split(' ')
            .next()
            .and_then(|it| it.parse().ok())
            .unwrap_or(0);
    }
    Ok(Duration::from_nanos(nanos))
}

/// A child that does not outlive its measurement.
pub(crate) struct Owned(pub(crate) Child);

impl Drop for Owned {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
