//! The engine: the core and the GPU backend, behind requests from the page. It runs in a worker.

mod clock;
mod files;
mod inspector;
mod trying;

use std::rc::Rc;

use files::Entry;
use inspector::Inspector;
use js_sys::{Function, Uint8Array};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tensorlathe_core::{
    Accelerator, Change, ConvertOptions, DType, Dialect, Error, ErrorKind, Format, ImageLayout, Model, OpenOptions,
    Quantized, Result, Runner, Tensor,
};
use tensorlathe_debug::Feed;
use tensorlathe_gpu::Gpu;
use tensorlathe_quantize::Recipe;
use wasm_bindgen::prelude::*;

fn main() {}

/// A check holds two models and their packed weights, in the 4 GiB that wasm has.
const MOST_CHECKED_BYTES: u64 = 3 << 29;

#[wasm_bindgen]
#[derive(Default)]
pub struct Engine {
    model: Option<Model>,
    inspector: Inspector,
    /// The last conversion's result.
    converted: Option<Model>,
    changes: Vec<Change>,
    conversion_warnings: Vec<String>,
    gpu: Option<Result<Rc<Gpu>>>,
    runner: Option<(Option<Backend>, Runner)>,
    trial: Option<tensorlathe_debug::Trial>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Backend {
    Gpu,
    Cpu,
}

#[derive(Deserialize)]
struct Open {
    files: Vec<Entry>,
    options: OpenOptions,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Convert {
    to: Format,
    opset: Option<i64>,
    dialect: Option<Dialect>,
    layout: Option<ImageLayout>,
    fuse_lstm: Option<bool>,
    external_data: Option<bool>,
}

impl From<Convert> for ConvertOptions {
    fn from(Convert { to, opset, dialect, layout, fuse_lstm, external_data }: Convert) -> Self {
        let mut options = Self::new(to);
        options.opset = opset;
        options.dialect = dialect.unwrap_or_default();
        options.layout = layout;
        options.fuse_lstm = fuse_lstm.unwrap_or_default();
        options.external_data = external_data.unwrap_or_default();
        options
    }
}

#[derive(Deserialize)]
struct Quantize {
    target: Convert,
    /// JSON.
    recipe: String,
    data: Option<Vec<Entry>>,
    backend: Option<Backend>,
}

#[derive(Deserialize)]
struct Verify {
    /// Without files, the last conversion is checked.
    files: Option<Vec<Entry>>,
    backend: Option<Backend>,
}

#[derive(Deserialize)]
struct Run {
    #[serde(default)]
    inputs: Vec<NamedTensor>,
    backend: Option<Backend>,
    float16: Option<bool>,
}

#[derive(Deserialize)]
struct ReadInputs {
    data: Vec<Entry>,
    feed: Feed,
}

#[derive(Serialize)]
struct Tensors {
    tensors: Vec<NamedTensor>,
    warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct NamedTensor {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    bytes: Uint8Array,
}

impl From<(String, Tensor)> for NamedTensor {
    fn from((name, tensor): (String, Tensor)) -> Self {
        Self { name, dtype: tensor.dtype(), shape: tensor.shape().to_vec(), bytes: tensor.bytes().into() }
    }
}

fn parse<T: DeserializeOwned>(args: JsValue) -> Result<T> {
    serde_wasm_bindgen::from_value(args).map_err(|error| Error::bad_option(format!("bad arguments: {error}")))
}

fn reply(result: &impl Serialize) -> Result<JsValue> {
    result.serialize(&serde_wasm_bindgen::Serializer::json_compatible()).map_err(Error::new)
}

#[wasm_bindgen]
impl Engine {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// A failure rejects with the error's fields.
    pub async fn call(
        &mut self,
        method: String,
        args: JsValue,
        progress: Function,
    ) -> std::result::Result<JsValue, JsValue> {
        let outcome = self.serve(&method, args, &|share| drop(progress.call1(&JsValue::NULL, &share.into()))).await;
        outcome.map_err(|error| reply(&error).unwrap_or_default())
    }
}

impl Engine {
    async fn serve(&mut self, method: &str, args: JsValue, progress: &dyn Fn(f32)) -> Result<JsValue> {
        if method == "open" {
            let Open { files, options } = parse(args)?;
            let report = self.model.insert(Model::open(&files::gather(files), &options)?).overview();
            return reply(&[report.inputs, report.optional_inputs].concat());
        }
        if method == "try" {
            let (opening, question, data, backend): (Option<Open>, _, Option<Vec<Entry>>, _) = parse(args)?;
            if let Some(Open { files, options }) = opening {
                self.model = Some(Model::open(&files::gather(files), &options)?);
            }
            let model = self.model()?;
            let gpu = self.accelerator(backend, None).await?;
            return reply(
                &trying::answer(&model, &mut self.trial, question, data.map(files::gather), gpu, progress).await?,
            );
        }
        let model = self.model()?;
        match method {
            "inspect" => reply(&model.inspect()),
            "edit" => {
                self.model = Some(model.edited(&parse(args)?)?);
                self.runner = None;
                reply(&())
            }
            "compare" => {
                let other = Model::open(&files::gather(parse(args)?), &OpenOptions::default())?;
                reply(&self.inspector.show(1, &other))
            }
            "show" => reply(&self.inspector.show(0, &model)),
            "view" => parse(args).and_then(|(side, ask)| self.inspector.answer(side, ask)),
            "convert" => {
                let options = parse::<Convert>(args)?.into();
                let mut written = files::Written::default();
                let mut sink = |name: &str, bytes: &[u8]| {
                    written.append(name, bytes);
                    Ok(())
                };
                let (converted, changes) = model.convert_into(&options, None, &mut sink, progress)?;
                self.changes = changes;
                self.conversion_warnings = converted.conversion_warnings().to_vec();
                self.converted = Some(converted);
                Ok(written.files().into())
            }
            "quantize" => {
                let Quantize { target, recipe, data, backend } = parse(args)?;
                let recipe = Recipe::from_json(&recipe)?;
                let data = data.map(files::gather);
                let gpu = self.accelerator(backend, None).await?;
                let Quantized { converted, report, recipe } =
                    model.quantize(&target.into(), &recipe, data.as_ref(), gpu, progress).await?;
                self.changes = converted.changes;
                self.conversion_warnings = converted.model.conversion_warnings().to_vec();
                let file = files::file(converted.model.name(), &converted.bytes);
                Ok(js_sys::Array::of3(&file, &reply(&report)?, &recipe.to_json()?.into()).into())
            }
            "previews" => {
                let (data, images) = parse(args)?;
                reply(&model.previews(&files::gather(data), &images)?)
            }
            "inputs" => {
                let ReadInputs { data, feed } = parse(args)?;
                let fed = feed.inputs(&model, &files::gather(data))?;
                let is_random = fed.origins.iter().map(|origin| origin == "random");
                let random = fed.inputs.iter().zip(is_random).filter(|(_, is_random)| *is_random);
                let mut warnings = fed.notes;
                warnings.extend(
                    random.map(|((name, _), _)| format!("no file is for the input \"{name}\", so it is random")),
                );
                reply(&Tensors { tensors: fed.inputs.into_iter().map(NamedTensor::from).collect(), warnings })
            }
            "changes" => reply(&self.changes),
            "conversion_warnings" => reply(&self.conversion_warnings),
            "verify" => {
                let Verify { files, backend } = parse(args)?;
                if model.size() > MOST_CHECKED_BYTES {
                    let message = "the model is too large to check in a browser; use `tensorlathe verify`";
                    return Err(Error::of_kind(ErrorKind::Limit, message.into()).about_file(model.name()));
                }
                let other = match files {
                    Some(files) => Model::open(&files::gather(files), &OpenOptions::default())?,
                    None => self.converted.take().ok_or_else(|| Error::new("nothing has been converted"))?,
                };
                reply(&model.compare(&other, None, self.accelerator(backend, None).await?, progress).await?)
            }
            "profile" => {
                let Run { backend, float16, .. } = parse(args)?;
                reply(&model.profile(self.accelerator(backend, float16).await?, Rc::new(clock::now)).await?)
            }
            "cluster" => {
                let (at, options): (usize, OpenOptions) = parse(args)?;
                let plan = model.plan(&tensorlathe_gpu::has_kernel);
                let cluster = plan.clusters.get(at).ok_or_else(|| Error::new("there is no such cluster"))?;
                self.model = Some(model.of_cluster(cluster, &options)?);
                reply(&())
            }
            "run" => self.run(&model, parse(args)?, progress).await,
            _ => Err(Error::new(format!("there is no request \"{method}\""))),
        }
    }

    fn model(&self) -> Result<Model> {
        self.model.clone().ok_or_else(|| Error::new("no model is open"))
    }

    /// Unless a backend is asked for, the GPU if the browser has one.
    async fn accelerator(
        &mut self,
        backend: Option<Backend>,
        float16: Option<bool>,
    ) -> Result<Option<Rc<dyn Accelerator>>> {
        if backend == Some(Backend::Cpu) {
            return Ok(None);
        }
        if self.gpu.is_none() {
            self.gpu = Some(Gpu::open().await.map(Rc::new));
        }
        let gpu = self.gpu.clone().transpose();
        let gpu = if backend.is_some() { gpu? } else { gpu.unwrap_or_default() };
        Ok(gpu.inspect(|gpu| _ = gpu.allow_float16(float16 == Some(true))).map(|gpu| gpu as _))
    }

    async fn run(&mut self, model: &Model, request: Run, progress: &dyn Fn(f32)) -> Result<JsValue> {
        let Run { inputs, backend, float16 } = request;
        let tensor = |input: NamedTensor| {
            let tensor = Tensor::from_bytes(input.dtype, &input.shape, input.bytes.to_vec());
            Ok((
                input.name.clone(),
                tensor.map_err(|error| error.blaming_the_caller().within(format!("input \"{}\"", input.name)))?,
            ))
        };
        let inputs = inputs.into_iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let gpu = self.accelerator(backend, float16).await?;
        let kept =
            self.runner.take().filter(|(own, _)| *own == backend).unwrap_or_else(|| (backend, model.runner(gpu)));
        let run = self.runner.insert(kept).1.run(&inputs, progress).await?;
        let mut warnings = run.placement.fallbacks();
        if let (None, Some(Err(error))) = (backend, &self.gpu) {
            warnings.push(format!("the model ran on the CPU, since {error}"));
        }
        reply(&Tensors { tensors: run.outputs.into_iter().map(NamedTensor::from).collect(), warnings })
    }
}
