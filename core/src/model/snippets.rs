//! The few lines that load a model's file in its format's runtime.

use tensorlathe_format::snippet::{Snippet, Usage, UsedPort};
use tensorlathe_format::source::{Port, Size};
use tensorlathe_ir::{DType, Graph, Result};

use super::Model;

impl Model {
    /// Code that loads this model's file in its format's runtime and runs it on zeros, in each language that has such a
    /// runtime. It is meant for the result of a conversion, and so there is none for a format that is only read.
    #[inline(never)]
    pub fn snippets(&self) -> Result<Vec<Snippet>> {
        let Some(target) = self.format().target() else { return Ok(vec![]) };
        // The code is for the file, whatever shapes and names the model was opened with.
        let model = if self.has_stored_ports() { self.clone() } else { self.relowered(Default::default())? };
        let mut inputs: Vec<UsedPort> = model.lowered.inputs.iter().map(|port| model.used_port(port)).collect();
        let sized =
            if target.takes_graphs() && inputs.iter().any(|port| port.is_free) { model.sized_graph()? } else { None };
        let graph = sized.as_ref().unwrap_or(&model.lowered.graph);
        for input in &mut inputs {
            let port = graph.inputs.iter().find(|port| port.name == input.name);
            let dims = port.map_or(&[][..], |port| &graph.ty(port.value).dims);
            input.shape = dims.iter().map(|dim| dim.known().unwrap_or(1) as usize).collect();
        }
        let mut signatures = model.source.signatures.iter().cloned();
        Ok(target.snippets(&Usage {
            file: model.name.clone(),
            side_files: model.module.side_files.clone(),
            signature: signatures.next(),
            other_signatures: signatures.collect(),
            inputs,
            outputs: model.lowered.outputs.iter().map(|port| model.used_port(port)).collect(),
        }))
    }

    /// The graph at sizes that meet its demands, if all of it is known.
    #[inline(never)]
    fn sized_graph(&self) -> Result<Option<Graph>> {
        if !self.is_complete() {
            return Ok(None);
        }
        Ok(self.sample_graphs().map_err(|error| self.cannot_run(error))?.into_iter().next())
    }

    fn used_port(&self, port: &Port) -> UsedPort {
        let info = self.info(&port.name, port.value);
        // The names of sizes come from the file, and a comment could be ended or prolonged by some characters.
        let is_harmless = |character: char| character.is_ascii_alphanumeric() || "_[](),.+-*/ ".contains(character);
        let harmless = |character: char| if is_harmless(character) { character } else { '_' };
        let mut remark: String = info.type_text().chars().map(harmless).collect();
        if let Some(quantization) = &self.source.graph[port.value].quantization {
            remark += &format!(", {quantization}");
        }
        UsedPort {
            name: port.name.clone(),
            dtype: self.lowered.values[port.value.0].dtype.unwrap_or(DType::Other("unknown")),
            shape: vec![],
            is_free: info.shape.is_none_or(|shape| shape.iter().any(|size| !matches!(size, Size::Fixed(_)))),
            remark,
        }
    }
}
