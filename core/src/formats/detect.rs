//! Finds the model among a set of files, and tells its format by its content.

use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use super::scanner::Scanner;
use super::{keras, onnx, stablehlo, tf, tfjs, tflite};
use crate::Result;
use crate::files::{File, Files, Notes, archive, refuse_stand_in};
use crate::source::{Format, Source};

const KNOWN: &str = "Tensorlathe opens TensorFlow, Keras, TF.js, TFLite, ONNX and StableHLO models, and MLIR text";
const PICKLE: &str = "this is a PyTorch checkpoint, or another pickle; export the model with torch.onnx.export";
/// The tables of a TFLite file that is too large to read whole lie within this many bytes of its start.
const TABLE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
enum Content {
    Model(Format),
    /// One of TensorFlow's formats, as protobuf text.
    Text(Format),
    Archive,
}

/// Reads the model, and gives it with the name by which its user knows it.
pub fn read(files: &Files, signature: Option<&str>) -> Result<(String, Source)> {
    let (file, content) = choose(files)?;
    let (Content::Model(format) | Content::Text(format)) = content else {
        let inside = archive::unpacked(file).map_err(|error| error.in_file(&file.path))?;
        let source = choose(&inside).and_then(|(inner, content)| read_as(content, inner, &inside, signature));
        return Ok((file.name().to_string(), source.map_err(|error| error.in_file(&file.path))?));
    };
    let folder = file.path.rsplit('/').nth(1).filter(|_| format == Format::SavedModel);
    Ok((folder.unwrap_or(file.name()).to_string(), read_as(content, file, files, signature)?))
}

fn read_as(content: Content, file: &File, files: &Files, signature: Option<&str>) -> Result<Source> {
    let file_sizes = std::cell::RefCell::new(std::collections::BTreeMap::from([(file.path.clone(), file.size())]));
    let side_file = |path: &str| {
        let side = files.beside(file, path)?;
        file_sizes.borrow_mut().insert(side.path.clone(), side.size());
        Ok(side)
    };
    let skimmed = matches!(content, Content::Model(Format::Onnx)).then(|| onnx::skim(file)).flatten();
    let is_huge = matches!(content, Content::Model(Format::Tflite)) && file.size() > crate::limits::BYTES as u64;
    let source =
        skimmed.map_or_else(|| file.read(0, if is_huge { TABLE_BYTES } else { file.size() }), Ok).and_then(|bytes| {
            let (format, bytes) = match content {
                Content::Archive => bail!("this is another archive; unpack it first"),
                Content::Model(
                    format @ (Format::Tflite | Format::Mlir | Format::StableHlo | Format::Keras | Format::Tfjs),
                ) => (format, bytes),
                Content::Model(format) => check_complete(&bytes, format).map(|()| (format, bytes))?,
                Content::Text(format) => {
                    let message = format!("{format:?}").replace("GraphDef", "Graph");
                    (format, tf::transcode(&String::from_utf8_lossy(&bytes), &message)?.into())
                }
            };
            if let (Some(key), Format::GraphDef | Format::Onnx | Format::Keras) = (signature, format) {
                return Err(bad_option!("there is no signature \"{key}\": {format} files have none"));
            }
            match format {
                Format::GraphDef => tf::read_graph(bytes),
                Format::MetaGraph => {
                    tf::read_meta_graph(bytes, checkpoint_of(file, files).as_deref(), &side_file, signature)
                }
                Format::SavedModel => tf::read_saved_model(bytes, &side_file, signature),
                Format::Keras if bytes.starts_with(b"\x89HDF") => keras::read_hdf5(bytes),
                Format::Keras => keras::read_archive(bytes, &side_file),
                Format::Tfjs => tfjs::read(bytes, &side_file),
                Format::Tflite => tflite::read(bytes, file, signature),
                Format::Onnx => onnx::read(bytes, &|path| path.map_or_else(|| Ok(file.clone()), side_file)),
                Format::Mlir | Format::StableHlo => stablehlo::read(&bytes, format == Format::Mlir, signature),
            }
        });
    let source = source.map_err(|error| error.in_file(&file.path))?;
    Ok(Source { file_bytes: file_sizes.take().into_values().sum(), ..source })
}

/// The prefix of the checkpoint that a folder's `checkpoint` file calls the latest.
fn latest_checkpoint(beside: &File, files: &Files) -> Option<String> {
    let text = files.beside(beside, "checkpoint").and_then(|file| file.read_all()).ok()?;
    let path = String::from_utf8_lossy(&text).split('"').nth(1)?.to_string();
    path.rsplit(['/', '\\']).next().map(String::from)
}

/// The prefix of a MetaGraph's checkpoint: its own name, the latest, or that of the only one there is.
fn checkpoint_of(meta: &File, files: &Files) -> Option<String> {
    let stem = |file: &File| file.name().rsplit_once('.').map(|(stem, _)| stem.to_string());
    let indexes: Vec<&File> = files.all().iter().filter(|file| file.extension() == "index").collect();
    let only = indexes.first().filter(|_| indexes.len() == 1).and_then(|file| stem(file));
    let mut candidates = [stem(meta), latest_checkpoint(meta, files), only].into_iter().flatten();
    candidates.find(|prefix| files.beside(meta, &format!("{prefix}.index")).is_ok())
}

fn choose(files: &Files) -> Result<(&File, Content)> {
    let identify = |file| Ok((file, sniff(file).map_err(|error| error.in_file(&file.path))?));
    // The ONNX model zoo puts tensors beside each model, and names them as graphs are named.
    let is_test_data = |file: &File| file.path.contains("test_data_set_") && file.extension() == "pb";
    let mut all = files.visible(&Notes::default());
    all.retain(|file| files.all().len() == 1 || !is_test_data(file));
    let those = |holds: &dyn Fn(&File) -> bool| all.iter().copied().filter(|file| holds(file)).collect::<Vec<_>>();
    let with = |extensions: &[&str]| those(&|file| extensions.contains(&file.extension().as_str()));
    let named = |name: &str| those(&|file| file.name().eq_ignore_ascii_case(name));
    ensure!(named("data.pkl").is_empty() || !with(&["onnx", "tflite", "pb"]).is_empty(), "{PICKLE}");
    let metas = with(&["meta"]);
    let latest = metas.first().and_then(|meta| latest_checkpoint(meta, files)).map(|prefix| format!("{prefix}.meta"));
    // The first of these that names any file decides.
    let choices = [
        those(&|_| all.len() == 1),
        [named("saved_model.pb"), named("saved_model.pbtxt")].concat(),
        named("config.json").into_iter().filter(|_| !named("model.weights.h5").is_empty()).collect(),
        with(&["onnx", "tflite", "lite", "pb", "mlir", "mlirbc", "stablehlo", "keras", "h5", "hdf5"]),
        named("model.json"),
        metas.iter().copied().filter(|meta| Some(meta.name()) == latest.as_deref()).collect(),
        metas,
        with(&["zip", "tar", "tgz", "gz"]),
    ];
    let candidates = choices.into_iter().find(|files| !files.is_empty());
    let candidates = candidates.unwrap_or_else(|| those(&|file| sniff(file).is_ok()));
    match candidates.as_slice() {
        [file] => identify(*file),
        [] => bail!("none of these {} files is a model. {KNOWN}", all.len()),
        several => {
            let paths: Vec<&str> = several.iter().take(8).map(|file| file.path.as_str()).collect();
            bail!("there are several models here ({}); open one of them", paths.join(", "))
        }
    }
}

fn sniff(file: &File) -> Result<Content> {
    let head = file.read(0, file.size().min(1 << 16))?;
    refuse_stand_in(&head)?;
    let text = String::from_utf8_lossy(&head);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let format = match &head[..] {
        [] => bail!("the file is empty"),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Format::Tflite,
        _ if archive::is_archive(&head) => return Ok(Content::Archive),
        [0x89, b'H', b'D', b'F', ..] => Format::Keras,
        _ if head.starts_with(stablehlo::MAGIC) => Format::StableHlo,
        _ if text.starts_with('{') => {
            if file.name().eq_ignore_ascii_case("config.json") {
                Format::Keras
            } else {
                Format::Tfjs
            }
        }
        [0x80, 2..=5, ..] => bail!("{PICKLE}"),
        [b'G', b'G', b'U', b'F', ..] | [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => {
            bail!("this file holds weights, but no graph; export the model as ONNX")
        }
        _ if file.extension() == "index" || file.extension().starts_with("data-") => {
            bail!("this is part of a checkpoint, which holds no graph; open it together with its .meta file")
        }
        _ if ["func.func", "module", "//", "#loc", "\"builtin.module", "\"func.func"]
            .iter()
            .any(|start| text.starts_with(start)) =>
        {
            Format::Mlir
        }
        _ if let Some(format) = text_format(text) => return Ok(Content::Text(format)),
        _ if stablehlo::jax::is_export(&head) => Format::StableHlo,
        // Protobuf writers put fields in order. Field 1 is a version number, or else a graph's first node.
        [0x08, 1, 0x12, ..] => Format::SavedModel,
        [0x08, 2..0x40, ..] => Format::Onnx,
        // A node starts with its name. A MetaGraph's first field lists its ops or its tags.
        [0x0a, length @ ..] => match length.iter().skip_while(|byte| **byte >= 0x80).nth(1) {
            Some(0x0a) if file.extension() != "meta" => Format::GraphDef,
            Some(0x0a | 0x12 | 0x22 | 0x2a) => Format::MetaGraph,
            _ => bail!("this is not a model. {KNOWN}"),
        },
        _ => bail!("this is not a model. {KNOWN}"),
    };
    Ok(Content::Model(format))
}

/// The format whose protobuf text starts with the field that this text does.
fn text_format(text: &str) -> Option<Format> {
    let mut scanner = Scanner::new(text, "#");
    let first = scanner.word("_").ok().filter(|_| ["{", ":", "<"].iter().any(|next| scanner.peek(next)))?;
    match first {
        "node" | "versions" | "library" => Some(Format::GraphDef),
        "meta_info_def" | "graph_def" => Some(Format::MetaGraph),
        "saved_model_schema_version" | "meta_graphs" => Some(Format::SavedModel),
        _ => None,
    }
}

/// Checks that the last top-level field of a protobuf message ends within the file.
fn check_complete(mut bytes: &[u8], format: Format) -> Result<()> {
    let size = bytes.len();
    while !bytes.is_empty() {
        let Ok((tag, wire @ (WireType::Varint | WireType::LengthDelimited))) = decode_key(&mut bytes) else { break };
        let is_whole = skip_field(wire, tag, &mut bytes, DecodeContext::default()).is_ok();
        ensure!(is_whole, "the file is cut short: it starts as {format}, but ends within a field after {size} bytes");
    }
    Ok(())
}
