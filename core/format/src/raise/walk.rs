//! Raises a whole graph: legalizes it, and then shows its nodes to the target's rules in order.

use std::cell::RefCell;
use std::collections::HashMap;

use tensorlathe_builder::is_never_negative;
use tensorlathe_ir::prim::{Bind, Fused, Prim, TargetOp};
use tensorlathe_ir::{self as ir, Result, Type, refusal};
use tensorlathe_passes::quantized;

use super::emitter::Emitted;
use super::legalize::{Purpose, Refusals, legalize_for};
use super::rules::is_many;
use super::sizes::Abbreviations;
use super::{Emitter, Raised, RaisingRules, names};
use crate::source::{Attr, Graph, Port, ValueId};

/// The raised value of each of the graph's values.
type RaisedValues = HashMap<ir::ValueId, ValueId>;

/// The graph in the target's ops, or an error that lists all the nodes that the target cannot take.
pub fn raise(graph: &ir::Graph, target: &RaisingRules) -> Result<Raised> {
    let (graph, mut refusals) = legalize_for(Purpose::Raising, graph, target)?;
    let e = Emitter { target, state: RefCell::default() };
    let mut values = RaisedValues::new();
    let inputs = e.emit_inputs(&graph, &mut values);
    e.emit_nodes(&graph, &mut values, &mut refusals);
    if let Some(error) = refusal::summarize(refusals.iter().map(|(op, origin, error)| (*op, &**origin, error))) {
        return Err(error);
    }
    let outputs = e.emit_outputs(&graph, &values, &inputs)?;
    e.share_tied_weights(&outputs)?;
    e.spread_sparse_weights(&outputs)?;
    e.decode_weights(&outputs)?;

    let Emitted { graph: emitted, types, regions, .. } = e.state.into_inner();
    let mut raised = Raised { graph: Graph { inputs, outputs, ..emitted }, types, regions };
    let mut constants = raised.graph.values.iter().filter_map(|value| value.constant.as_ref());
    let has_stored_forms = constants.any(|constant| constant.stored_form().is_some());
    if target.pipeline.keeps_quantization && (has_stored_forms || quantized::is_quantized(&graph)) {
        (target.finish)(&mut raised)?;
    }
    Ok(Raised { graph: names::named(raised.graph), ..raised })
}

impl Emitter<'_> {
    fn emit_inputs(&self, graph: &ir::Graph, values: &mut RaisedValues) -> Vec<Port> {
        let mut inputs = Vec::new();
        for port in &graph.inputs {
            let value = self.value(graph.ty(port.value));
            self.define_sizes_of(value);
            values.insert(port.value, value);
            inputs.push(Port { name: port.name.clone(), value });
        }
        inputs
    }

    /// A node that is refused gets stand-ins for its results, so that the other refusals are found too.
    fn emit_nodes(&self, graph: &ir::Graph, values: &mut RaisedValues, refusals: &mut Refusals) {
        let use_counts = graph.use_counts();
        let abbreviations = Abbreviations::of(graph);
        for node in graph.live_nodes() {
            self.state.borrow_mut().origin = node.origin.clone();
            let operands: Vec<ValueId> = node.operands.iter().map(|operand| values[operand]).collect();
            let first_new_value = self.state.borrow().types.len();
            let types = graph.types(&node.results);
            let emitted = if abbreviations.are_all_that_changes(graph, node) {
                Ok(vec![self.retyped(operands[0], types[0])])
            } else {
                self.emit_node(&node.op, &operands, &types)
            };
            let emitted = emitted.unwrap_or_else(|error| {
                if !refusals.iter().any(|(_, origin, _)| *origin == node.origin) {
                    refusals.push((node.op.name(), node.origin.clone(), error));
                }
                types.iter().map(|ty| self.value(ty)).collect()
            });
            for (&result, value) in node.results.iter().zip(emitted) {
                self.define_sizes_of(value);
                let mut state = self.state.borrow_mut();
                // A rule may hand back one of its operands, which other nodes may use too.
                let is_unshared = value.0 >= first_new_value || state.single_use.remove(&value);
                if use_counts[result.index()] == 1 && is_unshared && !node.operands.is_empty() {
                    state.single_use.insert(value);
                }
                values.insert(result, value);
            }
            if let Prim::Bind(bind) = &node.op {
                self.note_binding(graph, bind, node.operands[0], operands[0]);
            }
        }
    }

    fn emit_node(&self, op: &Prim, operands: &[ValueId], types: &[&Type]) -> Result<Vec<ValueId>> {
        if let Prim::Bind(bind) = op {
            self.define_elements(&bind.symbols, operands[0]);
            return Ok(vec![]);
        }
        if is_many(op) {
            let types: Vec<Type> = types.iter().copied().cloned().collect();
            if let Prim::Fused(Fused::Target(op)) = op {
                return Ok(self.emit_target_op(op, operands, &types));
            }
            return (self.target.raise_many)(self, op, operands, &types);
        }
        Ok(vec![self.emit_typed(op, operands, types[0])?])
    }

    fn emit_target_op(&self, op: &TargetOp, operands: &[ValueId], types: &[Type]) -> Vec<ValueId> {
        let mut operands = operands.iter().copied();
        let inputs = op.is_given.iter().map(|&is_given| if is_given { operands.next() } else { None }).collect();
        let ints = op.ints.iter().map(|&(name, value)| (name, Attr::Int(value)));
        let floats = op.floats.iter().map(|&(name, value)| (name, Attr::Float(value.0)));
        self.node_with_results(op.name, inputs, &Vec::from_iter(ints.chain(floats)), types)
    }

    /// Records what is known of a `vector` whose elements `bind` names as sizes.
    fn note_binding(&self, graph: &ir::Graph, bind: &Bind, vector: ir::ValueId, raised_vector: ValueId) {
        let state = &mut *self.state.borrow_mut();
        // A size may be read from the vector later on, so no other op may change it.
        state.single_use.remove(&raised_vector);
        let is_data = graph.producer(vector).is_some_and(|producer| !producer.operands.is_empty());
        let is_narrowed = graph.ty(vector).dtype.size() > self.target.size_dtype.size();
        if is_data && !is_narrowed && is_never_negative(graph, vector) {
            state.floored.extend(bind.symbols.iter().cloned());
        }
    }

    /// A value has one name, so an output that is also an input, a constant or another output becomes a copy of it.
    fn emit_outputs(&self, graph: &ir::Graph, values: &RaisedValues, inputs: &[Port]) -> Result<Vec<Port>> {
        let mut outputs: Vec<Port> = Vec::new();
        for port in &graph.outputs {
            let value = values[&port.value];
            let is_input_of_same_name = inputs.iter().any(|input| input.value == value && input.name == port.name);
            let has_producer = self.state.borrow().producers.contains_key(&value);
            let is_named = !has_producer || outputs.iter().any(|other| other.value == value);
            let value = if is_named && !is_input_of_same_name { (self.target.copy)(self, value)? } else { value };
            outputs.push(Port { name: port.name.clone(), value });
        }
        Ok(outputs)
    }

    /// Raises a region, and gives its position among this graph's.
    pub fn region(&self, graph: &ir::Graph) -> Result<usize> {
        let mut raised = raise(graph, self.target)?;
        for value in &mut raised.graph.values {
            value.name = names::without_region_path(&value.name).to_string();
        }
        raised.graph = names::named(raised.graph);
        let regions = &mut self.state.borrow_mut().regions;
        regions.push(raised);
        Ok(regions.len() - 1)
    }
}
