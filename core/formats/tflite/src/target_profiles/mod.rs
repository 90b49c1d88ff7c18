//! What each profile's runtime takes, and a file's graph held against that.
//!
//! `micro`, `ethos_u`, `xnnpack` and `gpu_delegate` are the tables. `table` says what a row is, `operator` is what a
//! row asks of a node, and `partitions` counts the parts that a delegate gets.

mod ethos_u;
mod gpu_delegate;
mod micro;
mod operator;
mod partitions;
mod table;
mod xnnpack;

use tensorlathe_format::lower::Lowered;
use tensorlathe_format::source::{Graph, Node, Size, Source, ValueId};
use tensorlathe_format::{Judgement, NodeVerdict, Profile};
use tensorlathe_ir::{DType, Dim};

use operator::{Operator, decoded_weights, shape_of};
use table::Table;

fn table_of(profile: Profile) -> &'static Table {
    match profile {
        Profile::Micro => &micro::TABLE,
        Profile::EthosU => &ethos_u::TABLE,
        Profile::Xnnpack => &xnnpack::TABLE,
        Profile::GpuDelegate => &gpu_delegate::TABLE,
    }
}

/// Whether a profile's runtime has `op` for `dtype`. For an Ethos-U this asks TFLite Micro, which runs what it leaves.
pub fn has_kernel(profile: Profile, op: &str, dtype: DType) -> bool {
    let table = if profile.is_microcontroller() { &micro::TABLE } else { table_of(profile) };
    table.row(op).is_some_and(|row| row.dtypes.contains(&dtype))
}

/// Whether a profile's runtime does with `node` at least as well as with `other`, which computes the same.
pub fn fares_as_well(graph: &Graph, node: &Node, other: &Node, profile: Profile) -> bool {
    let standing = |node| match verdict_on(&Operator { graph, node, is_decoded: &[] }, profile) {
        NodeVerdict::Refused(_) => 0,
        NodeVerdict::FallsBack(_) => 1,
        NodeVerdict::Taken => 2,
    };
    standing(node) >= standing(other)
}

/// Whether TFLite Micro stops the program at a node for some inputs. Its softmax of bytes does once the exponentials add
/// up to 512, as those of so many like scores do.
pub fn may_abort(graph: &Graph, node: &Node) -> bool {
    let Some(result) = node.outputs.first().map(|&result| &graph[result]) else { return false };
    node.op == "SOFTMAX" && result.stored.dtype == Some(DType::I8) && shape_of(Some(result)).last() >= Some(&512)
}

/// The most tensors that one `CONCATENATION` may join.
pub fn most_joined(profile: Profile) -> usize {
    match profile {
        Profile::Micro | Profile::EthosU => micro::MOST_JOINED,
        Profile::Xnnpack => xnnpack::MOST_JOINED,
        Profile::GpuDelegate => usize::MAX,
    }
}

#[inline(never)]
pub fn judge(source: &Source, lowered: &Lowered, profile: Profile) -> Judgement {
    let graph = &source.graph;
    let mut verdicts = verdicts_in(graph, profile);
    if profile.is_microcontroller() {
        refuse_sizes_from_data(graph, lowered, &mut verdicts);
    }
    let partitions = partitions::count(graph, &verdicts, profile);
    let notes = notes_on(graph, profile, partitions);
    Judgement { verdicts, partitions, basis: table_of(profile).basis, notes }
}

fn verdicts_in(graph: &Graph, profile: Profile) -> Vec<NodeVerdict> {
    let is_decoded = decoded_weights(graph);
    let verdict = |node| verdict_on(&Operator { graph, node, is_decoded: &is_decoded }, profile);
    let mut verdicts: Vec<NodeVerdict> = graph.nodes.iter().map(verdict).collect();
    if profile == Profile::Xnnpack {
        leave_decoders_with_their_users(graph, &is_decoded, &mut verdicts);
    }
    verdicts
}

fn verdict_on(operator: &Operator, profile: Profile) -> NodeVerdict {
    // The reader adds a node for each tensor that keeps state, which is no op of the file.
    if !operator.node.role.is_shown() {
        return NodeVerdict::Taken;
    }
    if profile.is_microcontroller()
        && let Some(cause) = refusal_inside(operator.node, profile)
    {
        return NodeVerdict::Refused(cause);
    }
    if profile == Profile::EthosU
        && let Some(lack) = ethos_u::fatal_lack(operator)
    {
        return NodeVerdict::Refused(format!("Vela stops at it, and needs {lack}"));
    }
    let Some(cause) = table_of(profile).objection(operator) else { return NodeVerdict::Taken };
    match profile {
        Profile::Micro => NodeVerdict::Refused(cause),
        Profile::EthosU => match micro::TABLE.objection(operator) {
            Some(second_cause) => NodeVerdict::Refused(format!("{cause}, and {second_cause}")),
            None => NodeVerdict::FallsBack(cause),
        },
        Profile::Xnnpack | Profile::GpuDelegate => NodeVerdict::FallsBack(cause),
    }
}

/// Why the first node that is refused inside a branch or a loop is so.
fn refusal_inside(node: &Node, profile: Profile) -> Option<String> {
    node.regions.iter().find_map(|region| {
        region.nodes.iter().zip(verdicts_in(region, profile)).find_map(|(inner, verdict)| match verdict {
            NodeVerdict::Refused(cause) => Some(format!("it holds {} \"{}\": {cause}", inner.shown_op(), inner.name)),
            NodeVerdict::Taken | NodeVerdict::FallsBack(_) => None,
        })
    })
}

/// XNNPACK decodes a weight into memory that only it can see.
fn leave_decoders_with_their_users(graph: &Graph, is_decoded: &[bool], verdicts: &mut [NodeVerdict]) {
    let producers = graph.producers();
    for (position, node) in graph.nodes.iter().enumerate().rev() {
        if verdicts[position] == NodeVerdict::Taken {
            continue;
        }
        let weights = node.inputs.iter().flatten().filter(|value| is_decoded[value.0]);
        for decoder in weights.filter_map(|value| producers[value.0]) {
            verdicts[decoder] = NodeVerdict::FallsBack("it decodes a weight for an op that falls back".into());
        }
    }
}

/// TFLite Micro gives each tensor the size that the file stores, whatever an op would make of it.
fn refuse_sizes_from_data(graph: &Graph, lowered: &Lowered, verdicts: &mut [NodeVerdict]) {
    let depends_on_data = |value: &ValueId| {
        let sizes = lowered.values[value.0].dims.iter().flatten();
        sizes.flat_map(Dim::symbols).any(|symbol| !symbol.is_input())
    };
    for (node, verdict) in graph.nodes.iter().zip(verdicts) {
        let is_first = node.outputs.iter().any(depends_on_data) && !node.inputs.iter().flatten().any(depends_on_data);
        if is_first && !matches!(verdict, NodeVerdict::Refused(_)) {
            *verdict = NodeVerdict::Refused("TFLite Micro needs a result whose size does not depend on data".into());
        }
    }
}

fn notes_on(graph: &Graph, profile: Profile, partitions: usize) -> Vec<String> {
    let mut input_sizes = graph.inputs.iter().flat_map(|port| graph[port.value].stored.shape.iter().flatten());
    let has_free_sizes = input_sizes.any(|size| !matches!(size, Size::Fixed(_)));
    let is_float = graph.values.iter().all(|value| value.constant.is_some() || value.quantization.is_none());
    let has_regions = graph.nodes.iter().any(|node| matches!(node.op.as_str(), "IF" | "WHILE"));
    let is_custom = |node: &Node| node.shown_op().starts_with("custom.");
    let notes = [
        (
            !profile.is_microcontroller() && graph.all_nodes().any(is_custom),
            "The file has custom or Flex ops. LiteRT runs it only if the app registers those.",
        ),
        (
            profile == Profile::Micro && graph.nodes.iter().any(|node| may_abort(graph, node)),
            "TFLite Micro aborts in an int8 softmax if 512 or more scores are nearly equal, and this one has so many.",
        ),
        (
            profile == Profile::EthosU && is_float,
            "The Ethos-U computes only on integers. Quantize the model to int8, and that result is judged.",
        ),
        (
            profile.is_microcontroller() && has_free_sizes,
            "The inputs have free sizes, and TFLite Micro runs only at those that the file stores.",
        ),
        (
            profile == Profile::GpuDelegate && has_free_sizes,
            "The inputs have free sizes. The GPU delegate refuses a model in which an op computes a tensor's size.",
        ),
        (
            profile == Profile::GpuDelegate && partitions > 1,
            "By default the GPU delegate runs only the largest partition, and leaves the others to the CPU.",
        ),
        (
            profile != Profile::Micro && has_regions,
            "A branch or a loop counts as one op, though some of the ops inside it may be taken.",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
}
