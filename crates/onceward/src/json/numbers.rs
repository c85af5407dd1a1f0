//! One spelling for each number: `1043.0` and `1.043e3` are `1043`.

use std::collections::BTreeSet;

use serde_json::{Number, Value};

use super::{Invalid, escape};

/// From 2^53 on, one float stands for several whole numbers.
const FIRST_INEXACT: f64 = 9_007_199_254_740_992.0;
/// Each spelling of a key costs a read of the store.
const MAX_SPELLINGS: usize = 32;

#[derive(PartialEq)]
enum Form {
    /// No other JSON number has its value.
    Only,
    /// A float that equals this integer.
    Integer(Number),
    /// A float whose digits name one 64-bit integer, and whose value is another.
    Ambiguous,
}

impl Form {
    fn of(number: &Number) -> Self {
        let Some(float) = number.as_f64() else {
            return Self::Only;
        };
        if !number.is_f64() || float.fract() != 0.0 {
            return Self::Only;
        }
        let Some(integer) = Number::from_i128(float as i128) else {
            return Self::Only;
        };
        if float.abs() < FIRST_INEXACT || float.to_string() == integer.to_string() {
            Self::Integer(integer)
        } else {
            Self::Ambiguous
        }
    }
}

/// Writes each whole float that is exact as an integer, and sorts each object's keys.
#[doc(hidden)]
pub fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Number(number) => {
            if let Form::Integer(integer) = Form::of(number) {
                *number = integer;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(fields) => {
            // Any crate in the build can switch serde_json to insertion order.
            fields.sort_keys();
            fields.values_mut().for_each(normalize_numbers);
        }
        _ => {}
    }
}

/// Refuses a float that could mean either of two integers.
#[doc(hidden)]
pub fn check_exact(value: &Value) -> Result<(), Invalid> {
    match value {
        Value::Number(number) if Form::of(number) == Form::Ambiguous => {
            return Err(Invalid::new(format!(
                "{number} is too large to be exact as a float: write it as an integer, with no point or exponent"
            )));
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check_exact(item).map_err(|fault| fault.within(&index.to_string()))?;
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                check_exact(field).map_err(|fault| fault.within(&escape(name)))?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// The other texts that `key` has where its numbers are written as floats, such as `refund-1043.0`.
/// Format 1 stores hold such keys, and only as hashes. Digits count as a number if `sources` have it.
pub(crate) fn float_spellings(key: &str, sources: &[&Value]) -> Vec<String> {
    let mut numbers = BTreeSet::new();
    for source in sources {
        collect_whole(source, &mut numbers);
    }
    let mut spellings = vec![String::new()];
    let mut rest = key;
    while let Some(first) = rest.chars().next() {
        let run_end = rest.find(|next: char| next.is_ascii_digit() != first.is_ascii_digit());
        let (run, after) = rest.split_at(run_end.unwrap_or(rest.len()));
        rest = after;

        let mut forms = vec![run.to_owned()];
        if let Ok(number) = run.parse::<u64>()
            && numbers.contains(&number)
            && number.to_string() == run
        {
            forms.push(Value::from(number as f64).to_string());
            if run == "0" {
                forms.extend(["-0.0".to_owned(), "-0".to_owned()]);
            }
        }
        if spellings.len() * forms.len() > MAX_SPELLINGS {
            forms.truncate(1);
        }
        let mut longer = Vec::new();
        for start in &spellings {
            longer.extend(forms.iter().map(|form| format!("{start}{form}")));
        }
        spellings = longer;
    }
    spellings.retain(|spelling| spelling != key);
    spellings
}

fn collect_whole(value: &Value, numbers: &mut BTreeSet<u64>) {
    match value {
        Value::Number(number) => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0);
            numbers.extend(whole.map(|float| float.abs() as u64));
        }
        Value::Array(items) => items.iter().for_each(|item| collect_whole(item, numbers)),
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_whole(field, numbers)),
        _ => {}
    }
}
