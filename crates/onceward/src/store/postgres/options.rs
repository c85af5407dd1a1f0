//! Connection options, from where libpq takes them: the URL, then the service file, then the `PG*`
//! variables. No error repeats a value, since any could be part of a password.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::store::StoreError;
use crate::store::backend::Result;

/// Reads a variable. An empty one counts as not set.
pub(in crate::store) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each option with the variable that stands in for it.
const VARIABLES: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// Options of libpq and of other drivers that change nothing here, and ask for no safety. The connection's
/// encoding is always UTF-8, and every statement works through a pooler.
const WITHOUT_EFFECT: &[&str] = &[
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "pgbouncer",
    "pool_mode",
    "pool_timeout",
    "prepareThreshold",
    "sslcompression",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
];

/// Other drivers' names for options, each with the name that it has here.
const SYNONYMS: &[(&str, &str)] = &[
    ("connection_limit", "pool_size"),
    ("fallback_application_name", "application_name"),
    ("keepalives_count", "keepalives_retries"),
    ("pool_max_conns", "pool_size"),
];

pub(super) fn invalid(why: impl Display) -> StoreError {
    StoreError::permanent(format_args!("the PostgreSQL URL is not valid: {why}"))
}

/// The options that have not been taken yet.
#[derive(Default)]
pub(super) struct Options {
    values: BTreeMap<String, Vec<u8>>,
    /// The source of each option that the URL did not give.
    sources: BTreeMap<String, String>,
    home: Option<PathBuf>,
}

impl Options {
    pub(super) fn read(url: &str, environment: Environment) -> Result<Self> {
        let mut options = Self {
            home: environment("HOME").map(PathBuf::from),
            ..Self::default()
        };
        options.read_url(url)?;
        if let Some(service) = options.take("service")?.or(environment("PGSERVICE")) {
            options.read_service(&service, environment)?;
        }
        for (name, variable) in VARIABLES {
            if let Some(value) = environment(variable) {
                options.fill(name, &value, variable);
            }
        }
        if environment("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            options.fill("sslmode", "require", "PGREQUIRESSL");
        }
        // Last, so that `ssl=true` does not take the place of a stricter PGSSLMODE.
        options.translate()?;
        Ok(options)
    }

    /// Hosts hand out URLs that are written for other drivers.
    fn translate(&mut self) -> Result<()> {
        for name in WITHOUT_EFFECT {
            self.values.remove(*name);
        }
        for (theirs, ours) in SYNONYMS {
            if let Some(value) = self.values.remove(*theirs) {
                self.values.entry((*ours).to_owned()).or_insert(value);
            }
        }
        for name in ["sslaccept", "ssl", "requiressl"] {
            let Some(value) = self.take(name)? else {
                continue;
            };
            let mode = match value.to_lowercase().as_str() {
                "strict" | "verify-full" => "verify-full",
                "true" | "1" | "require" => "require",
                // These ask for no safety, so `sslmode` decides.
                "false" | "0" | "disable" | "prefer" | "accept_invalid_certs" => continue,
                _ => return Err(self.fault(name, "has an unknown value: use sslmode instead")),
            };
            self.insist_on(name, mode)?;
        }
        Ok(())
    }

    /// Raises `sslmode` to `mode`, which the option `name` asks for.
    fn insist_on(&mut self, name: &str, mode: &str) -> Result<()> {
        match self.values.get("sslmode").map(Vec::as_slice) {
            Some(b"disable") => return Err(self.fault(name, "contradicts sslmode=disable")),
            None | Some(b"allow" | b"prefer") => self.set("sslmode", mode),
            Some(b"require" | b"verify-ca") if mode == "verify-full" => self.set("sslmode", mode),
            Some(_) => {}
        }
        Ok(())
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        let Some((_, rest)) = url.split_once("://") else {
            return Err(invalid("it starts with postgres://"));
        };
        let (login, rest) = rest.split_once('@').unwrap_or(("", rest));
        if rest.contains('@') || login.contains('?') {
            return Err(invalid(
                "write `@` as %40 and `?` as %3F in a user name, password or option",
            ));
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));

        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for address in addresses.split(',').filter(|address| !address.is_empty()) {
            let (host, port) = split_address(address)?;
            hosts.push(host);
            ports.push(port);
        }
        let parts = [
            ("user", user),
            ("password", password),
            ("dbname", database),
            ("port", &ports.join(",")),
        ];
        for (name, value) in parts {
            if !value.is_empty() {
                self.set(name, value);
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((name, value)) = pair.split_once('=') else {
                return Err(invalid("an option is written name=value"));
            };
            match &*percent_decode_str(name).decode_utf8_lossy() {
                "host" => hosts.push(value),
                name => self.set(name, value),
            }
        }
        if !hosts.is_empty() {
            self.set("host", &hosts.join(","));
        }
        Ok(())
    }

    fn set(&mut self, name: &str, encoded: &str) {
        let value = percent_decode_str(encoded).collect();
        self.values.insert(name.to_owned(), value);
    }

    /// Sets an option unless a source that comes first has.
    fn fill(&mut self, name: &str, value: &str, source: &str) {
        if !self.values.contains_key(name) {
            self.values.insert(name.to_owned(), value.into());
            self.sources.insert(name.to_owned(), source.to_owned());
        }
    }

    fn read_service(&mut self, service: &str, environment: Environment) -> Result<()> {
        let own = environment("PGSERVICEFILE").map(PathBuf::from);
        let own = own.or_else(|| self.file_at_home(".pg_service.conf"));
        let shared = environment("PGSYSCONFDIR").map(PathBuf::from);
        let shared = shared.map(|folder| folder.join("pg_service.conf"));
        let heading = format!("[{service}]");
        for file in own.into_iter().chain(shared) {
            let source = file.display().to_string();
            let text = std::fs::read_to_string(&file)
                .map_err(|error| invalid(format_args!("cannot read {source}: {error}")))?;
            let mut lines = text.lines().map(str::trim);
            if !lines.any(|line| line == heading) {
                continue;
            }
            for line in lines.take_while(|line| !line.starts_with('[')) {
                if line.is_empty() || line.starts_with('#') {
                    continue;
                }
                let Some((name, value)) = line.split_once('=') else {
                    return Err(invalid(format_args!(
                        "a line of {source} is not name=value"
                    )));
                };
                self.fill(name, value, &source);
            }
            return Ok(());
        }
        Err(invalid(
            "no service file has the section that `service` or PGSERVICE names",
        ))
    }

    /// One of libpq's default files, if it is there.
    pub(super) fn file_at_home(&self, name: &str) -> Option<PathBuf> {
        let file = self.home.as_ref()?.join(name);
        file.exists().then_some(file)
    }

    /// The variable or file that gave an option, if the URL did not.
    pub(super) fn source(&self, name: &str) -> Option<&str> {
        self.sources.get(name).map(String::as_str)
    }

    /// The error for an option, with its source.
    pub(super) fn fault(&self, name: &str, why: impl Display) -> StoreError {
        match self.source(name) {
            Some(source) => StoreError::permanent(format_args!(
                "the PostgreSQL setting from {source} cannot be used: {name} {why}"
            )),
            None => invalid(format_args!("{name} {why}")),
        }
    }

    pub(super) fn take_bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        self.values.remove(name)
    }

    pub(super) fn take(&mut self, name: &str) -> Result<Option<String>> {
        let text = self.take_bytes(name).map(String::from_utf8).transpose();
        text.map_err(|_| self.fault(name, "is not UTF-8"))
    }

    pub(super) fn take_list(&mut self, name: &str) -> Result<Vec<String>> {
        Ok(match self.take(name)? {
            Some(list) => list.split(',').map(str::to_owned).collect(),
            None => Vec::new(),
        })
    }

    /// The file that an option names, or else libpq's default.
    pub(super) fn take_file(&mut self, name: &str, at_home: &str) -> Result<Option<PathBuf>> {
        let named = self.take(name)?.map(PathBuf::from);
        Ok(named.or_else(|| self.file_at_home(at_home)))
    }

    pub(super) fn take_number(
        &mut self,
        name: &str,
        range: RangeInclusive<u16>,
    ) -> Result<Option<u16>> {
        let Some(text) = self.take(name)? else {
            return Ok(None);
        };
        match text.parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => {
                let (least, most) = range.into_inner();
                let why = format!("is a whole number from {least} to {most}");
                Err(self.fault(name, why))
            }
        }
    }

    /// What is left, as a URL for the driver. It refuses any option that it does not know.
    pub(super) fn rest_as_url(&self) -> String {
        let mut pairs = Vec::new();
        for (name, value) in &self.values {
            let name = percent_encode(name.as_bytes(), NON_ALPHANUMERIC);
            let value = percent_encode(value, NON_ALPHANUMERIC);
            pairs.push(format!("{name}={value}"));
        }
        format!("postgres://?{}", pairs.join("&"))
    }
}

/// A host and its port, which may be empty.
fn split_address(address: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    let without_port = bracketed.strip_suffix(']').map(|host| (host, ""));
    without_port
        .or(bracketed.split_once("]:"))
        .ok_or_else(|| invalid("an IPv6 host is written [::1] or [::1]:5432"))
}
