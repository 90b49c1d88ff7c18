//! Answers the UI's questions about the model that it shows, and the one beside that.

use tensorlathe_core::{ConvertOptions, Error, Model, Result, Tensor};
use tensorlathe_quantize::Layer;
use tensorlathe_runtime::Timing;
use tensorlathe_view::{self as view, Diff, View, Weight};
use tensorlathe_web::{Ask, Colouring, Comparison, Overview, Packed, Placing, Readings};
use wasm_bindgen::JsValue;

use crate::reply;

#[derive(Default)]
pub struct Inspector {
    sides: [Option<(Model, View)>; 2],
    diff: Option<Diff>,
    /// The weight that was last asked about, by its side and number.
    weight: Option<([usize; 2], Tensor)>,
    /// The first model's last profile.
    timings: Vec<Timing>,
    /// Those of its last quantization.
    layers: Vec<Layer>,
    errors: [Vec<(String, f64)>; 2],
    sensitivities: [Vec<(String, f64)>; 2],
}

fn packed(bytes: &[u8]) -> Packed {
    Packed(bytes.into())
}

impl Inspector {
    pub fn show(&mut self, side: usize, model: &Model) -> Overview {
        let view = View::new(model, self.sides[0].as_ref().map(|(_, view)| view));
        let overview = Overview { name: model.name().into(), report: model.overview(), problems: view.problems() };
        self.sides[side] = Some((model.clone(), view));
        self.weight = None;
        self.timings.retain(|_| side != 0);
        self.diff = self.sides[0].as_ref().zip(self.sides[1].as_ref()).map(|(a, b)| Diff::new(&a.1, &b.1));
        overview
    }

    pub fn answer(&mut self, side: usize, ask: Ask) -> Result<JsValue> {
        let Some(Some((model, view))) = self.sides.get_mut(side) else { return Err(Error::new("no model is shown")) };
        let diff = || self.diff.as_ref().ok_or_else(|| Error::new("no models are being compared"));
        let mut weight = |number: usize| {
            let known = self.weight.take().filter(|(own, _)| *own == [side, number]).map(|(_, tensor)| tensor);
            Ok::<_, Error>(
                self.weight.insert(([side, number], known.map_or_else(|| view.weight(number), Ok)?)).1.clone(),
            )
        };
        let plan = || model.plan(&tensorlathe_gpu::has_kernel);
        match ask {
            Ask::Picture => reply(&view.picture().to_parts().map(packed)),
            Ask::Rearrange(change) => reply(&(view.rearrange(change), view.style())),
            Ask::Detail(item) => {
                let difference =
                    diff().ok().and_then(|diff| diff.differences.iter().find(|own| own.items[side] == Some(item)));
                reply(&(view.detail(item), difference))
            }
            Ask::Marks(selected, trace) => {
                let marks = view.marks(&selected, trace);
                reply(&[packed(&marks.items), packed(&marks.flows)])
            }
            Ask::Tints(Colouring::Family) => reply(&packed(&[])),
            Ask::Tints(Colouring::Cost(measure)) => reply(&packed(&view.heat(measure))),
            Ask::Tints(Colouring::Difference) => reply(&packed(&diff()?.statuses(side, view))),
            Ask::Tints(Colouring::Placement) => reply(&packed(&view.placement_tints(&plan()))),
            Ask::Tints(Colouring::StoredDevice) => reply(&packed(&view.device_tints())),
            Ask::Tints(Colouring::Time) => {
                reply(&packed(&view.time_tints(if side == 0 { &self.timings } else { &[] })))
            }
            Ask::Transfers => reply(&[packed(&[]), packed(&view.transfers(&plan()))]),
            Ask::Placing => reply(&Placing {
                plan: plan(),
                device_names: view.device_names().into_iter().map(Into::into).collect(),
            }),
            Ask::Tints(Colouring::Noise(is_alone)) => {
                let nodes =
                    self.layers.iter().filter(|_| side == 0).flat_map(|own| own.nodes().map(move |node| (node, own)));
                let ratio = |(node, own): (&String, &Layer)| {
                    Some((node.clone(), if is_alone { own.alone } else { own.accumulated }?))
                };
                let ratios: Vec<_> = nodes.filter_map(ratio).collect();
                reply(&packed(&view.noise_tints(&ratios)))
            }
            Ask::Tints(Colouring::Error) => {
                reply(&packed(&view.scale_tints(&self.errors[side], |own| 1.0 + own.log10() / 6.0)))
            }
            Ask::Tints(Colouring::Sensitivity) => {
                reply(&packed(&view.scale_tints(&self.sensitivities[side], |ratio| (70.0 - ratio) / 50.0)))
            }
            Ask::Giver(flow) => reply(&view.source_of(flow)),
            Ask::Keep(readings) => {
                match readings {
                    Readings::Times(timings) => self.timings = timings,
                    Readings::Noise(layers) => self.layers = layers,
                    Readings::Errors(errors) => self.errors = errors,
                    Readings::Sensitivities(all) => self.sensitivities[0] = all,
                }
                reply(&())
            }
            Ask::Search(query) => reply(&view.search(&query)),
            Ask::Members(group, start) => reply(&view.members(group, start)),
            Ask::Find(name) => reply(&view.find(&name)),
            Ask::Costs => reply(&view.costs()),
            Ask::Demands => reply(&model.demands()),
            Ask::Obstacles(target) => reply(&view.obstacles(&ConvertOptions::new(target))),
            Ask::Weight(number) => reply(&Weight::of(&weight(number)?)),
            Ask::Values(number, start) => reply(&View::values(&weight(number)?, start)?),
            Ask::Npy(number) => reply(&packed(&view::npy(&weight(number)?)?)),
            Ask::Extraction(selected, options) => reply(&view.extraction(&selected, &options)?),
            Ask::Differences(start) => diff().and_then(|diff| {
                reply(&Comparison {
                    differences: diff.listing(start),
                    summary: diff.summary(),
                    is_same_format: diff.is_same_format,
                })
            }),
            Ask::Counterparts => reply(&packed(bytemuck::cast_slice(&diff()?.counterparts(side, view)))),
            Ask::Close => {
                self.sides[side] = None;
                self.diff = None;
                self.weight = None;
                reply(&())
            }
        }
    }
}
