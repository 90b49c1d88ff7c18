//! Reads a program's types, and its constants, which lie in the program or in a weight file beside it.

use std::collections::HashMap;

use tensorlathe_files::File;
use tensorlathe_files::damage::ADVICE;
use tensorlathe_format::SideFile;
use tensorlathe_format::source::{Attr, Size, Stored, tensor_shape};
use tensorlathe_ir::{Constant, DType, Dim, FileRange, Result, Tensor, Type};

use crate::codes::{BLOB_HEADER_BYTES, BLOB_SENTINEL, MODEL_FOLDER, STRING, dtype_of_code};
use crate::encodings::unpacked;
use crate::proto::{BlobReference, Dimension, Elements, Immediate, Value, ValueType};

/// The types that no other format has, with their bits. They are read as `uint8`.
const ODD_TYPES: [(&str, usize); 3] = [("uint1", 1), ("uint3", 3), ("uint6", 6)];

/// A value that the file holds.
#[derive(Clone)]
pub enum Literal {
    /// With its type in the file, where that is not the constant's.
    Tensor(Constant, Option<Type>),
    /// Text, or a list.
    Other(Attr),
}

impl Literal {
    /// The same as an attribute, in which a few numbers are a number or a list.
    pub fn into_attr(self) -> Attr {
        let constant = match self {
            Self::Tensor(constant, _) => constant,
            Self::Other(attr) => return attr,
        };
        let Some(tensor) = constant.small().filter(|tensor| tensor.shape().len() <= 1) else {
            return Attr::Tensor(constant);
        };
        let mut items: Vec<Attr> = match tensor.dtype() {
            DType::Bool => tensor.to_ints().into_iter().map(|bit| Attr::Bool(bit != 0)).collect(),
            dtype if dtype.is_float() => tensor.to_floats().into_iter().map(|x| Attr::Float(x as f32)).collect(),
            _ => tensor.to_ints().into_iter().map(Attr::Int).collect(),
        };
        if tensor.shape().is_empty() { items.remove(0) } else { Attr::List(items) }
    }
}

/// The type of a tensor, or of what a state holds.
pub fn stored(value_type: Option<&ValueType>) -> Stored {
    let handle = |dtype: DType| Stored { dtype: Some(dtype), shape: Some(vec![]) };
    match value_type {
        Some(ValueType { tensor: Some(tensor), .. }) => {
            let is_variadic = |dimension: &Dimension| dimension.free.as_ref().is_some_and(|free| free.is_variadic);
            let has_rank = tensor.rank == tensor.dimensions.len() as i64 && !tensor.dimensions.iter().any(is_variadic);
            let size = |dimension: &Dimension| match &dimension.fixed {
                Some(fixed) => Size::of_number(fixed.size as i64),
                None => Size::Unknown,
            };
            let shape = has_rank.then(|| tensor.dimensions.iter().map(size).collect());
            Stored { dtype: dtype_of_code(tensor.data_type), shape }
        }
        Some(ValueType { state: Some(state), .. }) => stored(state.contents.as_deref()),
        Some(ValueType { list: Some(_), .. }) => handle(DType::VARIANT),
        Some(ValueType { dictionary: Some(_), .. }) => handle(DType::Other("dictionary")),
        _ => Stored::default(),
    }
}

/// The element type and the shape of something that must have both.
pub fn fixed_type(stored: &Stored) -> Result<(DType, Vec<usize>)> {
    let (Some(dtype), Some(sizes)) = (stored.dtype, &stored.shape) else { bail!("its type is missing or unknown") };
    let number = |size: &Size| if let Size::Fixed(size) = size { *size as i64 } else { -1 };
    let shape = tensor_shape(sizes.iter().map(number))?;
    Type::new(dtype, Dim::of_shape(&shape)).validate()?;
    Ok((dtype, shape))
}

pub struct ValueReader<'a> {
    side_file: SideFile<'a>,
    weight_files: HashMap<String, File>,
}

impl<'a> ValueReader<'a> {
    pub fn new(side_file: SideFile<'a>) -> Self {
        Self { side_file, weight_files: HashMap::new() }
    }

    pub fn read(&mut self, value: &Value) -> Result<Literal> {
        if let Some(Immediate { list: Some(items), .. } | Immediate { tuple: Some(items), .. }) = &value.immediate {
            let items = items.values.iter().map(|item| Ok(self.read(item)?.into_attr()));
            return Ok(Literal::Other(Attr::List(items.collect::<Result<_>>()?)));
        }
        let (dtype, shape) = fixed_type(&stored(value.value_type.as_ref()))?;
        match (value.immediate.as_ref().and_then(|immediate| immediate.tensor.as_ref()), &value.blob) {
            (Some(elements), _) => immediate(dtype, &shape, elements),
            (None, Some(blob)) => of_bytes(dtype, &shape, self.blob(blob)?),
            (None, None) => bail!("a constant has no value"),
        }
    }

    /// The data of a blob, by the place of its header.
    fn blob(&mut self, blob: &BlobReference) -> Result<FileRange> {
        let path = blob.file_name.trim_start_matches(MODEL_FOLDER);
        if !self.weight_files.contains_key(path) {
            self.weight_files.insert(path.into(), (self.side_file)(path)?);
        }
        let file = &self.weight_files[path];
        let header = file.read(blob.offset, BLOB_HEADER_BYTES)?;
        let is_header = header.starts_with(&BLOB_SENTINEL.to_le_bytes());
        if !is_header {
            let error =
                invalid!("no weight starts at byte {}, so it is damaged or another model's; {ADVICE}", blob.offset);
            return Err(error.in_file(&file.path));
        }
        let number_at = |start: usize| header[start..][..8].iter().rev().fold(0, |n, &byte| n << 8 | u64::from(byte));
        file.range(number_at(16), number_at(8))
    }
}

fn immediate(dtype: DType, shape: &[usize], elements: &Elements) -> Result<Literal> {
    if let Some(raw) = &elements.raw {
        return of_bytes(dtype, shape, FileRange::Loaded(raw.values.clone()));
    }
    if dtype == STRING {
        let texts = elements.texts.iter().flat_map(|texts| &texts.values);
        let mut texts: Vec<Attr> = texts.map(|text| Attr::Text(text.clone())).collect();
        return Ok(Literal::Other(if shape.is_empty() && texts.len() == 1 {
            texts.remove(0)
        } else {
            Attr::List(texts)
        }));
    }
    ensure!(dtype.is_numeric(), "a constant of {dtype} does not hold its bytes");
    let tensor = match elements {
        Elements { floats: Some(floats), .. } => Tensor::new(shape, floats.values.clone())?,
        Elements { doubles: Some(doubles), .. } => Tensor::new(shape, doubles.values.clone())?,
        Elements { ints: Some(ints), .. } => Tensor::new(shape, ints.values.clone())?,
        Elements { long_ints: Some(ints), .. } => Tensor::new(shape, ints.values.clone())?,
        Elements { bools: Some(bools), .. } => {
            Tensor::new(shape, Vec::from_iter(bools.values.iter().map(|&is_set| u8::from(is_set))))?
        }
        _ => bail!("a constant of {dtype} holds no numbers"),
    };
    Ok(Literal::Tensor(tensor.cast(dtype)?.into(), None))
}

fn of_bytes(dtype: DType, shape: &[usize], range: FileRange) -> Result<Literal> {
    let Some(&(_, bits)) = ODD_TYPES.iter().find(|(name, _)| *name == dtype.name()) else {
        return Ok(Literal::Tensor(Constant::from_range(dtype, shape, range)?, None));
    };
    let length = usize::try_from(range.length()).unwrap_or(usize::MAX);
    let numbers = unpacked(bits, shape, Constant::from_range(DType::U8, &[length], range)?)?;
    Ok(Literal::Tensor(numbers, Some(Type::new(dtype, Dim::of_shape(shape)))))
}
