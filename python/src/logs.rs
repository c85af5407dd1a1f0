//! The runtime's logs, handed to Python's `logging` in order.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::queue;

/// Lines beyond these are dropped while Python takes none.
const MAX_WAITING_LINES: usize = 10_000;

/// Each with its level in `logging`.
static LINES: Mutex<Vec<(u8, String)>> = Mutex::new(Vec::new());

struct ToPython {
    flush: Arc<Py<PyAny>>,
}

impl<S: Subscriber> Layer<S> for ToPython {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let mut line = Line::default();
        event.record(&mut line);
        let mut lines = LINES.lock();
        if lines.is_empty() {
            queue::push(self.flush.clone(), ());
        }
        if lines.len() < MAX_WAITING_LINES {
            lines.push((level, line.message + &line.fields));
        }
    }
}

#[derive(Default)]
struct Line {
    message: String,
    fields: String,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}

/// Has `flush` called whenever there are lines to take.
#[pyfunction]
fn forward_logs(flush: Py<PyAny>, with_debug: bool) {
    let finest = if with_debug {
        Level::DEBUG
    } else {
        Level::INFO
    };
    // Other crates log whole URLs and headers, which may hold secrets.
    let is_wanted = move |about: &Metadata<'_>| {
        about.is_event() && *about.level() <= finest && about.target().starts_with("onceward")
    };
    let layer = ToPython {
        flush: Arc::new(flush),
    };
    let registry = tracing_subscriber::registry().with(layer.with_filter(filter_fn(is_wanted)));
    // The `onceward` command has set up its own.
    let _ = registry.try_init();
}

#[pyfunction]
fn take_logs() -> Vec<(u8, String)> {
    std::mem::take(&mut *LINES.lock())
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(forward_logs, module)?)?;
    module.add_function(wrap_pyfunction!(take_logs, module)?)
}
