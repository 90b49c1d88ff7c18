//! Reads a whole model: its version, its graph, its variables and what it says of itself.

use std::collections::HashMap;

use tensorlathe_files::File;
use tensorlathe_files::damage::damaged;
use tensorlathe_format::source::{Attr, Graph, Node, Source, Variable};
use tensorlathe_ir::Result;

use crate::read_graph::GraphReader;
use crate::xml::Element;

/// `weights` opens the `.bin` file, which a model without constants does not need.
#[inline(never)]
pub fn read(bytes: &[u8], weights: &dyn Fn() -> Result<File>) -> Result<Source> {
    let text = std::str::from_utf8(bytes).map_err(|error| damaged("the XML", &error))?;
    let net = Element::parse(text)?;
    ensure!(net.name == "net", "this XML is no OpenVINO model, since its root is <{}>", net.name);
    let version: i64 = net.number("version")?;
    if !(10..=11).contains(&version) {
        unsupported!(
            "this is version {version} of OpenVINO's format, and only 10 and 11 are read; convert the original model again"
        );
    }
    let mut graph = GraphReader::new(weights).read(&net)?.graph;
    let variables = bind_variables(&mut graph);

    let mut metadata = vec![("IR version".to_string(), version.to_string())];
    metadata.extend(net.get("name").map(|name| ("name".to_string(), name.to_string())));
    for section in ["rt_info", "meta_data"] {
        add_entries(net.inside(section), "", &mut metadata);
    }
    let mut warnings = Vec::new();
    if net.child("pre-process").is_some() {
        warnings.push("its <pre-process> section, which takes a mean from the input, is left out".to_string());
    }
    Ok(Source { variables, metadata, warnings, ..Source::new(crate::ID, graph) })
}

/// Flattens nested entries, whose names are joined by dots.
fn add_entries(elements: &[Element], prefix: &str, entries: &mut Vec<(String, String)>) {
    for element in elements {
        let name = format!("{prefix}{}", element.get("name").unwrap_or(&element.name));
        entries.extend(element.get("value").map(|value| (name.clone(), value.to_string())));
        add_entries(&element.children, &format!("{name}."), entries);
    }
}

/// Lists the variables, and has each written after it is read. Their first values are found while lowering.
fn bind_variables(graph: &mut Graph) -> Vec<Variable> {
    let variable_of = |node: &Node| node.attr("variable_id").and_then(Attr::as_text).map(String::from);
    let mut variables = Vec::new();
    let mut readers = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.op == "ReadValue") {
        if let Some(name) = variable_of(node)
            && readers.insert(name.clone(), position).is_none()
        {
            variables.push(Variable { name, ..Variable::default() });
        }
    }
    for (position, node) in graph.nodes.iter_mut().enumerate().filter(|(_, node)| node.op == "Assign") {
        node.after.extend(variable_of(node).and_then(|name| readers.get(&name).copied()));
        graph.effects.push(position);
    }
    variables
}
