//! Changes single messages of an ONNX file: a type, a tensor, an attribute, and the metadata.

use tensorlathe_format::source::{Attr, Size, Stored};
use tensorlathe_ir::{Result, Tensor};
use tensorlathe_tree::protobuf::{Message, Value};

use crate::codes::{UNDEFINED_DTYPE, attr_type, code_of};
use crate::tree_fields::{
    DATA_FIELDS, attribute, dim, entry, graph, info, model, node, shape, tensor, tensor_type, ty,
};

/// Makes a `ValueInfoProto` state a type. What else it says of the tensor and of its axes stays.
pub fn set_type(record: &mut Message, stored: &Stored) -> Result<()> {
    let code = stored.dtype.map_or(UNDEFINED_DTYPE, code_of);
    let mut whole_type = record.message(info::TYPE)?;
    if stored.is_handle() || (code == UNDEFINED_DTYPE && !whole_type.has(ty::TENSOR)) {
        return Ok(());
    }
    let mut of_tensor = whole_type.message(ty::TENSOR)?;
    if code != UNDEFINED_DTYPE {
        of_tensor.set(tensor_type::DTYPE, i64::from(code).into());
    }
    match &stored.shape {
        Some(sizes) => {
            let mut shape = of_tensor.message(tensor_type::SHAPE)?;
            let mut dims = shape.messages(shape::DIM)?;
            if dims.len() != sizes.len() {
                dims = vec![Message::default(); sizes.len()];
            }
            dims.iter_mut().zip(sizes).for_each(|(axis, size)| set_size(axis, size));
            shape.set_messages(shape::DIM, dims);
            of_tensor.set(tensor_type::SHAPE, shape.into());
        }
        None => of_tensor.remove(tensor_type::SHAPE),
    }
    whole_type.set(ty::TENSOR, of_tensor.into());
    record.set(info::TYPE, whole_type.into());
    Ok(())
}

fn set_size(axis: &mut Message, size: &Size) {
    // Some exporters write a free size as -1.
    if *size == Size::Unknown && axis.number(dim::VALUE).is_some_and(|value| value < 0) {
        return;
    }
    axis.remove(dim::VALUE);
    axis.remove(dim::NAME);
    match size {
        Size::Fixed(size) => axis.set(dim::VALUE, Value::Number(*size)),
        Size::Named(name) => axis.set(dim::NAME, name.as_str().into()),
        Size::Unknown => {}
    }
}

/// Leaves only the rank of a `ValueInfoProto`'s shape.
pub fn forget_sizes(record: &mut Message) -> Result<()> {
    let mut forget = |axis: &mut Message| {
        set_size(axis, &Size::Unknown);
        Ok(())
    };
    let mut in_shape = |shape: &mut Message| shape.update(shape::DIM, &mut forget);
    let mut in_tensor = |of_tensor: &mut Message| of_tensor.update(tensor_type::SHAPE, &mut in_shape);
    record.update(info::TYPE, &mut |whole_type| whole_type.update(ty::TENSOR, &mut in_tensor))
}

/// Gives a `TensorProto` other elements.
pub fn set_elements(record: &mut Message, elements: &Tensor) {
    DATA_FIELDS.into_iter().for_each(|field| record.remove(field));
    record.set_all(tensor::DIMS, elements.shape().iter().map(|&size| Value::Number(size as u64)).collect());
    record.set(tensor::DTYPE, i64::from(code_of(elements.dtype())).into());
    record.set(tensor::RAW, elements.shared_bytes().into());
}

fn attribute_of(name: &str, kind: i32, field: u32, values: Vec<Value>) -> Message {
    let mut record = Message::of(attribute::NAME, name.into()).with(attribute::KIND, i64::from(kind).into());
    record.set_all(field, values);
    record
}

/// Makes a `Constant` node give other elements.
pub fn set_constant(record: &mut Message, elements: &Tensor) -> Result<()> {
    let old = record.messages(node::ATTRIBUTE)?.pop().unwrap_or_default();
    let mut value = old.message(attribute::TENSOR)?;
    set_elements(&mut value, elements);
    let attr = attribute_of("value", attr_type::TENSOR, attribute::TENSOR, vec![value.into()]);
    record.set(node::ATTRIBUTE, attr.into());
    Ok(())
}

fn value_of(attr: &Attr) -> Result<Value> {
    Ok(match attr {
        Attr::Float(number) => (*number).into(),
        Attr::Text(text) => text.as_str().into(),
        Attr::DType(dtype) => i64::from(code_of(*dtype)).into(),
        _ => attr.as_int().ok_or_else(|| bad_option!("ONNX has no attribute like {attr}"))?.into(),
    })
}

/// Sets one of a node's attributes, or with `None` removes it.
pub fn set_attribute(record: &mut Message, name: &str, attr: Option<&Attr>) -> Result<()> {
    let mut attributes = record.messages(node::ATTRIBUTE)?;
    let position = position_of(&attributes, attribute::NAME, name)?;
    let old = position.map(|position| attributes.remove(position));
    if let Some(attr) = attr {
        let items = attr.as_list().unwrap_or(std::slice::from_ref(attr));
        let old_kind = old.and_then(|old| old.number(attribute::KIND)).map(|kind| kind as i32);
        let (kind, field) = match (attr, items.first(), old_kind) {
            (Attr::Float(_), ..) => (attr_type::FLOAT, attribute::FLOAT),
            (Attr::Text(_), ..) => (attr_type::STRING, attribute::TEXT),
            (_, Some(Attr::Float(_)), _) | (_, None, Some(attr_type::FLOATS)) => (attr_type::FLOATS, attribute::FLOATS),
            (_, Some(Attr::Text(_)), _) | (_, None, Some(attr_type::STRINGS)) => (attr_type::STRINGS, attribute::TEXTS),
            (Attr::List(_), ..) => (attr_type::INTS, attribute::INTS),
            _ => (attr_type::INT, attribute::INT),
        };
        let values = items.iter().map(value_of).collect::<Result<_>>()?;
        attributes.insert(position.unwrap_or(attributes.len()), attribute_of(name, kind, field, values));
    }
    record.set_messages(node::ATTRIBUTE, attributes);
    Ok(())
}

/// The position of the first record that has this text in a field.
pub fn position_of(records: &[Message], field: u32, text: &str) -> Result<Option<usize>> {
    let texts = records.iter().map(|record| record.text(field)).collect::<Result<Vec<_>>>()?;
    Ok(texts.iter().position(|other| other == text))
}

/// Sets one of the model's fields if the key names one, and otherwise an entry of its `metadata_props`.
pub fn set_metadata(record: &mut Message, key: &str, text: Option<&str>) -> Result<()> {
    let mut values: Vec<Value> = text.into_iter().map(Value::from).collect();
    let field = match key {
        "doc_string" => model::DOC,
        "domain" => model::DOMAIN,
        "producer_name" => model::PRODUCER_NAME,
        "producer_version" => model::PRODUCER_VERSION,
        "model_version" => {
            let number = text.map(|text| text.trim().parse::<i64>()).transpose();
            values =
                number.map_err(|_| bad_option!("model_version is an integer"))?.into_iter().map(Value::from).collect();
            model::VERSION
        }
        "graph_name" => {
            let name = text.filter(|name| !name.is_empty()).ok_or_else(|| bad_option!("a graph needs a name"))?;
            return record.update(model::GRAPH, &mut |main| main.set_text(graph::NAME, name));
        }
        // The viewer shows these two among the metadata, though neither is an entry.
        "opset" => return Err(bad_option!("the opset says what the ops mean; change it by converting with --opset")),
        "producer" => return Err(bad_option!("the producer is two fields; set producer_name or producer_version")),
        _ => {
            let mut entries = record.messages(model::METADATA)?;
            match (position_of(&entries, entry::KEY, key)?, text) {
                (Some(position), Some(text)) => entries[position].set(entry::VALUE, text.into()),
                (Some(position), None) => drop(entries.remove(position)),
                (None, Some(text)) => entries.push(Message::of(entry::KEY, key.into()).with(entry::VALUE, text.into())),
                (None, None) => return Err(bad_option!("the model has no metadata \"{key}\"")),
            }
            values = entries.into_iter().map(Value::from).collect();
            model::METADATA
        }
    };
    record.set_all(field, values);
    Ok(())
}
