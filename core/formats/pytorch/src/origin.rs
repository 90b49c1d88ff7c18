//! Where a node comes from: the modules that were being called, and the line of Python.

use serde_json::Value as Json;
use tensorlathe_format::source::Attrs;

/// One call on the stack of modules.
struct Call<'a> {
    /// The module's dotted path from the root.
    path: &'a str,
    class: &'a str,
    /// For a module that is called again, the number of the call.
    repeat: Option<&'a str>,
}

/// The stack is written as `key,path,class;key,path,class`, from the root on.
fn calls(metadata: &Json) -> impl Iterator<Item = Call<'_>> {
    let entries = metadata["nn_module_stack"].as_str().unwrap_or_default().split(';');
    entries.filter(|entry| !entry.starts_with("_empty_nn_module_stack")).filter_map(|entry| {
        let (key_and_path, class) = entry.rsplit_once(',')?;
        // The key repeats the path, and both have commas if a list of modules was sliced.
        let (middle, _) = key_and_path.match_indices(',').nth(key_and_path.matches(',').count() / 2)?;
        let repeat = key_and_path[..middle].rsplit_once('@').map(|(_, number)| number);
        Some(Call { path: &key_and_path[middle + 1..], class, repeat })
    })
}

/// The start of a node's name, such as `layer1/0/relu@1/`. Each call of a module is a group of the view.
pub fn scope(metadata: &Json) -> String {
    let mut scope = String::new();
    let mut parent = Call { path: "", class: "", repeat: None };
    for call in calls(metadata).filter(|call| !call.path.is_empty()) {
        let inner = call.path.strip_prefix(parent.path).and_then(|rest| rest.strip_prefix('.')).unwrap_or(call.path);
        let parts = inner.split('.').filter(|part| !part.starts_with("slice("));
        let parts = parts.map(|part| part.trim_start_matches("_modules['").trim_end_matches("']"));
        scope += &parts.collect::<Vec<_>>().join("/");
        if let Some(number) = call.repeat.filter(|_| call.repeat != parent.repeat) {
            scope.extend(["@", number]);
        }
        scope.push('/');
        parent = call;
    }
    scope
}

/// The class of a node's module, and the line that made it.
pub fn remarks(metadata: &Json) -> Attrs {
    let mut remarks = Attrs::new();
    if let Some(call) = calls(metadata).last() {
        remarks.push(("module".into(), call.class.into()));
    }
    if let Some(line) = metadata["stack_trace"].as_str().and_then(line_of_python) {
        remarks.push(("source".into(), line.as_str().into()));
    }
    remarks
}

/// The innermost frame outside PyTorch itself, or else the innermost, as `model.py:12: x = self.conv(x)`.
fn line_of_python(stack_trace: &str) -> Option<String> {
    let frames = || stack_trace.rsplit("File \"").filter_map(|frame| frame.split_once("\", line "));
    let is_users =
        |(file, _): &(&str, &str)| !["/torch/", "\\torch\\", "<eval_with_key>"].iter().any(|part| file.contains(part));
    let (file, rest) = frames().find(is_users).or_else(|| frames().next())?;
    let name = file.rsplit(['/', '\\']).next()?;
    let number = rest.split(',').next()?;
    Some(match rest.split('\n').nth(1).map(str::trim) {
        Some(code) if !code.is_empty() => format!("{name}:{number}: {code}"),
        _ => format!("{name}:{number}"),
    })
}
