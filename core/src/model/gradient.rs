//! The same model with other outputs: gradients, or values from inside it.

use tensorlathe_format::lower::{Probe, Request, Seed};
use tensorlathe_format::source::{CUSTOM_GRADIENT, Port};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Node, Result};

use super::Model;

const EXPLAINED_AS_TWIN: &str = "the model is quantized, so the gradients are those of its float twin, which has the same weights and rounds nothing";

impl Model {
    /// The model that gives the gradients of the sum of the tensor `of`. For each name in `wrt`, which may be an
    /// input, a weight or any other tensor of floats or quantized numbers, it has an output `d_NAME`. Its inputs are this model's.
    pub fn gradient(&self, of: &str, wrt: &[&str]) -> Result<Self> {
        let probe = self.gradient_probe(of, wrt).map_err(|error| error.in_file(&self.name))?;
        self.probed(probe)
    }

    fn gradient_probe(&self, of: &str, wrt: &[&str]) -> Result<Probe> {
        ensure_option!(!wrt.is_empty(), "there is nothing to differentiate by");
        for (index, name) in wrt.iter().enumerate() {
            ensure_option!(!wrt[..index].contains(name), "\"{name}\" is named twice");
        }
        let ports = wrt.iter().map(|name| self.port(name)).collect::<Result<_>>()?;
        Ok(Probe { ports, gradient_of: Some((self.port(of)?, Seed::Sum)) })
    }

    /// Why this model's gradients may not be the ones that it was trained with.
    pub fn gradient_warning(&self) -> Option<String> {
        let rounds = |node: &Node| matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_));
        let twin = self.lowered.graph.nodes().iter().any(rounds).then(|| EXPLAINED_AS_TWIN.to_string());
        twin.into_iter()
            .chain(self.custom_gradient_warning())
            .reduce(|first, second| format!("{first}; also, {second}"))
    }

    /// The part of [`Model::gradient_warning`] that holds for [`Model::gradient`] too, and not only for explanations.
    #[doc(hidden)]
    pub fn custom_gradient_warning(&self) -> Option<String> {
        let mut nodes = self.source.graph.all_nodes().filter(|node| node.attr(CUSTOM_GRADIENT).is_some());
        let first = &nodes.next()?.name;
        let which = match nodes.count() {
            0 => format!("node \"{first}\" has a custom gradient"),
            others => format!("node \"{first}\" and {others} more have custom gradients"),
        };
        Some(format!("{which}; the forward ops are differentiated instead, so TensorFlow's gradient may differ"))
    }

    /// An input, an output or any other tensor, by its name.
    #[doc(hidden)]
    pub fn port(&self, name: &str) -> Result<Port> {
        let mut ports = self.lowered.inputs.iter().chain(&self.lowered.outputs);
        match ports.find(|port| port.name == name) {
            Some(port) => Ok(port.clone()),
            None => Ok(self.source.graph.find(&[name.into()])?.remove(0)),
        }
    }

    /// The same model, whose outputs are the tensors or the gradients that `probe` asks for.
    #[doc(hidden)]
    pub fn probed(&self, probe: Probe) -> Result<Self> {
        let request = Request { probe: Some(probe), ..self.request.clone() };
        Ok(Self { pins: self.pins.clone(), ..self.relowered(request)? })
    }
}
