//! Reads a `Const` layer, as a range of the `.bin` file.

use std::cell::OnceCell;

use tensorlathe_builder::constant_of;
use tensorlathe_files::File;
use tensorlathe_format::source::{Size, Stored, Value};
use tensorlathe_ir::prim::{Cast, Gather};
use tensorlathe_ir::{Constant, DType, Dim, Packing, Result, Tensor, Type};

use crate::read_types::{NORMAL_FLOAT, element_type, shape};
use crate::xml::Element;

/// What each code of `nf4` stands for: quantiles of the normal distribution. <https://arxiv.org/abs/2305.14314>
const NORMAL_FLOATS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The `.bin` file, which is opened when the first constant needs it.
pub struct Weights<'a> {
    open: &'a dyn Fn() -> Result<File>,
    file: OnceCell<Result<File>>,
}

impl<'a> Weights<'a> {
    pub fn new(open: &'a dyn Fn() -> Result<File>) -> Self {
        Self { open, file: OnceCell::new() }
    }

    pub fn file(&self) -> Result<&File> {
        self.file.get_or_init(self.open).as_ref().map_err(|error| {
            error
                .clone()
                .followed_by(". An OpenVINO model is two files of one name: this .xml, and its weights in the .bin")
        })
    }

    /// The value that a `Const` gives, still without a name.
    pub fn value(&self, data: &Element) -> Result<Value> {
        let spelling = data.required("element_type")?;
        let Some(dtype) = element_type(spelling) else { unsupported!("the element type {spelling} is not supported") };
        let fixed = |size: &Size| if let Size::Fixed(size) = size { usize::try_from(*size).ok() } else { None };
        let sizes = shape(data.required("shape")?)?.and_then(|sizes| sizes.iter().map(fixed).collect());
        let sizes: Vec<usize> = sizes.ok_or_else(|| invalid!("a constant needs a fixed shape"))?;
        let ty = Type::new(dtype, Dim::of_shape(&sizes));
        ty.validate()?;
        // An empty constant is written with the size of one element.
        let length = if sizes.contains(&0) { 0 } else { data.number("size")? };
        let range = self.file()?.range(data.number("offset")?, length)?;

        let mut value = Value { stored: Stored::from(&ty), ..Value::default() };
        if dtype == NORMAL_FLOAT {
            let codes = Constant::from_range(DType::Other("uint4"), &sizes, range)?;
            let indices = constant_of(Cast { to: DType::I32 }, vec![codes])?;
            let table = Tensor::new(&[NORMAL_FLOATS.len()], NORMAL_FLOATS.to_vec())?;
            value.constant = Some(constant_of(Gather { axis: 0, wraps: false }, vec![table.into(), indices])?);
            value.shown_as = Some(ty);
            return Ok(value);
        }
        value.constant = Some(Constant::from_range(dtype, &sizes, range)?);
        value.encoding = (!dtype.is_numeric() && Packing::of(dtype).is_none()).then_some(dtype.name());
        Ok(value)
    }
}
