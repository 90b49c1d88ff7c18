//! The verifier. A well-formed graph keeps these invariants:
//!
//! 1. Each operand, and each symbol in an attribute, is defined before it is used.
//! 2. Each node's operands satisfy its primitive's rules.
//! 3. Each result has the element type and rank that the primitive gives it, and no size that provably differs.
//! 4. Inputs have distinct names that are not empty, and so have outputs.

use std::collections::HashSet;

use crate::{Dim, Error, Graph, Node, Port, Result, Symbol, Type, list};

/// Every broken invariant, each with the node that breaks it.
pub fn verify(graph: &Graph) -> Vec<Error> {
    let mut errors = Vec::new();
    let input_dims = graph.inputs.iter().flat_map(|port| &graph.ty(port.value).dims);
    let mut symbols: HashSet<Symbol> = input_dims.flat_map(Dim::symbols).collect();
    for (position, node) in graph.nodes().iter().enumerate() {
        if let Err(error) = verify_node(graph, position, node, &symbols) {
            errors.push(error.about_node(&node.origin).within(format!("{} \"{}\"", node.op.name(), node.origin)));
        }
        errors.extend(node.op.regions().into_iter().flat_map(verify));
        symbols.extend(node.op.defined_symbols());
    }
    verify_names("inputs", &graph.inputs, &mut errors);
    verify_names("outputs", &graph.outputs, &mut errors);
    errors
}

/// `kind` is "inputs" or "outputs", for the messages.
fn verify_names(kind: &str, ports: &[Port], errors: &mut Vec<Error>) {
    if ports.iter().any(|port| port.name.is_empty()) {
        errors.push(invalid!("one of the {kind} has no name"));
    }
    let mut names = HashSet::new();
    for port in ports {
        if !names.insert(&port.name) {
            errors.push(invalid!("two {kind} are named \"{}\"", port.name));
        }
    }
}

/// `symbols` are those that are defined before the node at `position`.
fn verify_node(graph: &Graph, position: usize, node: &Node, symbols: &HashSet<Symbol>) -> Result<()> {
    let is_late = |&value| graph.producer_id(value).is_some_and(|id| id.index() >= position);
    ensure!(!node.operands.iter().any(is_late), "an operand is used before it is defined");
    if let Some(symbol) = node.op.used_symbols().iter().find(|symbol| !symbols.contains(symbol)) {
        bail!("the size {} is used before it is defined", symbol.name());
    }
    let inferred = node.op.infer(&graph.types(&node.operands))?;
    let stored = graph.types(&node.results);
    let agrees = inferred.len() == stored.len() && inferred.iter().zip(&stored).all(|(a, b)| may_be_equal(a, b));
    ensure!(agrees, "gives {} but is typed {}", list(&inferred), list(&stored));
    Ok(())
}

fn may_be_equal(a: &Type, b: &Type) -> bool {
    a.dtype == b.dtype && a.rank() == b.rank() && !a.dims.iter().zip(&b.dims).any(|(m, n)| m.differs(n))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::prim::{Concat, Reshape, Unary};

    #[test]
    fn lists_every_broken_node() {
        let ty = |dims: &[i64]| Type::new(DType::F32, dims.iter().map(|&size| size.into()).collect());
        let mut graph = Graph::default();
        let a = graph.add_input("x", ty(&[4, 8]));
        let b = graph.add_input("x", ty(&[4, 2]));
        graph.add_node(Unary::Exp.into(), &[a], vec![ty(&[4, 8])], "fine".into());
        graph.add_node(Concat { axis: 0 }.into(), &[a, b], vec![ty(&[8, 8])], "join".into());
        graph.add_node(Unary::Exp.into(), &[b], vec![ty(&[4, 3])], "mistyped".into());
        graph.add_node(Reshape { dims: vec![Symbol::size(1).into()] }.into(), &[a], vec![ty(&[32])], "early".into());
        graph.add_input("", ty(&[1]));
        let errors: Vec<String> = verify(&graph).iter().map(Error::to_string).collect();
        assert_eq!(
            errors,
            [
                "concat \"join\": cannot join float32[4,8] and float32[4,2] along axis 0",
                "unary \"mistyped\": gives [float32[4,2]] but is typed [float32[4,3]]",
                "reshape \"early\": the size _s1 is used before it is defined",
                "one of the inputs has no name",
                "two inputs are named \"x\"",
            ]
        );
    }
}
