//! Edits as the flags of `tensorlathe edit`, in both directions.

use serde_json::{Value as Json, json};
use tensorlathe_core::{DType, Error, Result, Size};

use crate::edit::{Array, Edit, Place, spelled};

pub struct Flag {
    pub name: &'static str,
    /// How its value is spelled. It is empty if the flag takes none.
    pub value: &'static str,
    pub help: &'static str,
}

const fn flag(name: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { name, value, help }
}

pub const FLAGS: &[Flag] = &[
    flag("rename", "OLD=NEW", "Rename an input, an output or a tensor, or else a node"),
    flag("rename-node", "OLD=NEW", "Rename a node"),
    flag("add-output", "TENSOR", "Make a tensor a further output"),
    flag("remove-output", "OUTPUT", "Remove an output, and the nodes that only it needs"),
    flag("order-outputs", "A,B", "Put all the outputs in this order"),
    flag("inputs", "A,B", "Make these tensors inputs, and cut off what comes before them"),
    flag("outputs", "C,D", "Make these tensors the outputs, and cut off what they do not need"),
    flag("shape", "NAME=1,224,224,3", "Set an input's shape, and bring the model's sizes along; a size may be a name"),
    flag("batch", "SIZE", "Set the first axis of every input to a number, or free it under a name"),
    flag("dim", "NAME=SIZE", "Set a named size in every input that has it"),
    flag("dtype", "NAME=float32", "Set an input's element type"),
    flag("cast", "NAME=uint8", "Set an input's element type, and cast it back to the old one"),
    flag("constant", "INPUT=FILE.npy", "Turn an input into a constant, from a file or from numbers"),
    flag("make-input", "TENSOR", "Turn a constant into an input"),
    flag("weight", "NAME=FILE.npy", "Replace a weight, from a file or from numbers"),
    flag("set", "NODE.ATTRIBUTE=VALUE", "Change an attribute; the value null removes it"),
    flag("remove", "NODE", "Remove a node, and join its wires"),
    flag("rewire", "NODE.0=TENSOR", "Give a node another operand at a position, or none"),
    flag("insert", "TENSOR=OP", "Insert an op after a tensor; --edit takes operands and attributes"),
    flag("metadata", "KEY=VALUE", "Set an entry of the metadata"),
    flag("remove-metadata", "KEY", "Remove an entry of the metadata"),
    flag("move-weights", "{inside,outside}", "Move ONNX's weights into the file, or out to OUT.onnx.data"),
    flag("store-shapes", "", "Store the inferred shape of every tensor"),
    flag("join", "MODEL", "Feed the outputs to the inputs of another model, in order"),
    flag("wire", "OUTPUT=INPUT", "After --join: feed just this output to that input"),
    flag("edit", "JSON", "Any edit, as a list of edits spells it"),
];

/// The edits of some flags, each of which is a name and a value. Neighbours that set shapes, or that cut, are one edit.
#[inline(never)]
pub fn edits_of_flags(flags: &[(&str, String)]) -> Result<Vec<Edit>> {
    let mut edits = Vec::new();
    let mut previous = "";
    for (name, value) in flags {
        let follows_alike = |names: &[&str]| names.contains(name) && names.contains(&previous);
        let edit = edit_of(name, value).map_err(|error| error.within(format!("--{name} {value}")))?;
        match (edits.last_mut(), edit) {
            (Some(Edit::SetShapes { shapes }), Edit::SetShapes { shapes: more }) if follows_alike(&["shape"]) => {
                shapes.extend(more);
            }
            (Some(Edit::Cut { inputs, outputs }), Edit::Cut { inputs: starts, outputs: ends })
                if follows_alike(&["inputs", "outputs"]) =>
            {
                inputs.extend(starts);
                outputs.extend(ends);
            }
            (Some(Edit::Join { wires, .. }), Edit::Join { wires: more, .. }) if *name == "wire" => wires.extend(more),
            _ if *name == "wire" => return Err(bad_option!("--wire must follow --join")),
            (_, edit) => edits.push(edit),
        }
        previous = name;
    }
    Ok(edits)
}

fn edit_of(flag: &str, text: &str) -> Result<Edit> {
    let spelling = FLAGS.iter().find(|listed| listed.name == flag).map_or("", |listed| listed.value);
    let expected = || bad_option!("expected {spelling}");
    let left = || text.split_once('=').map(|(left, _)| left.to_string()).ok_or_else(expected);
    let right = || text.split_once('=').map(|(_, right)| right).ok_or_else(expected);
    let dotted = || left()?.rsplit_once('.').map(|(node, part)| [node, part].map(String::from)).ok_or_else(expected);
    let names = || text.split(',').map(String::from).collect();
    Ok(match flag {
        "rename" => Edit::Rename { name: left()?, to: right()?.into() },
        "rename-node" => Edit::RenameNode { node: left()?, to: right()?.into() },
        "add-output" => Edit::AddOutput { tensor: text.into() },
        "remove-output" => Edit::RemoveOutput { output: text.into() },
        "order-outputs" => Edit::ReorderOutputs { outputs: names() },
        "inputs" => Edit::Cut { inputs: names(), outputs: vec![] },
        "outputs" => Edit::Cut { inputs: vec![], outputs: names() },
        "shape" => Edit::SetShapes { shapes: [(left()?, Size::parse_shape(right()?)?)].into() },
        "batch" => Edit::SetBatch { size: size_of(text)? },
        "dim" => Edit::SetSize { name: left()?, size: size_of(right()?)? },
        "dtype" | "cast" => {
            let dtype = DType::from_name(right()?).ok_or_else(expected)?;
            Edit::SetType { input: left()?, dtype, cast: flag == "cast" }
        }
        "constant" => Edit::MakeConstant { input: left()?, value: array_of(right()?) },
        "make-input" => Edit::MakeInput { tensor: text.into() },
        "weight" => Edit::ReplaceWeight { weight: left()?, value: array_of(right()?) },
        "set" => {
            let [node, attribute] = dotted()?;
            let value = if right()? == "null" { Json::Null } else { right()?.into() };
            Edit::SetAttribute { node, attribute, value }
        }
        "remove" => Edit::RemoveNode { node: text.into(), operand: None },
        "rewire" => {
            let [node, position] = dotted()?;
            let tensor = Some(right()?.to_string()).filter(|name| !name.is_empty());
            Edit::Rewire { node, operand: position.parse().map_err(|_| expected())?, tensor }
        }
        "insert" => parsed(json!({ "edit": "insert", "after": left()?, "op": right()? }))?,
        "metadata" => Edit::SetMetadata { key: left()?, value: Some(right()?.into()) },
        "remove-metadata" => Edit::SetMetadata { key: text.into(), value: None },
        "move-weights" => parsed(json!({ "edit": "move_weights", "to": text }))?,
        "store-shapes" => Edit::StoreShapes,
        "join" => Edit::Join { model: text.into(), wires: [].into() },
        "wire" => Edit::Join { model: String::new(), wires: [(left()?, right()?.into())].into() },
        _ => parsed(serde_json::from_str(text).map_err(Error::bad_option)?)?,
    })
}

fn parsed(edit: Json) -> Result<Edit> {
    serde::Deserialize::deserialize(&edit).map_err(Error::bad_option)
}

fn size_of(text: &str) -> Result<Size> {
    match &Size::parse_shape(text)?[..] {
        [size] => Ok(size.clone()),
        _ => Err(bad_option!("expected one size, or a name for it")),
    }
}

fn array_of(text: &str) -> Array {
    serde_json::from_str(text).unwrap_or_else(|_| Array::File(text.into()))
}

/// The flags that would say an edit, were its names plain enough.
fn flags_of(edit: &Edit) -> Vec<(&'static str, String)> {
    let pair = |left: &str, right: &dyn std::fmt::Display| format!("{left}={right}");
    let array = |array: &Array| spelled(&json!(array));
    let flag = match edit {
        Edit::Rename { name, to } => ("rename", pair(name, to)),
        Edit::RenameNode { node, to } => ("rename-node", pair(node, to)),
        Edit::AddOutput { tensor } => ("add-output", tensor.clone()),
        Edit::RemoveOutput { output } => ("remove-output", output.clone()),
        Edit::ReorderOutputs { outputs } => ("order-outputs", outputs.join(",")),
        Edit::Cut { inputs, outputs } => {
            let ends = [("inputs", inputs.join(",")), ("outputs", outputs.join(","))];
            return ends.into_iter().filter(|(_, names)| !names.is_empty()).collect();
        }
        Edit::SetShapes { shapes } => {
            let sizes = |shape: &[Size]| shape.iter().map(Size::to_string).collect::<Vec<_>>().join(",");
            return shapes.iter().map(|(name, shape)| ("shape", pair(name, &sizes(shape)))).collect();
        }
        Edit::SetBatch { size } => ("batch", size.to_string()),
        Edit::SetSize { name, size } => ("dim", pair(name, size)),
        Edit::SetType { input, dtype, cast } => (if *cast { "cast" } else { "dtype" }, pair(input, dtype)),
        Edit::MakeConstant { input, value } => ("constant", pair(input, &array(value))),
        Edit::MakeInput { tensor } => ("make-input", tensor.clone()),
        Edit::ReplaceWeight { weight, value } => ("weight", pair(weight, &array(value))),
        Edit::SetAttribute { node, attribute, value } => ("set", format!("{node}.{attribute}={}", spelled(value))),
        Edit::RemoveNode { node, .. } => ("remove", node.clone()),
        Edit::Rewire { node, operand, tensor } => {
            ("rewire", format!("{node}.{operand}={}", tensor.as_deref().unwrap_or_default()))
        }
        Edit::Insert { op, after, .. } => ("insert", pair(after.as_deref().unwrap_or_default(), op)),
        Edit::SetMetadata { key, value: Some(value) } => ("metadata", pair(key, value)),
        Edit::SetMetadata { key, value: None } => ("remove-metadata", key.clone()),
        Edit::MoveWeights { to } => ("move-weights", if *to == Place::Inside { "inside" } else { "outside" }.into()),
        Edit::StoreShapes => ("store-shapes", String::new()),
        Edit::Join { model, wires } => {
            let wires = wires.iter().map(|(output, input)| ("wire", pair(output, input)));
            return [("join", model.clone())].into_iter().chain(wires).collect();
        }
    };
    vec![flag]
}

/// The words that follow `tensorlathe edit MODEL -o OUT`, not yet quoted for a shell.
#[inline(never)]
pub fn command_words(edits: &[Edit]) -> Vec<String> {
    let mut words = Vec::new();
    let mut previous = Vec::new();
    for edit in edits {
        let mut flags = flags_of(edit);
        // The flags are used if they read back as this edit, apart from the one before it.
        let read_back = edits_of_flags(&[previous.clone(), flags.clone()].concat()).unwrap_or_default();
        let mut expected = edit.clone();
        if let Edit::SetAttribute { value, .. } = &mut expected
            && !value.is_null()
        {
            *value = spelled(value).into();
        }
        if read_back.last() != Some(&expected) || flags.is_empty() {
            flags = vec![("edit", json!(edit).to_string())];
        }
        for (name, value) in &flags {
            words.push(format!("--{name}"));
            words.extend((*edit != Edit::StoreShapes).then(|| value.clone()));
        }
        previous = flags;
    }
    words
}
