//! Options from JSON, and reports as JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tensorlathe_core::{Error, Result};

/// Options that are nested under these names are plain keywords in Python, so an error does not name them.
const GROUPS: [&str; 2] = ["quantizing", "media"];

/// An error names the option that is wrong.
pub fn parse_options<T: DeserializeOwned>(json: &str) -> Result<T> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| bad_option(&error))
}

fn bad_option(error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
    let message = error.inner().to_string();
    // A line and a column in a text that the user never saw would not help.
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let keyword = error.path().iter().map(ToString::to_string).find(|name| !GROUPS.contains(&name.as_str()));
    match keyword {
        Some(keyword) => Error::bad_option(cause).within(keyword),
        None => Error::bad_option(cause),
    }
}

pub fn to_json(fields: &impl Serialize) -> Result<String> {
    serde_json::to_string(fields).map_err(Error::new)
}
