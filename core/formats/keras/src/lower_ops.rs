//! Lowers the ops that a functional model applies to its tensors directly: those of `keras.ops`, and in Keras 2
//! TensorFlow's. Their names are in lower case, without underscores.

use tensorlathe_builder::clamped_range;
use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower_activations::activation;
use crate::operands::{argument, integers, literal, named_argument, positional};

pub const RULES: &[(&str, Rule)] = &[
    ("ops.add ops.addv2", |c| binary(c, Binary::Add)),
    ("ops.subtract", |c| binary(c, Binary::Sub)),
    ("ops.multiply", |c| binary(c, Binary::Mul)),
    ("ops.divide ops.truedivide ops.truediv", |c| {
        let [a, b] = operand_pair(c)?;
        c.div(c.cast(a, DType::F32)?, c.cast(b, DType::F32)?)
    }),
    ("ops.maximum", |c| binary(c, Binary::Max)),
    ("ops.minimum", |c| binary(c, Binary::Min)),
    ("ops.power ops.pow", |c| binary(c, Binary::Pow)),
    ("ops.equal ops.eq", |c| binary(c, Binary::Equal)),
    ("ops.notequal ops.ne", |c| c.unary(Unary::Not, binary(c, Binary::Equal)?)),
    ("ops.less", |c| binary(c, Binary::Less)),
    ("ops.lessequal", |c| binary(c, Binary::LessEqual)),
    ("ops.greater", |c| binary_swapped(c, Binary::Less)),
    ("ops.greaterequal", |c| binary_swapped(c, Binary::LessEqual)),
    ("ops.logicaland", |c| logical(c, Binary::And)),
    ("ops.logicalor", |c| logical(c, Binary::Or)),
    ("ops.logicalnot", |c| c.unary(Unary::Not, c.cast(c.x()?, DType::Bool)?)),
    ("ops.matmul", |c| {
        let [a, b] = operand_pair(c)?;
        c.matmul_transposed((a, c.flag("transpose_a")?), (b, c.flag("transpose_b")?))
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
        "ops.exp ops.relu ops.relu6 ops.tanh ops.sigmoid ops.silu ops.swish ops.softplus ops.selu \
         ops.hardsigmoid ops.hardsilu",
        |c| activation(c, &c.node.op["ops.".len()..], c.x()?),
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
    ("ops.expanddims", |c| c.unsqueeze(c.x()?, &integers(c, "axis", &[])?)),
    ("ops.squeeze", |c| c.squeeze_some_or_all(c.x()?, &integers(c, "axis", &[])?)),
    ("ops.flip ops.reverse", |c| c.reverse(c.x()?, &c.axis_set(c.x()?, &integers(c, "axis", &all_axes(c)?)?)?)),
    ("ops.broadcastto", |c| c.broadcast_to(c.x()?, integers(c, "shape", &[])?.into_iter().map(Dim::from).collect())),
    ("ops.reshape", |c| {
        let x = c.x()?;
        let sizes = integers(c, "newshape", &integers(c, "shape", &[])?)?;
        c.reshape_inferring(x, sizes.into_iter().map(Dim::from).collect())
    }),
    ("ops.transpose", |c| {
        let reversed: Vec<i64> = all_axes(c)?.into_iter().rev().collect();
        c.transpose_by(c.x()?, &integers(c, "axes", &integers(c, "perm", &reversed)?)?)
    }),
    ("ops.getitem", get_item),
];

fn all_axes(c: &Cx) -> Result<Vec<i64>> {
    Ok((0..c.rank(c.x()?) as i64).collect())
}

/// Both operands, of one type. A literal takes the other's, unless that would cut off a fraction.
fn operand_pair(c: &Cx) -> Result<[ValueId; 2]> {
    let tensors = [argument(c, 0, "x")?, argument(c, 1, "y")?.or(argument(c, 1, "b")?)];
    let literal_names = ["argument_0", if c.attr("y").is_some() { "y" } else { "argument_1" }];
    let has_fraction = literal_names.iter().any(|name| matches!(c.attr(name), Some(Attr::Float(_))));
    let widest = tensors.iter().flatten().map(|&x| c.dtype(x)).max_by_key(|dtype| (dtype.is_float(), dtype.size()));
    let dtype = widest.filter(|dtype| dtype.is_float() || !has_fraction).unwrap_or(DType::F32);
    let operand = |position: usize| match tensors[position] {
        Some(x) => c.cast(x, dtype),
        None => literal(c, literal_names[position], dtype),
    };
    Ok([operand(0)?, operand(1)?])
}

fn binary(c: &Cx, op: Binary) -> Result<ValueId> {
    let [a, b] = operand_pair(c)?;
    c.binary(op, a, b)
}

fn binary_swapped(c: &Cx, op: Binary) -> Result<ValueId> {
    let [a, b] = operand_pair(c)?;
    c.binary(op, b, a)
}

/// It takes any count of operands, since the assembler also merges masks with it.
fn logical(c: &Cx, op: Binary) -> Result<ValueId> {
    let operands = positional(c)?.into_iter().chain(named_argument(c, "y")?);
    c.combine(op, &operands.map(|x| c.cast(x, DType::Bool)).collect::<Result<Vec<_>>>()?)
}

fn reduce(c: &Cx, kind: Reduction, x: ValueId) -> Result<ValueId> {
    let x = if kind == Reduction::Mean && c.release().major >= 3 { c.cast(x, DType::F32)? } else { x };
    c.reduce(kind, x, &integers(c, "axis", &all_axes(c)?)?, c.flag("keepdims")?)
}

/// Python's indexing by integers, slices, `None` and `...`.
fn get_item(c: &Cx) -> Result<ValueId> {
    let Some(key) = c.attr("argument_1").or(c.attr("slice_spec")) else {
        unsupported!("indexing by a tensor is not supported")
    };
    let items = key.as_list().unwrap_or(std::slice::from_ref(key));
    let mut x = c.x()?;
    let mut axis = 0;
    for (position, item) in items.iter().enumerate() {
        let length = c.dims(x).get(axis).cloned().ok_or_else(|| invalid!("it indexes more axes than there are"));
        match item {
            Attr::Text(text) if text == "None" => {
                x = c.unsqueeze(x, &[axis as i64])?;
                axis += 1;
            }
            // An ellipsis skips to the axes that the items after it index.
            Attr::Text(_) => {
                let indexed_later = items[position + 1..].iter().filter(|item| item.as_text().is_none()).count();
                axis = c.rank(x).saturating_sub(indexed_later);
            }
            &Attr::Int(index) => {
                let start = if index < 0 { length? + index } else { Dim::from(index) };
                x = c.squeeze(c.narrow(x, axis, start, 1)?, &[axis])?;
            }
            Attr::Dict(slice) if slice.iter().all(|(_, field)| field.as_int().is_some()) => {
                let field =
                    |name: &str| slice.iter().find(|(key, _)| key == name).and_then(|(_, field)| field.as_int());
                let start = field("start").map(Dim::from);
                let stop = field("stop").map(Dim::from);
                let range = clamped_range(&length?, start.as_ref(), stop.as_ref(), field("step").unwrap_or(1))?;
                x = c.slice(x, [(axis, range)])?;
                axis += 1;
            }
            _ => unsupported!("indexing by {item} is not supported"),
        }
    }
    Ok(x)
}
