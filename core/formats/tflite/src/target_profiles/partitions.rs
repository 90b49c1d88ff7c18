//! Counts the parts into which the ops that fall back cut those that a delegate takes.

use tensorlathe_format::source::{Graph, Node, ValueId};
use tensorlathe_format::{NodeVerdict, Profile};

/// LiteRT goes in rounds, for the delegate and the CPU in turn, starting with whichever has the first op. A round takes
/// all the ops of its side whose operands are there. Ops with effects keep their order.
///
/// Vela follows only the tensors. It orders ops in a way of its own, and may end with more parts than this.
pub fn count(graph: &Graph, verdicts: &[NodeVerdict], profile: Profile) -> usize {
    let ops = graph.nodes.iter().zip(verdicts).filter(|(node, _)| node.role.is_shown());
    let mut ops = ops.map(|(node, verdict)| (node, *verdict == NodeVerdict::Taken)).peekable();
    let delegate_starts = ops.peek().is_some_and(|&(_, is_taken)| is_taken);
    let is_delegates = |round: usize| round.is_multiple_of(2) == delegate_starts;

    let mut round_of_value = vec![0; graph.values.len()];
    let mut round_of_last_effect = 0;
    let mut last_round = 0;
    for (node, is_taken) in ops {
        let has_effect = profile != Profile::EthosU && has_effect(graph, node);
        let operand_rounds = node.inputs.iter().flatten().map(|input| round_of_value[input.0]);
        let earliest = operand_rounds.chain(has_effect.then_some(round_of_last_effect)).max().unwrap_or(0);
        let round = earliest + usize::from(is_delegates(earliest) != is_taken);
        for output in &node.outputs {
            round_of_value[output.0] = round;
        }
        if has_effect {
            round_of_last_effect = round;
        }
        last_round = last_round.max(round);
    }
    (0..=last_round).filter(|&round| is_delegates(round)).count()
}

fn has_effect(graph: &Graph, node: &Node) -> bool {
    let is_handle = |value: &ValueId| graph[*value].stored.is_handle();
    matches!(node.op.as_str(), "CALL_ONCE" | "IF" | "WHILE")
        || node.inputs.iter().flatten().chain(&node.outputs).any(is_handle)
}
