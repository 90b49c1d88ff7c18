//! What the model costs: in total, by node, by op and by group.

use std::cmp::Ordering;

use tensorlathe_view::{CostRow, Costs, EncodingTotals, Measure};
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

/// What a row of the table stands for.
#[derive(Clone, Copy, PartialEq)]
enum Grouping {
    Node,
    Op,
    Group,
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
    let grouping = use_state(|| Grouping::Node);
    let order = use_state(|| Order { column: Column::Cost(Measure::MultiplyAdds), is_descending: true });
    let Some(costs) = use_answer(session, Some(GetCosts)) else { return html! {} };
    let rows = match *grouping {
        Grouping::Node => &costs.by_node,
        Grouping::Op => &costs.by_op,
        Grouping::Group => &costs.by_group,
    };
    let is_by_node = *grouping == Grouping::Node;
    let mut rows: Vec<&CostRow> = rows.iter().collect();
    rows.sort_by(|first, second| order.compare(first, second));
    let groupings = named(&[("Node", Grouping::Node), ("Op", Grouping::Op), ("Group", Grouping::Group)]);
    let on_grouping = Callback::from({
        let grouping = grouping.setter();
        move |choice| grouping.set(choice)
    });
    html! {
        <section aria-label="Costs">
            <div class="totals">
                for (measure, cost) in Measure::ALL.into_iter().zip(costs.total.cost) { {total(measure, cost, act)} }
            </div>
            {left_out(&costs)}
            for totals in &costs.by_encoding { <p class="quiet">{encoding_text(totals)}</p> }
            <p class="quiet">
                {"A free size counts as 1, and a loop as one turn. Set the inputs' shapes for exact figures."}
            </p>
            {select("List by", groupings, &*grouping, on_grouping)}
            <table class="costs">
                <thead><tr>
                    {heading(Column::Name, "Name", &order)}
                    if !is_by_node { {heading(Column::Nodes, "Nodes", &order)} }
                    {for Measure::ALL.map(|measure| heading(Column::Cost(measure), measure_name(measure), &order))}
                </tr></thead>
                <tbody>{for rows.into_iter().map(|row| table_row(row, is_by_node, session.side, act))}</tbody>
            </table>
            if is_by_node && costs.by_node.len() < costs.total.nodes {
                <p class="quiet">{format!("These are the dearest {} of {} nodes.", costs.by_node.len(), costs.total.nodes)}</p>
            }
        </section>
    }
}

/// Says so if the figures lack the work of some nodes.
pub fn left_out(costs: &Costs) -> Html {
    let nodes = if costs.left_out == 1 { "1 node is".into() } else { format!("{} nodes are", costs.left_out) };
    html! {
        if costs.left_out > 0 {
            <p class="caveat">
                {format!("The real costs are higher: {nodes} left out, for an unknown op or unknown shapes.")}
            </p>
        }
    }
}

fn encoding_text(EncodingTotals { encoding, parameters, bytes }: &EncodingTotals) -> String {
    let parameters = figure(Measure::Parameters, *parameters as f64);
    format!("{parameters} parameters as {encoding}: {}", figure(Measure::Bytes, *bytes as f64))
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

fn table_row(row: &CostRow, is_node: bool, side: usize, act: &Callback<Action>) -> Html {
    let item = row.item;
    let on_jump = act.reform(move |_| Action::Jump { side, item });
    html! {
        <tr>
            <td>
                if is_node { <b>{&row.op}</b>{" "} }
                <button class="link" title={row.name.clone()} onclick={on_jump}>{&row.name}</button>
            </td>
            if !is_node { <td>{row.nodes}</td> }
            for (measure, cost) in Measure::ALL.into_iter().zip(row.cost) {
                <td>{if cost > 0.0 { figure(measure, cost) } else { "–".into() }}</td>
            }
        </tr>
    }
}
