//! Names inputs and outputs by their places in the tuples, dictionaries and dataclasses that hold them.

use serde_json::Value as Json;

use crate::json::items;

/// One step from a container to an element.
#[derive(Clone)]
pub struct Step {
    /// A key, a field's name or a position.
    pub label: String,
    pub is_position: bool,
}

pub type Path = Vec<Step>;

/// The path of each leaf of the `TreeSpec` that the root module's signature has under `key`.
pub fn leaves(module: &Json, key: &str) -> Vec<Path> {
    let spec = parsed(&module["module_call_graph"][0]["signature"][key]);
    let mut leaves = Vec::new();
    add_leaves(&spec[1], &module["treespec_namedtuple_fields"], &mut vec![], &mut leaves);
    leaves
}

/// A `TreeSpec`, and the context of each of its containers, is JSON within a string.
fn parsed(text: &Json) -> Json {
    text.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn add_leaves(spec: &Json, named_tuples: &Json, path: &mut Path, leaves: &mut Vec<Path>) {
    if spec["type"].is_null() {
        leaves.push(path.clone());
        return;
    }
    let children = items(&spec["children_spec"]);
    let context = parsed(&spec["context"]);
    let fields = &named_tuples[spec["context"].as_str().unwrap_or_default()]["field_names"];
    // A dataclass lists the fields that it has, and then those that are `None`.
    let are_keys = |keys: &&[Json]| keys.len() == children.len() && !keys.iter().any(Json::is_array);
    let keys = [fields, &context[0], &context].into_iter().map(items).find(are_keys);
    for (position, child) in children.iter().enumerate() {
        path.push(match keys.map(|keys| &keys[position]) {
            Some(Json::String(key)) => Step { label: key.clone(), is_position: false },
            Some(Json::Number(key)) => Step { label: key.to_string(), is_position: true },
            _ => Step { label: position.to_string(), is_position: true },
        });
        add_leaves(child, named_tuples, path, leaves);
        path.pop();
    }
}

pub fn joined(path: &[Step], separator: &str) -> String {
    path.iter().map(|step| step.label.as_str()).collect::<Vec<_>>().join(separator)
}

/// The name of the input at `path` in `(args, kwargs)`: that of its argument, and then the steps within that.
pub fn input_name(module: &Json, path: &[Step]) -> Option<String> {
    let mut steps = path.get(1..)?.to_vec();
    let argument = steps.first_mut()?;
    if argument.is_position {
        let names = &module["module_call_graph"][0]["signature"]["forward_arg_names"];
        argument.label = names[argument.label.parse::<usize>().ok()?].as_str()?.to_string();
    }
    Some(joined(&steps, "_"))
}

/// The name of the output at `path`, from its first key on, if it has one.
pub fn output_name(path: &[Step]) -> Option<String> {
    let first_key = path.iter().position(|step| !step.is_position && !step.label.is_empty())?;
    Some(joined(&path[first_key..], "_"))
}
