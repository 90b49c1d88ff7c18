//! Lists the weights in an HDF5 file. Their data is read only when it is needed.

use std::cmp::Reverse;
use std::sync::Arc;

use hdf5_pure::{Datatype, DatatypeByteOrder, File, Group};
use tensorlathe_files::damage;
use tensorlathe_format::source::tensor_shape;
use tensorlathe_ir::{Constant, DType, Encoding, Error, Result, Tensor, element_count, limits};

use crate::weights::Weights;

/// The order of a layer's own parts in an archive, which is that of its weights in every other file.
const PARTS: [&str; 7] =
    ["forward_layer", "backward_layer", "query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"];

/// What errors call the file.
const SUBJECT: &str = "the HDF5 file";

pub fn damaged(error: hdf5_pure::Error) -> Error {
    damage::damaged(SUBJECT, &error)
}

/// A dataset of an HDF5 file, which may be stored in chunks and compressed.
struct Dataset {
    file: Arc<File>,
    path: String,
}

impl PartialEq for Dataset {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.path == other.path
    }
}

impl Encoding for Dataset {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        element_count(dtype, shape)?;
        let dataset = self.file.dataset(&self.path).map_err(damaged)?;
        if dtype == DType::F32 {
            return Tensor::new(shape, dataset.read_f32().map_err(damaged)?);
        }
        Tensor::from_bytes(dtype, shape, dataset.read_raw().map_err(damaged)?)
    }
}

/// A dataset as `float32`. One of 16-bit floats has those as its stored form.
fn weight(file: &Arc<File>, path: String) -> Result<Constant> {
    let dataset = file.dataset(&path).map_err(damaged)?;
    let shape = tensor_shape(dataset.shape().map_err(damaged)?.into_iter().map(|size| size as i64))?;
    let dtype = match dataset.datatype().map_err(damaged)? {
        Datatype::FloatingPoint { size: 2, byte_order: DatatypeByteOrder::LittleEndian, .. } => DType::F16,
        // HDF5 has no name for this type.
        Datatype::Opaque { size: 2, .. } => DType::BF16,
        _ => DType::F32,
    };
    Constant::encoded(dtype, &shape, Dataset { file: file.clone(), path }, vec![])?.cast(DType::F32)
}

/// A list of names, which Keras cuts into numbered attributes if it is long.
fn names(group: &Group, attr: &str) -> Result<Vec<String>> {
    let attrs = group.attrs().map_err(damaged)?;
    let numbered = (0..).map_while(|number| attrs.get(&format!("{attr}{number}")));
    let parts = attrs.get(attr).into_iter().chain(numbered);
    Ok(parts.flat_map(|part| part.as_strings().unwrap_or_default()).cloned().collect())
}

/// The weights of an HDF5 model, which has a group for each layer.
pub fn weights_of_model(file: &Arc<File>) -> Result<Weights> {
    let mut entries = Vec::new();
    for layer in names(&file.group("model_weights").map_err(damaged)?, "layer_names")? {
        for name in names(&file.group(&format!("model_weights/{layer}")).map_err(damaged)?, "weight_names")? {
            entries.push((format!("{layer}/{name}"), weight(file, format!("model_weights/{layer}/{name}"))?));
        }
    }
    Ok(Weights { entries, ..Weights::default() })
}

/// The weights of an archive, whose groups follow the layers' attributes.
pub fn weights_of_archive(file: &Arc<File>) -> Result<Weights> {
    let mut entries = Vec::new();
    let mut pending = vec![(String::new(), file.root())];
    let mut visited = 0;
    while let Some((path, group)) = pending.pop() {
        visited += 1;
        ensure!(
            visited < limits::NODES && path.matches('/').count() < limits::NESTING,
            "its groups nest past the limit of {}",
            limits::NESTING
        );
        let mut datasets = group.datasets().map_err(damaged)?;
        // The names are numbers, so a shorter one comes first.
        datasets.sort_by_key(|name| (name.len(), name.clone()));
        for name in datasets {
            // Keras 2 on Windows joins the names with backslashes.
            entries.push((format!("{path}{name}").replace('\\', "/"), weight(file, format!("{path}{name}"))?));
        }
        let mut subgroups = group.groups().map_err(damaged)?;
        subgroups.retain(|name| {
            !name.contains("seed_generator") && !name.starts_with("optimizer") && !name.starts_with("metrics")
        });
        // The order is reversed, since the last group to be pushed is the first to be visited.
        subgroups.sort_by_key(|name| Reverse(PARTS.iter().position(|part| name.ends_with(part))));
        for name in subgroups {
            pending.push((format!("{path}{name}/"), group.group(&name).map_err(damaged)?));
        }
    }
    Ok(Weights { entries, by_position: true, ..Weights::default() })
}

/// The size of the file, as its superblock states it.
///
/// <https://support.hdfgroup.org/documentation/hdf5/latest/_f_m_t3.html#Superblock>
fn stated_size(bytes: &[u8]) -> Option<u64> {
    /// Where a version of the superblock has the width of its addresses, and the first of them.
    struct Offsets {
        width: usize,
        addresses: usize,
    }
    let offsets = match bytes.strip_prefix(b"\x89HDF\r\n\x1a\n")?.first()? {
        0 => Offsets { width: 13, addresses: 24 },
        1 => Offsets { width: 13, addresses: 28 },
        _ => Offsets { width: 9, addresses: 12 },
    };
    // The third address is that of the end of the file.
    let width = usize::from(*bytes.get(offsets.width)?);
    let end = bytes.get(offsets.addresses + 2 * width..)?.get(..width)?;
    Some(end.iter().rev().fold(0, |address, &byte| address << 8 | u64::from(byte)))
}

/// Weights are read lazily, so a file that lacks some would open all the same if its size were not checked.
pub fn open(bytes: &[u8]) -> Result<Arc<File>> {
    let size = bytes.len() as u64;
    if let Some(stated) = stated_size(bytes).filter(|&stated| stated > size) {
        return Err(damage::cut_short(SUBJECT, size, stated));
    }
    File::from_bytes(bytes.to_vec()).map(Arc::new).map_err(damaged)
}
