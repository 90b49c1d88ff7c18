//! Lays out a checkpoint: its tensors on the left, and the tabs on the right.

use std::collections::BTreeMap;

use tensorlathe_checkpoint::TensorInfo;
use tensorlathe_web::FileEntries;
use tensorlathe_web::checkpoint_requests::{Description, GetRows};
use tensorlathe_web::requests::Open;
use wasm_bindgen_futures::spawn_local;
use yew::prelude::*;

use super::about::{about, export_advice, warning_notes};
use super::card::Card;
use super::compare::CompareSheet;
use super::convert::ConvertSheet;
use super::tree::TensorTree;
use crate::bridge::{Client, Counted, Host, Shared};

/// Each tab's title, and the name by which the element's `panels` attribute knows it.
const TABS: [(Tab, &str, &str); 4] = [
    (Tab::About, "Checkpoint", "model"),
    (Tab::Convert, "Convert", "convert"),
    (Tab::Run, "Run", "run"),
    (Tab::Compare, "Compare", "compare"),
];

#[derive(Clone, Copy, PartialEq)]
enum Tab {
    About,
    Convert,
    Run,
    Compare,
}

pub struct Opened {
    pub client: Client,
    pub opening: Open,
    pub description: Description,
    pub other_files: Option<FileEntries>,
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub opened: Shared<Opened>,
    pub host: Host,
}

/// The tensor whose name is exactly `name`.
async fn find(client: &Client, name: &str) -> Option<TensorInfo> {
    let rows = client.ask(&GetRows { search: name.into(), ..GetRows::default() }).await.ok()?;
    rows.listing.entries.into_iter().filter_map(|row| row.tensor).find(|tensor| tensor.name == name)
}

#[component]
pub fn Page(Props { opened, host }: &Props) -> Html {
    let selected = use_state(|| None::<TensorInfo>);
    let on_select = Callback::from({
        let selected = selected.setter();
        let host = host.clone();
        move |tensor: Option<TensorInfo>| {
            let name = tensor.as_ref().map(|tensor| tensor.name.clone());
            host.tell("selected", &BTreeMap::from([("name", name), ("op", None)]));
            selected.set(tensor);
        }
    });
    let on_name = Callback::from({
        let client = opened.client.clone();
        let on_select = on_select.clone();
        move |name: String| {
            let client = client.clone();
            let on_select = on_select.clone();
            spawn_local(async move { on_select.emit(find(&client, &name).await) });
        }
    });
    // What a script selected in an earlier model does not count.
    let earlier_selections = *use_memo((), |()| host.selection.count);
    use_effect_with(host.selection.clone(), {
        let on_name = on_name.clone();
        move |Counted { count, value }| {
            if *count > earlier_selections {
                on_name.emit(value.clone());
            }
        }
    });
    let selected_name = selected.as_ref().map(|tensor| tensor.name.clone());
    html! {
        <div class="workspace checkpoint">
            <div class="desk">
                {warning_notes(&opened.description)}
                <TensorTree client={opened.client.clone()} selected={selected_name} on_select={on_select.reform(Some)}>
                    if let Some(tensor) = &*selected {
                        <Card key={tensor.name.clone()} client={opened.client.clone()} tensor={tensor.clone()}
                            on_close={on_select.reform(|()| None)} />
                    }
                </TensorTree>
            </div>
            <Sheets opened={opened.clone()} host={host.clone()} {on_name} />
        </div>
    }
}

#[derive(PartialEq, Properties)]
struct SheetsProps {
    opened: Shared<Opened>,
    host: Host,
    /// Selects the tensor of this name.
    on_name: Callback<String>,
}

#[component]
fn Sheets(SheetsProps { opened, host, on_name }: &SheetsProps) -> Html {
    let chosen = use_state(|| if opened.other_files.is_some() { Tab::Compare } else { Tab::About });
    let tabs: Vec<_> = TABS.into_iter().filter(|(.., name)| host.shows(name)).collect();
    let Some(&(open_tab, ..)) = tabs.iter().find(|(tab, ..)| *tab == *chosen).or(tabs.first()) else { return html! {} };
    let tab_button = |&(tab, title, _): &(Tab, &'static str, &str)| {
        let chosen = chosen.setter();
        html! { <button aria-pressed={(tab == open_tab).to_string()} onclick={move |_| chosen.set(tab)}>{title}</button> }
    };
    let Opened { opening, description, other_files, .. } = &**opened;
    html! {
        <aside aria-label="Panels">
            <nav class="tabs" aria-label="Panels">{for tabs.iter().map(tab_button)}</nav>
            <div class="sheet" hidden={open_tab != Tab::About} tabindex="0">{about(description)}</div>
            <div class="sheet" hidden={open_tab != Tab::Convert}>
                <ConvertSheet opened={opened.clone()} host={host.clone()} />
            </div>
            <div class="sheet" hidden={open_tab != Tab::Run}>
                <section aria-label="Run">{export_advice(&description.report)}</section>
            </div>
            <div class="sheet" hidden={open_tab != Tab::Compare}>
                <CompareSheet opening={opening.clone()} first_files={other_files.clone()} on_name={on_name.clone()} />
            </div>
        </aside>
    }
}
