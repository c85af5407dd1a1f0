//! Arithmetic on measurements.

use std::time::Duration;

/// Milliseconds, to the microsecond.
pub(crate) fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

/// The nearest-rank percentile of at least one time.
pub(crate) fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    *times
        .select_nth_unstable((times.len() * percent).div_ceil(100) - 1)
        .1
}

/// Parses a flag that is a number of seconds.
pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds @ 0.001..=86_400.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number of seconds from 0.001 to 86400".to_owned()),
    }
}
