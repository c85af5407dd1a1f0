//! `[models.NAME]`.

use std::collections::BTreeMap;

use onceward::Model;
use onceward::model::{Api, ModelBuilder};

use crate::Result;
use crate::config::source::{Node, choices};

const KEYS: [&str; 9] = [
    "api",
    "name",
    "base_url",
    "api_key",
    "max_output_tokens",
    "timeout",
    "stream",
    "options",
    "fallback",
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

fn model(alias: &str, node: &Node<'_>) -> Result<Model> {
    let apis = [
        ("openai-chat", Api::OpenAiChat),
        ("openai-responses", Api::OpenAiResponses),
        ("anthropic", Api::Anthropic),
        ("gemini", Api::Gemini),
    ];
    let api = node.with_keys(&KEYS)?.required("api")?.one_of(&apis)?;
    let mut model = Model::builder(api, node.required("name")?.name()?);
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
    if node.get("api_key").is_none() {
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
