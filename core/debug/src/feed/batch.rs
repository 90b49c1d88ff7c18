//! Several pictures or sounds for one input. They make one batch where the model takes that, and else run in turns.

use image::RgbImage;
use tensorlathe_ir::{Result, Tensor, Type};

/// One picture or one sound.
#[derive(Clone)]
pub struct Sample {
    /// Its file's name.
    pub name: String,
    /// As the input takes it, in a batch of one.
    pub tensor: Tensor,
    pub medium: Medium,
}

#[derive(Clone)]
pub enum Medium {
    /// `copy` is the picture after resizing, and `is_grey` says whether the model gets it in one channel.
    Picture { copy: RgbImage, is_grey: bool },
    /// The rate is in hertz.
    Sound { rate: u32 },
}

impl Sample {
    pub fn is_picture(&self) -> bool {
        matches!(self.medium, Medium::Picture { .. })
    }
}

/// The size of an input's batch of pictures, if that is fixed.
pub fn fixed_size(ty: &Type) -> Option<usize> {
    ty.dims.first().filter(|_| ty.rank() == 4)?.known().filter(|&size| size > 0).map(|size| size as usize)
}

/// How many of the samples one run takes. Only a model's only input can grow, since the others would have to follow.
pub fn size(samples: &[Sample], ty: &Type, is_only_input: bool) -> usize {
    let first = &samples[0];
    if let Some(size) = fixed_size(ty).filter(|_| first.is_picture()) {
        return size;
    }
    let has_free_batch = ty.rank() > 1 && ty.dims[0].known().is_none() && first.tensor.shape()[0] == 1;
    let are_alike = samples.iter().all(|sample| sample.tensor.shape() == first.tensor.shape());
    if is_only_input && has_free_batch && are_alike { samples.len() } else { 1 }
}

/// The input of each turn. Copies of the last sample fill the last batch.
pub fn turns(samples: &[Sample], size: usize) -> Result<Vec<Tensor>> {
    let batch = |chunk: &[Sample]| {
        let rows = (0..size).map(|row| chunk[row.min(chunk.len() - 1)].tensor.clone());
        concatenated(&rows.collect::<Vec<_>>())
    };
    samples.chunks(size).map(batch).collect()
}

/// Tensors joined along their first axis, in which alone they may differ.
pub fn concatenated(parts: &[Tensor]) -> Result<Tensor> {
    if let [only] = parts {
        return Ok(only.clone());
    }
    let mut shape = parts[0].shape().to_vec();
    shape[0] = parts.iter().map(|part| part.shape()[0]).sum();
    if let Some(strings) = parts.iter().map(Tensor::strings).collect::<Option<Vec<_>>>() {
        return Tensor::from_strings(&shape, &strings.concat());
    }
    let bytes: Vec<&[u8]> = parts.iter().map(Tensor::bytes).collect();
    Tensor::from_bytes(parts[0].dtype(), &shape, bytes.concat())
}

/// What a tensor holds for one row of a batch of `size`. It is `None` if its first axis is not that batch.
pub fn row_of(tensor: &Tensor, row: usize, size: usize) -> Option<Tensor> {
    if size == 1 {
        return Some(tensor.clone());
    }
    let mut shape = tensor.shape().to_vec();
    *shape.first_mut().filter(|rows| **rows == size)? = 1;
    if let Some(strings) = tensor.strings() {
        let length = strings.len() / size;
        return Tensor::from_strings(&shape, &strings[row * length..][..length]).ok();
    }
    let length = tensor.bytes().len() / size;
    Tensor::from_bytes(tensor.dtype(), &shape, tensor.bytes()[row * length..][..length].to_vec()).ok()
}
