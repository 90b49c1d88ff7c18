//! Says how to get a graph for weights that have none.

use tensorlathe_ir::Error;
use tensorlathe_pickle::Risk;

use crate::checkpoint::Loading;
use crate::{Checkpoint, Format};

const PICTURE: &str = "torch.randn(1, 3, 224, 224)";
const TOKENS: &str = "torch.ones(1, 8, dtype=torch.long)";

impl Checkpoint {
    /// Why there is nothing to run, and what the [lines of Python](Self::export_lines) need from the user.
    pub(crate) fn export_advice(&self) -> String {
        let reason = match self.format {
            Format::TorchScript => "TorchScript's code is not read, so there is no graph to run or to convert",
            _ => "this file holds weights, but no graph to run or to convert",
        };
        let (_, loading) = self.loading_lines();
        let needs =
            if loading.contains("MyModel") { "your model's class and an example input" } else { "an example input" };
        format!("{reason}. To export one, put {needs} in these lines of Python, and open the file that they write")
    }

    /// Three lines that load the weights into a module, and export that.
    pub(crate) fn export_lines(&self) -> String {
        let (imports, loading) = self.loading_lines();
        let input = if imports.contains("transformers") { TOKENS } else { PICTURE };
        let export = match self.format {
            // `torch.export` does not take a script module.
            Format::TorchScript => format!("torch.onnx.export(model.eval(), ({input},), \"model.onnx\", dynamo=False)"),
            _ => format!("torch.export.save(torch.export.export(model.eval(), ({input},)), \"model.pt2\")"),
        };
        format!("import {imports}\n{loading}\n{export}")
    }

    /// The modules to import, and the statements that make `model`.
    fn loading_lines(&self) -> (&'static str, String) {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let path = quoted(&self.path);
        let folder = quoted(self.path.rsplit_once('/').map_or(".", |(folder, _)| folder));
        let from_state = |state: String| format!("model = MyModel(); model.load_state_dict({state})");
        let safe_load = format!("torch.load({path}, map_location=\"cpu\", weights_only=True)");
        let pretrained = |options: &str| {
            let loading = format!("model = transformers.AutoModel.from_pretrained({folder}{options})");
            ("torch, transformers", format!("{loading}; model.config.use_cache = False"))
        };
        let is_dangerous = self.globals.iter().any(|global| Risk::of(global) == Risk::Dangerous);
        match (self.format, self.loading) {
            // Recent releases have dropped the public name of this function, `torch.jit.load`.
            (Format::TorchScript, _) => {
                ("torch", format!("model = torch.jit._serialization.load({path}, map_location=\"cpu\")"))
            }
            (Format::Gguf, _) => pretrained(&format!(", gguf_file={}", quoted(self.name()))),
            (Format::Npz, _) => (
                "numpy, torch",
                from_state(format!("{{k: torch.from_numpy(v) for k, v in numpy.load({path}).items()}}")),
            ),
            (_, Loading::Pretrained) => pretrained(""),
            (Format::Safetensors, _) => {
                ("torch, safetensors.torch", format!("model = MyModel(); safetensors.torch.load_model(model, {path})"))
            }
            (_, Loading::Module) if !is_dangerous => {
                let load = safe_load.replace("weights_only=True)", "weights_only=False)");
                ("torch", format!("model = {load}  # This runs the file's code, so you must trust it."))
            }
            (_, Loading::Within(key)) => ("torch", from_state(format!("{safe_load}[\"{key}\"]"))),
            _ => ("torch", from_state(safe_load)),
        }
    }

    /// The error for options such as an input's shape.
    pub fn takes_no_options(&self) -> Error {
        bad_option!("this file holds weights without a graph, so the options for a model do not apply")
            .in_file(&self.path)
    }

    /// The error for any work that needs a graph.
    pub fn lacks_a_graph(&self) -> Error {
        Error::unsupported(format!("{}:\n\n{}", self.export_advice(), self.export_lines())).in_file(&self.path)
    }
}
