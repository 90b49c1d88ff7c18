//! Catches a device's errors, which WebGPU tells only afterwards.

use wgpu::{Device, ErrorFilter, ErrorScopeGuard};

/// An error scope of each kind, innermost last.
pub struct ErrorScopes {
    guards: Vec<ErrorScopeGuard>,
}

impl ErrorScopes {
    pub fn push(device: &Device) -> Self {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        Self { guards: filters.map(|filter| device.push_error_scope(filter)).into() }
    }

    /// A lack of memory comes first, since it causes errors of the other kinds.
    pub async fn first_error(mut self) -> Option<wgpu::Error> {
        let popped: Vec<_> = self.guards.drain(..).rev().map(ErrorScopeGuard::pop).collect();
        for scope in popped {
            if let Some(error) = scope.await {
                return Some(error);
            }
        }
        None
    }
}

impl Drop for ErrorScopes {
    fn drop(&mut self) {
        // Scopes must be popped from the innermost on, and a vector drops its first item first.
        while let Some(guard) = self.guards.pop() {
            drop(guard);
        }
    }
}
