//! Decomposes the primitives that StableHLO has no one op for.

use tensorlathe_ir::prim::{
    Activation, Binary, Conv, CumSum, DepthToSpace, Gather, Layout, MatMul, PadMode, Pool, Pooling, Prim, Reduce,
    Reduction, Slice, SliceAxis, Unary, Window, inverse,
};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};
use tensorlathe_passes::{Rewriter, decompose};

pub fn legalize(r: &Rewriter, op: &Prim, operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let x = operands[0];
    let dtype = r.dtype(operands[0]);
    let is_fixed = |window: &Window| {
        let pads = window.pads(&decompose::space_of(r, window, x));
        pads.iter().all(|(before, after)| before.known().and(after.known()).is_some())
    };
    Ok(Some(match op {
        Prim::Unary(op) => return unary(r, *op, x),
        Prim::Binary(Binary::PRelu) => decompose::prelu(r, x, operands[1])?,
        // XLA clamps floats that are out of range, where the primitive wraps them.
        Prim::Cast(cast) if dtype.is_float() && cast.to.is_integer() && cast.to.size() < 4 => {
            r.cast(r.cast(x, DType::I32)?, cast.to)?
        }
        Prim::Softmax(op) => r.precisely(x, |x| {
            let shifted = r.sub(x, r.reduce(Reduction::Max, x, &[-1], true)?)?;
            let exp = r.unary(Unary::Exp, shifted)?;
            let sum = r.reduce(Reduction::Sum, exp, &[-1], true)?;
            if op.log { r.sub(shifted, r.unary(Unary::Log, sum)?) } else { r.div(exp, sum) }
        })?,
        Prim::LayerNorm(norm) => decompose::layer_norm(r, operands, norm.epsilon.0)?,
        Prim::Reduce(Reduce { kind: Reduction::Mean, axes }) => r.precisely(x, |x| {
            let count = Dim::product(&tensorlathe_ir::prim::permute(&r.dims(x), axes));
            let sum = r.emit(Reduce { kind: Reduction::Sum, axes: axes.clone() }, &[x])?;
            r.div(sum, r.cast(r.sizes(DType::I32, &[], vec![count])?, r.dtype(x))?)
        })?,
        Prim::CumSum(op) if op.exclusive || result.dims[op.axis].known().is_none_or(|own| own == 0) => {
            running_sum(r, op, x)?
        }
        Prim::Pad(pad) if pad.mode != PadMode::Constant => decompose::pad_by_copying(r, pad, x)?,
        Prim::Slice(Slice { axes }) if axes.iter().any(|own| own.step < 0) && !reverses(axes, &r.dims(x)) => {
            let forward = |own: &SliceAxis| match own.step {
                ..0 if own.size.is(0) => SliceAxis::whole(&Dim::ZERO),
                ..0 => SliceAxis { start: own.last(), size: own.size.clone(), step: -own.step },
                _ => own.clone(),
            };
            let backward: Vec<usize> = (0..axes.len()).filter(|&axis| axes[axis].step < 0).collect();
            r.reverse(r.slice(x, axes.iter().map(forward).enumerate())?, &backward)?
        }
        Prim::Tile(op) => {
            let repeat = |x, (axis, times): (usize, &Dim)| {
                let mut dims = r.dims(x);
                let mut apart = r.dims(x);
                apart.insert(axis, times.clone());
                dims[axis] = &dims[axis] * times;
                r.reshape(r.broadcast_to(r.unsqueeze(x, &[axis as i64])?, apart)?, dims)
            };
            op.repeats.iter().enumerate().try_fold(x, repeat)?
        }
        Prim::Gather(gather) if gather.wraps => {
            let indices = r.wrap_indices(r.cast(operands[1], DType::I32)?, &r.dims(x)[gather.axis])?;
            r.emit(Gather { wraps: false, ..gather.clone() }, &[x, indices])?
        }
        Prim::DepthToSpace(op) => blocks(r, op, x, &result.dims)?,
        Prim::Resize(resize) => decompose::resize_by_gathering(r, resize, x)?,
        Prim::MatMul(own) if operands.len() == 3 || own.activation != Activation::None => {
            finished(r, r.emit(MatMul::default(), &operands[..2])?, operands, result.rank() - 1, own.activation)?
        }
        Prim::MatMul(_) if r.rank(operands[1]) > 2 => {
            let spread = |x| {
                let matrix = r.dims(x).split_off(result.rank() - 2);
                r.broadcast_to(x, [&result.dims[..result.rank() - 2], &matrix].concat())
            };
            let wide = [spread(x)?, spread(operands[1])?];
            return (wide != operands).then(|| r.emit(op.clone(), &wide)).transpose();
        }
        Prim::Conv(own) if operands.len() == 3 || own.activation != Activation::None => {
            let plain = r.emit(Conv { activation: Activation::None, ..own.clone() }, &operands[..2])?;
            finished(r, plain, operands, own.window.layout.channel_axis(result.rank()), own.activation)?
        }
        Prim::Conv(own) if !is_fixed(&own.window) => decompose::conv_after_pad(r, own, operands)?,
        Prim::ConvTranspose(own) => {
            let is_plain = crate::raise::spaced_pads(own, &decompose::space_of(r, &own.window, x)).is_some();
            return (operands.len() == 3 || !is_plain)
                .then(|| decompose::conv_transpose_then_crop(r, own, operands))
                .transpose();
        }
        Prim::Pool(own) if own.ceil || !is_fixed(&own.window) => decompose::pool_after_pad(r, own, x, &result.dims)?,
        Prim::Pool(own @ Pool { kind: Pooling::Average, window, .. }) => {
            let space = decompose::space_of(r, window, x);
            let pool = |x| r.emit(Pool { kind: Pooling::AverageWithPadding, ..own.clone() }, &[x]);
            match window.pads(&space).iter().all(|(before, after)| (before + after).is(0)) {
                true => pool(x)?,
                false => {
                    r.div(pool(x)?, pool(r.filled(dtype, 1.0, window.layout.join(Dim::ONE, space, Dim::ONE))?)?)?
                }
            }
        }
        _ => return Ok(None),
    }))
}

fn unary(r: &Rewriter, op: Unary, x: ValueId) -> Result<Option<ValueId>> {
    Ok(Some(match op {
        Unary::Sign if r.dtype(x).range().0 == 0.0 => r.min(x, 1.0)?,
        Unary::Relu => r.max(x, 0.0)?,
        Unary::Relu6 => r.clamp(x, 0.0, 6.0)?,
        Unary::LeakyRelu(slope) => decompose::prelu(r, x, r.scalar(r.dtype(x), slope.0.into())?)?,
        Unary::HardSwish => decompose::hard_swish(r, x)?,
        Unary::Gelu | Unary::GeluTanh => decompose::gelu(r, x, op == Unary::GeluTanh)?,
        Unary::Erf => r.precisely(x, |x| decompose::erf(r, x))?,
        _ => return Ok(None),
    }))
}

/// Whether a slice takes whole axes, of which some backward.
pub fn reverses(axes: &[SliceAxis], dims: &[Dim]) -> bool {
    let backward = |size: &Dim| SliceAxis { start: size - 1, size: size.clone(), step: -1 };
    axes.iter().zip(dims).all(|(own, size)| *own == SliceAxis::whole(size) || *own == backward(size))
}

fn finished(r: &Rewriter, x: ValueId, operands: &[ValueId], axis: usize, activation: Activation) -> Result<ValueId> {
    let x = operands.get(2).map_or(Ok(x), |&bias| r.add(x, r.lay_along(bias, axis, r.rank(x))?))?;
    activation.unary().map_or(Ok(x), |op| r.unary(op, x))
}

/// A window's size must be fixed, so along a free axis each sum is over a mask.
fn running_sum(r: &Rewriter, op: &CumSum, x: ValueId) -> Result<ValueId> {
    let length = r.dims(x).swap_remove(op.axis);
    if length.known().is_some_and(|own| own > 0) {
        let mut pads = vec![(Dim::ZERO, Dim::ZERO); r.rank(x)];
        pads[op.axis] = (i64::from(!op.reverse).into(), i64::from(op.reverse).into());
        let shifted = r.narrow(r.pad(x, pads, PadMode::Constant, None)?, op.axis, i64::from(op.reverse), length)?;
        return r.emit(CumSum { exclusive: false, ..op.clone() }, &[shifted]);
    }
    let terms = r.iota(DType::I32, length)?;
    let sums = r.unsqueeze(terms, &[1])?;
    let order = if op.exclusive { Binary::Less } else { Binary::LessEqual };
    let counts = if op.reverse { r.binary(order, sums, terms)? } else { r.binary(order, terms, sums)? };
    r.along(x, op.axis, |x| r.reduce(Reduction::Sum, r.select(counts, r.unsqueeze(x, &[-2])?, 0.0)?, &[-1], false))
}

fn blocks(r: &Rewriter, op: &DepthToSpace, x: ValueId, result: &[Dim]) -> Result<ValueId> {
    let perm = op.layout.transpose_to(Layout::ChannelsLast, 4);
    let x = r.transpose(x, &perm)?;
    let result = tensorlathe_ir::prim::permute(result, &perm);
    let (small, large) = if op.inverse { (result.clone(), r.dims(x)) } else { (r.dims(x), result.clone()) };
    let mut apart = [&small[..3], &[op.block.into(), op.block.into(), large[3].clone()]].concat();
    if op.inverse {
        apart.swap(2, 3);
    }
    r.transpose(r.reshape(r.transpose(r.reshape(x, apart)?, &[0, 1, 3, 2, 4, 5])?, result)?, &inverse(&perm))
}
