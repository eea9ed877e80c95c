//! What a tick costs on each backend, from rates that are measured on this machine.
//!
//! A tick is described by a few counts, and a backend by the seconds that each takes. The rates come from timing five small
//! networks once. They need only be roughly right, because work moves only to a backend that is twice as fast.

use std::sync::Arc;

use neurula_tensor::{
    Backend, Batch, DType, Device, Graph, GraphInternals, Init, InputKind, Program, Recorder, Result, Source,
    Tensor, Tuning, platform::Instant,
};

/// The size of one tick of a network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// The dispatches that a GPU needs.
    pub dispatches: f64,
    /// The bytes of weights that are read.
    pub weight_bytes: f64,
    /// The multiplications in its products.
    pub multiplications: f64,
    /// The bytes of inputs and outputs.
    pub copied_bytes: f64,
}

impl Load {
    /// That of one row of `program`.
    pub fn of_row(program: &Program) -> Self {
        let elements: usize = program.steps.iter().map(|step| step.output.stride).sum();
        Self {
            dispatches: program.steps.len() as f64,
            weight_bytes: program.weight_bytes() as f64,
            multiplications: program.work(program.steps.len())[1] + elements as f64,
            copied_bytes: (4 * (program.input_width + program.output_width)) as f64,
        }
    }

    /// Whether any processor is done before a GPU has made its round trip. This spares small simulations
    /// from opening a GPU at all.
    pub(super) fn is_slight(&self) -> bool {
        self.weight_bytes < 4e6 && self.multiplications < 4e6
    }
}

/// The seconds that a backend takes for a tick, and for each unit of a [`Load`].
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    trip: f64,
    dispatch: f64,
    weight_byte: f64,
    multiplication: f64,
    copied_byte: f64,
}

impl Rates {
    /// Times a few networks that each stress one thing. It takes a few tenths of a second.
    pub fn measure(device: &dyn Device, multi_core: bool) -> Result<Self> {
        const DEEP: [usize; 9] = [4, 512, 512, 512, 512, 512, 512, 512, 4];
        let time = |widths: &[usize], source, agents| probe(device, widths, source, agents, multi_core);
        let (trip, _) = time(&[4, 4], Source::Own, 1)?;
        // A share of the trip stands in for a time that is lost in the trip's noise.
        let rate = |(seconds, load): (f64, Load), units: fn(Load) -> f64| {
            (seconds - trip).max(0.05 * trip) / units(load)
        };
        Ok(Self {
            trip,
            dispatch: rate(time(&DEEP, Source::Shared, 1)?, |load| load.dispatches),
            weight_byte: rate(time(&[4, 64, 64, 4], Source::Own, 2048)?, |load| load.weight_bytes),
            multiplication: rate(time(&DEEP, Source::Shared, 256)?, |load| load.multiplications),
            copied_byte: rate(time(&[1, 256], Source::Shared, 4096)?, |load| load.copied_bytes),
        })
    }

    /// Those of a backend that takes this many seconds for any tick.
    #[cfg(feature = "gpu")]
    pub fn per_trip(trip: f64) -> Self {
        Self { trip, dispatch: 0.0, weight_byte: 0.0, multiplication: 0.0, copied_byte: 0.0 }
    }

    fn work(&self, load: &Load) -> f64 {
        let arithmetic =
            (load.weight_bytes * self.weight_byte).max(load.multiplications * self.multiplication);
        self.trip + arithmetic + load.copied_bytes * self.copied_byte
    }

    /// `favourite`, unless the other backend is expected to take less than half the time.
    pub fn faster([cpu, gpu]: [Self; 2], load: &Load, favourite: Backend) -> Backend {
        let (cpu, gpu) = (cpu.work(load), gpu.work(load) + load.dispatches * gpu.dispatch);
        match favourite {
            Backend::Gpu if 2.0 * cpu < gpu => Backend::Cpu,
            Backend::Cpu if 2.0 * gpu < cpu => Backend::Gpu,
            _ => favourite,
        }
    }
}

/// The best of a few ticks of linear layers of these widths, and its load.
fn probe(
    device: &dyn Device,
    widths: &[usize],
    source: Source,
    agents: usize,
    multi_core: bool,
) -> Result<(f64, Load)> {
    const TICKS: usize = 6;
    let (mut graph, mut x) = Graph::new(InputKind::Features(widths[0]))?;
    for (index, &width) in widths[1..].iter().enumerate() {
        let weight =
            graph.declare(&index.to_string(), &[width, x.width()], DType::F32, Init::Constant(0.0))?;
        x = graph.linear(x, weight, None)?;
    }
    let program = Arc::new(Program::compile(&graph, x, 1..graph.node_count()));
    let (mut stage, slots) = (
        device.stage(program.clone(), source, &Recorder::default())?,
        (0..agents as u32).collect::<Vec<_>>(),
    );
    stage.reserve(agents)?;
    // Memory that was never written is not really read.
    let (length, sets) = (program.genome_length(), if source == Source::Own { agents } else { 1 });
    let values = vec![1e-3; length * sets];
    if source == Source::Own {
        stage.write_genomes(&slots, &values)?;
    } else {
        for (index, parameter) in program.used_parameters() {
            stage.set_weights(index, &Tensor::new(&parameter.shape, &values[parameter.genes.clone()])?)?;
        }
    }

    let (input, mut output) = (vec![1.0; agents * widths[0]], vec![0.0; agents * x.width()]);
    let (positions, tuning) = (vec![0; agents], Tuning { multi_core, tile_size: 0 });
    let mut best = f64::INFINITY;
    for _ in 0..TICKS {
        let start = Instant::now();
        stage.run(&Batch { slots: &slots, positions: &positions, steps: 1, tuning }, &input, &mut output)?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    let load = Load {
        dispatches: program.steps.len() as f64,
        weight_bytes: (4 * values.len()) as f64,
        multiplications: (length * agents) as f64,
        copied_bytes: (4 * (input.len() + output.len())) as f64,
    };
    Ok((best, load))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A desktop processor and a modest graphics card.
    const RATES: [Rates; 2] = [
        Rates {
            trip: 1e-6,
            dispatch: 0.0,
            weight_byte: 1.0 / 40e9,
            multiplication: 1e-11,
            copied_byte: 1e-10,
        },
        Rates {
            trip: 1e-4,
            dispatch: 1e-5,
            weight_byte: 1.0 / 300e9,
            multiplication: 1e-12,
            copied_byte: 2e-10,
        },
    ];

    fn swarm(agents: f64) -> Load {
        let multiplications = 1732.0 * agents;
        Load {
            dispatches: 1.0,
            weight_bytes: 4.0 * multiplications,
            multiplications,
            copied_bytes: 80.0 * agents,
        }
    }

    #[test]
    fn a_clear_winner_overrides_a_preference_and_a_close_call_moves_nothing() {
        assert_eq!(Rates::faster(RATES, &swarm(100.0), Backend::Gpu), Backend::Cpu);
        assert_eq!(Rates::faster(RATES, &swarm(100_000.0), Backend::Cpu), Backend::Gpu);
        for favourite in [Backend::Cpu, Backend::Gpu] {
            assert_eq!(Rates::faster(RATES, &swarm(1000.0), favourite), favourite);
        }
    }

    #[test]
    fn copies_keep_wide_inputs_on_the_cpu() {
        let wide = Load { copied_bytes: 4e9, ..swarm(100_000.0) };
        assert_eq!(Rates::faster(RATES, &wide, Backend::Cpu), Backend::Cpu);
    }

    #[test]
    fn a_few_hundred_small_brains_need_no_measuring() {
        assert!(swarm(500.0).is_slight() && !swarm(1000.0).is_slight());
    }

    #[test]
    fn every_rate_of_the_processor_can_be_measured() {
        let Rates { trip, dispatch, weight_byte, multiplication, copied_byte } =
            Rates::measure(&neurula_kernels::Cpu::detect(), false).unwrap();
        assert!(
            [trip, dispatch, weight_byte, multiplication, copied_byte].iter().all(|rate| rate.is_normal())
        );
    }
}
