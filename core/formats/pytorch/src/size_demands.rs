//! The sizes that a program was exported for: its ranges, its derived sizes, its guards and its assertions.
//!
//! Tracing follows one way through Python's branches, so at other sizes the graph may not be what the module computes.

use serde_json::Value as Json;
use tensorlathe_format::source::{Graph, Size, SizeDemand};
use tensorlathe_ir::{Dim, Symbol, limits};

use crate::expression::{self, Variable};
use crate::json::items;
use crate::read_types::{FreeSizes, expression_of, symbol_in};

/// Tracing takes each free size to be at least this, though the program is also meant for 0 and 1.
const ASSUMED_LEAST: i64 = 2;

/// `graph` has the program's inputs.
pub fn size_demands(program: &Json, sizes: &FreeSizes, graph: &Graph) -> Vec<SizeDemand> {
    let mut demands = Vec::new();
    for (expression, symbol) in &sizes.declared {
        let size = Dim::from(symbol.clone());
        if let Some(name) = symbol_in(expression) {
            demands.extend(range_demands(&size, &program["range_constraints"][name]));
        } else if let Some(derived) = sizes.evaluate(expression) {
            demands.push(SizeDemand { holds: size.is_equal(&derived), sentence: format!("{size} must be {derived}") });
        }
    }
    let guards = items(&program["guards_code"]).iter().filter_map(|guard| guard_demand(guard.as_str()?, graph));
    for demand in guards.chain(asserted(&program["graph_module"]["graph"], sizes)) {
        if !demands.iter().any(|earlier| earlier.holds == demand.holds) {
            demands.push(demand);
        }
    }
    demands.retain(|demand| demand.holds.known().is_none());
    demands
}

fn range_demands(size: &Dim, range: &Json) -> Vec<SizeDemand> {
    let mut demands = Vec::new();
    if let Some(least) = range["min_val"].as_i64().filter(|&least| least > ASSUMED_LEAST) {
        let holds = Dim::ONE - size.is_less(least);
        demands.push(SizeDemand { holds, sentence: format!("{size} must be at least {least}") });
    }
    if let Some(most) = range["max_val"].as_i64().filter(|&most| most < limits::AXIS) {
        let holds = Dim::ONE - Dim::from(most).is_less(size);
        demands.push(SizeDemand { holds, sentence: format!("{size} must be at most {most}") });
    }
    demands
}

/// The words of a path such as `['pair'][0]`, joined as in the names of inputs.
fn input_name(path: &str) -> String {
    let words = path.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}

fn guard_demand(guard: &str, graph: &Graph) -> Option<SizeDemand> {
    // These only say that tracing took a size to be neither 0 nor 1.
    if [" != 1", " != 0", " > 1", " >= 2"].iter().any(|end| guard.ends_with(end) && !guard.contains('%'))
        || guard.starts_with("2 <= ")
    {
        return None;
    }
    let size_of = |variable: Variable| {
        let Variable::Axis { path, axis } = variable else { return None };
        let name = input_name(path);
        let input = graph.inputs.iter().find(|input| input.name == name)?;
        match graph[input.value].stored.shape.as_ref()?.get(axis)? {
            Size::Fixed(size) => i64::try_from(*size).ok().map(Dim::Known),
            Size::Named(name) => Some(Symbol::input(name).into()),
            Size::Unknown => None,
        }
    };
    let holds = expression::parse(guard, &size_of)?;
    let spelled =
        guard.replace("L['", "").replace("'].size()", ".shape").replace("'][", "[").replace(".size()", ".shape");
    Some(SizeDemand { holds, sentence: format!("{spelled} must hold") })
}

/// What `torch._check` asserts of the inputs' sizes.
fn asserted(graph: &Json, sizes: &FreeSizes) -> Vec<SizeDemand> {
    let demand = |node: &Json| {
        let condition = node["inputs"][0]["arg"]["as_sym_bool"]["as_name"].as_str()?;
        let holds = sizes.evaluate(expression_of(&graph["sym_bool_values"][condition])?)?;
        let names: Vec<String> = holds.symbols().iter().take(1).map(|symbol| symbol.name().to_string()).collect();
        Some(SizeDemand { holds, sentence: format!("{} must pass the program's check {condition}", names.concat()) })
    };
    let assertions =
        items(&graph["nodes"]).iter().filter(|node| node["target"] == "torch.ops.aten._assert_scalar.default");
    assertions.filter_map(demand).collect()
}
