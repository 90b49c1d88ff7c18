//! A model as its file describes it, in the file's own ops. Readers give this form, the viewer shows it, and
//! writers take it. Unlike the graph of primitives it may have unknown ops, unknown ranks, control edges and cycles.

mod attr;

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::{Constant, DType, Dim, Quantization, Result, Type, limits};

pub use attr::{Attr, Attrs};

/// Names a format. Its crate declares it, and only compares it with its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FormatId(pub &'static str);

/// The version that says what a source's ops mean, in a format whose ops change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpVersion {
    Unversioned,
    /// The number of a set of ops.
    Opset(i64),
    /// The release of the library that saved the model.
    Release(Release),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: i64,
    pub minor: i64,
}

/// One entry of a model.
pub struct Source {
    pub format: FormatId,
    pub graph: Graph,
    pub version: OpVersion,
    /// The keys of all signatures, with the one that `graph` is for first.
    pub signatures: Vec<String>,
    pub metadata: Vec<(String, String)>,
    /// What the file holds beside its graph, in a type that only its format's crate knows.
    pub extras: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether all the results of an op that the file does not define may read as its first.
    pub may_merge_results: bool,
    pub defaults: Vec<DefaultInput>,
    pub variables: Vec<Variable>,
    /// What the reader assumed or left out, each as a clause such as "its training graph is left out".
    pub warnings: Vec<String>,
    /// In bytes: that of its files, or of its weights if they lie in others.
    pub size: u64,
    /// The bytes of the model's file and of the side files that it names, however the weights are packed in them.
    pub file_bytes: u64,
}

/// An input that need not be given, since the file has a value for it. It is not among the graph's inputs.
pub struct DefaultInput {
    pub port: Port,
    /// The type of what may be given, which can have free sizes that the default fixes.
    pub declared: Stored,
}

/// A variable, which any number of handles may name.
#[derive(Clone, Debug, Default)]
pub struct Variable {
    pub name: String,
    pub initial: Option<Constant>,
    /// What the file says of the type of its contents.
    pub stored: Stored,
    /// Whether ops take it as if it were a tensor, as in TensorFlow 1.
    pub is_reference: bool,
}

impl Source {
    pub fn new(format: FormatId, graph: Graph) -> Self {
        Self {
            format,
            graph,
            version: OpVersion::Unversioned,
            signatures: vec![],
            metadata: vec![],
            extras: None,
            may_merge_results: false,
            defaults: vec![],
            variables: vec![],
            warnings: vec![],
            size: 0,
            file_bytes: 0,
        }
    }

    /// The extras, if the format that has this type read the source.
    pub fn extras<T: Any>(&self) -> Option<&T> {
        self.extras.as_ref()?.downcast_ref()
    }
}

/// The attribute with which TensorFlow gives a node another gradient than its op's.
pub const CUSTOM_GRADIENT: &str = "_gradient_op_type";

/// Bounds the regions that a reader makes. A function can be the region of many nodes, and even its own.
#[derive(Default)]
pub struct RegionBudget {
    depth: Cell<usize>,
    nodes: Cell<usize>,
}

impl RegionBudget {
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
    wanted.map_or(Ok(()), |key| Err(bad_option!("there is no signature \"{key}\": {format} files have none")))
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

/// One size in a shape that a file or a user gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Fixed(u64),
    /// A free dimension's name, or an expression in such names.
    Named(String),
    Unknown,
}

impl Size {
    /// A size where negative numbers mean "unknown".
    #[doc(hidden)]
    pub fn of_number(size: i64) -> Self {
        u64::try_from(size).map_or(Self::Unknown, Self::Fixed)
    }

    #[doc(hidden)]
    pub fn of_dim(dim: &Dim) -> Self {
        match dim.known() {
            Some(size) => Self::of_number(size),
            None if dim.symbols().iter().all(|symbol| symbol.is_input()) => Self::Named(dim.to_string()),
            None => Self::Unknown,
        }
    }

    /// Reads a shape such as `1,224,224,3` or `[batch, ?, 3]`.
    pub fn parse_shape(text: &str) -> Result<Vec<Size>> {
        let text = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']).trim().trim_end_matches(',');
        let size = |word: &str| match word.trim() {
            "?" | "-1" | "None" => Ok(Self::Unknown),
            name if name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') =>
            {
                Ok(Self::Named(name.to_string()))
            }
            number => {
                number.parse().map(Self::Fixed).map_err(|_| bad_option!("\"{number}\" is neither a size nor a name"))
            }
        };
        if text.is_empty() { Ok(vec![]) } else { text.split(',').map(size).collect() }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// What a file says of a value's type. It may be missing or wrong.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Size>>,
}

impl Stored {
    /// Whether this is a variable's handle or a list: a scalar that stands for other tensors.
    pub fn is_handle(&self) -> bool {
        matches!(self.dtype, Some(DType::RESOURCE | DType::VARIANT))
    }
}

impl From<&Type> for Stored {
    fn from(ty: &Type) -> Self {
        Self { dtype: Some(ty.dtype), shape: Some(ty.dims.iter().map(Size::of_dim).collect()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub name: String,
    pub stored: Stored,
    /// The elements, for a weight or a constant node's result.
    pub constant: Option<Constant>,
    /// Why the elements cannot be taken at face value, where the file does not say what they stand for.
    pub encoding: Option<&'static str>,
    pub quantization: Option<Box<StoredQuantization>>,
    /// The value's real type, where it is lowered to what it stands for.
    pub shown_as: Option<Type>,
}

/// An integer `q` stands for `scale * (q - zero_point)`. With several of each, they run along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredQuantization {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub axis: i32,
}

impl From<&Quantization> for StoredQuantization {
    fn from(quantization: &Quantization) -> Self {
        Self {
            scales: quantization.scales.clone(),
            zero_points: quantization.zeros.clone(),
            axis: quantization.axis as i32,
        }
    }
}

impl StoredQuantization {
    /// Checks the numbers against a tensor's type.
    pub fn quantization(&self, dtype: DType, shape: &[Size]) -> Result<Quantization> {
        let count = self.scales.len();
        let axis = if self.scales.len() == 1 { 0 } else { self.axis as usize };
        let fits = count == 1 || shape.get(axis) == Some(&Size::Fixed(count as u64));
        ensure!(fits, "its {count} scales run along axis {}, which is not that long", self.axis);
        let zeros = match self.zero_points[..] {
            [] | [_] => vec![self.zero_points.first().copied().unwrap_or(0); count],
            _ => self.zero_points.clone(),
        };
        let (low, high) = dtype.range();
        ensure!(zeros.len() == count, "it has {count} scales and {} zero points", zeros.len());
        ensure!(zeros.iter().all(|&zero| (low..=high).contains(&(zero as f64))), "a zero point is no {dtype}");
        ensure!(self.scales.iter().all(|own| own.is_finite() && *own >= 0.0), "a scale is negative or not finite");
        Ok(Quantization { dtype, scales: self.scales.clone(), zeros, axis })
    }
}

impl std::fmt::Display for StoredQuantization {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        fn span<T: Copy + PartialOrd + Default + std::fmt::Debug>(values: &[T]) -> String {
            let extreme =
                |is_past: fn(&T, &T) -> bool| values.iter().copied().reduce(|a, b| if is_past(&b, &a) { b } else { a });
            let [least, most] = [extreme(T::lt), extreme(T::gt)].map(Option::unwrap_or_default);
            if least == most { format!("{least:?}") } else { format!("{least:?} to {most:?}") }
        }
        write!(f, "scale {}, zero point {}", span(&self.scales), span(&self.zero_points))?;
        if self.scales.len() > 1 {
            write!(f, ", for each of {} slices along axis {}", self.scales.len(), self.axis)
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub op: String,
    /// The op's name in the file, where that is not `op`.
    pub spelling: Option<String>,
    pub attrs: Attrs,
    /// `None` is an optional input that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<ValueId>,
    /// Positions of nodes that must run first.
    pub after: Vec<usize>,
    /// The branches of a branch; or the condition and the body of a loop. Their ports go by position.
    pub regions: Vec<Graph>,
    pub role: Role,
}

impl Node {
    pub fn shown_op(&self) -> &str {
        self.spelling.as_ref().unwrap_or(&self.op)
    }
}

/// A reader may add a node that is lowered in place of some of the file's, which are still the ones shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Both,
    Shown,
    Lowered,
    /// An added node that is itself part of another's region.
    Neither,
}

impl Role {
    pub fn is_shown(self) -> bool {
        matches!(self, Self::Both | Self::Shown)
    }

    pub fn is_lowered(self) -> bool {
        matches!(self, Self::Both | Self::Lowered)
    }
}

#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub value: ValueId,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Positions of nodes that run for their effect, whatever the outputs need.
    pub effects: Vec<usize>,
}

impl std::ops::Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl std::ops::IndexMut<ValueId> for Graph {
    fn index_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.0]
    }
}

impl Graph {
    pub fn add_value(&mut self, name: impl Into<String>, stored: Stored) -> ValueId {
        self.values.push(Value { name: name.into(), stored, ..Value::default() });
        ValueId(self.values.len() - 1)
    }

    pub fn add_constant(&mut self, name: impl Into<String>, constant: Constant) -> ValueId {
        let id = self.add_value(name, Stored::from(&constant.ty()));
        self[id].constant = Some(constant);
        id
    }

    pub fn add_node(&mut self, node: Node) -> Result<()> {
        ensure_limit!(self.nodes.len() < limits::NODES, "the graph is past the limit of {} nodes", limits::NODES);
        let results = node.outputs.len();
        ensure_limit!(
            results <= limits::RESULTS,
            "node \"{}\" is past the limit of {} results",
            node.name,
            limits::RESULTS
        );
        self.nodes.push(node);
        Ok(())
    }

    /// The nodes, and those of their regions.
    pub fn all_nodes(&self) -> Box<dyn Iterator<Item = &Node> + '_> {
        Box::new(
            self.nodes.iter().flat_map(|node| [node].into_iter().chain(node.regions.iter().flat_map(Self::all_nodes))),
        )
    }

    /// For each value, the position of the node that gives it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (position, node) in self.nodes.iter().enumerate() {
            node.outputs.iter().for_each(|value| producers[value.0] = Some(position));
        }
        producers
    }

    /// Node positions with producers before consumers, and otherwise as in the file. A loop's cycle is broken
    /// at its back edge, and any other anywhere.
    pub fn order(&self) -> Vec<usize> {
        let mut producers = self.producers();
        producers
            .iter_mut()
            .for_each(|producer| *producer = producer.filter(|&at| !self.nodes[at].op.ends_with("NextIteration")));
        let mut order = Vec::new();
        let mut entered = vec![false; self.nodes.len()];
        let mut stack: Vec<(usize, bool)> = (0..self.nodes.len()).rev().map(|node| (node, false)).collect();
        while let Some((node, is_ready)) = stack.pop() {
            if is_ready {
                order.push(node);
            } else if !std::mem::replace(&mut entered[node], true) {
                stack.push((node, true));
                let needed = self.nodes[node].inputs.iter().flatten().filter_map(|value| producers[value.0]);
                stack.extend(needed.chain(self.nodes[node].after.iter().copied()).rev().map(|node| (node, false)));
            }
        }
        order
    }

    /// Which nodes and which values `outputs` and the effects depend on, short of the values in `cuts`.
    /// Nodes for which `is_dropped` holds need nothing.
    pub fn needed(&self, outputs: &[Port], cuts: &[Port], is_dropped: fn(&Node) -> bool) -> (Vec<bool>, Vec<bool>) {
        let mut producers = self.producers();
        cuts.iter().for_each(|cut| producers[cut.value.0] = None);
        let mut nodes = vec![false; self.nodes.len()];
        let mut values = vec![false; self.values.len()];
        outputs.iter().for_each(|port| values[port.value.0] = true);
        let mut stack = self.effects.clone();
        stack.extend(outputs.iter().filter_map(|port| producers[port.value.0]));
        while let Some(position) = stack.pop() {
            let node = &self.nodes[position];
            if !is_dropped(node) && !std::mem::replace(&mut nodes[position], true) {
                for value in node.inputs.iter().flatten() {
                    values[value.0] = true;
                    stack.extend(producers[value.0]);
                }
                stack.extend(&node.after);
            }
        }
        (nodes, values)
    }

    /// Finds ports by the name of an input, an output, a value or a node.
    pub fn find(&self, names: &[String]) -> Result<Vec<Port>> {
        let nodes = self.nodes.iter().filter_map(|node| Some((node.name.as_str(), *node.outputs.first()?)));
        let values = self.values.iter().enumerate().map(|(at, value)| (value.name.as_str(), ValueId(at)));
        let ports = self.inputs.iter().chain(&self.outputs).map(|port| (port.name.as_str(), port.value));
        let known: HashMap<&str, ValueId> = nodes.chain(values).chain(ports).collect();
        let find = |name: &String| {
            let found = [name, name.trim_end_matches(":0")].into_iter().find_map(|name| known.get_key_value(name));
            let (name, &value) = found.ok_or_else(|| bad_option!("the model has no tensor named \"{name}\""))?;
            Ok(Port { name: name.to_string(), value })
        };
        names.iter().map(find).collect()
    }
}
