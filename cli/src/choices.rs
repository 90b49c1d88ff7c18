//! The values that options accept. Those that depend on the target come from the table of formats.

use std::sync::LazyLock;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;
use serde_json::json;
use tensorlathe_core::{Dialect, ImageLayout, Profile, TargetListing};

/// How the help shows a model that is to be written: `OUT.{tflite,onnx}`, with the extension of every target.
pub fn output_model_name() -> &'static str {
    // clap takes only strings that last as long as the program.
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let extensions = distinct(TargetListing::all().into_iter().map(|target| target.extension));
        format!("OUT.{{{},{}}}", extensions.join(","), crate::firmware::CPP_EXTENSIONS[0])
    });
    &NAME
}

/// Accepts one of `names`, which must be names that values of `T` have in JSON.
pub fn named<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: impl IntoIterator<Item = impl Into<PossibleValue>>,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value::<T>(name.into()))
}

/// Accepts the dialects that some target writes.
pub fn dialects() -> impl TypedValueParser<Value = Dialect> {
    static DIALECTS: LazyLock<Vec<(Dialect, String)>> = LazyLock::new(|| {
        let targets = TargetListing::all();
        let dialects = distinct(targets.iter().flat_map(TargetListing::dialects).copied());
        dialects.into_iter().map(|dialect| (dialect, dialect_name(dialect))).collect()
    });
    named(DIALECTS.iter().map(|(dialect, name)| PossibleValue::new(name.as_str()).help(dialect_help(*dialect))))
}

fn dialect_name(dialect: Dialect) -> String {
    json!(dialect).as_str().unwrap_or_default().into()
}

fn dialect_help(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::StableHlo => "StableHLO, as JAX and XLA take it",
        Dialect::Prim => "Tensorlathe's own primitives",
        Dialect::Tf => "TensorFlow's ops",
        Dialect::Tfl => "TFLite's ops",
        _ => "",
    }
}

pub fn layouts() -> impl TypedValueParser<Value = ImageLayout> {
    named(["nchw", "nhwc"])
}

pub fn profiles() -> impl TypedValueParser<Value = Profile> {
    named(Profile::ALL.iter().map(|profile| profile.name()))
}

/// Accepts the opsets that some target takes.
pub fn opsets() -> impl TypedValueParser<Value = i64> {
    let ranges: Vec<_> = TargetListing::all().iter().filter_map(TargetListing::opsets).collect();
    let first = ranges.iter().map(|range| *range.start()).min().unwrap_or_default();
    let last = ranges.iter().map(|range| *range.end()).max().unwrap_or_default();
    clap::value_parser!(i64).range(first..=last)
}

/// Each item once, in the order in which they first come.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
