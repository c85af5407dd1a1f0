//! A route with its description, and the OpenAPI 3.1 document made of those.

use std::sync::LazyLock;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::problem::Code;
use crate::service::Caller;

type Describe = fn(&mut SchemaGenerator) -> Schema;

const SCHEMAS: &str = "/components/schemas";

pub(super) struct Route {
    method: Method,
    path: &'static str,
    handler: MethodRouter<App>,
    id: &'static str,
    summary: &'static str,
    query: Option<Describe>,
    body: Option<Describe>,
    status: u16,
    reply: Option<Describe>,
    /// A repeat gets the same reply with 200.
    tells_repeats: bool,
    text_type: Option<&'static str>,
    needs_token: bool,
}

impl Route {
    pub(super) fn new<T: 'static>(
        method: Method,
        path: &'static str,
        handler: impl Handler<T, App>,
    ) -> Self {
        let filter =
            MethodFilter::try_from(method.clone()).expect("the table has standard methods only");
        Self {
            method,
            path,
            handler: on(filter, handler),
            id: "",
            summary: "",
            query: Default::default(),
            body: None,
            status: 204,
            reply: None,
            tells_repeats: false,
            text_type: None,
            needs_token: true,
        }
    }

    pub(super) fn about(self, id: &'static str, summary: &'static str) -> Self {
        Self {
            id,
            summary,
            ..self
        }
    }

    pub(super) fn query<T: JsonSchema>(self) -> Self {
        Self {
            query: Some(T::json_schema),
            ..self
        }
    }

    pub(super) fn body<T: JsonSchema>(self) -> Self {
        Self {
            body: Some(SchemaGenerator::subschema_for::<T>),
            ..self
        }
    }

    pub(super) fn reply<T: JsonSchema>(self, status: u16) -> Self {
        Self {
            status,
            reply: Some(SchemaGenerator::subschema_for::<T>),
            ..self
        }
    }

    pub(super) fn or_repeat(self) -> Self {
        Self {
            tells_repeats: true,
            ..self
        }
    }

    pub(super) fn or_stream(self) -> Self {
        Self {
            text_type: Some(super::events::STREAM),
            ..self
        }
    }

    pub(super) fn text_reply(self) -> Self {
        Self {
            status: 200,
            text_type: Some("text/plain"),
            ..self
        }
    }

    pub(super) fn without_token(self) -> Self {
        Self {
            needs_token: false,
            ..self
        }
    }

    pub(super) fn add_to(self, router: Router<App>) -> Router<App> {
        router.route(self.path, self.handler)
    }

    fn operation(&self, inputs: &mut SchemaGenerator, outputs: &mut SchemaGenerator) -> Value {
        let mut success = json!({"description": "Done."});
        if let Some(describe) = self.reply {
            success["content"]["application/json"]["schema"] = describe(outputs).to_value();
        }
        if let Some(media_type) = self.text_type {
            success["content"][media_type] = json!({});
        }
        let mut operation = json!({
            "operationId": self.id,
            "summary": self.summary,
            "parameters": self.parameters(inputs),
            "responses": {self.status.to_string(): success},
        });
        if self.tells_repeats {
            success["description"] = "A repeat, which recorded nothing.".into();
            operation["responses"]["200"] = success;
        }
        for status in self.problem_statuses() {
            operation["responses"][status.to_string()] =
                json!({"$ref": format!("#/components/responses/{status}")});
        }
        if let Some(describe) = self.body {
            let content = json!({"application/json": {"schema": describe(inputs)}});
            operation["requestBody"] = json!({"required": true, "content": content});
        }
        if !self.needs_token {
            operation["security"] = json!([]);
        }
        operation
    }

    fn parameters(&self, inputs: &mut SchemaGenerator) -> Vec<Value> {
        let in_path = self
            .path
            .split('/')
            .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut all: Vec<_> = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}}))
            .collect();
        let mut query = self
            .query
            .map(|describe| describe(inputs).to_value())
            .unwrap_or_default();
        query.sort_all_objects();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let mut schema = schema.as_object().cloned().unwrap_or_default();
            let description = schema.remove("description").unwrap_or_else(|| "".into());
            schema.remove("default");
            all.push(
                json!({"name": name, "in": "query", "description": description, "schema": schema}),
            );
        }
        let header = |name, description, schema| json!({"name": name, "in": "header", "description": description, "schema": schema});
        if self.method == Method::POST {
            let about = "A repeat by the same user with the same key records nothing.";
            all.push(header(
                "Idempotency-Key",
                about,
                json!({"type": "string", "pattern": "^[!-~]{1,255}$"}),
            ));
        }
        if self.text_type == Some(super::events::STREAM) {
            let about = "Resumes a stream after this `seq`, whatever `after` says.";
            all.push(header(
                "Last-Event-ID",
                about,
                json!({"type": "string", "pattern": "^[0-9]{1,18}$"}),
            ));
        }
        all
    }

    fn problem_statuses(&self) -> Vec<u16> {
        let mut statuses = vec![403, 500, 503];
        if self.needs_token {
            statuses.extend([401, 404, 422, 429]);
        }
        if self.body.is_some() {
            statuses.extend([408, 413]);
        }
        if self.method != Method::GET {
            statuses.push(409);
        }
        statuses
    }
}

pub(super) async fn read(_: Caller) -> Json<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(document);
    Json(&DOCUMENT)
}

fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = SCHEMAS.into());
    let mut inputs = settings.clone().into_generator();
    let mut outputs = settings.for_serialize().into_generator();
    let mut paths = json!({});
    let mut responses = json!({});
    for route in super::table() {
        paths[route.path][route.method.as_str().to_lowercase()] =
            route.operation(&mut inputs, &mut outputs);
        for status in route.problem_statuses() {
            responses[status.to_string()] = problem_response(status);
        }
    }
    let notice = outputs.subschema_for::<crate::webhook::Message>();
    let mut schemas: Map<_, _> = inputs
        .take_definitions(true)
        .into_iter()
        .chain(outputs.take_definitions(true))
        .collect();
    schemas.insert("Problem".to_owned(), problem_schema());
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Onceward",
            "version": "1",
            "description": "Runs agents whose actions a person approves, and which a crash or a retry does not repeat. \
                Later releases add fields, event kinds, enum values and error codes: clients must tolerate them.",
        },
        "security": [{"bearer": []}],
        "paths": paths,
        "webhooks": {"notice": {"post": {
            "summary": "A Standard Webhooks message, sent at least once",
            "security": [],
            "requestBody": {"required": true, "content": {"application/json": {"schema": notice}}},
            "responses": {"2XX": {"description": "Received. After any other reply it is sent again."}},
        }}},
        "components": {
            "schemas": schemas,
            "responses": responses,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    });
    // The order must not depend on which features other crates turn on in serde_json.
    document.sort_all_objects();
    document
}

fn problem_response(status: u16) -> Value {
    let codes: Vec<_> = Code::ALL
        .iter()
        .filter(|code| code.status() == status)
        .map(|code| code.as_str())
        .collect();
    json!({
        "description": format!("A problem, with one of these codes: {}.", codes.join(", ")),
        "content": {"application/problem+json": {"schema": {"$ref": format!("#{SCHEMAS}/Problem")}}},
    })
}

fn problem_schema() -> Value {
    json!({
        "description": "Why a call was refused, as RFC 9457 has it.",
        "type": "object",
        "required": ["type", "title", "status", "code", "detail"],
        "properties": {
            "type": {"type": "string"},
            "title": {"type": "string"},
            "status": {"type": "integer"},
            "code": {"type": "string", "description": "What to match on. A code never changes, but more may come."},
            "detail": {"type": "string", "description": "For a person. It may change."},
            "path": {"type": "string", "description": "A JSON Pointer to the fault in the body."},
        },
    })
}
