//! What the model costs: in total, by op and by group.

use tensorlathe_view::{CostRow, Costs, Measure};
use tensorlathe_web::{Ask, Colouring};
use yew::prelude::*;

use crate::session::{Session, use_answer};
use crate::widgets::{figure, measure_name, select};
use crate::workspace::Action;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    Nodes,
    Cost(Measure),
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub act: Callback<Action>,
}

#[component]
pub fn CostPanel(Props { session, act }: &Props) -> Html {
    let by_group = use_state(|| false);
    let order = use_state(|| (Column::Cost(Measure::MultiplyAdds), true));
    let Some(costs) = use_answer::<Costs>(session, Some(Ask::Costs)) else { return html! {} };
    let (sorted, is_descending) = *order;
    let side = session.side;
    let mut rows: Vec<&CostRow> = if *by_group { &costs.by_group } else { &costs.by_op }.iter().collect();
    rows.sort_by(|a, b| {
        let (a, b) = if is_descending { (b, a) } else { (a, b) };
        match sorted {
            Column::Name => a.name.cmp(&b.name),
            Column::Nodes => a.nodes.cmp(&b.nodes),
            Column::Cost(measure) => a.cost[measure as usize].total_cmp(&b.cost[measure as usize]),
        }
    });
    let heading = |column: Column, name: &'static str| {
        let setter = order.setter();
        let next = if column == sorted { !is_descending } else { column != Column::Name };
        html! {
            <th scope="col"
                aria-sort={(column == sorted).then_some(if is_descending { "descending" } else { "ascending" })}>
                <button class="bare" onclick={move |_| setter.set((column, next))}>{name}</button>
            </th>
        }
    };
    let row = |&CostRow { ref name, item, nodes, cost }: &CostRow| {
        html! {
            <tr>
                <td><button class="link" onclick={act.reform(move |_| Action::Jump(side, item))}>{name}</button></td>
                <td>{nodes}</td>
                for (measure, own) in Measure::ALL.into_iter().zip(cost) {
                    <td>{if own > 0.0 { figure(measure, own) } else { "–".into() }}</td>
                }
            </tr>
        }
    };
    let total = |(measure, own): (Measure, f64)| {
        html! {
            <button title="Colour the graph by this"
                onclick={act.reform(move |_| Action::Colour(Colouring::Cost(measure)))}>
                <span>{measure_name(measure)}</span>{" "}<b>{figure(measure, own)}</b>
            </button>
        }
    };
    let choices = vec![("Op".into(), false), ("Group".into(), true)];
    let setter = by_group.setter();
    html! {
        <section aria-label="Costs">
            <div class="totals">{for Measure::ALL.into_iter().zip(costs.total.cost).map(total)}</div>
            <p class="quiet">
                {"A free size counts as 1, and a loop as one turn. Set the inputs' shapes for exact figures."}
            </p>
            {select("List by", choices, &*by_group, Callback::from(move |own| setter.set(own)))}
            <table class="costs">
                <thead><tr>
                    {heading(Column::Name, "Name")}{heading(Column::Nodes, "Nodes")}
                    {for Measure::ALL.map(|measure| heading(Column::Cost(measure), measure_name(measure)))}
                </tr></thead>
                <tbody>{for rows.into_iter().map(row)}</tbody>
            </table>
        </section>
    }
}
