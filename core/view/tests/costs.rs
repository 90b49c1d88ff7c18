//! The tables of costs by node and by op.

use tensorlathe_core::{Files, Model, OpenOptions};
use tensorlathe_view::{CostRow, Costs, Measure, View};

/// Three matmuls, of which the second does the most work.
const MATMULS: &str = "
func.func @main(%x: tensor<2x4xf32>, %a: tensor<4x8xf32>, %b: tensor<8x16xf32>, %c: tensor<16x1xf32>) -> tensor<2x1xf32> {
  %0 = stablehlo.dot_general %x, %a, contracting_dims = [1] x [0] : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %1 = stablehlo.dot_general %0, %b, contracting_dims = [1] x [0] : (tensor<2x8xf32>, tensor<8x16xf32>) -> tensor<2x16xf32>
  %2 = stablehlo.dot_general %1, %c, contracting_dims = [1] x [0] : (tensor<2x16xf32>, tensor<16x1xf32>) -> tensor<2x1xf32>
  return %2 : tensor<2x1xf32>
}";

fn costs() -> Costs {
    let model = Model::open(&Files::from_bytes("model.mlir", MATMULS), &OpenOptions::default()).unwrap();
    View::new(&model, None).costs()
}

fn multiply_adds(row: &CostRow) -> usize {
    row.cost[Measure::MultiplyAdds as usize] as usize
}

#[test]
fn each_node_has_a_row_of_costs() {
    let rows = costs().by_node;
    assert_eq!(Vec::from_iter(rows.iter().map(multiply_adds)), [2 * 4 * 8, 2 * 8 * 16, 2 * 16]);
    assert!(rows.iter().all(|row| row.op == "stablehlo.dot_general"));
}

#[test]
fn an_ops_row_of_costs_leads_to_its_dearest_node() {
    let Costs { by_op, by_node, .. } = costs();
    assert_eq!(Vec::from_iter(by_op.iter().map(|row| row.item)), [by_node[1].item]);
}
