//! The choice of how many threads the CPU kernels use.

use yew::prelude::*;

use crate::bridge::{is_isolated, most_threads};
use crate::widgets::select;

pub fn thread_choice(label: &'static str, threads: usize, on_threads: Callback<usize>) -> Html {
    if !is_isolated() {
        return html! { <p class="quiet">{"The CPU has one thread, since this page is not cross-origin isolated."}</p> };
    }
    let counts = (1..=most_threads()).map(|count| (count.to_string(), count));
    select(label, counts.collect(), &threads, on_threads)
}
