//! The attributes and names of a function's arguments and results.

use tensorlathe_format::source::Attr;
use tensorlathe_mlir_syntax::NAME_ATTR;
use tensorlathe_mlir_syntax::syntax::{Op, field};

/// An argument or a result of a function, by its index.
#[derive(Clone, Copy)]
pub enum FunctionPort {
    Argument(usize),
    Result(usize),
}

impl FunctionPort {
    pub fn attr<'a>(self, function: &'a Op, name: &str) -> Option<&'a Attr> {
        let (list, index) = match self {
            Self::Argument(index) => ("arg_attrs", index),
            Self::Result(index) => ("res_attrs", index),
        };
        field(function.attr(list)?.as_list()?.get(index), name)
    }

    /// The name that this project or TensorFlow has written for it. `keeps_suffix` keeps the `:0` of a tensor's name.
    pub fn name(self, function: &Op, keeps_suffix: bool) -> Option<String> {
        self.attr(function, NAME_ATTR)
            .and_then(Attr::as_text)
            .or_else(|| self.signature_key(function))
            .or_else(|| self.tensor_name(function, keeps_suffix))
            .or_else(|| self.attr(function, "tf._user_specified_name")?.as_text())
            .map(String::from)
    }

    /// Its key in a SavedModel's signature.
    fn signature_key<'a>(self, function: &'a Op) -> Option<&'a str> {
        self.attr(function, "tf_saved_model.index_path")?.as_list()?.last()?.as_text()
    }

    /// Its entry in the function's list of feeds or of fetches.
    fn tensor_name<'a>(self, function: &'a Op, keeps_suffix: bool) -> Option<&'a str> {
        let (list, index) = match self {
            Self::Argument(index) => ("inputs", index),
            Self::Result(index) => ("outputs", index),
        };
        let name = field(function.attr("tf.entry_function"), list)?.as_text()?.split(',').nth(index)?;
        let name = if keeps_suffix { name } else { name.trim_end_matches(":0") };
        (!name.is_empty()).then_some(name)
    }
}
