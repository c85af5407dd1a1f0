//! `[slack]`, `[email]` and `[[people]]`.

use onceward::{Catalog, User};
use onceward_server::{Email, Person, Slack};

use crate::Result;
use crate::config::source::Node;

const SLACK_KEYS: [&str; 5] = [
    "bot_token",
    "signing_secret",
    "channels",
    "tenant",
    "api_url",
];
const PERSON_KEYS: [&str; 6] = ["user", "name", "roles", "slack", "email", "tenant"];

/// Makes a catalog keep the notices for the file's channels. This reads no variable, so a command that
/// only writes to the store needs none of their secrets.
pub(crate) fn subscribe(root: &Node<'_>, mut catalog: Catalog) -> Catalog {
    if root.get("slack").is_some() {
        catalog = Slack::subscribe(catalog);
    }
    if root.get("email").is_some() {
        catalog = Email::subscribe(catalog);
    }
    catalog
}

pub(super) fn slack(node: &Node<'_>) -> Result<Slack> {
    node.with_keys(&SLACK_KEYS)?;
    let text = |key| node.required(key)?.text();
    let mut slack = Slack::new(text("bot_token")?, text("signing_secret")?);
    for (role, channel) in node.required("channels")?.fields()? {
        channel.check_name(role)?;
        slack = slack.channel(role, trimmed(&channel)?);
    }
    if let Some(tenant) = node.optional("tenant", Node::name)? {
        slack = slack.tenant(tenant);
    }
    if let Some(url) = node.optional("api_url", Node::text)? {
        slack = slack.api_url(url);
    }
    Ok(slack)
}

pub(super) fn email(node: &Node<'_>) -> Result<Email> {
    node.with_keys(&["smtp", "from"])?;
    let text = |key| trimmed(&node.required(key)?);
    Ok(Email::new(text("smtp")?, text("from")?))
}

pub(super) fn person(node: &Node<'_>) -> Result<Person> {
    node.with_keys(&PERSON_KEYS)?;
    let mut user = User::new(node.required("user")?.name()?);
    if let Some(tenant) = node.optional("tenant", Node::name)? {
        user = user.in_tenant(tenant);
    }
    for role in node.optional("roles", Node::names)?.unwrap_or_default() {
        user = user.role(role);
    }
    let mut person = Person::new(user);
    if let Some(name) = node.optional("name", Node::name)? {
        person = person.name(name);
    }
    if let Some(member_id) = node.optional("slack", trimmed)? {
        person = person.slack(member_id);
    }
    if let Some(address) = node.optional("email", trimmed)? {
        person = person.email(address);
    }
    Ok(person)
}

/// IDs and addresses are pasted, often with a space beside them.
fn trimmed(node: &Node<'_>) -> Result<String> {
    Ok(node.text()?.trim().to_owned())
}
