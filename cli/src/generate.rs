//! Generates text with a language model, and makes a run's inputs from sentences.

use std::path::Path;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use clap::Args;
use tensorlathe_core::{Files, Model, Result};
use tensorlathe_debug::FedInputs;
use tensorlathe_language::generate::{Generated, Generator, Options, Stop};
use tensorlathe_language::tokenizer::Tokenizer;
use tensorlathe_language::{TOKENIZER_FILES, attention, sentences};

use crate::backend::Backend;
use crate::disk::{Supplier, extension_of};
use crate::inputs::Arrays;
use crate::job::Job;
use crate::printer::Printer;
use crate::{json, text};

/// What to generate, and how.
#[derive(Args)]
pub(crate) struct Generating {
    /// What the user says, or with --raw the text to go on with
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Leave out the chat template
    #[arg(long)]
    raw: bool,
    /// The system message
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most new tokens
    #[arg(long, value_name = "N", default_value_t = Options::default().max_tokens)]
    max_tokens: usize,
    /// Sample at this temperature; 0 takes the most likely token
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f32,
    /// Sample from only so many of the most likely tokens
    #[arg(long, value_name = "K", requires = "temperature")]
    top_k: Option<usize>,
    /// Sample from only the fewest tokens that together have this probability
    #[arg(long, value_name = "P", requires = "temperature")]
    top_p: Option<f32>,
    /// The same seed samples the same text
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Go on past a stop token, as a benchmark must
    #[arg(long)]
    ignore_stop: bool,
    /// List so many of the most likely tokens at each step, in the JSON
    #[arg(long, value_name = "N", requires = "json")]
    alternatives: Option<usize>,
    /// Give this layer's attention over the prompt, in the JSON
    #[arg(long, value_name = "LAYER", requires = "json")]
    attention: Option<usize>,
    /// How many threads the CPU kernels use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// [default: the GPU if there is a hardware one]
    #[arg(long)]
    backend: Option<Backend>,
}

impl Generating {
    fn options(&self) -> Options {
        let Self { raw, max_tokens, temperature, top_k, top_p, seed, ignore_stop, .. } = *self;
        let system = self.system.clone();
        let alternatives = self.alternatives.unwrap_or(0);
        Options { raw, system, max_tokens, temperature, top_k, top_p, seed, alternatives, ignore_stop }
    }
}

fn milliseconds_since_1970() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0.0, |time| time.as_secs_f64() * 1000.0)
}

impl Job<'_> {
    /// The files among which the tokenizer of the model at `path` is sought: those beside it, or else in the folder above.
    pub fn tokenizer_files(&self, path: &Path, supplier: Option<Supplier>) -> Result<Files> {
        let tokenizer_in =
            |folder: &Path| TOKENIZER_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file());
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let folder = if path.is_dir() { Some(absolute.as_path()) } else { absolute.parent() };
        let is_archive = extension_of(path) == "zip";
        let folder = folder.filter(|folder| !is_archive && supplier.is_none() && tokenizer_in(folder).is_none());
        let above = folder.and_then(Path::parent).and_then(tokenizer_in);
        // What opening the model skipped has been warned of.
        self.disk.model(above.as_deref().unwrap_or(path), supplier, &|_| {})
    }

    /// `files` are from [`Job::tokenizer_files`].
    pub fn generator(&self, model: &Model, files: &Files, backend: Option<Backend>) -> Result<Generator> {
        Generator::new(model, files, self.accelerator(backend, false)?, Rc::new(milliseconds_since_1970))
    }

    /// The inputs of a run on a batch of texts, for the model at `path`.
    pub(crate) fn feed_text(&self, model: &Model, path: &Path, texts: &[String]) -> Result<FedInputs> {
        let files = self.tokenizer_files(path, None)?;
        Ok(FedInputs::of(self.sentence_inputs(model, &files, &Tokenizer::of(model, &files)?, texts)?))
    }

    /// The inputs of a run on a batch of texts.
    pub fn sentence_inputs(
        &self,
        model: &Model,
        files: &Files,
        tokenizer: &Tokenizer,
        texts: &[String],
    ) -> Result<Arrays> {
        let sentences = sentences::inputs(model, files, tokenizer, texts)?;
        for warning in &sentences.warnings {
            self.warn(warning);
        }
        Ok(sentences.inputs)
    }
}

/// Prints the text as it comes, or else the JSON at the end.
pub(crate) fn generate(printer: &Printer, model: &Model, path: &Path, generating: &Generating) -> Result<()> {
    let job = printer.job;
    // Zero stands for the number of cores.
    tensorlathe_cpu::set_threads(generating.threads.map_or(0, usize::from));
    let mut generator = job.generator(model, &job.tokenizer_files(path, None)?, generating.backend)?;
    pollster::block_on(generator.start(&generating.prompt, &generating.options(), &job.progress()))?;
    for warning in &generator.generated().warnings {
        job.warn(warning);
    }
    let mut steps = vec![];
    while let Some(token) = pollster::block_on(generator.step())? {
        if printer.wants_json {
            steps.push(token);
        } else if !job.console.print_part(&printable_with_tabs(&token.text))? {
            return Ok(());
        }
    }
    let generated = generator.generated();
    if !printer.wants_json {
        job.console.print("")?;
        job.tell(&summary(generated));
        return Ok(());
    }
    let mut fields = json::of(generated)?;
    if generating.alternatives.is_some() {
        fields["steps"] = json::of(&steps)?;
    }
    if let Some(layer) = generating.attention {
        let gpu = job.accelerator(generating.backend, false)?;
        let weights = attention::of_layer(model, generator.tokenizer(), &generated.prompt_tokens, layer, gpu);
        fields["attention"] = json::of(&pollster::block_on(weights)?)?;
    }
    printer.json_only(&fields)
}

/// A model's text must not steer the terminal, but code needs its tabs.
fn printable_with_tabs(text: &str) -> String {
    Vec::from_iter(text.split('\t').map(text::printable)).join("\t")
}

fn summary(generated: &Generated) -> String {
    let Generated { prompt_tokens, tokens, prompt_tokens_per_s, tokens_per_s, stop, .. } = generated;
    let speed = tokens_per_s.map(|speed| format!(" at {speed:.1} a second")).unwrap_or_default();
    let ending = match stop {
        Some(Stop::MaxTokens) => "; stopped at --max-tokens",
        Some(Stop::Context) => "; stopped since the context is full",
        Some(Stop::End) | None => "",
    };
    let read = format!("read {} tokens at {prompt_tokens_per_s:.1} a second", prompt_tokens.len());
    format!("{read}, and wrote {}{speed}{ending}", tokens.len())
}
