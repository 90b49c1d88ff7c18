//! What a conversion tells the user that it drops or inflates, whatever the target.

use std::collections::BTreeSet;

use tensorlathe_format::Conversion;
use tensorlathe_passes::Pipeline;

use crate::model::Model;

/// A result may be this many times its source's size before the user hears of it.
const MOST_SILENT_GROWTH: f64 = 1.1;
/// A format's fixed overhead can double a toy model, which is no news.
const LEAST_TOLD_GROWTH_BYTES: u64 = 1024;

/// How many of a file's demands on sizes a warning names.
const DEMANDS_SHOWN: usize = 3;

/// A warning of what the source demands of its inputs' sizes, since the result takes any.
fn unchecked_sizes(conversion: &Conversion) -> Option<String> {
    let demands = &conversion.lowered.size_demands;
    let shown: Vec<&str> = demands.iter().take(DEMANDS_SHOWN).map(|demand| demand.sentence.as_str()).collect();
    let more = if demands.len() > shown.len() { "; `inspect` lists more" } else { "" };
    let sentences = shown.join("; ");
    (!shown.is_empty())
        .then(|| format!("the result does not check the sizes that it was exported for: {sentences}{more}"))
}

impl Model {
    /// For the result of a conversion, what that conversion dropped, inflated or assumed. Other models have none.
    pub fn conversion_warnings(&self) -> &[String] {
        &self.conversion_warnings
    }

    /// Warns of the parts of the source file that the result will lack, and of what lowering assumed.
    pub(super) fn warn_of_dropped_parts(&self, conversion: &Conversion) {
        let pipeline = conversion.pipeline;
        let assumptions = conversion.lowered.warning_lines(&self.source);
        let losses = conversion.reader.losses(conversion);
        for warning in
            assumptions.into_iter().chain(losses).chain(self.lost_checks()).chain(unchecked_sizes(conversion))
        {
            pipeline.warn(warning);
        }
    }

    pub(super) fn warn_of_dropped_signatures(&self, pipeline: &Pipeline) {
        if let Some(bundle) = &self.bundle {
            let member = &bundle.open_member().path;
            pipeline
                .warn(format!("only the member \"{member}\" of {} is converted, to a file by itself", bundle.name()));
        }
        let kept: Vec<&str> = [self].into_iter().chain(&self.further_entries).map(Self::key).collect();
        let keys = self.source.signatures.iter().map(String::as_str);
        let dropped = keys.filter(|key| !kept.contains(key)).collect::<Vec<_>>().join(", ");
        match kept[..] {
            _ if dropped.is_empty() => {}
            [only] => pipeline.warn(format!(
                "only the signature \"{only}\" is converted, and not [{dropped}]; convert each on its own by choosing it"
            )),
            _ => pipeline.warn(format!("only the signatures [{}] are converted, and not [{dropped}]", kept.join(", "))),
        }
    }

    /// A warning of the ops that only check or print values, since no result holds them.
    fn lost_checks(&self) -> Option<String> {
        let dialect = self.dialect();
        let ops = self.source.graph.all_nodes().map(|node| node.op.as_str());
        let lost: BTreeSet<&str> = ops.filter(|op| dialect.is_lost_check(op)).collect();
        let names = Vec::from_iter(lost).join(" and ");
        (!names.is_empty()).then(|| format!("the {names} ops are left out, so the result checks and prints nothing"))
    }

    /// Warns if the result is notably larger than its source.
    pub(super) fn warn_of_growth(&self, result_bytes: u64, pipeline: &Pipeline) {
        let source_bytes = self.source.file_bytes;
        let growth = result_bytes as f64 / source_bytes as f64;
        if growth > MOST_SILENT_GROWTH && result_bytes >= source_bytes + LEAST_TOLD_GROWTH_BYTES {
            pipeline.warn(format!(
                "the result is {growth:.2} times the size of its source: {result_bytes} bytes against {source_bytes}"
            ));
        }
    }
}
