//! Inlines function calls, which turns a graph and its library into one list of nodes.
//!
//! As in TensorFlow's own inliner, a function's nodes take the call's name as a prefix, and the call itself becomes
//! an `IdentityN` of the function's results.

use std::collections::HashMap;
use std::sync::LazyLock;

use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Result, limits};
use tensorlathe_tensorflow_ops::attrs::{attr_of, dtype_of};
use tensorlathe_tensorflow_ops::proto;
use tensorlathe_tensorflow_ops::proto::attr_value::Value;
use tensorlathe_tensorflow_ops::variables::writes_variable;

/// A node's name, and one of its outputs.
pub type Output = (String, usize);

pub struct Flat<'a> {
    pub name: String,
    pub op: &'a str,
    pub node: &'a proto::Node,
    pub inputs: Vec<Output>,
    pub after: Vec<String>,
    pub is_inlined: bool,
}

impl<'a> Flat<'a> {
    /// What a call calls, or a gradient differentiates.
    pub fn function(&self) -> Option<&'a proto::FunctionName> {
        if let Value::Func(function) = self.node.attr.get("f")?.value.as_ref()? { Some(function) } else { None }
    }

    /// The element type that an attribute names.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        attr(self.node, name)?.as_dtype()
    }
}

/// Output names of ops that have several, for files that carry no op definitions.
const OUTPUT_NAMES: &[(&str, &[&str])] = &[
    ("FusedBatchNorm", &["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"]),
    ("TopK", &["values", "indices"]),
    ("Unique", &["y", "idx", "count"]),
    ("Switch", &["output_false", "output_true"]),
    ("Merge", &["output", "value_index"]),
    ("MaxPoolWithArgmax", &["output", "argmax"]),
    ("NonMaxSuppressionV4", &["selected_indices", "valid_outputs"]),
    ("NonMaxSuppressionV5", &["selected_indices", "selected_scores", "valid_outputs"]),
    ("CombinedNonMaxSuppression", &["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"]),
    ("SoftmaxCrossEntropy", &["loss", "backprop"]),
    ("SparseSoftmaxCrossEntropy", &["loss", "backprop"]),
    ("LSTMBlockCell", &["i", "cs", "f", "o", "ci", "co", "h"]),
    ("TensorListPopBack", &["output_handle", "tensor"]),
    ("TensorListConcat", &["tensor", "lengths"]),
    ("TensorArrayV", &["handle", "flow"]),
    ("TensorArrayConcat", &["value", "lengths"]),
    ("BroadcastGradientArgs", &["r0", "r1"]),
    ("CTCGreedyDecoder", &["decoded_indices", "decoded_values", "decoded_shape", "log_probability"]),
    ("DecodeWav", &["audio", "sample_rate"]),
    ("DenseToDenseSetOperation", &["result_indices", "result_values", "result_shape"]),
    ("RaggedRange", &["rt_nested_splits", "rt_dense_values"]),
    ("RaggedTensorToSparse", &["sparse_indices", "sparse_values", "sparse_dense_shape"]),
    ("RefSwitch", &["output_false", "output_true"]),
    ("RefMerge", &["output", "value_index"]),
    ("SparseFillEmptyRows", &["output_indices", "output_values", "empty_row_indicator", "reverse_index_map"]),
    ("SparseReshape", &["output_indices", "output_shape"]),
    ("SparseAdd", &["sum_indices", "sum_values", "sum_shape"]),
    ("SparseConcat", SPARSE_OUTPUTS),
    ("SparseReduce", SPARSE_OUTPUTS),
    ("SparseReorder", SPARSE_OUTPUTS),
    ("SparseSlice", SPARSE_OUTPUTS),
    ("SparseSparse", SPARSE_OUTPUTS),
    ("SparseSplit", SPARSE_OUTPUTS),
    ("QuantizeV2", &["output", "output_min", "output_max"]),
    ("StringNGrams", &["ngrams", "ngrams_splits"]),
    ("StringSplit", &["indices", "values", "shape"]),
];

const SPARSE_OUTPUTS: &[&str] = &["output_indices", "output_values", "output_shape"];

const LIST_MAKERS: &str = "EmptyTensorList TensorListReserve TensorListFromTensor TensorListSetItem TensorListPushBack \
    TensorListResize TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList TensorListSplit";

pub struct Library<'a> {
    functions: HashMap<&'a str, (&'a proto::Op, &'a proto::Function)>,
    ops: HashMap<&'a str, &'a proto::Op>,
    gradients: &'a [proto::Gradient],
}

pub fn parse_output(text: &str) -> Output {
    let numbered = text.rsplit_once(':').and_then(|(name, index)| Some((name.to_string(), index.parse().ok()?)));
    numbered.unwrap_or((text.to_string(), 0))
}

impl<'a> Library<'a> {
    pub fn new(graph: &'a proto::Graph, ops: &'a [proto::Op]) -> Self {
        let functions = graph.library.iter().flat_map(|library| &library.function);
        let functions =
            functions.filter_map(|function| function.signature.as_ref().map(|op| (op.name.as_str(), (op, function))));
        let gradients = graph.library.as_ref().map_or(&[][..], |library| &library.gradient);
        Self { functions: functions.collect(), ops: ops.iter().map(|op| (op.name.as_str(), op)).collect(), gradients }
    }

    pub fn has(&self, function: &str) -> bool {
        self.functions.contains_key(function)
    }

    pub fn flatten(&self, graph: &'a proto::Graph) -> Result<Vec<Flat<'a>>> {
        let mut flat = Vec::new();
        self.add_nodes(&graph.node, "", &|text| Ok(parse_output(text)), &[], 0, &mut flat)?;
        Ok(flat)
    }

    /// A function's nodes, after a placeholder for each argument and before an `IdentityN` of its results.
    pub fn flatten_function(&self, name: &str) -> Result<Vec<Flat<'a>>> {
        let Some(&(signature, function)) = self.functions.get(name) else { bail!("the function {name} is missing") };
        let mut flat: Vec<Flat> = signature.input_arg.iter().map(|arg| placeholder(&arg.name)).collect();
        let mut call = Flat { inputs: flat.iter().map(|arg| (arg.name.clone(), 0)).collect(), ..placeholder(name) };
        self.inline(&mut call, signature, function, 0, &mut flat)?;
        flat.push(call);
        Ok(flat)
    }

    fn add_nodes(
        &self,
        nodes: &'a [proto::Node],
        prefix: &str,
        resolve: &dyn Fn(&str) -> Result<Output>,
        arguments: &[proto::Arg],
        depth: usize,
        flat: &mut Vec<Flat<'a>>,
    ) -> Result<()> {
        for node in nodes {
            ensure_limit!(
                flat.len() < limits::NODES,
                "with its calls inlined, the graph is past the limit of {} nodes",
                limits::NODES
            );
            let name = format!("{prefix}{}", node.name);
            let data = node.input.iter().filter(|input| !input.starts_with('^')).map(|input| resolve(input));
            let inputs = data.collect::<Result<_>>().map_err(|error| error.at_node(&name))?;
            let controls = node.input.iter().filter_map(|input| input.strip_prefix('^'));
            let controls = controls.filter(|control| !arguments.iter().any(|argument| argument.name == *control));
            let mut entry = Flat {
                name,
                op: &node.op,
                node,
                inputs,
                after: controls.map(|control| format!("{prefix}{control}")).collect(),
                is_inlined: depth > 0,
            };
            let callee = match (entry.op, entry.function()) {
                ("PartitionedCall" | "StatefulPartitionedCall", Some(function)) => &function.name,
                ("TPUPartitionedCall", Some(function)) => {
                    // The last input only picks a core.
                    entry.inputs.pop();
                    &function.name
                }
                ("SymbolicGradient", Some(function)) => {
                    let given = self.gradients.iter().find(|own| own.function_name == function.name);
                    given.map_or(&node.op, |own| &own.gradient_func)
                }
                _ => &node.op,
            };
            if let Some(&(signature, function)) = self.functions.get(callee.as_str()) {
                self.inline(&mut entry, signature, function, depth, flat)?;
            }
            flat.push(entry);
        }
        Ok(())
    }

    fn inline(
        &self,
        call: &mut Flat<'a>,
        signature: &proto::Op,
        function: &'a proto::Function,
        depth: usize,
        flat: &mut Vec<Flat<'a>>,
    ) -> Result<()> {
        let name = &signature.name;
        let prefix = format!("{}/", call.name);
        ensure_limit!(depth < limits::NESTING, "calls of {name} nest past the limit of {}", limits::NESTING);
        ensure!(
            signature.input_arg.len() == call.inputs.len(),
            "node \"{}\": {name} takes {} arguments",
            call.name,
            signature.input_arg.len()
        );
        let arguments: HashMap<&str, &Output> =
            signature.input_arg.iter().map(|arg| arg.name.as_str()).zip(&call.inputs).collect();
        let nodes: HashMap<&str, &proto::Node> =
            function.node_def.iter().map(|node| (node.name.as_str(), node)).collect();
        let resolve = |text: &str| {
            let found = match text.split(':').collect::<Vec<_>>()[..] {
                [node, output, index] => nodes.get(node).zip(index.parse::<usize>().ok()).and_then(|(def, index)| {
                    Some((format!("{prefix}{node}"), self.first_of(def, output).checked_add(index)?))
                }),
                _ => arguments.get(parse_output(text).0.as_str()).map(|&output| output.clone()),
            };
            found.ok_or_else(|| invalid!("{name} has no value \"{text}\""))
        };
        let first = flat.len();
        self.add_nodes(&function.node_def, &prefix, &resolve, &signature.input_arg, depth + 1, flat)?;
        // What must come before the call must come before its reads and writes.
        for inner in flat[first..].iter_mut().filter(|inner| may_touch_variables(inner.op)) {
            inner.after.extend_from_slice(&call.after);
        }
        let results = signature.output_arg.iter().map(|arg| resolve(function.ret.get(&arg.name).unwrap_or(&arg.name)));
        let results = results.collect::<Result<_>>()?;
        let writes = function.node_def.iter().filter(|node| writes_variable(&node.op)).map(|node| &node.name);
        call.after.extend(function.control_ret.values().chain(writes).map(|node| format!("{prefix}{node}")));
        call.op = "IdentityN";
        call.inputs = results;
        Ok(())
    }

    /// The position of the first output that belongs to the named output argument.
    fn first_of(&self, node: &proto::Node, output: &str) -> usize {
        match self.ops.get(node.op.as_str()).or(self.functions.get(node.op.as_str()).map(|(op, _)| op)) {
            Some(op) => {
                op.output_arg.iter().take_while(|arg| arg.name != output).map(|arg| dtypes_of(arg, node).len()).sum()
            }
            None if node.op == "RaggedGather" && output == "output_dense_values" => count(node, "OUTPUT_RAGGED_RANK"),
            None => {
                let names = OUTPUT_NAMES.iter().find(|(family, _)| node.op.starts_with(family));
                let argument = names.and_then(|(_, names)| names.iter().position(|name| *name == output)).unwrap_or(0);
                argument * if node.op == "SparseSplit" { count(node, "num_split") } else { 1 }
            }
        }
    }

    /// The element types of a node's outputs, as far as the file tells how many there are.
    pub fn output_dtypes(&self, flat: &Flat) -> Vec<Option<DType>> {
        let node = flat.node;
        if let Some(op) = self.ops.get(node.op.as_str()) {
            return op.output_arg.iter().flat_map(|arg| dtypes_of(arg, node)).collect();
        }
        match flat.op {
            "NoOp" | "Assert" | "PrintV2" | "SaveV2" | "MergeV2Checkpoints" | "TPUReplicateMetadata" => vec![],
            op if crate::tables::is_initializer(op) => vec![],
            op if op.ends_with("VariableOp") || op.starts_with("Resource") => {
                vec![attr(node, "dtype").and_then(|attr| attr.as_dtype()); usize::from(!writes_variable(op))]
            }
            "If" | "StatelessIf" | "Case" | "StatelessCase" | "XlaCallModule" | "SymbolicGradient" => {
                listed(node, "Tout").unwrap_or_default()
            }
            "While" | "StatelessWhile" => listed(node, "T").unwrap_or_default(),
            "Identity" => vec![attr(node, "T").and_then(|attr| attr.as_dtype())],
            op if LIST_MAKERS.split(' ').any(|maker| maker == op) => vec![Some(DType::VARIANT)],
            "TensorListPopBack" => vec![Some(DType::VARIANT), None],
            "TPUReplicatedOutput" => vec![None; count(node, "num_replicas")],
            "TPUPartitionedOutput" | "TPUPartitionedOutputV2" => vec![None; count(node, "num_splits")],
            "DynamicPartition" => vec![None; count(node, "num_partitions")],
            "IdentityN" | "ShapeN" => vec![None; flat.inputs.len()],
            "Split" | "SplitV" => vec![None; count(node, "num_split")],
            "Switch" | "RefSwitch" | "TensorArrayV3" | "TopKV2" | "Unique" => vec![None; 2],
            "Unpack" => vec![None; count(node, "num")],
            "VarHandleOp" => vec![Some(DType::RESOURCE)],
            "Placeholder" | "PlaceholderWithDefault" | "Const" | "VariableV2" | "Variable" => {
                vec![attr(node, "dtype").and_then(|attr| attr.as_dtype())]
            }
            _ => vec![attr(node, "DstT").and_then(|attr| attr.as_dtype())],
        }
    }
}

fn placeholder<'a>(name: &str) -> Flat<'a> {
    static BLANK: LazyLock<proto::Node> = LazyLock::new(proto::Node::default);
    Flat { name: name.into(), op: "Placeholder", node: &BLANK, inputs: vec![], after: vec![], is_inlined: false }
}

/// One op, laid out as a function's nodes are.
pub fn flatten_op(node: &proto::Node, arguments: usize, results: usize) -> Vec<Flat<'_>> {
    let mut flat: Vec<Flat> = (0..arguments).map(|at| placeholder(&format!("x{at}"))).collect();
    let inputs = flat.iter().map(|own| (own.name.clone(), 0)).collect();
    flat.push(Flat { op: &node.op, node, inputs, ..placeholder("op") });
    let inputs = (0..results).map(|at| ("op".into(), at)).collect();
    flat.push(Flat { op: "IdentityN", inputs, ..placeholder("results") });
    flat
}

fn may_touch_variables(op: &str) -> bool {
    op.contains("Variable") || op.starts_with("Resource") || matches!(op, "If" | "While" | "Case")
}

fn attr(node: &proto::Node, name: &str) -> Option<Attr> {
    attr_of(node.attr.get(name)?).ok()
}

fn count(node: &proto::Node, name: &str) -> usize {
    // One past the limit is enough for the node to be refused.
    attr(node, name).and_then(|attr| attr.as_int()).unwrap_or(1).clamp(0, limits::RESULTS as i64 + 1) as usize
}

fn listed(node: &proto::Node, name: &str) -> Option<Vec<Option<DType>>> {
    Some(attr(node, name)?.as_list()?.iter().map(Attr::as_dtype).collect())
}

fn dtypes_of(arg: &proto::Arg, node: &proto::Node) -> Vec<Option<DType>> {
    if let Some(dtypes) = listed(node, &arg.type_list_attr) {
        return dtypes;
    }
    let dtype = if arg.r#type == 0 {
        attr(node, &arg.type_attr).and_then(|attr| attr.as_dtype())
    } else {
        Some(dtype_of(arg.r#type))
    };
    vec![dtype; count(node, &arg.number_attr)]
}
