//! Reads the section that holds the ops, with their regions and blocks.

use tensorlathe_format::source::Attr;
use tensorlathe_ir::{Result, limits};
use tensorlathe_mlir_syntax::syntax::{Argument, Op, Region};

use super::cursor::Cursor;
use super::{OpName, Tables, since, vhlo};

/// The bits that say which parts an op has.
const ATTRS: u8 = 0x01;
const RESULTS: u8 = 0x02;
const OPERANDS: u8 = 0x04;
const SUCCESSORS: u8 = 0x08;
const REGIONS: u8 = 0x10;
const USE_ORDERS: u8 = 0x20;
const PROPERTIES: u8 = 0x40;

/// What a value's name is taken to cost, in bytes.
const VALUE_BYTES: usize = 32;

struct Reader<'a> {
    tables: &'a Tables<'a>,
    /// The values that an operand can name. A region reserves places for all of its own when it starts.
    visible: Vec<Option<String>>,
    /// Where in `visible` the next value goes.
    next_place: usize,
    /// How many arguments and results have been named in this function.
    argument_count: usize,
    result_count: usize,
    op_count: usize,
    depth: usize,
}

pub fn read(tables: &Tables, mut section: Cursor) -> Result<Vec<Op<'static>>> {
    let mut reader =
        Reader { tables, visible: vec![], next_place: 0, argument_count: 0, result_count: 0, op_count: 0, depth: 0 };
    Ok(reader.block(&mut section)?.ops)
}

/// Passes over the order in which values are used, which has no bearing on what they are.
fn skip_use_orders(cursor: &mut Cursor, value_count: usize) -> Result<()> {
    let has_choice = value_count > 1;
    let order_count = if has_choice { cursor.number()? } else { 1 };
    for _ in 0..order_count {
        if has_choice {
            let _value_index = cursor.number()?;
        }
        let (length, _) = cursor.flagged()?;
        cursor.repeat(length, Cursor::number)?;
    }
    Ok(())
}

impl Reader<'_> {
    fn define_argument(&mut self, cursor: &Cursor) -> Result<String> {
        let name = format!("arg{}", self.argument_count);
        self.argument_count += 1;
        self.define(cursor, name)
    }

    fn define_result(&mut self, cursor: &Cursor) -> Result<String> {
        let name = self.result_count.to_string();
        self.result_count += 1;
        self.define(cursor, name)
    }

    /// Puts a value in the next place that its region has reserved.
    fn define(&mut self, cursor: &Cursor, name: String) -> Result<String> {
        let Some(place) = self.visible.get_mut(self.next_place) else {
            return Err(cursor.damaged("a region has more values than it says"));
        };
        *place = Some(name.clone());
        self.next_place += 1;
        Ok(name)
    }

    fn region(&mut self, cursor: &mut Cursor) -> Result<Region<'static>> {
        let block_count = cursor.number()?;
        match block_count {
            0 => return Ok(Region::default()),
            1 => {}
            _ => unsupported!("offset {}: regions of several blocks are not supported", cursor.range.start),
        }
        let value_count = cursor.number()?;
        let first = self.visible.len();
        if value_count > cursor.range.len().min(4 * limits::NODES) as u64 || self.depth == limits::NESTING {
            return Err(cursor.damaged("a region is too large, or nests too deep"));
        }
        self.tables.spend(value_count as usize * VALUE_BYTES, cursor)?;
        self.visible.resize(first + value_count as usize, None);
        let outer_place = std::mem::replace(&mut self.next_place, first);
        self.depth += 1;
        let region = self.block(cursor)?;
        self.depth -= 1;
        self.next_place = outer_place;
        self.visible.truncate(first);
        Ok(region)
    }

    fn block(&mut self, cursor: &mut Cursor) -> Result<Region<'static>> {
        let (count, has_arguments) = cursor.flagged()?;
        let mut arguments = vec![];
        if has_arguments {
            arguments = cursor.list(|cursor| self.argument(cursor))?;
            if self.tables.version >= since::USE_ORDERS && cursor.byte()? != 0 {
                skip_use_orders(cursor, arguments.len())?;
            }
        }
        Ok(Region { arguments, ops: cursor.repeat(count, |cursor| self.op(cursor))? })
    }

    fn argument(&mut self, cursor: &mut Cursor) -> Result<Argument<'static>> {
        let (index, has_location) =
            if self.tables.version >= since::OPTIONAL_LOCATIONS { cursor.flagged()? } else { (cursor.number()?, true) };
        let ty = self.tables.type_of(cursor.entry(&self.tables.types, index, "type")?, 0)?;
        let location = if has_location { self.tables.location(cursor)? } else { "".into() };
        Ok(Argument { name: self.define_argument(cursor)?, ty, location })
    }

    fn op(&mut self, cursor: &mut Cursor) -> Result<Op<'static>> {
        self.op_count += 1;
        ensure_limit!(self.op_count <= 4 * limits::NODES, "the module is past the limit of {} nodes", limits::NODES);
        let tables = self.tables;
        let place = cursor.range.start;
        let &OpName { dialect, name } = cursor.pick(&tables.op_names, "op")?;
        let parts = cursor.byte()?;
        let has = |part: u8| parts & part != 0;
        let mut op = Op { place, ..Op::default() };
        tables.spend(dialect.len() + name.len(), cursor)?;
        op.name = if dialect == "vhlo" { vhlo::plain_name(name) } else { format!("{dialect}.{name}") };
        op.location = tables.location(cursor)?;
        if has(ATTRS)
            && let Attr::Dict(attrs) = tables.attr(cursor, 0)?
        {
            op.attrs = attrs;
        }
        if has(PROPERTIES) {
            let mut properties = cursor.pick(&tables.properties, "set of properties")?.clone();
            let attr_names = if dialect == "vhlo" { vhlo::properties(name) } else { vec![] };
            for name in attr_names {
                op.attrs.push((name.into(), tables.attr(&mut properties, 0)?));
            }
        }
        if has(RESULTS) {
            op.types = cursor.list(|cursor| tables.ty(cursor, 0))?;
        }
        if has(OPERANDS) {
            op.operands = cursor.list(|cursor| {
                let name = cursor.pick(&self.visible, "value")?.clone();
                name.ok_or_else(|| cursor.damaged("a value is used before it is defined"))
            })?;
        }
        if has(SUCCESSORS) || op.types.len() > limits::RESULTS {
            return Err(cursor.damaged("an op has successors, or too many results"));
        }
        if has(USE_ORDERS) {
            skip_use_orders(cursor, op.types.len())?;
        }
        op.results = op.types.iter().map(|_| self.define_result(cursor)).collect::<Result<_>>()?;
        if has(REGIONS) {
            if op.name == "func.func" {
                self.argument_count = 0;
                self.result_count = 0;
            }
            op.regions = self.regions(cursor)?;
        }
        Ok(op)
    }

    /// Regions that use nothing from outside number their values from 0, and have a section of their own.
    fn regions(&mut self, cursor: &mut Cursor) -> Result<Vec<Region<'static>>> {
        let (count, is_isolated) = cursor.flagged()?;
        if !is_isolated {
            return cursor.repeat(count, |cursor| self.region(cursor));
        }
        let outer_values = std::mem::take(&mut self.visible);
        let regions = if self.tables.version >= since::REGION_SECTIONS {
            let (_, mut section) = cursor.section()?;
            section.repeat(count, |cursor| self.region(cursor))?
        } else {
            cursor.repeat(count, |cursor| self.region(cursor))?
        };
        self.visible = outer_values;
        Ok(regions)
    }
}
