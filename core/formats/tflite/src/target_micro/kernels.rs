//! What each of TFLite Micro's reference kernels takes of the arena, beside its operands and results.
//!
//! The figures were read from its sources of August 2026, and are those of its largest build: for a 64-bit processor, and
//! with compressed weights allowed.

use tensorlathe_ir::DType;

use super::program::{Operator, Options, Program, Tensor};

/// Every buffer in the arena starts at a multiple of this.
const ALIGNMENT: u64 = 16;

/// Ops, with the bytes of their parsed options and of the record that their kernel fills as it is prepared.
#[rustfmt::skip]
const RECORDS: &[(&str, u64, u64)] = &[
    ("CONV_2D DEPTHWISE_CONV_2D", 28, 80),
    ("TRANSPOSE_CONV", 20, 88),
    ("FULLY_CONNECTED", 32, 72),
    ("BATCH_MATMUL", 4, 80),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", 16, 688),
    ("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", 40, 32),
    ("ADD SUB", 8, 60),
    ("MUL", 4, 36),
    ("DIV", 4, 28),
    ("SQUARED_DIFFERENCE", 0, 108),
    ("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL", 4, 44),
    ("SOFTMAX", 4, 80),
    ("LOG_SOFTMAX CUMSUM", 8, 40),
    ("CONCATENATION", 8, 80),
    ("STRIDED_SLICE", 24, 84),
    ("PAD PADV2", 0, 56),
    ("RESHAPE SQUEEZE", 36, 0),
    ("RELU HARD_SWISH PRELU QUANTIZE DEQUANTIZE ABS RSQRT EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", 0, 32),
    ("LEAKY_RELU MIRROR_PAD", 4, 24),
    ("RELU6 LOGISTIC TANH SELECT_V2 ASSIGN_VARIABLE SPACE_TO_BATCH_ND", 0, 16),
    ("ELU", 0, 256),
    ("IF WHILE CALL_ONCE VAR_HANDLE L2_NORMALIZATION", 16, 16),
    // These copy their result's shape.
    ("GATHER GATHER_ND DEPTH_TO_SPACE SPACE_TO_DEPTH EMBEDDING_LOOKUP", 8, 48),
    ("custom.TFLite_Detection_PostProcess", 0, 112),
];
/// Other ops have no record, and at most this many bytes of options.
const OTHER_OPTION_BYTES: u64 = 8;
/// A softmax on `int16` has two tables of 513 entries.
const SOFTMAX_TABLE_BYTES: u64 = 2 * 513;
/// What describes a transposed copy of an operand.
const COPY_RECORD_BYTES: u64 = 64;
const INDEX_BYTES: u64 = 4;

pub fn aligned(bytes: u64) -> u64 {
    bytes.next_multiple_of(ALIGNMENT)
}

/// The bytes that an operator keeps for as long as the interpreter lives.
pub fn lasting_bytes(program: &Program, operator: &Operator) -> u64 {
    let row = RECORDS.iter().find(|(ops, ..)| ops.split(' ').any(|op| op == operator.op));
    let records = row.map_or(OTHER_OPTION_BYTES, |&(_, options, record)| options + aligned(record));
    records + table_bytes(program, operator).unwrap_or(0)
}

/// What an operator keeps whose size follows from its operands.
fn table_bytes(program: &Program, operator: &Operator) -> Option<u64> {
    let input = |position| program.input(operator, position);
    // Each channel has a multiplier and a shift.
    let rescaling = |channels: u64| 2 * aligned(4 * channels);
    Some(match operator.op.as_str() {
        "CONV_2D" | "TRANSPOSE_CONV" => rescaling(*input(1)?.shape.first()?),
        "DEPTHWISE_CONV_2D" => rescaling(*input(1)?.shape.last()?),
        "FULLY_CONNECTED" if input(1)?.scales.len() > 1 => rescaling(input(1)?.scales.len() as u64),
        "SOFTMAX" if input(0)?.dtype == DType::I16 => 2 * aligned(SOFTMAX_TABLE_BYTES),
        "BATCH_MATMUL" => {
            let copy = |is_copied: bool, operand: &Tensor| match is_copied {
                true => COPY_RECORD_BYTES + aligned(operand.bytes()),
                false => 0,
            };
            match operator.options {
                // The kernel wants its right side transposed.
                Options::Product { transposes_left, transposes_right } => {
                    copy(transposes_left, input(0)?) + copy(!transposes_right, input(1)?)
                }
                _ => copy(true, input(1)?),
            }
        }
        _ => 0,
    })
}

/// The bytes of each buffer that an operator needs only while it runs.
pub fn scratch_buffers(program: &Program, operator: &Operator) -> Vec<u64> {
    let requested = requested_scratch(program, operator).unwrap_or_default();
    requested.into_iter().map(aligned).collect()
}

fn requested_scratch(program: &Program, operator: &Operator) -> Option<Vec<u64>> {
    let input = |position| program.input(operator, position);
    let result = &program.tensors[*operator.outputs.first()?];
    let index_bytes = INDEX_BYTES * input(0)?.shape.len() as u64;
    Some(match operator.op.as_str() {
        // Weights of 4 bits are unpacked in each run.
        "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if input(1)?.dtype == DType::Other("int4") => {
            vec![input(1)?.count()]
        }
        "TRANSPOSE_CONV" if result.dtype == DType::I8 => vec![4 * result.count()],
        "TRANSPOSE_CONV" if result.dtype == DType::I16 => vec![8 * result.count()],
        "MEAN" | "SUM" if matches!(result.dtype, DType::I8 | DType::I16) => {
            vec![4 * result.count(), index_bytes, INDEX_BYTES * input(1)?.count()]
        }
        "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL" => {
            vec![index_bytes, INDEX_BYTES * input(1)?.count()]
        }
        "MIRROR_PAD" => vec![index_bytes; 2],
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => {
            const CELL_STATE: usize = 19;
            vec![input(CELL_STATE)?.bytes(); 4]
        }
        "custom.TFLite_Detection_PostProcess" => detection_scratch(operator, input(1)?)?,
        _ => vec![],
    })
}

fn detection_scratch(operator: &Operator, scores: &Tensor) -> Option<Vec<u64>> {
    let Options::Custom(bytes) = &operator.options else { return None };
    let options = flexbuffers::Reader::get_root(&bytes[..]).ok()?.as_map();
    let detections = u64::from(options.idx("max_detections").as_u16());
    let classes = u64::from(options.idx("num_classes").as_u16());
    let boxes = *scores.shape.get(1)?;
    let words_per_box = [
        4,
        *scores.shape.get(2)?,
        1,
        1,
        detections,
        detections,
        1,
        detections,
        classes.max(detections),
        detections.min(boxes),
    ];
    Some([boxes].into_iter().chain(words_per_box.map(|words| 4 * words * boxes)).collect())
}
