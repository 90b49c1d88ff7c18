//! A shader is a generated prelude of ordinary WGSL declarations, followed by plain files from `wgsl`.
//!
//! What shapes the code, such as a tile or a vector width, is a constant, an alias or a small function in the prelude.
//! What depends on sizes is a field of the uniform `params`, so another size needs no new shader.

mod prelude;
mod unroll;

use std::hash::{Hash, Hasher};
use std::ops::Range;

use tensorlathe_ir::DType;
use tensorlathe_runtime::DeviceTensor;
use unroll::UnrolledLoop;

/// The invocations in a workgroup, for every kernel.
pub const WORKGROUP_SIZE: usize = 64;
/// A load or store takes about as long as this many multiply-adds.
pub const WORK_OF_A_LOAD: usize = 8;
/// What an invocation is taken to do outside its loops.
const WORK_OUTSIDE_LOOPS: usize = 4 * WORK_OF_A_LOAD;

/// The file of this name in `wgsl`.
macro_rules! wgsl {
    ($name:literal) => {
        $crate::shader::WgslFile { name: $name, text: include_str!(concat!("../wgsl/", $name, ".wgsl")) }
    };
}
pub(crate) use wgsl;

/// Files are told apart by their names, since each dispatch looks its shader up.
#[derive(Clone, Copy, Eq)]
pub struct WgslFile {
    pub name: &'static str,
    pub text: &'static str,
}

impl PartialEq for WgslFile {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Hash for WgslFile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// All that decides a shader's text. The text is only put together for a spec that is new.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ShaderSpec {
    /// The `enable` directives, which must come first.
    directives: String,
    /// The fields of `params`, after those that every shader has.
    param_fields: String,
    declarations: String,
    unrolled_loops: Vec<UnrolledLoop>,
    files: Vec<WgslFile>,
}

/// A shader, with the buffers and the parameters of one dispatch.
#[derive(Default)]
pub struct Shader {
    pub spec: ShaderSpec,
    /// The bits of each of the spec's `param_fields`.
    params: Vec<i32>,
    /// These have the bindings from 1 on, after `params`.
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
pub fn scalar_type(dtype: DType) -> &'static str {
    if dtype.is_float() { "f32" } else { "i32" }
}

impl Shader {
    /// One of a shader's files must define `run`, for `Device::dispatch`, or `run_item`, for `Device::for_each`.
    pub fn new(file: WgslFile) -> Self {
        Self::default().with(file)
    }

    /// Adds a file. Their order does not matter, since WGSL lets a name be used before its declaration.
    pub fn with(mut self, file: WgslFile) -> Self {
        self.spec.files.push(file);
        self
    }

    /// Says about how many multiply-adds the loops of one invocation take, so that a long dispatch can be split.
    pub fn work(self, work: usize) -> Self {
        Self { work, ..self }
    }

    pub fn workgroup_work(&self) -> u64 {
        WORKGROUP_SIZE as u64 * (self.work as u64 + WORK_OUTSIDE_LOOPS as u64)
    }

    /// The contents of `params`, for a dispatch that does these workgroups.
    pub fn params_for(&self, workgroups: &Range<usize>) -> Vec<i32> {
        [&[workgroups.start as i32, workgroups.end as i32], &self.params[..]].concat()
    }

    /// The size of the binding of `params`, with its two fields for the range of workgroups.
    pub fn params_bytes(&self) -> u64 {
        let words = 2 + self.params.len() as u64;
        (4 * words).next_multiple_of(16)
    }

    pub fn source(&self) -> String {
        let ShaderSpec { directives, param_fields, declarations, unrolled_loops, files } = &self.spec;
        let mut source = format!(
            "{directives}struct Params {{ first_workgroup: i32, end_workgroup: i32, {param_fields}}}\n\
             @group(0) @binding(0) var<uniform> params: Params;\n\
             const WORKGROUP_SIZE = {WORKGROUP_SIZE};\n\
             {declarations}"
        );
        for unrolled_loop in unrolled_loops {
            source += &unrolled_loop.declaration();
        }
        for file in files {
            source += file.text;
        }
        source + wgsl!("entry").text
    }
}
