//! Checks against JSON Schema, and the normal form of a value that fits.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use jsonschema::{ValidationError, Validator, ValidatorMap};
use parking_lot::Mutex;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Invalid, check, check_exact, defaults, normalize_numbers};

/// A JSON Schema, ready to check values. A `$ref` in it fetches nothing. Cloning is cheap.
#[derive(Clone)]
pub struct Schema(Arc<Compiled>);

struct Compiled {
    source: Value,
    validator: Validator,
    has_defaults: bool,
    /// A validator for each subschema, by its pointer. Only defaults need these, and the patterns.
    parts: OnceLock<Option<ValidatorMap>>,
    patterns: Mutex<HashMap<String, Option<Validator>>>,
}

impl Schema {
    /// Compiles a schema.
    pub fn new(schema: Value) -> Result<Self, Invalid> {
        check(&schema)?;
        let options = jsonschema::options()
            .offline()
            .should_validate_formats(true);
        let validator = options.build(&schema).map_err(|error| describe(&error))?;
        let first_default = defaults::find(&schema, "#", &|part| part.get("default").is_some());
        Ok(Self(Arc::new(Compiled {
            source: schema,
            validator,
            has_defaults: first_default.is_some(),
            parts: OnceLock::new(),
            patterns: Mutex::default(),
        })))
    }

    /// The schema of a Rust type, with its doc comments and constraints.
    pub fn of<T: JsonSchema>() -> Result<Self, Invalid> {
        Self::new(schema_value::<T>())
    }

    /// The schema as JSON.
    pub fn as_value(&self) -> &Value {
        &self.0.source
    }

    /// Checks a value. The error has the path of the first fault, and names the next few too.
    pub fn check(&self, value: &Value) -> Result<(), Invalid> {
        if self.0.validator.is_valid(value) {
            return Ok(());
        }
        let mut errors = self.0.validator.iter_errors(value).take(5);
        let Some(first) = errors.next() else {
            return Err(Invalid::new("the value does not fit the schema"));
        };
        let mut fault = describe(&first);
        for error in errors {
            fault.message += &format!("; {}", describe(&error));
        }
        Err(fault)
    }

    /// Checks a value, and gives its normal form, which all values share that this schema calls equal.
    ///
    /// Whole numbers are integers, keys are sorted and defaults are filled in. A float that could mean
    /// either of two integers, such as `1.2345678901234568e18`, is refused. A tool's arguments are in this
    /// form before anything reads them.
    ///
    /// ```
    /// use serde_json::json;
    ///
    /// let schema = onceward::json::Schema::new(json!({"properties": {"cents": {"default": 500}}}))?;
    /// assert_eq!(schema.normalize(&json!({"order": 1043.0}))?.to_string(), r#"{"cents":500,"order":1043}"#);
    /// # Ok::<(), onceward::json::Invalid>(())
    /// ```
    pub fn normalize(&self, value: &Value) -> Result<Value, Invalid> {
        check_exact(value)?;
        self.normalize_own(value)
    }

    /// As [`normalize`](Self::normalize), for a value that the program made, whose large floats are meant.
    pub(crate) fn normalize_own(&self, value: &Value) -> Result<Value, Invalid> {
        let mut value = value.clone();
        normalize_numbers(&mut value);
        self.check(&value)?;
        if self.0.has_defaults {
            defaults::fill(self, &mut value)?;
            value.sort_all_objects();
            check(&value)?;
            self.check(&value)?;
        }
        Ok(value)
    }

    /// Whether any part of it has a `default`.
    #[doc(hidden)]
    pub fn has_defaults(&self) -> bool {
        self.0.has_defaults
    }

    /// Whether this property of the whole value has a `default` other than null.
    #[doc(hidden)]
    pub fn has_default(&self, property: &str) -> bool {
        self.0.has_defaults && defaults::has_default(self, property)
    }

    pub(super) fn part_accepts(&self, pointer: &str, value: &Value) -> bool {
        let parts = self.0.parts.get_or_init(|| {
            let options = jsonschema::options()
                .offline()
                .should_validate_formats(true);
            options.build_map(self.as_value()).ok()
        });
        let part = parts.as_ref().and_then(|parts| parts.get(pointer));
        part.is_some_and(|part| part.is_valid(value))
    }

    /// It asks the validator, so that a pattern means the same here as in a check.
    pub(super) fn pattern_matches(&self, pattern: &str, text: &str) -> bool {
        let mut patterns = self.0.patterns.lock();
        let validator = patterns.entry(pattern.to_owned()).or_insert_with(|| {
            jsonschema::options()
                .offline()
                .build(&json!({"pattern": pattern}))
                .ok()
        });
        validator
            .as_ref()
            .is_some_and(|validator| validator.is_valid(&text.into()))
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_value().fmt(f)
    }
}

/// Inlined where it can be, since several providers do not follow `$ref`.
pub(crate) fn schema_value<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn describe(error: &ValidationError<'_>) -> Invalid {
    let mut message = error.to_string();
    if message.len() > 300 {
        message = format!("{:.300}", error.masked().to_string());
    }
    Invalid {
        path: error.instance_path().to_string(),
        message,
    }
}
