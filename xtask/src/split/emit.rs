//! Writes the main module and the parts.
//!
//! The main module exports the memory, the tables and the globals, and each part imports them. Every function that
//! another module calls has a slot in the table of functions. When a part is instantiated, it puts its functions in
//! their slots and its data in memory. `web/js/linker.js` is the other side of this.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, ConstExpr, DataSection, ElementSection, Elements, EntityType, ExportKind, ExportSection, Function,
    FunctionSection, GlobalSection, ImportSection, MemorySection, Module, NameMap, NameSection, TableSection,
    TypeSection,
};
use wasmparser::{ExternalKind, Operator};

use super::placement::Placement;
use super::plan::{MAIN, PartId, Plan};
use super::program::{FunctionId, Program};
use super::references::References;
use super::{order, threads};

/// The module that a part imports the memory, the tables and the globals from.
const STATE_MODULE: &str = "main";
/// The module that a part imports functions from. Their names are their slots.
const SLOTS_MODULE: &str = "slot";
/// The export that a stub calls.
const LOADER: &str = "load_part";

/// If this variable is set, the modules name their functions, for a browser's profiler.
pub const KEEPS_NAMES: &str = "TENSORLATHE_WASM_NAMES";

struct Emitter<'a> {
    plan: &'a Plan,
    program: &'a Program<'a>,
    references: &'a References,
    parts: &'a [PartId],
    parts_of_bytes: Vec<Option<PartId>>,
    /// What each slot holds once all parts are loaded.
    slots: Vec<Option<FunctionId>>,
    slot_of: HashMap<FunctionId, u32>,
    /// The functions that may be called before their part is loaded.
    stubbed: Vec<FunctionId>,
}

/// One module for each part of the plan.
pub fn modules(plan: &Plan, program: &Program, references: &References, placement: &Placement) -> Result<Vec<Vec<u8>>> {
    let emitter = Emitter::new(plan, program, references, placement);
    (0..plan.parts.len()).map(|part| emitter.module(part)).collect()
}

impl<'a> Emitter<'a> {
    fn new(plan: &'a Plan, program: &'a Program, references: &'a References, placement: &'a Placement) -> Self {
        let parts = &placement.parts[..];
        let mut slots = program.slots.clone();
        let filled = slots.iter().zip(0..).filter_map(|(function, slot)| Some(((*function)?, slot)));
        let mut slot_of: HashMap<FunctionId, u32> = filled.collect();

        let mut called_across: Vec<FunctionId> = Vec::new();
        for (caller, callees) in references.callees.iter().enumerate() {
            called_across.extend(callees.iter().filter(|&&callee| parts[callee] != parts[caller]));
        }
        called_across.sort_by_key(|&function| (parts[function], function));
        for function in called_across {
            slot_of.entry(function).or_insert_with(|| {
                slots.push(Some(function));
                slots.len() as u32 - 1
            });
        }

        let mut stubbed: Vec<FunctionId> = Vec::new();
        for (user, targets) in references.targets.iter().enumerate() {
            let functions = targets.iter().filter(|target| slot_of.contains_key(target));
            stubbed.extend(functions.filter(|&&function| !plan.is_loaded_with(parts[function], parts[user])));
        }
        stubbed.sort_by_key(|&function| (program.functions[function].type_index, parts[function], slot_of[&function]));
        stubbed.dedup();

        let data_end = program.segments.iter().map(|segment| segment.address + segment.bytes.len()).max();
        let parts_of_bytes = placement.parts_of_bytes(plan, references, data_end.unwrap_or(0));
        Self { plan, program, references, parts, parts_of_bytes, slots, slot_of, stubbed }
    }

    fn module(&self, part: PartId) -> Result<Vec<u8>> {
        let is_defined_here = |&function: &FunctionId| {
            self.parts[function] == part && self.program.functions[function].original.is_none()
        };
        let defined: Vec<FunctionId> =
            (self.program.imports.len()..self.program.functions.len()).filter(is_defined_here).collect();
        let call_counts = self.call_counts(&defined);
        let imported = self.imported_by(part, &call_counts);
        let defined = self.in_packing_order(defined, &call_counts);
        let indices: HashMap<FunctionId, u32> = imported.iter().chain(&defined).copied().zip(0..).collect();
        let stubs = if part == MAIN { &self.stubbed[..] } else { &[] };

        let mut module = Module::new();
        module.section(&self.types()?);
        module.section(&if part == MAIN { self.imports_of_main()? } else { self.imports_of_part(&imported)? });
        let mut signatures = FunctionSection::new();
        for &function in defined.iter().chain(stubs) {
            signatures.function(self.program.functions[function].type_index);
        }
        module.section(&signatures);
        if part == MAIN {
            self.define_state(&mut module, &indices)?;
        }
        let stub_indices = stubs.iter().copied().zip(indices.len() as u32..);
        let slot_fillers = defined.iter().chain(imported.iter().filter(|_| part == MAIN));
        module.section(&self.elements(&slot_fillers.map(|id| (*id, indices[id])).chain(stub_indices).collect()));
        let mut code = CodeSection::new();
        for &function in &defined {
            code.function(&self.body(function, &indices)?);
        }
        for &function in stubs {
            code.function(&self.stub(function, indices[&self.program.exported_function(LOADER)?]));
        }
        module.section(&code);
        if part == MAIN && self.program.imports_memory {
            module.section(&threads::memory_image(self.program, &self.segments(part)));
        } else {
            module.section(&self.data(part));
        }
        if std::env::var_os(KEEPS_NAMES).is_some() {
            module.section(&self.names(&defined, &indices));
        }
        Ok(module.finish())
    }

    fn names(&self, defined: &[FunctionId], indices: &HashMap<FunctionId, u32>) -> NameSection {
        let mut functions = NameMap::new();
        for function in defined {
            functions.append(indices[function], &self.program.functions[*function].path());
        }
        let mut names = NameSection::new();
        names.functions(&functions);
        names
    }

    /// How often these functions call each other function.
    fn call_counts(&self, callers: &[FunctionId]) -> BTreeMap<FunctionId, usize> {
        let mut counts = BTreeMap::new();
        for &callee in callers.iter().flat_map(|&caller| &self.references.callees[caller]) {
            *counts.entry(callee).or_default() += 1;
        }
        counts
    }

    /// A part imports the callees that are loaded before it. The most called come first, where an index takes one byte.
    fn imported_by(&self, part: PartId, call_counts: &BTreeMap<FunctionId, usize>) -> Vec<FunctionId> {
        if part == MAIN {
            return (0..self.program.imports.len()).collect();
        }
        let is_loaded_before =
            |&callee: &FunctionId| self.parts[callee] != part && self.plan.is_loaded_with(self.parts[callee], part);
        let mut imported: Vec<FunctionId> = call_counts.keys().copied().filter(is_loaded_before).collect();
        imported.sort_by_key(|callee| (call_counts[callee] < order::OFTEN, self.slot_of[callee]));
        imported
    }

    fn in_packing_order(
        &self,
        functions: Vec<FunctionId>,
        call_counts: &BTreeMap<FunctionId, usize>,
    ) -> Vec<FunctionId> {
        let body = |&function: &FunctionId| self.program.functions[function].body.as_ref().map(|body| body.as_bytes());
        let bodies: Vec<&[u8]> = functions.iter().filter_map(body).collect();
        let calls_to = |position: usize| call_counts.get(&functions[position]).copied().unwrap_or(0);
        order::for_gzip(&bodies, calls_to).into_iter().map(|position| functions[position]).collect()
    }

    /// Each module has all the types, under their old indices.
    fn types(&self) -> Result<TypeSection> {
        let mut types = TypeSection::new();
        for signature in &self.program.types {
            types.ty().func_type(&RoundtripReencoder.func_type(signature.clone())?);
        }
        Ok(types)
    }

    fn imports_of_main(&self) -> Result<ImportSection> {
        let mut imports = if self.program.imports_memory { self.memory_imports()? } else { ImportSection::new() };
        for import in &self.program.imports {
            imports.import(import.module, import.name, RoundtripReencoder.entity_type(import.ty)?);
        }
        Ok(imports)
    }

    fn memory_imports(&self) -> Result<ImportSection> {
        let mut imports = ImportSection::new();
        for (number, &memory) in self.program.memories.iter().enumerate() {
            imports.import(STATE_MODULE, &format!("memory{number}"), RoundtripReencoder.memory_type(memory)?);
        }
        Ok(imports)
    }

    fn imports_of_part(&self, functions: &[FunctionId]) -> Result<ImportSection> {
        let mut imports = self.memory_imports()?;
        for (number, table) in self.tables()?.into_iter().enumerate() {
            imports.import(STATE_MODULE, &format!("table{number}"), table);
        }
        for (number, global) in self.program.globals.iter().enumerate() {
            imports.import(STATE_MODULE, &format!("global{number}"), RoundtripReencoder.global_type(global.ty)?);
        }
        for function in functions {
            let signature = EntityType::Function(self.program.functions[*function].type_index);
            imports.import(SLOTS_MODULE, &self.slot_of[function].to_string(), signature);
        }
        Ok(imports)
    }

    /// The tables' types, with room for the new slots.
    fn tables(&self) -> Result<Vec<wasm_encoder::TableType>> {
        let tables = self.program.tables.iter().map(|&table| RoundtripReencoder.table_type(table));
        let mut tables = tables.collect::<Result<Vec<_>, _>>()?;
        tables[0].minimum = self.slots.len() as u64;
        tables[0].maximum = Some(self.slots.len() as u64);
        Ok(tables)
    }

    /// Adds the main module's tables, memory and globals, and its exports with those among them.
    fn define_state(&self, module: &mut Module, indices: &HashMap<FunctionId, u32>) -> Result<()> {
        let mut exports = ExportSection::new();
        for export in &self.program.exports {
            let is_function = export.kind == ExternalKind::Func;
            let index = if is_function { indices[&(export.index as FunctionId)] } else { export.index };
            exports.export(export.name, RoundtripReencoder.export_kind(export.kind)?, index);
        }
        let mut tables = TableSection::new();
        for (table, number) in self.tables()?.into_iter().zip(0..) {
            tables.table(table);
            exports.export(&format!("table{number}"), ExportKind::Table, number);
        }
        let mut memories = MemorySection::new();
        for (&memory, number) in self.program.memories.iter().zip(0..) {
            memories.memory(RoundtripReencoder.memory_type(memory)?);
            exports.export(&format!("memory{number}"), ExportKind::Memory, number);
        }
        let mut globals = GlobalSection::new();
        for (global, number) in self.program.globals.iter().zip(0..) {
            RoundtripReencoder.parse_global(&mut globals, global.clone())?;
            exports.export(&format!("global{number}"), ExportKind::Global, number);
        }
        module.section(&tables);
        if !self.program.imports_memory {
            module.section(&memories);
        }
        module.section(&globals).section(&exports);
        Ok(())
    }

    /// Fills the slots of the functions in `fillers`, each with the function of the index given there.
    fn elements(&self, fillers: &HashMap<FunctionId, u32>) -> ElementSection {
        let contents: Vec<Option<u32>> =
            self.slots.iter().map(|function| fillers.get(&(*function)?).copied()).collect();
        let mut elements = ElementSection::new();
        let mut slot = 0;
        for run in contents.chunk_by(|left, right| left.is_some() == right.is_some()) {
            let functions: Vec<u32> = run.iter().flatten().copied().collect();
            if !functions.is_empty() {
                elements.active(None, &ConstExpr::i32_const(slot), Elements::Functions(functions.into()));
            }
            slot += run.len() as i32;
        }
        elements
    }

    /// A function's code, with each call to a function that has no index in this module made through its slot.
    fn body(&self, function: FunctionId, indices: &HashMap<FunctionId, u32>) -> Result<Function> {
        let Some(body) = &self.program.functions[function].body else { anyhow::bail!("an import has no body") };
        let mut code = RoundtripReencoder.new_function_with_parsed_locals(body)?;
        let mut operators = body.get_operators_reader()?;
        let bytes_of =
            |start: usize, end: usize| &body.as_bytes()[start - body.range().start..end - body.range().start];
        while !operators.eof() {
            let (operator, start) = operators.read_with_offset()?;
            let Operator::Call { function_index } = operator else {
                code.raw(bytes_of(start, operators.original_position()).iter().copied());
                continue;
            };
            let named = function_index as FunctionId;
            let callee = self.program.functions[named].original.unwrap_or(named);
            match indices.get(&callee) {
                Some(&index) => _ = code.instructions().call(index),
                None => self.call_by_slot(&mut code, callee),
            }
        }
        Ok(code)
    }

    fn call_by_slot(&self, code: &mut Function, callee: FunctionId) {
        let type_index = self.program.functions[callee].type_index;
        code.instructions().i32_const(self.slot_of[&callee] as i32).call_indirect(0, type_index);
    }

    /// Loads a function's part, which puts the function in the stub's slot, and calls that slot again.
    fn stub(&self, function: FunctionId, loader: u32) -> Function {
        let signature = &self.program.types[self.program.functions[function].type_index as usize];
        let mut code = Function::new([]);
        code.instructions().i32_const(self.parts[function] as i32).call(loader);
        for parameter in 0..signature.params().len() as u32 {
            code.instructions().local_get(parameter);
        }
        self.call_by_slot(&mut code, function);
        code.instructions().end();
        code
    }

    fn data(&self, part: PartId) -> DataSection {
        let mut data = DataSection::new();
        for (address, bytes) in self.segments(part) {
            data.active(0, &ConstExpr::i32_const(address as i32), bytes);
        }
        data
    }

    /// A part's bytes, with their addresses. To save on headers, a segment spans short gaps between them.
    fn segments(&self, part: PartId) -> Vec<(usize, Vec<u8>)> {
        // The main module comes first, so it can fill a gap with zeros, which pack well. A part may find another's bytes
        // there. They are read-only, so it writes the same again.
        let longest_gap = if part == MAIN { 256 } else { 8 };
        let mut segments = Vec::new();
        for segment in &self.program.segments {
            let is_ours = |offset: usize| self.parts_of_bytes[segment.address + offset] == Some(part);
            let byte_at = |offset: usize| if part == MAIN && !is_ours(offset) { 0 } else { segment.bytes[offset] };
            // Memory starts as zeros, so those need no segment.
            let needs_writing = |&offset: &usize| segment.bytes[offset] != 0 && is_ours(offset);
            let offsets: Vec<usize> = (0..segment.bytes.len()).filter(needs_writing).collect();
            for run in offsets.chunk_by(|left, right| right - left <= longest_gap) {
                let bytes = (run[0]..run[run.len() - 1] + 1).map(byte_at);
                segments.push((segment.address + run[0], bytes.collect()));
            }
        }
        segments
    }
}
