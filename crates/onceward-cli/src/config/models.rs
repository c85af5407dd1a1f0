//! `[models.NAME]`.

use std::collections::BTreeMap;

use onceward::Model;
use onceward::model::{Api, ModelBuilder};

use super::{Node, choices};
use crate::Result;

const KEYS: [&str; 9] =
    ["api", "name", "base_url", "api_key", "max_output_tokens", "timeout", "stream", "options", "fallback"];

pub(super) struct Models(pub(super) BTreeMap<String, Model>);

impl Models {
    pub(super) fn read(root: &Node<'_>) -> Result<Self> {
        let tables = root.fields_of("models")?;
        let plain = tables.iter().map(|(name, node)| Ok(((*name).to_owned(), model(node)?.alias(name))));
        let plain = Self(plain.collect::<Result<_>>()?);
        let mut models = plain.0.clone();
        for (name, node) in &tables {
            if let Some(second) = node.optional("fallback", |node| plain.named(node))? {
                models.insert((*name).to_owned(), plain.0[*name].clone().fallback(second));
            }
        }
        Ok(Self(models))
    }

    pub(super) fn named(&self, node: &Node<'_>) -> Result<Model> {
        let (name, known) = (node.text()?, self.0.keys().collect::<Vec<_>>());
        let unknown = || node.fault(format!("there is no [models.{name}]. {}", choices(&name, &known)));
        self.0.get(&name).cloned().ok_or_else(unknown)
    }
}

fn model(node: &Node<'_>) -> Result<Model> {
    let apis = [
        ("openai-chat", Api::OpenAiChat),
        ("openai-responses", Api::OpenAiResponses),
        ("anthropic", Api::Anthropic),
        ("gemini", Api::Gemini),
    ];
    let api = node.with_keys(&KEYS)?.required("api")?.one_of(&apis)?;
    let mut model = Model::builder(api, node.required("name")?.name()?);
    model = node.optional("base_url", Node::text)?.into_iter().fold(model, ModelBuilder::base_url);
    model = node.optional("api_key", Node::text)?.into_iter().fold(model, ModelBuilder::api_key);
    model = node
        .optional("max_output_tokens", Node::count)?
        .into_iter()
        .fold(model, ModelBuilder::max_output_tokens);
    model = node.optional("timeout", Node::duration)?.into_iter().fold(model, ModelBuilder::timeout);
    model = node.optional("stream", Node::flag)?.into_iter().fold(model, ModelBuilder::stream);
    for (name, value) in node.fields_of("options")? {
        model = model.option(name, value.json()?);
    }
    if node.get("api_key").is_none() {
        model = model.env();
    }
    model.build().map_err(|fault| node.fault(fault))
}
