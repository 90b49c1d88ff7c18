//! A plan of placement as text, and its clusters as files.

use std::path::Path;

use tensorlathe_core::plan::Plan;
use tensorlathe_core::{Model, OpenOptions, Result};

use crate::convert::Converting;
use crate::job::Job;
use crate::outputs::Outputs;
use crate::text::{printable, table};

pub(crate) fn text(plan: &Plan) -> String {
    let clusters = (1..).zip(&plan.clusters).map(|(number, own)| {
        let takes = own.inputs.join(", ");
        let gives = own.outputs.join(", ");
        (format!("{number} {}", own.device), format!("{} nodes; takes {takes}; gives {gives}", own.nodes.len()))
    });
    let transfers = plan
        .transfers
        .iter()
        .map(|own| (own.tensor.name.clone(), format!("{} to the {}", own.tensor.type_text(), own.to)));
    let unmet = plan.unmet_pins.iter().map(|name| format!("{name} stays on the CPU: the GPU has no kernel for it\n"));
    let text = table("Clusters", clusters.collect()) + &table("Transfers", transfers.collect());
    printable((text + &unmet.collect::<String>()).trim())
}

impl Job<'_> {
    /// `options` are those that the model was opened with. With an `output`, each cluster is also written as a model.
    pub fn place(&self, model: &Model, options: &OpenOptions, output: Option<&Path>) -> Result<Plan> {
        let plan = model.plan(&tensorlathe_gpu::has_kernel);
        output.map_or(Ok(()), |output| self.export(model, options, &plan, output))?;
        Ok(plan)
    }

    /// Writes nothing unless every cluster converts.
    fn export(&self, model: &Model, options: &OpenOptions, plan: &Plan, output: &Path) -> Result<()> {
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
        outputs.finish()?.iter().for_each(|file| self.tell(&format!("wrote {}", file.path.display())));
        Ok(())
    }
}
