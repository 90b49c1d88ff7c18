//! Assembles a kernel's WGSL from templates.
//!
//! What shapes the code (a tile, a vector width) is written into the text. What depends on sizes is a field of the
//! uniform `p`, so another size needs no new shader.

use std::fmt::{Display, Write};
use std::ops::Range;

use tensorlathe_ir::DType;
use tensorlathe_runtime::{DeviceTensor, View};

/// Invocations in a workgroup, for every kernel.
pub const WORKGROUP: usize = 64;
/// A load or store takes about as long as this many multiply-adds.
pub const WORK_OF_A_LOAD: usize = 8;

/// The text of a file in `wgsl`, with its name.
macro_rules! wgsl {
    ($name:literal) => {
        $crate::shader::Template($name, include_str!(concat!("../wgsl/", $name, ".wgsl")))
    };
}
pub(crate) use wgsl;

#[derive(Clone, Copy)]
pub struct Template(pub &'static str, pub &'static str);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Edit {
    Set(&'static str, String),
    Repeat(&'static str, usize),
    Flag(&'static str, bool),
}

/// All that decides a shader's text. That is only put together for a recipe that is new.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ShaderSpec {
    templates: Vec<&'static str>,
    edits: Vec<Edit>,
    declarations: String,
    fields: String,
}

#[derive(Default)]
pub struct Shader {
    pub recipe: ShaderSpec,
    texts: Vec<&'static str>,
    params: Vec<i32>,
    pub buffers: Vec<(DeviceTensor, Access)>,
    /// The multiply-adds in one invocation's loops.
    work: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    ReadWrite,
}

/// The WGSL type of one element.
pub fn scalar(dtype: DType) -> &'static str {
    if dtype.is_float() { "f32" } else { "i32" }
}

impl Shader {
    /// The templates define `fn run(group: i32, lane: i32)`, which each invocation of each workgroup calls.
    pub fn new(template: Template) -> Self {
        Self::default().with(template)
    }

    pub fn with(mut self, Template(name, text): Template) -> Self {
        self.recipe.templates.push(name);
        self.texts.push(text);
        self
    }

    fn edit(mut self, edit: Edit) -> Self {
        self.recipe.edits.push(edit);
        self
    }

    /// Replaces `{{name}}`.
    pub fn set(self, name: &'static str, text: impl Display) -> Self {
        self.edit(Edit::Set(name, text.to_string()))
    }

    /// Repeats each line that holds `marker`, with the marker counting from 0. This unrolls loops over registers.
    /// With a `+` after it, the marker is the next number.
    pub fn repeat(self, marker: &'static str, count: usize) -> Self {
        self.edit(Edit::Repeat(marker, count))
    }

    /// Keeps the lines marked `@if(name)` or those marked `@else(name)`.
    pub fn flag(self, name: &'static str, holds: bool) -> Self {
        self.edit(Edit::Flag(name, holds))
    }

    /// Says about how many multiply-adds the loops of one invocation take, so that a long dispatch can be split.
    pub fn work(self, work: usize) -> Self {
        Self { work, ..self }
    }

    pub fn workgroup_work(&self) -> u64 {
        WORKGROUP as u64 * (self.work as u64 + 4 * WORK_OF_A_LOAD as u64)
    }

    /// The contents of `p`, for a dispatch that does these workgroups.
    pub fn params_for(&self, workgroups: &Range<usize>) -> Vec<i32> {
        [&[workgroups.start as i32, workgroups.end as i32], &self.params[..]].concat()
    }

    pub fn params_bytes(&self) -> u64 {
        (4 * (2 + self.params.len() as u64)).next_multiple_of(16)
    }

    pub fn declare(mut self, text: impl Display) -> Self {
        _ = writeln!(self.recipe.declarations, "{text}");
        self
    }

    /// Declares `p.name`. Every tensor has fewer than 2³¹ elements, so sizes fit.
    pub fn param(mut self, name: impl Display, value: impl TryInto<i32>) -> Self {
        _ = write!(self.recipe.fields, "{name}: i32, ");
        self.params.push(value.try_into().unwrap_or(i32::MAX));
        self
    }

    pub fn float(mut self, name: impl Display, value: f32) -> Self {
        _ = write!(self.recipe.fields, "{name}: f32, ");
        self.params.push(value.to_bits().cast_signed());
        self
    }

    /// Defines `fn name(index: i32) -> i32`, the position in the data of a view's element.
    pub fn view(mut self, name: &str, view: &View) -> Self {
        let mut body = format!("var rest = index; var at = p.{name}_offset;");
        self = self.param(format_args!("{name}_offset"), view.offset);
        for (axis, (&size, &stride)) in view.shape.iter().zip(&view.strides).enumerate().rev() {
            let size_name = format!("{name}_size{axis}");
            let stride_name = format!("{name}_stride{axis}");
            self = self.param(&size_name, size).param(&stride_name, stride);
            _ = match axis {
                0 => write!(body, " at += rest * p.{stride_name};"),
                _ => write!(body, " at += rest % p.{size_name} * p.{stride_name}; rest /= p.{size_name};"),
            };
        }
        self.declare(format_args!("fn {name}(index: i32) -> i32 {{ {body} return at; }}"))
    }

    pub fn input(self, name: &str, element: &str, tensor: &DeviceTensor) -> Self {
        self.buffer(Access::Read, name, element, tensor)
    }

    /// Declares the buffer `out`.
    pub fn output(self, element: &str, tensor: &DeviceTensor) -> Self {
        self.buffer(Access::ReadWrite, "out", element, tensor)
    }

    /// Defines `fn name(at: i32)`, which gives four elements from `at` on. `at` must lie in the tensor, and those past
    /// its end are of no use. With `is_aligned`, `at` must be a multiple of 4.
    pub fn input4(self, name: &str, is_aligned: bool, tensor: &DeviceTensor) -> Self {
        let one = scalar(tensor.dtype);
        let data = format!("{name}_data");
        let (element, four) = match is_aligned {
            true => (format!("vec4<{one}>"), format!("{data}[at >> 2]")),
            false => (one.into(), format!("vec4({data}[at], {data}[at + 1], {data}[at + 2], {data}[at + 3])")),
        };
        self.input(&data, &element, tensor)
            .declare(format_args!("fn {name}(at: i32) -> vec4<{one}> {{ return {four}; }}"))
    }

    /// Defines `fn put(at: i32, value, room: i32)`, which stores four elements, or as many as there is room for.
    pub fn output4(self, is_aligned: bool, tensor: &DeviceTensor) -> Self {
        let one = scalar(tensor.dtype);
        let (element, body) = match is_aligned {
            true => (format!("vec4<{one}>"), "out[at >> 2] = value;"),
            false => (
                one.into(),
                "out[at] = value.x; if room > 1 { out[at + 1] = value.y; } \
                 if room > 2 { out[at + 2] = value.z; } if room > 3 { out[at + 3] = value.w; }",
            ),
        };
        self.output(&element, tensor)
            .declare(format_args!("fn put(at: i32, value: vec4<{one}>, room: i32) {{ {body} }}"))
    }

    pub fn buffer(mut self, access: Access, name: &str, element: &str, tensor: &DeviceTensor) -> Self {
        self.buffers.push((tensor.clone(), access));
        let access = if access == Access::Read { "read" } else { "read_write" };
        let binding = self.buffers.len();
        self.declare(format_args!("@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;"))
    }

    pub fn source(&self) -> String {
        let ShaderSpec { edits, declarations, fields, .. } = &self.recipe;
        let text = self.texts.concat() + include_str!("wgsl/entry.wgsl");
        let body = edits.iter().fold(text, |text, edit| edit.applied(&text));
        let mut extensions = String::new();
        if edits.contains(&Edit::Flag("half", true)) {
            extensions += "enable f16;\n";
        }
        // The standard demands this directive, and naga, which compiles for the native backends, refuses it.
        if cfg!(target_arch = "wasm32") && edits.contains(&Edit::Flag("subgroups", true)) {
            extensions += "enable subgroups;\n";
        }
        format!(
            "{extensions}struct Params {{ first_workgroup: i32, end_workgroup: i32, {fields} }}\n\
             @group(0) @binding(0) var<uniform> p: Params;\n\
             const WORKGROUP = {WORKGROUP};\n{declarations}{body}"
        )
    }
}

impl Edit {
    fn applied(&self, text: &str) -> String {
        match self {
            Self::Set(name, value) => text.replace(&format!("{{{{{name}}}}}"), value),
            Self::Repeat(marker, count) => {
                let next = format!("{marker}+");
                let copy =
                    |line: &str, at: usize| line.replace(&next, &(at + 1).to_string()).replace(marker, &at.to_string());
                let copies = |line: &str| match line.contains(marker) {
                    true => (0..*count).map(|at| copy(line, at) + "\n").collect(),
                    false => line.to_string() + "\n",
                };
                text.lines().map(copies).collect()
            }
            Self::Flag(name, holds) => {
                let markers = [format!("@if({name})"), format!("@else({name})")];
                let kept = &markers[usize::from(!holds)];
                let dropped = &markers[usize::from(*holds)];
                text.lines().filter(|line| !line.contains(dropped)).map(|line| line.replace(kept, "") + "\n").collect()
            }
        }
    }
}
