//! The periods of the calendar.

use std::ops::Range;

use jiff::ToSpan;
use jiff::tz::TimeZone;

use crate::trace::{Timestamp, named_variants};

const HOUR_MS: i64 = 3_600_000;

/// How often a budget starts a new count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// At each full hour. An hour that the clocks repeat is two periods.
    Hour,
    /// At midnight. When the clocks change, a day has 23 or 25 hours.
    Day,
    /// At the start of Monday.
    Week,
    /// At the start of the first day.
    Month,
}

named_variants!(Period {
    Hour: "hour",
    Day: "day",
    Week: "week",
    Month: "month"
});

impl Period {
    /// The period that holds this time.
    pub(super) fn around(self, time: Timestamp, zone: &TimeZone) -> Range<Timestamp> {
        // Only a clock past the year 9998 is beyond the calendar. It gets one last period.
        let beyond = i64::MAX / 2..i64::MAX;
        let ms = self.around_ms(time.unix_ms(), zone).unwrap_or(beyond);
        Timestamp::from_unix_ms(ms.start)..Timestamp::from_unix_ms(ms.end)
    }

    fn around_ms(self, time: i64, zone: &TimeZone) -> Result<Range<i64>, jiff::Error> {
        let local = jiff::Timestamp::from_millisecond(time)?.to_zoned_datetime(zone.clone());
        let today = local.date();
        let (first_day, length) = match self {
            Self::Hour => {
                let offset = i64::from(local.offset().seconds()) * 1000;
                let start = time - (time + offset).rem_euclid(HOUR_MS);
                return Ok(start..start + HOUR_MS);
            }
            Self::Day => (today, 1.day()),
            Self::Week => {
                let since_monday = today.weekday().to_monday_zero_offset();
                (today.checked_sub(since_monday.days())?, 1.week())
            }
            Self::Month => (today.first_of_month(), 1.month()),
        };
        let start_of = |day: jiff::civil::Date| {
            let start = day.to_zoned_datetime(zone.clone())?;
            Ok::<_, jiff::Error>(start.timestamp().as_millisecond())
        };
        let next = first_day.checked_add(length)?;
        let end = start_of(next)?;
        if time < end {
            return Ok(start_of(first_day)?..end);
        }
        // The clocks went back across midnight, after the next period had begun.
        Ok(end..start_of(next.checked_add(length)?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        Timestamp::from_unix_ms(text.parse::<jiff::Timestamp>().unwrap().as_millisecond())
    }

    #[test]
    fn periods_follow_the_calendar_of_their_zone() {
        // Period, zone, a time, and the period's start and end, all in UTC.
        let table = "
            day   UTC               2026-03-01T23:59:59.999 2026-03-01T00:00 2026-03-02T00:00
            day   UTC               2026-03-02T00:00        2026-03-02T00:00 2026-03-03T00:00
            day   Asia/Tokyo        2026-03-01T15:00        2026-03-01T15:00 2026-03-02T15:00
            day   America/New_York  2026-03-08T12:00        2026-03-08T05:00 2026-03-09T04:00
            day   America/New_York  2026-11-01T06:30        2026-11-01T04:00 2026-11-02T05:00
            day   America/Sao_Paulo 2018-11-04T12:00        2018-11-04T03:00 2018-11-05T02:00
            day   America/St_Johns  2010-11-07T03:00        2010-11-07T02:30 2010-11-08T03:30
            hour  America/New_York  2026-11-01T05:30        2026-11-01T05:00 2026-11-01T06:00
            hour  America/New_York  2026-11-01T06:30        2026-11-01T06:00 2026-11-01T07:00
            hour  Asia/Kolkata      2026-03-01T10:00        2026-03-01T09:30 2026-03-01T10:30
            week  UTC               2027-01-03T23:00        2026-12-28T00:00 2027-01-04T00:00
            week  Europe/Paris      2026-03-29T12:00        2026-03-22T23:00 2026-03-29T22:00
            month UTC               2028-02-29T23:59        2028-02-01T00:00 2028-03-01T00:00
            month Europe/Paris      2026-12-31T23:00        2026-12-31T23:00 2027-01-31T23:00";
        for line in table.trim().lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            let time = |index: usize| at(&format!("{}Z", words[index]));
            let period: Period = words[0].parse().unwrap();
            let zone = TimeZone::get(words[1]).unwrap();
            assert_eq!(period.around(time(2), &zone), time(3)..time(4), "{line}");
        }
    }

    #[test]
    fn a_year_of_periods_has_no_gap_and_no_overlap() {
        for name in ["Europe/London", "America/Santiago", "America/Havana"] {
            let zone = TimeZone::get(name).unwrap();
            for period in [Period::Hour, Period::Day, Period::Week, Period::Month] {
                let mut current = period.around(at("2026-01-01T00:00Z"), &zone);
                while current.end < at("2027-01-01T00:00Z") {
                    let last_moment = Timestamp::from_unix_ms(current.end.unix_ms() - 1);
                    assert_eq!(period.around(last_moment, &zone), current);
                    let next = period.around(current.end, &zone);
                    assert_eq!(next.start, current.end, "{name} {period}");
                    current = next;
                }
            }
        }
    }
}
