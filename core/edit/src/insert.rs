//! Inserts one of the format's ops.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use tensorlathe_core::{DType, Result};
use tensorlathe_format::source::StoredQuantization;
use tensorlathe_tree::{Naming, Node, Op, Port, PortKind, Tensor, TensorId};

use crate::arrays::{Given, fitted};
use crate::attributes::attribute;
use crate::draft::Draft;
use crate::edit::{Array, Operand};

/// The fields of [`crate::Edit::Insert`].
pub struct Insertion<'a> {
    pub op: &'a str,
    pub after: Option<&'a str>,
    pub operands: &'a [Option<Operand>],
    pub attributes: &'a BTreeMap<String, Json>,
    pub name: Option<&'a str>,
    pub outputs: &'a [String],
}

impl Draft {
    pub fn insert(&mut self, insertion: &Insertion, given: Given) -> Result<()> {
        let Some(op) = self.tree.op(insertion.op).filter(Op::can_be_inserted) else {
            return Err(bad_option!("\"{}\" is not among the ops that can be inserted in this model", insertion.op));
        };
        let name = match insertion.name {
            Some(name) => self.check_node_name(name, None).map(|()| name.to_string())?,
            None => self.graph.new_name(&op.name),
        };
        let mut node = Node { op: op.name.clone(), ..Node::default() };
        for (key, value) in insertion.attributes.iter().filter(|(_, value)| !value.is_null()) {
            node.change(key, Some(attribute(Some(&op), key, None, value)?));
        }
        for needed in op.attributes.iter().filter(|listed| listed.is_required) {
            let is_given = node.changes.iter().any(|(key, _)| *key == needed.name);
            ensure_option!(is_given, "{} needs the attribute {}", op.name, needed.name);
        }
        let first = insertion.after.map(|name| Some(Operand::Tensor(name.into())));
        let operands: Vec<_> = first.into_iter().chain(insertion.operands.iter().cloned()).collect();
        node.inputs = self.operands(&op, &operands, &name, given)?;
        node.outputs = self.results(&op, insertion.outputs, &name)?;
        let first_result = node.outputs[0];
        let first_operand = node.inputs.first().copied().flatten();
        node.name = match self.traits().naming {
            Naming::Both => name,
            Naming::Tensors => String::new(),
            Naming::Nodes => self.graph[first_result].name.clone(),
        };
        let others = self.graph.order.clone();
        self.graph.add_node_after_operands(node);
        if let (Some(_), Some(tensor)) = (insertion.after, first_operand) {
            // The format says how the result is quantized, but must not yet look at what is left unused.
            self.graph[first_result].quantization = self.completed_quantization(first_result)?;
            self.hand_over(tensor, first_result, &others)?;
            self.take_over_outputs(tensor, first_result, insertion.outputs.is_empty())?;
        }
        self.put_in_order()
    }

    fn completed_quantization(&self, tensor: TensorId) -> Result<Option<StoredQuantization>> {
        let mut graph = self.graph.clone();
        self.tree.complete(&mut graph)?;
        Ok(graph[tensor].quantization.take())
    }

    /// Makes the `new` tensor the outputs that the `old` one is. If it may, it takes that one's name for their sake.
    fn take_over_outputs(&mut self, old: TensorId, new: TensorId, may_rename: bool) -> Result<()> {
        let is_named_by_old = |port: &Port| port.tensor == old && port.alias.is_none();
        let names_output =
            self.graph.outputs.iter().any(|port| is_named_by_old(port) && port.kind != PortKind::Implied);
        if names_output && may_rename && !self.graph.is_input(old) && self.can_name(old) {
            let name = self.graph[old].name.clone();
            self.name_tensor(old, &self.graph.new_name(&format!("{name}_before")))?;
            self.name_tensor(new, &name)?;
        }
        self.move_outputs(old, new);
        Ok(())
    }

    fn operands(
        &mut self,
        op: &Op,
        given: &[Option<Operand>],
        stem: &str,
        files: Given,
    ) -> Result<Vec<Option<TensorId>>> {
        let names: Vec<&str> = op.operands.iter().map(|operand| operand.name.as_str()).collect();
        let is_left_out = |position: usize| given.get(position).is_none_or(Option::is_none);
        let lacks_one = op.operands.iter().enumerate().any(|(at, operand)| !operand.is_optional && is_left_out(at));
        let has_too_many = given.len() > names.len() && !op.operands.iter().any(|operand| operand.is_repeated);
        ensure_option!(!lacks_one && !has_too_many, "{} takes the operands [{}]", op.name, names.join(", "));

        let type_name = |position: usize| op.operand(position, given.len()).map_or("", |operand| &operand.ty);
        let mut tensors = vec![None; given.len()];
        let mut dtypes = BTreeMap::new();
        for (position, operand) in given.iter().enumerate() {
            if let Some(Operand::Tensor(name)) = operand {
                let tensor = self.tensor(name)?;
                self.learn_type(tensor);
                dtypes.extend(self.graph[tensor].stored.dtype.map(|dtype| (type_name(position), dtype)));
                tensors[position] = Some(tensor);
            }
        }
        for (position, operand) in given.iter().enumerate() {
            if let Some(Operand::Constant { constant, dtype }) = operand {
                let value = constant.read(files)?;
                let shared = dtypes.get(type_name(position)).copied().filter(|_| !type_name(position).is_empty());
                let usual = match (constant, value.dtype()) {
                    (Array::Numbers(_), DType::I64) => self.traits().size_dtype,
                    (Array::Numbers(_), DType::F64) => DType::F32,
                    (_, dtype) => dtype,
                };
                let dtype = dtype.or(DType::from_name(type_name(position))).or(shared).unwrap_or(usual);
                let role = op.operand(position, given.len()).map_or("operand", |operand| &operand.name);
                tensors[position] = Some(self.graph.add_constant(&format!("{stem}/{role}"), fitted(&value, dtype)?));
            }
        }
        Ok(tensors)
    }

    /// A node has its op's results that are not optional, and at least as many as are named.
    fn results(&mut self, op: &Op, names: &[String], stem: &str) -> Result<Vec<TensorId>> {
        let is_open_ended = op.results.iter().any(|result| result.is_repeated);
        ensure_option!(is_open_ended || names.len() <= op.results.len(), "{} has no such number of results", op.name);
        let count = op.results.iter().filter(|result| !result.is_optional).count().max(names.len()).max(1);
        let mut results = Vec::new();
        for position in 0..count {
            let name = match names.get(position) {
                Some(name) => self.check_tensor_name(name, None).map(|()| name.clone())?,
                None => self.graph.new_name(stem),
            };
            results.push(self.graph.add_tensor(Tensor { name, ..Tensor::default() }));
        }
        Ok(results)
    }
}
