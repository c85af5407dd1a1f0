//! The JSON that a caller attaches to a thread or an action.

use serde_json::{Map, Value};

use super::{Invalid, check_exact, normalize_numbers, size};

const MAX_METADATA_BYTES: usize = 16 << 10;

/// The caller's metadata in normal form, with the `fixed` fields in place of their own.
#[doc(hidden)]
pub fn metadata(
    given: Option<Value>,
    fixed: Option<&Map<String, Value>>,
) -> Result<Map<String, Value>, Invalid> {
    merged(given, fixed).map_err(|fault| fault.within("metadata"))
}

fn merged(
    given: Option<Value>,
    fixed: Option<&Map<String, Value>>,
) -> Result<Map<String, Value>, Invalid> {
    let mut fields = match given {
        None | Some(Value::Null) => Map::new(),
        Some(Value::Object(fields)) => fields,
        Some(_) => return Err(Invalid::new("metadata must be a JSON object")),
    };
    fields.extend(fixed.cloned().unwrap_or_default());

    let mut whole = Value::Object(fields);
    if size(&whole, 0)? > MAX_METADATA_BYTES {
        return Err(Invalid::new("metadata has at most 16 KiB of JSON"));
    }
    // It may go into a key, where `7.0` and `7` must read the same.
    check_exact(&whole)?;
    normalize_numbers(&mut whole);
    whole.sort_all_objects();
    Ok(whole
        .as_object_mut()
        .map(std::mem::take)
        .unwrap_or_default())
}
