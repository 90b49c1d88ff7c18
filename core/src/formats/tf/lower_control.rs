//! Lowers TensorFlow's many-way branches, tensor lists and tensor arrays.

use crate::Result;
use crate::ir::{DType, Dim, Type, ValueId};
use crate::lower::{Cx, Rule, only};

pub const RULES: &[(&str, Rule)] = &[
    ("TensorListReserve", |c| Ok(c.blank_list(only(c.sizes_at(1)?)?))),
    ("EmptyTensorList", |c| Ok(c.blank_list(Dim::ZERO))),
    ("TensorListFromTensor", |c| c.x()),
    ("TensorListLength", |c| c.sizes(DType::I32, &[], vec![c.list_length(c.x()?)?])),
    ("TensorListSetItem", |c| c.list_set(c.x()?, c.arg(1)?, c.arg(2)?, c.flag("resize_if_index_out_of_bounds")?)),
    ("TensorListPushBack", |c| c.list_push(c.x()?, c.arg(1)?)),
    ("TensorListStack", |c| readable(c, 1)),
    ("TensorListGetItem TensorListGather", |c| c.gather(readable(c, 2)?, c.arg(1)?, 0, 0)),
    ("TensorArraySizeV3", |c| c.sizes(DType::I32, &[], vec![c.list_length(c.arg(1)?)?])),
    ("TensorArrayWriteV3", |c| c.list_set(c.arg(3)?, c.arg(1)?, c.arg(2)?, c.splat(c.x()?) != Some(0.0))),
    ("TensorArrayReadV3 TensorArrayGatherV3", |c| {
        if c.is_blank(c.arg(2)?) {
            unsupported!("it reads an array before any write has shown the shape of its elements");
        }
        c.gather(c.arg(2)?, c.arg(1)?, 0, 0)
    }),
    ("TensorArrayScatterV3", |c| {
        let (length, elements) = (c.list_length(c.arg(3)?)?, c.arg(2)?);
        if c.arg(1)? != c.iota(DType::I32, length)? {
            unsupported!("only a scatter that fills the whole array in order is supported");
        }
        Ok(elements)
    }),
];

/// The list that an op reads. If nothing has been written to it, the op's own element shape must be complete.
fn readable(c: &Cx, shape_at: usize) -> Result<ValueId> {
    if !c.is_blank(c.x()?) {
        return c.x();
    }
    let dims = c.values_at(shape_at)?;
    if !dims.iter().all(|size| size.at_least(0)) {
        unsupported!("it reads a list before any write has shown the shape of its elements");
    }
    c.list_of(c.x()?, &Type::new(c.dtype_attr("element_dtype", DType::F32)?, dims))
}

/// Runs the region that the first input numbers. A number out of range picks the last.
pub fn case(c: &Cx, first: usize) -> Result<Vec<ValueId>> {
    let run = || c.region(first, c.args().get(1..).unwrap_or_default());
    if first + 1 >= c.node.regions.len() {
        return run();
    }
    ensure!(first < crate::limits::NESTING, "it has more than {} branches", crate::limits::NESTING);
    c.branch(c.equal(c.x()?, first as f64)?, &run, &|| case(c, first + 1))
}
