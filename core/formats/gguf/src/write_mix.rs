//! Which type each tensor gets in a file of some type. The mixes are llama-quantize's, so that a name such as `Q4_K_M`
//! means the same size and speed here as there.

use tensorlathe_architectures::{Network, Part, Place, Weight};
use tensorlathe_ggml_blocks::BlockType;
use tensorlathe_ir::DType;

/// From this many heads for each key head on, the values are so few that more bits for them cost little.
const MANY_HEADS_PER_KEY: usize = 4;

/// The types of a whole file, with their numbers in `general.file_type`.
#[derive(Clone, Copy, PartialEq)]
pub enum FileType {
    F32 = 0,
    F16 = 1,
    Bf16 = 32,
    Q8_0 = 7,
    Q4_0 = 2,
    Iq4Nl = 25,
    Q4KM = 15,
}

/// How a file holds the elements of one tensor.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Floats(DType),
    Blocks(&'static BlockType),
}

impl Storage {
    /// The one that holds a weight as it is.
    pub(crate) fn of(weight: &Weight) -> Self {
        let entry = weight.entry.as_ref().filter(|entry| entry.is_in_blocks());
        match (entry.and_then(|entry| BlockType::named(entry.dtype)), weight.values.dtype()) {
            (Some(block_type), _) => Self::Blocks(block_type),
            (None, dtype @ (DType::F16 | DType::BF16)) => Self::Floats(dtype),
            (None, _) => Self::Floats(DType::F32),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Floats(DType::F16) => "F16",
            Self::Floats(DType::BF16) => "BF16",
            Self::Floats(_) => "F32",
            Self::Blocks(block_type) => block_type.name,
        }
    }

    pub(crate) fn number(self) -> u32 {
        match self {
            Self::Floats(DType::F16) => 1,
            Self::Floats(DType::BF16) => 30,
            Self::Floats(_) => 0,
            Self::Blocks(block_type) => block_type.number as u32,
        }
    }

    pub(crate) fn bytes_of(self, elements: u64) -> u64 {
        match self {
            Self::Floats(dtype) => elements * dtype.size() as u64,
            Self::Blocks(block_type) => elements / block_type.elements as u64 * block_type.bytes as u64,
        }
    }
}

/// The choice of types for one network.
pub(crate) struct Mix<'a> {
    pub network: &'a Network,
    /// With none, each matrix keeps its type.
    pub file_type: Option<FileType>,
    pub is_calibrated: bool,
}

impl Mix<'_> {
    pub fn storage(&self, place: Place, weight: &Weight) -> Storage {
        // llama.cpp takes these only as `float32`, or they are too small to matter.
        let is_small = matches!(place.part, Part::Positions | Part::TokenTypes | Part::Pooler | Part::Classifier);
        if is_small || weight.values.shape().len() < 2 {
            return Storage::Floats(DType::F32);
        }
        let mut name = match self.file_type {
            None => return Storage::of(weight),
            Some(FileType::F32) => return Storage::Floats(DType::F32),
            Some(FileType::F16) => return Storage::Floats(DType::F16),
            Some(FileType::Bf16) => return Storage::Floats(DType::BF16),
            Some(file_type) => self.wanted_blocks(file_type, place),
        };
        loop {
            let fits = |block_type: &&BlockType| weight.columns().is_multiple_of(block_type.elements);
            if let Some(block_type) = BlockType::named(name).filter(fits) {
                return Storage::Blocks(block_type);
            }
            // Rows that are not whole blocks of 256 get blocks of 32, with more bits.
            name = match name {
                "Q4_K" => "Q5_0",
                "Q5_K" => "Q5_1",
                "Q6_K" => "Q8_0",
                _ => return Storage::Floats(DType::F16),
            };
        }
    }

    fn wanted_blocks(&self, file_type: FileType, Place { layer, part }: Place) -> &'static str {
        let settings = &self.network.settings;
        let is_tied = !self.network.weights.contains_key(&Part::Output.into());
        let gives_logits = part == Part::Output || (part == Part::Tokens && is_tied);
        let has_values = matches!(part, Part::Value | Part::QueryKeyValue);
        let layer = layer.unwrap_or_default();
        let eighth = settings.layers / 8;
        // These are the first and the last eighth of the layers, and every third in between.
        let is_sensitive = layer < eighth || layer >= 7 * settings.layers / 8 || (layer - eighth) % 3 == 2;
        match file_type {
            FileType::Q8_0 => "Q8_0",
            _ if gives_logits => "Q6_K",
            FileType::Q4KM if (has_values || part == Part::Down) && is_sensitive => "Q6_K",
            FileType::Q4KM => "Q4_K",
            FileType::Iq4Nl if has_values && settings.heads >= MANY_HEADS_PER_KEY * settings.key_heads => "Q5_K",
            FileType::Iq4Nl if part == Part::Down && layer < eighth && !self.is_calibrated => "Q5_K",
            FileType::Iq4Nl => "IQ4_NL",
            _ => "Q4_0",
        }
    }
}
