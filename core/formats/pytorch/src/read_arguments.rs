//! Reads the schema's `Argument`, which is what a node takes and gives, and what a graph does.

use serde_json::Value as Json;
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Result};

use crate::json::{self, case, malformed, text};
use crate::read_types::element_type;

/// The schema's `MemoryFormat`.
const MEMORY_FORMATS: [&str; 5] =
    ["unknown", "contiguous_format", "channels_last", "channels_last_3d", "preserve_format"];

pub enum Written<'a> {
    None,
    /// A value of the graph, by its name. One that is not a tensor has the type of its Python number.
    Named {
        name: &'a str,
        number: Option<DType>,
    },
    Fixed(Attr),
    List(Vec<Written<'a>>),
    Graph(&'a Json),
}

impl<'a> Written<'a> {
    pub fn read(argument: &'a Json) -> Result<Self> {
        let (kind, contents) = case(argument)?;
        Self::of_kind(kind, contents)
    }

    fn of_kind(kind: &str, contents: &'a Json) -> Result<Self> {
        let fixed = |attr: Option<Attr>| attr.map(Self::Fixed).ok_or_else(|| malformed(kind));
        match kind {
            "as_none" => Ok(Self::None),
            "as_tensor" => Ok(Self::Named { name: text(contents, "name")?, number: None }),
            "as_optional_tensor" => Self::read(contents),
            "as_sym_int" => Self::number(contents, DType::I64),
            "as_sym_float" => Self::number(contents, DType::F64),
            "as_sym_bool" => Self::number(contents, DType::Bool),
            "as_int" | "as_layout" => fixed(contents.as_i64().map(Attr::Int)),
            "as_float" => fixed(json::float(contents).map(Attr::Double)),
            "as_bool" => fixed(contents.as_bool().map(Attr::Bool)),
            "as_string" | "as_operator" => fixed(contents.as_str().map(Attr::from)),
            "as_complex" => fixed(complex_number(contents)),
            "as_scalar_type" => fixed(Some(element_type(contents)?.dtype.into())),
            "as_memory_format" => {
                fixed(contents.as_u64().and_then(|code| Some((*MEMORY_FORMATS.get(code as usize)?).into())))
            }
            "as_device" => fixed(contents["type"].as_str().map(Attr::from)),
            "as_graph" => Ok(Self::Graph(&contents["graph"])),
            "as_nested_tensors" => Self::list("as_tensors", contents),
            "as_int_lists" => Self::list("as_ints", contents),
            "as_float_lists" => Self::list("as_floats", contents),
            _ => match kind.strip_suffix('s') {
                Some(element_kind) if contents.is_array() => Self::list(element_kind, contents),
                // Such as a custom object. No rule reads one, so its node is shown and refused.
                _ => fixed(Some(kind.trim_start_matches("as_").into())),
            },
        }
    }

    fn number(contents: &'a Json, dtype: DType) -> Result<Self> {
        match case(contents)? {
            ("as_name", Json::String(name)) => Ok(Self::Named { name, number: Some(dtype) }),
            (kind, fixed) => Self::of_kind(kind, fixed),
        }
    }

    fn list(element_kind: &str, contents: &'a Json) -> Result<Self> {
        let elements = json::items(contents).iter().map(|element| Self::of_kind(element_kind, element));
        Ok(Self::List(elements.collect::<Result<_>>()?))
    }

    /// The elements of these arguments, with each list's in its place.
    pub fn flattened(arguments: &'a [Json]) -> Result<Vec<Self>> {
        let mut elements = Vec::new();
        for argument in arguments {
            Self::read(argument)?.add_elements(&mut elements);
        }
        Ok(elements)
    }

    pub fn add_elements(self, elements: &mut Vec<Self>) {
        match self {
            Self::List(list) => list.into_iter().for_each(|element| element.add_elements(elements)),
            element => elements.push(element),
        }
    }
}

fn complex_number(contents: &Json) -> Option<Attr> {
    let part = |name: &str| Some((name.to_string(), Attr::Double(json::float(&contents[name])?)));
    Some(Attr::Dict(vec![part("real")?, part("imag")?]))
}
