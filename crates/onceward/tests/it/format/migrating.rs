//! A store of format 1 is migrated whole or not at all, and never by looking.

use futures_util::future::join_all;
use onceward::Store;
use onceward::store::FORMAT;

use super::{reading, restore_released};
use crate::processes::database::Database;

crate::processes::on_both_databases!(
    looking_says_that_a_migration_is_due,
    processes_that_start_at_once_migrate_once,
    a_migration_that_fails_half_way_changes_nothing,
);

pub(super) fn format_of(database: &Database) -> u32 {
    let query = match database {
        Database::Sqlite(_) => "SELECT CAST(user_version AS TEXT) FROM pragma_user_version",
        Database::Postgres(_) => "SELECT version FROM onceward_format",
    };
    database.sql(query)[0].parse().unwrap()
}

async fn looking_says_that_a_migration_is_due(database: &Database) {
    restore_released(database);
    let error = Store::open_without_migrating(&database.url()).await;
    let error = error.unwrap_err();
    assert!(error.is_migration_due() && !error.is_transient(), "{error}");
    assert_eq!(format_of(database), 1);

    Store::open(&database.url()).await.unwrap();
    let opened = Store::open_without_migrating(&database.url()).await;
    opened.unwrap();
}

async fn processes_that_start_at_once_migrate_once(database: &Database) {
    restore_released(database);
    let mut kinds = database.sql("SELECT DISTINCT kind FROM effects");
    kinds.sort();
    assert!(!kinds.is_empty());
    let url = database.url_through("ONCEWARD_TEST_PGBOUNCER");
    for store in join_all([(); 6].map(|()| Store::open(&url))).await {
        assert_eq!(store.unwrap().effect_kinds().await.unwrap(), kinds);
    }
    assert_eq!(format_of(database), FORMAT);
}

async fn a_migration_that_fails_half_way_changes_nothing(database: &Database) {
    restore_released(database);
    database.sql("CREATE TABLE notice_outbox (in_the_way INTEGER)");
    let error = Store::open(&database.url()).await.unwrap_err();
    assert!(error.to_string().contains("notice_outbox"), "{error}");
    assert_eq!(format_of(database), 1);
    let leases = database.sql("SELECT CAST(count(epoch) AS TEXT) FROM threads");
    assert_eq!(leases, ["1"]);

    database.sql("DROP TABLE notice_outbox");
    reading::read_and_finish(database).await;
}
