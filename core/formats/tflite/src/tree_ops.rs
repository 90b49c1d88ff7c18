//! TFLite's ops as edits see them: which can be inserted, what their results are, and how options are set.

use flexbuffers::{Builder, FlexBufferType, MapBuilder, Reader};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Result};
use tensorlathe_tree::{Attribute, Graph, Kind, Node, NodeId, Op};

use crate::schema::{self, Field, Options, SUBGRAPH_INDEX, operator};
use crate::tree_table::{Table, Value, Vector, WORD};

/// Some ops, their operands and their results, as [`Op::parse`] reads them.
const INSERTABLE: &str = "\
ABS CAST DEPTH_TO_SPACE LOGICAL_NOT NEG SHAPE SIGN SPACE_TO_DEPTH SQUEEZE ZEROS_LIKE;input:T;output
AVERAGE_POOL_2D ELU EXP GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOGISTIC LOG_SOFTMAX MAX_POOL_2D RELU RELU6 \
RELU_0_TO_1 RELU_N1_TO_1 RSQRT SOFTMAX SQRT TANH;input:T=csChgf;output
CEIL COS FLOOR L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION ROUND SIN SQUARE;input:T=hgf;output
DEQUANTIZE;input:T=csCh;output
ADD ATAN2 BATCH_MATMUL DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM \
MINIMUM MUL NOT_EQUAL POW SQUARED_DIFFERENCE SUB;A:T B:T;output
PRELU;input:T=csCf slope:T;output
ADD_N;first:T further:T*;output
CONCATENATION PACK;inputs:T*;output
ARG_MAX ARG_MIN CUMSUM EXPAND_DIMS MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD REVERSE_V2 SUM;input:T axis:=il;output
BROADCAST_TO RESHAPE;input:T shape;output
CONV_2D DEPTHWISE_CONV_2D;input:T filter:T bias:T;output
FULLY_CONNECTED;input:T weights:T bias:T?;output
GATHER GATHER_ND;input:T indices;output
MIRROR_PAD PAD;input:T paddings;output
PADV2;input:T paddings value:T;output
RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR;input:T size;output
SELECT_V2;condition:bool if_true:T if_false:T;output
SLICE;input:T begin size;output
SPLIT;axis input:T;outputs:*
STRIDED_SLICE;input:T begin end strides;output
TILE;input:T multiples;output
TOPK_V2;input:T k:=si;values indices
TRANSPOSE;input:T perm;output
UNPACK;input:T;outputs:*";

/// The ops whose result has the scale of their quantized operand. Any other would need a range that nothing tells.
const KEEP_SCALE: &str = "AVERAGE_POOL_2D BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MAX_POOL_2D MIRROR_PAD \
    PAD REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_DEPTH SQUEEZE \
    STRIDED_SLICE TILE TRANSPOSE UNPACK";
/// The options whose default, 0, is of no use.
const REQUIRED: [&str; 6] = ["filter_width", "filter_height", "block_size", "depth_multiplier", "alpha", CAST_TARGET];

pub const CAST_TARGET: &str = "out_data_type";
/// The reader does without these options, since a cast's tensors have the types.
const CAST_OPTIONS: Options = (37, "CAST", &[("", Field::Unused), (CAST_TARGET, Field::DType)]);

fn options_of(op: &str) -> Option<&'static Options> {
    if op == "CAST" { Some(&CAST_OPTIONS) } else { schema::options_of(op) }
}

fn is_among(ops: &str, op: &str) -> bool {
    ops.split_whitespace().any(|listed| listed == op)
}

pub fn insertable() -> Vec<Op> {
    let mut names: Vec<&str> =
        INSERTABLE.lines().filter_map(|line| line.split(';').next()).flat_map(str::split_whitespace).collect();
    names.sort_unstable();
    names.into_iter().filter_map(op_named).collect()
}

/// A builtin op. One that cannot be inserted has only its options.
pub fn op_named(name: &str) -> Option<Op> {
    schema::op_code(name)?;
    let line = INSERTABLE.lines().filter_map(|line| line.split_once(';')).find(|(ops, _)| is_among(ops, name));
    let mut op = Op::parse(&format!("{name};{}", line.map_or("", |(_, rest)| rest)));
    for &(name, field) in options_of(name).map_or(&[][..], |(.., fields)| fields) {
        let kind = match field {
            _ if name.ends_with(SUBGRAPH_INDEX) => Kind::Other,
            Field::Int(_) | Field::Byte => Kind::Int,
            Field::Float => Kind::Float,
            Field::Bool | Field::BoolOrTrue => Kind::Bool,
            Field::Ints => Kind::Ints,
            Field::Floats => Kind::Floats,
            Field::Text | Field::Enum(_) => Kind::Text,
            Field::DType => Kind::DType,
            Field::Unused => continue,
        };
        let choices =
            if let Field::Enum(names) = field { names.iter().map(|&name| name.into()).collect() } else { vec![] };
        op.attributes.push(Attribute { name: name.into(), kind, choices, is_required: REQUIRED.contains(&name) });
    }
    Some(op)
}

/// Gives a node's results the types and the scales that the file must state, and that inference cannot find.
pub fn type_results(graph: &mut Graph, id: NodeId) -> Result<()> {
    let node = graph[id].clone();
    let is_type_option = |name: &str| name == CAST_TARGET || name == "out_type" || name == "output_type";
    let chosen =
        node.changes.iter().find(|(name, _)| is_type_option(name)).and_then(|(_, attr)| attr.as_ref()?.as_dtype());
    if let (Some(dtype), Some(&result)) = (chosen, node.outputs.first()) {
        graph[result].is_retyped |= graph[result].stored.dtype != Some(dtype);
        graph[result].stored.dtype = Some(dtype);
    }
    if node.origin.is_some() {
        return Ok(());
    }
    let data_position = usize::from(node.op == "SPLIT" || node.op == "SELECT_V2");
    let Some(data) = node.inputs.get(data_position).copied().flatten().map(|data| graph[data].clone()) else {
        return Ok(());
    };
    let keeps_scale = is_among(KEEP_SCALE, &node.op);
    let is_quantized = node.used().any(|operand| graph[operand].quantization.is_some());
    ensure_option!(
        !is_quantized || keeps_scale || is_among("ARG_MAX ARG_MIN DEQUANTIZE SHAPE", &node.op),
        "the result of {} on a quantized tensor would need a scale of its own; insert a DEQUANTIZE first",
        node.op
    );
    let usual = match node.op.as_str() {
        "DEQUANTIZE" => Some(DType::F32),
        "ARG_MAX" | "ARG_MIN" | "SHAPE" => Some(DType::I32),
        _ => data.stored.dtype,
    };
    for &result in &node.outputs {
        let tensor = &mut graph[result];
        tensor.stored.dtype = tensor.stored.dtype.or(usual);
        tensor.quantization = data.quantization.clone().filter(|_| keeps_scale);
    }
    Ok(())
}

/// The value that an option of a new node has unless it is set, where that is not the schema's default.
fn usual_option(node: &Node, name: &str) -> Option<Attr> {
    match name {
        "stride_w" | "stride_h" => Some(Attr::Int(1)),
        "beta" if node.op == "SOFTMAX" => Some(Attr::Float(1.0)),
        "num" | "num_splits" => Some(node.outputs.len().into()),
        "values_count" => Some(node.inputs.len().into()),
        "out_type" | "output_type" => Some(Attr::DType(DType::I32)),
        _ => None,
    }
}

/// Puts the changes to a node's attributes into its operator.
pub fn set_options(record: &mut Table, node: &Node) -> Result<()> {
    let stored_kind = record.bits(operator::OPTIONS_KIND) as u8;
    let stored = schema::OPTIONS.iter().find(|(kind, ..)| *kind == stored_kind);
    let listed = stored.or(options_of(&node.op));
    if node.changes.is_empty() && (node.origin.is_some() || listed.is_none()) {
        return Ok(());
    }
    let Some(&(kind, _, fields)) = listed else { return set_custom_options(record, node) };
    let mut options = record.table(operator::OPTIONS).cloned().unwrap_or_default();
    let usual =
        fields.iter().filter(|_| node.origin.is_none()).map(|(name, _)| (name.to_string(), usual_option(node, name)));
    for (name, attr) in usual.chain(node.changes.iter().cloned()) {
        let Some(slot) = fields.iter().position(|(listed, _)| *listed == name) else {
            return Err(bad_option!("{} has no option \"{name}\"", node.op));
        };
        match attr {
            Some(attr) => set_option(&mut options, slot, fields[slot].1, &attr)
                .ok_or_else(|| bad_option!("{name} cannot be {attr}"))?,
            None => options.set(slot, None),
        }
    }
    record.set_scalar(operator::OPTIONS_KIND, kind.into(), 1);
    record.set(operator::OPTIONS, Some(Value::Table(options)));
    Ok(())
}

/// `None` if the field cannot hold the value.
fn set_option(options: &mut Table, slot: usize, field: Field, attr: &Attr) -> Option<()> {
    let int = |attr: &Attr| i32::try_from(attr.as_int()?).ok();
    match field {
        Field::Int(_) => options.set_scalar(slot, (int(attr)? as u32).into(), WORD),
        Field::Float => options.set_scalar(slot, attr.as_float()?.to_bits().into(), WORD),
        Field::Byte | Field::Bool | Field::BoolOrTrue => {
            options.set_scalar(slot, u8::try_from(attr.as_int()?).ok()?.into(), 1)
        }
        Field::Ints => options.set_vector(slot, &attr.as_list()?.iter().map(int).collect::<Option<Vec<_>>>()?),
        Field::Floats => {
            options.set_vector(slot, &attr.as_list()?.iter().map(Attr::as_float).collect::<Option<Vec<_>>>()?)
        }
        Field::Text => options.set_text(slot, attr.as_text()?),
        Field::DType => options.set_scalar(slot, schema::code_of(attr.as_dtype()?).into(), 1),
        Field::Enum(names) => {
            options.set_scalar(slot, names.iter().position(|&name| Some(name) == attr.as_text())? as u64, 1)
        }
        Field::Unused => return None,
    }
    Some(())
}

/// Most custom ops have a FlexBuffers map. It is built anew, and so may hold only what can be copied exactly.
fn set_custom_options(record: &mut Table, node: &Node) -> Result<()> {
    let refusal =
        || bad_option!("the options of {} are no map of numbers and texts, and so cannot be changed", node.op);
    let (Some(Value::Vector(Vector { data, .. })), true) =
        (record.get(operator::CUSTOM_OPTIONS), node.op.starts_with("custom."))
    else {
        return Err(refusal());
    };
    let bytes = data.read()?;
    let old = Reader::get_root(&bytes[..]).and_then(|root| root.get_map()).map_err(|_| refusal())?;
    let mut builder = Builder::default();
    let mut map = builder.start_map();
    let mut keys: Vec<&str> = node.changes.iter().map(|(name, _)| name.as_str()).collect();
    for (key, value) in old.iter_keys().zip(old.iter_values()).take(bytes.len()) {
        if !keys.contains(&key) {
            copy_entry(&mut map, key, &value).ok_or_else(refusal)?;
            keys.push(key);
        }
    }
    for (key, attr) in &node.changes {
        match attr {
            _ if key.contains('\0') => return Err(refusal()),
            Some(Attr::Bool(flag)) => map.push(key, *flag),
            Some(Attr::Int(number)) => map.push(key, *number),
            Some(Attr::Float(number)) => map.push(key, *number),
            Some(Attr::Text(text)) => map.push(key, text.as_str()),
            Some(_) => return Err(refusal()),
            None => {}
        }
    }
    map.end_map();
    record.set_bytes(operator::CUSTOM_OPTIONS, builder.take_buffer().into(), 1);
    Ok(())
}

fn copy_entry(map: &mut MapBuilder, key: &str, value: &Reader<&[u8]>) -> Option<()> {
    match value.flexbuffer_type() {
        FlexBufferType::Bool => map.push(key, value.get_bool().ok()?),
        FlexBufferType::Int => map.push(key, value.get_i64().ok()?),
        FlexBufferType::UInt => map.push(key, value.get_u64().ok()?),
        FlexBufferType::Float => map.push(key, value.get_f64().ok()?),
        FlexBufferType::String => map.push(key, value.get_str().ok()?),
        _ => return None,
    }
    Some(())
}
