//! The ops of a transformer: attention, the cache that it reads, RMS normalisation and rotary embedding.
//!
//! Floats of 16 bits are computed on as `float32`, and only the result is rounded.

use serde::{Deserialize, Serialize};

use super::checks::{exactly, has_axis, is_float, same_dtype};
use super::{Float, Primitive};
use crate::{DType, Dim, Result, Type};

/// A pattern for the primitives of this file, which are replaced before a target's rules see a graph. `Prim` must be in
/// scope.
#[macro_export]
macro_rules! transformer_prims {
    () => {
        Prim::Attention(_) | Prim::CacheWrite(_) | Prim::RmsNorm(_) | Prim::Rotary(_)
    };
}

/// `softmax(cap(queries × keysᵀ * scale) + mask) × values`, over the keys that each query may see.
///
/// [`AttentionOperands`] describes the operands. The result is `[batch, heads, queries, width]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Attention {
    pub scale: Float,
    /// A scaled score `x` becomes `soft_cap * tanh(x / soft_cap)`.
    pub soft_cap: Option<Float>,
    /// How many keys before its position a query may see. A sliding window of `n` keys has `n - 1`.
    pub behind: Option<u32>,
    /// How many keys after its position a query may see. Causal attention has 0.
    pub ahead: Option<u32>,
    /// Whether a query for which all keys are hidden gives zeros. Otherwise it gives NaN, as a softmax does.
    pub zeroes_blind_queries: bool,
    pub has_mask: bool,
    pub has_offsets: bool,
    pub has_lengths: bool,
    pub has_sinks: bool,
}

impl Default for Attention {
    fn default() -> Self {
        Self {
            scale: Float(1.0),
            soft_cap: None,
            behind: None,
            ahead: None,
            zeroes_blind_queries: false,
            has_mask: false,
            has_offsets: false,
            has_lengths: false,
            has_sinks: false,
        }
    }
}

/// The operands of [`Attention`], in their order. Any `batch` but that of the queries may be 1.
#[derive(Clone, Copy, Debug)]
pub struct AttentionOperands<T> {
    /// `[batch, heads, queries, depth]`
    pub queries: T,
    /// `[batch, key heads, keys, depth]`. Each key head serves `heads / key heads` neighbouring heads.
    pub keys: T,
    /// `[batch, key heads, keys, width]`
    pub values: T,
    /// Floats to add to the scores, or booleans that are false for hidden keys. Each axis of
    /// `[batch, heads, queries, keys]` may be 1, but the last two only where the type says so.
    pub mask: Option<T>,
    /// `int32[batch]`: the first query's position among the keys, which is otherwise 0. It may be negative.
    pub offsets: Option<T>,
    /// `int32[batch]`: how many keys are valid. Later ones are hidden.
    pub lengths: Option<T>,
    /// `[heads]`: the score of one more key, which every query sees and whose value is zero.
    pub sinks: Option<T>,
}

impl<T> AttentionOperands<T> {
    pub fn new(queries: T, keys: T, values: T) -> Self {
        Self { queries, keys, values, mask: None, offsets: None, lengths: None, sinks: None }
    }
}

impl Attention {
    /// Names a node's operands, given as values, types or tensors.
    pub fn operands<T>(&self, operands: impl IntoIterator<Item = T>) -> Result<AttentionOperands<T>> {
        let mut rest = operands.into_iter();
        let mut next = || rest.next().ok_or_else(|| invalid!("has too few operands"));
        let named = AttentionOperands {
            queries: next()?,
            keys: next()?,
            values: next()?,
            mask: self.has_mask.then(&mut next).transpose()?,
            offsets: self.has_offsets.then(&mut next).transpose()?,
            lengths: self.has_lengths.then(&mut next).transpose()?,
            sinks: self.has_sinks.then(&mut next).transpose()?,
        };
        ensure!(rest.next().is_none(), "has too many operands");
        Ok(named)
    }

    /// Whether the keys that a query sees depend on its position.
    pub fn has_window(&self) -> bool {
        self.behind.is_some() || self.ahead.is_some()
    }
}

/// Whether an axis of `size` may broadcast to one of `full_size`.
fn spreads(size: &Dim, full_size: &Dim) -> bool {
    !size.differs(&Dim::ONE) || !size.differs(full_size)
}

fn has_one_for_each_sequence(vector: &Type, batch: &Dim) -> Result<()> {
    let fits = vector.dtype == DType::I32 && vector.rank() == 1 && spreads(&vector.dims[0], batch);
    ensure!(fits, "{vector} is not an int32 for each of {batch} sequences");
    Ok(())
}

impl Primitive for Attention {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let AttentionOperands { queries, keys, values, mask, offsets, lengths, sinks } =
            self.operands(operands.iter().copied())?;
        is_float(queries)?;
        same_dtype(&[queries, keys, values, sinks.unwrap_or(queries)])?;
        let misfit = || invalid!("the queries {queries}, keys {keys} and values {values} do not fit");
        let [batch, heads, query_count, depth] = &queries.dims[..] else { return Err(misfit()) };
        let [key_batch, key_heads, key_count, key_depth] = &keys.dims[..] else { return Err(misfit()) };
        let [value_batch, value_heads, value_count, width] = &values.dims[..] else { return Err(misfit()) };
        let divides_heads = match (heads.known(), key_heads.known()) {
            (Some(heads), Some(key_heads)) => heads.checked_rem(key_heads).unwrap_or(heads) == 0,
            _ => true,
        };
        let differs = key_depth.differs(depth) || value_heads.differs(key_heads) || value_count.differs(key_count);
        if differs || !divides_heads || !spreads(key_batch, batch) || !spreads(value_batch, batch) {
            return Err(misfit());
        }

        if let Some(mask) = mask {
            let scores = queries.with_dims(vec![batch.clone(), heads.clone(), query_count.clone(), key_count.clone()]);
            let fits = mask.rank() == 4 && mask.dims.iter().zip(&scores.dims).all(|(size, full)| spreads(size, full));
            let has_type = mask.dtype == DType::Bool || mask.dtype == queries.dtype;
            ensure!(fits && has_type, "the mask {mask} does not fit the scores {scores}");
        }
        for vector in [offsets, lengths].into_iter().flatten() {
            has_one_for_each_sequence(vector, batch)?;
        }
        if let Some(sinks) = sinks {
            ensure!(sinks.rank() == 1 && !sinks.dims[0].differs(heads), "the sinks {sinks} do not fit {heads} heads");
        }
        ensure!(self.soft_cap.is_none_or(|cap| cap.0 > 0.0), "its soft cap must be positive");
        Ok(vec![queries.with_dims(vec![batch.clone(), heads.clone(), query_count.clone(), width.clone()])])
    }
}

/// A cache, with an update written over a part of one axis.
///
/// The operands are the cache, the update, and where that starts: an `int32` for each index of the first axis, or one
/// for all. A start is clamped so that the update fits.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CacheWrite {
    pub axis: usize,
    /// The number of tokens so far. A cache that is shorter is first extended with zeros. With this set, a target need
    /// not keep what lies after the update.
    #[serde(default)]
    pub grows_to: Option<Dim>,
}

impl Primitive for CacheWrite {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [cache, update, starts] = exactly(operands)?;
        has_axis(cache, self.axis)?;
        ensure!(self.axis > 0, "cannot write along the axis of the batch");
        same_dtype(&[cache, update])?;
        let mut dims = cache.dims.clone();
        if let Some(length) = &self.grows_to {
            dims[self.axis] = dims[self.axis].greatest(length);
        }
        let fits = |axis: usize| {
            let size = &update.dims[axis];
            if axis == self.axis { !size.at_least(&dims[axis] + 1) } else { !size.differs(&dims[axis]) }
        };
        ensure!(update.rank() == dims.len() && (0..dims.len()).all(fits), "{update} does not fit the cache {cache}");
        has_one_for_each_sequence(starts, &dims[0])?;
        Ok(vec![cache.with_dims(dims)])
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.grows_to.iter_mut().collect()
    }
}

/// Scales the last axis to a mean square of 1, and then by a vector.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RmsNorm {
    pub epsilon: Float,
}

impl Primitive for RmsNorm {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, scale] = exactly(operands)?;
        is_float(x)?;
        same_dtype(operands)?;
        let fits = x.dims.last().is_some_and(|length| scale.rank() == 1 && !length.differs(&scale.dims[0]));
        ensure!(fits, "the scale {scale} does not fit the last axis of {x}");
        Ok(vec![x.clone()])
    }
}

/// Rotates pairs of features: `(a, b)` becomes `(a * cos - b * sin, a * sin + b * cos)`.
///
/// The operands are the data, the cosines and the sines, all of one rank. The last axis of the two tables counts the
/// pairs, and their other axes broadcast to those of the data. Features after the last pair stay as they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rotary {
    /// Whether the two features of a pair are neighbours. Otherwise all the first ones come before the second ones.
    pub interleaved: bool,
}

impl Primitive for Rotary {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x, cos, sin] = exactly(operands)?;
        is_float(x)?;
        same_dtype(operands)?;
        has_axis(x, 0)?;
        let last = x.rank() - 1;
        let fits = |axis: usize| {
            let size = &cos.dims[axis];
            let fits_data =
                if axis == last { !(size * 2).at_least(&x.dims[axis] + 1) } else { spreads(size, &x.dims[axis]) };
            fits_data && !size.differs(&sin.dims[axis])
        };
        let has_rank = cos.rank() == x.rank() && sin.rank() == x.rank();
        ensure!(has_rank && (0..=last).all(fits), "the cosines {cos} and sines {sin} do not fit {x}");
        Ok(vec![x.clone()])
    }
}
