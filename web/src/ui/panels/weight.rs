//! One weight: its statistics, histogram and values, which are read only when asked for.

use tensorlathe_view::{Listing, VALUES_SHOWN, Weight, npy_name};
use tensorlathe_web::{Ask, Packed};
use yew::prelude::*;

use crate::bridge;
use crate::session::{Session, use_answer};
use crate::widgets::{histogram, pager, pair, short};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub number: usize,
    pub name: String,
}

#[component]
pub fn WeightPanel(Props { session, number, name }: &Props) -> Html {
    let is_open = use_state(|| false);
    let start = use_state(|| 0);
    let number = *number;
    let weight = use_answer::<Weight>(session, is_open.then_some(Ask::Weight(number)));
    let values = use_answer::<Listing<(String, String)>>(session, is_open.then_some(Ask::Values(number, *start)));
    let own = session.clone();
    let file = npy_name(name);
    let download = move |_| {
        let session = own.clone();
        let file = file.clone();
        wasm_bindgen_futures::spawn_local(async move {
            session.ask::<Packed>(Ask::Npy(number)).await.into_iter().for_each(|bytes| bridge::save(&file, &bytes.0));
        });
    };
    let was_open = *is_open;
    let opener = is_open.setter();
    let starter = start.setter();
    html! {
        <div class="weight">
            <button class="link" aria-expanded={was_open.to_string()} onclick={move |_| opener.set(!was_open)}>
                {"Statistics and values"}
            </button>
            if let Some((weight, values)) = weight.zip(values) {
                {contents(&weight, &values, Callback::from(move |at| starter.set(at)))}
                <button onclick={download}>{"Download .npy"}</button>
            }
        </div>
    }
}

pub fn contents(weight: &Weight, values: &Listing<(String, String)>, on_start: Callback<usize>) -> Html {
    html! {
        <>
            {histogram(weight.histogram.iter().map(|&own| own as f64).collect(), [weight.least, weight.most], None)}
            <dl>
                {pair("least", &short(weight.least))}
                {pair("most", &short(weight.most))}
                {pair("mean", &short(weight.mean))}
                {pair("deviation", &short(weight.deviation))}
                {pair("zeros", &weight.zeros.to_string())}
                {pair("NaN or infinite", &weight.not_finite.to_string())}
            </dl>
            <dl class="values" tabindex="0" aria-label="Values">
                {for values.entries.iter().map(|(index, value)| pair(index, value))}
            </dl>
            {pager(values, VALUES_SHOWN, on_start)}
        </>
    }
}
