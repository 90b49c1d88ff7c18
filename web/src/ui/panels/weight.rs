//! One weight: its statistics, histogram and values, which are read only when asked for.

use tensorlathe_view::{Listing, VALUES_SHOWN, Weight, npy_name};
use tensorlathe_web::Packed;
use tensorlathe_web::questions::{GetWeightNpy, GetWeightStatistics, GetWeightValues};
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use crate::bridge::{Session, files, use_answer, use_reply};
use crate::widgets::{histogram, pager, pair, short};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub flow: usize,
    pub name: String,
}

#[component]
pub fn WeightPanel(Props { session, flow, name }: &Props) -> Html {
    let flow = *flow;
    let open_state = use_state(|| false);
    let is_open = *open_state;
    let start = use_state(|| 0);
    // The weight may fail to come from its link, which is then told.
    let reply = use_reply(is_open.then(|| (session.clone(), flow)), |(session, flow)| {
        Box::pin(async move { session.ask(GetWeightStatistics { flow }).await })
    });
    let statistics = reply.clone().and_then(Result::ok);
    let values = use_answer(session, statistics.is_some().then_some(GetWeightValues { flow, start: *start }));
    let on_start = Callback::from(move |position| start.set(position));
    let on_download = {
        let session = session.clone();
        let file_name = npy_name(name);
        move |_| spawn_local(download(session.clone(), flow, file_name.clone()))
    };
    html! {
        <div class="weight">
            <button class="link" aria-expanded={is_open.to_string()} onclick={move |_| open_state.set(!is_open)}>
                {"Statistics and values"}
            </button>
            if let Some(Err(error)) = reply { <p class="caveat" role="alert">{error}</p> }
            if let Some((statistics, values)) = statistics.zip(values) {
                {tensor_contents(&statistics, &values, on_start)}
                <button onclick={on_download}>{"Download .npy"}</button>
            }
        </div>
    }
}

async fn download(session: Session, flow: usize, file_name: String) {
    if let Ok(Packed(bytes)) = session.ask(GetWeightNpy { flow }).await {
        files::save(&file_name, &bytes);
    }
}

/// A tensor's statistics, and one page of its values. `on_start` is given the position at which another page starts.
pub fn tensor_contents(statistics: &Weight, values: &Listing<(String, String)>, on_start: Callback<usize>) -> Html {
    let counts = statistics.histogram.iter().map(|&count| count as f64).collect();
    html! {
        <>
            if !statistics.is_of_strings { {histogram(counts, [statistics.least, statistics.most], None)} }
            <dl hidden={statistics.is_of_strings}>
                {pair("least", &short(statistics.least))}
                {pair("most", &short(statistics.most))}
                {pair("mean", &short(statistics.mean))}
                {pair("deviation", &short(statistics.deviation))}
                {pair("zeros", &statistics.zeros.to_string())}
                {pair("NaN or infinite", &statistics.not_finite.to_string())}
            </dl>
            <dl class="values" tabindex="0" aria-label="Values">
                {for values.entries.iter().map(|(index, value)| pair(index, value))}
            </dl>
            {pager(values, VALUES_SHOWN, on_start)}
        </>
    }
}
