//! Reads the trees of `TreeEnsemble`, and those of the classifier and the regressor that came before it.

use std::collections::{HashMap, HashSet};

use tensorlathe_format::source::{Attr, Forest, Node, Split, SplitTest, TreeNode};
use tensorlathe_ir::{Result, limits};

use crate::ml_attrs::{LABELS, first_vector, numbers};

/// The older ops name their modes, and `TreeEnsemble` numbers them in this order.
const MODES: [&str; 6] = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"];
const MEMBER_MODE: usize = 6;

/// Whether an attribute is one that describes the trees.
pub fn describes_trees(attr: &str) -> bool {
    let starts = ["nodes_", "class_", "target_", "leaf_"];
    starts.iter().any(|start| attr.starts_with(start))
        || ["tree_roots", "membership_values", "n_targets"].contains(&attr)
}

/// The trees of any of the three ops. Their nodes are not checked to lead anywhere.
#[inline(never)]
pub fn read_forest(node: &Node) -> Result<Forest> {
    let target_count = match first_vector(node, &LABELS)? {
        Some(labels) => labels.count() as i64,
        None => node.attr("n_targets").and_then(Attr::as_int).unwrap_or(1),
    };
    ensure!((1..=limits::AXIS).contains(&target_count), "it cannot have {target_count} targets");
    let mut forest = Forest { roots: vec![], nodes: vec![], target_count: target_count as usize };
    if node.op.ends_with("TreeEnsemble") {
        read_by_position(node, &mut forest)?;
    } else {
        let leaves_by_id = read_by_id(node, &mut forest)?;
        read_weights(node, &leaves_by_id, &mut forest)?;
    }
    ensure!(!forest.roots.is_empty(), "it has no trees");
    Ok(forest)
}

/// An attribute that must have `count` numbers.
fn column(node: &Node, name: &str, count: usize) -> Result<Vec<f64>> {
    let numbers = numbers(node, name)?;
    ensure!(numbers.len() == count, "its attribute {name} has {} elements, and needs {count}", numbers.len());
    Ok(numbers)
}

fn position(number: f64, what: &str) -> Result<usize> {
    ensure!((0.0..limits::AXIS as f64).contains(&number), "{number} is not the position of {what}");
    Ok(number as usize)
}

fn target(number: f64, forest: &Forest) -> Result<usize> {
    let target = position(number, "a target")?;
    ensure!(target < forest.target_count, "a leaf is for target {target}, of only {}", forest.target_count);
    Ok(target)
}

/// What both forms say of each node in the same way.
struct Tests {
    features: Vec<f64>,
    thresholds: Vec<f64>,
    tracks_true: Vec<f64>,
}

impl Tests {
    fn read(node: &Node, thresholds: &str, count: usize) -> Result<Self> {
        Ok(Self {
            features: column(node, "nodes_featureids", count)?,
            thresholds: column(node, thresholds, count)?,
            tracks_true: numbers(node, "nodes_missing_value_tracks_true")?,
        })
    }

    /// `members` is the set of a node whose mode asks for one.
    fn split(&self, row: usize, mode: usize, members: Option<&[f64]>, children: [usize; 2]) -> Result<TreeNode> {
        let threshold = self.thresholds[row];
        let test = match (mode, members) {
            (0, _) => SplitTest::AtMost(threshold),
            (1, _) => SplitTest::Below(threshold),
            (2, _) => SplitTest::AtLeast(threshold),
            (3, _) => SplitTest::Above(threshold),
            (4, _) => SplitTest::Among(vec![threshold]),
            (5, _) => SplitTest::Unequal(threshold),
            (MEMBER_MODE, Some(members)) => SplitTest::Among(members.to_vec()),
            (MEMBER_MODE, None) => bail!("its membership_values has too few sets"),
            _ => bail!("{mode} is not a mode of a tree's node"),
        };
        // NaN is unequal to any threshold, wherever the node says that it goes.
        let holds_if_missing =
            self.tracks_true.get(row).is_some_and(|&flag| flag != 0.0) || matches!(test, SplitTest::Unequal(_));
        let [if_true, if_false] = children;
        let feature = position(self.features[row], "a feature")?;
        Ok(TreeNode::Split(Split { feature, test, holds_if_missing, if_true, if_false }))
    }
}

/// `TreeEnsemble` lists its splits and its leaves apart. In the forest, the leaves follow the splits.
fn read_by_position(node: &Node, forest: &mut Forest) -> Result<()> {
    let modes = numbers(node, "nodes_modes")?;
    let count = modes.len();
    let tests = Tests::read(node, "nodes_splits", count)?;
    let split_at = |number: f64| {
        let split = position(number, "a node")?;
        ensure!(split < count, "a tree leads to node {split}, of only {count}");
        Ok(split)
    };
    let children = |side: &str| -> Result<Vec<usize>> {
        let ids = column(node, &format!("nodes_{side}nodeids"), count)?;
        let are_leaves = column(node, &format!("nodes_{side}leafs"), count)?;
        let child = |(id, is_leaf): (f64, f64)| {
            if is_leaf == 0.0 { split_at(id) } else { Ok(count + position(id, "a leaf")?) }
        };
        ids.into_iter().zip(are_leaves).map(child).collect()
    };
    let if_true = children("true")?;
    let if_false = children("false")?;
    let memberships = numbers(node, "membership_values")?;
    let mut sets = memberships.split(|member| member.is_nan());
    for (row, mode) in modes.into_iter().enumerate() {
        let mode = position(mode, "a mode")?;
        let members = if mode == MEMBER_MODE { sets.next() } else { None };
        forest.nodes.push(tests.split(row, mode, members, [if_true[row], if_false[row]])?);
    }
    let weights = numbers(node, "leaf_weights")?;
    for (id, weight) in column(node, "leaf_targetids", weights.len())?.into_iter().zip(weights) {
        let target = target(id, forest)?;
        forest.nodes.push(TreeNode::Leaf(vec![(target, weight)]));
    }
    forest.roots = numbers(node, "tree_roots")?.into_iter().map(split_at).collect::<Result<_>>()?;
    Ok(())
}

/// The position of each node, by its tree's id and its id in that tree.
struct NodesById(HashMap<[i64; 2], usize>);

impl NodesById {
    fn get(&self, tree: f64, id: f64) -> Result<usize> {
        self.0.get(&[tree as i64, id as i64]).copied().ok_or_else(|| invalid!("its tree {tree} has no node {id}"))
    }
}

/// The older ops list all nodes together. A tree's first is its root.
fn read_by_id(node: &Node, forest: &mut Forest) -> Result<NodesById> {
    let modes = node.attr("nodes_modes").and_then(Attr::as_list).unwrap_or_default();
    let count = modes.len();
    let trees = column(node, "nodes_treeids", count)?;
    let mut by_id = NodesById(HashMap::with_capacity(count));
    let mut seen_trees = HashSet::new();
    for (row, (&tree, id)) in trees.iter().zip(column(node, "nodes_nodeids", count)?).enumerate() {
        ensure!(by_id.0.insert([tree as i64, id as i64], row).is_none(), "its tree {tree} has two nodes {id}");
        if (row == 0 || trees[row - 1] != tree) && seen_trees.insert(tree as i64) {
            forest.roots.push(row);
        }
    }
    let tests = Tests::read(node, "nodes_values", count)?;
    let if_true = column(node, "nodes_truenodeids", count)?;
    let if_false = column(node, "nodes_falsenodeids", count)?;
    for (row, mode) in modes.iter().enumerate() {
        forest.nodes.push(match MODES.iter().position(|&name| Some(name) == mode.as_text()) {
            Some(mode) => {
                let children = [by_id.get(trees[row], if_true[row])?, by_id.get(trees[row], if_false[row])?];
                tests.split(row, mode, None, children)?
            }
            None if mode.as_text() == Some("LEAF") => TreeNode::Leaf(vec![]),
            None => bail!("{mode} is not a mode of a tree's node"),
        });
    }
    Ok(by_id)
}

/// A weight of a node that is no leaf is never reached.
fn read_weights(node: &Node, by_id: &NodesById, forest: &mut Forest) -> Result<()> {
    let kind = if node.op.ends_with("Classifier") { "class" } else { "target" };
    let weights = numbers(node, &format!("{kind}_weights"))?;
    let trees = column(node, &format!("{kind}_treeids"), weights.len())?;
    let ids = column(node, &format!("{kind}_nodeids"), weights.len())?;
    let targets = column(node, &format!("{kind}_ids"), weights.len())?;
    for (row, weight) in weights.into_iter().enumerate() {
        let target = target(targets[row], forest)?;
        if let TreeNode::Leaf(leaf) = &mut forest.nodes[by_id.get(trees[row], ids[row])?] {
            leaf.push((target, weight));
        }
    }
    Ok(())
}
