//! The left side of an integer product: the rows of a matrix of bytes, or the windows of an image as rows.

use std::ops::Range;

use crate::Geometry;

/// Short runs are copied in pieces of this size, and so may write up to that much too far.
pub const PIECE: usize = 16;
/// A longer run is worth a call to copy it, which is dear in a browser.
const LONGEST_SHORT_RUN: usize = 256;

/// Bytes, and what they stand for.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub bytes: &'a [u8],
    /// What makes them unsigned.
    pub sign_bit: u8,
    /// One zero point, as a byte of the data, for each `rows_alike` rows of the result.
    pub zero_points: &'a [u8],
    /// A scale for each of the same rows. It is empty if they share a zero point, and the multipliers hold their scale.
    pub scales: &'a [f32],
    pub rows_alike: usize,
}

impl Data<'_> {
    pub fn zero_point_of(&self, row: usize) -> u8 {
        self.zero_points[row / self.rows_alike]
    }
}

/// For each line of the window of an output line, where that line starts in the input, unless it lies in the padding.
pub fn source_lines(geometry: &Geometry, output_line: usize, lines: &mut Vec<Option<usize>>) {
    let [depth, height, across] = &geometry.axes;
    let (image, [output_z, output_y, _]) = geometry.locate(output_line * across.output);
    lines.clear();
    for tap_z in 0..depth.kernel {
        let z = depth.source(output_z, tap_z, geometry.transposed);
        lines.extend((0..height.kernel).map(|tap_y| {
            let y = height.source(output_y, tap_y, geometry.transposed)?;
            Some(((image * depth.input + z?) * height.input + y) * across.input * geometry.in_channels)
        }));
    }
}

/// Copies the first `length` bytes, and perhaps a few more.
#[inline(always)]
fn copy_run(from: &[u8], length: usize, to: &mut [u8]) {
    if length > LONGEST_SHORT_RUN || length + PIECE > from.len().min(to.len()) {
        return to[..length].copy_from_slice(&from[..length]);
    }
    to[..PIECE].copy_from_slice(&from[..PIECE]);
    let mut copied = PIECE;
    while copied < length {
        to[copied..][..PIECE].copy_from_slice(&from[copied..][..PIECE]);
        // The compiler would otherwise make this loop the call that it is meant to spare.
        copied = std::hint::black_box(copied) + PIECE;
    }
}

/// Fills `out` with a row for each of the output's `pixels`, which holds its window of the channels of one `group`.
pub fn gather_windows(data: &Data, geometry: &Geometry, group: usize, pixels: Range<usize>, out: &mut [u8]) {
    let across = &geometry.axes[2];
    let channels = geometry.in_channels;
    let run = channels / geometry.groups;
    let line_length = across.kernel * run;
    let has_whole_lines = geometry.groups == 1 && across.dilation == 1 && !geometry.transposed;
    let mut lines = Vec::new();
    let mut filled = 0;
    let mut pixel = pixels.start;
    while pixel < pixels.end {
        source_lines(geometry, pixel / across.output, &mut lines);
        let padding = data.zero_point_of(pixel);
        let first_x = pixel % across.output;
        let count = (across.output - first_x).min(pixels.end - pixel);
        for x in first_x..first_x + count {
            let start = across.reach(x, 0);
            let is_inside = has_whole_lines && start >= 0 && start + across.kernel as i64 <= across.input as i64;
            for &line in &lines {
                let out = &mut out[filled..];
                filled += line_length;
                match line {
                    None => out[..line_length].fill(padding),
                    Some(line) if is_inside => {
                        copy_run(&data.bytes[line + start as usize * channels..], line_length, out)
                    }
                    Some(line) => {
                        for tap in 0..across.kernel {
                            let out = &mut out[tap * run..];
                            match across.source(x, tap, geometry.transposed) {
                                Some(source) => {
                                    copy_run(&data.bytes[line + source * channels + group * run..], run, out)
                                }
                                None => out[..run].fill(padding),
                            }
                        }
                    }
                }
            }
        }
        pixel += count;
    }
}
