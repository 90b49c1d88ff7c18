//! Recognises the calls with which NumPy would rebuild an array or a scalar.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_files::File;

use crate::object::{Call, Id, Object, Objects};
use crate::{ElementType, StoredTensor};

/// The function's name within NumPy's core, which NumPy 2 has renamed.
pub fn core_function(function: &str) -> Option<&str> {
    function.strip_prefix("numpy.core.").or_else(|| function.strip_prefix("numpy._core."))
}

/// The array that a call would give, if its elements are numbers.
pub fn array(objects: &Objects, function: &str, call: &Call) -> Option<StoredTensor> {
    let (shape, dtype, is_fortran, data) = match (core_function(function)?, &call.arguments[..]) {
        ("multiarray.scalar", &[dtype, data]) => (vec![], dtype, false, data),
        ("multiarray._reconstruct", _) => {
            let [.., shape, dtype, is_fortran, data] = *objects.sequence(call.state?)? else { return None };
            (objects.sizes(shape)?, dtype, matches!(objects[is_fortran], Object::Bool(true) | Object::Int(1)), data)
        }
        ("numeric._frombuffer", &[data, dtype, shape, order]) => {
            (objects.sizes(shape)?, dtype, objects.text(order)? == "F", data)
        }
        _ => return None,
    };
    let element = element_type(objects, dtype)?;
    Some(StoredTensor::dense(bytes(objects, data)?, element, shape, is_fortran))
}

/// The items of an array of Python's objects, in which `numpy.save` wraps a dict or a list.
pub fn objects_of_array<'a>(objects: &'a Objects, function: &str, call: &Call) -> Option<&'a [Id]> {
    core_function(function).filter(|name| *name == "multiarray._reconstruct")?;
    objects.sequence(*objects.sequence(call.state?)?.last()?)
}

fn element_type(objects: &Objects, dtype: Id) -> Option<ElementType> {
    let ("numpy.dtype", call) = objects.call(dtype)? else { return None };
    let byte_order = objects.text(*objects.sequence(call.state?)?.get(1)?)?;
    let code = objects.text(*call.arguments.first()?)?;
    Some(ElementType { is_big_endian: byte_order == ">", ..ElementType::of_numpy(code)? })
}

/// Protocol 2 has no bytes, so Python 3 writes them as a call that encodes a text as Latin-1.
fn bytes(objects: &Objects, id: Id) -> Option<File> {
    let bytes: Vec<u8> = match (&objects[id], objects.call(id)) {
        (Object::Bytes(file), _) => return Some(File::clone(file)),
        (Object::Text(text), _) => text.clone().into(),
        (_, Some(("_codecs.encode", call))) => {
            let text = objects.text(*call.arguments.first()?)?;
            text.chars().map(|letter| u8::try_from(letter).ok()).collect::<Option<_>>()?
        }
        (_, Some(("__builtin__.bytes" | "builtins.bytes", call))) if call.arguments.is_empty() => vec![],
        _ => return None,
    };
    Some(File::new("", Arc::new(Bytes::from(bytes))))
}
