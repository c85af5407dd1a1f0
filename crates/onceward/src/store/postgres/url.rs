//! From a store's URL to its settings. An option that asks for safety is honoured or refused, and
//! never ignored.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

use super::options::{Environment, Options, invalid};
use super::tls::Tls;
use super::{errors, passfile};
use crate::store::backend::Result;

const MAX_SECONDS: u16 = 3600;

pub(in crate::store) struct Settings {
    /// One for each host, so that each gets its own time to answer.
    pub(in crate::store) hosts: Vec<Config>,
    pub(super) schema: String,
    pub(super) pool_size: usize,
    pub(super) connect_timeout: Duration,
    pub(super) timeout: Duration,
    pub(super) tls: Tls,
    pub(in crate::store) warnings: Vec<String>,
}

pub(super) fn process_variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

pub(in crate::store) fn parse(url: &str, environment: Environment) -> Result<Settings> {
    let mut options = Options::read(url, environment)?;
    let schema = schema(&mut options)?;
    let tls = Tls::read(&mut options)?;
    let pool_size = options.take_number("pool_size", 1..=1000)?.unwrap_or(8);
    let timeout = options.take_number("timeout", 1..=MAX_SECONDS)?;
    let connect_timeout = match options.take_number("connect_timeout", 0..=MAX_SECONDS)? {
        // To libpq, 0 means no limit.
        Some(0) => MAX_SECONDS,
        seconds => seconds.unwrap_or(5),
    };
    refuse_the_unsupported(&mut options)?;
    let hosts = hosts(&mut options, tls.mode, environment)?;
    Ok(Settings {
        warnings: warnings(&options, &hosts),
        hosts,
        schema,
        pool_size: pool_size.into(),
        connect_timeout: Duration::from_secs(connect_timeout.into()),
        timeout: Duration::from_secs(timeout.unwrap_or(20).into()),
        tls,
    })
}

fn schema(options: &mut Options) -> Result<String> {
    let schema = options.take("schema")?.unwrap_or_else(|| "onceward".into());
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !schema.bytes().all(is_plain) || !(1..=63).contains(&schema.len()) {
        return Err(options.fault("schema", "is 1 to 63 ASCII letters, digits, `_` and `-`"));
    }
    Ok(schema)
}

fn refuse_the_unsupported(options: &mut Options) -> Result<()> {
    let mut allow_only = |name, allowed: &[&str], why| match options.take(name)? {
        Some(value) if !allowed.contains(&value.as_str()) => Err(options.fault(name, why)),
        _ => Ok(()),
    };
    allow_only(
        "target_session_attrs",
        &["any", "read-write", "primary"],
        "is read-write, since the store works on the primary alone",
    )?;
    allow_only(
        "gssencmode",
        &["disable", "prefer"],
        "is disable or prefer, since GSSAPI is not supported: use sslmode=verify-full",
    )?;
    allow_only(
        "require_auth",
        &[""],
        "is not supported: remove it. channel_binding=require insists on SCRAM",
    )?;
    allow_only(
        "requirepeer",
        &[""],
        "is not supported: remove it, and guard the socket's folder",
    )
}

fn hosts(options: &mut Options, mode: SslMode, environment: Environment) -> Result<Vec<Config>> {
    let addresses = options.take_list("hostaddr")?;
    let mut names = options.take_list("host")?;
    if names.is_empty() {
        names.clone_from(&addresses);
    }
    if names.is_empty() || names.iter().any(String::is_empty) {
        return Err(invalid("it names no host, and neither does PGHOST"));
    }
    let ports = options.take_list("port")?;
    for (name, list) in [("port", &ports), ("hostaddr", &addresses)] {
        if list.len() > 1 && list.len() != names.len() {
            return Err(options.fault(name, "has one value, or one for each host"));
        }
    }
    let password = options.take_bytes("password");
    let password_file = options.take_file("passfile", ".pgpass")?;
    let mut shared: Config = options.rest_as_url().parse().map_err(|error| {
        let cause = errors::describe(&error);
        invalid(format_args!("{cause}, in it or in a PG* variable"))
    })?;
    if shared.get_application_name().is_none() {
        shared.application_name("onceward");
    }
    shared.target_session_attrs(TargetSessionAttrs::ReadWrite);
    let user = shared.get_user().map(str::to_owned);
    let user = user.or_else(|| environment("USER")).unwrap_or_default();
    let database = shared.get_dbname().unwrap_or(&user);

    let mut hosts = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let mut config = shared.clone();
        let port = item(&ports, index).unwrap_or("5432");
        let bad_port = |_| options.fault("port", "is a number up to 65535");
        config.host(name).port(port.parse().map_err(bad_port)?);
        if let Some(address) = item(&addresses, index) {
            let bad_address = |_| options.fault("hostaddr", "is an IP address");
            config.hostaddr(address.parse().map_err(bad_address)?);
        }
        // A socket has no TLS. As in libpq, a mode that is set for all connections does not apply to it.
        let is_socket = name.starts_with('/') && addresses.is_empty();
        if is_socket && options.source("sslmode").is_some() {
            config.ssl_mode(SslMode::Disable);
        } else {
            config.ssl_mode(mode);
        }
        if let Some(password) = &password {
            config.password(password);
        } else if let Some(file) = &password_file {
            let mut found = passfile::password(file, [name, port, database, &user]);
            if is_socket && found.is_none() {
                found = passfile::password(file, ["localhost", port, database, &user]);
            }
            if let Some(password) = found {
                config.password(password);
            }
        }
        hosts.push(config);
    }
    Ok(hosts)
}

/// A host's item of a list that has one for each host, or one for all.
fn item(list: &[String], index: usize) -> Option<&str> {
    let item = list.get(index).or(list.first())?;
    Some(item.as_str()).filter(|item| !item.is_empty())
}

/// A URL that names a host looks complete. But with other variables it would lead to another database,
/// which knows none of the keys.
fn warnings(options: &Options, hosts: &[Config]) -> Vec<String> {
    if options.source("host").is_some() {
        return Vec::new();
    }
    let mut choosers = vec!["hostaddr", "port", "dbname"];
    if hosts.iter().any(|host| host.get_dbname().is_none()) {
        choosers.push("user");
    }
    let mut warnings = Vec::new();
    for name in choosers {
        if let Some(source) = options.source(name) {
            warnings.push(format!(
                "the store's {name} comes from {source}, so a process without that uses another \
                 database and can repeat an action: put it in the URL"
            ));
        }
    }
    warnings
}
