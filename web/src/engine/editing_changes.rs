//! What each change does to a list of edits. The list is handled as its JSON, which is its stable form.

use serde_json::{Value, json};
use tensorlathe_core::{Error, Model, OpenOptions, Result, Size, ValueInfo};
use tensorlathe_edit::read_list;
use tensorlathe_web::FileEntries;
use tensorlathe_web::edit_requests::Change;

use crate::files;
use crate::state::State;

pub fn changed(mut list: Vec<Value>, change: Change, state: &State) -> Result<Vec<Value>> {
    match change {
        Change::Add { json, .. } => match serde_json::from_str(&json).map_err(Error::bad_option)? {
            Value::Array(edits) => list.extend(edits),
            edit if edit.get("edit").is_some() => list.push(edit),
            _ => list.extend(saved_edits(&json)?),
        },
        Change::Load(entries) => list.extend(edits_among(entries)?),
        Change::Remove(position) if position < list.len() => _ = list.remove(position),
        Change::Remove(_) => return Err(Error::bad_option("there is no such edit")),
        Change::Shape { input, shape: Some(shape) } => set_shape(&mut list, &state.model()?.inputs(), &input, &shape),
        Change::Shape { input, shape: None } => {
            let mut options = OpenOptions::default();
            options.signature.clone_from(&state.signature);
            restore_shape(&mut list, &Model::open(state.files()?, &options)?.inputs(), input);
        }
        Change::Type { input, dtype: Some(dtype) } => {
            list.push(json!({ "edit": "set_type", "input": input, "dtype": dtype }))
        }
        Change::Type { input, dtype: None } => {
            follow_back(&mut list, input, &|edit, name| !(edit["edit"] == "set_type" && edit["input"] == name));
        }
        Change::Rename { name, mut new_name } => {
            if new_name.is_empty() {
                new_name = follow_back(&mut list, name.clone(), &|_, _| true);
            }
            if list
                .last()
                .is_some_and(|last| last["edit"] == "rename" && last["name"] == new_name && last["to"] == name)
            {
                list.pop();
            } else if new_name != name {
                list.push(json!({ "edit": "rename", "name": name, "to": new_name }));
            }
        }
    }
    Ok(list)
}

fn saved_edits(text: &str) -> Result<Vec<Value>> {
    Ok(read_list(text)?.iter().map(|edit| json!(edit)).collect())
}

fn edits_among(entries: FileEntries) -> Result<Vec<Value>> {
    let files = files::gather(entries)?;
    let lists: Vec<_> = files.all().iter().filter(|file| file.extension() == "json").collect();
    let [file] = lists[..] else {
        return Err(Error::bad_option("choose one .json file of edits, together with any files that it names"));
    };
    saved_edits(&String::from_utf8_lossy(&file.read_all()?)).map_err(|error| error.in_file(file.name()))
}

/// Goes back through the list, and shows `keep` each edit with the name that a tensor had then. Gives its first name.
fn follow_back(list: &mut Vec<Value>, mut name: String, keep: &dyn Fn(&mut Value, &str) -> bool) -> String {
    for position in (0..list.len()).rev() {
        let edit = &mut list[position];
        if edit["edit"] == "rename" && edit["to"] == name {
            name = edit["name"].as_str().unwrap_or_default().into();
        } else if !keep(edit, &name) {
            list.remove(position);
        }
    }
    name
}

fn has_size(input: &ValueInfo, size: &Size) -> bool {
    input.shape.iter().flatten().any(|other| other == size)
}

/// A size whose name other inputs have too is fixed, or freed again, in all of them.
fn set_shape(list: &mut Vec<Value>, inputs: &[ValueInfo], input: &str, shape: &[Size]) {
    let old_shape = inputs.iter().find(|port| port.name == input).and_then(|port| port.shape.as_deref());
    let is_shared = |size: &Size| inputs.iter().any(|port| port.name != input && has_size(port, size));
    // An expression in names, such as `2*n`, has no size of its own to set.
    let is_plain = |name: &str| name.chars().all(|character| character.is_alphanumeric() || character == '_');
    let old_shape = old_shape.filter(|old_shape| old_shape.len() == shape.len());
    let mut differs = old_shape.is_none();
    let mut fixed_names = Vec::new();
    for (size, old_size) in shape.iter().zip(old_shape.unwrap_or_default()) {
        match (old_size, size) {
            (Size::Named(name), Size::Fixed(_))
                if is_plain(name) && is_shared(old_size) && !fixed_names.contains(name) =>
            {
                fixed_names.push(name.clone());
                list.push(json!({ "edit": "set_size", "name": name, "size": size }));
            }
            (Size::Fixed(fixed), Size::Named(name)) => {
                let count = list.len();
                list.retain(|edit| !(edit["edit"] == "set_size" && edit["name"] == *name && edit["size"] == *fixed));
                differs |= list.len() == count;
            }
            _ => differs |= size != old_size,
        }
    }
    if differs {
        list.push(json!({ "edit": "set_shapes", "shapes": { input: shape } }));
    }
}

/// Takes back the edits of an input's shape. `stored_inputs` are those of the file.
fn restore_shape(list: &mut Vec<Value>, stored_inputs: &[ValueInfo], input: String) {
    let first_name = follow_back(list, input, &|edit, name| {
        let Some(shapes) = edit.get_mut("shapes").and_then(Value::as_object_mut) else {
            return edit["edit"] != "set_batch";
        };
        shapes.shift_remove(name);
        !shapes.is_empty()
    });
    let Some(stored) = stored_inputs.iter().find(|port| port.name == first_name) else { return };
    let names_its_size =
        |edit: &Value| edit["name"].as_str().is_some_and(|name| has_size(stored, &Size::Named(name.into())));
    list.retain(|edit| !(edit["edit"] == "set_size" && names_its_size(edit)));
}
