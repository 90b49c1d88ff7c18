//! LiteRT's integer LSTM, as the float one that rounds and saturates where that kernel does. The kernel's sigmoid and
//! tanh are in fixed point, so a result may differ from it by a step.
//!
//! The variables hold the floats that the state's integers stand for. Rules do not see tensors' scales, so the reader
//! gives the node those that it needs as attributes.

use tensorlathe_format::lower::Cx;
use tensorlathe_format::source::{self, Attr, Graph, Node, Value};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{Constant, DType, Quantization, Result, Tensor, ValueId};

/// Positions among the op's inputs.
const OUTPUT_PEEPHOLE: usize = 11;
const PROJECTION: usize = 16;
const OUTPUT_STATE: usize = 18;
const CELL_STATE: usize = 19;
/// The op's intermediate tensors, which only carry scales. Those of the gates matter with layer normalisation alone.
const INTERMEDIATES: [&str; 5] = ["input_gate", "forget_gate", "cell_gate", "output_gate", "hidden"];
/// What goes into a sigmoid or a tanh is an `int16` with 12 bits after the point.
const GATE_BOUND: f64 = 8.0;
/// The kernel's tanh takes a cell with 0 to 6 bits before the point.
const CELL_SCALES: std::ops::RangeInclusive<f32> = 1.0 / 32768.0..=1.0 / 512.0;

pub fn is_integer_lstm(graph: &Graph, node: &Node) -> bool {
    let cell = node.inputs.get(CELL_STATE).copied().flatten();
    matches!(node.op.as_str(), "LSTM" | "UNIDIRECTIONAL_SEQUENCE_LSTM")
        && cell.is_some_and(|cell| graph[cell].quantization.is_some())
}

/// Makes a quantized variable start at 0.0, as LiteRT starts it at its zero point.
pub fn hold_as_floats(variable: &mut Value) -> Result<()> {
    let (Some(integers), Some(_)) = (&variable.constant, &variable.quantization) else { return Ok(()) };
    let floats = Constant::splat(Tensor::new(&[], vec![0.0f32])?, integers.shape())?;
    variable.shown_as = Some(integers.ty());
    variable.constant = Some(floats);
    Ok(())
}

/// Gives the node the type, scale and zero point of each tensor that its rule rounds to, as attributes.
pub fn note_quantizations(graph: &Graph, node: &mut Node, intermediates: &[source::ValueId]) {
    let mut tensors = vec![
        ("output_state", node.inputs[OUTPUT_STATE]),
        ("cell_state", node.inputs[CELL_STATE]),
        ("output", node.outputs.first().copied()),
    ];
    // The kernel with 8-bit gates has twelve intermediates. None of those is noted, so the rule refuses it.
    if intermediates.len() == INTERMEDIATES.len() {
        tensors.extend(INTERMEDIATES.into_iter().zip(intermediates.iter().copied().map(Some)));
    }
    for (name, value) in tensors {
        let Some(value) = value.map(|value| &graph[value]) else { continue };
        let (Some(quantization), Some(dtype)) = (&value.quantization, value.stored.dtype) else { continue };
        node.attrs.extend([
            (format!("{name}_type"), Attr::DType(dtype)),
            (format!("{name}_scale"), Attr::Float(quantization.scales[0])),
            (format!("{name}_zero_point"), Attr::Int(quantization.zero_points.first().copied().unwrap_or(0))),
        ]);
    }
}

/// The quantizations that an integer LSTM rounds to within a step.
pub struct IntegerLstm {
    /// That of the gated cell, before any projection.
    hidden: Quantization,
    output_state: Quantization,
    cell: Quantization,
    output: Quantization,
}

impl IntegerLstm {
    /// Gives `None` for a float LSTM.
    pub fn of(c: &Cx) -> Result<Option<Self>> {
        if c.attr("cell_state_scale").is_none() {
            return Ok(None);
        }
        let cell = noted_quantization(c, "cell_state")?;
        // Converters do write such files, and LiteRT runs them without a warning.
        if !CELL_SCALES.contains(&cell.scales[0]) {
            c.warn("its cell's scale is outside the range of LiteRT's tanh, so LiteRT gives other results than these");
        }
        if c.optional(OUTPUT_PEEPHOLE).is_some()
            && c.optional(PROJECTION).is_some_and(|x| c.dims(x).first() != c.dims(x).last())
        {
            c.warn("LiteRT misplaces its peepholes, as it has a projection too, and so gives other results than these");
        }
        Ok(Some(Self {
            hidden: noted_quantization(c, "hidden")?,
            output_state: noted_quantization(c, "output_state")?,
            cell,
            output: noted_quantization(c, "output")?,
        }))
    }

    /// Clamps what goes into a gate's activation to the range of the kernel's fixed-point numbers.
    pub fn saturated(c: &Cx, gate: ValueId) -> Result<ValueId> {
        c.clamp(gate, -GATE_BOUND, GATE_BOUND)
    }

    pub fn before_normalisation(&self, c: &Cx, gate: usize, x: ValueId) -> Result<ValueId> {
        rounded(c, x, &noted_quantization(c, INTERMEDIATES[gate])?)
    }

    pub fn largest_cell(&self) -> f64 {
        let (_, highest) = self.cell.dtype.range();
        highest * f64::from(self.cell.scales[0])
    }

    pub fn rounded_cell(&self, c: &Cx, cell: ValueId) -> Result<ValueId> {
        rounded(c, cell, &self.cell)
    }

    pub fn rounded_hidden(&self, c: &Cx, hidden: ValueId) -> Result<ValueId> {
        rounded(c, hidden, &self.hidden)
    }

    /// The kernel copies the integers, whatever their scales and zero points.
    pub fn hidden_as_state(&self, c: &Cx, hidden: ValueId) -> Result<ValueId> {
        to_reals(c, to_integers(c, hidden, &self.hidden)?, &self.output_state)
    }

    /// The kernel clips the integers, with no regard to their zero point.
    pub fn projected_as_state(&self, c: &Cx, projected: ValueId, clip: Option<f64>) -> Result<ValueId> {
        let integers = to_integers(c, projected, &self.output_state)?;
        let limit = clip.map(|clip| (clip / f64::from(self.output.scales[0])).trunc()).filter(|&limit| limit > 0.0);
        let clipped = match limit {
            Some(limit) => c.clamp(integers, -limit, limit)?,
            None => integers,
        };
        to_reals(c, clipped, &self.output_state)
    }

    pub fn state_as_output(&self, c: &Cx, state: ValueId) -> Result<ValueId> {
        if self.output == self.output_state {
            return Ok(state);
        }
        to_reals(c, to_integers(c, state, &self.output_state)?, &self.output)
    }
}

/// Reads what [`note_quantizations`] noted of the tensor `name`.
fn noted_quantization(c: &Cx, name: &str) -> Result<Quantization> {
    let scale = c.float(&format!("{name}_scale"), 0.0)? as f32;
    if !(scale.is_finite() && scale > 0.0) {
        unsupported!("an integer LSTM needs five intermediate tensors, and a scale for its {name}");
    }
    let dtype = c.dtype_attr(&format!("{name}_type"), DType::I8)?;
    Ok(Quantization::single(dtype, scale, c.int(&format!("{name}_zero_point"), 0)?))
}

/// The nearest integers, as floats. `Quantize` would ask ONNX for 16-bit types, which only late opsets have.
fn to_integers(c: &Cx, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
    let (lowest, highest) = quantization.dtype.range();
    let nearest = c.unary(Unary::Round, c.div(x, f64::from(quantization.scales[0]))?)?;
    c.clamp(c.add(nearest, quantization.zero_points[0] as f64)?, lowest, highest)
}

fn to_reals(c: &Cx, integers: ValueId, quantization: &Quantization) -> Result<ValueId> {
    c.mul(c.sub(integers, quantization.zero_points[0] as f64)?, f64::from(quantization.scales[0]))
}

fn rounded(c: &Cx, x: ValueId, quantization: &Quantization) -> Result<ValueId> {
    to_reals(c, to_integers(c, x, quantization)?, quantization)
}
