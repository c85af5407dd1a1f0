//! The values that an author names for an effect's receipt.

use crate::path::Path;
use crate::trace::{Action, Audit};
use crate::turn::Turn;

const MAX_VALUES: usize = 16;
const MAX_NAME_BYTES: usize = 64;

/// Names, each with its path or that path's fault.
#[derive(Clone, Default)]
pub(crate) struct AuditPaths(Vec<(String, Result<Path, String>)>);

impl AuditPaths {
    pub(crate) fn add(&mut self, name: &str, path: &str) {
        self.0.push((name.to_owned(), Path::parse(path)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.0.len() > MAX_VALUES {
            return Err(format!("an effect has at most {MAX_VALUES} audit values"));
        }
        for (index, (name, path)) in self.0.iter().enumerate() {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
            if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_plain) {
                return Err(format!(
                    "the audit value {name:.100?} becomes a column, so its name must have 1 to \
                     {MAX_NAME_BYTES} letters, digits or underscores"
                ));
            }
            if self.0[..index].iter().any(|(other, _)| other == name) {
                return Err(format!("two audit values are named `{name}`: rename one"));
            }
            if let Err(fault) = path {
                return Err(format!("audit value `{name}`: {fault}"));
            }
        }
        Ok(())
    }

    pub(crate) fn read(&self, action: &Action, turn: &Turn) -> Audit {
        let mut audit = Audit::default();
        for (name, path) in &self.0 {
            let Ok(path) = path else {
                continue;
            };
            match path.in_result() {
                Some(pointer) => audit.keep_from_result(name, pointer),
                None => audit.keep(name, &path.read(action, turn)),
            }
        }
        audit
    }
}
