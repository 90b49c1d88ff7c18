//! Gives a graph the inputs, outputs and states that Core ML can have.

use std::collections::HashSet;

use tensorlathe_builder::Builder;
use tensorlathe_format::app::{PictureInput, picture_input};
use tensorlathe_format::{Conversion, FloatPrecision};
use tensorlathe_ir::{Constant, DType, Dim, Graph, Port, Result, State, Symbol, Tensor, Type, ValueId};

use crate::description::Interface;
use crate::target_limits::{IOS_WITH_FLOAT16_PORTS, IOS_WITH_STATE, MOST_AXES, port_dtype};
use crate::write_names::identifier;

/// The state that is 0 until the first run, for variables that do not start as zeros.
const HAS_RUN: &str = "has_run";

/// The labels that are asked for, or else those of a source that is a classifier of Core ML's.
pub fn labels<'a>(conversion: &'a Conversion) -> &'a [String] {
    match conversion.source.extras::<Interface>() {
        Some(interface) if conversion.app.labels.is_empty() && conversion.keeps_ports => &interface.labels,
        _ => &conversion.app.labels,
    }
}

/// The input that is to take pictures.
pub fn picture(graph: &Graph, conversion: &Conversion) -> Option<PictureInput> {
    conversion.app.pixels.and_then(|_| picture_input(graph))
}

pub fn with_ports_of_core_ml(graph: &Graph, conversion: &Conversion) -> Result<Graph> {
    let adapter = Adapter { b: Builder::after(graph), graph, conversion, fixed: sizes_fixed_at_1(graph, conversion) };
    let b = &adapter.b;
    let first_state = graph.given_inputs().len();
    let first_next_state = graph.given_outputs().len();
    let is_held: Vec<bool> = graph.state_inputs().iter().map(|port| adapter.holds_state(port)).collect();
    let is_state = |position: usize, first: usize| position.checked_sub(first).is_some_and(|index| is_held[index]);
    let picture = picture(graph, conversion);

    let mut inputs = Vec::new();
    for (position, port) in graph.inputs.iter().enumerate() {
        let ty = match picture.filter(|picture| picture.position == position) {
            Some(picture) => adapter.picture_type(port, picture)?,
            None if is_state(position, first_state) => state_type(graph.ty(port.value)),
            None => adapter.input_type(port)?,
        };
        inputs.push(b.input(&port.name, ty));
    }
    let mut starts_otherwise = Vec::new();
    for (state, &is_held) in graph.states.iter().zip(&is_held) {
        starts_otherwise.push(is_held && !is_zeros(&state.initial)?);
    }
    let has_run = starts_otherwise.contains(&true).then(|| b.input(HAS_RUN, Type::new(DType::F16, vec![Dim::ONE])));

    let mut args = Vec::new();
    for (position, (port, mut input)) in graph.inputs.iter().zip(inputs).enumerate() {
        b.set_origin(port.name.as_str().into());
        let ty = adapter.ty(port);
        if picture.is_some_and(|picture| picture.position == position && picture.channel_axis + 1 == ty.rank()) {
            input = b.transpose(input, &[0, 2, 3, 1])?;
        }
        let mut arg = b.cast(b.reshape(input, ty.dims)?, ty.dtype)?;
        if let Some((index, has_run)) = position.checked_sub(first_state).zip(has_run)
            && starts_otherwise[index]
        {
            let is_later_run = b.less(0.0, b.reshape(has_run, vec![])?)?;
            arg = b.select(is_later_run, arg, b.constant(graph.states[index].initial.clone()))?;
        }
        args.push(arg);
    }

    let mut outputs = Vec::new();
    let mut next_states = Vec::new();
    for (position, (port, value)) in graph.outputs.iter().zip(b.inline(graph, &args)?).enumerate() {
        b.set_origin(port.name.as_str().into());
        if is_state(position, first_next_state) {
            let value = b.cast(b.with_rank(value, 1)?, DType::F16)?;
            next_states.push(Port { name: port.name.clone(), value });
        } else {
            outputs.push(Port { name: port.name.clone(), value: adapter.output(port, value)? });
        }
    }
    if let Some(has_run) = has_run {
        next_states.push(Port { name: format!("{HAS_RUN}_next"), value: b.max(has_run, 1.0)? });
    }

    let mut adapted = b.finish([outputs, next_states].concat());
    let held = adapted.inputs.drain(first_state..).zip(is_held.iter().chain([&true]));
    let (held, carried): (Vec<_>, Vec<_>) = held.partition(|(_, is_held)| **is_held);
    adapted.inputs.extend(carried.into_iter().map(|(port, _)| port));
    for (port, _) in held {
        let shape = adapted.ty(port.value).shape().unwrap_or_default();
        let initial = Constant::splat(Tensor::from_ints(DType::F16, &[], vec![0])?, &shape)?;
        adapted.states.push(State { name: port.name.clone(), initial });
        adapted.inputs.push(port);
    }
    check_names(&adapted, conversion)?;
    Ok(adapted)
}

/// A picture has no batch, and a classifier has one score for each label.
fn sizes_fixed_at_1(graph: &Graph, conversion: &Conversion) -> Vec<Symbol> {
    let label_count = labels(conversion).len() as i64;
    let mut batches: Vec<&Dim> = Vec::new();
    if let Some(picture) = picture(graph, conversion)
        && let [batch, _, _, _] = &graph.ty(graph.inputs[picture.position].value).dims[..]
    {
        batches.push(batch);
    }
    for port in graph.given_outputs().iter().filter(|_| label_count > 0) {
        if let [batch, rest @ ..] = &graph.ty(port.value).dims[..]
            && Dim::product(rest).is(label_count)
        {
            batches.push(batch);
        }
    }
    let fixed: Vec<Symbol> =
        batches.into_iter().filter_map(Dim::symbol).filter(|size| size.is_input()).cloned().collect();
    for size in &fixed {
        let name = size.name();
        conversion
            .pipeline
            .warn(format!("the size {name} is fixed at 1, since Core ML's pictures and classifiers have no batch"));
    }
    fixed
}

fn state_type(ty: &Type) -> Type {
    Type::new(DType::F16, if ty.rank() == 0 { vec![Dim::ONE] } else { ty.dims.clone() })
}

fn is_zeros(constant: &Constant) -> Result<bool> {
    let elements = constant.splat_element().cloned().map_or_else(|| constant.tensor(), Ok)?;
    Ok(elements.bytes().iter().all(|&byte| byte == 0))
}

/// Each input, output and state needs a name that no other has.
fn check_names(graph: &Graph, conversion: &Conversion) -> Result<()> {
    let mut names = HashSet::new();
    for port in graph.inputs.iter().chain(graph.given_outputs()) {
        ensure_option!(
            names.insert(&port.name),
            "two inputs or outputs would both be named \"{}\" in Core ML; rename one",
            port.name
        );
    }
    let lowered = conversion.lowered;
    let respelled = lowered.inputs.iter().chain(&lowered.outputs).filter(|port| identifier(&port.name) != port.name);
    let changes = Vec::from_iter(respelled.map(|port| format!("\"{}\" becomes {}", port.name, identifier(&port.name))));
    if !changes.is_empty() {
        conversion.pipeline.warn(format!("Core ML's names are identifiers, so {}", changes.join(", ")));
    }
    Ok(())
}

struct Adapter<'a> {
    b: Builder,
    graph: &'a Graph,
    conversion: &'a Conversion<'a>,
    fixed: Vec<Symbol>,
}

impl Adapter<'_> {
    fn warn(&self, text: String) {
        self.conversion.pipeline.warn(text);
    }

    /// A port's type in the source, at the sizes that are fixed.
    fn ty(&self, port: &Port) -> Type {
        let ty = self.graph.ty(port.value);
        let fix = |dim: &Dim| dim.substitute(&|symbol| self.fixed.contains(symbol).then_some(Dim::ONE));
        ty.with_dims(ty.dims.iter().map(fix).collect())
    }

    /// Core ML's state is `float16` of a fixed shape. Any other variable is an input and an output.
    fn holds_state(&self, port: &Port) -> bool {
        let ty = self.graph.ty(port.value);
        let options = &self.conversion.options;
        let is_exact = matches!(ty.dtype, DType::F16 | DType::Bool | DType::I8 | DType::U8);
        let name = &port.name;
        let obstacle = if options.ios.is_some_and(|ios| ios < IOS_WITH_STATE) {
            format!("Core ML has state only from iOS {IOS_WITH_STATE} on")
        } else if ty.count().is_none_or(|count| count == 0) || ty.rank() > MOST_AXES {
            format!("Core ML's state cannot have the shape of {ty}")
        } else if is_exact {
            return true;
        } else if ty.dtype.is_float() && options.precision != Some(FloatPrecision::Float32) {
            self.warn("Core ML keeps the state in float16, so that must stay within ±65504".into());
            return true;
        } else {
            format!("Core ML's state is float16, which does not hold {}", ty.dtype)
        };
        self.warn(format!(
            "the variable \"{name}\" is an input and an output, for the app to carry over, since {obstacle}"
        ));
        false
    }

    /// The element type of the array for a port of the type `ty`.
    fn array_dtype(&self, port: &Port, ty: &Type, takes_float16: bool) -> Result<DType> {
        let name = &port.name;
        if !ty.dtype.is_numeric() || ty.rank() > MOST_AXES || ty.dims.iter().any(|dim| dim.is(0)) {
            unsupported!(
                "\"{name}\" is {ty}, but Core ML's arrays hold numbers, have up to 5 axes and are never empty"
            );
        }
        let takes_float16 =
            takes_float16 && self.conversion.options.ios.is_none_or(|ios| ios >= IOS_WITH_FLOAT16_PORTS);
        let dtype = if ty.dtype == DType::F16 && !takes_float16 { DType::F32 } else { port_dtype(ty.dtype) };
        if dtype != ty.dtype {
            self.warn(format!("\"{name}\" is {dtype} in the result, and not {}", ty.dtype));
        }
        Ok(dtype)
    }

    fn input_type(&self, port: &Port) -> Result<Type> {
        let ty = self.ty(port);
        let dtype = self.array_dtype(port, &ty, true)?;
        if ty.rank() > 0 {
            return Ok(Type::new(dtype, ty.dims));
        }
        self.warn(format!(
            "\"{}\" is an array of one element in the result, since Core ML takes no scalars",
            port.name
        ));
        Ok(Type::new(dtype, vec![Dim::ONE]))
    }

    /// A program sees a picture as `float32[1, channels, height, width]`.
    fn picture_type(&self, port: &Port, picture: PictureInput) -> Result<Type> {
        let mut dims = self.ty(port).dims;
        let channels = dims.remove(picture.channel_axis);
        match &dims[..] {
            [height, width] | [Dim::Known(1), height, width] => {
                Ok(Type::new(DType::F32, vec![Dim::ONE, channels, height.clone(), width.clone()]))
            }
            _ => Err(bad_option!("\"{}\" is {}, but Core ML takes one picture at a time", port.name, self.ty(port))),
        }
    }

    /// A classifier's scores are always `float32`.
    fn output(&self, port: &Port, value: ValueId) -> Result<ValueId> {
        let dtype = self.array_dtype(port, &self.b.ty(value), labels(self.conversion).is_empty())?;
        self.b.cast(value, dtype)
    }
}
