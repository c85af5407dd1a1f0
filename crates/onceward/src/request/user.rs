//! The people who own threads and answer requests.

use serde_json::{Map, Value};

use crate::trace::{Opened, digest};

/// A person whom your program has authenticated.
///
/// ```
/// let approver = onceward::User::new("finance-1").role("finance");
/// assert!(approver.has_role("finance"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    id: String,
    tenant: String,
    roles: Vec<String>,
    aliases: Vec<String>,
    metadata: Map<String, Value>,
    unrestricted: bool,
}

impl User {
    /// A user of the tenant `default`, with no roles. One id is one vote.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            tenant: "default".to_owned(),
            roles: Vec::new(),
            aliases: Vec::new(),
            metadata: Map::new(),
            unrestricted: false,
        }
    }

    /// Sets the tenant.
    #[must_use]
    pub fn in_tenant(mut self, tenant: impl Into<String>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// Adds a role.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.roles.push(role.into());
        self
    }

    /// Adds another id that this person may have, such as their `sub` at another issuer. Users who share
    /// an id or an alias are namesakes: they have one vote, and cannot approve each other's threads. They
    /// share no threads. Only a hash of an alias is stored.
    #[must_use]
    pub fn alias(mut self, id: impl Into<String>) -> Self {
        let id = id.into();
        if id != self.id && !self.aliases.contains(&id) {
            self.aliases.push(id);
        }
        self
    }

    /// Adds fields to the metadata of each thread and action that this user starts. They replace any of
    /// the same name that come with the call, so the user cannot set them.
    #[must_use]
    pub fn metadata(mut self, fields: Map<String, Value>) -> Self {
        self.metadata.extend(fields);
        self
    }

    pub(crate) fn fixed_metadata(&self) -> &Map<String, Value> {
        &self.metadata
    }

    /// Gives the user every role, on their own threads too. This is for development.
    #[must_use]
    pub fn unrestricted(mut self) -> Self {
        self.unrestricted = true;
        self
    }

    /// The user's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The user's tenant.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// The roles that were added.
    pub fn roles(&self) -> &[String] {
        &self.roles
    }

    /// Whether the user has this role.
    pub fn has_role(&self, role: &str) -> bool {
        self.unrestricted || self.roles.iter().any(|own| own == role)
    }

    /// Whether the user may answer a request that names `role`, on a thread of `owner` in their tenant.
    pub fn may_answer(&self, role: Option<&str>, owner: &str) -> bool {
        self.unrestricted
            || role.map_or(self.id == owner, |role| {
                self.has_role(role) && self.id != owner
            })
    }

    /// Whether the user is the owner of this thread under another id. See [`alias`](Self::alias).
    #[doc(hidden)]
    pub fn is_owners_namesake(&self, thread: &Opened) -> bool {
        self.is_namesake(&thread.owner, &thread.aliases)
    }

    /// Whether the user is the person who was recorded with this other id and these hashes of aliases.
    pub(super) fn is_namesake(&self, id: &str, alias_hashes: &[String]) -> bool {
        if self.unrestricted || self.id == id {
            return false;
        }
        let mut names = self.aliases.iter().chain([&self.id]);
        names.any(|name| name == id || alias_hashes.contains(&alias_hash(name)))
    }

    pub(crate) fn alias_hashes(&self) -> Vec<String> {
        self.aliases.iter().map(|alias| alias_hash(alias)).collect()
    }
}

/// It is stored, so it may never change.
fn alias_hash(alias: &str) -> String {
    digest::hex(&digest::of_parts(&["onceward alias", alias])[..16])
}

const MAX_NAME_BYTES: usize = 512;

/// Names go into index columns and logs, so they are short and have no control characters.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!(
            "{what} must have 1 to {MAX_NAME_BYTES} bytes and no control characters"
        ));
    }
    Ok(())
}
