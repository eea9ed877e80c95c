//! All that would wait for the GPU, or use a file or a thread, anywhere but in a browser.

use neurula::{
    Checkpoint, Frame, Probe, Result, Speciation, Species,
    dna::{Creature, Migration},
    evolution::{CartPole, Experiment},
    ndarray::Array3,
    prelude::*,
};

use crate::run::{Run, assert_close};

pub async fn check(name: &str, run: Run) -> Result<()> {
    match name {
        "a tick or a snapshot that comes too soon is refused, and loses nothing" => too_soon(run).await,
        "the blocking way is refused before any state moves" => blocking(run).await,
        "agents move from the GPU to the CPU when their pin changes" => moving(run).await,
        "a genome that is written during such a move lasts" => editing(run).await,
        "a clone on the GPU has its original's state" => cloning(run).await,
        "a frame, a creature and a migration are fetched" => fetching(run).await,
        "a probe on the GPU is filled with the late outputs" => probing(run).await,
        "species on the GPU are those of the CPU, a tick later" => species(run).await,
        "a population lives on the GPU" => population(run).await,
        "a lost device is a fault" => loss(run).await,
        "a mistake that the GPU reports late is a fault" => mistake(run).await,
        "files, threads and an unopened GPU are refused by name" => refusals(),
        _ => panic!("there is no test `{name}`"),
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.map(drop).unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

fn small() -> Blueprint {
    Network::builder(2).layer(Linear::new(2)).build().unwrap()
}

async fn too_soon(mut run: Run) -> Result<()> {
    for end in [1, 4] {
        run.until(end).await?;
        assert!(!run.hardware.is_ready());
        assert_refused(run.write(), "Hardware::fetch");
        assert_refused(run.attempt(), "Hardware::is_ready");
        run.hardware.ready().await;
        assert_refused(run.write(), "Hardware::fetch");
        // A tick that was sat out counts all the same, and a child's mutation follows from its tick of birth.
        run.cast.breeds = false;
        run.case.outputs.iter_mut().for_each(|outputs| outputs.truncate(4 * run.cast.agents.len()));
    }
    run.until(7).await?;
    let ticking = run.hardware.clone().fetch(|| run.attempt().and_then(|()| run.write())).await;
    assert_refused(ticking, "run no tick");
    Ok(())
}

async fn blocking(mut run: Run) -> Result<()> {
    run.until(4).await?;
    let (hardware, agent) = (run.hardware.clone(), run.cast.agents[0]);
    let before = hardware.fetch(|| dna::state(&mut run.world, agent)).await?;
    run.world.entity_mut(run.cast.network).remove::<OneTickLate>();
    assert_refused(run.attempt(), "OneTickLate");
    assert_eq!(hardware.fetch(|| dna::state(&mut run.world, agent)).await?, before);
    let mut model = Model::with_hardware(small().config(ExecConfig::pinned(Backend::Gpu)), hardware);
    assert_refused(model.forward(Array3::zeros((1, 1, 2)).view()), "OneTickLate");
    Ok(())
}

async fn moving(mut run: Run) -> Result<()> {
    run.until(4).await?;
    let (network, mut halted) = (run.cast.network, 0);
    run.world
        .query::<&mut ExecConfig>()
        .iter_mut(&mut run.world)
        .for_each(|mut own| *own = ExecConfig::pinned(Backend::Cpu));
    run.cast.prepare(&mut run.world, run.tick);
    loop {
        run.hardware.ready().await;
        let ran = run.attempt();
        if ran.is_ok() {
            break;
        }
        assert_refused(ran, "on their way from the GPU");
        halted += 1;
        assert!(halted < 10);
    }
    assert!(halted > 0);
    run.tick += 1;
    run.until(7).await?;
    assert!(run.hardware.is_ready(), "{network} is still on the GPU");
    Ok(())
}

async fn editing(mut run: Run) -> Result<()> {
    run.until(2).await?;
    let (hardware, agent) = (run.hardware.clone(), run.cast.agents[0]);
    let mut genome = hardware.fetch(|| dna::flatten(&mut run.world, agent)).await?;
    genome.values_mut().fill(0.25);
    run.world.entity_mut(run.cast.network).insert(ExecConfig::pinned(Backend::Cpu));
    assert_refused(run.attempt(), "on their way from the GPU");
    dna::restore(&mut run.world, agent, &genome)?;
    for _ in 0..10 {
        hardware.ready().await;
        run.attempt().ok();
    }
    assert_eq!(dna::flatten(&mut run.world, agent)?, genome);
    Ok(())
}

async fn cloning(mut run: Run) -> Result<()> {
    run.until(3).await?;
    let clone = run.world.entity_mut(run.cast.agents[0]).clone_and_spawn();
    run.world.entity_mut(clone).insert(DynamicInput(run.cast.input(3, 0)));
    run.until(5).await?;
    assert_close(
        &run.case.outputs[4][..4],
        &run.world.get::<DynamicOutput>(clone).unwrap().0,
        1e-5,
        "a clone",
    );
    Ok(())
}

async fn fetching(mut run: Run) -> Result<()> {
    let (hardware, agent, network) = (run.hardware.clone(), run.cast.agents[0], run.cast.network);
    run.until(3).await?;
    let frame = hardware.fetch(|| Frame::take(&mut run.world)).await?;
    let creature = hardware.fetch(|| Creature::of(&mut run.world, agent)).await?;
    run.until(6).await?;
    assert_ne!(hardware.fetch(|| Creature::of(&mut run.world, agent)).await?, creature);
    hardware.fetch(|| frame.restore(&mut run.world)).await?;
    assert_eq!(hardware.fetch(|| Creature::of(&mut run.world, agent)).await?, creature);
    let wider = Network::builder(12).layer(Gru::new(9)).layer(Linear::new(4)).build()?;
    hardware.fetch(|| Migration::to(wider.clone()).apply(&mut run.world, network)).await?;
    run.tick = 3;
    run.until(7).await
}

async fn probing(mut run: Run) -> Result<()> {
    let agent = run.cast.agents[0];
    run.world.entity_mut(agent).insert(Probe::default());
    for end in 2..5 {
        run.until(end).await?;
        let (_, last) = run.world.get::<Probe>(agent).unwrap().layers().last().unwrap();
        assert_close(&run.case.outputs[end - 1][..4], last, 1e-5, "late");
    }
    run.resident_until(6).await?;
    let (_, last) = run.world.get::<Probe>(agent).unwrap().layers().last().unwrap();
    assert_close(&run.case.outputs[5][..4], last, 1e-5, "resident");
    Ok(())
}

async fn species(mut run: Run) -> Result<()> {
    // Founders are far further apart than this threshold, and a child is 0.1 from its mother in each of 473 genes.
    run.world.entity_mut(run.cast.network).insert(Speciation::fixed(1.0));
    run.until(2).await?;
    let species = |run: &Run| {
        Vec::from_iter(run.cast.agents.iter().map(|&agent| Some(run.world.get::<Species>(agent)?.0)))
    };
    let founders = species(&run);
    assert!(
        [[Some(0), Some(1), None], [Some(1), Some(0), None]].iter().any(|order| founders == order),
        "{founders:?}"
    );
    run.until(3).await?;
    assert_eq!(species(&run)[3], founders[0]);
    let mut run = run.reloaded().await?;
    assert_eq!(species(&run)[3], Some(2));
    run.until(7).await
}

async fn population(run: Run) -> Result<()> {
    let hardware = run.hardware;
    let [mut cpu, mut gpu] = [Backend::Cpu, Backend::Gpu].map(|backend| {
        Agents::with_hardware(small().config(ExecConfig::pinned(backend)), 3, hardware.clone()).unwrap()
    });
    let (input, buffers) = ([0.5f32, -1.0, 0.25, 2.0, 1.0, 0.0], gpu.buffers()?);
    hardware.wgpu()?.1.write_buffer(&buffers.input, 0, input.map(f32::to_le_bytes).as_flattened());
    gpu.enqueue_step()?;
    gpu.enqueue_breed(0.1, Crossover::Uniform)?;
    let words = hardware.fetch(|| gpu.read(&buffers.output)).await?;
    let outputs = Vec::from_iter(words.into_iter().take(6).map(f32::from_bits));
    let expected = cpu.step(neurula::ndarray::aview1(&input).into_shape_with_order((3, 2)).unwrap())?;
    assert_close(expected.as_slice().unwrap(), &outputs, 1e-5, "rows");
    assert_eq!(hardware.fetch(|| gpu.counts()).await?.living, 3);
    Ok(())
}

/// Ticks until a fault has these `words`.
async fn until_fault(mut run: Run, words: &str) -> Result<()> {
    let mut faults = Vec::new();
    for _ in 0..4 {
        run.hardware.ready().await;
        run.attempt().ok();
        faults.extend(run.world.resource::<Faults>().iter().map(|fault| fault.error.to_string()));
    }
    assert!(faults.iter().any(|fault| fault.contains(words)), "{faults:?} lacks {words:?}");
    Ok(())
}

async fn loss(mut run: Run) -> Result<()> {
    run.until(2).await?;
    run.hardware.wgpu()?.0.destroy();
    until_fault(run, "the GPU was lost").await
}

async fn mistake(mut run: Run) -> Result<()> {
    run.resident_until(1).await?;
    run.world.get::<neurula::Resident>(run.cast.network).unwrap().output().unwrap().destroy();
    until_fault(run, "because it failed").await
}

fn refusals() -> Result<()> {
    assert_refused(Checkpoint::open("a.safetensors"), "a browser has no files");
    assert_refused(neurula::Snapshot::open("a.snapshot"), "a browser has no files");
    assert_refused(neurula::save(&small(), "a.safetensors"), "a browser has no files");
    assert_refused(Experiment::new(small(), &CartPole).run("run"), "a browser has no files");
    assert_refused(Hardware::default().threads(2), "one thread");
    let mut model = Model::new(small().config(ExecConfig::pinned(Backend::Gpu)));
    assert_refused(model.forward(Array3::zeros((1, 1, 2)).view()), "request_gpu");
    Ok(())
}
