//! How a tensor lay in memory when its program was exported. That decides whether `reshape` gave a view or a copy.

use std::cmp::Reverse;

use tensorlathe_format::source::{Attr, Node};

/// The attributes that hold the layouts of a node's first operand and first result.
pub const OPERAND_LAYOUT: &str = "_operand_layout";
pub const RESULT_LAYOUT: &str = "_result_layout";

/// Whether it matters to `op` how its operand lies in memory, or which sizes it had.
pub fn needs_layouts(op: &str) -> bool {
    const OPS: &str = "reshape reshape_as flatten ravel contiguous to squeeze squeeze_copy resize resize_as \
        as_strided as_strided_copy as_strided_scatter";
    OPS.split(' ').any(|listed| listed == op)
}

/// A tensor's sizes and strides, and where in its storage it starts, at the sizes of the example inputs.
pub struct Layout {
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
    pub offset: i64,
}

impl From<Layout> for Attr {
    fn from(layout: Layout) -> Self {
        Self::List(vec![layout.sizes.into(), layout.strides.into(), layout.offset.into()])
    }
}

impl Layout {
    /// There is none if a size depends on data.
    pub fn of_operand(node: &Node) -> Option<Self> {
        Self::read(node.attr(OPERAND_LAYOUT)?)
    }

    pub fn of_result(node: &Node) -> Option<Self> {
        Self::read(node.attr(RESULT_LAYOUT)?)
    }

    fn read(attr: &Attr) -> Option<Self> {
        let [sizes, strides, offset] = attr.as_list()? else { return None };
        let ints = |attr: &Attr| attr.as_list()?.iter().map(Attr::as_int).collect::<Option<Vec<i64>>>();
        let layout = Self { sizes: ints(sizes)?, strides: ints(strides)?, offset: offset.as_int()? };
        (layout.sizes.len() == layout.strides.len()).then_some(layout)
    }

    /// The size and the stride of each axis whose stride matters.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> {
        self.sizes.iter().copied().zip(self.strides.iter().copied()).filter(|&(size, _)| size > 1)
    }

    pub fn has_strides_of(&self, other: &Self) -> bool {
        self.long_axes().eq(other.long_axes())
    }

    /// Whether a view can have the shape `sizes`. It cannot if one of its axes would span a jump in memory.
    pub fn can_be_viewed_as(&self, sizes: &[i64]) -> bool {
        let mut block_sizes = vec![1_i64];
        for &size in sizes.iter().rev() {
            block_sizes.push(block_sizes[block_sizes.len() - 1].saturating_mul(size));
        }
        let mut count = 1_i64;
        let mut next_stride = None;
        for (size, stride) in self.long_axes().rev() {
            if next_stride.is_some_and(|next| next != stride) && !block_sizes.contains(&count) {
                return false;
            }
            count = count.saturating_mul(size);
            next_stride = Some(stride.saturating_mul(size));
        }
        true
    }

    /// The axes from the outermost in, if the elements fill their memory without gaps or overlaps.
    pub fn dense_order(&self) -> Option<Vec<usize>> {
        let mut long: Vec<usize> = (0..self.sizes.len()).filter(|&axis| self.sizes[axis] > 1).collect();
        long.sort_by_key(|&axis| Reverse(self.strides[axis]));
        let mut count = 1_i64;
        for &axis in long.iter().rev() {
            if self.strides[axis] != count && !self.sizes.contains(&0) {
                return None;
            }
            count = count.saturating_mul(self.sizes[axis]);
        }
        // The other axes may be anywhere, and stay where they are.
        let mut long = long.into_iter();
        (0..self.sizes.len()).map(|axis| if self.sizes[axis] > 1 { long.next() } else { Some(axis) }).collect()
    }
}
