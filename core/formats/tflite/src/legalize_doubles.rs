//! Size arithmetic in `float64`, as in `int(height * 0.8)`, for LiteRT, which has no kernels for that type.
//!
//! `float32` would not do: `int(100 * 0.29)` is 28 in `float64`, and 29 in `float32`. So each number is carried as two
//! integers, and each result is rounded as IEEE 754 says. There are no infinities, NaNs or subnormal numbers.

use std::cell::RefCell;
use std::collections::HashMap;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{Binary, Prim, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Graph, Result, Tensor, Type, ValueId};
use tensorlathe_passes as passes;

/// The bits of a mantissa's magnitude. The two that are left in an `int64` take carries.
const WIDTH: i32 = 61;
/// The last place of a mantissa that has `float64`'s 53 bits.
const LAST_PLACE: f64 = (1 << (WIDTH - 53)) as f64;
/// The exponent of zero. It is below any other, so that a zero is always the operand that a sum shifts.
const ZERO_EXPONENT: f64 = -10_000.0;
/// An op takes up to some 150 of TFLite's, which only suits shapes and positions along an axis.
const MOST_ELEMENTS: u64 = 64;
const LONGEST_REDUCTION: i64 = 8;
/// The bits of a `float64` that hold its fraction, and the bias of its exponent.
const FRACTION_BITS: i64 = 52;
const EXPONENT_BIAS: i64 = 1023;

/// `mantissa * 2^exponent`, in an `int64` and an `int32` tensor.
#[derive(Clone, Copy)]
struct Double {
    mantissa: ValueId,
    exponent: ValueId,
}

/// Replaces the `float64` arithmetic that starts from integers and constants, and ends in another type.
pub fn emulate(graph: &Graph) -> Result<Graph> {
    passes::everywhere(graph, &|graph| {
        // The pair of integers that stands for each `float64` value of the new graph.
        let emulated = RefCell::new(HashMap::new());
        passes::rewrite(graph, |r, node, operands| {
            let &[result] = &node.results[..] else { return Ok(None) };
            let result = graph.ty(result);
            let is_double = |operand: &&ValueId| r.dtype(**operand) == DType::F64;
            let doubles = operands.iter().filter(is_double).map(|operand| emulated.borrow().get(operand).copied());
            let Some(doubles) = doubles.collect::<Option<Vec<Double>>>() else { return Ok(None) };
            if result.dtype != DType::F64 {
                return Arithmetic(r).non_double_result(&node.op, &doubles);
            }
            // The op stays for any user that cannot be replaced, which TFLite then refuses.
            let value = r.emit(node.op.clone(), operands)?;
            if result.rank() <= 1 || result.count().is_some_and(|count| count <= MOST_ELEMENTS) {
                let double = Arithmetic(r).double_result(&node.op, operands, &doubles, result)?;
                if let Some(double) = double {
                    emulated.borrow_mut().insert(value, double);
                }
            }
            Ok(Some(value))
        })
    })
}

/// A builder that also computes with [`Double`]s.
struct Arithmetic<'a>(&'a Builder);

impl std::ops::Deref for Arithmetic<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.0
    }
}

impl Arithmetic<'_> {
    /// Emulates an op whose result is `float64`, if it can. `doubles` stand for the `operands` of that type.
    fn double_result(&self, op: &Prim, operands: &[ValueId], doubles: &[Double], ty: &Type) -> Result<Option<Double>> {
        Ok(Some(match (op, doubles) {
            (Prim::Const(constant), _) if constant.is_small() => return self.of_constant(&constant.tensor()?),
            (Prim::Cast(_), []) if !self.dtype(operands[0]).is_float() => self.of_integer(operands[0])?,
            (Prim::Unary(Unary::Neg), &[x]) => self.negated(x)?,
            (Prim::Unary(Unary::Abs), &[x]) => Double { mantissa: self.unary(Unary::Abs, x.mantissa)?, ..x },
            (Prim::Unary(rounding @ (Unary::Floor | Unary::Ceil | Unary::Round)), &[x]) => {
                self.of_integer(self.to_integer(x, *rounding)?)?
            }
            (Prim::Binary(op), &[a, b]) => return self.binary_result(*op, a, b),
            (Prim::Select(_), &[a, b]) => self.select_double(operands[0], a, b)?,
            (Prim::Reduce(reduce), &[x]) if ty.count() == Some(1) => return self.reduced(reduce.kind, x, ty),
            (Prim::Reshape(_) | Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_), _)
            | (Prim::Concat(_) | Prim::Tile(_) | Prim::Gather(_), _) => {
                self.map_parts(doubles, &|parts| self.emit(op.clone(), &[parts, &operands[parts.len()..]].concat()))?
            }
            _ => return Ok(None),
        }))
    }

    /// Emulates a comparison or a cast, which takes `float64` and gives another type.
    fn non_double_result(&self, op: &Prim, doubles: &[Double]) -> Result<Option<ValueId>> {
        Ok(Some(match (op, doubles) {
            (Prim::Binary(comparison), &[a, b]) => self.binary(*comparison, self.difference_sign(a, b)?, 0.0)?,
            (Prim::Cast(cast), &[x]) if cast.to == DType::Bool => self.not_equal(x.mantissa, 0.0)?,
            (Prim::Cast(cast), &[x]) if cast.to.is_float() => {
                let fraction = self.mul(self.cast(x.mantissa, DType::F32)?, 2f64.powi(1 - WIDTH))?;
                let exponent = self.cast(self.add(x.exponent, f64::from(WIDTH - 1))?, DType::F32)?;
                self.cast(self.mul(fraction, self.pow(2.0, exponent)?)?, cast.to)?
            }
            (Prim::Cast(cast), &[x]) => {
                let magnitude = Double { mantissa: self.unary(Unary::Abs, x.mantissa)?, ..x };
                let truncated =
                    self.mul(self.to_integer(magnitude, Unary::Floor)?, self.unary(Unary::Sign, x.mantissa)?)?;
                self.cast(truncated, cast.to)?
            }
            _ => return Ok(None),
        }))
    }

    /// Emulates a binary op, if it can.
    fn binary_result(&self, op: Binary, a: Double, b: Double) -> Result<Option<Double>> {
        Ok(Some(match op {
            Binary::Add => self.rounded(self.sum(a, b)?)?,
            Binary::Sub => self.rounded(self.sum(a, self.negated(b)?)?)?,
            Binary::Mul => self.rounded(self.product(a, b)?)?,
            Binary::Div => self.rounded(self.quotient(a, b)?)?,
            Binary::FloorDiv => self.of_integer(self.to_integer(self.rounded(self.quotient(a, b)?)?, Unary::Floor)?)?,
            Binary::Min => self.select_double(self.less(self.difference_sign(a, b)?, 0.0)?, a, b)?,
            Binary::Max => self.select_double(self.less(self.difference_sign(a, b)?, 0.0)?, b, a)?,
            _ => return Ok(None),
        }))
    }

    /// Reduces all of a few elements.
    fn reduced(&self, kind: Reduction, x: Double, ty: &Type) -> Result<Option<Double>> {
        let op = match kind {
            Reduction::Sum => Binary::Add,
            Reduction::Prod => Binary::Mul,
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
            Reduction::Mean => return Ok(None),
        };
        let Some(count @ 1..=LONGEST_REDUCTION) = Dim::product(&self.dims(x.mantissa)).known() else { return Ok(None) };
        let element = |index: i64| {
            self.map_parts(&[x], &|parts| {
                self.reshape(self.narrow(self.flatten(parts[0])?, 0, index, 1)?, ty.dims.clone())
            })
        };
        let mut total = element(0)?;
        for index in 1..count {
            let Some(next) = self.binary_result(op, total, element(index)?)? else { return Ok(None) };
            total = next;
        }
        Ok(Some(total))
    }

    /// Applies an op that only moves elements to the mantissas, and then to the exponents.
    fn map_parts(&self, doubles: &[Double], movement: &dyn Fn(&[ValueId]) -> Result<ValueId>) -> Result<Double> {
        let (mantissas, exponents): (Vec<_>, Vec<_>) = doubles.iter().map(|x| (x.mantissa, x.exponent)).unzip();
        Ok(Double { mantissa: movement(&mantissas)?, exponent: movement(&exponents)? })
    }

    fn select_double(&self, condition: ValueId, a: Double, b: Double) -> Result<Double> {
        self.map_parts(&[a, b], &|parts| self.select(condition, parts[0], parts[1]))
    }

    fn negated(&self, x: Double) -> Result<Double> {
        Ok(Double { mantissa: self.unary(Unary::Neg, x.mantissa)?, ..x })
    }

    fn of_constant(&self, tensor: &Tensor) -> Result<Option<Double>> {
        let values = tensor.to_floats();
        if values.iter().any(|&x| x != 0.0 && !x.is_normal()) {
            return Ok(None);
        }
        let parts = |x: f64| {
            let bits = x.abs().to_bits() as i64;
            let leading_one = 1 << FRACTION_BITS;
            let mantissa = ((bits & (leading_one - 1)) | leading_one) * LAST_PLACE as i64;
            let exponent = (bits >> FRACTION_BITS) - EXPONENT_BIAS - i64::from(WIDTH - 1);
            if x == 0.0 { (0, ZERO_EXPONENT as i64) } else { (mantissa * x.signum() as i64, exponent) }
        };
        let (mantissas, exponents) = values.into_iter().map(parts).unzip();
        Ok(Some(Double {
            mantissa: self.constant(Tensor::from_ints(DType::I64, tensor.shape(), mantissas)?),
            exponent: self.constant(Tensor::from_ints(DType::I32, tensor.shape(), exponents)?),
        }))
    }

    /// Exact below 2⁵³. The bits are counted in floats, since integer ops on sizes fold to 32-bit size expressions.
    /// That counts one too many at worst, which costs the mantissa one of its spare bits.
    fn of_integer(&self, n: ValueId) -> Result<Double> {
        let whole = Double { mantissa: self.cast(n, DType::I64)?, exponent: self.scalar(DType::I32, 0.0)? };
        self.normalized(whole, self.cast(n, DType::F32)?)
    }

    /// Gives an `int64`. `rounding` is `Floor`, `Ceil` or `Round`, which takes halves to even.
    fn to_integer(&self, x: Double, rounding: Unary) -> Result<ValueId> {
        let unit = self.power_of_two(self.unary(Unary::Neg, x.exponent)?)?;
        let floor = self.binary(Binary::FloorDiv, x.mantissa, unit)?;
        let remainder = self.binary(Binary::FloorMod, x.mantissa, unit)?;
        let goes_up = match rounding {
            Unary::Ceil => self.less(0.0, remainder)?,
            Unary::Round => {
                // Adding the floor's last bit tips an exact half upward only from an odd number.
                let twice_remainder = self.add(remainder, remainder)?;
                let last_bit = self.binary(Binary::FloorMod, floor, 2.0)?;
                self.less(unit, self.add(twice_remainder, last_bit)?)?
            }
            _ => return Ok(floor),
        };
        self.add(floor, self.cast(goes_up, DType::I64)?)
    }

    /// A table of 2⁰ to 2⁶².
    fn powers_of_two(&self) -> Result<ValueId> {
        Ok(self.constant(Tensor::new(&[63], (0..63).map(|bits| 1i64 << bits).collect())?))
    }

    fn power_of_two(&self, bits: ValueId) -> Result<ValueId> {
        self.gather(self.powers_of_two()?, self.clamp(bits, 0.0, 62.0)?, 0, 0)
    }

    /// Shifts the mantissa up to its full width. Its bits are counted in `estimate`.
    fn normalized(&self, x: Double, estimate: ValueId) -> Result<Double> {
        let powers = self.cast(self.powers_of_two()?, self.dtype(estimate))?;
        let magnitude = self.unsqueeze(self.unary(Unary::Abs, estimate)?, &[-1])?;
        let is_reached = self.cast(self.binary(Binary::LessEqual, powers, magnitude)?, DType::I32)?;
        let bits = self.reduce(Reduction::Sum, is_reached, &[-1], false)?;
        let shift = self.max(self.sub(f64::from(WIDTH), bits)?, 0.0)?;
        Ok(Double {
            mantissa: self.mul(x.mantissa, self.power_of_two(shift)?)?,
            exponent: self.select(self.equal(bits, 0.0)?, ZERO_EXPONENT, self.sub(x.exponent, shift)?)?,
        })
    }

    /// Rounds to 53 bits, with halves to even.
    fn rounded(&self, x: Double) -> Result<Double> {
        let x = self.normalized(x, x.mantissa)?;
        let last_bits = self.binary(Binary::FloorMod, x.mantissa, 2.0 * LAST_PLACE)?;
        let is_odd = self.binary(Binary::LessEqual, LAST_PLACE, last_bits)?;
        let biased = self.add(self.add(x.mantissa, LAST_PLACE / 2.0 - 1.0)?, self.cast(is_odd, DType::I64)?)?;
        Ok(Double { mantissa: self.sub(biased, self.binary(Binary::FloorMod, biased, LAST_PLACE)?)?, ..x })
    }

    /// Twice `n / unit`. What lies between two integers gives the odd number there, so that it still rounds right.
    fn sticky_quotient(&self, n: ValueId, unit: ValueId) -> Result<ValueId> {
        let is_inexact = self.min(self.binary(Binary::FloorMod, n, unit)?, 1.0)?;
        self.add(self.mul(self.binary(Binary::FloorDiv, n, unit)?, 2.0)?, is_inexact)
    }

    /// Adds, without rounding. Both operands lose two spare bits, which leaves room for the carry.
    fn sum(&self, a: Double, b: Double) -> Result<Double> {
        let exponent = self.add(self.max(a.exponent, b.exponent)?, 2.0)?;
        let aligned = |x: Double| {
            let shift = self.add(self.sub(exponent, x.exponent)?, 1.0)?;
            self.sticky_quotient(x.mantissa, self.power_of_two(shift)?)
        };
        Ok(Double { mantissa: self.add(aligned(a)?, aligned(b)?)?, exponent })
    }

    /// An integer that has the sign of `a - b`.
    fn difference_sign(&self, a: Double, b: Double) -> Result<ValueId> {
        Ok(self.sum(a, self.negated(b)?)?.mantissa)
    }

    /// Long multiplication, in digits of 31 bits.
    fn product(&self, a: Double, b: Double) -> Result<Double> {
        let base = self.scalar(DType::I64, 2f64.powi(31))?;
        let high = |n| self.binary(Binary::FloorDiv, n, base);
        let low = |n| self.binary(Binary::FloorMod, n, base);
        let lowest = self.mul(low(a.mantissa)?, low(b.mantissa)?)?;
        let crossed =
            self.add(self.mul(high(a.mantissa)?, low(b.mantissa)?)?, self.mul(low(a.mantissa)?, high(b.mantissa)?)?)?;
        let middle = self.add(crossed, high(lowest)?)?;
        let top = self.add(self.mul(high(a.mantissa)?, high(b.mantissa)?)?, high(middle)?)?;
        let is_inexact = self.min(self.add(low(middle)?, low(lowest)?)?, 1.0)?;
        Ok(Double {
            mantissa: self.add(self.mul(top, 2.0)?, is_inexact)?,
            exponent: self.add(self.add(a.exponent, b.exponent)?, 2.0 * 31.0 - 1.0)?,
        })
    }

    /// Long division, in signed digits that `float32` estimates. The products wrap around, but each remainder is exact.
    fn quotient(&self, a: Double, b: Double) -> Result<Double> {
        const DIGITS: i32 = 3;
        const DIGIT_BITS: i32 = 19;
        let base = 2f64.powi(DIGIT_BITS);
        // With a zero's exponent, this makes a quotient that is larger than any other.
        let divisor = self.select(self.equal(b.mantissa, 0.0)?, 2f64.powi(WIDTH), b.mantissa)?;
        let ratio = |n| self.div(self.cast(n, DType::F32)?, self.cast(divisor, DType::F32)?);
        let mut remainder = a.mantissa;
        let mut digits = self.scalar(DType::I64, 0.0)?;
        for _ in 0..DIGITS {
            let digit = self.cast(self.unary(Unary::Round, self.mul(ratio(remainder)?, base)?)?, DType::I64)?;
            remainder = self.sub(self.mul(remainder, base)?, self.mul(digit, divisor)?)?;
            digits = self.add(self.mul(digits, base)?, digit)?;
        }
        let remainder_sign = self.cast(self.unary(Unary::Sign, ratio(remainder)?)?, DType::I64)?;
        Ok(Double {
            mantissa: self.add(self.mul(digits, 2.0)?, remainder_sign)?,
            exponent: self.sub(self.sub(a.exponent, b.exponent)?, f64::from(DIGITS * DIGIT_BITS + 1))?,
        })
    }
}
