use crate::fault::FAULTS;
use crate::{Totals, seed};

#[test]
fn a_thousand_seeds_keep_the_promise() {
    let mut totals = Totals::default();
    for seed in 0..1000 {
        let report = seed::run(seed, false);
        assert_eq!(
            report.violation, None,
            "replay it with: onceward-sim --story {seed}"
        );
        totals.add(&report);
    }
    for (fault, _) in FAULTS {
        assert!(totals.faults.contains_key(fault), "no seed drew `{fault}`");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..25 {
        let mut first = seed::run(seed, true);
        assert_eq!(first, seed::run(seed, true), "seed {seed}");
        assert_ne!(first.story, seed::run(seed + 1, true).story);
        first.story.clear();
        assert_eq!(
            first,
            seed::run(seed, false),
            "telling the story of seed {seed} changed it"
        );
    }
}

/// In the first two, a failure that settles nothing comes while a person is asked, and the runner must rest.
/// In the last, a stale success of a failed try comes during its retry.
#[test]
fn news_at_rare_moments_keeps_the_promise() {
    for seed in [5334, 6339, 32809] {
        assert_eq!(seed::run(seed, false).violation, None);
    }
}

#[test]
fn a_child_ends_though_a_new_thread_has_the_name_of_its_erased_root() {
    assert_eq!(seed::run(157_648, false).violation, None);
}
