//! A laid-out graph as flat arrays, which cross from the worker to the page as plain bytes.

use bytemuck::{Pod, Zeroable};

use crate::layout::Curve;

pub const HEADER_HEIGHT: f32 = 26.0;
/// The height of the strip at the foot of a box that names its activation.
pub const FOOTER_HEIGHT: f32 = 18.0;
pub const ROW_HEIGHT: f32 = 16.0;
/// The advance of a character in the fixed-width fonts that the picture is drawn in.
pub const TITLE_ADVANCE: f32 = 7.3;
pub const TEXT_ADVANCE: f32 = 6.1;
/// How many shapes or clusters make a cluster.
const FAN: usize = 4;

/// Left, top, right, bottom.
pub type Rect = [f32; 4];
/// A range of the picture's text.
pub type Text = [u32; 2];

/// The box of a node, a port or a closed group, or the frame of an open group.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct NodeBox {
    pub rect: Rect,
    pub item: u32,
    pub title: Text,
    /// Lines under the title: an op's weights, or what a closed group holds.
    pub rows: Text,
    /// The activation that is fused into an op.
    pub activation: Text,
    /// A position in `Family::ALL`.
    pub family: u8,
    /// 1 for a warning, 2 for an error.
    pub severity: u8,
    pub has_children: u8,
    /// Whether it is the frame of repeated blocks that are drawn as one.
    pub is_folded: u8,
}

/// The type of a result, written under its producer.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    pub rect: Rect,
    /// The short form, which is drawn.
    pub text: Text,
    pub full_text: Text,
}

pub trait Shape: Pod {
    fn bounds(&self) -> Rect;
}

impl Shape for NodeBox {
    fn bounds(&self) -> Rect {
        self.rect
    }
}

impl Shape for Label {
    fn bounds(&self) -> Rect {
        self.rect
    }
}

impl Shape for Curve {
    fn bounds(&self) -> Rect {
        let [x1, y1, x2, y2] = self.ends;
        // Only a level curve, which turns round, reaches above or below its ends.
        let reach = if y1 == y2 { y1 + self.bends[0] } else { y1 };
        [x1.min(x2), y1.min(y2).min(reach), x1.max(x2), y1.max(y2).max(reach)]
    }
}

/// Whether two rectangles overlap or touch.
pub fn meet(a: Rect, b: Rect) -> bool {
    a[0] <= b[2] && b[0] <= a[2] && a[1] <= b[3] && b[1] <= a[3]
}

/// The smallest rectangle that holds all of these.
fn hull(rects: impl Iterator<Item = Rect>) -> Rect {
    rects.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]).unwrap_or_default()
}

/// Shapes in an order in which each aligned run of 4, 16, 64… lies close together, with the bounds of those runs.
#[derive(Default)]
pub struct Layer<T> {
    pub shapes: Vec<T>,
    /// The bounds of the runs of each length, from single shapes up to the whole layer.
    clusters: Vec<Vec<Rect>>,
}

/// What lies in a view: single shapes, or if those are too many, clusters with one shape of each.
pub struct Seen<'a, T> {
    pub are_single: bool,
    pub found: Vec<(Rect, &'a T)>,
}

impl<T: Shape> Layer<T> {
    pub fn new(shapes: Vec<T>) -> Self {
        let mut centres: Vec<Centre> = shapes.iter().map(T::bounds).enumerate().map(Centre::of).collect();
        gather(&mut centres);
        Self::of_gathered(centres.iter().map(|centre| shapes[centre.shape]).collect())
    }

    fn of_gathered(shapes: Vec<T>) -> Self {
        let mut clusters = vec![shapes.iter().map(T::bounds).collect::<Vec<_>>()];
        while let Some(last) = clusters.last().filter(|last| last.len() > 1) {
            clusters.push(last.chunks(FAN).map(|run| hull(run.iter().copied())).collect());
        }
        Self { shapes, clusters }
    }

    /// What lies in `view`, in at most `most` pieces. The work is bounded by `most`, whatever the layer's size.
    pub fn seen(&self, view: Rect, most: usize) -> Seen<'_, T> {
        // Descend from the whole layer to ever smaller clusters, for as long as few enough of them are in view.
        let mut level = self.clusters.len();
        let mut visible = vec![0];
        while level > 0 {
            let finer_bounds = &self.clusters[level - 1];
            let is_in_view = |&index: &usize| finer_bounds.get(index).is_some_and(|&bounds| meet(bounds, view));
            let parts = visible.iter().flat_map(|cluster| cluster * FAN..(cluster + 1) * FAN);
            let visible_parts: Vec<usize> = parts.filter(is_in_view).collect();
            if visible_parts.len() > most.max(1) {
                break;
            }
            level -= 1;
            visible = visible_parts;
        }
        let with_first_shape = |cluster: usize| {
            let bounds = *self.clusters.get(level)?.get(cluster)?;
            Some((bounds, self.shapes.get(cluster * FAN.pow(level as u32))?))
        };
        Seen { are_single: level == 0, found: visible.into_iter().filter_map(with_first_shape).collect() }
    }
}

/// Stands in for a shape while shapes are put in order, so that all kinds of shape share the code for that.
struct Centre {
    shape: usize,
    /// Twice its x and its y, which orders them just as well.
    doubled: [f32; 2],
}

impl Centre {
    fn of((shape, [left, top, right, bottom]): (usize, Rect)) -> Self {
        Self { shape, doubled: [left + right, top + bottom] }
    }
}

/// Puts shapes in a `Layer`'s order, by halving them across their longer side again and again.
fn gather(centres: &mut [Centre]) {
    if centres.len() <= FAN {
        return;
    }
    let [left, top, right, bottom] = hull(centres.iter().map(|&Centre { doubled: [x, y], .. }| [x, y, x, y]));
    let axis = usize::from(bottom - top >= right - left);
    let half = centres.len().next_power_of_two() / 2;
    centres.select_nth_unstable_by(half, |a, b| a.doubled[axis].total_cmp(&b.doubled[axis]));
    let (first, second) = centres.split_at_mut(half);
    gather(first);
    gather(second);
}

/// All that the page needs to draw a graph, and to tell what lies under the pointer.
#[derive(Default)]
pub struct Picture {
    /// The open groups.
    pub frames: Layer<NodeBox>,
    pub boxes: Layer<NodeBox>,
    pub curves: Layer<Curve>,
    pub labels: Layer<Label>,
    /// Where each item is shown, or else the closed group that holds it. The first is the whole picture.
    pub places: Vec<Rect>,
    pub text: String,
}

impl Picture {
    pub fn text(&self, [start, end]: Text) -> &str {
        self.text.get(start as usize..end as usize).unwrap_or_default()
    }

    pub fn place(&self, item: usize) -> Rect {
        self.places.get(item).copied().unwrap_or_default()
    }

    /// The picture as bytes, which `from_parts` reads.
    pub fn to_parts(&self) -> [&[u8]; 6] {
        use bytemuck::cast_slice;
        let frames = cast_slice(&self.frames.shapes);
        let boxes = cast_slice(&self.boxes.shapes);
        let curves = cast_slice(&self.curves.shapes);
        let labels = cast_slice(&self.labels.shapes);
        [frames, boxes, curves, labels, cast_slice(&self.places), self.text.as_bytes()]
    }

    pub fn from_parts([frames, boxes, curves, labels, places, text]: [Vec<u8>; 6]) -> Self {
        use bytemuck::pod_collect_to_vec as read;
        Self {
            frames: Layer::of_gathered(read(&frames)),
            boxes: Layer::of_gathered(read(&boxes)),
            curves: Layer::of_gathered(read(&curves)),
            labels: Layer::of_gathered(read(&labels)),
            places: read(&places),
            text: String::from_utf8(text).unwrap_or_default(),
        }
    }
}
