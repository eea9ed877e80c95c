//! Comparing two checkpoints, and all the genomes of a population.
//!
//! These are `bench diff` and `bench distances`, which run only on the CPU. The first includes opening the two files in
//! each call. The second has near-clones among its genomes, because a matrix product loses the most precision on their
//! distances.

use neurula_systems::HardwareInternals;
use neurula_tensor::ensure;
use tempfile::TempDir;

use super::{Load, Setting, Trial, language};
use crate::{
    Activation::Tanh,
    Backend, Checkpoint, DType, Hardware, Network, Noise, Result, Tensor, dna,
    dna::{Distances, Genome, Parameters, Population, Report},
    layers::Linear,
    save_tensors,
};

fn require_cpu(setting: &Setting) -> Result<()> {
    ensure!(setting.config.backend != Backend::Gpu, Invalid, "comparisons run on the CPU");
    Ok(())
}

/// A random model in bf16 and a copy with noise of about 5%, as files.
pub struct Checkpoints {
    folder: TempDir,
    hardware: Hardware,
    parameters: usize,
}

impl Checkpoints {
    pub fn new(setting: &Setting) -> Result<Self> {
        require_cpu(setting)?;
        let (folder, network) = (tempfile::tempdir()?, language::model(None, DType::BF16)?);
        let tune = |(index, (name, mut tensor)): (usize, (String, Tensor))| {
            let mut noise = vec![0.0; tensor.len()];
            Noise::new(index as u64).fill_uniform(&mut noise, -0.002, 0.002);
            tensor.edit(|values| values.iter_mut().zip(noise).for_each(|(value, noise)| *value += noise))?;
            Ok((name, tensor))
        };
        save_tensors(&network.tensors(), folder.path().join("a"))?;
        save_tensors(
            &network.tensors().into_iter().enumerate().map(tune).collect::<Result<Vec<_>>>()?,
            folder.path().join("b"),
        )?;
        Ok(Self { folder, hardware: setting.hardware.clone(), parameters: network.layout().len() })
    }

    fn compare(&self) -> Result<([Checkpoint; 2], Report)> {
        let [a, b] = ["a", "b"].map(|name| Checkpoint::open(self.folder.path().join(name)));
        let (a, b) = (a?, b?);
        let report = self.hardware.enter(|| dna::diff(&a, &b));
        Ok(([a, b], report))
    }
}

impl Trial for Checkpoints {
    fn call(&mut self) -> Result<()> {
        self.compare().map(drop)
    }

    fn relative_error(&mut self) -> Result<f64> {
        let ([a, b], report) = self.compare()?;
        let (mut gaps, mut squares) = (0.0, 0.0);
        for ((_, a), (_, b)) in a.tensors().into_iter().zip(b.tensors()) {
            for (a, b) in a.to_vec().into_iter().zip(b.to_vec()).map(|(a, b)| (f64::from(a), f64::from(b))) {
                (gaps, squares) = (gaps + (a - b).powi(2), squares + a * a);
            }
        }
        Ok((report.total.size() / (gaps / squares).sqrt() - 1.0).abs())
    }

    fn tolerance(&self) -> f64 {
        1e-8
    }

    fn backend(&self) -> Backend {
        Backend::Cpu
    }

    fn load(&self) -> Load {
        Load {
            bytes: 4.0 * self.parameters as f64,
            flops: 9.0 * self.parameters as f64,
            parameters: self.parameters,
            dtype: DType::BF16,
        }
    }
}

/// Genomes of the swarm's network, in eight species. Every other one is a near-clone of the one before it.
pub struct Genomes {
    genomes: Vec<Genome>,
    hardware: Hardware,
}

impl Genomes {
    pub fn new(count: usize, setting: &Setting) -> Result<Self> {
        require_cpu(setting)?;
        ensure!(
            (2..=1 << 15).contains(&count),
            Invalid,
            "the number of genomes must be from 2 to 32768, not {count}"
        );
        let hidden = Linear::new(32).activation(Tanh);
        let template =
            Network::builder(16).layer(hidden.clone()).layer(hidden).layer(Linear::new(4)).build()?.genome();
        let genome = |member: u64| {
            let (mut genome, mut noise) = (template.clone(), template.values().to_vec());
            for (level, (label, spread)) in
                (0..).zip([(member / 2 % 8, 0.2), (member / 2, 0.01), (member, 1e-6)])
            {
                Noise::new(level).fork(label).fill_uniform(&mut noise, -spread, spread);
                genome.values_mut().iter_mut().zip(&noise).for_each(|(value, noise)| *value += noise);
            }
            genome
        };
        Ok(Self { genomes: (0..count as u64).map(genome).collect(), hardware: setting.hardware.clone() })
    }

    fn distances(&self) -> Result<Distances> {
        self.hardware.enter(|| Population::new(&self.genomes)?.distances())
    }
}

impl Trial for Genomes {
    fn call(&mut self) -> Result<()> {
        self.distances().map(drop)
    }

    /// The largest of any distance from the first and the last genome.
    fn relative_error(&mut self) -> Result<f64> {
        let (distances, count) = (self.distances()?, self.genomes.len());
        let error = |[a, b]: [usize; 2]| {
            let pairs = self.genomes[a].values().iter().zip(self.genomes[b].values());
            let exact = pairs.map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum::<f64>().sqrt();
            (f64::from(distances.matrix()[[a, b]]) / exact - 1.0).abs()
        };
        Ok((1..count)
            .flat_map(|other| [[0, other], [count - 1, other - 1]])
            .map(error)
            .max_by(f64::total_cmp)
            .unwrap_or(0.0))
    }

    fn tolerance(&self) -> f64 {
        1e-3
    }

    fn backend(&self) -> Backend {
        Backend::Cpu
    }

    fn load(&self) -> Load {
        let (parameters, count) = (self.genomes[0].values().len(), self.genomes.len() as f64);
        Load {
            parameters,
            dtype: DType::F32,
            bytes: 4.0 * count * parameters as f64,
            flops: count * count * parameters as f64,
        }
    }
}
