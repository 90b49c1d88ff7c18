//! Feeds tokens to a decoder of any format, and keeps its cache.

use std::rc::Rc;

use tensorlathe_architectures::{self as architectures, Cache, Interface, Network, names};
use tensorlathe_core::{Accelerator, Model, OpenOptions, Placement, Result, Runner, Size, Tensor};

use crate::folder::Folder;
use crate::ports::{Feed, Inputs, Ports, Purpose, takes};
use crate::scores::Logits;

/// A run of more tokens is no faster for each, and its tensors fall out of the processor's caches.
const MOST_TOKENS_IN_A_RUN: usize = 512;
/// The same where each token gets logits, which take up to a megabyte.
pub(crate) const MOST_SCORED_IN_A_RUN: usize = 64;
/// A model whose logits are for fewer things than this is a classifier.
const SMALLEST_VOCABULARY: u64 = 64;
/// The signatures of a TFLite decoder. The first only fills the cache, a fixed number of tokens at a time.
const PREFILL: &str = "prefill";
const DECODE: &str = "decode";

pub type Gpu = Option<Rc<dyn Accelerator>>;

fn has_signature(model: &Model, signature: &str) -> bool {
    model.source.signatures.iter().any(|key| key == signature)
}

fn at_signature(model: &Model, signature: &str) -> Result<Model> {
    let mut options = OpenOptions::default();
    options.signature = Some(signature.into());
    model.edited(&options)
}

/// Whether a model predicts the next token, so that it can generate text. This reads no file.
pub fn is_decoder(model: &Model) -> bool {
    if !takes(model, Purpose::Tokens) {
        return false;
    }
    if has_signature(model, DECODE) {
        return true;
    }
    let Some(logits) = model.lowered.outputs.iter().find(|port| port.name == names::LOGITS) else { return false };
    if let Some(network) = model.source.extras::<Network>() {
        return network.architecture.is_decoder;
    }
    let is_few = |dim| matches!(Size::of_dim(dim), Size::Fixed(count) if count < SMALLEST_VOCABULARY);
    let dims = model.lowered.values[logits.value.0].dims.as_deref();
    let scores_tokens = dims.is_none_or(|dims| matches!(dims, [_, _, last] if !is_few(last)));
    takes(model, Purpose::Cache) || (scores_tokens && !takes(model, Purpose::TokenTypes))
}

/// Seeded inputs for the usual check of a network's decoder against another, which would otherwise also try masks that
/// mean nothing, such as one that hides every token. It is `None` for any other models.
pub fn inputs_to_check(source: &Model, result: &Model) -> Result<Option<Vec<(String, Tensor)>>> {
    if source.source.extras::<Network>().is_none() || !is_decoder(source) || !is_decoder(result) {
        return Ok(None);
    }
    let mut inputs = source.sample_inputs()?.remove(0);
    for (_, mask) in inputs.iter_mut().filter(|(name, _)| name == names::MASK) {
        *mask = Tensor::from_ints(mask.dtype(), mask.shape(), vec![1; mask.count()])?;
    }
    Ok(Some(inputs))
}

/// One graph of a decoder, with its weights ready.
struct Graph {
    runner: Runner,
    ports: Ports,
}

impl Graph {
    fn new(model: &Model, gpu: &Gpu) -> Result<Self> {
        Ok(Self { runner: model.runner(gpu.clone()), ports: Ports::of(model)? })
    }
}

/// A decoder in the middle of one sequence.
pub(crate) struct Decoder {
    main: Graph,
    prefill: Option<Graph>,
    empty_cache: Inputs,
    /// The cache that the main graph's next run is given, unless it goes on with what its last run left.
    given_cache: Option<Inputs>,
    /// The tokens that have been fed.
    tokens: Vec<u32>,
    most_in_a_run: usize,
    /// Past so many tokens, all positions are rotated at other frequencies, and so the cache is made anew.
    long_from: Option<usize>,
    /// The most tokens that a sequence can have.
    pub context: usize,
    /// How many rows its table of tokens has, if that is known.
    pub table_rows: Option<usize>,
    pub placement: Placement,
}

impl Decoder {
    /// With `scores_all` it gives logits for each token that it is fed. Otherwise it may give only the last one's.
    pub fn new(model: &Model, folder: &Folder, gpu: &Gpu, scores_all: bool) -> Result<Self> {
        Self::open(model, folder, gpu, scores_all).map_err(|error| error.in_file(model.name()))
    }

    fn open(model: &Model, folder: &Folder, gpu: &Gpu, scores_all: bool) -> Result<Self> {
        let network = model.source.extras::<Network>();
        let fills_gaps = folder.settings("config.json")?["architectures"].to_string().contains("MaskedLM");
        if !is_decoder(model) || fills_gaps {
            return Err(bad_option!("it is no decoder, which takes tokens and gives the logits of the next one"));
        }
        let logits = if scores_all { architectures::Logits::All } else { architectures::Logits::Last };
        let interface = Interface { cache: Cache::Growing, logits, ..Interface::WITHOUT_CACHE };
        let stepping = match network {
            Some(network) => model.with_source(network.source(interface)?)?,
            None if has_signature(model, DECODE) => at_signature(model, DECODE)?,
            None => model.clone(),
        };
        let mut main = Graph::new(&stepping, gpu)?;
        main.runner.feed_back(&main.ports.cache_pairs())?;
        let prefill = has_signature(model, PREFILL).then(|| Graph::new(&at_signature(model, PREFILL)?, gpu));
        let empty_cache = main.ports.empty_cache(1, &|| folder.head_width())?;

        let fixed_length = main.ports.fixed_length();
        let room = if empty_cache.is_empty() { fixed_length } else { main.ports.capacity() };
        if let Some(length @ 2..) = fixed_length.filter(|_| !empty_cache.is_empty()) {
            unsupported!("it has a cache and takes just {length} tokens, so it cannot go on by one");
        }
        let gives_all_logits = scores_all || network.is_none();
        let most_in_a_run = if gives_all_logits { MOST_SCORED_IN_A_RUN } else { MOST_TOKENS_IN_A_RUN };
        // A check feeds both of its models alike, and a graph does not tell of its frequencies.
        let rotary = network.filter(|_| !scores_all).and_then(|network| network.settings.rotary.as_ref());
        Ok(Self {
            prefill: prefill.transpose()?,
            given_cache: Some(empty_cache.clone()),
            tokens: vec![],
            most_in_a_run: if empty_cache.is_empty() { usize::MAX } else { fixed_length.unwrap_or(most_in_a_run) },
            long_from: rotary.and_then(|rotary| rotary.long_divisors()).map(|(_, context)| context),
            context: room.into_iter().chain(folder.context()?).min().unwrap_or(usize::MAX),
            table_rows: network.map(|network| network.settings.vocabulary),
            placement: Placement::default(),
            empty_cache,
            main,
        })
    }

    /// Starts another sequence. The weights stay ready.
    pub fn reset(&mut self) {
        self.main.runner.reset();
        self.given_cache = Some(self.empty_cache.clone());
        self.tokens.clear();
    }

    /// Prepares the weights, for runs of several tokens and of one.
    pub async fn warm_up(&mut self, progress: &dyn Fn(f32)) -> Result<()> {
        self.reset();
        self.read(&[0; 3][..self.context.min(3)], progress).await?;
        self.reset();
        self.read(&[0], &|_| {}).await.map(drop)
    }

    /// Feeds tokens, of which there must be one at least. The last row of the result is for the last of them.
    pub async fn read(&mut self, tokens: &[u32], progress: &dyn Fn(f32)) -> Result<Logits> {
        let start = self.tokens.len();
        if start > 0 && self.long_from.is_some_and(|long_from| (start..start + tokens.len()).contains(&long_from)) {
            let all = [&self.tokens, tokens].concat();
            self.reset();
            return self.run(&all, progress).await;
        }
        let is_long = start == 0 && self.long_from.is_some_and(|long_from| tokens.len() > long_from);
        let mut done = self.prefill(tokens, progress).await?;
        loop {
            let count = (tokens.len() - done).min(if is_long { usize::MAX } else { self.most_in_a_run });
            let progress = |share: f32| progress((done as f32 + share * count as f32) / tokens.len() as f32);
            let logits = self.run(&tokens[done..done + count], &progress).await?;
            done += count;
            if done == tokens.len() {
                return Ok(logits);
            }
        }
    }

    /// Feeds tokens, and gives a row of logits for each.
    pub async fn score(&mut self, tokens: &[u32]) -> Result<Vec<Logits>> {
        let mut runs = vec![];
        for chunk in tokens.chunks(self.most_in_a_run) {
            let logits = self.run(chunk, &|_| {}).await?;
            if logits.rows().len() < chunk.len() {
                // It gives only the last token's logits, and so must be fed one at a time.
                self.most_in_a_run = 1;
                let earlier = self.tokens[..self.tokens.len() - chunk.len()].to_vec();
                self.reset();
                self.run(&earlier, &|_| {}).await?;
                for token in chunk.chunks(1) {
                    runs.push(self.run(token, &|_| {}).await?);
                }
            } else {
                runs.push(logits);
            }
        }
        Ok(runs)
    }

    /// Puts the start of a sequence into the cache by the graph that is made for that. Gives how many tokens it took.
    async fn prefill(&mut self, tokens: &[u32], progress: &dyn Fn(f32)) -> Result<usize> {
        let (Some(Graph { runner, ports }), Some(cache)) = (&mut self.prefill, &mut self.given_cache) else {
            return Ok(0);
        };
        let length = ports.fixed_length().unwrap_or(MOST_TOKENS_IN_A_RUN);
        let mut done = 0;
        // It gives no logits, so the last token is left to the main graph. So is a chunk whose padding would not fit.
        for chunk in tokens[..tokens.len() - 1].chunks(length) {
            let start = self.tokens.len();
            if ports.capacity().is_some_and(|capacity| start + length > capacity) {
                break;
            }
            let inputs = [ports.inputs(&Feed { rows: &[chunk], start, padding: 0 })?, cache.clone()].concat();
            let progress = |share: f32| progress((done as f32 + share * chunk.len() as f32) / tokens.len() as f32);
            let outputs = runner.run(&inputs, &progress).await?.outputs;
            let filled = |(output, input): (String, String)| {
                outputs.iter().find(|(name, _)| *name == output).map(|(_, tensor)| (input, tensor.clone()))
            };
            *cache = ports.cache_pairs().into_iter().filter_map(filled).collect();
            self.tokens.extend(chunk);
            done += chunk.len();
        }
        Ok(done)
    }

    /// One run of the main graph. A model without a cache is given the whole sequence each time.
    async fn run(&mut self, tokens: &[u32], progress: &dyn Fn(f32)) -> Result<Logits> {
        let start = if self.empty_cache.is_empty() { 0 } else { self.tokens.len() };
        self.tokens.extend(tokens);
        let row = &self.tokens[start..];
        let mut inputs = self.main.ports.inputs(&Feed { rows: &[row], start, padding: 0 })?;
        inputs.extend(self.given_cache.take().into_iter().flatten());
        let run = self.main.runner.run(&inputs, progress).await?;
        self.placement = run.placement;
        match run.outputs.iter().find(|(name, _)| name == names::LOGITS) {
            Some((_, logits)) => Logits::new(logits, row.len() - tokens.len()..row.len()),
            None => bail!("it has no output \"{}\"", names::LOGITS),
        }
    }
}
