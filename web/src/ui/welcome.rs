//! What a visitor sees before a model is open.

use js_sys::Promise;
use web_sys::HtmlInputElement;
use yew::prelude::*;

use crate::bridge;

/// The file, its name for people, and its format.
const SAMPLES: [(&str, &str, &str); 4] = [
    ("shapes.zip", "Shape classifier", "SavedModel"),
    ("edges.pb", "Edge detector", "Frozen graph"),
    ("denoiser.tflite", "Denoiser", "TFLite"),
    ("attention.onnx", "Attention block", "ONNX"),
];

#[derive(PartialEq, Properties)]
pub struct Props {
    pub on_open: Callback<Promise>,
}

#[component]
pub fn Welcome(Props { on_open }: &Props) -> Html {
    let sample = |(file, name, format): (&str, &'static str, &'static str)| {
        let url = bridge::sample_url(file);
        html! {
            <button onclick={on_open.reform(move |_| bridge::gather(&url.as_str().into()))}>
                <b>{name}</b><span>{format}</span>
            </button>
        }
    };
    let address = use_node_ref();
    let field = address.clone();
    let on_link = on_open.clone();
    let onsubmit = move |event: SubmitEvent| {
        event.prevent_default();
        field
            .cast::<HtmlInputElement>()
            .into_iter()
            .for_each(|field| on_link.emit(bridge::gather(&field.value().trim().into())));
    };
    html! {
        <div class="welcome">
            <div class="target">
                <h2>{"Drop a model here"}</h2>
                <p>
                    {"TensorFlow, Keras, TF.js, TFLite, ONNX or StableHLO, as files, a folder or a zip. Drop two to compare them."}
                </p>
                <p>{"See every shape, convert it, and check the result on your GPU. Nothing is uploaded."}</p>
            </div>
            <form class="row" {onsubmit}>
                <input ref={address} type="url" required=true aria-label="Link to a model"
                    placeholder="Or paste a link to a model file, or to Hugging Face" />
                <button>{"Open link"}</button>
            </form>
            <h3>{"Or try a sample"}</h3>
            <div class="samples">{for SAMPLES.map(sample)}</div>
        </div>
    }
}
