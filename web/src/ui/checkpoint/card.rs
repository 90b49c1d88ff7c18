//! The card of one tensor: its type, its statistics, its histogram and its values.

use tensorlathe_checkpoint::TensorInfo;
use tensorlathe_view::npy_name;
use tensorlathe_web::Packed;
use tensorlathe_web::checkpoint_requests::{Contents, GetContents, GetNpy};
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use super::about::sentence;
use super::tree::shape_text;
use crate::bridge::{Client, Pending, Reply, files, use_reply};
use crate::panels::tensor_contents;
use crate::widgets::pair;

#[derive(PartialEq, Properties)]
pub struct Props {
    pub client: Client,
    pub tensor: TensorInfo,
    pub on_close: Callback<()>,
}

fn fetch_contents((client, request): (Client, GetContents)) -> Pending<Contents> {
    Box::pin(async move { client.ask(&request).await })
}

async fn download(client: Client, name: String) {
    if let Ok(Packed(bytes)) = client.ask(&GetNpy { name: name.clone() }).await {
        files::save(&npy_name(&name), &bytes);
    }
}

#[component]
pub fn Card(Props { client, tensor, on_close }: &Props) -> Html {
    let TensorInfo { name, dtype, shape, bytes, tied_to, .. } = tensor;
    let start = use_state(|| 0);
    let reply = use_reply(Some((client.clone(), GetContents { name: name.clone(), start: *start })), fetch_contents);
    // One page of values stays until the next has come, so that the pager keeps the focus.
    let last_reply = use_mut_ref(|| None::<Reply<Contents>>);
    if reply.is_some() {
        last_reply.replace(reply);
    }
    let on_download = {
        let client = client.clone();
        let name = name.clone();
        move |_| spawn_local(download(client.clone(), name.clone()))
    };
    let contents = match &*last_reply.borrow() {
        None => html! { <progress aria-label="Reading the tensor" /> },
        Some(Err(error)) => html! { <p class="caveat">{sentence(error)}</p> },
        Some(Ok(contents)) => html! {
            <div class="weight">
                {tensor_contents(&contents.statistics, &contents.values, Callback::from(move |position| start.set(position)))}
                <button onclick={on_download}>{"Download .npy"}</button>
            </div>
        },
    };
    html! {
        <section class="node" aria-label="Tensor">
            <button class="bare close" aria-label="Close" onclick={on_close.reform(drop)}>{"×"}</button>
            <h2>{name}</h2>
            <dl>
                {pair("type", dtype)}
                {pair("shape", &shape_text(shape))}
                {pair("bytes", &bytes.to_string())}
                {for tied_to.as_ref().map(|first| pair("tied to", first))}
            </dl>
            {contents}
        </section>
    }
}
