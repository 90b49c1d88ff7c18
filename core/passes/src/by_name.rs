//! The passes that a user can ask for by name.

use tensorlathe_ir::prim::Layout;
use tensorlathe_ir::{Graph, Result, list};

use crate::clean::clean;
use crate::rewriting::{Pass, everywhere};
use crate::{dilate, fuse, layers, layout, merge, transformer};

pub const PASSES: &[(&str, Pass)] = &[
    ("clean", clean),
    ("dilate", dilate::run),
    ("merge", merge::run),
    ("recognize", |graph| layers::after_merging(&layers::before_merging(graph)?)),
    ("recognize-transformer", |graph| transformer::recognize(graph, &|_, _, _| true)),
    ("decompose-transformer", |graph| transformer::decompose(graph, &|_| false)),
    ("fuse", fuse::run),
    ("channels-last", |graph| layout::run(graph, Layout::ChannelsLast)),
    ("channels-first", |graph| layout::run(graph, Layout::ChannelsFirst)),
];

/// Runs the named passes in order, each on the graph and on all its regions.
pub fn run(graph: &Graph, names: &[&str]) -> Result<Graph> {
    let mut graph = graph.clone();
    for name in names {
        graph = everywhere(&graph, &pass_named(name)?)?;
    }
    Ok(graph)
}

fn pass_named(name: &str) -> Result<Pass> {
    if let Some(&(_, pass)) = PASSES.iter().find(|(pass_name, _)| *pass_name == name) {
        return Ok(pass);
    }
    let pass_names: Vec<&str> = PASSES.iter().map(|(pass_name, _)| *pass_name).collect();
    Err(bad_option!("there is no pass \"{name}\"; there are {}", list(&pass_names)))
}
