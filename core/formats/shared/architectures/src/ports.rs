//! The inputs of a network's graph, and what their sizes must meet.

use tensorlathe_format::source::{Size, SizeDemand, ValueId};
use tensorlathe_ir::{DType, Dim, Symbol};

use crate::wiring::Wiring;
use crate::{Cache, Interface, Network, Part, names};

const BATCH: &str = "batch";
const LENGTH: &str = "length";
const PAST: &str = "past";
const TOTAL: &str = "total";

/// A graph's inputs.
pub struct Inputs {
    pub tokens: ValueId,
    pub mask: Option<ValueId>,
    pub token_types: Option<ValueId>,
    /// Where the tokens start in a fixed cache.
    pub start: Option<ValueId>,
    /// Each layer's keys and values. It is empty if there is no cache.
    pub past: Vec<[ValueId; 2]>,
}

impl Inputs {
    pub fn declare(wiring: &mut Wiring, interface: Interface) -> Self {
        let settings = &wiring.network.settings;
        let named = |name: &str| Size::Named(name.into());
        let fixed = |size: usize| Size::Fixed(size as u64);
        let (cached, masked) = match interface.cache {
            Cache::None => (None, named(LENGTH)),
            Cache::Growing => (Some(named(PAST)), named(TOTAL)),
            Cache::Fixed { capacity } => (Some(fixed(capacity)), fixed(capacity)),
        };
        let has_token_types = wiring.has(Part::TokenTypes);
        let mut integers = |name: &str, length: Size| wiring.input(name, DType::I64, vec![named(BATCH), length]);
        let tokens = integers(names::TOKENS, named(LENGTH));
        let mask = interface.has_mask.then(|| integers(names::MASK, masked));
        let token_types = has_token_types.then(|| integers(names::TOKEN_TYPES, named(LENGTH)));
        let has_start = matches!(interface.cache, Cache::Fixed { .. });
        let start = has_start.then(|| wiring.input(names::START, DType::I32, vec![fixed(1)]));
        let mut past = vec![];
        if let Some(cached) = cached {
            let shape = vec![named(BATCH), fixed(settings.key_heads), cached, fixed(settings.head_width)];
            for layer in 0..settings.layers {
                past.push(names::past(layer).map(|name| wiring.input(&name, DType::F32, shape.clone())));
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
