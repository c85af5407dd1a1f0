//! What the targets share: an effect, a runtime, and a mutator for lines that end in a JSON object.
//! Changed bytes alone seldom get past a JSON parser.

use onceward::testing::{FakeBank, Payment};
use onceward::{Attempt, EffectError, tool};
use serde_json::{Value, json};

/// Charge the card.
#[tool(effect, key = "charge-{amount_cents}")]
pub async fn charge(
    #[bind] bank: &FakeBank,
    attempt: &Attempt,
    amount_cents: u64,
) -> Result<Payment, EffectError> {
    bank.pay(attempt, amount_cents).await
}

/// Runs it on a fresh runtime with no network, and a paused clock.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.unwrap().block_on(work)
}

/// Changes a value or a whole line, or else leaves the input to libFuzzer. It gives the new size.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut dice = Dice(seed.into());
    let text = str::from_utf8(&data[..size])
        .ok()
        .filter(|_| dice.below(3) > 0);
    match text
        .and_then(|text| mutate_lines(text, &mut dice))
        .filter(|text| text.len() <= max_size)
    {
        Some(text) => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

fn mutate_lines(text: &str, dice: &mut Dice) -> Option<String> {
    let mut lines: Vec<_> = text.split('\n').map(str::to_owned).collect();
    let (here, there) = (dice.below(lines.len()), dice.below(lines.len()));
    match dice.below(10) {
        0 => drop(lines.remove(here)),
        1 => lines.insert(here, lines[there].clone()),
        2 => lines.swap(here, there),
        _ => {
            let (prefix, mut value) = split(&lines[here])?;
            let mut donor = split(&lines[there]).map_or(Value::Null, |(_, donor)| donor);
            mutate_value(
                descend(&mut value, dice),
                descend(&mut donor, dice).take(),
                dice,
            );
            lines[here] = format!("{prefix}{value}");
        }
    }
    Some(lines.join("\n"))
}

fn split(line: &str) -> Option<(&str, Value)> {
    let (prefix, json) = line.split_at(line.find('{')?);
    Some((prefix, serde_json::from_str(json).ok()?))
}

/// The value, or one within it.
fn descend<'a>(value: &'a mut Value, dice: &mut Dice) -> &'a mut Value {
    let count = value
        .as_array()
        .map(Vec::len)
        .or(value.as_object().map(|fields| fields.len()))
        .unwrap_or(0);
    if count == 0 || dice.below(5) == 0 {
        return value;
    }
    let child = match value {
        Value::Object(fields) => fields.values_mut().nth(dice.below(count)),
        list => list.get_mut(dice.below(count)),
    };
    descend(child.expect("the index is below the count"), dice)
}

fn mutate_value(value: &mut Value, donor: Value, dice: &mut Dice) {
    match (dice.below(8), &mut *value, donor) {
        (0, _, donor) => *value = donor,
        (1, ..) => *value = edge_case(dice),
        (2..5, Value::Object(fields), Value::Object(more)) => fields.extend(more),
        (_, Value::Object(fields), _) => fields.retain(|_, _| dice.below(4) > 0),
        (2..4, Value::Array(items), _) => items.extend(items.clone()),
        (4..6, Value::Array(items), donor) => items.insert(dice.below(items.len() + 1), donor),
        (_, Value::Array(items), _) => items.retain(|_| dice.below(2) > 0),
        (_, Value::String(text), _) => {
            let mut bytes = [text.as_bytes(), &[0; 32]].concat();
            let size = libfuzzer_sys::fuzzer_mutate(&mut bytes, text.len(), text.len() + 32);
            *text = String::from_utf8_lossy(&bytes[..size]).into_owned();
        }
        (_, Value::Number(_), _) => {
            let large = [u32::MAX.into(), i64::MAX as u64, u64::MAX];
            *value = large
                .get(dice.below(8))
                .copied()
                .unwrap_or(dice.below(8) as u64)
                .into();
        }
        (_, Value::Bool(flag), _) => *flag = !*flag,
        (_, Value::Null, donor) => *value = donor,
    }
}

fn edge_case(dice: &mut Dice) -> Value {
    match dice.below(12) {
        0 => Value::Null,
        1 => json!(false),
        2 => json!(-1),
        3 => json!(i64::MIN),
        4 => json!(1.5e300),
        5 => json!(""),
        6 => json!("\0\r\n\u{2028}"),
        7 => json!("é".repeat(dice.below(600))),
        8 => json!([]),
        9 => json!({}),
        // Around the deepest value that is stored, and the deepest that serde_json reads.
        depth => (0..(depth - 9) * 64 - dice.below(8))
            .fold(Value::Null, |inner, _| Value::Array(vec![inner])),
    }
}

/// The same seed gives the same mutation, as libFuzzer asks.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}
