//! A run's checkpoints.

use std::fs;

use neurula::{
    Result, Tensor,
    dna::{Comparison, Event},
};

use crate::{command_line::run, support::*};

#[test]
fn a_series_finds_where_layers_froze_or_jumped_and_the_first_nan() -> Result<()> {
    let (folder, steps) = (tempfile::tempdir()?, [0u16, 100, 200, 300, 900, 1000, 1100, 1200]);
    for step in steps {
        let drift = |step: u16| 1.0 + f32::from(step) / 1e4;
        let layers = [
            ("steady", [drift(step), if step >= 1100 { f32::NAN } else { 0.0 }]),
            ("</script>", [drift(step.min(300)), 0.0]),
            ("jumpy", [drift(step) + if step >= 1000 { 0.5 } else { 0.0 }, 0.0]),
        ];
        let tensors =
            layers.map(|(name, values)| (format!("{name}.weight"), Tensor::new(&[2], &values).unwrap()));
        neurula::save_tensors(
            &tensors,
            folder.path().join(format!("loss{}-step={step}.safetensors", 9 - step % 7)),
        )?;
    }
    fs::write(folder.path().join("last.pt"), "")?;
    let series = Comparison::new().series(&[&folder])?;
    assert_eq!(series.steps, steps.map(u64::from));
    let steady = series.layers.iter().find(|own| own.layer == "steady").unwrap();
    assert!(
        (steady.from_first[4].unwrap() - 0.09).abs() < 1e-6
            && (steady.from_previous[4].unwrap() - 0.06 / 1.03).abs() < 1e-6
    );
    assert_eq!(series.events[0], Event::NonFinite { step: 1100, tensors: vec!["steady.weight".into()] });
    assert!(matches!(&series.events[1], Event::Jump { step: 1000, layer, .. } if layer == "jumpy"));
    assert_eq!(series.events[2..], [Event::Frozen { step: 300, layer: "</script>".into(), until: 1200 }]);

    let outcome = run(&folder, "diff . --html series.html");
    assert_eq!(outcome.status, 1);
    assert_mentions(
        outcome.stdout,
        &["8 checkpoints, from step 0 to 1200", "███····", "jumpy jumps at step 1000"],
    );
    assert_mentions(outcome.stderr, &["last.pt", "left out"]);
    assert_eq!(fs::read_to_string(folder.path().join("series.html"))?.matches("</script>").count(), 1);
    run(&folder, "diff . --html last.pt --tolerance 1").assert_fails(&["--tolerance", "a series"]);
    run(&folder, "diff last.pt").assert_fails(&["another model"]);
    Ok(())
}

#[test]
fn steps_come_from_the_one_number_that_differs_or_from_the_files() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let series = |names: [&str; 2], source: &str| {
        let paths = names.map(|name| folder.path().join(name));
        paths.iter().for_each(|path| _ = fs::copy(fixture(source), path).unwrap());
        Comparison::new().series(&paths)
    };
    assert_eq!(series(["v2_10.pt", "v2_9.pt"], "policies/unzipped.pt")?.steps, [9, 10]);
    assert_eq!(series(["1M-0.31.pt", "500k-0.9.pt"], "policies/unzipped.pt")?.steps, [500_000, 1_000_000]);
    assert_mentions(
        series(["1-2.pt", "2-1.pt"], "policies/unzipped.pt").unwrap_err(),
        &["put `step` before"],
    );
    assert_mentions(series(["a.pt", "b.pt"], "policies/training.pt").unwrap_err(), &["both of step 70000"]);
    Ok(())
}

#[test]
fn a_nan_is_found_in_a_tensor_that_came_later() -> Result<()> {
    let (folder, tensor) =
        (tempfile::tempdir()?, |name: &str, value| (name.to_owned(), Tensor::new(&[1], &[value]).unwrap()));
    neurula::save_tensors(&[tensor("old", 1.0)], folder.path().join("1.safetensors"))?;
    neurula::save_tensors(
        &[tensor("old", 2.0), tensor("new", f32::NAN)],
        folder.path().join("2.safetensors"),
    )?;
    let tensors = vec!["new".to_owned()];
    let expected =
        [Event::NonFinite { step: 2, tensors: tensors.clone() }, Event::Unmatched { step: 2, tensors }];
    assert_eq!(Comparison::new().series(&[&folder])?.events, expected);
    Ok(())
}
