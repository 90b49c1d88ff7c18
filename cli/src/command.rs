//! Carries out a command line.

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, Parser};
use serde::Serialize;
use serde_json::json;
use tensorlathe_core::{Error, Model, Result};
use tensorlathe_view::{Rearrangement, Style, View};

use crate::args::{Cli, Command, Verifying};
use crate::convert::{Conversion, Converting};
use crate::inputs::or_seeded;
use crate::job::Job;
use crate::outputs::Outputs;
use crate::verify::{self, Verified};
use crate::{bench, json, npz, place, quantize, text};

const SUCCESS: u8 = 0;
/// The model or a check failed.
const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Prints a command's result as text, or as JSON.
struct Printer<'a> {
    job: &'a Job<'a>,
    wants_json: bool,
}

/// Gives the exit status. The first word is the program's name.
pub fn execute(words: Vec<OsString>, job: &Job) -> u8 {
    let printer =
        Printer { job, wants_json: words.iter().take_while(|word| *word != "--").any(|word| word == "--json") };
    let command = match Cli::try_parse_from(words).and_then(|cli| with_known_target(cli.command)) {
        Ok(command) => command,
        Err(usage) => return printer.usage(&usage),
    };
    match carry_out(command, &printer) {
        Ok(true) => SUCCESS,
        Ok(false) => FAILURE,
        Err(error) => {
            job.tell(&format!("error: {error}"));
            printer.error(&error);
            FAILURE
        }
    }
}

/// An output whose name does not fit the options is bad usage, and is refused before the model is read.
fn with_known_target(command: Command) -> std::result::Result<Command, clap::Error> {
    let options = match &command {
        Command::Convert { output, converting, .. } => converting.options(output),
        Command::Grad { output, .. } | Command::Place { output: Some(output), .. } => {
            Converting::default().options(output)
        }
        _ => return Ok(command),
    };
    options.map(|_| command).map_err(|error| Cli::command().error(clap::error::ErrorKind::InvalidValue, error))
}

impl Printer<'_> {
    /// An empty text is not printed.
    fn result(&self, fields: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.wants_json { serde_json::to_string_pretty(fields).map_err(Error::new)? } else { text() };
        if text.is_empty() { Ok(()) } else { self.job.console.print(text.trim_end()) }
    }

    fn error(&self, error: &Error) {
        self.result(&json!({ "error": error }), String::new).ok();
    }

    fn usage(&self, usage: &clap::Error) -> u8 {
        self.job.console.explain_usage(usage);
        if !usage.use_stderr() {
            return SUCCESS;
        }
        let text = usage.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default();
        self.error(&Error::bad_option(cause.trim_start_matches("error: ")));
        BAD_USAGE
    }

    fn conversion(&self, conversion: &Conversion, output: &Path) -> Result<()> {
        if let Some(report) = &conversion.quantization {
            self.job.tell(&format!("wrote {}", output.display()));
            return self.result(conversion, || quantize::text(report));
        }
        let size: u64 = conversion.files.iter().map(|file| file.bytes).sum();
        conversion.changes.iter().for_each(|change| self.job.tell(&change.to_string()));
        self.job.tell(&format!("wrote {} ({size} bytes); `tensorlathe verify` checks it", output.display()));
        self.result(conversion, String::new)
    }
}

/// Says whether the model or the check passed.
fn carry_out(command: Command, printer: &Printer) -> Result<bool> {
    let job = printer.job;
    match command {
        Command::Inspect { model, reading } => {
            let model = reading.open(job, &model)?;
            let report = model.inspect();
            printer.result(&report, || text::report(model.name(), &report))?;
        }
        Command::Convert { model, output, converting, reading } => {
            let conversion = job.convert(&reading.open(job, &model)?, &output, &converting)?;
            printer.conversion(&conversion, &output)?;
        }
        Command::Run { model, output, float16, given, reading } => {
            let model = reading.open(job, &model)?;
            let inputs = or_seeded(given.inputs(job, &model)?, &model)?;
            let outputs = Outputs::new(&job.disk, [output.as_path()])?;
            let gpu = job.accelerator(given.backend, float16)?;
            let run = pollster::block_on(model.runner(gpu.clone()).run(&inputs, &job.progress()))?;
            outputs.finish_with(&output, &npz::encode(&run.outputs)?)?;
            let gpu = gpu.map(|gpu| gpu.name());
            job.tell(&text::placement(gpu.as_deref(), &run.placement));
            let fields = json!({ "outputs": json::types(&run.outputs), "gpu": gpu, "placement": run.placement });
            printer.result(&fields, String::new)?;
        }
        Command::Verify(verifying) => {
            let Verified { passed, text, json } = verify(job, &verifying)?;
            return printer.result(&json, || text).map(|()| passed);
        }
        Command::Grad { model, of, wrt, output, reading } => {
            let gradient = job.gradient(&reading.open(job, &model)?, &of, &wrt)?;
            printer.conversion(&job.convert(&gradient, &output, &Converting::default())?, &output)?;
        }
        Command::Explain { model, explaining, output, given, reading } => {
            let model = reading.open(job, &model)?;
            let outputs = Outputs::new(&job.disk, [output.as_path()])?;
            let (arrays, summary) = job.explain(&model, given.inputs(job, &model)?, given.backend, &explaining)?;
            outputs.finish_with(&output, &npz::encode(&arrays)?)?;
            printer
                .result(&json!({ "arrays": json::types(&arrays), "summary": summary }), || text::printable(&summary))?;
        }
        Command::Bench { model, backend, float16, threads, reading } => {
            // Zero stands for the number of cores.
            tensorlathe_cpu::set_threads(threads.map_or(0, usize::from))?;
            let profile = job.profile(&reading.open(job, &model)?, backend, float16)?;
            printer.result(&profile, || bench::text(&profile))?;
        }
        Command::Place { model, output, reading } => {
            let plan = job.place(&reading.open(job, &model)?, &reading.options(job)?, output.as_deref())?;
            printer.result(&plan, || place::text(&plan))?;
        }
        Command::Diff { model, other, reading } => {
            let models: [Model; 2] = [reading.open(job, &model)?, reading.open_counterpart(job, &other)?];
            let diff = json::diff_of(models.each_ref());
            printer.result(&json::diff(&diff), || text::diff(&diff))?;
        }
        Command::Serve { model, port, site } => job.serve(model.as_deref(), site.as_deref(), port)?,
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "tensorlathe", &mut script);
            job.console.print(&String::from_utf8_lossy(&script))?;
        }
        Command::Picture { model, open_all, flat, hide_arithmetic, reading } => {
            let mut view = View::new(&reading.open(job, &model)?, None);
            view.rearrange(Rearrangement::Style(Style { is_flat: flat, hides_arithmetic: hide_arithmetic }));
            if open_all {
                view.rearrange(Rearrangement::OpenAll(true));
            }
            job.console.print(&json::picture(&view.picture()).to_string())?;
        }
        Command::Ops { format } => {
            let format = serde_json::from_value(format.into()).map_err(Error::bad_option)?;
            job.console.print(&tensorlathe_core::supported_ops(format).join("\n"))?;
        }
        Command::Opt { model, passes, dialect, reading } => {
            let passes: Vec<&str> = passes.iter().map(String::as_str).collect();
            let text = reading.open(job, &model)?.after_passes(&passes, dialect)?;
            printer.result(&json!({ "mlir": text }), || text.clone())?;
        }
    }
    Ok(true)
}

fn verify(job: &Job, verifying: &Verifying) -> Result<Verified> {
    let Verifying { model, other, layout, expected, against_cpu, given, reading } = verifying;
    let other = other.as_ref().map(|other| reading.open_counterpart(job, other)).transpose()?;
    let model = reading.open(job, model)?;
    match (other, given.inputs(job, &model)?) {
        (Some(other), inputs) => job.compare([&model, &other.converted_with(*layout)], inputs, given.backend),
        (None, inputs) if *against_cpu => job.check_against_cpu(&model, inputs, given.backend),
        (None, Some(inputs)) => {
            let arrays = expected.as_ref().map(|path| job.read_expected(path)).transpose()?;
            let name = expected.as_ref().map(|path| path.to_string_lossy());
            job.check_run(&model, inputs, given.backend, name.as_deref().zip(arrays))
        }
        (None, None) => Ok(verify::soundness(&model)),
    }
}
