//! Runs a model: checks its inputs, keeps a session and the variables from run to run, and falls back to the CPU.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tensorlathe_format::lower::{Request, Written};
use tensorlathe_format::source::Size;
use tensorlathe_ir::{Error, Graph, Port, Result, State, Tensor, Type, list};
use tensorlathe_passes as passes;
use tensorlathe_runtime::{Accelerator, Carried, Clock, Placement, Session, Timing};

use super::journal::{CarriedValues, Journal};
use super::{Model, Shapes, ValueInfo};

/// An accelerator that fails this many runs in a row is given up. A browser bars a site that keeps losing its GPU.
const MOST_FAILURES: usize = 2;

/// The result of one run.
#[non_exhaustive]
pub struct Run {
    /// The outputs, with their names, in the model's order.
    pub outputs: Vec<(String, Tensor)>,
    pub placement: Placement,
}

/// Runs a model again and again, keeping its weights ready. Variables keep what each run writes to them.
pub struct Runner {
    model: Model,
    /// The model's inputs. Describing a decoder's dozens anew would slow each token.
    ports: Rc<[ValueInfo]>,
    accelerator: Option<Rc<dyn Accelerator>>,
    /// Whether to run the ops just as the file has them, with no pass that a conversion also uses to simplify.
    as_written: bool,
    /// Whether quantized ops round as their format's runtime does. Otherwise they are float ops between exact roundings.
    runs_on_integers: bool,
    /// Whether the model has assertions on its sizes, which only lowering it at those sizes checks.
    checks_sizes: bool,
    /// The session, and the input shapes that it is tied to, if any.
    prepared: Option<(Session, Shapes)>,
    state: CarriedValues,
    /// Pairs of an output and the input that it becomes in the next run.
    fed_back: Vec<(String, String)>,
    /// Whether each run leaves the state on the host too.
    reads_state_back: bool,
    journal: Journal,
    /// Which variables the model writes, as the last lowering found.
    written: Written,
    /// How the accelerator failed, if the CPU has taken over.
    failure: Option<String>,
    failures_in_a_row: usize,
}

impl Model {
    /// A runner on `accelerator`, or on the CPU. Ops that the accelerator cannot take run on the CPU.
    pub fn runner(&self, accelerator: Option<Rc<dyn Accelerator>>) -> Runner {
        Runner {
            model: self.clone(),
            ports: self.inputs().into(),
            accelerator,
            as_written: false,
            runs_on_integers: true,
            checks_sizes: self.source.graph.nodes.iter().any(|node| self.dialect().is_size_assertion(&node.op)),
            prepared: None,
            state: HashMap::new(),
            fed_back: vec![],
            reads_state_back: false,
            journal: Journal::default(),
            written: self.lowered.written.clone(),
            failure: None,
            failures_in_a_row: 0,
        }
    }

    /// This model lowered again, so that an input with a default is a real input just if `inputs` has a value for it.
    /// It is `None` if this model is already lowered so.
    pub(crate) fn overriding_defaults(&self, inputs: &[(String, Tensor)]) -> Result<Option<Self>> {
        let is_given = |name: &&String| inputs.iter().any(|(given, _)| given == *name);
        let names = self.source.defaults.iter().map(|default| &default.port.name);
        let overridden: Vec<String> = names.filter(is_given).cloned().collect();
        if overridden == self.request.overridden {
            return Ok(None);
        }
        let model = self.relowered(Request { overridden, ..self.request.clone() })?;
        Ok(Some(Self { pins: self.pins.clone(), ..model }))
    }

    /// A runner that runs the ops just as the file has them.
    pub(crate) fn literal_runner(&self, accelerator: Option<Rc<dyn Accelerator>>) -> Runner {
        Runner { as_written: true, runs_on_integers: false, ..self.runner(accelerator) }
    }
}

impl Runner {
    /// Runs the model on named inputs. `progress` hears of the share of ops started.
    ///
    /// If the accelerator fails, this run is done on the CPU, and its placement says why. The next run opens the
    /// accelerator again. After two failures in a row, all runs are done on the CPU.
    pub async fn run(&mut self, inputs: &[(String, Tensor)], progress: &dyn Fn(f32)) -> Result<Run> {
        let run = match self.run_once(inputs, &self.state.clone(), progress).await {
            Err(failure) if failure.is_device_failure() => self.take_over(failure.to_string(), inputs, progress).await,
            run => {
                self.failures_in_a_row = 0;
                run
            }
        };
        let (run, state) = run.map_err(|error| self.model.cannot_run(error))?;
        self.state.extend(state);
        if self.accelerator.is_some() {
            self.journal.note(inputs, &self.state);
        }
        Ok(run)
    }

    /// Makes each of these outputs the named input of the next run, as a decoder's `present.0.key` becomes its
    /// `past_key_values.0.key`, and starts afresh.
    ///
    /// Such an output is left out of a run's results. It stays on its device, and a cache grows where it lies. The first
    /// run must be given the input. A later one may be, to start another sequence.
    #[doc(hidden)]
    pub fn feed_back(&mut self, outputs_and_inputs: &[(String, String)]) -> Result<()> {
        let outputs = &self.model.lowered.outputs;
        let inputs = self.model.inputs();
        for (position, (output, input)) in outputs_and_inputs.iter().enumerate() {
            let has_default = self.model.source.defaults.iter().any(|default| default.port.name == *input);
            let is_repeated = outputs_and_inputs[..position].iter().any(|(_, earlier)| earlier == input);
            ensure_option!(outputs.iter().any(|port| port.name == *output), "it has no output \"{output}\"");
            ensure_option!(inputs.iter().any(|port| port.name == *input), "it has no input \"{input}\"");
            ensure_option!(!has_default, "the input \"{input}\" has a default, and so cannot be fed from an output");
            ensure_option!(!is_repeated, "the input \"{input}\" is fed from two outputs");
        }
        self.fed_back = outputs_and_inputs.to_vec();
        self.prepared = None;
        self.reset();
        Ok(())
    }

    /// Forgets what runs have left in the variables and the inputs that are fed back. The weights stay ready.
    #[doc(hidden)]
    pub fn reset(&mut self) {
        self.state.clear();
        self.journal = Journal::default();
    }

    /// A runner whose `contents` can be asked for after each run, and which rounds alike in every format. Runtimes
    /// differ by a step here and there, and many layers make enough of that to fail a right conversion.
    pub(crate) fn for_comparing(self) -> Self {
        Self { reads_state_back: true, runs_on_integers: false, ..self }
    }

    /// Does on the CPU a run that the accelerator has failed.
    async fn take_over(
        &mut self,
        failure: String,
        inputs: &[(String, Tensor)],
        progress: &dyn Fn(f32),
    ) -> Result<(Run, CarriedValues)> {
        let accelerator = self.accelerator.take();
        self.failure = Some(failure);
        self.failures_in_a_row += 1;
        self.prepared = None;
        let run = match self.recover_state().await {
            Ok(()) => self.run_once(inputs, &self.state.clone(), progress).await,
            Err(error) => Err(error),
        };
        if self.failures_in_a_row < MOST_FAILURES {
            self.accelerator = accelerator;
            self.failure = None;
            self.prepared = None;
        }
        run
    }

    /// Repeats the runs whose state was on the accelerator alone. The state changes only once all are done.
    async fn recover_state(&mut self) -> Result<()> {
        if self.state.values().any(Carried::is_only_on_device) {
            let Journal { saved: mut state, runs, .. } = self.journal.clone();
            for inputs in runs {
                let (_, written) = self.run_once(&inputs, &state, &|_| {}).await?;
                state.extend(written);
            }
            self.state = state;
        }
        Ok(())
    }

    /// Runs the model `runs` times on inputs of the shapes of the last run, and gives the time of each step that has
    /// run, with no op and no fused nodes yet. A GPU that has no timestamp queries gives none for its steps.
    pub(crate) async fn time_steps(
        &mut self,
        inputs: &[(String, Tensor)],
        clock: Clock,
        runs: usize,
    ) -> Result<Vec<Timing>> {
        // Setting or clearing the clock gives what has been measured since it was last set.
        let set_clock = |runner: &mut Self, clock: Option<Clock>| {
            let gpu_times = runner.accelerator.as_ref().map_or(vec![], |gpu| gpu.set_timing(clock.is_some()));
            let steps = runner.prepared.as_mut().map_or(vec![], |(session, _)| session.set_clock(clock));
            (gpu_times.into_iter(), steps)
        };
        set_clock(self, Some(clock));
        let mut outcome = Ok(());
        for _ in 0..runs {
            outcome = self.run(inputs, &|_| {}).await.map(drop);
            if outcome.is_err() {
                break;
            }
        }
        let (mut gpu_times, steps) = set_clock(self, None);
        outcome?;

        let mut timings = Vec::new();
        for step in steps {
            let Some(ms) = step.ms.or_else(|| gpu_times.next()) else { continue };
            timings.push(Timing {
                node: step.node.to_string(),
                op: String::new(),
                kernel: step.kernel.into(),
                on_gpu: step.ms.is_none(),
                ms,
                bytes: step.bytes,
                fused: vec![],
            });
        }
        Ok(timings)
    }

    /// The session of the last run, unless the GPU failed in it.
    pub(crate) fn last_session(&self) -> Option<&Session> {
        self.prepared.as_ref().map(|(session, _)| session)
    }

    /// Runs on the present device, with no fallback. Also gives the next state.
    async fn run_once(
        &mut self,
        inputs: &[(String, Tensor)],
        state: &CarriedValues,
        progress: &dyn Fn(f32),
    ) -> Result<(Run, CarriedValues)> {
        if let Some(model) = self.model.overriding_defaults(inputs)? {
            self.ports = model.inputs().into();
            self.model = model;
            self.prepared = None;
        }
        let ports = self.ports.clone();
        let fed_back = |name: &String| state.get(name).filter(|_| self.is_fed_back(name));
        let mut ordered = in_port_order(&ports, inputs, &fed_back)?;
        self.check_size_demands(&ordered)?;
        let shapes = self.tied_shapes(&ports, &ordered);
        // These are held through the run, so that a session for other sizes need not upload them again.
        let mut _packed_weights = vec![];
        if let Some((outdated, _)) = self.prepared.take_if(|(_, tied)| *tied != shapes) {
            _packed_weights = outdated.packed_on_device();
        }
        let prepared = match self.prepared.take() {
            Some(prepared) => prepared,
            None => (self.session(shapes.clone())?, shapes),
        };
        let (session, _) = self.prepared.insert(prepared);
        for variable in &session.graph().states {
            ordered.push(match state.get(&variable.name) {
                Some(content) => content.clone(),
                None => variable.initial.tensor()?.into(),
            });
        }
        // Runs that draw random numbers cannot be repeated.
        let cannot_be_repeated = || self.journal.is_full() || session.draws_noise();
        let reads_all_back = self.reads_state_back || (self.accelerator.is_some() && cannot_be_repeated());
        // The graph is sound by now, so a node that fails was given sizes or indices that it cannot take.
        let outcome = session.run_carrying(&ordered, reads_all_back, self.accelerator.as_deref(), progress).await;
        let (mut results, mut placement) = outcome.map_err(Error::blaming_the_caller)?;
        placement.gpu_failure = self.failure.clone();
        if !placement.left_to_cpu.is_empty() {
            let nodes = self.model.source.graph.all_nodes().filter(|node| placement.left_to_cpu.contains(&node.name));
            placement.left_to_cpu = nodes.map(|node| node.shown_op().to_string()).collect();
        }

        let graph = session.graph();
        let written = results.split_off(results.len() - graph.states.len());
        let mut next_state: CarriedValues = graph.states.iter().map(|state| state.name.clone()).zip(written).collect();
        let mut outputs = Vec::new();
        for (port, result) in graph.outputs.iter().zip(results) {
            let mut is_fed_back = false;
            for (_, input) in self.fed_back.iter().filter(|(output, _)| *output == port.name) {
                next_state.insert(input.clone(), result.clone());
                is_fed_back = true;
            }
            outputs.extend(result.on_host().filter(|_| !is_fed_back).map(|tensor| (port.name.clone(), tensor.clone())));
        }
        Ok((Run { outputs, placement }, next_state))
    }

    fn is_fed_back(&self, input: &str) -> bool {
        self.fed_back.iter().any(|(_, fed)| fed == input)
    }

    /// Refuses sizes that the model's file says it is not right for.
    fn check_size_demands(&self, inputs: &[Carried]) -> Result<()> {
        let dims_of = |input| {
            let position = self.model.lowered.inputs.iter().position(|port| port.value == input)?;
            Some(inputs.get(position)?.ty().dims.clone())
        };
        self.model.source.open_size_demands(&dims_of).iter().find_map(|demand| demand.breach()).map_or(Ok(()), Err)
    }

    /// The shapes that a session for these inputs must be lowered at. There are none if one session serves all sizes.
    fn tied_shapes(&self, ports: &[ValueInfo], inputs: &[Carried]) -> Shapes {
        let lowered = &self.model.lowered;
        // An empty input gets a graph of its own, lowered at its sizes. A cache starts empty in every sequence, and is
        // not worth preparing the weights twice.
        let is_empty =
            |(port, input): (&ValueInfo, &Carried)| input.ty().count() == Some(0) && !self.is_fed_back(&port.name);
        let has_empty_input = ports.iter().zip(inputs).any(is_empty);
        // Some graphs only lower once their sizes are known.
        let is_blocked = lowered.problems.iter().any(|problem| problem.blocks);
        if self.as_written || self.checks_sizes || has_empty_input || lowered.assumes_sizes() || is_blocked {
            ports.iter().zip(inputs).map(|(port, input)| (port.name.clone(), sizes_of(input.ty()))).collect()
        } else {
            vec![]
        }
    }

    fn session(&mut self, shapes: Shapes) -> Result<Session> {
        // If all its sizes are fixed, the lowering that was made to inspect the model serves for running too.
        let is_fixed = |port: &ValueInfo| port.shape.iter().flatten().all(|size| matches!(size, Size::Fixed(_)));
        let lowered = if shapes.is_empty() && self.ports.iter().all(is_fixed) {
            self.model.lowered.clone()
        } else {
            self.model.lower_keeping(shapes, self.written.clone())?.into()
        };
        self.written = lowered.written.clone();
        let graph = lowered.complete_graph()?;
        let model = Model { lowered: lowered.clone(), ..self.model.clone() };
        let plan = self.accelerator.as_ref().map(|gpu| model.plan(&|op, operands| gpu.has_kernel(op, operands)));
        let for_cpu = plan.map(|plan| plan.cpu_nodes(graph)).unwrap_or_default();
        let mut session = Session::new(graph, &for_cpu, &|graph| {
            let prepared = passes::kernels::prepare(graph, !self.as_written, &for_cpu)?;
            if !self.runs_on_integers {
                return Ok(prepared);
            }
            model.on_integers(prepared, self.accelerator.as_deref(), &for_cpu)
        })?;
        session.carry(&self.carried_positions(session.graph()));
        Ok(session)
    }

    /// The positions of each output that is an input of the next run, and of that input.
    fn carried_positions(&self, graph: &Graph) -> Vec<(usize, usize)> {
        let position = |ports: &[Port], name: &String| ports.iter().position(|port| port.name == *name);
        let fed_back = self
            .fed_back
            .iter()
            .filter_map(|(output, input)| position(&graph.outputs, output).zip(position(&graph.inputs, input)));
        // Variables come last on both sides.
        let variables = (1..=graph.states.len()).map(|back| (graph.outputs.len() - back, graph.inputs.len() - back));
        fed_back.chain(variables).collect()
    }

    /// What each variable that is written holds now.
    pub(crate) fn contents(&self) -> Result<Vec<(&State, Tensor)>> {
        self.model.lowered.graph.states.iter().map(|state| Ok((state, content_of(state, &self.state)?))).collect()
    }
}

/// What runs that read it back have written to a variable, or else its initial value.
fn content_of(state: &State, written: &CarriedValues) -> Result<Tensor> {
    match written.get(&state.name) {
        Some(content) => content.on_host().cloned().ok_or_else(|| invalid!("\"{}\" was not read back", state.name)),
        None => state.initial.tensor(),
    }
}

fn sizes_of(ty: &Type) -> Vec<Size> {
    ty.shape().unwrap_or_default().into_iter().map(|size| Size::Fixed(size as u64)).collect()
}

/// Puts named inputs in the order of `ports`, and checks their names and shapes. `fed_back` has those that an earlier
/// run has left.
fn in_port_order<'a>(
    ports: &[ValueInfo],
    inputs: &[(String, Tensor)],
    fed_back: &dyn Fn(&String) -> Option<&'a Carried>,
) -> Result<Vec<Carried>> {
    let port_names: HashSet<&String> = ports.iter().map(|port| &port.name).collect();
    if let Some((name, _)) = inputs.iter().find(|(name, _)| !port_names.contains(name)) {
        let names: Vec<&String> = ports.iter().map(|port| &port.name).collect();
        return Err(bad_option!("it has no input \"{name}\"; its inputs are {}", list(&names)));
    }
    // Of two inputs with one name, the first counts.
    let by_name: HashMap<&String, &Tensor> = inputs.iter().rev().map(|(name, tensor)| (name, tensor)).collect();
    let mut ordered = Vec::new();
    for port in ports {
        let given = by_name.get(&port.name).map(|&tensor| Carried::from(tensor.clone()));
        let Some(input) = given.or_else(|| fed_back(&port.name).cloned()) else {
            return Err(bad_option!("the input \"{}\" is missing", port.name));
        };
        ensure_option!(
            port.shape.as_ref().is_none_or(|declared| fits(declared, &input.ty().shape().unwrap_or_default())),
            "the input \"{}\" must be {}, not {}",
            port.name,
            port.type_text(),
            input.ty()
        );
        ordered.push(input);
    }
    Ok(ordered)
}

/// Whether `shape` has the declared rank, and each declared size that is fixed.
pub(super) fn fits(declared: &[Size], shape: &[usize]) -> bool {
    let size_fits = |(declared, &size): (&Size, &usize)| match declared {
        Size::Fixed(fixed) => *fixed == size as u64,
        _ => true,
    };
    declared.len() == shape.len() && declared.iter().zip(shape).all(size_fits)
}
