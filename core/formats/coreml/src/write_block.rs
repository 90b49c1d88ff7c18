//! Writes a raised graph as a block of a program.
//!
//! Here each value gets the element type that it is held in, with a cast wherever an op wants it in other floats. Each
//! parameter is bound to a `const` op, as coremltools binds it.

use std::collections::HashMap;

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::{Constant, DType, Result, Tensor, Type};
use tensorlathe_passes::Pipeline;

use crate::codes::STRING;
use crate::proto::{Block, NamedType, Operation, Parameter, Value};
use crate::raise_many::{REGIONS, regions_of};
use crate::target_limits::held_dtype;
use crate::target_precision::is_halved;
use crate::vocabulary::tensor_parameters;
use crate::write_names::Names;
use crate::write_value::{WeightFile, dtype_word, named_type, named_value, operation, parameter, text_value};
use crate::write_weights::{Encoded, grows_as_floats};

/// A smaller number, such as an epsilon, would be 0 in `float16`.
const SMALLEST_FLOAT16: f32 = 6e-8;

/// The parameters that later versions of iOS have added to an op, and then demand.
fn added_parameters(op: &str, ios: u32) -> Vec<(&'static str, Attr)> {
    let added = [
        (16, "gather gather_nd", "batch_dims", Attr::Int(0)),
        (16, "topk", "sort", Attr::Bool(true)),
        (16, "topk", "return_indices", Attr::Bool(true)),
        (17, "topk", "output_indices_dtype", "int32".into()),
        (17, "reduce_argmax reduce_argmin", "output_dtype", "int32".into()),
        (17, "gather gather_nd gather_along_axis scatter_nd", "validate_indices", Attr::Bool(false)),
    ];
    let applies = |since: u32, ops: &str| ios >= since && ops.split(' ').any(|listed| listed == op);
    added.into_iter().filter(|(since, ops, ..)| applies(*since, ops)).map(|(_, _, name, value)| (name, value)).collect()
}

/// What all blocks of a program share.
pub struct Shared<'a> {
    pub ios: u32,
    pub names: Names,
    pub weights: WeightFile,
    pub pipeline: &'a Pipeline,
}

pub struct BlockWriter<'a, 'b> {
    pub shared: &'a mut Shared<'b>,
    raised: &'a Raised,
    pub operations: Vec<Operation>,
    /// The name of each value that is no constant, and the element type that it has under that name.
    held: HashMap<ValueId, (String, DType)>,
    casts: HashMap<(String, DType), String>,
    constants: HashMap<(Constant, DType), String>,
    texts: HashMap<String, String>,
}

impl<'a, 'b> BlockWriter<'a, 'b> {
    /// `inputs` has a name for each of the graph's.
    pub fn new(shared: &'a mut Shared<'b>, raised: &'a Raised, inputs: &[String]) -> Self {
        let ports = raised.graph.inputs.iter().zip(inputs);
        let held = ports.map(|(port, name)| (port.value, (name.clone(), held_dtype(raised.types[port.value.0].dtype))));
        Self {
            shared,
            raised,
            operations: vec![],
            held: held.collect(),
            casts: HashMap::new(),
            constants: HashMap::new(),
            texts: HashMap::new(),
        }
    }

    pub fn write_nodes(&mut self) -> Result<()> {
        let nodes = &self.raised.graph.nodes;
        nodes.iter().try_for_each(|node| self.node(node).map_err(|error| error.at_node(&node.name)))
    }

    /// The type of a value at a port, where no float is halved.
    pub fn port_type(&self, value: ValueId) -> Type {
        self.typed(value, held_dtype(self.raised.types[value.0].dtype))
    }

    fn typed(&self, value: ValueId, dtype: DType) -> Type {
        Type::new(dtype, self.raised.types[value.0].dims.clone())
    }

    /// The name of a value at a port.
    pub fn port(&mut self, value: ValueId) -> Result<String> {
        self.operand(value, self.port_type(value).dtype)
    }

    /// The names of values that leave the block. Each is then the result of an op of the block's, and no two are one.
    pub fn results(&mut self, values: impl Iterator<Item = ValueId>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for value in values {
            let mut name = self.port(value)?;
            let gives_it =
                |op: &Operation| !op.op.starts_with("const") && op.outputs.iter().any(|output| output.name == name);
            if names.contains(&name) || !self.operations.iter().rev().any(gives_it) {
                name = self.append("identity", &name, vec![parameter("x", [name.clone()])], &self.port_type(value));
            }
            names.push(name);
        }
        Ok(names)
    }

    /// Appends an op with one result, and gives the name of that.
    fn append(&mut self, op: &str, stem: &str, parameters: Vec<Parameter>, ty: &Type) -> String {
        let name = self.shared.names.fresh(stem);
        self.operations.push(operation(op, &name, parameters, vec![named_type(&name, ty)]));
        name
    }

    fn append_const(&mut self, stem: &str, value: Value, ty: &Type) -> String {
        let name = self.shared.names.fresh(stem);
        let mut constant = operation("const", &name, vec![], vec![named_type(&name, ty)]);
        constant.attributes.push(named_value("val", value));
        self.operations.push(constant);
        name
    }

    fn text(&mut self, text: &str) -> String {
        if !self.texts.contains_key(text) {
            let name = self.append_const(text, text_value(text), &Type::new(STRING, vec![]));
            self.texts.insert(text.into(), name);
        }
        self.texts[text].clone()
    }

    fn constant(&mut self, stem: &str, constant: &Constant, dtype: DType) -> Result<String> {
        let key = (constant.clone(), dtype);
        if let Some(name) = self.constants.get(&key) {
            return Ok(name.clone());
        }
        let name = match self.decoded(stem, constant, dtype)? {
            Some(name) => name,
            None => {
                let converted = converted(constant, dtype)?;
                let value = self.shared.weights.value(&converted)?;
                self.append_const(stem, value, &converted.ty())
            }
        };
        self.constants.insert(key, name.clone());
        Ok(name)
    }

    /// Appends the op that decodes a weight, if there is one. Otherwise the user hears of what the weight grows by.
    fn decoded(&mut self, stem: &str, constant: &Constant, dtype: DType) -> Result<Option<String>> {
        let Shared { ios, names, weights, pipeline } = &mut *self.shared;
        let Some(form) = Encoded::of(constant)? else {
            if grows_as_floats(constant) {
                pipeline.warn(
                    "some weights are stored as floats, since only integers with scales and palettes of single numbers \
                     keep their encoding",
                );
            }
            return Ok(None);
        };
        let needed = form.lowest_ios();
        if *ios < needed {
            pipeline.warn(format!(
                "some weights take more bits than in the source, since their encoding needs iOS {needed}"
            ));
        }
        let name = names.fresh(stem);
        let decoding = form.decoding(&name, dtype, *ios, weights)?;
        Ok(decoding.map(|decoding| {
            self.operations.push(decoding);
            name
        }))
    }

    /// The name of a value in `dtype`.
    fn operand(&mut self, value: ValueId, dtype: DType) -> Result<String> {
        let stored = &self.raised.graph[value];
        if let Some(constant) = &stored.constant {
            return self.constant(&stored.name, constant, dtype);
        }
        let Some((name, held_in)) = self.held.get(&value).cloned() else { bail!("\"{}\" has no value", stored.name) };
        if held_in == dtype {
            return Ok(name);
        }
        let key = (name, dtype);
        if !self.casts.contains_key(&key) {
            let word = dtype_word(dtype);
            let parameters = vec![parameter("x", [key.0.clone()]), parameter("dtype", [self.text(word)])];
            let cast = self.append("cast", &format!("{}_{word}", key.0), parameters, &self.typed(value, dtype));
            self.casts.insert(key.clone(), cast);
        }
        Ok(self.casts[&key].clone())
    }

    /// The element type in which a node takes or gives a value.
    fn dtype_in(&self, node: &Node, value: ValueId) -> DType {
        match held_dtype(self.raised.types[value.0].dtype) {
            DType::F32 if is_halved(node) => DType::F16,
            dtype => dtype,
        }
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let inputs = Vec::from_iter(node.inputs.iter().flatten().copied());
        if node.op == "cast" {
            return self.cast(node, inputs[0], node.outputs[0]);
        }
        let mut operands = Vec::new();
        for &value in &inputs {
            let held_in = self.held.get(&value).map(|held| held.1).filter(|_| node.op == "shape");
            operands.push(self.operand(value, held_in.unwrap_or(self.dtype_in(node, value)))?);
        }
        let blocks = self.regions(node, &mut operands)?;
        let mut parameters = Vec::new();
        let mut operands = operands.into_iter();
        let names = tensor_parameters(&node.op).into_iter().enumerate();
        for (_, name) in names.filter(|&(position, _)| node.inputs.get(position) != Some(&None)) {
            let bound = Vec::from_iter(operands.by_ref().take(if name.ends_with('*') { usize::MAX } else { 1 }));
            parameters.extend((!bound.is_empty()).then(|| parameter(name.trim_end_matches('*'), bound)));
        }
        let floats =
            inputs.iter().chain(&node.outputs).map(|&value| self.dtype_in(node, value)).find(|dtype| dtype.is_float());
        let added = added_parameters(&node.op, self.shared.ios);
        let attrs = node.attrs.iter().map(|(name, attr)| (name.as_str(), attr));
        for (name, attr) in
            attrs.chain(added.iter().map(|(name, attr)| (*name, attr))).filter(|(name, _)| *name != REGIONS)
        {
            parameters.push(parameter(name, [self.attribute(name, attr, floats.unwrap_or(DType::F32))?]));
        }

        let mut outputs = Vec::new();
        for &value in &node.outputs {
            let name = self.shared.names.fresh(&self.raised.graph[value].name);
            let dtype = self.dtype_in(node, value);
            outputs.push(named_type(&name, &self.typed(value, dtype)));
            self.held.insert(value, (name, dtype));
        }
        let name = outputs[0].name.clone();
        self.operations.push(Operation { blocks, ..operation(&node.op, &name, parameters, outputs) });
        Ok(())
    }

    /// A cast that loses nothing between floats is left to the ops that need it, and one between integers is no op.
    fn cast(&mut self, node: &Node, x: ValueId, result: ValueId) -> Result<()> {
        let wanted = self.dtype_in(node, result);
        let held_in = self.held.get(&x).map_or(wanted, |held| held.1);
        let dtype = if held_in == DType::F16 && wanted == DType::F32 { held_in } else { wanted };
        let name = self.operand(x, dtype)?;
        self.held.insert(result, (name, dtype));
        Ok(())
    }

    /// The name of a constant for an attribute, whose floats are those that its op computes in.
    fn attribute(&mut self, name: &str, attr: &Attr, floats: DType) -> Result<String> {
        let items = attr.as_list().unwrap_or(std::slice::from_ref(attr));
        let shape = if attr.as_list().is_some() || name == "axes" { vec![items.len()] } else { vec![] };
        let tensor = match &items[0] {
            Attr::Text(text) => return Ok(self.text(text)),
            Attr::Tensor(constant) => return self.constant(name, constant, constant.dtype()),
            &Attr::Float(number) => {
                let would_vanish = floats == DType::F16 && number > 0.0 && number < SMALLEST_FLOAT16;
                Tensor::new(&[], vec![if would_vanish { SMALLEST_FLOAT16 } else { number }])?.cast(floats)?
            }
            first => {
                let dtype = if matches!(first, Attr::Bool(_)) { DType::Bool } else { DType::I32 };
                Tensor::from_ints(dtype, &shape, items.iter().filter_map(Attr::as_int).collect())?
            }
        };
        self.constant(name, &tensor.clone().into(), tensor.dtype())
    }

    /// The blocks of a branch or a loop. Those see what they use from outside by name, so it leaves the `operands`.
    fn regions(&mut self, node: &Node, operands: &mut Vec<String>) -> Result<Vec<Block>> {
        let regions = Vec::from_iter(regions_of(node).into_iter().map(|position| &self.raised.regions[position]));
        let [body] = regions[..] else {
            let captured = if regions.is_empty() { vec![] } else { operands.split_off(1) };
            return regions.into_iter().map(|branch| self.block(branch, vec![], &captured)).collect();
        };
        let captured = operands.split_off(node.outputs.len());
        // The body's inputs have the sizes that change from turn to turn as free ones.
        let mut types = vec![self.port_type(node.outputs[0])];
        for port in &body.graph.inputs[..node.outputs.len() - 1] {
            let ty = &body.types[port.value.0];
            types.push(Type::new(held_dtype(ty.dtype), ty.dims.clone()));
        }
        let [tested, carried] = ["tested", "carried"]
            .map(|stem| Vec::from_iter(types.iter().map(|ty| named_type(&self.shared.names.fresh(stem), ty))));
        let goes_on = self.shared.names.fresh("goes_on");
        let test = operation(
            "identity",
            &goes_on,
            vec![parameter("x", [tested[0].name.clone()])],
            vec![named_type(&goes_on, &types[0])],
        );
        let inputs = Vec::from_iter(carried[1..].iter().map(|named| named.name.clone()).chain(captured));
        Ok(vec![
            Block { inputs: tested, outputs: vec![goes_on], operations: vec![test] },
            self.block(body, carried, &inputs)?,
        ])
    }

    fn block(&mut self, region: &Raised, declared: Vec<NamedType>, inputs: &[String]) -> Result<Block> {
        let mut writer = BlockWriter::new(self.shared, region, inputs);
        writer.write_nodes()?;
        let outputs = writer.results(region.graph.outputs.iter().map(|port| port.value))?;
        Ok(Block { inputs: declared, outputs, operations: writer.operations })
    }
}

/// A constant in the type that holds it. An integer past `int32` stands for "no limit", and becomes the nearest.
fn converted(constant: &Constant, dtype: DType) -> Result<Constant> {
    if !matches!(constant.dtype(), DType::I64 | DType::U64 | DType::U32) {
        return constant.cast(dtype);
    }
    let (lowest, highest) = DType::I32.range();
    let numbers = constant.tensor()?.to_floats().into_iter().map(|number| number.clamp(lowest, highest));
    Ok(Tensor::from_floats(dtype, constant.shape(), numbers)?.into())
}
