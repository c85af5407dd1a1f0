//! What a user says: text and images.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_IMAGES: usize = 20;
const MAX_URL_BYTES: usize = 8 << 10;
const MAX_BASE64_BYTES: usize = 5 << 20;
const MEDIA_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// A user's message, and the default input of an agent.
///
/// In JSON it is a string, or `{"text": "…", "images": […]}`. Reading it refuses an empty message,
/// more than 1 MiB of text, more than 20 images, and an [`Image`] past its own limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserMessage {
    /// The text.
    pub text: String,
    /// The images.
    pub images: Vec<Image>,
}

/// An image in a user's message.
///
/// In JSON it is `{"url": "https://…"}`, `{"media_type": "image/png", "data": "…"}`, or a string
/// that holds an `http`, `https` or base64 `data` URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Image {
    /// An image that the model's vendor fetches. Onceward never does.
    #[non_exhaustive]
    Url {
        /// An `http` or `https` URL of up to 8 KiB.
        url: String,
    },
    /// An image that the message carries.
    #[non_exhaustive]
    Base64 {
        /// `image/png`, `image/jpeg`, `image/gif` or `image/webp`.
        media_type: String,
        /// Up to 5 MiB of standard base64.
        data: String,
    },
}

impl UserMessage {
    /// A message that is this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            images: Vec::new(),
        }
    }

    /// Adds an image.
    #[must_use]
    pub fn image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    /// How a model reads an input that has no renderer.
    pub(super) fn of_input(value: &Value) -> Self {
        match value {
            Value::String(text) if !text.trim().is_empty() => Self::new(text),
            _ => Self::read(value).unwrap_or_else(|_| Self::new(value.to_string())),
        }
    }

    pub(super) fn read(value: &Value) -> Result<Self, String> {
        let mut message = Self::default();
        match value {
            Value::String(text) => message.text.clone_from(text),
            Value::Object(fields) => {
                for (name, field) in fields {
                    message.set(name, field)?;
                }
            }
            _ => return Err("a message is a string, or an object with `text` and `images`".into()),
        }
        if message.text.len() > MAX_TEXT_BYTES {
            return Err(format!(
                "the message's text is larger than {} MiB",
                MAX_TEXT_BYTES >> 20
            ));
        }
        if message.text.trim().is_empty() && message.images.is_empty() {
            return Err("the message is empty".into());
        }
        Ok(message)
    }

    fn set(&mut self, name: &str, field: &Value) -> Result<(), String> {
        match (name, field) {
            ("text" | "images", Value::Null) => {}
            ("text", Value::String(text)) => self.text.clone_from(text),
            ("images", Value::Array(images)) if images.len() <= MAX_IMAGES => {
                let read = |(index, image)| {
                    Image::read(image).map_err(|why| format!("images[{index}]: {why}"))
                };
                self.images = images
                    .iter()
                    .enumerate()
                    .map(read)
                    .collect::<Result<_, _>>()?;
            }
            ("text", _) => return Err("`text` must be a string".into()),
            ("images", _) => {
                return Err(format!("`images` must be a list of at most {MAX_IMAGES}"));
            }
            _ => {
                return Err(format!(
                    "a message has `text` and `images`, but no `{name:.60}`"
                ));
            }
        }
        Ok(())
    }
}

impl Image {
    /// The image at this URL.
    pub fn url(url: impl Into<String>) -> Self {
        Self::Url { url: url.into() }
    }

    /// An image of this media type, in base64.
    pub fn base64(media_type: impl Into<String>, data: impl Into<String>) -> Self {
        Self::Base64 {
            media_type: media_type.into(),
            data: data.into(),
        }
    }

    /// Its URL, which is a `data` URL for an image in base64.
    pub fn to_url(&self) -> String {
        match self {
            Self::Url { url } => url.clone(),
            Self::Base64 { media_type, data } => format!("data:{media_type};base64,{data}"),
        }
    }

    fn read(value: &Value) -> Result<Self, String> {
        let size = value.as_object().map(serde_json::Map::len);
        match (
            value,
            size,
            &value["url"],
            &value["media_type"],
            &value["data"],
        ) {
            (Value::String(url), ..) | (_, Some(1), Value::String(url), ..) => Self::read_url(url),
            (_, Some(2), _, Value::String(media_type), Value::String(data)) => {
                Self::read_base64(media_type, data)
            }
            _ => Err(
                "an image is a URL, or an object with either `url` or `media_type` and `data`"
                    .into(),
            ),
        }
    }

    fn read_url(url: &str) -> Result<Self, String> {
        if let Some((media_type, data)) = url
            .strip_prefix("data:")
            .and_then(|rest| rest.split_once(";base64,"))
        {
            return Self::read_base64(media_type, data);
        }
        let is_web = |(scheme, rest): (&str, &str)| {
            !rest.is_empty()
                && ["http", "https"]
                    .iter()
                    .any(|web| scheme.eq_ignore_ascii_case(web))
        };
        if url.len() > MAX_URL_BYTES {
            return Err(format!(
                "the URL is longer than {} KiB",
                MAX_URL_BYTES >> 10
            ));
        }
        if !url.split_once("://").is_some_and(is_web) {
            return Err("the URL must be an http, https or base64 data URL".into());
        }
        Ok(Self::url(url))
    }

    fn read_base64(media_type: &str, data: &str) -> Result<Self, String> {
        if !MEDIA_TYPES.contains(&media_type) {
            return Err(format!(
                "the media type must be one of {}",
                MEDIA_TYPES.join(", ")
            ));
        }
        // The `base64` command wraps its lines, and vendors refuse that.
        let data = data.replace(['\r', '\n'], "");
        if data.len() > MAX_BASE64_BYTES {
            return Err(format!(
                "the image is larger than {} MiB of base64",
                MAX_BASE64_BYTES >> 20
            ));
        }
        let digits = data.trim_end_matches('=');
        let padded = data.len().is_multiple_of(4) && data.len() - digits.len() <= 2;
        let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/".contains(&byte);
        if digits.is_empty() || !padded || !digits.bytes().all(is_digit) {
            return Err("the data is not standard, padded base64".into());
        }
        Ok(Self::base64(media_type, data))
    }
}

impl From<&str> for UserMessage {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for UserMessage {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl Serialize for UserMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.images.is_empty() {
            return self.text.serialize(serializer);
        }
        json!({"text": self.text, "images": self.images}).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for UserMessage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

// These schemas list types instead of using `anyOf`, whose errors name no cause.
impl JsonSchema for UserMessage {
    fn schema_name() -> Cow<'static, str> {
        "UserMessage".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let image = generator.subschema_for::<Image>();
        json_schema!({
            "description": "A user's message: its text, or an object with text and images.",
            "type": ["string", "object"],
            "properties": {
                "text": {"type": ["string", "null"]},
                "images": {"type": ["array", "null"], "items": image, "maxItems": MAX_IMAGES},
            },
            "additionalProperties": false,
        })
    }
}

impl JsonSchema for Image {
    fn schema_name() -> Cow<'static, str> {
        "Image".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "An image: a URL, or an object with either `url` or `media_type` and base64 `data`.",
            "type": ["string", "object"],
            "properties": {"url": {"type": "string"}, "media_type": {"enum": MEDIA_TYPES}, "data": {"type": "string"}},
            "additionalProperties": false,
        })
    }
}
