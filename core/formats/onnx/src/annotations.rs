//! What an ONNX file says of itself and of its inputs and outputs, apart from what it computes.
//!
//! A conversion to ONNX keeps this. The other targets have no place for it, so the user is told what is left out.

use std::collections::BTreeMap;

use bytes::Bytes;
use tensorlathe_format::app::AppOptions;
use tensorlathe_format::source::Source;

use crate::proto;

/// A model without nodes or weights. A source of another format has an empty one.
#[derive(Clone, Default)]
pub struct Annotations {
    model: proto::Model,
    graph: proto::Graph,
}

impl Annotations {
    /// Copies the annotations out of a model, whose `graph` has been taken out of it.
    pub(crate) fn extract(model: &proto::Model, graph: &proto::Graph) -> Self {
        let model = proto::Model {
            domain: model.domain.clone(),
            model_version: model.model_version,
            doc_string: model.doc_string.clone(),
            metadata_props: model.metadata_props.clone(),
            // Only whether there is any matters.
            training_info: model.training_info.iter().map(|_| Bytes::new()).collect(),
            ..Default::default()
        };
        let is_described = |node: &proto::Node| !node.doc_string().is_empty();
        let graph = proto::Graph {
            // One blank node stands for all that have a description.
            node: graph.node.iter().any(is_described).then(proto::Node::default).into_iter().collect(),
            name: graph.name.clone(),
            doc_string: graph.doc_string.clone(),
            metadata_props: graph.metadata_props.clone(),
            quantization_annotation: graph.quantization_annotation.iter().map(|_| Bytes::new()).collect(),
            input: graph.input.clone(),
            output: graph.output.clone(),
            ..Default::default()
        };
        Self { model, graph }
    }

    /// Those that the reader kept with `source`.
    pub fn of(source: &Source) -> Self {
        source.extras().cloned().unwrap_or_default()
    }

    /// The entries that `inspect` shows.
    pub(crate) fn shown(&self) -> Vec<(String, String)> {
        let version = self.model.model_version.filter(|&version| version != 0);
        let fields = [
            ("doc_string", self.model.doc_string().to_string()),
            ("domain", self.model.domain().to_string()),
            ("model_version", version.map(|version| version.to_string()).unwrap_or_default()),
        ];
        let properties = self.model.metadata_props.iter().map(|entry| (entry.key(), entry.value().to_string()));
        fields.into_iter().chain(properties).map(|(key, value)| (key.to_string(), value)).collect()
    }

    /// Follows the inputs and outputs to their new names. If their axes move, what each axis denotes is forgotten.
    pub fn for_ports(mut self, renames: &BTreeMap<String, String>, keeps_axes: bool) -> Self {
        for port in self.graph.input.iter_mut().chain(&mut self.graph.output) {
            if let Some(new_name) = renames.get(port.name()) {
                port.name = Some(new_name.clone());
            }
            if !keeps_axes && let Some(ty) = &mut port.r#type {
                ty.tensor_type = None;
            }
        }
        self
    }

    /// Adds what an app is to know, under the keys by which TFLite's metadata is shown.
    pub fn for_app(mut self, app: &AppOptions) -> Self {
        let mut properties = Vec::new();
        let mut outdated = Vec::new();
        if app.description.as_ref().is_some_and(|text| !text.is_empty()) {
            self.model.doc_string.clone_from(&app.description);
        }
        if !app.labels.is_empty() {
            properties.push(("labels", app.labels.join("\n")));
            // Ultralytics keeps its labels there.
            outdated.push("names");
        }
        if let Some(scaling) = app.scaling_left() {
            properties.push(("input mean", tensorlathe_ir::list(&scaling.mean)));
            properties.push(("input std", tensorlathe_ir::list(&scaling.std)));
            properties.extend(scaling.bgr.then(|| ("Image.BitmapPixelFormat", "Bgr8".into())));
            outdated.extend(["Image.BitmapPixelFormat", "Image.NominalPixelRange"]);
        }
        outdated.extend(properties.iter().map(|(key, _)| *key));
        self.model.metadata_props.retain(|entry| !outdated.iter().any(|key| key.eq_ignore_ascii_case(entry.key())));
        for (key, value) in properties {
            self.model.metadata_props.push(proto::Entry { key: Some(key.into()), value: Some(value) });
        }
        self
    }

    /// The names of the parts that the file has and that a result cannot hold.
    pub fn lost(&self, is_to_onnx: bool) -> Vec<&'static str> {
        let Self { model, graph } = self;
        let is_described = |port: &proto::ValueInfo| {
            let denotes = port.r#type.as_ref().is_some_and(|ty| !ty.denotation().is_empty());
            let has_named_axes = axes(port).iter().any(|axis| !axis.denotation().is_empty());
            denotes || has_named_axes || !port.doc_string().is_empty() || !port.metadata_props.is_empty()
        };
        let kept_in_onnx = [
            ("doc_string", !model.doc_string().is_empty() || !graph.doc_string().is_empty()),
            ("model_version", model.model_version() != 0),
            ("domain", !model.domain().is_empty()),
            ("metadata_props", !model.metadata_props.is_empty() || !graph.metadata_props.is_empty()),
            ("descriptions of inputs and outputs", graph.input.iter().chain(&graph.output).any(is_described)),
        ];
        let never_kept = [
            ("descriptions of nodes", !graph.node.is_empty()),
            ("training_info", !model.training_info.is_empty()),
            ("quantization_annotation", !graph.quantization_annotation.is_empty()),
        ];
        let mut lost = Vec::new();
        if !is_to_onnx {
            lost.extend(kept_in_onnx.into_iter().filter_map(|(name, is_present)| is_present.then_some(name)));
        }
        lost.extend(never_kept.into_iter().filter_map(|(name, is_present)| is_present.then_some(name)));
        // Every graph must have a name, so that alone is not worth a warning.
        if !is_to_onnx && !lost.is_empty() && !graph.name().is_empty() {
            lost.push("graph name");
        }
        lost
    }

    /// The fields of the model itself, for a result.
    pub(crate) fn model_fields(&self) -> proto::Model {
        proto::Model { training_info: vec![], ..self.model.clone() }
    }

    /// Puts the graph's fields, and those of its inputs and outputs, into a result's graph.
    pub(crate) fn annotate(&self, result: &mut proto::Graph) {
        if !self.graph.name().is_empty() {
            result.name.clone_from(&self.graph.name);
        }
        result.doc_string.clone_from(&self.graph.doc_string);
        result.metadata_props.clone_from(&self.graph.metadata_props);
        for (ports, sources) in [(&mut result.input, &self.graph.input), (&mut result.output, &self.graph.output)] {
            let sources: BTreeMap<&str, _> = sources.iter().map(|source| (source.name(), source)).collect();
            for port in ports {
                if let Some(source) = sources.get(port.name()) {
                    annotate_port(port, source);
                }
            }
        }
    }
}

fn axes(port: &proto::ValueInfo) -> &[proto::Dimension] {
    let shape = port.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref()?.shape.as_ref());
    shape.map_or(&[], |shape| &shape.dim)
}

fn annotate_port(port: &mut proto::ValueInfo, source: &proto::ValueInfo) {
    port.doc_string.clone_from(&source.doc_string);
    port.metadata_props.clone_from(&source.metadata_props);
    let (Some(ty), Some(source_type)) = (&mut port.r#type, &source.r#type) else { return };
    ty.denotation.clone_from(&source_type.denotation);
    let shape = ty.tensor_type.as_mut().and_then(|tensor| tensor.shape.as_mut());
    if let Some(shape) = shape.filter(|shape| shape.dim.len() == axes(source).len()) {
        for (axis, source_axis) in shape.dim.iter_mut().zip(axes(source)) {
            axis.denotation.clone_from(&source_axis.denotation);
        }
    }
}
