//! Makes a node of an op. Branches and loops become nodes with closed regions.
//!
//! An op of the `tf` or `tfl` dialect gets the name that it has in a GraphDef or a TFLite file, and is lowered by the
//! same rule.

use std::collections::{BTreeSet, HashSet};
use std::slice;

use tensorlathe_format::source::{Attr, Attrs, Node, Stored, ValueId};
use tensorlathe_ir::Result;
use tensorlathe_mlir_syntax::syntax::{Op, Region, Ty};
use tensorlathe_tensorflow_ops::variables::writes_variable;

use crate::binding::{Binding, Names, awaited_nodes, values};
use crate::body::{Body, Scope};

/// The attributes that name functions which become a node's regions.
const REGION_ATTRS: [&str; 7] =
    ["called_computations", "then_branch", "else_branch", "cond", "body", "branches", "session_init_function"];

impl Body<'_> {
    /// Adds the node for an op, and gives the op's results.
    pub(crate) fn add_node(
        &mut self,
        op: &Op,
        operands: &[Binding],
        names: &Names,
        scope: Scope,
    ) -> Result<Vec<Binding>> {
        let given_name = self.module.name_of(op).or(op.text("_user_specified_name"));
        let local_name = given_name.or(op.results.first().map(String::as_str)).unwrap_or(&op.name);
        let name = format!("{}{local_name}", scope.prefix);
        let position = self.graph.nodes.len();
        let mut results = self.add_data_results(op, &name, position);
        let outputs = values(&results);
        let mut node = Node {
            name: outputs.first().map_or(name, |&value| self.graph[value].name.clone()),
            op: rule_name(op),
            spelling: Some(op.name.clone()),
            attrs: attrs_of(op),
            inputs: inputs_of(operands),
            outputs,
            after: [scope.after, &awaited_nodes(operands)].concat(),
            ..Node::default()
        };
        if node.op == "Const"
            && let Some(Attr::Tensor(constant)) = op.attr("value")
            && let Some(&value) = node.outputs.first()
        {
            self.graph[value].constant = Some(constant.clone());
        }
        self.add_named_regions(op, &mut node)?;
        self.add_nested_regions(op, &mut node, names)?;
        if has_effects(&node) {
            self.graph.effects.push(position);
        }
        self.graph.add_node(node)?;
        results.extend(vec![Binding::After(vec![position]); control_result_count(op)]);
        Ok(results)
    }

    /// Adds values for the results of the node at `position`, but for those that are only for control.
    fn add_data_results(&mut self, op: &Op, name: &str, position: usize) -> Vec<Binding> {
        let count = match control_result_count(op) {
            0 => op.results.len().max(op.types.len()),
            controls => op.results.len().saturating_sub(controls),
        };
        let untyped = Ty::default();
        let mut results = Vec::new();
        for index in 0..count {
            let name = if index == 0 { name.to_string() } else { format!("{name}:{index}") };
            let ty = op.types.get(index).unwrap_or(&untyped);
            results.push(Binding::for_type(&name, ty, &[position], &mut |name, ty| self.add_value(name, ty)));
        }
        results
    }

    /// Gives the node a region for each function that the op's attributes name.
    fn add_named_regions(&self, op: &Op, node: &mut Node) -> Result<()> {
        for attr in REGION_ATTRS.into_iter().filter_map(|name| op.attr(name)) {
            for name in attr.as_list().unwrap_or(slice::from_ref(attr)).iter().filter_map(Attr::as_text) {
                node.regions.push(self.closed_region(self.module.function(name)?, &[], name)?);
            }
        }
        Ok(())
    }

    /// Gives the node the regions that are written in the op. What any of them captures becomes an input of all.
    fn add_nested_regions(&self, op: &Op, node: &mut Node, names: &Names) -> Result<()> {
        let mut free_names = BTreeSet::new();
        for region in &op.regions {
            collect_free_names(region, &mut free_names);
        }
        let mut captured = Vec::new();
        for name in free_names {
            let Some(binding) = names.get(name) else { continue };
            node.inputs.extend(values(slice::from_ref(binding)).into_iter().map(Some));
            captured.push((name, binding.clone()));
        }
        for (index, region) in op.regions.iter().enumerate() {
            let mut graph = self.closed_region(region, &captured, &node.name)?;
            match (node.op.as_str(), index) {
                // Only the first result of a loop's condition is needed.
                ("While", 0) => graph.outputs.truncate(1),
                // A loop carries what it captures, unchanged.
                ("While", _) => graph.outputs.extend_from_slice(&graph.inputs[region.arguments.len()..]),
                _ => {}
            }
            node.regions.push(graph);
        }
        Ok(())
    }
}

/// The last result of an executor op is for control, and a loop's source has a token before that.
fn control_result_count(op: &Op) -> usize {
    usize::from(op.name.starts_with("tf_executor.")) + usize::from(op.name.ends_with(".Source"))
}

/// Whether a node must run even if nothing uses its results.
fn has_effects(node: &Node) -> bool {
    node.regions.iter().any(|region| !region.effects.is_empty())
        || writes_variable(&node.op)
        || (node.outputs.is_empty() && node.op != "NoOp")
}

fn inputs_of(operands: &[Binding]) -> Vec<Option<ValueId>> {
    let mut inputs = Vec::new();
    for binding in operands.iter().flat_map(Binding::leaves) {
        match binding {
            Binding::Value(value) => inputs.push(Some(*value)),
            Binding::Absent => inputs.push(None),
            Binding::After(_) | Binding::Tuple(_) => {}
        }
    }
    inputs
}

/// Adds the names that a region uses and does not define.
fn collect_free_names<'a>(region: &'a Region, free_names: &mut BTreeSet<&'a str>) {
    let mut used: BTreeSet<&str> = region.ops.iter().flat_map(|op| &op.operands).map(String::as_str).collect();
    for nested in region.ops.iter().flat_map(|op| &op.regions) {
        collect_free_names(nested, &mut used);
    }
    let results = region.ops.iter().flat_map(|op| &op.results);
    let arguments = region.arguments.iter().map(|argument| &argument.name);
    let defined: HashSet<&str> = results.chain(arguments).map(String::as_str).collect();
    free_names.extend(used.into_iter().filter(|name| !defined.contains(name)));
}

/// The name under which an op's rule is found.
fn rule_name(op: &Op) -> String {
    match op.name.split_once('.').unwrap_or(("arith", &op.name)) {
        ("arith" | "stablehlo" | "chlo", "constant")
        | ("prim", "const")
        | ("tfl", "pseudo_const" | "pseudo_qconst") => "Const".into(),
        ("tf", "IfRegion") | ("tfl", "if") => "If".into(),
        ("tf", "WhileRegion") | ("tfl", "while") => "While".into(),
        ("tf", "CaseRegion") => "Case".into(),
        ("tfl", "custom") => format!("custom.{}", op.text("custom_code").unwrap_or_default()),
        ("tfl", name) => name.to_ascii_uppercase(),
        ("tf" | "tf_executor", name) => name.trim_end_matches(".Source").into(),
        _ => op.name.clone(),
    }
}

/// An op's attributes, without those that are internal or at their defaults, and with those that its type implies.
fn attrs_of(op: &Op) -> Attrs {
    let is_noise = |name: &str, attr: &Attr| {
        name.starts_with('_')
            || matches!(
                (name, attr.as_text()),
                ("config_proto", _) | ("device", Some("")) | ("weights_format", Some("DEFAULT"))
            )
    };
    let mut attrs: Vec<_> = op.attrs.iter().filter(|(name, attr)| !is_noise(name, attr)).cloned().collect();
    // What a variable or a list holds is told by its type alone.
    if let Some(Stored { dtype: Some(dtype), shape }) = op.types.first().and_then(|ty| ty.subtype.clone()) {
        match op.name.as_str() {
            "tf.VarHandleOp" => attrs.extend([("dtype".into(), dtype.into()), ("shape".into(), Attr::Shape(shape))]),
            "tf.TensorListReserve" | "tf.EmptyTensorList" => attrs.push(("element_dtype".into(), dtype.into())),
            _ => {}
        }
    }
    attrs
}
