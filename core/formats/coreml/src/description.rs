//! What a model's description says of its inputs and outputs, whatever the kind of the model.

use tensorlathe_format::source::{Graph, Port, Size, Stored, ValueId};
use tensorlathe_ir::{DType, list};

use crate::codes::{ARRAY_DTYPES, BGR, GRAY, GRAY_FLOAT16, RGB, STRING};
use crate::proto::{ArrayType, Feature, FeatureType, ImageType, SizeRange};

/// What a model has beside its graph. A conversion to Core ML keeps it.
#[derive(Clone, Default)]
pub struct Interface {
    /// The description of each input, which tells pictures from arrays, and bounds the free sizes.
    pub inputs: Vec<Feature>,
    /// A classifier's labels.
    pub labels: Vec<String>,
}

impl Interface {
    /// What other formats cannot hold of it.
    pub fn losses(&self) -> Vec<String> {
        let mut losses = Vec::new();
        for feature in &self.inputs {
            if let Some(image) = image_of(feature) {
                let channels = channel_order(image);
                losses.push(format!(
                    "the picture \"{}\" becomes a tensor of {channels} levels from 0 to 255, with the channels first",
                    feature.name
                ));
            }
        }
        losses
    }
}

pub fn image_of(feature: &Feature) -> Option<&ImageType> {
    feature.feature_type.as_ref()?.image.as_ref()
}

fn channel_order(image: &ImageType) -> &'static str {
    match image.color_space {
        GRAY | GRAY_FLOAT16 => "gray",
        BGR => "BGR",
        RGB => "RGB",
        _ => "unknown",
    }
}

/// The least and the most that each axis of an array or a picture may have. A negative most is no bound.
pub fn size_ranges(feature: &Feature) -> Option<Vec<(i64, i64)>> {
    let FeatureType { image, array, .. } = feature.feature_type.as_ref()?;
    image.as_ref().map(image_ranges).or_else(|| array_ranges(array.as_ref()?))
}

fn bounds(range: &SizeRange) -> (i64, i64) {
    (range.lower as i64, range.upper)
}

fn widened((least, most): (i64, i64), size: i64) -> (i64, i64) {
    (least.min(size), most.max(size))
}

fn image_ranges(image: &ImageType) -> Vec<(i64, i64)> {
    let mut height = (image.height, image.height);
    let mut width = (image.width, image.width);
    for size in image.enumerated.iter().flat_map(|enumerated| &enumerated.sizes) {
        height = widened(height, size.height);
        width = widened(width, size.width);
    }
    if let Some(range) = &image.range {
        height = range.height.as_ref().map_or(height, bounds);
        width = range.width.as_ref().map_or(width, bounds);
    }
    let channels = if matches!(image.color_space, GRAY | GRAY_FLOAT16) { 1 } else { 3 };
    vec![(1, 1), (channels, channels), height, width]
}

fn array_ranges(array: &ArrayType) -> Option<Vec<(i64, i64)>> {
    if let Some(range) = &array.range {
        return Some(range.sizes.iter().map(bounds).collect());
    }
    let enumerated = array.enumerated.iter().flat_map(|enumerated| &enumerated.shapes).map(|shape| &shape.sizes);
    let mut shapes = [&array.shape].into_iter().chain(enumerated).filter(|shape| !shape.is_empty());
    let mut ranges: Vec<(i64, i64)> = shapes.next()?.iter().map(|&size| (size, size)).collect();
    for shape in shapes {
        if shape.len() != ranges.len() {
            return None;
        }
        for (range, &size) in ranges.iter_mut().zip(shape) {
            *range = widened(*range, size);
        }
    }
    Some(ranges)
}

/// A feature's type. A picture is `float32[1, channels, height, width]`.
pub fn stored(feature: &Feature) -> Stored {
    let Some(kind) = &feature.feature_type else { return Stored::default() };
    let scalar = |dtype: DType| Stored { dtype: Some(dtype), shape: Some(vec![]) };
    let size = |(least, most): (i64, i64)| if least == most { Size::of_number(least) } else { Size::Unknown };
    let shape = size_ranges(feature).map(|ranges| ranges.into_iter().map(size).collect());
    match kind {
        FeatureType { array: Some(array), .. } => {
            Stored { dtype: ARRAY_DTYPES.iter().find(|entry| entry.1 == array.data_type).map(|entry| entry.0), shape }
        }
        FeatureType { image: Some(_), .. } => Stored { dtype: Some(DType::F32), shape },
        FeatureType { integer: Some(_), .. } => scalar(DType::I64),
        FeatureType { real: Some(_), .. } => scalar(DType::F64),
        FeatureType { text: Some(_), .. } => scalar(STRING),
        FeatureType { dictionary: Some(_), .. } => scalar(DType::Other("dictionary")),
        FeatureType { sequence: Some(_), .. } => scalar(DType::Other("sequence")),
        _ => Stored::default(),
    }
}

/// What a feature's card shows beside its type.
pub fn remarks(feature: &Feature) -> Vec<(&'static str, String)> {
    let mut remarks = Vec::new();
    if !feature.short_description.is_empty() {
        remarks.push(("description", feature.short_description.clone()));
    }
    if let Some(image) = image_of(feature) {
        remarks.push(("picture", format!("{}, with levels from 0 to 255", channel_order(image))));
    }
    if let Some(ranges) = size_ranges(feature).filter(|ranges| ranges.iter().any(|(least, most)| least != most)) {
        let spelled = |&(least, most): &(i64, i64)| match most {
            ..0 => format!("{least} or more"),
            _ if least == most => least.to_string(),
            _ => format!("{least} to {most}"),
        };
        remarks.push(("sizes", list(&Vec::from_iter(ranges.iter().map(spelled)))));
    }
    if feature.feature_type.as_ref().is_some_and(|kind| kind.is_optional) {
        remarks.push(("optional", "in Core ML, and must be given here".into()));
    }
    remarks
}

/// Adds a value for a feature, and gives the port that has its name.
pub fn declare(graph: &mut Graph, feature: &Feature) -> Port {
    let value: ValueId = graph.add_value(&feature.name, stored(feature));
    graph[value].remarks = remarks(feature);
    Port { name: feature.name.clone(), value }
}
