//! The sections of the engine's wasm, as wasm-bindgen leaves it.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use wasmparser::{
    CompositeInnerType, ConstExpr, DataKind, ElementItems, ElementKind, Export, FuncType, FunctionBody, Global, Import,
    KnownCustom, MemoryType, Name, Operator, Parser, Payload, TableType, TypeRef,
};

/// A function's index in the unsplit module. The imported ones come first.
pub type FunctionId = usize;

pub struct Function<'a> {
    /// Its symbol, still mangled.
    pub symbol: &'a str,
    pub type_index: u32,
    /// An imported function has none.
    pub body: Option<FunctionBody<'a>>,
    /// The function that stands in for this one, which has the same code.
    pub original: Option<FunctionId>,
}

impl Function<'_> {
    pub fn size(&self) -> usize {
        self.body.as_ref().map_or(0, |body| body.as_bytes().len())
    }

    /// Its path, with its generic arguments.
    pub fn path(&self) -> String {
        format!("{:#}", rustc_demangle::demangle(self.symbol))
    }

    /// The path of the module that defines it, ending in `::`, and for a free function its name too.
    ///
    /// A method's demangled path only names its type, whose `impl` blocks may lie in many modules. The symbol starts
    /// with the block's own path: a crate, and then names that each follow their length.
    /// <https://doc.rust-lang.org/rustc/symbol-mangling/v0.html>
    pub fn home(&self) -> String {
        if let Some(home) = self.dropped_future() {
            return home;
        }
        let crate_root = self.symbol.strip_prefix("_R").and_then(|path| path.split_once("Cs"));
        let mut rest = crate_root.and_then(|(_, root)| root.split_once('_')).map_or("", |(_hash, names)| names);
        let mut home = String::new();
        loop {
            let after_length = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            let length = rest[..rest.len() - after_length.len()].parse().ok().filter(|&length| length > 0);
            let Some((name, after_name)) = length.and_then(|length| after_length.split_at_checked(length)) else {
                return home;
            };
            home = format!("{home}{name}::");
            rest = after_name;
        }
    }

    /// The path of the handler's future that it drops, if it does. The dispatcher refers to such a function, and
    /// would bring the code that drops all that the future holds into the main module.
    pub fn dropped_future(&self) -> Option<String> {
        let dropped = self.path().strip_prefix("core::ptr::drop_in_place::<engine::")?.to_string();
        dropped.contains("::{closure").then(|| format!("engine::{dropped}"))
    }
}

/// Bytes that memory starts with.
pub struct Segment<'a> {
    pub address: usize,
    pub bytes: &'a [u8],
}

#[derive(Default)]
pub struct Program<'a> {
    pub types: Vec<FuncType>,
    /// These are all functions.
    pub imports: Vec<Import<'a>>,
    pub functions: Vec<Function<'a>>,
    /// The first is the table of functions.
    pub tables: Vec<TableType>,
    pub memories: Vec<MemoryType>,
    /// Whether the main module is to be given its memory, and not to define it.
    pub imports_memory: bool,
    pub globals: Vec<Global<'a>>,
    pub exports: Vec<Export<'a>>,
    /// What each slot of the table of functions starts with. A function pointer is a slot's number.
    pub slots: Vec<Option<FunctionId>>,
    pub segments: Vec<Segment<'a>>,
}

impl<'a> Program<'a> {
    /// What memory starts with at these addresses, if one segment has them all.
    pub fn bytes_at(&self, addresses: Range<usize>) -> Option<&'a [u8]> {
        let segment = self.segments.iter().rfind(|segment| segment.address <= addresses.start)?;
        segment.bytes.get(addresses.start - segment.address..addresses.end - segment.address)
    }

    /// Fails on any section that splitting would lose.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut program = Self::default();
        let mut bodies_read = 0;
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::TypeSection(groups) => {
                    for group in groups {
                        for sub_type in group?.into_types() {
                            let CompositeInnerType::Func(signature) = sub_type.composite_type.inner else {
                                bail!("a type is not a function's")
                            };
                            program.types.push(signature);
                        }
                    }
                }
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        let import = import?;
                        let TypeRef::Func(type_index) = import.ty else { bail!("{} is no function", import.name) };
                        program.imports.push(import);
                        program.functions.push(Function { symbol: "", type_index, body: None, original: None });
                    }
                }
                Payload::FunctionSection(type_indices) => {
                    for type_index in type_indices {
                        program.functions.push(Function {
                            symbol: "",
                            type_index: type_index?,
                            body: None,
                            original: None,
                        });
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    program.functions[program.imports.len() + bodies_read].body = Some(body);
                    bodies_read += 1;
                }
                Payload::TableSection(tables) => {
                    program.tables = tables.into_iter().map(|table| Ok(table?.ty)).collect::<Result<_>>()?;
                    program.slots = vec![None; program.tables[0].initial as usize];
                }
                Payload::MemorySection(memories) => {
                    program.memories = memories.into_iter().collect::<Result<_, _>>()?
                }
                Payload::GlobalSection(globals) => program.globals = globals.into_iter().collect::<Result<_, _>>()?,
                Payload::ExportSection(exports) => program.exports = exports.into_iter().collect::<Result<_, _>>()?,
                Payload::ElementSection(elements) => {
                    for element in elements {
                        program.fill_slots(element?)?;
                    }
                }
                Payload::DataSection(segments) => {
                    for segment in segments {
                        let segment = segment?;
                        let DataKind::Active { offset_expr, .. } = segment.kind else { bail!("a segment is passive") };
                        program.segments.push(Segment { address: constant(&offset_expr)?, bytes: segment.data });
                    }
                }
                Payload::CustomSection(section) => {
                    for (function, symbol) in function_symbols(&section)? {
                        program.functions[function].symbol = symbol;
                    }
                }
                Payload::Version { .. }
                | Payload::CodeSectionStart { .. }
                | Payload::DataCountSection { .. }
                | Payload::End(_) => {}
                other => bail!("the engine has a section that cannot be split: {other:?}"),
            }
        }
        Ok(program)
    }

    fn fill_slots(&mut self, element: wasmparser::Element) -> Result<()> {
        let (ElementKind::Active { table_index: None | Some(0), offset_expr }, ElementItems::Functions(functions)) =
            (element.kind, element.items)
        else {
            bail!("an element segment is not for the table of functions")
        };
        for (slot, function) in (constant(&offset_expr)?..).zip(functions) {
            self.slots[slot] = Some(function? as FunctionId);
        }
        Ok(())
    }

    pub fn exported_function(&self, name: &str) -> Result<FunctionId> {
        let export = self.exports.iter().find(|export| export.name == name);
        Ok(export.with_context(|| format!("the engine does not export {name}"))?.index as FunctionId)
    }
}

/// Each function's index and symbol, if this is the section of names.
fn function_symbols<'a>(section: &wasmparser::CustomSectionReader<'a>) -> Result<Vec<(usize, &'a str)>> {
    let KnownCustom::Name(subsections) = section.as_known() else { return Ok(vec![]) };
    let mut symbols = Vec::new();
    for subsection in subsections {
        if let Name::Function(names) = subsection? {
            for naming in names {
                let naming = naming?;
                symbols.push((naming.index as usize, naming.name));
            }
        }
    }
    Ok(symbols)
}

/// The value of an offset.
pub fn constant(expression: &ConstExpr) -> Result<usize> {
    let Operator::I32Const { value } = expression.get_operators_reader().read()? else {
        bail!("an offset is no constant")
    };
    Ok(value as u32 as usize)
}
