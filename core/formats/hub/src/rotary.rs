//! Reads the settings of rotary embedding, as transformers wrote them before its version 5 and since.

use serde_json::Value;
use tensorlathe_architectures::{Rotary, Scaling};
use tensorlathe_ir::Result;

use crate::config::{Config, Fields, refusal};

/// What the rest of the configuration says, for one object of rotary parameters.
struct Surroundings<'a> {
    config: &'a Config,
    head_width: usize,
    context: usize,
}

/// The rotary embedding of a network, if it has one, and that of its sliding layers if they have another.
pub fn read(config: &Config, head_width: usize, context: usize) -> Result<[Option<Rotary>; 2]> {
    if !config.knows("rope_theta") {
        return Ok([None, None]);
    }
    let surroundings = Surroundings { config, head_width, context };
    let base = config.required(Config::number, "rope_theta")?;
    let parameters = config.object("rope_scaling rope_parameters")?.cloned().unwrap_or_default();
    let Some(sliding_base) = config.number("rope_local_base_freq")? else {
        return Ok([Some(surroundings.rotary(parameters, base)?), None]);
    };
    // The newer form has an object for each kind of layer. The older one scales only the layers without a window.
    let of_kind = |kind: &str| parameters.get(kind).and_then(Value::as_object).cloned();
    let full = of_kind("full_attention").unwrap_or_else(|| parameters.clone());
    let sliding = of_kind("sliding_attention").unwrap_or_default();
    Ok([Some(surroundings.rotary(full, base)?), Some(surroundings.rotary(sliding, sliding_base)?)])
}

impl Surroundings<'_> {
    fn rotary(&self, parameters: Fields, base: f32) -> Result<Rotary> {
        let parameters = Config::new(parameters, None);
        let mut share = 1.0;
        if let Some(outer_share) = self.config.number("partial_rotary_factor")? {
            share = parameters.number("partial_rotary_factor")?.unwrap_or(outer_share);
        }
        let (scaling, usual_magnitude) = self.scaling(&parameters)?;
        let magnitude = match usual_magnitude {
            Some(usual) => parameters.number("attention_factor")?.unwrap_or(usual),
            None => 1.0,
        };
        let rotary = Rotary {
            base: parameters.number("rope_theta")?.unwrap_or(base),
            width: (self.head_width as f32 * share) as usize,
            is_interleaved: false,
            scaling,
            magnitude,
        };
        parameters.refuse_rest(|key, value| key == "partial_rotary_factor" && value.as_f64() == Some(1.0))?;
        Ok(rotary)
    }

    /// Also gives the usual magnitude, for a kind of scaling that has one.
    fn scaling(&self, parameters: &Config) -> Result<(Scaling, Option<f32>)> {
        const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
        let number = |key| parameters.required(Config::number, key);
        let original_context = self.config.size(ORIGINAL_CONTEXT)?.or(parameters.size(ORIGINAL_CONTEXT)?);
        let original_context = original_context.unwrap_or(self.context);
        let factor = || Ok(parameters.number("factor")?.unwrap_or(self.context as f32 / original_context as f32));
        Ok(match parameters.text("rope_type type")?.unwrap_or("default") {
            "default" => (Scaling::None, None),
            "linear" => (Scaling::Linear { factor: number("factor")? }, None),
            "llama3" => {
                let few_turns = number("low_freq_factor")?;
                let many_turns = number("high_freq_factor")?;
                (Scaling::Llama3 { factor: number("factor")?, few_turns, many_turns, original_context }, None)
            }
            // Phi-3's first files called their lists of factors "su" and "yarn".
            "longrope" | "su" | "yarn" if parameters.fields.contains_key("long_factor") => {
                let short = parameters.required(Config::numbers, "short_factor")?;
                let long = parameters.required(Config::numbers, "long_factor")?;
                let factor: Result<f32> = factor();
                let magnitude = (1.0 + factor?.max(1.0).log(original_context as f32)).sqrt();
                (Scaling::ShortAndLong { short, long, original_context }, Some(magnitude))
            }
            "yarn" => yarn(parameters, factor()?, original_context)?,
            kind => return Err(refusal("rope_type", &kind.into())),
        })
    }
}

fn yarn(parameters: &Config, factor: f32, original_context: usize) -> Result<(Scaling, Option<f32>)> {
    let unless_zero = |key| parameters.number(key).map(|number| number.filter(|&number| number != 0.0));
    let [few_turns, many_turns] = Scaling::YARN_TURNS;
    let scaling = Scaling::Yarn {
        factor,
        few_turns: unless_zero("beta_slow")?.unwrap_or(few_turns),
        many_turns: unless_zero("beta_fast")?.unwrap_or(many_turns),
        original_context,
        rounds_outward: parameters.flag("truncate")?.unwrap_or(true),
    };
    let magnitude = match unless_zero("mscale")?.zip(unless_zero("mscale_all_dim")?) {
        Some((above, below)) => Scaling::yarn_magnitude(factor, above) / Scaling::yarn_magnitude(factor, below),
        None => Scaling::yarn_magnitude(factor, 1.0),
    };
    Ok((scaling, Some(magnitude)))
}
