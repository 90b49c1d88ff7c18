//! What a visitor sees before a model is open.

use js_sys::Promise;
use web_sys::HtmlInputElement;
use yew::prelude::*;

use crate::bridge::files;

/// A small model that the site serves.
struct Sample {
    file: &'static str,
    title: &'static str,
    subtitle: &'static str,
}

const SAMPLES: [Sample; 4] = [
    Sample { file: "shapes.zip", title: "Shape classifier", subtitle: "SavedModel" },
    Sample { file: "edges.pb", title: "Edge detector", subtitle: "Frozen graph" },
    Sample { file: "denoiser.tflite", title: "Denoiser", subtitle: "TFLite" },
    Sample { file: "attention.onnx", title: "Attention block", subtitle: "ONNX" },
];

#[derive(PartialEq, Properties)]
pub struct Props {
    pub on_open: Callback<Promise>,
}

#[component]
pub fn Welcome(Props { on_open }: &Props) -> Html {
    let sample_button = |Sample { file, title, subtitle }: Sample| {
        let url = files::sample_url(file);
        html! {
            <button onclick={on_open.reform(move |_| files::gather(&url.as_str().into()))}>
                <b>{title}</b><span>{subtitle}</span>
            </button>
        }
    };
    let link_field = use_node_ref();
    let onsubmit = {
        let link_field = link_field.clone();
        let on_open = on_open.clone();
        move |event: SubmitEvent| {
            event.prevent_default();
            if let Some(field) = link_field.cast::<HtmlInputElement>() {
                on_open.emit(files::gather(&field.value().trim().into()));
            }
        }
    };
    html! {
        <div class="welcome">
            <div class="target">
                <h2>{"Drop a model here"}</h2>
                <input type="file" multiple=true aria-label="Choose a model" title=""
                    onchange={files::on_pick(on_open.clone())} />
                <p>
                    {"PyTorch, TensorFlow, Keras, TF.js, TFLite, ONNX, OpenVINO, Core ML or StableHLO, \
                      as files, a folder or a zip; \
                      a language model's Hugging Face folder or GGUF file; or a checkpoint of weights. \
                      Drop two to compare them, or click to choose."}
                </p>
                <p>{"See every shape, convert it, and check the result on your GPU. Nothing is uploaded."}</p>
            </div>
            <form class="row" {onsubmit}>
                <input ref={link_field} type="url" required=true aria-label="Link to a model"
                    placeholder="Or paste a link to a model file, or to Hugging Face" />
                <button>{"Open link"}</button>
            </form>
            <h3>{"Or try a sample"}</h3>
            <div class="samples">{for SAMPLES.map(sample_button)}</div>
        </div>
    }
}
