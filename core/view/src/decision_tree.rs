//! One of a node's decision trees, a few levels at a time.

use serde::{Deserialize, Serialize};
use tensorlathe_format::source::{Forest, Split, SplitTest, TreeNode};
use tensorlathe_ir::Result;

use crate::View;
use crate::text::shortened;

/// How many splits deep a drawing goes.
const SPLITS_SHOWN: usize = 3;
/// A leaf names its heaviest targets, and a test the first members of its set.
const ITEMS_SHOWN: usize = 3;

/// The part of a tree below one of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecisionTree {
    pub tree_count: usize,
    /// The most splits between the tree's root and a leaf.
    pub depth: usize,
    /// What holds of a row that comes from the root to `top`, with an entry for each split on the way.
    pub conditions: Vec<String>,
    pub top: Decision,
}

/// A split or a leaf.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// A split's test, or a leaf's weights.
    pub lines: Vec<String>,
    /// The answers that lead to it from the root.
    pub path: Vec<bool>,
    /// The most splits between it and a leaf. A leaf has 0.
    pub height: usize,
    /// Where yes and no lead, unless the drawing ends here.
    pub children: Vec<Decision>,
}

pub(crate) struct Drawer {
    item: usize,
    forest: Forest,
    heights: Vec<usize>,
    /// What each target is called. It is empty if the leaves need not say which they are for.
    target_names: Vec<String>,
}

impl View {
    /// Draws tree number `tree` of a node, from where the answers in `path` lead.
    #[inline(never)]
    pub fn tree(&self, item: usize, tree: usize, path: &[bool]) -> Result<DecisionTree> {
        let drawer = match self.drawer.take().filter(|drawer| drawer.item == item) {
            Some(drawer) => drawer,
            None => self.drawer_of(item)?,
        };
        let drawn = drawer.tree(tree, path);
        self.drawer.replace(Some(drawer));
        drawn
    }

    fn drawer_of(&self, item: usize) -> Result<Drawer> {
        let vocabulary = self.outline.model.dialect().vocabulary;
        let node = self.outline.items.get(item).and_then(|_| self.outline.node(item));
        let Some((node, read)) = node.zip(node.and_then(vocabulary.forest_reader)) else { bail!("it has no trees") };
        let forest = read(node)?;
        let target_names = target_names(&forest, (vocabulary.class_names)(node));
        Ok(Drawer { item, heights: forest.heights()?, forest, target_names })
    }
}

/// Where only the first of two classes has weights, they count towards the second.
fn target_names(forest: &Forest, classes: Option<Vec<String>>) -> Vec<String> {
    let is_for_first = |node: &TreeNode| match node {
        TreeNode::Leaf(weights) => weights.iter().all(|&(target, _)| target == 0),
        TreeNode::Split(_) => true,
    };
    match classes {
        Some(mut classes) if classes.len() == 2 && forest.nodes.iter().all(is_for_first) => classes.split_off(1),
        classes => classes.unwrap_or_default(),
    }
}

impl Drawer {
    fn tree(&self, tree: usize, path: &[bool]) -> Result<DecisionTree> {
        let tree_count = self.forest.roots.len();
        let Some(&root) = self.forest.roots.get(tree) else { bail!("its trees are numbered from 1 to {tree_count}") };
        let mut top = root;
        let mut conditions = Vec::new();
        for &answer in path {
            let TreeNode::Split(split) = &self.forest.nodes[top] else { bail!("the tree has no such node") };
            conditions.push(format!("{}: {}", test_lines(split).join(" "), if answer { "yes" } else { "no" }));
            top = if answer { split.if_true } else { split.if_false };
        }
        let top = self.decision(top, path.to_vec(), SPLITS_SHOWN);
        Ok(DecisionTree { tree_count, depth: self.heights[root], conditions, top })
    }

    fn decision(&self, node: usize, path: Vec<bool>, splits_left: usize) -> Decision {
        let mut children = Vec::new();
        let lines = match &self.forest.nodes[node] {
            TreeNode::Leaf(weights) => self.weight_lines(weights),
            TreeNode::Split(split) => {
                if splits_left > 0 {
                    for (answer, child) in [(true, split.if_true), (false, split.if_false)] {
                        children.push(self.decision(child, [&path[..], &[answer]].concat(), splits_left - 1));
                    }
                }
                test_lines(split)
            }
        };
        Decision { lines, path, height: self.heights[node], children }
    }

    /// The heaviest first. Weights of 0 are left out, unless there are no others.
    fn weight_lines(&self, weights: &[(usize, f64)]) -> Vec<String> {
        let mut weights = weights.to_vec();
        weights.sort_by(|(_, a), (_, b)| b.abs().total_cmp(&a.abs()));
        weights.truncate(weights.iter().filter(|&&(_, weight)| weight != 0.0).count().max(1));
        let line = |&(target, weight): &(usize, f64)| match self.target_names.get(target) {
            Some(name) => format!("{}: {}", shortened(name), rounded(weight)),
            None if self.forest.target_count > 1 => format!("target {target}: {}", rounded(weight)),
            None => rounded(weight),
        };
        let mut lines: Vec<String> = weights.iter().take(ITEMS_SHOWN).map(line).collect();
        match weights.len() {
            0 => lines.push("no weight".into()),
            count if count > ITEMS_SHOWN => lines.push(format!("and {} more", count - ITEMS_SHOWN)),
            _ => {}
        }
        lines
    }
}

/// With the fewest digits that tell it from other floats of its width.
fn number(value: f64) -> String {
    let single = value as f32;
    if f64::from(single) == value { format!("{single:?}") } else { format!("{value:?}") }
}

/// To four digits, which is enough for a weight, but not for a threshold.
fn rounded(value: f64) -> String {
    format!("{:?}", format!("{value:.3e}").parse().unwrap_or(value))
}

fn test_lines(split: &Split) -> Vec<String> {
    let (sign, operand) = match &split.test {
        SplitTest::AtMost(threshold) => ("≤", number(*threshold)),
        SplitTest::Below(threshold) => ("<", number(*threshold)),
        SplitTest::AtLeast(threshold) => ("≥", number(*threshold)),
        SplitTest::Above(threshold) => (">", number(*threshold)),
        SplitTest::Unequal(value) => ("≠", number(*value)),
        SplitTest::Among(members) if members.len() == 1 => ("=", number(members[0])),
        SplitTest::Among(members) => {
            let shown: Vec<String> = members.iter().take(ITEMS_SHOWN).map(|&member| number(member)).collect();
            let more = members.len().checked_sub(ITEMS_SHOWN).filter(|&more| more > 0);
            (
                "in",
                format!("{{{}{}}}", shown.join(", "), more.map(|more| format!(" and {more} more")).unwrap_or_default()),
            )
        }
    };
    let mut lines = vec![format!("x[{}] {sign} {operand}", split.feature)];
    lines.extend(split.holds_if_missing.then(|| "or missing".to_string()));
    lines
}
