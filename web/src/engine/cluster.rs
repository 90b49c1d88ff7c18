//! Cuts a model down to one of the clusters that its plan puts on a device.

use tensorlathe_core::{Error, Result};
use tensorlathe_gpu::has_kernel;
use tensorlathe_web::requests::KeepCluster;

use crate::call::{Args, Reply};
use crate::state::State;

#[inline(never)]
pub fn keep_cluster(state: &mut State, args: Args<KeepCluster>) -> Result<Reply<KeepCluster>> {
    let model = state.model()?;
    let KeepCluster { cluster, options } = args.parse()?;
    let plan = model.plan(&has_kernel);
    let cluster = plan.clusters.get(cluster).ok_or_else(|| Error::new("there is no such cluster"))?;
    state.model = Some(model.of_cluster(cluster, &options)?);
    Reply::with(&())
}
