//! A language model's folder converts to GGUF through the same methods as any other model.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_core::{ConvertOptions, Files, Format, Model, OpenOptions, Tensor};

const WIDTH: usize = 8;
const CONFIG: &str = r#"{"model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8,
    "num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": true}"#;

/// A safetensors file in which every matrix is square.
fn weights() -> Vec<u8> {
    let in_layer = "input_layernorm post_attention_layernorm self_attn.q_proj self_attn.k_proj self_attn.v_proj \
        self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj";
    let modules = in_layer.split(' ').map(|module| format!("layers.0.{module}"));
    let mut entries = vec![];
    let mut count = 0;
    for module in modules.chain(["embed_tokens".into(), "norm".into()]) {
        let shape = vec![WIDTH; if module.ends_with("norm") { 1 } else { 2 }];
        let start = 4 * count;
        count += shape.iter().product::<usize>();
        let offsets = [start, 4 * count];
        entries
            .push(format!(r#""{module}.weight": {{"dtype": "F32", "shape": {shape:?}, "data_offsets": {offsets:?}}}"#));
    }
    let header = format!("{{{}}}", entries.join(","));
    let numbers = (0..count).flat_map(|position| (position as f32).powi(2).sin().to_le_bytes());
    (header.len() as u64).to_le_bytes().into_iter().chain(header.bytes()).chain(numbers).collect()
}

fn open(options: &OpenOptions) -> Model {
    let mut files = Files::from_bytes("tiny/config.json", CONFIG);
    files.add("tiny/model.safetensors", Arc::new(Bytes::from(weights())));
    Model::open(&files, options).unwrap()
}

fn logits(model: &Model) -> Vec<f32> {
    let empty_cache = Tensor::new(&[1, 2, 0, WIDTH / 2], Vec::<f32>::new()).unwrap();
    let inputs = [
        ("input_ids", Tensor::new(&[1, 3], vec![1_i64, 5, 2]).unwrap()),
        ("attention_mask", Tensor::new(&[1, 3], vec![1_i64; 3]).unwrap()),
        ("past_key_values.0.key", empty_cache.clone()),
        ("past_key_values.0.value", empty_cache),
    ];
    let inputs = inputs.map(|(name, tensor)| (name.to_string(), tensor));
    let run = pollster::block_on(model.runner(None).run(&inputs, &|_| {})).unwrap();
    run.outputs[0].1.values::<f32>().unwrap().to_vec()
}

#[test]
fn the_result_gives_the_same_logits() {
    let model = open(&OpenOptions::default());
    let result = model.convert(&ConvertOptions::new(Format::Gguf), &|_| {}).unwrap().model;
    assert_eq!(result.format(), Format::Gguf);
    assert!(matches!(result.conversion_warnings(), [first, ..] if first.contains("no tokenizer")));
    for (actual, wanted) in logits(&result).into_iter().zip(logits(&model)) {
        assert!((actual - wanted).abs() < 1e-4, "{actual} is not {wanted}");
    }
}

#[test]
fn a_cut_model_is_refused() {
    let mut options = OpenOptions::default();
    options.outputs = vec!["final_norm".into()];
    let refusal = open(&options).convert(&ConvertOptions::new(Format::Gguf), &|_| {}).err().unwrap();
    assert!(refusal.to_string().contains("only a whole language model"), "{refusal}");
}
