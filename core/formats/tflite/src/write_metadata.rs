//! Writes what an app is to know into a model's metadata: a description, labels, and how the model takes pictures.
//!
//! What the source's metadata says besides is kept.

use bytes::Bytes;
use tensorlathe_format::Conversion;
use tensorlathe_format::app::{PictureInput, picture_input};
use tensorlathe_format::raise::Raised;
use tensorlathe_ir::{DType, Graph, Result};

use crate::attachments::kept_attachments;
use crate::metadata_schema::{self, NORMALIZATION, colour_space, content, file, model, port, subgraph, union};
use crate::write_metadata_outputs::{Labelled, labelled_outputs};
use crate::write_metadata_tree::{Field, Record};

/// MediaPipe finds a detector's boxes, classes, scores and count by these names.
const DETECTION_NAMES: [&str; 4] = ["location", "category", "score", "number of detections"];
/// The code of boxes that are given by their four sides.
const BOUNDARIES: u8 = 1;
/// Where a box has its left, top, right and bottom.
const SIDES: [u32; 4] = [1, 0, 3, 2];
/// That of the schema which brought groups of outputs.
const PARSER_VERSION: &str = "1.2.0";

/// A result's metadata, but for its inputs.
pub struct Metadata {
    root: Record,
    subgraph: Record,
    /// The name that the labels' file gets in the zip, if there are new labels.
    pub labels_file: Option<String>,
    /// The source's files of labels, which those take the place of.
    pub replaced_files: Vec<String>,
}

impl Metadata {
    #[inline(never)]
    pub fn new(conversion: &Conversion) -> Result<Self> {
        let kept = kept_attachments(conversion);
        let mut root = match kept.buffers.iter().find(|(name, _)| name == metadata_schema::NAME) {
            Some((_, bytes)) => {
                Record::parse(bytes).map_err(|error| error.within("its metadata cannot be added to"))?
            }
            None => Record::of(vec![(model::MIN_PARSER_VERSION, Field::text(PARSER_VERSION))]),
        };
        if let Some(description) = conversion.app.description.as_ref().filter(|text| !text.is_empty()) {
            root.set(model::DESCRIPTION, Field::text(description));
        }
        let subgraph = root.take_tables(model::SUBGRAPHS).into_iter().next().unwrap_or_default();
        let mut metadata = Self { root, subgraph, labels_file: None, replaced_files: vec![] };
        let names = conversion.lowered.outputs.iter().map(|port| port.name.as_str());
        let mut outputs = one_for_each(metadata.subgraph.take_tables(subgraph::OUTPUTS), names.collect());
        if !conversion.app.labels.is_empty() {
            metadata.add_labels(&mut outputs, labelled_outputs(conversion)?, &kept.file_names);
        }
        metadata.subgraph.set(subgraph::OUTPUTS, Field::Tables(outputs));
        Ok(metadata)
    }

    /// `taken_names` are those of the files that the source has.
    fn add_labels(&mut self, outputs: &mut [Record], labelled: Labelled, taken_names: &[String]) {
        let (holder, slot, kind) = match labelled {
            Labelled::Scores(position) => (&mut outputs[position], port::FILES, file::AXIS_LABELS),
            Labelled::Detections(positions @ [_, classes, ..]) => {
                describe_detections(&mut self.subgraph, outputs, positions);
                (&mut outputs[classes], port::FILES, file::VALUE_LABELS)
            }
            Labelled::Nothing => (&mut self.root, model::FILES, file::VALUE_LABELS),
        };
        let holds_labels =
            |mention: &Record| matches!(mention.byte(file::KIND), file::AXIS_LABELS | file::VALUE_LABELS);
        let (replaced, mut mentions): (Vec<_>, Vec<_>) = holder.take_tables(slot).into_iter().partition(holds_labels);
        self.replaced_files = replaced.iter().map(|mention| mention.text(file::NAME).into()).collect();
        let mut name = String::from("labels.txt");
        while taken_names.contains(&name) && !self.replaced_files.contains(&name) {
            name.insert_str(0, "new_");
        }
        mentions.push(Record::of(vec![(file::NAME, Field::text(&name)), (file::KIND, Field::Byte(kind))]));
        holder.set(slot, Field::Tables(mentions));
        self.labels_file = Some(name);
    }

    /// The buffer, for a first entry that is `graph` and has been `raised`.
    #[inline(never)]
    pub fn finish(mut self, graph: &Graph, raised: &Raised, conversion: &Conversion) -> Result<Bytes> {
        let names = graph.given_inputs().iter().map(|port| port.name.as_str());
        let mut inputs = one_for_each(self.subgraph.take_tables(subgraph::INPUTS), names.collect());
        if let Some(input) = picture_input(graph) {
            describe_picture(&mut inputs[input.position], input, conversion)?;
            if !conversion.app.labels.is_empty() {
                warn_of_mediapipe(input, raised, conversion);
            }
        }
        self.subgraph.set(subgraph::INPUTS, Field::Tables(inputs));
        self.root.set(model::SUBGRAPHS, Field::Tables(vec![self.subgraph]));
        Ok(self.root.to_bytes().into())
    }
}

/// The source's records if there is one for each port, and else new ones.
fn one_for_each(records: Vec<Record>, names: Vec<&str>) -> Vec<Record> {
    if records.len() == names.len() {
        return records;
    }
    names.into_iter().map(|name| Record::of(vec![(port::NAME, Field::text(name))])).collect()
}

/// An output whose content the source's metadata tells stays as it is.
fn describe_detections(subgraph: &mut Record, outputs: &mut [Record], positions: [usize; 4]) {
    let [boxes, .., count] = positions;
    if outputs[boxes].has(port::CONTENT) {
        return;
    }
    for (position, name) in positions.into_iter().zip(DETECTION_NAMES) {
        let mut held = if position == boxes {
            Record::of_union(content::BOUNDING_BOX, vec![(0, Field::Words(SIDES.into())), (1, Field::Byte(BOUNDARIES))])
        } else {
            Record::of_union(content::FEATURE, vec![])
        };
        if position != count {
            // The first and the last axis that one detection takes up.
            held.set(content::RANGE, Field::Table(Record::of(vec![(0, Field::Word(2)), (1, Field::Word(2))])));
        }
        outputs[position].set(port::NAME, Field::text(name));
        outputs[position].set(port::CONTENT, Field::Table(held));
    }
    let members = DETECTION_NAMES[..3].iter().map(|&name| name.into()).collect();
    let group = Record::of(vec![(0, Field::text("detection_result")), (1, Field::Texts(members))]);
    subgraph.set(subgraph::OUTPUT_GROUPS, Field::Tables(vec![group]));
}

fn describe_picture(record: &mut Record, input: PictureInput, conversion: &Conversion) -> Result<()> {
    let mut units = record.take_tables(port::PROCESS_UNITS);
    let is_normalization = |unit: &Record| unit.byte(union::KIND) == NORMALIZATION;
    let mut scaling = conversion.app.scaling_left();
    let name = record.text(port::NAME);
    let takes_floats = conversion
        .lowered
        .inputs
        .get(input.position)
        .is_some_and(|port| conversion.lowered.values[port.value.0].dtype.is_some_and(DType::is_float));
    // Sound may have a picture's shape too, so a description alone assumes nothing. MediaPipe must have a scaling.
    if scaling.is_none() && takes_floats && !conversion.app.labels.is_empty() && !units.iter().any(is_normalization) {
        conversion.pipeline.warn(format!(
            "no mean or std is given, so the metadata says that \"{name}\" takes a picture scaled from 0 to 1"
        ));
        scaling = Some(Default::default());
    }
    if let Some(scaling) = &scaling {
        ensure_option!(
            !scaling.bgr,
            "TFLite's metadata cannot say that blue comes first; choose a type of pixels, and the model swaps them itself"
        );
        let varies = |numbers: &[f32]| numbers.iter().any(|&number| number != numbers[0]);
        if varies(&scaling.mean) || varies(&scaling.std) {
            conversion.pipeline.warn(
                "MediaPipe refuses a scaling that differs by channel; choose a type of pixels, and the model does it itself",
            );
        }
        // MediaPipe wants as many means as deviations.
        let count = scaling.mean.len().max(scaling.std.len());
        let vector = |numbers: &[f32]| Field::floats(&numbers.repeat(count / numbers.len()));
        units.retain(|unit| !is_normalization(unit));
        units.push(Record::of_union(NORMALIZATION, vec![(0, vector(&scaling.mean)), (1, vector(&scaling.std))]));
        record.remove(port::STATS);
    }
    if scaling.is_some() || !(record.has(port::CONTENT) || conversion.app.labels.is_empty()) {
        let space = if input.channels == 3 { colour_space::RGB } else { colour_space::GRAYSCALE };
        record.set(port::CONTENT, Field::Table(Record::of_union(content::IMAGE, vec![(0, Field::Byte(space))])));
    }
    if !units.is_empty() {
        record.set(port::PROCESS_UNITS, Field::Tables(units));
    }
    Ok(())
}

/// Warns of what keeps MediaPipe's tasks from loading a model that has labels, or from giving it the right numbers.
fn warn_of_mediapipe(input: PictureInput, raised: &Raised, conversion: &Conversion) {
    let warn = |text: &str| conversion.pipeline.warn(text);
    let port = &raised.graph.inputs[input.position];
    let ty = &raised.types[port.value.0];
    if input.channel_axis != 3 {
        warn("MediaPipe takes only a batch of pictures that have their channels last; choose the layout nhwc");
    }
    if input.channels != 3 {
        warn("MediaPipe's classifier and detector take only pictures in colour");
    }
    let was_bytes = conversion
        .lowered
        .graph
        .inputs
        .get(input.position)
        .is_some_and(|source_port| conversion.lowered.graph.ty(source_port.value).dtype == DType::U8);
    let takes_levels = ty.dtype == DType::U8 && (conversion.app.pixels.is_some() || was_bytes);
    if ty.dtype != DType::F32 && !takes_levels {
        warn("MediaPipe gives a model only floats, or a picture's plain levels; choose uint8 pixels, or float inputs");
    }
    if raised.graph.inputs.len() > 1 || !raised.regions.is_empty() {
        warn("MediaPipe takes only a model that has one input, and no branch, loop or variable");
    }
}
