//! Lowers OpenVINO's ops that turn a sequence model's scores into tokens.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::prim::{Binary, CumSum, PadMode, Reduction};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::settings::{is_on, scalar_at, size_value};

pub const RULES: &[(&str, Rule)] = &[("CTCGreedyDecoder", decode_by_mask), ("GatherTree", gather_tree)];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[("CTCGreedyDecoderSeqLen", decode_by_lengths)];

/// For each element of a mask, how many before it along `axis` are set.
pub fn set_before(c: &Cx, mask: ValueId, axis: usize) -> Result<ValueId> {
    c.emit(CumSum { axis, exclusive: true, reverse: false }, &[c.cast(mask, DType::I32)?])
}

/// The best class of each step of `[batch, time, classes]`, without blanks and padded with -1, and how many there are.
/// The blank is the last class, unless the third input names another.
fn decode(c: &Cx, scores: ValueId, is_inside: ValueId, merges_repeats: bool) -> Result<[ValueId; 2]> {
    let [batch, steps, classes] = &c.dims(scores)[..] else { bail!("its scores must have 3 axes") };
    let blank = match c.optional(2) {
        Some(_) => c.cast(scalar_at(c, 2)?, DType::I32)?,
        None => size_value(c, classes - 1)?,
    };
    let best = c.arg_reduce(true, scores, 2, DType::I32, false)?;
    let mut is_kept = c.binary(Binary::And, is_inside, c.not_equal(best, blank)?)?;
    let nothing = c.scalar(DType::I32, -1.0)?;
    if merges_repeats {
        let later =
            c.pad(best, vec![(Dim::ZERO, Dim::ZERO), (Dim::ONE, Dim::ZERO)], PadMode::Constant, Some(nothing))?;
        is_kept = c.binary(Binary::And, is_kept, c.not_equal(best, c.narrow(later, 1, 0, steps)?)?)?;
    }
    // Each row has one more place, which takes all that is dropped.
    let width = steps + 1;
    let places = c.select(is_kept, set_before(c, is_kept, 1)?, size_value(c, steps)?)?;
    let places = c.add(places, c.mul(c.positions_along(batch, 0, 2)?, size_value(c, &width)?)?)?;
    let tokens = c.scatter_rows(c.broadcast_to(nothing, vec![batch * &width])?, places, best, None)?;
    let tokens = c.narrow(c.reshape(tokens, vec![batch.clone(), width])?, 1, 0, steps)?;
    Ok([tokens, c.reduce(Reduction::Sum, c.cast(is_kept, DType::I32)?, &[1], false)?])
}

/// Both the scores and the mask have time first.
fn decode_by_mask(c: &Cx) -> Result<ValueId> {
    let is_inside = c.not_equal(c.move_axis(c.arg(1)?, 0, 1)?, 0.0)?;
    let [tokens, _] = decode(c, c.move_axis(c.x()?, 0, 1)?, is_inside, is_on(c, "ctc_merge_repeated")?)?;
    c.lay_along(c.cast(tokens, c.dtype(c.x()?))?, 0, 4)
}

fn decode_by_lengths(c: &Cx) -> Result<Vec<ValueId>> {
    let scores = c.x()?;
    let steps = c.iota(DType::I32, c.dims(scores).remove(c.axis(scores, 1)?))?;
    let is_inside = c.less(steps, c.unsqueeze(c.cast(c.arg(1)?, DType::I32)?, &[1])?)?;
    let [tokens, lengths] = decode(c, scores, is_inside, is_on(c, "merge_repeated")?)?;
    let typed = |x, name| c.cast(x, c.dtype_attr(name, DType::I32)?);
    Ok(vec![typed(tokens, "classes_index_type")?, typed(lengths, "sequence_length_type")?])
}

/// Follows each beam back from its last step. All that comes after the end token is that token too.
fn gather_tree(c: &Cx) -> Result<ValueId> {
    let tokens = c.x()?;
    let [steps, batch, beams] = &c.dims(tokens)[..] else { bail!("its tokens must have 3 axes") };
    let lengths = c.lay_along(c.cast(c.arg(2)?, DType::I32)?, 1, 3)?;
    let is_inside = c.less(c.positions_along(steps, 0, 3)?, lengths)?;
    let end = scalar_at(c, 3)?;
    let step = |slices: &[ValueId], state: &[ValueId]| {
        let [tokens, parents, is_inside] = slices[..] else { bail!("a step is incomplete") };
        let beam = state[0];
        let parent = c.select(is_inside, c.gather(parents, beam, 1, 1)?, beam)?;
        Ok(vec![c.reshape(parent, c.dims(beam))?, c.select(is_inside, c.gather(tokens, beam, 1, 1)?, end)?])
    };
    let backward = |x| c.reverse(x, &[0]);
    let sequences = [backward(tokens)?, backward(c.cast(c.arg(1)?, DType::I32)?)?, backward(is_inside)?];
    let last_beams = c.broadcast_to(c.iota(DType::I32, beams.clone())?, vec![batch.clone(), beams.clone()])?;
    let followed = backward(c.scan(&sequences, &[last_beams], 1, &step)?[1])?;
    c.select(c.less(0.0, set_before(c, c.equal(followed, end)?, 0)?)?, end, followed)
}
