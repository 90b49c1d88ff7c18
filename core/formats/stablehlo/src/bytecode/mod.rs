//! Reads StableHLO's portable bytecode: MLIR's container, with ops in the versioned dialect VHLO.
//!
//! It gives the ops that the text of the same module would, so everything after parsing is shared. The container is
//! specified at <https://mlir.llvm.org/docs/BytecodeFormat/>.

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

/// The kinds of section.
mod section {
    pub const STRINGS: usize = 0;
    pub const DIALECTS: usize = 1;
    pub const ENTRY_DATA: usize = 2;
    pub const ENTRY_SIZES: usize = 3;
    pub const OPS: usize = 4;
    pub const PROPERTIES: usize = 8;
    pub const COUNT: usize = 9;
}

/// The version of the container that brought each feature.
mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGION_SECTIONS: u64 = 2;
    pub const USE_ORDERS: u64 = 3;
    pub const OP_NAME_COUNT: u64 = 4;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const OP_NAME_FLAGS: u64 = 5;
}

/// An attribute or a type, which is decoded when an op names it.
struct Entry<'a> {
    dialect: &'a str,
    data: Cursor<'a>,
    /// Otherwise it is text.
    is_encoded: bool,
}

/// What ops refer to by index.
struct Tables<'a> {
    file: &'a Bytes,
    version: u64,
    strings: Vec<&'a str>,
    op_names: Vec<OpName<'a>>,
    attrs: Vec<Entry<'a>>,
    types: Vec<Entry<'a>>,
    properties: Vec<Cursor<'a>>,
    /// Bytes that may still be decoded. Entries share entries, so a small file could otherwise be endless.
    allowance: Cell<usize>,
}

/// The ops at the top of a file that starts with [`MAGIC`].
pub fn parse(file: &Bytes) -> Result<Vec<Op<'static>>> {
    let mut cursor = Cursor::new(file);
    let version = header(&mut cursor)?;
    let mut sections: [Option<Cursor>; section::COUNT] = Default::default();
    while !cursor.range.is_empty() {
        let start = cursor.clone();
        let (kind, contents) = cursor.section()?;
        let slot = sections.get_mut(usize::from(kind)).ok_or_else(|| start.damaged("this is no section"))?;
        *slot = Some(contents);
    }
    let required = |kind: usize| sections[kind].clone().ok_or_else(|| cursor.damaged("a section is missing"));
    let strings = strings(required(section::STRINGS)?)?;
    let ops = required(section::OPS)?;
    let (dialects, op_names) = dialects(required(section::DIALECTS)?, &strings, version)?;
    let [attrs, types] = entries(required(section::ENTRY_SIZES)?, required(section::ENTRY_DATA)?, &dialects)?;
    let properties = match sections[section::PROPERTIES].clone() {
        Some(mut contents) => contents.list(Cursor::blob)?,
        None => vec![],
    };
    let allowance = Cell::new(allowance_for(ops.range.len()));
    ops::read(&Tables { file, version, strings, op_names, attrs, types, properties, allowance }, ops)
}

/// How many bytes a section of ops may decode to: 16 MiB, and up to 1 GiB more in proportion to its length.
fn allowance_for(length: usize) -> usize {
    const MIB: usize = 1 << 20;
    16 * MIB + 256 * length.min(4 * MIB)
}

/// Reads the magic bytes, the container's version, which it gives, and the producer's name, which ends in a zero.
fn header(cursor: &mut Cursor) -> Result<u64> {
    const LONGEST_PRODUCER: usize = 64;
    cursor.take(MAGIC.len() as u64)?;
    let version = cursor.number()?;
    let length = cursor.rest().iter().position(|&byte| byte == 0).unwrap_or(cursor.range.len());
    let producer = cursor.take(length as u64 + 1)?;
    check_versions(version, &String::from_utf8_lossy(&producer.rest()[..length.min(LONGEST_PRODUCER)]))?;
    Ok(version)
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

struct OpName<'a> {
    dialect: &'a str,
    name: &'a str,
}

/// The names of the dialects, and those of the ops.
fn dialects<'a>(mut section: Cursor, strings: &[&'a str], version: u64) -> Result<(Vec<&'a str>, Vec<OpName<'a>>)> {
    let name_and_flag = |cursor: &mut Cursor, has_flag: bool| {
        let (index, flag) = if has_flag { cursor.flagged()? } else { (cursor.number()?, false) };
        cursor.entry(strings, index, "string").map(|&name| (name, flag))
    };
    let dialects = section.list(|cursor| {
        let (name, has_version) = name_and_flag(cursor, version >= since::DIALECT_VERSIONS)?;
        if has_version {
            cursor.section()?;
        }
        Ok(name)
    })?;
    if version >= since::OP_NAME_COUNT {
        section.number()?;
    }
    let mut op_names = Vec::new();
    while !section.range.is_empty() {
        let dialect = *section.pick(&dialects, "dialect")?;
        op_names.extend(section.list(|cursor| {
            let (name, _) = name_and_flag(cursor, version >= since::OP_NAME_FLAGS)?;
            Ok(OpName { dialect, name })
        })?);
    }
    Ok((dialects, op_names))
}

/// The table of attributes and that of types. Both list their entries in groups of one dialect.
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
    /// Takes the cost of something decoded off the allowance.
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
