//! Lowers the ops that a functional model applies to its tensors directly: those of `keras.ops`, and in Keras 2
//! TensorFlow's. Their names are in lower case, without underscores.

use tensorlathe_builder::clamped_range;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower::{activation, argument, literal, numbers, positional};

pub const RULES: &[(&str, Rule)] = &[
    ("ops.add ops.addv2", |c| binary(c, Binary::Add, false)),
    ("ops.subtract", |c| binary(c, Binary::Sub, false)),
    ("ops.multiply", |c| binary(c, Binary::Mul, false)),
    ("ops.divide ops.truedivide ops.truediv", |c| {
        pair(c).and_then(|[a, b]| c.div(c.cast(a, DType::F32)?, c.cast(b, DType::F32)?))
    }),
    ("ops.maximum", |c| binary(c, Binary::Max, false)),
    ("ops.minimum", |c| binary(c, Binary::Min, false)),
    ("ops.power ops.pow", |c| binary(c, Binary::Pow, false)),
    ("ops.equal ops.eq", |c| binary(c, Binary::Equal, false)),
    ("ops.notequal ops.ne", |c| c.unary(Unary::Not, binary(c, Binary::Equal, false)?)),
    ("ops.less", |c| binary(c, Binary::Less, false)),
    ("ops.lessequal", |c| binary(c, Binary::LessEqual, false)),
    ("ops.greater", |c| binary(c, Binary::Less, true)),
    ("ops.greaterequal", |c| binary(c, Binary::LessEqual, true)),
    ("ops.logicaland", |c| logical(c, Binary::And)),
    ("ops.logicalor", |c| logical(c, Binary::Or)),
    ("ops.logicalnot", |c| c.unary(Unary::Not, c.cast(c.x()?, DType::Bool)?)),
    ("ops.matmul", |c| {
        pair(c).and_then(|[a, b]| c.matmul_transposed((a, c.flag("transpose_a")?), (b, c.flag("transpose_b")?)))
    }),
    ("ops.negative", |c| c.apply(Unary::Neg)),
    ("ops.abs ops.absolute", |c| c.apply(Unary::Abs)),
    ("ops.sqrt", |c| c.apply(Unary::Sqrt)),
    ("ops.rsqrt", |c| c.apply(Unary::Rsqrt)),
    ("ops.log", |c| c.apply(Unary::Log)),
    ("ops.sin", |c| c.apply(Unary::Sin)),
    ("ops.cos", |c| c.apply(Unary::Cos)),
    ("ops.square", |c| c.square(c.x()?)),
    (
        "ops.exp ops.relu ops.relu6 ops.tanh ops.sigmoid ops.silu ops.swish ops.softplus ops.selu ops.hardsigmoid ops.hardsilu",
        |c| activation(c, &c.node.op[4..], c.x()?),
    ),
    ("ops.gelu", |c| c.apply(if c.flag("approximate")? { Unary::GeluTanh } else { Unary::Gelu })),
    ("ops.softmax", |c| c.softmax(c.x()?, c.int("axis", -1)?, false)),
    ("ops.clip", |c| c.clamp(c.x()?, literal(c, "x_min", c.dtype(c.x()?))?, literal(c, "x_max", c.dtype(c.x()?))?)),
    ("ops.cast", |c| {
        c.cast(c.x()?, DType::from_name(c.text("dtype", "")?).ok_or_else(|| invalid!("it casts to no numeric type"))?)
    }),
    ("ops.mean ops.reducemean", |c| reduce(c, Reduction::Mean, c.x()?)),
    ("ops.sum ops.reducesum", |c| reduce(c, Reduction::Sum, c.x()?)),
    ("ops.max ops.amax ops.reducemax", |c| reduce(c, Reduction::Max, c.x()?)),
    ("ops.min ops.amin ops.reducemin", |c| reduce(c, Reduction::Min, c.x()?)),
    ("ops.any ops.reduceany", |c| reduce(c, Reduction::Max, c.cast(c.x()?, DType::Bool)?)),
    ("ops.all ops.reduceall", |c| reduce(c, Reduction::Min, c.cast(c.x()?, DType::Bool)?)),
    ("ops.concatenate ops.concat", |c| c.concat(&positional(c)?, c.int("axis", 0)?)),
    ("ops.stack", |c| c.stack(&positional(c)?, c.int("axis", 0)?)),
    ("ops.expanddims", |c| c.unsqueeze(c.x()?, &numbers(c, "axis", &[])?)),
    ("ops.squeeze", |c| c.squeeze_some_or_all(c.x()?, &numbers(c, "axis", &[])?)),
    ("ops.flip ops.reverse", |c| c.reverse(c.x()?, &c.axis_set(c.x()?, &numbers(c, "axis", &all_axes(c)?)?)?)),
    ("ops.broadcastto", |c| c.broadcast_to(c.x()?, numbers(c, "shape", &[])?.into_iter().map(Dim::from).collect())),
    ("ops.reshape", |c| {
        c.reshape_inferring(
            c.x()?,
            numbers(c, "newshape", &numbers(c, "shape", &[])?)?.into_iter().map(Dim::from).collect(),
        )
    }),
    ("ops.transpose", |c| {
        let reversed: Vec<i64> = all_axes(c)?.into_iter().rev().collect();
        c.transpose_by(c.x()?, &numbers(c, "axes", &numbers(c, "perm", &reversed)?)?)
    }),
    ("ops.getitem", index),
];

fn all_axes(c: &Cx) -> Result<Vec<i64>> {
    Ok((0..c.rank(c.x()?) as i64).collect())
}

/// Both operands, of one type. A literal takes the other's, unless that would cut off a fraction.
fn pair(c: &Cx) -> Result<[ValueId; 2]> {
    let tensors = [argument(c, 0, "x")?, argument(c, 1, "y")?.or(argument(c, 1, "b")?)];
    let names = ["argument_0", if c.attr("y").is_some() { "y" } else { "argument_1" }];
    let has_fraction = names.iter().any(|name| matches!(c.attr(name), Some(Attr::Float(_))));
    let widest = tensors.iter().flatten().map(|&x| c.dtype(x)).max_by_key(|dtype| (dtype.is_float(), dtype.size()));
    let dtype = widest.filter(|dtype| dtype.is_float() || !has_fraction).unwrap_or(DType::F32);
    let operand = |at: usize| tensors[at].map_or_else(|| literal(c, names[at], dtype), |x| c.cast(x, dtype));
    Ok([operand(0)?, operand(1)?])
}

fn binary(c: &Cx, op: Binary, is_swapped: bool) -> Result<ValueId> {
    let [a, b] = pair(c)?;
    if is_swapped { c.binary(op, b, a) } else { c.binary(op, a, b) }
}

fn logical(c: &Cx, op: Binary) -> Result<ValueId> {
    let all = positional(c)?.into_iter().chain(argument(c, usize::MAX >> 1, "y")?);
    c.combine(op, &all.map(|x| c.cast(x, DType::Bool)).collect::<Result<Vec<_>>>()?)
}

fn reduce(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    let x = if kind == Reduction::Mean && c.release().major >= 3 { c.cast(x, DType::F32)? } else { x };
    c.reduce(kind, x, &numbers(c, "axis", &all_axes(c)?)?, c.flag("keepdims")?)
}

/// Python's indexing by integers, slices, `None` and `...`.
fn index(c: &Cx) -> Result<ValueId> {
    let Some(key) = c.attr("argument_1").or(c.attr("slice_spec")) else {
        unsupported!("indexing by a tensor is not supported")
    };
    let items = key.as_list().unwrap_or(std::slice::from_ref(key));
    let mut x = c.x()?;
    let mut axis = 0;
    for (at, item) in items.iter().enumerate() {
        let length = c.dims(x).get(axis).cloned().ok_or_else(|| invalid!("it indexes more axes than there are"));
        match item {
            Attr::Text(text) if text == "None" => (x, axis) = (c.unsqueeze(x, &[axis as i64])?, axis + 1),
            Attr::Text(_) => {
                axis = c.rank(x).saturating_sub(items[at + 1..].iter().filter(|item| item.as_text().is_none()).count())
            }
            Attr::Int(at) => {
                x = c.squeeze(c.narrow(x, axis, if *at < 0 { length? + *at } else { Dim::from(*at) }, 1)?, &[axis])?
            }
            Attr::Dict(parts) if parts.iter().all(|(_, part)| part.as_int().is_some()) => {
                let part = |name: &str| parts.iter().find(|(own, _)| own == name).and_then(|(_, part)| part.as_int());
                let range = clamped_range(
                    &length?,
                    part("start").map(Dim::from).as_ref(),
                    part("stop").map(Dim::from).as_ref(),
                    part("step").unwrap_or(1),
                )?;
                x = c.slice(x, [(axis, range)])?;
                axis = axis + 1;
            }
            _ => unsupported!("indexing by {item} is not supported"),
        }
    }
    Ok(x)
}
