//! The keys that an action may have had before arguments were put in normal form.
//!
//! A store keeps some keys only as hashes, so they cannot be rewritten. They are looked for instead.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Job;
use crate::effect::{Intent, Keying};
use crate::json::{self, Schema};
use crate::trace::{Action, EffectIntent, Event, Trace, digest};

/// Where to find an action's former keys, which depends on its kind of key.
pub(crate) enum FormerKeys {
    /// With those that the author declared.
    Business(Vec<String>),
    /// With the one that it has under another prefix.
    Arguments(Option<String>),
    PerCall,
}

impl FormerKeys {
    pub(crate) fn of(intent: &Intent<Value>, other_prefix: Option<&str>) -> Self {
        match intent.keying {
            Keying::Business(_) => Self::Business(intent.former_keys.clone()),
            Keying::ByArguments => {
                let key = |prefix| format!("{prefix}{}", digest::of_values(&[&intent.args]));
                Self::Arguments(other_prefix.map(key))
            }
            Keying::PerCall => Self::PerCall,
        }
    }

    /// The action under each of them. While one of these keys is taken, it must not be sent.
    pub(crate) fn actions(&self, action: &Action, job: &Job, trace: &Trace) -> Vec<Action> {
        let mut keys = BTreeSet::new();
        match (self, &job.parameters) {
            (Self::Business(declared), _) => {
                let sources = [&action.args, &action.facts];
                keys.extend(declared.iter().cloned());
                keys.extend(json::float_spellings(&action.key, &sources));
            }
            (Self::Arguments(other), schema) if job.effect().is_some() => {
                keys.extend(other.clone());
                keys.extend(
                    schema
                        .iter()
                        .flat_map(|schema| keys_without_defaults(action, schema, trace)),
                );
            }
            _ => {}
        }
        keys.remove(&action.key);
        let with_key = |key| Action {
            key,
            ..action.clone()
        };
        keys.into_iter().map(with_key).collect()
    }
}

/// The keys under which this turn sent the action while its defaults were not filled in.
fn keys_without_defaults(action: &Action, schema: &Schema, trace: &Trace) -> Vec<String> {
    let mut keys = Vec::new();
    if !schema.has_defaults() {
        return keys;
    }
    for intent in trace.this_turn().filter_map(Event::get::<EffectIntent>) {
        let earlier = &intent.action;
        if earlier.kind == action.kind
            && earlier.key.ends_with(&digest::of_values(&[&earlier.args]))
            && let Ok(args) = schema.normalize_own(&earlier.args)
            && digest::same(&args, &action.args)
        {
            keys.push(earlier.key.clone());
        }
    }
    keys
}
