//! Lowers TensorFlow's branches, loops, tensor lists and tensor arrays.

use tensorlathe_autodiff as gradient;
use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_format::source::{Attr, Size};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

use crate::common::tensors as shared;
use crate::lower::out_dtype;

pub const RULES: &[(&str, Rule)] = &[
    ("TensorListReserve", |c| new_list(c, only(c.sizes_at(1)?)?)),
    ("EmptyTensorList", |c| new_list(c, Dim::ZERO)),
    ("TensorListFromTensor", |c| c.x()),
    ("TensorListLength", |c| c.sizes(DType::I32, &[], vec![c.list_length(c.x()?)?])),
    ("TensorListElementShape", |c| match c.element_type(c.x()?) {
        Some(ty) => c.sizes(out_dtype(c, "shape_type", 0, DType::I32)?, &[ty.rank()], ty.dims),
        None => unsupported!("no write has shown the shape of the list's elements"),
    }),
    ("TensorListResize", |c| c.list_resize(c.x()?, only(c.sizes_at(1)?)?)),
    ("TensorListSetItem", |c| c.list_set(c.x()?, c.arg(1)?, c.arg(2)?, c.flag("resize_if_index_out_of_bounds")?)),
    ("TensorListPushBack", |c| c.list_push(c.x()?, c.arg(1)?)),
    ("TensorListScatter TensorListScatterV2", |c| {
        let length =
            c.optional(3).map(|_| only(c.values_at(3)?)).transpose()?.map_or(Dim::ZERO, |length| length.greatest(0));
        c.list_scatter(c.blank_list(length), c.arg(1)?, c.x()?, true)
    }),
    ("TensorListScatterIntoExistingList", |c| c.list_scatter(c.x()?, c.arg(2)?, c.arg(1)?, true)),
    ("TensorListSplit", |c| c.list_split(c.x()?, c.arg(2)?)),
    ("TensorListStack", |c| c.list_stack(readable(c, c.x()?, Some(1))?)),
    ("TensorListGetItem TensorListGather", |c| c.list_get(readable(c, c.x()?, Some(2))?, c.arg(1)?)),
    ("TensorArraySizeV3", |c| c.sizes(DType::I32, &[], vec![c.list_length(c.arg(1)?)?])),
    ("TensorArrayWriteV3", |c| c.list_set(c.arg(3)?, c.arg(1)?, c.arg(2)?, grows(c)?)),
    ("TensorArrayReadV3 TensorArrayGatherV3", |c| c.list_get(readable(c, c.arg(2)?, None)?, c.arg(1)?)),
    ("TensorArrayScatterV3", |c| c.list_scatter(c.arg(3)?, c.arg(1)?, c.arg(2)?, grows(c)?)),
    ("TensorArraySplitV3", |c| c.list_split(c.arg(1)?, c.arg(2)?)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("NoOp ControlTrigger TensorArrayCloseV3", |_| Ok(vec![])),
    ("IdentityN", |c| Ok(c.passed())),
    ("If StatelessIf", |c| c.two_way_branch()),
    ("Case StatelessCase", |c| case(c, 0)),
    ("While StatelessWhile", shared::repeat),
    ("SymbolicGradient", symbolic_gradient),
    // The handle is lowered to whether the array grows, and the "flow" to its elements.
    ("TensorArrayV3", |c| {
        let list = c.blank_list(only(c.sizes_at(0)?)?);
        if let Some(dims) = complete_attr(c, "element_shape") {
            c.expect_elements(list, Type::new(c.dtype_attr("dtype", DType::F32)?, dims));
        }
        Ok(vec![c.scalar(DType::Bool, c.int("dynamic_size", 0)? as f64)?, list])
    }),
    ("TensorArrayConcatV3", |c| concat(c, c.arg(1)?, complete_attr(c, "element_shape_except0"))),
    ("TensorListConcat TensorListConcatV2", |c| {
        let given = c.optional(1).and_then(|shape| c.known_sizes(shape)).unwrap_or_default();
        concat(c, c.x()?, given.get(1..).filter(|tail| tail.iter().all(|size| size.at_least(0))).map(<[Dim]>::to_vec))
    }),
    ("TensorListPopBack", |c| {
        let list = readable(c, c.x()?, Some(1))?;
        let length = c.list_length(c.x()?)? - 1;
        Ok(vec![c.list_resize(list, length.clone())?, c.list_get(list, c.sizes(DType::I32, &[], vec![length])?)?])
    }),
];

/// Takes a function's arguments and its results' gradients, and gives its arguments' gradients.
fn symbolic_gradient(c: &Cx) -> Result<Vec<ValueId>> {
    let Some(function) = c.node.regions.first() else { unsupported!("it must name a function or an op") };
    let inputs = c.args();
    ensure!(inputs.len() == function.inputs.len() + function.outputs.len(), "its inputs do not fit its function");
    let (args, seeds) = inputs.split_at(function.inputs.len());
    if inputs.iter().any(|&input| c.is_complex(input)) {
        unsupported!("gradients of and by complex tensors are not supported");
    }
    let wanted: Vec<bool> = args.iter().map(|&own| c.dtype(own).is_float()).collect();
    c.expect_gradients();
    let found =
        gradient::through(c, args, &wanted, &seeds.iter().copied().map(Some).collect::<Vec<_>>(), &|x| c.region(0, x))?;
    found.into_iter().zip(args).map(|(own, &x)| own.map_or_else(|| c.filled(c.dtype(x), 0.0, c.dims(x)), Ok)).collect()
}

fn grows(c: &Cx) -> Result<bool> {
    Ok(c.splat(c.x()?) != Some(0.0))
}

/// An input that is a shape, if it leaves no size open.
fn complete_input(c: &Cx, position: usize) -> Option<Vec<Dim>> {
    c.known_sizes(c.optional(position)?).filter(|dims| dims.iter().all(|size| size.at_least(0)))
}

fn complete_attr(c: &Cx, name: &str) -> Option<Vec<Dim>> {
    let Attr::Shape(Some(sizes)) = c.attr(name)? else { return None };
    sizes.iter().map(|size| if let Size::Fixed(size) = size { Some(Dim::from(*size as i64)) } else { None }).collect()
}

fn new_list(c: &Cx, length: Dim) -> Result<ValueId> {
    let list = c.blank_list(length);
    if let Some(dims) = complete_input(c, 0) {
        c.expect_elements(list, Type::new(c.dtype_attr("element_dtype", DType::F32)?, dims));
    }
    Ok(list)
}

/// A list to read from. If nothing has been written to it, it or the op must give a complete shape for its elements.
fn readable(c: &Cx, list: ValueId, shape_at: Option<usize>) -> Result<ValueId> {
    if !c.is_blank(list) {
        return Ok(list);
    }
    let expected = c.element_type(list);
    let dtype = expected.as_ref().map_or(DType::F32, |ty| ty.dtype);
    let Some(dims) = shape_at.and_then(|at| complete_input(c, at)).or(expected.map(|ty| ty.dims)) else {
        unsupported!("it reads a list before any write has shown the shape of its elements")
    };
    c.list_of(list, &Type::new(out_dtype(c, "element_dtype", c.node.outputs.len().saturating_sub(1), dtype)?, dims))
}

fn concat(c: &Cx, list: ValueId, tail: Option<Vec<Dim>>) -> Result<Vec<ValueId>> {
    let empty = tail.as_ref().filter(|_| c.is_blank(list) && c.list_length(list) == Ok(Dim::ZERO));
    let list = match empty {
        Some(tail) => {
            let dtype = out_dtype(c, "dtype", 0, c.dtype_attr("element_dtype", DType::F32)?)?;
            c.list_of(list, &Type::new(dtype, [&[Dim::ZERO], &tail[..]].concat()))?
        }
        None if c.is_blank(list) && c.element_type(list).is_none() => readable(c, list, None)?,
        None => c.element_type(list).map_or(Ok(list), |element| c.list_of(list, &element))?,
    };
    Ok(c.list_concat(list, tail)?.to_vec())
}

/// Runs the region that the first input numbers. A number out of range picks the last.
fn case(c: &Cx, first: usize) -> Result<Vec<ValueId>> {
    let run = || c.region(first, c.passed().get(1..).unwrap_or_default());
    if first + 1 >= c.node.regions.len() {
        return run();
    }
    ensure_limit!(
        first < tensorlathe_ir::limits::NESTING,
        "it has more than {} branches",
        tensorlathe_ir::limits::NESTING
    );
    c.branch(c.equal(c.x()?, first as f64)?, &run, &|| case(c, first + 1))
}
