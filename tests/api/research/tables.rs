//! Datasets from CSV files, as spreadsheets save them.

use std::fs;

use neurula::{
    DType, Model, Result, Tensor,
    evolution::{CsvOptions, Dataset, DecimalMark, Task},
};

use super::rows;
use crate::{command_line::run, support::*};

const CLEAN: &str = "size,mass,kind\n1.5,1200,oak\n2.25,-3,elm\n0.5,40,oak\n4,5000.5,elm\n1,1,oak\n2,2,elm\n";

fn open(bytes: impl AsRef<[u8]>, options: &CsvOptions) -> Result<Dataset> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    Dataset::from_csv(&file, options)
}

/// A dataset's name has a checksum of all its numbers.
#[test]
fn every_way_of_saving_a_table_gives_the_same_samples() -> Result<()> {
    let input = Tensor::new(&[6, 2], &[1.5, 1200.0, 2.25, -3.0, 0.5, 40.0, 4.0, 5000.5, 1.0, 1.0, 2.0, 2.0])?;
    let classes = Tensor::from_bytes(&[6], DType::I32, bytemuck::cast_slice(&[1, 0, 1, 0, 1, 0]).to_vec())?;
    let (expected, german) =
        (Dataset::new(&input, &classes, 0.2)?.name(), CLEAN.replace(',', ";").replace('.', ","));
    let indexed = String::from_iter(
        CLEAN
            .lines()
            .zip(0..)
            .map(|(row, at)| if at == 0 { format!(",{row}\n") } else { format!("{at},{row}\n") }),
    );
    for text in [
        CLEAN.into(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', ",,\r"),
        CLEAN.replace(',', " , ").replace("kind", "Kind"),
        CLEAN.replace("1200", "\"1,200\"").replace("oak", "\"oak\""),
        format!("\u{feff}Trees, by kind and size\n\n{}", CLEAN.replace("elm\n", "elm\n,,\n\n")),
        format!("sep=;\nkind;;\n{german}"),
        german.replace("1200", "1.200").replace("5000", "5\u{a0}000"),
        indexed,
        CLEAN.replace('\n', ",checked\n"),
    ] {
        assert_eq!(open(&text, &CsvOptions::new("kind"))?.name(), expected, "{text}");
    }
    let utf16 = Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(open(utf16, &CsvOptions::new("kind"))?.name(), expected);
    Ok(())
}

#[test]
fn what_is_missing_or_ambiguous_is_refused_with_its_line_and_column() {
    for (old, new, words) in [
        ("2.25,-3", "2.25,", &["line 3, column 2 (`mass`)", "missing"][..]),
        ("-3,elm", "-3", &["line 3, column 3", "missing"]),
        ("0.5,40", "\r\n\n0.5,N/A", &["line 6, column 2", "`N/A` is not a number"]),
        ("0.5,40", "0,5,40", &["line 4, column 4", "needs quotes"]),
        ("0.5,40", "\"0,5\",40", &["line 4, column 1", "decimal mark"]),
        ("40", "1e39", &["line 4, column 2", "too large"]),
        ("40,oak", "40,Oak", &["line 4, column 3", "letter case"]),
        ("40,oak", "40,oak.", &["line 4, column 3", "stop at its end"]),
        ("40,oak", "40,ｏａｋ", &["line 4, column 3", "form of a letter"]),
        (",elm\n0.5,40,oak", ",ΦΩΣ\n0.5,40,φως．", &["line 4, column 3", "letter case"]),
        ("40,oak", "40,NA", &["line 4, column 3", "missing value"]),
        ("40,oak", "40,#DIV/0!", &["line 4, column 3", "missing value"]),
        ("-3,elm", "-3,\"elm", &["line 3, column 3", "not closed"]),
        (",elm\n0.5,40,oak", ",\"elm\n0.5,40,\"oak", &["line 3, column 3", "not closed"]),
        ("size,mass,kind", "Kind,measured in May\nsize,,kind", &["line 3, column 2", "no name"]),
        ("40,oak", "40,7", &["line 4, column 3", "number among words"]),
        ("elm", "oak", &["line 1, column 3", "same class"]),
        ("mass", "size", &["line 1, column 2", "same name"]),
        ("mass", "", &["line 2, column 2", "no name"]),
        ("kind", "sort", &["no column `kind`", "line 1 has `size`, `mass`, `sort`"]),
        (CLEAN, "size,kind\n", &["no rows"]),
        (CLEAN, "", &["empty"]),
    ] {
        assert_mentions(open(CLEAN.replace(old, new), &CsvOptions::new("kind")).unwrap_err(), words);
    }
    assert_eq!(
        open(CLEAN.replace("oak", ".").replace("elm", "。"), &CsvOptions::new("kind")).unwrap().outputs(),
        2
    );
    let accents = CLEAN.replacen("elm", "e\u{301}lm", 1).replace("elm", "\u{e9}lm");
    assert_eq!(open(accents, &CsvOptions::new("kind")).unwrap().outputs(), 2);
    let (text, mut options) = ("x;y\n1.250;1\n2.500;2\n3.750;10\n", CsvOptions::new("y"));
    assert_mentions(
        open(text, &options).unwrap_err(),
        &["line 2, column 1", "could be 1.25 or 1250", "`decimal`"],
    );
    options.decimal = Some(DecimalMark::Point);
    assert_mentions(open(text, &options).unwrap_err(), &["line 1, column 2", "classes or amounts"]);
    for (classes, outputs) in [(true, 3), (false, 1)] {
        options.classes = Some(classes);
        assert_eq!(open(text, &options).unwrap().outputs(), outputs);
    }
}

#[test]
fn a_champion_keeps_its_classes_and_predicts_them_as_text() {
    let (folder, names) = (tempfile::tempdir().unwrap(), ["=cmd()", "b;\"é\"", "</script>"]);
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let row = |(at, noise): (usize, f32)| {
        let numbers = format!("{};{noise}", (at % 3) as f32 + noise / 4.0).replace('.', ",");
        format!("tree {at};{numbers};\"{}\"\n", names[at % 3].replace('"', "\"\""))
    };
    write(
        "trees.csv",
        &format!("id;x;noise;kind\n{}", String::from_iter(random(1, 150).into_iter().enumerate().map(row))),
    );
    run(&folder, "evolve trees.csv").assert_fails(&["needs a `target`", "`id`, `x`, `noise`, `kind`"]);
    run(&folder, "evolve trees.csv --set task.target=kind").assert_fails(&["line 2, column 1", "`ignore`"]);
    let evolve = "evolve trees.csv --out run --set task={target='kind',ignore=['id']} --generations 60 --set strategy.population=16 --set strategy.learning_rate=0.1 --set budget.episodes=16";
    assert_mentions(run(&folder, evolve).success(), &["right class to 100.0%"]);
    assert_eq!(
        fs::read_to_string(folder.path().join("run/report.html")).unwrap().matches("</script>").count(),
        1
    );

    // The names outlast a conversion, and the columns are found in any order.
    run(&folder, "convert run half.gguf --dtype f16").success();
    write("new.csv", "noise,note,x\n0,@a,2\n\n0.1,-4,0\n0,c,1\n");
    for _ in 0..2 {
        run(&folder, "forward half.gguf --input new.csv --output out.csv").success();
    }
    let predictions = rows(folder.path().join("out.csv"));
    let column = |name: &str| Vec::from_iter(predictions.iter().map(|row| &*row[name]));
    assert_eq!(
        [column("note"), column("predicted_kind")],
        [["'@a", "-4", "c"], [names[2], "'=cmd()", names[1]]]
    );
    assert!(predictions[1]["probability_=cmd()"].parse::<f32>().unwrap() > 0.5);
    run(&folder, "forward run --input new.csv --output trees.csv").assert_fails(&["not an earlier table"]);
    write("own.csv", "id,predicted_kind,note\n");
    run(&folder, "forward run --input new.csv --output own.csv").assert_fails(&["not an earlier table"]);
    write("commas.csv", "x;noise;depth\n0;0,5;-2,5\n");
    run(&folder, "forward run --input commas.csv --output out.csv").success();
    assert_eq!(rows(folder.path().join("out.csv"))[0]["depth"], "-2.5");
    run(&folder, "forward run --input out.csv --output other.csv").assert_fails(&["needs a column `x`"]);

    write("test.csv", "kind,x,noise\n=cmd(),0,0\n=cmd(),2,0\n");
    assert_eq!(run(&folder, "evaluate run test.csv --json").json()["accuracy"], 0.5);
    write("turned.csv", &format!("noise,x,kind\n{}", "1,1,a\n2,2,b\n3,3,c\n".repeat(2)));
    write(
        "warm.toml",
        "task = { name = 'dataset', file = 'turned.csv', target = 'kind' }\nnetwork.model = 'run'",
    );
    run(&folder, "evolve warm.toml").assert_fails(&["that order"]);
    run(&folder, "evolve turned.csv --out graph --strategy neat --generations 1 --set task.target=kind --set task.held_out=0.5").success();
    run(&folder, "evaluate graph graph/resolved.toml").success();
    write("turned.csv", &format!("noise,x,kind\n{}", "1,1,a\n2,2,b\n3,3,c\n".repeat(3)));
    run(&folder, "evaluate graph graph/resolved.toml").assert_fails(&["may have been trained on"]);
    write("test.csv", "kind,x,noise\nfir,0,0\n");
    run(&folder, "evaluate run test.csv").assert_fails(&["line 2, column 1", "class `fir`"]);
}

#[test]
fn the_order_of_the_columns_changes_only_the_order_of_the_champions_inputs() {
    let (folder, numbers) = (tempfile::tempdir().unwrap(), random(2, 3 * 60));
    // Each feature has its own scale, so a champion that took one for another would be far off.
    let rows = Vec::from_iter(numbers.chunks(3).map(|row| [row[0], 50.0 + 10.0 * row[1], 0.01 * row[2]]));
    let orders = [[0, 1, 2], [1, 2, 0], [2, 1, 0]];
    for strategy in ["open-es", "neat"] {
        let results = orders.map(|order| {
            let name = format!("{strategy}-{}", order[0]);
            let line = |row: &[f32; 3]| {
                let [first, second, third] = order.map(|column| row[column]);
                format!("{first},{second},{third},{}\n", 0.5 + row[0] - 0.1 * row[1] + 300.0 * row[2])
            };
            let header = order.map(|column| ["a", "b", "c"][column]).join(",");
            let table = format!("{header},y\n{}", String::from_iter(rows.iter().map(line)));
            fs::write(folder.path().join(format!("{name}.csv")), table).unwrap();
            let evolve = format!("evolve {name}.csv --out {name} --strategy {strategy} --set task.target=y --set strategy.population=16 --set budget.episodes=8");
            run(&folder, &format!("{evolve} --generations 2")).success();
            run(&folder, &format!("{evolve} --generations 6 --resume")).success();
            let record = fs::read_to_string(folder.path().join(&name).join("run.json")).unwrap();
            let score = serde_json::from_str::<serde_json::Value>(&record).unwrap()["score"]["mean"].as_f64().unwrap();
            let again = run(&folder, &format!("evaluate {name} {name}/resolved.toml --json")).json()["mean"].as_f64().unwrap();
            assert!((again / score - 1.0).abs() < 1e-4, "{name}: {again} and {score}");
            let mut champion = Model::load(folder.path().join(&name).join("best.safetensors")).unwrap();
            let input = neurula::ndarray::Array3::from_shape_fn((8, 1, 3), |(row, _, column)| rows[row][order[column]]);
            (score, champion.forward(input.view()).unwrap())
        });
        for (score, outputs) in &results[1..] {
            assert_eq!(*score, results[0].0, "{strategy}");
            assert!(
                outputs.iter().zip(&results[0].1).all(|(own, first)| (own - first).abs() < 1e-4),
                "{strategy}"
            );
        }
    }
}

#[test]
fn a_regression_predicts_in_the_units_of_its_target() {
    let folder = tempfile::tempdir().unwrap();
    let table = String::from_iter(random(1, 100).iter().map(|x| format!("{x}\t{}\n", 500.5 + 100.0 * x)));
    fs::write(folder.path().join("line.tsv"), format!("x\ty\n{table}")).unwrap();
    let experiment = "task = { name = 'dataset', file = 'line.tsv', target = 'y' }\nnetwork.layers = [{ kind = 'linear' }]\nstrategy = { method = 'cma', population = 8 }\nbudget = { generations = 50, episodes = 8 }";
    fs::write(folder.path().join("line.toml"), experiment).unwrap();
    run(&folder, "evolve line.toml --out run").success();
    run(&folder, "evaluate run line.toml").success();
    run(&folder, "forward run --input line.tsv --output out.csv").success();
    for row in rows(folder.path().join("out.csv")) {
        assert!(
            (row["y"].parse::<f32>().unwrap() - row["predicted_y"].parse::<f32>().unwrap()).abs() < 0.5,
            "{row:?}"
        );
    }
}
