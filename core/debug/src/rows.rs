//! The rows of a run's batch, counted through all its turns, and what belongs to each.

use tensorlathe_data::PictureLayout;
use tensorlathe_ir::Tensor;

use crate::Trial;
use crate::feed::batch::{concatenated, row_of};

impl Trial {
    /// The outputs of each turn.
    pub(crate) fn turns(&self) -> impl Iterator<Item = &Vec<(String, Tensor)>> {
        std::iter::once(&self.run.outputs).chain(&self.later_outputs)
    }

    /// How many rows one turn has. Without pictures or sounds, those are what all inputs have on their first axes.
    pub(crate) fn batch_size(&self) -> usize {
        let rows_of = |(_, input): &(String, Tensor)| match *input.shape() {
            // A picture with no batch has its rows or its channels first.
            [_, _, _] if PictureLayout::if_likely(&input.ty()).is_some() => 1,
            [rows, _, ..] => rows.max(1),
            [rows] if !input.dtype().is_numeric() => rows.max(1),
            _ => 1,
        };
        let shared = || self.fed.inputs.iter().map(rows_of).reduce(|a, b| if a == b { a } else { 1 });
        self.fed.batch_size.or_else(shared).unwrap_or(1)
    }

    /// The copies that fill a last batch are not counted.
    pub(crate) fn row_count(&self) -> usize {
        if self.fed.samples.is_empty() { self.batch_size() } else { self.fed.leading_samples().len() }
    }

    /// It is `None` if there is only one row.
    pub(crate) fn row_name(&self, row: usize) -> Option<String> {
        let sample = self.fed.leading_samples().get(row);
        (self.row_count() > 1).then(|| sample.map_or_else(|| format!("row {row}"), |sample| sample.name.clone()))
    }

    /// A row of the first input that has the shape of a picture.
    pub(crate) fn picture_of(&self, row: usize) -> Option<Tensor> {
        if let Some(sample) = self.fed.leading_samples().get(row).filter(|sample| sample.is_picture()) {
            return Some(sample.tensor.clone());
        }
        let size = self.batch_size();
        let mut inputs = self.fed.turn(row / size).iter().map(|(_, input)| input);
        row_of(inputs.find(|input| PictureLayout::if_likely(&input.ty()).is_some())?, row % size, size)
    }

    /// A row of an output. It is `None` if the output's first axis is not the batch.
    pub(crate) fn output_row(&self, position: usize, row: usize) -> Option<Tensor> {
        let size = self.batch_size();
        let (_, output) = &self.turns().nth(row / size)?[position];
        row_of(output, row % size, size)
    }

    /// An output for all the rows, or that of the first turn if theirs cannot be joined.
    pub(crate) fn whole_output(&self, position: usize) -> Tensor {
        self.joined_output(position).unwrap_or_else(|| self.run.outputs[position].1.clone())
    }

    /// An output for all the rows. One that has no batch gets a first axis for the turns.
    fn joined_output(&self, position: usize) -> Option<Tensor> {
        if self.row_count() == self.batch_size() {
            return Some(self.run.outputs[position].1.clone());
        }
        let rows: Option<Vec<Tensor>> = (0..self.row_count()).map(|row| self.output_row(position, row)).collect();
        let parts = rows.unwrap_or_else(|| self.turns().map(|outputs| outputs[position].1.clone()).collect());
        let shape = parts[0].shape();
        if parts.iter().any(|part| part.shape() != shape) {
            return None;
        }
        if parts.len() == 1 || shape.first() == Some(&1) {
            return concatenated(&parts).ok();
        }
        let stacked: Option<Vec<Tensor>> =
            parts.iter().map(|part| part.reshaped(&[&[1], shape].concat()).ok()).collect();
        concatenated(&stacked?).ok()
    }

    /// The outputs of all turns. One whose shape differs between them is given for each, as `NAME/0`, `NAME/1` and so on.
    pub fn outputs(&self) -> Vec<(String, Tensor)> {
        let mut arrays = Vec::new();
        for (position, (name, _)) in self.run.outputs.iter().enumerate() {
            match self.joined_output(position) {
                Some(joined) => arrays.push((name.clone(), joined)),
                None => {
                    let parts = self.turns().map(|outputs| outputs[position].1.clone());
                    arrays.extend(parts.enumerate().map(|(turn, part)| (format!("{name}/{turn}"), part)));
                }
            }
        }
        arrays
    }

    /// The turn that gave an element of the output at `position`, and the element's place in that turn's output.
    pub(crate) fn turn_of(&self, position: usize, mut element: usize) -> Option<(usize, usize)> {
        for (turn, outputs) in self.turns().enumerate() {
            match element.checked_sub(outputs[position].1.count()) {
                Some(rest) => element = rest,
                None => return Some((turn, element)),
            }
        }
        None
    }
}
