//! Lowers TensorFlow's ops that hold XLA's, with StableHLO's rules.
//!
//! They take as inputs what StableHLO's ops have as attributes. See <https://openxla.org/xla/operation_semantics>.

use tensorlathe_builder::update::update_at;
use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::{DType, Result, ValueId};
use tensorlathe_stablehlo_ops::lower_window::{SlidingWindow, reduce_window};
use tensorlathe_stablehlo_ops::{lower_index, lower_linear, lower_shape};

/// The inputs of `XlaReduceWindow` that describe its window: sizes, strides, two kinds of dilation, and padding.
const WINDOW_INPUTS: usize = 5;

pub const RULES: &[(&str, Rule)] = &[
    ("XlaConv XlaConvV2", |c| {
        let strides_and_dilations = [c.ints_at(2)?, c.ints_at(4)?, c.ints_at(5)?];
        let dtype = product_dtype(c)?;
        let pads = c.values_at(3)?;
        let groups = c.int_at(6)?;
        lower_linear::convolution(c, dtype, strides_and_dilations, pads, groups)
    }),
    ("XlaDot XlaDotV2", |c| lower_linear::dot_general(c, product_dtype(c)?)),
    ("XlaGather", |c| lower_index::gather(c, c.sizes_at(2)?)),
    ("XlaPad", |c| {
        let pads: Vec<_> = c.values_at(2)?.into_iter().zip(c.values_at(3)?).collect();
        lower_shape::padded(c, c.x()?, c.arg(1)?, &pads, &c.sizes_at(4)?)
    }),
    ("XlaDynamicSlice", |c| lower_index::slice_at(c, c.x()?, &starts(c, 1)?, &c.sizes_at(2)?)),
    ("XlaDynamicUpdateSlice", |c| update_at(c, c.x()?, c.arg(1)?, &starts(c, 2)?)),
    ("XlaSharding", |c| c.x()),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("XlaReduceWindow", |c| {
        let strides_and_dilations = [c.ints_at(3)?, c.ints_at(4)?, c.ints_at(5)?];
        reduce_window(c, &SlidingWindow::new(c.sizes_at(2)?, strides_and_dilations, c.values_at(6)?)?, WINDOW_INPUTS)
    }),
    // The reader has inlined the module and made its results the call's inputs, or has noted why it could not.
    ("XlaCallModule", |c| match c.attr("unread") {
        Some(cause) => unsupported!("{cause}"),
        None => Ok(c.raw_args()),
    }),
];

fn product_dtype(c: &Cx) -> Result<DType> {
    c.dtype_attr("preferred_element_type", c.dtype(c.x()?))
}

/// An input that holds a start for each axis of the first, as scalars.
fn starts(c: &Cx, position: usize) -> Result<Vec<ValueId>> {
    c.unstack(c.arg(position)?, 0, c.rank(c.x()?))
}
