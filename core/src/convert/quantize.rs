//! Conversion with post-training quantization.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use tensorlathe_data::Images;
use tensorlathe_data::samples::{self, Inputs, Preview, Sample, Samples};
use tensorlathe_files::Files;
use tensorlathe_files::checksum::CHECKSUM;
use tensorlathe_format::ImageLayout;
use tensorlathe_format::source::ValueId;
use tensorlathe_ir::{Constant, Graph, Result, Tensor, limits};
use tensorlathe_passes::{images, widen};
use tensorlathe_quantize::{Cause, MOST_SAMPLES, Mode, Noise, Recipe, Report, Work, causes_of_outputs};
use tensorlathe_runtime::Accelerator;

use super::{ConvertOptions, Converted};
use crate::check::Pair;
use crate::model::Model;
use crate::model::plan::in_scope;
use crate::model::sample::random_inputs;

const PREVIEWS: usize = 6;
const RANDOM: &str =
    "The ranges come from random inputs. They do for timing the model, but real inputs will fare worse.";

/// A quantized conversion.
pub struct Quantized {
    pub converted: Converted,
    pub report: Report,
    /// The settings with what was measured, which give the same file again without the data.
    pub recipe: Recipe,
}

impl Model {
    /// Converts the model, and quantizes it as `recipe` says. `data` holds samples of this model's inputs.
    #[doc(hidden)]
    pub async fn quantize(
        &self,
        options: &ConvertOptions,
        recipe: &Recipe,
        data: Option<&Files>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Quantized> {
        let mut outcome = self.quantize_on(options, recipe, data, accelerator, progress).await;
        if let Some(failure) = outcome.as_ref().err().filter(|error| error.is_of_the_device()) {
            let notice = Cause::new("device", None, format!("The CPU took over, since {failure}."));
            outcome = self.quantize_on(options, recipe, data, None, progress).await;
            outcome.iter_mut().for_each(|own| own.report.causes.push(notice.clone()));
        }
        outcome.map_err(|error| self.cannot("quantize", options.to, error))
    }

    /// The first pictures among `data`, as the model would get them.
    #[doc(hidden)]
    pub fn previews(&self, data: &Files, images: &Images) -> Result<Vec<Preview>> {
        samples::previews(data, &inputs_of(&self.lowered.graph), images, PREVIEWS)
    }

    async fn quantize_on(
        &self,
        options: &ConvertOptions,
        recipe: &Recipe,
        data: Option<&Files>,
        accelerator: Option<Rc<dyn Accelerator>>,
        progress: &dyn Fn(f32),
    ) -> Result<Quantized> {
        let target = options.to.required_quantized_target()?;
        let pipeline = &options.pipeline();
        let mut target_options = options.for_target();
        if recipe.mode == Mode::Int16x8 {
            target.allow_16_bit_activations(&mut target_options)?;
        }
        let (lowered, original) = self.prepared(options, pipeline)?;
        // Where the target has ops on 16-bit floats, such a model's weights are already as that mode would leave them.
        let stays_narrow = recipe.mode == Mode::Float16 && target.kernel_traits().computes_in_float16;
        let widens = !stays_narrow && widen::has_halves(&original);
        let graph = if widens { widen::wholly(&original)? } else { original.clone() };
        let graph = target.legalize(&graph, &mut target_options, pipeline, &options.pipeline())?;
        let options = ConvertOptions { opset: target_options.opset, ..options.clone() };
        self.refuse_past_the_limit(&graph, recipe.mode)?;
        let samples = |layout| self.samples(&lowered.graph, recipe, data, layout);
        let fusions = self.fusions(&graph);
        let own = samples(options.layout)?;
        let kept = self.kept_layers(&recipe.keep_float, &fusions)?;
        let weights = self.checksum()?;
        let progress = &|share: f32| progress(0.9 * share);
        let work = Work { graph: &graph, target, recipe, kept, weights, samples: own.as_ref(), progress };
        let (quantized, mut report, recipe) = work.run(accelerator.as_deref()).await?;
        let quantized = if widens { widen::with_ports_of(&original, &quantized)? } else { quantized };
        let suffix = format!("{:?}", recipe.mode).to_lowercase();
        let converted = self.written(quantized, &lowered, &options, pipeline, Some(&suffix), &|_| {})?;

        let samples = if options.layout.is_some() { samples(None)? } else { own };
        let notes = samples.iter().flat_map(|samples| &samples.notes);
        report.causes.extend(notes.map(|note| Cause::new("data", None, note)));
        // With nothing quantized, a ratio would only tell of the conversion.
        if let Some(samples) = samples.filter(|_| !report.layers.is_empty()) {
            let noise = self.noise(&converted.model, &samples, accelerator).await?;
            let simulated = std::mem::take(&mut report.outputs);
            for (name, noise) in noise.iter().filter(|(_, noise)| !noise.is_silent()) {
                let ratio = noise.decibels().min(simulated.get(name).copied().unwrap_or(f64::INFINITY));
                report.outputs.insert(name.clone(), ratio);
            }
            report.causes.extend(causes_of_outputs(&noise, &report.outputs));
            report.causes.extend(data.is_none().then(|| Cause::new("random", None, RANDOM)));
        }
        let ops: BTreeMap<_, _> = self.source.graph.all_nodes().map(|node| (&node.name, node.shown_op())).collect();
        for layer in &mut report.layers {
            ops.get(&layer.node).into_iter().for_each(|&op| layer.op = op.into());
            layer.fused = fusions.iter().filter(|own| *own.1 == layer.node).map(|own| own.0.to_string()).collect();
        }
        report.source_bytes = self.source.size;
        report.result_bytes = converted.bytes.len() as u64;
        Ok(Quantized { converted, report, recipe })
    }

    /// With a layout, they are turned to suit the result.
    fn samples(
        &self,
        graph: &Graph,
        recipe: &Recipe,
        data: Option<&Files>,
        layout: Option<ImageLayout>,
    ) -> Result<Option<Samples>> {
        let shared = Rc::new(graph.clone());
        let turned = move |Sample { name, inputs }: Sample| {
            let turn = |(tensor, port): (Tensor, &tensorlathe_ir::Port)| match layout {
                Some(layout) => images::turn(&shared, shared.given_inputs(), &port.name, &tensor, layout.order()),
                None => Ok(tensor),
            };
            Ok(Sample { name, inputs: inputs.into_iter().zip(shared.given_inputs()).map(turn).collect::<Result<_>>()? })
        };
        match (data, recipe.random_samples) {
            (Some(files), _) => {
                Samples::read(files, inputs_of(graph), &recipe.images, recipe.sample_rate, turned).map(Some)
            }
            (None, 0) => Ok(None),
            (None, count) => {
                let sized = Rc::new(self.sample_graphs()?.remove(0));
                let stream = move || {
                    let sized = sized.clone();
                    let turned = turned.clone();
                    let mut rng = fastrand::Rng::with_seed(0);
                    Box::new((1..=count).map(move |number| {
                        let inputs = random_inputs(&sized, &mut rng)?.into_iter().map(|own| own.1).collect();
                        turned(Sample { name: format!("random sample {number}"), inputs })
                    })) as _
                };
                Samples::new(stream).map(Some)
            }
        }
    }

    /// For each node that `graph` has no op of, the later one that it went into.
    fn fusions(&self, graph: &Graph) -> BTreeMap<&str, &str> {
        let source = &self.source.graph;
        let mut taken_by = HashMap::new();
        let mut fusions = BTreeMap::new();
        let ops = graph.nodes().iter().filter(|node| !node.operands.is_empty());
        let origins: HashSet<&str> = ops.map(|node| &*node.origin).collect();
        for node in source.order().into_iter().rev().map(|at| &source.nodes[at]) {
            let varies = |value: &&ValueId| self.lowered.values[value.0].elements.is_none();
            let later = node.outputs.iter().filter(varies).find_map(|value| taken_by.get(value).copied());
            let later = later.filter(|_| !origins.contains(&*node.name) && !node.inputs.is_empty());
            fusions.extend(later.map(|own| (&*node.name, own)));
            taken_by.extend(node.inputs.iter().flatten().map(|&value| (value, later.unwrap_or(&*node.name))));
        }
        fusions
    }

    /// The layers of these nodes and name scopes.
    fn kept_layers(&self, names: &[String], fusions: &BTreeMap<&str, &str>) -> Result<HashSet<String>> {
        let mut kept = HashSet::new();
        for name in names {
            let nodes: Vec<_> = self.source.graph.all_nodes().filter(|node| in_scope(&node.name, name)).collect();
            ensure_option!(!nodes.is_empty(), "there is no node or name scope \"{name}\" to keep in float");
            kept.extend(nodes.iter().map(|node| fusions.get(&*node.name).map_or(node.name.clone(), |&own| own.into())));
        }
        Ok(kept)
    }

    fn source_weights(&self) -> impl Iterator<Item = &Constant> {
        let constants = self.source.graph.values.iter().filter_map(|value| value.constant.as_ref());
        constants.chain(self.source.variables.iter().filter_map(|variable| variable.initial.as_ref()))
    }

    /// Refuses a result that must be too large, before any weight is read.
    fn refuse_past_the_limit(&self, graph: &Graph, mode: Mode) -> Result<()> {
        let elements = |constants: &mut dyn Iterator<Item = &Constant>| {
            constants.filter(|constant| constant.dtype().is_float()).map(Constant::count).fold(0, u64::saturating_add)
        };
        let mut used = graph.live_nodes().into_iter().filter_map(|node| graph.constant(*node.results.first()?));
        // The graph may hold a tied weight twice, and the source may hold weights that are not used.
        let count = elements(&mut used).min(elements(&mut self.source_weights()));
        let bytes = count.saturating_mul(if mode == Mode::Float16 { 2 } else { 1 });
        ensure_limit!(bytes <= limits::BYTES as u64, "its weights would take {bytes} bytes, past the limit of 2 GiB");
        Ok(())
    }

    fn checksum(&self) -> Result<u32> {
        let mut digest = CHECKSUM.digest();
        for constant in self.source_weights() {
            if constant.dtype().is_numeric() {
                digest.update(constant.tensor()?.bytes());
            }
        }
        Ok(digest.finalize())
    }

    /// Each output's noise in `other`.
    async fn noise(
        &self,
        other: &Model,
        samples: &Samples,
        accelerator: Option<Rc<dyn Accelerator>>,
    ) -> Result<BTreeMap<String, Noise>> {
        let mut pair = Pair::new(self, other, accelerator);
        let mut noise = BTreeMap::<String, Noise>::new();
        for sample in samples.some(MOST_SAMPLES) {
            let names = self.lowered.graph.given_inputs().iter().map(|port| port.name.clone());
            for (name, exact, rough) in pair.run(&names.zip(sample?.inputs).collect::<Vec<_>>(), &|_| {}).await? {
                noise.entry(name).or_default().add(&exact, &rough);
            }
        }
        Ok(noise)
    }
}

fn inputs_of(graph: &Graph) -> Inputs {
    graph.given_inputs().iter().map(|port| (port.name.clone(), graph.ty(port.value).clone())).collect()
}
