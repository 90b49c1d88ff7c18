//! Depthwise convolution of bytes, a line of the result at a time.
//!
//! The input lines under the window are interleaved into *bands* of words, so that one dot product takes a whole
//! column of a 3×3 filter. The bands are padded, so no pixel is a special case.

use crate::Geometry;
use crate::aligned::Aligned;
use crate::integer_finish::Finish;
use crate::integer_gemm::flip_for;
use crate::integer_lanes::{IntegerKernel, IntegerLanes, SPARE_LANES};
use crate::integer_rows::{Data, source_lines};
use crate::integer_weights::ByteWeights;
use crate::threads::Claims;

/// How many pixels' sums are kept in registers.
const TILE_PIXELS: usize = 7;
/// A line is cut into stretches of about this many sums, which stay in cache with their bands.
const STRETCH_SUMS: usize = 2 << 10;

pub struct Depthwise<'a> {
    pub data: Data<'a>,
    pub geometry: &'a Geometry,
    pub weights: &'a ByteWeights,
    pub first_sums: &'a [i32],
    pub finish: &'a Finish<'a>,
}

impl Depthwise<'_> {
    /// Computes some lines of the result, counted over the whole batch.
    ///
    /// # Safety
    /// The result must have those lines, and no other thread may write to them.
    pub unsafe fn fill(&self, output_lines: Claims) {
        let Self { data, geometry, weights, finish, .. } = self;
        let across = &geometry.axes[2];
        let channels = weights.columns;
        let dot_depth = weights.instructions.sizes().depth;
        let most_pixels = (STRETCH_SUMS / channels).clamp(1, across.output).next_multiple_of(TILE_PIXELS);
        // How many pixels of the input so many of the result read.
        let span = |pixels: usize| (across.reach(pixels - 1, across.kernel - 1) - across.reach(0, 0) + 1) as usize;
        let band_words = (span(most_pixels) * channels + SPARE_LANES).next_multiple_of(SPARE_LANES);
        let band_count = (weights.depth / across.kernel).div_ceil(dot_depth);
        let mut bands = Aligned::<i32>::zeros(band_count * band_words);
        let mut sums = Aligned::<i32>::zeros(most_pixels * channels + SPARE_LANES);
        let dilated = across.dilation as usize * channels;
        let offsets: Vec<usize> = weights.taps.iter().map(|tap| tap.band * band_words + tap.column * dilated).collect();

        // With two products to a lane, every other byte of a word is 0.
        let spacing = 4 / dot_depth;
        let in_word =
            |byte: u8| i32::from_le_bytes(std::array::from_fn(|index| if index % spacing == 0 { byte } else { 0 }));
        let flip = in_word(flip_for(data, weights));
        let padding_word = in_word(data.zero_points[0]) ^ flip;
        let padding = vec![data.zero_points[0]; span(most_pixels) * channels];
        let zeros = vec![0; padding.len()];
        let mut lines = Vec::new();

        for output_line in output_lines.flatten() {
            source_lines(geometry, output_line, &mut lines);
            for first in (0..across.output).step_by(most_pixels) {
                let pixels = most_pixels.min(across.output - first);
                let start = across.reach(first, 0);
                let spanned = span(pixels) as i64;
                let inside = [-start, across.input as i64 - start].map(|end| end.clamp(0, spanned) as usize * channels);
                let skipped = start.clamp(0, across.input as i64) as usize * channels;
                for (lines, band) in lines.chunks(dot_depth).zip(bands.chunks_mut(band_words)) {
                    let mut sources = [&zeros[..]; 4];
                    for (index, line) in lines.iter().enumerate() {
                        sources[index * spacing] = line.map_or(&padding[..], |line| &data.bytes[line + skipped..]);
                    }
                    band[..inside[0]].fill(padding_word);
                    band[inside[1]..spanned as usize * channels].fill(padding_word);
                    weights.instructions.run(Interleaving { sources, flip, words: &mut band[inside[0]..inside[1]] });
                }
                let sums = &mut sums[..];
                weights.instructions.run(Stretch { op: self, bands: &bands, offsets: &offsets, pixels, sums });
                // SAFETY: the caller vouches for this line.
                unsafe { finish.write(sums, (output_line * across.output + first) * channels, pixels * channels, 1.0) };
            }
        }
    }
}

/// Fills `words` with one byte of each source.
struct Interleaving<'a> {
    sources: [&'a [u8]; 4],
    flip: i32,
    words: &'a mut [i32],
}

impl IntegerKernel for Interleaving<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: IntegerLanes, const ROWS: usize>(self) {
        let Self { sources: [a, b, c, d], flip, words } = self;
        let count = words.len();
        let [a, b, c, d] = [&a[..count], &b[..count], &c[..count], &d[..count]];
        let Some(last) = count.checked_sub(4 * L::WIDTH) else {
            return (0..count).for_each(|at| words[at] = i32::from_le_bytes([a[at], b[at], c[at], d[at]]) ^ flip);
        };
        let mut next = 0;
        while next < count {
            // The last group may overlap the one before.
            let at = next.min(last);
            // SAFETY: all five slices have `count` elements.
            unsafe {
                let lines = [a.as_ptr().add(at), b.as_ptr().add(at), c.as_ptr().add(at), d.as_ptr().add(at)];
                L::interleave(lines, flip, words.as_mut_ptr().add(at));
            }
            next += 4 * L::WIDTH;
        }
    }
}

/// The sums of neighbouring pixels. `bands` and `sums` have room for a whole number of tiles, and a vector more.
struct Stretch<'a> {
    op: &'a Depthwise<'a>,
    bands: &'a [i32],
    /// For each tap, where the first pixel's words are.
    offsets: &'a [usize],
    pixels: usize,
    sums: &'a mut [i32],
}

impl IntegerKernel for Stretch<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: IntegerLanes, const ROWS: usize>(self) {
        let Self { op, bands, offsets, pixels, sums } = self;
        let channels = op.weights.columns;
        let stride = op.geometry.axes[2].stride as usize * channels;
        let padded_channels = channels.next_multiple_of(L::WIDTH);
        let padded_pixels = pixels.next_multiple_of(TILE_PIXELS);
        let step_bytes = padded_channels * L::DEPTH;
        let last_offset = offsets[offsets.len() - 1];
        let bands = bands[..last_offset + (padded_pixels - 1) * stride + padded_channels].as_ptr();
        let out = sums[..padded_pixels * channels + L::WIDTH].as_mut_ptr();
        let weights = op.weights.bytes[..offsets.len() * step_bytes].as_ptr();
        let first_sums = op.first_sums[..padded_channels].as_ptr();

        for first in (0..pixels).step_by(TILE_PIXELS) {
            // The last vector may hang over into the next pixel, so it goes first.
            for vector in (0..padded_channels / L::WIDTH).rev() {
                let channel = vector.wrapping_mul(L::WIDTH);
                // SAFETY: the slices above were cut to whole tiles and vectors, and the last tap lies furthest on.
                unsafe {
                    let mut sums = [L::read(first_sums.add(channel)); TILE_PIXELS];
                    let words = bands.add(first.wrapping_mul(stride)).add(channel);
                    let mut weights = weights.add(channel.wrapping_mul(L::DEPTH));
                    for &offset in offsets {
                        let tap = L::read_weights(weights);
                        let mut words = words.add(offset);
                        for sum in &mut sums {
                            *sum = sum.add_dot(L::read(words), tap);
                            words = words.wrapping_add(stride);
                        }
                        weights = weights.wrapping_add(step_bytes);
                    }
                    let mut out = out.add(first.wrapping_mul(channels)).add(channel);
                    for sum in sums {
                        sum.write(out);
                        out = out.wrapping_add(channels);
                    }
                }
            }
        }
    }
}
