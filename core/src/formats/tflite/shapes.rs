//! The result types of TFLite ops that cannot be run or converted.

use crate::formats::tensorflow_ops as shared;
use crate::lower::ShapeRule;

pub const RULES: &[(&str, ShapeRule)] = &[
    ("DYNAMIC_UPDATE_SLICE FAKE_QUANT MATRIX_SET_DIAG", shared::first_type),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", |c| {
        // Input 8 holds the weights from the previous output to the output gate.
        match (&c.dims(c.x()?)[..], &c.dims(c.arg(8)?)[..]) {
            ([first, second, _], [_, outputs]) => {
                Ok(vec![c.ty(c.x()?).with_dims(vec![first.clone(), second.clone(), outputs.clone()])])
            }
            _ => bail!("its input must have 3 axes, and its weights 2"),
        }
    }),
];
