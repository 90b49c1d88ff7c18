//! Recognises the calls with which PyTorch would rebuild a tensor:
//! <https://github.com/pytorch/pytorch/blob/main/torch/_utils.py>.

use std::collections::HashMap;

use tensorlathe_files::File;
use tensorlathe_ir::Result;

use crate::object::{Id, Object, Objects};
use crate::{ElementType, StoredTensor};

/// The bytes of a file's storages, by their keys.
#[derive(Default)]
pub struct Storages {
    pub by_key: HashMap<String, File>,
    pub is_big_endian: bool,
}

/// What a persistent id says of a storage.
pub struct StorageId<'a> {
    pub key: &'a str,
    pub element: ElementType,
    count: u64,
    /// Before PyTorch 0.4.1, a storage could be a view that starts within another.
    start: u64,
}

impl<'a> StorageId<'a> {
    /// Reads `("storage", class, key, device, count)`, which in the legacy form ends with a view or `None`.
    pub fn of(objects: &'a Objects, object: &Object) -> Option<Self> {
        let Object::Persistent(id) = *object else { return None };
        let [tag, class, key, _device, count, view @ ..] = objects.sequence(id)? else { return None };
        objects.text(*tag).filter(|tag| *tag == "storage")?;
        let (start, count) = match view.first().and_then(|&view| objects.sequence(view)) {
            Some(&[_key, start, count]) => (objects.size(start)?, count),
            _ => (0, *count),
        };
        let element = ElementType::of_storage_class(objects.global(*class)?)?;
        Some(Self { key: objects.text(*key)?, element, count: objects.size(count)?, start })
    }

    /// The whole storage, as a vector.
    pub fn vector(&self, storages: &Storages) -> Result<StoredTensor> {
        let Some(storage) = storages.by_key.get(self.key) else { bail!("the file lacks the storage \"{}\"", self.key) };
        let element = ElementType { is_big_endian: storages.is_big_endian, ..self.element };
        Ok(StoredTensor {
            storage: storage.clone(),
            element,
            offset: self.start,
            shape: vec![self.count],
            strides: vec![1],
        })
    }
}

/// The tensor that a call of `function` would give, if that is one of those that view a storage.
pub fn tensor(
    objects: &Objects,
    storages: &Storages,
    function: &str,
    arguments: &[Id],
) -> Result<Option<StoredTensor>> {
    let (dtype, flags) = match function.strip_prefix("torch._utils._rebuild_") {
        Some("tensor" | "qtensor") => (None, None),
        Some("tensor_v2") => (None, arguments.get(6)),
        Some("tensor_v3") => (arguments.get(6), arguments.get(7)),
        _ => return Ok(None),
    };
    let [storage, offset, shape, strides, ..] = *arguments else { bail!("{function} lacks some of its arguments") };
    // A tensor with flags stands for the conjugate or the negation of what its storage holds.
    let is_lazy = flags.is_some_and(|&flags| matches!(&objects[flags], Object::Dict(set) if !set.is_empty()));
    let Some(storage) = StorageId::of(objects, &objects[storage]).filter(|_| !is_lazy) else { return Ok(None) };
    let element = match dtype {
        Some(&dtype) => objects.global(dtype).and_then(|name| ElementType::named(name.strip_prefix("torch.")?)),
        None => Some(storage.element),
    };
    // The sizes of these types count values, of which a byte holds several.
    let is_packed = |element: &ElementType| matches!(element.dtype.name(), "quint4x2" | "quint2x4");
    let Some(element) = element.filter(|element| !is_packed(element)) else { return Ok(None) };
    let (Some(offset), Some(shape), Some(strides)) =
        (objects.size(offset), objects.sizes(shape), objects.sizes(strides))
    else {
        bail!("the tensor's offset, sizes or strides are not natural numbers")
    };
    let whole = storage.vector(storages)?;
    Ok(Some(StoredTensor {
        element: ElementType { is_big_endian: storages.is_big_endian, ..element },
        offset: whole.offset.saturating_add(offset),
        shape,
        strides,
        ..whole
    }))
}

/// Whether a call of `function` gives its first argument back, with at most another class.
pub fn is_wrapper(function: &str) -> bool {
    matches!(
        function,
        "torch._utils._rebuild_parameter"
            | "torch._utils._rebuild_parameter_with_state"
            | "torch._utils._rebuild_device_tensor_from_numpy"
            | "torch._utils._rebuild_device_tensor_from_cpu_tensor"
            | "torch.nn.parameter.Parameter"
            | "torch.Size"
    ) || function.starts_with("torch.jit._pickle.")
}

/// The scale and the zero point of a quantized tensor, and the axis along which they vary, each after its name.
pub fn quantization(objects: &Objects, function: &str, arguments: &[Id]) -> Vec<(&'static str, Id)> {
    let parameters = arguments.get(4).filter(|_| function == "torch._utils._rebuild_qtensor");
    let parameters = parameters.and_then(|&id| objects.sequence(id)).unwrap_or_default();
    // The first names the scheme.
    ["q_scale", "q_zero_point", "q_axis"].into_iter().zip(parameters.iter().skip(1).copied()).collect()
}

/// The dense tensors that a sparse one consists of, and its size, each after its name.
pub fn sparse_parts(objects: &Objects, arguments: &[Id]) -> Option<Vec<(&'static str, Id)>> {
    let [layout, parts] = *arguments else { return None };
    let layout = objects.call(layout).and_then(|(_, call)| objects.text(*call.arguments.first()?));
    let names: &[&str] = match layout.unwrap_or("torch.sparse_coo") {
        "torch.sparse_coo" => &["indices", "values", "size"],
        _ => &["compressed_indices", "plain_indices", "values", "size"],
    };
    Some(names.iter().copied().zip(objects.sequence(parts)?.iter().copied()).collect())
}
