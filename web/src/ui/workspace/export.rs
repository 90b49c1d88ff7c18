//! Saves the picture, the IR's text or one cluster as a file.

use std::collections::BTreeMap;

use tensorlathe_core::Format;
use yew::Context;

use super::{Export, Message, Workspace};
use crate::bridge::{self, Raw, Worker};
use crate::graph;

fn name_of(file: &Raw) -> String {
    web_sys::File::from(file.0.clone()).name()
}

impl Workspace {
    pub(super) fn export(&mut self, ctx: &Context<Self>, export: Export) {
        let name = self.sides[self.active].shown.overview.name.clone();
        let opening = self.opening(ctx);
        if export != Export::Text {
            return self.pair.send(self.active, graph::Message::Export(name, export == Export::Svg));
        }
        self.start(ctx, async move {
            let worker = Worker::start();
            worker.0.ask::<Raw>("open", &opening).await?;
            let (file,) = worker.0.ask("convert", &BTreeMap::from([("to", "mlir"), ("dialect", "prim")])).await?;
            bridge::save(&name_of(&file), &file.0);
            Ok(Message::Saved)
        });
    }

    pub(super) fn export_cluster(&mut self, ctx: &Context<Self>, at: usize, to: Format) {
        let opening = self.opening(ctx);
        self.start(ctx, async move {
            let worker = Worker::start();
            worker.0.ask::<Raw>("open", &opening).await?;
            worker.0.ask::<()>("cluster", &(at, &opening.options)).await?;
            let (file,) = worker.0.ask("convert", &BTreeMap::from([("to", to)])).await?;
            let name = name_of(&file).replace(".converted.", ".");
            let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
            bridge::save(&format!("{stem}.{}.{extension}", at + 1), &file.0);
            Ok(Message::Saved)
        });
    }
}
