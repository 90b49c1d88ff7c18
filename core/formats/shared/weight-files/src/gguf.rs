//! Reads the tensors and the metadata of GGUF files: <https://github.com/ggml-org/ggml/blob/master/docs/gguf.md>.

use tensorlathe_files::{Cursor, File, damage};
use tensorlathe_ggml_blocks::BlockType;
use tensorlathe_ir::{Error, Result, limits};
use tensorlathe_pickle::ElementType;

use crate::metadata::read_text;
use crate::{Entry, Metadata, count_of, part};

const DEFAULT_ALIGNMENT: u64 = 32;
const MOST_ENTRIES: u64 = 1_000_000;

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

/// What a file lists.
pub struct Header {
    pub metadata: Metadata,
    pub tensors: Vec<Entry>,
}

pub fn read(file: &File) -> Result<Header> {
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

    let metadata = Metadata::read(&mut cursor, key_count)?;
    let descriptions = (0..tensor_count).map(|_| description(&mut cursor)).collect::<Result<Vec<_>>>()?;
    let data_start = cursor.position.next_multiple_of(alignment(&metadata)?);
    let tensors = descriptions.into_iter().map(|description| tensor(description, file, data_start));
    Ok(Header { metadata, tensors: tensors.collect::<Result<_>>()? })
}

fn damaged(cause: &str) -> Error {
    damage::damaged("its header", &cause)
}

fn alignment(metadata: &Metadata) -> Result<u64> {
    let Some(value) = metadata.get("general.alignment") else { return Ok(DEFAULT_ALIGNMENT) };
    let alignment = value.as_int().and_then(|number| u32::try_from(number).ok());
    let alignment = alignment.filter(|alignment| alignment.is_power_of_two());
    alignment.map(u64::from).ok_or_else(|| damaged("its alignment is no power of two"))
}

fn description(cursor: &mut Cursor) -> Result<Description> {
    let name = read_text(cursor)?;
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
