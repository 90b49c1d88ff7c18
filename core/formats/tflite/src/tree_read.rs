//! Reads a TFLite file's tables, and makes the graph that is edited, which is the subgraph of one signature.

use tensorlathe_files::File;
use tensorlathe_format::flatbuffer::Buffer;
use tensorlathe_format::source::{Source, Value};
use tensorlathe_ir::Result;
use tensorlathe_tree::{Data, Graph, Node, Origin, Port, PortKind, Tensor, TensorId};

use crate::read_operator::op_name;
use crate::schema::{
    BLOCKWISE_DETAILS, MULTI_AXIS_DETAILS, alias, blockwise, model, operator, quantization, signature, subgraph, tensor,
};
use crate::trailing_zip::TrailingZip;
use crate::tree_table::{Table, read_model};

/// The slot in which a tensor names a buffer in another file.
const EXTERNAL_BUFFER: usize = 10;
/// The slots in which the details of a quantization name further tensors.
pub const PART_SLOTS: [usize; 2] = [blockwise::SCALES, blockwise::ZERO_POINTS];

pub struct LiteFile {
    pub main: File,
    pub model: Table,
    pub zip: Option<TrailingZip>,
    /// The positions of the signature that is edited, if there is any, and of its subgraph.
    pub signature: Option<usize>,
    pub entry: usize,
    /// The graph as it was read. An item's id there is the position of its origin.
    pub graph: Graph,
}

/// Whether a tensor's quantization has details that name further tensors.
pub fn has_parts(record: &Table) -> bool {
    let kind = record.table(tensor::QUANTIZATION).map_or(0, |table| table.bits(quantization::DETAILS_KIND) as u8);
    kind == BLOCKWISE_DETAILS || kind == MULTI_AXIS_DETAILS
}

impl LiteFile {
    pub fn read(main: &File, source: &Source, file: usize) -> Result<Self> {
        let buffer = Buffer::paged(main);
        let zip = TrailingZip::find(main)?;
        let zip_start = zip.as_ref().and_then(|zip| usize::try_from(zip.start).ok()).unwrap_or(usize::MAX);
        let model = read_model(&buffer, main, file == 0, zip_start..usize::MAX)?;
        let ops = buffer.root()?.tables(model::CODES)?.into_iter().map(op_name).collect::<Result<Vec<_>>>()?;
        let signatures = model.tables(model::SIGNATURES);
        let signature =
            signatures.iter().position(|table| Some(&table.text(signature::KEY)) == source.signatures.first());
        let aliases = signature.map(|position| &signatures[position]);
        let entry = aliases.map_or(0, |table| table.bits(signature::SUBGRAPH) as usize);
        let Some(record) = model.tables(model::SUBGRAPHS).get(entry) else { bail!("it has no subgraph {entry}") };
        let tensors = record.tables(subgraph::TENSORS);
        if file > 0
            && (model.tables(model::SUBGRAPHS).len() > 1 || tensors.iter().any(|one| one.bits(EXTERNAL_BUFFER) != 0))
        {
            unsupported!(
                "a model with several subgraphs or external buffers can only be the first of two that are joined"
            );
        }

        let id_of = |index: i32| usize::try_from(index).ok().filter(|&index| index < tensors.len()).map(TensorId);
        let ids_of = |table: &Table, slot: usize| -> Result<Vec<TensorId>> {
            let checked = |index: i32| id_of(index).ok_or_else(|| invalid!("there is no tensor {index}"));
            table.vector::<i32>(slot).into_iter().map(checked).collect()
        };
        let mut graph = Graph { has_aliases: aliases.is_some(), ..Graph::default() };
        for (position, (table, value)) in tensors.iter().zip(&source.graph.values).enumerate() {
            let details = table.table(tensor::QUANTIZATION).and_then(|outer| outer.table(quantization::DETAILS));
            let indices =
                details.filter(|_| has_parts(table)).map(|details| PART_SLOTS.map(|slot| details.bits(slot) as i32));
            let parts = indices.into_iter().flatten().filter_map(id_of).collect();
            graph.add_tensor(Tensor { origin: Some(Origin { file, position }), parts, ..tensor_of(table, value) });
        }
        let read_nodes = source.graph.nodes.iter().enumerate().filter(|(_, node)| node.role.is_shown());
        for (position, (table, (read_position, read))) in
            record.tables(subgraph::OPERATORS).iter().zip(read_nodes).enumerate()
        {
            let mut node = Node {
                op: ops.get(table.bits(operator::CODE) as usize).cloned().unwrap_or_default(),
                origin: Some(Origin { file, position }),
                inputs: table.vector::<i32>(operator::INPUTS).into_iter().map(id_of).collect(),
                outputs: ids_of(table, operator::OUTPUTS)?,
                captures: ids_of(table, operator::INTERMEDIATES)?,
                has_effects: source.graph.effects.contains(&read_position),
                ..Node::default()
            };
            let is_state = |id: TensorId| graph[id].stored.is_handle() || tensors[id.0].bits(tensor::IS_VARIABLE) != 0;
            node.touches_state = node.has_effects || !read.regions.is_empty() || node.used().any(is_state);
            graph.add_node(position, node);
        }
        let aliases_in = |slot: usize| aliases.map_or(&[][..], |table| table.tables(slot));
        graph.inputs = ports(ids_of(record, subgraph::INPUTS)?, aliases_in(signature::INPUTS));
        graph.outputs = ports(ids_of(record, subgraph::OUTPUTS)?, aliases_in(signature::OUTPUTS));
        Ok(Self { main: main.clone(), model, zip, signature, entry, graph })
    }
}

/// `value` is what the reader made of the tensor's `record`.
fn tensor_of(record: &Table, value: &Value) -> Tensor {
    let packings = [
        (record.bits(tensor::IS_VARIABLE) != 0, "a variable"),
        (record.get(tensor::SPARSITY).is_some(), "sparse"),
        (has_parts(record), "quantized in blocks"),
        (record.bits(EXTERNAL_BUFFER) != 0, "in another file"),
    ];
    Tensor {
        name: value.name.clone(),
        is_nameless: record.text(tensor::NAME).is_empty(),
        stored: value.stored.clone(),
        is_annotated: true,
        data: if value.constant.is_some() { Data::InFile } else { Data::None },
        packing: packings.into_iter().find_map(|(holds, packing)| holds.then_some(packing)),
        quantization: value.quantization.as_deref().cloned(),
        ..Tensor::default()
    }
}

/// A port's origin is the position of its alias. Each alias is used once.
fn ports(tensors: Vec<TensorId>, aliases: &[Table]) -> Vec<Port> {
    let mut ports: Vec<Port> = Vec::new();
    for tensor in tensors {
        let is_its = |&at: &usize| {
            aliases[at].bits(alias::TENSOR) == tensor.0 as u64 && ports.iter().all(|port| port.origin != Some(at))
        };
        let origin = (0..aliases.len()).find(is_its);
        ports.push(Port {
            tensor,
            alias: origin.map(|at| aliases[at].text(alias::NAME)),
            origin,
            kind: PortKind::InFile,
        });
    }
    ports
}
