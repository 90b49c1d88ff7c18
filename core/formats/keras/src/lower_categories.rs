//! Lowers Keras's layers that turn numbers into categories, and categories into vectors.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, limits};

use crate::operands::{float_input, ignore, integers, literal, weights};

pub const RULES: &[(&str, Rule)] = &[
    ("Discretization", |c| {
        ignore(c, &["epsilon", "num_bins"]);
        let boundaries = literal(c, "bin_boundaries", DType::F32)?;
        let bins = c.bucketize(float_input(c)?, boundaries)?;
        match c.text("output_mode", "int")? {
            "int" => c.cast(bins, if c.release().major < 3 { DType::I64 } else { DType::I32 }),
            mode => encoded(c, bins, Dim::product(&c.dims(boundaries)) + 1, mode),
        }
    }),
    ("CategoryEncoding", |c| {
        encoded(c, c.x()?, c.required_int("num_tokens")?.into(), c.text("output_mode", "multi_hot")?)
    }),
    ("IntegerLookup", integer_lookup),
];

/// Categories as floats along a last axis of `depth`. One that is out of range counts for nothing.
fn encoded(c: &Cx, x: ValueId, depth: Dim, mode: &str) -> Result<ValueId> {
    let one_hot = c.one_hot(x, depth, -1, [c.scalar(DType::F32, 1.0)?, c.scalar(DType::F32, 0.0)?])?;
    match mode {
        "one_hot" if c.rank(x) > 1 && c.dims(x).last() == Some(&Dim::ONE) => c.squeeze(one_hot, &[c.rank(x) - 1]),
        "one_hot" => Ok(one_hot),
        "count" => c.reduce(Reduction::Sum, one_hot, &[-2], false),
        "multi_hot" => c.reduce(Reduction::Max, one_hot, &[-2], false),
        _ => unsupported!("the output mode {mode} is not supported"),
    }
}

/// An `IntegerLookup`'s indices: the mask's if it has one, those for unknown tokens, and then the tokens'.
struct Vocabulary {
    tokens: Vec<i64>,
    mask_token: Option<i64>,
    unknown_token: i64,
    /// The first of the indices that unknown tokens get, and how many those are.
    first_unknown: i64,
    unknown_count: i64,
}

impl Vocabulary {
    fn of(c: &Cx, mode: &str) -> Result<Self> {
        if c.attr("vocabulary").is_none() {
            unsupported!("the file lacks its vocabulary; save the model as .keras");
        }
        let mask_token = c.attr("mask_token").and_then(|token| token.as_int());
        let mut vocabulary = Self {
            tokens: integers(c, "vocabulary", &[])?,
            mask_token,
            unknown_token: c.int("oov_token", -1)?,
            first_unknown: i64::from(mask_token.is_some() && mode == "int"),
            unknown_count: c.int("num_oov_indices", 1)?,
        };
        ensure!((0..=limits::AXIS).contains(&vocabulary.unknown_count), "its num_oov_indices is out of range");
        // The list may start with the special tokens.
        let listed_mask = mask_token.filter(|_| mode == "int");
        let listed_unknowns = std::iter::repeat_n(vocabulary.unknown_token, vocabulary.unknown_count as usize);
        let special = listed_mask.into_iter().chain(listed_unknowns);
        let count = vocabulary.first_token() as usize;
        if vocabulary.tokens.iter().copied().take(count).eq(special) {
            vocabulary.tokens.drain(..count);
        }
        let size = c.int("vocabulary_size", vocabulary.size())?;
        ensure!(size == vocabulary.size(), "its vocabulary has {} entries, and should have {size}", vocabulary.size());
        Ok(vocabulary)
    }

    /// The index of the first token that is neither the mask nor unknown.
    fn first_token(&self) -> i64 {
        self.first_unknown + self.unknown_count
    }

    fn size(&self) -> i64 {
        self.first_token() + self.tokens.len() as i64
    }
}

/// `Builder::scalar` takes a float, which cannot hold every `int64`.
fn int64_scalar(c: &Cx, value: i64) -> Result<ValueId> {
    Ok(c.constant(Tensor::new(&[], vec![value])?))
}

/// See <https://keras.io/api/layers/preprocessing_layers/categorical/integer_lookup/>
fn integer_lookup(c: &Cx) -> Result<ValueId> {
    let mode = c.text("output_mode", "int")?;
    let vocabulary = Vocabulary::of(c, mode)?;
    ignore(c, &["vocabulary_dtype", "has_input_vocabulary", "salt"]);
    let max_tokens = c.int("max_tokens", vocabulary.size())?;
    let hashes_unknown_tokens = c.text("oov_method", "floormod")? != "floormod";
    let x = c.cast(c.x()?, DType::I64)?;
    let mut indices: Vec<i64> = (vocabulary.first_token()..vocabulary.size()).collect();
    let mut tokens = vocabulary.tokens.clone();
    if let Some(mask_token) = vocabulary.mask_token {
        tokens.push(mask_token);
        indices.push(if mode == "int" { 0 } else { -1 });
    }
    if c.flag("invert")? {
        let tokens = Tensor::new(&[tokens.len()], tokens)?;
        return c.look_up(x, &indices, tokens, int64_scalar(c, vocabulary.unknown_token)?);
    }
    let unknown = match vocabulary.unknown_count {
        0 => {
            c.warn("a token outside its vocabulary gets the index -1, where Keras raises an error");
            int64_scalar(c, -1)?
        }
        1 => int64_scalar(c, vocabulary.first_unknown)?,
        _ if hashes_unknown_tokens => unsupported!("hashing unknown tokens is not supported"),
        count => c.add(c.binary(Binary::FloorMod, x, count as f64)?, vocabulary.first_unknown as f64)?,
    };
    let looked_up = c.look_up(x, &tokens, Tensor::new(&[indices.len()], indices)?, unknown)?;
    let depth = Dim::from(if c.flag("pad_to_max_tokens")? { max_tokens } else { vocabulary.size() });
    match mode {
        "int" => Ok(looked_up),
        "tf_idf" => {
            c.mul(encoded(c, looked_up, depth.clone(), "count")?, c.fit(idf_weights(c, &vocabulary)?, 0, &depth)?)
        }
        _ => c.cast(encoded(c, looked_up, depth, mode)?, if c.release().major < 3 { DType::F32 } else { DType::I64 }),
    }
}

/// The inverse document frequencies. An archive holds them for every index. A configuration holds those that the user
/// gave, and unknown tokens get their mean.
fn idf_weights(c: &Cx, vocabulary: &Vocabulary) -> Result<ValueId> {
    let listed = literal(c, "idf_weights", DType::F32).and_then(|listed| c.flatten(listed));
    let Ok(listed) = listed else { return c.flatten(weights(c, 1)?[0]) };
    let missing = (Dim::from(vocabulary.size()) - &c.dims(listed)[0]).greatest(0);
    let mean = c.reduce(Reduction::Mean, listed, &[0], true)?;
    c.concat(&[c.broadcast_to(mean, vec![missing])?, listed], 0)
}
