//! Makes the list of a program's parts, and says which of them a function is pinned to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result};

use super::parts::{Listed, USUAL_PARTS};
use super::program::Function;

pub type PartId = usize;

/// The module that is always loaded. In the engine it has the IR, lowering, and what finds a file's format.
pub const MAIN: PartId = 0;

/// The formats that most people inspect. What their readers share with other parts goes into the main module, so that
/// they do not need `common`.
const LEAN_FORMATS: [&str; 2] = ["onnx", "tflite"];
/// In a format's crate, the modules whose names start so are its target, which is a part of its own.
const TARGET_MODULES: [&str; 4] = ["legalize", "raise", "target", "write"];
/// The methods that every reader or target is asked, before any of them is chosen.
const METHODS_OF_ALL_FORMATS: [&str; 7] = [
    "Reader>::extensions",
    "Reader>::main_files",
    "Reader>::is_named_after_folder",
    "Reader>::sniff",
    "Target>::traits",
    "Target>::options",
    "Target>::takes_graphs",
];
/// The parts whose sums of products are worth fusing, where the browser has relaxed SIMD.
const RELAXED_PARTS: [&str; 6] =
    ["folding", "products", "kernels", "attention-kernels", "block-kernels", "integer-kernels"];

pub struct Part {
    pub name: String,
    /// The parts that are surely loaded whenever this one is, itself among them.
    pub needs: BTreeSet<PartId>,
    pub has_relaxed_twin: bool,
}

pub struct Plan {
    /// A part comes after all that it needs.
    pub parts: Vec<Part>,
    /// The start of a path, and the part that functions with such a path are pinned to.
    pins: Vec<(String, PartId)>,
}

impl Plan {
    pub fn new(listed: &[Listed], functions: &[Function]) -> Result<Self> {
        let mut plan = Self { parts: vec![], pins: vec![] };
        for part in listed {
            plan.add(part.name, part.needs, part.prefixes())?;
        }
        let homes: Vec<String> = functions.iter().map(Function::home).collect();
        let shared_crates = crates_in("core/formats/shared")?;
        for (name, manifest) in shared_crates.iter().chain(&crates_in("core/formats")?) {
            let mut needs = vec![];
            if !LEAN_FORMATS.contains(&name.as_str()) {
                needs.push("common");
            }
            if shared_crates.keys().any(|shared| manifest.contains(&format!("tensorlathe-{shared}"))) {
                needs.push("shared-rules");
            }
            plan.add_format(name, &needs, &homes)?;
        }
        Ok(plan)
    }

    /// Adds a part for the crate `name` and one for its target, if any of the functions' `homes` lies in them and they
    /// are not listed.
    fn add_format(&mut self, name: &str, needs: &[&str], homes: &[String]) -> Result<()> {
        let has_functions = |prefix: &String| homes.iter().any(|home| home.starts_with(prefix));
        let root = format!("tensorlathe_{}::", name.replace('-', "_"));
        let target_prefixes = TARGET_MODULES.map(|module| format!("{root}{module}"));
        let target = format!("{name}-target");
        let is_listed = |plan: &Self, name: &str| plan.parts.iter().any(|listed| listed.name == name);
        if has_functions(&root) && !is_listed(self, name) {
            self.add(name, needs, [root])?;
        }
        if target_prefixes.iter().any(has_functions) && !is_listed(self, &target) {
            self.add(&target, &["convert"], target_prefixes)?;
        }
        Ok(())
    }

    fn add(&mut self, name: &str, needs: &[&str], prefixes: impl IntoIterator<Item = String>) -> Result<()> {
        let id = self.parts.len();
        let mut all_needs = BTreeSet::from([MAIN, id]);
        for needed in needs {
            let part = self.parts.iter().find(|part| part.name == *needed);
            all_needs.extend(&part.with_context(|| format!("the part {needed} must come before {name}"))?.needs);
        }
        if !USUAL_PARTS.split(' ').any(|usual| usual == name) {
            let has_common = all_needs.iter().any(|&needed| needed != id && self.parts[needed].name == "common");
            let sharing_part = if has_common { "uncommon" } else { "seldom" };
            all_needs.extend(self.parts.iter().filter(|part| part.name == sharing_part).flat_map(|part| &part.needs));
        }
        self.parts.push(Part { name: name.into(), needs: all_needs, has_relaxed_twin: RELAXED_PARTS.contains(&name) });
        self.pins.extend(prefixes.into_iter().map(|prefix| (prefix, id)));
        Ok(())
    }

    /// The part that a function is pinned to, if any.
    pub fn pin_of(&self, function: &Function) -> Option<PartId> {
        let path = function.path();
        let home = function.home();
        // What helps a reader to recognise its files follows the methods that call it.
        let is_detecting_helper = home.contains("::detect::") && !path.contains("Reader>::");
        if is_detecting_helper || METHODS_OF_ALL_FORMATS.iter().any(|method| path.ends_with(method)) {
            return None;
        }
        let matching = self.pins.iter().filter(|(prefix, _)| home.starts_with(prefix) || path == *prefix);
        matching.max_by_key(|(prefix, _)| prefix.len()).map(|(_, part)| *part)
    }

    /// Whether `part` is surely loaded while code of `user` runs.
    pub fn is_loaded_with(&self, part: PartId, user: PartId) -> bool {
        self.parts[user].needs.contains(&part)
    }

    /// The last of the parts that are surely loaded with each of two others.
    pub fn shared_by(&self, first: PartId, second: PartId) -> PartId {
        self.parts[first].needs.intersection(&self.parts[second].needs).copied().max().unwrap_or(MAIN)
    }
}

/// The manifest of each crate in `folder`, by the name of the crate's folder.
fn crates_in(folder: &str) -> Result<BTreeMap<String, String>> {
    let mut manifests = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let manifest = entry.path().join("Cargo.toml");
        if manifest.exists() {
            manifests.insert(entry.file_name().to_string_lossy().into_owned(), fs::read_to_string(manifest)?);
        }
    }
    Ok(manifests)
}
