//! Knows the inputs of a language model by their names, whoever exported it, and fills them.

use tensorlathe_architectures::names;
use tensorlathe_core::{DType, Model, Result, Size, Tensor, ValueInfo};

pub type Inputs = Vec<(String, Tensor)>;

/// What an input is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Tokens,
    Mask,
    TokenTypes,
    Positions,
    /// Whether the cache holds anything. optimum merges a graph for the prompt and one for later steps under this.
    HasPast,
    /// For how many of the last tokens logits are wanted.
    LogitRows,
    Cache,
}

fn purpose_of(name: &str) -> Option<Purpose> {
    Some(match name.trim_start_matches("serving_default_").trim_end_matches(":0") {
        names::TOKENS | "tokens" | "token_ids" | "input_word_ids" => Purpose::Tokens,
        names::MASK | "padding_mask" | "input_mask" => Purpose::Mask,
        names::TOKEN_TYPES | "segment_ids" | "input_type_ids" => Purpose::TokenTypes,
        "position_ids" | "cache_position" | "input_pos" => Purpose::Positions,
        "use_cache_branch" => Purpose::HasPast,
        "num_logits_to_keep" => Purpose::LogitRows,
        name if name.starts_with("past_") || name.starts_with("kv_cache_") => Purpose::Cache,
        _ => return None,
    })
}

/// Whether a model has an input for this.
pub fn takes(model: &Model, purpose: Purpose) -> bool {
    model.lowered.inputs.iter().any(|port| purpose_of(&port.name) == Some(purpose))
}

/// The output that continues a cache. TFLite gives it the name of the input.
fn output_of_cache(input: &str) -> String {
    let rest = input.strip_prefix("past_key_values").or(input.strip_prefix("past"));
    rest.map_or_else(|| input.into(), |rest| format!("present{rest}"))
}

struct Port {
    name: String,
    purpose: Purpose,
    dtype: DType,
    shape: Vec<Size>,
}

impl Port {
    /// The size of the axis that lies so far from the end, if it is fixed.
    fn fixed_size(&self, from_end: usize) -> Option<usize> {
        match self.shape.iter().rev().nth(from_end)? {
            Size::Fixed(size) => Some(*size as usize),
            _ => None,
        }
    }
}

/// The inputs of one model.
pub struct Ports {
    ports: Vec<Port>,
    fixed_length: Option<usize>,
}

/// What one run is given.
pub struct Feed<'a> {
    /// The new tokens of each sequence.
    pub rows: &'a [&'a [u32]],
    /// How many tokens the cache holds.
    pub start: usize,
    pub padding: u32,
}

impl Ports {
    pub fn of(model: &Model) -> Result<Self> {
        Self::among(model.inputs())
    }

    pub fn among(inputs: Vec<ValueInfo>) -> Result<Self> {
        let mut ports = vec![];
        for input in inputs {
            let purpose = purpose_of(&input.name);
            let Some((purpose, dtype)) = purpose.zip(input.dtype.as_deref().and_then(DType::from_name)) else {
                unsupported!("it is not known what a text gives its input \"{}\", {}", input.name, input.type_text())
            };
            let shape = input.shape.unwrap_or_else(|| vec![Size::Unknown; 2]);
            ports.push(Port { name: input.name, purpose, dtype, shape });
        }
        let tokens = ports.iter().find(|port| port.purpose == Purpose::Tokens);
        let fixed_length = tokens.and_then(|port| port.fixed_size(0)).filter(|&length| length > 0);
        Ok(Self { ports, fixed_length })
    }

    /// The same for a part of a model, which takes so many tokens even if it has no input for them.
    pub fn taking(self, length: usize) -> Self {
        Self { fixed_length: Some(length), ..self }
    }

    fn of_purpose(&self, purpose: Purpose) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(move |port| port.purpose == purpose)
    }

    /// How many tokens each run must be given, if that is fixed.
    pub fn fixed_length(&self) -> Option<usize> {
        self.fixed_length
    }

    /// How many tokens the cache has room for, if that is fixed.
    pub fn capacity(&self) -> Option<usize> {
        self.of_purpose(Purpose::Cache).next()?.fixed_size(1)
    }

    /// Each output of the cache, with the input that it becomes.
    pub fn cache_pairs(&self) -> Vec<(String, String)> {
        self.of_purpose(Purpose::Cache).map(|port| (output_of_cache(&port.name), port.name.clone())).collect()
    }

    /// A cache that holds no tokens. Its last axes are the batch, the heads, the tokens and a head's features.
    pub fn empty_cache(&self, batch: usize, head_width: &dyn Fn() -> Result<Option<usize>>) -> Result<Inputs> {
        let mut cache = vec![];
        for port in self.of_purpose(Purpose::Cache) {
            let mut shape = vec![];
            for from_end in (0..port.shape.len()).rev() {
                let size = match (port.fixed_size(from_end), from_end) {
                    (None, 0) => head_width()?,
                    (None, 1) => Some(0),
                    (None, 3) => Some(batch),
                    (size, _) => size,
                };
                let Some(size) = size else { unsupported!("the shape of its cache \"{}\" is not known", port.name) };
                shape.push(size);
            }
            let bytes = vec![0u8; tensorlathe_ir::element_count(port.dtype, &shape)? * port.dtype.size()];
            cache.push((port.name.clone(), Tensor::from_bytes(port.dtype, &shape, bytes)?));
        }
        Ok(cache)
    }

    /// Every input but the cache. Short rows are padded at their end.
    pub fn inputs(&self, feed: &Feed) -> Result<Inputs> {
        let Feed { rows, start, padding } = *feed;
        let length = self.fixed_length().or(rows.iter().map(|row| row.len()).max()).unwrap_or(0);
        let mut inputs = vec![];
        for port in self.ports.iter().filter(|port| port.purpose != Purpose::Cache) {
            let columns = match port.purpose {
                Purpose::Mask => port.fixed_size(0).unwrap_or(start + length),
                Purpose::HasPast | Purpose::LogitRows => 1,
                _ => length,
            };
            let element = |row: &[u32], column: usize| match port.purpose {
                Purpose::Tokens => i64::from(row.get(column).copied().unwrap_or(padding)),
                Purpose::Mask => i64::from(column < start + row.len()),
                Purpose::Positions if column < row.len() => (start + column) as i64,
                Purpose::HasPast => i64::from(start > 0),
                Purpose::LogitRows => length as i64,
                Purpose::Positions | Purpose::TokenTypes | Purpose::Cache => 0,
            };
            let (shape, rows) = match port.shape.len() {
                0 => (vec![], &rows[..1]),
                1 => (vec![columns], &rows[..1]),
                _ => (vec![rows.len(), columns], rows),
            };
            let elements = rows.iter().flat_map(|row| (0..columns).map(move |column| element(row, column)));
            inputs.push((port.name.clone(), Tensor::from_ints(port.dtype, &shape, elements.collect())?));
        }
        Ok(inputs)
    }
}
