//! Ops, regions and blocks.

use tensorlathe_format::source::Attr;
use tensorlathe_ir::{Result, limits};
use tensorlathe_mlir_syntax::syntax::{Argument, Op, Region};

use super::cursor::Cursor;
use super::{Tables, vhlo};

/// The bits that say which parts an op has.
const ATTRS: u8 = 0x01;
const RESULTS: u8 = 0x02;
const OPERANDS: u8 = 0x04;
const SUCCESSORS: u8 = 0x08;
const REGIONS: u8 = 0x10;
const USE_ORDERS: u8 = 0x20;
const PROPERTIES: u8 = 0x40;

struct Reader<'a> {
    tables: &'a Tables<'a>,
    /// The values that an operand can name. A region reserves places for all of its own when it starts.
    visible: Vec<Option<String>>,
    next_place: usize,
    /// How many arguments and results have been named in this function.
    named: [usize; 2],
    ops: usize,
    depth: usize,
}

pub fn read(tables: &Tables, mut section: Cursor) -> Result<Vec<Op<'static>>> {
    let mut reader = Reader { tables, visible: vec![], next_place: 0, named: [0; 2], ops: 0, depth: 0 };
    Ok(reader.block(&mut section)?.ops)
}

/// Passes over the order in which values are used, which has no bearing on what they are.
fn use_orders(cursor: &mut Cursor, values: usize) -> Result<()> {
    let count = if values > 1 { cursor.number()? } else { 1 };
    let order = |cursor: &mut Cursor| {
        cursor.repeat((values > 1).into(), Cursor::number)?;
        let (length, _) = cursor.flagged()?;
        cursor.repeat(length, Cursor::number).map(drop)
    };
    cursor.repeat(count, order).map(drop)
}

impl Reader<'_> {
    fn define(&mut self, cursor: &Cursor, is_argument: bool) -> Result<String> {
        let count = &mut self.named[usize::from(is_argument)];
        let name = format!("{}{count}", if is_argument { "arg" } else { "" });
        *count += 1;
        let place = self.visible.get_mut(self.next_place);
        *place.ok_or_else(|| cursor.damaged("a region has more values than it says"))? = Some(name.clone());
        self.next_place += 1;
        Ok(name)
    }

    fn region(&mut self, cursor: &mut Cursor) -> Result<Region<'static>> {
        match cursor.number()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => unsupported!("offset {}: regions of several blocks are not supported", cursor.range.start),
        }
        let values = cursor.number()?;
        let first = self.visible.len();
        if values > cursor.range.len().min(4 * limits::NODES) as u64 || self.depth == limits::NESTING {
            return Err(cursor.damaged("a region is too large, or nests too deep"));
        }
        self.tables.spend(values as usize * 32, cursor)?;
        self.visible.resize(first + values as usize, None);
        let outer = std::mem::replace(&mut self.next_place, first);
        self.depth += 1;
        let region = self.block(cursor)?;
        self.depth = self.depth - 1;
        self.next_place = outer;
        self.visible.truncate(first);
        Ok(region)
    }

    fn block(&mut self, cursor: &mut Cursor) -> Result<Region<'static>> {
        let (count, has_arguments) = cursor.flagged()?;
        let mut arguments = vec![];
        if has_arguments {
            arguments = cursor.list(|cursor| self.argument(cursor))?;
            if self.tables.version >= 3 && cursor.byte()? != 0 {
                use_orders(cursor, arguments.len())?;
            }
        }
        Ok(Region { arguments, ops: cursor.repeat(count, |cursor| self.op(cursor))? })
    }

    fn argument(&mut self, cursor: &mut Cursor) -> Result<Argument<'static>> {
        let (index, has_location) = if self.tables.version >= 4 { cursor.flagged()? } else { (cursor.number()?, true) };
        let ty = self.tables.type_of(cursor.entry(&self.tables.types, index, "type")?, 0)?;
        let location = if has_location { self.tables.location(cursor)? } else { "".into() };
        Ok(Argument { name: self.define(cursor, true)?, ty, location })
    }

    fn op(&mut self, cursor: &mut Cursor) -> Result<Op<'static>> {
        self.ops += 1;
        ensure_limit!(self.ops <= 4 * limits::NODES, "the module is past the limit of {} nodes", limits::NODES);
        let tables = self.tables;
        let place = cursor.range.start;
        let &(dialect, name) = cursor.pick(&tables.op_names, "op")?;
        let parts = cursor.byte()?;
        let has = |part: u8| parts & part != 0;
        let mut op = Op { place, ..Op::default() };
        tables.spend(dialect.len() + name.len(), cursor)?;
        op.name = if dialect == "vhlo" { vhlo::plain_name(name) } else { format!("{dialect}.{name}") };
        op.location = tables.location(cursor)?;
        if let Some(Attr::Dict(attrs)) = has(ATTRS).then(|| tables.attr(cursor, 0)).transpose()? {
            op.attrs = attrs;
        }
        if has(PROPERTIES) {
            let mut properties = cursor.pick(&tables.properties, "set of properties")?.clone();
            for name in vhlo::properties(name).into_iter().filter(|_| dialect == "vhlo") {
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
            use_orders(cursor, op.types.len())?;
        }
        op.results = op.types.iter().map(|_| self.define(cursor, false)).collect::<Result<_>>()?;
        if has(REGIONS) {
            if op.name == "func.func" {
                self.named = [0; 2];
            }
            op.regions = self.regions(cursor)?;
        }
        Ok(op)
    }

    /// Regions that use nothing from outside number their values from 0, and have a section of their own.
    fn regions(&mut self, cursor: &mut Cursor) -> Result<Vec<Region<'static>>> {
        let (count, is_isolated) = cursor.flagged()?;
        let outer = is_isolated.then(|| std::mem::take(&mut self.visible));
        let mut own = (is_isolated && self.tables.version >= 2).then(|| cursor.section()).transpose()?;
        let regions = own.as_mut().map_or(cursor, |own| &mut own.1).repeat(count, |cursor| self.region(cursor))?;
        if let Some(outer) = outer {
            self.visible = outer;
        }
        Ok(regions)
    }
}
