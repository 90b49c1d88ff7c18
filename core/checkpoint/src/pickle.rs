//! Lists what a file of `torch.save`, a TorchScript archive or another pickle holds.

use tensorlathe_ir::Result;
use tensorlathe_pickle::{Contents, Form, Saved};

use crate::checkpoint::Loading;
use crate::{Checkpoint, Entry, Kind};

/// The keys under which training scripts save a model's weights, from the most telling to the least.
const STATE_DICT_KEYS: [&str; 6] = ["state_dict", "model_state_dict", "model_state", "model", "net", "params"];

pub fn read(saved: &Saved) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::new(match saved.form {
        Form::Zip | Form::Legacy => Kind::Pth,
        Form::TorchScript => Kind::TorchScript,
        Form::Pickle => Kind::Pickle,
    });
    add_contents(&mut checkpoint, "", saved)?;
    if saved.is_module() {
        checkpoint.loading = Loading::Module;
    } else if let Some(key) = STATE_DICT_KEYS.into_iter().find(|key| saved.has_dict_under(key)) {
        checkpoint.loading = Loading::Within(key);
    }
    Ok(checkpoint)
}

/// Adds all that a pickle holds, under the name `root` if that is not empty.
pub fn add_contents(checkpoint: &mut Checkpoint, root: &str, saved: &Saved) -> Result<()> {
    let Contents { tensors, values, unread } = saved.contents()?;
    let full_name = |path: String, if_nameless: &str| match (root, path.as_str()) {
        ("", "") => if_nameless.to_string(),
        ("", _) => path,
        (_, "") => root.to_string(),
        _ => format!("{root}.{path}"),
    };
    for (path, stored) in tensors {
        checkpoint.tensors.push(Entry::of_elements(full_name(path, "tensor"), stored)?);
    }
    checkpoint.metadata.extend(values.into_iter().map(|(path, text)| (full_name(path, "object"), text)));
    checkpoint.unread.extend(unread.into_iter().map(|path| full_name(path, "tensor")));
    checkpoint.globals.extend(saved.globals().map(String::from));
    Ok(())
}
