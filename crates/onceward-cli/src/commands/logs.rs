//! Logs on stderr, and spans by OTLP.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[cfg(feature = "otlp")]
use super::otlp;
use crate::{Error, Result};

/// These log whole URLs, headers or messages, which may hold secrets.
const SILENCED: [&str; 6] = [
    "rmcp",
    "reqwest",
    "hyper",
    "hyper_util",
    "h2",
    "tokio_postgres",
];
/// While nobody reads standard error, lines past these are dropped, so that no call waits for a log.
const WAITING_LINES: usize = 16_384;
const OTLP_ENDPOINTS: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Json,
    Text,
}

/// Dropping it writes the last lines and sends the last spans.
pub(crate) struct Logs {
    _writer: WorkerGuard,
    #[cfg(feature = "otlp")]
    _exporter: Option<otlp::Exporter>,
}

/// A program that has set up `tracing` itself keeps its own settings.
pub(crate) fn start(format: Format) -> Result<Logs> {
    start_with_levels(format, "info")
}

/// `ONCEWARD_LOG` replaces these levels.
pub(crate) fn start_with_levels(format: Format, default_levels: &str) -> Result<Logs> {
    let levels = std::env::var("ONCEWARD_LOG")
        .ok()
        .filter(|levels| !levels.is_empty());
    let levels: Targets = levels
        .as_deref()
        .unwrap_or(default_levels)
        .parse()
        .map_err(|fault| {
            Error::usage(format!(
                "ONCEWARD_LOG: {fault}. Write a level, or such as `warn,onceward=debug`"
            ))
        })?;
    let silence =
        |levels: Targets| levels.with_targets(SILENCED.map(|target| (target, LevelFilter::OFF)));
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(WAITING_LINES)
        .finish(stderr());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer);
    let lines = match format {
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
        Format::Text => lines
            .with_ansi(stderr().is_terminal())
            .with_target(false)
            .boxed(),
    };
    let registry = tracing_subscriber::registry().with(lines.with_filter(silence(levels)));
    let endpoint = OTLP_ENDPOINTS
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()));
    #[cfg(feature = "otlp")]
    {
        let exporter = endpoint.as_deref().map(otlp::Exporter::start).transpose()?;
        let spans = silence(Targets::new().with_default(LevelFilter::INFO));
        let _ = registry
            .with(
                exporter
                    .as_ref()
                    .map(|exporter| exporter.layer().with_filter(spans)),
            )
            .try_init();
        Ok(Logs {
            _writer: guard,
            _exporter: exporter,
        })
    }
    #[cfg(not(feature = "otlp"))]
    {
        let _ = registry.try_init();
        if endpoint.is_some() {
            tracing::warn!("no spans are exported: this build lacks the `otlp` feature");
        }
        Ok(Logs { _writer: guard })
    }
}
