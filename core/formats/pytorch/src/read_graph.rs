//! Reads the nodes of one graph. Regions of autocast and of `no_grad` are inlined, and branches and loops get regions.

use std::collections::HashMap;

use serde_json::Value as Json;
use tensorlathe_format::source::{Attr, Graph, Node, Port, RegionBudget, Stored, ValueId};
use tensorlathe_ir::{Result, Tensor};

use crate::arguments::{AUTOCAST, IN_PLACE, IS_SIZE, NO_GRAD, NONE, OVERLOAD, number_dtype};
use crate::json::{items, list, malformed, text};
use crate::layout::{Layout, OPERAND_LAYOUT, RESULT_LAYOUT, needs_layouts};
use crate::read_arguments::Written;
use crate::read_types::{FreeSizes, STRIDED, expression_of, hint_of, is_sparse, number_type, symbol_in};
use crate::{origin, state};

/// What all the graphs of a program share.
pub struct Context<'a> {
    pub sizes: FreeSizes,
    /// The range of each of SymPy's symbols.
    pub ranges: &'a Json,
    pub regions: RegionBudget,
}

/// Which of Python's `with` blocks a graph lies in.
#[derive(Clone, Copy, Default)]
struct Modes {
    is_autocast: bool,
    is_no_grad: bool,
}

/// One of the file's graphs, and what its names stand for.
pub struct Scope<'a> {
    json: &'a Json,
    pub values: HashMap<&'a str, ValueId>,
    modes: Modes,
}

impl<'a> Scope<'a> {
    pub fn new(json: &'a Json) -> Self {
        Self { json, values: HashMap::new(), modes: Modes::default() }
    }

    fn value(&self, name: &str) -> Result<ValueId> {
        self.values.get(name).copied().ok_or_else(|| invalid!("\"{name}\" is used before anything gives it a value"))
    }
}

/// Makes one source graph.
pub struct GraphReader<'a> {
    context: &'a Context<'a>,
    pub graph: Graph,
    /// Each name that is taken, and how often it has been wished for since.
    names: HashMap<String, usize>,
}

impl<'a> GraphReader<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, graph: Graph::default(), names: HashMap::new() }
    }

    /// `wish`, with a number after it if that name is taken.
    pub fn new_name(&mut self, wish: &str) -> String {
        let mut name = wish.to_string();
        while let Some(repeats) = self.names.get_mut(&name) {
            *repeats += 1;
            name = format!("{name}_{repeats}");
        }
        self.names.insert(name.clone(), 0);
        name
    }

    /// Adds a value that is called `name`, for an input or a result. One that is `None` still takes up its position.
    pub fn define(&mut self, scope: &mut Scope<'a>, written: &Written<'a>, name: String) -> Result<ValueId> {
        let &Written::Named { name: name_in_file, number } = written else {
            return Ok(self.graph.add_value(name, Stored::default()));
        };
        let meta = &scope.json["tensor_values"][name_in_file];
        let stored = match number {
            Some(dtype) => number_type(dtype),
            None if meta.is_null() => Stored::default(),
            None => self.context.sizes.stored(meta)?,
        };
        let value = self.graph.add_value(name, stored);
        self.graph[value].encoding = is_sparse(meta).then_some("sparse");
        scope.values.insert(name_in_file, value);
        Ok(value)
    }

    /// The value that a graph gives or hands on. A Python number becomes a constant, and `None` becomes `false`.
    pub fn value_of(&mut self, scope: &Scope<'a>, written: &Written<'a>) -> Result<ValueId> {
        let number = match written {
            Written::Named { name, .. } => return scope.value(name),
            Written::Fixed(attr) => attr,
            Written::None => &Attr::Bool(false),
            Written::List(_) | Written::Graph(_) => return Err(malformed("a graph's result")),
        };
        let tensor = match (number, number_dtype(number)) {
            (Attr::Double(float), Some(dtype)) => Tensor::from_floats(dtype, &[], [*float].into_iter())?,
            (Attr::Int(_) | Attr::Bool(_), Some(dtype)) => {
                Tensor::from_ints(dtype, &[], Vec::from_iter(number.as_int()))?
            }
            _ => unsupported!("a graph gives {number}, which is neither a tensor nor a real number"),
        };
        let name = self.new_name("number");
        Ok(self.graph.add_constant(name, tensor.into()))
    }

    pub fn add_nodes(&mut self, scope: &mut Scope<'a>) -> Result<()> {
        for node in list(scope.json, "nodes")? {
            let target = text(node, "target")?;
            let added = match target {
                // One follows each cast, and says no more than the stored types do.
                "torch.ops.aten._assert_tensor_metadata.default" => Ok(()),
                "torch.ops.higher_order.wrap_with_set_grad_enabled" => {
                    let is_no_grad = node["inputs"][0]["arg"]["as_bool"] == false;
                    self.inline(scope, node, Modes { is_no_grad, ..scope.modes })
                }
                "torch.ops.higher_order.wrap_with_autocast" => {
                    let is_autocast = node["inputs"][2]["arg"]["as_bool"] == true;
                    self.inline(scope, node, Modes { is_autocast, ..scope.modes })
                }
                _ => self.add_node(scope, node, target),
            };
            added.map_err(|error| error.within(format!("node \"{}\"", node["name"].as_str().unwrap_or(target))))?;
        }
        Ok(())
    }

    /// Adds the nodes of a graph that `node` only calls, on the arguments that follow it.
    fn inline(&mut self, scope: &mut Scope<'a>, node: &'a Json, modes: Modes) -> Result<()> {
        let mut arguments = Vec::new();
        for argument in list(node, "inputs")? {
            Written::read(&argument["arg"])?.add_elements(&mut arguments);
        }
        let mut arguments = arguments.iter().skip_while(|argument| !matches!(argument, Written::Graph(_)));
        let Some(&Written::Graph(body)) = arguments.next() else { return Err(malformed("its graph")) };

        let mut inner = Scope { modes, ..Scope::new(body) };
        for (parameter, argument) in Written::flattened(list(body, "inputs")?)?.iter().zip(arguments) {
            if let Written::Named { name, .. } = parameter {
                inner.values.insert(name, self.value_of(scope, argument)?);
            }
        }
        self.add_nodes(&mut inner)?;
        let results = Written::flattened(list(body, "outputs")?)?;
        for (output, result) in Written::flattened(list(node, "outputs")?)?.iter().zip(&results) {
            if let Written::Named { name, .. } = output {
                scope.values.insert(name, self.value_of(&inner, result)?);
            }
        }
        Ok(())
    }

    fn add_node(&mut self, scope: &mut Scope<'a>, json: &'a Json, target: &str) -> Result<()> {
        let mut node = node_of_target(target);
        let results = Written::flattened(list(json, "outputs")?)?;
        let first_result = results.first().and_then(|result| match result {
            Written::Named { name, .. } => Some(*name),
            _ => None,
        });
        let short_name = json["name"].as_str().or(first_result.filter(|_| results.len() == 1)).unwrap_or(&node.op);
        node.name = self.new_name(&(origin::scope(&json["metadata"]) + short_name));
        node.remarks = origin::remarks(&json["metadata"]);

        self.add_arguments(scope, list(json, "inputs")?, &mut node)?;
        // A write in place leaves the tensor the gradient that it had.
        if scope.modes.is_no_grad && node.attr(IN_PLACE).is_none() {
            node.attrs.push((NO_GRAD.into(), true.into()));
        }
        if scope.modes.is_autocast {
            node.attrs.push((AUTOCAST.into(), true.into()));
        }
        if first_result.is_some_and(|name| self.is_size(scope, name)) {
            node.attrs.push((IS_SIZE.into(), true.into()));
        }
        if needs_layouts(&node.op) {
            let operand = json["inputs"][0]["arg"]["as_tensor"]["name"].as_str();
            for (attr, tensor) in [(OPERAND_LAYOUT, operand), (RESULT_LAYOUT, first_result)] {
                let layout = tensor.and_then(|name| example_layout(&scope.json["tensor_values"][name]));
                node.attrs.extend(layout.map(|layout| (attr.to_string(), layout.into())));
            }
        }
        // An op that gives nothing is written as giving one `None`.
        let results = if matches!(results[..], [Written::None]) { &[] } else { &results[..] };
        for (position, result) in results.iter().enumerate() {
            let name = if results.len() == 1 { node.name.clone() } else { format!("{}:{position}", node.name) };
            node.outputs.push(self.define(scope, result, name)?);
        }
        self.graph.add_node(node)
    }

    /// Whether the value `name` is an integer from data that the program knows not to be negative.
    fn is_size(&self, scope: &Scope, name: &str) -> bool {
        let symbol = expression_of(&scope.json["sym_int_values"][name]).and_then(symbol_in);
        symbol.and_then(|symbol| self.context.ranges[symbol]["min_val"].as_i64()).is_some_and(|least| least >= 0)
    }

    fn add_arguments(&mut self, scope: &Scope<'a>, arguments: &'a [Json], node: &mut Node) -> Result<()> {
        let mut unnamed = argument_names(&node.op).iter();
        for (position, argument) in arguments.iter().enumerate() {
            let name = text(argument, "name")?;
            match (name, Written::read(&argument["arg"])?) {
                (_, Written::Graph(region)) => node.regions.push(self.region(region, scope.modes)?),
                (_, Written::None) | ("device" | "pin_memory", _) | ("layout", Written::Fixed(Attr::Int(STRIDED))) => {}
                ("", written) => {
                    let name = unnamed.next().map_or_else(|| format!("argument_{position}"), ToString::to_string);
                    node.attrs.push((name, attr_of(scope, written, &mut node.inputs)?));
                }
                (_, written) => node.attrs.push((name.into(), attr_of(scope, written, &mut node.inputs)?)),
            }
        }
        Ok(())
    }

    /// A branch, or the condition or the body of a loop. It takes all that it uses as inputs.
    fn region(&self, json: &'a Json, modes: Modes) -> Result<Graph> {
        self.context.regions.read(|| {
            let mut reader = Self::new(self.context);
            let mut scope = Scope { modes, ..Scope::new(json) };
            for (position, parameter) in Written::flattened(list(json, "inputs")?)?.iter().enumerate() {
                let name = reader.new_name(&format!("input_{position}"));
                let value = reader.define(&mut scope, parameter, name.clone())?;
                reader.graph.inputs.push(Port { name, value });
            }
            reader.add_nodes(&mut scope)?;
            for (position, result) in Written::flattened(list(json, "outputs")?)?.iter().enumerate() {
                let value = reader.value_of(&scope, result)?;
                reader.graph.outputs.push(Port { name: format!("output_{position}"), value });
            }
            let inputs: Vec<ValueId> = reader.graph.inputs.iter().map(|port| port.value).collect();
            if !state::follow_writes(&mut reader.graph, &inputs)?.is_empty() {
                unsupported!("its branch or loop changes an operand in place, which is not supported");
            }
            Ok(reader.graph)
        })
    }
}

/// A node whose op is `add` for the target `torch.ops.aten.add_.Tensor`, and `operator.add` for `_operator.add`.
fn node_of_target(target: &str) -> Node {
    let Some(qualified) = target.strip_prefix("torch.ops.") else {
        return Node { op: target.trim_start_matches('_').into(), ..Node::default() };
    };
    if let Some(op) = qualified.strip_prefix("higher_order.") {
        return Node { op: op.into(), ..Node::default() };
    }
    let (name, overload) =
        qualified.rsplit_once('.').filter(|(name, _)| name.contains('.')).unwrap_or((qualified, "default"));
    let name = name.strip_prefix("aten.").unwrap_or(name);
    let functional = match name.strip_prefix("__i") {
        Some(operator) => Some(format!("__{operator}")),
        None => name.strip_suffix('_').filter(|stem| !stem.ends_with('_')).map(String::from),
    };
    let mut node = Node { op: name.into(), attrs: vec![(OVERLOAD.into(), overload.into())], ..Node::default() };
    if let Some(op) = functional {
        node.spelling = Some(std::mem::replace(&mut node.op, op));
        node.attrs.push((IN_PLACE.into(), true.into()));
    }
    node
}

/// The file gives the arguments of branches and loops no names. These are PyTorch's for those that are not graphs.
fn argument_names(op: &str) -> &'static [&'static str] {
    match op {
        "cond" => &["pred", "operands"],
        "while_loop" => &["carried_inputs", "additional_inputs"],
        "scan" => &["init", "xs", "additional_inputs"],
        "map_impl" => &["xs", "additional_inputs"],
        _ => &[],
    }
}

/// An argument as an attribute. The values in it are added to `inputs`.
fn attr_of(scope: &Scope, written: Written, inputs: &mut Vec<Option<ValueId>>) -> Result<Attr> {
    Ok(match written {
        Written::None => NONE.into(),
        Written::Named { name, number } => {
            inputs.push(Some(scope.value(name)?));
            Attr::Operand { position: inputs.len() - 1, is_number: number.is_some() }
        }
        Written::Fixed(attr) => attr,
        Written::List(list) => {
            Attr::List(list.into_iter().map(|element| attr_of(scope, element, inputs)).collect::<Result<_>>()?)
        }
        Written::Graph(_) => return Err(malformed("a list")),
    })
}

/// How a tensor lay in memory for the example inputs, unless that depends on data.
fn example_layout(meta: &Json) -> Option<Layout> {
    let hints = |key: &str| items(&meta[key]).iter().map(hint_of).collect::<Option<Vec<i64>>>();
    Some(Layout { sizes: hints("sizes")?, strides: hints("strides")?, offset: hint_of(&meta["storage_offset"])? })
}
