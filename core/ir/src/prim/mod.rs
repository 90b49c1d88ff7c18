//! The primitives that every format is lowered to and raised from.
//!
//! Each family's file holds its attributes, its rules for operands and results, and how it follows a permutation
//! of axes. Sizes in attributes are [`Dim`] expressions, so shape arithmetic needs no nodes.
//!
//! A branch holds graphs, and a constant may be an op on other constants. So graphs and constants are in this folder too.

pub(crate) mod constant;
mod control;
mod elementwise;
pub(crate) mod encoding;
mod fourier;
mod fused;
pub(crate) mod graph;
mod linear;
mod movement;
pub(crate) mod quantization;
mod quantize;
mod range;
mod reduce;
mod resize;
mod search;
mod sizes;
pub(crate) mod verify;
mod window;

pub use control::{If, Region, While};
pub use elementwise::{Activation, Binary, Cast, Select, Unary};
pub use fourier::Fourier;
pub use fused::{Cell, Fused};
pub use linear::MatMul;
pub use movement::{Broadcast, Concat, DepthToSpace, Gather, GatherNd, Pad, PadMode, Reshape, Slice, Tile, Transpose};
pub use quantize::{Dequantize, Quantize};
pub use range::SliceAxis;
pub use reduce::{ArgReduce, CumSum, LayerNorm, NanOrder, Reduce, Reduction, Softmax};
pub use resize::{Coordinates, Interpolation, Resize, ResizeAxis, Rounding};
pub use search::{NonZero, Random, Scatter, Suppress, TopK, Unique};
use serde::{Deserialize, Serialize};

use crate::{Constant, Dim, Graph, Result, Symbol, Type, list};

pub use sizes::{Bind, Iota, Opaque, Sizes};
pub use window::{Conv, ConvTranspose, Layout, Padding, Pool, Pooling, Window};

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

macro_rules! primitives {
    ($($kind:ident $name:literal),* $(,)?) => {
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
    Fourier "fourier",
    NonZero "non_zero", TopK "top_k", Unique "unique", Suppress "suppress", Scatter "scatter", Random "random",
}

impl Prim {
    pub fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let types = self.rules().infer(operands)?;
        types.iter().try_for_each(Type::validate)?;
        Ok(types)
    }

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
        op.rules_mut().dims_mut().into_iter().for_each(|dim| *dim = dim.substitute(value));
        op
    }

    /// Like [`Self::substitute`], and also in the result types that a branch or a loop declares.
    pub fn substitute_with_types(&self, value: &dyn Fn(&Symbol) -> Option<Dim>) -> Prim {
        let mut op = self.substitute(value);
        if let Self::If(If { types, .. }) | Self::While(While { types, .. }) = &mut op {
            types.iter_mut().flat_map(|ty| &mut ty.dims).for_each(|size| *size = size.substitute(value));
        }
        op
    }

    pub fn used_symbols(&self) -> Vec<Symbol> {
        match self {
            // These are the most common, and dear to copy.
            Self::Const(_) | Self::Conv(_) => vec![],
            _ => self.clone().rules_mut().dims_mut().into_iter().flat_map(|dim| dim.symbols()).collect(),
        }
    }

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
            Self::Const(_) | Self::Conv(_) | Self::Reshape(_) | Self::Slice(_) | Self::Sizes(_) => vec![],
            _ => self.clone().defined_symbols_mut().to_vec(),
        }
    }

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

pub fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

fn exactly<'a, const N: usize>(operands: &[&'a Type]) -> Result<[&'a Type; N]> {
    operands.try_into().map_err(|_| invalid!("takes {N} operands, not {}", operands.len()))
}

fn has_axis(ty: &Type, axis: usize) -> Result<()> {
    ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
    Ok(())
}

fn is_float(ty: &Type) -> Result<()> {
    ensure!(ty.dtype.is_float(), "needs a float operand, not {ty}");
    Ok(())
}

fn same_dtype(operands: &[&Type]) -> Result<()> {
    ensure!(operands.windows(2).all(|pair| pair[0].dtype == pair[1].dtype), "mixes element types: {}", list(operands));
    Ok(())
}

/// The shape that shapes of one rank broadcast to.
fn broadcast_dims(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let dims: Option<Vec<Dim>> = a.iter().zip(b).map(|(m, n)| m.broadcast(n)).collect();
    dims.filter(|_| a.len() == b.len()).ok_or_else(|| invalid!("{} and {} do not broadcast", list(a), list(b)))
}

/// Splits `[x, weights]` or `[x, weights, bias]`, and checks the bias against the weights' last axis.
fn weighted<'a>(operands: &[&'a Type]) -> Result<(&'a Type, &'a Type)> {
    same_dtype(operands)?;
    let [x, weights] = exactly(&operands[..operands.len() - usize::from(operands.len() == 3)])?;
    if let (Some(bias), Some(channels)) = (operands.get(2), weights.dims.last()) {
        ensure!(
            bias.rank() == 1 && !bias.dims[0].differs(channels),
            "the bias {bias} does not fit {channels} channels"
        );
    }
    Ok((x, weights))
}
