//! The people who approve, and where each of them is reached.

use std::collections::HashSet;

use lettre::Address;
use onceward::User;

use crate::SetupError;

const MAX_NAME_BYTES: usize = 512;
const MAX_PEOPLE: usize = 1000;

/// One person on every channel. Give the user the id that they have in the console and the API, so that
/// their vote counts once. The user's roles say what they may answer from Slack and from a mail.
///
/// ```
/// use onceward::User;
/// use onceward_server::Person;
///
/// let person = Person::new(User::new("finance-1").role("finance"))
///     .name("Finance desk")
///     .slack("U0789")
///     .email("finance@shop.example");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Person {
    pub(super) user: User,
    pub(super) name: Option<String>,
    pub(super) slack: Option<String>,
    pub(super) email: Option<String>,
}

impl Person {
    /// A person who is on no channel yet.
    pub fn new(user: User) -> Self {
        Self {
            user,
            name: None,
            slack: None,
            email: None,
        }
    }

    /// What pages, cards and mails call them.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Their member ID in Slack, such as `U0789`.
    pub fn slack(self, member_id: impl Into<String>) -> Self {
        Self {
            slack: Some(member_id.into()),
            ..self
        }
    }

    /// Their mail address. Whoever reads that mailbox can answer as this person.
    pub fn email(self, address: impl Into<String>) -> Self {
        Self {
            email: Some(address.into()),
            ..self
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_name = |text: &str| {
            (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
        };
        if !is_name(self.user.id()) || !is_name(self.user.tenant()) {
            return Err("needs a user and a tenant of 1 to 512 bytes, with no control characters");
        }
        if !self.name.as_deref().is_none_or(is_name) {
            return Err("needs a name of 1 to 512 bytes, with no control characters");
        }
        let is_member_id = |id: &str| is_slack_id(id, &['U', 'W']);
        if !self.slack.as_deref().is_none_or(is_member_id) {
            return Err(
                "needs a Slack member ID such as U0789, not a name: their profile has \"Copy member ID\"",
            );
        }
        let is_address = |text: &str| text.parse::<Address>().is_ok();
        if !self.email.as_deref().is_none_or(is_address) {
            return Err("needs one mail address with no name, such as finance@shop.example");
        }
        Ok(())
    }
}

/// Slack's ids are capitals and digits, and their first letter tells their kind.
pub(super) fn is_slack_id(id: &str, first_letters: &[char]) -> bool {
    let is_plain = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    (2..=64).contains(&id.len()) && id.starts_with(first_letters) && id.chars().all(is_plain)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct People(Vec<Person>);

impl People {
    pub(crate) fn add(&mut self, person: Person) {
        self.0.push(person);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Person> {
        self.0.iter()
    }

    /// `None` too for an id that people of two tenants have.
    pub(crate) fn name_of(&self, user_id: &str) -> Option<&str> {
        let mut found = self.iter().filter(|person| person.user.id() == user_id);
        match (found.next(), found.next()) {
            (Some(person), None) => person.name.as_deref(),
            _ => None,
        }
    }

    /// An account or a mailbox that two users of a tenant shared could cast two votes.
    pub(crate) fn check(&self) -> Result<(), SetupError> {
        if self.0.len() > MAX_PEOPLE {
            return Err(SetupError(format!("list at most {MAX_PEOPLE} people")));
        }
        let mut taken = HashSet::new();
        for person in self.iter() {
            let id = person.user.id();
            let fault = |words: &str| SetupError(format!("the person {id:?} {words}"));
            person.check().map_err(fault)?;
            let mailbox = person.email.as_deref().map(str::to_lowercase);
            let identities = [
                ("user", Some(id.to_owned())),
                ("Slack member ID", person.slack.clone()),
                ("mail address", mailbox),
            ];
            for (what, identity) in identities {
                if identity.is_some() && !taken.insert((person.user.tenant(), what, identity)) {
                    return Err(fault(&format!(
                        "has the {what} of another. List each person once, so that they have one vote"
                    )));
                }
            }
        }
        Ok(())
    }
}
