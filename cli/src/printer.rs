//! Shows a command's result or its error, as text or as JSON.

use std::path::Path;

use serde::Serialize;
use serde_json::json;
use tensorlathe_core::{Error, Result};

use crate::convert::Conversion;
use crate::job::Job;
use crate::{convert_language, firmware, quantize};

pub struct Printer<'a> {
    pub job: &'a Job<'a>,
    pub wants_json: bool,
}

impl Printer<'_> {
    /// Prints `fields` if JSON is wanted, and otherwise the text, unless that is empty.
    pub fn result(&self, fields: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.wants_json { serde_json::to_string_pretty(fields).map_err(Error::new)? } else { text() };
        if text.is_empty() { Ok(()) } else { self.job.console.print(text.trim_end()) }
    }

    /// Prints a result that has no text form, if JSON is wanted.
    pub fn json_only(&self, fields: &impl Serialize) -> Result<()> {
        self.result(fields, String::new)
    }

    pub fn error(&self, error: &Error) {
        self.job.tell(&format!("error: {error}"));
        self.json_only(&json!({ "error": error })).ok();
    }

    /// Shows the help, the version or a mistake in the command line. clap gives all three as errors.
    pub fn usage(&self, usage: &clap::Error) {
        self.job.console.explain_usage(usage);
        if usage.use_stderr() {
            let text = usage.to_string();
            let first_paragraph = text.split("\n\n").next().unwrap_or_default();
            let error = Error::bad_option(first_paragraph.trim_start_matches("error: "));
            self.json_only(&json!({ "error": error })).ok();
        }
    }

    pub fn conversion(&self, conversion: &Conversion, output: &Path) -> Result<()> {
        if let Some(fit) = &conversion.fit {
            self.job.tell(&format!("{}\n{}", fit.summary, fit.basis));
        }
        if let Some(footprint) = &conversion.memory {
            self.job.tell(&firmware::footprint_text(footprint));
        }
        let header = firmware::header_of(output).map(|header| format!(" and {}", header.display()));
        // The code alone goes to the standard output, so that it can be saved as a program.
        if let Some(code) = conversion.snippet.as_ref().filter(|_| !self.wants_json) {
            self.job.tell(&format!("wrote {}", output.display()));
            if let Some(report) = &conversion.quantization {
                self.job.tell(quantize::report_text(report).trim_end());
            }
            return self.result(conversion, || code.clone());
        }
        if let Some(report) = &conversion.quantization {
            self.job.tell(&format!("wrote {}{}", output.display(), header.unwrap_or_default()));
            return self.result(conversion, || quantize::report_text(report));
        }
        if let Some(report) = &conversion.language {
            self.result(conversion, || convert_language::report_text(report))?;
            self.job
                .tell(&format!("wrote {}; `tensorlathe verify SOURCE RESULT` tells what that cost", output.display()));
            return Ok(());
        }
        for change in &conversion.changes {
            self.job.tell(&change.to_string());
        }
        if let Some(header) = header {
            let advice = "a .tflite file with `--for micro` has the same bytes, and `tensorlathe verify` checks that";
            self.job.tell(&format!("wrote {}{header}; {advice}", output.display()));
            return self.json_only(conversion);
        }
        let size: u64 = conversion.files.iter().map(|file| file.bytes).sum();
        self.job.tell(&format!("wrote {} ({size} bytes); `tensorlathe verify` checks it", output.display()));
        self.json_only(conversion)
    }
}
