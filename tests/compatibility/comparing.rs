//! What did an edit touch, and what did quantising cost?

use neurula::{
    Checkpoint, Conversion, Result,
    dna::{Comparison, Finding, Page},
    layers::Registry,
    ndarray::Array3,
    prelude::*,
};

#[test]
fn a_diff_explains_an_edit_and_a_conversion() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [plain, packed, page] = ["a.safetensors", "b.gguf", "diff.html"].map(|name| folder.path().join(name));
    let network = Network::builder(32)
        .layer(Linear::new(64).activation(Relu).named("stem"))
        .layer(Linear::new(4).named("head"))
        .build()?;
    neurula::save(&network, &plain)?;
    let saved = Checkpoint::open(&plain)?;
    assert!(dna::diff(&network, &saved).is_identical());

    let mut genome = network.genome();
    genome.tensor_mut("head.weight").into_iter().flatten().for_each(|value| *value *= 3.0);
    let report = Comparison::new().except("*.bias").pictures(true).run(&saved, &genome)?;
    assert_eq!(report.total.changed, 4 * 64);
    assert!(report.findings.iter().any(|finding| {
        matches!(finding, Finding::Rescaled { tensor, factor, .. } if tensor == "head.weight" && (factor - 3.0).abs() < 1e-6)
    }));
    Page::new(&report, "before", "after").save(&page)?;
    assert!(std::fs::read_to_string(page)?.contains("head.weight"));

    Conversion::default().dtype(DType::Q8_0).write(&saved, &packed)?;
    let quantised = Checkpoint::open(&packed)?;
    let report = dna::diff(&saved, &quantised);
    assert!(report.is_matched() && matches!(report.findings[0], Finding::Rounded { .. }));
    assert!(report.total.relative_l2.is_some_and(|error| error > 0.0 && error < 0.01));

    let (quantised, input) = (quantised.blueprint(&Registry::default())?, Array3::from_elem((1, 3, 32), 0.5));
    let behaviour = dna::behaviour(&network, &quantised, input.view(), &Hardware::default())?;
    assert!(behaviour.outputs.cosine > 0.999);
    assert_eq!(Model::new(quantised).forward(input.view())?.dim(), (1, 3, 4));
    Ok(())
}
