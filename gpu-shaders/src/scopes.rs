//! Catches a device's errors, which WebGPU tells only afterwards.

use wgpu::{Device, ErrorFilter, ErrorScopeGuard};

/// An error scope of each kind, innermost last.
pub struct Scopes(Vec<ErrorScopeGuard>);

impl Scopes {
    pub fn push(device: &Device) -> Self {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        Self(filters.map(|filter| device.push_error_scope(filter)).into())
    }

    /// A lack of memory comes first, since it causes errors of the other kinds.
    pub async fn first_error(mut self) -> Option<wgpu::Error> {
        let popped: Vec<_> = self.0.drain(..).rev().map(ErrorScopeGuard::pop).collect();
        for scope in popped {
            if let Some(error) = scope.await {
                return Some(error);
            }
        }
        None
    }
}

impl Drop for Scopes {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}
