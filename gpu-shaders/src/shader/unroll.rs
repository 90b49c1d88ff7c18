//! Loops that the prelude writes out as a series of calls.
//!
//! A kernel keeps its tile in arrays. Those stay in registers only if every index is a constant, and a compiler need
//! not unroll a loop. Once the calls of a written-out loop are inlined, every index is a constant.

use std::fmt::Write;
use std::ops::Range;

use super::Shader;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UnrolledLoop {
    body: &'static str,
    indices: Range<usize>,
    parameters: &'static str,
}

impl Shader {
    /// Declares a function that calls the WGSL function `body` with each index, and then with its `parameters`.
    ///
    /// `unroll("add_row", 0..2, "k: i32")` declares `fn unrolled_add_row(k: i32) { add_row(0, k); add_row(1, k); }`.
    pub fn unroll(mut self, body: &'static str, indices: Range<usize>, parameters: &'static str) -> Self {
        self.spec.unrolled_loops.push(UnrolledLoop { body, indices, parameters });
        self
    }
}

impl UnrolledLoop {
    pub fn declaration(&self) -> String {
        let Self { body, indices, parameters } = self;
        let mut arguments = String::new();
        for parameter in parameters.split(',') {
            if let Some((name, _)) = parameter.split_once(':') {
                _ = write!(arguments, ", {}", name.trim());
            }
        }
        let mut calls = String::new();
        for index in indices.clone() {
            _ = write!(calls, "{body}({index}{arguments}); ");
        }
        format!("fn unrolled_{body}({parameters}) {{ {calls}}}\n")
    }
}
