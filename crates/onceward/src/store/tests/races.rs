//! Races between handles that were opened apart, as two processes would be.

use futures_util::future::join_all;

use super::*;

const THREADS: u32 = 40;

/// Runs one racer on each of four handles.
async fn race<F: Future<Output: Send + 'static> + Send + 'static>(
    bed: &Bed,
    racer: impl Fn(u32, Db) -> F,
) -> Vec<F::Output> {
    let handles = join_all((0..4).map(|_| bed.open())).await;
    let racers = (0..)
        .zip(handles)
        .map(|(number, db)| tokio::spawn(racer(number, db)));
    join_all(racers)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

/// All threads, in an order that would deadlock with the next racer's if it were the order of locks.
fn threads_of(racer: u32) -> impl Iterator<Item = u32> {
    (0..THREADS).map(move |thread| {
        if racer.is_multiple_of(2) {
            thread
        } else {
            THREADS - 1 - thread
        }
    })
}

fn assert_winners(verdicts: &[String], winners: u32, loser: &str) {
    assert_eq!(
        Vec::from_iter(verdicts.iter().filter(|verdict| *verdict != loser)),
        vec!["ok"; winners as usize]
    );
}

pub(super) async fn one_append_wins_each_seq(bed: &Bed) {
    let verdicts = race(bed, |racer, db| async move {
        let mut verdicts = at_once(&db, threads_of(racer).map(open)).await;
        for seq in 1..5 {
            verdicts.extend(
                at_once(
                    &db,
                    threads_of(racer)
                        .chain(threads_of(racer))
                        .map(|thread| at(thread, seq)),
                )
                .await,
            );
        }
        verdicts
    });
    assert_winners(&verdicts.await.concat(), 5 * THREADS, "Stale");
    let db = bed.open().await;
    for thread in 0..THREADS {
        assert_eq!(
            db.read(id(thread), 0, None)
                .await
                .unwrap()
                .unwrap()
                .events
                .len(),
            5
        );
    }
}

pub(super) async fn one_worker_wins_each_lease(bed: &Bed) {
    let db = bed.open().await;
    at_once(
        &db,
        threads_of(0).map(|thread| open(thread).with_wake(PAST).with_notice("mail")),
    )
    .await;
    let won = race(bed, |racer, db| async move {
        let (epoch, mut threads, mut notices) = (racer.into(), vec![], vec![]);
        for thread in threads_of(racer) {
            if racer < 2 {
                threads.extend(taken(&db, wanting(2, epoch)).await);
            } else {
                let take = Append {
                    events: vec![],
                    ..at(thread, 1)
                }
                .with_lease(Lease::Take(epoch, HOUR));
                threads.extend(take.written(&db).await.has_lease.then_some(id(thread)));
            }
            notices.extend(
                db.take_notices("mail".into(), 2, HOUR)
                    .await
                    .unwrap()
                    .iter()
                    .map(|notice| notice.thread),
            );
            assert_eq!(
                db.renew(
                    threads.iter().map(|thread| (*thread, epoch)).collect(),
                    HOUR
                )
                .await
                .unwrap(),
                []
            );
        }
        (threads, notices)
    });
    let (threads, notices): (Vec<_>, Vec<_>) = won.await.into_iter().unzip();
    for mut won in [threads.concat(), notices.concat()] {
        won.sort();
        assert_eq!(won, Vec::from_iter(threads_of(0).map(id)));
    }
}

pub(super) async fn one_thread_wins_each_key(bed: &Bed) {
    // Each claim has its own number, so the unique index alone would let them all through.
    let verdicts = race(bed, |racer, db| async move {
        let mut verdicts = vec![];
        for round in 0..10 {
            let claims = threads_of(racer).flat_map(|key| [(key, 2 * racer), (key, 2 * racer + 1)]);
            let claim = |(key, number)| {
                open((round * 8 + number) * THREADS + key)
                    .with_claim(&format!("{round} {key}"), number)
            };
            verdicts.extend(at_once(&db, claims.map(claim)).await);
        }
        verdicts
    });
    assert_winners(&verdicts.await.concat(), 10 * THREADS, "KeyTaken");
}

pub(super) async fn no_claim_lands_after_a_hold(bed: &Bed) {
    let (db, sender) = (bed.open().await, bed.open().await);
    let newest = async || {
        db.effects(EffectQuery::new().limit(MAX_PAGE))
            .await
            .unwrap()
            .items
    };
    for round in 0..8 {
        let (sender, before) = (sender.clone(), newest().await);
        let claims = tokio::spawn(async move {
            for batch in 0.. {
                let threads = threads_of(0).map(|thread| (round << 24) + batch * THREADS + thread);
                let verdicts = at_once(
                    &sender,
                    threads.map(|thread| open(thread).with_claim(&thread.to_string(), 0)),
                )
                .await;
                assert!(
                    verdicts
                        .iter()
                        .all(|verdict| verdict == "ok" || verdict == "Hold"),
                    "{verdicts:?}"
                );
                if verdicts.contains(&"Hold".into()) {
                    break;
                }
            }
        });
        while newest().await == before && !claims.is_finished() {
            tokio::task::yield_now().await;
        }
        db.hold(None, "operator-1".into()).await.unwrap();
        let at_hold = newest().await;
        claims.await.unwrap();
        assert!(newest().await == at_hold, "a claim landed after the hold");
        db.unhold(None).await.unwrap();
    }
}
