//! The blocks that a weight is to be rounded to, and that rounding, which goes by runs of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_architectures::{Network, Part, Place, Weight};
use tensorlathe_core::{DType, Format, Result, Tensor};
use tensorlathe_files::File;
use tensorlathe_format::{BlockForm, BlockQuery};
use tensorlathe_ggml_blocks::BlockType;
use tensorlathe_ir::{BlockMatrix, Constant, Grid};
use tensorlathe_rounding::{Correction, IntegerGrid};
use tensorlathe_weight_files::{Entry, about};

use crate::export::has_kernel;

/// The weights that are to be rounded.
pub type Forms = BTreeMap<Place, Form>;

#[derive(Clone, Copy)]
pub enum Form {
    Ggml(&'static BlockType),
    /// ONNX's or TFLite's.
    Integers {
        grid: IntegerGrid,
        is_hybrid: bool,
    },
}

impl Form {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ggml(block_type) => block_type.name,
            Self::Integers { grid, .. } if grid.bits == 4 => "int4",
            Self::Integers { .. } => "int8",
        }
    }

    /// The weight in these blocks, in memory.
    pub fn round(&self, weight: &Weight, correction: Option<&Correction>) -> Result<Weight> {
        let feedback = correction.map(|correction| &correction.feedback);
        let named = |error| about(&weight.name, error);
        let runs = weight.run_ranges(1).zip(weight.runs(1)).map(|(rows, run)| {
            let floats = run?.cast(DType::F32)?;
            correction.map_or(Ok(floats.clone()), |correction| correction.applied_to(&floats, rows.start))
        });
        match *self {
            Self::Ggml(block_type) => {
                let mut bytes = vec![];
                for run in runs {
                    bytes.extend(block_type.round(run?.words(), weight.columns(), feedback).map_err(named)?);
                }
                let shape = weight.values.shape().iter().map(|&size| size as u64).collect();
                let file = File::new(&weight.name, Arc::new(Bytes::from(bytes)));
                Weight::of_entry(Entry::of_blocks(weight.name.clone(), block_type.name, Some(block_type), shape, file))
            }
            Self::Integers { grid, is_hybrid } => {
                let matrices = runs.map(|run| grid.matrix(&run?, feedback).map_err(named));
                let matrix = BlockMatrix { is_hybrid, ..stacked(&matrices.collect::<Result<Vec<_>>>()?)? };
                Ok(weight.replaced_by(Constant::of_blocks(DType::F32, matrix)?))
            }
        }
    }
}

/// The rows of all these matrices, of which there is at least one.
fn stacked(matrices: &[BlockMatrix]) -> Result<BlockMatrix> {
    let first = &matrices[0];
    let rows = matrices.iter().map(BlockMatrix::rows).sum();
    let mut parts: Vec<Constant> = vec![];
    for (position, like) in first.parts().enumerate() {
        let mut bytes = Vec::with_capacity(rows * like.shape()[1] * like.dtype().size());
        for part in matrices.iter().filter_map(|matrix| matrix.parts().nth(position)) {
            bytes.extend_from_slice(&part.bytes()?);
        }
        parts.push(Tensor::from_bytes(like.dtype(), &[rows, like.shape()[1]], bytes)?.into());
    }
    let grid = parts.get(2).cloned().map_or(Grid::Symmetric, Grid::ZeroPoints);
    Ok(BlockMatrix { codes: parts[0].clone(), scales: parts[1].clone(), grid, ..first.clone() })
}

/// The blocks of `bits` that a target has for each matrix, and warnings of those that get others.
pub fn integer_forms(network: &Network, to: Format, bits: usize, block_size: usize) -> Result<(Forms, Vec<String>)> {
    let is_tied = network.architecture.is_decoder && !network.weights.contains_key(&Part::Output.into());
    let mut forms = Forms::new();
    let mut requantized = 0;
    let mut widened = 0;
    for (&place, weight) in &network.weights {
        let is_large = place.part.is_in_layers() || matches!(place.part, Part::Tokens | Part::Output);
        // The logits lose more by 4 bits than any layer does. llama.cpp too gives their matrix more.
        let gives_logits = place.part == Part::Output || (place.part == Part::Tokens && is_tied);
        let bits = if gives_logits { 8 } else { bits };
        let stored_bits = weight.values.blocks().map(|blocks| blocks.matrix.bits);
        let is_kept =
            weight.values.blocks().is_some_and(|blocks| blocks.matrix.bits <= bits && has_kernel(blocks.matrix, to));
        if !is_large || place.part.is_norm() || is_kept {
            continue;
        }
        let is_multiplied = gives_logits || place.part != Part::Tokens;
        let in_bits = |bits| integer_form(weight, to, bits, block_size, is_multiplied);
        let mut form = in_bits(bits)?;
        if form.is_none() {
            widened += 1;
            form = in_bits(8)?;
        }
        requantized += usize::from(form.is_some() && stored_bits.is_some());
        forms.extend(form.map(|form| (place, form)));
    }
    let mut warnings = vec![];
    if requantized > 0 {
        warnings
            .push(format!("{requantized} tensors are quantized already, and rounding them again adds to their error"));
    }
    if widened > 0 {
        warnings.push(format!("{widened} tensors do not fit {to}'s blocks of {bits} bits, and get more"));
    }
    Ok((forms, warnings))
}

fn integer_form(
    weight: &Weight,
    to: Format,
    bits: usize,
    block_size: usize,
    is_multiplied: bool,
) -> Result<Option<Form>> {
    let mut suits_float16_scales = true;
    for run in weight.runs(1) {
        suits_float16_scales &= IntegerGrid::float16_scales_suit(bits, run?.cast(DType::F32)?.words());
    }
    let query = BlockQuery { bits, columns: weight.columns(), block_size, is_multiplied, suits_float16_scales };
    Ok(to.block_form(&query)?.map(|BlockForm { block_size, has_zero_points, has_float16_scales, is_hybrid }| {
        Form::Integers { grid: IntegerGrid { bits, block_size, has_zero_points, has_float16_scales }, is_hybrid }
    }))
}
