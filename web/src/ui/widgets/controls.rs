//! Labelled controls for settings: check boxes, text fields and drop-down lists.

use web_sys::{HtmlInputElement, HtmlSelectElement};
use yew::prelude::*;

use crate::bridge::use_scoped;

/// The text of the field that an event comes from.
pub fn typed(event: &Event) -> String {
    event.target_unchecked_into::<HtmlInputElement>().value()
}

/// The callback of a control for one of `settings`. It hands `on_change` a copy that `set` has put the new value in.
pub fn setter<S: Clone + 'static, T: 'static>(
    settings: &S,
    on_change: &Callback<S>,
    set: fn(&mut S, T),
) -> Callback<T> {
    let settings = settings.clone();
    on_change.reform(move |value| {
        let mut settings = settings.clone();
        set(&mut settings, value);
        settings
    })
}

pub fn switch(label: &'static str, checked: bool, on_change: Callback<bool>) -> Html {
    html! {
        <label class="switch">
            <input type="checkbox" {checked} onchange={on_change.reform(move |_| !checked)} />{label}
        </label>
    }
}

/// A field for numbers with commas between them.
pub fn numbers(
    label: &'static str,
    values: impl IntoIterator<Item = impl ToString>,
    on_change: Callback<Vec<f64>>,
) -> Html {
    let texts: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
    numbers_field(label, texts.join(", "), on_change)
}

fn numbers_field(label: &'static str, value: String, on_change: Callback<Vec<f64>>) -> Html {
    let on_text = move |text: String| {
        on_change.emit(parse_numbers(&text).ok_or("Give numbers, with commas between them.")?);
        Ok(())
    };
    text(label, value, on_text.into())
}

/// A field for a text. `on_change` takes it, or says what is wrong with it.
pub fn text(label: &'static str, value: String, on_change: Callback<String, Result<(), String>>) -> Html {
    let onchange = move |event: Event| {
        let field: HtmlInputElement = event.target_unchecked_into();
        field.set_custom_validity(&on_change.emit(field.value()).err().unwrap_or_default());
        field.report_validity();
    };
    html! { <label class="switch">{label}<TextField {label} {value} {onchange} /></label> }
}

/// Gives `None` unless each word is a finite number.
fn parse_numbers(text: &str) -> Option<Vec<f64>> {
    let words = text.split([',', ' ']).filter(|word| !word.is_empty());
    words.map(|word| word.parse::<f64>().ok().filter(|number| number.is_finite())).collect()
}

#[derive(PartialEq, Properties)]
pub struct TextFieldProps {
    pub label: AttrValue,
    pub value: String,
    #[prop_or_default]
    pub placeholder: Option<String>,
    pub onchange: Callback<Event>,
}

/// A text field that keeps what is being typed while the page around it changes. Only a new `value` replaces that.
#[component]
pub fn TextField(TextFieldProps { label, value, placeholder, onchange }: &TextFieldProps) -> Html {
    let field = use_node_ref();
    use_effect_with((field.clone(), value.clone()), |(field, value)| {
        if let Some(input) = field.cast::<HtmlInputElement>() {
            input.set_value(value);
        }
    });
    html! { <input type="text" ref={field} aria-label={label} placeholder={placeholder.clone()} {onchange} /> }
}

#[derive(PartialEq, Properties)]
pub struct EditFieldProps {
    #[prop_or_default]
    pub class: Option<&'static str>,
    pub label: String,
    pub value: String,
    #[prop_or_default]
    pub placeholder: Option<AttrValue>,
    /// The id of a list of suggestions.
    #[prop_or_default]
    pub list: Option<AttrValue>,
    pub onchange: Callback<Event>,
}

/// A text field that keeps what is being typed while the page around it is redrawn. Once that is entered, it shows
/// `value` again, so an edit that is refused leaves no trace in it. Escape drops what was typed.
///
/// While nothing is being typed it is marked as settled, and the keys for undoing are then the workspace's.
#[component]
pub fn EditField(EditFieldProps { class, label, value, placeholder, list, onchange }: &EditFieldProps) -> Html {
    let (draft, on_draft) = use_scoped::<_, Option<String>>(value.clone());
    let oninput = on_draft.reform(|event: InputEvent| Some(typed(&event)));
    let onkeydown = {
        let on_draft = on_draft.clone();
        move |event: KeyboardEvent| {
            if event.key() == "Escape" {
                on_draft.emit(None);
            }
        }
    };
    let onchange = {
        let onchange = onchange.clone();
        let value = value.clone();
        move |event| {
            if typed(&event) != value {
                onchange.emit(event);
            }
            on_draft.emit(None);
        }
    };
    html! {
        <input class={*class} aria-label={label.clone()} {placeholder} {list} spellcheck="false"
            title={value.clone()} data-settled={draft.is_none().then_some("")}
            value={draft.as_ref().unwrap_or(value).clone()} {onchange} {oninput} {onkeydown} />
    }
}

/// A field for several lines. `on_input` hears of each change.
pub fn text_area(label: &'static str, placeholder: &'static str, value: String, on_input: Callback<String>) -> Html {
    let oninput = on_input.reform(|event: InputEvent| typed(&event));
    html! { <textarea aria-label={label} {placeholder} rows="3" dir="auto" {value} {oninput} /> }
}

/// Choices in the form that [`select`] takes.
pub fn named<T: Copy>(choices: &[(&str, T)]) -> Vec<(String, T)> {
    choices.iter().map(|&(name, choice)| (name.to_string(), choice)).collect()
}

/// A drop-down list of named choices, after its label.
pub fn select<T: Clone + PartialEq + 'static>(
    label: &'static str,
    choices: Vec<(String, T)>,
    chosen: &T,
    on_choose: Callback<T>,
) -> Html {
    html! { <label class="switch">{label}{drop_down(label.into(), choices, chosen, on_choose)}</label> }
}

/// A drop-down list whose label is for screen readers alone.
pub fn drop_down<T: Clone + PartialEq + 'static>(
    label: AttrValue,
    choices: Vec<(String, T)>,
    chosen: &T,
    on_choose: Callback<T>,
) -> Html {
    let options: Html = choices.iter().map(|(name, _)| html! { <option>{name}</option> }).collect();
    let selected_index = choices.iter().position(|(_, choice)| choice == chosen).unwrap_or_default();
    let onchange = Callback::from(move |event: Event| {
        let index = event.target_unchecked_into::<HtmlSelectElement>().selected_index();
        if let Some((_, choice)) = choices.get(index as usize) {
            on_choose.emit(choice.clone());
        }
    });
    html! { <DropDown {label} {options} {selected_index} {onchange} /> }
}

#[derive(PartialEq, Properties)]
struct DropDownProps {
    label: AttrValue,
    options: Html,
    selected_index: usize,
    onchange: Callback<Event>,
}

#[component]
fn DropDown(DropDownProps { label, options, selected_index, onchange }: &DropDownProps) -> Html {
    let list = use_node_ref();
    // A list that the user has touched no longer follows its options' attributes, so it is set after each render.
    use_effect({
        let list = list.clone();
        let selected_index = *selected_index as i32;
        move || {
            if let Some(list) = list.cast::<HtmlSelectElement>() {
                list.set_selected_index(selected_index);
            }
        }
    });
    html! { <select ref={list} aria-label={label} {onchange}>{options.clone()}</select> }
}

/// One of a row of radio buttons.
pub struct Choice {
    pub label: Html,
    pub is_chosen: bool,
    /// Without this it cannot be chosen.
    pub on_choose: Option<Callback<Event>>,
}

impl Choice {
    /// `on_choose` is given `value`.
    pub fn new<T: Clone + 'static>(label: &str, is_chosen: bool, value: T, on_choose: &Callback<T>) -> Self {
        Self { label: html! { {label} }, is_chosen, on_choose: Some(on_choose.reform(move |_| value.clone())) }
    }
}

/// A row of radio buttons. No other row on the page may have the same `label`.
pub fn radio_row(label: &'static str, choices: Vec<Choice>) -> Html {
    let button = |Choice { label: text, is_chosen, on_choose }| {
        let disabled = on_choose.is_none();
        html! { <label><input type="radio" name={label} checked={is_chosen} {disabled} onchange={on_choose} />{text}</label> }
    };
    html! { <div class="choices" role="radiogroup" aria-label={label}>{for choices.into_iter().map(button)}</div> }
}
