//! A text as its tokens, of which one is chosen by the pointer or by the arrow keys.

use yew::prelude::*;

/// How many shades the style sheet has, besides none.
const SHADES: f32 = 4.0;

/// One token of a text.
pub struct Piece<'a> {
    pub text: &'a str,
    /// How strongly it is marked, from 0 to 1.
    pub strength: f32,
}

/// The text stays plain text, which can be selected and copied.
pub fn token_text<'a>(
    label: &'static str,
    pieces: impl ExactSizeIterator<Item = Piece<'a>>,
    chosen: Option<usize>,
    on_choose: &Callback<usize>,
) -> Html {
    let last = pieces.len().saturating_sub(1);
    let on_key = on_choose.clone();
    let onkeydown = move |event: KeyboardEvent| {
        let next = match event.key().as_str() {
            "ArrowRight" => chosen.map_or(0, |chosen| last.min(chosen + 1)),
            "ArrowLeft" => chosen.map_or(last, |chosen| chosen.saturating_sub(1)),
            "Home" => 0,
            "End" => last,
            _ => return,
        };
        event.prevent_default();
        on_key.emit(next);
    };
    let span = |(position, Piece { text, strength }): (usize, Piece)| {
        let shade = (strength.clamp(0.0, 1.0) * SHADES).round() as u8;
        html! {
            <span class={classes!((chosen == Some(position)).then_some("chosen"))} data-shade={shade.to_string()}
                onpointerover={on_choose.reform(move |_| position)}>{text}</span>
        }
    };
    html! {
        <div class="tokens" role="group" aria-label={label} tabindex="0" dir="auto" {onkeydown}>
            {for pieces.enumerate().map(span)}
        </div>
    }
}

/// A token by itself, with its spaces and line ends made visible.
pub fn visible(label: &str) -> Html {
    html! { <bdi class="token">{label.replace(' ', "␣").replace('\n', "↵").replace('\t', "⇥")}</bdi> }
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".into() } else { format!("{:.1}%", 100.0 * share) }
}
