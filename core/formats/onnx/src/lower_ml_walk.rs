//! Takes each row of features down all of a forest's trees at once, one level at a time.
//!
//! The nodes lie in tables, with a split's two children in neighbouring *slots*. Every split is put as one question,
//! whether a threshold is below a column, so a level is `slot = first_child[slot] + (threshold[slot] < row[column[slot]])`.
//! The columns are made of the features beforehand. A leaf is its own first child, and has an infinite threshold.
//!
//! So the tables grow with the nodes, the ops only with the depth, and the work with the trees times the depth.

use std::collections::BTreeMap;

use tensorlathe_builder::Builder;
use tensorlathe_format::source::{Forest, Split, SplitTest, TreeNode};
use tensorlathe_ir::prim::{CumSum, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

/// The leaves that the rows have come to.
pub struct Reached {
    /// `int32[trees, rows]`
    pub slots: ValueId,
    /// The forest's node in each slot.
    pub nodes: Vec<usize>,
}

/// How a feature is changed, so that a test of its order becomes the one question.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Form {
    is_negated: bool,
    /// Whether NaN becomes infinity. Otherwise it is above no threshold.
    is_missing_highest: bool,
}

/// A column that is 1 where a feature is in a set, and 0 elsewhere.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Membership {
    feature: usize,
    /// The bits of each member, as `float64`.
    members: Vec<u64>,
    includes_missing: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Column {
    Ordered(Form, usize),
    Member(Membership),
}

/// A split as the one question.
struct Question {
    column: Column,
    threshold: f64,
    /// The nodes for no and for yes.
    children: [usize; 2],
}

impl Question {
    /// The features have the type `dtype`.
    fn of(split: &Split, dtype: DType) -> Self {
        let &Split { feature, holds_if_missing, if_true, if_false, .. } = split;
        let children = |holds_if_yes: bool| if holds_if_yes { [if_false, if_true] } else { [if_true, if_false] };
        let among = |members: &[f64], holds_if_yes: bool| {
            let members = members.iter().filter(|&&member| rounded_down(member, dtype) == member);
            let members = members.map(|member| member.to_bits()).collect();
            let membership = Membership { feature, members, includes_missing: holds_if_missing == holds_if_yes };
            Self { column: Column::Member(membership), threshold: 0.5, children: children(holds_if_yes) }
        };
        let ordered = |threshold: f64, is_negated: bool, holds_if_yes: bool| {
            let form = Form { is_negated, is_missing_highest: holds_if_missing == holds_if_yes };
            if threshold.is_nan() {
                among(&[], true)
            } else if threshold == f64::INFINITY && form.is_missing_highest {
                // Such a split only sets the missing values apart.
                among(&[], holds_if_yes)
            } else {
                let threshold = rounded_down(threshold, dtype);
                Self { column: Column::Ordered(form, feature), threshold, children: children(holds_if_yes) }
            }
        };
        match &split.test {
            SplitTest::AtMost(threshold) => ordered(*threshold, false, false),
            SplitTest::Above(threshold) => ordered(*threshold, false, true),
            // The float next to a threshold would do as well, but for 0 that is one which runtimes flush to 0.
            SplitTest::Below(threshold) => ordered(-threshold, true, true),
            SplitTest::AtLeast(threshold) => ordered(-threshold, true, false),
            SplitTest::Among(members) => among(members, true),
            SplitTest::Unequal(member) => among(&[*member], false),
        }
    }
}

/// The greatest float of `dtype` that is not above `number`. The same floats of that type are above both.
fn rounded_down(number: f64, dtype: DType) -> f64 {
    let nearest = number as f32;
    match dtype {
        DType::F64 => number,
        _ if f64::from(nearest) > number => nearest.next_down().into(),
        _ => nearest.into(),
    }
}

/// `x` is `float32` or `float64`, with a row for each sample. `heights` are the forest's.
pub fn walk(b: &Builder, forest: &Forest, heights: &[usize], x: ValueId) -> Result<Reached> {
    let dtype = b.dtype(x);
    let mut nodes = forest.roots.clone();
    let mut questions = Vec::new();
    for (node, &height) in forest.nodes.iter().zip(heights) {
        questions.push(match node {
            TreeNode::Split(split) if height > 0 => {
                let question = Question::of(split, dtype);
                let first_child = nodes.len() as i32;
                nodes.extend(question.children);
                Some((question, first_child))
            }
            _ => None,
        });
    }
    let tree_count = forest.roots.len();
    let rows = b.dims(x).remove(0);
    let mut slots = b.constant(Tensor::new(&[tree_count, 1], (0..tree_count as i32).collect())?);
    let depth = forest.roots.iter().map(|&root| heights[root]).max().unwrap_or(0);
    if depth == 0 {
        return Ok(Reached { slots: b.broadcast_to(slots, vec![tree_count.into(), rows])?, nodes });
    }

    let mut numbers = BTreeMap::new();
    for (question, _) in questions.iter().flatten() {
        numbers.insert(&question.column, 0);
    }
    for (number, slot) in (0..).zip(numbers.values_mut()) {
        *slot = number;
    }
    let mut columns = Vec::new();
    let mut thresholds = Vec::new();
    let mut first_children = Vec::new();
    for (slot, &node) in (0..).zip(&nodes) {
        let split = questions[node].as_ref();
        columns.push(split.map_or(0, |(question, _)| numbers[&question.column]));
        thresholds.push(split.map_or(f64::INFINITY, |(question, _)| question.threshold));
        first_children.push(split.map_or(slot, |&(_, first_child)| first_child));
    }
    let columns = indices(b, columns)?;
    let thresholds = b.constant(Tensor::from_floats(dtype, &[nodes.len()], thresholds.into_iter())?);
    let first_children = indices(b, first_children)?;

    let matrix = matrix_of(b, x, &numbers.keys().copied().collect::<Vec<_>>())?;
    let elements = b.flatten(matrix)?;
    let row_starts = b.mul(b.iota(DType::I32, rows)?, numbers.len() as f64)?;
    for _ in 0..depth {
        let positions = b.add(b.gather(columns, slots, 0, 0)?, row_starts)?;
        let is_above = b.less(b.gather(thresholds, slots, 0, 0)?, b.gather(elements, positions, 0, 0)?)?;
        slots = b.add(b.gather(first_children, slots, 0, 0)?, b.cast(is_above, DType::I32)?)?;
    }
    Ok(Reached { slots, nodes })
}

pub fn indices(b: &Builder, indices: Vec<i32>) -> Result<ValueId> {
    Ok(b.constant(Tensor::new(&[indices.len()], indices)?))
}

/// Some of a matrix's columns.
pub fn picked(b: &Builder, matrix: ValueId, columns: Vec<i32>) -> Result<ValueId> {
    if b.dims(matrix)[1].is(columns.len() as i64) && columns.iter().copied().eq(0..columns.len() as i32) {
        return Ok(matrix);
    }
    b.gather(matrix, indices(b, columns)?, 1, 0)
}

/// The `columns`, which are in ascending order, for each row of `x`.
fn matrix_of(b: &Builder, x: ValueId, columns: &[&Column]) -> Result<ValueId> {
    let mut features_by_form = BTreeMap::<Form, Vec<i32>>::new();
    let mut memberships = Vec::new();
    let mut width = 0;
    for column in columns {
        let feature = match column {
            Column::Ordered(form, feature) => {
                features_by_form.entry(*form).or_default().push(*feature as i32);
                *feature
            }
            Column::Member(membership) => {
                memberships.push(membership);
                membership.feature
            }
        };
        width = width.max(feature + 1);
    }
    let given = b.dims(x).remove(1);
    ensure!(given.known().is_none_or(|given| given >= width as i64), "its trees need {width} features, not {given}");

    let mut parts = Vec::new();
    for (form, features) in features_by_form {
        let mut part = picked(b, x, features)?;
        if form.is_negated {
            part = b.unary(Unary::Neg, part)?;
        }
        if form.is_missing_highest {
            part = b.select(b.equal(part, part)?, part, f64::INFINITY)?;
        }
        parts.push(part);
    }
    if !memberships.is_empty() {
        parts.push(membership_columns(b, b.narrow(x, 1, 0, width)?, width, &memberships)?);
    }
    b.concat(&parts, 1)
}

/// Compares with the members of all sets, and counts each set's hits as the difference of two running sums.
fn membership_columns(b: &Builder, x: ValueId, width: usize, memberships: &[&Membership]) -> Result<ValueId> {
    let dtype = b.dtype(x);
    let mut features = Vec::new();
    let mut members = Vec::new();
    let mut bounds = vec![0];
    for membership in memberships {
        members.extend(membership.members.iter().map(|&bits| f64::from_bits(bits)));
        features.resize(members.len(), membership.feature as i32);
        // The features are followed by flags for those that are missing. No flag is 2, so that suits an empty set.
        if membership.includes_missing || membership.members.is_empty() {
            members.push(if membership.includes_missing { 1.0 } else { 2.0 });
            features.push((width + membership.feature) as i32);
        }
        bounds.push(members.len() as i32);
    }
    let with_flags = b.concat(&[x, b.cast(b.not_equal(x, x)?, dtype)?], 1)?;
    let count = members.len();
    let members = b.constant(Tensor::from_floats(dtype, &[count], members.into_iter())?);
    let hits = b.cast(b.equal(picked(b, with_flags, features)?, members)?, dtype)?;
    if count == memberships.len() {
        return Ok(hits);
    }
    let before =
        b.emit(CumSum { axis: 1, exclusive: true, reverse: false }, &[b.fit(hits, 1, &Dim::from(count + 1))?])?;
    b.sub(picked(b, before, bounds[1..].to_vec())?, picked(b, before, bounds[..memberships.len()].to_vec())?)
}
