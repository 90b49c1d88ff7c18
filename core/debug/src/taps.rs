//! Taps: ops that are added inside branches and loops, to carry what happens there out of them.

use std::collections::HashMap;
use std::ops::Range;

use tensorlathe_builder::Builder;
use tensorlathe_core::model::trace::Sought;
use tensorlathe_format::lower::Tap;
use tensorlathe_format::source::{self, Graph};
use tensorlathe_ir::prim::{Binary, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Port, Result, Tensor, ValueId};

/// A value of a region. Every lowering reads the same source, so a region is known by its address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    region: usize,
    value: source::ValueId,
}

impl Site {
    pub fn new(region: &Graph, value: source::ValueId) -> Self {
        Self { region: std::ptr::from_ref(region).addr(), value }
    }
}

/// One of a tap's variables.
#[derive(Clone, Copy)]
struct Slot(&'static str);

impl Slot {
    /// No variable of a model has such a name.
    fn name(self) -> String {
        format!("\0tap {}", self.0)
    }

    /// It gets no initial constant, and so is no state of the model.
    fn declare(self, b: &Builder, first: ValueId) {
        b.declare_variable(&self.name(), None, Some(first));
    }

    fn handle(self, b: &Builder) -> Result<ValueId> {
        b.handle(&self.name()).ok_or_else(|| invalid!("the tap has not started"))
    }

    fn read(self, b: &Builder) -> Result<ValueId> {
        b.read(self.handle(b)?)
    }

    fn write(self, b: &Builder, value: ValueId) -> Result<()> {
        b.write(self.handle(b)?, value)
    }

    /// The variable's last value as an output. It is set back, lest it be taken for state that a run leaves behind.
    fn take(self, b: &Builder) -> Result<Port> {
        let last = self.read(b)?;
        let first = b.variable(self.handle(b)?).and_then(|variable| variable.first);
        self.write(b, first.unwrap_or(last))?;
        Ok(Port { name: self.name(), value: last })
    }
}

/// How often a site has been reached.
const VISITS: Slot = Slot("visits");
/// For each turn that is kept, the tensor's rank and then its sizes.
const SHAPES: Slot = Slot("shapes");

/// The elements of the turns that are kept, end to end. A variable keeps its type, so there is one for each.
fn elements_of(dtype: DType) -> Slot {
    Slot(dtype.name())
}

/// Counts this visit, and gives the number of those before it.
fn count_visit(b: &Builder) -> Result<ValueId> {
    let earlier = VISITS.read(b)?;
    VISITS.write(b, b.add(earlier, 1.0)?)?;
    Ok(earlier)
}

/// Keeps a tensor's values in some of its turns, in which its shape may differ.
pub struct Recorder {
    pub site: Site,
    pub turns: Range<usize>,
}

impl Tap for Recorder {
    fn start(&self, b: &Builder) -> Result<()> {
        let empty = |dtype| Tensor::from_bytes(dtype, &[0], Vec::new()).map(|tensor| b.constant(tensor));
        VISITS.declare(b, b.scalar(DType::I32, 0.0)?);
        SHAPES.declare(b, empty(DType::I32)?);
        for dtype in DType::NUMERIC {
            elements_of(dtype).declare(b, empty(dtype)?);
        }
        Ok(())
    }

    fn visit(&self, b: &Builder, region: &Graph, value: source::ValueId, lowered: ValueId) -> Result<()> {
        if Site::new(region, value) != self.site {
            return Ok(());
        }
        if !b.dtype(lowered).is_numeric() || b.parts(lowered).is_some() {
            unsupported!("\"{}\" is {}, which cannot be shown", region[value].name, b.dtype(lowered));
        }
        let turn = count_visit(b)?;
        let bound = |turn: usize| turn.min(i32::MAX as usize) as f64;
        let has_started = b.less(bound(self.turns.start) - 1.0, turn)?;
        let is_kept = b.binary(Binary::And, has_started, b.less(turn, bound(self.turns.end))?)?;

        let elements = elements_of(b.dtype(lowered));
        let before = vec![SHAPES.read(b)?, elements.read(b)?];
        let appended = || {
            let shape = [vec![Dim::from(b.rank(lowered))], b.dims(lowered)].concat();
            let shape = b.sizes(DType::I32, &[shape.len()], shape)?;
            Ok(vec![b.concat(&[before[0], shape], 0)?, b.concat(&[before[1], b.flatten(lowered)?], 0)?])
        };
        let after = b.branch(is_kept, &appended, &|| Ok(before.clone()))?;
        SHAPES.write(b, after[0])?;
        elements.write(b, after[1])
    }

    fn finish(&self, b: &Builder) -> Result<Vec<Port>> {
        let mut ports = vec![VISITS.take(b)?, SHAPES.take(b)?];
        for dtype in DType::NUMERIC {
            let elements = elements_of(dtype);
            let is_written = b.variable(elements.handle(b)?).is_some_and(|variable| variable.current != variable.first);
            if is_written {
                ports.push(elements.take(b)?);
            }
        }
        Ok(ports)
    }
}

impl Recorder {
    /// Takes the tap's outputs apart, into the number of turns and the tensors that were kept.
    pub fn recorded(outputs: &[Tensor], dtype: DType) -> Result<(usize, Vec<Tensor>)> {
        let [visits, shapes, elements @ ..] = outputs else { bail!("the tap has lost its outputs") };
        let shapes: Vec<usize> = shapes.to_ints().into_iter().map(|size| size as usize).collect();
        let mut remaining = &shapes[..];
        let mut tensors = Vec::new();
        let mut start = 0;
        while let Some((&rank, rest)) = remaining.split_first() {
            let (shape, later) = rest.split_at(rank);
            let end = start + shape.iter().product::<usize>();
            tensors.push(match elements.first() {
                Some(elements) => elements.rows(start..end)?.reshaped(shape)?,
                // Appending a tensor that is known to be empty writes nothing.
                None => Tensor::from_bytes(dtype, shape, Vec::new())?,
            });
            remaining = later;
            start = end;
        }
        Ok((visits.to_ints()[0] as usize, tensors))
    }
}

/// The number of the site that first held what is sought, or -1.
const FOUND_SITE: Slot = Slot("site");
/// How many visits to any of the sites came before that.
const FOUND_VISIT: Slot = Slot("visit");

/// Notes which of some sites is the first to hold a NaN, or an infinity.
pub struct Sentry {
    /// Each with the number that it is reported by.
    pub sites: HashMap<Site, usize>,
    pub sought: Sought,
}

impl Tap for Sentry {
    fn start(&self, b: &Builder) -> Result<()> {
        VISITS.declare(b, b.scalar(DType::I32, 0.0)?);
        for slot in [FOUND_SITE, FOUND_VISIT] {
            slot.declare(b, b.scalar(DType::I32, -1.0)?);
        }
        Ok(())
    }

    fn visit(&self, b: &Builder, region: &Graph, value: source::ValueId, lowered: ValueId) -> Result<()> {
        let Some(&number) = self.sites.get(&Site::new(region, value)) else { return Ok(()) };
        if !b.dtype(lowered).is_float() {
            return Ok(());
        }
        let elements = b.flatten(lowered)?;
        let is_sought = match self.sought {
            Sought::Nan => b.not_equal(elements, elements)?,
            Sought::Infinity => b.equal(b.unary(Unary::Abs, elements)?, f64::INFINITY)?,
        };
        let count = b.reduce(Reduction::Sum, b.cast(is_sought, DType::I32)?, &[0], false)?;
        let found_site = FOUND_SITE.read(b)?;
        let is_first = b.binary(Binary::And, b.less(0.0, count)?, b.less(found_site, 0.0)?)?;
        FOUND_SITE.write(b, b.select(is_first, number as f64, found_site)?)?;
        FOUND_VISIT.write(b, b.select(is_first, count_visit(b)?, FOUND_VISIT.read(b)?)?)
    }

    fn finish(&self, b: &Builder) -> Result<Vec<Port>> {
        VISITS.take(b)?;
        Ok(vec![FOUND_SITE.take(b)?, FOUND_VISIT.take(b)?])
    }
}

impl Sentry {
    /// The site's number and the visit, from the tap's outputs.
    pub fn found(outputs: &[Tensor]) -> Option<(usize, usize)> {
        let number_at = |position: usize| usize::try_from(*outputs.get(position)?.to_ints().first()?).ok();
        number_at(0).zip(number_at(1))
    }
}
