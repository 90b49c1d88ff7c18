//! Lowers Keras's recurrent layers.

use tensorlathe_builder::{Lstm, Skipped};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::{Padding, Window};
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::lower::{activate, floats, has_bias, mask, position_of, weights};
use crate::lower_images::{convolve, window};

pub const RULES: &[(&str, MultiRule)] = &[("LSTM GRU SimpleRNN ConvLSTM1D ConvLSTM2D ConvLSTM3D", recurrent)];

fn recurrent(c: &Cx) -> Result<Vec<ValueId>> {
    let all = weights(c, 2 + usize::from(has_bias(c)?))?;
    let is_convolved = c.node.op.starts_with("Conv");
    let is_time_major = c.flag("time_major")?;
    let in_order = |x| {
        let x = if is_time_major { x } else { c.move_axis(x, 1, 0)? };
        if c.flag("go_backwards")? { c.reverse(x, &[0]) } else { Ok(x) }
    };
    let x = in_order(floats(c)?)?;
    let recurrence = all[1];
    ensure!(
        c.rank(x) == c.rank(recurrence) + 1 && c.rank(recurrence) > 1,
        "its input {} does not fit its weights",
        c.ty(x)
    );
    let units = c.dims(recurrence).remove(c.rank(recurrence) - 2);
    let mut bias = all.get(2).copied();
    let mut late_bias = None;
    if c.is("GRU") && c.flag("reset_after")? {
        let both = c.unstack(bias.map_or_else(|| c.filled(DType::F32, 0.0, vec![2.into(), &units * 3]), Ok)?, 0, 2)?;
        bias = Some(c.add(both[0], c.fit(c.narrow(both[1], 0, 0, &units * 2)?, 0, &(&units * 3))?)?);
        late_bias = Some(c.narrow(both[1], 0, &units * 2, &units)?);
    }
    let (weighted, channels) = if is_convolved {
        convolved_frames(c, x, all[0], bias)?
    } else {
        (c.matmul(x, all[0]).and_then(|x| bias.map_or(Ok(x), |bias| c.add(x, bias)))?, 1)
    };
    let mut dims = c.dims(weighted).split_off(1);
    dims[channels] = units;

    let count = if c.node.op.contains("LSTM") { 2 } else { 1 };
    let kept = usize::try_from(c.int("_state", -1)?).ok().filter(|_| c.flag("stateful") == Ok(true));
    let first = |at: usize| match position_of(c, 1, "initial_state")?.or(kept) {
        Some(position) => c.reshape(c.arg(position + at)?, dims.clone()),
        None => c.filled(DType::F32, 0.0, dims.clone()),
    };
    let gate = &|x| activate(c, "recurrent_activation", x);
    let candidate = &|x| activate(c, "activation", x);
    let cell = |x: ValueId, state: &[ValueId]| {
        if c.is("GRU") {
            return Ok(vec![c.gru_step(x, state[0], (recurrence, late_bias), [gate, candidate])?]);
        }
        let own = match is_convolved {
            true => {
                let ones = vec![1; c.rank(recurrence) - 2];
                let window = Window {
                    strides: ones.clone(),
                    dilations: ones,
                    padding: Padding::Same,
                    ..window(c, c.kernel_of(recurrence)?)?
                };
                convolve(c, state[0], window, recurrence, None)?
            }
            false => c.matmul(state[0], recurrence)?,
        };
        if c.is("SimpleRNN") {
            return Ok(vec![candidate(c.add(x, own)?)?]);
        }
        let parts = c.split_evenly(c.add(x, own)?, channels, 4)?;
        let lstm = Lstm { gate, candidate, output: candidate, peepholes: [None; 3], cell_clip: None };
        c.lstm_step(&lstm, Some(parts[0]), [parts[1], parts[2], parts[3]], state[1])
    };
    let skipped = if c.flag("zero_output_for_mask")? { Skipped::Zeros } else { Skipped::Repeats };
    let mask = mask(c, 0, "mask")?.map(in_order).transpose()?.map(|mask| (mask, skipped));
    let (last, state, outputs) = c.recur(weighted, &(0..count).map(first).collect::<Result<Vec<_>>>()?, mask, &cell)?;
    for (position, &value) in kept.into_iter().flat_map(|first| first..).zip(&state) {
        c.write(c.passed_at(position)?, value)?;
    }
    c.attr("return_state");
    let output = if c.flag("return_sequences")? { c.move_axis(outputs, 0, usize::from(!is_time_major))? } else { last };
    Ok([vec![output], state].concat())
}

/// Convolves every frame of a sequence. Also gives the axis of a frame's channels.
fn convolved_frames(c: &Cx, x: ValueId, kernel: ValueId, bias: Option<ValueId>) -> Result<(ValueId, usize)> {
    let dims = c.dims(x);
    let window = window(c, c.kernel_of(kernel)?)?;
    let channels = window.layout.channel_axis(dims.len() - 1);
    let frames = convolve(c, c.reshape(x, [&[Dim::product(&dims[..2])], &dims[2..]].concat())?, window, kernel, bias)?;
    Ok((c.reshape(frames, [&dims[..2], &c.dims(frames)[1..]].concat())?, channels))
}
