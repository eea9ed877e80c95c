//! Damaged files, the same ones on every run. `.ci/fuzz` searches further.

use std::panic::catch_unwind;

use neurula::Noise;
use serde_json::{Value, json};

use crate::readers::{READERS, Reader};

const EXTREMES: [u64; 7] = [0, 1, 3, 1 << 27, 1 << 32, 1 << 63, u64::MAX];

/// Whether it was refused.
fn is_refused(reader: &Reader, bytes: &[u8], what: impl std::fmt::Debug) -> bool {
    catch_unwind(|| (reader.read)(bytes).is_err())
        .unwrap_or_else(|_| panic!("{} panicked on {what:?}", reader.name))
}

#[test]
fn no_reader_panics_on_an_extreme_number_or_a_flipped_bit() {
    for reader in READERS {
        let (samples, mut refused) = ((reader.samples)(), 0);
        samples.iter().for_each(|sample| (reader.read)(sample).expect(reader.name));
        for seed in 0..400 {
            let draw = |index, below: usize| Noise::new(seed).bits(index) as usize % below;
            let mut bytes = samples[draw(0, samples.len())].clone();
            let at = draw(1, bytes.len() - 8);
            match EXTREMES.get(draw(2, 2 * EXTREMES.len())) {
                Some(extreme) => bytes[at..at + 8].copy_from_slice(&extreme.to_le_bytes()),
                None => bytes[at] ^= 1 << draw(3, 8),
            }
            refused += usize::from(is_refused(reader, &bytes, seed));
        }
        assert!(refused > 40, "{} refused only {refused}", reader.name);
    }
}

#[test]
fn a_file_of_another_program_that_is_cut_anywhere_is_refused() {
    for reader in READERS.iter().filter(|reader| ["torch", "numpy", "onnx"].contains(&reader.name)) {
        // The metadata at the end of an exported graph is optional.
        for sample in (reader.samples)().into_iter().take(3) {
            for length in (0..sample.len()).step_by(13) {
                assert!(is_refused(reader, &sample[..length], length), "{} took {length} bytes", reader.name);
            }
        }
    }
}

/// The JSON pointer of each number and each `null` in `value`.
fn settings(value: &Value, path: String) -> Vec<String> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(key, value)| settings(value, format!("{path}/{key}"))).collect()
        }
        Value::Array(list) => {
            (0..).zip(list).flat_map(|(at, value)| settings(value, format!("{path}/{at}"))).collect()
        }
        Value::Number(_) | Value::Null => vec![path],
        _ => Vec::new(),
    }
}

#[test]
fn no_extreme_setting_of_a_model_panics() {
    let reader = READERS.iter().find(|reader| reader.name == "metadata").unwrap();
    let extremes = Vec::from_iter(EXTREMES.map(Value::from).into_iter().chain([json!(-1), json!(1e300)]));
    for sample in (reader.samples)() {
        let (sound, mut refused): (Value, _) = (serde_json::from_slice(&sample[1..]).unwrap(), 0);
        for path in settings(&sound, String::new()) {
            for extreme in &extremes {
                let mut damaged = sound.clone();
                *damaged.pointer_mut(&path).unwrap() = extreme.clone();
                let bytes = [&sample[..1], damaged.to_string().as_bytes()].concat();
                refused += usize::from(is_refused(reader, &bytes, (sample[0], &path, extreme)));
            }
        }
        assert!(refused > 20, "sample {} was refused only {refused} times", sample[0]);
    }
}
