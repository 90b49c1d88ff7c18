//! Serves the site on loopback.

use std::fs::File;
use std::path::{Component, Path};

use anyhow::{Result, anyhow};
use tiny_http::{Header, Response, Server};

pub fn serve(site: &Path, port: u16) -> Result<()> {
    let server = Server::http(("127.0.0.1", port)).map_err(|error| anyhow!("cannot listen on port {port}: {error}"))?;
    println!("Tensorlathe is at http://{}/", server.server_addr());
    for request in server.incoming_requests() {
        let asked = request.url().split('?').next().unwrap_or_default().trim_start_matches('/');
        let relative = Path::new(if asked.is_empty() { "index.html" } else { asked });
        let path = site.join(relative);
        let is_inside = relative.components().all(|part| matches!(part, Component::Normal(_))) && path.is_file();
        let kind =
            Header::from_bytes("Content-Type", mime_guess::from_path(&path).first_or_octet_stream().essence_str());
        let sent = match (is_inside.then(|| File::open(&path)), kind) {
            (Some(Ok(file)), Ok(kind)) => request.respond(Response::from_file(file).with_header(kind)),
            _ => request.respond(Response::empty(404)),
        };
        sent.unwrap_or_else(|error| eprintln!("{error}"));
    }
    Ok(())
}
