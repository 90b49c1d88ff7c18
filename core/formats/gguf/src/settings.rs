//! Reads a network's settings from a GGUF file's metadata. Where that is silent, they are what llama.cpp assumes.

use std::collections::BTreeMap;

use tensorlathe_architectures::{
    Activation, Architecture, Head, Norm, Part, Pooling, Rotary, Scaling, Settings, Sliding,
};
use tensorlathe_ir::{Error, Result};
use tensorlathe_weight_files::{Entry, Metadata, Value};

use crate::abilities::Abilities;
use crate::tensor_names::{LONG_DIVISORS, ROTARY_DIVISORS, SHORT_DIVISORS, tensor_name};

const USUAL_BASE: f32 = 10_000.0;
const IDLE_KEYS: [&str; 3] = ["vocab_size", "rope.scaling.finetuned", "classifier.output_labels"];

type Tensors = BTreeMap<String, Entry>;

/// The keys under the architecture's name. Each is taken out as it is read, and any that is left is refused.
struct Keys<'a> {
    architecture: &'a Architecture,
    abilities: Abilities,
    values: BTreeMap<&'a str, &'a Value>,
    warnings: Vec<String>,
}

/// The lists of divisors for the rotary frequencies.
#[derive(Clone, Default)]
pub struct Divisors {
    pub plain: Option<Vec<f32>>,
    pub short: Option<Vec<f32>>,
    pub long: Option<Vec<f32>>,
}

/// The settings that a file's tensors give.
pub struct FromTensors {
    pub vocabulary: usize,
    pub token_types: usize,
    pub has_classifier: bool,
    pub divisors: Divisors,
}

impl Divisors {
    /// Those that there are, with their tensors' names.
    pub fn tensors(&self) -> impl Iterator<Item = (&'static str, &[f32])> {
        let lists = [(ROTARY_DIVISORS, &self.plain), (LONG_DIVISORS, &self.long), (SHORT_DIVISORS, &self.short)];
        lists.into_iter().filter_map(|(name, divisors)| Some((name, divisors.as_deref()?)))
    }
}

impl FromTensors {
    /// The tensors that only hold settings are taken out.
    pub fn take(tensors: &mut Tensors) -> Result<Self> {
        Ok(Self {
            vocabulary: rows_of(tensors, Part::Tokens),
            token_types: rows_of(tensors, Part::TokenTypes),
            has_classifier: tensors.contains_key(&tensor_name(Part::Classifier.into(), "weight")),
            divisors: Divisors {
                plain: take_divisors(tensors, ROTARY_DIVISORS)?,
                short: take_divisors(tensors, SHORT_DIVISORS)?,
                long: take_divisors(tensors, LONG_DIVISORS)?,
            },
        })
    }
}

/// Gives the settings and any warnings.
pub fn read(
    metadata: &Metadata,
    architecture: &Architecture,
    mut tensors: FromTensors,
) -> Result<(Settings, Vec<String>)> {
    let prefix = format!("{}.", architecture.gguf_name);
    let values = metadata.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value))).collect();
    let mut keys = Keys { architecture, abilities: Abilities::of(architecture), values, warnings: vec![] };
    let settings = keys.settings(&mut tensors)?;
    if let Some((name, _)) = tensors.divisors.tensors().next() {
        unsupported!("the tensor \"{name}\" has no place among the rotary settings of this {}", architecture.title);
    }
    let is_idle =
        |key: &str, value: &Value| IDLE_KEYS.contains(&key) || key.starts_with("expert_") && value.as_int() == Some(0);
    if let Some((key, value)) = keys.values.iter().find(|(key, value)| !is_idle(key, value)) {
        return Err(keys.refusal(key, value));
    }
    settings.check()?;
    Ok((settings, keys.warnings))
}

/// How many rows a table has, or 0 if there is none.
fn rows_of(tensors: &Tensors, part: Part) -> usize {
    let rows = tensors.get(&tensor_name(part.into(), "weight")).and_then(|table| table.shape.first());
    rows.map_or(0, |&rows| rows.try_into().unwrap_or(usize::MAX))
}

fn take_divisors(tensors: &mut Tensors, name: &str) -> Result<Option<Vec<f32>>> {
    let Some(entry) = tensors.remove(name) else { return Ok(None) };
    ensure_limit!(entry.count() <= 1 << 16, "tensor \"{name}\" is too long to be rotary factors");
    Ok(Some(entry.values()?.to_floats().into_iter().map(|divisor| divisor as f32).collect()))
}

impl<'a> Keys<'a> {
    fn refusal(&self, key: &str, value: &dyn std::fmt::Display) -> Error {
        Error::unsupported(format!("the setting \"{}.{key}\": {value} is not supported", self.architecture.gguf_name))
    }

    fn take<T>(&mut self, key: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        self.values.remove(key).map(|value| convert(value).ok_or_else(|| self.refusal(key, value))).transpose()
    }

    /// A size may also be given for each layer, and must then be the same for all.
    fn size(&mut self, key: &str) -> Result<Option<usize>> {
        self.take(key, |value| {
            let size = match value.as_array() {
                Some(sizes) => sizes.first().filter(|first| sizes.iter().all(|size| size == *first))?,
                None => value,
            };
            usize::try_from(i32::try_from(size.as_int()?).ok()?).ok()
        })
    }

    fn number(&mut self, key: &str) -> Result<Option<f32>> {
        self.take(key, |value| value.as_float().map(|number| number as f32))
    }

    fn required<T>(&mut self, read: fn(&mut Self, &str) -> Result<Option<T>>, key: &str) -> Result<T> {
        read(self, key)?.ok_or_else(|| invalid!("the setting \"{}.{key}\" is missing", self.architecture.gguf_name))
    }

    /// Refuses a key that is there with any other value than the one that the rest implies.
    fn expect<T: PartialEq>(&mut self, key: &str, convert: fn(&Value) -> Option<T>, wanted: T) -> Result<()> {
        self.take(key, |value| convert(value).filter(|found| *found == wanted)).map(drop)
    }

    fn settings(&mut self, tensors: &mut FromTensors) -> Result<Settings> {
        let architecture = self.architecture;
        let layers = Settings::check_layers(self.required(Self::size, "block_count")?)?;
        let width = self.required(Self::size, "embedding_length")?;
        let heads = self.required(Self::size, "attention.head_count")?;
        let usual_head_width = width / heads.max(1);
        let head_width = self.size("attention.key_length")?.unwrap_or(usual_head_width);
        self.expect("attention.value_length", Value::as_int, head_width as i64)?;
        self.expect("attention.causal", Value::as_bool, architecture.is_decoder)?;
        let scaled_width = if architecture.gguf_rescaled_depth == Some(layers) { usual_head_width } else { head_width };
        let context = self.required(Self::size, "context_length")?;
        let (epsilon_key, activation) = match architecture.norm {
            Norm::Rms => ("attention.layer_norm_rms_epsilon", Activation::Silu),
            Norm::RmsAroundOne => ("attention.layer_norm_rms_epsilon", Activation::GeluTanh),
            Norm::Layer => ("attention.layer_norm_epsilon", Activation::GeluTanh),
        };
        let has_rotary = !architecture.has(Part::Positions);
        // This is a factor of every layer's angles, beside any that a kind of scaling implies.
        let magnitude = if has_rotary { self.number("rope.scaling.attn_factor")?.unwrap_or(1.0) } else { 1.0 };
        let rotary =
            has_rotary.then(|| self.rotary(head_width, context, magnitude, &mut tensors.divisors)).transpose()?;
        let [usual_attention_cap, usual_logit_cap] = self.abilities.usual_caps;
        Ok(Settings {
            layers,
            width,
            heads,
            key_heads: self.size("attention.head_count_kv")?.unwrap_or(heads),
            head_width,
            feed_forward_width: self.required(Self::size, "feed_forward_length")?,
            vocabulary: tensors.vocabulary,
            token_types: tensors.token_types,
            context,
            epsilon: self.required(Self::number, epsilon_key)?,
            adds_one_to_scales: false,
            activation,
            attention_scale: (scaled_width as f32).sqrt().recip(),
            attention_cap: self.soft_cap("attn_logit_softcapping")?.or(usual_attention_cap),
            logit_cap: self.soft_cap("final_logit_softcapping")?.or(usual_logit_cap),
            windows: self.windows(layers, context)?,
            sliding_rotary: self.sliding_rotary(rotary.as_ref(), magnitude)?,
            rotary,
            head: self.head(tensors.has_classifier)?,
        })
    }

    /// llama.cpp heeds a cap only in an architecture that has one.
    fn soft_cap(&mut self, key: &str) -> Result<Option<f32>> {
        let cap = if self.architecture.has_setting(key) { self.number(key)? } else { None };
        Ok(cap.filter(|&cap| cap != 0.0))
    }

    fn windows(&mut self, layers: usize, context: usize) -> Result<Vec<Option<usize>>> {
        let window =
            self.size("attention.sliding_window")?.or(self.abilities.usual_window).filter(|&window| window > 0);
        let Sliding::AllButEvery(usual_period) = self.architecture.sliding else {
            if let Some(window) = window.filter(|&window| window < context) {
                let warning = format!("its sliding window of {window} tokens is ignored, as llama.cpp ignores it");
                self.warnings.push(warning);
            }
            return Ok(vec![None; layers]);
        };
        let by_period = |period: usize| (1..=layers).map(|number| !number.is_multiple_of(period)).collect();
        let pattern: Option<Vec<bool>> =
            self.take("attention.sliding_window_pattern", |value| match value.as_array() {
                Some(flags) if flags.len() == layers => flags.iter().map(Value::as_bool).collect(),
                _ => value.as_int()?.try_into().ok().map(by_period),
            })?;
        let pattern = pattern.unwrap_or_else(|| by_period(usual_period));
        Ok(pattern.into_iter().map(|slides| window.filter(|_| slides)).collect())
    }

    fn rotary(
        &mut self,
        head_width: usize,
        context: usize,
        mut magnitude: f32,
        divisors: &mut Divisors,
    ) -> Result<Rotary> {
        let older_factor = self.number("rope.scale_linear")?;
        let factor = self.number("rope.scaling.factor")?.or(older_factor).filter(|&factor| factor != 0.0);
        let original_context = self.size("rope.scaling.original_context_length")?.unwrap_or(context);
        let kind = self.take("rope.scaling.type", Value::as_text)?.unwrap_or("linear");
        let scaling = match (kind, factor.filter(|&factor| factor != 1.0)) {
            ("none", _) | ("linear" | "yarn" | "longrope", None) => self.listed_scaling(divisors, original_context)?,
            ("linear", Some(factor)) => Scaling::Linear { factor },
            ("yarn", Some(factor)) => {
                magnitude *= Scaling::yarn_magnitude(factor, 1.0);
                let [few_turns, many_turns] = Scaling::YARN_TURNS;
                self.expect("rope.scaling.yarn_beta_slow", Value::as_float, few_turns.into())?;
                self.expect("rope.scaling.yarn_beta_fast", Value::as_float, many_turns.into())?;
                Scaling::Yarn { factor, few_turns, many_turns, original_context, rounds_outward: true }
            }
            _ => return Err(self.refusal("rope.scaling.type", &kind)),
        };
        Ok(Rotary {
            base: self.number("rope.freq_base")?.unwrap_or(USUAL_BASE),
            width: self.size("rope.dimension_count")?.unwrap_or(head_width),
            is_interleaved: self.architecture.gguf_interleaves,
            scaling,
            magnitude,
        })
    }

    /// The scaling that lists of divisors give, if the file has any. Those that llama.cpp reads are taken out.
    fn listed_scaling(&mut self, divisors: &mut Divisors, original_context: usize) -> Result<Scaling> {
        if let Some(divisors) = divisors.plain.take_if(|_| self.abilities.lists_divisors) {
            return Ok(Scaling::Listed(divisors));
        }
        if !self.abilities.has_long_divisors {
            return Ok(Scaling::None);
        }
        match [divisors.short.take(), divisors.long.take()] {
            [Some(short), Some(long)] => {
                self.warnings.push(format!(
                    "llama.cpp uses LongRoPE's long factors whenever its context size is past {original_context} tokens, \
                     while transformers and Tensorlathe use them only once a text is"
                ));
                Ok(Scaling::ShortAndLong { short, long, original_context })
            }
            [None, None] => Ok(Scaling::None),
            _ => bail!("it has only one of the tensors \"{SHORT_DIVISORS}\" and \"{LONG_DIVISORS}\""),
        }
    }

    fn sliding_rotary(&mut self, rotary: Option<&Rotary>, magnitude: f32) -> Result<Option<Rotary>> {
        let Some(rotary) = rotary else { return Ok(None) };
        if !self.architecture.has_setting("rope_local_base_freq") {
            self.expect("rope.freq_base_swa", Value::as_float, rotary.base.into())?;
            return Ok(None);
        }
        let base = self.number("rope.freq_base_swa")?.unwrap_or(USUAL_BASE);
        Ok(Some(Rotary { base, scaling: Scaling::None, magnitude, ..*rotary }))
    }

    /// llama.cpp's tools give an embedding the length 1, and the file has no say in that.
    fn head(&mut self, has_classifier: bool) -> Result<Head> {
        let embedding = |pooling| Head::Embedding { pooling, has_unit_length: true };
        Ok(match self.size("pooling_type")?.unwrap_or(0) {
            0 if self.architecture.is_decoder => Head::Logits,
            number if self.architecture.is_decoder => return Err(self.refusal("pooling_type", &number)),
            0 | 4 if has_classifier => Head::SequenceClasses(self.labels()),
            0 => Head::Features,
            1 => embedding(Pooling::Mean),
            2 => embedding(Pooling::First),
            3 => embedding(Pooling::Last),
            number => return Err(self.refusal("pooling_type", &number)),
        })
    }

    fn labels(&self) -> Vec<String> {
        match self.values.get("classifier.output_labels").and_then(|labels| labels.as_array()) {
            Some(labels) => labels.iter().map(Value::to_string).collect(),
            None => vec!["LABEL_0".into()],
        }
    }
}
