//! Buffers that start at a cache line, so that no vector of a kernel lies across two.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

const LINE_BYTES: usize = 64;

/// A slice of numbers that starts at a cache line.
#[derive(Default)]
pub struct Aligned<T> {
    /// A line longer than the slice.
    room: Vec<T>,
    start: usize,
    length: usize,
}

impl<T: Pod> Aligned<T> {
    pub fn zeros(length: usize) -> Self {
        if length == 0 {
            return Self { room: vec![], start: 0, length };
        }
        let room = bytemuck::zeroed_vec::<T>(length + LINE_BYTES / size_of::<T>());
        let start = room.as_ptr().addr().wrapping_neg() % LINE_BYTES / size_of::<T>();
        Self { room, start, length }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.room[self.start..][..self.length]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.room[self.start..][..self.length]
    }
}
