//! The one error type. Its message is written for the person who dropped the model.

use std::fmt;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize};

use crate::refusal::Obstacle;

/// What is to blame for an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A model or a file of data is missing, damaged or inconsistent, or a result cannot be written.
    BadFile,
    /// The model may well be valid, but Tensorlathe, the target or this machine lacks something that it needs.
    Unsupported,
    /// An option, an argument or an input of a run does not fit the model.
    BadOption,
    /// Something is larger, or nests more deeply, than a stated limit.
    Limit,
    /// A result does not match its source.
    Check,
}

/// Why a model could not be read, run or converted.
///
/// It is serialized with the fields `kind`, `message`, `file` and `node`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

/// Boxed, since nearly every function returns a `Result`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    file: Option<String>,
    node: Option<String>,
    /// Whether this began as `Unsupported`. It stays so when the kind is changed.
    input_may_be_valid: bool,
    is_device_failure: bool,
    obstacles: Vec<Obstacle>,
}

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error that says the input is wrong.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of_kind(ErrorKind::BadFile, message.to_string())
    }

    /// An error of any kind. The macros of this crate call it.
    #[doc(hidden)]
    pub fn of_kind(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details {
            kind,
            message,
            file: None,
            node: None,
            input_may_be_valid: kind == ErrorKind::Unsupported,
            is_device_failure: false,
            obstacles: vec![],
        }))
    }

    #[doc(hidden)]
    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self::of_kind(ErrorKind::Unsupported, message.to_string())
    }

    #[doc(hidden)]
    pub fn bad_option(message: impl fmt::Display) -> Self {
        Self::of_kind(ErrorKind::BadOption, message.to_string())
    }

    /// What is to blame.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file that it is about, as the message names it.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The node that it is about. If the message lists several, this is the first in running order.
    pub fn node(&self) -> Option<&str> {
        self.0.node.as_deref()
    }

    /// Whether the input may well be valid, but uses something that Tensorlathe cannot handle.
    pub fn is_unsupported(&self) -> bool {
        self.0.input_may_be_valid
    }

    /// Whether the accelerator is to blame, and not the model.
    #[doc(hidden)]
    pub fn is_device_failure(&self) -> bool {
        self.0.is_device_failure
    }

    /// The nodes that the message lists, if it lists any.
    #[doc(hidden)]
    pub fn obstacles(&self) -> &[Obstacle] {
        &self.0.obstacles
    }

    /// Blames the accelerator, and not the model.
    #[doc(hidden)]
    pub fn blaming_the_device(mut self) -> Self {
        self.0.is_device_failure = true;
        self
    }

    #[doc(hidden)]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Blames what the caller gave, unless a file or something else is already known to be at fault.
    #[doc(hidden)]
    pub fn blaming_the_caller(self) -> Self {
        let is_unexplained = self.kind() == ErrorKind::BadFile && self.file().is_none();
        if is_unexplained { self.with_kind(ErrorKind::BadOption) } else { self }
    }

    /// Attaches the nodes that the message lists. The first becomes the error's node.
    pub fn listing(mut self, obstacles: Vec<Obstacle>) -> Self {
        self.0.node = obstacles.first().map(|obstacle| obstacle.node.clone());
        self.0.obstacles = obstacles;
        self
    }

    /// Prefixes the message with the tensor, the line or the step that it is about.
    #[doc(hidden)]
    pub fn within(self, place: impl fmt::Display) -> Self {
        self.prefixed(&place)
    }

    /// This is not generic, so that `within` adds little code for each type that it is called with.
    fn prefixed(mut self, place: &dyn fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Says which file the message is about, unless an inner one has been named.
    #[doc(hidden)]
    pub fn about_file(mut self, file: &str) -> Self {
        self.0.file.get_or_insert_with(|| file.into());
        self
    }

    /// The same for a node.
    #[doc(hidden)]
    pub fn about_node(mut self, node: &str) -> Self {
        self.0.node.get_or_insert_with(|| node.into());
        self
    }

    /// Prefixes the message with the file that it is about.
    #[doc(hidden)]
    pub fn in_file(self, file: &str) -> Self {
        self.about_file(file).within(file)
    }

    /// Prefixes the message with the node that it is about.
    #[doc(hidden)]
    pub fn at_node(self, node: &str) -> Self {
        self.about_node(node).within(format_args!("node \"{node}\""))
    }

    /// Adds to the end of the message.
    #[doc(hidden)]
    pub fn followed_by(mut self, remark: &str) -> Self {
        self.0.message += remark;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 4)?;
        fields.serialize_field("kind", &self.0.kind)?;
        fields.serialize_field("message", &self.0.message)?;
        fields.serialize_field("file", &self.0.file)?;
        fields.serialize_field("node", &self.0.node)?;
        fields.end()
    }
}

/// An error of the kind `BadFile`.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::of_kind($crate::ErrorKind::BadFile, format!($($message)*)) };
}

/// An error of the kind `BadOption`.
#[macro_export]
macro_rules! bad_option {
    ($($message:tt)*) => { $crate::Error::of_kind($crate::ErrorKind::BadOption, format!($($message)*)) };
}

/// An error of the kind `Limit`.
#[macro_export]
macro_rules! past_limit {
    ($($message:tt)*) => { $crate::Error::of_kind($crate::ErrorKind::Limit, format!($($message)*)) };
}

/// Returns an error of the kind `BadFile`.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::invalid!($($message)*)) };
}

/// Returns an error of the kind `BadFile` unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {{
        let holds: bool = $holds;
        if !holds { $crate::bail!($($message)*) }
    }};
}

/// Like `ensure!`, for what must hold of an option.
#[macro_export]
macro_rules! ensure_option {
    ($holds:expr, $($message:tt)*) => {{
        let holds: bool = $holds;
        if !holds { return Err($crate::bad_option!($($message)*)) }
    }};
}

/// Like `ensure!`, for a stated limit.
#[macro_export]
macro_rules! ensure_limit {
    ($holds:expr, $($message:tt)*) => {{
        let holds: bool = $holds;
        if !holds { return Err($crate::past_limit!($($message)*)) }
    }};
}

/// Returns an error of the kind `Unsupported`.
#[macro_export]
macro_rules! unsupported {
    ($($message:tt)*) => { return Err($crate::Error::of_kind($crate::ErrorKind::Unsupported, format!($($message)*))) };
}
