//! The primitives that every format is lowered to and raised from.
//!
//! Each family's file holds its attributes, its rules for operands and results, and how it follows a permutation
//! of axes. Sizes in attributes are [`Dim`] expressions, so shape arithmetic needs no nodes.
//!
//! A branch holds graphs, and a constant may be an op on other constants. So both are in this folder too.

mod block_codes;
pub(crate) mod blocks;
mod checks;
pub(crate) mod constant;
mod constant_rows;
mod control;
mod definition;
mod elementwise;
mod encoded;
pub(crate) mod encoding;
mod fourier;
mod fused;
pub(crate) mod graph;
mod integer;
mod linear;
mod movement;
pub(crate) mod packing;
pub(crate) mod quantization;
mod quantize;
mod range;
mod reduce;
mod resize;
mod search;
mod sizes;
mod transformer;
pub(crate) mod verify;
mod window;

pub use control::{If, Region, While};
pub use elementwise::{Activation, Binary, Cast, Select, Unary};
pub use fourier::Fourier;
pub use fused::{Cell, Fused, TargetOp};
pub use integer::{Arithmetic, ByteRange, Integer, IntegerAverage, IntegerProduct, Rescaling};
pub use linear::MatMul;
pub use movement::{Broadcast, Concat, DepthToSpace, Gather, GatherNd, Pad, PadMode, Reshape, Slice, Tile, Transpose};
pub use quantize::{Dequantize, Quantize};
pub use range::SliceAxis;
pub use reduce::{ArgReduce, CumSum, LayerNorm, NanOrder, Reduce, Reduction, Softmax};
pub use resize::{Coordinates, Interpolation, Resize, ResizeAxis, Rounding};
pub use search::{Lookup, NonZero, Random, Scatter, Suppress, TopK, Unique};
pub use sizes::{Bind, Iota, Opaque, Sizes};
pub use transformer::{Attention, AttentionOperands, CacheWrite, RmsNorm, Rotary};
pub use window::{Conv, ConvTranspose, Layout, Padding, Pool, Pooling, Window};

use serde::{Deserialize, Serialize};

use crate::{Constant, Dim, Graph, Result, Symbol, Type};

/// What there is to know about one primitive, apart from its kernels.
trait Primitive {
    /// Checks the operands and attributes, and gives the results' types.
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>>;

    /// The size expressions among the attributes.
    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        vec![]
    }

    /// The op that does the same to operands and results transposed by `perm`. Scalar operands stay as they are.
    fn permuted(&self, _perm: &[usize]) -> Option<Prim> {
        None
    }
}

/// Declares [`Prim`] from the primitives that have a text form, each with its name there.
macro_rules! primitives {
    ($($kind:ident $name:literal),* $(,)?) => {
        /// An op and its attributes.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Prim {
            #[serde(skip)]
            Const(Constant),
            #[serde(skip)]
            Opaque(Opaque),
            #[serde(skip)]
            If(If),
            #[serde(skip)]
            While(While),
            #[serde(skip)]
            Fused(Fused),
            $(#[serde(rename = $name)] $kind($kind),)*
        }

        $(impl From<$kind> for Prim {
            fn from(op: $kind) -> Self { Self::$kind(op) }
        })*

        impl Prim {
            /// The primitives' names in the text form, with spaces between them.
            pub const TEXT_NAMES: &str = concat!($("prim.", $name, " "),*);

            pub fn name(&self) -> &'static str {
                match self {
                    Self::Const(_) => "const",
                    Self::Opaque(_) => "opaque",
                    Self::If(_) => "if",
                    Self::While(_) => "while",
                    Self::Fused(op) => op.name(),
                    $(Self::$kind(_) => $name,)*
                }
            }

            fn rules(&self) -> &dyn Primitive {
                match self {
                    Self::Const(op) => op,
                    Self::Opaque(op) => op,
                    Self::If(op) => op,
                    Self::While(op) => op,
                    Self::Fused(op) => op,
                    $(Self::$kind(op) => op,)*
                }
            }

            fn rules_mut(&mut self) -> &mut dyn Primitive {
                match self {
                    Self::Const(op) => op,
                    Self::Opaque(op) => op,
                    Self::If(op) => op,
                    Self::While(op) => op,
                    Self::Fused(op) => op,
                    $(Self::$kind(op) => op,)*
                }
            }
        }
    };
}

primitives! {
    Sizes "sizes", Bind "bind", Iota "iota",
    Unary "unary", Binary "binary", Select "select", Cast "cast", Quantize "quantize", Dequantize "dequantize",
    Reshape "reshape", Transpose "transpose", Broadcast "broadcast", Slice "slice", Concat "concat", Pad "pad",
    Tile "tile", Gather "gather", GatherNd "gather_nd", DepthToSpace "depth_to_space",
    Reduce "reduce", ArgReduce "arg_reduce", CumSum "cumsum", Softmax "softmax", LayerNorm "layer_norm",
    MatMul "matmul", Conv "conv", ConvTranspose "conv_transpose", Pool "pool", Resize "resize",
    Fourier "fourier", Attention "attention", CacheWrite "cache_write", RmsNorm "rms_norm", Rotary "rotary",
    NonZero "non_zero", TopK "top_k", Unique "unique", Suppress "suppress", Scatter "scatter", Random "random",
    Lookup "lookup",
}

impl Prim {
    /// Checks the operands and attributes, and gives the results' types.
    pub fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let types = self.rules().infer(operands)?;
        types.iter().try_for_each(Type::validate)?;
        Ok(types)
    }

    /// The op that does the same to operands and results transposed by `perm`, if there is one.
    pub fn permuted(&self, perm: &[usize]) -> Option<Prim> {
        self.rules().permuted(perm)
    }

    /// For an op that has a layout: that layout, and the same op in the layout `to`.
    pub fn in_layout(&self, to: Layout) -> Option<(Layout, Prim)> {
        let mut op = self.clone();
        let layout = match &mut op {
            Self::Conv(Conv { window, .. }) | Self::ConvTranspose(ConvTranspose { window, .. }) => &mut window.layout,
            Self::Pool(pool) => &mut pool.window.layout,
            Self::DepthToSpace(op) => &mut op.layout,
            _ => return None,
        };
        Some((std::mem::replace(layout, to), op))
    }

    /// The same op with symbols in its attributes replaced.
    pub fn substitute(&self, value: &dyn Fn(&Symbol) -> Option<Dim>) -> Prim {
        let mut op = self.clone();
        for dim in op.rules_mut().dims_mut() {
            *dim = dim.substitute(value);
        }
        op
    }

    /// Like [`Self::substitute`], and also in the result types that a branch or a loop declares.
    pub fn substitute_with_types(&self, value: &dyn Fn(&Symbol) -> Option<Dim>) -> Prim {
        let mut op = self.substitute(value);
        if let Self::If(If { types, .. }) | Self::While(While { types, .. }) = &mut op {
            for size in types.iter_mut().flat_map(|ty| &mut ty.dims) {
                *size = size.substitute(value);
            }
        }
        op
    }

    /// The symbols in the attributes, which must have values before this op runs.
    pub fn used_symbols(&self) -> Vec<Symbol> {
        match self {
            // These are the most common, and dear to copy.
            Self::Const(_) | Self::Conv(_) => vec![],
            _ => self.clone().rules_mut().dims_mut().into_iter().flat_map(|dim| dim.symbols()).collect(),
        }
    }

    /// The graphs inside a branch or a loop. Other ops have none.
    pub fn regions(&self) -> Vec<&Graph> {
        match self {
            Self::If(op) => op.branches.iter().map(|branch| &*branch.0).collect(),
            Self::While(op) => vec![&op.body.0],
            _ => vec![],
        }
    }

    /// The same op with each of its regions replaced.
    pub fn map_regions(&self, change: impl Fn(&Graph) -> Result<Graph>) -> Result<Prim> {
        let mut op = self.clone();
        let regions = match &mut op {
            Self::If(op) => &mut op.branches[..],
            Self::While(op) => std::slice::from_mut(&mut op.body),
            _ => &mut [],
        };
        for region in regions {
            region.0 = change(&region.0)?.into();
        }
        Ok(op)
    }

    /// The symbols that get their value when this op runs.
    pub fn defined_symbols(&self) -> Vec<Symbol> {
        match self {
            // These define none, so the copy below is spared.
            Self::Const(_) | Self::Conv(_) | Self::Reshape(_) | Self::Slice(_) | Self::Sizes(_) => vec![],
            _ => self.clone().defined_symbols_mut().to_vec(),
        }
    }

    /// The same symbols, to be renamed.
    pub fn defined_symbols_mut(&mut self) -> &mut [Symbol] {
        match self {
            Self::Bind(Bind { symbols })
            | Self::If(If { symbols, .. })
            | Self::While(While { symbols, .. })
            | Self::Opaque(Opaque { symbols, .. }) => symbols,
            Self::NonZero(NonZero { count })
            | Self::Unique(Unique { count })
            | Self::Suppress(Suppress { count, .. }) => std::slice::from_mut(count),
            _ => &mut [],
        }
    }
}

/// A float attribute that compares and hashes by its bits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Float(pub f32);

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Float {}

impl std::hash::Hash for Float {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// The items that a transpose by `perm` leaves at each position.
pub fn permute<T: Clone>(items: &[T], perm: &[usize]) -> Vec<T> {
    perm.iter().map(|&axis| items[axis].clone()).collect()
}

/// The permutation that undoes `perm`. It also says to which position each axis moves.
pub fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; perm.len()];
    for (to, &from) in perm.iter().enumerate() {
        inverse[from] = to;
    }
    inverse
}
