//! Keeps the sparse weights of a TFLite source sparse, where no pass has touched them.

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Node, ValueId};
use tensorlathe_ir::{Constant, DType};

use crate::sparse::Sparse;

/// How a constant is sparse, if it will be written so. XNNPACK spreads out only floats.
pub fn sparse_form(constant: &Constant) -> Option<&Sparse> {
    constant.encoding().filter(|_| matches!(constant.dtype(), DType::F16 | DType::F32))
}

/// Puts a `DENSIFY` after each such constant, in a graph and in its regions.
pub fn densify(raised: &mut Raised) {
    let mut nodes = Vec::new();
    for value in (0..raised.graph.values.len()).map(ValueId) {
        let Some(sparse) = raised.graph[value].constant.take_if(|constant| sparse_form(constant).is_some()) else {
            continue;
        };
        let stored = raised.add_constant(format!("{}/sparse", raised.graph[value].name), sparse);
        nodes.push(Node { op: "DENSIFY".into(), inputs: vec![Some(stored)], outputs: vec![value], ..Node::default() });
    }
    raised.graph.nodes.splice(..0, nodes);
    raised.regions.iter_mut().for_each(densify);
}
