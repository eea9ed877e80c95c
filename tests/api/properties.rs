//! What holds for any network, on networks that are drawn from seeds.

use neurula::{Activation, Noise, Perturbation, layers::Block, ndarray::Array3, prelude::*};
use neurula_systems::BlueprintInternals;

use crate::support::*;

const STEPS: usize = 6;
/// Each network takes the software GPU seconds to compile, so it gets only the first few.
const SEEDS: [u64; 2] = [60, 4];

struct Dice(Noise, u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.1 += 1;
        self.0.bits(self.1) as usize % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn flip(&mut self) -> bool {
        self.pick(&[false, true])
    }

    fn width(&mut self) -> usize {
        self.pick(&[3, 7, 16, 17, 33])
    }

    fn attention(&mut self) -> Attention {
        let (keys, group, size) = (self.pick(&[1, 2]), self.pick(&[1, 3]), self.pick(&[2, 6, 18]));
        let attention = Attention::new(keys * group).key_heads(keys).head_size(size).bias(self.flip());
        let attention = if self.flip() { attention.rope(Rope::new(50.0)) } else { attention };
        if self.flip() { attention.window(1 + self.below(5)) } else { attention }
    }

    /// A layer that is as wide as its input.
    fn mixer(&mut self, depth: usize) -> Block {
        match self.below(if depth < 2 { 8 } else { 7 }) {
            0 => Mamba::new().state(self.pick(&[1, 5, 16])).convolution(1 + self.below(4)).into(),
            1 => Mamba2::new(2, self.width()).groups(self.pick(&[1, 2])).state(self.pick(&[1, 5])).into(),
            2 => self.attention().into(),
            3 => FeedForward::gated(self.width()).bias(self.flip()).into(),
            4 => Decoder::builder(self.attention(), Experts::new(3, 2, self.width())).into(),
            5 => RmsNorm::new().into(),
            6 => LayerNorm::new().into(),
            _ => Residual::new().layer(self.mixer(depth + 1)).layer(self.mixer(depth + 1)),
        }
    }

    fn layer(&mut self) -> Block {
        match self.below(7) {
            0 => Gru::new(self.width()).into(),
            1 => Lstm::new(self.width()).into(),
            2 | 3 => {
                Linear::new(self.width()).bias(self.flip()).activation(self.pick(Activation::ALL)).into()
            }
            _ => self.mixer(0),
        }
    }
}

fn network(seed: u64) -> (Blueprint, Dice) {
    let mut dice = Dice(Noise::new(seed), 0);
    let empty = Network::builder(dice.width()).seed(seed);
    let layers = (0..1 + dice.below(3)).fold(empty, |network, _| network.layer(dice.layer()));
    let network = layers.layer(Linear::new(dice.width())).build().unwrap();
    (network.convert(DType::WEIGHTS[seed as usize % DType::WEIGHTS.len()]).unwrap(), dice)
}

#[test]
fn random_networks_agree_across_backends_sources_dtypes_and_chunkings() {
    for (backend, seed) in
        backends().into_iter().zip(SEEDS).flat_map(|(on, count)| (0..count).map(move |seed| (on, seed)))
    {
        let ((blueprint, mut dice), mut simulation) = (network(seed), Simulation::new());
        let (width, perturbation) = (blueprint.input().width(), Perturbation::new(Noise::new(seed), 0.02));
        let config = ExecConfig::pinned(backend).tile_size(dice.below(4));
        let network = blueprint.clone().config(config).spawn_in(&mut simulation.world);
        let brains =
            [Brain::shared(network), Brain::from_template(network), Brain::perturbed(network, perturbation)];
        let agents = brains.map(|brain| simulation.agent(brain));
        let (input, mut histories) = (random(seed, STEPS * width), [const { Vec::new() }; 3]);
        let mut rest = &input[..];
        while !rest.is_empty() {
            let chunk = rest.split_off(..width * (1 + dice.below(rest.len() / width))).unwrap();
            simulation.feed(&agents, chunk, &mut histories);
        }
        let networks = [blueprint.clone(), blueprint.clone(), blueprint.perturbed(perturbation).unwrap()];
        for (source, (network, history)) in networks.iter().zip(&histories).enumerate() {
            assert_close(&network.reference(&input), history, (backend, seed, source));
        }
    }
}

#[test]
fn random_networks_survive_flattening_saving_and_loading() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..SEEDS[0] {
        let ((blueprint, mut dice), mut simulation) = (network(seed), Simulation::new());
        let network = blueprint.clone().spawn_in(&mut simulation.world);
        let [first, second] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
        let genome = dna::flatten(&mut simulation.world, first).unwrap();
        dna::restore(&mut simulation.world, second, &genome).unwrap();

        let path = folder.path().join(dice.pick(&["a.safetensors", "a.gguf"]));
        neurula::save(&Blueprint::of(&mut simulation.world, second).unwrap(), &path).unwrap();
        let (mut loaded, width) = (Model::load(path).unwrap(), blueprint.input().width());
        assert_eq!(loaded.blueprint().genome(), genome, "seed {seed}");
        let input = Array3::from_shape_vec((1, STEPS, width), random(seed, STEPS * width)).unwrap();
        let mut original = Model::new(blueprint.with_genome(&genome).unwrap());
        assert_eq!(
            loaded.forward(input.view()).unwrap(),
            original.forward(input.view()).unwrap(),
            "seed {seed}"
        );
    }
}
