//! The fields of a JSON file of settings. It remembers which were asked for, so that any other can be refused by name.

use std::cell::RefCell;
use std::collections::HashSet;

use serde_json::{Map, Value};
use tensorlathe_files::{File, damage};
use tensorlathe_ir::{Error, Result};

pub type Fields = Map<String, Value>;

/// A classifier's labels make the largest of these files, at a few megabytes.
const MOST_BYTES: u64 = 1 << 26;

pub fn read_json(file: &File) -> Result<Value> {
    ensure_limit!(file.size() <= MOST_BYTES, "{} is past the limit of 64 MiB", file.name());
    let bytes = file.read_all()?;
    let text = String::from_utf8_lossy(&bytes);
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| damage::damaged(file.name(), &error))
}

pub fn read_fields(file: &File) -> Result<Fields> {
    match read_json(file)? {
        Value::Object(fields) => Ok(fields),
        _ => Err(damage::damaged(file.name(), &"it is no JSON object")),
    }
}

/// The error for a setting that is not known, or has a value that is not.
pub fn refusal(key: &str, value: &Value) -> Error {
    let shown: String = value.to_string().chars().take(80).collect();
    Error::unsupported(format!("the setting \"{key}\": {shown} is not supported"))
}

pub struct Config {
    pub fields: Fields,
    /// If there are any, only the settings among them exist, and the file's other fields are never read.
    defaults: Option<Fields>,
    asked: RefCell<HashSet<String>>,
}

impl Config {
    pub fn new(fields: Fields, defaults: Option<Fields>) -> Self {
        Self { fields, defaults, asked: RefCell::default() }
    }

    /// Whether there is such a setting, even if it is null.
    pub fn knows(&self, key: &str) -> bool {
        self.defaults.as_ref().is_none_or(|defaults| defaults.contains_key(key))
    }

    /// The value of the first of the space-separated `keys` that is set. Architectures have several names for one thing.
    fn typed<'a, T>(&'a self, keys: &str, kind: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let mut found = None;
        for key in keys.split(' ').filter(|key| self.knows(key)) {
            self.asked.borrow_mut().insert(key.into());
            let value = self.fields.get(key).or_else(|| self.defaults.as_ref()?.get(key));
            if let Some(value) = value.filter(|value| found.is_none() && !value.is_null()) {
                found = Some(convert(value).ok_or_else(|| invalid!("the setting \"{key}\" must be {kind}"))?);
            }
        }
        Ok(found)
    }

    pub fn size(&self, keys: &str) -> Result<Option<usize>> {
        let size = |value: &Value| usize::try_from(i32::try_from(value.as_u64()?).ok()?).ok();
        self.typed(keys, "a whole number from 0 to 2147483647", size)
    }

    pub fn number(&self, keys: &str) -> Result<Option<f32>> {
        self.typed(keys, "a number", |value| value.as_f64().map(|number| number as f32))
    }

    pub fn numbers(&self, key: &str) -> Result<Option<Vec<f32>>> {
        let number = |value: &Value| value.as_f64().map(|number| number as f32);
        self.typed(key, "a list of numbers", |value| value.as_array()?.iter().map(number).collect())
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Value::as_bool)
    }

    /// A flag that is off unless it is set.
    pub fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.flag(key)?.unwrap_or(false))
    }

    pub fn text(&self, keys: &str) -> Result<Option<&str>> {
        self.typed(keys, "text", Value::as_str)
    }

    pub fn texts(&self, key: &str) -> Result<Option<Vec<&str>>> {
        self.typed(key, "a list of texts", |value| value.as_array()?.iter().map(Value::as_str).collect())
    }

    pub fn object(&self, keys: &str) -> Result<Option<&Fields>> {
        self.typed(keys, "an object", Value::as_object)
    }

    /// What one of the methods above gives for `keys`, which must be set.
    pub fn required<'a, T>(&'a self, read: fn(&'a Self, &str) -> Result<Option<T>>, keys: &str) -> Result<T> {
        let key = keys.split(' ').find(|key| self.knows(key)).unwrap_or(keys);
        read(self, keys)?.ok_or_else(|| invalid!("the setting \"{key}\" is missing"))
    }

    /// Refuses the first field that is not null, was not asked for, and is not known to change nothing.
    pub fn refuse_rest(&self, changes_nothing: impl Fn(&str, &Value) -> bool) -> Result<()> {
        let asked = self.asked.borrow();
        let mut unread = self.fields.iter().filter(|(key, value)| !asked.contains(*key) && !value.is_null());
        unread.find(|(key, value)| !changes_nothing(key, value)).map_or(Ok(()), |(key, value)| Err(refusal(key, value)))
    }
}

/// Whether a key is among space-separated patterns, in which a `*` at either end stands for any text.
pub fn is_among(patterns: &str, key: &str) -> bool {
    patterns.split_whitespace().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(_), Some(_)) => key.contains(pattern.trim_matches('*')),
        (Some(ending), None) => key.ends_with(ending),
        (None, Some(start)) => key.starts_with(start),
        (None, None) => key == pattern,
    })
}
