//! The workloads of `neurula bench`, on each backend and in several dtypes.
//!
//! Names are `workload/size/backend/dtype`, so `cargo bench -- mamba/stress/cpu` picks a few.

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use neurula::{
    Backend, DType, Error, ExecConfig, Hardware,
    evolution::Method,
    workloads::{Extra, Limit, OPERATORS, PROFILES, Setting, Shape, Swarm, Task, Trial},
};

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let backends = backends();
    let fast_backends = if has_real_gpu() { &backends[..] } else { &[Backend::Cpu] };
    if fast_backends.len() < backends.len() {
        eprintln!("skipping the GPU for the large workloads: it is a software one, and would take minutes");
    }
    for profile in PROFILES {
        let backends = if profile.name == "large" { fast_backends } else { &backends };
        for (layer, task) in [
            ("mamba", Task::Mamba(profile)),
            ("linear", Task::Linear(profile)),
            ("attention", Task::Attention(profile)),
        ] {
            measure(&mut criterion, &format!("{layer}/{}", profile.name), &task, backends, DType::WEIGHTS);
        }
    }
    let swarm = Swarm::steady(Shape::Standard, 1024);
    let swarms = [
        ("swarm", swarm),
        ("churn", Swarm { churn: 0.01, ..swarm }),
        ("mamba-swarm", Swarm { shape: Shape::Mamba, ..swarm }),
        ("topology-swarm", Swarm { shape: Shape::Topology, ..swarm }),
        ("plastic-swarm", Swarm { shape: Shape::Plastic, ..swarm }),
    ];
    for (name, swarm) in swarms {
        measure(&mut criterion, &format!("{name}/1024"), &Task::Swarm(swarm), &backends, DType::WEIGHTS);
    }
    let species = Task::Beside(Extra::Species, Swarm { churn: 0.01, ..swarm });
    measure(&mut criterion, "species/1024", &species, &backends, &[DType::F32]);
    measure(&mut criterion, "life/1024", &Task::Life(1024, 0.01), &backends, DType::WEIGHTS);
    measure(&mut criterion, "rollout/1024", &Task::Rollout(1024), &backends, &[DType::F32]);
    for method in [Method::OpenEs, Method::Genetic] {
        let name = format!("generation/{}", method.name());
        measure(&mut criterion, &name, &Task::Generation(1024, method), &backends, &[DType::F32]);
    }
    for (name, limit) in [("reading", Limit::Reading), ("arithmetic", Limit::Arithmetic)] {
        measure(&mut criterion, &format!("limits/{name}"), &Task::Limit(limit), &backends, &[DType::F32]);
    }
    measure(&mut criterion, "diff/135m", &Task::Diff, &[Backend::Cpu], &[DType::BF16]);
    measure(&mut criterion, "distances/1024", &Task::Distances(1024), &[Backend::Cpu], &[DType::F32]);
    let backends = fast_backends;
    measure(&mut criterion, "matmul/1024", &Task::Matmul(1024), backends, &[DType::F32, DType::F16]);
    measure(&mut criterion, "perturbed/4", &Task::Perturbed(4, None), backends, &[DType::F16]);
    for rows in [1, 6] {
        let dtypes = [DType::F32, DType::Q8_0, DType::Q4_0, DType::Q4_K];
        measure(&mut criterion, &format!("projection/{rows}"), &Task::Projection(rows), backends, &dtypes);
    }
    measure(&mut criterion, "decoder/1", &Task::Decoder(1), backends, &[DType::Q4_0]);
    // The two that are left out take gigabytes.
    for operator in
        OPERATORS.into_iter().filter(|operator| !["1x262144", "21-blocks"].contains(&operator.name))
    {
        let (name, dtype) = (format!("operators/{}", operator.name), operator.dtype.unwrap_or_default());
        measure(&mut criterion, &name, &Task::Operator(operator), backends, &[dtype]);
    }
    for (name, task) in [("prefill", Task::Prefill(None)), ("decode", Task::Decode(None))] {
        measure(&mut criterion, &format!("{name}/135m"), &task, backends, &[DType::F16, DType::Q8_0]);
    }
    criterion.final_summary();
}

fn has_real_gpu() -> bool {
    #[cfg(feature = "gpu")]
    if let Some(adapter) = Hardware::adapters().first() {
        return adapter.get_info().device_type != neurula::wgpu::DeviceType::Cpu;
    }
    false
}

fn measure(criterion: &mut Criterion, name: &str, task: &Task, backends: &[Backend], dtypes: &[DType]) {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for (&backend, &dtype) in
        backends.iter().flat_map(|backend| dtypes.iter().map(move |dtype| (backend, dtype)))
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
    match Task::Swarm(Swarm::steady(Shape::Tiny, 1)).prepare(setting(Backend::Gpu, DType::F32)) {
        Err(error) if matches!(error.cause(), Error::NoGpu(_)) => {
            eprintln!("skipping the GPU: {}", error.cause());
            vec![Backend::Cpu]
        }
        _ => vec![Backend::Cpu, Backend::Gpu],
    }
}

fn validated(task: &Task, backend: Backend, dtype: DType) -> Box<dyn Trial> {
    let mut trial = task.prepare(setting(backend, dtype)).expect("the workload builds");
    trial.validate().expect("the workload is right");
    trial
}
