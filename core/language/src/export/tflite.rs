//! Writes a network as a TFLite file. A decoder gets the signatures `decode` and `prefill`, over a fixed cache.

use tensorlathe_architectures::{Cache, Interface, Logits, Network, Part};
use tensorlathe_core::Result;
use tensorlathe_format::source::Source;

use super::settings::Settings;
use super::{Export, Sink, has_usual_ports};

/// Each step attends over the whole cache, however little of it is filled.
const USUAL_CONTEXT: usize = 1024;
/// How many tokens `prefill` takes. More would make a short prompt slow, and a long one hardly faster.
const PREFILL_TOKENS: usize = 128;
/// The longest contexts of published models have a tenth of this.
const MOST_CONTEXT: usize = 1 << 24;

pub fn check_context(network: &Network, context: usize) -> Result<()> {
    ensure_option!((1..=MOST_CONTEXT).contains(&context), "the context must be at least 1 and at most {MOST_CONTEXT}");
    let positions = network.settings.context;
    let has_positions = context <= positions || !network.architecture.has(Part::Positions);
    ensure_option!(has_positions, "the context cannot be {context}, since the model has only {positions} positions");
    Ok(())
}

impl Export<'_> {
    pub(super) fn tflite(&mut self, name: &str, sink: Sink) -> Result<()> {
        let vocabulary = self.vocabulary();
        let attached_files = Settings::new(&self.network, vocabulary.as_ref())?.files();
        let model = if self.network.architecture.is_decoder && has_usual_ports(self.model) {
            let capacity = self.capacity();
            let source = |key: &str, length: usize, logits: Logits| -> Result<Source> {
                let cache = Cache::Placed { capacity, length };
                let interface = Interface { cache, logits, ..Interface::WITHOUT_CACHE };
                Ok(Source { signatures: vec![key.into()], ..self.network.source(interface)? })
            };
            let prefill = self.model_of(source("prefill", PREFILL_TOKENS.min(capacity), Logits::None)?)?;
            let decode = self.model_of(Source { attached_files, ..source("decode", 1, Logits::All)? })?;
            decode.with_further_entries(vec![prefill])
        } else {
            self.model_as_opened(attached_files)?
        };
        self.warnings.extend(model.stream_into(&self.options.target, name, false, sink, self.progress)?.warnings);
        Ok(())
    }

    /// How many tokens the cache holds. The user hears of what follows from that.
    fn capacity(&mut self) -> usize {
        let settings = &self.network.settings;
        let trained = settings.context;
        let capacity = self.options.context.unwrap_or(USUAL_CONTEXT.min(trained));
        if self.options.context.is_none() {
            self.warnings.push(format!(
                "the cache holds {capacity} tokens; --context sets that, and the model has up to {trained}"
            ));
        }
        if capacity > trained {
            self.warnings.push(format!("the cache holds {capacity} tokens, but the model was made for only {trained}"));
        }
        let long_from = settings.rotary.as_ref().and_then(|rotary| rotary.long_divisors()).map(|(_, first)| first);
        if let Some(long_from) = long_from.filter(|&long_from| long_from < capacity) {
            self.warnings.push(format!(
                "LongRoPE's long factors apply only to the calls that go past {long_from} tokens, where transformers \
                 applies them to all of a longer prompt"
            ));
        }
        capacity
    }
}
