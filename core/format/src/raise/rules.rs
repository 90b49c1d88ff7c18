//! How a target describes itself to the machinery that raises primitives to its ops.

use tensorlathe_ir::prim::{Layout, Prim};
use tensorlathe_ir::{self as ir, DType, Result, Type};
use tensorlathe_passes::fft::TakesFourier;
use tensorlathe_passes::lists::Collecting;
use tensorlathe_passes::native::Takes;
use tensorlathe_passes::{Pipeline, Rewriter};

use super::{Emitter, Raised, Storage, TransformerOps};
use crate::source::ValueId;

/// Gives a replacement for an op that the target cannot take as it is. `Type` is the op's result's.
pub type Legalize<'a> = &'a dyn Fn(&Rewriter, &Prim, &[ir::ValueId], &Type) -> Result<Option<ir::ValueId>>;

/// Emits the target's ops for a legal primitive.
pub type Raise<'a> = &'a dyn Fn(&Emitter, &Prim, &[ValueId], &Type) -> Result<ValueId>;

/// The same for an op that has regions, several results, or a result whose length depends on data.
pub type RaiseMany = fn(&Emitter, &Prim, &[ValueId], &[Type]) -> Result<Vec<ValueId>>;

/// What a target takes, and how it writes each primitive.
pub struct RaisingRules<'a> {
    /// Where its convolutions and pools have the channels.
    pub layout: Layout,
    pub pipeline: &'a Pipeline,
    /// Which fused ops the target has.
    pub takes: Takes<'a>,
    pub transformer_ops: &'a dyn TransformerOps,
    /// Which Fourier transforms it has.
    pub takes_fourier: TakesFourier<'a>,
    /// How its loops collect a result from each iteration.
    pub collecting: Collecting,
    pub legalize: Legalize<'a>,
    pub raise: Raise<'a>,
    pub raise_many: RaiseMany,
    /// Whether the target has a `Quantize` or a `Dequantize` for these operands.
    pub quantizes: &'a dyn Fn(&Rewriter, &[ir::ValueId]) -> bool,
    /// Whether it has a convolution whose result stays an integer.
    pub convolves_integers: bool,
    pub storage: Storage<'a>,
    /// Gives quantized ops, and constants that have a stored form, the target's form.
    pub finish: &'a dyn Fn(&mut Raised) -> Result<()>,
    /// The element type of shapes.
    pub size_dtype: DType,
    /// The op that gives a tensor's shape.
    pub shape_op: fn(&Emitter, ValueId, &Type) -> ValueId,
    /// Gives a tensor a second name.
    pub copy: fn(&Emitter, ValueId) -> Result<ValueId>,
}

/// A pattern for the primitives that never go to [`RaisingRules::raise_many`]. With it, a target's match there names
/// every primitive without listing these again. `Prim` must be in scope.
#[macro_export]
macro_rules! plain_prims {
    () => {
        Prim::Const(_)
            | Prim::Opaque(_)
            | Prim::Sizes(_)
            | Prim::Bind(_)
            | Prim::Iota(_)
            | Prim::Unary(_)
            | Prim::Binary(_)
            | Prim::Select(_)
            | Prim::Cast(_)
            | Prim::Quantize(_)
            | Prim::Dequantize(_)
            | Prim::Reshape(_)
            | Prim::Transpose(_)
            | Prim::Broadcast(_)
            | Prim::Slice(_)
            | Prim::Concat(_)
            | Prim::Pad(_)
            | Prim::Tile(_)
            | Prim::Gather(_)
            | Prim::GatherNd(_)
            | Prim::DepthToSpace(_)
            | Prim::Reduce(_)
            | Prim::ArgReduce(_)
            | Prim::CumSum(_)
            | Prim::Softmax(_)
            | Prim::LayerNorm(_)
            | Prim::MatMul(_)
            | Prim::Conv(_)
            | Prim::ConvTranspose(_)
            | Prim::Pool(_)
            | Prim::Resize(_)
            | Prim::Scatter(_)
            | Prim::Random(_)
            | Prim::Lookup(_)
            | tensorlathe_ir::transformer_prims!()
    };
}

/// Whether `op` goes to [`RaisingRules::raise_many`]. The target's `legalize` never sees such an op.
pub(super) fn is_many(op: &Prim) -> bool {
    match op {
        Prim::If(_)
        | Prim::While(_)
        | Prim::NonZero(_)
        | Prim::TopK(_)
        | Prim::Unique(_)
        | Prim::Suppress(_)
        | Prim::Fourier(_)
        | Prim::Fused(_) => true,
        plain_prims!() => false,
    }
}
