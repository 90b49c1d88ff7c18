//! Says how to get a graph for weights that have none.

use tensorlathe_ir::Error;
use tensorlathe_pickle::Risk;

use crate::checkpoint::Loading;
use crate::{Checkpoint, Kind};

const PICTURE: &str = "torch.randn(1, 3, 224, 224)";
const TOKENS: &str = "torch.ones(1, 8, dtype=torch.long)";

impl Checkpoint {
    /// Why there is nothing to run, and what the [lines of Python](Self::export_lines) need from the user.
    pub(crate) fn export_advice(&self) -> String {
        let reason = match self.format {
            Kind::TorchScript => "TorchScript's code is not read, so there is no graph to run or to convert",
            _ => "this file holds weights, but no graph to run or to convert",
        };
        let (_, loading) = self.loading_lines();
        let needs =
            if loading.contains("MyModel") { "your model's class and an example input" } else { "an example input" };
        let cause = match (&self.refusal, self.format) {
            (Some(refusal), _) => format!(" ({refusal})"),
            (None, Kind::Safetensors) => " (a language model opens as its folder, with its config.json)".into(),
            (None, _) => String::new(),
        };
        format!(
            "{reason}{cause}. To export one, put {needs} in these lines of Python, and open the file that they write"
        )
    }

    /// Three lines that load the weights into a module, and export that.
    pub(crate) fn export_lines(&self) -> String {
        let (imports, loading) = self.loading_lines();
        let input = if imports.contains("transformers") { TOKENS } else { PICTURE };
        let export = match self.format {
            // `torch.export` does not take a script module.
            Kind::TorchScript => format!("torch.onnx.export(model.eval(), ({input},), \"model.onnx\", dynamo=False)"),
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
        let from_safetensors = |path: &str| format!("model = MyModel(); safetensors.torch.load_model(model, {path})");
        let pretrained = |options: &str| {
            let loading = format!("model = transformers.AutoModel.from_pretrained({folder}{options})");
            let remark = "# AutoModel leaves out the head; name your model's class to keep it.";
            ("torch, transformers", format!("{loading}; model.config.use_cache = False  {remark}"))
        };
        let is_dangerous = self.globals.iter().any(|global| Risk::of(global) == Risk::Dangerous);
        match (self.format, self.loading) {
            // Recent releases have dropped the public name of this function, `torch.jit.load`.
            (Kind::TorchScript, _) => {
                ("torch", format!("model = torch.jit._serialization.load({path}, map_location=\"cpu\")"))
            }
            (Kind::Gguf, _) => pretrained(&format!(", gguf_file={}", quoted(self.name()))),
            (Kind::Npz, _) => (
                "numpy, torch",
                from_state(format!("{{k: torch.from_numpy(v) for k, v in numpy.load({path}).items()}}")),
            ),
            // A dangerous file should not be loaded, and `torch.load` takes no plain pickle.
            _ if is_dangerous || self.format == Kind::Pickle => {
                let loading = from_safetensors(&quoted(&self.converted_name()));
                ("torch, safetensors.torch", format!("{loading}  # First convert to this file with Tensorlathe."))
            }
            (_, Loading::Pretrained) => pretrained(""),
            (Kind::Safetensors, _) => ("torch, safetensors.torch", from_safetensors(&path)),
            _ => ("torch", self.loading_by_torch(&path)),
        }
    }

    fn loading_by_torch(&self, path: &str) -> String {
        // With `weights_only`, PyTorch refuses even NumPy's arrays and numbers.
        let is_refused = |global: &String| Risk::of(global) != Risk::Data || global.starts_with("numpy.");
        let (weights_only, remark) = if self.globals.iter().any(is_refused) {
            ("False", "  # This runs the file's code, so you must trust it.")
        } else {
            ("True", "")
        };
        let loaded = format!("torch.load({path}, map_location=\"cpu\", weights_only={weights_only})");
        match self.loading {
            Loading::Module => format!("model = {loaded}{remark}"),
            Loading::Within(key) => format!("model = MyModel(); model.load_state_dict({loaded}[\"{key}\"]){remark}"),
            _ => format!("model = MyModel(); model.load_state_dict({loaded}){remark}"),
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
