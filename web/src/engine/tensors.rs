//! A script's tensors as the core's, and back.

use tensorlathe_core::{Result, Tensor};
use tensorlathe_web::requests::NamedTensor;

pub fn from_script(input: NamedTensor) -> Result<(String, Tensor)> {
    let NamedTensor { name, dtype, shape, bytes } = input;
    match Tensor::from_bytes(dtype, &shape, bytes.to_vec()) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(error.blaming_the_caller().within(format!("input \"{name}\""))),
    }
}

pub fn for_script((name, tensor): (String, Tensor)) -> NamedTensor {
    NamedTensor { name, dtype: tensor.dtype(), shape: tensor.shape().to_vec(), bytes: tensor.bytes().into() }
}
