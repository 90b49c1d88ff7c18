//! Choosing a second model, and the list of what differs.

use std::rc::Rc;

use tensorlathe_view::{Costs, Difference, Measure, PAGE};
use tensorlathe_web::questions::{Comparison, FIRST_SIDE, GetCosts, GetDifferences, SECOND_SIDE};
use tensorlathe_web::requests::Overview;
use yew::prelude::*;

use super::costs::left_out;
use crate::bridge::{Session, files, use_answer, use_scoped};
use crate::state::Action;
use crate::widgets::{brief, figure, measure_name, pager};

#[derive(PartialEq, Properties)]
pub struct Props {
    /// That of the first model.
    pub session: Session,
    /// The models that are shown. There are two once a second is chosen.
    pub overviews: Vec<Rc<Overview>>,
    pub act: Callback<Action>,
}

#[component]
pub fn ComparePanel(Props { session, overviews, act }: &Props) -> Html {
    let other = overviews.get(SECOND_SIDE);
    let (start, on_start) = use_scoped(session.clone());
    let comparison = use_answer(session, other.map(|_| GetDifferences { start }));
    let first_costs = use_answer(session, other.map(|_| GetCosts));
    let second_costs = use_answer(&Session { side: SECOND_SIDE, ..session.clone() }, other.map(|_| GetCosts));
    html! {
        <section aria-label="Compare">
            <label class="target">
                {"Drop or choose a model to compare with"}
                <input type="file" multiple=true onchange={files::on_pick(act.reform(Action::Compare))} />
            </label>
            if let Some((other, Comparison { differences, summary, is_same_format })) = other.zip(comparison.as_deref()) {
                <div class="row">
                    <b class="gap">{brief(&other.name)}</b>
                    <button onclick={act.reform(|_| Action::StopComparing)}>{"Stop comparing"}</button>
                </div>
                if let Some((first, second)) = first_costs.zip(second_costs) { {totals(overviews, [&first, &second])} }
                <p role="status">{summary}</p>
                if !is_same_format {
                    <p class="quiet">
                        {"The formats differ, so nodes are linked by their weights and their places. To compare what \
                          they compute, use Debugging in the Run tab."}
                    </p>
                }
                <ul class="entries">{for differences.entries.iter().map(|difference| entry(difference, act))}</ul>
                {pager(differences, PAGE, on_start)}
            }
        </section>
    }
}

/// The two models' totals, side by side.
fn totals(overviews: &[Rc<Overview>], costs: [&Costs; 2]) -> Html {
    let row = |name: &str, [first, second]: [String; 2]| {
        html! { <tr><th scope="row">{name}</th><td>{first}</td><td>{second}</td></tr> }
    };
    html! {
        <>
            <table class="figures" aria-label="Totals">
                <thead><tr><td />
                    for (overview, place) in overviews.iter().zip(["First", "Second"]) {
                        <th scope="col">{place}<small>{brief(&overview.name)}</small></th>
                    }
                </tr></thead>
                <tbody>
                    {row("Nodes", costs.map(|costs| costs.total.nodes.to_string()))}
                    for measure in Measure::ALL {
                        {row(measure_name(measure), costs.map(|costs| figure(measure, costs.total.cost[measure as usize])))}
                    }
                </tbody>
            </table>
            for (overview, costs) in overviews.iter().zip(costs).filter(|(_, costs)| costs.left_out > 0) {
                <div><p class="quiet">{format!("About {}:", overview.name)}</p>{left_out(costs)}</div>
            }
        </>
    }
}

/// It leads to the node in the first model, or in the second if only that has it.
fn entry(Difference { status, op, name, other_name, changes, items, .. }: &Difference, act: &Callback<Action>) -> Html {
    let side = if items[FIRST_SIDE].is_some() { FIRST_SIDE } else { SECOND_SIDE };
    let item = items[side].unwrap_or_default();
    let status = format!("{status:?}").to_lowercase();
    html! {
        <li>
            <button class="entry" onclick={act.reform(move |_| Action::Jump { side, item })}>
                <b><i class={status.clone()} />{op}</b>{" "}<code>{status}</code>{" "}
                <span>{for name.as_ref().or(other_name.as_ref())}</span>
                for change in changes { <small>{change}</small> }
            </button>
        </li>
    }
}
