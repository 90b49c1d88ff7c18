//! Serves the page, and a model for it, on loopback.

use std::hash::{BuildHasher, RandomState};
use std::io::{IsTerminal, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tensorlathe_core::{Error, Result};
use tensorlathe_ir::interrupt;
use tiny_http::{HTTPVersion, Header, Method, Request, Response, ResponseBox, Server};

use crate::disk::failed;
use crate::job::Job;
use crate::site;

/// How often a server that has no requests looks whether it is to stop.
const PATIENCE: Duration = Duration::from_millis(100);
/// The files by which the page opens a folder.
const MAIN_FILES: [&str; 4] = ["saved_model.pb", "saved_model.pbtxt", "model.json", "config.json"];

struct Host<'a> {
    site: Option<&'a Path>,
    /// The model's folder, under a path that no other page can guess.
    model: Option<(String, PathBuf)>,
    port: u16,
}

fn file_in(folder: &Path, path: &str) -> Option<ResponseBox> {
    let is_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    let path = Some(folder.join(path)).filter(|own| is_inside && own.is_file())?;
    Some(Response::from_file(std::fs::File::open(path).ok()?).boxed())
}

impl Host<'_> {
    fn response(&self, request: &Request) -> Option<ResponseBox> {
        // Another site could point its own name at this address.
        let host = request.headers().iter().find(|own| own.field.equiv("Host"))?.value.as_str();
        ["127.0.0.1", "localhost"].iter().find(|own| host == format!("{own}:{}", self.port))?;
        let path = percent_decode_str(request.url().split('?').next()?.strip_prefix('/')?).decode_utf8().ok()?;
        let path = if path.is_empty() { "index.html" } else { &path };
        if let Some((rest, folder)) = self.model.as_ref().and_then(|own| Some((path.strip_prefix(&own.0)?, &own.1))) {
            return file_in(folder, rest);
        }
        let response = match self.site {
            Some(folder) => file_in(folder, path)?,
            None => Response::from_data(site::files().ok()?.iter().find(|(name, _)| *name == path)?.1).boxed(),
        };
        let kind = mime_guess::from_path(path).first_or_octet_stream();
        Some(response.with_header(Header::from_bytes("Content-Type", kind.essence_str()).ok()?))
    }
}

/// Answers in HTTP/1.0, after which a browser closes the connection. When several come at once, `tiny_http` may leave one
/// waiting for the thread of another, and would do so for as long as that is kept alive.
fn respond(request: Request, response: ResponseBox) -> std::io::Result<()> {
    let is_head = *request.method() == Method::Head;
    let mut connection = request.into_writer();
    response.raw_print(&mut connection, HTTPVersion(1, 0), &[], is_head, None)?;
    connection.flush()
}

fn main_file(model: &Path) -> Result<PathBuf> {
    let whole = std::path::absolute(model).and_then(|own| own.metadata().map(|_| own));
    let whole = whole.map_err(|error| failed(model, error))?;
    let mut candidates = [whole.clone()].into_iter().chain(MAIN_FILES.map(|name| whole.join(name)));
    candidates.find(|own| own.is_file()).ok_or_else(|| failed(model, "name the model's file in this folder"))
}

impl Job<'_> {
    /// It runs until it is stopped.
    pub fn serve(&self, model: Option<&Path>, site: Option<&Path>, port: u16) -> Result<()> {
        match site {
            Some(folder) if !folder.join("index.html").is_file() => return Err(failed(folder, "it has no index.html")),
            Some(_) => {}
            None => _ = site::files()?,
        }
        let file = model.map(main_file).transpose()?;
        let server = Server::http(("127.0.0.1", port));
        let server = server.map_err(|error| Error::bad_option(format!("cannot listen on port {port}: {error}")))?;
        let mut host =
            Host { site, model: None, port: server.server_addr().to_ip().map_or(port, |address| address.port()) };
        let mut url = format!("http://127.0.0.1:{}/", host.port);
        if let Some((file, folder)) = file.as_ref().and_then(|file| Some((file, file.parent()?))) {
            let [outer, name] =
                [folder, file].map(|path| path.file_name().unwrap_or("model".as_ref()).to_string_lossy());
            let secret = RandomState::new().hash_one(());
            let stored_form = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
            url += &format!(
                "?url={}",
                stored_form(&format!("{secret:016x}/{}/{}", stored_form(&outer), stored_form(&name)))
            );
            host.model = Some((format!("{secret:016x}/{outer}/"), folder.into()));
        }
        self.console.print(&url)?;
        if std::io::stdout().is_terminal() {
            self.tell("Ctrl+C stops the server.");
            open::that_detached(&url).unwrap_or_else(|_| self.tell("Open that address in a browser."));
        }
        loop {
            interrupt::poll();
            if let Some(request) = server.recv_timeout(PATIENCE).map_err(Error::new)? {
                let response = host.response(&request).unwrap_or_else(|| Response::empty(404).boxed());
                std::thread::spawn(move || respond(request, response));
            }
        }
    }
}
