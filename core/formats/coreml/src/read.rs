//! Reads a model's file: its description and metadata, and then whatever kind of model it holds.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use tensorlathe_files::damage::ADVICE;
use tensorlathe_format::SideFile;
use tensorlathe_format::protobuf::{check_complete, damaged};
use tensorlathe_format::source::{Graph, Node, Source, refuse_signature};
use tensorlathe_ir::Result;

use crate::codes::{PROGRAM_FIELD, first_systems};
use crate::description::{Interface, declare};
use crate::proto::{Model, ModelDescription};
use crate::{ID, network_pipeline, network_read, read_program};

/// Each kind of model, by the field that holds it.
const KINDS: [(u32, &str); 37] = [
    (200, "PipelineClassifier"),
    (201, "PipelineRegressor"),
    (202, "Pipeline"),
    (300, "GLMRegressor"),
    (301, "SupportVectorRegressor"),
    (302, "TreeEnsembleRegressor"),
    (303, "NeuralNetworkRegressor"),
    (304, "BayesianProbitRegressor"),
    (400, "GLMClassifier"),
    (401, "SupportVectorClassifier"),
    (402, "TreeEnsembleClassifier"),
    (403, "NeuralNetworkClassifier"),
    (404, "KNearestNeighborsClassifier"),
    (500, "NeuralNetwork"),
    (501, "ItemSimilarityRecommender"),
    (PROGRAM_FIELD, "ML Program"),
    (555, "CustomModel"),
    (556, "LinkedModel"),
    (560, "ClassConfidenceThresholding"),
    (600, "OneHotEncoder"),
    (601, "Imputer"),
    (602, "FeatureVectorizer"),
    (603, "DictVectorizer"),
    (604, "Scaler"),
    (606, "CategoricalMapping"),
    (607, "Normalizer"),
    (609, "ArrayFeatureExtractor"),
    (610, "NonMaximumSuppression"),
    (900, "IdentityModel"),
    (2000, "TextClassifier"),
    (2001, "WordTagger"),
    (2002, "VisionFeaturePrint"),
    (2003, "SoundAnalysisPreprocessing"),
    (2004, "Gazetteer"),
    (2005, "WordEmbedding"),
    (2006, "AudioFeaturePrint"),
    (3000, "SerializedModel"),
];
/// The keys of the metadata that follows from a model's fields. A model may have any further keys.
pub const STANDARD_METADATA: [&str; 7] =
    ["kind", "specification version", "needs", "description", "version", "author", "license"];
/// The fields before this one are those that every model has.
const FIRST_KIND_FIELD: u32 = 200;

/// The field that holds the model itself.
struct Kind {
    field: u32,
    bytes: Bytes,
}

impl Kind {
    fn of(file: &Bytes) -> Option<Self> {
        let mut rest = &file[..];
        loop {
            let (field, wire) = decode_key(&mut rest).ok()?;
            let number = decode_varint(&mut rest).ok()?;
            if wire == WireType::LengthDelimited {
                let (contents, after) = rest.split_at_checked(usize::try_from(number).ok()?)?;
                if field >= FIRST_KIND_FIELD {
                    return Some(Self { field, bytes: file.slice_ref(contents) });
                }
                rest = after;
            }
        }
    }

    fn name(&self) -> String {
        let known = KINDS.iter().find(|(field, _)| *field == self.field);
        known.map_or_else(|| format!("Model{}", self.field), |(_, name)| name.to_string())
    }
}

/// Reads the function that `signature` names, or else the default one. `side_file` opens the weights.
pub fn read_model(bytes: Bytes, side_file: SideFile, signature: Option<&str>) -> Result<Source> {
    check_complete(&bytes, "Core ML")?;
    let model = Model::decode(bytes.clone()).map_err(damaged)?;
    let Some(kind) = Kind::of(&bytes) else { bail!("the file describes a model, but holds none; {ADVICE}") };
    let description = model.description.unwrap_or_default();
    if kind.field != PROGRAM_FIELD {
        refuse_signature(signature, &format!("Core ML's {}", kind.name()))?;
    }
    let mut source = match kind.field {
        PROGRAM_FIELD => read_program::read(kind.bytes.clone(), &description, side_file, signature)?,
        303 | 403 | 500 => network_read::read(&kind.bytes, &description)?,
        field if network_pipeline::FIELDS.contains(&field) => {
            network_pipeline::read(field, &kind.bytes, &description, &|member| read_model(member, side_file, None))?
        }
        _ => shown_only(&kind, &description)?,
    };

    source.metadata = metadata(&kind, model.specification_version, &description);
    if let Some(labels) = source.extras::<Interface>().map(|interface| interface.labels.join("\n"))
        && !labels.is_empty()
    {
        source.attached_files = vec![("labels.txt".into(), (labels + "\n").into())];
    }
    if model.is_updatable {
        source.warnings.push("its training on the device is left out".into());
    }
    Ok(source)
}

/// A model of a kind that has no rules is one node between its inputs and its outputs.
fn shown_only(kind: &Kind, description: &ModelDescription) -> Result<Source> {
    let mut graph = Graph::default();
    graph.inputs = description.inputs.iter().map(|feature| declare(&mut graph, feature)).collect();
    graph.outputs = description.outputs.iter().map(|feature| declare(&mut graph, feature)).collect();
    graph.add_node(Node {
        name: kind.name(),
        op: kind.name(),
        remarks: vec![("bytes".into(), kind.bytes.len().into())],
        inputs: graph.inputs.iter().map(|port| Some(port.value)).collect(),
        outputs: graph.outputs.iter().map(|port| port.value).collect(),
        ..Node::default()
    })?;
    Ok(Source::new(ID, graph))
}

fn metadata(kind: &Kind, version: i32, description: &ModelDescription) -> Vec<(String, String)> {
    let given = description.metadata.clone().unwrap_or_default();
    let needs = first_systems(version).unwrap_or_default();
    let values =
        [kind.name(), version.to_string(), needs, given.short_description, given.version, given.author, given.license];
    let standard = STANDARD_METADATA.into_iter().map(String::from).zip(values);
    let further = given.user_defined.into_iter().map(|entry| (entry.key, entry.value));
    standard.chain(further).filter(|(_, value)| !value.is_empty()).collect()
}
