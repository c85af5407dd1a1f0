//! Stands in for a model: it reads order numbers and amounts from the citizen's words.

use onceward::model::{Deltas, Message, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use serde_json::json;

pub(crate) struct StandIn;

impl Provider for StandIn {
    async fn generate(
        &self,
        request: &ModelRequest,
        _: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        if let Some(refused) = request.last_results().iter().find(|result| result.is_error) {
            return Ok(ModelOutput::text(format!(
                "I cannot propose that. {}",
                refused.text
            )));
        }
        let said = request
            .messages
            .iter()
            .rev()
            .filter_map(|message| match message {
                Message::User(user) => Some(user.text.as_str()),
                _ => None,
            });
        // The newest message that has them counts, so that the citizen can correct themselves.
        let orders = said
            .clone()
            .map(orders)
            .find(|found| !found.is_empty())
            .unwrap_or_default();
        let amounts = said
            .map(amounts)
            .find(|found| !found.is_empty())
            .unwrap_or_default();
        let reason = format!(
            "{:.200}",
            request.user_messages().next().map_or("", |user| &user.text)
        );
        let propose = |reply: ModelOutput, (order, amount)| {
            reply.and_call(
                "propose_refund",
                json!({"order": order, "amount": amount, "reason": reason}),
            )
        };
        Ok(match orders.len() {
            0 => ModelOutput::text("What is the order number? It is P- and four digits."),
            count if count != amounts.len() => {
                ModelOutput::text("How many euros do you want back for each order?")
            }
            _ => orders
                .iter()
                .zip(amounts)
                .fold(ModelOutput::default(), propose),
        })
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace()
        .map(|word| word.trim_matches(|c: char| ".,;:!?()#'\"".contains(c)))
}

fn orders(text: &str) -> Vec<String> {
    let mut orders: Vec<_> = words(text)
        .map(str::to_uppercase)
        .filter(|word| word.starts_with("P-"))
        .collect();
    orders.dedup();
    orders
}

/// The numbers next to a word for euros, or else all numbers.
fn amounts(text: &str) -> Vec<f64> {
    let text = text
        .to_lowercase()
        .replace("euros", "€")
        .replace("euro", "€")
        .replace("eur", "€")
        .replace('€', " € ");
    let words: Vec<_> = words(&text).collect();
    let numbers = words
        .iter()
        .enumerate()
        .filter_map(|(at, word)| Some((at, number(word)?)));
    let is_money = |at: usize| match words.get(at + 1) {
        Some(&"€") => true,
        _ => words[..at].last() == Some(&"€") && (at < 2 || number(words[at - 2]).is_none()),
    };
    numbers
        .filter(|(at, _)| is_money(*at) || !words.contains(&"€"))
        .map(|(_, amount)| amount)
        .collect()
}

/// Reads `45.50`, `45,50` and `1,200`.
fn number(word: &str) -> Option<f64> {
    let has_thousands = word
        .rsplit_once(',')
        .is_some_and(|(_, tail)| tail.len() > 2);
    word.replace(',', if has_thousands { "" } else { "." })
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}
