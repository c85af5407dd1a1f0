//! The PostgreSQL store against TLS, crashes and standbys.

use std::sync::atomic::Ordering::SeqCst;

use super::cluster::Cluster;
use super::postgres::{Admin, Relay};
use super::variables::connect;
use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL's programs and openssl: run scripts/test"]
async fn each_sslmode_checks_what_it_promises() {
    let mut server = Cluster::new();
    let request = "openssl req -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    for name in ["root", "stranger"] {
        server.run(&format!(
            "{request} -x509 -subj /CN={name} -keyout {name}.key -out {name}.pem"
        ));
    }
    std::fs::write(server.file("names"), "subjectAltName=DNS:localhost").unwrap();
    server.run(&format!(
        "{request} -subj /CN=localhost -keyout data/server.key -out server.csr"
    ));
    server.run("openssl x509 -req -in server.csr -CA root.pem -CAkey root.key -set_serial 1 -extfile names -out data/server.crt");
    server.run("chmod 600 data/server.key");
    server.start(&[]);
    assert_refused(&server.url("sslmode=require"), "does not support TLS").await;
    server.crash();
    std::fs::write(
        server.file("data/pg_hba.conf"),
        "hostssl all all 127.0.0.1/32 trust",
    )
    .unwrap();
    server.start(&["ssl=on"]);

    let by_address = |mode, root| {
        server.url(&format!(
            "sslmode={mode}&sslrootcert={}",
            server.file(root).display()
        ))
    };
    let by_name = |mode, root| {
        by_address(mode, root).replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1"
    };
    let accepted = [
        server.url(""),
        server.url("sslmode=require"),
        by_address("verify-ca", "root.pem"),
        by_name("verify-full", "root.pem"),
    ];
    for (thread, url) in (0..).zip(accepted) {
        open(thread)
            .written(&Store::open(&url).await.unwrap().0)
            .await;
    }
    assert_refused(&server.url("sslmode=disable"), "no encryption").await;
    assert_refused(&by_address("verify-full", "root.pem"), "not valid for name").await;
    for mode in ["require", "verify-ca", "verify-full"] {
        assert_refused(&by_name(mode, "stranger.pem"), "UnknownIssuer").await;
    }
    assert_refused(&server.url("sslmode=verify-full"), "certificate").await;

    let [root, stranger] = ["root.pem", "stranger.pem"].map(|name| server.file(name));
    let [root, stranger] = [&root, &stranger].map(|file| file.to_str().unwrap());
    let url = server
        .url("hostaddr=127.0.0.1")
        .replacen("127.0.0.1", "localhost", 1);
    let verify = ("PGSSLMODE", "verify-full");
    assert_eq!(
        connect(&url, &[verify, ("PGSSLROOTCERT", root)]).await,
        "ok"
    );
    let untrusted = connect(&url, &[verify, ("PGSSLROOTCERT", stranger)]).await;
    assert!(untrusted.contains("UnknownIssuer"), "{untrusted}");
    assert!(connect(&url, &[verify]).await.contains("certificate"));
    let unbound = connect(&url, &[("PGCHANNELBINDING", "require")]).await;
    assert!(unbound.contains("channel binding"), "{unbound}");

    // A server that speaks only TLS 1.2, and wants a client's certificate.
    server.crash();
    let rule = "hostssl all all 127.0.0.1/32 trust clientcert=verify-ca";
    std::fs::write(server.file("data/pg_hba.conf"), rule).unwrap();
    let issuers = format!("ssl_ca_file={root}");
    server.start(&["ssl=on", "ssl_max_protocol_version=TLSv1.2", &issuers]);
    let url = server.url("");
    let [chain, key] = ["data/server.crt", "data/server.key"].map(|name| server.file(name));
    let chain = ("PGSSLCERT", chain.to_str().unwrap());
    let key = ("PGSSLKEY", key.to_str().unwrap());
    assert!(connect(&url, &[]).await.contains("client certificate"));
    assert_eq!(connect(&url, &[chain, key]).await, "ok");
    let too_old = connect(&url, &[chain, key, ("PGSSLMINPROTOCOLVERSION", "TLSv1.3")]).await;
    assert!(too_old.contains("handshake"), "{too_old}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs: run scripts/test"]
async fn a_store_follows_the_primary_and_loses_nothing() {
    let mut primary = Cluster::new();
    primary.start(&["synchronous_commit=off"]);
    let mut standby = Cluster::standby_of(&primary);
    standby.start(&["fsync=off"]);
    let admin = Admin::at(&primary.url("")).await;
    admin
        .wait_until("count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'")
        .await;

    let silent = Relay::to(primary.port).await;
    silent.mute.store(true, SeqCst);
    let hosts = [standby.port, silent.port, primary.port]
        .map(|port| format!("127.0.0.1:{port}"))
        .join(",");
    let url = format!(
        "postgres://onceward@{hosts}/postgres?target_session_attrs=read-write&connect_timeout=3"
    );
    let db = Store::open(&url).await.unwrap().0;
    assert!(
        matches!(&db.warnings().await.unwrap()[..], [warning] if warning.contains("not synchronous"))
    );
    admin
        .run("ALTER SYSTEM SET synchronous_standby_names = '*'")
        .await;
    admin.run("SELECT pg_reload_conf()").await;
    admin
        .wait_until("count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'")
        .await;
    assert_eq!(db.warnings().await.unwrap(), [""; 0]);
    assert_eq!(at_once(&db, (0..50).map(open)).await, ["ok"; 50]);

    primary.crash();
    assert!(at(0, 1).verdict(&db).await.starts_with("transient"));
    assert!(db.read(id(0), 0, None).await.unwrap_err().is_transient());
    // What stops a read that a pooler has passed to a standby.
    let standby_admin = Admin::at(&standby.url("")).await;
    standby_admin
        .wait_until(&format!("to_regproc('begin_read_v{FORMAT}') IS NOT NULL"))
        .await;
    standby_admin.run(&format!("DO $$ BEGIN PERFORM begin_read_v{FORMAT}(); RAISE 'it passed'; EXCEPTION WHEN read_only_sql_transaction THEN END $$")).await;

    standby.run("pg_ctl promote -D data");
    assert_eq!(
        at_once(&db, (0..50).map(|thread| at(thread, 1))).await,
        ["ok"; 50]
    );
    assert!(
        matches!(&db.warnings().await.unwrap()[..], [warning] if warning.contains("fsync off"))
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs and openssl: run scripts/test"]
async fn a_self_signed_certificate_is_its_own_root() {
    let mut server = Cluster::new();
    let request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost";
    server.run(&format!(
        "{request} -keyout data/server.key -out data/server.crt"
    ));
    server.run(&format!("{request} -keyout twin.key -out twin.pem"));
    server.run("chmod 600 data/server.key");
    server.start(&["ssl=on"]);
    let url = |host, mode, root| {
        let root = server.file(root);
        let url = server.url(&format!("sslmode={mode}&sslrootcert={}", root.display()));
        url.replace("127.0.0.1", host) + "&hostaddr=127.0.0.1"
    };
    for (host, mode) in [("localhost", "verify-full"), ("127.0.0.1", "verify-ca")] {
        assert_eq!(
            connect(&url(host, mode, "data/server.crt"), &[]).await,
            "ok"
        );
        assert_refused(&url(host, mode, "twin.pem"), "certificate").await;
    }
    assert_refused(
        &url("127.0.0.1", "verify-full", "data/server.crt"),
        "not valid for name",
    )
    .await;
    let of_a_host =
        "ssl=true&pgbouncer=true&client_encoding=utf8&gssencmode=disable&connect_timeout=0";
    assert_eq!(connect(&server.url(of_a_host), &[]).await, "ok");
    let strict = [("PGSSLMODE", "verify-full")];
    assert!(
        connect(&server.url("ssl=true"), &strict)
            .await
            .contains("certificate")
    );
}
