//! Describes a program's inputs and outputs to an app: as arrays or pictures, with a range for each free size.

use std::collections::HashMap;

use tensorlathe_format::Conversion;
use tensorlathe_ir::{Dim, Graph, Port, Result, Symbol, Type, limits};

use crate::codes::{ARRAY_DTYPES, GRAY, RGB};
use crate::description::{Interface, image_of, size_ranges};
use crate::proto::{ArrayType, Feature, FeatureType, ImageRange, ImageType, ShapeRange, SizeRange, StateFeature};
use crate::target_ports::picture;

/// Core ML needs a bound, so a free size that the user gives none gets this one.
const ASSUMED_BOUND: i64 = 4096;

/// A free size's range, and the value in it for which Core ML first prepares the model.
#[derive(Clone, Copy)]
struct Range {
    least: i64,
    most: i64,
    first: i64,
}

pub fn feature(name: &str, feature_type: FeatureType) -> Feature {
    Feature { name: name.into(), short_description: String::new(), feature_type: Some(feature_type) }
}

/// An array of `ty`. Its shape is left out unless it is fixed.
fn array(ty: &Type) -> ArrayType {
    ArrayType {
        shape: ty.dims.iter().map(Dim::known).collect::<Option<_>>().unwrap_or_default(),
        data_type: ARRAY_DTYPES.iter().find(|entry| entry.0 == ty.dtype).map_or(0, |entry| entry.1),
        ..ArrayType::default()
    }
}

pub fn output(name: &str, ty: &Type) -> Feature {
    feature(name, FeatureType { array: Some(array(ty)), ..FeatureType::default() })
}

pub fn state(name: &str, ty: &Type) -> Feature {
    feature(name, FeatureType { state: Some(StateFeature { array: Some(array(ty)) }), ..FeatureType::default() })
}

pub fn inputs(graph: &Graph, conversion: &Conversion) -> Result<Vec<Feature>> {
    let ranges = ranges(graph, conversion)?;
    let picture = picture(graph, conversion);
    let mut features = Vec::new();
    for (position, port) in graph.given_inputs().iter().enumerate() {
        let ty = graph.ty(port.value);
        let range = |dim: &Dim| {
            let size = dim.known().unwrap_or(1);
            dim.symbol().and_then(|symbol| ranges.get(symbol)).copied().unwrap_or(Range {
                least: size,
                most: size,
                first: size,
            })
        };
        let shape = Vec::from_iter(ty.dims.iter().map(|dim| range(dim).first));
        let size_range = |dim: &Dim| SizeRange { lower: range(dim).least as u64, upper: range(dim).most };
        let sizes = ty.shape().is_none().then(|| Vec::from_iter(ty.dims.iter().map(size_range)));
        let color_space = match picture.filter(|picture| picture.position == position) {
            Some(picture) => Some(if picture.channels == 1 { GRAY } else { RGB }),
            None => source_feature(port, conversion).and_then(image_of).map(|image| image.color_space),
        };
        let mut kind = FeatureType::default();
        if let (Some(color_space), &[1, 1 | 3, height, width]) = (color_space, &shape[..]) {
            let range = sizes.map(|sizes| ImageRange { height: Some(sizes[2]), width: Some(sizes[3]) });
            kind.image = Some(ImageType { width, height, color_space, enumerated: None, range });
        } else {
            kind.array = Some(ArrayType { shape, range: sizes.map(|sizes| ShapeRange { sizes }), ..array(ty) });
        }
        features.push(feature(&port.name, kind));
    }
    Ok(features)
}

/// How a source that is a Core ML model describes an input.
fn source_feature<'a>(port: &Port, conversion: &'a Conversion) -> Option<&'a Feature> {
    let interface = conversion.source.extras::<Interface>().filter(|_| conversion.keeps_layout)?;
    interface.inputs.iter().find(|feature| feature.name == port.name)
}

fn ranges(graph: &Graph, conversion: &Conversion) -> Result<HashMap<Symbol, Range>> {
    let mut free = Vec::new();
    let mut names = Vec::new();
    let mut assumed = Vec::new();
    let mut ranges = HashMap::new();
    for port in graph.given_inputs() {
        let stored = source_feature(port, conversion).and_then(size_ranges).unwrap_or_default();
        for (axis, symbol) in
            graph.ty(port.value).dims.iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.symbol()?)))
        {
            let name = conversion.lowered.labels.get(symbol).map_or(symbol.name(), String::as_str);
            let given = conversion.bounds.get(name).or(conversion.bounds.get(symbol.name()));
            let known = given.or(stored.get(axis).filter(|(least, most)| 0 < *least && least < most)).copied();
            let (least, most) = known.unwrap_or((1, ASSUMED_BOUND));
            ensure_option!(
                1 <= least && least <= most && most <= limits::AXIS,
                "the size {name} cannot go from {least} to {most}; Core ML's sizes start at 1"
            );
            if known.is_none() && !assumed.contains(&name) {
                assumed.push(name);
            }
            names.extend([name, symbol.name()]);
            free.push(symbol);
            ranges.insert(symbol.clone(), Range { least, most, first: least });
        }
    }
    if let Some(unknown) = conversion.bounds.keys().find(|name| !names.contains(&name.as_str())) {
        names.sort_unstable();
        names.dedup();
        return Err(bad_option!("the result has no free size \"{unknown}\" to bound; it has [{}]", names.join(", ")));
    }
    if let Some(example) = assumed.first() {
        conversion.pipeline.warn(format!(
            "the free sizes [{}] may go from 1 to {ASSUMED_BOUND}; give their real bounds, as in --bound {example}=1:8",
            assumed.join(", ")
        ));
    }
    choose_first_sizes(graph, &free, &mut ranges, conversion);
    Ok(ranges)
}

/// Core ML fails to load a model that cannot run at its first sizes, as a deep network cannot on one pixel. So all
/// are doubled until it can, and each is then put back if it need not have grown.
fn choose_first_sizes(graph: &Graph, free: &[&Symbol], ranges: &mut HashMap<Symbol, Range>, conversion: &Conversion) {
    let mut wanted = 1;
    while !free.is_empty() && !runs_at(graph, ranges) {
        if wanted > ASSUMED_BOUND {
            ranges.values_mut().for_each(|range| range.first = range.least);
            conversion
                .pipeline
                .warn("Core ML first prepares a model for its least sizes, which this one does not take");
            return;
        }
        wanted *= 2;
        ranges.values_mut().for_each(|range| range.first = wanted.clamp(range.least, range.most));
    }
    for &symbol in free.iter().filter(|_| wanted > 1) {
        let mut smaller = ranges.clone();
        smaller.entry(symbol.clone()).and_modify(|range| range.first = range.least);
        if runs_at(graph, &smaller) {
            *ranges = smaller;
        }
    }
}

/// Whether each op takes its operands at the first sizes, and gives no empty tensor.
fn runs_at(graph: &Graph, ranges: &HashMap<Symbol, Range>) -> bool {
    let size = |symbol: &Symbol| ranges.get(symbol).map(|range| Dim::from(range.first));
    let sized = |ty: &Type| ty.with_dims(ty.dims.iter().map(|dim| dim.substitute(&size)).collect());
    graph.live_nodes().into_iter().all(|node| {
        let operands = Vec::from_iter(graph.types(&node.operands).into_iter().map(sized));
        let is_emptied = |ty: &Type| ty.shape().is_none() && sized(ty).dims.iter().any(|dim| Dim::ZERO.at_least(dim));
        node.op.substitute(&size).infer(&Vec::from_iter(&operands)).is_ok()
            && !graph.types(&node.results).into_iter().any(is_emptied)
    })
}
