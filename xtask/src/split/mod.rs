//! Cuts the engine's wasm, and the UI's, into a main module and parts, so that the page downloads only the code that a
//! job runs.
//!
//! Each is compiled and linked once, as one program. Its functions and read-only data are then dealt out:
//!
//! 1. `references` finds what refers to what, from the calls in the code and from the linker's relocations.
//! 2. `parts` names the parts, and `plan` pins some functions to each by their modules. `placement` puts everything else with
//!    what uses it. `locations` and `copies` take out what is not needed.
//! 3. `emit` writes the modules. They share one memory and one table of functions. `threads` lets several threads
//!    run the engine's.
//!
//! Until a part is loaded, each of its functions that could be called has a stub in the table, which loads the part and
//! then makes the call. So the plan decides how much a job downloads, and never whether it works.
//!
//! Separate engines, built from cargo features, would each hold the IR and the lowering again. A user who inspects and
//! then converts would download those twice, and each engine would need a link of its own.

mod copies;
mod emit;
mod locations;
mod order;
mod parts;
mod placement;
mod plan;
mod program;
mod references;
mod relaxed;
mod threads;

use std::fmt::Write;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use anyhow::Result;
pub use emit::KEEPS_NAMES;
use parts::Listed;
pub use parts::{ENGINE_PARTS, UI_PARTS};
use placement::Placement;
use plan::{MAIN, Plan};
use program::Program;
use references::References;
use wasmparser::{BinaryReader, FunctionBody};

/// Whether a program's memory may be shared among threads.
#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    One,
    Several,
}

/// Splits `folder/NAME_bg.wasm`, which wasm-bindgen made of `linked`. Writes the parts and their list in its place.
pub fn split(program_name: &str, listed: &[Listed], threading: Threads, linked: &Path, folder: &Path) -> Result<()> {
    let main_path = folder.join(format!("{program_name}_bg.wasm"));
    let bytes = fs::read(&main_path)?;
    let mut program = Program::parse(&bytes)?;
    if threading == Threads::Several {
        threads::import_memory(&mut program)?;
        let glue = folder.join(format!("{program_name}.js"));
        fs::write(&glue, threads::adapted_glue(&fs::read_to_string(&glue)?)?)?;
        let types = glue.with_extension("d.ts");
        fs::write(&types, fs::read_to_string(&types)? + threads::OUR_STARTERS_TYPES)?;
    }
    let mut references = References::find(&program, &fs::read(linked)?)?;
    let changed_bodies = locations::remove(&program, &mut references)?;
    for (function, code) in &changed_bodies {
        program.functions[*function].body = Some(FunctionBody::new(BinaryReader::new(code, 0)));
    }
    let plan = Plan::new(listed, &program.functions)?;
    let placement = Placement::new(&plan, &program, &references);
    copies::merge(&plan, &placement, &mut program, &mut references)?;
    let modules = emit::modules(&plan, &program, &references, &placement)?;

    // A part fits only the main module that it was cut from. With this in its name, a page that has outlived an
    // update of the site fails to find its parts, and never runs those of another build.
    let mut hasher = DefaultHasher::new();
    modules.hash(&mut hasher);
    let build = format!("{:08x}", hasher.finish() as u32);

    fs::remove_file(&main_path)?;
    let mut entries = String::new();
    for (number, (part, module)) in plan.parts.iter().zip(&modules).enumerate() {
        let write = |name: &str, module: &[u8]| -> Result<String> {
            wasmparser::validate(module)?;
            let file = format!("{program_name}-{name}.{build}.wasm");
            fs::write(folder.join(&file), module)?;
            // Bundlers and the notebook widget find a file by this spelling.
            Ok(format!("new URL(\"./{file}\", import.meta.url)"))
        };
        let needs: Vec<usize> =
            part.needs.iter().copied().filter(|&needed| needed != MAIN && needed != number).collect();
        write!(entries, "  {{ name: {:?}, needs: {needs:?}, url: {}", part.name, write(&part.name, module)?)?;
        if part.has_relaxed_twin || relaxed::needs_twin(module)? {
            let twin = relaxed::with_fused_multiply_adds(module)?;
            write!(entries, ", relaxedUrl: {}", write(&format!("{}-relaxed", part.name), &twin)?)?;
        }
        entries += " },\n";
    }
    let list = format!("export const {}_PARTS", program_name.to_uppercase());
    fs::write(folder.join(format!("{program_name}-parts.js")), format!("{list} = [\n{entries}];\n"))?;
    fs::write(folder.join(format!("{program_name}-parts.d.ts")), format!("{list}: {PART_TYPE}[];\n"))?;
    Ok(fs::write(
        linked.with_file_name(format!("{program_name}-parts.txt")),
        placement.report(&plan, &program, &references),
    )?)
}

const PART_TYPE: &str = "{ name: string, needs: number[], url: URL, relaxedUrl?: URL }";
