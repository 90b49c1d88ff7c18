//! Lowers the tree ensembles of `ai.onnx.ml`: gathers the weights of the leaves that the rows reach, and combines them.

use std::collections::{BTreeSet, HashMap};

use tensorlathe_format::lower::Cx;
use tensorlathe_format::source::{Forest, TreeNode};
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{DType, Result, Tensor, ValueId, element_count};

use crate::lower_ml_scores::{Complement, Transform, best_label, class_labels, feature_rows, floats, label_by};
use crate::lower_ml_walk::{Reached, indices, walk};
use crate::ml_attrs::numbers;
use crate::ml_forest::{describes_trees, read_forest};

/// The ways to combine the trees, as the older ops name them and in the order of `TreeEnsemble`'s numbers.
const AGGREGATES: [(&str, Reduction); 4] =
    [("AVERAGE", Reduction::Mean), ("SUM", Reduction::Sum), ("MIN", Reduction::Min), ("MAX", Reduction::Max)];

#[inline(never)]
pub fn ensemble(c: &Cx) -> Result<ValueId> {
    let number = c.int("aggregate_function", 1)?;
    let Some(&(_, aggregate)) = usize::try_from(number).ok().and_then(|number| AGGREGATES.get(number)) else {
        bail!("{number} is not an aggregate function")
    };
    let scores = Walked::new(c, forest_of(c)?)?.combined(c, aggregate, |weight| weight)?;
    c.cast(Transform::numbered(c)?.of_regression(c, scores)?, c.dtype(c.x()?))
}

#[inline(never)]
pub fn regressor(c: &Cx) -> Result<ValueId> {
    let name = c.text("aggregate_function", "SUM")?;
    let Some(&(_, aggregate)) = AGGREGATES.iter().find(|(listed, _)| *listed == name) else {
        bail!("{name} is not an aggregate function")
    };
    let forest = forest_of(c)?;
    let base = base_values(c)?;
    let count = forest.target_count;
    ensure!(base.is_empty() || base.len() == count, "it has {} base values for {count} targets", base.len());
    let walked = Walked::new(c, forest)?;
    if count > 1 && base.iter().any(|&value| value != 0.0) && !walked.is_in_rounds && !has_full_leaves(&walked.forest) {
        c.warn("a target that gets no weight has its base value, as specified, whereas ONNX Runtime gives 0");
    }
    let scores = plus(c, walked.combined(c, aggregate, |weight| weight)?, &base)?;
    Transform::named(c)?.of_regression(c, c.cast(scores, DType::F32)?)
}

#[inline(never)]
pub fn classifier(c: &Cx) -> Result<Vec<ValueId>> {
    let labels = class_labels(c)?;
    let forest = forest_of(c)?;
    let mut base = base_values(c)?;
    let count = labels.count();
    ensure!(base.len() <= count, "it has {} base values for {count} classes", base.len());
    let transform = Transform::named(c)?;
    if count == 2 {
        return two_classes(c, forest, &base, labels, transform);
    }
    let based_count = base.len();
    base.resize(if based_count == 0 { 0 } else { count }, 0.0);
    // A class that gets no weight scores 0, but cannot win. That only matters where the best score may not be positive.
    let is_positive = |leaf: &[(usize, f64)]| leaf.iter().any(|&(_, weight)| weight > 0.0);
    let has_positive_best = based_count == 0 && has_no_negative_weight(&forest) && leaves(&forest).all(is_positive);
    let may_lack_scores = based_count < count && !has_positive_best && !has_full_leaves(&forest);

    let walked = Walked::new(c, forest)?;
    let scores = plus(c, walked.combined(c, Reduction::Sum, |weight| weight)?, &base)?;
    let mut contenders = scores;
    if may_lack_scores {
        let has_base: Vec<f64> = (0..count).map(|class| f64::from(class < based_count)).collect();
        let weight_counts = plus(c, walked.combined(c, Reduction::Sum, |_| 1.0)?, &has_base)?;
        contenders = c.select(c.less(0.0, weight_counts)?, scores, f64::NEG_INFINITY)?;
    }
    if count == 1 {
        c.warn("it has only one class, which is always given, whereas ONNX Runtime gives the label 0 or 1");
    }
    Ok(vec![best_label(c, contenders, labels)?, transform.of_regression(c, c.cast(scores, DType::F32)?)?])
}

/// The specification does not say how one score stands for two classes, so this does as ONNX Runtime does.
fn two_classes(c: &Cx, mut forest: Forest, base: &[f64], labels: Tensor, transform: Transform) -> Result<Vec<ValueId>> {
    let weighted: BTreeSet<usize> = leaves(&forest).flatten().map(|&(class, _)| class).collect();
    let are_probabilities = has_no_negative_weight(&forest);
    if weighted.len() == 2 {
        return both_weighted(c, forest, base, labels, transform);
    }
    forest.target_count = 1;
    for node in &mut forest.nodes {
        if let TreeNode::Leaf(leaf) = node {
            leaf.iter_mut().for_each(|(class, _)| *class = 0);
        }
    }
    let sum = Walked::new(c, forest)?.combined(c, Reduction::Sum, |weight| weight)?;
    let is_of_second = weighted.contains(&1);
    let score = match base {
        [_, second] if is_of_second => c.filled(c.dtype(sum), *second, c.dims(sum))?,
        [first, ..] if !is_of_second => c.add(sum, *first)?,
        _ => sum,
    };
    let label = label_by(c, c.less(if are_probabilities { 0.5 } else { 0.0 }, score)?, labels)?;
    let score = c.cast(score, DType::F32)?;
    if !is_of_second && base.len() < 2 {
        let complement = if are_probabilities { Complement::FromOne } else { Complement::Negated };
        return Ok(vec![label, transform.of_two_classes(c, score, complement)?]);
    }
    c.warn("only one of its two classes has weights, so the other scores 0, as in ONNX Runtime");
    let zeros = c.filled(DType::F32, 0.0, c.dims(score))?;
    let scores = c.concat(&if is_of_second { [zeros, score] } else { [score, zeros] }, 1)?;
    Ok(vec![label, transform.apply(c, scores)?])
}

/// The label goes by the sign of the second score alone, and an integer one is 0 or 1 whatever the file calls it.
fn both_weighted(c: &Cx, forest: Forest, base: &[f64], labels: Tensor, transform: Transform) -> Result<Vec<ValueId>> {
    c.warn(
        "both of its two classes have weights, and as in ONNX Runtime its label says only whether the second score is \
         positive; its scores are a better guide",
    );
    let sums = Walked::new(c, forest)?.combined(c, Reduction::Sum, |weight| weight)?;
    let scores = match *base {
        [_, second] => {
            c.mul(c.add(c.narrow(sums, 1, 0, 1)?, second)?, floats(c, c.dtype(sums), &[2], &[-1.0, 1.0])?)?
        }
        [first] => plus(c, sums, &[first, 0.0])?,
        _ => sums,
    };
    let labels = if labels.dtype() == DType::STRING { labels } else { Tensor::new(&[2], vec![0i64, 1])? };
    let label = label_by(c, c.less(0.0, c.narrow(scores, 1, 1, 1)?)?, labels)?;
    Ok(vec![label, transform.apply(c, c.cast(scores, DType::F32)?)?])
}

fn forest_of(c: &Cx) -> Result<Forest> {
    for (name, _) in c.node.attrs.iter().filter(|(name, _)| describes_trees(name)) {
        c.attr(name);
    }
    read_forest(c.node)
}

fn base_values(c: &Cx) -> Result<Vec<f64>> {
    c.attr("base_values");
    c.attr("base_values_as_tensor");
    numbers(c.node, "base_values")
}

/// Adds a number to each column, unless there are none.
fn plus(c: &Cx, scores: ValueId, addends: &[f64]) -> Result<ValueId> {
    if addends.is_empty() { Ok(scores) } else { c.add(scores, floats(c, c.dtype(scores), &[addends.len()], addends)?) }
}

fn weights_of(node: &TreeNode) -> Option<&[(usize, f64)]> {
    if let TreeNode::Leaf(weights) = node { Some(weights) } else { None }
}

fn leaves(forest: &Forest) -> impl Iterator<Item = &[(usize, f64)]> {
    forest.nodes.iter().filter_map(weights_of)
}

/// Whether each leaf has a weight for each target.
fn has_full_leaves(forest: &Forest) -> bool {
    leaves(forest).all(|leaf| leaf.iter().map(|&(target, _)| target).eq(0..forest.target_count))
}

fn has_no_negative_weight(forest: &Forest) -> bool {
    leaves(forest).flatten().all(|&(_, weight)| weight >= 0.0)
}

/// The roots in rounds, each with one tree for each target, if the trees can be ordered so. Boosting grows them so.
fn in_rounds(forest: &Forest, heights: &[usize]) -> Option<Vec<usize>> {
    let mut upwards: Vec<usize> = (0..forest.nodes.len()).collect();
    upwards.sort_by_key(|&node| heights[node]);
    let mut sole_targets = vec![None; forest.nodes.len()];
    for node in upwards {
        sole_targets[node] = match &forest.nodes[node] {
            TreeNode::Leaf(leaf) if leaf.len() == 1 => Some(leaf[0].0),
            TreeNode::Split(split) if heights[node] > 0 => {
                sole_targets[split.if_true].filter(|&target| sole_targets[split.if_false] == Some(target))
            }
            _ => None,
        };
    }
    let count = Some(forest.target_count).filter(|&count| forest.roots.len().is_multiple_of(count))?;
    let mut by_target = vec![Vec::new(); count];
    for &root in &forest.roots {
        by_target[sole_targets[root]?].push(root);
    }
    (0..forest.roots.len()).map(|tree| by_target[tree % count].get(tree / count).copied()).collect()
}

/// A forest, and the leaves of it that the rows of the node's input reach.
struct Walked {
    forest: Forest,
    reached: Reached,
    /// The type that it computes in.
    dtype: DType,
    /// Whether the trees are [`in_rounds`], so that a leaf needs one number and not one for each target.
    is_in_rounds: bool,
}

impl Walked {
    fn new(c: &Cx, mut forest: Forest) -> Result<Self> {
        let dtype = if c.dtype(c.x()?) == DType::F64 { DType::F64 } else { DType::F32 };
        let heights = forest.heights()?;
        let rounds = in_rounds(&forest, &heights);
        let is_in_rounds = rounds.is_some();
        if let Some(roots) = rounds {
            forest.roots = roots;
        }
        let reached = walk(c, &forest, &heights, feature_rows(c, dtype)?)?;
        Ok(Self { forest, reached, dtype, is_in_rounds })
    }

    /// `[rows, targets]`, from what `value_of` makes of each weight. A target that gets no weight is 0.
    fn combined(&self, c: &Cx, aggregate: Reduction, value_of: fn(f64) -> f64) -> Result<ValueId> {
        let kind = if aggregate == Reduction::Mean { Reduction::Sum } else { aggregate };
        let combined =
            if self.is_in_rounds { self.by_rounds(c, kind, value_of) } else { self.by_rows(c, kind, value_of) }?;
        if aggregate == Reduction::Mean { c.div(combined, self.forest.roots.len() as f64) } else { Ok(combined) }
    }

    /// The weights of the node in each slot. A split has none.
    fn weights_by_slot(&self) -> impl Iterator<Item = &[(usize, f64)]> {
        self.reached.nodes.iter().map(|&node| weights_of(&self.forest.nodes[node]).unwrap_or_default())
    }

    fn by_rounds(&self, c: &Cx, kind: Reduction, value_of: fn(f64) -> f64) -> Result<ValueId> {
        let Reached { slots, nodes } = &self.reached;
        let values = self.weights_by_slot().map(|leaf| leaf.first().map_or(0.0, |&(_, weight)| value_of(weight)));
        let values = c.gather(c.constant(Tensor::from_floats(self.dtype, &[nodes.len()], values)?), *slots, 0, 0)?;
        let count = self.forest.target_count;
        let rounds = vec![(self.forest.roots.len() / count).into(), count.into(), c.dims(*slots).remove(1)];
        c.transpose(c.reduce(kind, c.reshape(values, rounds)?, &[0], false)?, &[1, 0])
    }

    /// Equal leaves share a row of the table. Most of those in a random forest are for one class alone.
    fn by_rows(&self, c: &Cx, kind: Reduction, value_of: fn(f64) -> f64) -> Result<ValueId> {
        let (neutral, combine): (f64, fn(f64, f64) -> f64) = match kind {
            Reduction::Min => (f64::INFINITY, f64::min),
            Reduction::Max => (f64::NEG_INFINITY, f64::max),
            _ => (0.0, |a, b| a + b),
        };
        let count = self.forest.target_count;
        let mut row_of_leaf = HashMap::new();
        let mut table = Vec::new();
        let mut rows = Vec::new();
        for leaf in self.weights_by_slot() {
            let key: Vec<(usize, u64)> =
                leaf.iter().map(|&(target, weight)| (target, value_of(weight).to_bits())).collect();
            let new_row = row_of_leaf.len();
            let row = *row_of_leaf.entry(key).or_insert(new_row);
            if row == new_row {
                table.resize(element_count(DType::F64, &[row + 1, count])?, neutral);
                for &(target, weight) in leaf {
                    table[row * count + target] = combine(table[row * count + target], value_of(weight));
                }
            }
            rows.push(row as i32);
        }
        let table = floats(c, self.dtype, &[row_of_leaf.len(), count], &table)?;
        let values = c.gather(table, c.gather(indices(c, rows)?, self.reached.slots, 0, 0)?, 0, 0)?;
        let combined = c.reduce(kind, values, &[0], false)?;
        if kind == Reduction::Sum {
            return Ok(combined);
        }
        // LiteRT's reductions start from the largest finite number, and so never give an infinity.
        let (_, highest) = self.dtype.range();
        c.select(c.less(c.mul(combined, neutral.signum())?, highest)?, combined, 0.0)
    }
}
