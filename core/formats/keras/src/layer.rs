//! Adds one call of a layer to the graph: a nested model, a wrapper around another layer, or a node of its own.

use serde_json::Value as Json;
use tensorlathe_format::source::{Attr, Attrs, ValueId};
use tensorlathe_ir::{DType, Result, limits};

use crate::assembler::{Arguments, Assembler};
use crate::config::{attrs_of, class_of, layers_of, name_of, unwrapped};
use crate::lower::FOR_TRAINING;
use crate::tfmot::WRAPPERS;
use crate::vocabulary::remarks_of;
use crate::weights::Weights;

/// Keras's own layers that work on text. They have no rule, but are not the user's code either.
const ON_TEXT: [&str; 4] = ["TextVectorization", "Hashing", "HashedCrossing", "DenseFeatures"];
/// The layers that may stand where another takes an activation.
const ACTIVATIONS: [&str; 6] = ["ReLU", "LeakyReLU", "ELU", "ThresholdedReLU", "Softmax", "Activation"];

/// Whether a layer's class belongs to Keras, and not to the user's code.
fn is_builtin(layer: &Json) -> bool {
    let package = layer["module"].as_str().unwrap_or("keras").split('.').next();
    matches!(package, Some("keras" | "tf_keras" | "tensorflow"))
}

/// Whether a layer, or one inside it, computes something else when it is told that it is in training.
fn heeds_training(layer: &Json) -> bool {
    let class = class_of(layer);
    FOR_TRAINING.split_whitespace().any(|name| name == class)
        || class.contains("BatchNormalization")
        || class == "RandomCrop"
        || WRAPPERS.contains(&class)
        || layers_of(layer).is_some()
}

/// The name of a layer's type policy, such as `mixed_float16` or `int8_from_float32`.
fn policy_of(config: &Json) -> &str {
    let policy = &config["dtype"]["config"];
    policy.get("mode").or(policy.get("name")).unwrap_or(&config["dtype"]).as_str().unwrap_or_default()
}

impl Assembler<'_> {
    /// Adds one call of a layer, and gives its results.
    pub fn add_layer(
        &mut self,
        layer: &Json,
        name: &str,
        mut arguments: Arguments,
        weights: &Weights,
    ) -> Result<Vec<ValueId>> {
        self.depth += 1;
        self.call_count += 1;
        ensure_limit!(
            self.depth < limits::NESTING && self.call_count < limits::NODES,
            "its models nest or repeat past the limits"
        );
        if !heeds_training(layer) {
            arguments.attrs.retain(|(name, _)| name != "training");
        }
        let results = match self.composite(layer, name, &arguments, weights)? {
            Some(results) => results,
            None => {
                let (op, attrs) = self.op_of(layer, weights);
                arguments.attrs.splice(..0, attrs);
                let remarks = remarks_of(&layer["config"], &arguments.attrs);
                let results = self.add_leaf(&op, class_of(layer), name, arguments, weights)?;
                if let Some(node) = self.graph.nodes.last_mut() {
                    node.remarks = remarks;
                }
                results
            }
        };
        self.depth -= 1;
        Ok(results)
    }

    /// Adds a layer that is made of others, if it is one.
    fn composite(
        &mut self,
        layer: &Json,
        name: &str,
        arguments: &Arguments,
        weights: &Weights,
    ) -> Result<Option<Vec<ValueId>>> {
        let config = &layer["config"];
        let activation = &config["activation"];
        let results = match (class_of(layer), layers_of(layer)) {
            (_, Some(layers)) => self.add_model(layer, layers, arguments, weights, &format!("{name}/"))?,
            ("Bidirectional", _) => self.bidirectional(config, name, arguments, weights)?,
            ("TimeDistributed", _) => self.time_distributed(config, name, arguments, weights)?,
            (class, _) if WRAPPERS.contains(&class) => return self.tfmot_wrapper(layer, name, arguments, weights),
            _ if !is_builtin(layer) => return Ok(None),
            // Training leaves the kernel normalized.
            ("SpectralNormalization", _) => {
                let mut inner = weights.of_wrapped();
                inner.entries.retain(|(path, _)| !path.trim_end_matches(":0").ends_with("vector_u"));
                self.add_layer(&config["layer"], name, arguments.clone(), &inner)?
            }
            ("RNN", _) if class_of(&config["cell"]) == "StackedRNNCells" => {
                self.stacked_cells(config, name, arguments, weights)?
            }
            ("LSTMCell" | "GRUCell" | "SimpleRNNCell", _) => self.single_step(layer, name, arguments, weights)?,
            // An activation that is a layer becomes a second node. A recurrent layer applies it at each step instead.
            _ if ACTIVATIONS.contains(&class_of(activation)) && config.get("recurrent_initializer").is_none() => {
                let mut linear = layer.clone();
                linear["config"]["activation"] = "linear".into();
                let sums = self.add_layer(&linear, &format!("{name}/linear"), arguments.clone(), weights)?;
                self.add_layer(activation, name, Arguments::of(&sums), &Weights::default())?
            }
            _ => return Ok(None),
        };
        Ok(Some(results))
    }

    /// The op of a layer that is one node, and its attributes. A layer that has no rule becomes the op `Code`.
    fn op_of(&mut self, layer: &Json, weights: &Weights) -> (String, Attrs) {
        let (op, mut attrs) = self.op_and_settings(layer, weights);
        let policy = policy_of(&layer["config"]);
        let is_quantized = policy.contains("int") || policy.contains("float8");
        if is_quantized && !weights.entries.is_empty() && !op.ends_with("Lookup") {
            attrs.push(("quantization".into(), policy.into()));
        }
        if !op.starts_with("ops.")
            && let Some(dtype) = DType::from_name(policy.trim_start_matches("mixed_"))
            && dtype.is_float()
            && dtype != DType::F32
        {
            self.other_floats.insert(dtype.name());
        }
        if is_builtin(layer) && (self.supported_ops.contains(op.as_str()) || ON_TEXT.contains(&class_of(layer))) {
            return (op, attrs);
        }
        let mut attrs = vec![("_layer".into(), name_of(layer).into())];
        if let Some(function) = op.strip_prefix("ops.") {
            attrs.push(("_function".into(), function.into()));
        }
        ("Code".into(), attrs)
    }

    /// The name that a layer's rule would have, and the settings that the rule would read.
    fn op_and_settings(&self, layer: &Json, weights: &Weights) -> (String, Attrs) {
        let class = class_of(layer);
        let config = &layer["config"];
        let mut attrs = attrs_of(config);
        if self.is_function(layer) {
            attrs.retain(|(name, _)| name != "function");
            if class == "Cast"
                && let Some(dtype) = config["dtype"].as_str()
            {
                attrs.push(("dtype".into(), dtype.into()));
            }
            let path = config["function"].as_str().unwrap_or(class);
            let function = path.rsplit('.').next().unwrap_or_default();
            return (format!("ops.{}", function.replace('_', "").to_ascii_lowercase()), attrs);
        }
        let mut op = class;
        match class {
            // An `RNN` around an `LSTMCell` is an `LSTM`, and so on.
            "RNN" => {
                if let Some(kind) = class_of(&config["cell"]).strip_suffix("Cell") {
                    op = kind;
                    attrs.retain(|(name, _)| name != "cell");
                    attrs.extend(attrs_of(&config["cell"]["config"]));
                }
            }
            "SyncBatchNormalization" | "BatchNormalizationV1" => op = "BatchNormalization",
            // A vocabulary that is no list is the path of a file on the machine that made the model.
            "IntegerLookup" | "StringLookup" if !unwrapped(&config["vocabulary"]).is_array() => {
                if let Some(tokens) = self.learnt_vocabulary(weights, class == "StringLookup") {
                    attrs.retain(|(name, _)| name != "vocabulary");
                    attrs.push(("vocabulary".into(), tokens));
                }
            }
            _ => {}
        }
        (op.to_string(), attrs)
    }

    /// Whether an entry among a model's layers is a function of `keras.ops` or of TensorFlow.
    fn is_function(&self, layer: &Json) -> bool {
        let class = class_of(layer);
        if matches!(class, "TFOpLambda" | "SlicingOpLambda") {
            return true;
        }
        if let Some(module) = layer["module"].as_str() {
            return module.contains(".ops.");
        }
        // An HDF5 file names no modules, but all layers except these two say whether they are trainable.
        let is_layer =
            layer["config"].get("trainable").is_some() || matches!(class, "Discretization" | "CategoryEncoding");
        self.release.major >= 3 && !is_layer
    }

    /// What `adapt` found, which an archive keeps in a text file with a token on each line.
    fn learnt_vocabulary(&self, weights: &Weights, is_of_strings: bool) -> Option<Attr> {
        let open = self.side_file?;
        let text = open(&format!("assets/{}vocabulary.txt", weights.folder)).ok()?.read_all().ok()?;
        let text = std::str::from_utf8(&text).ok()?;
        if is_of_strings {
            return Some(text.lines().collect::<Vec<_>>().into());
        }
        let tokens = text.split_whitespace().map(|token| token.parse().ok().map(Attr::Int));
        Some(Attr::List(tokens.collect::<Option<_>>()?))
    }
}
