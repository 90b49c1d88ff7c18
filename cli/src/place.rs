//! Plans which nodes run on the GPU and which on the CPU. Gives the plan as text, and its clusters as files.

use std::path::Path;

use tensorlathe_core::plan::Plan;
use tensorlathe_core::{Model, OpenOptions, Result};

use crate::convert::Converting;
use crate::job::Job;
use crate::outputs::Outputs;
use crate::text::{printable, table};

pub(crate) fn plan_text(plan: &Plan) -> String {
    let mut clusters = Vec::new();
    for (number, cluster) in (1..).zip(&plan.clusters) {
        let inputs = cluster.inputs.join(", ");
        let outputs = cluster.outputs.join(", ");
        let description = format!("{} nodes; takes {inputs}; gives {outputs}", cluster.nodes.len());
        clusters.push((format!("{number} {}", cluster.device), description));
    }
    let mut transfers = Vec::new();
    for transfer in &plan.transfers {
        let description = format!("{} to the {}", transfer.tensor.type_text(), transfer.to);
        transfers.push((transfer.tensor.name.clone(), description));
    }

    let mut text = table("Clusters", clusters);
    text += &table("Transfers", transfers);
    for node in &plan.unmet_pins {
        text += &format!("{node} stays on the CPU: the GPU has no kernel for it\n");
    }
    printable(text.trim())
}

impl Job<'_> {
    /// `options` are those that the model was opened with. With an `output`, each cluster is also written as a model.
    pub fn place(&self, model: &Model, options: &OpenOptions, output: Option<&Path>) -> Result<Plan> {
        let plan = model.plan(&tensorlathe_gpu::has_kernel);
        if let Some(output) = output {
            self.write_clusters(model, options, &plan, output)?;
        }
        Ok(plan)
    }

    /// Writes nothing unless every cluster converts.
    fn write_clusters(&self, model: &Model, options: &OpenOptions, plan: &Plan, output: &Path) -> Result<()> {
        let target = Converting::default().options(output)?;
        let extension = output.extension().unwrap_or_default().to_string_lossy();
        let mut outputs = Outputs::new(&self.disk, [])?;
        for (number, cluster) in (1..).zip(&plan.clusters) {
            let converted = model.of_cluster(cluster, options).and_then(|part| part.convert(&target, &|_| {}));
            let converted = converted.map_err(|error| error.within(format!("cluster {number}")))?;
            for warning in converted.model.conversion_warnings() {
                self.warn(&format!("cluster {number}: {warning}"));
            }
            outputs.append(&output.with_extension(format!("{number}.{extension}")), &converted.bytes)?;
        }
        for file in outputs.finish()? {
            self.tell(&format!("wrote {}", file.path.display()));
        }
        Ok(())
    }
}
