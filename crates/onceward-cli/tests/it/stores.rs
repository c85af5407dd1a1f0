//! What the commands do to a store: looking, migrating, copying, and warning of its kinds.

use serde_json::json;

use crate::harness::{Answer, Project, Ran, charge, charging, with_bank};

const RELEASED: &[u8] = include_bytes!("../../../onceward/tests/fixtures/format-1.sqlite");

#[track_caller]
fn assert_fails(ran: Ran, code: i32, cause: &str) {
    assert!(ran.code == code && ran.stderr.contains(cause), "{ran:?}");
}

#[tokio::test]
async fn only_migrate_and_the_servers_migrate() {
    let (project, _bank) = with_bank(&charging(""), |_| Answer::json(200, json!({}))).await;
    project.write("onceward.db", RELEASED);
    let checked = project.run(&["check"]).await;
    assert_eq!(checked.code, 0, "{checked:?}");
    assert!(checked.stdout.contains("a migration is due"), "{checked:?}");
    assert!(!checked.stdout.contains("store: ok"), "{checked:?}");
    let thread = "01a2ac29-9f00-7c46-a322-894eed72e440";
    let looks: [&[&str]; 5] = [
        &["threads"],
        &["hold"],
        &["export"],
        &["resume", thread],
        &["cancel", thread],
    ];
    for command in looks {
        assert_fails(project.run(command).await, 1, "a migration is due");
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let served = project.run(&["serve", "--listen", &address]).await;
    assert_fails(served, 1, "cannot listen");
    assert!(std::fs::read(project.path("onceward.db")).unwrap() == RELEASED);

    let migrated = project.run(&["migrate"]).await;
    assert!(migrated.stderr.contains("migrating"), "{migrated:?}");
    assert!(project.run(&["check"]).await.stdout.contains("store: ok"));

    project.write("onceward.db", RELEASED);
    assert!(project.serve().await.logs().contains("is migrated"));
}

#[tokio::test]
async fn a_new_store_is_announced_once_with_its_full_path() {
    let bank = |_: &_| Answer::json(200, json!({}));
    for command in ["requests", "tools", "check", "migrate"] {
        let (project, _bank) = with_bank(&charging(""), bank).await;
        let warning = format!("a new store at {}", project.path("onceward.db").display());
        let first = project.run(&[command]).await;
        assert!(first.stderr.contains(&warning), "{first:?}");
        let second = project.run(&[command]).await;
        assert!(!second.stderr.contains("new store"), "{second:?}");
    }

    let (project, _bank) = with_bank(&charging(""), bank).await;
    assert!(project.serve().await.logs().contains("a new store at"));
    let checked = project.run(&["check"]).await;
    assert!(checked.stdout.contains("no effects yet"), "{checked:?}");
}

#[tokio::test]
async fn a_renamed_effect_is_warned_of_until_it_declares_its_kind() {
    let (project, _bank) = with_bank(&charging(""), |_| Answer::json(200, json!({}))).await;
    let served = project.serve().await;
    served
        .until(&served.start(&charge("1")).await, "finished")
        .await;
    served.kill().await;
    let warning = "which no effect here declares";
    assert!(!project.run(&["check"]).await.stdout.contains(warning));

    let renamed = |more| {
        let tables = charging(more).replace("tools.charge", "tools.bill");
        tables.replace(r#"["charge"]"#, r#"["bill"]"#)
    };
    project.configure(&renamed(""));
    let checked = project.run(&["check"]).await;
    let fix = r#"effect_kind = "charge""#;
    assert!(checked.stdout.contains(fix), "{checked:?}");
    assert!(project.serve().await.logs().contains(warning));

    let only_as_action = renamed(fix).replace(r#"tools = ["bill"]"#, "[actions]\ntools = ['bill']");
    assert_ne!(only_as_action, renamed(fix));
    for tables in [renamed(fix), only_as_action] {
        project.configure(&tables);
        let checked = project.run(&["check"]).await;
        assert_eq!(checked.code, 0, "{checked:?}");
        assert!(!checked.stdout.contains(warning), "{checked:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_key_stays_taken_through_a_copy_and_back() {
    let server = std::env::var("ONCEWARD_TEST_POSTGRES").unwrap();
    let postgres = format!("{server}?schema=copy_{}", std::process::id());
    let (project, bank) = with_bank(&charging(""), |_| Answer::json(200, json!({}))).await;
    let mut from = "sqlite://onceward.db";
    for to in [&postgres, "sqlite://back.db"] {
        let copy = ["copy", "--from", from, "--to", to, "--yes"];
        let served = project.serve().await;
        served
            .until(&served.start(&charge("1")).await, "finished")
            .await;
        assert_fails(project.run(&copy).await, 1, "in use");
        served.signal("TERM").await;
        served.exit().await;

        assert_fails(project.run(&copy[..5]).await, 2, "--yes");
        let copied = project.run(&copy).await;
        assert!(copied.stdout.contains("verified"), "{copied:?}");
        assert!(copied.stderr.contains("Copying: 0 of"), "{copied:?}");
        let names_the_file = copied.stdout.contains("Set `store` to sqlite:///");
        assert_eq!(names_the_file, to.starts_with("sqlite:"), "{copied:?}");
        let refused = project.run(&["worker"]).await;
        assert!(!refused.stderr.contains('@'), "{refused:?}");
        assert_fails(refused, 1, "was moved to");
        project.configure(&format!("store = '{to}'\n{}", charging("")));
        from = to;
    }
    let served = project.serve().await;
    served
        .until(&served.start(&charge("1")).await, "finished")
        .await;
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
async fn a_copy_that_cannot_start_says_why_and_creates_nothing() {
    let project = Project::empty().await;
    project.write(
        "notes.txt",
        "not a database, though long enough. ".repeat(9),
    );
    project.write("old.db", RELEASED);
    for (from, to, cause) in [
        ("sqlite://missing.db", "sqlite://new.db", "no such file"),
        ("sqlite://notes.txt", "sqlite://new.db", "not a database"),
        ("memory:", "sqlite://new.db", "in memory"),
        ("sqlite://old.db", "new.db", "the target: a store's URL"),
        ("sqlite://old.db", "sqlite://notes.txt", "not a database"),
        ("sqlite://old.db", "sqlite://./old.db", "the same store"),
    ] {
        let copy = ["copy", "--from", from, "--to", to, "--yes"];
        assert_fails(project.run(&copy).await, 1, cause);
    }
    let unconfirmed = [
        "copy",
        "--from",
        "sqlite://old.db",
        "--to",
        "sqlite://new.db",
    ];
    assert_fails(project.run(&unconfirmed).await, 2, "migrates the source");
    assert!(!project.path("new.db").exists() && !project.path("missing.db").exists());
    assert!(std::fs::read(project.path("old.db")).unwrap() == RELEASED);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_copy_that_meets_a_damaged_event_names_its_thread() {
    let server = std::env::var("ONCEWARD_TEST_POSTGRES").unwrap();
    let to = format!("{server}?schema=damaged_{}", std::process::id());
    let project = Project::empty().await;
    let mut damaged = RELEASED.to_vec();
    for (place, bytes) in RELEASED.windows(8).enumerate() {
        if bytes == br#""opened""# {
            damaged[place + 1] = 0xff;
        }
    }
    project.write("old.db", damaged);
    let copy = ["copy", "--from", "sqlite://old.db", "--to", &to, "--yes"];
    let failed = project.run(&copy).await;
    assert!(failed.stderr.contains("event 0 of thread "), "{failed:?}");
    assert!(!failed.stderr.contains("again"), "{failed:?}");
    assert_fails(failed, 1, "The source is not closed");
}
