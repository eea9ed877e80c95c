//! Births on the device: no genome passes through the host.
//!
//! Each parameter of each child is one job, which a workgroup takes. Jobs are sorted by their bank and by the pages of
//! the parents and the child, so that those with the same bindings share a dispatch. `Birth` defines the noise, which
//! the CPU draws in the same way.

use neurula_tensor::{Birth, DType, DTypeInternals, Inheritance, Mix, NoiseInternals, Program, Result};

use crate::{
    device::{
        Gpu, MAX_WORKGROUPS,
        buffers::{Uniform, uniform},
        dispatch_queue::Dispatch,
    },
    storage::{packing, pool::Pool},
};

/// `Job` in `variation/breed.wgsl`.
type Job = [u32; 16];

pub fn breed(gpu: &Gpu, program: &Program, pool: &Pool, births: &[Birth<'_>]) -> Result<()> {
    // A dispatch binds one bank of three pages: the mothers', the fathers' and the children's.
    let mut jobs: Vec<([usize; 4], Job)> = Vec::new();
    for (index, parameter) in program.used_parameters() {
        let ([rows, columns], (bank, offset)) = (parameter.matrix(), pool.packing.places[index]);
        let dtype =
            DType::WEIGHTS.iter().position(|&dtype| dtype == parameter.dtype).expect("a weight dtype");
        let [rows, columns, pitch, dtype] =
            [rows, columns, packing::pitch(parameter), dtype].map(|n| n as u32);
        let [precision, least] = parameter.dtype.steps().map(f32::to_bits);
        jobs.extend(births.iter().map(|birth| {
            let slots = [birth.parents[0], birth.parents[1], birth.child].map(|slot| slot as usize);
            let word = |slot| ((slot % pool.page_slots * pool.packing.banks[bank].bytes + offset) / 4) as u32;
            let ([mother, father, child], [low, high]) = (slots.map(word), birth.noise.key());
            let Inheritance { mix, scale } = birth.tensors[index];
            let [mixing, amount] = match mix {
                Mix::Cut(cut) => [0, cut as u32],
                Mix::Uniform => [1, 0],
                Mix::Blend(share) => [2, share.to_bits()],
            };
            let [stream, rate, scale] = [2 * index as u32, birth.rate.to_bits(), scale.to_bits()];
            let pages = slots.map(|slot| slot / pool.page_slots);
            #[rustfmt::skip]
            let job = [
                child, mother, father, rows, columns, pitch, dtype, precision, least,
                low, high, stream, mixing, amount, rate, scale,
            ];
            ([bank, pages[0], pages[1], pages[2]], job)
        }));
    }
    jobs.sort_by_key(|job| job.0);
    let most = MAX_WORKGROUPS.min(gpu.limit as usize / size_of::<Job>());
    jobs.chunks(most).try_for_each(|jobs| submit(gpu, pool, jobs))
}

fn submit(gpu: &Gpu, pool: &Pool, jobs: &[([usize; 4], Job)]) -> Result<()> {
    let runs: Vec<_> = jobs.chunk_by(|a, b| a.0 == b.0).collect();
    let firsts =
        runs.iter().scan(0, |first, run| Some(uniform(&[std::mem::replace(first, *first + run.len())])));
    let (firsts, table): (Vec<Uniform>, Vec<Job>) =
        (firsts.collect(), jobs.iter().map(|job| job.1).collect());
    let (uniforms, buffer) =
        (gpu.uniforms(runs.len())?, gpu.storage("the births", size_of_val(&table[..]) as u64)?);
    gpu.queue()?.write_buffer(&uniforms, 0, bytemuck::cast_slice(firsts.as_flattened()));
    gpu.queue()?.write_buffer(&buffer, 0, bytemuck::cast_slice(&table));

    let pipeline = gpu.pipeline_of("variation/breed")?;
    gpu.enqueue(runs.into_iter().enumerate().map(|(index, run)| {
        let [bank, pages @ ..] = run[0].0;
        let [mothers, fathers, children] = pages.map(|page| &pool.pages[page].banks[bank]);
        // The layout's other read-only bindings are not used, and get the jobs as well.
        let groups = vec![
            gpu.bind(0, &[&uniforms, &buffer, &buffer, mothers, fathers]),
            gpu.bind(1, &[children, &buffer, &buffer, &buffer]),
        ];
        let offset = Some((index * size_of::<Uniform>()) as u32);
        Dispatch {
            work: 0.0,
            pipeline: pipeline.clone(),
            groups,
            offset,
            workgroups: [run.len() as u32, 1, 1],
            probe: None,
        }
    }))?;
    gpu.submit()
}
