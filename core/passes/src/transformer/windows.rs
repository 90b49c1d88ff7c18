//! Recognises a mask that no input affects as a causal or a sliding window, by its values.

use std::cell::RefCell;
use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_cpu as cpu;
use tensorlathe_ir::{DType, Dim, Tensor, ValueId};

/// A score this low has no weight beside any score of a real model. Exporters write the lowest float, or near it.
pub const HIDING_SCORE: f64 = -1e30;
/// No larger tensor is computed to look at a mask, and none that takes more ops.
const MOST_ELEMENTS: u64 = 1 << 22;
const MOST_OPS: usize = 32;

/// The fields mean what those of `Attention` do. Every query sees some key.
#[derive(Clone, Copy)]
pub struct Window {
    pub offset: i64,
    pub behind: Option<u32>,
    pub ahead: Option<u32>,
    /// Whether the mask has no finite number for a hidden key.
    pub is_infinite: bool,
}

/// The masks that have been looked at, since all layers of a model share a few.
#[derive(Default)]
pub struct ConstantMasks(RefCell<HashMap<ValueId, Option<Window>>>);

impl ConstantMasks {
    /// The window that a mask stands for, on scores with these `counts` of queries and keys.
    pub fn window_of(&self, b: &Builder, mask: ValueId, counts: &[Dim; 2]) -> Option<Window> {
        if !b.dims(mask).ends_with(counts) {
            return None;
        }
        *self.0.borrow_mut().entry(mask).or_insert_with(|| window_in(&evaluated(b, mask)?))
    }
}

/// The elements of a value that follows from constants alone. The builder folds no op that would swell a constant.
fn evaluated(b: &Builder, value: ValueId) -> Option<Tensor> {
    // All that it needs is found before anything is computed, since most masks turn out to need an input.
    let mut needed = vec![value];
    let mut visited = 0;
    while let Some(&next) = needed.get(visited) {
        let (_, operands) = b.producer(next)?;
        if b.ty(next).count()? > MOST_ELEMENTS || needed.len() > MOST_OPS {
            return None;
        }
        for operand in operands {
            if !needed.contains(&operand) {
                needed.push(operand);
            }
        }
        visited += 1;
    }
    needed.sort_by_key(|value| value.index());
    let mut tensors: HashMap<ValueId, Tensor> = HashMap::new();
    for next in needed {
        let (op, operands) = b.producer(next)?;
        let operands: Vec<Tensor> = operands.iter().map(|operand| tensors[operand].clone()).collect();
        tensors.insert(next, cpu::eval(&op, &operands).ok()?);
    }
    tensors.remove(&value)
}

/// Guesses the window from the first query and the last, and then holds it against every element.
fn window_in(mask: &Tensor) -> Option<Window> {
    let &[.., query_count, key_count] = mask.shape() else { return None };
    let is_boolean = mask.dtype() == DType::Bool;
    let elements = mask.to_floats();
    let is_visible = |element: &f64| *element == if is_boolean { 1.0 } else { 0.0 };
    let first_reach = elements.get(..key_count)?.iter().rposition(is_visible)? as i64;
    let last_start = elements[elements.len() - key_count..].iter().position(is_visible)? as i64;

    // In a causal mask the last query is that of the last key. Otherwise the first is taken to be that of the first.
    let offset = if first_reach == key_count as i64 - query_count as i64 { first_reach } else { 0 };
    let last_position = offset + query_count as i64 - 1;
    let ahead = (first_reach + 1 < key_count as i64).then_some((first_reach - offset) as u32);
    let behind = if last_start > 0 { Some(u32::try_from(last_position - last_start).ok()?) } else { None };

    for (row, elements) in elements.chunks(key_count).enumerate() {
        let position = offset + (row % query_count) as i64;
        let start = behind.map_or(0, |reach| position - i64::from(reach));
        let end = ahead.map_or(i64::MAX, |reach| position + i64::from(reach) + 1);
        let fits = |(key, element): (i64, &f64)| {
            let is_hidden = if is_boolean { *element == 0.0 } else { *element <= HIDING_SCORE };
            if (start..end).contains(&key) { is_visible(element) } else { is_hidden }
        };
        if !(0..).zip(elements).all(fits) {
            return None;
        }
    }
    let is_infinite = elements.iter().all(|&element| element >= 0.0 || element.is_infinite());
    Some(Window { offset, behind, ahead, is_infinite })
}
