//! Finds a program's graph, weights and sample inputs in each form that the archive has had.
//!
//! Up to PyTorch 2.7 it is a flat zip whose weights are a pickle. From 2.8 on it has folders and may hold several
//! programs, and from 2.9 on each storage is a plain file, which a table in JSON describes.

use std::collections::HashMap;

use serde_json::Value as Json;
use tensorlathe_files::damage::damaged;
use tensorlathe_files::{File, zip_in_place};
use tensorlathe_format::source::{choose_signature, refuse_signature};
use tensorlathe_ir::Result;
use tensorlathe_pickle::{Saved, StoredTensor};

use crate::detect::FLAT_PROGRAM;
use crate::json::{self, list, malformed, text};
use crate::read_types::{element_type, is_sparse};

/// What an archive holds for one of its programs.
pub struct Program {
    pub json: Json,
    /// The names of all the archive's programs, with this one's first, if there are several.
    pub names: Vec<String>,
    /// Parameters, buffers and constants, by their dotted names.
    pub weights: HashMap<String, StoredTensor>,
    pub sample_inputs: Option<File>,
}

/// The archive's files, by their paths within its one folder.
struct Archive(HashMap<String, File>);

pub fn open(file: &File, signature: Option<&str>) -> Result<Program> {
    let entries = zip_in_place(file)?;
    let inner_path = |file: &File| file.path.split_once('/').map_or(file.name(), |(_, inner)| inner).to_string();
    let archive = Archive(entries.all().iter().map(|file| (inner_path(file), file.clone())).collect());
    if let Some(byte_order) = archive.0.get("byteorder")
        && byte_order.read(0, byte_order.size().min(3))? == b"big"[..]
    {
        unsupported!("its weights are big-endian, which is not supported");
    }
    if archive.0.contains_key(FLAT_PROGRAM) { archive.flat_program(signature) } else { archive.program(signature) }
}

impl Archive {
    fn file(&self, path: &str) -> Result<&File> {
        self.0.get(path).ok_or_else(|| damaged("the archive", &format!("it lacks {path}")))
    }

    fn flat_program(&self, signature: Option<&str>) -> Result<Program> {
        refuse_signature(signature, "such PyTorch")?;
        let mut weights = HashMap::new();
        weights.extend(pickled_tensors(self.file("serialized_state_dict.pt")?)?);
        weights.extend(pickled_tensors(self.file("serialized_constants.pt")?)?);
        let sample_inputs = self.0.get("serialized_example_inputs.pt").cloned();
        Ok(Program { json: json::parse(self.file(FLAT_PROGRAM)?)?, names: vec![], weights, sample_inputs })
    }

    fn program(&self, signature: Option<&str>) -> Result<Program> {
        let mut names = choose_signature(self.program_names()?, signature)?;
        let name = names[0].clone();
        if names.len() == 1 {
            names.clear();
        }
        let mut weights = HashMap::new();
        self.add_tensors("weights", &name, &mut weights)?;
        self.add_tensors("constants", &name, &mut weights)?;
        let sample_inputs = self.0.get(&format!("data/sample_inputs/{name}.pt")).cloned();
        Ok(Program { json: json::parse(self.file(&format!("models/{name}.json"))?)?, names, weights, sample_inputs })
    }

    /// There is at least one. That which `torch.export.save` calls `model` comes first.
    fn program_names(&self) -> Result<Vec<String>> {
        let names = self.0.keys().filter_map(|path| path.strip_prefix("models/")?.strip_suffix(".json"));
        let mut names: Vec<String> = names.map(String::from).collect();
        names.sort_unstable();
        if let Some(position) = names.iter().position(|name| name == "model") {
            names[..=position].rotate_right(1);
        }
        if names.is_empty() && self.0.keys().any(|path| path.starts_with("data/aotinductor/")) {
            unsupported!(
                "it holds code that AOTInductor compiled, and no graph; save the program with torch.export.save"
            );
        }
        ensure!(!names.is_empty(), "this archive holds no exported program; save one with torch.export.save");
        Ok(names)
    }

    /// Adds the tensors in the folder `kind` that belong to `program`.
    fn add_tensors(&self, kind: &str, program: &str, tensors: &mut HashMap<String, StoredTensor>) -> Result<()> {
        if let Some(pickle) = self.0.get(&format!("data/{kind}/{program}.pt")) {
            tensors.extend(pickled_tensors(pickle)?);
            return Ok(());
        }
        let table = json::parse(self.file(&format!("data/{kind}/{program}_{kind}_config.json"))?)?;
        for (name, payload) in table["config"].as_object().ok_or_else(|| malformed("config"))? {
            let meta = &payload["tensor_meta"];
            // Objects, sparse tensors and subclasses of `Tensor` are refused by name where the graph takes them.
            if payload["use_pickle"] == true || meta.is_null() || is_sparse(meta) {
                continue;
            }
            let storage = self.file(&format!("data/{kind}/{}", text(payload, "path_name")?))?;
            tensors.insert(name.clone(), stored_tensor(storage.clone(), meta)?);
        }
        Ok(())
    }
}

/// The tensors in a file that `torch.save` wrote. PyTorch leaves the file empty if it has nothing to save.
#[inline(never)]
pub fn pickled_tensors(file: &File) -> Result<Vec<(String, StoredTensor)>> {
    if file.size() == 0 {
        return Ok(vec![]);
    }
    Saved::read(file).and_then(|saved| saved.tensors()).map_err(|error| error.within(file.name()))
}

fn stored_tensor(storage: File, meta: &Json) -> Result<StoredTensor> {
    Ok(StoredTensor {
        storage,
        element: element_type(&meta["dtype"])?,
        offset: count(&meta["storage_offset"])?,
        shape: list(meta, "sizes")?.iter().map(count).collect::<Result<_>>()?,
        strides: list(meta, "strides")?.iter().map(count).collect::<Result<_>>()?,
    })
}

fn count<T: TryFrom<u64>>(size: &Json) -> Result<T> {
    size["as_int"].as_u64().and_then(|count| count.try_into().ok()).ok_or_else(|| malformed("a weight's size"))
}
