//! Runs two decoders one block at a time, to find what each layer of the result loses.
//!
//! Both graphs are cut at the residual sums, which have the same names in every format. The result's block is given the
//! source's features, and the source goes on from what it gives. So no weight moves from one model to the other, and
//! it does not matter that formats order and scale their weights differently. One block's weights are ready at a time.

use tensorlathe_architectures::{Interface, Network, names};
use tensorlathe_core::{DType, Model, OpenOptions, Result, Runner, Size, Tensor};

use super::measure::Prediction;
use super::report::Layer;
use super::text::SHORT_CONTEXT;
use crate::decoder::Gpu;
use crate::ports::{Feed, Inputs, Ports};
use crate::scores::Logits;

/// The time grows with this, times the number of layers.
const MOST_TOKENS: usize = 64;
/// Rounding to 4 bits moves what a block adds by up to half of its length, and other weights by all of it or more.
const WRONG_FROM: f32 = 0.8;
/// The first of these that a graph has is what its first layer takes.
const EMBEDDINGS: [&str; 3] = ["embeddings/add_positions", "embeddings/scale", "embeddings/tokens"];

pub struct Findings {
    pub layers: Vec<Layer>,
    pub first_wrong: Option<String>,
}

/// The embeddings, a layer's attention or feed-forward block, or what gives the logits.
#[derive(PartialEq)]
struct Block {
    name: String,
    layer: String,
    /// The name of the value that it gives.
    result: String,
}

fn blocks_of(model: &Model) -> Option<Vec<Block>> {
    let has = |name: &str| model.source.graph.values.iter().any(|value| value.name == name);
    let outer = |name: &str, result: &str| Block { name: name.into(), layer: name.into(), result: result.into() };
    let mut blocks = vec![outer("embeddings", EMBEDDINGS.into_iter().find(|name| has(name))?)];
    let inner = (0..).flat_map(|layer| ["attention", "feed_forward"].map(|kind| (format!("layers.{layer}"), kind)));
    let inner = inner.map(|(layer, kind)| Block {
        name: format!("{layer}/{kind}"),
        result: format!("{layer}/{kind}/sum"),
        layer,
    });
    blocks.extend(inner.take_while(|block| has(&block.result)));
    blocks.push(outer("output", names::LOGITS));
    Some(blocks)
}

/// One block of one model, with its weights ready.
struct Cut<'a> {
    runner: Runner,
    ports: Ports,
    empty_cache: Inputs,
    /// The input of the features, which the embeddings lack.
    input: Option<(String, DType)>,
    tokens: &'a [u32],
}

impl<'a> Cut<'a> {
    /// It is `None` if the block cannot be cut out, since an op is fused across its start.
    fn new(
        model: &Model,
        start: Option<(&str, usize)>,
        block: &Block,
        tokens: &'a [u32],
        gpu: &Gpu,
    ) -> Result<Option<Self>> {
        let whole_ports = Ports::of(model)?;
        let length = whole_ports.fixed_length().unwrap_or(tokens.len());
        let mut options = OpenOptions::default();
        options.outputs = vec![block.result.clone()];
        if let Some((name, width)) = start {
            options.inputs = vec![name.into()];
            options.shapes.insert(name.into(), [1, length, width].map(|size| Size::Fixed(size as u64)).into());
        }
        let mut cut = model.edited(&options)?;
        let graph = &model.source.graph;
        let mut needed_nodes = graph.nodes.iter().zip(&cut.lowered.needed).filter(|(_, is_needed)| **is_needed);
        if needed_nodes
            .any(|(node, _)| node.outputs.iter().any(|value| options.inputs.contains(&graph.values[value.0].name)))
        {
            return Ok(None);
        }
        let (features, others): (Vec<_>, Vec<_>) =
            cut.inputs().into_iter().partition(|input| options.inputs.contains(&input.name));
        let ports = Ports::among(others)?;
        // A model that takes one token at a time needs its cache.
        let cache_pairs = if length < tokens.len() { ports.cache_pairs() } else { vec![] };
        if !cache_pairs.is_empty() {
            options.outputs.extend(cache_pairs.iter().map(|(output, _)| output.clone()));
            cut = model.edited(&options)?;
        }
        let mut runner = cut.runner(gpu.clone());
        runner.feed_back(&cache_pairs)?;
        let input = features.into_iter().next().and_then(|input| Some((input.name, DType::from_name(&input.dtype?)?)));
        Ok(Some(Self {
            runner,
            empty_cache: ports.empty_cache(1, &|| Ok(None))?,
            ports: ports.taking(length),
            input,
            tokens,
        }))
    }

    /// Takes and gives `float32[tokens, features]`.
    async fn run(&mut self, features: Option<&Tensor>) -> Result<Tensor> {
        self.runner.reset();
        let length = self.ports.fixed_length().unwrap_or(self.tokens.len());
        let mut results: Vec<f32> = vec![];
        for (index, chunk) in self.tokens.chunks(length).enumerate() {
            let start = index * length;
            let mut inputs = self.ports.inputs(&Feed { rows: &[chunk], start, padding: 0 })?;
            inputs.extend(self.empty_cache.iter().filter(|_| start == 0).cloned());
            if let Some(((name, dtype), features)) = self.input.as_ref().zip(features) {
                let width = features.shape()[1];
                let rows = features.words::<f32>()[start * width..][..chunk.len() * width].to_vec();
                inputs.push((name.clone(), Tensor::new(&[1, chunk.len(), width], rows)?.cast(*dtype)?));
            }
            let outputs = self.runner.run(&inputs, &|_| {}).await?.outputs;
            results.extend(outputs[0].1.cast(DType::F32)?.words::<f32>());
        }
        Tensor::new(&[self.tokens.len(), results.len() / self.tokens.len()], results)
    }
}

fn rows_of(features: &Tensor) -> impl Iterator<Item = &[f32]> {
    features.words::<f32>().chunks_exact(features.shape()[1])
}

/// Whether, for most tokens, the result's block gives something else altogether. `residual` is what both add to.
fn is_wrong(residual: Option<&Tensor>, ours: &Tensor, theirs: &Tensor) -> bool {
    let distance =
        |first: &[f32], second: &[f32]| first.iter().zip(second).map(|(x, y)| (x - y) * (x - y)).sum::<f32>().sqrt();
    let zeros = vec![0.0; ours.shape()[1]];
    let mut bases = residual.into_iter().flat_map(rows_of);
    let is_near = |(our_row, their_row): &(&[f32], &[f32])| {
        distance(our_row, their_row) <= WRONG_FROM * distance(our_row, bases.next().unwrap_or(&zeros))
    };
    2 * rows_of(ours).zip(rows_of(theirs)).filter(is_near).count() < ours.shape()[0]
}

fn mean_divergence(ours: &Tensor, theirs: &Tensor) -> Result<f64> {
    let count = ours.shape()[0];
    let logits = [Logits::new(ours, 0..count)?, Logits::new(theirs, 0..count)?];
    let mut sum = 0.0;
    for (our_row, their_row) in logits[0].rows().zip(logits[1].rows()).skip(SHORT_CONTEXT) {
        let [source, result] = Prediction::pair([our_row, their_row])?;
        sum += source.divergence(&result);
    }
    Ok(sum / (count - SHORT_CONTEXT) as f64)
}

fn without_cache(model: &Model) -> Result<Model> {
    let graph_of = |network: &Network| model.with_source(network.source(Interface::WITHOUT_CACHE)?);
    model.source.extras().map_or_else(|| Ok(model.clone()), graph_of)
}

/// It is `None` if the two do not have the same blocks. Without `measures_loss`, it only looks for a wrong one.
pub async fn examine(
    models: [&Model; 2],
    tokens: &[u32],
    measures_loss: bool,
    gpu: &Gpu,
    progress: &dyn Fn(f32),
) -> Result<Option<Findings>> {
    let tokens = &tokens[..tokens.len().min(MOST_TOKENS)];
    let [source, result] = [without_cache(models[0])?, without_cache(models[1])?];
    let Some(blocks) = blocks_of(&source).filter(|blocks| Some(blocks) == blocks_of(&result).as_ref()) else {
        return Ok(None);
    };
    let mut findings = Findings { layers: vec![], first_wrong: None };
    // The source's features, and those of the source with each layer so far taken from the result.
    let mut features: Option<Tensor> = None;
    let mut mixed: Vec<(&str, Tensor)> = vec![];
    for (index, block) in blocks.iter().enumerate() {
        let start = features.as_ref().map(|features| (blocks[index - 1].result.as_str(), features.shape()[1]));
        let cuts = [Cut::new(&source, start, block, tokens, gpu)?, Cut::new(&result, start, block, tokens, gpu)?];
        let [Some(mut our_block), Some(mut their_block)] = cuts else { return Ok(None) };
        let ours = our_block.run(features.as_ref()).await?;
        let theirs = their_block.run(features.as_ref()).await?;
        let is_last = index + 1 == blocks.len();
        if !is_last && ours.shape() != theirs.shape() {
            return Ok(None);
        }
        if findings.first_wrong.is_none() && is_wrong(features.as_ref().filter(|_| !is_last), &ours, &theirs) {
            findings.first_wrong = Some(block.name.clone());
        }
        let starts_layer = mixed.last().is_none_or(|(layer, _)| *layer != block.layer);
        for (layer, state) in &mut mixed {
            let cut = if *layer == block.layer { &mut their_block } else { &mut our_block };
            let next = cut.run(Some(&*state)).await?;
            match is_last {
                true => findings.add(layer, mean_divergence(&ours, &next)?),
                false => *state = next,
            }
        }
        if measures_loss && is_last {
            findings.add(&block.layer, mean_divergence(&ours, &theirs)?);
        } else if measures_loss && starts_layer {
            mixed.push((&block.layer, theirs));
        }
        features = Some(ours);
        let share = (index + 1) as f32 / blocks.len() as f32;
        progress(if measures_loss { share * share } else { share });
    }
    let total: f64 = findings.layers.iter().map(|layer| layer.divergence).sum();
    for layer in findings.layers.iter_mut().filter(|_| total > 0.0) {
        layer.share = layer.divergence / total;
    }
    Ok(Some(findings))
}

impl Findings {
    fn add(&mut self, layer: &str, divergence: f64) {
        self.layers.push(Layer { name: layer.into(), divergence, share: 0.0 });
    }
}
