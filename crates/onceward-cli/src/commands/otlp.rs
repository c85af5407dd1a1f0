//! Spans by OTLP over HTTP.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tokio::runtime::Handle;
use tracing_opentelemetry::OpenTelemetryLayer;
use tracing_subscriber::registry::LookupSpan;

use crate::config::template::url;
use crate::config::tools::{LazyClient, Purpose};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it sends the last spans.
pub(super) struct Exporter(SdkTracerProvider);

impl Exporter {
    pub(super) fn start(endpoint: &str) -> Result<Self> {
        let fault = |fault: &dyn fmt::Display| {
            Error::usage(format!("the OTLP exporter's settings: {fault}"))
        };
        let url = url::parse(endpoint).map_err(|error| fault(&error))?;
        let client = Client(
            Arc::new(LazyClient::new(url, Purpose::Read, TIMEOUT)),
            Handle::current(),
        );
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(client)
            .build();
        let resource = match std::env::var_os("OTEL_SERVICE_NAME") {
            Some(_) => Resource::builder(),
            None => Resource::builder().with_service_name("onceward"),
        };
        let provider = SdkTracerProvider::builder().with_resource(resource.build());
        Ok(Self(
            provider
                .with_batch_exporter(exporter.map_err(|error| fault(&error))?)
                .build(),
        ))
    }

    pub(super) fn layer<S: tracing::Subscriber + for<'a> LookupSpan<'a>>(
        &self,
    ) -> OpenTelemetryLayer<S, SdkTracer> {
        tracing_opentelemetry::layer().with_tracer(self.0.tracer("onceward"))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// The exporter has a thread of its own, with no runtime, so its requests run on this process's.
struct Client(Arc<LazyClient>, Handle);

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, mut request) = (self.0.get()?.clone(), reqwest::Request::try_from(request)?);
        *request.timeout_mut() = Some(TIMEOUT);
        let sent = self
            .1
            .spawn(async move { client.execute(request).await })
            .await?;
        let status = sent.map_err(reqwest::Error::without_url)?.status();
        Ok(Response::builder().status(status).body(Bytes::new())?)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Client")
    }
}
