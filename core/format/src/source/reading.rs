//! Checks and choices that the readers of several formats make.

use std::cell::Cell;

use tensorlathe_ir::{Result, limits};

use super::Graph;

/// Bounds the regions that a reader makes. A function can be the region of many nodes, and even its own.
#[derive(Default)]
pub struct RegionBudget {
    depth: Cell<usize>,
    nodes: Cell<usize>,
}

impl RegionBudget {
    /// Reads one region with `read`, and counts its depth and its nodes against the limits.
    pub fn read(&self, read: impl FnOnce() -> Result<Graph>) -> Result<Graph> {
        let depth = self.depth.replace(self.depth.get() + 1);
        ensure_limit!(
            depth < limits::REGION_NESTING,
            "branches and loops nest past the limit of {}",
            limits::REGION_NESTING
        );
        let graph = read()?;
        self.depth.set(depth);
        self.nodes.set(self.nodes.get() + 1 + graph.nodes.len());
        ensure_limit!(
            self.nodes.get() <= limits::NODES,
            "branches and loops are past the limit of {} nodes",
            limits::NODES
        );
        Ok(graph)
    }
}

/// Checks the sizes of a stored tensor.
pub fn tensor_shape(sizes: impl IntoIterator<Item = i64>) -> Result<Vec<usize>> {
    sizes.into_iter().map(|size| usize::try_from(size).map_err(|_| invalid!("a tensor has the size {size}"))).collect()
}

/// Refuses a signature that is asked of a file in a `format` that has none.
pub fn refuse_signature(wanted: Option<&str>, format: &str) -> Result<()> {
    match wanted {
        Some(key) => Err(bad_option!("there is no signature \"{key}\": {format} files have none")),
        None => Ok(()),
    }
}

/// Puts the wanted signature first: the one asked for, or else the default.
pub fn choose_signature(mut keys: Vec<String>, wanted: Option<&str>) -> Result<Vec<String>> {
    let position = keys.iter().position(|key| key == wanted.unwrap_or("serving_default"));
    match (position, wanted) {
        (Some(position), _) => keys[..=position].rotate_right(1),
        (None, Some(wanted)) => {
            return Err(bad_option!("there is no signature \"{wanted}\"; the model has [{}]", keys.join(", ")));
        }
        (None, None) => {}
    }
    Ok(keys)
}
