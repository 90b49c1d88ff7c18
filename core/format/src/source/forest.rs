//! Decision trees, in the form that a format's rule lowers and the viewer draws.

use tensorlathe_ir::Result;

/// The trees of one node. Their nodes refer to each other by position, and may be shared.
pub struct Forest {
    pub roots: Vec<usize>,
    pub nodes: Vec<TreeNode>,
    /// How many classes or targets the leaves give weights to.
    pub target_count: usize,
}

pub enum TreeNode {
    Split(Split),
    /// Pairs of a target and a weight for it.
    Leaf(Vec<(usize, f64)>),
}

pub struct Split {
    pub feature: usize,
    pub test: SplitTest,
    /// Whether the test counts as true for a feature that is NaN.
    pub holds_if_missing: bool,
    pub if_true: usize,
    pub if_false: usize,
}

/// What is asked of a feature.
pub enum SplitTest {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Among(Vec<f64>),
    Unequal(f64),
}

impl Forest {
    /// For each node that a root leads to, the most splits between it and a leaf. The others get 0.
    ///
    /// It fails if a node is missing or leads back to itself, so after it the trees can be walked without checks.
    pub fn heights(&self) -> Result<Vec<usize>> {
        let mut heights = vec![None; self.nodes.len()];
        let mut is_on_path = vec![false; self.nodes.len()];
        for &root in &self.roots {
            let mut path = vec![root];
            while let Some(&node) = path.last() {
                let children = match self.nodes.get(node) {
                    Some(TreeNode::Split(split)) => &[split.if_true, split.if_false][..],
                    Some(TreeNode::Leaf(_)) => &[],
                    None => bail!("a tree leads to node {node}, which is missing"),
                };
                is_on_path[node] = true;
                let height_of = |child: usize| heights.get(child).copied().flatten();
                if let Some(&child) = children.iter().find(|&&child| height_of(child).is_none()) {
                    ensure!(is_on_path.get(child) != Some(&true), "a tree leads back to one of its nodes");
                    path.push(child);
                    continue;
                }
                let below: Option<usize> = children.iter().filter_map(|&child| height_of(child)).max();
                heights[node] = Some(below.map_or(0, |height| height + 1));
                is_on_path[node] = false;
                path.pop();
            }
        }
        Ok(heights.into_iter().map(Option::unwrap_or_default).collect())
    }
}
