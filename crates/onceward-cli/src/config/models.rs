//! `[models.NAME]`.

use std::collections::BTreeMap;

use onceward::Model;
use onceward::model::{Api, Host, ModelBuilder};

use crate::Result;
use crate::config::source::{Node, choices};

const KEYS: &[&str] = &[
    "api",
    "host",
    "region",
    "project",
    "headers",
    "credentials_command",
    "cache",
    "name",
    "base_url",
    "api_key",
    "max_output_tokens",
    "timeout",
    "stream",
    "options",
    "fallback",
    "prices",
];

pub(super) struct Models(pub(super) BTreeMap<String, Model>);

impl Models {
    pub(super) fn read(root: &Node<'_>) -> Result<Self> {
        let tables = root.fields_of("models")?;
        let plain = tables
            .iter()
            .map(|(name, node)| Ok(((*name).to_owned(), model(name, node)?.alias(name))));
        let plain = Self(plain.collect::<Result<_>>()?);
        let mut fallbacks = BTreeMap::new();
        for (name, node) in &tables {
            fallbacks.extend(
                node.optional("fallback", |node| plain.named(node))?
                    .map(|next| (*name, next)),
            );
        }
        let with_fallbacks = |(name, first): (&String, &Model)| {
            let (mut model, mut tried) = (first.clone(), vec![name.as_str()]);
            // Two models may back each other up, so a chain ends where it would repeat.
            while let Some(next) = fallbacks
                .get(tried[tried.len() - 1])
                .filter(|next| !tried.contains(&next.name()))
            {
                tried.push(next.name());
                model = model.fallback(next.clone());
            }
            (name.clone(), model)
        };
        Ok(Self(plain.0.iter().map(with_fallbacks).collect()))
    }

    pub(super) fn named(&self, node: &Node<'_>) -> Result<Model> {
        let (name, known) = (node.text()?, self.0.keys().collect::<Vec<_>>());
        let unknown = || {
            node.fault(format!(
                "there is no [models.{name}]. {}",
                choices(&name, &known)
            ))
        };
        self.0.get(&name).cloned().ok_or_else(unknown)
    }
}

/// The model's API and name, and where it is hosted.
fn builder(node: &Node<'_>) -> Result<ModelBuilder> {
    let apis = [
        ("openai-chat", Api::OpenAiChat),
        ("openai-responses", Api::OpenAiResponses),
        ("anthropic", Api::Anthropic),
        ("gemini", Api::Gemini),
    ];
    let hosts = [
        ("azure", Host::Azure),
        ("bedrock", Host::Bedrock),
        ("vertex", Host::Vertex),
        ("openrouter", Host::OpenRouter),
        ("ollama", Host::Ollama),
    ];
    let host = node.optional("host", |host| host.one_of(&hosts))?;
    let api = match (host, node.get("api")) {
        (Some(host), None) => host.api(&node.required("name")?.name()?),
        _ => node.required("api")?.one_of(&apis)?,
    };
    let mut model = Model::builder(api, node.required("name")?.name()?);
    if let Some(host) = host {
        model = model.host(host);
    }
    if let Some(region) = node.optional("region", Node::name)? {
        model = model.region(region);
    }
    if let Some(project) = node.optional("project", Node::name)? {
        model = model.project(project);
    }
    if let Some(cache) = node.optional("cache", Node::flag)? {
        model = model.cache(cache);
    }
    for (name, value) in node.fields_of("headers")? {
        model = model.header(name, value.text()?);
    }
    node.not_both("api_key", "credentials_command")?;
    if let Some(command) = node.get("credentials_command") {
        if !command.is_list() {
            return Err(command.fault(
                r#"write the program and its arguments as a list, such as ["gcloud", "auth", "print-access-token"]"#,
            ));
        }
        let words: Result<Vec<String>> = command.items()?.iter().map(Node::text).collect();
        model = model.credentials_command(words?);
    }
    Ok(model)
}

fn model(alias: &str, node: &Node<'_>) -> Result<Model> {
    let mut model = builder(node.with_keys(KEYS)?)?;
    model = node
        .optional("base_url", Node::text)?
        .into_iter()
        .fold(model, ModelBuilder::base_url);
    model = node
        .optional("api_key", Node::text)?
        .into_iter()
        .fold(model, ModelBuilder::api_key);
    model = node
        .optional("max_output_tokens", Node::count)?
        .into_iter()
        .fold(model, ModelBuilder::max_output_tokens);
    model = node
        .optional("timeout", Node::duration)?
        .into_iter()
        .fold(model, ModelBuilder::timeout);
    model = node
        .optional("stream", Node::flag)?
        .into_iter()
        .fold(model, ModelBuilder::stream);
    for (name, value) in node.fields_of("options")? {
        model = model.option(name, value.json()?);
    }
    if node.get("api_key").is_none() || node.get("host").is_some() {
        model = model.env();
    }
    let built = model.clone().build().or_else(|fault| {
        // If the model builds with another key, then the key was all that it lacked.
        let name = format!("the API key of the model {alias}");
        match node.file.variables.make_up(&name) {
            Some(key) => model.api_key(key).build(),
            None => Err(fault),
        }
    });
    built.map_err(|fault| node.fault(fault))
}
