//! The layers of a transformer, from which readers and architectures build attention, its cache, and what precedes it.
//!
//! A decoder's step over a cache of fixed capacity is:
//!
//! ```ignore
//! let starts = b.cache_starts(lengths, &token_count)?;
//! let positions = b.token_positions(starts, &token_count)?;
//! let rotated = |x| b.rotate_by_position(b.split_heads(x, heads)?, [cos, sin], positions, false);
//! let keys = b.write_cache(key_cache, rotated(new_keys)?, starts, None)?;
//! let values = b.write_cache(value_cache, b.split_heads(new_values, heads)?, starts, None)?;
//! let operands = AttentionOperands::new(rotated(queries)?, keys, values);
//! let operands = AttentionOperands { offsets: Some(starts), lengths: Some(lengths), ..operands };
//! b.merge_heads(b.attention(Attention { scale, ahead: Some(0), ..Attention::default() }, operands)?)
//! ```
//!
//! The kernels compute in `float32`, so on `float64` each of these gives its formula in place of its primitive.

use tensorlathe_ir::prim::{Attention, AttentionOperands, CacheWrite, Float, Prim, RmsNorm, Rotary, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::{Builder, transformer_formulas};

impl Builder {
    /// Turns `[batch, length, heads × width]` into `[batch, heads, length, width]`, unless it already has 4 axes.
    pub fn split_heads(&self, x: ValueId, heads: i64) -> Result<ValueId> {
        match &self.dims(x)[..] {
            [_, _, _, _] => Ok(x),
            [batch, length, features] if heads > 0 => {
                let split = self.reshape(x, vec![batch.clone(), length.clone(), heads.into(), features / heads])?;
                self.move_axis(split, 2, 1)
            }
            _ => bail!("{} does not divide into {heads} heads", self.ty(x)),
        }
    }

    /// Undoes [`Self::split_heads`].
    pub fn merge_heads(&self, x: ValueId) -> Result<ValueId> {
        let [batch, heads, length, width] = &self.dims(x)[..] else { bail!("{} has no heads", self.ty(x)) };
        self.reshape(self.move_axis(x, 1, 2)?, vec![batch.clone(), length.clone(), heads * width])
    }

    /// The queries and the scale that divide the scores by the root of the queries' depth. A depth that is free cannot
    /// be an attribute, so the queries are then divided by it.
    pub fn with_usual_scale(&self, queries: ValueId) -> Result<(ValueId, Float)> {
        let depth = self.dims(queries).pop().unwrap_or(Dim::ONE);
        let dtype = self.dtype(queries);
        if let Some(depth) = depth.known().filter(|_| dtype != DType::F64) {
            return Ok((queries, Float((depth.max(1) as f64).sqrt().recip() as f32)));
        }
        let scale = self.unary(Unary::Rsqrt, self.cast(self.float_size(depth)?, dtype)?)?;
        Ok((self.mul(queries, scale)?, Float(1.0)))
    }

    /// Adds an [`Attention`]. Its `has_…` flags are set from the operands. A mask may have fewer than four axes, and
    /// offsets and lengths may be integers of any type and shape.
    pub fn attention(&self, op: Attention, operands: AttentionOperands<ValueId>) -> Result<ValueId> {
        let (op, operands) = self.checked_attention(op, operands)?;
        self.emit_or_formula(op.into(), &operands)
    }

    /// The op and the operands that [`Self::attention`] adds.
    pub(crate) fn checked_attention(
        &self,
        mut op: Attention,
        operands: AttentionOperands<ValueId>,
    ) -> Result<(Attention, Vec<ValueId>)> {
        let AttentionOperands { queries, keys, values, mask, offsets, lengths, sinks } = operands;
        let dtype = self.dtype(queries);
        let fitted_mask = |mask| {
            let mask = if self.dtype(mask) == DType::Bool { mask } else { self.cast(mask, dtype)? };
            self.with_rank(mask, 4)
        };
        let mask = mask.map(fitted_mask).transpose()?;
        let offsets = offsets.map(|offsets| self.for_each_sequence(offsets)).transpose()?;
        let offsets = offsets.filter(|&offsets| op.has_window() && !self.is_filled_with(offsets, 0.0));
        let lengths = lengths.map(|lengths| self.for_each_sequence(lengths)).transpose()?;
        let sinks = sinks.map(|sinks| self.cast(sinks, dtype)).transpose()?;
        op.has_mask = mask.is_some();
        op.has_offsets = offsets.is_some();
        op.has_lengths = lengths.is_some();
        op.has_sinks = sinks.is_some();

        let mut operands = vec![queries, keys, values];
        operands.extend([mask, offsets, lengths, sinks].into_iter().flatten());
        Prim::from(op.clone()).infer(&self.graph.borrow().types(&operands))?;
        Ok((op, operands))
    }

    /// Integers as the `int32` vector that has one for each sequence of a batch, or one for all.
    pub fn for_each_sequence(&self, integers: ValueId) -> Result<ValueId> {
        ensure!(self.dtype(integers).is_integer(), "needs integers, not {}", self.ty(integers));
        self.flatten(self.cast(integers, DType::I32)?)
    }

    /// A size that is the same for all sequences, such as the length of a past that has no padding.
    pub fn for_all_sequences(&self, size: impl Into<Dim>) -> Result<ValueId> {
        self.sizes(DType::I32, &[1], vec![size.into()])
    }

    /// Where `count` new tokens start, in sequences that have these `lengths` with them. A sequence that is shorter
    /// than that is a first prompt with padding after it.
    pub fn cache_starts(&self, lengths: ValueId, count: &Dim) -> Result<ValueId> {
        self.max(self.sub(self.for_each_sequence(lengths)?, self.for_all_sequences(count)?)?, 0.0)
    }

    /// The `int32` positions `[batch, count]` of the tokens from each sequence's start on.
    pub fn token_positions(&self, starts: ValueId, count: &Dim) -> Result<ValueId> {
        self.add(self.unsqueeze(self.for_each_sequence(starts)?, &[1])?, self.iota(DType::I32, count.clone())?)
    }

    /// Writes new keys or values `[batch, heads, tokens, width]` into their cache. [`CacheWrite`] has the details.
    pub fn write_cache(&self, cache: ValueId, new: ValueId, starts: ValueId, grows_to: Option<Dim>) -> Result<ValueId> {
        self.emit(CacheWrite { axis: 2, grows_to }, &[cache, new, self.for_each_sequence(starts)?])
    }

    /// RMS normalisation of the last axis. Without a `scale`, that is ones.
    pub fn rms_norm(&self, x: ValueId, scale: Option<ValueId>, epsilon: f64) -> Result<ValueId> {
        let scale = match scale {
            Some(scale) => scale,
            None => self.spread(self.scalar(self.dtype(x), 1.0)?, Vec::from_iter(self.dims(x).pop()))?,
        };
        self.emit_or_formula(RmsNorm { epsilon: Float(epsilon as f32) }.into(), &[x, scale])
    }

    /// Adds a [`Rotary`]. The cosines and the sines may have fewer axes than `x`.
    pub fn rotary(&self, x: ValueId, [cos, sin]: [ValueId; 2], interleaved: bool) -> Result<ValueId> {
        let fitted = |table| self.with_rank(self.cast(table, self.dtype(x))?, self.rank(x));
        self.emit_or_formula(Rotary { interleaved }.into(), &[x, fitted(cos)?, fitted(sin)?])
    }

    /// Rotates `[batch, heads, tokens, width]` by the rows that `positions` `[batch, tokens]` pick from the tables of
    /// cosines and sines. All layers share the rows that are picked.
    pub fn rotate_by_position(
        &self,
        x: ValueId,
        [cos, sin]: [ValueId; 2],
        positions: ValueId,
        interleaved: bool,
    ) -> Result<ValueId> {
        let picked_rows = |table| self.unsqueeze(self.gather(table, self.with_rank(positions, 2)?, 0, 0)?, &[1]);
        self.rotary(x, [picked_rows(cos)?, picked_rows(sin)?], interleaved)
    }

    fn emit_or_formula(&self, op: Prim, operands: &[ValueId]) -> Result<ValueId> {
        if self.dtype(operands[0]) != DType::F64 {
            return self.emit(op, operands);
        }
        op.infer(&self.graph.borrow().types(operands))?;
        transformer_formulas::formula(self, &op, operands)
    }
}
