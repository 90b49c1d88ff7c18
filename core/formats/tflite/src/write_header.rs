//! What a written file holds beside its graph, and the shapes that its tensors start with.

use std::collections::HashMap;

use bytes::Bytes;
use tensorlathe_format::Conversion;
use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::Source;
use tensorlathe_ir::{Dim, Symbol, Type};

use crate::attachments::{Attachments, OUR_DESCRIPTION, description_of, is_lasting, kept_attachments};
use crate::metadata_schema;

/// All that the writer needs but the graphs.
pub struct Header {
    /// One for each entry.
    pub signatures: Vec<Signature>,
    pub description: String,
    pub metadata: Vec<(String, Bytes)>,
}

impl Header {
    /// The `conversion` is that of the first entry. What it has `described` takes the place of the source's description.
    pub fn new(conversion: &Conversion, signatures: Vec<Signature>, described: Option<Bytes>) -> Self {
        let source = conversion.source;
        let mut metadata = if source.format == crate::ID {
            kept_attachments(conversion).buffers
        } else {
            source.attached_files.clone()
        };
        metadata.retain(|(name, _)| is_lasting(name));
        if let Some(bytes) = described {
            metadata.retain(|(name, _)| name != metadata_schema::NAME);
            metadata.push((metadata_schema::NAME.into(), bytes));
        }
        Self { signatures, description: description_of(source).unwrap_or(OUR_DESCRIPTION).into(), metadata }
    }
}

/// What the writer needs of one entry but its graph.
pub struct Signature {
    pub key: String,
    /// The default sizes that the source gives to its inputs' free axes.
    pub default_sizes: HashMap<Symbol, i64>,
}

impl Signature {
    pub fn new(Conversion { source, lowered, .. }: &Conversion) -> Self {
        Self {
            key: source.signatures.first().map_or("serving_default", String::as_str).into(),
            default_sizes: default_sizes_of(source, lowered),
        }
    }
}

fn default_sizes_of(source: &Source, lowered: &Lowered) -> HashMap<Symbol, i64> {
    let mut sizes = HashMap::new();
    let Some(attachments) = source.extras::<Attachments>() else { return sizes };
    for (value, shape) in &attachments.default_shapes {
        if let Some(dims) = &lowered.values[value.0].dims
            && dims.len() == shape.len()
        {
            sizes.extend(dims.iter().zip(shape).filter_map(|(dim, &size)| Some((dim.symbol()?.clone(), size))));
        }
    }
    sizes
}

/// What the inputs' free sizes are until an input is resized.
#[derive(Clone, Default)]
pub struct DefaultSizes {
    given: HashMap<Symbol, i64>,
    /// The size of each free axis that is not given, unless it is a batch.
    fallback: i64,
}

impl DefaultSizes {
    /// A size that the source does not give is 1, unless that would leave one of `types` empty.
    pub fn choose(given: &HashMap<Symbol, i64>, types: &[Type]) -> Self {
        for fallback in [1, 8, 32, 64, 128, 256, 512] {
            let sizes = Self { given: given.clone(), fallback };
            if types.iter().flat_map(|ty| &ty.dims).all(|dim| dim.is(0) || sizes.evaluate(dim) > 0) {
                return sizes;
            }
        }
        Self { given: given.clone(), fallback: 1 }
    }

    /// What `dim` is at the default sizes. A size that depends on data counts as 1.
    pub fn evaluate(&self, dim: &Dim) -> i64 {
        let size_of = |symbol: &Symbol| {
            let fallback = if symbol.name().starts_with("batch") { 1 } else { self.fallback };
            symbol.is_input().then(|| Dim::from(self.given.get(symbol).copied().unwrap_or(fallback)))
        };
        dim.substitute(&size_of).known().unwrap_or(1)
    }
}
