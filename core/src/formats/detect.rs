//! Finds the model among a set of files, and tells its format by its content.

use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use super::{mlir, onnx, tf, tflite};
use crate::Result;
use crate::files::{File, Files};
use crate::source::{Format, Source};

const KNOWN: &str = "Tensorlathe opens TensorFlow frozen graphs and SavedModels, TFLite and ONNX";

enum Content {
    Model(Format),
    Zip,
}

/// Reads the model, and gives it with the name by which its user knows it.
pub fn read(files: &Files, signature: Option<&str>) -> Result<(String, Source)> {
    let (file, content) = choose(files)?;
    let Content::Model(format) = content else {
        let inside = Files::unzipped(file).map_err(|error| error.within(&file.path))?;
        let source = choose(&inside).and_then(|(inner, content)| match content {
            Content::Model(format) => read_as(format, inner, &inside, signature),
            Content::Zip => bail!("it holds another zip, {}; unpack it first", inner.path),
        });
        return Ok((file.name().to_string(), source.map_err(|error| error.within(&file.path))?));
    };
    let folder = file.path.rsplit('/').nth(1).filter(|_| format == Format::SavedModel);
    Ok((folder.unwrap_or(file.name()).to_string(), read_as(format, file, files, signature)?))
}

fn read_as(format: Format, file: &File, files: &Files, signature: Option<&str>) -> Result<Source> {
    let side_file = |path: &str| files.beside(file, path);
    let source = file.read_all().and_then(|bytes| {
        if matches!(format, Format::GraphDef | Format::SavedModel | Format::Onnx) {
            check_complete(&bytes, format)?;
        }
        if let (Some(key), Format::GraphDef | Format::Onnx | Format::Mlir) = (signature, format) {
            bail!("there is no signature \"{key}\": {format} files have none");
        }
        match format {
            Format::GraphDef => tf::read_graph(bytes),
            Format::SavedModel => tf::read_saved_model(bytes, &side_file, signature),
            Format::Tflite => tflite::read(bytes, signature),
            Format::Onnx => onnx::read(bytes, &side_file),
            Format::Mlir => mlir::read(&String::from_utf8_lossy(&bytes)),
        }
    });
    source.map_err(|error| error.within(&file.path))
}

fn choose(files: &Files) -> Result<(&File, Content)> {
    let identify = |file| Ok((file, sniff(file).map_err(|error| error.within(&file.path))?));
    let all = files.all();
    let saved: Vec<&File> = all.iter().filter(|file| file.name().eq_ignore_ascii_case("saved_model.pb")).collect();
    let has_model_name = |file: &&File| {
        let extension = file.name().rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        matches!(extension.as_str(), "onnx" | "tflite" | "lite" | "pb" | "mlir" | "zip")
    };
    let named: Vec<&File> = all.iter().filter(has_model_name).collect();
    let candidates = match (all, saved.is_empty(), named.is_empty()) {
        ([only], ..) => vec![only],
        (_, false, _) => saved,
        (_, _, false) => named,
        _ => all.iter().filter(|file| sniff(file).is_ok()).collect(),
    };
    match candidates.as_slice() {
        [file] => identify(*file),
        [] if all.iter().any(|file| file.name() == "model.weights.h5") => bail!("this is a Keras archive. {KNOWN}"),
        [] if all.iter().any(|file| file.name() == "data.pkl") => {
            bail!("this is a PyTorch checkpoint; export it as ONNX")
        }
        [] => bail!("none of these {} files is a model. {KNOWN}", all.len()),
        several => {
            let paths: Vec<&str> = several.iter().take(8).map(|file| file.path.as_str()).collect();
            bail!("there are several models here ({}); open one of them", paths.join(", "))
        }
    }
}

fn sniff(file: &File) -> Result<Content> {
    let head = file.read(0, file.size().min(256))?;
    let text = String::from_utf8_lossy(&head);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let format = match &head[..] {
        [] => bail!("the file is empty"),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Format::Tflite,
        [b'P', b'K', 3 | 5, ..] => return Ok(Content::Zip),
        [0x89, b'H', b'D', b'F', ..] => bail!("this is a Keras HDF5 file. {KNOWN}"),
        _ if text.starts_with("version https://git-lfs") => {
            bail!("this is a Git LFS pointer, not a model; run `git lfs pull`")
        }
        _ if text.starts_with("<!") || text.starts_with("<html") => {
            bail!("this is a web page, not a model; download the raw file")
        }
        _ if text.starts_with("node {") => bail!("this is a graph in protobuf's text format; save it as binary"),
        _ if ["func.func", "module", "//"].iter().any(|start| text.starts_with(start)) => Format::Mlir,
        // Protobuf writers put fields in order. Field 1 is a version number, or else a graph's first node.
        [0x08, 1, 0x12, ..] => Format::SavedModel,
        [0x08, 2..0x40, ..] => Format::Onnx,
        [0x0a, length @ ..] if length.iter().skip_while(|byte| **byte >= 0x80).nth(1) == Some(&0x0a) => {
            Format::GraphDef
        }
        _ => bail!("this is not a model. {KNOWN}"),
    };
    Ok(Content::Model(format))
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
