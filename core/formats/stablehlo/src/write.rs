//! Writes a raised graph as StableHLO text. Ops are in the generic form, which does not change between releases.

use tensorlathe_format::raise::Raised;
use tensorlathe_format::source::{Attr, Node, Port};
use tensorlathe_ir::{Result, Type};
use tensorlathe_mlir_syntax::NAME_ATTR;
use tensorlathe_mlir_syntax::text::{dense, joined, quoted, result_types, results, type_text};

/// A value's name and type.
type Typed = (String, String);

#[derive(Default)]
struct Writer {
    text: String,
    values: usize,
    depth: usize,
}

fn spelled(ty: &Type) -> String {
    type_text(ty, |_| String::new())
}

fn declared(values: &[Typed]) -> String {
    joined(values, |(name, ty)| format!("{name}: {ty}"))
}

pub fn write(raised: &Raised) -> Result<String> {
    let graph = &raised.graph;
    let mut writer = Writer { depth: 2, ..Writer::default() };
    let ty = |port: &Port| spelled(&raised.types[port.value.0]);
    let named = |port: &Port| format!("{} {{{NAME_ATTR} = {}}}", ty(port), quoted(&port.name));
    let arguments: Vec<Typed> =
        graph.inputs.iter().zip(0..).map(|(port, at)| (format!("%arg{at}"), ty(port))).collect();
    let inputs = joined(arguments.iter().zip(&graph.inputs), |((name, _), port)| format!("{name}: {}", named(port)));
    writer.text = format!("module {{\n  func.func public @main({inputs}) -> ({}) {{\n", joined(&graph.outputs, named));
    let outputs = writer.graph(raised, &arguments)?;
    writer.op("func.return", &outputs, "", &[], "", &|_| Ok(()))?;
    Ok(writer.text + "  }\n}\n")
}

impl Writer {
    /// `regions` writes what stands between the operands and the attributes.
    fn op(
        &mut self,
        name: &str,
        operands: &[Typed],
        attrs: &str,
        types: &[String],
        location: &str,
        regions: &dyn Fn(&mut Self) -> Result<()>,
    ) -> Result<Vec<Typed>> {
        let (left, names) = results(self.values, types.len());
        self.values += usize::from(!types.is_empty());
        self.text += &format!("{}{left}\"{name}\"({})", "  ".repeat(self.depth), joined(operands, |own| own.0.clone()));
        regions(self)?;
        if !attrs.is_empty() {
            self.text.extend([" {", attrs, "}"]);
        }
        let location = if location.is_empty() { String::new() } else { format!(" loc({})", quoted(location)) };
        self.text +=
            &format!(" : ({}) -> {}{location}\n", joined(operands, |own| own.1.clone()), result_types(types.to_vec()));
        Ok(names.into_iter().zip(types.iter().cloned()).collect())
    }

    fn plain(&mut self, name: &str, operands: &[&Typed], attrs: &str, ty: &str) -> Result<Typed> {
        let operands: Vec<Typed> = operands.iter().copied().cloned().collect();
        Ok(self.op(&format!("stablehlo.{name}"), &operands, attrs, &[ty.into()], "", &|_| Ok(()))?.remove(0))
    }

    /// Writes `count` regions that take values of `types`. `body` gets a region's number and arguments.
    fn regions(&mut self, count: usize, types: &[String], body: Body) -> Result<()> {
        for at in 0..count {
            let arguments: Vec<Typed> =
                (self.values..).zip(types).map(|(at, ty)| (format!("%{at}"), ty.clone())).collect();
            let indent = "  ".repeat(self.depth);
            self.text += if at == 0 { " ({\n" } else { ", {\n" };
            if !types.is_empty() {
                self.text += &format!("{indent}^bb0({}):\n", declared(&arguments));
            }
            self.values = self.values + types.len();
            self.depth = self.depth + 1;
            let given = body(self, at, &arguments)?;
            self.op("stablehlo.return", &given, "", &[], "", &|_| Ok(()))?;
            self.depth -= 1;
            self.text += &format!("{indent}}}{}", if at + 1 == count { ")" } else { "" });
        }
        Ok(())
    }

    /// Regions see the values around them, so `arguments` may be any.
    fn graph(&mut self, raised: &Raised, arguments: &[Typed]) -> Result<Vec<Typed>> {
        let graph = &raised.graph;
        let ty = |at: usize| spelled(&raised.types[at]);
        let mut values = vec![Typed::default(); graph.values.len()];
        graph.inputs.iter().zip(arguments).for_each(|(port, own)| values[port.value.0] = own.clone());
        for (at, constant) in graph.values.iter().enumerate().filter_map(|(at, own)| Some((at, own.constant.as_ref()?)))
        {
            values[at] = self.plain("constant", &[], &format!("value = {}", dense(constant)?), &ty(at))?;
        }
        for node in &graph.nodes {
            let operands: Vec<Typed> = node.inputs.iter().flatten().map(|own| values[own.0].clone()).collect();
            let types: Vec<String> = node.outputs.iter().map(|own| ty(own.0)).collect();
            let given = self.node(raised, node, &operands, &types)?;
            node.outputs.iter().zip(given).for_each(|(value, own)| values[value.0] = own);
        }
        Ok(graph.outputs.iter().map(|port| values[port.value.0].clone()).collect())
    }

    fn node(&mut self, raised: &Raised, node: &Node, operands: &[Typed], types: &[String]) -> Result<Vec<Typed>> {
        let own = node.attrs.iter().filter(|(name, _)| name != "applies" && name != "regions");
        let attrs = joined(own, |(name, attr)| {
            format!("{name} = {attr}{}", if let Attr::Int(_) = attr { " : i64" } else { "" })
        });
        let region = |at: usize| {
            let number = node.attr("regions").and_then(|own| own.as_list()?.get(at)?.as_int());
            number.map(|own| &raised.regions[own as usize]).ok_or_else(|| invalid!("a region is missing"))
        };
        let taken = match node.op.as_str() {
            "if" => 1,
            "while" => types.len(),
            _ => operands.len(),
        };
        let (operands, captured) = operands.split_at(taken);
        let scalars = node.outputs.iter().map(|own| spelled(&raised.types[own.0].with_dims(vec![])));
        let regions = |w: &mut Self| match (node.op.as_str(), node.attr("applies").and_then(Attr::as_text)) {
            ("if", _) => w.regions(2, &[], &|w, at, _| w.graph(region(at)?, captured)),
            ("while", _) => w.regions(2, types, &|w, at, state| match at {
                0 => Ok(state[..1].to_vec()),
                _ => w.graph(region(0)?, &[&state[1..], captured].concat()),
            }),
            ("sort", Some(direction)) => {
                let pairs: Vec<String> = scalars.clone().flat_map(|own| [own.clone(), own]).collect();
                w.regions(1, &pairs, &|w, _, x| Ok(vec![w.compare(direction, &x[0], &x[1])?]))
            }
            (_, Some(name)) => {
                w.regions(1, &scalars.clone().chain(scalars.clone()).collect::<Vec<_>>(), &|w, _, x| w.combine(name, x))
            }
            _ => Ok(()),
        };
        self.op(&format!("stablehlo.{}", node.op), operands, &attrs, types, &node.name, &regions)
    }

    fn compare(&mut self, direction: &str, a: &Typed, b: &Typed) -> Result<Typed> {
        let attrs = format!("comparison_direction = #stablehlo<comparison_direction {direction}>");
        self.plain("compare", &[a, b], &attrs, "tensor<i1>")
    }

    /// For values and their positions, `name` is the comparison by which one wins.
    fn combine(&mut self, name: &str, x: &[Typed]) -> Result<Vec<Typed>> {
        let [a, i, b, j] = x else {
            return Ok(vec![if name == "replace" {
                x[1].clone()
            } else {
                self.plain(name, &[&x[0], &x[1]], "", &x[0].1)?
            }]);
        };
        let beats = self.compare(name, a, b)?;
        let is_nan = self.compare("NE", a, a)?;
        let is_tied = self.compare("EQ", a, b)?;
        let is_earlier = self.compare("LT", i, j)?;
        let wins = self.plain("or", &[&beats, &is_nan], "", &beats.1)?;
        let is_first = self.plain("and", &[&is_tied, &is_earlier], "", &beats.1)?;
        let keeps = self.plain("or", &[&wins, &is_first], "", &beats.1)?;
        Ok(vec![self.plain("select", &[&wins, a, b], "", &a.1)?, self.plain("select", &[&keeps, i, j], "", &i.1)?])
    }
}

type Body<'a> = &'a dyn Fn(&mut Writer, usize, &[Typed]) -> Result<Vec<Typed>>;
