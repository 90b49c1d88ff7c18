//! Writes an edited frozen graph: each node of the source that is left, with only what the edits have changed.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_format::source::{Attr, Size};
use tensorlathe_ir::{DType, Result, Tensor, limits};
use tensorlathe_tensorflow_ops::attrs::{code_of, dtype_of};
use tensorlathe_tree::protobuf::{Message, Value};
use tensorlathe_tree::{Data, Graph, Node, NodeId, Origin, Saved, SavedFile};

use crate::flatten::Output;
use crate::tree::op_named;
use crate::tree_read::{ATTR, DEVICE, GraphFile, INPUT, KEY, NAME, NODE, OP, OUTPUT_SHAPES, VALUE, attr};

/// The field of a graph that holds its library, those of a library, and that of a function's signature.
const LIBRARY: u32 = 2;
const FUNCTION: u32 = 1;
const GRADIENT: u32 = 2;
const SIGNATURE: u32 = 1;
/// The fields of an `AttrValue`. Those of its list have the same numbers.
const LIST: u32 = 1;
const TEXT: u32 = 2;
const INT: u32 = 3;
const FLOAT: u32 = 4;
const BOOL: u32 = 5;
const TYPE: u32 = 6;
const SHAPE: u32 = 7;
const TENSOR: u32 = 8;
/// The fields of a shape and of its axes.
const DIM: u32 = 2;
const UNKNOWN_RANK: u32 = 3;
const SIZE: u32 = 1;
/// The fields of a tensor.
const TENSOR_DTYPE: u32 = 1;
const TENSOR_SHAPE: u32 = 2;
const TENSOR_CONTENT: u32 = 4;

/// The attribute that names the nodes whose device a node shares, each after this prefix.
const COLOCATION: &str = "_class";
const COLOCATION_PREFIX: &str = "loc:@";

pub fn write(files: &[Arc<GraphFile>], graph: &Graph, name: &str) -> Result<Saved> {
    let mut root = files[0].root.clone();
    for joined in files[1..].iter().filter(|joined| joined.root.has(LIBRARY)) {
        let library = merged_library(root.message(LIBRARY)?, &joined.root.message(LIBRARY)?)?;
        root.set(LIBRARY, library.into());
    }
    let successors = graph.order.iter().filter_map(|&id| Some((graph[id].origin?, id))).collect();
    let writer = Writer { files, graph, successors };
    root.set_messages(NODE, graph.order.iter().map(|&id| writer.node(&graph[id])).collect::<Result<_>>()?);
    let size = root.length();
    ensure_limit!(size <= limits::BYTES as u64, "the file would have {size} bytes, past protobuf's limit of 2 GiB");
    Ok(Saved { files: vec![SavedFile { name: name.into(), pieces: root.pieces() }], warnings: vec![] })
}

fn merged_library(mut library: Message, joined: &Message) -> Result<Message> {
    let name_of = |function: &Message| function.message(SIGNATURE)?.text(NAME);
    let functions = library.messages(FUNCTION)?;
    let names = functions.iter().map(name_of).collect::<Result<Vec<_>>>()?;
    for function in joined.messages(FUNCTION)? {
        let name = name_of(&function)?;
        match names.iter().position(|other| *other == name) {
            Some(at) => {
                ensure_option!(functions[at].has_bytes_of(&function)?, "each model has another function {name}")
            }
            None => library.push(FUNCTION, function.into()),
        }
    }
    joined.all(GRADIENT).for_each(|gradient| library.push(GRADIENT, gradient.clone()));
    Ok(library)
}

/// Sets an attribute to an `AttrValue`, or with `None` removes it.
fn set_attr(record: &mut Message, name: &str, value: Option<Message>) -> Result<()> {
    let mut entries = record.messages(ATTR)?;
    let keys = entries.iter().map(|entry| entry.text(KEY)).collect::<Result<Vec<_>>>()?;
    let old = keys.iter().position(|key| key == name).map_or(keys.len()..keys.len(), |at| at..at + 1);
    entries.splice(old, value.map(|value| Message::of(KEY, name.into()).with(VALUE, value.into())));
    record.set_messages(ATTR, entries);
    Ok(())
}

/// Makes an attribute hold an element type, and gives its code. One of a quantized type stays if its integers do.
fn set_dtype(record: &mut Message, name: &str, dtype: DType) -> Result<i64> {
    let old_code = attr(record, name)?.and_then(|value| value.number(TYPE));
    let code = old_code.filter(|&code| dtype_of(code as i32) == dtype).unwrap_or(code_of(dtype).into());
    set_attr(record, name, Some(Message::of(TYPE, code.into())))?;
    Ok(code)
}

fn shape_message(shape: Option<&[Size]>) -> Message {
    let Some(sizes) = shape else { return Message::of(UNKNOWN_RANK, Value::Number(1)) };
    let number = |size: &Size| if let Size::Fixed(size) = size { *size as i64 } else { -1 };
    let mut message = Message::default();
    message.set_messages(DIM, sizes.iter().map(|size| Message::of(SIZE, number(size).into())).collect());
    message
}

/// The field and the value of an attribute, or of one item of a list.
fn field_of(attr: &Attr) -> Result<(u32, Value)> {
    Ok(match attr {
        Attr::Text(text) => (TEXT, text.as_str().into()),
        Attr::Int(number) => (INT, (*number).into()),
        Attr::Float(number) => (FLOAT, (*number).into()),
        Attr::Bool(flag) => (BOOL, i64::from(*flag).into()),
        Attr::DType(dtype) => (TYPE, i64::from(code_of(*dtype)).into()),
        Attr::Shape(shape) => (SHAPE, shape_message(shape.as_deref()).into()),
        Attr::List(items) => {
            let mut list = Message::default();
            for item in items {
                let (field, value) = field_of(item)?;
                list.push(field, value);
            }
            (LIST, list.into())
        }
        _ => return Err(bad_option!("TensorFlow has no attribute like {attr}")),
    })
}

fn attr_value(attr: &Attr) -> Result<Message> {
    field_of(attr).map(|(field, value)| Message::of(field, value))
}

fn set_constant(record: &mut Message, elements: &Tensor) -> Result<()> {
    let code = set_dtype(record, "dtype", elements.dtype())?;
    let sizes: Vec<Size> = elements.shape().iter().map(|&size| Size::Fixed(size as u64)).collect();
    let tensor = Message::of(TENSOR_DTYPE, code.into())
        .with(TENSOR_SHAPE, shape_message(Some(&sizes)).into())
        .with(TENSOR_CONTENT, elements.shared_bytes().into());
    set_attr(record, "value", Some(Message::of(TENSOR, tensor.into())))
}

struct Writer<'a> {
    files: &'a [Arc<GraphFile>],
    graph: &'a Graph,
    /// What each node of the files is now, unless it has been removed.
    successors: HashMap<Origin, NodeId>,
}

impl Writer<'_> {
    fn node(&self, edited: &Node) -> Result<Message> {
        let graph = self.graph;
        let mut record = match edited.origin {
            Some(Origin { file, position }) => self.files[file].nodes[position].clone(),
            None => Message::of(OP, edited.op.as_str().into()),
        };
        record.set_text(NAME, &edited.name)?;
        let has_new_inputs = self.set_inputs(&mut record, edited)?;
        if has_new_inputs || edited.used().any(|id| graph[id].is_retyped) {
            self.set_operand_attrs(&mut record, edited)?;
        }
        if let Some(result) = edited.outputs.first().map(|&id| &graph[id]) {
            if let Data::New(elements) = &result.data {
                set_constant(&mut record, elements)?;
            } else if graph.is_input(edited.outputs[0]) && (result.is_retyped || edited.origin.is_none()) {
                result.stored.dtype.map(|dtype| set_dtype(&mut record, "dtype", dtype)).transpose()?;
                set_attr(&mut record, "shape", Some(attr_value(&Attr::Shape(result.stored.shape.clone()))?))?;
            }
        }
        self.set_output_shapes(&mut record, edited)?;
        self.follow_colocation(&mut record, edited)?;
        for (name, attr) in &edited.changes {
            match (name.as_str(), attr) {
                // The viewer shows this field as an attribute.
                ("device", _) => record.set_text(DEVICE, attr.as_ref().and_then(Attr::as_text).unwrap_or_default())?,
                _ => set_attr(&mut record, name, attr.as_ref().map(attr_value).transpose()?)?,
            }
        }
        Ok(record)
    }

    /// Tells whether any is another than before. One that is not keeps its spelling.
    fn set_inputs(&self, record: &mut Message, edited: &Node) -> Result<bool> {
        let mut inputs = Vec::new();
        for operand in &edited.inputs {
            let id =
                operand.ok_or_else(|| bad_option!("TensorFlow has no optional operands").about_node(&edited.name))?;
            inputs.push(self.graph[id].name.clone());
        }
        inputs.extend(edited.after.iter().map(|&id| format!("^{}", self.graph[id].name)));
        let old_inputs = record.texts(INPUT)?;
        for (input, old) in inputs.iter_mut().zip(&old_inputs) {
            if Output::parse(old).value_name() == *input {
                input.clone_from(old);
            }
        }
        record.set_texts(INPUT, &inputs);
        Ok(inputs != old_inputs)
    }

    /// Sets the attributes that hold the types of the operands, and their number.
    fn set_operand_attrs(&self, record: &mut Message, edited: &Node) -> Result<()> {
        let Some(op) = op_named(&edited.op) else { return Ok(()) };
        let count = edited.inputs.len();
        let repeated: Vec<_> = op.operands.iter().filter(|operand| operand.is_repeated).collect();
        match repeated[..] {
            [list] if !list.count.is_empty() => {
                let length = (count + 1).saturating_sub(op.operands.len());
                set_attr(record, &list.count, Some(attr_value(&length.into())?))?;
            }
            [] => {}
            // Where such lists end cannot be told.
            _ => return Ok(()),
        }
        // Of operands that should agree, the first has its way.
        for (position, operand) in edited.inputs.iter().enumerate().rev() {
            let dtype = operand.and_then(|id| self.graph[id].stored.dtype).filter(|dtype| *dtype != DType::RESOURCE);
            if let (Some(listed), Some(dtype)) = (op.operand(position, count), dtype)
                && !is_type_name(&listed.ty)
            {
                set_dtype(record, &listed.ty, dtype)?;
            }
        }
        Ok(())
    }

    /// TensorFlow wants a shape for each of a node's results, so this needs to know how many there are.
    fn set_output_shapes(&self, record: &mut Message, edited: &Node) -> Result<()> {
        let results = || edited.outputs.iter().map(|&id| &self.graph[id]);
        if !results().any(|result| result.is_annotated) {
            return Ok(());
        }
        let old_shapes = attr(record, OUTPUT_SHAPES)?.map(|value| value.message(LIST)?.messages(SHAPE)).transpose()?;
        let is_new = old_shapes.is_none();
        let unknown_shapes = || {
            let op = op_named(&edited.op).filter(|op| op.results.iter().all(|result| !result.is_repeated))?;
            Some(vec![shape_message(None); op.results.len()])
        };
        let Some(mut shapes) = old_shapes.or_else(unknown_shapes) else { return Ok(()) };
        for (shape, result) in shapes.iter_mut().zip(results()).filter(|(_, result)| is_new || result.is_retyped) {
            *shape = shape_message(result.stored.shape.as_deref());
        }
        let mut list = Message::default();
        list.set_messages(SHAPE, shapes);
        set_attr(record, OUTPUT_SHAPES, Some(Message::of(LIST, list.into())))
    }

    /// TensorFlow refuses a graph in which a node is to share the device of one that is not there.
    fn follow_colocation(&self, record: &mut Message, edited: &Node) -> Result<()> {
        let (Some(Origin { file, .. }), Some(value)) = (edited.origin, attr(record, COLOCATION)?) else {
            return Ok(());
        };
        let follow = |text: &String| {
            let old = text.strip_prefix(COLOCATION_PREFIX).and_then(|name| self.files[file].ids.get(name));
            let Some(&NodeId(position)) = old else { return Some(text.clone()) };
            self.successors
                .get(&Origin { file, position })
                .map(|&id| format!("{COLOCATION_PREFIX}{}", self.graph[id].name))
        };
        let texts = value.message(LIST)?.texts(TEXT)?;
        let followed: Vec<String> = texts.iter().filter_map(follow).collect();
        if followed == texts {
            return Ok(());
        }
        let list = Attr::List(followed.into_iter().map(Attr::Text).collect());
        set_attr(record, COLOCATION, Some(attr_value(&list)?))
    }
}

/// Whether an operand's type in the table of ops is a fixed one, and not the name of an attribute.
fn is_type_name(ty: &str) -> bool {
    DType::from_name(ty).is_some() || matches!(ty, "" | "string" | "resource" | "variant" | "complex64" | "complex128")
}
