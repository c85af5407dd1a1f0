//! The names that the OIDC provider gave for people who have opened a page on this node.

use std::collections::HashMap;

use onceward::User;
use parking_lot::RwLock;

const MAX_NAMES: usize = 10_000;

/// By tenant and id. It is not stored, since a name is only a courtesy: ids decide everything.
#[derive(Default)]
pub(super) struct SeenNames(RwLock<HashMap<(String, String), String>>);

impl SeenNames {
    pub(super) fn note(&self, user: &User, name: &str) {
        if name == user.id() || name.trim().is_empty() {
            return;
        }
        let mut names = self.0.write();
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        let person = (user.tenant().to_owned(), user.id().to_owned());
        names.insert(person, name.to_owned());
    }

    pub(super) fn get(&self, tenant: &str, user: &str) -> Option<String> {
        let person = (tenant.to_owned(), user.to_owned());
        self.0.read().get(&person).cloned()
    }
}
