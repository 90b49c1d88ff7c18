//! Finds what each function and each piece of data refers to.
//!
//! Calls are read from the code. An address or a function pointer is only a number there, so those come from the
//! relocations that the linker keeps. <https://github.com/WebAssembly/tool-conventions/blob/main/Linking.md>

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use wasmparser::{
    DataKind, ExternalKind, KnownCustom, Linking, Name, Operator, Parser, Payload, RelocationEntry, RelocationType,
    SymbolInfo, TypeRef,
};

use super::program::{FunctionId, Program, constant};

/// A function or a piece of data. The functions come first, under their own ids.
pub type ItemId = usize;

pub struct References {
    /// For each item, those that it calls or holds the address of.
    pub targets: Vec<Vec<ItemId>>,
    /// For each function, those that it calls, once for each call.
    pub callees: Vec<Vec<FunctionId>>,
    /// The addresses of each piece of data.
    pub data: Vec<Range<usize>>,
    /// What JavaScript can reach, and what can be written to. These stay in the main module.
    pub roots: Vec<ItemId>,
    /// The pieces of data that are left out if nothing refers to them.
    pub optional_data: BTreeSet<ItemId>,
}

/// What is needed of the module that the linker wrote. wasm-bindgen numbers its functions anew, and keeps their symbols
/// and all addresses.
#[derive(Default)]
struct Linked<'a> {
    imported_functions: usize,
    /// Where each body lies within the code section.
    bodies: Vec<Range<usize>>,
    function_symbols: HashMap<usize, &'a str>,
    segments: Vec<LinkedSegment>,
    read_only_segment: Option<usize>,
    symbols: Vec<SymbolInfo<'a>>,
    code_relocations: Vec<RelocationEntry>,
    data_relocations: Vec<RelocationEntry>,
}

struct LinkedSegment {
    /// Where its bytes start within the data section.
    offset: usize,
    address: usize,
}

impl References {
    pub fn find(program: &Program, linked_bytes: &[u8]) -> Result<Self> {
        let linked = Linked::parse(linked_bytes)?;
        ensure!(!linked.code_relocations.is_empty(), "the engine was linked without the flags in .cargo/config.toml");
        let callees = program.functions.iter().map(callees_of).collect::<Result<Vec<_>>>()?;
        let exported = program.exports.iter().filter(|export| export.kind == ExternalKind::Func);
        let roots = exported.map(|export| export.index as ItemId).chain(0..program.imports.len()).collect();
        let mut references =
            Self { targets: callees.clone(), callees, data: vec![], roots, optional_data: BTreeSet::new() };

        let mut functions_by_symbol: HashMap<&str, Vec<FunctionId>> = HashMap::new();
        for (id, function) in program.functions.iter().enumerate() {
            functions_by_symbol.entry(function.symbol).or_default().push(id);
        }
        // wasm-bindgen removes some functions, and a symbol may occur twice.
        let functions_for = |linked_index: usize| -> Vec<ItemId> {
            let symbol = linked.function_symbols.get(&linked_index);
            symbol.and_then(|symbol| functions_by_symbol.get(symbol)).cloned().unwrap_or_default()
        };
        let mut items_of_symbols: Vec<Vec<ItemId>> = Vec::new();
        for symbol in &linked.symbols {
            items_of_symbols.push(match symbol {
                SymbolInfo::Func { index, .. } => functions_for(*index as usize),
                SymbolInfo::Data { symbol: Some(piece), .. } => {
                    let segment = piece.index as usize;
                    if segment < linked.segments.len() {
                        let start = linked.segments[segment].address + piece.offset as usize;
                        let is_read_only = linked.read_only_segment == Some(segment);
                        vec![references.add_data(start..start + piece.size as usize, is_read_only)]
                    } else {
                        // It starts as zeros, and so is in no segment.
                        vec![]
                    }
                }
                _ => vec![],
            });
        }

        for relocation in linked.code_relocations.iter().filter(|relocation| gives_address(relocation)) {
            let body = linked.bodies.partition_point(|body| body.end <= relocation.offset as usize);
            let targets = &items_of_symbols[relocation.index as usize];
            for function in functions_for(linked.imported_functions + body) {
                references.targets[function].extend(targets);
            }
        }
        references.add_pointers_in_data(&linked, &items_of_symbols);
        Ok(references)
    }

    pub fn addresses_of(&self, data: ItemId) -> Range<usize> {
        self.data[data - self.callees.len()].clone()
    }

    fn add_data(&mut self, addresses: Range<usize>, is_read_only: bool) -> ItemId {
        let item = self.targets.len();
        self.targets.push(vec![]);
        self.data.push(addresses);
        if !is_read_only {
            self.roots.push(item);
        }
        item
    }

    fn add_pointers_in_data(&mut self, linked: &Linked, items_of_symbols: &[Vec<ItemId>]) {
        let pointer = |relocation: &RelocationEntry| {
            let offset = relocation.offset as usize;
            let segment = &linked.segments[linked.segments.partition_point(|segment| segment.offset <= offset) - 1];
            (segment.address + offset - segment.offset, &items_of_symbols[relocation.index as usize])
        };
        let mut pointers: Vec<(usize, &Vec<ItemId>)> = linked.data_relocations.iter().map(pointer).collect();
        pointers.sort_by_key(|(address, _)| *address);
        let mut has_holder = vec![false; pointers.len()];
        let first_item = self.callees.len();
        for (piece, addresses) in self.data.iter().enumerate() {
            let [first, end] =
                [addresses.start, addresses.end].map(|bound| pointers.partition_point(|(address, _)| *address < bound));
            self.targets[first_item + piece].extend(pointers[first..end].iter().flat_map(|(_, targets)| *targets));
            has_holder[first..end].fill(true);
        }
        // Bytes that no symbol covers stay in the main module, so what they point to must be there too.
        let loose = pointers.iter().zip(has_holder).filter(|(_, has_holder)| !has_holder);
        self.roots.extend(loose.flat_map(|((_, targets), _)| *targets));
    }
}

fn callees_of(function: &super::program::Function) -> Result<Vec<FunctionId>> {
    let Some(body) = &function.body else { return Ok(vec![]) };
    let mut callees = Vec::new();
    for operator in body.get_operators_reader()? {
        match operator? {
            Operator::Call { function_index } => callees.push(function_index as FunctionId),
            Operator::ReturnCall { .. } | Operator::RefFunc { .. } => {
                anyhow::bail!("{} refers to a function in a way that cannot be split", function.path())
            }
            _ => {}
        }
    }
    Ok(callees)
}

/// Whether it is the address of data, or a pointer to a function.
fn gives_address(relocation: &RelocationEntry) -> bool {
    use RelocationType::{MemoryAddrI32, MemoryAddrLeb, MemoryAddrSleb, TableIndexI32, TableIndexSleb};
    matches!(relocation.ty, MemoryAddrI32 | MemoryAddrLeb | MemoryAddrSleb | TableIndexI32 | TableIndexSleb)
}

impl<'a> Linked<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut linked = Self::default();
        let mut code_start = 0;
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        linked.imported_functions += usize::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                }
                Payload::CodeSectionStart { range, .. } => code_start = range.start,
                Payload::CodeSectionEntry(body) => {
                    linked.bodies.push(body.range().start - code_start..body.range().end - code_start);
                }
                Payload::DataSection(segments) => {
                    let section_start = segments.range().start;
                    for segment in segments {
                        let segment = segment?;
                        let DataKind::Active { offset_expr, .. } = segment.kind else { continue };
                        let offset = segment.range.end - segment.data.len() - section_start;
                        linked.segments.push(LinkedSegment { offset, address: constant(&offset_expr)? });
                    }
                }
                Payload::CustomSection(section) => linked.read_custom_section(&section)?,
                _ => {}
            }
        }
        linked.read_only_segment.context("the engine has no read-only data")?;
        Ok(linked)
    }

    fn read_custom_section(&mut self, section: &wasmparser::CustomSectionReader<'a>) -> Result<()> {
        match section.as_known() {
            KnownCustom::Linking(subsections) => {
                for subsection in subsections {
                    if let Linking::SymbolTable(symbols) = subsection? {
                        self.symbols = symbols.into_iter().collect::<Result<_, _>>()?;
                    }
                }
            }
            KnownCustom::Reloc(relocations) if section.name() == "reloc.CODE" => {
                self.code_relocations = relocations.entries().into_iter().collect::<Result<_, _>>()?;
            }
            KnownCustom::Reloc(relocations) if section.name() == "reloc.DATA" => {
                self.data_relocations = relocations.entries().into_iter().collect::<Result<_, _>>()?;
            }
            KnownCustom::Name(subsections) => {
                for subsection in subsections {
                    self.read_names(subsection?)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_names(&mut self, names: Name<'a>) -> Result<()> {
        match names {
            Name::Function(namings) => {
                for naming in namings {
                    let naming = naming?;
                    self.function_symbols.insert(naming.index as usize, naming.name);
                }
            }
            Name::Data(namings) => {
                for naming in namings {
                    let naming = naming?;
                    if naming.name == ".rodata" {
                        self.read_only_segment = Some(naming.index as usize);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
