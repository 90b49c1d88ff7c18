//! How the workspace is laid out on the page.

use wasm_bindgen::JsCast;
use web_sys::{HtmlElement, HtmlInputElement};
use yew::prelude::*;

use super::{Action, Message, Tab, Workspace};
use crate::graph::Pane;
use crate::panels::{
    About, ComparePanel, ConvertPanel, CostPanel, NodeList, NodePanel, PlacementPanel, Ports, ProfilePanel,
    QuantizePanel, RunPanel,
};
use crate::search::Search;
use crate::toolbar::Toolbar;
use crate::widgets::findings;

const TABS: [(Tab, &str); 6] = [
    (Tab::Model, "Model"),
    (Tab::Quantize, "Quantize"),
    (Tab::Costs, "Costs"),
    (Tab::Run, "Run"),
    (Tab::Nodes, "Nodes"),
    (Tab::Compare, "Compare"),
];

/// Keys that work anywhere but in a text field.
fn shortcuts(search: NodeRef, act: Callback<Action>) -> impl Fn(KeyboardEvent) {
    move |event| {
        let is_command = event.ctrl_key() || event.meta_key();
        match event.key().to_lowercase().as_str() {
            _ if event.composed_path().get(0).has_type::<HtmlInputElement>() => return,
            "/" if !is_command => _ = search.cast::<HtmlElement>().map(|field| field.focus()),
            "z" if is_command => act.emit(Action::Step(event.shift_key())),
            "y" if is_command => act.emit(Action::Step(true)),
            _ => return,
        }
        event.prevent_default();
    }
}

pub fn workspace(w: &Workspace, ctx: &Context<Workspace>) -> Html {
    let act = ctx.link().callback(Message::Act);
    let active = w.active;
    let is_comparing = w.sides.len() > 1;
    let pane = |(at, side): (usize, &super::Side)| {
        html! {
            <Pane key={at} session={w.session(ctx, at)} picture={side.shown.picture.clone()} focus={side.focus}
                selected={side.selected.clone()} counterparts={side.counterparts.clone()} trace={w.trace}
                colouring={w.colouring} is_dark={ctx.props().is_dark} pair={w.pair.clone()} act={act.clone()}
                caption={is_comparing.then(|| side.shown.overview.name.clone())} />
        }
    };
    let node = html! {
        if !w.sides[active].selected.is_empty() {
            <NodePanel session={w.session(ctx, active)} selected={w.sides[active].selected.clone()} trace={w.trace}
                arrangement={w.sides[active].focus.0} can_pin={w.tab == Tab::Run} act={act.clone()} />
        }
    };
    html! {
        <div class={classes!("workspace", is_comparing.then_some("comparing"))} aria-busy={(w.pending > 0).to_string()}
            onkeydown={shortcuts(w.search.clone(), act.clone())}>
            <Toolbar style={w.style} colouring={w.colouring} {is_comparing} measured={w.measured.clone()}
                steps={w.history.steps()} act={act.clone()}>
                <Search session={w.session(ctx, active)} field={w.search.clone()}
                    on_jump={act.reform(move |item| Action::Jump(active, item))} />
            </Toolbar>
            <div class="stage">{for w.sides.iter().enumerate().map(pane)}</div>
            <div class="overlay">{node}</div>
            {aside(w, ctx, &act)}
        </div>
    }
}

fn aside(w: &Workspace, ctx: &Context<Workspace>, act: &Callback<Action>) -> Html {
    let overview = &w.sides[0].shown.overview;
    let session = w.session(ctx, 0);
    let on_jump = act.reform(|item| Action::Jump(0, item));
    let tabs: Vec<_> = TABS.into_iter().filter(|own| ctx.props().host.shows(own.1)).collect();
    let Some(&(shown, _)) = tabs.iter().find(|own| own.0 == w.tab).or(tabs.first()) else { return html! {} };
    let tab = |(tab, name): (Tab, &'static str)| {
        html! {
            <button aria-pressed={(shown == tab).to_string()} onclick={act.reform(move |_| Action::Show(tab))}>
                {name}
            </button>
        }
    };
    html! {
        <aside aria-label="Panels">
            <nav class="tabs" aria-label="Panels">{for tabs.into_iter().map(tab)}</nav>
            // This stays mounted, since a conversion may be under way.
            <div class="sheet" hidden={shown != Tab::Model}>
                <Ports session={session.clone()} overview={overview.clone()} on_edit={act.reform(Action::Edit)} />
                <ConvertPanel opening={w.opening(ctx)} edition={w.history.now.clone()} overview={overview.clone()}
                    act={act.clone()} />
                if overview.problems.total > 0 {
                    <section aria-label="Problems">
                        <h2>{format!("Problems ({})", overview.problems.total)}</h2>
                        {findings(&overview.problems, "note", &on_jump)}
                    </section>
                }
                <About overview={overview.clone()} on_edit={act.reform(Action::Edit)} />
            </div>
            <div class="sheet" hidden={shown != Tab::Quantize}>
                <QuantizePanel opening={w.opening(ctx)} format={overview.report.format} session={session.clone()}
                    selected={w.sides[0].selected.first().copied().filter(|_| shown == Tab::Quantize)} act={act.clone()} />
            </div>
            <div class="sheet" hidden={shown != Tab::Run}>
                <RunPanel opening={w.opening(ctx)} overview={overview.clone()} looked_at={w.looked_at} act={act.clone()}
                    other={w.sides.get(1).map(|side| side.shown.overview.name.clone()).zip(w.other.clone())} />
                if shown == Tab::Run {
                    <PlacementPanel session={session.clone()} options={w.opening(ctx).options} act={act.clone()} />
                }
                <ProfilePanel opening={w.opening(ctx)} act={act.clone()} />
            </div>
            <div class="sheet" hidden={matches!(shown, Tab::Model | Tab::Quantize | Tab::Run)}>{match shown {
                Tab::Model | Tab::Quantize | Tab::Run => html! {},
                Tab::Costs => html! { <CostPanel session={w.session(ctx, w.active)} act={act.clone()} /> },
                Tab::Nodes => html! {
                    <NodeList key={format!("{} {}", w.active, w.edition)} session={w.session(ctx, w.active)}
                        act={act.clone()} />
                },
                Tab::Compare => html! {
                    <ComparePanel {session} other={w.sides.get(1).map(|side| side.shown.overview.name.clone())}
                        act={act.clone()} />
                },
            }}</div>
        </aside>
    }
}
