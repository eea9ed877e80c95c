//! Findings that are planted in a model, and how names are lined up.

use neurula::{
    Checkpoint, Conversion, Noise, Tensor,
    dna::{Comparison, Finding, Parameters, Report},
    layers::Registry,
    ndarray::{Array2, Array3},
    prelude::*,
};
use neurula_systems::BlueprintInternals;

use crate::support::*;

pub const QUERY: &str = "model.layers.1.q_proj.weight";
const TABLE: &str = "model.embed.weight";

#[derive(Clone)]
pub struct Tensors(pub Vec<(String, Tensor)>);

impl Parameters for Tensors {
    fn tensors(&self) -> Vec<(String, Tensor)> {
        self.0.clone()
    }
}

fn normal(seed: u64, [rows, columns]: [usize; 2]) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        Noise::new(seed).normal((row * columns + column) as u64)
    })
}

fn tensor(values: &Array2<f32>) -> Tensor {
    Tensor::new(values.shape(), values.as_slice().unwrap()).unwrap()
}

impl Tensors {
    /// A table, and four layers of a matrix and a norm.
    pub fn model() -> Self {
        static MODEL: std::sync::LazyLock<Tensors> = std::sync::LazyLock::new(Tensors::drawn);
        MODEL.clone()
    }

    fn drawn() -> Self {
        let layer = |index: u64| {
            let name = |part| format!("model.layers.{index}.{part}.weight");
            [
                (name("q_proj"), tensor(&normal(index, [160, 256]))),
                (name("norm"), Tensor::new(&[256], &random(index, 256)).unwrap()),
            ]
        };
        Self(
            [(TABLE.to_owned(), tensor(&normal(9, [50, 256])))]
                .into_iter()
                .chain((0..4).flat_map(layer))
                .collect(),
        )
    }

    fn tensor(&mut self, name: &str) -> &mut Tensor {
        &mut self.0.iter_mut().find(|entry| entry.0 == name).unwrap().1
    }

    pub fn edited(mut self, name: &str, edit: impl FnOnce(&mut [f32])) -> Self {
        self.tensor(name).edit(edit).unwrap();
        self
    }

    /// Adds `change` to the query's weight, whose mean square is 1, scaled to a relative L2 of `size`.
    fn plus(self, change: &Array2<f32>, size: f32) -> Self {
        let factor = size / change.pow2().mean().unwrap().sqrt();
        self.edited(QUERY, |values| {
            values.iter_mut().zip(change).for_each(|(value, change)| *value += factor * change)
        })
    }

    fn stored(self, dtype: DType) -> Self {
        Self(self.0.into_iter().map(|(name, tensor)| (name, tensor.to_dtype(dtype).unwrap())).collect())
    }

    pub fn renamed(self, rename: impl Fn(&str) -> Vec<String>) -> Self {
        let copies = |(name, tensor): (String, Tensor)| {
            rename(&name).into_iter().map(move |name| (name, tensor.clone()))
        };
        Self(self.0.into_iter().flat_map(copies).collect())
    }

    /// With the layers at `origins`, in that order.
    fn restacked(self, origins: &[usize]) -> Self {
        self.renamed(|name| {
            let places =
                origins.iter().enumerate().filter(|(_, origin)| name.contains(&format!(".{origin}.")));
            let moved =
                places.map(|(place, origin)| name.replace(&format!(".{origin}."), &format!(".{place}.")));
            moved.chain((name == TABLE).then(|| name.to_owned())).collect()
        })
    }
}

/// The findings as sentences, without that of frozen tensors.
fn explanations(report: &Report) -> Vec<String> {
    report
        .findings
        .iter()
        .filter(|finding| !matches!(finding, Finding::Frozen { .. }))
        .map(ToString::to_string)
        .collect()
}

#[test]
fn an_unchanged_copy_has_no_findings() {
    let model =
        Tensors::model().edited(TABLE, |values| values[3] = f32::NEG_INFINITY).restacked(&[0, 1, 1, 2]);
    let report = dna::diff(&model, &model.clone());
    assert_eq!(
        (report.to_string().as_str(), report.findings),
        ("Identical: 9 tensors, with NaN or Inf.", vec![])
    );
}

#[test]
fn frozen_tensors_are_named_and_a_full_fine_tune_has_no_other_finding() {
    let (base, tuned) = (Tensors::model(), Tensors::model().plus(&normal(20, [160, 256]), 0.05));
    let report = dna::diff(&base, &tuned);
    let [Finding::Frozen { tensors, .. }] = &report.findings[..] else { panic!("{:?}", report.findings) };
    assert!(tensors.len() == 8 && !tensors.iter().any(|name| name == QUERY));
}

#[test]
fn a_rescaling_is_found_through_rounding_but_not_through_noise() {
    for (dtype, factor) in [(DType::F32, 1.001), (DType::F32, -3.0), (DType::BF16, 1.05), (DType::F16, 0.0)] {
        let base = Tensors::model().stored(dtype);
        let scaled =
            base.clone().edited(QUERY, |values| values.iter_mut().for_each(|value| *value *= factor));
        let found = dna::diff(&base, &scaled).findings.remove(0);
        assert!(
            matches!(&found, Finding::Rescaled { tensor, factor: ours, .. } if tensor == QUERY && (ours - f64::from(factor)).abs() < 1e-4),
            "{found}"
        );
        assert_eq!(explanations(&dna::diff(&base, &scaled.plus(&normal(20, [160, 256]), 0.02))), [""; 0]);
    }
}

#[test]
fn nan_and_infinity_are_counted_for_each_side_and_pass_no_tolerance() {
    let base = Tensors::model().edited(QUERY, |values| values[7] = f32::NAN);
    let report =
        dna::diff(&base, &base.clone().edited(QUERY, |values| values[9000..9002].fill(f32::INFINITY)));
    assert_eq!(explanations(&report), [format!("{QUERY} has NaN or Inf: 1 in a, 3 in b")]);
    assert!(
        !report.is_within(1e9)
            && dna::diff(&base, &base.clone().edited(TABLE, |values| values[0] += 0.1)).is_within(0.01)
    );
}

#[test]
fn the_common_rows_of_a_grown_embedding_are_compared() {
    let (base, mut grown) = (Tensors::model(), Tensors::model());
    *grown.tensor(TABLE) = tensor(&normal(9, [53, 256]));
    let report = dna::diff(&base, &grown);
    assert_eq!(
        explanations(&report),
        [format!("{TABLE} grew from 50 to 53 rows; the common ones are unchanged")]
    );
    assert_eq!(report.shape_mismatch, [TABLE]);
    let broken = grown.clone().edited(TABLE, |values| values[52 * 256] = f32::NAN);
    assert_eq!(
        explanations(&dna::diff(&base, &broken))[0],
        format!("{TABLE} has NaN or Inf: 0 in a, 1 in b")
    );

    let edited = grown.edited(TABLE, |values| values[49 * 256..].iter_mut().for_each(|value| *value += 2.0));
    let Finding::Resized { rows, distance, .. } = dna::diff(&edited, &base).findings[0] else { panic!() };
    assert!(
        rows == [53, 50]
            && (distance.parameters, distance.changed) == (50 * 256, 256)
            && (distance.max_abs - 2.0).abs() < 1e-6
    );
}

#[test]
fn layers_are_followed_through_pruning_and_stacking() {
    let moves = |other: Tensors| {
        let findings = dna::diff(&Tensors::model(), &other).findings.into_iter();
        Vec::from_iter(
            findings
                .filter(|finding| matches!(finding, Finding::Moved { .. }))
                .map(|finding| finding.to_string().replace("model.layers.", "")),
        )
    };
    assert_eq!(
        moves(Tensors::model().restacked(&[0, 2, 3])),
        ["2 moved to 1, unchanged", "3 moved to 2, unchanged"]
    );
    let stacked = Tensors::model().plus(&normal(20, [160, 256]), 0.2).restacked(&[0, 1, 2, 3, 1]);
    assert_eq!(moves(stacked), ["1 moved to 4, at a relative L2 of 0.2"]);
    assert_eq!(moves(Tensors::model().plus(&normal(20, [160, 256]), 3.0)), [""; 0]);
}

#[test]
fn a_change_of_low_rank_is_found_with_its_rank_after_rounding() {
    for (rank, size, dtype) in [
        (8, 0.01, DType::BF16),
        (1, 0.01, DType::BF16),
        (32, 0.05, DType::BF16),
        (64, 1e-2, DType::F32),
        (8, 1e-4, DType::F32),
        (3, 0.3, DType::F32),
    ] {
        let base = Tensors::model().stored(dtype);
        let merged = base.clone().plus(&normal(20, [160, rank]).dot(&normal(21, [rank, 256])), size);
        let found = dna::diff(&base, &merged).findings.remove(0);
        assert!(
            matches!(&found, Finding::LowRank { tensor, rank: ours, .. } if tensor == QUERY && *ours == rank),
            "{rank}: {found}"
        );
    }
}

#[test]
fn a_change_of_low_rank_is_found_in_the_outer_parts_of_a_fused_matrix() {
    let (base, mut change) = (normal(1, [96, 1152]), normal(20, [96, 4]).dot(&normal(21, [4, 1152])) * 0.01);
    change.slice_mut(neurula::ndarray::s![.., 384..768]).fill(0.0);
    let [a, b] =
        [tensor(&base), tensor(&(base + change))].map(|tensor| Tensors(vec![("qkv".into(), tensor)]));
    assert!(matches!(dna::diff(&a, &b).findings[..], [Finding::LowRank { rank: 4, .. }]));
}

#[test]
fn a_spectrum_that_only_decays_and_a_few_changed_rows_are_not_low_rank() {
    // 99% of the energy is in 11 directions, and none is 3 times the next.
    let fading = normal(20, [160, 160])
        * Array2::from_shape_fn((1, 160), |(_, direction)| 0.8f32.powi(direction as i32));
    let tuned = Tensors::model().plus(&fading.dot(&normal(21, [160, 256])), 0.05);
    let patched = Tensors::model().edited(QUERY, |values| values[..512].fill(0.0));
    for other in [tuned, patched] {
        assert_eq!(explanations(&dna::diff(&Tensors::model(), &other)), [""; 0]);
    }
}

#[test]
fn a_quantised_copy_is_told_from_a_quantised_fine_tune() {
    for dtype in [DType::BF16, DType::Q8_0, DType::Q4_0, DType::Q4_K] {
        let report = dna::diff(&Tensors::model(), &Tensors::model().stored(dtype));
        assert!(
            report.is_rounding()
                && matches!(&report.findings[..], [Finding::Rounded { tensors, .. }] if tensors.len() == 9),
            "{dtype}"
        );
        assert!(
            !dna::diff(
                &Tensors::model(),
                &Tensors::model().plus(&normal(20, [160, 256]), 0.09).stored(dtype)
            )
            .is_rounding(),
            "{dtype}"
        );
    }
}

#[test]
fn a_small_edit_does_not_pass_for_rounding() {
    let nudged = |amount: f32| Tensors::model().edited(QUERY, |values| values[1000] += amount);
    for (edited, dtype) in [
        (Tensors::model().plus(&normal(20, [160, 256]), 0.002), DType::BF16),
        (nudged(0.05), DType::BF16),
        (nudged(0.2), DType::Q8_0),
        (nudged(3.0), DType::Q4_K),
    ] {
        assert!(!dna::diff(&Tensors::model(), &edited.stored(dtype)).is_rounding(), "{dtype}");
    }
}

#[test]
fn the_arithmetic_of_a_converter_is_rounding() {
    for family in ["gemma2", "gemma3_text", "mamba", "mamba2"] {
        let (folder, source) =
            (tempfile::tempdir().unwrap(), Checkpoint::open(fixture(&format!("models/{family}"))).unwrap());
        let widened = source.tensors().into_iter().map(|(name, tensor)| {
            let values = Vec::from_iter(tensor.to_vec().into_iter().map(|value| value * 1.001));
            (name, Tensor::new(tensor.shape(), &values).unwrap())
        });
        neurula::save_tensors(&Vec::from_iter(widened), folder.path().join("model.safetensors")).unwrap();
        std::fs::copy(fixture(&format!("models/{family}/config.json")), folder.path().join("config.json"))
            .unwrap();
        let (source, path) = (Checkpoint::open(&folder).unwrap(), folder.path().join("a.gguf"));
        Conversion::default().write(&source, &path).unwrap();
        let report = dna::diff(&source, &Checkpoint::open(path).unwrap());
        assert!(matches!(report.findings[..], [Finding::Rounded { .. }]), "{family}: {:?}", report.findings);
    }
}

#[test]
fn a_folder_whose_names_have_a_wrapper_runs_as_the_plain_one() {
    let (folder, source) = (tempfile::tempdir().unwrap(), Checkpoint::open(fixture("models/llama")).unwrap());
    let wrapped = Tensors(source.tensors()).renamed(|name| vec![format!("module._orig_mod.{name}")]);
    neurula::save_tensors(&wrapped.0, folder.path().join("model.safetensors")).unwrap();
    std::fs::copy(fixture("models/llama/config.json"), folder.path().join("config.json")).unwrap();
    let [a, b] = [source, Checkpoint::open(&folder).unwrap()]
        .map(|model| model.blueprint(&Registry::default()).unwrap());
    let ids = neurula::ndarray::array![[1u32, 5, 2]];
    assert_eq!(dna::behaviour(&a, &b, ids.view(), &Hardware::default()).unwrap().outputs.changed, 0);
}

#[test]
fn a_uniform_prefix_is_taken_off_and_reported() {
    let wrapped = |prefix: &str| Tensors::model().renamed(|name| vec![format!("{prefix}{name}")]);
    for prefixes in [["", "module."], ["_orig_mod.module.", ""], ["module.", "_orig_mod."], ["", ""]] {
        let report = dna::diff(&wrapped(prefixes[0]), &wrapped(prefixes[1]));
        assert!(
            report.is_identical() && report.prefixes == prefixes && report.tensors[0].name == TABLE,
            "{prefixes:?}"
        );
    }
    assert_eq!(dna::diff(&wrapped("module."), &wrapped("module.")).prefixes, ["", ""]);
    assert!(dna::diff(&wrapped("0."), &wrapped("1.")).tensors.is_empty());
}

#[test]
fn figures_roll_up_by_layer_and_kind_and_patterns_choose_the_tensors() {
    let plain = |values: [f32; 4]| {
        let names = ["h.0.w", "h.0.experts.7.b", "h.10.w", "head.w"];
        Tensors(
            names
                .iter()
                .zip(values)
                .map(|(name, value)| (name.to_string(), Tensor::new(&[1], &[value]).unwrap()))
                .collect(),
        )
    };
    let (a, b) = (plain([3.0, 4.0, 4.0, 1.0]), plain([4.0, 4.0, 4.0, 3.0]));
    let report = dna::diff(&a, &b);
    let sizes = |groups: &[dna::Group]| {
        Vec::from_iter(groups.iter().map(|group| format!("{} {}", group.name, group.distance.size())))
    };
    assert_eq!(sizes(&report.layers), ["h.0 0.2", "h.10 0", "head 2"]);
    assert_eq!(sizes(&report.kinds), ["w 0.2", "experts.#.b 0", "head.w 2"]);

    let chosen = Comparison::new().only("h.*.w").only("head").except("10").run(&a, &b).unwrap();
    assert_eq!(Vec::from_iter(chosen.tensors.iter().map(|tensor| &tensor.name)), ["h.0.w", "head.w"]);
    assert_mentions(Comparison::new().only("tail").run(&a, &b).unwrap_err(), &["`tail`"]);
    assert_mentions(Comparison::new().except("h").run(&a, &b).unwrap_err(), &["no tensor"]);
}

#[test]
fn large_integers_and_tiny_floats_are_compared_exactly() {
    let diff = |dtype: DType, values: [[u8; 8]; 2]| {
        let [a, b] = values.map(|bytes| {
            Tensors(vec![("step".into(), Tensor::from_bytes(&[], dtype, bytes.into()).unwrap())])
        });
        dna::diff(&a, &b)
    };
    for dtype in [DType::I64, DType::U64] {
        let total = diff(dtype, [1u64 << 63, (1 << 63) + 1].map(u64::to_le_bytes)).total;
        assert_eq!((total.changed, total.max_abs), (1, 1.0));
    }
    for values in [[1e-172, 2e-172], [1e198, 2e198]] {
        assert!(!diff(DType::F64, values.map(f64::to_le_bytes)).is_within(0.5));
    }
}

#[test]
fn a_picture_shows_how_much_changed_and_where() {
    let edited = Tensors::model().stored(DType::BF16).edited(QUERY, |values| values.fill(0.0));
    let other = edited.clone().edited(QUERY, |values| {
        (values[0], values[159 * 256 + 8], values[159 * 256 + 255]) = (f32::NAN, -2.0, 1.0);
    });
    let report = Comparison::new().pictures(true).run(&edited, &other).unwrap();
    let [picture] = &Vec::from_iter(report.tensors.iter().filter_map(|tensor| tensor.picture.as_ref()))[..]
    else {
        panic!()
    };
    assert_eq!(
        (picture.reach, picture.histogram[0], picture.histogram[30], picture.histogram.iter().sum::<usize>()),
        (2.0, 1, 1, 2)
    );
    // A cell is 5 by 8.
    assert_eq!(
        [picture.map[[31, 1]], picture.map[[31, 31]]],
        [(4.0f32 / 40.0).sqrt(), (1.0f32 / 40.0).sqrt()]
    );
    assert!(picture.map[[0, 0]].is_nan() && picture.map.iter().filter(|&&cell| cell != 0.0).count() == 3);
}

#[test]
fn any_form_of_a_model_lines_up_with_any_other() {
    let (folder, source) = (tempfile::tempdir().unwrap(), Checkpoint::open(fixture("models/llama")).unwrap());
    Conversion::default().write(&source, folder.path().join("a.gguf")).unwrap();
    let (gguf, mut simulation) = (Checkpoint::open(folder.path().join("a.gguf")).unwrap(), Simulation::new());
    let network = gguf.blueprint(&Registry::default()).unwrap();
    let entity = network.clone().spawn_in(&mut simulation.world);
    let agent = simulation.world.spawn(Brain::from_genome(entity, network.genome())).id();
    let live = [entity, agent].map(|entity| Blueprint::of(&mut simulation.world, entity).unwrap());

    // Some folders also store the tied head, and old buffers.
    let mut tensors = source.tensors();
    let table = source.tensor("model.embed_tokens.weight").unwrap();
    tensors.extend(
        ["lm_head.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"]
            .map(|name| (name.to_owned(), table.clone())),
    );
    neurula::save_tensors(&tensors, folder.path().join("model.safetensors")).unwrap();
    std::fs::copy(fixture("models/llama/config.json"), folder.path().join("config.json")).unwrap();
    let roomy = Checkpoint::open(&folder).unwrap();

    let forms: [&dyn Parameters; 6] = [&source, &gguf, &live[0], &live[1], &Model::new(network), &roomy];
    assert!(forms.iter().all(|a| forms.iter().all(|b| dna::diff(*a, *b).is_identical())));
    assert_eq!(dna::diff(&gguf, &roomy).ignored.len(), 2);
}

#[test]
fn activations_part_at_the_layer_that_changed_and_the_divergence_is_that_of_the_logits() {
    let (ids, hardware) =
        (Array2::from_shape_fn((2, 7), |(row, step)| (3 * step + row) as u32 % 19), Hardware::default());
    let a = Checkpoint::open(fixture("models/llama")).unwrap().blueprint(&Registry::default()).unwrap();
    let mut genome = a.genome();
    genome
        .tensor_mut("model.layers.1.mlp.down_proj.weight")
        .unwrap()
        .iter_mut()
        .for_each(|weight| *weight *= -2.0);
    let b = a.clone().with_genome(&genome).unwrap();

    let [p, q] = [&a, &b].map(|network| {
        Vec::from_iter(
            ids.rows().into_iter().flat_map(|row| network.reference(&row.mapv(|id| id as f32).to_vec())),
        )
    });
    let chances = |logits: &[f64]| {
        Vec::from_iter(
            logits.iter().map(|own| 1.0 / logits.iter().map(|other| (other - own).exp()).sum::<f64>()),
        )
    };
    let kl = |(p, q)| chances(p).into_iter().zip(chances(q)).map(|(p, q)| p * (p / q).ln()).sum::<f64>();
    let each = Vec::from_iter(p.chunks(19).zip(q.chunks(19)).map(kl));
    let share = |(p, q): (&[f64], &[f64])| {
        p.iter().zip(q).map(|(p, q)| (p - q).powi(2)).sum::<f64>() / p.iter().map(|p| p * p).sum::<f64>()
    };
    let apart = (p.chunks(19).zip(q.chunks(19)).map(share).sum::<f64>() / 14.0).sqrt();
    for backend in backends() {
        let [a, b] = [&a, &b].map(|network| network.clone().config(ExecConfig::pinned(backend)));
        let behaviour = dna::behaviour(&a, &b, ids.view(), &hardware).unwrap();
        let parted =
            behaviour.layers.iter().filter(|layer| layer.distance.changed > 0).map(|layer| &layer.name);
        assert_eq!(
            (behaviour.layers.len(), Vec::from_iter(parted)),
            (5, Vec::from_iter(&["model.layers.1", "model.norm", "lm_head"].map(String::from)))
        );
        let divergence = behaviour.divergence.unwrap();
        let expected = [each.iter().sum::<f64>() / 14.0, each.iter().copied().fold(0.0, f64::max), apart];
        assert_close(
            &expected,
            &[divergence.mean_kl, divergence.max_kl, behaviour.outputs.size()].map(|figure| figure as f32),
            backend,
        );
    }
    assert_eq!(dna::behaviour(&a, &a, ids.view(), &hardware).unwrap().divergence.unwrap().agreement, 1.0);
    let other = stateful().build().unwrap();
    assert_mentions(
        dna::behaviour(&other, &a, Array3::zeros((1, 1, 6)).view(), &hardware).unwrap_err(),
        &["6 features", "token ids"],
    );
}
