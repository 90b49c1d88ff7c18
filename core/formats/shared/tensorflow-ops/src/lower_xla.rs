//! Lowers TensorFlow's ops that hold XLA's, with StableHLO's rules.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_ir::{DType, Result, ValueId};
use tensorlathe_stablehlo_ops::lower_window::{Sliding, reduce_window};
use tensorlathe_stablehlo_ops::{lower_index, lower_linear, lower_shape};

pub const RULES: &[(&str, Rule)] = &[
    ("XlaConv XlaConvV2", |c| {
        let steps = [c.ints_at(2)?, c.ints_at(4)?, c.ints_at(5)?];
        lower_linear::convolution(c, product_dtype(c)?, steps, c.values_at(3)?, c.int_at(6)?)
    }),
    ("XlaDot XlaDotV2", |c| lower_linear::dot_general(c, product_dtype(c)?)),
    ("XlaGather", |c| lower_index::gather(c, c.sizes_at(2)?)),
    ("XlaPad", |c| {
        let pads: Vec<_> = c.values_at(2)?.into_iter().zip(c.values_at(3)?).collect();
        lower_shape::padded(c, c.x()?, c.arg(1)?, &pads, &c.sizes_at(4)?)
    }),
    ("XlaDynamicSlice", |c| lower_index::slice_at(c, c.x()?, &starts(c, 1)?, &c.sizes_at(2)?)),
    ("XlaDynamicUpdateSlice", |c| tensorlathe_builder::update::update_at(c, c.x()?, c.arg(1)?, &starts(c, 2)?)),
    ("XlaSharding", |c| c.x()),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("XlaReduceWindow", |c| {
        let steps = [c.ints_at(3)?, c.ints_at(4)?, c.ints_at(5)?];
        reduce_window(c, &Sliding::new(c.sizes_at(2)?, steps, c.values_at(6)?)?, 5)
    }),
    ("XlaCallModule", |c| match c.attr("unread") {
        Some(cause) => unsupported!("{cause}"),
        None => Ok(c.passed()),
    }),
];

fn product_dtype(c: &Cx) -> Result<DType> {
    c.dtype_attr("preferred_element_type", c.dtype(c.x()?))
}

fn starts(c: &Cx, position: usize) -> Result<Vec<ValueId>> {
    c.unstack(c.arg(position)?, 0, c.rank(c.x()?))
}
