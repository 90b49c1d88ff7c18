//! Writes a raised graph as StableHLO text. Ops are in the generic form, which does not change between releases.

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, Port};
use tensorlathe_ir::{Result, Type};
use tensorlathe_mlir_syntax::NAME_ATTR;
use tensorlathe_mlir_syntax::write_text::{dense, joined, quoted, result_types, results, type_text};

/// A value's name and type, as the text has them.
#[derive(Clone, Default)]
struct Value {
    name: String,
    ty: String,
}

/// All of an op but its regions.
#[derive(Default)]
struct OpText<'a> {
    name: &'a str,
    operands: &'a [Value],
    attrs: &'a str,
    result_types: &'a [String],
    location: &'a str,
}

/// Writes the ops of a region, given the region's index and arguments, and gives the values that it returns.
type RegionBody<'a> = &'a dyn Fn(&mut Writer, usize, &[Value]) -> Result<Vec<Value>>;

struct Writer {
    text: String,
    /// The number that names the next value.
    next_number: usize,
    /// The level of indentation.
    depth: usize,
}

fn plain_type(ty: &Type) -> String {
    type_text(ty, |_| String::new())
}

/// The text of a module whose `main` is the graph.
pub fn write(raised: &Raised) -> Result<String> {
    let graph = &raised.graph;
    let port_type = |port: &Port| plain_type(&raised.types[port.value.0]);
    let named_type = |port: &Port| format!("{} {{{NAME_ATTR} = {}}}", port_type(port), quoted(&port.name));
    let mut arguments = Vec::new();
    for (index, port) in graph.inputs.iter().enumerate() {
        arguments.push(Value { name: format!("%arg{index}"), ty: port_type(port) });
    }
    let inputs =
        joined(arguments.iter().zip(&graph.inputs), |(value, port)| format!("{}: {}", value.name, named_type(port)));
    let outputs = joined(&graph.outputs, named_type);
    let text = format!("module {{\n  func.func public @main({inputs}) -> ({outputs}) {{\n");
    let mut writer = Writer { text, next_number: 0, depth: 2 };
    let returned = writer.graph(raised, &arguments)?;
    writer.op(&OpText { name: "func.return", operands: &returned, ..OpText::default() })?;
    Ok(writer.text + "  }\n}\n")
}

impl Writer {
    fn op(&mut self, op: &OpText) -> Result<Vec<Value>> {
        self.op_with_regions(op, &|_| Ok(()))
    }

    /// `write_regions` writes what stands between the operands and the attributes.
    fn op_with_regions(&mut self, op: &OpText, write_regions: &dyn Fn(&mut Self) -> Result<()>) -> Result<Vec<Value>> {
        let (assignment, names) = results(self.next_number, op.result_types.len());
        self.next_number += usize::from(!names.is_empty());
        let operands = joined(op.operands, |value| value.name.clone());
        self.text += &format!("{}{assignment}\"{}\"({operands})", "  ".repeat(self.depth), op.name);
        write_regions(self)?;
        if !op.attrs.is_empty() {
            self.text.extend([" {", op.attrs, "}"]);
        }
        let operand_types = joined(op.operands, |value| value.ty.clone());
        self.text += &format!(" : ({operand_types}) -> {}", result_types(op.result_types.to_vec()));
        if !op.location.is_empty() {
            self.text += &format!(" loc({})", quoted(op.location));
        }
        self.text += "\n";
        Ok(names.into_iter().zip(op.result_types).map(|(name, ty)| Value { name, ty: ty.clone() }).collect())
    }

    /// Writes an op of StableHLO that has one result and no regions.
    fn simple_op(&mut self, name: &str, operands: &[&Value], attrs: &str, ty: &str) -> Result<Value> {
        let name = &format!("stablehlo.{name}");
        let operands: Vec<Value> = operands.iter().copied().cloned().collect();
        Ok(self.op(&OpText { name, operands: &operands, attrs, result_types: &[ty.into()], location: "" })?.remove(0))
    }

    /// Writes `count` regions, each of which takes values of `argument_types`.
    fn regions(&mut self, count: usize, argument_types: &[String], body: RegionBody) -> Result<()> {
        let indent = "  ".repeat(self.depth);
        for index in 0..count {
            let mut arguments = Vec::new();
            for ty in argument_types {
                arguments.push(Value { name: format!("%{}", self.next_number), ty: ty.clone() });
                self.next_number += 1;
            }
            self.text += if index == 0 { " ({\n" } else { ", {\n" };
            if !arguments.is_empty() {
                let declarations = joined(&arguments, |Value { name, ty }| format!("{name}: {ty}"));
                self.text += &format!("{indent}^bb0({declarations}):\n");
            }
            self.depth += 1;
            let returned = body(self, index, &arguments)?;
            self.op(&OpText { name: "stablehlo.return", operands: &returned, ..OpText::default() })?;
            self.depth -= 1;
            self.text += &format!("{indent}}}{}", if index + 1 == count { ")" } else { "" });
        }
        Ok(())
    }

    /// Writes a graph's ops, and gives its outputs. A region sees the values around it, so any may be an argument.
    fn graph(&mut self, raised: &Raised, arguments: &[Value]) -> Result<Vec<Value>> {
        let graph = &raised.graph;
        let mut values = vec![Value::default(); graph.values.len()];
        for (port, argument) in graph.inputs.iter().zip(arguments) {
            values[port.value.0] = argument.clone();
        }
        for (index, value) in graph.values.iter().enumerate() {
            if let Some(constant) = &value.constant {
                let attrs = format!("value = {}", dense(constant)?);
                values[index] = self.simple_op("constant", &[], &attrs, &plain_type(&raised.types[index]))?;
            }
        }
        for node in &graph.nodes {
            let inputs: Vec<Value> = node.inputs.iter().flatten().map(|input| values[input.0].clone()).collect();
            for (output, value) in node.outputs.iter().zip(self.node(raised, node, &inputs)?) {
                values[output.0] = value;
            }
        }
        Ok(graph.outputs.iter().map(|port| values[port.value.0].clone()).collect())
    }

    fn node(&mut self, raised: &Raised, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
        let types: Vec<String> = node.outputs.iter().map(|output| plain_type(&raised.types[output.0])).collect();
        // The other inputs of a branch or a loop are captured by its regions, and are no operands in the text.
        let operand_count = match node.op.as_str() {
            "if" => 1,
            "while" => types.len(),
            _ => inputs.len(),
        };
        let (operands, captured) = inputs.split_at(operand_count);
        let name = &format!("stablehlo.{}", node.op);
        let op = OpText { name, operands, attrs: &attrs_text(node), result_types: &types, location: &node.name };
        self.op_with_regions(&op, &|writer| match node.op.as_str() {
            "if" => writer.regions(2, &[], &|writer, index, _| writer.graph(region_of(raised, node, index)?, captured)),
            // The first carried value is the condition, so the first region only returns that.
            "while" => writer.regions(2, &types, &|writer, index, carried| match index {
                0 => Ok(carried[..1].to_vec()),
                _ => writer.graph(region_of(raised, node, 0)?, &[&carried[1..], captured].concat()),
            }),
            _ => writer.scalar_region(raised, node),
        })
    }

    /// Writes the region that a node's `applies` names, if it has one. It takes two scalars for each result.
    fn scalar_region(&mut self, raised: &Raised, node: &Node) -> Result<()> {
        let Some(applies) = node.attr("applies").and_then(Attr::as_text) else { return Ok(()) };
        let scalars = node.outputs.iter().map(|output| plain_type(&raised.types[output.0].with_dims(vec![])));
        if node.op == "sort" {
            let types: Vec<String> = scalars.flat_map(|ty| [ty.clone(), ty]).collect();
            return self.regions(1, &types, &|writer, _, x| Ok(vec![writer.compare(applies, &x[0], &x[1])?]));
        }
        let types: Vec<String> = scalars.clone().chain(scalars).collect();
        self.regions(1, &types, &|writer, _, x| match x {
            [left, left_index, right, right_index] => {
                writer.pick_extreme(applies, [left, right], [left_index, right_index])
            }
            _ if applies == "replace" => Ok(vec![x[1].clone()]),
            _ => Ok(vec![writer.simple_op(applies, &[&x[0], &x[1]], "", &x[0].ty)?]),
        })
    }

    fn compare(&mut self, direction: &str, left: &Value, right: &Value) -> Result<Value> {
        let attrs = format!("comparison_direction = #stablehlo<comparison_direction {direction}>");
        self.simple_op("compare", &[left, right], &attrs, "tensor<i1>")
    }

    /// The value that wins the comparison, and its index. NaN wins, and a tie goes to the earlier index.
    fn pick_extreme(
        &mut self,
        direction: &str,
        [left, right]: [&Value; 2],
        [left_index, right_index]: [&Value; 2],
    ) -> Result<Vec<Value>> {
        let beats = self.compare(direction, left, right)?;
        let is_nan = self.compare("NE", left, left)?;
        let is_tied = self.compare("EQ", left, right)?;
        let is_earlier = self.compare("LT", left_index, right_index)?;
        let wins = self.simple_op("or", &[&beats, &is_nan], "", &beats.ty)?;
        let wins_tie = self.simple_op("and", &[&is_tied, &is_earlier], "", &beats.ty)?;
        let keeps_index = self.simple_op("or", &[&wins, &wins_tie], "", &beats.ty)?;
        let value = self.simple_op("select", &[&wins, left, right], "", &left.ty)?;
        let index = self.simple_op("select", &[&keeps_index, left_index, right_index], "", &left_index.ty)?;
        Ok(vec![value, index])
    }
}

/// A node's attributes, but for those that stand for its regions.
fn attrs_text(node: &Node) -> String {
    let attrs = node.attrs.iter().filter(|(name, _)| name != "applies" && name != "regions");
    joined(attrs, |(name, attr)| match attr {
        Attr::Int(_) => format!("{name} = {attr} : i64"),
        _ => format!("{name} = {attr}"),
    })
}

fn region_of<'a>(raised: &'a Raised, node: &Node, index: usize) -> Result<&'a Raised> {
    let number = node.attr("regions").and_then(|numbers| numbers.as_list()?.get(index)?.as_int());
    number.map(|number| &raised.regions[number as usize]).ok_or_else(|| invalid!("a region is missing"))
}
