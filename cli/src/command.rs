//! Carries out a command line.

use std::ffi::OsString;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use serde_json::json;
use tensorlathe_core::{Error, Model, Profile, Result};

use crate::args::{Cli, Command, Verifying};
use crate::checkpoint::{Opened, Query, are_weight_files, names_safetensors};
use crate::convert::Converting;
use crate::diff::Comparison;
use crate::explain::Explaining;
use crate::fit::Inspected;
use crate::inputs::Feeding;
use crate::job::Job;
use crate::outputs::Outputs;
use crate::printer::Printer;
use crate::verify::{self, Verified};
use crate::{bench, checkpoint_text, generate, json, npz, place, run, text, trace};

const SUCCESS: u8 = 0;
/// The model or a check failed.
const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Gives the exit status. The first word is the program's name.
pub fn execute(words: Vec<OsString>, job: &Job) -> u8 {
    // This is looked for by hand, so that a line which does not parse is reported as JSON too.
    let wants_json = words.iter().take_while(|word| *word != "--").any(|word| word == "--json");
    let printer = Printer { job, wants_json };
    let command = match parse(words) {
        Ok(command) => command,
        Err(usage) => {
            printer.usage(&usage);
            let is_mistake = usage.use_stderr();
            return if is_mistake { BAD_USAGE } else { SUCCESS };
        }
    };
    match carry_out(command, &printer) {
        Ok(status) => status,
        Err(error) => {
            printer.error(&error);
            FAILURE
        }
    }
}

fn parse(words: Vec<OsString>) -> std::result::Result<Command, clap::Error> {
    let command = Cli::try_parse_from(words)?.command;
    check_target(&command).map_err(|error| Cli::command().error(ErrorKind::InvalidValue, error))?;
    Ok(command)
}

/// An output whose name does not fit the options is bad usage, and is refused before the model is read.
fn check_target(command: &Command) -> Result<()> {
    match command {
        Command::Convert { output, converting, .. } if names_safetensors(output) => converting.refuse_for_safetensors(),
        Command::Convert { output, converting, .. } => converting.options(output).map(drop),
        Command::Grad { output, .. } | Command::Place { output: Some(output), .. } => {
            Converting::default().options(output).map(drop)
        }
        _ => Ok(()),
    }
}

/// Gives the exit status. A check that fails has a result to print, and so is not an `Err`.
fn carry_out(command: Command, printer: &Printer) -> Result<u8> {
    let job = printer.job;
    match command {
        Command::Inspect { model, profile, searching, reading } => {
            let query = searching.query();
            let opened = reading.open_preferring_weights(job, &model, query != Query::default())?;
            inspect(printer, opened, &query, profile)?;
        }
        Command::Convert { model, output, converting, reading } => {
            match reading.open_preferring_weights(job, &model, names_safetensors(&output))? {
                Opened::Model(model) => printer.conversion(&job.convert(&model, &output, &converting)?, &output)?,
                Opened::Checkpoint(checkpoint) => {
                    let conversion = job.convert_checkpoint(&checkpoint, &output)?;
                    job.tell(&conversion.remark());
                    printer.json_only(&conversion)?;
                }
            }
        }
        Command::Edit(editing) => crate::edit::edit(printer, &editing)?,
        Command::Run { model: path, output, labels, text, float16, feeding, reading } => {
            let model = reading.open(job, &path)?;
            let given =
                if text.is_empty() { feeding.fed(job, &model)? } else { Some(job.feed_text(&model, &path, &text)?) };
            run::run(printer, &model, given, feeding.backend, labels.as_deref(), float16, &output)?;
        }
        Command::Trace(tracing) => trace::trace(printer, &tracing)?,
        Command::Generate { model, generating, reading } => {
            generate::generate(printer, &reading.open(job, &model)?, &model, &generating)?;
        }
        Command::Verify(verifying) => {
            let Verified { passed, text, json } = verify(job, &verifying)?;
            printer.result(&json, || text)?;
            if !passed {
                return Ok(FAILURE);
            }
        }
        Command::Grad { model, of, wrt, output, reading } => {
            let gradient = job.gradient(&reading.open(job, &model)?, &of, &wrt)?;
            let conversion = job.convert(&gradient, &output, &Converting::default())?;
            printer.conversion(&conversion, &output)?;
        }
        Command::Explain { model, explaining, output, feeding, reading } => {
            explain(printer, &reading.open(job, &model)?, &feeding, &explaining, &output)?;
        }
        Command::Bench { model, float16, threads, feeding, reading } => {
            // Zero stands for the number of cores.
            tensorlathe_cpu::set_threads(threads.map_or(0, usize::from));
            let model = reading.open(job, &model)?;
            let profile = job.profile(&model, feeding.inputs(job, &model)?, feeding.backend, float16)?;
            printer.result(&profile, || bench::profile_text(&profile))?;
        }
        Command::Place { model, output, reading } => {
            let plan = job.place(&reading.open(job, &model)?, &reading.options(job)?, output.as_deref())?;
            printer.result(&plan, || place::plan_text(&plan))?;
        }
        Command::Diff { model, other, reading } => {
            match reading.open_preferring_weights(job, &model, are_weight_files([&model, &other]))? {
                Opened::Model(model) => {
                    let other = reading.open_counterpart(job, &other)?;
                    let comparison = Comparison::new([&model, &other]);
                    printer.result(&comparison.json(), || comparison.text())?;
                }
                Opened::Checkpoint(checkpoint) => {
                    let comparison = checkpoint.compare(&job.open_checkpoint(&other)?, &job.progress())?;
                    let lines = || text::printable(&(checkpoint_text::differences(&comparison) + &comparison.summary));
                    printer.result(&comparison, lines)?;
                }
            }
        }
        Command::Serve { model, port, site } => job.serve(model.as_deref(), site.as_deref(), port)?,
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "tensorlathe", &mut script);
            job.console.print(&String::from_utf8_lossy(&script))?;
        }
        Command::Picture { model, viewing, reading } => {
            job.console.print(&viewing.picture_of(&reading.open(job, &model)?)?.to_string())?;
        }
        Command::Ops { format } => {
            // Each row of the table of formats is accepted, by its name in JSON.
            let format = serde_json::from_value(format.into()).map_err(Error::bad_option)?;
            job.console.print(&tensorlathe_core::supported_ops(format).join("\n"))?;
        }
        Command::Opt { model, passes, dialect, reading } => {
            let passes: Vec<&str> = passes.iter().map(String::as_str).collect();
            let text = reading.open(job, &model)?.after_passes(&passes, dialect)?;
            printer.result(&json!({ "mlir": text }), || text.clone())?;
        }
    }
    Ok(SUCCESS)
}

fn inspect(printer: &Printer, opened: Opened, query: &Query, profile: Option<Profile>) -> Result<()> {
    match opened {
        Opened::Model(_) if *query != Query::default() => {
            Err(Error::bad_option("--search and --statistics are for weights without a graph"))
        }
        Opened::Model(model) => {
            let inspected = Inspected::of(&model, profile)?;
            printer.result(&inspected, || inspected.text(model.name()))
        }
        Opened::Checkpoint(_) if profile.is_some() => Err(Error::bad_option("--for needs a model that has a graph")),
        Opened::Checkpoint(checkpoint) => {
            let report = checkpoint.inspect(query, &printer.job.progress())?;
            printer.result(&report, || checkpoint_text::report(&report))
        }
    }
}

/// Saves an explanation as an .npz file, and prints its summary.
fn explain(printer: &Printer, model: &Model, feeding: &Feeding, explaining: &Explaining, output: &Path) -> Result<()> {
    let job = printer.job;
    let files = Outputs::new(&job.disk, [output])?;
    let inputs = feeding.inputs(job, model)?;
    let (arrays, summary) = job.explain(model, inputs, feeding.backend, explaining)?;
    files.finish_with(output, &npz::encode(&arrays)?)?;

    let fields = json!({ "arrays": json::types(&arrays), "summary": summary });
    printer.result(&fields, || text::printable(&summary))
}

/// Makes the kind of check that the options ask for.
fn verify(job: &Job, verifying: &Verifying) -> Result<Verified> {
    let Verifying {
        model: path,
        other: other_path,
        layout,
        scaled_inside,
        expected,
        against_cpu,
        feeding,
        on_text,
        reading,
    } = verifying;
    let opened = if other_path.is_some() { reading.open_entries(job, path)? } else { reading.open_any(job, path)? };
    let model = match (opened, other_path) {
        (Opened::Checkpoint(checkpoint), Some(other)) => {
            return job.compare_checkpoints([&checkpoint, &job.open_checkpoint(other)?]);
        }
        (opened, _) => opened.model()?,
    };
    let other = other_path.as_ref().map(|path| reading.open_counterpart(job, path)).transpose()?;
    let inputs = feeding.inputs(job, &model)?;
    if let Some((other, other_path)) = other.zip(other_path.as_ref()) {
        let files_of = |side: usize| job.tokenizer_files([path, other_path][side], None);
        if inputs.is_none()
            && let Some(verified) = job.compare_on_text([&model, &other], &files_of, on_text, feeding.backend)?
        {
            return Ok(verified);
        }
        let scaling = scaled_inside.then(|| feeding.media.scaling(Default::default()).unwrap_or_default());
        return job.compare([&model, &other.converted_with(*layout).scaling_inside(scaling)], inputs, feeding.backend);
    }
    if *against_cpu {
        return job.check_against_cpu(&model, inputs, feeding.backend);
    }
    let Some(inputs) = inputs else { return Ok(verify::soundness(&model)) };
    let Some(path) = expected else { return job.check_run(&model, inputs, feeding.backend, None) };
    let expected_outputs = job.read_expected(path)?;
    job.check_run(&model, inputs, feeding.backend, Some((&path.to_string_lossy(), expected_outputs)))
}
