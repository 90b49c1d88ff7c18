//! How each weight is stored: its encoding, how many numbers it stands for, and the bytes that it takes.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tensorlathe_format::lower::Grouping;
use tensorlathe_ir::{Constant, DType, Packing, Result};

use crate::outline::Outline;

/// All the weights of a model that have one encoding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncodingTotals {
    /// As in `float16` or `int4 in blocks of 32`.
    pub encoding: String,
    pub parameters: u64,
    /// With those of the scales and zero points.
    pub bytes: u64,
}

/// A weight, as reports list it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WeightInfo {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// As in [`EncodingTotals`].
    pub encoding: String,
    pub bytes: u64,
}

/// One of the file's constants.
pub(crate) struct StoredWeight {
    /// The first item that takes it.
    pub item: usize,
    pub encoding: String,
    /// There are none in sizes and indices, nor in the scales and zero points of another weight.
    pub parameters: u64,
    pub bytes: u64,
    /// The type of its numbers, where the file calls them bytes and packs several in each.
    pub packing: Option<Packing>,
}

impl StoredWeight {
    /// Whether its type alone says how it is stored.
    pub fn is_plain(&self, constant: &Constant) -> bool {
        self.encoding == constant.dtype().name()
    }

    /// Its numbers as the file stores them, with each of a byte's apart.
    pub fn numbers(&self, constant: &Constant) -> Result<Constant> {
        if let (Some(packing), [leading @ .., length]) = (self.packing, constant.shape()) {
            return Constant::unpacked(packing, &[leading, &[length * 8 / packing.bits()]].concat(), constant.clone());
        }
        let of_packed = constant.stored_form().filter(|_| !constant.dtype().is_numeric());
        Ok(of_packed.map_or(constant, |stored_form| &stored_form.values).clone())
    }
}

/// The type that a constant's numbers have in the file.
fn stored_dtype(constant: &Constant) -> DType {
    let numbers = constant.stored_form().map_or(constant, |stored_form| &stored_form.values);
    match (numbers.packing(), numbers.recipe()) {
        (Some(packing), _) => packing.dtype(),
        (None, Some((_, [source, ..]))) if numbers.is_encoded() => stored_dtype(source),
        _ => numbers.dtype(),
    }
}

fn encoding_name(dtype: DType, grouping: Option<Grouping>) -> String {
    match grouping {
        None => dtype.to_string(),
        Some(Grouping::Tensor) => format!("{dtype} by tensor"),
        Some(Grouping::Channel) => format!("{dtype} by channel"),
        Some(Grouping::Block(size)) => format!("{dtype} in blocks of {size}"),
    }
}

impl Outline {
    /// Each weight, by the flow that stores it. One that several items share counts for the first.
    #[inline(never)]
    pub(crate) fn stored_weights(&self) -> HashMap<usize, StoredWeight> {
        let mut weights = HashMap::new();
        for (id, item) in self.items.iter().enumerate() {
            for stored in item.inputs.iter().filter_map(|&flow| self.flows[flow].weight) {
                if !weights.contains_key(&stored) {
                    weights.extend(self.stored_weight(stored, id).map(|weight| (stored, weight)));
                }
            }
        }
        weights
    }

    /// The weight that a flow is, as its first consumer takes it.
    pub(crate) fn first_use_of(&self, flow: usize) -> Option<StoredWeight> {
        self.stored_weight(self.flows[flow].weight?, *self.flows[flow].consumers.first()?)
    }

    /// The weight that the flow `stored` holds, as `item` takes it.
    fn stored_weight(&self, stored: usize, item: usize) -> Option<StoredWeight> {
        let constant = self.constant(stored)?;
        let value = self.value(stored);
        let scale_count = match (&value.quantization, constant.stored_form()) {
            (Some(quantization), _) => Some(quantization.scales.len()),
            (None, stored_form) => stored_form.and_then(|stored| Some(stored.quantization.as_ref()?.scales.len())),
        };
        let blocks = value.blocks.as_deref();
        let grouping = blocks.map(|blocks| Grouping::Block(blocks.block_size)).or(scale_count.map(Grouping::of_scales));
        // Whole numbers of 32 bits and more are sizes and indices, unless they are quantized.
        let is_learnt = constant.dtype().is_float() || constant.dtype().size() < 4 || grouping.is_some();
        let mut weight = StoredWeight {
            item,
            encoding: encoding_name(stored_dtype(constant), grouping),
            parameters: if is_learnt { constant.count() } else { 0 },
            bytes: constant.stored_bytes() + blocks.map_or(0, |blocks| blocks.scales.byte_count()),
            packing: None,
        };

        if let Some((name, bytes)) = value.block_type {
            return Some(StoredWeight { encoding: name.into(), bytes, ..weight });
        }

        let Some(node) = self.node(item) else { return Some(weight) };
        let graph = self.graph_of(item);
        let Some(scaled) = (self.model.dialect().vocabulary.scaled_weights)(graph, node) else { return Some(weight) };
        let is_input = |position: usize| {
            node.inputs.get(position).copied().flatten().is_some_and(|input| input.0 == self.position_of(stored))
        };
        let encoding = encoding_name(scaled.dtype, Some(scaled.grouping));
        if is_input(scaled.position) {
            let packing = Packing::of(scaled.dtype).filter(|_| constant.dtype() == DType::U8);
            weight = StoredWeight { encoding, parameters: scaled.count, packing, ..weight };
        } else if scaled.parts.into_iter().any(is_input) {
            weight = StoredWeight { encoding, parameters: 0, ..weight };
        }
        Some(weight)
    }

    /// The weights that hold parameters, in the order of their first uses.
    pub(crate) fn weight_infos(&self) -> Vec<WeightInfo> {
        let mut weights = self.stored_weights();
        let taken = self.items.iter().flat_map(|item| &item.inputs).filter_map(|&flow| self.flows[flow].weight);
        let info = |stored: usize| {
            let StoredWeight { encoding, bytes, .. } =
                weights.remove(&stored).filter(|weight| weight.parameters > 0)?;
            let constant = self.constant(stored)?;
            let value = self.value(stored);
            Some(WeightInfo {
                name: value.name.clone(),
                dtype: value.block_type.map_or(constant.dtype().name(), |(name, _)| name).into(),
                shape: constant.shape().into(),
                encoding,
                bytes,
            })
        };
        taken.filter_map(info).collect()
    }

    /// The totals of each encoding that holds parameters, those of the most bytes first.
    pub(crate) fn encoding_totals(&self) -> Vec<EncodingTotals> {
        let mut totals: Vec<EncodingTotals> = Vec::new();
        for StoredWeight { encoding, parameters, bytes, .. } in self.stored_weights().into_values() {
            match totals.iter_mut().find(|total| total.encoding == encoding) {
                Some(total) => {
                    total.parameters += parameters;
                    total.bytes += bytes;
                }
                None => totals.push(EncodingTotals { encoding, parameters, bytes }),
            }
        }
        totals.retain(|total| total.parameters > 0);
        totals.sort_by(|first, second| (second.bytes, &first.encoding).cmp(&(first.bytes, &second.encoding)));
        totals
    }
}
