//! What a file says of an operator that no rule reads: its place, its version, and the options that `schema` leaves out.

use tensorlathe_format::flatbuffer::Table;
use tensorlathe_format::source::{Attr, Attrs, Node};
use tensorlathe_ir::Result;

use crate::custom;
use crate::schema::{self, code, operator};

/// An option table's code in its union, the slot of the first field that is listed, and the fields from there on.
///
/// After a field's name comes how it is stored: `b` for a `bool`, `i` and `l` for integers of 32 and 64 bits, `I` and
/// `L` for vectors of those, `B` for bytes, `s` for a string, `t` for an element type, or else the names of an
/// enumeration.
type Fields = (u8, u8, &'static str);

/// A field of bytes is shown up to this length.
const MOST_BYTES: usize = 1000;
const ASYMMETRIC: &str = "asymmetric_quantize_inputs:b";

const OPTIONS: &[Fields] = &[
    (1, 6, "quantized_bias_type:t"),
    (3, 0, "num_channels:i num_columns_per_channel:I embedding_dim_per_channel:I"),
    (4, 0, "type:UNKNOWN,SPARSE,DENSE"),
    (6, 2, ASYMMETRIC),
    (7, 1, ASYMMETRIC),
    (8, 1, "weights_format:DEFAULT,SHUFFLED4x16INT8"),
    (8, 4, "quantized_bias_type:t quant_spec:B"),
    (14, 3, "kernel_type:FULL,BASIC asymmetric_quantize_inputs:b"),
    (15, 0, "new_height:i new_width:i"),
    (16, 0, "subgraph:i"),
    (18, 0, "ngram_size:i max_skip_size:i include_all_ngrams:b"),
    (31, 2, ASYMMETRIC),
    (37, 0, "in_data_type:t out_data_type:t"),
    (49, 4, "quantized_bias_type:t"),
    (50, 0, "validate_indices:b"),
    (69, 5, ASYMMETRIC),
    (70, 3, ASYMMETRIC),
    (71, 4, ASYMMETRIC),
    (101, 2, ASYMMETRIC),
    (107, 0, "table_id:i key_dtype:t value_dtype:t"),
    (114, 0, "seed:l seed2:l"),
];

/// Those of the schema's second union, which are for StableHLO's ops.
const LATER_OPTIONS: &[Fields] = &[
    (1, 0, "dimension:l"),
    (2, 0, "broadcast_dimensions:L"),
    (3, 0, "start_indices:L limit_indices:L strides:L"),
    (4, 0, "window_strides:L padding:L lhs_dilation:L rhs_dilation:L"),
    (4, 14, "feature_group_count:l batch_group_count:l"),
    (5, 0, "call_target_name:s has_side_effect:b backend_config:s api_version:i"),
    (6, 0, "dimensions:L body_subgraph_index:i"),
    (7, 0, "indices_are_sorted:b update_window_dims:L inserted_window_dims:L scatter_dims_to_operand_dims:L"),
    (7, 4, "index_vector_dim:l unique_indices:b update_computation_subgraph_index:i"),
    (8, 0, "comparison_direction:EQ,NE,GE,GT,LE,LT compare_type:NOTYPE,FLOAT,FLOAT_TOTAL_ORDER,SIGNED,UNSIGNED"),
    (9, 0, "slice_sizes:L"),
    (10, 0, "edge_padding_low:L edge_padding_high:L interior_padding:L"),
    (11, 0, "iota_dimension:l"),
    (12, 0, "lhs_batching_dimensions:L rhs_batching_dimensions:L"),
    (12, 2, "lhs_contracting_dimensions:L rhs_contracting_dimensions:L"),
    (13, 0, "window_dimensions:L window_strides:L base_dilations:L window_dilations:L padding:L body_subgraph_index:i"),
    (14, 0, "dimension:l is_stable:b comparator_subgraph_index:i"),
    (15, 0, "cond_subgraph_index:i body_subgraph_index:i"),
    (16, 0, "offset_dims:L collapsed_slice_dims:L start_index_map:L index_vector_dim:l slice_sizes:L"),
    (16, 5, "indices_are_sorted:b"),
    (17, 0, "permutation:L"),
    (19, 0, "algorithm:DEFAULT,PHILOX,THREEFRY"),
    (21, 0, "name:s decomposition_subgraph_index:i"),
    (23, 0, "branch_subgraph_indices:I"),
];

/// The remarks on the operator at `position`, which has been read as `node`. `codes` are the model's op codes.
pub fn read_remarks(table: Table, node: &Node, codes: &[Table], position: usize) -> Result<Attrs> {
    let mut remarks = Attrs::new();
    add_options(&mut remarks, table, OPTIONS, operator::OPTIONS_KIND, operator::OPTIONS)?;
    add_options(&mut remarks, table, LATER_OPTIONS, operator::LATER_KIND, operator::LATER)?;
    if node.op.starts_with("custom.") {
        remarks.extend(custom::remarks(node, &table.vector(operator::CUSTOM_OPTIONS)?));
    }
    if let Some(op_code) = codes.get(table.scalar(operator::CODE, 0u32)? as usize) {
        remarks.push(("version".into(), Attr::Int(op_code.scalar(code::VERSION, 1i32)?.into())));
    }
    remarks.push(("location".into(), position.into()));
    Ok(remarks)
}

fn add_options(remarks: &mut Attrs, table: Table, union: &[Fields], kind_slot: usize, slot: usize) -> Result<()> {
    let kind = table.scalar(kind_slot, 0u8)?;
    for &(_, first_slot, fields) in union.iter().filter(|(listed_kind, ..)| *listed_kind == kind) {
        let Some(options) = table.table(slot)? else { break };
        for (offset, (name, storage)) in fields.split(' ').filter_map(|field| field.split_once(':')).enumerate() {
            remarks.push((name.into(), read_field(options, usize::from(first_slot) + offset, storage)?));
        }
    }
    Ok(())
}

fn read_field(options: Table, slot: usize, storage: &str) -> Result<Attr> {
    let byte = || options.scalar(slot, 0u8);
    Ok(match storage {
        "b" => Attr::Bool(byte()? != 0),
        "i" => Attr::Int(options.scalar(slot, 0i32)?.into()),
        "l" => Attr::Int(options.scalar(slot, 0i64)?),
        "I" => options.vector::<i32>(slot)?.into_iter().map(i64::from).collect::<Vec<_>>().into(),
        "B" => options.vector::<u8>(slot)?.into_iter().take(MOST_BYTES).map(i64::from).collect::<Vec<_>>().into(),
        "L" => options.vector::<i64>(slot)?.into(),
        "s" => Attr::Text(options.text(slot)?),
        "t" => Attr::DType(schema::dtype_of(byte()?)),
        names => names.split(',').nth(byte()?.into()).unwrap_or("UNKNOWN").into(),
    })
}
