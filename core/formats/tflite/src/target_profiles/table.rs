//! The form of a profile's table, and the demands that several tables make.

use tensorlathe_ir::DType;

use super::operator::Operator;

/// All the ops that a runtime takes.
pub struct Table {
    /// Its name in a sentence.
    pub runtime: &'static str,
    /// Where the rows were read, and what they were tried against.
    pub basis: &'static str,
    pub rows: &'static [Row],
    /// What it demands of every op.
    pub demands: &'static [Demand],
}

/// Ops that a runtime takes on the same terms.
pub struct Row {
    /// Their names, with spaces between them.
    ops: &'static str,
    /// The types that [`Operator::data`] may have.
    pub dtypes: &'static [DType],
    most_axes: usize,
    demands: &'static [Demand],
}

pub const fn row(ops: &'static str, dtypes: &'static [DType], most_axes: usize, demands: &'static [Demand]) -> Row {
    Row { ops, dtypes, most_axes, demands }
}

/// A condition on an op's attributes or operands.
pub struct Demand {
    /// The end of a sentence such as "XNNPACK needs …".
    what: &'static str,
    is_met: fn(&Operator) -> bool,
}

pub const fn needs(what: &'static str, is_met: fn(&Operator) -> bool) -> Demand {
    Demand { what, is_met }
}

/// For an op whose first input is its data, and whose others are axes, sizes or amounts.
pub const CONSTANT_PARAMETERS: Demand =
    needs("its axes and sizes to be constants", |op| (1..op.node.inputs.len()).all(|input| op.is_constant(input)));
pub const CONSTANT_SPLIT_AXIS: Demand = needs("a constant axis", |op| op.is_constant(0));
pub const CONSTANT_OUTPUT_SHAPE: Demand = needs("a constant shape for the result", |op| op.is_constant(0));
pub const ONE_TYPE: Demand = needs("a result of its operand's type", |op| op.output_dtype() == op.dtype());
pub const PLAIN_LSTM: Demand = needs("all four gates, and no peepholes, projection or layer normalization", |op| {
    const INPUT_GATE_WEIGHTS: usize = 1;
    const EXTRAS: [usize; 9] = [9, 10, 11, 16, 17, 20, 21, 22, 23];
    op.input(INPUT_GATE_WEIGHTS).is_some() && EXTRAS.iter().all(|&input| op.input(input).is_none())
});
pub const FORWARD_STEPS: Demand = needs("steps that go forward", |op| op.ints(3).iter().all(|&step| step > 0));
pub const NO_AXIS_MASKS: Demand = needs("a slice that adds and drops no axes", |op| {
    ["ellipsis_mask", "new_axis_mask", "shrink_axis_mask"].iter().all(|mask| op.int(mask) == 0)
});
pub const PLAIN_SOFTMAX: Demand = needs("a beta of 1", |op| op.float("beta") == 1.0);

impl Table {
    pub fn row(&self, op: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.ops.split_whitespace().any(|name| name == op))
    }

    /// Why the runtime does not take an op, if it does not.
    pub fn objection(&self, operator: &Operator) -> Option<String> {
        let runtime = self.runtime;
        let Some(row) = self.row(&operator.node.op) else { return Some(format!("{runtime} lacks this op")) };
        if let Some(dtype) = operator.dtype().filter(|dtype| !row.dtypes.contains(dtype)) {
            let taken: Vec<&str> = row.dtypes.iter().map(|dtype| dtype.name()).collect();
            let (last, others) = taken.split_last()?;
            let taken = if others.is_empty() { last.to_string() } else { format!("{} or {last}", others.join(", ")) };
            return Some(format!("{runtime} takes it on {taken}, and not on {dtype}"));
        }
        let rank = operator.greatest_rank();
        if rank > row.most_axes {
            return Some(format!("{runtime} takes at most {} axes, and it has {rank}", row.most_axes));
        }
        let unmet = row.demands.iter().chain(self.demands).find(|demand| !(demand.is_met)(operator))?;
        Some(format!("{runtime} needs {}", unmet.what))
    }
}
