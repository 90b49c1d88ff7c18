//! Wires the parts that a network has into a graph. All architectures share this one plan.

use tensorlathe_format::source::{Attr, Graph, ValueId};
use tensorlathe_ir::Result;

use crate::ports::Inputs;
use crate::wiring::Wiring;
use crate::{Activation, Cache, Head, Interface, Logits, Network, Part, Pooling, Rotary, Settings, names};

/// The cosines and the sines of the tokens' positions, and whether neighbours rotate together.
#[derive(Clone, Copy)]
struct Angles {
    tables: [ValueId; 2],
    is_interleaved: bool,
}

struct Transformer<'a> {
    wiring: Wiring<'a>,
    settings: &'a Settings,
    interface: Interface,
    inputs: Inputs,
    /// The outputs that come after the head's.
    caches: Vec<(String, ValueId)>,
    shown_attention: Option<ValueId>,
}

pub fn build(network: &Network, interface: Interface) -> Result<Graph> {
    let settings = &network.settings;
    let has_layer = interface.shown_attention.is_none_or(|layer| layer < settings.layers);
    ensure_option!(has_layer, "it has only {} layers, which are counted from 0", settings.layers);
    let mut wiring = Wiring::new(network);
    let inputs = Inputs::declare(&mut wiring, interface);
    Transformer { wiring, settings, interface, inputs, caches: vec![], shown_attention: None }.build()
}

impl Transformer<'_> {
    fn build(mut self) -> Result<Graph> {
        let settings = self.settings;
        let positions = self.positions()?;
        let mut x = self.embeddings(positions)?;
        let angles = self.angles("embeddings/angles", &settings.rotary, positions)?;
        let sliding_angles = self.angles("embeddings/sliding_angles", &settings.sliding_rotary, positions)?;
        for (layer, window) in settings.windows.iter().enumerate() {
            self.wiring.layer = Some(layer);
            x = self.attention(x, layer, window.and(sliding_angles).or(angles))?;
            // Nothing after the last attention mixes tokens, so the others need not be finished.
            if layer + 1 == settings.layers && self.interface.logits == Logits::Last {
                x = self.wiring.node("last_token", "LastToken", &[x], &[])?;
            }
            x = self.feed_forward(x)?;
        }
        self.wiring.layer = None;
        self.head(x)?;
        let shown_attention = self.shown_attention.map(|weights| (names::ATTENTION.to_string(), weights));
        for (name, value) in self.caches.into_iter().chain(shown_attention) {
            self.wiring.output(&name, value);
        }
        Ok(self.wiring.graph)
    }

    fn positions(&mut self) -> Result<ValueId> {
        let Inputs { tokens, mask, start, .. } = self.inputs;
        let past = self.inputs.past.first().map(|&[keys, _]| keys).filter(|_| self.interface.cache == Cache::Growing);
        // An encoder counts its padding too.
        let mask = mask.filter(|_| self.wiring.network.architecture.is_decoder && start.is_none());
        let inputs = [Some(tokens), past, mask, start];
        let [positions] = self.wiring.any_node("embeddings/position_ids", "Positions", &inputs, &[], [""])?;
        Ok(positions)
    }

    fn embeddings(&mut self, positions: ValueId) -> Result<ValueId> {
        let mut x = self.wiring.apply(Part::Tokens, self.inputs.tokens)?;
        if self.wiring.network.architecture.scales_embeddings {
            let factor = (self.settings.width as f32).sqrt();
            x = self.wiring.node("embeddings/scale", "Scale", &[x], &[("factor", factor.into())])?;
        }
        if let Some(token_types) = self.inputs.token_types {
            let rows = self.wiring.apply(Part::TokenTypes, token_types)?;
            x = self.wiring.node("embeddings/add_token_types", "Add", &[x, rows], &[])?;
        }
        if self.wiring.has(Part::Positions) {
            let rows = self.wiring.apply(Part::Positions, positions)?;
            x = self.wiring.node("embeddings/add_positions", "Add", &[x, rows], &[])?;
        }
        self.wiring.apply_if_there(Part::EmbeddingNorm, x)
    }

    fn angles(&mut self, name: &str, rotary: &Option<Rotary>, positions: ValueId) -> Result<Option<Angles>> {
        let Some(rotary) = rotary else { return Ok(None) };
        let mut attrs: Vec<(&str, Attr)> = vec![("frequencies", rotary.frequencies(&rotary.divisors()).into())];
        if let Some((divisors, original_context)) = rotary.long_divisors() {
            attrs.push(("long_frequencies", rotary.frequencies(divisors).into()));
            attrs.push(("long_from", original_context.into()));
        }
        attrs.extend((rotary.magnitude != 1.0).then_some(("magnitude", rotary.magnitude.into())));
        let tables = self.wiring.any_node(name, "RotaryAngles", &[Some(positions)], &attrs, [":cos", ":sin"])?;
        Ok(Some(Angles { tables, is_interleaved: rotary.is_interleaved }))
    }

    /// The queries, the keys and the values, with their heads still side by side.
    fn projections(&mut self, x: ValueId) -> Result<[ValueId; 3]> {
        let wiring = &mut self.wiring;
        if !wiring.has(Part::QueryKeyValue) {
            return Ok([wiring.apply(Part::Query, x)?, wiring.apply(Part::Key, x)?, wiring.apply(Part::Value, x)?]);
        }
        let Settings { heads, key_heads, head_width, .. } = *self.settings;
        let sizes = Vec::from([heads, key_heads, key_heads].map(|count| count * head_width));
        let all = Some(wiring.apply(Part::QueryKeyValue, x)?);
        wiring.any_node("attention/split", "Split", &[all], &[("sizes", sizes.into())], [":query", ":key", ":value"])
    }

    fn heads(&mut self, kind: &str, x: ValueId, heads: usize) -> Result<ValueId> {
        self.wiring.node(&format!("attention/{kind}_heads"), "SplitHeads", &[x], &[("heads", heads.into())])
    }

    fn rotated(&mut self, kind: &str, x: ValueId, angles: Option<Angles>) -> Result<ValueId> {
        let Some(Angles { tables: [cos, sin], is_interleaved }) = angles else { return Ok(x) };
        let attrs = [("interleaved", is_interleaved.into())];
        self.wiring.node(&format!("attention/{kind}_rotary"), "RotaryEmbedding", &[x, cos, sin], &attrs)
    }

    /// The keys and the values of the earlier tokens and the new ones.
    fn cached(&mut self, layer: usize, mut keys_and_values: [ValueId; 2]) -> Result<[ValueId; 2]> {
        let Some(&past) = self.inputs.past.get(layer) else { return Ok(keys_and_values) };
        let mask = self.inputs.mask.filter(|_| self.interface.cache == Cache::Roomy);
        for (index, name) in ["attention/key_cache", "attention/value_cache"].into_iter().enumerate() {
            let inputs = [Some(past[index]), Some(keys_and_values[index]), self.inputs.start, mask];
            [keys_and_values[index]] = self.wiring.any_node(name, "UpdateCache", &inputs, &[], [""])?;
        }
        let (_, outputs) = self.interface.cache.ports(layer);
        self.caches.extend(outputs.into_iter().zip(keys_and_values));
        Ok(keys_and_values)
    }

    fn attention(&mut self, residual: ValueId, layer: usize, angles: Option<Angles>) -> Result<ValueId> {
        let settings = self.settings;
        let x = self.wiring.apply_if_there(Part::AttentionNorm, residual)?;
        let [queries, keys, values] = self.projections(x)?;
        let queries = self.heads("query", queries, settings.heads)?;
        let queries = self.wiring.apply_if_there(Part::QueryNorm, queries)?;
        let queries = self.rotated("query", queries, angles)?;
        let keys = self.heads("key", keys, settings.key_heads)?;
        let keys = self.wiring.apply_if_there(Part::KeyNorm, keys)?;
        let keys = self.rotated("key", keys, angles)?;
        let values = self.heads("value", values, settings.key_heads)?;
        let [keys, values] = self.cached(layer, [keys, values])?;

        let is_causal = self.wiring.network.architecture.is_decoder;
        let mut attrs = vec![("scale", settings.attention_scale.into()), ("causal", is_causal.into())];
        attrs.extend(settings.windows[layer].map(|window| ("window", window.into())));
        attrs.extend(settings.attention_cap.map(|cap| ("soft_cap", Attr::from(cap))));
        attrs.extend((self.interface.cache == Cache::Roomy).then_some(("has_room", true.into())));
        let inputs = [Some(queries), Some(keys), Some(values), self.inputs.mask, self.inputs.start];
        if self.interface.shown_attention == Some(layer) {
            let [weights] = self.wiring.any_node("attention/weights", "AttentionWeights", &inputs, &attrs, [""])?;
            self.shown_attention = Some(weights);
        }
        let [x] = self.wiring.any_node("attention/attention", "Attention", &inputs, &attrs, [""])?;
        let x = self.wiring.apply(Part::AttentionOutput, x)?;
        let x = self.wiring.apply_if_there(Part::AttentionOutputNorm, x)?;
        let x = self.wiring.node("attention/sum", "Add", &[residual, x], &[])?;
        self.wiring.apply_if_there(Part::AttentionSumNorm, x)
    }

    fn activation(&mut self, x: ValueId) -> Result<ValueId> {
        let (op, attrs) = match self.settings.activation {
            Activation::Silu => ("SiLU", vec![]),
            Activation::Relu => ("ReLU", vec![]),
            Activation::Gelu => ("GELU", vec![]),
            Activation::GeluTanh => ("GELU", vec![("approximate", true.into())]),
        };
        self.wiring.node("feed_forward/activation", op, &[x], &attrs)
    }

    /// The gate, if there is one, and what it multiplies.
    fn widened(&mut self, x: ValueId) -> Result<(Option<ValueId>, ValueId)> {
        let wiring = &mut self.wiring;
        if wiring.has(Part::GateUp) {
            let both = Some(wiring.apply(Part::GateUp, x)?);
            let attrs = [("sizes", vec![self.settings.feed_forward_width; 2].into())];
            let [gate, up] = wiring.any_node("feed_forward/split", "Split", &[both], &attrs, [":gate", ":up"])?;
            return Ok((Some(gate), up));
        }
        let gate = wiring.has(Part::Gate).then(|| wiring.apply(Part::Gate, x)).transpose()?;
        Ok((gate, wiring.apply(Part::Up, x)?))
    }

    fn feed_forward(&mut self, residual: ValueId) -> Result<ValueId> {
        let x = self.wiring.apply_if_there(Part::FeedForwardNorm, residual)?;
        let (gate, up) = self.widened(x)?;
        let mut x = self.activation(gate.unwrap_or(up))?;
        if gate.is_some() {
            x = self.wiring.node("feed_forward/product", "Mul", &[x, up], &[])?;
        }
        let x = self.wiring.apply(Part::Down, x)?;
        let x = self.wiring.apply_if_there(Part::FeedForwardOutputNorm, x)?;
        let x = self.wiring.node("feed_forward/sum", "Add", &[residual, x], &[])?;
        self.wiring.apply_if_there(Part::FeedForwardSumNorm, x)
    }

    fn pooled(&mut self, x: ValueId, pooling: Pooling) -> Result<ValueId> {
        let mode = match pooling {
            Pooling::First => "first",
            Pooling::Last => "last",
            Pooling::Mean => "mean",
            Pooling::Max => "max",
            Pooling::RootMean => "root_mean",
        };
        let inputs = [Some(x), self.inputs.mask];
        let [pooled] = self.wiring.any_node("pooling", "PoolTokens", &inputs, &[("mode", mode.into())], [""])?;
        Ok(pooled)
    }

    /// BERT's summary of a sentence, from its first token.
    fn pooler(&mut self, x: ValueId) -> Result<ValueId> {
        let first = self.pooled(x, Pooling::First)?;
        let mixed = self.wiring.apply(Part::Pooler, first)?;
        self.wiring.node("pooler_activation", "Tanh", &[mixed], &[])
    }

    fn head(&mut self, x: ValueId) -> Result<()> {
        if self.interface.logits == Logits::None {
            return Ok(());
        }
        let x = self.wiring.apply_if_there(Part::FinalNorm, x)?;
        if matches!(self.settings.head, Head::Features | Head::Embedding { .. }) {
            self.wiring.output(names::FEATURES, x);
        }
        let (name, result) = match self.settings.head {
            Head::Logits => (names::LOGITS, self.logits(x)?),
            Head::Features if self.wiring.has(Part::Pooler) => (names::POOLER, self.pooler(x)?),
            Head::Features => return Ok(()),
            Head::Embedding { pooling, has_unit_length: false } => (names::EMBEDDING, self.pooled(x, pooling)?),
            Head::Embedding { pooling, has_unit_length: true } => {
                let pooled = self.pooled(x, pooling)?;
                (names::EMBEDDING, self.wiring.node("unit_length", "L2Normalization", &[pooled], &[])?)
            }
            Head::SequenceClasses(_) => {
                let summary = self.pooler(x)?;
                (names::LOGITS, self.wiring.apply(Part::Classifier, summary)?)
            }
            Head::TokenClasses(_) => (names::LOGITS, self.wiring.apply(Part::Classifier, x)?),
        };
        self.wiring.output(name, result);
        Ok(())
    }

    fn logits(&mut self, x: ValueId) -> Result<ValueId> {
        let logits = self.wiring.apply(Part::Output, x)?;
        match self.settings.logit_cap {
            Some(cap) => self.wiring.node("logit_cap", "SoftCap", &[logits], &[("cap", cap.into())]),
            None => Ok(logits),
        }
    }
}
