//! The caches of `GroupQueryAttention` that are quantized, or hold only a window of the tokens.

use tensorlathe_format::lower::Cx;
use tensorlathe_ir::prim::{Binary, PadMode, SliceAxis, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

/// A 4-bit code is its integer plus this. A byte has two, the first in its low bits.
const MIDDLE_CODE: f64 = 8.0;
const CODE_COUNT: f64 = 16.0;

/// How a cache holds keys or values as symmetric integers.
pub struct Coding {
    /// In four axes, with one number for all or for each feature of each head.
    scale: ValueId,
    has_4_bits: bool,
}

impl Coding {
    /// What the attribute `mode_name` says of the cache of the floats `new`. Its scale is the input at `scale_position`.
    pub fn of(c: &Cx, mode_name: &str, scale_position: usize, new: ValueId) -> Result<Option<Self>> {
        let bits = c.int("kv_cache_bit_width", 0)?;
        let mut scale_dims = vec![Dim::ONE; 4];
        match c.text(mode_name, "NONE")?.to_ascii_uppercase().as_str() {
            "NONE" => return Ok(None),
            "PER_TENSOR" => {}
            "PER_CHANNEL" => {
                scale_dims[1] = c.dims(new).remove(1);
                scale_dims[3] = c.dims(new).remove(3);
            }
            other => bail!("its {mode_name} cannot be {other}"),
        }
        ensure!(matches!(bits, 4 | 8), "a quantized cache has 4 or 8 bits, and not {bits}");
        let scale = c.reshape(c.cast(c.arg(scale_position)?, DType::F32)?, scale_dims)?;
        Ok(Some(Self { scale, has_4_bits: bits == 4 }))
    }

    /// Checks that a past has the type that this coding gives.
    pub fn check(&self, c: &Cx, past: ValueId) -> Result<()> {
        let dtype = c.dtype(past);
        if !dtype.is_numeric() {
            unsupported!("a cache of {dtype} is not supported");
        }
        let wanted = if self.has_4_bits { DType::U8 } else { DType::I8 };
        ensure!(dtype == wanted, "its quantized cache must be {wanted}, and is {dtype}");
        Ok(())
    }

    pub fn encode(&self, c: &Cx, floats: ValueId) -> Result<ValueId> {
        let inverse = c.div(1.0, c.select(c.equal(self.scale, 0.0)?, 1.0, self.scale)?)?;
        let steps = c.unary(Unary::Round, c.mul(c.cast(floats, DType::F32)?, inverse)?)?;
        if !self.has_4_bits {
            return c.cast(c.clamp(steps, -128.0, 127.0)?, DType::I8);
        }
        let codes = c.clamp(c.add(steps, MIDDLE_CODE)?, 0.0, CODE_COUNT - 1.0)?;
        let byte_count = &c.dims(codes)[3] / 2;
        let every_other = |start: Dim| c.slice(codes, [(3, SliceAxis { start, size: byte_count.clone(), step: 2 })]);
        c.cast(c.add(every_other(Dim::ZERO)?, c.mul(every_other(Dim::ONE)?, CODE_COUNT)?)?, DType::U8)
    }

    pub fn decode(&self, c: &Cx, cache: ValueId, dtype: DType) -> Result<ValueId> {
        let mut steps = c.cast(cache, DType::F32)?;
        if self.has_4_bits {
            let high = c.unary(Unary::Floor, c.div(steps, CODE_COUNT)?)?;
            let low = c.sub(steps, c.mul(high, CODE_COUNT)?)?;
            let mut dims = c.dims(cache);
            dims[3] = &dims[3] * 2;
            steps = c.sub(c.reshape(c.stack(&[low, high], -1)?, dims)?, MIDDLE_CODE)?;
        }
        c.cast(c.mul(steps, self.scale)?, dtype)
    }
}

/// One step on a cache that keeps each sequence's latest tokens in its first rows, and drops older ones in blocks.
///
/// The step attends to a staging cache, which has the past and then all new tokens. Its vectors have a number for each
/// sequence.
pub struct Window {
    /// Where the new tokens start in the staging cache, and where they end.
    pub starts: ValueId,
    pub lengths: ValueId,
    /// The position in its sequence of the staging cache's first row.
    first_positions: ValueId,
    /// The row of the staging cache that becomes the present's first.
    first_kept_rows: ValueId,
    capacity: Dim,
    token_count: Dim,
}

impl Window {
    /// `starts` and `lengths` count all of a sequence's tokens, before the step and after it.
    pub fn new(c: &Cx, past: ValueId, starts: ValueId, lengths: ValueId, token_count: &Dim) -> Result<Self> {
        let size = c.int("local_window_size", -1)?;
        let capacity = c.dims(past).remove(c.axis(past, 2)?);
        let fits = (1..=i64::from(i32::MAX)).contains(&size) && !Dim::from(size - 1).at_least(&capacity);
        ensure!(fits, "a cache of {capacity} tokens cannot hold a window of {size}");
        let block = c.for_all_sequences((&capacity - size + 1).greatest(1))?;
        let dropped_of = |count: ValueId| {
            let excess = c.max(c.sub(count, c.for_all_sequences(&capacity)?)?, 0.0)?;
            c.mul(c.binary(Binary::FloorDiv, c.sub(c.add(excess, block)?, 1.0)?, block)?, block)
        };
        let first_positions = dropped_of(starts)?;
        Ok(Self {
            starts: c.sub(starts, first_positions)?,
            lengths: c.sub(lengths, first_positions)?,
            first_positions,
            first_kept_rows: c.sub(dropped_of(lengths)?, first_positions)?,
            capacity: capacity.clone(),
            token_count: token_count.clone(),
        })
    }

    /// The staging cache.
    pub fn staged(&self, c: &Cx, past: ValueId, new: ValueId) -> Result<ValueId> {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); c.rank(past)];
        pads[c.axis(past, 2)?].1 = self.token_count.clone();
        c.write_cache(c.pad(past, pads, PadMode::Constant, None)?, new, self.starts, None)
    }

    /// What the present keeps of the staging cache.
    pub fn present(&self, c: &Cx, staged: ValueId) -> Result<ValueId> {
        run_of_each_sequence(c, staged, 2, self.first_kept_rows, &self.capacity)
    }

    /// Of a bias that has a column for each position, the columns for the staging cache.
    pub fn bias(&self, c: &Cx, bias: ValueId) -> Result<ValueId> {
        let bias = c.with_rank(bias, 4)?;
        let mut dims = c.dims(bias);
        dims[0] = c.dims(self.starts).remove(0);
        let column_count = &self.capacity + &self.token_count;
        run_of_each_sequence(c, c.broadcast_to(bias, dims)?, 3, self.first_positions, &column_count)
    }
}

/// For each sequence, `count` slices along `axis` from its start on. Past the end, the last slice is repeated.
fn run_of_each_sequence(c: &Cx, x: ValueId, axis: usize, starts: ValueId, count: &Dim) -> Result<ValueId> {
    let positions = c.min(c.token_positions(starts, count)?, c.for_all_sequences(&c.dims(x)[axis] - 1)?)?;
    c.gather(x, positions, axis, 1)
}
