//! Generates text, and shows what a layer attends to in one.

use std::rc::Rc;

use tensorlathe_core::{Accelerator, Error, Result};
use tensorlathe_language::attention::{self, Attention};
use tensorlathe_language::generate::Generator;
use tensorlathe_language::sentences;
use tensorlathe_language::tokenizer::Tokenizer;
use tensorlathe_web::Packed;
use tensorlathe_web::language_requests::{Attend, AttentionMap, Continuation, Continue, ReadPrompt};
use tensorlathe_web::requests::Backend;

use crate::call::{Args, PendingReply, Progress, Reply};
use crate::clock;
use crate::state::State;

/// Tokens are handed over about as often as a screen shows them, so that little time goes into messages.
const MILLISECONDS_PER_CONTINUATION: f64 = 50.0;

/// What is kept from one request to the next.
#[derive(Default)]
struct Kept {
    /// With the backend that it was asked for.
    generator: Option<(Option<Backend>, Generator)>,
    tokenizer: Option<Tokenizer>,
    /// With the tokens that it is of. Its other heads need no further run.
    attention: Option<(Vec<u32>, Attention)>,
}

impl Kept {
    /// Takes it out of the state, to which [`Kept::put_back`] returns it.
    fn take(state: &mut State) -> Box<Self> {
        state.language.take().and_then(|kept| kept.downcast().ok()).unwrap_or_default()
    }

    fn put_back(self: Box<Self>, state: &mut State) {
        state.language = Some(self);
    }

    fn generator(
        &mut self,
        state: &State,
        backend: Option<Backend>,
        gpu: Option<Rc<dyn Accelerator>>,
    ) -> Result<&mut Generator> {
        let generator = match self.generator.take().filter(|(last_backend, _)| *last_backend == backend) {
            Some((_, generator)) => generator,
            None => {
                let start = js_sys::Date::now() - clock::now();
                Generator::new(&state.model()?, state.files()?, gpu, Rc::new(move || start + clock::now()))?
            }
        };
        Ok(&mut self.generator.insert((backend, generator)).1)
    }

    async fn read_prompt(&mut self, state: &mut State, request: ReadPrompt, progress: Progress<'_>) -> Result<()> {
        let ReadPrompt { prompt, options, backend } = request;
        let gpu = state.accelerator(backend, None).await?;
        self.generator(state, backend, gpu)?.start(&prompt, &options, progress).await
    }

    async fn continuation(&mut self) -> Result<Continuation> {
        let (_, generator) = self.generator.as_mut().ok_or_else(|| Error::new("no prompt has been read"))?;
        let deadline = clock::now() + MILLISECONDS_PER_CONTINUATION;
        let mut tokens = vec![];
        while let Some(token) = generator.step().await? {
            tokens.push(token);
            if clock::now() > deadline {
                return Ok(Continuation { tokens, generated: None });
            }
        }
        Ok(Continuation { tokens, generated: Some(generator.generated().clone()) })
    }

    async fn attention_map(&mut self, state: &State, request: Attend) -> Result<AttentionMap> {
        let Attend { text, options, layer, head } = request;
        let model = state.model()?;
        let last = self.attention.take();
        let (tokens, tokenizer) = if let Some(options) = options {
            let generator = &*self.generator(state, Some(Backend::Cpu), None)?;
            (generator.prompt_tokens(&text, &options)?, generator.tokenizer())
        } else {
            let tokenizer = self.tokenizer.take().map_or_else(|| Tokenizer::of(&model, state.files()?), Ok)?;
            let tokenizer = &*self.tokenizer.insert(tokenizer);
            (sentences::inputs(&model, state.files()?, tokenizer, &[text])?.tokens.concat(), tokenizer)
        };
        let attention = match last.filter(|(last_tokens, last)| *last_tokens == tokens && last.layer == layer) {
            Some((_, attention)) => attention,
            None => attention::of_layer(&model, tokenizer, &tokens, layer, None).await?,
        };
        let (_, attention) = self.attention.insert((tokens, attention));
        let weights = Packed::new(bytemuck::cast_slice(&weights_of(attention, head)));
        Ok(AttentionMap { heads: attention.heads, labels: attention.labels.clone(), weights })
    }
}

/// One head's weights, or else the mean of all.
fn weights_of(attention: &Attention, head: Option<usize>) -> Vec<f32> {
    let mut weights = vec![0.0; attention.labels.len().pow(2)];
    let share = if head.is_some() { 1.0 } else { 1.0 / attention.heads as f32 };
    for (number, of_head) in attention.weights.chunks(weights.len()).enumerate() {
        if head.is_none_or(|head| head == number) {
            weights.iter_mut().zip(of_head).for_each(|(sum, weight)| *sum += share * weight);
        }
    }
    weights
}

#[inline(never)]
pub fn read_prompt<'a>(
    state: &'a mut State,
    args: Args<ReadPrompt>,
    progress: Progress<'a>,
) -> PendingReply<'a, ReadPrompt> {
    Box::pin(async move {
        let request = args.parse()?;
        let mut kept = Kept::take(state);
        let outcome = kept.read_prompt(state, request, progress).await;
        kept.put_back(state);
        Reply::with(&outcome?)
    })
}

#[inline(never)]
pub fn continue_answer(state: &mut State, _: Args<Continue>) -> PendingReply<'_, Continue> {
    Box::pin(async move {
        let mut kept = Kept::take(state);
        let outcome = kept.continuation().await;
        kept.put_back(state);
        Reply::with(&outcome?)
    })
}

#[inline(never)]
pub fn attend(state: &mut State, args: Args<Attend>) -> PendingReply<'_, Attend> {
    Box::pin(async move {
        let request = args.parse()?;
        let mut kept = Kept::take(state);
        let outcome = kept.attention_map(state, request).await;
        kept.put_back(state);
        Reply::with(&outcome?)
    })
}
