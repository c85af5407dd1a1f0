//! One suite for every store, and the tests of what only one database has.

mod appends;
mod books;
mod differential;
mod fixtures;
mod keys;
mod leases;
mod lists;
mod races;
mod upkeep;

#[cfg(all(feature = "postgres", unix))]
mod cluster;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod formats;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod plans;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(all(feature = "postgres", unix))]
mod servers;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(all(feature = "postgres", unix))]
mod variables;

use std::time::Duration;

use self::fixtures::*;
use super::*;
use crate::trace::digest::KeyHash;
use crate::trace::*;

macro_rules! suite {
    ($bed:expr $(, #[$attribute:meta])?) => {
        suite!(@each [$(#[$attribute])?] $bed;
            appends::events_read_back_in_order
            appends::odd_text_and_numbers_read_back_unchanged
            appends::refusals_come_in_order_and_write_nothing
            appends::rows_keep_their_first_time
            appends::concurrent_appends_fail_one_by_one
            appends::dropped_futures_leave_the_store_usable
            books::an_append_fits_all_its_budgets_or_takes_from_none
            books::racing_appends_never_pass_a_limit
            books::one_event_has_a_notice_for_each_mark_that_it_crosses
            books::counts_are_filtered_and_paged
            books::a_claim_must_have_seen_every_rejection
            books::receipts_are_found_by_their_audit_values
            leases::a_lease_passes_from_worker_to_worker
            leases::outside_input_nudges_a_worker
            leases::renewal_extends_only_current_leases
            leases::take_due_takes_only_what_is_due_and_known
            leases::tenants_share_a_backlog
            keys::a_key_is_claimed_again_only_after_a_failure
            keys::a_resend_stops_only_for_a_done_rival
            keys::kinds_outlive_their_threads
            keys::earlier_rows_of_an_append_count
            keys::a_hold_stops_sending_and_its_end_wakes_threads
            lists::threads_are_filtered_and_paged
            lists::requests_are_filtered_and_paged
            lists::effects_are_filtered_and_paged
            lists::overview_and_activity_count
            upkeep::erasing_leaves_receipts
            upkeep::only_threads_that_are_over_age
            upkeep::notices_are_leased_retried_and_ended
            races::one_append_wins_each_seq
            races::one_worker_wins_each_lease
            races::one_thread_wins_each_key
            races::no_claim_lands_after_a_hold
            differential::random_calls_match_the_memory_store
        );
    };
    (@each $attributes:tt $bed:expr; $($module:ident::$test:ident)*) => {
        $(suite!(@one $attributes $bed; $module::$test);)*
    };
    (@one [$(#[$attribute:meta])?] $bed:expr; $module:ident::$test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $test() {
            super::$module::$test(&$bed).await;
        }
    };
}

mod in_memory {
    suite!(super::Bed::memory());
}

#[cfg(feature = "sqlite")]
mod in_sqlite {
    suite!(super::Bed::sqlite());
}

#[cfg(feature = "postgres")]
mod in_postgres {
    suite!(super::Bed::postgres("ONCEWARD_TEST_POSTGRES"), #[ignore = "needs PostgreSQL: run scripts/test"]);
}

#[cfg(feature = "postgres")]
mod through_pgbouncer {
    suite!(super::Bed::postgres("ONCEWARD_TEST_PGBOUNCER"), #[ignore = "needs PgBouncer: run scripts/test"]);
}
