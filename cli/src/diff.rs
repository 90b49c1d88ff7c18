//! The nodes and weights that differ between two models, and their totals, as text and as JSON.

use serde_json::{Value, json};
use tensorlathe_core::Model;
use tensorlathe_view::{Diff, Difference, MatchedPair, Status, TotalCosts, View};

use crate::text::{self, Row};

/// Two models, with their nodes matched.
pub struct Comparison<'a> {
    models: [&'a Model; 2],
    views: [View; 2],
    diff: Diff,
    totals: [TotalCosts; 2],
    /// How many nodes the viewer shows of each. Those that only hold a weight are not among them.
    node_counts: [usize; 2],
}

impl<'a> Comparison<'a> {
    pub fn new(models: [&'a Model; 2]) -> Self {
        let views = models.map(|model| View::new(model, None));
        let diff = Diff::new(&views[0], &views[1]);
        let node_counts = views.each_ref().map(View::node_count);
        Self { models, views, diff, totals: models.map(TotalCosts::of), node_counts }
    }

    pub fn json(&self) -> Value {
        let [same, changed, removed, added] = self.diff.counts;
        let fused = self.diff.fused_count();
        let totals = [0, 1].map(|side| {
            let mut totals = json!(self.totals[side]);
            totals["nodes"] = self.node_counts[side].into();
            totals
        });
        json!({
            "same_format": self.diff.is_same_format,
            "counts": { "same": same, "changed": changed, "removed": removed, "added": added, "fused": fused },
            "totals": totals,
            "nodes": self.diff.differences.iter().map(difference_json).collect::<Value>(),
            "pairs": self.diff.pairs.iter().map(|pair| self.pair_json(pair)).collect::<Value>(),
        })
    }

    fn pair_json(&self, MatchedPair { items, fused }: &MatchedPair) -> Value {
        let [[name, op], [other_name, other_op]] = [0, 1].map(|side| self.views[side].name_and_op(items[side]));
        let [fused, other_fused] = [0, 1].map(|side| {
            fused[side].iter().map(|&item| self.views[side].name_and_op(item)).map(|[name, _]| name).collect::<Value>()
        });
        json!({
            "op": op, "name": name, "fused": fused,
            "other_op": other_op, "other_name": other_name, "other_fused": other_fused,
        })
    }

    pub(crate) fn text(&self) -> String {
        let mut text: String = self.diff.differences.iter().map(difference_text).collect();
        text += &format!("{}\n{}", text::table("Totals", self.total_rows()), self.diff.summary());
        if !self.diff.is_same_format {
            text += "\nThe formats differ, so attributes are not compared. `tensorlathe verify` compares what they compute.";
        }
        text::printable(text.trim_start())
    }

    /// The totals of both models side by side, under their names.
    fn total_rows(&self) -> Vec<Row> {
        let columns = [0, 1].map(|side| {
            let model = self.models[side];
            let mut rows =
                vec![(String::new(), model.name().into()), ("nodes".into(), self.node_counts[side].to_string())];
            rows.extend(text::cost_rows(&self.totals[side]));
            rows
        });
        let width = columns[0].iter().map(|(_, value)| value.chars().count()).max().unwrap_or(0);
        let mut rows = Vec::<Row>::new();
        // Some rows are only there for a model that needs them.
        for (label, _) in columns.iter().flatten() {
            if rows.iter().all(|(listed, _)| listed != label) {
                let [first, second] = columns
                    .each_ref()
                    .map(|column| column.iter().find(|(listed, _)| listed == label).map_or("none", |(_, value)| value));
                rows.push((label.clone(), format!("{first:width$}  {second}")));
            }
        }
        rows
    }
}

fn difference_json(difference: &Difference) -> Value {
    let Difference { status, op, name, other_name, changes, .. } = difference;
    json!({ "status": status, "op": op, "name": name, "other_name": other_name, "changes": changes })
}

/// A line that names a node, and an indented one for each of its changes.
fn difference_text(difference: &Difference) -> String {
    let Difference { status, op, name, other_name, changes, .. } = difference;
    let sign = match status {
        Status::Removed => '-',
        Status::Added => '+',
        _ => '~',
    };
    let mut names: Vec<String> = name.iter().chain(other_name).map(|name| format!("{name:?}")).collect();
    names.dedup();
    let mut text = format!("{sign} {op} {}\n", names.join(" → "));
    for change in changes {
        text += &format!("    {change}\n");
    }
    text
}
