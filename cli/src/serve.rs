//! Serves the page, and a model for it, on loopback.

use std::borrow::Cow;
use std::fs::File;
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

/// How often a server that has no requests checks whether it has been interrupted.
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// The files by which the page opens a folder.
const MAIN_FILES: [&str; 4] = ["saved_model.pb", "saved_model.pbtxt", "model.json", "config.json"];
/// These make the page cross-origin isolated, which lets it have threads.
const ISOLATION: [(&str, &str); 2] =
    [("Cross-Origin-Opener-Policy", "same-origin"), ("Cross-Origin-Embedder-Policy", "require-corp")];

/// What the server offers.
struct Host<'a> {
    /// The folder of a built site, or `None` for the site that is in this program.
    site: Option<&'a Path>,
    model: Option<ServedModel>,
    port: u16,
}

/// A model's folder, which is served under a path that no other page can guess.
struct ServedModel {
    folder: PathBuf,
    /// The start of the decoded path of each request for one of its files.
    prefix: String,
    /// The address of the model's main file, relative to the page.
    url: String,
}

impl ServedModel {
    fn new(main_file: &Path) -> Option<Self> {
        let folder = main_file.parent()?;
        let folder_name = last_component(folder);
        let file_name = last_component(main_file);
        let secret = RandomState::new().hash_one(());
        Some(Self {
            folder: folder.into(),
            prefix: format!("{secret:016x}/{folder_name}/"),
            url: format!("{secret:016x}/{}/{}", percent_encoded(&folder_name), percent_encoded(&file_name)),
        })
    }
}

fn last_component(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or("model".as_ref()).to_string_lossy()
}

fn percent_encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Host<'_> {
    /// The address that opens the page, with the model in it if there is one.
    fn page_url(&self) -> String {
        let mut url = format!("http://127.0.0.1:{}/", self.port);
        if let Some(model) = &self.model {
            url += &format!("?url={}", percent_encoded(&model.url));
        }
        url
    }

    /// The file that is asked for, or `None` if there is none or the request is refused.
    fn response(&self, request: &Request) -> Option<ResponseBox> {
        if !self.is_addressed_by(request) {
            return None;
        }
        let encoded_path = request.url().split('?').next()?.strip_prefix('/')?;
        let path = percent_decode_str(encoded_path).decode_utf8().ok()?;
        if let Some(model) = &self.model
            && let Some(path_in_folder) = path.strip_prefix(&model.prefix)
        {
            return file_in(&model.folder, path_in_folder);
        }
        self.site_file(if path.is_empty() { "index.html" } else { &path })
    }

    /// Whether a request names this server as its host. Another site could point its own name at this address.
    fn is_addressed_by(&self, request: &Request) -> bool {
        let Some(host) = request.headers().iter().find(|header| header.field.equiv("Host")) else { return false };
        ["127.0.0.1", "localhost"].iter().any(|name| host.value.as_str() == format!("{name}:{}", self.port))
    }

    fn site_file(&self, path: &str) -> Option<ResponseBox> {
        let mut response = match self.site {
            Some(folder) => file_in(folder, path)?,
            None => {
                let (_, bytes) = site::files().ok()?.iter().find(|(name, _)| *name == path)?;
                Response::from_data(*bytes).boxed()
            }
        };
        let media_type = mime_guess::from_path(path).first_or_octet_stream();
        for (name, value) in [("Content-Type", media_type.essence_str())].into_iter().chain(ISOLATION) {
            response.add_header(Header::from_bytes(name, value).ok()?);
        }
        Some(response)
    }
}

/// A file of `folder`. A path that could lead out of it, by `..` or from the root, is refused.
fn file_in(folder: &Path, relative_path: &str) -> Option<ResponseBox> {
    let stays_in_folder = Path::new(relative_path).components().all(|part| matches!(part, Component::Normal(_)));
    let path = folder.join(relative_path);
    if !stays_in_folder || !path.is_file() {
        return None;
    }
    Some(Response::from_file(File::open(path).ok()?).boxed())
}

/// Answers in HTTP/1.0, after which a browser closes the connection. When several come at once, `tiny_http` may leave
/// one waiting for the thread of another, and would do so for as long as that is kept alive.
fn respond(request: Request, response: ResponseBox) -> std::io::Result<()> {
    let is_head = *request.method() == Method::Head;
    let mut connection = request.into_writer();
    response.raw_print(&mut connection, HTTPVersion(1, 0), &[], is_head, None)?;
    connection.flush()
}

/// The absolute path of the file that the page should open, for a model that is a file or a folder.
fn main_file(model: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(model).map_err(|error| failed(model, error))?;
    let metadata = path.metadata().map_err(|error| failed(model, error))?;
    if metadata.is_file() {
        return Ok(path);
    }
    let mut candidates = MAIN_FILES.iter().map(|name| path.join(name));
    candidates.find(|file| file.is_file()).ok_or_else(|| failed(model, "name the model's file in this folder"))
}

/// Fails unless there is a page to serve, in the given folder or else in this program.
fn check_site(site: Option<&Path>) -> Result<()> {
    match site {
        Some(folder) if folder.join("index.html").is_file() => Ok(()),
        Some(folder) => Err(failed(folder, "it has no index.html")),
        None => site::files().map(drop),
    }
}

impl Job<'_> {
    /// Prints the page's address, and serves it until the job is interrupted. Port 0 stands for any that is free.
    pub fn serve(&self, model: Option<&Path>, site: Option<&Path>, port: u16) -> Result<()> {
        check_site(site)?;
        let main_file = model.map(main_file).transpose()?;
        let server = Server::http(("127.0.0.1", port))
            .map_err(|error| Error::bad_option(format!("cannot listen on port {port}: {error}")))?;
        let port = server.server_addr().to_ip().map_or(port, |address| address.port());
        let host = Host { site, model: main_file.as_deref().and_then(ServedModel::new), port };
        self.announce(&host.page_url())?;
        loop {
            interrupt::poll();
            if let Some(request) = server.recv_timeout(POLL_PERIOD).map_err(Error::new)? {
                let response = host.response(&request).unwrap_or_else(|| Response::empty(404).boxed());
                std::thread::spawn(move || respond(request, response));
            }
        }
    }

    /// Prints the address. For a user at a terminal, it also opens it in a browser.
    fn announce(&self, url: &str) -> Result<()> {
        self.console.print(url)?;
        if std::io::stdout().is_terminal() {
            self.tell("Ctrl+C stops the server.");
            if open::that_detached(url).is_err() {
                self.tell("Open that address in a browser.");
            }
        }
        Ok(())
    }
}
