//! The ways into the part `language`. Each is called only once that has come, and none is inlined into its caller.

use tensorlathe_web::requests::Open;
use yew::prelude::*;

use super::attention::AttentionPanel;
use super::convert::ConvertSteps;
pub use super::convert::Props as ConvertProps;
use super::generate::GeneratePanel;
pub use super::generate::Props as GenerateProps;
use super::summary::SummaryPanel;
use crate::bridge::Client;

#[inline(never)]
pub fn summary(client: Client) -> Html {
    html! { <SummaryPanel {client} /> }
}

#[inline(never)]
pub fn convert_steps(props: ConvertProps) -> Html {
    html! { <ConvertSteps ..props /> }
}

#[inline(never)]
pub fn generate(props: GenerateProps) -> Html {
    html! { <GeneratePanel ..props /> }
}

#[inline(never)]
pub fn attention_over_sentence(opening: Open, layers: usize, text: String) -> Html {
    html! { <AttentionPanel {opening} {layers} {text} /> }
}
