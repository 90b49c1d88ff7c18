//! Runs a model: checks its inputs, keeps a session and the variables from run to run, and falls back to the CPU.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tensorlathe_format::lower::{Request, Written};
use tensorlathe_format::source::Size;
use tensorlathe_ir::{Error, Result, State, Tensor, list};
use tensorlathe_passes as passes;
use tensorlathe_runtime::{Accelerator, Clock, Placement, Session, Timing};

use super::trace::sizes;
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
    accelerator: Option<Rc<dyn Accelerator>>,
    /// Whether to run the ops just as the file has them, with no pass that a conversion also uses to simplify.
    as_written: bool,
    /// Whether the model has assertions on its sizes, which only lowering it at those sizes checks.
    checks_sizes: bool,
    /// The session, and the input shapes that it is tied to, if any.
    prepared: Option<(Session, Shapes)>,
    /// What runs have left in the variables, by name.
    state: HashMap<String, Tensor>,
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
            accelerator,
            as_written: false,
            checks_sizes: self.source.graph.nodes.iter().any(|node| self.dialect().is_size_assertion(&node.op)),
            prepared: None,
            state: HashMap::new(),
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
        Runner { as_written: true, ..self.runner(accelerator) }
    }
}

impl Runner {
    /// Runs the model on named inputs. `progress` hears of the share of ops started.
    ///
    /// If the accelerator fails, this run is done on the CPU, and its placement says why. The next run opens the
    /// accelerator again. After two failures in a row, all runs are done on the CPU.
    pub async fn run(&mut self, inputs: &[(String, Tensor)], progress: &dyn Fn(f32)) -> Result<Run> {
        let run = match self.run_once(inputs, progress).await {
            Err(failure) if failure.is_device_failure() => self.take_over(failure.to_string(), inputs, progress).await,
            run => {
                self.failures_in_a_row = 0;
                run
            }
        };
        run.map_err(|error| self.model.cannot_run(error))
    }

    /// Does on the CPU a run that the accelerator has failed.
    async fn take_over(&mut self, failure: String, inputs: &[(String, Tensor)], progress: &dyn Fn(f32)) -> Result<Run> {
        let accelerator = self.accelerator.take();
        self.failure = Some(failure);
        self.failures_in_a_row += 1;
        self.prepared = None;
        let run = self.run_once(inputs, progress).await;
        if self.failures_in_a_row < MOST_FAILURES {
            self.accelerator = accelerator;
            self.failure = None;
            self.prepared = None;
        }
        run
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

    /// Runs on the present device, with no fallback.
    async fn run_once(&mut self, inputs: &[(String, Tensor)], progress: &dyn Fn(f32)) -> Result<Run> {
        if let Some(model) = self.model.overriding_defaults(inputs)? {
            self.model = model;
            self.prepared = None;
        }
        let ports = self.model.inputs();
        let mut ordered = in_port_order(&ports, inputs)?;
        self.check_size_demands(&ordered)?;
        let shapes = self.tied_shapes(&ports, &ordered);
        let prepared = match self.prepared.take().filter(|(_, tied)| *tied == shapes) {
            Some(prepared) => prepared,
            None => (self.session(shapes.clone())?, shapes),
        };
        let (session, _) = self.prepared.insert(prepared);
        let states = session.graph().states.clone();
        for state in &states {
            ordered.push(content_of(state, &self.state)?);
        }
        // The graph is sound by now, so a node that fails was given sizes or indices that it cannot take.
        let outcome = session.run(&ordered, self.accelerator.as_deref(), progress).await;
        let (mut outputs, mut placement) = outcome.map_err(Error::blaming_the_caller)?;
        placement.gpu_failure = self.failure.clone();
        if !placement.left_to_cpu.is_empty() {
            let nodes = self.model.source.graph.all_nodes().filter(|node| placement.left_to_cpu.contains(&node.name));
            placement.left_to_cpu = nodes.map(|node| node.shown_op().to_string()).collect();
        }
        let written = outputs.split_off(outputs.len() - states.len());
        self.state.extend(states.into_iter().map(|state| state.name).zip(written));
        Ok(Run {
            outputs: session.graph().outputs.iter().map(|port| port.name.clone()).zip(outputs).collect(),
            placement,
        })
    }

    /// Refuses sizes that the model's file says it is not right for.
    fn check_size_demands(&self, inputs: &[Tensor]) -> Result<()> {
        let dims_of = |input| {
            let position = self.model.lowered.inputs.iter().position(|port| port.value == input)?;
            Some(inputs.get(position)?.ty().dims)
        };
        self.model.source.open_size_demands(&dims_of).iter().find_map(|demand| demand.breach()).map_or(Ok(()), Err)
    }

    /// The shapes that a session for these inputs must be lowered at. There are none if one session serves all sizes.
    fn tied_shapes(&self, ports: &[ValueInfo], inputs: &[Tensor]) -> Shapes {
        let lowered = &self.model.lowered;
        // An empty input gets a graph of its own, lowered at its sizes.
        let has_empty_input = inputs.iter().any(|input| input.count() == 0);
        // Some graphs only lower once their sizes are known.
        let is_blocked = lowered.problems.iter().any(|problem| problem.blocks);
        if self.as_written || self.checks_sizes || has_empty_input || lowered.assumes_sizes() || is_blocked {
            ports.iter().zip(inputs).map(|(port, input)| (port.name.clone(), sizes(input))).collect()
        } else {
            vec![]
        }
    }

    fn session(&mut self, shapes: Shapes) -> Result<Session> {
        // If all its sizes are fixed, the lowering that was made to inspect the model serves for running too.
        let is_fixed = |port: &ValueInfo| port.shape.iter().flatten().all(|size| matches!(size, Size::Fixed(_)));
        let lowered = if shapes.is_empty() && self.model.inputs().iter().all(is_fixed) {
            self.model.lowered.clone()
        } else {
            self.model.lower_keeping(shapes, self.written.clone())?.into()
        };
        self.written = lowered.written.clone();
        let graph = lowered.complete_graph()?;
        let model = Model { lowered: lowered.clone(), ..self.model.clone() };
        let plan = self.accelerator.as_ref().map(|gpu| model.plan(&|op, operands| gpu.has_kernel(op, operands)));
        let for_cpu = plan.map(|plan| plan.cpu_nodes(graph)).unwrap_or_default();
        Session::new(graph, &for_cpu, &|graph| passes::kernels::prepare(graph, !self.as_written, &for_cpu))
    }

    /// What each variable that is written holds now.
    pub(crate) fn contents(&self) -> Result<Vec<(&State, Tensor)>> {
        self.model.lowered.graph.states.iter().map(|state| Ok((state, content_of(state, &self.state)?))).collect()
    }
}

/// What runs have written to a variable, or else its initial value.
fn content_of(state: &State, written: &HashMap<String, Tensor>) -> Result<Tensor> {
    match written.get(&state.name) {
        Some(tensor) => Ok(tensor.clone()),
        None => state.initial.tensor(),
    }
}

/// Puts named inputs in the order of `ports`, and checks their names and shapes.
fn in_port_order(ports: &[ValueInfo], inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
    let port_names: HashSet<&String> = ports.iter().map(|port| &port.name).collect();
    if let Some((name, _)) = inputs.iter().find(|(name, _)| !port_names.contains(name)) {
        let names: Vec<&String> = ports.iter().map(|port| &port.name).collect();
        return Err(bad_option!("it has no input \"{name}\"; its inputs are {}", list(&names)));
    }
    // Of two inputs with one name, the first counts.
    let by_name: HashMap<&String, &Tensor> = inputs.iter().rev().map(|(name, tensor)| (name, tensor)).collect();
    let mut ordered = Vec::new();
    for port in ports {
        let Some(&tensor) = by_name.get(&port.name) else {
            return Err(bad_option!("the input \"{}\" is missing", port.name));
        };
        ensure_option!(
            port.shape.as_ref().is_none_or(|declared| fits(declared, tensor.shape())),
            "the input \"{}\" must be {}, not {}",
            port.name,
            port.type_text(),
            tensor.ty()
        );
        ordered.push(tensor.clone());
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
