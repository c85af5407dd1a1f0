//! Other forms of a request, for servers that refuse the usual one.

use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::Mutex;

use crate::model::ModelRequest;

const MAX_LEARNED: usize = 256;

/// A change to the request that a server's refusal asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quirk {
    /// Anthropic cannot think on from a call that has no thinking, such as one that it did not make.
    ThinkingOff,
    /// DeepSeek wants the field on every call, also on those that another model made.
    EmptyReasoning,
    /// Signed reasoning is void after the prompt, the tools or earlier messages changed.
    NoReasoning,
    /// OpenAI's newer models take tools on Chat Completions only with reasoning off.
    ReasoningOff,
    NoCacheMarks,
    /// Every tool that earlier messages call must be declared.
    RetiredTools,
    NoOutputSchema,
    PlainTools,
    NoStreamOptions,
    /// `max_completion_tokens` for `max_tokens`, or on Azure the reverse.
    OtherLimitName,
    /// Mistral wants the assistant to speak between a result and the user.
    AssistantAfterResults,
}

/// Words of an error message, in lower case, that point to each quirk. The first that fits is tried first.
const SIGNS: [(Quirk, &[&str]); 11] = [
    (
        Quirk::ThinkingOff,
        &["expected `thinking`", "must start with a thinking block"],
    ),
    (Quirk::EmptyReasoning, &["reasoning_content"]),
    (
        Quirk::NoReasoning,
        &[
            "signature",
            "encrypted",
            "`thinking`",
            "'reasoning'",
            "reasoning_content",
            "reasoning_details",
        ],
    ),
    (Quirk::ReasoningOff, &["reasoning_effort"]),
    (Quirk::NoCacheMarks, &["cache_control", "prompt caching"]),
    (
        Quirk::RetiredTools,
        &[
            "toolconfig",
            "`tools",
            "define tools",
            "unknown tool",
            "unknown function",
            "not declared",
            "not found in",
        ],
    ),
    (
        Quirk::NoOutputSchema,
        &[
            "response_format",
            "output_config",
            "mime type",
            "schema",
            "text.format",
        ],
    ),
    (
        Quirk::PlainTools,
        &[
            "schema",
            "function_declarations",
            "functiondeclaration",
            "function.parameters",
            "function.description",
            "invalid function parameters",
            "grammar",
        ],
    ),
    (Quirk::NoStreamOptions, &["stream_options"]),
    (Quirk::OtherLimitName, &["max_completion_tokens"]),
    (Quirk::AssistantAfterResults, &["after role 'tool'"]),
];

impl Quirk {
    /// The quirks that an error message may point to.
    pub(super) fn named_in(message: &str) -> Vec<Self> {
        let message = message.to_lowercase();
        SIGNS
            .into_iter()
            .filter(|(_, signs)| signs.iter().any(|sign| message.contains(sign)))
            .map(|(quirk, _)| quirk)
            .collect()
    }
}

/// The quirks that have worked, so that only a process's first request pays for a refusal. Each
/// holds for every request, or for those with one set of tools.
#[derive(Default)]
pub(super) struct Learned(Mutex<Vec<(Quirk, Option<u64>)>>);

impl Learned {
    pub(super) fn for_request(&self, request: &ModelRequest) -> Vec<Quirk> {
        let tools = hash_of_tools(request);
        let learned = self.0.lock();
        learned
            .iter()
            .filter(|(_, scope)| scope.is_none_or(|scope| scope == tools))
            .map(|(quirk, _)| *quirk)
            .collect()
    }

    pub(super) fn add(&self, request: &ModelRequest, quirks: &[Quirk]) {
        let mut learned = self.0.lock();
        for &quirk in quirks {
            let scope = match quirk {
                // These depend on one conversation.
                Quirk::ThinkingOff | Quirk::NoReasoning | Quirk::NoOutputSchema => continue,
                Quirk::EmptyReasoning if quirks.contains(&Quirk::NoReasoning) => continue,
                Quirk::PlainTools => Some(hash_of_tools(request)),
                _ => None,
            };
            if !learned.contains(&(quirk, scope)) && learned.len() < MAX_LEARNED {
                learned.push((quirk, scope));
            }
        }
    }
}

fn hash_of_tools(request: &ModelRequest) -> u64 {
    let mut hasher = DefaultHasher::new();
    for tool in &request.tools {
        tool.name.hash(&mut hasher);
    }
    hasher.finish()
}
