//! Assembles a kernel's WGSL from a template.
//!
//! What depends on the op (a kernel size, a vector width) is written into the text. What depends on the input's
//! size is a field of the uniform `p`, so another size needs no new shader.

use std::fmt::Display;

use tensorlathe_core::exec::{DeviceTensor, View};

/// Invocations in a workgroup, for every kernel.
pub const WORKGROUP: usize = 64;

pub struct Shader<'a> {
    body: String,
    declarations: String,
    fields: String,
    pub params: Vec<i32>,
    pub buffers: Vec<&'a DeviceTensor>,
}

impl<'a> Shader<'a> {
    /// `template` defines `fn run(group: i32, lane: i32)`, which each invocation of each workgroup calls.
    pub fn new(template: &str) -> Self {
        Self {
            body: template.to_string(),
            declarations: String::new(),
            fields: String::new(),
            params: vec![],
            buffers: vec![],
        }
    }

    /// Replaces `{{name}}`.
    pub fn set(mut self, name: &str, text: impl Display) -> Self {
        self.body = self.body.replace(&format!("{{{{{name}}}}}"), &text.to_string());
        self
    }

    /// Repeats each line that holds `marker`, with the marker counting from 0. This unrolls loops over registers.
    pub fn repeat(mut self, marker: &str, count: usize) -> Self {
        let copies = |line: &str| -> String {
            (0..if line.contains(marker) { count } else { 1 })
                .map(|at| line.replace(marker, &at.to_string()) + "\n")
                .collect()
        };
        self.body = self.body.lines().map(copies).collect();
        self
    }

    /// Keeps the lines marked `@if(name)` or those marked `@else(name)`.
    pub fn flag(mut self, name: &str, holds: bool) -> Self {
        let markers = [format!("@if({name})"), format!("@else({name})")];
        let (kept, dropped) = (&markers[usize::from(!holds)], &markers[usize::from(holds)]);
        self.body = self
            .body
            .lines()
            .filter(|line| !line.contains(dropped))
            .map(|line| line.replace(kept, "") + "\n")
            .collect();
        self
    }

    /// Declares `p.name`. Every tensor has fewer than 2³¹ elements, so sizes fit.
    pub fn param(mut self, name: &str, value: impl TryInto<i32>) -> Self {
        self.fields += &format!("{name}: i32, ");
        self.params.push(value.try_into().unwrap_or(i32::MAX));
        self
    }

    /// Defines `fn name(index: i32) -> i32`, the position in the data of a view's element.
    pub fn view(mut self, name: &str, view: &View) -> Self {
        let mut body = format!("var rest = index; var at = p.{name}_offset;");
        self = self.param(&format!("{name}_offset"), view.offset);
        for (axis, (&size, &stride)) in view.shape.iter().zip(&view.strides).enumerate().rev() {
            let (size_name, stride_name) = (format!("{name}_size{axis}"), format!("{name}_stride{axis}"));
            self = self.param(&size_name, size).param(&stride_name, stride);
            body += &match axis {
                0 => format!(" at += rest * p.{stride_name};"),
                _ => format!(" at += rest % p.{size_name} * p.{stride_name}; rest /= p.{size_name};"),
            };
        }
        self.declarations += &format!("fn {name}(index: i32) -> i32 {{ {body} return at; }}\n");
        self
    }

    pub fn input(self, name: &str, element: &str, tensor: &'a DeviceTensor) -> Self {
        self.buffer("read", name, element, tensor)
    }

    /// Declares the buffer `out`.
    pub fn output(self, element: &str, tensor: &'a DeviceTensor) -> Self {
        self.buffer("read_write", "out", element, tensor)
    }

    fn buffer(mut self, access: &str, name: &str, element: &str, tensor: &'a DeviceTensor) -> Self {
        self.buffers.push(tensor);
        self.declarations +=
            &format!("@group(0) @binding({}) var<storage, {access}> {name}: array<{element}>;\n", self.buffers.len());
        self
    }

    pub fn source(&self) -> String {
        let (fields, declarations, body) = (&self.fields, &self.declarations, &self.body);
        format!(
            "struct Params {{ {fields} }}\n@group(0) @binding(0) var<uniform> p: Params;\n{declarations}{body}\n\
             const WORKGROUP = {WORKGROUP};\n{}",
            include_str!("wgsl/entry.wgsl")
        )
    }
}
