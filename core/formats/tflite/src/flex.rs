//! Flex ops: TensorFlow's own ops inside a TFLite file. They are read as those ops, and share their rules.

use bytes::Bytes;
use tensorlathe_format::source::Attrs;
use tensorlathe_ir::Result;
use tensorlathe_tensorflow_ops::attrs::read_node;

/// How the name of such an op begins.
pub const PREFIX: &str = "custom.Flex";

/// Reads TensorFlow's op and its attributes from a Flex op's custom options.
pub fn read(options: &[u8]) -> Result<(String, Attrs)> {
    let node = node_def(options).ok_or_else(|| invalid!("the options of its Flex op are damaged"))?;
    read_node(Bytes::copy_from_slice(node))
}

/// The options are a FlexBuffers vector of two strings: the op's name and its serialized `NodeDef`. That is no UTF-8,
/// so the `flexbuffers` crate will not hand it over. <https://flatbuffers.dev/internals/#flexbuffers>
fn node_def(options: &[u8]) -> Option<&[u8]> {
    let read_number = |position: usize, width: usize| {
        let mut bytes = [0; 8];
        bytes.get_mut(..width)?.copy_from_slice(options.get(position..position.checked_add(width)?)?);
        usize::try_from(u64::from_le_bytes(bytes)).ok()
    };
    // Offsets point backwards, and the low bits of a type tell the width of the numbers that it points to.
    let follow = |position: usize, width: usize| position.checked_sub(read_number(position, width)?);
    let width_of = |packed_type: u8| 1usize << (packed_type & 3);

    // A FlexBuffer ends with its root's offset, type and width.
    let [rest @ .., root_type, root_width] = options else { return None };
    let root_width = usize::from(*root_width);
    let vector_start = follow(rest.len().checked_sub(root_width)?, root_width)?;
    let width = width_of(*root_type);
    let string_start = follow(vector_start + width, width)?;
    // The two offsets are followed by the two types.
    let length_width = width_of(*options.get(vector_start + 2 * width + 1)?);
    let length = read_number(string_start.checked_sub(length_width)?, length_width)?;
    options.get(string_start..)?.get(..length)
}
