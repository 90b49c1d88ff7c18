//! Lowers ONNX's recurrent layers, and its scan.

use tensorlathe_builder::{Lstm, Skipped};
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_ir::prim::Unary;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

pub const RULES: &[(&str, MultiRule)] = &[("LSTM GRU RNN", recurrent), ("Scan", scan)];

/// An activation's name, alpha and beta.
type Activation<'a> = (&'a str, f64, f64);

/// The activations of all directions. Each takes as many of the alphas and betas as it has.
fn activations<'a>(c: &'a Cx, defaults: &[&'a str], directions: usize) -> Result<Vec<Activation<'a>>> {
    let names = c.texts("activations")?.unwrap_or(defaults.repeat(directions));
    ensure!(names.len() >= defaults.len() * directions, "it needs {} activations", defaults.len() * directions);
    let mut alphas = c.floats("activation_alpha")?.unwrap_or_default().into_iter().map(f64::from);
    let mut betas = c.floats("activation_beta")?.unwrap_or_default().into_iter().map(f64::from);
    let complete = |name: &'a str| match name.to_lowercase().as_str() {
        "affine" | "scaledtanh" => (name, alphas.next().unwrap_or(1.0), betas.next().unwrap_or(0.0)),
        "hardsigmoid" => (name, alphas.next().unwrap_or(0.2), betas.next().unwrap_or(0.5)),
        "leakyrelu" => (name, alphas.next().unwrap_or(0.01), 0.0),
        "thresholdedrelu" | "elu" => (name, alphas.next().unwrap_or(1.0), 0.0),
        _ => (name, 0.0, 0.0),
    };
    Ok(names.into_iter().map(complete).collect())
}

fn activate(c: &Cx, (name, alpha, beta): Activation, x: ValueId) -> Result<ValueId> {
    match name.to_lowercase().as_str() {
        "relu" => c.unary(Unary::Relu, x),
        "tanh" => c.unary(Unary::Tanh, x),
        "sigmoid" => c.unary(Unary::Sigmoid, x),
        "affine" => c.add(c.mul(x, alpha)?, beta),
        "leakyrelu" => c.leaky_relu(x, alpha as f32),
        "thresholdedrelu" => c.select(c.less(alpha, x)?, x, 0.0),
        "scaledtanh" => c.mul(c.unary(Unary::Tanh, c.mul(x, beta)?)?, alpha),
        "hardsigmoid" => c.clamp(c.add(c.mul(x, alpha)?, beta)?, 0.0, 1.0),
        "elu" => c.scaled_elu(x, alpha, 1.0),
        "softsign" => c.softsign(x),
        "softplus" => c.softplus(x),
        _ => bail!("{name} is not an activation"),
    }
}

fn recurrent(c: &Cx) -> Result<Vec<ValueId>> {
    let input = c.ty(c.arg(1)?);
    let recurrence = c.ty(c.arg(2)?);
    let ([_, _, features], [_, _, takes], [_, rows, hidden]) =
        (&c.dims(c.x()?)[..], &input.dims[..], &recurrence.dims[..])
    else {
        bail!("its input and weights must have 3 axes")
    };
    let (gates, defaults): (i64, &[&str]) = match c.node.op.as_str() {
        "LSTM" => (4, &["Sigmoid", "Tanh", "Tanh"]),
        "GRU" => (3, &["Sigmoid", "Tanh"]),
        _ => (1, &["Tanh"]),
    };
    ensure!(!features.differs(takes), "its weights take {takes} features, not {features}");
    ensure!(!rows.differs(&(hidden * gates)), "its recurrence weights need {} rows, not {rows}", hidden * gates);
    c.attr("hidden_size");
    let backward: &[bool] = match c.text("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!("{other} is not a direction"),
    };
    let activations = activations(c, defaults, backward.len())?;
    let one_way = |(at, (&is_backward, own))| direction(c, at, is_backward, own, hidden);
    let ways =
        backward.iter().zip(activations.chunks(defaults.len())).enumerate().map(one_way).collect::<Result<Vec<_>>>()?;
    let joined = |result: usize| {
        let stacked = c.stack(&ways.iter().map(|way| way[result]).collect::<Vec<_>>(), -3)?;
        if c.flag("layout")? { c.move_axis(stacked, c.rank(stacked) - 2, 0) } else { Ok(stacked) }
    };
    (0..ways[0].len()).map(joined).collect()
}

/// All outputs, and the last state.
fn direction(c: &Cx, at: usize, is_backward: bool, activations: &[Activation], hidden: &Dim) -> Result<Vec<ValueId>> {
    let time_first = |x| if c.flag("layout")? { c.move_axis(x, 1, 0) } else { Ok(x) };
    let own = |x| c.squeeze(c.narrow(x, 0, at, 1)?, &[0]);
    let x = time_first(c.x()?)?;
    let dtype = c.dtype(c.x()?);
    let recurrence = c.transpose(own(c.arg(2)?)?, &[1, 0])?;
    let zeros = |dims: Vec<Dim>| c.filled(dtype, 0.0, dims);
    let biases = c.split_evenly(c.optional(3).map_or_else(|| zeros(vec![&c.dims(recurrence)[1] * 2]), own)?, 0, 2)?;
    let mut bias = biases[1];
    let mut late_bias = None;
    if c.is("GRU") && c.flag("linear_before_reset")? {
        late_bias = Some(c.narrow(bias, 0, hidden * 2, hidden)?);
        bias = c.fit(c.narrow(bias, 0, 0, hidden * 2)?, 0, &(hidden * 3))?;
    }
    let turned = |x| if is_backward { c.reverse(x, &[0]) } else { Ok(x) };
    let weighted =
        c.add(c.matmul_transposed((turned(x)?, false), (own(c.arg(1)?)?, true))?, c.add(biases[0], bias)?)?;
    let first = |position| {
        c.optional(position).map_or_else(
            || zeros(vec![c.dims(x)[1].clone(), hidden.clone()]),
            |first| c.reshape(own(time_first(first)?)?, vec![c.dims(x)[1].clone(), hidden.clone()]),
        )
    };
    let state = (5..if c.is("LSTM") { 7 } else { 6 }).map(first).collect::<Result<Vec<_>>>()?;
    let steps = c.unsqueeze(c.iota(DType::I32, c.dims(x).remove(0))?, &[1])?;
    let mask = c.optional(4).map(|lengths| turned(c.less(steps, c.cast(lengths, DType::I32)?)?)).transpose()?;

    let clip = c.float("clip", f32::INFINITY)?;
    let clipped =
        |which: usize, x| activate(c, activations[which], if clip.is_finite() { c.clamp(x, -clip, clip)? } else { x });
    let peepholes = c.optional(7).map(|all| c.split_evenly(own(all)?, 0, 3)).transpose()?;
    let cell = |x: ValueId, state: &[ValueId]| {
        if c.is("GRU") {
            return Ok(vec![c.gru_step(
                x,
                state[0],
                (recurrence, late_bias),
                [&|x| clipped(0, x), &|x| clipped(1, x)],
            )?]);
        }
        let sum = c.add(x, c.matmul(state[0], recurrence)?)?;
        if c.is("RNN") {
            return Ok(vec![clipped(0, sum)?]);
        }
        if c.flag("input_forget")? {
            unsupported!("coupled input and forget gates are not supported");
        }
        // ONNX orders the gates as input, output, forget, candidate.
        let parts = c.split_evenly(sum, 1, 4)?;
        let peepholes = [0, 2, 1].map(|at| peepholes.as_ref().map(|all| all[at]));
        let output = &|x| activate(c, activations[2], x);
        let lstm = Lstm { gate: &|x| clipped(0, x), candidate: &|x| clipped(1, x), output, peepholes, cell_clip: None };
        c.lstm_step(&lstm, Some(parts[0]), [parts[2], parts[3], parts[1]], state[1])
    };
    let (_, last, all) = c.recur(weighted, &state, mask.map(|mask| (mask, Skipped::Zeros)), &cell)?;
    Ok([vec![turned(all)?], last].concat())
}

fn scan(c: &Cx) -> Result<Vec<ValueId>> {
    if c.opset() < 9 {
        unsupported!("the form that this op had before opset 9 is not supported");
    }
    let args = c.args();
    let captures = c.int(crate::CAPTURES, 0)? as usize;
    let scanned = c.required_int("num_scan_inputs")? as usize;
    let carried =
        args.len().checked_sub(captures.saturating_add(scanned)).filter(|&count| count <= c.node.outputs.len());
    let carried = carried.ok_or_else(|| invalid!("it has too few inputs or outputs"))?;
    let setting = |name: &str, at: usize| {
        Ok::<_, tensorlathe_ir::Error>(c.ints(name)?.and_then(|all| all.get(at).copied()).unwrap_or(0))
    };
    let turned = |x, name: &str, at| if setting(name, at)? != 0 { c.reverse(x, &[0]) } else { Ok(x) };
    let sequence = |(at, &x): (usize, &ValueId)| {
        turned(c.move_axis(x, c.axis(x, setting("scan_input_axes", at)?)?, 0)?, "scan_input_directions", at)
    };
    let sequences = args[carried..carried + scanned].iter().enumerate().map(sequence).collect::<Result<Vec<_>>>()?;
    let step =
        |slices: &[ValueId], state: &[ValueId]| c.region(0, &[state, slices, &args[carried + scanned..]].concat());
    let mut results = c.scan(&sequences, &args[..carried], c.node.outputs.len() - carried, &step)?;
    for (at, x) in results[carried..].iter_mut().enumerate() {
        *x =
            c.move_axis(turned(*x, "scan_output_directions", at)?, 0, c.axis(*x, setting("scan_output_axes", at)?)?)?;
    }
    Ok(results)
}
