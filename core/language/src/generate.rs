//! Generates text, one token at a time.

use serde::{Deserialize, Serialize};
use tensorlathe_core::{Files, Model, Result};
use tensorlathe_runtime::Clock;
use tensorlathe_vocabulary::Role;

use crate::decoder::{Decoder, Gpu};
use crate::folder::Folder;
use crate::sampling::Sampler;
use crate::scores::{Logits, Scores};
use crate::template;
use crate::tokenizer::{Characters, Tokenizer};

const MOST_ALTERNATIVES: usize = 100;

/// How to generate. The default is greedy, with the chat template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Leave out the chat template, so that the model goes on with the prompt.
    pub raw: bool,
    /// The system message.
    pub system: Option<String>,
    pub max_tokens: usize,
    /// At 0, the most likely token is taken.
    pub temperature: f32,
    /// Draw only from so many of the most likely tokens.
    pub top_k: Option<usize>,
    /// Draw only from the fewest tokens that together have this probability.
    pub top_p: Option<f32>,
    pub seed: u64,
    /// How many of the most likely tokens to list with each one.
    pub alternatives: usize,
    /// Go on past a stop token, as a benchmark must.
    pub ignore_stop: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            raw: false,
            system: None,
            max_tokens: 256,
            temperature: 0.0,
            top_k: None,
            top_p: None,
            seed: 0,
            alternatives: 0,
            ignore_stop: false,
        }
    }
}

impl Options {
    fn check(&self) -> Result<()> {
        let Self { temperature, top_k, top_p, .. } = *self;
        ensure_option!(temperature.is_finite() && temperature >= 0.0, "the temperature must be 0 or more");
        ensure_option!(top_k != Some(0), "top-k must be at least 1");
        ensure_option!(top_p.is_none_or(|share| share > 0.0 && share <= 1.0), "top-p must be above 0, and at most 1");
        let is_limited = top_k.is_some() || top_p.is_some();
        ensure_option!(!is_limited || temperature > 0.0, "top-k and top-p are for sampling; give a temperature too");
        ensure_option!(self.alternatives <= MOST_ALTERNATIVES, "at most {MOST_ALTERNATIVES} alternatives are listed");
        ensure_option!(!self.raw || self.system.is_none(), "a raw prompt cannot have a system message");
        Ok(())
    }
}

/// A token that might have come, with the model's probability of it before any temperature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub id: u32,
    pub label: String,
    pub probability: f32,
}

/// A new token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub id: u32,
    /// The whole characters that it adds to the text. There are none if it is special, or starts a character.
    pub text: String,
    /// The token by itself, for showing.
    pub label: String,
    /// It is known only if alternatives were asked for.
    pub probability: Option<f32>,
    /// The most likely tokens at its place, best first.
    pub alternatives: Vec<Candidate>,
}

/// Why generating ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The model gave a stop token.
    End,
    MaxTokens,
    /// The sequence has filled the model's context.
    Context,
}

/// What has been generated from one prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generated {
    pub text: String,
    /// The new tokens, with the stop token if one came.
    pub tokens: Vec<u32>,
    /// The prompt's tokens, with the chat template's.
    pub prompt_tokens: Vec<u32>,
    /// It is `None` until the end.
    pub stop: Option<Stop>,
    /// The speed of reading the prompt, once the weights are prepared.
    pub prompt_tokens_per_s: f64,
    /// The speed of the tokens after the first, which the prompt's run gives. It is `None` if there are none.
    pub tokens_per_s: Option<f64>,
    pub warnings: Vec<String>,
}

/// The state of one prompt's answer.
struct Answer {
    options: Options,
    sampler: Sampler,
    characters: Characters,
    /// Those for the first token. A later one's come from feeding the token before it.
    first_logits: Option<Logits>,
    /// Whether the next text starts with a space that only the tokenizer wants.
    drops_space: bool,
    milliseconds: f64,
}

/// Generates text with one model. It keeps the prepared weights from one prompt to the next.
pub struct Generator {
    name: String,
    tokenizer: Tokenizer,
    decoder: Decoder,
    clock: Clock,
    is_warm: bool,
    answer: Option<Answer>,
    generated: Generated,
}

impl Generator {
    /// [`Folder::of`] says what `files` are. `clock` gives the milliseconds since 1970, since a template may ask the date.
    #[inline(never)]
    pub fn new(model: &Model, files: &Files, gpu: Gpu, clock: Clock) -> Result<Self> {
        let decoder = Decoder::new(model, &Folder::of(model, files)?, &gpu, false)?;
        let tokenizer = Tokenizer::of(model, files)?;
        let name = model.name().into();
        Ok(Self { name, tokenizer, decoder, clock, is_warm: false, answer: None, generated: Generated::default() })
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// What has come of the last prompt so far.
    pub fn generated(&self) -> &Generated {
        &self.generated
    }

    /// The tokens that the model is given for a prompt.
    pub fn prompt_tokens(&self, prompt: &str, options: &Options) -> Result<Vec<u32>> {
        self.tokenize(prompt, options).map_err(|error| error.in_file(&self.name))
    }

    fn template(&self, options: &Options) -> Option<&str> {
        self.tokenizer.vocabulary.chat_template.as_deref().filter(|_| !options.raw)
    }

    fn tokenize(&self, prompt: &str, options: &Options) -> Result<Vec<u32>> {
        let vocabulary = &self.tokenizer.vocabulary;
        let system = options.system.as_deref();
        let mut tokens = match self.template(options) {
            Some(template) => {
                self.tokenizer.encode_bare(&template::render(template, vocabulary, system, prompt, (self.clock)())?)?
            }
            None if system.is_some() => return Err(bad_option!("it has no chat template to put a system message in")),
            None => self.tokenizer.encode(prompt)?,
        };
        if tokens.is_empty() {
            let first = vocabulary.special_token(Role::Bos);
            tokens.push(first.ok_or_else(|| bad_option!("the prompt is empty, and it has no token to begin with"))?);
        }
        let count = tokens.len();
        let context = self.decoder.context;
        ensure_limit!(
            count < context,
            "the prompt has {count} tokens, which leave no room in its context of {context}"
        );
        let rows = self.decoder.table_rows.unwrap_or(usize::MAX);
        if let Some(&id) = tokens.iter().find(|&&id| id as usize >= rows) {
            bail!("its table has {rows} rows, and so none for the token {id}, \"{}\"", self.tokenizer.label(id));
        }
        Ok(tokens)
    }

    /// Reads a prompt, which ends any earlier answer. The first call also prepares the weights.
    #[inline(never)]
    pub async fn start(&mut self, prompt: &str, options: &Options, progress: &dyn Fn(f32)) -> Result<()> {
        self.answer = None;
        options.check()?;
        let prompt_tokens = self.prompt_tokens(prompt, options)?;
        let preparing_share = if self.is_warm { 0.0 } else { 0.5 };
        if !self.is_warm {
            self.decoder.warm_up(&|share| progress(share * preparing_share)).await?;
            self.is_warm = true;
        }
        self.decoder.reset();
        let started = (self.clock)();
        let reading_progress = |share: f32| progress(preparing_share + share * (1.0 - preparing_share));
        let logits = self.decoder.read(&prompt_tokens, &reading_progress).await?;
        self.generated = Generated {
            prompt_tokens_per_s: per_second(prompt_tokens.len(), (self.clock)() - started),
            prompt_tokens,
            stop: (options.max_tokens == 0).then_some(Stop::MaxTokens),
            warnings: self.decoder.placement.fallbacks(),
            ..Generated::default()
        };
        let Options { temperature, top_k, top_p, seed, .. } = *options;
        self.answer = self.generated.stop.is_none().then(|| Answer {
            options: options.clone(),
            sampler: Sampler { temperature, top_k, top_p, random: fastrand::Rng::with_seed(seed) },
            characters: Characters::default(),
            first_logits: Some(logits),
            drops_space: self.tokenizer.adds_space() && (self.template(options).is_some() || prompt.is_empty()),
            milliseconds: 0.0,
        });
        Ok(())
    }

    /// The next token, or `None` after the last. A step that fails or is stopped ends the answer.
    #[inline(never)]
    pub async fn step(&mut self) -> Result<Option<Token>> {
        let Some(mut answer) = self.answer.take() else { return Ok(None) };
        let started = (self.clock)();
        let earlier = self.generated.tokens.len();
        let logits = match answer.first_logits.take() {
            Some(logits) => logits,
            None => self.decoder.read(&self.generated.tokens[earlier - 1..], &|_| {}).await?,
        };
        let scores = Scores::new(logits.last_row()).map_err(|error| error.in_file(&self.name))?;
        let id = answer.sampler.choose(scores);
        let stop = self.stop_after(id, &answer.options);
        let text = self.text_of(id, stop, &mut answer);
        let token = self.described(id, text, scores, answer.options.alternatives);

        self.generated.tokens.push(id);
        self.generated.text += &token.text;
        self.generated.stop = stop;
        if earlier > 0 {
            answer.milliseconds += (self.clock)() - started;
            self.generated.tokens_per_s = Some(per_second(earlier, answer.milliseconds));
        }
        self.answer = stop.is_none().then_some(answer);
        Ok(Some(token))
    }

    fn stop_after(&self, id: u32, options: &Options) -> Option<Stop> {
        let count = self.generated.tokens.len() + 1;
        if !options.ignore_stop && self.tokenizer.vocabulary.stop_tokens.contains(&id) {
            Some(Stop::End)
        } else if count >= options.max_tokens {
            Some(Stop::MaxTokens)
        } else {
            (self.generated.prompt_tokens.len() + count >= self.decoder.context).then_some(Stop::Context)
        }
    }

    fn text_of(&self, id: u32, stop: Option<Stop>, answer: &mut Answer) -> String {
        let bytes = if stop == Some(Stop::End) { vec![] } else { self.tokenizer.bytes_of(id) };
        let bytes_said = bytes.strip_prefix(b" ").filter(|_| answer.drops_space).unwrap_or(&bytes);
        answer.drops_space &= bytes.is_empty();
        let text = answer.characters.push(bytes_said);
        if stop.is_some() { text + &answer.characters.finish() } else { text }
    }

    fn described(&self, id: u32, text: String, scores: Scores, alternatives: usize) -> Token {
        let mut token = Token { id, text, label: self.tokenizer.label(id), probability: None, alternatives: vec![] };
        if alternatives > 0 {
            let log_total = scores.log_total();
            let probability = |id: u32| (f64::from(scores.logits[id as usize]) - log_total).exp() as f32;
            let candidate = |id: u32| Candidate { id, label: self.tokenizer.label(id), probability: probability(id) };
            token.probability = Some(probability(id));
            token.alternatives = scores.most_likely(alternatives).into_iter().map(candidate).collect();
        }
        token
    }
}

/// A browser's clock may not have moved at all.
fn per_second(count: usize, milliseconds: f64) -> f64 {
    1000.0 * count as f64 / milliseconds.max(0.001)
}
