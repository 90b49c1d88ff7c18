//! Reads StableHLO's portable bytecode: MLIR's container, with ops in the versioned dialect VHLO.
//!
//! It gives the ops that the text of the same module would, so everything after parsing is shared.

mod cursor;
mod entries;
mod ops;
mod vhlo;

use std::borrow::Cow;
use std::cell::Cell;

use bytes::Bytes;
use cursor::Cursor;
use tensorlathe_ir::Result;
use tensorlathe_mlir_syntax::syntax::Op;

pub const MAGIC: &[u8] = b"ML\xefR";
const NEWEST_CONTAINER: u64 = 6;
/// The newest StableHLO whose ops, attributes and types are all known here.
const NEWEST: [u64; 2] = [1, 20];

/// An attribute or a type, which is decoded when an op names it.
struct Entry<'a> {
    dialect: &'a str,
    data: Cursor<'a>,
    /// Otherwise it is text.
    is_encoded: bool,
}

struct Tables<'a> {
    file: &'a Bytes,
    version: u64,
    strings: Vec<&'a str>,
    op_names: Vec<(&'a str, &'a str)>,
    attrs: Vec<Entry<'a>>,
    types: Vec<Entry<'a>>,
    properties: Vec<Cursor<'a>>,
    /// Bytes that may still be decoded. Entries share entries, so a small file could otherwise be endless.
    allowance: Cell<usize>,
}

pub fn parse(file: &Bytes) -> Result<Vec<Op<'static>>> {
    let mut cursor = Cursor::new(file);
    cursor.take(MAGIC.len() as u64)?;
    let version = cursor.number()?;
    let length = cursor.rest().iter().position(|&byte| byte == 0).unwrap_or(cursor.range.len());
    let producer = cursor.take(length as u64 + 1)?;
    check_versions(version, &String::from_utf8_lossy(&producer.rest()[..length.min(64)]))?;
    let mut sections: [Option<Cursor>; 9] = Default::default();
    while !cursor.range.is_empty() {
        let start = cursor.clone();
        let (kind, contents) = cursor.section()?;
        *sections.get_mut(usize::from(kind)).ok_or_else(|| start.damaged("this is no section"))? = Some(contents);
    }
    let section = |kind: usize| sections[kind].clone().ok_or_else(|| cursor.damaged("a section is missing"));
    let strings = strings(section(0)?)?;
    let ir = section(4)?;
    let (dialects, op_names) = dialects(section(1)?, &strings, version)?;
    let [attrs, types] = entries(section(3)?, section(2)?, &dialects)?;
    let properties = sections[8].clone().map(|mut own| own.list(Cursor::blob)).transpose()?.unwrap_or_default();
    let allowance = (ir.range.len().min(1 << 22) * 256 + (1 << 24)).into();
    ops::read(&Tables { file, version, strings, op_names, attrs, types, properties, allowance }, ir)
}

fn check_versions(container: u64, producer: &str) -> Result<()> {
    let Some(version) = producer.strip_prefix("StableHLO_v") else {
        unsupported!(
            "this is MLIR bytecode from \"{producer}\", and not StableHLO's portable form, whose version starts at \
            offset 5; serialize it as a portable artifact, or print it as text"
        )
    };
    let numbers: Option<Vec<u64>> = version.split('.').map(|part| part.parse().ok()).collect();
    let Some(&[major, minor, _]) = numbers.as_deref() else { bail!("offset 5: \"{version}\" is not a version") };
    if [major, minor] > NEWEST {
        let [major, minor] = NEWEST;
        unsupported!("it is for StableHLO version {version}, and this release reads up to {major}.{minor}");
    }
    if container > NEWEST_CONTAINER {
        unsupported!("its bytecode has version {container}, and this release reads up to {NEWEST_CONTAINER}");
    }
    Ok(())
}

/// The lengths come first, from the last string's on. Each string ends in a zero.
fn strings(mut section: Cursor<'_>) -> Result<Vec<&str>> {
    let lengths = section.list(Cursor::number)?;
    let string = |&length: &u64| {
        // Those that are no text are payloads of custom calls.
        Ok(str::from_utf8(section.take(length)?.rest()).map_or("(bytes)", |text| text.trim_end_matches('\0')))
    };
    lengths.iter().rev().map(string).collect()
}

type Names<'a> = (Vec<&'a str>, Vec<(&'a str, &'a str)>);

/// The dialects, and each op's dialect and name.
fn dialects<'a>(mut section: Cursor, strings: &[&'a str], version: u64) -> Result<Names<'a>> {
    let name = |cursor: &mut Cursor, has_flag: bool| {
        let (index, flag) = if has_flag { cursor.flagged()? } else { (cursor.number()?, false) };
        cursor.entry(strings, index, "string").map(|own| (*own, flag))
    };
    let dialects = section.list(|cursor| {
        let (name, has_version) = name(cursor, version >= 1)?;
        has_version.then(|| cursor.section()).transpose().map(|_| name)
    })?;
    if version >= 4 {
        section.number()?;
    }
    let mut ops = Vec::new();
    while !section.range.is_empty() {
        let dialect = *section.pick(&dialects, "dialect")?;
        ops.extend(section.list(|cursor| Ok((dialect, name(cursor, version >= 5)?.0)))?);
    }
    Ok((dialects, ops))
}

/// The attributes and the types.
fn entries<'a>(mut sizes: Cursor<'a>, mut data: Cursor<'a>, dialects: &[&'a str]) -> Result<[Vec<Entry<'a>>; 2]> {
    let counts = [sizes.number()?, sizes.number()?];
    let mut tables = [vec![], vec![]];
    for (table, count) in tables.iter_mut().zip(counts) {
        while (table.len() as u64) < count {
            let dialect = *sizes.pick(dialects, "dialect")?;
            table.extend(sizes.list(|cursor| {
                let (size, is_encoded) = cursor.flagged()?;
                Ok(Entry { dialect, data: data.take(size)?, is_encoded })
            })?);
        }
    }
    Ok(tables)
}

impl Tables<'_> {
    fn spend(&self, bytes: usize, cursor: &Cursor) -> Result<()> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance.set(left.ok_or_else(|| cursor.damaged("its attributes refer to each other without end"))?);
        Ok(())
    }

    /// A location as the text would have it, if it holds a name.
    fn location(&self, cursor: &mut Cursor) -> Result<Cow<'static, str>> {
        Ok(self.name_in(cursor, 0)?.map_or("".into(), |name| format!("\"{name}\"").into()))
    }
}
