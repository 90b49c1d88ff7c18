//! Serves the site on loopback.

use std::fs::File;
use std::path::{Component, Path};

use anyhow::{Result, anyhow};
use tiny_http::{Header, Response, Server};

/// These make the page cross-origin isolated, which lets it have threads.
const ISOLATION: [(&str, &str); 2] =
    [("Cross-Origin-Opener-Policy", "same-origin"), ("Cross-Origin-Embedder-Policy", "require-corp")];

/// Serves the files in `site` until the process is stopped.
pub fn serve(site: &Path, port: u16) -> Result<()> {
    let server = Server::http(("127.0.0.1", port)).map_err(|error| anyhow!("cannot listen on port {port}: {error}"))?;
    println!("Tensorlathe is at http://{}/", server.server_addr());
    for request in server.incoming_requests() {
        let sent = match file_response(site, request.url()) {
            Some(response) => request.respond(response),
            None => request.respond(Response::empty(404)),
        };
        if let Err(error) = sent {
            eprintln!("{error}");
        }
    }
    Ok(())
}

/// The file of the site that `url` names. A path that could lead out of the site, as by `..`, is refused.
fn file_response(site: &Path, url: &str) -> Option<Response<File>> {
    let url_path = url.split('?').next()?.trim_start_matches('/');
    let relative_path = Path::new(if url_path.is_empty() { "index.html" } else { url_path });
    let stays_in_site = relative_path.components().all(|part| matches!(part, Component::Normal(_)));
    let path = site.join(relative_path);
    if !stays_in_site || !path.is_file() {
        return None;
    }
    let media_type = mime_guess::from_path(&path).first_or_octet_stream();
    let mut response = Response::from_file(File::open(&path).ok()?);
    for (name, value) in [("Content-Type", media_type.essence_str())].into_iter().chain(ISOLATION) {
        response.add_header(Header::from_bytes(name, value).ok()?);
    }
    Some(response)
}
