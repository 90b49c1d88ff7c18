//! Reads the tensors and the metadata of GGUF files: <https://github.com/ggml-org/ggml/blob/master/docs/gguf.md>.

use tensorlathe_files::{Cursor, File, damage};
use tensorlathe_ggml_blocks::BlockType;
use tensorlathe_ir::{Error, Result, limits};
use tensorlathe_pickle::ElementType;

use crate::entry::{count_of, part};
use crate::{Checkpoint, Entry, Kind};

const DEFAULT_ALIGNMENT: u64 = 32;
const MOST_ENTRIES: u64 = 1_000_000;
const SHOWN_ITEMS: u64 = 16;
const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// The types whose elements stand alone, by their numbers.
#[rustfmt::skip]
const PLAIN_TYPES: &[(u64, &str)] = &[
    (0, "float32"), (1, "float16"), (28, "float64"), (30, "bfloat16"),
    (24, "int8"), (25, "int16"), (26, "int32"), (27, "int64"),
];

/// What the header says of a tensor.
struct Description {
    name: String,
    /// In row-major order, which is the reverse of the file's.
    shape: Vec<u64>,
    type_number: u64,
    offset: u64,
}

pub fn read(file: &File) -> Result<Checkpoint> {
    let mut cursor = Cursor::new(file);
    let _magic = cursor.unsigned(4)?;
    match cursor.unsigned(4)? as u32 {
        2 | 3 => {}
        version if version.swap_bytes() <= 3 => unsupported!("this GGUF file is big-endian, which is not supported"),
        version => unsupported!("version {version} of GGUF is not supported, only 2 and 3"),
    }
    let tensor_count = cursor.unsigned(8)?;
    let key_count = cursor.unsigned(8)?;
    let are_few = tensor_count.max(key_count) <= MOST_ENTRIES;
    ensure_limit!(are_few, "it claims {tensor_count} tensors and {key_count} keys, past the limit of {MOST_ENTRIES}");

    let mut checkpoint = Checkpoint::new(Kind::Gguf);
    for _ in 0..key_count {
        let key = string(&mut cursor)?;
        let kind = cursor.unsigned(4)?;
        checkpoint.metadata.push((key, value(&mut cursor, kind, 0)?));
    }
    let descriptions = (0..tensor_count).map(|_| description(&mut cursor)).collect::<Result<Vec<_>>>()?;
    let data_start = cursor.position.next_multiple_of(alignment(&checkpoint.metadata)?);
    for description in descriptions {
        checkpoint.tensors.push(tensor(description, file, data_start)?);
    }
    Ok(checkpoint)
}

fn damaged(cause: &str) -> Error {
    damage::damaged("its header", &cause)
}

fn alignment(metadata: &[(String, String)]) -> Result<u64> {
    let Some((_, text)) = metadata.iter().find(|(key, _)| key == "general.alignment") else {
        return Ok(DEFAULT_ALIGNMENT);
    };
    let alignment = text.parse::<u32>().ok().filter(|alignment| alignment.is_power_of_two());
    alignment.map(u64::from).ok_or_else(|| damaged("its alignment is no power of two"))
}

fn string(cursor: &mut Cursor) -> Result<String> {
    Ok(String::from_utf8_lossy(&cursor.counted(8)?).into_owned())
}

/// The bytes of a number or a flag of this kind.
fn width_of(kind: u64) -> Result<usize> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(damaged(&format!("{kind} is no type of a value"))),
    }
}

/// A value of the metadata, as it is shown.
fn value(cursor: &mut Cursor, kind: u64, depth: usize) -> Result<String> {
    let width = match kind {
        STRING => return string(cursor),
        ARRAY => return array(cursor, depth),
        _ => width_of(kind)?,
    };
    let bits = cursor.unsigned(width)?;
    let spare_bits = 64 - 8 * width;
    Ok(match kind {
        1 | 3 | 5 | 11 => ((bits << spare_bits) as i64 >> spare_bits).to_string(),
        6 => format!("{:?}", f32::from_bits(bits as u32)),
        12 => format!("{:?}", f64::from_bits(bits)),
        7 => (bits != 0).to_string(),
        _ => bits.to_string(),
    })
}

/// The first items of an array, which may be a whole vocabulary.
fn array(cursor: &mut Cursor, depth: usize) -> Result<String> {
    ensure_limit!(depth < limits::NESTING, "its arrays nest past the limit of {}", limits::NESTING);
    let kind = cursor.unsigned(4)?;
    let count = cursor.unsigned(8)?;
    let mut items = vec![];
    for _ in 0..count.min(SHOWN_ITEMS) {
        let item = value(cursor, kind, depth + 1)?;
        items.push(if kind == STRING { serde_json::Value::from(item).to_string() } else { item });
    }
    let rest = count.saturating_sub(SHOWN_ITEMS);
    if matches!(kind, STRING | ARRAY) {
        (0..rest).try_for_each(|_| value(cursor, kind, depth + 1).map(drop))?;
    } else {
        cursor.skip(rest.saturating_mul(width_of(kind)? as u64))?;
    }
    if rest > 0 {
        items.push(format!("… ({count} in all)"));
    }
    Ok(format!("[{}]", items.join(", ")))
}

fn description(cursor: &mut Cursor) -> Result<Description> {
    let name = string(cursor)?;
    let rank = cursor.unsigned(4)?;
    ensure_limit!(rank <= limits::RANK as u64, "tensor \"{name}\" is past the limit of {} axes", limits::RANK);
    let mut shape = (0..rank).map(|_| cursor.unsigned(8)).collect::<Result<Vec<_>>>()?;
    shape.reverse();
    Ok(Description { name, shape, type_number: cursor.unsigned(4)?, offset: cursor.unsigned(8)? })
}

fn tensor(
    Description { name, shape, type_number, offset }: Description,
    file: &File,
    data_start: u64,
) -> Result<Entry> {
    let start = data_start.saturating_add(offset);
    let plain = PLAIN_TYPES.iter().find(|(number, _)| *number == type_number);
    if let Some(element) = plain.and_then(|(_, dtype)| ElementType::named(dtype)) {
        return Entry::dense(name, element, shape, file, start);
    }
    let Some(block_type) = BlockType::numbered(type_number) else {
        unsupported!("tensor \"{name}\" has the type number {type_number}, which is not known");
    };
    let block_elements = block_type.elements as u64;
    if !shape.last().is_some_and(|row| row.is_multiple_of(block_elements)) {
        return Err(damaged(&format!("the rows of \"{name}\" are not whole blocks of {}", block_type.name)));
    }
    let bytes = count_of(&name, &shape)? / block_elements * block_type.bytes as u64;
    Ok(Entry::of_blocks(name, block_type.name, Some(block_type), shape, part(file, start, bytes)?))
}
