//! libpq's variables and files.

use std::os::unix::fs::PermissionsExt;

use tokio_postgres::config::{ChannelBinding, Host, SslMode};

use super::*;
use crate::store::postgres::Postgres;
use crate::store::postgres::url::{self, Settings};

fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Settings, StoreError> {
    url::parse(url, &|wanted| {
        let (_, value) = variables.iter().find(|(name, _)| *name == wanted)?;
        Some((*value).to_owned())
    })
}

/// `ok`, or the error.
pub(super) async fn connect(url: &str, variables: &[(&str, &str)]) -> String {
    match Postgres::open_with(parse(url, variables).unwrap(), IfOlder::Migrate).await {
        Ok(_) => "ok".into(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn variables_fill_in_what_the_url_leaves_out() {
    let variables = [
        ("PGHOST", "db-1,db-2"),
        ("PGPORT", "6001,6002"),
        ("PGUSER", "ann"),
        ("PGPASSWORD", "a&b=%41"),
        ("PGDATABASE", "my shop"),
        ("PGOPTIONS", "-c jit=off"),
        ("PGCHANNELBINDING", "require"),
        ("PGREQUIRESSL", "1"),
    ];
    let settings = parse("postgres://", &variables).unwrap();
    let second = &settings.hosts[1];
    assert_eq!(second.get_hosts(), [Host::Tcp("db-2".into())]);
    assert_eq!(second.get_ports(), [6002]);
    assert_eq!(second.get_user(), Some("ann"));
    assert_eq!(second.get_password().unwrap(), b"a&b=%41");
    assert_eq!(second.get_dbname(), Some("my shop"));
    assert_eq!(second.get_options(), Some("-c jit=off"));
    assert_eq!(second.get_channel_binding(), ChannelBinding::Require);
    assert_eq!(second.get_ssl_mode(), SslMode::Require);
    assert_eq!(settings.warnings, [""; 0]);

    let url = "postgres://bob:p%40ss@[::1]:7000/books?sslmode=disable";
    let settings = parse(url, &variables).unwrap();
    let [only] = &settings.hosts[..] else {
        panic!("the URL has one host");
    };
    assert_eq!(only.get_hosts(), [Host::Tcp("::1".into())]);
    assert_eq!(only.get_ports(), [7000]);
    assert_eq!(only.get_password().unwrap(), b"p@ss");
    assert_eq!(only.get_dbname(), Some("books"));
    assert_eq!(only.get_ssl_mode(), SslMode::Disable);
    assert_eq!(settings.warnings, [""; 0]);

    let moved = parse("postgres://db-1/shop", &[("PGPORT", "6001")]).unwrap();
    assert!(moved.warnings[0].contains("PGPORT"));
}

#[test]
fn a_check_that_cannot_be_made_is_refused_by_name() {
    for (name, value) in [
        ("PGSSLMODE", "verify_full"),
        ("PGSSLMODE", "verify-ca"),
        ("PGSSLCRL", "revoked.crl"),
        ("PGSSLCRLDIR", "revoked"),
        ("PGSSLCERT", "client.pem"),
        ("PGSSLCERTMODE", "require"),
        ("PGSSLMINPROTOCOLVERSION", "TLSv1.4"),
        ("PGSSLMAXPROTOCOLVERSION", "TLSv1.1"),
        ("PGGSSENCMODE", "require"),
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGREQUIREPEER", "postgres"),
        ("PGTARGETSESSIONATTRS", "standby"),
        ("PGSERVICE", "missing"),
    ] {
        let variables = [(name, value), ("PGSSLMODE", "verify-full")];
        let Err(error) = parse("postgres://db-1/shop", &variables) else {
            panic!("{name}={value} was ignored");
        };
        assert!(error.to_string().contains(name), "{name}: {error}");
    }
}

#[test]
fn files_at_home_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str, mode| {
        let file = folder.path().join(name);
        std::fs::write(&file, text).unwrap();
        std::fs::set_permissions(file, PermissionsExt::from_mode(mode)).unwrap();
    };
    let services =
        "[other]\nport=1\n[shop]\n# Ours.\nhost=db-1\nuser=ann\nsslmode=require\n[last]\nport=2";
    write(".pg_service.conf", services, 0o644);
    let passwords = "db-2:*:*:*:wrong\ndb-1:5432:*:ann:a\\:b\n*:*:*:*:later";
    write(".pgpass", passwords, 0o600);
    let variables = [
        ("HOME", folder.path().to_str().unwrap()),
        ("PGSERVICE", "shop"),
        ("PGSSLMODE", "disable"),
    ];
    let host = || parse("postgres://", &variables).unwrap().hosts.remove(0);
    assert_eq!(host().get_ssl_mode(), SslMode::Require);
    assert_eq!(host().get_password().unwrap(), b"a:b");
    write(".pgpass", passwords, 0o644);
    assert_eq!(host().get_password(), None);

    std::fs::create_dir(folder.path().join(".postgresql")).unwrap();
    write(".postgresql/root.crt", "", 0o644);
    write(".postgresql/root.crl", "", 0o644);
    let error = parse("postgres://", &variables).err().unwrap();
    assert!(error.to_string().contains("root.crl"), "{error}");
}

#[test]
fn other_drivers_options_never_weaken_the_connection() {
    for (options, mode) in [
        ("ssl=true", Some(SslMode::Require)),
        ("ssl=true&sslmode=prefer", Some(SslMode::Require)),
        ("ssl=false&sslmode=require", Some(SslMode::Require)),
        ("sslmode=no-verify", Some(SslMode::Require)),
        (
            "sslmode=allow&connection_limit=1&supa=base-pooler.x",
            Some(SslMode::Prefer),
        ),
        ("ssl=true&sslmode=disable", None),
        ("ssl=perhaps", None),
    ] {
        let settings = parse(&format!("postgres://db/shop?{options}"), &[]).ok();
        assert_eq!(
            settings.map(|all| all.hosts[0].get_ssl_mode()),
            mode,
            "{options}"
        );
    }
}
