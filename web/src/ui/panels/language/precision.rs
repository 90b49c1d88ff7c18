//! The choices of a language model's conversion: its form, the type of its weights, and the calibration text.

use js_sys::Promise;
use tensorlathe_core::TargetListing;
use tensorlathe_language::convert::Precision;
use tensorlathe_web::FileEntries;
use tensorlathe_web::language_requests::ConvertLanguage;
use yew::prelude::*;

use crate::bridge::files;
use crate::widgets::{Choice, bytes, radio_row, setter, text, text_area};

/// What the user has chosen for one target.
#[derive(Clone, Default, PartialEq)]
pub struct Choices {
    pub precision: Option<Precision>,
    pub is_single_file: bool,
    pub context: Option<usize>,
}

/// What a decoder's file is to be, where the target has a choice of that.
pub fn form(target: &TargetListing, choices: &Choices, on_change: &Callback<Choices>) -> Html {
    if target.is_for_language_models {
        return html! {};
    }
    if ConvertLanguage::has_folders(target) {
        let on_form = setter(choices, on_change, |choices, is_single_file| choices.is_single_file = is_single_file);
        let forms = [("Folder, as a zip", false), ("One file", true)]
            .map(|(name, is_single)| Choice::new(name, is_single == choices.is_single_file, is_single, &on_form));
        let about = match choices.is_single_file {
            true => "The graph alone, for ONNX Runtime. It has no tokenizer.",
            false => "With its tokenizer and settings, as onnxruntime-genai and transformers.js load it.",
        };
        return html! { <>{radio_row("Form", forms.into())}<p class="quiet">{about}</p></> };
    }
    let on_context = setter(choices, on_change, |choices, context| choices.context = context);
    let on_text = move |text: String| {
        let context = Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
        on_context.emit(context.map_err(|_| "Give a whole number of tokens, or nothing for the default.")?);
        Ok(())
    };
    let context = choices.context.map_or(String::new(), |context| context.to_string());
    html! {
        <>
            <p class="quiet">{"It has the signatures prefill and decode, over a cache of a fixed size."}</p>
            <div class="fields">{text("Tokens in the cache, if not the default", context, on_text.into())}</div>
        </>
    }
}

pub fn precision(
    offered: &[Option<Precision>],
    chosen: Option<Precision>,
    on_choose: &Callback<Option<Precision>>,
) -> Html {
    let choice = |&precision: &Option<Precision>| {
        Choice::new(precision.map_or("Original", Precision::name), precision == chosen, precision, on_choose)
    };
    html! { <>{radio_row("Precision", offered.iter().map(choice).collect())}<p class="quiet">{what_it_does(chosen)}</p></> }
}

fn what_it_does(precision: Option<Precision>) -> &'static str {
    let Some(precision) = precision else {
        return "The weights keep their types, as far as the target has those.";
    };
    match precision {
        Precision::F32 => "Weights take 32 bits, which loses nothing.",
        Precision::F16 => "Weights take 16 bits, which loses next to nothing.",
        Precision::Bf16 => "Weights take 16 bits, in the type that most models are trained in.",
        Precision::Q8_0 | Precision::Int8Weights => "Weights take 8 bits, which loses little.",
        Precision::Q4_0 | Precision::Int4 => "Most weights take 4 bits. Calibration text cuts the loss by much.",
        Precision::Iq4Nl => "As small as q4_0, and its uneven steps lose less. Calibration text cuts the loss further.",
        Precision::Q4KM => "Weights take 4 to 8 bits, by how much they matter. Calibration text cuts the loss further.",
    }
}

/// Where calibration text is dropped, chosen or pasted.
pub fn calibration(
    dropped: Option<&FileEntries>,
    on_files: &Callback<Promise>,
    pasted: String,
    on_paste: Callback<String>,
) -> Html {
    let on_remove = on_files.reform(|_| Promise::resolve(&FileEntries::from_entries(&[]).0));
    html! {
        <div class="dropzone">
            if let Some(dropped) = dropped {
                <p>
                    {format!("Calibration text: {} ({}) ", files::picked_names(dropped).join(", "), bytes(files::total_bytes(dropped) as f64))}
                    <button class="link" onclick={on_remove}>{"Remove"}</button>
                </p>
            } else {
                <div class="row">
                    <p>{"Drop calibration text here"}</p>
                    <label class="link">
                        {"Choose text files…"}
                        <input type="file" multiple=true onchange={files::on_pick(on_files.clone())} />
                    </label>
                </div>
                {text_area("Calibration text", "Or paste it", pasted, on_paste)}
            }
            <p class="quiet">
                {"Some pages like those that the model will read. Rounding then makes up for its error, which takes longer."}
            </p>
        </div>
    }
}
