//! What a frozen graph holds, and the steps of a conversion to it.

use tensorlathe_format::draft::Draft;
use tensorlathe_format::raise::shorten_names;
use tensorlathe_format::snippet::{Snippet, Usage};
use tensorlathe_format::{Conversion, Target, TargetTraits};
use tensorlathe_ir::{Graph, Result};

use crate::raise::raise;
use crate::write::{node_name, write};

pub struct GraphDefTarget;

impl Target for GraphDefTarget {
    fn traits(&self) -> TargetTraits {
        TargetTraits {
            label: Some("GraphDef"),
            extension: "pb",
            holds_quantization: false,
            holds_default_inputs: false,
            holds_huge_files: false,
        }
    }

    fn port_name(&self, name: &str) -> String {
        node_name(name)
    }

    fn holds_strings(&self) -> bool {
        true
    }

    fn prepare(&self, graph: Graph, _conversion: &Conversion) -> Result<Graph> {
        // An input or an output is a node, and no two nodes share a name.
        let is_input = |name: &str| graph.inputs.iter().any(|input| input.name == name);
        if let Some(output) = graph.outputs.iter().find(|output| is_input(&output.name)) {
            unsupported!("\"{}\" names both an input and an output, which a GraphDef cannot", output.name);
        }
        Ok(graph)
    }

    fn snippets(&self, usage: &Usage) -> Vec<Snippet> {
        crate::target_snippets::snippets(usage)
    }

    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()> {
        raise(graph, conversion.pipeline).map(drop)
    }

    fn write(&self, graph: &Graph, conversion: &Conversion, _data_file: Option<&str>) -> Result<Vec<Draft>> {
        let mut raised = raise(graph, conversion.pipeline)?;
        shorten_names(&mut raised, &[]);
        Ok(vec![write(&raised)?])
    }
}
