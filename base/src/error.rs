//! The one error type. Its message is written for the person who dropped the model.

use std::fmt;

/// Why a model could not be read, run or converted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    unsupported: bool,
    /// Whether the accelerator is to blame, and not the model.
    #[doc(hidden)]
    pub is_of_the_device: bool,
    /// The nodes that the message lists, if it lists any.
    #[doc(hidden)]
    pub obstacles: Vec<crate::refusal::Obstacle>,
}

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error that says the input is wrong.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), unsupported: false, is_of_the_device: false, obstacles: vec![] }
    }

    #[doc(hidden)]
    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self { unsupported: true, ..Self::new(message) }
    }

    #[doc(hidden)]
    pub fn of_the_device(self) -> Self {
        Self { is_of_the_device: true, ..self }
    }

    /// Whether the input may well be valid, but uses something that Tensorlathe cannot handle.
    pub fn is_unsupported(&self) -> bool {
        self.unsupported
    }

    /// Prefixes the message with the file, node or tensor that it is about.
    #[doc(hidden)]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::new(format!($($message)*)) };
}

#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::invalid!($($message)*)) };
}

#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {{
        let holds: bool = $holds;
        if !holds { $crate::bail!($($message)*) }
    }};
}

#[macro_export]
macro_rules! unsupported {
    ($($message:tt)*) => { return Err($crate::Error::unsupported(format!($($message)*))) };
}
