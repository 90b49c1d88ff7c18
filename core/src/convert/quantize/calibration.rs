//! The samples that ranges are measured on: the user's data, or else random inputs.

use std::rc::Rc;

use tensorlathe_data::Images;
use tensorlathe_data::samples::{self, Inputs, Preview, Sample, Samples};
use tensorlathe_files::Files;
use tensorlathe_format::ImageLayout;
use tensorlathe_format::app::picture_input;
use tensorlathe_ir::{DType, Graph, Result};
use tensorlathe_passes::images;
use tensorlathe_quantize::Recipe;

use crate::convert::ConvertOptions;
use crate::model::Model;
use crate::model::sample::random_inputs;

const PREVIEWS_SHOWN: usize = 6;

impl Model {
    /// The first pictures among `data`, as the model would get them.
    #[doc(hidden)]
    #[inline(never)]
    pub fn previews(&self, data: &Files, images: &Images) -> Result<Vec<Preview>> {
        samples::previews(data, &inputs_of(&self.lowered.graph), images, PREVIEWS_SHOWN)
    }

    /// Samples of `graph`'s inputs, or `None` if there is no data and the recipe asks for no random ones.
    ///
    /// With the options of a `result`, pictures have its layout and its scaling.
    pub(super) fn samples(
        &self,
        graph: &Graph,
        recipe: &Recipe,
        data: Option<&Files>,
        result: Option<&ConvertOptions>,
    ) -> Result<Option<Samples>> {
        let shared_graph = Rc::new(graph.clone());
        let layout = result.and_then(|options| options.layout);
        let scaling = result.and_then(|options| options.app.scaling_inside());
        let laid_out = move |mut sample: Sample| {
            if let Some((scaling, input)) = scaling.as_ref().zip(picture_input(&shared_graph)) {
                sample.inputs[input.position] = scaling.levels_of(&sample.inputs[input.position], input, DType::F32)?;
            }
            in_layout(sample, &shared_graph, layout)
        };
        if let Some(files) = data {
            return Samples::read(files, inputs_of(graph), &recipe.images, recipe.sample_rate, laid_out).map(Some);
        }
        let count = recipe.random_samples;
        if count == 0 {
            return Ok(None);
        }
        let sized = Rc::new(self.sample_graphs()?.remove(0));
        // Each stream starts from the same seed, and so gives the same samples.
        let open_stream = move || {
            let sized = sized.clone();
            let laid_out = laid_out.clone();
            let mut rng = fastrand::Rng::with_seed(0);
            Box::new((1..=count).map(move |number| {
                let inputs = random_inputs(&sized, &mut rng)?.into_iter().map(|(_, tensor)| tensor).collect();
                laid_out(Sample { name: format!("random sample {number}"), inputs })
            })) as _
        };
        Samples::new(open_stream).map(Some)
    }
}

fn in_layout(sample: Sample, graph: &Graph, layout: Option<ImageLayout>) -> Result<Sample> {
    let ports = graph.given_inputs();
    let mut inputs = Vec::new();
    for (tensor, port) in sample.inputs.into_iter().zip(ports) {
        inputs.push(match layout {
            Some(layout) => images::transpose_for_port(graph, ports, &port.name, &tensor, layout.order())?,
            None => tensor,
        });
    }
    Ok(Sample { name: sample.name, inputs })
}

fn inputs_of(graph: &Graph) -> Inputs {
    graph.given_inputs().iter().map(|port| (port.name.clone(), graph.ty(port.value).clone())).collect()
}
