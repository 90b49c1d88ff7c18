//! The inputs of a network's graph, and what their sizes must meet.

use tensorlathe_format::source::{Size, SizeDemand, ValueId};
use tensorlathe_ir::{DType, Dim, Symbol};

use crate::wiring::Wiring;
use crate::{Cache, Interface, Network, Part, names};

const BATCH: &str = "batch";
const LENGTH: &str = "length";
const PAST: &str = "past";
const TOTAL: &str = "total";
/// The same four, as the ONNX files on the hub have them.
const HUB_SIZES: [&str; 4] = ["batch_size", "sequence_length", "past_sequence_length", "total_sequence_length"];

/// A graph's inputs.
pub struct Inputs {
    pub tokens: ValueId,
    pub mask: Option<ValueId>,
    pub token_types: Option<ValueId>,
    /// Where the tokens start in a fixed cache, or the positions of them all.
    pub start: Option<ValueId>,
    /// Each layer's keys and values. It is empty if there is no cache.
    pub past: Vec<[ValueId; 2]>,
}

impl Inputs {
    pub fn declare(wiring: &mut Wiring, interface: Interface) -> Self {
        let settings = &wiring.network.settings;
        let named = |name: &str| Size::Named(name.into());
        let fixed = |size: usize| Size::Fixed(size as u64);
        let [batch, length, cached, masked] = match interface.cache {
            Cache::None => [BATCH, LENGTH, PAST, LENGTH].map(named),
            Cache::Growing => [BATCH, LENGTH, PAST, TOTAL].map(named),
            Cache::Roomy => HUB_SIZES.map(named),
            Cache::Fixed { capacity } => [named(BATCH), named(LENGTH), fixed(capacity), fixed(capacity)],
            Cache::Placed { capacity, length } => [1, length, capacity, capacity].map(fixed),
        };
        let has_token_types = wiring.has(Part::TokenTypes);
        let mut integers = |name, dtype, length: &Size| wiring.input(name, dtype, vec![batch.clone(), length.clone()]);
        let tokens = match interface.cache {
            Cache::Placed { .. } => integers(names::PLACED_TOKENS, DType::I32, &length),
            _ => integers(names::TOKENS, DType::I64, &length),
        };
        let has_mask = interface.has_mask || interface.cache == Cache::Roomy;
        let mask = has_mask.then(|| integers(names::MASK, DType::I64, &masked));
        let token_types = has_token_types.then(|| integers(names::TOKEN_TYPES, DType::I64, &length));
        let start = match interface.cache {
            Cache::Fixed { .. } => Some(wiring.input(names::START, DType::I32, vec![fixed(1)])),
            Cache::Placed { .. } => Some(wiring.input(names::POSITIONS, DType::I32, vec![length])),
            Cache::None | Cache::Growing | Cache::Roomy => None,
        };
        let mut past = vec![];
        if interface.cache != Cache::None {
            let shape = vec![batch, fixed(settings.key_heads), cached, fixed(settings.head_width)];
            for layer in 0..settings.layers {
                let (inputs, _) = interface.cache.ports(layer);
                past.push(inputs.map(|name| wiring.input(&name, DType::F32, shape.clone())));
            }
        }
        Self { tokens, mask, token_types, start, past }
    }
}

pub fn size_demands(network: &Network, interface: Interface) -> Vec<SizeDemand> {
    let size = |name: &str| Dim::from(Symbol::input(name));
    let is_growing = interface.cache == Cache::Growing;
    let tokens = if is_growing { size(PAST) + size(LENGTH) } else { size(LENGTH) };
    let mut demands = vec![];
    if is_growing && interface.has_mask {
        let sentence = format!("{TOTAL} must be {PAST} + {LENGTH}");
        demands.push(SizeDemand { holds: size(TOTAL).is_equal(tokens.clone()), sentence });
    }
    if network.architecture.has(Part::Positions) {
        let context = network.settings.context as i64;
        let sentence = format!("{tokens} must be at most {context}, which is how many positions it has");
        demands.push(SizeDemand { holds: tokens.is_less(context + 1), sentence });
    }
    demands
}
