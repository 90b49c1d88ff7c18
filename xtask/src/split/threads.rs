//! Lets several threads each have an instance of the engine, on one memory.
//!
//! A build for threads would need a nightly compiler, and a second build for pages that cannot share memory. Instead:
//!
//! - The main module imports its memory, as the parts do. `web/js/shared-memory.js` marks that import as shared.
//! - Its data is a custom section, so that a further instance does not write it again. The parts' data is read-only.
//! - wasm-bindgen's JavaScript is made to suit either kind of memory.

use anyhow::{Context, Result, ensure};
use wasm_encoder::CustomSection;

use super::program::{Program, constant};

/// 4 GiB. A shared memory must say how large it may grow.
const MOST_PAGES: u64 = 65_536;
/// The linker puts the stack first, so its pointer starts at its size.
const STACK_BYTES: usize = 1 << 20;

/// Each text of wasm-bindgen's that must change, with what takes its place. These calls refuse a shared memory.
const GLUE_CHANGES: [(&str, &str); 3] = [
    (
        "globalThis.crypto.getRandomValues(getArrayU8FromWasm0(arg0, arg1));",
        "getArrayU8FromWasm0(arg0, arg1).set(crypto.getRandomValues(new Uint8Array(arg1 >>> 0)));",
    ),
    ("cachedTextDecoder.decode(bytes)", "cachedTextDecoder.decode(bytes.slice())"),
    (
        "const ret = cachedTextEncoder.encodeInto(arg, view);",
        "const buf = cachedTextEncoder.encode(arg); view.set(buf); const ret = { written: buf.length };",
    ),
];
/// wasm-bindgen's ways to start a module run from here to the end of its file. None of them can give it a memory.
const GLUE_STARTERS: &str = "async function __wbg_load(";
const OUR_STARTERS: &str = "\
export function instantiate(module, memory) {
    return new WebAssembly.Instance(module, { ...__wbg_get_imports(), main: { memory0: memory } });
}
export function startEngine(module, memory) {
    return __wbg_finalize_init(instantiate(module, memory), module);
}
";
pub const OUR_STARTERS_TYPES: &str = "\
export function instantiate(module: WebAssembly.Module, memory: WebAssembly.Memory): WebAssembly.Instance;
export function startEngine(module: WebAssembly.Module, memory: WebAssembly.Memory): InitOutput;
";

pub fn import_memory(program: &mut Program) -> Result<()> {
    // `web/js/pool.js` gives each thread a stack by setting this global.
    let stack_pointer = program.globals.first().context("the engine has no stack pointer")?;
    let is_stack_pointer = stack_pointer.ty.mutable && constant(&stack_pointer.init_expr)? == STACK_BYTES;
    ensure!(is_stack_pointer, "the engine's first global is not its stack pointer");
    program.memories[0].maximum = Some(MOST_PAGES);
    program.imports_memory = true;
    Ok(())
}

/// The memory's initial pages, and then each segment's address, length and bytes. Each number takes 32 bits.
pub fn memory_image(program: &Program, segments: &[(usize, Vec<u8>)]) -> CustomSection<'static> {
    let mut image = (program.memories[0].initial as u32).to_le_bytes().to_vec();
    for (address, bytes) in segments {
        image.extend((*address as u32).to_le_bytes());
        image.extend((bytes.len() as u32).to_le_bytes());
        image.extend(bytes);
    }
    CustomSection { name: "memory".into(), data: image.into() }
}

pub fn adapted_glue(glue: &str) -> Result<String> {
    let (kept, _) = glue.split_once(GLUE_STARTERS).context("wasm-bindgen starts its module in a new way")?;
    let mut adapted: String = kept.lines().map(|line| noticing_growth(line) + "\n").collect();
    ensure!(adapted.contains("cachedUint8ArrayMemory0?.buffer"), "wasm-bindgen keeps its views in a new way");
    for (old, new) in GLUE_CHANGES {
        ensure!(adapted.contains(old), "wasm-bindgen no longer writes `{old}`");
        adapted = adapted.replace(old, new);
    }
    Ok(adapted + OUR_STARTERS)
}

/// wasm-bindgen renews a view of the memory once that is detached. When a shared memory grows, its views stay attached.
fn noticing_growth(line: &str) -> String {
    match line.trim_start().strip_prefix("if (cached").and_then(|rest| rest.split_once("Memory0 === null || ")) {
        Some((kind, _)) => format!("    if (cached{kind}Memory0?.buffer !== wasm.memory.buffer) {{"),
        None => line.into(),
    }
}
