//! Lowers Keras's layers that turn numbers and strings into categories, and categories into vectors.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Binary, Reduction};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, limits};

use crate::operands::{float_input, ignore, literal, weights};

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
    ("IntegerLookup StringLookup", lookup),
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

/// A lookup layer's indices: the mask's if it has one, those for unknown tokens, and then the tokens'.
struct Vocabulary {
    /// Integers or texts.
    tokens: Vec<Attr>,
    mask_token: Option<Attr>,
    unknown_token: Attr,
    /// The first of the indices that unknown tokens get, and how many those are.
    first_unknown: i64,
    unknown_count: i64,
}

impl Vocabulary {
    fn of(c: &Cx, mode: &str) -> Result<Self> {
        let Some(tokens) = c.attr("vocabulary").and_then(Attr::as_list) else {
            unsupported!("the file lacks its vocabulary; save the model as .keras");
        };
        let mask_token = c.attr("mask_token").cloned();
        let usual_unknown = if c.is("StringLookup") { "[UNK]".into() } else { Attr::Int(-1) };
        let mut vocabulary = Self {
            tokens: tokens.to_vec(),
            first_unknown: i64::from(mask_token.is_some() && mode == "int"),
            mask_token,
            unknown_token: c.attr("oov_token").cloned().unwrap_or(usual_unknown),
            unknown_count: c.int("num_oov_indices", 1)?,
        };
        ensure!((0..=limits::AXIS).contains(&vocabulary.unknown_count), "its num_oov_indices is out of range");
        // The list may start with the special tokens.
        let listed_mask = vocabulary.mask_token.iter().filter(|_| mode == "int");
        let listed_unknowns = std::iter::repeat_n(&vocabulary.unknown_token, vocabulary.unknown_count as usize);
        let count = vocabulary.first_token() as usize;
        if vocabulary.tokens.iter().take(count).eq(listed_mask.chain(listed_unknowns)) {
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

/// Tokens as a tensor of the layer's type.
fn tensor_of(c: &Cx, shape: &[usize], tokens: &[Attr]) -> Result<Tensor> {
    let mixed = || invalid!("its tokens are not all of its type");
    if c.is("StringLookup") {
        Tensor::from_strings(shape, &tokens.iter().map(Attr::as_text).collect::<Option<Vec<_>>>().ok_or_else(mixed)?)
    } else {
        Tensor::new(shape, tokens.iter().map(Attr::as_int).collect::<Option<Vec<_>>>().ok_or_else(mixed)?)
    }
}

/// See <https://keras.io/api/layers/preprocessing_layers/categorical/integer_lookup/> and `string_lookup` beside it.
fn lookup(c: &Cx) -> Result<ValueId> {
    let mode = c.text("output_mode", "int")?;
    let vocabulary = Vocabulary::of(c, mode)?;
    ignore(c, &["vocabulary_dtype", "has_input_vocabulary", "salt"]);
    if !c.text("encoding", "utf-8")?.eq_ignore_ascii_case("utf-8") {
        unsupported!("encodings other than UTF-8 are not supported");
    }
    let max_tokens = c.int("max_tokens", vocabulary.size())?;
    let hashes_unknown_tokens = c.text("oov_method", "floormod")? != "floormod" || c.is("StringLookup");
    let x = if c.dtype(c.x()?) == DType::STRING { c.x()? } else { c.cast(c.x()?, DType::I64)? };
    let mut indices: Vec<i64> = (vocabulary.first_token()..vocabulary.size()).collect();
    let mut tokens = vocabulary.tokens.clone();
    if let Some(mask_token) = &vocabulary.mask_token {
        tokens.push(mask_token.clone());
        indices.push(if mode == "int" { 0 } else { -1 });
    }
    let tokens = tensor_of(c, &[tokens.len()], &tokens)?;
    let indices = Tensor::new(&[indices.len()], indices)?;
    if c.flag("invert")? {
        let unknown_token = tensor_of(c, &[], std::slice::from_ref(&vocabulary.unknown_token))?;
        return c.look_up_any(x, &indices, tokens, c.constant(unknown_token));
    }
    let unknown = match vocabulary.unknown_count {
        0 => {
            c.warn("a token outside its vocabulary gets the index -1, where Keras raises an error");
            c.scalar(DType::I64, -1.0)?
        }
        1 => c.scalar(DType::I64, vocabulary.first_unknown as f64)?,
        _ if hashes_unknown_tokens => unsupported!("hashing unknown tokens is not supported"),
        count => c.add(c.binary(Binary::FloorMod, x, count as f64)?, vocabulary.first_unknown as f64)?,
    };
    let looked_up = c.look_up_any(x, &tokens, indices, unknown)?;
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
