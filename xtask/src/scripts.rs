//! Joins the site's JavaScript modules into a few files, since each request delays the first result.
//!
//! A real bundler would need Node.js, and `cargo install` builds the site with cargo alone. Joining is enough for our
//! modules and wasm-bindgen's, as long as they keep to these rules:
//!
//! - An import is one line, and renames nothing. Only the site's own scripts may be imported as a namespace.
//! - No two modules of one file declare the same name. A browser refuses such a file, so no page test would pass.
//! - No line of a string starts as a comment does. Comments are left out, since they would be a third of the download.
//!   So are the spaces at the start of a line.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// The file of the modules that the API and the UI both use. They hold state, so a page must have one copy of each.
const SHARED: &str = "shared.js";
const SHARED_MODULES: [&str; 3] = ["client.js", "gather.js", "model.js"];
/// The scripts that run in a page, beside [`SHARED`]. Each stays a file of its own.
const PAGE_SCRIPTS: [&str; 3] = ["page.js", "tensorlathe.js", "ui-loader.js"];
/// The scripts that each have a thread to themselves, and so hold all that they import.
const STANDALONE_SCRIPTS: [&str; 3] = ["worker.js", "node.js", "node-worker.js"];

/// Replaces the modules in `site` by the joined files.
pub fn join(site: &Path) -> Result<()> {
    let mut files = BTreeMap::new();
    let mut joined_modules = BTreeSet::new();

    let mut shared = Joined::new(site, BTreeMap::new());
    for module in SHARED_MODULES {
        shared.add(module, Exports::Kept)?;
    }
    let mut homes: BTreeMap<String, &str> = shared.modules.iter().map(|module| (module.clone(), SHARED)).collect();
    homes.extend(PAGE_SCRIPTS.map(|script| (script.to_string(), script)));
    files.insert(SHARED, shared.text());
    joined_modules.extend(shared.modules);

    for script in PAGE_SCRIPTS.into_iter().chain(STANDALONE_SCRIPTS) {
        let mut elsewhere = if PAGE_SCRIPTS.contains(&script) { homes.clone() } else { BTreeMap::new() };
        elsewhere.remove(script);
        let mut joined = Joined::new(site, elsewhere);
        joined.add(script, Exports::OfThisModuleOnly)?;
        files.insert(script, joined.text());
        joined_modules.extend(joined.modules);
    }

    for module in joined_modules {
        fs::remove_file(site.join(module))?;
    }
    for (name, text) in files {
        fs::write(site.join(name), text)?;
    }
    Ok(())
}

/// Which of a module's exports the joined file has.
#[derive(Clone, Copy, PartialEq)]
enum Exports {
    /// Its own, and those of all that it imports.
    Kept,
    OfThisModuleOnly,
    Dropped,
}

/// One file in the making.
struct Joined<'a> {
    site: &'a Path,
    /// The modules that lie in another file, with the name of that file.
    elsewhere: BTreeMap<String, &'a str>,
    modules: BTreeSet<String>,
    /// The names that it takes from each other file or package.
    imports: BTreeMap<String, BTreeSet<String>>,
    body: String,
}

impl<'a> Joined<'a> {
    fn new(site: &'a Path, elsewhere: BTreeMap<String, &'a str>) -> Self {
        Self { site, elsewhere, modules: BTreeSet::new(), imports: BTreeMap::new(), body: String::new() }
    }

    /// Appends a module, by its path within the site, after those that it imports.
    fn add(&mut self, module: &str, exports: Exports) -> Result<()> {
        if !self.modules.insert(module.into()) {
            return Ok(());
        }
        let folder = module.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
        let exports_of_imports = if exports == Exports::Kept { Exports::Kept } else { Exports::Dropped };
        let mut code = String::new();
        for line in self.read(module)?.lines().filter(|line| !is_blank_or_comment(line)) {
            if let Some(import) = line.strip_prefix("import ") {
                code +=
                    &self.import(import, &folder, exports_of_imports).with_context(|| format!("{module}: {line}"))?;
            } else if exports != Exports::Dropped || !line.starts_with("export {") {
                let line = line.strip_prefix("export ").filter(|_| exports == Exports::Dropped).unwrap_or(line);
                // The joined file lies at the top of the site.
                code += &line.trim_start().replace("new URL(\"./", &format!("new URL(\"./{folder}"));
                code += "\n";
            }
        }
        self.body += &code;
        Ok(())
    }

    /// Makes what an import names available, and gives the code that stands in its place.
    fn import(&mut self, import: &str, folder: &str, exports: Exports) -> Result<String> {
        let (clause, quoted) = import.split_once(" from ").unwrap_or(("{}", import));
        let specifier = quoted.trim_matches(['"', '\'', ';']);
        let module = match (specifier.strip_prefix("./"), specifier.strip_prefix("../")) {
            (Some(path), _) => Some(format!("{folder}{path}")),
            (_, path) => path.map(String::from),
        };
        let mut stand_in = String::new();
        let names = if let Some(namespace) = clause.strip_prefix("* as ") {
            let names = exported_names(&self.read(module.as_deref().context("it is a package's namespace")?)?);
            stand_in = format!("const {namespace} = {{ {} }};\n", names.join(", "));
            names
        } else {
            let list = clause.strip_prefix('{').and_then(|clause| clause.strip_suffix('}'));
            let names = list.context("it is not a list of names")?.split(',').map(str::trim);
            names.filter(|name| !name.is_empty()).map(String::from).collect()
        };
        let source = match module {
            None => specifier.to_string(),
            Some(module) if let Some(file) = self.elsewhere.get(&module) => format!("./{file}"),
            Some(module) => return self.add(&module, exports).map(|()| stand_in),
        };
        self.imports.entry(source).or_default().extend(names);
        Ok(stand_in)
    }

    fn read(&self, module: &str) -> Result<String> {
        fs::read_to_string(self.site.join(module)).with_context(|| format!("cannot read {module}"))
    }

    fn text(&self) -> String {
        let import = |(source, names): (&String, &BTreeSet<String>)| {
            format!("import {{ {} }} from \"{source}\";\n", Vec::from_iter(names.iter().cloned()).join(", "))
        };
        self.imports.iter().map(import).chain([self.body.clone()]).collect()
    }
}

fn is_blank_or_comment(line: &str) -> bool {
    let line = line.trim();
    // A type's comment may stand before code on the same line.
    let ends_before_code = line.split_once("*/").is_some_and(|(_, after)| !after.is_empty());
    let is_in_block = ["/*", "* ", "*/"].iter().any(|start| line.starts_with(start)) || line == "*";
    line.is_empty() || line.starts_with("//") || (is_in_block && !ends_before_code)
}

/// The names that a module's `export const`, `export function` and `export class` declare.
fn exported_names(text: &str) -> Vec<String> {
    let declared = |line: &str| {
        let mut words = line.strip_prefix("export ")?.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.find(|word| !["async", "class", "const", "function"].contains(word)).map(String::from)
    };
    text.lines().filter_map(declared).collect()
}
