//! Colours the graph by a panel's result, for as long as the panel shows that result.

use tensorlathe_web::Readings;
use yew::prelude::*;

use crate::bridge::Shared;
use crate::state::Action;

/// `readings_of` takes from the result what there is to colour by, if anything.
#[hook]
pub fn use_colours<T>(result: Option<Shared<T>>, readings_of: fn(&T) -> Option<Readings>, act: &Callback<Action>)
where
    T: 'static,
{
    let act = act.clone();
    use_effect_with(result, move |result| {
        let readings = result.as_deref().and_then(readings_of);
        let colourings = readings.as_ref().map(Readings::colourings);
        if let Some(readings) = readings {
            act.emit(Action::Measured(readings));
        }
        move || {
            if let Some(colourings) = colourings {
                act.emit(Action::Withdraw(colourings));
            }
        }
    });
}
