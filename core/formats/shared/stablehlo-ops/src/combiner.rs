//! The regions that say how elements combine or compare, in reductions, scatters and sorts.
//!
//! Such a region is written for scalars. Its ops are elementwise, so it is lowered on whole tensors.

use tensorlathe_format::lower::Cx;
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{DType, Result, Type, ValueId};

use crate::elementwise::arithmetic;

/// A region that takes two elements of each of some operands.
pub struct Combiner<'a> {
    c: &'a Cx<'a>,
    /// Its index among the node's regions.
    region: usize,
    /// The types of its arguments.
    dtypes: Vec<DType>,
    /// The values from outside that it takes after its arguments.
    captured: &'a [ValueId],
    /// The name of its op, if it does no more than apply one.
    pub sole_op: Option<&'a str>,
}

impl<'a> Combiner<'a> {
    pub fn new(c: &'a Cx<'a>, region: usize, operands: &[ValueId], captured: &'a [ValueId]) -> Result<Self> {
        let dtypes = argument_dtypes(c, region, operands);
        let mut combiner = Self { c, region, dtypes, captured, sole_op: c.attr("applies").and_then(Attr::as_text) };
        if combiner.sole_op.is_none() && operands.len() == 1 {
            let applies = |name: &&str| combiner.is(|x| Ok(vec![arithmetic(c, name, x[0], x[1])?]));
            combiner.sole_op = ["add", "multiply", "maximum", "minimum"].into_iter().find(applies);
        }
        Ok(combiner)
    }

    /// Casts `x` to the type in which the region takes the elements of this operand.
    pub fn cast(&self, operand: usize, x: ValueId) -> Result<ValueId> {
        self.c.cast(x, self.dtypes[operand])
    }

    /// Like [`Self::cast`], for one value of each operand.
    pub fn cast_each(&self, values: &[ValueId]) -> Result<Vec<ValueId>> {
        values.iter().enumerate().map(|(operand, &x)| self.cast(operand, x)).collect()
    }

    /// Whether it is the very ops that `expected` makes of its arguments.
    ///
    /// Both are built on placeholders, and then undone. The builder shares equal ops, so it is enough to compare ids.
    pub fn is(&self, expected: impl Fn(&[ValueId]) -> Result<Vec<ValueId>>) -> bool {
        let c = self.c;
        let mark = c.mark();
        let scalars: Vec<ValueId> = self.dtypes.iter().map(|&dtype| c.opaque(Type::new(dtype, vec![]))).collect();
        let actual = c.region(self.region, &[&scalars, self.captured].concat());
        let is_same = actual.is_ok() && actual == expected(&scalars);
        c.undo(mark);
        is_same
    }

    /// Lowers the region on tensors, one for each of its arguments.
    pub fn apply(&self, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        let c = self.c;
        if let Some(name) = self.sole_op {
            return Ok(vec![arithmetic(c, name, arguments[0], arguments[1])?]);
        }
        let mut results = c.region(self.region, &[arguments, self.captured].concat())?;
        let count = c.node.regions[self.region].outputs.len();
        let is_comparator = count == 1 && c.dtype(results[0]) == DType::Bool;
        ensure!(count == arguments.len() / 2 || is_comparator, "its region gives {count} values");
        // The page shows a region's values as they were last lowered, which should be as scalars.
        self.is(|_| Ok(vec![]));
        let dims = c.dims(c.equal(arguments[0], arguments[0])?);
        for result in &mut results {
            if c.rank(*result) < dims.len() {
                *result = c.broadcast_to(*result, dims.clone())?;
            }
        }
        Ok(results)
    }

    /// The primitives' reduction that combines elements as the region does, if there is one.
    pub fn reduction(&self) -> Option<Reduction> {
        let is_bool = self.dtypes[0] == DType::Bool;
        Some(match self.sole_op? {
            "add" | "or" if is_bool => Reduction::Max,
            "multiply" | "and" if is_bool => Reduction::Min,
            "maximum" => Reduction::Max,
            "minimum" => Reduction::Min,
            "add" => Reduction::Sum,
            "multiply" => Reduction::Prod,
            _ => return None,
        })
    }

    /// Whether combining with `initial` changes nothing.
    pub fn is_neutral(&self, kind: Reduction, initial: ValueId) -> bool {
        let dtype = self.c.dtype(initial);
        let (lowest, highest) = if dtype.is_float() { (f64::NEG_INFINITY, f64::INFINITY) } else { dtype.range() };
        let neutral = match kind {
            Reduction::Max => lowest,
            Reduction::Min => highest,
            Reduction::Prod => 1.0,
            Reduction::Sum | Reduction::Mean => 0.0,
        };
        self.c.splat(initial) == Some(neutral)
    }
}

/// A region may compute in a wider type than its operands have. If `applies` has replaced it, that is the result's.
fn argument_dtypes(c: &Cx, region: usize, operands: &[ValueId]) -> Vec<DType> {
    let mut dtypes: Vec<DType> = operands.iter().chain(operands).map(|&x| c.dtype(x)).collect();
    if let Some(graph) = c.node.regions.get(region) {
        for (dtype, port) in dtypes.iter_mut().zip(&graph.inputs) {
            *dtype = graph[port.value].stored.dtype.unwrap_or(*dtype);
        }
    } else if let Some(result_dtype) = c.stored().dtype
        && !c.gives_quantized()
    {
        dtypes.fill(result_dtype);
    }
    dtypes
}
