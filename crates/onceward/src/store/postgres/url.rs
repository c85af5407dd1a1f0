//! The store's URL. No error repeats any part of it that could be a password.

use std::ops::RangeInclusive;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

use super::pool;
use super::tls::Trust;
use crate::store::StoreError;
use crate::store::backend::Result;

pub(super) struct Settings {
    /// One for each host, so that each gets its own time to answer.
    pub(super) hosts: Vec<Config>,
    pub(super) schema: String,
    pub(super) pool_size: usize,
    pub(super) connect_timeout: Duration,
    pub(super) timeout: Duration,
    pub(super) trust: Trust,
}

fn invalid(why: impl std::fmt::Display) -> StoreError {
    StoreError::permanent(format_args!("the PostgreSQL URL is not valid: {why}"))
}

/// The `name=value` pairs of the query. Those that are not taken out go to the driver.
struct Options<'a>(Vec<&'a str>);

impl Options<'_> {
    fn take(&mut self, name: &str) -> Result<Option<String>> {
        let prefix = format!("{name}=");
        let Some(pair) = self
            .0
            .extract_if(.., |pair| pair.starts_with(&prefix))
            .last()
        else {
            return Ok(None);
        };
        let value = percent_decode_str(&pair[prefix.len()..]).decode_utf8();
        Ok(Some(
            value
                .map_err(|_| invalid(format_args!("{name} is not UTF-8")))?
                .into_owned(),
        ))
    }

    fn number(&mut self, name: &str, range: RangeInclusive<u16>, default: u16) -> Result<u16> {
        let Some(text) = self.take(name)? else {
            return Ok(default);
        };
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            invalid(format_args!(
                "{name} is a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    fn schema(&mut self) -> Result<String> {
        let schema = self.take("schema")?.unwrap_or_else(|| "onceward".into());
        let plain = schema
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !plain || !(1..=63).contains(&schema.len()) {
            return Err(invalid(
                "schema is 1 to 63 ASCII letters, digits, `_` and `-`",
            ));
        }
        Ok(schema)
    }

    /// The modes mean what they mean to libpq.
    fn tls(&mut self) -> Result<(SslMode, Trust)> {
        let (mode, roots) = (self.take("sslmode")?, self.take("sslrootcert")?);
        let system = roots.as_deref() == Some("system");
        let file = roots.filter(|_| !system);
        Ok(
            match mode
                .as_deref()
                .unwrap_or(if system { "verify-full" } else { "prefer" })
            {
                "verify-full" => (SslMode::Require, Trust::Host(file)),
                _ if system => return Err(invalid("sslrootcert=system needs sslmode=verify-full")),
                "verify-ca" if file.is_none() => {
                    return Err(invalid("sslmode=verify-ca needs sslrootcert=FILE"));
                }
                "verify-ca" | "require" => {
                    (SslMode::Require, file.map_or(Trust::Anyone, Trust::Issuer))
                }
                "prefer" => (SslMode::Prefer, file.map_or(Trust::Anyone, Trust::Issuer)),
                "disable" => (SslMode::Disable, Trust::Anyone),
                _ => {
                    return Err(invalid(
                        "sslmode is disable, prefer, require, verify-ca or verify-full",
                    ));
                }
            },
        )
    }
}

pub(super) fn parse(url: &str) -> Result<Settings> {
    let (_, rest) = url
        .split_once("://")
        .ok_or_else(|| invalid("it starts with postgres://"))?;
    let (login, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
    if rest.contains('@') || login.contains('?') {
        return Err(invalid(
            "write `@` as %40 and `?` as %3F in a user name, password or option",
        ));
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
    let mut options = Options(query.split('&').filter(|pair| !pair.is_empty()).collect());

    let schema = options.schema()?;
    let (ssl_mode, trust) = options.tls()?;
    let pool_size = options.number("pool_size", 1..=1000, 8)?.into();
    let connect_timeout =
        Duration::from_secs(options.number("connect_timeout", 1..=3600, 5)?.into());
    let timeout = Duration::from_secs(options.number("timeout", 1..=3600, 20)?.into());
    if !matches!(
        options.take("target_session_attrs")?.as_deref(),
        None | Some("any" | "read-write" | "primary")
    ) {
        return Err(invalid(
            "the store works on the primary alone, so target_session_attrs is read-write",
        ));
    }
    let config = |host| {
        let url = format!(
            "postgres://{login}{host}/{database}?{}",
            options.0.join("&")
        );
        let mut config: Config = url
            .parse()
            .map_err(|error| invalid(pool::describe(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(invalid("it names no host"));
        }
        if config.get_application_name().is_none() {
            config.application_name("onceward");
        }
        config
            .ssl_mode(ssl_mode)
            .target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(config)
    };
    let hosts = hosts.split(',').map(config).collect::<Result<_>>()?;
    Ok(Settings {
        hosts,
        schema,
        pool_size,
        connect_timeout,
        timeout,
        trust,
    })
}
