//! Carries an edit out: on the model's own file if its format allows, and otherwise as an option of opening it.

use std::rc::Rc;

use serde_json::{Value, json};
use tensorlathe_web::edit_requests::{Amend, Amended, Change, DescribeEdits};
use tensorlathe_web::requests::Overview;

use crate::bridge::Client;
use crate::state::{Edit, Edition};

pub struct Made {
    pub edition: Edition,
    /// Whether the engine's model is at that edition already.
    pub has_reached_engine: bool,
}

pub fn adding(edit: &Value) -> Change {
    Change::Add { json: edit.to_string(), files: None }
}

/// What an edit does to the file. Some are only about how it is read or run.
fn change_of(edit: Edit) -> Option<Change> {
    Some(match edit {
        Edit::File(change) => change,
        Edit::Shape { input, shape } => Change::Shape { input, shape },
        Edit::Type { input, dtype } => Change::Type { input, dtype },
        Edit::Rename { name, new_name } => Change::Rename { name, new_name },
        Edit::AddOutput(tensor) => adding(&json!({ "edit": "add_output", "tensor": tensor })),
        Edit::RemoveOutput(output) => adding(&json!({ "edit": "remove_output", "output": output })),
        Edit::Cut(options) => adding(&json!({ "edit": "cut", "inputs": options.inputs, "outputs": options.outputs })),
        Edit::Signature(_) | Edit::Member(_) | Edit::Decompose { .. } | Edit::Pin { .. } => return None,
    })
}

pub async fn make(client: Client, edition: Edition, overview: Rc<Overview>, edit: Edit) -> Result<Made, String> {
    let needs_file = matches!(edit, Edit::File(_));
    // The options come after the file's edits, so while there are any, an edit that can be an option joins them.
    let prefers_file = overview.is_editable && !edition.has_edits_as_options();
    let options = edition.options.clone();
    if let Some(change) = change_of(edit.clone()).filter(|_| needs_file || prefers_file) {
        match client.ask(&Amend { options: options.clone(), change }).await {
            Ok(Amended { options, edits, .. }) => {
                return Ok(Made { edition: edition.amended(options, edits), has_reached_engine: true });
            }
            Err(error) if needs_file => return Err(error),
            // Some files of an editable format can be read, but not written back.
            Err(_) if client.ask(&DescribeEdits { options }).await.is_err() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Made { edition: edition.after(edit, &overview.report), has_reached_engine: false })
}
