//! Mamba, linear and attention layers at every profile, and swarms, on each backend and dtype.
//!
//! Names are `workload/size/backend/dtype`, so `cargo bench -- mamba/stress/cpu` picks a few.

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use neurula::{
    Backend, DType, Error, ExecConfig, Hardware,
    workloads::{PROFILES, Setting, Shape, Swarm, TOLERANCE, Task, Workload},
};

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let layers = PROFILES.into_iter().flat_map(|profile| {
        let tasks = [
            ("mamba", Task::Mamba(profile)),
            ("linear", Task::Linear(profile)),
            ("attention", Task::Attention(profile)),
        ];
        tasks.map(|(layer, task)| (format!("{layer}/{}", profile.name), task))
    });
    let swarm = Swarm::steady(Shape::Standard, 1024);
    let swarms = [
        ("swarm", swarm),
        ("churn", Swarm { churn: 0.01, ..swarm }),
        ("mamba-swarm", Swarm { shape: Shape::Mamba, ..swarm }),
    ];
    let backends = backends();
    for (name, task) in layers.chain(swarms.map(|(name, swarm)| (format!("{name}/1024"), Task::Swarm(swarm))))
    {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        for (&backend, &dtype) in
            backends.iter().flat_map(|backend| DType::WEIGHTS.iter().map(move |dtype| (backend, dtype)))
        {
            // Built on first use, so that a filter skips the set-up as well.
            let mut workload = None;
            group.bench_function(format!("{backend}/{dtype}"), |bencher| {
                let workload = workload.get_or_insert_with(|| validated(task, backend, dtype));
                bencher.iter(|| workload.call().expect("the workload runs"));
            });
        }
        group.finish();
    }
    criterion.final_summary();
}

fn setting(backend: Backend, dtype: DType) -> Setting {
    Setting {
        hardware: Hardware::default(),
        config: ExecConfig::pinned(backend),
        dtype,
        resident: false,
        queued: 1,
        late: false,
    }
}

fn backends() -> Vec<Backend> {
    match Workload::new(Task::Swarm(Swarm::steady(Shape::Tiny, 1)), setting(Backend::Gpu, DType::F32)) {
        Err(error) if matches!(error.cause(), Error::NoGpu(_)) => {
            eprintln!("skipping the GPU: {}", error.cause());
            vec![Backend::Cpu]
        }
        _ => vec![Backend::Cpu, Backend::Gpu],
    }
}

fn validated(task: Task, backend: Backend, dtype: DType) -> Workload {
    let mut workload = Workload::new(task, setting(backend, dtype)).expect("the workload builds");
    let error = workload.relative_error().expect("the workload runs");
    assert!(error <= TOLERANCE, "the result is wrong: its relative error is {error:e}");
    workload
}
