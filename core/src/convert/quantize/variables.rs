//! What shared variables hold while several signatures are calibrated.
//!
//! A signature that only reads a variable would otherwise see nothing but its initial value, and get ranges that are
//! far too narrow. So the signatures first run in turn, a sample each, over one set of variables.

use std::collections::HashMap;
use std::rc::Rc;

use tensorlathe_data::samples::{Sample, Samples};
use tensorlathe_files::Files;
use tensorlathe_ir::{Result, Tensor};
use tensorlathe_passes::kernels;
use tensorlathe_quantize::Recipe;
use tensorlathe_runtime::{CpuNodes, Session};

use crate::model::Model;

const MOST_BYTES: usize = 1 << 30;

/// For each of an entry's samples, what its variables hold as that is run.
pub(super) type Contents = Rc<Vec<Vec<Tensor>>>;

/// The contents for each entry that has variables and samples, if any variable is shared.
pub(super) async fn variables_in_turn(
    entries: &[&Model],
    recipe: &Recipe,
    data: &[Option<Files>],
) -> Result<Vec<Option<Contents>>> {
    let names: Vec<Vec<&String>> = entries.iter().map(|entry| entry.written_variables(&entry.lowered)).collect();
    let is_shared = |name: &&String| names.iter().filter(|others| others.contains(name)).count() > 1;
    if !recipe.mode.needs_ranges() || !names.iter().flatten().any(is_shared) {
        return Ok(vec![None; entries.len()]);
    }
    let on_cpu = CpuNodes::new();
    let mut runs = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        if names[index].is_empty() || entry.lowered.inputs.is_empty() {
            continue;
        }
        let graph = entry.lower_with(vec![])?.complete_graph()?.clone();
        // An error in the data is met again, and named, when this entry is quantized.
        if let Ok(Some(samples)) = entry.samples(&graph, recipe, data[index].as_ref(), None) {
            let session = Session::new(&graph, &on_cpu, &|graph| kernels::prepare(graph, false, &on_cpu))?;
            runs.push((index, graph, session, samples.all()));
        }
    }

    let mut held = HashMap::<&String, Tensor>::new();
    let mut contents = vec![Vec::new(); entries.len()];
    let mut bytes = 0;
    let mut has_run = true;
    while std::mem::take(&mut has_run) {
        for (index, graph, session, samples) in &mut runs {
            let Some(Sample { name, inputs }) = samples.next().transpose()? else { continue };
            let mut before = Vec::new();
            for (state, &variable) in graph.states.iter().zip(&names[*index]) {
                before.push(held.get(variable).cloned().map_or_else(|| state.initial.tensor(), Ok)?);
            }
            bytes += before.iter().map(|tensor| tensor.bytes().len()).sum::<usize>();
            ensure_limit!(bytes <= MOST_BYTES, "the variables of all the samples pass the limit of 1 GiB; give fewer");
            let run = session.run(&[inputs, before.clone()].concat(), None, &|_| {}).await;
            let (mut outputs, _) = run.map_err(|error| error.within(name))?;
            held.extend(names[*index].iter().copied().zip(outputs.split_off(graph.given_outputs().len())));
            contents[*index].push(before);
            has_run = true;
        }
    }
    Ok(contents.into_iter().map(|contents| (!contents.is_empty()).then(|| Rc::new(contents))).collect())
}

/// The samples, each followed by what the variables hold as it is run.
pub(super) fn with_variables(samples: Samples, contents: Contents) -> Result<Samples> {
    Samples::new(move || {
        let contents = contents.clone();
        Box::new(samples.all().enumerate().map(move |(index, sample)| {
            let mut sample = sample?;
            sample.inputs.extend(contents.get(index).into_iter().flatten().cloned());
            Ok(sample)
        }))
    })
}
