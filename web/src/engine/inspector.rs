//! Answers the UI's questions about the model that it shows, and the one beside that.

use tensorlathe_core::{ConvertOptions, Error, Model, OpenOptions, Result, TargetListing, Tensor};
use tensorlathe_gpu::has_kernel;
use tensorlathe_quantize::Layer;
use tensorlathe_runtime::Timing;
use tensorlathe_view::{Diff, View, Weight, npy};
use tensorlathe_web::questions::{
    AnyQuestion, Comparison, FIRST_SIDE, GetMarks, ItemDetail, Placing, Question, Rearranged, SECOND_SIDE,
};
use tensorlathe_web::requests::{AskView, Compare, Overview, Show};
use tensorlathe_web::{Colouring, NodeFigures, Packed, Raw, Readings, to_js};

use crate::abilities::abilities_of;
use crate::call::{Args, Reply};
use crate::open::open_model;
use crate::state::State;

#[inline(never)]
pub fn show(state: &mut State, _: Args<Show>) -> Result<Reply<Show>> {
    let model = state.model()?;
    Reply::with(&state.inspector.get_or_insert_default().show(FIRST_SIDE, model))
}

#[inline(never)]
pub fn compare(state: &mut State, args: Args<Compare>) -> Result<Reply<Compare>> {
    let Compare { files } = args.parse()?;
    let other = open_model(files, &OpenOptions::default())?;
    Reply::with(&state.inspector.get_or_insert_default().show(SECOND_SIDE, other))
}

#[inline(never)]
pub fn ask_view(state: &mut State, args: Args<AskView>) -> Result<Reply<AskView>> {
    let AskView { side, question } = args.parse()?;
    Reply::with(&state.inspector.get_or_insert_default().answer(side, question)?)
}

/// Serializes an answer, which must be of the type that its question names.
fn answer_to<Q: Question>(_question: &Q, answer: &Q::Answer) -> Result<Raw> {
    to_js(answer).map(Raw).map_err(Error::new)
}

#[derive(Default)]
pub struct Inspector {
    sides: [Option<Shown>; 2],
    /// It is there whenever both sides are.
    diff: Option<Diff>,
    last_weight: Option<LastWeight>,
    measurements: Measurements,
}

struct Shown {
    model: Model,
    view: View,
}

/// The weight that was last asked about. Each page of its values is a question of its own, so it is kept decoded.
struct LastWeight {
    side: usize,
    flow: usize,
    tensor: Tensor,
}

impl Inspector {
    fn show(&mut self, side: usize, model: Model) -> Overview {
        let view = View::new(&model, self.sides[FIRST_SIDE].as_ref().map(|first| &first.view));
        let report = model.overview();
        let overview = Overview {
            name: model.name().into(),
            is_editable: tensorlathe_edit::is_editable(model.format()) && report.members.is_empty(),
            report,
            problems: view.problems(),
            style: view.style(),
            targets: TargetListing::all(),
            language: abilities_of(&model),
        };
        self.sides[side] = Some(Shown { model, view });
        self.last_weight = None;
        self.diff = match &self.sides {
            [Some(first), Some(second)] => Some(Diff::new(&first.view, &second.view)),
            _ => None,
        };
        overview
    }

    fn answer(&mut self, side: usize, question: AnyQuestion) -> Result<Raw> {
        let Some(Some(Shown { model, view })) = self.sides.get_mut(side) else {
            return Err(Error::new("no model is shown"));
        };
        let diff = self.diff.as_ref();
        let mut weight_of = |flow| decoded_weight(&mut self.last_weight, view, side, flow);
        match &question {
            AnyQuestion::GetPicture(asked) => answer_to(asked, &view.picture().to_parts().map(Packed::new)),
            AnyQuestion::Rearrange(asked) => {
                let has_new_picture = view.rearrange(asked.0);
                answer_to(asked, &Rearranged { has_new_picture, style: view.style() })
            }
            AnyQuestion::GetMarks(asked @ GetMarks::Around { selected, trace }) => {
                let marks = view.marks(selected, *trace);
                answer_to(asked, &[Packed::new(&marks.items), Packed::new(&marks.flows)])
            }
            AnyQuestion::GetMarks(asked @ GetMarks::Transfers) => {
                let flows = view.transfers(&model.plan(&has_kernel));
                answer_to(asked, &[Packed::new(&[]), Packed::new(&flows)])
            }
            AnyQuestion::GetTints(asked) => {
                let tints = self.measurements.tints(asked.0, side, model, view, diff)?;
                answer_to(asked, &Packed::new(&tints))
            }
            AnyQuestion::KeepReadings(asked) => {
                self.measurements.keep(asked.0.clone());
                answer_to(asked, &())
            }
            AnyQuestion::GetDetail(asked) => answer_to(asked, &item_detail(view, diff, side, asked.item)),
            AnyQuestion::GetTree(asked) => answer_to(asked, &view.tree(asked.item, asked.tree, &asked.path)?),
            AnyQuestion::GetMembers(asked) => answer_to(asked, &view.members(asked.group, asked.start)),
            AnyQuestion::GetProducer(asked) => answer_to(asked, &view.source_of(asked.flow)),
            AnyQuestion::Search(asked) => answer_to(asked, &view.search(&asked.query)),
            AnyQuestion::FindItem(asked) => answer_to(asked, &view.find(&asked.name)),
            AnyQuestion::GetCosts(asked) => answer_to(asked, &view.costs()),
            AnyQuestion::GetPlacing(asked) => {
                let plan = model.plan(&has_kernel);
                let device_names = view.device_names().into_iter().map(String::from).collect();
                answer_to(asked, &Placing { plan, device_names })
            }
            AnyQuestion::GetDemands(asked) => answer_to(asked, &model.demands()),
            AnyQuestion::GetObstacles(asked) => answer_to(asked, &view.obstacles(&ConvertOptions::new(asked.target))),
            AnyQuestion::GetExtraction(asked) => answer_to(asked, &view.extraction(&asked.part, &asked.options)?),
            AnyQuestion::GetWeightStatistics(asked) => answer_to(asked, &Weight::of(&weight_of(asked.flow)?)),
            AnyQuestion::GetWeightValues(asked) => {
                answer_to(asked, &View::values(&weight_of(asked.flow)?, asked.start)?)
            }
            AnyQuestion::GetWeightNpy(asked) => answer_to(asked, &Packed::new(&npy(&weight_of(asked.flow)?)?)),
            AnyQuestion::GetDifferences(asked) => {
                let diff = required(diff)?;
                let comparison = Comparison {
                    differences: diff.listing(asked.start),
                    summary: diff.summary(),
                    is_same_format: diff.is_same_format,
                };
                answer_to(asked, &comparison)
            }
            AnyQuestion::GetCounterparts(asked) => {
                let counterparts = required(diff)?.counterparts(side, view);
                answer_to(asked, &Packed::new(bytemuck::cast_slice(&counterparts)))
            }
            AnyQuestion::Close(asked) => {
                self.sides[side] = None;
                self.diff = None;
                self.last_weight = None;
                answer_to(asked, &())
            }
        }
    }
}

fn required(diff: Option<&Diff>) -> Result<&Diff> {
    diff.ok_or_else(|| Error::new("no models are being compared"))
}

fn item_detail(view: &View, diff: Option<&Diff>, side: usize, item: Option<usize>) -> ItemDetail {
    let Some(item) = item else { return ItemDetail { detail: None, difference: None } };
    let differences = diff.map_or(&[][..], |diff| &diff.differences);
    let difference = differences.iter().find(|difference| difference.items[side] == Some(item));
    ItemDetail { detail: view.detail(item), difference: difference.cloned() }
}

fn decoded_weight(last_weight: &mut Option<LastWeight>, view: &View, side: usize, flow: usize) -> Result<Tensor> {
    // Another weight is freed before this one is decoded.
    let kept = last_weight.take().filter(|last| last.side == side && last.flow == flow);
    let tensor = match kept {
        Some(last) => last.tensor,
        None => view.weight(flow)?,
    };
    *last_weight = Some(LastWeight { side, flow, tensor: tensor.clone() });
    Ok(tensor)
}

/// The last readings of each kind. All but the errors are of the first model alone.
#[derive(Default)]
struct Measurements {
    timings: Vec<Timing>,
    quantized_layers: Vec<Layer>,
    errors: [NodeFigures; 2],
    sensitivities: NodeFigures,
    losses: NodeFigures,
    misfits: Vec<(String, bool)>,
}

impl Measurements {
    fn keep(&mut self, readings: Readings) {
        match readings {
            Readings::Times(timings) => self.timings = timings,
            Readings::Noise(layers) => self.quantized_layers = layers,
            Readings::Errors(errors) => self.errors = errors,
            Readings::Sensitivities(sensitivities) => self.sensitivities = sensitivities,
            Readings::Losses(losses) => self.losses = losses,
            Readings::Misfits(misfits) => self.misfits = misfits,
        }
    }

    /// A byte for each item, which stands for its colour.
    fn tints(
        &self,
        colouring: Colouring,
        side: usize,
        model: &Model,
        view: &View,
        diff: Option<&Diff>,
    ) -> Result<Vec<u8>> {
        let layers = on_first_side(side, &self.quantized_layers);
        Ok(match colouring {
            // The picture itself holds each node's family.
            Colouring::Family => vec![],
            Colouring::Cost(measure) => view.heat(measure),
            Colouring::Difference => required(diff)?.statuses(side, view),
            Colouring::Placement => view.placement_tints(&model.plan(&has_kernel)),
            Colouring::StoredDevice => view.device_tints(),
            Colouring::Time => view.time_tints(on_first_side(side, &self.timings)),
            Colouring::NoiseAlone => view.noise_tints(&ratios_by_node(layers, |layer| layer.alone)),
            Colouring::NoiseAccumulated => view.noise_tints(&ratios_by_node(layers, |layer| layer.accumulated)),
            // As the legend says, the ramp goes from an error of 1e-6 to one of 1.
            Colouring::Error => view.scale_tints(&self.errors[side], |error| 1.0 + error.log10() / 6.0),
            Colouring::Fit if side == FIRST_SIDE => view.fit_tints(&self.misfits),
            Colouring::Fit => view.scale_tints(&[], |figure| figure),
            Colouring::Loss => view.scope_tints(on_first_side(side, &self.losses)),
            // This ramp goes from 70 dB down to 20 dB.
            Colouring::Sensitivity => {
                view.scale_tints(on_first_side(side, &self.sensitivities), |decibels| (70.0 - decibels) / 50.0)
            }
        })
    }
}

fn on_first_side<T>(side: usize, readings: &[T]) -> &[T] {
    if side == FIRST_SIDE { readings } else { &[] }
}

/// Gives each node of a layer that layer's signal-to-noise ratio, where it was measured.
fn ratios_by_node(layers: &[Layer], ratio_of: fn(&Layer) -> Option<f64>) -> NodeFigures {
    let mut ratios = vec![];
    for layer in layers {
        if let Some(ratio) = ratio_of(layer) {
            ratios.extend(layer.nodes().map(|node| (node.clone(), ratio)));
        }
    }
    ratios
}
