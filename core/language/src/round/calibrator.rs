//! Rounds a network a layer at a time, so that each matrix makes up for its error and for those before it.
//!
//! The calibration's tokens go through the network twice over: through its floats, and through what is rounded so far.
//! Each matrix is corrected toward the first stream's results, given the second's inputs. One that adds to the residual
//! aims at the first stream's sum, and so also takes back the error that the residual has gathered.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use tensorlathe_architectures::{Network, Part, Place, Weight, names};
use tensorlathe_core::{DType, Model, Result, Tensor};
use tensorlathe_rounding::{Correction, Drift};
use tensorlathe_weight_files::about;

use super::piece::{Layer, LayerGraph, place_of};
use super::{Calibration, Forms};

/// The moments of rows that are longer than this would take over 600 MB.
const MOST_COLUMNS: usize = 12_288;
/// The inputs of a half's last matrix are kept up to this size, and past it computed twice.
const MOST_KEPT_BYTES: usize = 256 << 20;
/// How often a layer's two halves go over the windows.
const PASSES_IN_A_LAYER: usize = 6;

/// Attention or the feed-forward block: the matrices that take the residual, and the one that adds to it.
struct Half {
    openers: &'static [Part],
    closer: Part,
    /// A norm between that and the sum.
    output_norm: Part,
    sum: &'static str,
    sum_norm: Part,
}

const HALVES: [Half; 2] = [
    Half {
        openers: &[Part::Query, Part::Key, Part::Value, Part::QueryKeyValue],
        closer: Part::AttentionOutput,
        output_norm: Part::AttentionOutputNorm,
        sum: "layers.0/attention/sum",
        sum_norm: Part::AttentionSumNorm,
    },
    Half {
        openers: &[Part::Gate, Part::Up, Part::GateUp],
        closer: Part::Down,
        output_norm: Part::FeedForwardOutputNorm,
        sum: "layers.0/feed_forward/sum",
        sum_norm: Part::FeedForwardSumNorm,
    },
];

pub struct Calibrator<'a> {
    model: &'a Model,
    network: &'a Network,
    forms: &'a Forms,
    /// How many tokens a window has, and how many of the text's all have.
    length: usize,
    tokens: usize,
    /// Each window's residual before the next layer, in the network of floats and in the rounded one.
    exact: Vec<Tensor>,
    drifted: Vec<Tensor>,
    next_layer: usize,
    /// The weights that are rounded, and not yet taken.
    finished: BTreeMap<Place, Weight>,
    progress: &'a dyn Fn(f32),
    windows_done: Cell<usize>,
    pub warnings: Vec<String>,
}

fn node_of(part: Part) -> String {
    place_of(part).node_name()
}

impl<'a> Calibrator<'a> {
    #[inline(never)]
    pub fn new(
        model: &'a Model,
        network: &'a Network,
        forms: &'a Forms,
        Calibration { windows, tokens, mut warnings, .. }: Calibration,
        progress: &'a dyn Fn(f32),
    ) -> Result<Self> {
        let matrices = || forms.keys().filter(|place| !place.part.is_table());
        let has_work = matrices().next().is_some();
        ensure_option!(has_work, "calibration has nothing to do, since none of its matrices is rounded anew");
        let too_wide = matrices().filter(|&place| network.weights[place].columns() > MOST_COLUMNS).count();
        if too_wide > 0 {
            warnings
                .push(format!("{too_wide} tensors have rows of over {MOST_COLUMNS} weights, and are not calibrated"));
        }
        let [exact, drifted] = embeddings(model, network, forms, &windows)?;
        Ok(Self {
            model,
            network,
            forms,
            length: windows[0].len(),
            tokens,
            exact,
            drifted,
            next_layer: 0,
            finished: BTreeMap::new(),
            progress,
            windows_done: Cell::new(0),
            warnings,
        })
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// The rounded weight of a place, for which the layers up to it are calibrated now. Each can be taken once.
    ///
    /// There is none for a weight without a form, nor for a table, whose rows are rounded to their nearest.
    #[inline(never)]
    pub fn take(&mut self, place: Place) -> Result<Option<Weight>> {
        let Some(form) = self.forms.get(&place).filter(|_| !place.part.is_table()) else { return Ok(None) };
        while self.next_layer < place.layer.map_or(self.network.settings.layers, |layer| layer + 1) {
            let mut layer = Layer::of(self.network, self.next_layer);
            for half in &HALVES {
                self.round_half(&mut layer, half)?;
            }
            self.next_layer += 1;
        }
        if place.layer.is_some() {
            return Ok(self.finished.remove(&place));
        }
        let graph = Layer::of(self.network, 0).graph(self.model, self.length)?;
        let residual = graph.operand_of(&node_of(Part::FinalNorm))?;
        let weight = &self.network.weights[&place];
        let correction = self.of_inputs(&graph, &residual, place.part).map_err(|error| about(&weight.name, error))?;
        form.round(weight, correction.as_ref()).map(Some)
    }

    fn count_window(&self) {
        self.windows_done.set(self.windows_done.get() + 1);
        let all = (PASSES_IN_A_LAYER * self.network.settings.layers + 1) * self.exact.len();
        (self.progress)(self.windows_done.get() as f32 / all as f32);
    }

    /// Rounds a part of the present layer, if it has a form.
    fn round(&mut self, layer: &mut Layer, part: Part, correction: Option<&Correction>) -> Result<()> {
        let place = Place { layer: Some(self.next_layer), part };
        if let Some(form) = self.forms.get(&place) {
            let rounded = form.round(&self.network.weights[&place], correction)?;
            layer.set(part, rounded.clone());
            self.finished.insert(place, rounded);
        }
        Ok(())
    }

    /// The correction of the matrices that take the same input as `part`, which is the `residual` after any norm.
    fn of_inputs(&self, graph: &LayerGraph, residual: &str, part: Part) -> Result<Option<Correction>> {
        let width = self.network.settings.width;
        if width > MOST_COLUMNS {
            return Ok(None);
        }
        let input = graph.operand_of(&node_of(part))?;
        let mut norm = (input != residual).then(|| graph.piece(&[residual], &[&input])).transpose()?;
        let mut normed = |residual: &Tensor| match &mut norm {
            Some(norm) => norm.run(&[residual]).map(|[normed]| normed),
            None => Ok(residual.clone()),
        };
        let mut drift = Drift::new(width, width);
        for (exact, drifted) in self.exact.iter().zip(&self.drifted) {
            drift.add_inputs(normed(drifted)?.words(), normed(exact)?.words())?;
            self.count_window();
        }
        drift.of_inputs()
    }

    /// Rounds the matrices of one half, and takes both streams through it.
    fn round_half(&mut self, layer: &mut Layer, half: &Half) -> Result<()> {
        let has = |part: &Part| self.network.architecture.has(*part);
        let openers: Vec<Part> = half.openers.iter().copied().filter(has).collect();
        let last_node = if has(&half.sum_norm) { node_of(half.sum_norm) } else { half.sum.into() };
        let adds_directly = !has(&half.output_norm);
        let number = self.next_layer;
        let at =
            |part| move |error: tensorlathe_ir::Error| error.at_node(&Place { layer: Some(number), part }.node_name());

        let floats = layer.graph(self.model, self.length)?;
        let residual = &floats.operand_of(half.sum)?;
        let correction = self.of_inputs(&floats, residual, openers[0]).map_err(at(openers[0]))?;
        for &part in &openers {
            self.round(layer, part, correction.as_ref())?;
        }
        drop(correction);

        let inner = &floats.operand_of(&node_of(half.closer))?;
        let closed = &floats.result_of(&node_of(half.closer))?;
        let next = &floats.result_of(&last_node)?;
        let Some(closer) = layer.weight(half.closer).cloned() else { bail!("it has no {}", node_of(half.closer)) };
        let bias = layer.network.biases.get(&place_of(half.closer)).map(floats_of).transpose()?;
        let columns = closer.columns();
        let keeps_inner =
            (self.exact.len() * self.length * size_of::<f32>()).saturating_mul(columns) <= MOST_KEPT_BYTES;
        let mut drift = (columns <= MOST_COLUMNS).then(|| Drift::new(columns, self.network.settings.width));
        let mut exact_piece = floats.piece(&[residual], &[closed, next])?;
        let mut drifted_piece = layer.graph(self.model, self.length)?.piece(&[residual], &[inner])?;
        let mut kept = vec![];
        for window in 0..self.exact.len() {
            let [results, exact_next] = exact_piece.run(&[&self.exact[window]])?;
            let [inputs] = drifted_piece.run(&[&self.drifted[window]])?;
            if let Some(drift) = &mut drift {
                let residuals = adds_directly.then(|| [&self.exact[window], &self.drifted[window]].map(Tensor::words));
                let bias = bias.as_ref().map(Tensor::words);
                drift.add_results(inputs.words(), results.words(), bias, residuals, exact_next.words())?;
            }
            self.exact[window] = exact_next;
            kept.extend(keeps_inner.then_some(inputs));
            self.count_window();
        }
        drop((exact_piece, drifted_piece));
        let correction = drift.map(|drift| drift.of_results(&floats_of(&closer)?)).transpose();
        self.round(layer, half.closer, correction.map_err(at(half.closer))?.flatten().as_ref())?;

        let known: &[&str] = if keeps_inner { &[residual, inner] } else { &[residual] };
        let mut rest = layer.graph(self.model, self.length)?.piece(known, &[next])?;
        for window in 0..self.drifted.len() {
            let inputs: Vec<&Tensor> = [&self.drifted[window]].into_iter().chain(kept.get(window)).collect();
            [self.drifted[window]] = rest.run(&inputs)?;
            self.count_window();
        }
        Ok(())
    }
}

fn floats_of(weight: &Weight) -> Result<Tensor> {
    weight.values.tensor()?.cast(DType::F32)
}

/// Each window's input to the first layer, from the table of floats and from the rounded one. Only the rows of the
/// tokens that occur are held.
fn embeddings(model: &Model, network: &Network, forms: &Forms, windows: &[Vec<u32>]) -> Result<[Vec<Tensor>; 2]> {
    let place = Place::from(Part::Tokens);
    let table = &network.weights[&place];
    let used = Vec::from_iter(BTreeSet::from_iter(windows.iter().flatten().map(|&token| token as usize)));
    let mut elements: Vec<f32> = vec![];
    for (rows, run) in table.run_ranges(1).zip(table.runs(1)) {
        let run = run?;
        for token in used.iter().filter(|token| rows.contains(token)) {
            let row = token - rows.start;
            elements.extend_from_slice(run.rows(row..row + 1)?.cast(DType::F32)?.words());
        }
    }
    let floats = table.replaced_by(Tensor::new(&[used.len(), table.columns()], elements)?.into());
    let rounded = forms.get(&place).map_or(Ok(floats.clone()), |form| form.round(&floats, None))?;

    let embedded_by = |table: Weight| -> Result<Vec<Tensor>> {
        let mut layer = Layer::of(network, 0);
        layer.set(Part::Tokens, table);
        let graph = layer.graph(model, windows[0].len())?;
        let mut piece = graph.piece(&[names::TOKENS], &[&graph.operand_of(HALVES[0].sum)?])?;
        let mut embedded = vec![];
        for window in windows {
            let rows = window.iter().map(|&token| used.partition_point(|&other| other < token as usize) as i64);
            embedded.extend(piece.run::<1>(&[&Tensor::new(&[1, window.len()], rows.collect())?])?);
        }
        Ok(embedded)
    };
    Ok([embedded_by(floats)?, embedded_by(rounded)?])
}
