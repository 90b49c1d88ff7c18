//! Weights that stay packed on the device, and their upload.

use std::ops::Range;
use std::rc::Rc;

use tensorlathe_ir::{Constant, DType, Result, Tensor};
use tensorlathe_runtime::{DeviceTensor, PackedUpload, WeightRows};

use super::Device;
use super::memory::{byte_size, memory_of};
use super::packing::{Format, Packing, QUAD_LENGTH, Source};
use super::pool::Role;

/// Each row of codes starts at a multiple of this, so that it can be loaded in whole vectors.
pub const CHUNK_BYTES: usize = 16;
/// A write is first copied to a staging buffer, which lives until the device has taken it. The device is waited for
/// when those hold this much.
const MOST_STAGED_BYTES: usize = 8 << 20;
/// A slab leaves this much of its buffer for the table of levels, and for aligning its sections.
const SPARE_BYTES: u64 = 2048;

/// What the `memory` of a packed tensor is.
pub struct Weights {
    source: Source,
    pub format: Format,
    /// From one row of codes to the next.
    pub row_bytes: usize,
    /// There are several if one binding cannot hold all rows.
    pub slabs: Vec<Slab>,
}

/// Some rows of the weights, in one buffer, since a task may have no more than one binding for each operand.
pub struct Slab {
    pub rows: Range<usize>,
    /// The codes, and then the sections below.
    pub words: DeviceTensor,
    /// Where each section starts, in words.
    pub scales_start: usize,
    pub shifts_start: usize,
    pub levels_start: usize,
}

/// The packed weights that a tensor is, if it is such.
pub fn weights_of(tensor: &DeviceTensor) -> Option<&Weights> {
    tensor.memory.downcast_ref()
}

/// How the codes of one row are laid out. A convolution has a run for each tap, and any other row is one run.
#[derive(Clone, Copy)]
struct RowLayout {
    runs: usize,
    given_run_bytes: usize,
    /// Each run is padded to whole quads.
    run_bytes: usize,
    row_bytes: usize,
}

impl RowLayout {
    fn of(packing: &Packing, runs: usize) -> Self {
        let given_run_bytes = packing.codes.bytes().len() / packing.rows / runs;
        let run_bytes = given_run_bytes.next_multiple_of(QUAD_LENGTH * packing.format.code.bits() / 8);
        Self { runs, given_run_bytes, run_bytes, row_bytes: (runs * run_bytes).next_multiple_of(CHUNK_BYTES) }
    }

    fn given_row_bytes(self) -> usize {
        self.runs * self.given_run_bytes
    }

    fn padded(self, rows: &[u8]) -> Vec<u8> {
        let mut padded = Vec::new();
        for row in rows.chunks(self.given_row_bytes()) {
            for run in row.chunks(self.given_run_bytes) {
                padded.extend_from_slice(run);
                padded.resize(padded.len() + self.run_bytes - run.len(), 0);
            }
            padded.resize(padded.len().next_multiple_of(CHUNK_BYTES), 0);
        }
        padded
    }
}

/// The bytes of some rows of a tensor that has `total` rows.
fn bytes_of_rows<'a>(tensor: Option<&'a Tensor>, total: usize, rows: &Range<usize>) -> &'a [u8] {
    let bytes = tensor.map_or(&[][..], Tensor::bytes);
    let row_bytes = bytes.len() / total;
    &bytes[rows.start * row_bytes..rows.end * row_bytes]
}

impl Device {
    /// Gives `None` if the weights are better held as floats.
    #[inline(never)]
    pub async fn upload_weights(&self, constant: &Constant, rows: WeightRows) -> Result<Option<PackedUpload>> {
        let shape = constant.shape();
        let fits_a_buffer = constant.count().saturating_mul(4) < self.largest_buffer - byte_size(&[1]);
        let Some(source) = Source::of(constant, rows, fits_a_buffer) else { return Ok(None) };
        let tensor = |memory: Rc<Weights>| DeviceTensor { dtype: constant.dtype(), shape: shape.to_vec(), memory };
        if let Some(weights) = self.find_weights(&source) {
            return Ok(Some(PackedUpload { tensor: tensor(weights), bytes: 0 }));
        }

        let packing = source.read()?;
        let layout = RowLayout::of(&packing, shape[..shape.len() - 2].iter().product());
        let Some(slabs) = self.upload_slabs(&packing, layout).await else { return Ok(None) };
        let bytes = slabs.iter().map(|slab| 4 * slab.words.shape[0] as u64).sum();
        let weights = Rc::new(Weights { source, format: packing.format, row_bytes: layout.row_bytes, slabs });
        self.weights.borrow_mut().push(Rc::downgrade(&weights));
        Ok(Some(PackedUpload { tensor: tensor(weights), bytes }))
    }

    /// The same weights, if another op or session still holds them.
    fn find_weights(&self, source: &Source) -> Option<Rc<Weights>> {
        let mut uploaded = self.weights.borrow_mut();
        uploaded.retain(|weights| weights.strong_count() > 0);
        uploaded.iter().filter_map(|weights| weights.upgrade()).find(|weights| weights.source == *source)
    }

    /// Gives `None` if a buffer cannot hold even a few rows.
    async fn upload_slabs(&self, packing: &Packing, layout: RowLayout) -> Option<Vec<Slab>> {
        let bytes_in_row = |part: &Option<Tensor>| bytes_of_rows(part.as_ref(), packing.rows, &(0..1)).len();
        let row_bytes = layout.row_bytes + bytes_in_row(&packing.scales) + bytes_in_row(&packing.shifts);
        // A shader counts a slab's bytes, and a row's bits, in an `i32`.
        let room = self.largest_buffer.min(i32::MAX as u64) - SPARE_BYTES;
        // Results are stored in vectors of four, which must not lie across two slabs.
        let slab_rows = room as usize / row_bytes / 4 * 4;
        if slab_rows == 0 || 8 * layout.row_bytes as u64 > i32::MAX as u64 {
            return None;
        }
        let mut slabs = Vec::new();
        for first in (0..packing.rows).step_by(slab_rows) {
            slabs.push(self.upload_slab(packing, layout, first..packing.rows.min(first + slab_rows)).await?);
        }
        Some(slabs)
    }

    async fn upload_slab(&self, packing: &Packing, layout: RowLayout, rows: Range<usize>) -> Option<Slab> {
        let scales = bytes_of_rows(packing.scales.as_ref(), packing.rows, &rows);
        let shifts = bytes_of_rows(packing.shifts.as_ref(), packing.rows, &rows);
        let levels = packing.levels.as_ref().map_or(&[][..], Tensor::bytes);
        let scales_start = rows.len() * layout.row_bytes / 4;
        let shifts_start = scales_start + scales.len().div_ceil(4);
        let levels_start = shifts_start + shifts.len().div_ceil(4);
        let words = self.storage(DType::I32, &[levels_start + levels.len() / 4], Role::Upload)?;
        let buffer = &memory_of(&words)?.buffer;

        let piece_rows = MOST_STAGED_BYTES.div_ceil(layout.row_bytes);
        let codes = bytes_of_rows(Some(&packing.codes), packing.rows, &rows);
        for (index, piece) in codes.chunks(piece_rows * layout.given_row_bytes()).enumerate() {
            let padded = (layout.row_bytes != layout.given_row_bytes()).then(|| layout.padded(piece));
            self.write(buffer, index * piece_rows * layout.row_bytes, padded.as_deref().unwrap_or(piece)).await;
        }
        for (start, section) in [(scales_start, scales), (shifts_start, shifts), (levels_start, levels)] {
            for (index, piece) in section.chunks(MOST_STAGED_BYTES).enumerate() {
                // Only whole words can be written.
                let mut piece = piece.to_vec();
                piece.resize(piece.len().next_multiple_of(4), 0);
                self.write(buffer, 4 * start + index * MOST_STAGED_BYTES, &piece).await;
            }
        }
        Some(Slab { rows, words, scales_start, shifts_start, levels_start })
    }

    /// Writes to a buffer, and keeps the staging buffers from adding up to a second copy of the model.
    async fn write(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) {
        self.watch_for_errors();
        self.queue.write_buffer(buffer, offset as u64, bytes);
        self.staged_bytes.update(|staged| staged + bytes.len());
        if self.staged_bytes.get() < MOST_STAGED_BYTES {
            return;
        }
        self.staged_bytes.set(0);
        self.submit();
        let (sender, done) = futures_channel::oneshot::channel();
        self.queue.on_submitted_work_done(move || _ = sender.send(()));
        // A browser polls by itself. A failure is told by the next launch.
        if cfg!(target_arch = "wasm32") {
            _ = done.await;
        } else if let Err(error) = self.raw.poll(wgpu::PollType::wait_indefinitely()) {
            self.fail(&error);
        }
    }
}
