//! The identity of constants, which keeps a weight single through the passes without reading it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use tensorlathe_ir::prim::Transpose;
use tensorlathe_ir::{Blob, Constant, DType, FileRange, PackedIntegers, Result, Tensor};

const SHAPE: [usize; 2] = [64, 64];
const BYTES: u64 = 64 * 64 * 4;

/// A file of zeros that counts how often it is read.
#[derive(Default)]
struct CountedFile(AtomicUsize);

impl Blob for CountedFile {
    fn size(&self) -> u64 {
        2 * BYTES
    }

    fn read_at(&self, _offset: u64, length: usize) -> Result<Bytes> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(vec![0; length].into())
    }
}

fn weight(file: &Arc<CountedFile>, offset: u64) -> Constant {
    Constant::from_range(DType::F32, &SHAPE, FileRange::Unloaded { blob: file.clone(), offset, length: BYTES }).unwrap()
}

fn transposed(weight: Constant) -> Constant {
    let op = Transpose { perm: vec![1, 0] }.into();
    Constant::of_op(DType::F32, &SHAPE, op, vec![weight], tensorlathe_cpu::eval).unwrap()
}

#[test]
fn equal_definitions_are_one_weight_and_nothing_is_read_to_tell() {
    let file = Arc::default();
    let halved = |offset| transposed(weight(&file, offset)).cast(DType::F16).unwrap();
    assert_eq!(halved(0), halved(0));
    assert_ne!(halved(0), halved(BYTES));
    assert_ne!(weight(&file, 0), weight(&Arc::default(), 0));
    assert_ne!(weight(&file, 0), transposed(weight(&file, 0)));
    assert_eq!(file.0.load(Ordering::Relaxed), 0);
    halved(0).tensor().unwrap();
    assert_eq!(file.0.load(Ordering::Relaxed), 1);
}

#[test]
fn splats_are_equal_by_their_element_and_shape() {
    let splat =
        |element: f32, shape: &[usize]| Constant::splat(Tensor::new(&[], vec![element]).unwrap(), shape).unwrap();
    assert_eq!(splat(2.0, &SHAPE), splat(2.0, &SHAPE));
    assert_ne!(splat(0.0, &SHAPE), splat(-0.0, &SHAPE));
    assert_ne!(splat(2.0, &SHAPE), splat(2.0, &[32, 128]));
}

#[test]
fn strings_of_one_shape_are_not_taken_for_equal() {
    let strings = || Constant::unreadable(DType::Other("string"), &[2]).unwrap();
    assert_ne!(strings(), strings());
}

#[test]
fn packed_integers_have_their_low_bits_first() {
    let unpacked = |dtype, bits, count| {
        let packed = Constant::from(Tensor::new(&[2], vec![0b1000_0111u8, 0b0001_1111]).unwrap());
        Constant::encoded(dtype, &[count], PackedIntegers { bits }, vec![packed])
            .map(|all| all.tensor().unwrap().to_ints())
    };
    assert_eq!(unpacked(DType::I8, 4, 3).unwrap(), [7, -8, -1]);
    assert_eq!(unpacked(DType::U8, 4, 4).unwrap(), [7, 8, 15, 1]);
    assert_eq!(unpacked(DType::U8, 2, 5).unwrap(), [3, 1, 0, 2, 3]);
    assert!(unpacked(DType::U8, 4, 5).is_err());
}
