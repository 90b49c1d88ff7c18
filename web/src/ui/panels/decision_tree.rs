//! A node's decision trees, one at a time, drawn from left to right.

use tensorlathe_view::{Decision, DecisionTree};
use tensorlathe_web::questions::GetTree;
use yew::prelude::*;

use crate::bridge::{Session, use_answer};
use crate::widgets::{TextField, typed};

#[derive(PartialEq, Properties)]
pub struct Props {
    pub session: Session,
    pub item: usize,
}

/// It draws nothing for trees that cannot be read, since the card then says what is wrong with them.
#[component]
pub fn TreePanel(Props { session, item }: &Props) -> Html {
    let question = use_state(|| GetTree { item: *item, tree: 0, path: vec![] });
    let answer = use_answer(session, Some((*question).clone()));
    let Some(DecisionTree { tree_count, depth, conditions, top }) = answer.as_deref() else { return html! {} };
    let tree_count = *tree_count;
    let GetTree { item, tree, .. } = *question;
    let ask = Callback::from(move |asked| question.set(asked));
    let on_tree = ask.reform(move |tree: usize| GetTree { item, tree: tree.min(tree_count - 1), path: vec![] });
    let on_path = ask.reform(move |path| GetTree { item, tree, path });
    let on_number = on_tree.reform(move |event: Event| {
        typed(&event).trim().parse::<usize>().map_or(tree, |number| number.saturating_sub(1))
    });
    let step_back = |(level, condition): (usize, &String)| {
        let path = top.path[..level].to_vec();
        html! { <li><button class="link" onclick={on_path.reform(move |_| path.clone())}>{condition}</button></li> }
    };
    html! {
        <section class="decisions" aria-label="Tree">
            <div class="row actions">
                if tree_count > 1 {
                    <button disabled={tree == 0} onclick={on_tree.reform(move |_| tree.saturating_sub(1))}>{"Previous"}</button>
                    <TextField label="Tree number" value={(tree + 1).to_string()} onchange={on_number} />
                    <button disabled={tree + 1 == tree_count} onclick={on_tree.reform(move |_| tree + 1)}>{"Next"}</button>
                }
                <span class="quiet" role="status">{format!("Tree {} of {tree_count}, {depth} deep", tree + 1)}</span>
            </div>
            if !conditions.is_empty() {
                <ol aria-label="The way from the root">{for conditions.iter().enumerate().map(step_back)}</ol>
            }
            <ul class="drawing" tabindex="0" aria-label="Splits and leaves">{decision(top, None, &on_path)}</ul>
        </section>
    }
}

/// `answer` is what leads to it from the split before. A split that the drawing ends at is a button, which goes on.
fn decision(shown: &Decision, answer: Option<&str>, on_path: &Callback<Vec<bool>>) -> Html {
    let Decision { lines, path, height, children } = shown;
    let lines = html! { for line in lines { <code>{line}</code> } };
    let path = path.clone();
    html! {
        <li>
            if let Some(answer) = answer { <span class="answer">{answer}</span> }
            if *height == 0 {
                <p class="leaf">{lines}</p>
            } else if children.is_empty() {
                <button onclick={on_path.reform(move |_| path.clone())}>
                    {lines}<span class="link">{format!("{height} deeper…")}</span>
                </button>
            } else {
                <p>{lines}</p>
                <ul>{for children.iter().zip(["yes", "no"]).map(|(child, answer)| decision(child, Some(answer), on_path))}</ul>
            }
        </li>
    }
}
