//! Merges a LoRA adapter, as PEFT saves it, into a network: <https://huggingface.co/docs/peft/developer_guides/checkpoint>.
//!
//! A merged weight is a recipe like any other constant, and is computed each time that it is needed.

use std::collections::BTreeMap;

use serde_json::Value;
use tensorlathe_architectures::{Network, Part, Place, Weight};
use tensorlathe_builder::{constant_of, transposed};
use tensorlathe_files::{File, Files, Notes, outermost};
use tensorlathe_format::Folder;
use tensorlathe_ir::prim::{Binary, MatMul};
use tensorlathe_ir::{Constant, DType, Result, Tensor, list};
use tensorlathe_weight_files::Entry;

use crate::config::{Config, is_among, read_fields, refusal};
use crate::weights::{entries_of, in_rows, module_name};

/// Settings of training, and those that only say which tensors the adapter has.
const IDLE_SETTINGS: &str = "*_version *_dropout *_modules *_pattern auto_mapping base_model_name_or_path revision \
    task_type inference_mode r bias lora_bias fan_in_fan_out modules_to_save layers_to_transform megatron_core \
    qalora_group_size eva_config runtime_config";
/// The other ways to start training also change the base's weights.
const PLAIN_STARTS: &str = "gaussian eva orthogonal";

/// An adapter's settings, and those of its tensors that are not merged yet.
struct Adapter {
    alpha: f32,
    /// The alphas of the modules whose names end so.
    special_alphas: Vec<(String, f32)>,
    divides_by_root: bool,
    tensors: BTreeMap<String, Entry>,
}

/// Merges the adapter among the files, if there is one, and gives a remark that says so.
pub fn merge(network: &mut Network, files: &Files) -> Result<Option<String>> {
    let folder = Folder { files, visible: files.visible(&Notes::default()) };
    let config = match outermost(folder.named("adapter_config.json"))[..] {
        [] => return Ok(None),
        [config] => config,
        ref several => {
            let paths = Network::some_names(several.iter().map(|file| &file.path));
            bail!("there are several adapters here ({paths}); open the model with one of them")
        }
    };
    let merged = Adapter::read(config, &folder).and_then(|adapter| adapter.merge_into(network));
    let count = merged.map_err(|error| error.within(format_args!("the adapter {}", config.path)))?;
    Ok(Some(format!("the LoRA adapter of {} is merged into {count} weights", config.path)))
}

impl Adapter {
    fn read(file: &File, folder: &Folder) -> Result<Self> {
        let config = Config::new(read_fields(file)?, None);
        let kind = config.required(Config::text, "peft_type")?;
        if kind != "LORA" {
            return Err(refusal("peft_type", &kind.into()));
        }
        let mut special_alphas = vec![];
        for (ending, alpha) in config.object("alpha_pattern")?.into_iter().flatten() {
            let is_plain = ending.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
            let alpha = alpha.as_f64().filter(|_| is_plain);
            let alpha = alpha.ok_or_else(|| refusal("alpha_pattern", &ending.as_str().into()))?;
            special_alphas.push((ending.clone(), alpha as f32));
        }
        let alpha = config.required(Config::number, "lora_alpha")?;
        let divides_by_root = config.is_on("use_rslora")?;
        config.refuse_rest(|key, value| match value {
            _ if is_among(IDLE_SETTINGS, key) => true,
            Value::Bool(is_on) => !is_on || key == "init_lora_weights",
            Value::String(start) => key == "init_lora_weights" && is_among(PLAIN_STARTS, start),
            Value::Object(fields) => fields.is_empty(),
            _ => false,
        })?;

        let mut weights =
            ["adapter_model.safetensors", "adapter_model.bin"].into_iter().flat_map(|name| folder.named(name));
        let Some(weights) = weights.find(|weights| weights.folder() == file.folder()) else {
            bail!("adapter_model.safetensors is missing")
        };
        let tensors = entries_of(weights)?.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
        Ok(Self { alpha, special_alphas, divides_by_root, tensors })
    }

    /// Takes out a module's tensor, whatever comes before the module's name.
    fn take(&mut self, module: &str, kind: &str) -> Result<Option<Weight>> {
        let ending = format!(".{module}.{kind}");
        let name = self.tensors.keys().find(|name| name.ends_with(&ending)).cloned();
        name.and_then(|name| self.tensors.remove(&name)).map(Weight::of_entry).transpose()
    }

    /// The same for a tensor that the adapter has whole, in place of the base's.
    fn take_whole(&mut self, module: &str, kind: &str) -> Result<Option<Weight>> {
        Ok(self.take(module, kind)?.or(self.take(module, &format!("base_layer.{kind}"))?))
    }

    /// Gives the number of weights that have changed.
    fn merge_into(mut self, network: &mut Network) -> Result<usize> {
        let base = network.clone();
        let mut count = 0;
        for (place, module, _) in base.architecture.places(&base.settings) {
            let module = module_name(&base, place, module);
            if let Some(bias) = self.take_whole(&module, "bias")? {
                network.biases.insert(place, bias);
            }
            let Some(weight) = self.adapted(&base, place, &module)? else { continue };
            // An adapter of a tied table changes only the embeddings, or only the logits.
            if place.part == Part::Tokens
                && base.architecture.is_decoder
                && let Some(output) = base.output_weight()
            {
                let untied = Weight { name: "lm_head.weight".into(), ..output.clone() };
                network.weights.entry(Part::Output.into()).or_insert(untied);
            }
            network.weights.insert(place, weight);
            count += 1;
        }
        let unplaced = Network::some_names(self.tensors.keys());
        ensure!(unplaced.is_empty(), "these tensors fit nothing in the base model: {unplaced}");
        Ok(count)
    }

    /// A place's weight, if the adapter changes it.
    fn adapted(&mut self, base: &Network, place: Place, module: &str) -> Result<Option<Weight>> {
        let original = if place.part == Part::Output { base.output_weight() } else { base.weights.get(&place) };
        let Some(original) = original else { return Ok(None) };
        let mut values = None;
        if let Some(whole) = self.take_whole(module, "weight")? {
            values = Some(in_rows(base, place.part, &whole.values)?.unwrap_or(whole.values));
        }
        if let Some(change) = self.change(module, place.part)? {
            let before = values.as_ref().unwrap_or(&original.values).cast(DType::F32)?;
            let [found, wanted] = [&change, &before].map(|matrix| list(matrix.shape()));
            ensure!(found == wanted, "it is for another model: it has {module} as {found}, and the base as {wanted}");
            values = Some(constant_of(Binary::Add, vec![before, change])?);
        }
        let name = if place.part == Part::Output { format!("{module}.weight") } else { original.name.clone() };
        Ok(values.map(|values| Weight { name, values, entry: None }))
    }

    /// The product of a module's two factors, scaled.
    fn change(&mut self, module: &str, part: Part) -> Result<Option<Constant>> {
        let [down, up] = match part.is_table() {
            true => ["lora_embedding_A", "lora_embedding_B"],
            false => ["lora_A.weight", "lora_B.weight"],
        };
        let [down, up] = match [self.take(module, down)?, self.take(module, up)?] {
            [None, None] => return Ok(None),
            [Some(down), Some(up)] => [down.values.cast(DType::F32)?, up.values.cast(DType::F32)?],
            _ => bail!("it has only one of the two factors for {module}"),
        };
        let (&[rank @ (1..), _], &[_, _]) = (down.shape(), up.shape()) else {
            bail!("its factors for {module} are no matrices")
        };
        let applies = |ending: &str| {
            format!(".{module}").ends_with(&format!(".{ending}")) || ending.ends_with(&format!(".{module}"))
        };
        let alpha =
            self.special_alphas.iter().find(|(ending, _)| applies(ending)).map_or(self.alpha, |(_, alpha)| *alpha);
        let divisor = if self.divides_by_root { (rank as f32).sqrt() } else { rank as f32 };
        let scale = Tensor::new(&[1, 1], vec![alpha / divisor])?.into();
        let up = constant_of(Binary::Mul, vec![up, scale])?;
        // The factors are transposed, and not their product, so that its rows can be computed a few at a time.
        let factors =
            if part.is_table() { vec![transposed(&down, &[1, 0])?, transposed(&up, &[1, 0])?] } else { vec![up, down] };
        constant_of(MatMul::default(), factors).map(Some)
    }
}
