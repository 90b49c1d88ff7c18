//! Lowers branches, loops, lists and states, and a classifier's last op.

use tensorlathe_format::lower::{Cx, MultiRule, Rule, only};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

use crate::codes::STRING;
use crate::dialect::dtype_named;

pub const RULES: &[(&str, Rule)] = &[
    ("read_state", |c| c.read(state(c)?)),
    ("make_list", make_list),
    ("list_length", |c| c.sizes(DType::I32, &[], vec![c.list_length(c.x()?)?])),
    ("list_read list_gather", |c| c.list_get(c.x()?, c.arg(1)?)),
    ("list_write", |c| c.list_set(c.x()?, c.arg(1)?, c.arg(2)?, true)),
    ("list_scatter", |c| c.list_scatter(c.x()?, c.arg(1)?, c.arg(2)?, true)),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("write_state", |c| c.write(state(c)?, c.x()?).map(|()| vec![])),
    ("cond", |c| c.two_way_branch()),
    ("while_loop", while_loop),
    // The reader has left the label out of the outputs.
    ("classify", |c| Ok(vec![c.opaque(Type::new(STRING, vec![])), c.x()?])),
];

fn state(c: &Cx) -> Result<ValueId> {
    let name = c.text("state", "")?;
    c.handle(name).ok_or_else(|| invalid!("the function has no state \"{name}\""))
}

/// After the carried values, the inputs are what the two regions use from outside.
fn while_loop(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.raw_args();
    let Some((start, captured)) = args.split_at_checked(c.node.outputs.len()) else {
        bail!("it has more results than loop_vars")
    };
    let region = |index: usize, carried: &[ValueId]| c.region(index, &[carried, captured].concat());
    c.repeat_while(start, &|carried| only(region(0, carried)?), &|carried| region(1, carried))
}

/// A free size of the elements is given as text, and the first write then tells their type.
fn make_list(c: &Cx) -> Result<ValueId> {
    let length = if c.optional(0).is_some() { only(c.sizes_at(0)?)? } else { Dim::ONE };
    let list = c.blank_list(length);
    let dtype = dtype_named(c, "dtype", "fp32")?;
    let sizes = c.attr("elem_shape").map(|shape| shape.as_list().unwrap_or(std::slice::from_ref(shape)));
    let fixed = |size: &Attr| size.as_int().map(Dim::from);
    if let Some(dims) = sizes.and_then(|sizes| sizes.iter().map(fixed).collect()) {
        let element = Type::new(dtype, dims);
        element.validate()?;
        c.expect_elements(list, element);
    }
    Ok(list)
}
