//! Complex tensors, as bundles of their real and imaginary parts, and the primitives on them in terms of those parts.

use tensorlathe_ir::prim::{Binary, Prim, Reduce, Reduction, Scatter, Unary};
use tensorlathe_ir::{Constant, DType, Result, ValueId};

use crate::Builder;

/// The real part, and the imaginary part unless it is zero.
pub type Complex = (ValueId, Option<ValueId>);

/// The real part and the imaginary part.
type Parts = [ValueId; 2];

impl Builder {
    /// Bundles the parts, which are broadcast to one shape.
    pub fn complex(&self, (real, imaginary): Complex) -> Result<ValueId> {
        let imaginary = self.imaginary_or_zeros((real, imaginary))?;
        // The sum is built only for its shape.
        let dims = self.dims(self.add(real, imaginary)?);
        let parts = [self.broadcast_to(real, dims.clone())?, self.broadcast_to(imaginary, dims)?];
        Ok(self.bundle(self.dtype(real).as_complex(), &parts))
    }

    pub(crate) fn imaginary_or_zeros(&self, (real, imaginary): Complex) -> Result<ValueId> {
        match imaginary {
            Some(imaginary) => Ok(imaginary),
            None => self.filled(self.dtype(real), 0.0, self.dims(real)),
        }
    }

    /// The last axis of `pairs` holds each element's real and imaginary part.
    pub(crate) fn complex_constant(&self, pairs: &Constant) -> Result<ValueId> {
        let parts = self.unstack(self.constant(pairs.clone()), -1, 2)?;
        self.complex((parts[0], Some(parts[1])))
    }

    pub fn is_complex(&self, x: ValueId) -> bool {
        self.dtype(x).complex_part().is_some()
    }

    /// The parts of a complex tensor. A real tensor has no imaginary part.
    pub fn complex_parts(&self, x: ValueId) -> Result<Complex> {
        match self.parts(x).as_deref() {
            Some(&[real, imaginary]) if self.is_complex(x) => Ok((real, Some(imaginary))),
            _ if self.dtype(x).is_numeric() => Ok((x, None)),
            _ => unsupported!("{} inputs are not supported", self.dtype(x)),
        }
    }

    /// Like `complex_parts`, with zeros for the imaginary part of a real tensor.
    pub fn both_parts(&self, x: ValueId) -> Result<Parts> {
        let (real, imaginary) = self.complex_parts(x)?;
        Ok([real, self.imaginary_or_zeros((real, imaginary))?])
    }

    pub fn magnitude(&self, (real, imaginary): Complex) -> Result<ValueId> {
        let Some(imaginary) = imaginary else { return self.unary(Unary::Abs, real) };
        self.unary(Unary::Sqrt, self.add(self.square(real)?, self.square(imaginary)?)?)
    }

    /// A real tensor is its own conjugate.
    pub fn conjugate(&self, x: ValueId) -> Result<ValueId> {
        match self.complex_parts(x)? {
            (real, Some(imaginary)) => self.complex((real, Some(self.unary(Unary::Neg, imaginary)?))),
            (real, None) => Ok(real),
        }
    }

    /// The result of an op that takes or gives complex tensors, or `None` for any other op.
    pub(crate) fn on_complex(&self, op: &Prim, operands: &[ValueId]) -> Result<Option<ValueId>> {
        if let (Prim::Cast(cast), &[x]) = (op, operands)
            && (self.is_complex(x) || cast.to.complex_part().is_some())
        {
            return self.complex_cast(x, cast.to).map(Some);
        }
        let Some(&x) = operands.iter().take(2).find(|&&x| self.is_complex(x)) else { return Ok(None) };
        let [real, imaginary] = match (op, operands) {
            (Prim::Binary(Binary::Equal), _) => {
                return self.combine(Binary::And, &self.on_each_part(op, operands)?).map(Some);
            }
            _ if is_linear(op) => self.on_each_part(op, operands)?,
            (Prim::Binary(Binary::Mul) | Prim::MatMul(_), &[a, b]) => {
                self.product(op, self.both_parts(a)?, self.both_parts(b)?)?
            }
            (Prim::Binary(Binary::Div), &[a, b]) => self.quotient(self.both_parts(a)?, self.both_parts(b)?)?,
            (Prim::Binary(Binary::Pow), &[base, exponent]) => return self.complex_power(base, exponent).map(Some),
            (Prim::Unary(Unary::Rsqrt), _) => return self.div(1.0, self.unary(Unary::Sqrt, x)?).map(Some),
            (Prim::Unary(function), _) => self.complex_function(*function, x)?,
            _ => unsupported!("this is not supported on {}", self.dtype(x)),
        };
        self.complex((real, Some(imaginary))).map(Some)
    }

    /// A cast to a real type drops the imaginary part.
    fn complex_cast(&self, x: ValueId, to: DType) -> Result<ValueId> {
        let (real, imaginary) = self.complex_parts(x)?;
        let Some(part) = to.complex_part() else { return self.cast(real, to) };
        let real = self.cast(real, part)?;
        let imaginary = imaginary.map(|imaginary| self.cast(imaginary, part)).transpose()?;
        self.complex((real, imaginary))
    }

    /// Applies `op` to the real parts, and then to the imaginary parts. Operands that are not complex, such as indices
    /// and conditions, serve both.
    fn on_each_part(&self, op: &Prim, operands: &[ValueId]) -> Result<Parts> {
        let apply = |part: usize| {
            let operand = |&x: &ValueId| if self.is_complex(x) { Ok(self.both_parts(x)?[part]) } else { Ok(x) };
            self.emit(op.clone(), &operands.iter().map(operand).collect::<Result<Vec<_>>>()?)
        };
        Ok([apply(0)?, apply(1)?])
    }

    /// `(a + bi)(c + di)`, where `multiply` is elementwise or a matrix product.
    fn product(&self, multiply: &Prim, [a, b]: Parts, [c, d]: Parts) -> Result<Parts> {
        let times = |left, right| self.emit(multiply.clone(), &[left, right]);
        Ok([self.sub(times(a, c)?, times(b, d)?)?, self.add(times(a, d)?, times(b, c)?)?])
    }

    /// `(a + bi) / (c + di)`. The divisor is first scaled to about 1, so that its square cannot overflow.
    fn quotient(&self, [a, b]: Parts, [c, d]: Parts) -> Result<Parts> {
        let scale = self.max(self.unary(Unary::Abs, c)?, self.unary(Unary::Abs, d)?)?;
        let c = self.div(c, scale)?;
        let d = self.div(d, scale)?;
        let divisor = self.mul(self.add(self.square(c)?, self.square(d)?)?, scale)?;
        let [real, imaginary] = self.product(&Binary::Mul.into(), [a, b], [c, self.unary(Unary::Neg, d)?])?;
        Ok([self.div(real, divisor)?, self.div(imaginary, divisor)?])
    }

    /// `exp(exponent * log(base))`.
    fn complex_power(&self, base: ValueId, exponent: ValueId) -> Result<ValueId> {
        let power = self.unary(Unary::Exp, self.mul(exponent, self.unary(Unary::Log, base)?)?)?;
        // Zero has no logarithm.
        let power_of_zero = self.cast(self.equal(exponent, 0.0)?, self.dtype(base))?;
        self.select(self.equal(base, 0.0)?, power_of_zero, power)
    }

    /// The square root whose real part is not negative.
    fn complex_sqrt(&self, [real, imaginary]: Parts) -> Result<Parts> {
        let magnitude = self.magnitude((real, Some(imaginary)))?;
        let larger_squared = self.mul(self.add(magnitude, self.unary(Unary::Abs, real)?)?, 0.5)?;
        let larger = self.unary(Unary::Sqrt, larger_squared)?;
        // The smaller part comes from a division, since a subtraction would cancel.
        let smaller = self.div_or_zero(self.unary(Unary::Abs, imaginary)?, self.mul(larger, 2.0)?)?;
        let is_left_half = self.less(real, 0.0)?;
        let height = self.select(is_left_half, larger, smaller)?;
        let root_imaginary = self.select(self.less(imaginary, 0.0)?, self.unary(Unary::Neg, height)?, height)?;
        let root_real = self.select(is_left_half, smaller, larger)?;
        Ok([root_real, root_imaginary])
    }

    /// The principal value of a function.
    fn complex_function(&self, function: Unary, x: ValueId) -> Result<Parts> {
        let [real, imaginary] = self.both_parts(x)?;
        let magnitude = || self.magnitude((real, Some(imaginary)));
        let sin = |angle| self.unary(Unary::Sin, angle);
        let cos = |angle| self.unary(Unary::Cos, angle);
        Ok(match function {
            Unary::Exp => {
                let radius = self.unary(Unary::Exp, real)?;
                [self.mul(radius, cos(imaginary)?)?, self.mul(radius, sin(imaginary)?)?]
            }
            Unary::Log => [self.unary(Unary::Log, magnitude()?)?, self.atan2(imaginary, real)?],
            Unary::Sign => [self.div_or_zero(real, magnitude()?)?, self.div_or_zero(imaginary, magnitude()?)?],
            Unary::Sin => [self.mul(sin(real)?, self.cosh(imaginary)?)?, self.mul(cos(real)?, self.sinh(imaginary)?)?],
            Unary::Cos => {
                let negated = self.mul(sin(real)?, self.sinh(imaginary)?)?;
                [self.mul(cos(real)?, self.cosh(imaginary)?)?, self.unary(Unary::Neg, negated)?]
            }
            Unary::Sqrt => self.complex_sqrt([real, imaginary])?,
            _ => unsupported!("this is not supported on {}", self.dtype(x)),
        })
    }
}

/// Whether the op only moves, adds or scales elements, and so treats real and imaginary parts alike.
fn is_linear(op: &Prim) -> bool {
    matches!(
        op,
        Prim::Reshape(_)
            | Prim::Transpose(_)
            | Prim::Broadcast(_)
            | Prim::Slice(_)
            | Prim::Tile(_)
            | Prim::Concat(_)
            | Prim::Pad(_)
            | Prim::Gather(_)
            | Prim::GatherNd(_)
            | Prim::Select(_)
            | Prim::CumSum(_)
            | Prim::Unary(Unary::Neg)
            | Prim::Binary(Binary::Add | Binary::Sub)
            | Prim::Reduce(Reduce { kind: Reduction::Sum | Reduction::Mean, .. })
            | Prim::Scatter(Scatter { combine: None | Some(Reduction::Sum) })
    )
}
