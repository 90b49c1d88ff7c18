//! Lowers TensorFlow's branches, loops, tensor lists and tensor arrays.
//!
//! A tensor array is TensorFlow 1's list. Its ops take a handle first, and last a "flow" that orders them.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_format::source::{Attr, Size};
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId, limits};

use crate::common::tensors;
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
        let length = if c.optional(3).is_some() { only(c.values_at(3)?)?.greatest(0) } else { Dim::ZERO };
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
    ("IdentityN", |c| Ok(c.raw_args())),
    ("If StatelessIf", |c| c.two_way_branch()),
    ("Case StatelessCase", |c| case(c, 0)),
    ("While StatelessWhile", tensors::repeat),
    ("SymbolicGradient", symbolic_gradient),
    ("TensorArrayV3", new_array),
    ("TensorArrayConcatV3", |c| concat(c, c.arg(1)?, complete_attr(c, "element_shape_except0"))),
    ("TensorListConcat TensorListConcatV2", |c| {
        let element_shape = c.optional(1).and_then(|shape| c.known_sizes(shape)).unwrap_or_default();
        let inner_dims = element_shape.get(1..).filter(|dims| is_complete(dims));
        concat(c, c.x()?, inner_dims.map(<[Dim]>::to_vec))
    }),
    ("TensorListPopBack", pop_back),
];

/// Takes a function's arguments and its results' gradients, and gives its arguments' gradients.
fn symbolic_gradient(c: &Cx) -> Result<Vec<ValueId>> {
    let Some(function) = c.node.regions.first() else { unsupported!("it must name a function or an op") };
    let inputs = c.args();
    ensure!(inputs.len() == function.inputs.len() + function.outputs.len(), "its inputs do not fit its function");
    if inputs.iter().any(|&input| c.is_complex(input)) {
        unsupported!("gradients of and by complex tensors are not supported");
    }
    let (arguments, seeds) = inputs.split_at(function.inputs.len());
    let seeds: Vec<Option<ValueId>> = seeds.iter().copied().map(Some).collect();
    let is_wanted: Vec<bool> = arguments.iter().map(|&argument| c.dtype(argument).is_float()).collect();
    c.expect_gradients();
    let gradients = tensorlathe_autodiff::through(c, arguments, &is_wanted, &seeds, &|x| c.region(0, x))?;
    let or_zeros = |(gradient, &argument)| match gradient {
        Some(gradient) => Ok(gradient),
        None => c.filled(c.dtype(argument), 0.0, c.dims(argument)),
    };
    gradients.into_iter().zip(arguments).map(or_zeros).collect()
}

/// The handle is lowered to whether the array grows, and the "flow" to its elements.
fn new_array(c: &Cx) -> Result<Vec<ValueId>> {
    let list = c.blank_list(only(c.sizes_at(0)?)?);
    if let Some(dims) = complete_attr(c, "element_shape") {
        c.expect_elements(list, Type::new(c.dtype_attr("dtype", DType::F32)?, dims));
    }
    Ok(vec![c.scalar(DType::Bool, c.int("dynamic_size", 0)? as f64)?, list])
}

/// Whether a write past its end makes the op's tensor array longer. Its handle says so.
fn grows(c: &Cx) -> Result<bool> {
    Ok(c.splat(c.x()?) != Some(0.0))
}

/// Whether a shape leaves no size open, as -1 does.
fn is_complete(dims: &[Dim]) -> bool {
    dims.iter().all(|size| size.at_least(0))
}

/// An input that is a shape, if it leaves no size open.
fn complete_input(c: &Cx, position: usize) -> Option<Vec<Dim>> {
    c.known_sizes(c.optional(position)?).filter(|dims| is_complete(dims))
}

/// An attribute that is a shape, if it leaves no size open.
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
///
/// `shape_position` is the input in which the op gives that shape, if it has one.
fn readable(c: &Cx, list: ValueId, shape_position: Option<usize>) -> Result<ValueId> {
    if !c.is_blank(list) {
        return Ok(list);
    }
    let expected = c.element_type(list);
    let expected_dtype = expected.as_ref().map_or(DType::F32, |ty| ty.dtype);
    let given_dims = shape_position.and_then(|position| complete_input(c, position));
    let Some(dims) = given_dims.or(expected.map(|ty| ty.dims)) else {
        unsupported!("it reads a list before any write has shown the shape of its elements")
    };
    let last_output = c.node.outputs.len().saturating_sub(1);
    c.list_of(list, &Type::new(out_dtype(c, "element_dtype", last_output, expected_dtype)?, dims))
}

/// The list without its last element, and that element.
fn pop_back(c: &Cx) -> Result<Vec<ValueId>> {
    let list = readable(c, c.x()?, Some(1))?;
    let last = c.list_length(c.x()?)? - 1;
    let shortened = c.list_resize(list, last.clone())?;
    let element = c.list_get(list, c.sizes(DType::I32, &[], vec![last])?)?;
    Ok(vec![shortened, element])
}

/// The elements joined along their first axis, and the length of each. `inner_dims` are their other sizes, if given.
fn concat(c: &Cx, list: ValueId, inner_dims: Option<Vec<Dim>>) -> Result<Vec<ValueId>> {
    let typed_list = if let Some(inner_dims) = &inner_dims
        && c.is_blank(list)
        && c.list_length(list) == Ok(Dim::ZERO)
    {
        let dtype = out_dtype(c, "dtype", 0, c.dtype_attr("element_dtype", DType::F32)?)?;
        c.list_of(list, &Type::new(dtype, [&[Dim::ZERO], &inner_dims[..]].concat()))?
    } else if let Some(element) = c.element_type(list) {
        c.list_of(list, &element)?
    } else {
        readable(c, list, None)?
    };
    Ok(c.list_concat(typed_list, inner_dims)?.to_vec())
}

/// Runs the region that the first input numbers, among those from `first` on. A number out of range picks the last.
fn case(c: &Cx, first: usize) -> Result<Vec<ValueId>> {
    let run_first = || c.region(first, c.raw_args().get(1..).unwrap_or_default());
    if first + 1 >= c.node.regions.len() {
        return run_first();
    }
    // Each further region is nested one branch deeper.
    ensure_limit!(first < limits::NESTING, "it has more than {} branches", limits::NESTING);
    c.branch(c.equal(c.x()?, first as f64)?, &run_first, &|| case(c, first + 1))
}
