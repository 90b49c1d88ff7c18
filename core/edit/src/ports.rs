//! The edits of inputs, outputs and weights.

use std::collections::BTreeMap;

use tensorlathe_core::{DType, Result, Size};
use tensorlathe_format::source::{Attr, Stored};
use tensorlathe_ir::{self as ir, Dim, limits, list};
use tensorlathe_tree::{Data, Port, PortKind, Tensor, TensorId};

use crate::arrays::fitted;
use crate::draft::Draft;
use crate::names::port_named;

impl Draft {
    pub fn add_output(&mut self, name: &str) -> Result<()> {
        let tensor = self.tensor(name)?;
        let present = self.graph.outputs.iter().position(|port| port.tensor == tensor);
        if let Some(position) = present {
            let port = self.graph.outputs.remove(position);
            ensure_option!(port.kind == PortKind::Implied, "\"{name}\" is an output already");
        }
        self.learn_type(tensor);
        // The outputs that the format implies come last.
        let position = self.graph.outputs.iter().take_while(|port| port.kind != PortKind::Implied).count();
        self.graph.outputs.insert(position, self.graph.new_port(tensor));
        Ok(())
    }

    pub fn remove_output(&mut self, name: &str) -> Result<()> {
        let before = self.graph.clone();
        let graph = &mut self.graph;
        let removed = graph.outputs.remove(port_named(&before, &before.outputs, "output", name)?);
        ensure_option!(!graph.outputs.is_empty(), "it is the only output; add another first");
        let siblings = before.producer(removed.tensor).map_or(&[][..], |node| &before[node].outputs);
        for port in graph.outputs.iter_mut().filter(|port| siblings.contains(&port.tensor)) {
            port.kind = PortKind::Chosen;
        }
        graph.drop_newly_unused(&before);
        Ok(())
    }

    pub fn reorder_outputs(&mut self, names: &[String]) -> Result<()> {
        let mut remaining = self.graph.outputs.clone();
        let mut ordered = Vec::new();
        for (position, name) in names.iter().enumerate() {
            port_named(&self.graph, &self.graph.outputs, "output", name)?;
            let found = port_named(&self.graph, &remaining, "output", name);
            let mut port = remaining.remove(found.map_err(|_| bad_option!("\"{name}\" is named twice"))?);
            if port.tensor != self.graph.outputs[position].tensor || port.kind == PortKind::Implied {
                port.kind = PortKind::Chosen;
            }
            ordered.push(port);
        }
        let missing: Vec<&str> = remaining.iter().map(|port| self.graph.port_name(port)).collect();
        ensure_option!(missing.is_empty(), "the order leaves out [{}]", missing.join(", "));
        self.graph.outputs = ordered;
        Ok(())
    }

    /// The tensors of some names, each of which must be another.
    fn distinct_tensors(&self, names: &[String]) -> Result<Vec<TensorId>> {
        let mut tensors = Vec::new();
        for name in names {
            let tensor = self.tensor(name)?;
            ensure_option!(!tensors.contains(&tensor), "\"{name}\" is named twice");
            tensors.push(tensor);
        }
        Ok(tensors)
    }

    /// The port that a tensor has among `ports`, or else a new one.
    fn port_among(&self, ports: &[Port], tensor: TensorId) -> Port {
        let present = ports.iter().find(|port| port.tensor == tensor).cloned();
        Port { kind: PortKind::Chosen, ..present.unwrap_or_else(|| self.graph.new_port(tensor)) }
    }

    pub fn cut(&mut self, inputs: &[String], outputs: &[String]) -> Result<()> {
        ensure_option!(!inputs.is_empty() || !outputs.is_empty(), "a cut needs inputs or outputs");
        let starts = self.distinct_tensors(inputs)?;
        let ends = self.distinct_tensors(outputs)?;
        if ends.is_empty() {
            self.graph.outputs.retain(|port| port.kind != PortKind::Implied);
        } else {
            ends.iter().for_each(|&end| self.learn_type(end));
            self.graph.outputs = ends.iter().map(|&end| self.port_among(&self.graph.outputs, end)).collect();
        }
        let old_inputs = self.graph.inputs.clone();
        for &start in &starts {
            if !self.graph.is_input(start) {
                self.detach(start)?;
            }
        }
        self.graph.inputs = starts.iter().map(|&start| self.port_among(&old_inputs, start)).collect();
        self.graph.drop_all_unused();
        let is_kept = |port: &Port| !self.graph[port.tensor].is_removed && !starts.contains(&port.tensor);
        let kept_inputs: Vec<Port> = old_inputs.into_iter().filter(is_kept).collect();
        self.graph.inputs.extend(kept_inputs);
        Ok(())
    }

    /// Parts a tensor from its data, or from the node that gives it, which gets a stand-in.
    fn detach(&mut self, tensor: TensorId) -> Result<()> {
        self.check_plain(tensor)?;
        self.learn_type(tensor);
        let graph = &mut self.graph;
        if let Some(producer) = graph.producer(tensor) {
            let name = graph.new_name(&format!("{}_unused", graph[tensor].name));
            let stand_in = graph.add_tensor(Tensor { name, is_nameless: false, ..graph[tensor].clone() });
            graph[producer]
                .outputs
                .iter_mut()
                .filter(|output| **output == tensor)
                .for_each(|output| *output = stand_in);
        }
        graph[tensor].data = Data::None;
        Ok(())
    }

    fn check_plain(&self, tensor: TensorId) -> Result<()> {
        let Tensor { name, packing, .. } = &self.graph[tensor];
        packing.map_or(Ok(()), |packing| Err(bad_option!("\"{name}\" is {packing}, and cannot be replaced")))
    }

    pub fn make_input(&mut self, name: &str) -> Result<()> {
        let tensor = self.tensor(name)?;
        ensure_option!(!self.graph.is_input(tensor), "\"{name}\" is an input already");
        let before = self.graph.clone();
        self.detach(tensor)?;
        self.graph.inputs.push(self.graph.new_port(tensor));
        self.graph.drop_newly_unused(&before);
        Ok(())
    }

    pub fn make_constant(&mut self, name: &str, value: &ir::Tensor) -> Result<()> {
        let tensor = self.input(name)?;
        self.learn_type(tensor);
        let mut value = value.clone();
        if let Some(declared) = &self.graph[tensor].stored.shape {
            let fixed = |size: &Size| if let Size::Fixed(size) = size { usize::try_from(*size).ok() } else { None };
            if let ([], Some(shape)) = (value.shape(), declared.iter().map(fixed).collect::<Option<Vec<_>>>()) {
                value = ir::Constant::splat(value, &shape)?.tensor()?;
            }
            let agrees = |(size, &length): (&Size, &usize)| fixed(size).is_none_or(|size| size == length);
            let fits = declared.len() == value.shape().len() && declared.iter().zip(value.shape()).all(agrees);
            ensure_option!(fits, "\"{name}\" has the shape {}, and the value {}", list(declared), list(value.shape()));
        }
        self.graph.inputs.retain(|port| port.tensor != tensor);
        // A format may have a node that stands for the input.
        if let Some(placeholder) = self.graph.producer(tensor) {
            self.take_out(placeholder);
        }
        self.set_elements(tensor, &value)
    }

    pub fn replace_weight(&mut self, name: &str, value: &ir::Tensor) -> Result<()> {
        let tensor = self.tensor(name)?;
        ensure_option!(self.graph[tensor].is_constant(), "\"{name}\" is not a weight or a constant");
        self.learn_type(tensor);
        self.set_elements(tensor, value)
    }

    /// The tensor keeps its element type, and takes the value's shape.
    pub fn set_elements(&mut self, id: TensorId, value: &ir::Tensor) -> Result<()> {
        self.check_plain(id)?;
        let tensor = &mut self.graph[id];
        let dtype = tensor.stored.dtype.unwrap_or(value.dtype());
        let is_unrounded = tensor.quantization.is_some() && value.dtype().is_float();
        ensure_option!(!is_unrounded, "\"{}\" is quantized, so give its integers, as {dtype}", tensor.name);
        let value = fitted(value, dtype)?;
        let stored = Stored::from(&value.ty());
        tensor.is_retyped |= stored != tensor.stored;
        tensor.stored = stored;
        tensor.data = Data::New(value);
        Ok(())
    }

    pub fn set_shapes(&mut self, shapes: &BTreeMap<String, Vec<Size>>) -> Result<()> {
        shapes.iter().try_for_each(|(name, shape)| self.set_shape(self.input(name)?, shape.clone()))
    }

    fn set_shape(&mut self, input: TensorId, shape: Vec<Size>) -> Result<()> {
        ensure_limit!(shape.len() <= limits::RANK, "a shape is past the limit of {} axes", limits::RANK);
        let is_too_long = |size: &Size| matches!(size, Size::Fixed(size) if *size > limits::AXIS as u64);
        ensure_limit!(!shape.iter().any(is_too_long), "a size is past the limit of {}", limits::AXIS);
        self.learn_type(input);
        let tensor = &mut self.graph[input];
        ensure_option!(!tensor.stored.is_handle(), "\"{}\" is not a tensor", tensor.name);
        tensor.stored.shape = Some(shape);
        tensor.is_retyped = true;
        Ok(())
    }

    /// Gives `size` to the axes of the inputs for which `is_meant` holds, and tells whether there were any.
    fn set_sizes(&mut self, size: &Size, is_meant: &dyn Fn(usize, &Size, Option<&Dim>) -> bool) -> Result<bool> {
        let mut has_any = false;
        for port in self.graph.inputs.clone() {
            self.learn_type(port.tensor);
            let mut shape = self.graph[port.tensor].stored.shape.clone().unwrap_or_default();
            let dims = self.inference.of(port.tensor).dims.clone().unwrap_or_default();
            let axes: Vec<usize> =
                (0..shape.len()).filter(|&axis| is_meant(axis, &shape[axis], dims.get(axis))).collect();
            if !axes.is_empty() {
                axes.into_iter().for_each(|axis| shape[axis] = size.clone());
                self.set_shape(port.tensor, shape)?;
                has_any = true;
            }
        }
        Ok(has_any)
    }

    /// The batch is the first axis of the first input that has any, and of the others whose first axis is like it.
    pub fn set_batch(&mut self, size: &Size) -> Result<()> {
        let first_size = |port: &Port| Some(self.inference.of(port.tensor).dims.as_ref()?.first()?.known());
        let Some(old_size) = self.graph.inputs.iter().find_map(first_size) else {
            return Err(bad_option!("no input has a first axis; set an input's whole shape"));
        };
        let is_unlike = |port: &&Port| first_size(port).is_some_and(|first| first != old_size);
        let others: Vec<&str> =
            self.graph.inputs.iter().filter(is_unlike).map(|port| self.graph.port_name(port)).collect();
        if !others.is_empty() {
            self.warn(format!(
                "the first axis of [{}] is unlike the first input's, and stays as it is",
                others.join(", ")
            ));
        }
        self.set_sizes(size, &|axis, _, dim| axis == 0 && dim.is_some_and(|dim| dim.known() == old_size)).map(drop)
    }

    /// The name is the file's, or the one that is shown. `batch` also stands for each first axis that has no name.
    pub fn set_size(&mut self, name: &str, size: &Size) -> Result<()> {
        let is_meant = |axis: usize, stored: &Size, dim: Option<&Dim>| {
            matches!(stored, Size::Named(label) if label == name)
                || dim.and_then(Dim::symbol).is_some_and(|symbol| symbol.name() == name)
                || (name == "batch" && axis == 0 && *stored == Size::Unknown)
        };
        ensure_option!(self.set_sizes(size, &is_meant)?, "no input has a size named \"{name}\"");
        Ok(())
    }

    pub fn set_type(&mut self, name: &str, dtype: DType, casts: bool) -> Result<()> {
        let input = self.input(name)?;
        self.learn_type(input);
        let old = self.graph[input].clone();
        ensure_option!(old.quantization.is_none(), "\"{name}\" is quantized, and its scale belongs to its type");
        if casts && old.stored.dtype != Some(dtype) {
            let old_dtype = old.stored.dtype.filter(|dtype| dtype.is_numeric());
            let old_dtype = old_dtype.ok_or_else(|| bad_option!("\"{name}\" has no numeric type to cast back to"))?;
            let helpers = &self.traits().helpers;
            let users = self.graph.order.clone();
            let (cast, result) = self.add_helper(helpers.cast, &[input], &format!("{}/cast", old.name));
            self.graph[cast].change(helpers.cast_target, Some(Attr::DType(old_dtype)));
            self.graph[result].stored = old.stored;
            self.hand_over(input, result, &users)?;
        }
        self.graph[input].stored.dtype = Some(dtype);
        self.graph[input].is_retyped = true;
        Ok(())
    }
}
