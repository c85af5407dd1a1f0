//! A model, whoever provides it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::ModelRequest;
use super::fallback::Fallback;
use crate::trace::ModelOutput;

const CUT_OFF: &str = "the reply was cut off before its end";

/// Something that answers model requests: a vendor's API, or a stand-in.
///
/// ```
/// use onceward::model::{Deltas, Model, ModelError, ModelRequest, Provider};
/// use onceward::trace::ModelOutput;
///
/// struct Echo;
///
/// impl Provider for Echo {
///     async fn generate(&self, request: &ModelRequest, _: &Deltas) -> Result<ModelOutput, ModelError> {
///         Ok(ModelOutput::text(request.last_user_text()))
///     }
/// }
///
/// let model = Model::new("echo", Echo);
/// ```
pub trait Provider: Send + Sync + 'static {
    /// Produces one reply. It may pass text to `deltas` as that arrives.
    fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> impl Future<Output = Result<ModelOutput, ModelError>> + Send;

    /// Checks, at little cost, that the provider can be reached and accepts its key.
    fn check(&self) -> impl Future<Output = Result<(), ModelError>> + Send {
        async { Ok(()) }
    }

    /// Checks that the provider takes requests like this one. The default is [`check`](Self::check).
    fn check_with(
        &self,
        request: &ModelRequest,
    ) -> impl Future<Output = Result<(), ModelError>> + Send {
        let _ = request;
        self.check()
    }
}

trait DynProvider: Send + Sync {
    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
        deltas: &'a Deltas,
    ) -> BoxFuture<'a, Result<ModelOutput, ModelError>>;
    fn check(&self) -> BoxFuture<'_, Result<(), ModelError>>;
    fn check_with<'a>(&'a self, request: &'a ModelRequest)
    -> BoxFuture<'a, Result<(), ModelError>>;
}

impl<P: Provider> DynProvider for P {
    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
        deltas: &'a Deltas,
    ) -> BoxFuture<'a, Result<ModelOutput, ModelError>> {
        Box::pin(Provider::generate(self, request, deltas))
    }

    fn check(&self) -> BoxFuture<'_, Result<(), ModelError>> {
        Box::pin(Provider::check(self))
    }

    fn check_with<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<(), ModelError>> {
        Box::pin(Provider::check_with(self, request))
    }
}

/// A named model. Cloning is cheap.
///
/// ```no_run
/// use onceward::Model;
///
/// let model = Model::from_env("openai:gpt-4o-mini")?.fallback(Model::from_env("anthropic:claude-haiku-4-5")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Model {
    name: Arc<str>,
    /// The name that it had before an alias: the vendor's.
    pub(crate) id: Arc<str>,
    /// Who serves it, for spans.
    pub(crate) provider_name: &'static str,
    has_fallback: bool,
    provider: Arc<dyn DynProvider>,
}

impl Model {
    /// A model that this provider serves.
    pub fn new(name: &str, provider: impl Provider) -> Self {
        Self {
            name: name.into(),
            id: name.into(),
            provider_name: "custom",
            has_fallback: false,
            provider: Arc::new(provider),
        }
    }

    /// Gives it another name for inputs to choose it by. Its outputs still record the first name.
    #[must_use]
    pub fn alias(self, alias: &str) -> Self {
        Self {
            name: alias.into(),
            ..self
        }
    }

    /// Lets `other` answer whenever this model ends with a transient error, or its account is out of
    /// credit. The name stays.
    #[must_use]
    pub fn fallback(self, other: impl Into<Model>) -> Self {
        Self {
            provider: Arc::new(Fallback {
                first: self.clone(),
                second: other.into(),
            }),
            has_fallback: true,
            ..self
        }
    }

    /// Checks that the model, and any fallback, can be reached and accepts its key. For a vendor's API
    /// this is one request for a few tokens.
    pub async fn check(&self) -> Result<(), ModelError> {
        self.provider.check().await
    }

    /// Checks that the model, and any fallback, takes requests like this one. A vendor's API is sent
    /// the request with the model's own options and limits, and its reply is dropped.
    pub async fn check_with(&self, request: &ModelRequest) -> Result<(), ModelError> {
        self.provider.check_with(request).await
    }

    /// The name by which an input chooses it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Produces one reply, with the model's name filled in.
    pub async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let mut output = self.provider.generate(request, deltas).await?;
        // Of a model and its fallback, the span names the one that answered.
        if !self.has_fallback {
            tracing::Span::current().record("gen_ai.provider.name", self.provider_name);
        }
        output.model.get_or_insert_with(|| self.id.to_string());
        if output.cut_off {
            for call in &mut output.calls {
                call.problem = Some(CUT_OFF.into());
            }
        }
        Ok(output)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name).finish()
    }
}

/// A piece of a reply that is still being written.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Delta<'a> {
    Text(&'a str),
    Reset,
}

type Sink = dyn Fn(Delta<'_>) + Send + Sync;

/// Carries a reply's text to listeners as it arrives. It never blocks. The default drops everything.
#[derive(Clone, Default)]
pub struct Deltas(Option<Arc<Sink>>);

impl Deltas {
    pub(crate) fn to(sink: impl Fn(Delta<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(sink)))
    }

    /// Passes on more text.
    pub fn text(&self, text: &str) {
        if let Some(sink) = &self.0 {
            sink(Delta::Text(text));
        }
    }

    /// Tells listeners to drop the text so far, because the reply starts again.
    pub fn reset(&self) {
        if let Some(sink) = &self.0 {
            sink(Delta::Reset);
        }
    }
}

/// A model call failed. The message never holds an API key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    message: String,
    pub(super) kind: ErrorKind,
    pub(super) retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "providers"), allow(dead_code))]
pub(super) enum ErrorKind {
    Transient,
    Permanent,
    /// The vendor stopped the request or the reply by its policy.
    Blocked,
    /// The vendor stopped the whole conversation by its policy.
    Halted,
    NoCredit,
    Unauthorized,
    /// The vendor found fault with the request, for none of the reasons below.
    BadRequest,
    BadImage,
    /// The request has too many tokens.
    TooLong,
    /// The request has too many bytes.
    TooLarge,
}

impl ErrorKind {
    pub(super) fn is_block(self) -> bool {
        matches!(self, Self::Blocked | Self::Halted)
    }

    /// Whether another form of the request may be taken.
    #[cfg(feature = "providers")]
    pub(super) fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::BadRequest | Self::BadImage | Self::TooLong | Self::TooLarge
        )
    }
}

impl ModelError {
    pub(super) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string(),
            kind,
            retry_after: None,
        }
    }

    /// A fault that may pass, such as an overloaded service. A worker tries the step again.
    pub fn transient(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    /// A fault that another try will not mend, such as a wrong API key.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Permanent, message)
    }

    pub(super) fn blocked(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Blocked, message)
    }

    /// Whether trying again later may work.
    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Transient
    }

    /// How long the service asked its caller to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    #[cfg(feature = "providers")]
    pub(super) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }
}
