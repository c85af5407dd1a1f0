//! What the stand-in model makes of a person's words: a wish, order numbers and an amount.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wish {
    Refund,
    Charge,
    Repair,
    List,
    Status,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Amount {
    Cents(u64),
    Percent(u64),
    /// It looks like an amount, but is none. Guessing would move the wrong sum.
    Unclear,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Reading {
    pub(super) wish: Option<Wish>,
    pub(super) orders: Vec<String>,
    pub(super) amount: Option<Amount>,
}

const MAX_ORDERS: usize = 8;

pub(super) fn read(text: &str) -> Reading {
    let text = text.to_lowercase().replace('’', "'");
    let trim =
        |word| str::trim_matches(word, |c: char| !c.is_alphanumeric() && !"$%#-".contains(c));
    let words: Vec<_> = text.split_whitespace().map(trim).collect();
    let mut reading = Reading {
        wish: wish(&words),
        ..Reading::default()
    };
    for (at, word) in words.iter().enumerate() {
        let (before, after) = (
            at.checked_sub(1).map_or("", |at| words[at]),
            words.get(at + 1).copied().unwrap_or(""),
        );
        let digits = word.trim_start_matches('#');
        let is_whole = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        let has_unit = ["dollar", "cent", "usd", "percent"]
            .iter()
            .any(|unit| after.starts_with(unit));
        if is_whole
            && !has_unit
            && (before.starts_with("order") || word.starts_with('#') || digits.len() == 4)
        {
            if reading.orders.len() < MAX_ORDERS
                && !reading.orders.iter().any(|order| order == digits)
            {
                reading.orders.push(digits.to_owned());
            }
        } else if *word == "half" {
            reading.amount = Some(Amount::Percent(50));
        } else if word.contains('$')
            || word
                .trim_start_matches('-')
                .starts_with(|c: char| c.is_ascii_digit())
        {
            // A bare number is an amount only right after the verb: "3 days ago" is none.
            if has_unit
                || word.contains(['$', '%', '.'])
                || ["refund", "charge", "me"].contains(&before)
            {
                reading.amount = Some(amount(word, after).unwrap_or(Amount::Unclear));
            }
        }
    }
    reading
}

fn wish(words: &[&str]) -> Option<Wish> {
    let stems = [
        (Wish::Repair, &["repair", "fix"][..]),
        (Wish::Refund, &["refund", "reimburse", "money", "return"]),
        (Wish::Charge, &["charge", "pay", "bill"]),
        (Wish::Status, &["status", "where", "look", "check", "about"]),
        (Wish::List, &["orders", "list"]),
    ];
    let is_negated = |at: usize| {
        words[at.saturating_sub(3)..at]
            .iter()
            .any(|word| ["not", "no", "never"].contains(word) || word.ends_with("n't"))
    };
    stems.into_iter().find_map(|(wish, stems)| {
        let at = words
            .iter()
            .position(|word| stems.iter().any(|stem| word.starts_with(stem)))?;
        Some(if is_negated(at) || words[at].ends_with("ed") {
            Wish::Status
        } else {
            wish
        })
    })
}

fn amount(word: &str, after: &str) -> Option<Amount> {
    let number = word.trim_matches(['$', '%']);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.len() > 2 || whole.split(',').skip(1).any(|group| group.len() != 3) {
        return None;
    }
    let hundredths: u64 = format!("{}{fraction:0<2}", whole.replace(',', ""))
        .parse()
        .ok()
        .filter(|sum| *sum > 0)?;
    let units = fraction.is_empty().then_some(hundredths / 100);
    match after {
        _ if word.ends_with('%') || after == "percent" => units.map(Amount::Percent),
        "cent" | "cents" => units.map(Amount::Cents),
        _ => Some(Amount::Cents(hundredths)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_wish_orders_and_amount() {
        let cents = |cents| Some(Amount::Cents(cents));
        let cases = [
            (
                "Refund $12.5 of order 1042.",
                Some(Wish::Refund),
                &["1042"][..],
                cents(1250),
            ),
            (
                "#1047, 1048: money back, they came 3 days late",
                Some(Wish::Refund),
                &["1047", "1048"],
                None,
            ),
            (
                "charge 1500 cents for 1045",
                Some(Wish::Charge),
                &["1045"],
                cents(1500),
            ),
            (
                "refund half of order 7",
                Some(Wish::Refund),
                &["7"],
                Some(Amount::Percent(50)),
            ),
            ("Don’t refund 1042", Some(Wish::Status), &["1042"], None),
            ("Was 1042 refunded?", Some(Wish::Status), &["1042"], None),
            (
                "refund $1,5 of 1042",
                Some(Wish::Refund),
                &["1042"],
                Some(Amount::Unclear),
            ),
            (
                "refund -$5 of 1042",
                Some(Wish::Refund),
                &["1042"],
                Some(Amount::Unclear),
            ),
            ("hello", None, &[], None),
        ];
        for (text, wish, orders, amount) in cases {
            let orders = orders.iter().map(|order| order.to_string()).collect();
            assert_eq!(
                read(text),
                Reading {
                    wish,
                    orders,
                    amount
                },
                "{text}"
            );
        }
    }
}
