//! What only the PostgreSQL store has: its URL, migration, locks and connections.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::*;

pub(super) fn bed() -> Bed {
    Bed::postgres("ONCEWARD_TEST_POSTGRES")
}

/// A plain connection, for which the store's schema is the current one.
pub(super) struct Admin(Client);

impl Admin {
    pub(super) async fn at(url: &str) -> Self {
        let (server, options) = url.split_once('?').unwrap();
        let (client, driver) = tokio_postgres::connect(server, NoTls).await.unwrap();
        tokio::spawn(driver);
        let schema = options.strip_prefix("schema=").unwrap_or("onceward");
        client
            .batch_execute(&format!("SET search_path = {schema}"))
            .await
            .unwrap();
        Self(client)
    }

    /// The first column of each row.
    pub(super) async fn run(&self, sql: &str) -> Vec<String> {
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        self.0
            .simple_query(sql)
            .await
            .unwrap()
            .into_iter()
            .filter_map(first)
            .collect()
    }

    pub(super) async fn wait_until(&self, condition: &str) {
        for _ in 0..6_000 {
            if self.run(&format!("SELECT {condition}")).await == ["t"] {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("this never came true: {condition}");
    }

    async fn wait_for_waiter(&self) {
        self.wait_until("EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))").await;
    }
}

/// Stands between a store and a server. While it is mute, the server's replies are lost.
pub(super) struct Relay {
    pub(super) port: u16,
    target: u16,
    pub(super) mute: AtomicBool,
}

impl Relay {
    pub(super) async fn to(target: u16) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let relay = Arc::new(Self {
            port,
            target,
            mute: false.into(),
        });
        let shared = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().carry(client));
            }
        });
        relay
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", self.target)).await?;
        let (mut up, mut down) = ([0; 8192], [0; 8192]);
        loop {
            tokio::select! {
                read = client.read(&mut up) => match read? {
                    0 => return Ok(()),
                    length => server.write_all(&up[..length]).await?,
                },
                read = server.read(&mut down) => match read? {
                    0 => return Ok(()),
                    _ if self.mute.load(SeqCst) => {}
                    length => client.write_all(&down[..length]).await?,
                },
            }
        }
    }
}

fn port_of(bed: &Bed) -> u16 {
    bed.url
        .rsplit(':')
        .next()
        .unwrap()
        .split('/')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[tokio::test]
async fn bad_urls_are_refused_without_their_password() {
    for (options, cause) in [
        ("schema=a%22b", "schema is"),
        ("schema=", "schema is"),
        ("pool_size=0", "pool_size is"),
        ("timeout=soon", "timeout is"),
        ("sslmode=verify", "sslmode is"),
        ("sslmode=verify-ca", "needs sslrootcert"),
        (
            "sslmode=require&sslrootcert=system",
            "needs sslmode=verify-full",
        ),
        (
            "sslmode=verify-full&sslrootcert=no-such.pem",
            "cannot read sslrootcert",
        ),
        ("target_session_attrs=standby", "primary alone"),
        ("shema=a", "shema"),
    ] {
        assert_refused(
            &format!("postgres://user:secret@127.0.0.1/db?{options}"),
            cause,
        )
        .await;
    }
    assert_refused("postgres://user:a@secret@127.0.0.1/db", "%40").await;
    assert_refused("postgres://user:secret/db", "port").await;
    assert_refused("postgres://user:secret@/db", "no host").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn unfit_databases_are_refused() {
    let [newer, foreign, plain] = [(); 3].map(|()| bed());
    newer.open().await;
    Admin::at(&newer.url)
        .await
        .run("UPDATE onceward_format SET version = 99")
        .await;
    assert_refused(&newer.url, "has format 99").await;

    let (admin, schema) = (
        Admin::at(&foreign.url).await,
        foreign.url.rsplit('=').next().unwrap(),
    );
    admin
        .run(&format!("CREATE SCHEMA {schema}; CREATE TABLE events ()"))
        .await;
    assert_refused(&foreign.url, "another program").await;
    assert_eq!(
        admin
            .run("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
            .await,
        ["events"]
    );

    let serializable = format!(
        "{}&options=-c%20default_transaction_isolation%3Dserializable",
        plain.url
    );
    assert_refused(&serializable, "read committed").await;
    assert_refused(
        &plain.url.replacen('@', "secret@", 1),
        "password authentication failed",
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and PgBouncer: run scripts/test"]
async fn ten_handles_start_on_an_empty_schema() {
    for bed in [bed(), Bed::postgres("ONCEWARD_TEST_PGBOUNCER")] {
        let start = async |thread| open(thread).written(&bed.open().await).await;
        futures_util::future::join_all((0..10).map(start)).await;
        assert_eq!(
            bed.open()
                .await
                .threads(ThreadQuery::new())
                .await
                .unwrap()
                .items
                .len(),
            10
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn every_write_commits_synchronously() {
    for (default, expected) in [
        ("off", "on"),
        ("local", "on"),
        ("remote_write", "on"),
        ("remote_apply", "remote_apply"),
    ] {
        let bed = bed();
        let url = format!("{}&options=-c%20synchronous_commit%3D{default}", bed.url);
        let (db, admin) = (
            Store::open(&url).await.unwrap().0,
            Admin::at(&bed.url).await,
        );
        // A deferred trigger runs at the commit, so it sees the setting that counts.
        admin.run("CREATE TABLE seen (setting text); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
            AS $$ BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$").await;
        for table in ["threads", "holds", "notice_outbox"] {
            admin
                .run(&format!(
                    "CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON {table}
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"
                ))
                .await;
        }
        open(1)
            .with_wake(PAST)
            .with_notice("mail")
            .written(&db)
            .await;
        db.take_due(wanting(1, 1)).await.unwrap();
        db.renew(vec![(id(1), 1)], HOUR).await.unwrap();
        let notice = db
            .take_notices("mail".into(), 1, HOUR)
            .await
            .unwrap()
            .remove(0);
        db.end_notice("mail".into(), notice, None).await.unwrap();
        db.hold(None, "operator-1".into()).await.unwrap();
        db.unhold(None).await.unwrap();
        db.erase(id(1), NONCE, 1).await.unwrap();
        assert_eq!(admin.run("SELECT setting FROM seen").await, [expected; 9]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn commits_are_shared_and_empty_polls_only_read() {
    let bed = bed();
    let (db, admin) = (bed.open().await, Admin::at(&bed.url).await);
    assert_eq!(at_once(&db, (0..30).map(open)).await, ["ok"; 30]);
    assert_eq!(
        admin
            .run("SELECT count(DISTINCT xmin::text) FROM events")
            .await,
        ["1"]
    );
    admin
        .run("BEGIN; LOCK threads, notice_outbox IN EXCLUSIVE MODE")
        .await;
    assert_polls_find_nothing(&db).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_append_reads_the_clock_and_the_holds_after_its_locks() {
    let bed = bed();
    let (db, admin) = (bed.open().await, Admin::at(&bed.url).await);
    open(1).written(&db).await;
    admin.run("BEGIN; SELECT id FROM threads FOR UPDATE").await;
    let (appended, released) = tokio::join!(at(1, 1).written(&db), async {
        admin.wait_for_waiter().await;
        tick(&db).await;
        let released = db.now().await.unwrap();
        admin.run("COMMIT").await;
        released
    });
    assert!(appended.time >= released);

    // This claim has found no hold and then waits to write, so a hold must wait for it in turn.
    admin.run("BEGIN; LOCK events").await;
    let hold = async {
        admin.wait_for_waiter().await;
        tokio::join!(db.hold(None, "operator-1".into()), async {
            admin
                .wait_until("EXISTS (SELECT FROM pg_locks WHERE NOT granted AND classid = 'holds'::regclass)")
                .await;
            admin.run("COMMIT").await;
        })
    };
    let (claim, (held, ())) = tokio::join!(at(1, 2).with_claim("k", 0).verdict(&db), hold);
    assert_eq!((&*claim, held.is_ok()), ("ok", true));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_row_that_stays_locked_fails_only_its_own_append() {
    let bed = bed();
    let (db, admin) = (
        Store::open(&format!("{}&timeout=120", bed.url))
            .await
            .unwrap()
            .0,
        Admin::at(&bed.url).await,
    );
    at_once(&db, [open(1), open(2)]).await;
    admin
        .run(&format!(
            "BEGIN; SELECT id FROM threads WHERE id = '{}' FOR UPDATE",
            id(1)
        ))
        .await;
    let locked = "transient: PostgreSQL: canceling statement due to lock timeout";
    assert_eq!(at_once(&db, [at(1, 1), at(2, 1)]).await, [locked, "ok"]);
}

/// To the server, a client that is frozen looks like one that never hears its replies.
#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_lost_reply_is_transient_and_leaves_no_lock() {
    let bed = bed();
    let (other, relay) = (bed.open().await, Relay::to(port_of(&bed)).await);
    let url = bed.url.replace(
        &format!(":{}/", port_of(&bed)),
        &format!(":{}/", relay.port),
    );
    let db = Store::open(&format!("{url}&timeout=5")).await.unwrap().0;
    // This prepares the statement, which takes a reply of its own.
    open(1).written(&db).await;

    relay.mute.store(true, SeqCst);
    let (lost, ()) = tokio::join!(at(1, 1).with_claim("k", 0).verdict(&db), async {
        Admin::at(&bed.url)
            .await
            .wait_until("count(*) = 2 FROM events")
            .await;
        at(1, 2).written(&other).await;
        other.hold(None, "operator-1".into()).await.unwrap();
    });
    assert_eq!(lost, "transient: PostgreSQL did not answer within 5s");
    relay.mute.store(false, SeqCst);
    assert_eq!(
        db.read(id(1), 1, None).await.unwrap().unwrap().events[0].append,
        Some(at(1, 1).id)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn leases_are_renewed_while_slow_lists_have_every_connection() {
    let bed = bed();
    let url = format!("{}&pool_size=1&timeout=600", bed.url);
    let db = Store::open(&url).await.unwrap().0;
    open(1).with_lease(Lease::Take(1, HOUR)).written(&db).await;
    let admin = Admin::at(&bed.url).await;
    admin.run("BEGIN; LOCK TABLE requests").await;
    let lister = db.clone();
    let list = tokio::spawn(async move { lister.requests(RequestQuery::new()).await });
    admin.wait_for_waiter().await;

    let lost = db.renew(vec![(id(1), 1)], HOUR).await.unwrap();
    assert!(lost.is_empty() && !list.is_finished());
    admin.run("COMMIT").await;
    list.await.unwrap().unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_copy_frees_the_statement_names_that_a_poolers_other_clients_left() {
    use crate::store::end::End;
    use crate::store::postgres::PostgresEnd;
    use crate::store::sql::Statement;

    let bed = bed();
    bed.open().await;
    let end = PostgresEnd::connect(&bed.url).await.unwrap();
    for name in ["s7", "another_programs"] {
        let prepare = Statement::plain(format!("PREPARE {name} AS SELECT 1"));
        end.run(prepare).await.unwrap();
    }
    end.begin().await.unwrap();
    let names = Statement::plain("SELECT name FROM pg_prepared_statements");
    let mut rows = end.run(names).await.unwrap();
    let names: Vec<_> = rows.iter_mut().map(|row| row.text().unwrap()).collect();
    assert_eq!(names, ["another_programs"]);
}
