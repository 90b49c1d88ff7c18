//! Other outputs than the model's own: values inside it, or gradients.

use tensorlathe_autodiff::{backward, float_twin};
use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Random;
use tensorlathe_ir::{self as ir, DType, Dim, Mark, Result, ValueId};

use crate::source::{self, Port};

/// What to compute in place of the model's outputs.
#[derive(Clone)]
pub struct Probe {
    /// The outputs. With `gradient_of`, each gives its value's gradient.
    pub ports: Vec<Port>,
    /// The value that is differentiated.
    pub gradient_of: Option<(Port, Seed)>,
}

/// Watches the tensors inside branches and loops, and gives what it has seen in place of the model's outputs.
///
/// Nothing leaves a region but its results and the builder's variables, so a tap keeps what it sees in variables.
pub trait Tap: Send + Sync {
    /// Declares the tap's variables, before any node is lowered.
    fn start(&self, b: &Builder) -> Result<()>;

    /// Is shown each value of a region where it is computed.
    fn visit(&self, b: &Builder, region: &source::Graph, value: source::ValueId, lowered: ValueId) -> Result<()>;

    /// The outputs, once every node has been lowered.
    fn finish(&self, b: &Builder) -> Result<Vec<ir::Port>>;
}

/// Which weighted sum of a tensor's elements is differentiated.
///
/// The plain sum is for a model of the gradient, which rounds as its source does unless it is of or by integers. The
/// others are for explanations, which always differentiate a quantized model's float twin.
#[derive(Clone, Copy)]
pub enum Seed {
    Sum,
    /// One element, counted through all axes.
    Element(usize),
    /// Normal noise, drawn anew on each run.
    Noise,
}

impl Seed {
    /// The weight of each element of `y`.
    fn like(self, b: &Builder, y: ValueId) -> Result<ValueId> {
        let dtype = b.dtype(y);
        let dims = b.dims(y);
        match self {
            Self::Sum => b.filled(dtype, 1.0, dims),
            Self::Element(index) => b.cast(b.equal(b.iota(DType::I32, Dim::product(&dims))?, index as f64)?, dtype),
            Self::Noise => b.cast(b.emit(Random { normal: true, dims }, &[])?, dtype),
        }
    }
}

impl Probe {
    /// All that must be computed: what is differentiated, if anything is, and then the ports.
    pub fn roots(&self) -> Vec<Port> {
        self.gradient_of.iter().map(|(port, _)| port).chain(&self.ports).cloned().collect()
    }

    /// The values whose gradients are wanted.
    pub fn watched(&self) -> impl Iterator<Item = source::ValueId> {
        self.ports.iter().filter(|_| self.gradient_of.is_some()).map(|port| port.value)
    }

    /// The gradients, for the lowered `roots`.
    pub fn gradients(&self, b: &Builder, roots: &[ValueId], seed: Seed) -> Result<Vec<ValueId>> {
        let rounds = matches!(seed, Seed::Sum) && roots.iter().all(|&root| b.dtype(root).is_float());
        let roots = if rounds { roots.to_vec() } else { float_twin(b, roots)? };
        for (port, &value) in self.roots().iter().zip(&roots) {
            ensure_option!(
                b.dtype(value).is_float(),
                "\"{}\" is {}, and only floats have gradients",
                port.name,
                b.ty(value)
            );
        }
        b.set_origin("gradient".into());
        let differentiated = roots[0];
        let weights = seed.like(b, differentiated)?;
        backward(b, Mark::default(), &[(differentiated, weights)], &roots[1..])
    }
}
