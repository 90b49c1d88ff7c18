//! What a format must do to be converted to.

use std::collections::BTreeMap;

use bytes::Bytes;
use tensorlathe_ir::{Constant, DType, Graph, Result};
use tensorlathe_passes::Pipeline;

use crate::app::AppOptions;
use crate::draft::Draft;
use crate::lower::Lowered;
use crate::snippet::{Snippet, Usage};
use crate::source::Source;
use crate::{Firmware, Judgement, Profile, QuantizedTarget, Reader, TargetOption, TargetOptions};

/// Writes a graph of primitives as a format's files. Neutral code asks it what it can do, and never which it is.
///
/// The page asks every target [`Target::traits`] and [`Target::options`] before it fetches the rest of any
/// target's code.
pub trait Target: Sync {
    fn traits(&self) -> TargetTraits;

    /// The options that it takes.
    fn options(&self) -> Vec<TargetOption> {
        vec![]
    }

    /// Whether it writes the graph that it is given. Otherwise it writes the language model that the source was built
    /// from, is given an empty graph, and has the inputs and outputs that its reader gives every such model.
    fn takes_graphs(&self) -> bool {
        true
    }

    /// The name that an input or an output gets, in a format that cannot spell every name.
    fn port_name(&self, name: &str) -> String {
        name.into()
    }

    /// The element type that an input or an output gets, in a format whose arrays cannot have every type.
    fn port_dtype(&self, dtype: DType) -> DType {
        dtype
    }

    /// Whether a result holds its variables itself, and does not take and give them as inputs and outputs.
    fn holds_state(&self, _options: &TargetOptions) -> bool {
        false
    }

    /// If a source of its own format ends in an op that it writes as it stands, the names of that op's operands which
    /// are computed. Its graph then has those as its outputs, and [`Conversion::keeps_ending`] is set.
    fn kept_ending(&self, _source: &Source) -> Option<Vec<String>> {
        None
    }

    /// Whether it has strings, and tables to look them up in. Otherwise it is never given a graph with any.
    fn holds_strings(&self) -> bool {
        false
    }

    /// Makes up for the ways in which its runtime differs from the source's. This comes before any quantization.
    fn prepare(&self, graph: Graph, _conversion: &Conversion) -> Result<Graph> {
        Ok(graph)
    }

    /// Fails with all the nodes that it cannot take, as [`Target::write`] would. No large weight is computed.
    fn check_ops(&self, graph: &Graph, conversion: &Conversion) -> Result<()>;

    /// Lays out the result. A second file, for the weights, may follow the first only if `data_file` names it.
    fn write(&self, graph: &Graph, conversion: &Conversion, data_file: Option<&str>) -> Result<Vec<Draft>>;

    /// Lays out a result that has several entries, each under the key of its signature. They share the weights that are
    /// equal, and the variables that have one name.
    fn write_entries(&self, _entries: &[(&Graph, &Conversion)]) -> Result<Vec<Draft>> {
        Err(bad_option!("its files hold only one signature; choose that"))
    }

    /// Adds to a result that is one file in memory what can only follow its finished bytes.
    fn finish(&self, file: Bytes, _conversion: &Conversion) -> Result<Bytes> {
        Ok(file)
    }

    /// The code that loads one of its files, in each language that has a runtime for it.
    fn snippets(&self, _usage: &Usage) -> Vec<Snippet> {
        vec![]
    }

    /// What it offers for microcontrollers, if they run its files.
    fn firmware(&self) -> Option<&dyn Firmware> {
        None
    }

    /// Its integer kernels, if [`TargetTraits::holds_quantization`].
    fn quantized(&self) -> Option<&dyn QuantizedTarget> {
        None
    }

    /// Those of its integer kernels that a profile's runtime has.
    fn quantized_for(&self, _profile: Profile) -> Option<&dyn QuantizedTarget> {
        self.quantized()
    }

    /// What a profile's runtime would do with a file of this format, if it takes [`TargetOption::Profile`].
    fn judge(&self, _source: &Source, _lowered: &Lowered, profile: Profile) -> Result<Judgement> {
        Err(bad_option!("{} does not run such files", profile.runtime()))
    }
}

/// What a target holds, as plain facts.
#[derive(Clone, Copy)]
pub struct TargetTraits {
    /// Its name in a list of targets. One that is only for looking into a conversion has none, and is not listed.
    pub label: Option<&'static str>,
    /// That of its files, without the dot.
    pub extension: &'static str,
    /// Whether it has quantized types and `float16` weights. Otherwise quantizing is written as arithmetic on floats.
    /// [`Target::quantized`] tells the same, but the page needs this before it has fetched that code.
    pub holds_quantization: bool,
    /// Whether an input may have a default value.
    pub holds_default_inputs: bool,
    /// Whether one file may be larger than what fits in memory.
    pub holds_huge_files: bool,
}

/// One conversion, as the source's reader and the target see it.
pub struct Conversion<'a> {
    pub source: &'a Source,
    pub reader: &'a dyn Reader,
    pub lowered: &'a Lowered,
    /// Whether the source and the result have one format.
    pub keeps_format: bool,
    pub options: TargetOptions,
    pub pipeline: &'a Pipeline,
    /// The new names of inputs and outputs, by their old ones.
    pub renames: &'a BTreeMap<String, String>,
    /// Whether images keep the order of their axes.
    pub keeps_layout: bool,
    /// Whether the result has the source's inputs and outputs, so that what the source says of them still holds.
    /// Only a picture's type and scaling may differ, as `app` says.
    pub keeps_ports: bool,
    /// Whether the graph stops short of the op that [`Target::kept_ending`] has found.
    pub keeps_ending: bool,
    /// Where it asks for `pixels`, the graph does that scaling already.
    pub app: &'a AppOptions,
    /// The least and the greatest value of free sizes, by their names.
    pub bounds: &'a BTreeMap<String, (i64, i64)>,
}

impl Conversion<'_> {
    /// The values of the defaults that stay inputs, by name.
    pub fn kept_defaults(&self) -> Vec<(String, Constant)> {
        let initializer = |&position: &usize| {
            let port = &self.source.defaults[position].port;
            Some((port.name.clone(), self.source.graph[port.value].constant.clone()?))
        };
        self.lowered.overridden_defaults.iter().filter_map(initializer).collect()
    }

    /// Whether the weights go outside the graph, given the draft that has them inside.
    pub fn moves_weights_out(&self, with_weights_inside: &Draft) -> bool {
        self.options.external_data || !with_weights_inside.fits_in_memory()
    }
}
