//! Lowers products of matrices and vectors.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction};
use tensorlathe_ir::{Dim, Result, ValueId};

use crate::arguments::Arguments;
use crate::lower_arithmetic::{on_any_type, scaled};

pub const RULES: &[(&str, Rule)] = &[
    ("linear", |c| with_bias(c, c.matmul_transposed((factor(c, "input")?, false), (factor(c, "weight")?, true))?)),
    ("matmul linalg_matmul", |c| product(c, "self", "other")),
    ("mm bmm _int_mm", |c| product(c, "self", "mat2")),
    ("mv", |c| product(c, "self", "vec")),
    ("dot", |c| product(c, "self", "tensor")),
    ("vdot", |c| c.matmul(c.conjugate(factor(c, "self")?)?, factor(c, "other")?)),
    ("linalg_vecdot", |c| {
        let products = c.mul(c.conjugate(factor(c, "x")?)?, factor(c, "y")?)?;
        c.reduce(Reduction::Sum, c.with_rank(products, 1)?, &[c.get("dim").or(-1).int()?], false)
    }),
    ("outer ger", |c| outer(c, "self")),
    ("addmm", |c| add_product(c, product(c, "mat1", "mat2")?)),
    ("addmv", |c| add_product(c, product(c, "mat", "vec")?)),
    ("addr", |c| add_product(c, outer(c, "vec1")?)),
    ("baddbmm", |c| add_product(c, product(c, "batch1", "batch2")?)),
    ("addbmm", |c| add_product(c, c.reduce(Reduction::Sum, product(c, "batch1", "batch2")?, &[0], false)?)),
    ("linalg_multi_dot", |c| chain(c, "tensors")),
    ("chain_matmul", |c| chain(c, "matrices")),
    ("tensordot", |c| contract(c, &c.get("dims_self").ints()?, &c.get("dims_other").ints()?)),
    ("inner", |c| {
        let has_scalar = c.rank(c.x()?) == 0 || c.rank(c.tensor("other")?) == 0;
        if has_scalar { c.mul(factor(c, "self")?, factor(c, "other")?) } else { contract(c, &[-1], &[-1]) }
    }),
    ("einsum", |c| {
        c.ignore(&["path"]);
        c.einsum(c.get("equation").text()?, &factors(c, "tensors")?)
    }),
    ("bilinear", |c| {
        let operands = [factor(c, "input1")?, factor(c, "weight")?, factor(c, "input2")?];
        with_bias(c, c.einsum("...i,oij,...j->...o", &operands)?)
    }),
    ("_trilinear", trilinear),
];

/// An argument in the result's type.
fn factor(c: &Cx, name: &str) -> Result<ValueId> {
    c.ignore(&["out_dtype"]);
    c.get(name).tensor_as(c.result_dtype()?)
}

fn factors(c: &Cx, name: &str) -> Result<Vec<ValueId>> {
    c.get(name).tensors()?.into_iter().map(|x| c.cast(x, c.result_dtype()?)).collect()
}

fn product(c: &Cx, left: &str, right: &str) -> Result<ValueId> {
    c.matmul(factor(c, left)?, factor(c, right)?)
}

fn outer(c: &Cx, left: &str) -> Result<ValueId> {
    on_any_type(c, Binary::Mul, c.unsqueeze(factor(c, left)?, &[1])?, factor(c, "vec2")?)
}

fn with_bias(c: &Cx, x: ValueId) -> Result<ValueId> {
    if c.get("bias").is_given() { c.add(x, factor(c, "bias")?) } else { Ok(x) }
}

/// `beta * self + alpha * product`. With a `beta` of 0, not even a NaN in `self` counts.
fn add_product(c: &Cx, product: ValueId) -> Result<ValueId> {
    let product = scaled(c, product, "alpha")?;
    if c.get("beta").or(1).float().is_ok_and(|beta| beta == 0.0) {
        return Ok(product);
    }
    on_any_type(c, Binary::Add, product, scaled(c, factor(c, "self")?, "beta")?)
}

fn chain(c: &Cx, name: &str) -> Result<ValueId> {
    let matrices = factors(c, name)?;
    let Some((&first, rest)) = matrices.split_first() else { bail!("has nothing to multiply") };
    rest.iter().try_fold(first, |product, &next| c.matmul(product, next))
}

/// The letter of an axis in an equation of Einstein's.
fn letter(index: usize) -> Result<char> {
    let Some(letter) = ('a'..='z').nth(index) else { unsupported!("its operands have too many axes") };
    Ok(letter)
}

/// Sums the products of `self` and `other` over pairs of their axes.
fn contract(c: &Cx, left_axes: &[i64], right_axes: &[i64]) -> Result<ValueId> {
    ensure!(left_axes.len() == right_axes.len(), "its lists of axes differ in length");
    let left = factor(c, "self")?;
    let right = factor(c, "other")?;
    let left_letters = (0..c.rank(left)).map(letter).collect::<Result<Vec<_>>>()?;
    let mut right_letters = (0..c.rank(right)).map(|axis| letter(c.rank(left) + axis)).collect::<Result<Vec<_>>>()?;
    for (&left_axis, &right_axis) in left_axes.iter().zip(right_axes) {
        right_letters[c.axis(right, right_axis)?] = left_letters[c.axis(left, left_axis)?];
    }
    // Without an arrow, the result has the letters that occur once, in order.
    let equation: String = left_letters.into_iter().chain([',']).chain(right_letters).collect();
    c.einsum(&equation, &[left, right])
}

/// The sum over `sumdim` of three tensors' product, each of which lacks the axes that its `expand` names.
fn trilinear(c: &Cx) -> Result<ValueId> {
    c.ignore(&["unroll_dim"]);
    let operands = [factor(c, "i1")?, factor(c, "i2")?, factor(c, "i3")?];
    let rank = c.rank(operands[0]) + c.get("expand1").ints()?.len();
    let letters_without = |name: &str| {
        let absent = c.axis_set(c.filled(c.result_dtype()?, 0.0, vec![Dim::ONE; rank])?, &c.get(name).ints()?)?;
        (0..rank).filter(|axis| !absent.contains(axis)).map(letter).collect::<Result<String>>()
    };
    let terms = [letters_without("expand1")?, letters_without("expand2")?, letters_without("expand3")?];
    c.einsum(&format!("{}->{}", terms.join(","), letters_without("sumdim")?), &operands)
}
