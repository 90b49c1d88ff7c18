//! A laid-out graph as flat arrays, which cross from the worker to the page as plain bytes.

use bytemuck::{Pod, Zeroable};

pub const HEADER_HEIGHT: f32 = 26.0;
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

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct NodeBox {
    pub rect: Rect,
    pub item: u32,
    pub title: Text,
    /// Lines under the title: an op's weights, or what a closed group holds.
    pub rows: Text,
    /// A position in `Family::ALL`.
    pub family: u16,
    /// 1 for a warning, 2 for an error.
    pub severity: u8,
    pub has_children: u8,
}

/// A cubic curve from `[x1, y1]` to `[x2, y2]`. Its control points lie `bends` below those.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Curve {
    pub ends: [f32; 4],
    pub bends: [f32; 2],
    pub flow: u32,
    pub has_arrow: u32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    pub rect: Rect,
    pub text: Text,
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
        let reach = if y1 == y2 { y1 + self.bends[0] } else { y1 };
        [x1.min(x2), y1.min(y2).min(reach), x1.max(x2), y1.max(y2).max(reach)]
    }
}

pub fn meet(a: Rect, b: Rect) -> bool {
    a[0] <= b[2] && b[0] <= a[2] && a[1] <= b[3] && b[1] <= a[3]
}

fn hull(rects: impl Iterator<Item = Rect>) -> Rect {
    rects.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]).unwrap_or_default()
}

/// Shapes in an order in which each aligned run of 4, 16, 64… lies close together, with the bounds of those runs.
#[derive(Default)]
pub struct Layer<T> {
    pub shapes: Vec<T>,
    clusters: Vec<Vec<Rect>>,
}

/// What lies in a view: single shapes, or if those are too many, clusters with one shape of each.
pub struct Seen<'a, T> {
    pub are_single: bool,
    pub found: Vec<(Rect, &'a T)>,
}

impl<T: Shape> Layer<T> {
    pub fn new(mut shapes: Vec<T>) -> Self {
        gather(&mut shapes);
        Self::of_gathered(shapes)
    }

    fn of_gathered(shapes: Vec<T>) -> Self {
        let mut clusters = vec![shapes.iter().map(T::bounds).collect::<Vec<_>>()];
        while let Some(last) = clusters.last().filter(|last| last.len() > 1) {
            clusters.push(last.chunks(FAN).map(|run| hull(run.iter().copied())).collect());
        }
        Self { shapes, clusters }
    }

    /// The work is bounded by `most`, whatever the layer's size.
    pub fn seen(&self, view: Rect, most: usize) -> Seen<'_, T> {
        let mut level = self.clusters.len();
        let mut found = vec![0];
        while level > 0 {
            let inner = found.iter().flat_map(|at| at * FAN..(at + 1) * FAN);
            let inner: Vec<usize> =
                inner.filter(|&at| self.clusters[level - 1].get(at).is_some_and(|&own| meet(own, view))).collect();
            if inner.len() > most.max(1) {
                break;
            }
            level = level - 1;
            found = inner;
        }
        let sample =
            |at: usize| Some((*self.clusters.get(level)?.get(at)?, self.shapes.get(at * FAN.pow(level as u32))?));
        Seen { are_single: level == 0, found: found.into_iter().filter_map(sample).collect() }
    }
}

/// Halves the shapes across their longer side, again and again.
fn gather<T: Shape>(shapes: &mut [T]) {
    if shapes.len() <= FAN {
        return;
    }
    let centre = |shape: &T| [0, 1].map(|axis| shape.bounds()[axis] + shape.bounds()[axis + 2]);
    let [left, top, right, bottom] = hull(shapes.iter().map(centre).map(|[x, y]| [x, y, x, y]));
    let axis = usize::from(bottom - top >= right - left);
    let half = shapes.len().next_power_of_two() / 2;
    shapes.select_nth_unstable_by(half, |a, b| centre(a)[axis].total_cmp(&centre(b)[axis]));
    let (first, second) = shapes.split_at_mut(half);
    gather(first);
    gather(second);
}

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
