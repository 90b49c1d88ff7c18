//! Finds the model among a set of files, and the reader for it. A format is told by content, and not by name.

use std::cmp::Reverse;
use std::sync::Arc;

use tensorlathe_files::damage::ADVICE;
use tensorlathe_files::{File, Files, Notes, archive, refuse_stand_in};
use tensorlathe_format::source::Source;
use tensorlathe_format::{Evidence, Folder, Head, ModelFiles, Module, Prominence, Reader};
use tensorlathe_ir::{Error, Result};

use super::bundle::{Bundle, is_bundle};
use super::{Format, in_a_sentence, readers};

/// The page, the command and Python then open such files with `core/checkpoint`.
const ONLY_WEIGHTS: &str = "this file holds weights, but no graph; export the model with torch.export";
const WEIGHTS_BESIDE_XML: &str = "If it holds an OpenVINO model's weights, open it together with its .xml file";
const WEIGHT_EXTENSIONS: [&str; 6] = ["safetensors", "gguf", "npz", "pth", "pt", "ckpt"];
const ARCHIVE_EXTENSIONS: [&str; 5] = ["zip", "tar", "tgz", "gz", "task"];
const PATHS_SHOWN: usize = 8;

/// What a file turns out to hold.
#[derive(Clone, Copy)]
enum Content {
    Model(&'static dyn Reader),
    Archive,
    Bundle,
}

/// A model as its reader gave it, before it is lowered.
pub struct Opened {
    /// The name by which the user knows the model.
    pub name: String,
    pub module: Module,
    pub entry: Arc<Source>,
    /// The bundle that it is a member of.
    pub bundle: Option<Bundle>,
}

/// Opens the model in `files` at the entry that `signature` names, or else at the default one. Of a bundle, it opens
/// the `member`, or else the first.
pub fn open(files: &Files, member: Option<&str>, signature: Option<&str>) -> Result<Opened> {
    let given_bytes = files.all().iter().map(File::size).sum();
    let open_module = |reader, main: &File, files: &Files| {
        Module::open(reader, ModelFiles::new(main.clone(), files.clone()), given_bytes, signature)
    };
    let open_archive = |file: &File| {
        let unpacked = archive::unpacked(file)?;
        match choose(&unpacked)? {
            (inner, Content::Model(reader)) => open_module(reader, inner, &unpacked),
            (inner, Content::Archive | Content::Bundle) => {
                Err(invalid!("this is another archive; unpack it first").in_file(&inner.path))
            }
        }
    };
    let (file, content) = choose(files)?;
    if let Some(member) = member.filter(|_| !matches!(content, Content::Bundle)) {
        return Err(bad_option!("there is no member \"{member}\": this is no bundle of models").in_file(&file.path));
    }
    let (module, entry) = match content {
        Content::Bundle => {
            let bundle = Bundle::read(file, |member| matches!(sniff(member), Ok(Content::Model(_))));
            let opened = bundle.and_then(|bundle| open_member(bundle.at(member)?, signature));
            return opened.map_err(|error| error.in_file(&file.path));
        }
        Content::Model(reader) => open_module(reader, file, files)?,
        Content::Archive => open_archive(file).map_err(|error| error.in_file(&file.path))?,
    };
    let name = match (content, file.path.rsplit('/').nth(1)) {
        (Content::Model(reader), Some(folder)) if reader.is_named_after_folder() => folder,
        (Content::Model(reader), _) => enclosing_package(file, reader).unwrap_or(file.name()),
        _ => file.name(),
    };
    Ok(Opened { name: name.into(), module, entry, bundle: None })
}

/// The file of the model that [`open`] opens, and the files around it. An archive is unpacked.
#[inline(never)]
pub fn main_file(files: &Files) -> Result<(File, Files)> {
    match choose(files)? {
        (file, Content::Model(_)) => Ok((file.clone(), files.clone())),
        (file, Content::Archive) => main_file(&archive::unpacked(file)?),
        (file, Content::Bundle) => {
            Err(Error::unsupported("a bundle cannot be edited in place; unpack it, and edit one of its models")
                .in_file(&file.path))
        }
    }
}

/// Opens the model that `bundle` is at.
#[inline(never)]
pub fn open_member(bundle: Bundle, signature: Option<&str>) -> Result<Opened> {
    let file = bundle.open_member();
    let Content::Model(reader) = sniff(file)? else { bail!("{} is no model", file.path) };
    let (module, entry) =
        Module::open(reader, ModelFiles::new(file.clone(), Files::default()), file.size(), signature)?;
    Ok(Opened { name: file.name().into(), module, entry, bundle: Some(bundle) })
}

/// The folder around a model's file that has another of its format's extensions, as a package has.
fn enclosing_package<'a>(file: &'a File, reader: &dyn Reader) -> Option<&'a str> {
    let is_package = |extension: &str| extension != file.extension() && reader.extensions().contains(&extension);
    file.folder().rsplit('/').find(|folder| folder.rsplit_once('.').is_some_and(|(_, ending)| is_package(ending)))
}

/// The model's main file, or the archive that holds it.
fn choose(files: &Files) -> Result<(&File, Content)> {
    // The ONNX model zoo puts tensors beside each model, and names them as graphs are named.
    let is_test_data = |file: &File| file.path.contains("test_data_set_") && file.extension() == "pb";
    let mut visible = files.visible(&Notes::default());
    visible.retain(|file| files.all().len() == 1 || !is_test_data(file));
    let folder = Folder { files, visible };
    match candidates(&folder)?[..] {
        [file] => Ok((file, sniff(file).map_err(|error| error.in_file(&file.path))?)),
        [] => bail!("none of these {} files is a model. {}", folder.visible.len(), what_is_opened()),
        ref several => {
            let paths: Vec<&str> = several.iter().take(PATHS_SHOWN).map(|file| file.path.as_str()).collect();
            bail!("there are several models here ({}); open one of them", paths.join(", "))
        }
    }
}

/// The files that could each be the model: by their names if any has a telling one, and else by their contents.
fn candidates<'a>(folder: &Folder<'a>) -> Result<Vec<&'a File>> {
    let named = named_candidates(folder);
    ensure!(folder.named("data.pkl").is_empty() || !named.is_empty(), "{ONLY_WEIGHTS}");
    if folder.visible.len() == 1 {
        return Ok(folder.visible.clone());
    }
    if !named.is_empty() {
        return Ok(named);
    }
    Ok(folder.visible.iter().copied().filter(|file| sniff(file).is_ok()).collect())
}

/// The files whose names most surely mark a model, or else the archives.
fn named_candidates<'a>(folder: &Folder<'a>) -> Vec<&'a File> {
    let extensions: Vec<&str> = readers().flat_map(|reader| reader.extensions()).copied().collect();
    let model_files = folder.with_extension(&extensions);
    let by_name =
        readers().filter_map(|reader| reader.main_files(folder)).chain([(Prominence::ModelFile, model_files)]);
    let mut claims: Vec<_> = by_name.filter(|(_, files)| !files.is_empty()).collect();
    if claims.iter().any(|(prominence, _)| *prominence == Prominence::Original) {
        // On the Hugging Face hub, tf_model.h5 holds only the same weights for TensorFlow.
        let is_one_export = |files: &[&File]| matches!(files, [file] if file.name() != "tf_model.h5");
        claims.retain(|(prominence, files)| *prominence != Prominence::ModelFile || is_one_export(files));
    }
    // Of equals, `min_by_key` takes the first.
    match claims.into_iter().min_by_key(|(prominence, _)| Reverse(*prominence)) {
        Some((_, files)) => files,
        None => folder.with_extension(&ARCHIVE_EXTENSIONS),
    }
}

/// The files that are taken for a model, or for an archive of one, by their names alone.
pub fn named_models(files: &Files) -> Vec<&File> {
    named_candidates(&Folder { files, visible: files.visible(&Notes::default()) })
}

/// Whether a zip is a checkpoint, by its name or by that of its first entry. Such a zip is not worth unpacking.
pub fn is_zip_of_weights(file: &File, head: &[u8]) -> bool {
    // An entry's name comes after a header of 30 bytes, which has that name's length at byte 26.
    let first_name = head.get(26).and_then(|&length| head.get(30..30 + usize::from(length))).unwrap_or_default();
    head.starts_with(b"PK") && (first_name.ends_with(b"/data.pkl") || WEIGHT_EXTENSIONS.contains(&&*file.extension()))
}

/// Tells what a file holds by its first bytes. The reader with the strongest evidence gets it.
fn sniff(file: &File) -> Result<Content> {
    let bytes = file.read(0, file.size().min(Head::LENGTH as u64))?;
    ensure!(!bytes.is_empty(), "the file is empty; {ADVICE}");
    if is_bundle(file, &bytes) {
        return Ok(Content::Bundle);
    }
    let strongest = Head::with(file, &bytes, |head| {
        let claims = readers().filter_map(|reader| Some((reader.sniff(head)?, reader)));
        claims.min_by_key(|(evidence, _)| Reverse(*evidence))
    });
    // A reader that knows a zip by its first entries reads it in place, and one that knows an XML takes it for no web page.
    if !matches!(strongest, Some((Evidence::Magic, _))) {
        refuse_stand_in(&bytes)?;
        ensure!(!is_zip_of_weights(file, &bytes), "{ONLY_WEIGHTS}");
        if archive::is_archive(&bytes) {
            return Ok(Content::Archive);
        }
        refuse_other_kinds(file, &bytes)?;
    }
    let Some((_, reader)) = strongest else {
        ensure!(
            !is_named_as_model(file),
            "this is not a model, or it is cut short or damaged; {ADVICE}. {}",
            what_is_opened()
        );
        ensure!(file.extension() != "bin", "this is not a model. {WEIGHTS_BESIDE_XML}. {}", what_is_opened());
        bail!("this is not a model. {}", what_is_opened())
    };
    Ok(Content::Model(reader))
}

/// Whether a file has the extension of a model or an archive.
fn is_named_as_model(file: &File) -> bool {
    let extension = file.extension();
    readers()
        .flat_map(|reader| reader.extensions())
        .chain(&ARCHIVE_EXTENSIONS)
        .chain(&WEIGHT_EXTENSIONS)
        .any(|known| *known == extension)
}

/// Says what to do with the files that people often take for a model.
fn refuse_other_kinds(file: &File, head: &[u8]) -> Result<()> {
    match head {
        // A pickle's opcode PROTO and its protocol; GGUF; and the length and the JSON that safetensors start with.
        [0x80, 2..=5, ..] | [b'G', b'G', b'U', b'F', ..] | [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            bail!("{ONLY_WEIGHTS}")
        }
        _ if file.extension() == "index" || file.extension().starts_with("data-") => {
            bail!("this is part of a checkpoint, which holds no graph; open it together with its .meta file")
        }
        _ => Ok(()),
    }
}

fn what_is_opened() -> String {
    let readable = Format::ALL.iter().filter(|format| format.reader().is_some());
    let titles: Vec<String> = readable.map(Format::to_string).collect();
    format!("Tensorlathe opens {} files, and checkpoints", in_a_sentence(&titles, "and"))
}
