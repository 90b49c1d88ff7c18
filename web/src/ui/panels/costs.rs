//! What the model costs: in total, by op and by group.

use std::cmp::Ordering;

use tensorlathe_view::{CostRow, Measure};
use tensorlathe_web::Colouring;
use tensorlathe_web::questions::GetCosts;
use yew::prelude::*;

use crate::bridge::{Session, use_answer};
use crate::state::Action;
use crate::widgets::{figure, measure_name, named, select};

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    Nodes,
    Cost(Measure),
}

/// How the table is sorted.
#[derive(Clone, Copy)]
struct Order {
    column: Column,
    is_descending: bool,
}

impl Order {
    /// A second click reverses the order. The first puts names in ascending order, and the largest figure first.
    fn after_click_on(self, column: Column) -> Self {
        let is_descending = if column == self.column { !self.is_descending } else { column != Column::Name };
        Self { column, is_descending }
    }

    fn compare(self, first: &CostRow, second: &CostRow) -> Ordering {
        let ascending = match self.column {
            Column::Name => first.name.cmp(&second.name),
            Column::Nodes => first.nodes.cmp(&second.nodes),
            Column::Cost(measure) => first.cost[measure as usize].total_cmp(&second.cost[measure as usize]),
        };
        if self.is_descending { ascending.reverse() } else { ascending }
    }
}

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub act: Callback<Action>,
}

#[component]
pub fn CostPanel(Props { session, act }: &Props) -> Html {
    let is_by_group = use_state(|| false);
    let order = use_state(|| Order { column: Column::Cost(Measure::MultiplyAdds), is_descending: true });
    let Some(costs) = use_answer(session, Some(GetCosts)) else { return html! {} };
    let rows = if *is_by_group { &costs.by_group } else { &costs.by_op };
    let mut rows: Vec<&CostRow> = rows.iter().collect();
    rows.sort_by(|first, second| order.compare(first, second));
    let groupings = named(&[("Op", false), ("Group", true)]);
    let on_grouping = Callback::from({
        let is_by_group = is_by_group.setter();
        move |choice| is_by_group.set(choice)
    });
    html! {
        <section aria-label="Costs">
            <div class="totals">
                for (measure, cost) in Measure::ALL.into_iter().zip(costs.total.cost) { {total(measure, cost, act)} }
            </div>
            <p class="quiet">
                {"A free size counts as 1, and a loop as one turn. Set the inputs' shapes for exact figures."}
            </p>
            {select("List by", groupings, &*is_by_group, on_grouping)}
            <table class="costs">
                <thead><tr>
                    {heading(Column::Name, "Name", &order)}
                    {heading(Column::Nodes, "Nodes", &order)}
                    {for Measure::ALL.map(|measure| heading(Column::Cost(measure), measure_name(measure), &order))}
                </tr></thead>
                <tbody>{for rows.into_iter().map(|row| table_row(row, session.side, act))}</tbody>
            </table>
        </section>
    }
}

fn total(measure: Measure, cost: f64, act: &Callback<Action>) -> Html {
    let onclick = act.reform(move |_| Action::Colour(Colouring::Cost(measure)));
    html! {
        <button title="Colour the graph by this" {onclick}>
            <span>{measure_name(measure)}</span>{" "}<b>{figure(measure, cost)}</b>
        </button>
    }
}

fn heading(column: Column, name: &'static str, order: &UseStateHandle<Order>) -> Html {
    let direction = if order.is_descending { "descending" } else { "ascending" };
    let next_order = order.after_click_on(column);
    let setter = order.setter();
    html! {
        <th scope="col" aria-sort={(column == order.column).then_some(direction)}>
            <button class="bare" onclick={move |_| setter.set(next_order)}>{name}</button>
        </th>
    }
}

fn table_row(row: &CostRow, side: usize, act: &Callback<Action>) -> Html {
    let item = row.item;
    let on_jump = act.reform(move |_| Action::Jump { side, item });
    html! {
        <tr>
            <td><button class="link" onclick={on_jump}>{&row.name}</button></td>
            <td>{row.nodes}</td>
            for (measure, cost) in Measure::ALL.into_iter().zip(row.cost) {
                <td>{if cost > 0.0 { figure(measure, cost) } else { "–".into() }}</td>
            }
        </tr>
    }
}
