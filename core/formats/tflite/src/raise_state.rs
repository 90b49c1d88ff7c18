//! Turns the inputs and outputs that stand for variables into TFLite's own variables.

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Graph, Node, Stored, ValueId};
use tensorlathe_ir::{DType, Result, State, Type};

/// The attribute by which `CALL_ONCE` names its subgraph.
pub const INITIALIZER: &str = "init_subgraph_index";

/// Each variable is read as a run starts and written as it ends. A subgraph that runs once gives the initial values.
pub fn keep_inside(raised: &mut Raised, states: &[State]) -> Result<()> {
    if states.is_empty() {
        return Ok(());
    }
    // The variables are the last inputs and the last outputs.
    let inputs = raised.graph.inputs.split_off(raised.graph.inputs.len() - states.len());
    let outputs = raised.graph.outputs.split_off(raised.graph.outputs.len() - states.len());
    let body = std::mem::take(&mut raised.graph.nodes);
    let attrs = vec![(INITIALIZER.to_string(), raised.regions.len().into())];
    raised.graph.nodes.push(Node { attrs, ..node("CALL_ONCE", &[], &[]) });
    let mut writes = Vec::new();
    for ((state, input), output) in states.iter().zip(inputs).zip(outputs) {
        let handle = add_handle(raised, &state.name);
        raised.graph.nodes.push(node("READ_VARIABLE", &[handle], &[input.value]));
        // LiteRT's default delegate keeps the first size, and writes past the variable's end.
        if raised.types[input.value.0].shape().is_none() {
            unsupported!(
                "LiteRT cannot change the size of the variable \"{}\"; if an input's size decides it, set that",
                state.name
            );
        }
        writes.push(node("ASSIGN_VARIABLE", &[handle, output.value], &[]));
    }
    raised.graph.nodes.extend(body.into_iter().chain(writes));
    raised.regions.push(initializer_of(states.iter()));
    Ok(())
}

/// Takes away each entry's initializer, and gives one for all. LiteRT runs each such subgraph once, so a second would
/// reset what another entry has written.
pub fn shared_initializer(entries: &mut [Raised], states: &[&[State]]) -> Option<Raised> {
    let mut distinct = Vec::<&State>::new();
    for (entry, states) in entries.iter_mut().zip(states).filter(|(_, states)| !states.is_empty()) {
        entry.regions.pop();
        for state in *states {
            if distinct.iter().all(|other| other.name != state.name) {
                distinct.push(state);
            }
        }
    }
    (!distinct.is_empty()).then(|| initializer_of(distinct.into_iter()))
}

fn initializer_of<'a>(states: impl Iterator<Item = &'a State>) -> Raised {
    let mut initializer = Raised { graph: Graph::default(), types: vec![], regions: vec![] };
    for state in states {
        initialize(&mut initializer, state);
    }
    initializer
}

fn initialize(initializer: &mut Raised, state: &State) {
    let handle = add_handle(initializer, &state.name);
    initializer.types.push(state.initial.ty());
    let initial = initializer.graph.add_constant(format!("{}/initial", state.name), state.initial.clone());
    initializer.graph.nodes.push(node("ASSIGN_VARIABLE", &[handle, initial], &[]));
}

fn node(op: &str, inputs: &[ValueId], outputs: &[ValueId]) -> Node {
    Node {
        op: op.into(),
        inputs: inputs.iter().copied().map(Some).collect(),
        outputs: outputs.to_vec(),
        ..Node::default()
    }
}

/// Adds a handle of the variable `name`. Handles of the same name, in any subgraph, stand for the same variable.
fn add_handle(raised: &mut Raised, name: &str) -> ValueId {
    let ty = Type::new(DType::RESOURCE, vec![]);
    let handle = raised.graph.add_value(format!("{name}/handle"), Stored::from(&ty));
    raised.types.push(ty);
    let attrs = vec![("container".into(), Attr::from("")), ("shared_name".into(), Attr::from(name))];
    raised.graph.nodes.push(Node { attrs, ..node("VAR_HANDLE", &[], &[handle]) });
    handle
}
