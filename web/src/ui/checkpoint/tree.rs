//! The tree of a checkpoint's tensors, and the search in it.

use tensorlathe_checkpoint::{ROWS_SHOWN, Row, Rows, TensorInfo, Totals, Unfolding, counted};
use tensorlathe_view::Measure;
use tensorlathe_web::checkpoint_requests::GetRows;
use web_sys::HtmlInputElement;
use yew::prelude::*;

use crate::bridge::{Client, Pending, Shared, use_reply};
use crate::widgets::{bytes, error_lines, figure, pager, setter};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub client: Client,
    pub selected: Option<String>,
    pub on_select: Callback<TensorInfo>,
    /// The card of the selected tensor.
    pub children: Html,
}

fn fetch_rows((client, request): (Client, GetRows)) -> Pending<Rows> {
    Box::pin(async move { client.ask(&request).await })
}

#[component]
pub fn TensorTree(props: &Props) -> Html {
    let request = use_state(GetRows::default);
    let reply = use_reply(Some((props.client.clone(), (*request).clone())), fetch_rows);
    // The last rows stay until the next have come, so that the list keeps its place and its focus.
    let last_rows = use_mut_ref(|| None::<Shared<Rows>>);
    if let Some(Ok(rows)) = &reply {
        last_rows.replace(Some(rows.clone()));
    }
    let on_change = Callback::from({
        let request = request.setter();
        move |changed| request.set(changed)
    });
    let on_search =
        setter(&*request, &on_change, |request, search| *request = GetRows { search, start: 0, ..request.clone() });
    let on_start = setter(&*request, &on_change, |request, start| request.start = start);
    let on_unfold_all = setter(&*request, &on_change, |request, is_unfolded| {
        *request = GetRows { unfolding: Unfolding { all: Some(is_unfolded), toggled: vec![] }, ..GetRows::default() }
    });
    let on_toggle = setter(&*request, &on_change, |request, branch: usize| {
        let toggled = &mut request.unfolding.toggled;
        match toggled.iter().position(|&known| known == branch) {
            Some(position) => _ = toggled.swap_remove(position),
            None => toggled.push(branch),
        }
    });
    let oninput = on_search.reform(|event: InputEvent| event.target_unchecked_into::<HtmlInputElement>().value());
    let rows = last_rows.borrow().clone();
    html! {
        <>
            <div class="toolbar">
                <div class="search">
                    <input type="search" aria-label="Search the tensors" placeholder="Search by name, type or shape"
                        value={request.search.clone()} {oninput} />
                </div>
                <button onclick={on_unfold_all.reform(|_| true)}>{"Unfold all"}</button>
                <button onclick={on_unfold_all.reform(|_| false)}>{"Fold all"}</button>
                <span class="gap" />
                <span class="quiet" role="status">{for rows.as_ref().map(|rows| totals_text(&rows.totals))}</span>
            </div>
            <div class="dock">
                <div class="tensors">
                    if let Some(Err(error)) = &reply { {error_lines(error)} }
                    if let Some(Rows { listing, .. }) = rows.as_deref() {
                        <table aria-label="Tensors">
                            <thead><tr>
                                <th>{"Name"}</th><th>{"Shape"}</th><th>{"Type"}</th>
                                <th class="wide">{"Parameters"}</th><th>{"Bytes"}</th>
                            </tr></thead>
                            <tbody>{for listing.entries.iter().map(|entry| row(entry, props, &on_toggle))}</tbody>
                        </table>
                        {pager(listing, ROWS_SHOWN, on_start)}
                    }
                </div>
                {props.children.clone()}
            </div>
        </>
    }
}

fn totals_text(Totals { tensors, parameters, weight_bytes }: &Totals) -> String {
    let parameters = figure(Measure::Parameters, *parameters as f64);
    format!("{} · {parameters} parameters · {}", counted(*tensors, "tensor"), bytes(*weight_bytes as f64))
}

pub fn shape_text(shape: &[u64]) -> String {
    if shape.is_empty() { "scalar".into() } else { shape.iter().map(u64::to_string).collect::<Vec<_>>().join("×") }
}

fn row(
    Row { branch, depth, label, is_unfolded, totals, tensor }: &Row,
    props: &Props,
    on_toggle: &Callback<usize>,
) -> Html {
    let branch = *branch;
    // A page's security policy may forbid the attribute `style`.
    let indent = "\u{a0}".repeat(2 * depth);
    let is_selected = tensor.is_some() && tensor.as_ref().map(|tensor| &tensor.name) == props.selected.as_ref();
    let onclick = match tensor.clone() {
        Some(tensor) => props.on_select.reform(move |_| tensor.clone()),
        None => on_toggle.reform(move |_| branch),
    };
    let is_tied = tensor.as_ref().is_some_and(|tensor| tensor.tied_to.is_some());
    html! {
        <tr class={is_selected.then_some("selected")} {onclick}>
            <td>
                <span aria-hidden="true">{indent}</span>
                <button class="bare" title={label.clone()} aria-expanded={tensor.is_none().then(|| is_unfolded.to_string())}
                    aria-current={is_selected.then_some("true")}>{label}</button>
            </td>
            if let Some(tensor) = tensor {
                <td>{shape_text(&tensor.shape)}</td><td>{&tensor.dtype}</td>
            } else {
                <td class="quiet" colspan="2">{counted(totals.tensors, "tensor")}</td>
            }
            <td class="wide">if !is_tied { {figure(Measure::Parameters, totals.parameters as f64)} }</td>
            <td>{if is_tied { "tied".into() } else { bytes(totals.weight_bytes as f64) }}</td>
        </tr>
    }
}
