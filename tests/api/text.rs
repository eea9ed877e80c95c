//! The tokenizers of GGUF files, against the packages that trained them.

use std::fs;

use neurula::{
    Checkpoint, Conversion, Tensor,
    layers::PositionEmbedding,
    ndarray::Array2,
    prelude::*,
    text::{Sampling, Tokenizer},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{families::edited, support::*};

fn assert_samples(tokenizer: &Tokenizer, kind: &str) {
    let samples: Value = serde_json::from_slice(&fs::read(fixture("gguf/samples.json")).unwrap()).unwrap();
    for (text, ids) in samples["texts"].as_array().unwrap().iter().zip(samples[kind].as_array().unwrap()) {
        assert_eq!(&json!(tokenizer.encode(text.as_str().unwrap()).unwrap()), ids, "{text}");
    }
}

/// What `generate` streams and returns for a model that follows each of `ids` with the next.
fn recite(tokenizer: &Tokenizer, ids: &[u32]) -> (Vec<String>, Vec<u32>) {
    let mut table = Array2::zeros((340, 340));
    ids.windows(2).for_each(|pair| table[[pair[0] as usize, pair[1] as usize]] = 1.0);
    let mut layer = Embedding::new(340, 340);
    layer.weights_mut().insert("weight", Tensor::new(&[340, 340], table.as_slice().unwrap()).unwrap());
    let (mut model, mut pieces) =
        (Model::new(Network::token_builder().layer(layer).build().unwrap()), Vec::new());
    let generated = tokenizer.generate(&mut model, &ids[..1], &Sampling::default(), |text| {
        pieces.push(text.to_owned());
        Ok(())
    });
    (pieces, generated.unwrap())
}

#[test]
fn sentencepiece_matches_its_own_package_and_streams_whole_characters() {
    let tokenizer = Tokenizer::of(&Checkpoint::open(fixture("gguf/pieces.gguf")).unwrap()).unwrap();
    assert_samples(&tokenizer, "pieces");
    let ids = [tokenizer.encode("the脳").unwrap(), vec![2]].concat();
    assert_eq!(tokenizer.encode_chat("the脳").unwrap(), ids);
    assert_eq!(recite(&tokenizer, &ids), (vec![" the".to_owned(), "脳".to_owned()], ids[1..].to_vec()));

    let cut = [&ids[..ids.len() - 2], &[2]].concat();
    assert_eq!(recite(&tokenizer, &cut).0, [" the", "\u{fffd}"]);
}

#[test]
fn a_text_ends_where_the_model_has_no_more_positions() {
    let tokenizer = Tokenizer::of(&Checkpoint::open(fixture("gguf/pieces.gguf")).unwrap()).unwrap();
    let network = Network::token_builder().layer(Embedding::new(340, 340)).layer(PositionEmbedding::new(6));
    let mut model = Model::new(network.build().unwrap());
    let mut generate =
        |prompt: &[u32]| tokenizer.generate(&mut model, prompt, &Sampling::default(), |_| Ok(()));
    assert_eq!(generate(&[9; 4]).unwrap().len(), 3);
    assert_mentions(generate(&[9; 7]).unwrap_err(), &["6 positions"]);
}

/// The mamba fixture with an embedding that is large enough for the tokenizer, and some rows to spare.
pub fn folder_with(edit: impl FnOnce(&mut Value)) -> TempDir {
    let folder = edited("mamba", |config| {
        (config["vocab_size"], config["eos_token_id"]) = (340.into(), json!([7, 9]))
    });
    let mut tensors = Checkpoint::open(&folder).unwrap().stored();
    for (_, tensor) in tensors.iter_mut().filter(|(_, tensor)| tensor.shape() == [19, 12]) {
        *tensor = Tensor::new(&[340, 12], &random(1, 340 * 12)).unwrap();
    }
    neurula::save_tensors(&tensors, folder.path().join("model.safetensors")).unwrap();
    let mut tokenizer = serde_json::from_slice(&fs::read(fixture("gguf/tokenizer.json")).unwrap()).unwrap();
    edit(&mut tokenizer);
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    fs::write(folder.path().join("chat_template.jinja"), "{{ messages[0].content }}<|im_end|>").unwrap();
    folder
}

#[test]
fn byte_pairs_the_template_and_every_end_token_survive_conversion() {
    let folder = folder_with(|_| ());
    let mut model = Checkpoint::open(&folder).unwrap();
    for name in ["a.safetensors", "b.gguf", "c.safetensors", "d.gguf"] {
        Conversion::default().write(&model, folder.path().join(name)).unwrap();
        model = Checkpoint::open(folder.path().join(name)).unwrap();
        let tokenizer = Tokenizer::of(&model).unwrap();
        assert_samples(&tokenizer, "byte_pairs");
        let ids = tokenizer.encode("x脳").unwrap();
        assert_eq!(tokenizer.encode_chat("x脳").unwrap(), [&ids[..], &[0]].concat());
        for end in [7, 9] {
            let script = [&ids[..], &[end]].concat();
            assert_eq!(recite(&tokenizer, &script), (vec!["脳".to_owned()], script[1..].to_vec()), "{name}");
        }
    }
    assert_eq!(model.metadata().require::<String>("tokenizer.ggml.pre").unwrap(), "smollm");
}

#[test]
fn a_template_has_what_transformers_gives_it() {
    let folder = folder_with(|_| ());
    let template = "{% generation %}{{ strftime_now('%Y')|length }}{%- endgeneration %}{{ bos_token }}\
        {% if tools is not none or tools is iterable %}tools{% endif %}";
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    fs::write(folder.path().join("tokenizer_config.json"), r#"{"chat_template": "older"}"#).unwrap();
    fs::write(folder.path().join("special_tokens_map.json"), r#"{"bos_token": {"content": "x"}}"#).unwrap();
    let tokenizer = Tokenizer::of(&Checkpoint::open(&folder).unwrap()).unwrap();
    assert_eq!(tokenizer.encode_chat("").unwrap(), tokenizer.encode("4x").unwrap());
}

#[test]
fn broken_bytes_do_not_end_the_stream() {
    let folder = folder_with(|tokenizer| {
        let vocab = json!({ "a": 0, "<0x21>": 1, "<0xE2>": 2, "b": 3, "end": 7 });
        *tokenizer = json!({
            "decoder": { "type": "ByteFallback" },
            "model": { "type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true },
        });
    });
    let tokenizer = Tokenizer::of(&Checkpoint::open(&folder).unwrap()).unwrap();
    assert_eq!(recite(&tokenizer, &[0, 1, 2, 3, 7]).0.concat(), "!\u{fffd}b");
}

#[test]
fn a_tokenizer_with_byte_fallback_becomes_sentencepiece() {
    let spelt = |key: &str, step: Value| {
        folder_with(|tokenizer| {
            let vocab = json!({ "<unk>": 0, "▁": 1, "a": 2, "b": 3, "ab": 4, "▁a": 5, "ba": 6, "<0x21>": 8 });
            let merges = json!([["b", "a"], ["▁", "a"], ["a", "b"]]);
            *tokenizer = json!({
                key: step,
                "model": { "type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true, "unk_token": "<unk>" },
            });
        })
    };
    let replace = json!({ "type": "Replace", "pattern": { "String": " " }, "content": "▁" });
    let folder = spelt(
        "normalizer",
        json!({ "type": "Sequence", "normalizers": [{ "type": "Prepend", "prepend": "▁" }, replace] }),
    );
    let (source, path) = (Checkpoint::open(&folder).unwrap(), folder.path().join("a.gguf"));
    // This one would start another way after a special token.
    let first = spelt(
        "pre_tokenizer",
        json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false }),
    );
    assert_mentions(
        Conversion::default().write(&Checkpoint::open(&first).unwrap(), &path).unwrap_err(),
        &["`prepend_scheme`"],
    );
    Conversion::default().write(&source, &path).unwrap();
    let [own, converted] =
        [source, Checkpoint::open(path).unwrap()].map(|model| Tokenizer::of(&model).unwrap());
    for text in ["abab ab!", "bab aba?"] {
        assert_eq!(converted.encode(text).unwrap(), own.encode(text).unwrap(), "{text}");
    }
}

#[test]
fn an_unknown_way_of_cutting_text_is_refused_in_both_directions() {
    let folder = folder_with(|tokenizer| {
        tokenizer["pre_tokenizer"]["pretokenizers"][0]["individual_digits"] = false.into()
    });
    let path = folder.path().join("a.gguf");
    let refusal = Conversion::default().write(&Checkpoint::open(&folder).unwrap(), &path).unwrap_err();
    assert_mentions(refusal, &["tokenizer.json", "pre-tokenizer"]);

    let sound = folder_with(|_| ());
    Conversion::default().write(&Checkpoint::open(&sound).unwrap(), &path).unwrap();
    let mut bytes = fs::read(path).unwrap();
    let at = bytes.windows(6).position(|window| window == b"smollm").unwrap();
    bytes[at..at + 6].copy_from_slice(b"quokka");
    assert_mentions(Tokenizer::of(&Checkpoint::from_bytes(bytes).unwrap()).err().unwrap(), &["`quokka`"]);
}

/// The expected texts are Jinja2's, as transformers sets it up.
#[test]
fn a_template_prints_as_python_does() {
    let folder = folder_with(|_| ());
    for (template, expected) in [
        (r#"{{ {"b": [1, 2.0, none], "a": "<é>"} | tojson }}"#, r#"{"b": [1, 2.0, null], "a": "<é>"}"#),
        ("{{ [[]] | tojson(indent=2) }}", "[\n  []\n]"),
        ("{{ -7 % 3 }} {{ '%s: %03d' % ('x', 7) }}", "2 x: 007"),
        ("{{ true }} {{ none }} {{ ['a', 1] }}", "True None ['a', 1]"),
        (
            "{% set n = -2 %}{{ 7 // n }} {{ n ~ ['a'] }} {{ 'a' is sequence }} {{ 1e20 }} {{ 1e-7 | tojson }}",
            "-4 -2['a'] True 1e+20 1e-07",
        ),
        ("{{ 2.5 | round }} {{ 2.675 | round(2) }} {{ 7 | round }} {{ true is number }}", "2.0 2.67 7 True"),
        (
            "{{ 7 % -3 }} {{ 7 // -2 }} {{ [1, 2, 3][-1] - 1 }} {{ 'abc'[:-1] }} {{ -3|abs }} {{ 1 if -1 is odd else -2 }}",
            "-2 -4 2 ab 3 1",
        ),
        ("{{ \"it's a.b-cD (x\" | title }} {{ \"<a/'>\" | e }}", "It's A.b-Cd (X &lt;a/&#39;&gt;"),
        ("{{ '%s|%s' % ([1, 'a'], none) }} {{ '%s' % [1, 2] }}", "[1, 'a']|None [1, 2]"),
        ("{%+ generation -%} {{ 'generation %}' }}{% endgeneration %}", "generation %}"),
    ] {
        fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
        let tokenizer = Tokenizer::of(&Checkpoint::open(&folder).unwrap()).unwrap();
        assert_eq!(tokenizer.encode_chat("").unwrap(), tokenizer.encode(expected).unwrap(), "{template}");
    }
}

#[test]
fn a_token_that_only_the_config_adds_is_one_token_also_after_conversion() {
    let folder = folder_with(|_| ());
    let next = Tokenizer::of(&Checkpoint::open(&folder).unwrap()).unwrap().encode("x").unwrap();
    let tokenizer: Value =
        serde_json::from_slice(&fs::read(folder.path().join("tokenizer.json")).unwrap()).unwrap();
    let id = tokenizer["model"]["vocab"].as_object().unwrap().len() as u32;
    let added =
        json!({ "added_tokens_decoder": { id.to_string(): { "content": "<|é t|>", "special": true } } });
    fs::write(folder.path().join("tokenizer_config.json"), added.to_string()).unwrap();
    let (source, path) = (Checkpoint::open(&folder).unwrap(), folder.path().join("a.gguf"));
    Conversion::default().write(&source, &path).unwrap();
    for model in [source, Checkpoint::open(path).unwrap()] {
        let tokenizer = Tokenizer::of(&model).unwrap();
        assert_eq!(tokenizer.encode("<|é t|>x").unwrap(), [id, next[0]]);
        // The last row of the embedding has no token.
        assert_eq!(recite(&tokenizer, &[5, 339, next[0], 7]).0.concat(), "x");
    }
}

#[test]
fn the_rules_of_a_generation_config_are_applied_or_refused() {
    let folder = folder_with(|_| ());
    // Every token is followed by 30, 31, 32 and the end token 7, in that order of likelihood.
    let mut row = [0.0; 340];
    [row[30], row[31], row[32], row[7]] = [4.0, 3.0, 2.5, 2.2];
    let mut layer = Embedding::new(340, 340);
    layer.weights_mut().insert("weight", Tensor::new(&[340, 340], &row.repeat(340)).unwrap());
    let mut model = Model::new(Network::token_builder().layer(layer).build().unwrap());
    let mut generate = |config: Value| {
        fs::write(folder.path().join("generation_config.json"), config.to_string()).unwrap();
        Tokenizer::of(&Checkpoint::open(&folder)?)?
            .generate(&mut model, &[31], &Sampling::default(), |_| Ok(()))
    };
    assert_eq!(generate(json!({ "repetition_penalty": 2.0, "eos_token_id": 7 })).unwrap(), [30, 32, 7]);
    assert_eq!(generate(json!({ "suppress_tokens": [30, 31, 32], "eos_token_id": 7 })).unwrap(), [7]);
    assert_mentions(generate(json!({ "num_beams": 4 })).unwrap_err(), &["num_beams"]);
}

/// The ids follow transformers 5.27, which builds such a tokenizer anew from its vocabulary.
#[test]
fn a_llama_tokenizer_puts_its_spaces_where_its_config_says() {
    let folder = folder_with(|tokenizer| {
        let end = json!({
            "id": 3, "content": "</s>", "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false,
        });
        *tokenizer = json!({
            "added_tokens": [end],
            "normalizer": { "type": "Prepend", "prepend": "▁" },
            "model": { "type": "BPE", "vocab": { "▁": 0, "a": 1, "▁a": 2, "</s>": 3 }, "merges": [["▁", "a"]], "byte_fallback": true },
        });
    });
    for (key, value, ids) in
        [("legacy", true, [2, 3, 2]), ("legacy", false, [2, 3, 1]), ("add_prefix_space", false, [1, 3, 1])]
    {
        let config = json!({ "tokenizer_class": "LlamaTokenizerFast", key: value });
        fs::write(folder.path().join("tokenizer_config.json"), config.to_string()).unwrap();
        assert_eq!(
            Tokenizer::of(&Checkpoint::open(&folder).unwrap()).unwrap().encode("a</s>a").unwrap(),
            ids,
            "{config}"
        );
    }
}

#[test]
fn a_conversion_that_would_lose_an_end_token_or_the_tokenizer_is_refused() {
    let folder = folder_with(|_| ());
    let convert =
        || Conversion::default().write(&Checkpoint::open(&folder).unwrap(), folder.path().join("a.gguf"));
    fs::write(folder.path().join("generation_config.json"), r#"{"eos_token_id": [7, 9, 11, 13, 15]}"#)
        .unwrap();
    assert_mentions(convert().unwrap_err(), &["cannot hold", "end"]);
    fs::rename(folder.path().join("tokenizer.json"), folder.path().join("vocab.json")).unwrap();
    assert_mentions(convert().unwrap_err(), &["vocab.json", "tokenizer.json"]);
}

#[test]
fn a_replacement_mark_at_the_end_of_a_prompt_stays_out_of_the_answer() {
    let folder = folder_with(|_| ());
    let tokenizer = Tokenizer::of(&Checkpoint::open(&folder).unwrap()).unwrap();
    let (prompt, answer) = (tokenizer.encode("y\u{fffd}").unwrap(), tokenizer.encode("z").unwrap()[0]);
    let mut table = Array2::zeros((340, 340));
    table.column_mut(answer as usize).fill(1.0);
    let mut layer = Embedding::new(340, 340);
    layer.weights_mut().insert("weight", Tensor::new(&[340, 340], table.as_slice().unwrap()).unwrap());
    let (mut model, mut text) =
        (Model::new(Network::token_builder().layer(layer).build().unwrap()), String::new());
    let collect = |piece: &str| {
        text += piece;
        Ok(())
    };
    tokenizer.generate(&mut model, &prompt, &Sampling::default().max_tokens(2), collect).unwrap();
    assert_eq!(text, "zz");
}

#[test]
fn an_end_token_that_a_gguf_types_as_normal_is_still_one_token_and_ends_the_text() {
    let (folder, path) = (folder_with(|_| ()), tempfile::NamedTempFile::with_suffix(".gguf").unwrap());
    Conversion::default().write(&Checkpoint::open(&folder).unwrap(), &path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let end = Tokenizer::of(&Checkpoint::open(&path).unwrap()).unwrap().encode("<|im_end|>").unwrap()[0];
    // After the key come the type of a list, that of its items, and their number.
    let key = b"tokenizer.ggml.token_type";
    let kinds = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len() + 16;
    assert_eq!(std::mem::replace(&mut bytes[kinds + 4 * end as usize], 1), 3);
    let tokenizer = Tokenizer::of(&Checkpoint::from_bytes(bytes).unwrap()).unwrap();
    assert_eq!(tokenizer.encode("<|im_end|>").unwrap(), [end]);
    assert_eq!(recite(&tokenizer, &[30, 31, end, 32]).1, [31, end]);
}
