//! What a plain step may record.

use crate::json::{self, MAX_BYTES};
use crate::trace::{Body, Handoff, ModelOutput, Summary, ToolOutput};

const MAX_CALLS: usize = 256;

/// The events of a plain step, recorded all or none.
///
/// It converts from `()`, from text (a [`ModelOutput`]), from a `ModelOutput`, [`ToolOutput`],
/// [`Summary`] or [`Handoff`], and from an `Option` or a `Vec` of these. Nothing converts to an intent, a result or an
/// answer, so a step cannot forge one.
#[derive(Clone, Debug, Default)]
pub struct Outputs(pub(crate) Vec<Body>);

impl Outputs {
    /// Adds more events.
    #[must_use]
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }
}

macro_rules! outputs_from {
    ($($type:ty: $convert:expr,)*) => {
        $(impl From<$type> for Outputs {
            fn from(value: $type) -> Self {
                Self(vec![$convert(value)])
            }
        })*
    };
}

outputs_from! {
    &str: |text| Body::ModelOutput(ModelOutput::text(text)),
    String: |text| Body::ModelOutput(ModelOutput::text(text)),
    ModelOutput: Body::ModelOutput,
    ToolOutput: Body::ToolOutput,
    Summary: Body::Summary,
    Handoff: Body::Handoff,
}

impl From<()> for Outputs {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl<T: Into<Outputs>> From<Option<T>> for Outputs {
    fn from(output: Option<T>) -> Self {
        output.map(Into::into).unwrap_or_default()
    }
}

impl<T: Into<Outputs>> From<Vec<T>> for Outputs {
    fn from(outputs: Vec<T>) -> Self {
        outputs.into_iter().fold(Self::default(), Self::and)
    }
}

/// Refuses an output that is too big, or would not read back as it is.
pub(crate) fn check_storable(body: &Body) -> Result<(), String> {
    let (text_bytes, values) = match body {
        Body::ModelOutput(output) if output.calls.len() > MAX_CALLS => {
            return Err(format!("the output has more than {MAX_CALLS} tool calls"));
        }
        Body::ModelOutput(output) => {
            let values = output
                .calls
                .iter()
                .map(|call| &call.args)
                .chain(output.native.iter().map(|native| &native.items));
            (output.text.len(), values.chain([&output.data]).collect())
        }
        Body::ToolOutput(output) => {
            let sources = output
                .sources
                .iter()
                .flat_map(|source| [&source.title, &source.text].into_iter().chain(&source.url));
            (
                sources
                    .chain([&output.text])
                    .chain(&output.error)
                    .map(String::len)
                    .sum(),
                vec![&output.data],
            )
        }
        Body::Summary(summary) => (summary.text.len(), Vec::new()),
        _ => (0, Vec::new()),
    };
    if text_bytes > MAX_BYTES {
        return Err(format!(
            "the output's text is larger than {} MiB",
            MAX_BYTES >> 20
        ));
    }
    values
        .into_iter()
        .try_for_each(json::check)
        .map_err(|error| format!("the output cannot be stored: {error}"))
}
