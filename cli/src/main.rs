//! The `tensorlathe` command.

// These panic on a closed pipe, and `console` does not.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod args;
mod bench;
mod console;
mod disk;
mod inside;
mod json;
mod npz;
mod outputs;
mod place;
mod quantize;
mod serve;
mod text;
mod verify;

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Instant;

use args::{Backend, Cli, Command, Reading};
use clap::{CommandFactory, Parser};
use console::{print, tell, warn};
use indicatif::{ProgressBar, ProgressFinish};
use tensorlathe_core::view::{Diff, Rearrangement, Style, View};
use tensorlathe_core::{Accelerator, ConvertOptions, Error, Model, Result};
use tensorlathe_gpu::Gpu;

/// Passes make many small allocations, and weights a few huge ones. This is faster at both than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    #[cfg(all(unix, not(target_vendor = "apple")))]
    if !std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|folder| std::path::Path::new(&folder).is_absolute()) {
        // Mesa's Vulkan layer looks for a Wayland socket in this folder, and prints "error: …" if none is named.
        // SAFETY: no other thread has started yet.
        unsafe { std::env::set_var("XDG_RUNTIME_DIR", "/dev/null") };
    }
    match pollster::block_on(execute(Cli::parse().command)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            tell(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Says whether the model or the check passed.
async fn execute(command: Command) -> Result<bool> {
    match command {
        Command::Inspect { model, reading, json } => {
            let model = reading.open(&model)?;
            let report = model.inspect();
            print(&if json {
                serde_json::to_string_pretty(&report).map_err(Error::new)?
            } else {
                text::report(model.name(), &report)
            })?;
            Ok(true)
        }
        Command::Convert {
            model: path,
            reading,
            output,
            opset,
            dialect,
            layout,
            fuse_lstm,
            external_data,
            quantizing,
        } => {
            let mut options = ConvertOptions::new(args::target(&output, opset, dialect));
            (options.opset, options.dialect) = (opset, dialect.map(Into::into).unwrap_or_default());
            (options.layout, options.fuse_lstm) = (layout.map(Into::into), fuse_lstm);
            if let Some(recipe) = quantizing.recipe()? {
                return quantizing.run(&reading.open(&path)?, &options, &recipe, &output).await.map(|()| true);
            }
            options.external_data = external_data;
            convert(&reading.open(&path)?, &options, &output).map(|()| true)
        }
        Command::Run { model: path, reading, given, output, float16 } => {
            let model = reading.open(&path)?;
            let inputs = given.inputs_or_random(&model)?;
            outputs::check([output.as_path()])?;
            let gpu = accelerator(given.backend, float16).await?;
            let run = model.runner(gpu.clone()).run(&inputs, &progress_bar()).await?;
            outputs::write(&output, &npz::encode(&run.outputs)?)?;
            tell(&text::placement(gpu.map(|gpu| gpu.name()).as_deref(), &run.placement));
            Ok(true)
        }
        Command::Bench { model, backend, float16, threads, json, reading } => {
            // Zero stands for the number of cores.
            tensorlathe_core::cpu::set_threads(threads.map_or(0, usize::from))?;
            let (model, gpu, start) = (reading.open(&model)?, accelerator(backend, float16).await?, Instant::now());
            let profile = model.profile(gpu, Rc::new(move || start.elapsed().as_secs_f64() * 1e3)).await?;
            let text =
                if json { serde_json::to_string_pretty(&profile).map_err(Error::new)? } else { bench::text(&profile) };
            print(text.trim_end()).map(|()| true)
        }
        Command::Place { model: path, json, output, reading } => {
            let to = output.as_ref().map(|output| args::target(output, None, None));
            let model = reading.open(&path)?;
            let plan = model.plan(&tensorlathe_gpu::has_kernel);
            if let Some((output, to)) = output.zip(to) {
                place::export(&model, &reading.options()?, &plan, to, &output)?;
            }
            print(&if json { serde_json::to_string_pretty(&plan).map_err(Error::new)? } else { place::text(&plan) })?;
            Ok(true)
        }
        Command::Diff { model, other, json, reading } => {
            let [first, second] =
                [reading.open(&model)?, open_counterpart(&other, &reading)?].map(|own| View::new(&own, None));
            let diff = Diff::new(&first, &second);
            print(&if json { format!("{:#}", json::diff(&diff)) } else { text::diff(&diff) }).map(|()| true)
        }
        Command::Picture { model, open_all, flat, hide_arithmetic, reading } => {
            let mut view = View::new(&reading.open(&model)?, None);
            view.rearrange(Rearrangement::Style(Style { is_flat: flat, hides_arithmetic: hide_arithmetic }));
            if open_all {
                view.rearrange(Rearrangement::OpenAll(true));
            }
            print(&json::picture(&view.picture()).to_string()).map(|()| true)
        }
        Command::Serve { model, port, site } => serve::serve(model.as_deref(), site.as_deref(), port).map(|()| true),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "tensorlathe", &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| true)
        }
        Command::Ops { format } => {
            let format = serde_json::from_value(format.into()).map_err(Error::new)?;
            print(&tensorlathe_core::supported_ops(format).join("\n")).map(|()| true)
        }
        Command::Opt { model, passes, dialect, reading } => {
            let passes: Vec<&str> = passes.iter().map(String::as_str).collect();
            print(reading.open(&model)?.after_passes(&passes, dialect.map(Into::into))?.trim_end())?;
            Ok(true)
        }
        Command::Grad { model: path, of, wrt, output, reading } => {
            let options = ConvertOptions::new(args::target(&output, None, None));
            let model = reading.open(&path)?;
            model.gradient_warning().inspect(|warning| warn(warning));
            let gradient = model.gradient(&of, &wrt.iter().map(String::as_str).collect::<Vec<_>>())?;
            convert(&gradient, &options, &output).map(|()| true)
        }
        Command::Explain { model, explaining, given, reading } => {
            print(&text::printable(&explaining.run(&reading.open(&model)?, &given).await?)).map(|()| true)
        }
        Command::Verify { model, other: None, reading, given, expected, against_cpu, .. } => {
            verify::alone(&model, &reading, &given, expected.as_deref(), against_cpu).await
        }
        Command::Verify { model, other: Some(other), reading, given, layout, .. } => {
            verify::pair([&model, &other], &reading, &given, layout.map(Into::into)).await
        }
    }
}

fn convert(model: &Model, options: &ConvertOptions, output: &std::path::Path) -> Result<()> {
    outputs::check([output])?;
    let name = output.file_name().unwrap_or_default();
    let mut files = outputs::Outputs::default();
    let mut size = 0;
    let mut sink = |name: &str, bytes: &[u8]| {
        size += bytes.len();
        files.append(&output.with_file_name(name), bytes)
    };
    let (result, changes) = model.convert_into(options, Some(&name.to_string_lossy()), &mut sink, &progress_bar())?;
    files.finish()?;
    changes.iter().for_each(|change| tell(&change.to_string()));
    result.conversion_warnings().iter().for_each(|warning| warn(warning));
    tell(&format!("wrote {} ({size} bytes); `tensorlathe verify` checks it", output.display()));
    Ok(())
}

/// It takes the share that is done. It is drawn only on a terminal, and goes when it is dropped.
fn progress_bar() -> impl Fn(f32) {
    let bar = ProgressBar::new(1000).with_finish(ProgressFinish::AndClear);
    move |share| bar.set_position((share * 1000.0) as u64)
}

/// The second model may be a sibling of the first, to which the options apply too, or its conversion, which already
/// has the shapes and cuts and no longer the names that they refer to.
fn open_counterpart(path: &std::path::Path, reading: &Reading) -> Result<Model> {
    reading.open(path).or_else(|_| Reading::default().open(path))
}

async fn accelerator(backend: Option<Backend>, float16: bool) -> Result<Option<Rc<dyn Accelerator>>> {
    let gpu = match backend {
        Some(Backend::Cpu) => None,
        Some(Backend::Gpu) => Some(Gpu::open().await?),
        None => Gpu::open().await.ok().filter(|gpu| !gpu.is_software()),
    };
    if float16 && !gpu.as_ref().is_some_and(|gpu| gpu.allow_float16(true)) {
        tell("there is no GPU that multiplies in float16, so this is float32");
    }
    Ok(gpu.map(|gpu| Rc::new(gpu) as _))
}
