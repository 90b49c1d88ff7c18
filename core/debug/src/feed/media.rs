//! Gives pictures and sounds to the inputs that they are meant for. Further ones of a kind join the first in a batch.

use tensorlathe_core::check::input_quantization;
use tensorlathe_data::samples::Decoder;
use tensorlathe_data::{PictureLayout, Scaling, images, sound};
use tensorlathe_files::File;
use tensorlathe_ir::{DType, Dim, Result, Type};

use super::batch::{self, Medium, Sample};
use super::feeder::{Feeder, Given, Input, stem};

/// A run holds all its samples at once, and so takes no more of them than this.
const MOST_SAMPLES: usize = 256;
const MOST_BYTES: usize = 64 << 20;

impl Feeder<'_> {
    pub fn take_picture(&mut self, file: &File, decoder: &Decoder) -> Result<()> {
        let position = match self.input_for(file, true, &|ty| PictureLayout::if_likely(ty).is_some()) {
            Some(position) => position,
            None => self.choose_input(stem(file), |ty| PictureLayout::of(ty).is_ok())?,
        };
        self.add_sample(position, file, decoder, Self::picture)
    }

    pub fn take_sound(&mut self, file: &File, decoder: &Decoder) -> Result<()> {
        let suits = |ty: &Type| {
            let long_axes = ty.dims.iter().filter(|dim| dim.known().is_some_and(|size| size > 1)).count();
            ty.rank() > 0 && long_axes <= 1 && (ty.dtype.is_float() || ty.dtype == DType::I16)
        };
        let position = match self.input_for(file, false, &suits) {
            Some(position) => position,
            None => self.choose_input(stem(file), suits)?,
        };
        self.add_sample(position, file, decoder, Self::sound)
    }

    /// The input of the file's name, or else a vacant one that `suits`, or else the only one with such samples.
    fn input_for(&self, file: &File, is_picture: bool, suits: &dyn Fn(&Type) -> bool) -> Option<usize> {
        let vacant = self.vacant().find(|&position| suits(self.ports[position].ty));
        let is_alike = |given: &Given| given.samples.first().is_some_and(|first| first.is_picture() == is_picture);
        let mut holders = self.given.iter().filter(|(_, given)| is_alike(given)).map(|(&position, _)| position);
        self.position_of(stem(file)).or(vacant).or(holders.next().filter(|_| holders.next().is_none()))
    }

    fn add_sample(
        &mut self,
        position: usize,
        file: &File,
        decoder: &Decoder,
        read: fn(&Self, Input, &File, &Decoder) -> Result<Sample>,
    ) -> Result<()> {
        let input = self.ports[position];
        let earlier = self.given.get(&position).map_or(&[][..], |given| &given.samples);
        let bytes: usize = earlier.iter().map(|sample| sample.tensor.bytes().len()).sum();
        if earlier.len() >= MOST_SAMPLES || bytes >= MOST_BYTES {
            decoder.notes.add(&file.path, &format!("skipped, since one run has room for {} such files", earlier.len()));
            return Ok(());
        }
        let has_other_batch = self.given.iter().any(|(&other, given)| other != position && given.samples.len() > 1);
        ensure!(earlier.is_empty() || !has_other_batch, "only one input can take several files");

        let sample = read(self, input, file, decoder).map_err(|error| input.blame(error))?;
        match self.given.get_mut(&position).filter(|given| !given.samples.is_empty()) {
            Some(given) => given.samples.push(sample),
            None => {
                let given = Given::new(sample.tensor.clone(), file.name().into());
                self.given.insert(position, Given { samples: vec![sample], ..given });
            }
        }
        Ok(())
    }

    fn picture(&self, input: Input, file: &File, decoder: &Decoder) -> Result<Sample> {
        let mut ty = input.ty.clone();
        if batch::fixed_size(&ty).is_some() {
            ty = Type::new(ty.dtype, [&[Dim::from(1_i64)], &ty.dims[1..]].concat());
        }
        // Scaled floats are quantized when they are fitted to the input.
        let dtype = if self.scales_pictures(input, decoder) { DType::F32 } else { ty.dtype };
        let decoded_ty = Type::new(if ty.dtype.is_float() { ty.dtype } else { dtype }, ty.dims.clone());
        let (pixels, copy) = images::tensor_and_copy(&file.read_all()?, &file.path, &decoded_ty, decoder)?;
        let medium = Medium::Picture { copy, is_grey: PictureLayout::of(&ty)?.channels == 1 };
        Ok(Sample { name: file.name().into(), tensor: self.fit(pixels, Input { ty: &ty, ..input })?, medium })
    }

    /// Whether an input of integers gets scaled pictures, and not their levels.
    ///
    /// A quantized `uint8` was nearly always calibrated so that its integers are the levels. It gets those unless
    /// another scaling has been chosen.
    fn scales_pictures(&self, input: Input, decoder: &Decoder) -> bool {
        let wants_levels = !self.is_scaling_chosen || Scaling::of(&decoder.images) == Some(Scaling::ZeroTo255);
        let is_quantized = input_quantization(&self.model.lowered.graph, input.name).is_some();
        is_quantized && !(input.ty.dtype == DType::U8 && wants_levels)
    }

    fn sound(&self, input: Input, file: &File, decoder: &Decoder) -> Result<Sample> {
        let (samples, rate) = sound::tensor(file, input.ty, decoder)?;
        Ok(Sample { name: file.name().into(), tensor: self.fit(samples, input)?, medium: Medium::Sound { rate } })
    }
}
