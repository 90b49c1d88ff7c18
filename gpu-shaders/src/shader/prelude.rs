//! The declarations that a kernel can put in its shader's prelude: constants, parameters, buffers and their accessors.

use std::fmt::{Display, Write};

use tensorlathe_runtime::{DeviceTensor, View};

use super::{Access, Shader, scalar_type};

/// Constants and types. Each new value makes a new shader.
impl Shader {
    /// Adds any WGSL declaration.
    pub fn declare(mut self, declaration: impl Display) -> Self {
        _ = writeln!(self.spec.declarations, "{declaration}");
        self
    }

    /// The value may be the name of a constant in one of the files.
    pub fn constant(self, name: &str, value: impl Display) -> Self {
        self.declare(format_args!("const {name} = {value};"))
    }

    pub fn alias(self, name: &str, wgsl_type: &str) -> Self {
        self.declare(format_args!("alias {name} = {wgsl_type};"))
    }

    pub fn enable_float16(mut self) -> Self {
        self.spec.directives += "enable f16;\n";
        self
    }

    pub fn enable_subgroups(mut self) -> Self {
        // The standard demands this directive, and naga, which compiles for the native backends, refuses it.
        if cfg!(target_arch = "wasm32") {
            self.spec.directives += "enable subgroups;\n";
        }
        self
    }
}

/// Parameters. Their values are no part of the shader's text.
impl Shader {
    /// Declares the integer `params.name`. Every tensor has fewer than 2³¹ elements, so sizes fit.
    pub fn param(mut self, name: impl Display, value: impl TryInto<i32>) -> Self {
        _ = write!(self.spec.param_fields, "{name}: i32, ");
        self.params.push(value.try_into().unwrap_or(i32::MAX));
        self
    }

    pub fn float_param(mut self, name: impl Display, value: f32) -> Self {
        _ = write!(self.spec.param_fields, "{name}: f32, ");
        self.params.push(value.to_bits().cast_signed());
        self
    }

    /// Declares `fn name(index: i32) -> i32`, which gives one of the values. It is meant for an unrolled loop.
    pub fn param_list(mut self, name: &str, values: &[usize]) -> Self {
        let mut fields = String::new();
        for (index, &value) in values.iter().enumerate() {
            self = self.param(format_args!("{name}{index}"), value);
            _ = write!(fields, "params.{name}{index}, ");
        }
        // WGSL has no empty array.
        let length = values.len().max(1);
        self.declare(format_args!("fn {name}(index: i32) -> i32 {{ return array<i32, {length}>({fields})[index]; }}"))
    }

    /// Declares `fn name(index: i32) -> i32`, the position in the data of a view's element.
    pub fn view(mut self, name: &str, view: &View) -> Self {
        let mut body = format!("var rest = index; var position = params.{name}_offset;");
        self = self.param(format_args!("{name}_offset"), view.offset);
        for (axis, (&size, &stride)) in view.shape.iter().zip(&view.strides).enumerate().rev() {
            let size_name = format!("{name}_size{axis}");
            let stride_name = format!("{name}_stride{axis}");
            self = self.param(&size_name, size).param(&stride_name, stride);
            if axis == 0 {
                _ = write!(body, " position += rest * params.{stride_name};");
            } else {
                _ = write!(body, " position += rest % params.{size_name} * params.{stride_name};");
                _ = write!(body, " rest /= params.{size_name};");
            }
        }
        self.declare(format_args!("fn {name}(index: i32) -> i32 {{ {body} return position; }}"))
    }
}

/// Buffers. `element` is the WGSL type of their items.
impl Shader {
    pub fn buffer(mut self, access: Access, name: &str, element: &str, tensor: &DeviceTensor) -> Self {
        self.buffers.push((tensor.clone(), access));
        let binding = self.buffers.len();
        let access = match access {
            Access::Read => "read",
            Access::ReadWrite => "read_write",
        };
        self.declare(format_args!("@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;"))
    }

    pub fn input(self, name: &str, element: &str, tensor: &DeviceTensor) -> Self {
        self.buffer(Access::Read, name, element, tensor)
    }

    /// Declares the buffer `out`.
    pub fn output(self, element: &str, tensor: &DeviceTensor) -> Self {
        self.buffer(Access::ReadWrite, "out", element, tensor)
    }

    /// Declares `fn load_name(position: i32)`, which gives zero if there is no tensor.
    pub fn optional_input(mut self, name: &str, element: &str, tensor: Option<&DeviceTensor>) -> Self {
        let mut value = format!("{element}()");
        if let Some(tensor) = tensor {
            self = self.input(name, element, tensor);
            value = format!("{name}[position]");
        }
        self.declare(format_args!("fn load_{name}(position: i32) -> {element} {{ return {value}; }}"))
    }

    /// Declares `fn store_name(position: i32, value)`, which does nothing if there is no tensor.
    pub fn optional_output(mut self, name: &str, element: &str, tensor: Option<&DeviceTensor>) -> Self {
        let mut body = String::new();
        if let Some(tensor) = tensor {
            self = self.buffer(Access::ReadWrite, name, element, tensor);
            body = format!("{name}[position] = value;");
        }
        self.declare(format_args!("fn store_{name}(position: i32, value: {element}) {{ {body} }}"))
    }

    /// Declares `fn load_name(position: i32)`, which gives four elements from that position on. It must lie in the
    /// tensor, and elements past the tensor's end are of no use. With `is_aligned`, it must be a multiple of 4.
    pub fn vector_input(self, name: &str, is_aligned: bool, tensor: &DeviceTensor) -> Self {
        let scalar = scalar_type(tensor.dtype);
        let vector = format!("vec4<{scalar}>");
        let data = format!("{name}_data");
        let value = if is_aligned {
            format!("{data}[position >> 2]")
        } else {
            format!("vec4({data}[position], {data}[position + 1], {data}[position + 2], {data}[position + 3])")
        };
        self.input(&data, if is_aligned { &vector } else { scalar }, tensor)
            .declare(format_args!("fn load_{name}(position: i32) -> {vector} {{ return {value}; }}"))
    }

    /// Declares `fn store_out(position: i32, value, room: i32)`, which stores four elements, or as many as there is
    /// room for. With `is_aligned`, the position must be a multiple of 4, and all four are stored.
    pub fn vector_output(self, is_aligned: bool, tensor: &DeviceTensor) -> Self {
        let scalar = scalar_type(tensor.dtype);
        let vector = format!("vec4<{scalar}>");
        let body = if is_aligned {
            "out[position >> 2] = value;"
        } else {
            "out[position] = value.x; \
             if room > 1 { out[position + 1] = value.y; } \
             if room > 2 { out[position + 2] = value.z; } \
             if room > 3 { out[position + 3] = value.w; }"
        };
        self.output(if is_aligned { &vector } else { scalar }, tensor)
            .declare(format_args!("fn store_out(position: i32, value: {vector}, room: i32) {{ {body} }}"))
    }
}
