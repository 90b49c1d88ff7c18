//! Lowers reductions, and the regions that say how elements combine.
//!
//! Such a region is written for scalars. Its ops are elementwise, so it is lowered on whole tensors.

use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{ArgReduce, Binary, NanOrder, Reduction, SliceAxis, permute};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

use crate::lower_math::{arithmetic, compare, narrowed};
use crate::lower_shape::axes;

pub const RULES: &[(&str, MultiRule)] = &[
    ("stablehlo.reduce", |c| {
        let args = c.args();
        let count = c.node.outputs.len();
        ensure!(count > 0 && args.len() >= 2 * count, "it needs a first value for each operand");
        let combiner = Combiner::new(c, 0, &args[..count], &args[2 * count..])?;
        combiner.reduce(&args[..count], &args[count..2 * count], &axes(c, "dimensions", c.rank(args[0]))?)
    }),
    ("stablehlo.map", |c| {
        let dims = c.dims(c.x()?);
        c.region(0, &c.args())?.into_iter().map(|x| c.broadcast_to(x, dims.clone())).collect()
    }),
];

/// A region that takes two elements of each of some operands.
pub struct Combiner<'a> {
    c: &'a Cx<'a>,
    region: usize,
    /// The types of its arguments.
    dtypes: Vec<DType>,
    captured: &'a [ValueId],
    /// The one op that it is, if it is no more.
    pub name: Option<&'a str>,
}

impl<'a> Combiner<'a> {
    pub fn new(c: &'a Cx<'a>, region: usize, operands: &[ValueId], captured: &'a [ValueId]) -> Result<Self> {
        let mut dtypes: Vec<DType> = [operands, operands].concat().iter().map(|&x| c.dtype(x)).collect();
        // A region may compute in a wider type than its operands have.
        if let Some(own) = c.node.regions.get(region) {
            let stored = own.inputs.iter().map(|port| own[port.value].stored.dtype);
            dtypes.iter_mut().zip(stored).for_each(|(dtype, stored)| *dtype = stored.unwrap_or(*dtype));
        } else if let Some(stored) = c.stored().dtype.filter(|_| !c.gives_quantized()) {
            dtypes.fill(stored);
        }
        let mut combiner = Self { c, region, dtypes, captured, name: c.attr("applies").and_then(|own| own.as_text()) };
        if combiner.name.is_none() && operands.len() == 1 {
            let is = |name: &&str| combiner.is(|x| Ok(vec![arithmetic(c, name, x[0], x[1])?]));
            combiner.name = ["add", "multiply", "maximum", "minimum"].into_iter().find(is);
        }
        Ok(combiner)
    }

    pub fn cast(&self, operand: usize, x: ValueId) -> Result<ValueId> {
        self.c.cast(x, self.dtypes[operand])
    }

    /// Whether it is the very ops that `expected` makes of its arguments. The builder shares those that are the same.
    pub fn is(&self, expected: impl Fn(&[ValueId]) -> Result<Vec<ValueId>>) -> bool {
        let c = self.c;
        let mark = self.c.mark();
        let scalars: Vec<ValueId> = self.dtypes.iter().map(|&dtype| c.opaque(Type::new(dtype, vec![]))).collect();
        let own = c.region(self.region, &[&scalars, self.captured].concat());
        let is_same = own.is_ok() && own == expected(&scalars);
        c.undo(mark);
        is_same
    }

    pub fn apply(&self, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        let c = self.c;
        if let Some(name) = self.name {
            return Ok(vec![arithmetic(c, name, arguments[0], arguments[1])?]);
        }
        let results = c.region(self.region, &[arguments, self.captured].concat())?;
        let wanted = c.node.regions[self.region].outputs.len();
        let fits = wanted == arguments.len() / 2 || (wanted == 1 && c.dtype(results[0]) == DType::Bool);
        ensure!(fits, "its region gives {wanted} values");
        // The page shows a region's values as they were last lowered, which should be as scalars.
        self.is(|_| Ok(vec![]));
        let dims = c.dims(c.equal(arguments[0], arguments[0])?);
        results
            .into_iter()
            .map(|x| if c.rank(x) < dims.len() { c.broadcast_to(x, dims.clone()) } else { Ok(x) })
            .collect()
    }

    pub fn reduction(&self) -> Option<Reduction> {
        Some(match (self.name?, self.dtypes[0] == DType::Bool) {
            ("maximum", _) | ("add" | "or", true) => Reduction::Max,
            ("minimum", _) | ("multiply" | "and", true) => Reduction::Min,
            ("add", _) => Reduction::Sum,
            ("multiply", _) => Reduction::Prod,
            _ => return None,
        })
    }

    /// Whether combining with `start` changes nothing.
    pub fn is_neutral(&self, kind: Reduction, start: ValueId) -> bool {
        let dtype = self.c.dtype(start);
        let (low, high) = if dtype.is_float() { (f64::NEG_INFINITY, f64::INFINITY) } else { dtype.range() };
        let neutral = match kind {
            Reduction::Max => low,
            Reduction::Min => high,
            _ => f64::from(u8::from(kind == Reduction::Prod)),
        };
        self.c.splat(start) == Some(neutral)
    }

    pub fn reduce(&self, operands: &[ValueId], starts: &[ValueId], axes: &[usize]) -> Result<Vec<ValueId>> {
        let c = self.c;
        let dims = self.c.dims(operands[0]);
        let cast = |all: &[ValueId]| (0..).zip(all).map(|(at, &x)| self.cast(at, x)).collect::<Result<Vec<_>>>();
        let kept: Vec<usize> = (0..dims.len()).filter(|axis| !axes.contains(axis)).collect();
        let operands = cast(operands)?;
        let starts = cast(starts)?;
        let result = permute(&dims, &kept);
        let spread = starts.iter().map(|&start| c.broadcast_to(start, result.clone())).collect::<Result<Vec<_>>>()?;
        if axes.iter().any(|&axis| dims[axis].is(0)) {
            return Ok(spread);
        }
        if let Some(kind) = self.reduction() {
            let reduced =
                c.reduce(kind, operands[0], &axes.iter().map(|&own| own as i64).collect::<Vec<_>>(), false)?;
            return if self.is_neutral(kind, starts[0]) {
                Ok(vec![reduced])
            } else {
                self.apply(&[starts[0], reduced])
            };
        }
        if let Some(found) = self.extreme(&operands, &starts, axes)? {
            return Ok(found);
        }
        let rest = fold(c, &operands, axes, &|both| self.apply(both))?;
        self.apply(&[spread, rest].concat())
    }

    /// The results, if this is JAX's `argmax` or `argmin`.
    fn extreme(&self, operands: &[ValueId], starts: &[ValueId], axes: &[usize]) -> Result<Option<Vec<ValueId>>> {
        let (c, &[x, indices], &[axis]) = (self.c, operands, axes) else { return Ok(None) };
        let counted = c.lay_along(c.iota(c.dtype(indices), c.dims(x).swap_remove(axis))?, axis, c.rank(x))?;
        let spelled = |x: &[ValueId], direction, minds_nan: bool| {
            let either = |a, b| c.binary(Binary::Or, a, b);
            let [a, i, b, j] = [x[0], x[1], x[2], x[3]];
            let beats = compare(c, direction, false, a, b)?;
            let wins = if minds_nan { either(beats, c.not_equal(a, a)?)? } else { beats };
            let is_first = c.binary(Binary::And, c.equal(a, b)?, c.less(i, j)?)?;
            Ok(vec![c.select(wins, a, b)?, c.select(either(wins, is_first)?, i, j)?])
        };
        for (kind, direction) in [(Reduction::Max, "GT"), (Reduction::Min, "LT")] {
            let fits =
                narrowed(c, indices)? == counted && self.is_neutral(kind, starts[0]) && c.splat(starts[1]) == Some(0.0);
            let is_spelled = |nan: &NanOrder| fits && self.is(|x| spelled(x, direction, *nan == NanOrder::Wins));
            if let Some(nan) = [NanOrder::Wins, NanOrder::Unspecified].into_iter().find(is_spelled) {
                let numbers = if c.dtype(x) == DType::Bool { c.cast(x, DType::I32)? } else { x };
                let op = ArgReduce { largest: kind == Reduction::Max, axis, dtype: DType::I32, nan };
                let position = c.find_extreme(op, numbers, false)?;
                return Ok(Some(vec![c.reduce(kind, x, &[axis as i64], false)?, c.cast(position, c.dtype(indices))?]));
            }
        }
        Ok(None)
    }
}

/// Takes the earlier elements of all operands, and then the later ones.
pub type Combine<'a> = &'a dyn Fn(&[ValueId]) -> Result<Vec<ValueId>>;

/// Combines the elements along axes that are not empty, keeping their order: neighbours in pairs where the length is
/// fixed, and otherwise one by one.
pub fn fold(c: &Cx, operands: &[ValueId], axes: &[usize], combine: Combine) -> Result<Vec<ValueId>> {
    let dims = c.dims(operands[0]);
    let (mut order, kept): (Vec<usize>, Vec<usize>) = (0..dims.len()).partition(|axis| axes.contains(axis));
    let length = Dim::product(&permute(&dims, &order));
    let result = permute(&dims, &kept);
    order.extend(kept);
    let each = |all: &[ValueId], change: &dyn Fn(ValueId) -> Result<ValueId>| -> Result<Vec<ValueId>> {
        all.iter().map(|&x| change(x)).collect()
    };
    let joined = |both: [Vec<ValueId>; 2]| {
        combine(&both.concat()).and_then(|all| {
            ensure!(all.len() == operands.len(), "its region gives {} values", all.len());
            Ok(all)
        })
    };
    let mut rows =
        each(operands, &|x| c.reshape(c.transpose(x, &order)?, vec![length.clone(), Dim::product(&result)]))?;
    let Some(mut left) = length.known() else {
        let turn =
            |step, all: &[ValueId]| joined([all.to_vec(), each(&rows, &|x| c.gather(x, c.add(step, 1.0)?, 0, 0))?]);
        let first = each(&rows, &|x| c.squeeze(c.narrow(x, 0, 0, 1)?, &[0]))?;
        return each(&c.repeat_counted(&(length - 1), &first, &turn)?, &|x| c.reshape(x, result.clone()));
    };
    while left > 1 {
        let half = |start: i64| {
            each(&rows, &|x| c.slice(x, [(0, SliceAxis { start: start.into(), size: (left / 2).into(), step: 2 })]))
        };
        let pairs = joined([half(0)?, half(1)?])?.into_iter().zip(&rows);
        rows = pairs
            .map(|(pairs, &all)| c.concat(&[pairs, c.narrow(all, 0, left - left % 2, left % 2)?], 0))
            .collect::<Result<_>>()?;
        left -= left / 2;
    }
    each(&rows, &|x| c.reshape(x, result.clone()))
}
