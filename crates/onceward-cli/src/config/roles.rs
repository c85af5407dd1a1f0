//! Warnings about roles: a gate that nobody can answer, and a channel that reaches nobody.
//!
//! This runs on a file that has loaded, so whatever cannot be read here is passed over.

use std::collections::BTreeSet;

use onceward::OPERATOR;

use crate::config::source::{Node, choices};

/// A user of `[[auth.tokens]]` or of `[[people]]`.
struct Holder {
    user: String,
    roles: Vec<String>,
    /// They can sign in, or be reached on a channel that is set up.
    can_answer: bool,
    is_in_slack: bool,
    is_mailed: bool,
}

struct Roles<'f> {
    holders: Vec<Holder>,
    /// The roles that a JWT issuer may grant to any number of users.
    granted: Vec<String>,
    /// An OpenID provider may grant any role.
    has_provider: bool,
    /// The roles that have a Slack channel.
    channels: Vec<(&'f str, Node<'f>)>,
    has_channel: bool,
}

pub(crate) fn warnings(root: &Node<'_>) -> Vec<String> {
    let roles = Roles::read(root);
    let mut warnings = Vec::new();
    let mut warn = |node: &Node<'_>, words: Option<String>| {
        warnings.extend(words.map(|words| format!("{}: {words}", node.place())));
    };
    for (_, tool) in root.fields_of("tools").unwrap_or_default() {
        if let Some(gate) = tool.get("approval")
            && let Some(role) = gate.get("role")
            && let Ok(name) = role.name()
        {
            let quorum = gate.optional("quorum", Node::count).ok().flatten();
            warn(&role, roles.fault_of_gate(&name, quorum.unwrap_or(1)));
        }
    }
    for (role, node) in &roles.channels {
        warn(node, roles.fault_of_channel(role));
    }
    if let Some(email) = root.get("email")
        && !roles.holders.iter().any(|holder| holder.is_mailed)
    {
        let words = "nobody in [[people]] has an `email`, so no mail is sent";
        warn(&email, Some(words.to_owned()));
    }
    warnings
}

impl<'f> Roles<'f> {
    fn read(root: &Node<'f>) -> Self {
        let auth = root.get("auth");
        let of_auth = |key| auth.as_ref().and_then(|auth| auth.items_of(key).ok());
        let slack = root.get("slack");
        let has_email = root.get("email").is_some();
        let channels = slack
            .as_ref()
            .and_then(|slack| slack.fields_of("channels").ok());

        let mut holders = Vec::new();
        for token in of_auth("tokens").unwrap_or_default() {
            holders.push(Holder::read(&token));
        }
        for person in root.items_of("people").unwrap_or_default() {
            let is_of_tenant = |slack: &Node<'_>| tenant(slack) == tenant(&person);
            let is_in_slack =
                person.get("slack").is_some() && slack.as_ref().is_some_and(is_of_tenant);
            let is_mailed = person.get("email").is_some() && has_email;
            holders.push(Holder {
                can_answer: is_in_slack || is_mailed,
                is_in_slack,
                is_mailed,
                ..Holder::read(&person)
            });
        }
        let issuers = of_auth("jwt").unwrap_or_default();
        Self {
            holders,
            granted: issuers
                .iter()
                .flat_map(|jwt| names(jwt, "allowed_roles"))
                .collect(),
            has_provider: auth.is_some_and(|auth| auth.get("oidc").is_some()),
            channels: channels.unwrap_or_default(),
            has_channel: slack.is_some() || has_email,
        }
    }

    fn holders_of(&self, role: &str) -> impl Iterator<Item = &Holder> {
        let has_role = move |holder: &&Holder| holder.roles.iter().any(|own| own == role);
        self.holders.iter().filter(has_role)
    }

    /// `Did you mean …?`, if another role is spelled much like this one.
    fn near_miss(&self, role: &str) -> Option<String> {
        let held = self.holders.iter().flat_map(|holder| &holder.roles);
        let others: Vec<&String> = held
            .chain(&self.granted)
            .filter(|own| *own != role)
            .collect();
        Some(choices(role, &others)).filter(|hint| hint.starts_with("Did you mean"))
    }

    /// A person with this role who has no token, and a token with it that has no person.
    fn unpaired(&self, role: &str) -> Option<(&str, &str)> {
        let is_alone = |holder: &&Holder| {
            let mut all = self.holders.iter();
            !all.any(|other| {
                other.user == holder.user && other.has_channel() != holder.has_channel()
            })
        };
        let alone = || {
            self.holders_of(role)
                .filter(|holder| holder.can_answer)
                .filter(is_alone)
        };
        let person = alone().find(|holder| holder.has_channel())?;
        let token = alone().find(|holder| !holder.has_channel())?;
        Some((&person.user, &token.user))
    }

    fn fault_of_gate(&self, role: &str, quorum: usize) -> Option<String> {
        if role.contains("{{") || role.contains("{%") {
            return Some(
                "a role is a name and not a template, so nobody can answer. Name one role. `when` and \
                 `quorum` can depend on the action"
                    .to_owned(),
            );
        }
        let able = self.holders_of(role).filter(|holder| holder.can_answer);
        let users: BTreeSet<&str> = able.map(|holder| holder.user.as_str()).collect();
        let is_granted = self.granted.iter().any(|own| own == role);
        // With no users at all, the file is for `onceward dev`, whose one user has every role.
        let is_for_dev = self.holders.is_empty() && self.granted.is_empty();
        if users.is_empty() && !is_granted && !is_for_dev {
            let hint = self.near_miss(role);
            if !self.has_provider {
                let fix = "Give it to a token, to a JWT issuer, or to a person who has a channel";
                let fix = hint.as_deref().unwrap_or(fix);
                return Some(format!(
                    "nobody who can answer holds the role `{role}`. {fix}"
                ));
            }
            if let Some(hint) = hint {
                return Some(format!(
                    "nobody holds the role `{role}`, unless the OIDC provider grants it. {hint}"
                ));
            }
        }
        if (1..quorum).contains(&users.len()) && !is_granted && !self.has_provider {
            return Some(format!(
                "the quorum is {quorum}, and only {} can answer for the role `{role}`",
                users.len()
            ));
        }
        if let Some((person, token)) = self.unpaired(role).filter(|_| quorum > 1) {
            return Some(format!(
                "`{person}` in [[people]] has no token, and the token of `{token}` has no person. If they are one person, give both one `user`, or they can vote twice"
            ));
        }
        let is_told = self.channels.iter().any(|(own, _)| *own == role)
            || self.holders_of(role).any(|holder| holder.is_mailed);
        (self.has_channel && !is_told).then(|| {
            format!("the role `{role}` has no Slack channel and nobody to mail, so only the console shows its requests")
        })
    }

    /// Operators only read their cards, and decide in the console.
    fn fault_of_channel(&self, role: &str) -> Option<String> {
        if role == OPERATOR || self.holders_of(role).any(|holder| holder.is_in_slack) {
            return None;
        }
        let fix = "List them in [[people]], with `roles` and `slack`";
        let hint = self.near_miss(role);
        Some(format!(
            "nobody in Slack holds the role `{role}`, so no click in this channel counts. {}",
            hint.as_deref().unwrap_or(fix)
        ))
    }
}

impl Holder {
    fn has_channel(&self) -> bool {
        self.is_in_slack || self.is_mailed
    }

    fn read(node: &Node<'_>) -> Self {
        Self {
            user: name(node, "user").unwrap_or_default(),
            roles: names(node, "roles"),
            can_answer: true,
            is_in_slack: false,
            is_mailed: false,
        }
    }
}

fn tenant(node: &Node<'_>) -> String {
    name(node, "tenant").unwrap_or_else(|| "default".to_owned())
}

fn name(node: &Node<'_>, key: &str) -> Option<String> {
    node.get(key)?.name().ok()
}

fn names(node: &Node<'_>, key: &str) -> Vec<String> {
    let names = node.get(key).and_then(|list| list.names().ok());
    names.unwrap_or_default()
}
