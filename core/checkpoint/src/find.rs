//! Finds the checkpoint among a set of files, and joins its shards.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tensorlathe_files::{File, Files, Notes, archive, damage, outermost, refuse_stand_in, zip_in_place};
use tensorlathe_ir::{Error, ErrorKind, Result};
use tensorlathe_pickle::Saved;
use tensorlathe_weight_files::{gguf, safetensors};

use crate::checkpoint::Loading;
use crate::wording::some_of;
use crate::{Checkpoint, Kind, npz, pickle};

/// How a checkpoint's name ends. In a folder, only the first of these that any file has counts.
const ENDINGS: [&[&str]; 6] = [
    &[".safetensors.index.json"],
    &[".safetensors"],
    &[".index.json"],
    &["pytorch_model.bin"],
    &[".gguf", ".pth", ".pt", ".ckpt"],
    &[".bin", ".npz", ".pkl"],
];
const HEAD_BYTES: u64 = 512;

/// What a file starts as.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Safetensors,
    Gguf,
    Pickle,
    Index,
    Zip,
    /// A tar or a gzip file.
    Archive,
}

impl Checkpoint {
    /// The checkpoint in files that did not open as a model. If they hold none, the error is the model's.
    #[inline(never)]
    pub fn instead_of(model_error: Error, files: &Files) -> Result<Self> {
        // Such an error comes only once a model has been read.
        if model_error.kind() == ErrorKind::BadOption {
            return Err(model_error);
        }
        // An adapter's weights beside its base's make two checkpoints. Why they were not merged is what matters then.
        let has_adapter = files.all().iter().any(|file| file.name() == "adapter_config.json");
        let found = match Self::among(files) {
            Err(_) if has_adapter && model_error.file().is_some_and(has_architecture) => None,
            found => found?,
        };
        let Some(mut checkpoint) = found else { return Err(model_error) };
        if checkpoint.loading == Loading::Pretrained || checkpoint.format == Kind::Gguf {
            checkpoint.refusal = model_error.file().is_some_and(has_architecture).then(|| model_error.to_string());
        }
        Ok(checkpoint)
    }

    /// Opens the weights in some files, even if they are those of a language model.
    pub fn open(files: &Files) -> Result<Self> {
        let name = files.all().first().map_or("", |file| &file.path);
        let advice = "weights without a graph are compared only with safetensors, PyTorch checkpoints, GGUF and .npz";
        Self::among(files)?.ok_or_else(|| bad_option!("this is no checkpoint; {advice}").in_file(name))
    }

    fn among(files: &Files) -> Result<Option<Self>> {
        let Some(mut checkpoint) = find(files, true)? else { return Ok(None) };
        checkpoint.globals = BTreeSet::from_iter(checkpoint.globals).into_iter().collect();
        checkpoint.make_names_distinct();
        checkpoint.find_ties();
        Ok(Some(checkpoint))
    }

    /// A pickle's keys `a.b`, and `b` within `a`, give one name.
    fn make_names_distinct(&mut self) {
        let mut uses = HashMap::new();
        for entry in &mut self.tensors {
            while let Some(count) = uses.get_mut(&entry.name) {
                *count += 1;
                entry.name = format!("{} ({count})", entry.name);
            }
            uses.insert(entry.name.clone(), 1);
        }
    }

    fn add_shard(&mut self, shard: Self) {
        self.tensors.extend(shard.tensors);
        self.globals.extend(shard.globals);
        self.unread.extend(shard.unread);
        self.file_bytes += shard.file_bytes;
        let keys: BTreeSet<String> = self.metadata.iter().map(|(key, _)| key.clone()).collect();
        self.metadata.extend(shard.metadata.into_iter().filter(|(key, _)| !keys.contains(key)));
    }
}

/// Whether a file of this path names an architecture, from which a graph may be built for the weights.
fn has_architecture(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    path.ends_with("config.json") || path.ends_with(".gguf")
}

fn find(files: &Files, may_unpack: bool) -> Result<Option<Checkpoint>> {
    let visible = files.visible(&Notes::default());
    let candidates = if visible.len() == 1 { visible } else { candidates(files, &visible) };
    let Some(&first) = candidates.first() else { return Ok(None) };
    let paths = || some_of(candidates.iter().map(|file| file.path.as_str()));
    let is_sibling = |file: &&File| Shard::of(&file.path).is_some_and(|shard| shard.is_sibling_of(&first.path));
    ensure!(
        candidates.len() == 1 || candidates.iter().all(is_sibling),
        "there are several checkpoints here ({}); open one of them",
        paths()
    );
    let found = match content_of(first)? {
        None => None,
        Some(Content::Index) => Some(read_index(files, first)?),
        Some(_) if first.name() == "data.pkl" && files.all().len() > 1 => Some(read_unpacked(files, first)?),
        Some(content) => read_file(first, content, may_unpack)?,
    };
    let Some(mut checkpoint) = found else { return Ok(None) };
    for file in &candidates[1..] {
        checkpoint.add_shard(read_shard(file)?);
    }
    if let Some(Shard { count, .. }) = Shard::of(&first.path).filter(|shard| shard.count > candidates.len()) {
        let given = candidates.len();
        checkpoint.warnings.push(format!("this is only {given} of {count} shards; open their folder to see them all"));
    }
    let has_configuration = files.all().iter().any(|file| file.name() == "config.json");
    if has_configuration && checkpoint.loading == Loading::StateDict {
        checkpoint.loading = Loading::Pretrained;
    }
    if checkpoint.format == Kind::Safetensors {
        checkpoint.tensors.sort_by_cached_key(|entry| natural_key(&entry.name));
    }
    Ok(Some(checkpoint))
}

/// The files that may each be the checkpoint. There are none beside a model, since they may be its weights or inputs.
fn candidates<'a>(files: &'a Files, visible: &[&'a File]) -> Vec<&'a File> {
    // On the Hugging Face hub, this file holds the same weights for TensorFlow.
    let is_other_model = |file: &&File| file.name() != "tf_model.h5" && !has_architecture(&file.path);
    if tensorlathe_core::named_models(files).iter().any(is_other_model) {
        return vec![];
    }
    let named = |endings: &[&str]| {
        let is_named = |file: &&File| endings.iter().any(|ending| file.path.to_ascii_lowercase().ends_with(ending));
        let mut named = outermost(visible.iter().copied().filter(is_named).collect());
        named.sort_by_key(|file| &file.path);
        named
    };
    ENDINGS.into_iter().map(named).find(|named| !named.is_empty()).unwrap_or_default()
}

fn content_of(file: &File) -> Result<Option<Content>> {
    // This may be a model's graph, whose reader has said what is wrong with it. It would be taken for a web page here.
    if file.extension() == "xml" {
        return Ok(None);
    }
    let head = file.read(0, file.size().min(HEAD_BYTES))?;
    refuse_stand_in(&head).map_err(|error| error.in_file(&file.path))?;
    let is_named_as_pickle = matches!(file.extension().as_str(), "pkl" | "pickle" | "pt" | "pth" | "ckpt");
    Ok(match head[..] {
        [b'G', b'G', b'U', b'F', ..] => Some(Content::Gguf),
        [b'P', b'K', 3 | 5, ..] => Some(Content::Zip),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Content::Safetensors),
        [0x80, 2..=5, ..] => Some(Content::Pickle),
        _ if archive::is_archive(&head) => Some(Content::Archive),
        // Protocols 0 and 1 have no mark, and start with a container, a global or PyTorch's magic number.
        [b'(' | b'}' | b']' | b'c' | b'L', ..] if is_named_as_pickle => Some(Content::Pickle),
        _ => file.name().ends_with(".index.json").then_some(Content::Index),
    })
}

fn read_file(file: &File, content: Content, may_unpack: bool) -> Result<Option<Checkpoint>> {
    let read = match content {
        Content::Safetensors => safetensors::read(file).map(|safetensors::Header { tensors, metadata }| {
            Some(Checkpoint { tensors, metadata, ..Checkpoint::new(Kind::Safetensors) })
        }),
        Content::Gguf => gguf::read(file).map(|gguf::Header { tensors, metadata }| {
            Some(Checkpoint { tensors, metadata: metadata.texts(), ..Checkpoint::new(Kind::Gguf) })
        }),
        Content::Pickle => Saved::read(file).and_then(|saved| pickle::read(&saved)).map(Some),
        Content::Zip => read_zip(file, may_unpack),
        Content::Archive if may_unpack => read_archive(file),
        Content::Archive | Content::Index => Ok(None),
    };
    let checkpoint = read.map_err(|error| error.in_file(&file.path))?;
    Ok(checkpoint.map(|checkpoint| Checkpoint { path: file.path.clone(), file_bytes: file.size(), ..checkpoint }))
}

fn read_zip(file: &File, may_unpack: bool) -> Result<Option<Checkpoint>> {
    // The model's error says as much of a damaged zip, unless that was refused as a checkpoint.
    let entries = match zip_in_place(file) {
        Err(_) if !tensorlathe_core::is_zip_of_weights(file, &file.read(0, file.size().min(HEAD_BYTES))?) => {
            return Ok(None);
        }
        entries => entries?,
    };
    let is_pickle = |entry: &File| entry.name() == "data.pkl" && entry.path.matches('/').count() <= 1;
    if entries.all().iter().any(is_pickle) {
        return pickle::read(&Saved::of_entries(&entries)?).map(Some);
    }
    let has_only_arrays = entries.all().iter().all(|entry| entry.extension() == "npy");
    if file.extension() == "npz" || (has_only_arrays && !entries.all().is_empty()) {
        return npz::read(&entries).map(Some);
    }
    let is_checkpoint = |entry: &File| ENDINGS[..5].concat().iter().any(|ending| entry.path.ends_with(ending));
    let is_worth_unpacking = may_unpack && file.extension() == "zip" && entries.all().iter().any(is_checkpoint);
    if is_worth_unpacking {
        return read_archive(file);
    }
    let is_named_as_checkpoint = matches!(file.extension().as_str(), "pt" | "pth" | "ckpt");
    let is_exported = entries.all().iter().any(|entry| entry.extension() == "json");
    ensure!(!is_named_as_checkpoint || is_exported, "this zip has no data.pkl, so torch.save did not write it");
    Ok(None)
}

fn read_archive(file: &File) -> Result<Option<Checkpoint>> {
    let Ok(files) = archive::unpacked(file) else { return Ok(None) };
    let has = |name: &str| files.all().iter().any(|file| file.path == name);
    if has("pickle") && has("storages") && has("tensors") {
        unsupported!("this is the tar file of PyTorch 0.1, which is not read; load it in PyTorch, and save it again");
    }
    find(&files, false)
}

/// A file of `torch.save` that has been unzipped.
fn read_unpacked(files: &Files, pickle: &File) -> Result<Checkpoint> {
    let checkpoint = Saved::of_entries(files).and_then(|saved| pickle::read(&saved));
    let checkpoint = checkpoint.map_err(|error| error.about_file(&pickle.path))?;
    Ok(Checkpoint { path: pickle.path.clone(), file_bytes: files.all().iter().map(File::size).sum(), ..checkpoint })
}

fn read_shard(file: &File) -> Result<Checkpoint> {
    let shard = content_of(file)?.map(|content| read_file(file, content, false)).transpose()?.flatten();
    shard.ok_or_else(|| damage::damaged("the shard", &"it is no checkpoint").in_file(&file.path))
}

/// An index is a JSON object whose `weight_map` gives the shard of each tensor.
fn read_index(files: &Files, index: &File) -> Result<Checkpoint> {
    let damaged = |cause: &dyn std::fmt::Display| damage::damaged("the index", cause).in_file(&index.path);
    let fields: Value = serde_json::from_slice(&index.read_all()?).map_err(|error| damaged(&error))?;
    let weight_map = safetensors::texts_of(&fields["weight_map"]);
    let mut shards = vec![];
    let mut shard_of = HashMap::new();
    for path in weight_map.iter().map(|(_, path)| path).collect::<BTreeSet<_>>() {
        let shard = read_shard(&files.beside(index, path).map_err(|error| error.in_file(&index.path))?)?;
        shard_of.extend(shard.tensors.iter().map(|entry| (entry.name.clone(), path)));
        shards.push(shard);
    }
    if let Some((name, path)) = weight_map.iter().find(|(name, path)| shard_of.get(name) != Some(&path)) {
        return Err(invalid!("it says that \"{name}\" is in {path} alone, which is not so").in_file(&index.path));
    }
    let format = shards.first().ok_or_else(|| damaged(&"it lists no tensors"))?.format;
    let mut checkpoint = Checkpoint {
        path: index.path.clone(),
        metadata: safetensors::texts_of(&fields["metadata"]),
        loading: Loading::Pretrained,
        file_bytes: index.size(),
        ..Checkpoint::new(format)
    };
    shards.into_iter().for_each(|shard| checkpoint.add_shard(shard));
    Ok(checkpoint)
}

/// What a path such as `model-00001-of-00003.safetensors` says.
#[derive(PartialEq)]
struct Shard<'a> {
    stem: &'a str,
    count: usize,
    extension: &'a str,
}

impl<'a> Shard<'a> {
    fn of(path: &'a str) -> Option<Self> {
        let (before, after) = path.rsplit_once("-of-")?;
        let (stem, _number) = before.rsplit_once('-')?;
        let (count, extension) = after.split_once('.')?;
        Some(Self { stem, count: count.parse().ok()?, extension })
    }

    fn is_sibling_of(&self, path: &str) -> bool {
        Shard::of(path).is_some_and(|other| other == *self)
    }
}

/// A key by which `layers.2` comes before `layers.10`. A safetensors file has no order that means anything.
fn natural_key(name: &str) -> Vec<u8> {
    let mut key = vec![];
    for run in name.as_bytes().chunk_by(|first, second| first.is_ascii_digit() == second.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', run.len().min(255) as u8]);
        }
        key.extend(run);
    }
    key
}
