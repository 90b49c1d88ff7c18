//! A bundle: a zip of several models that work together, such as MediaPipe's `.task`. One member is open at a time.

use tensorlathe_files::{File, zip_in_place};
use tensorlathe_ir::Result;

/// A bundle may hold bundles, to this depth.
const MOST_DEPTH: usize = 3;
/// MediaPipe puts a few zeros before the zip, so that the first model in it is aligned.
const MOST_PADDING: usize = 64;
const MOST_MEMBERS: usize = 1000;

/// The models in a bundle, under their paths in it.
#[derive(Clone)]
pub struct Bundle {
    name: String,
    members: Vec<File>,
    /// The position of the member that is open.
    open: usize,
}

/// Where the zip starts, in a file that starts with `head`.
fn zip_start(head: &[u8]) -> Option<usize> {
    let start = head.iter().take(MOST_PADDING).position(|&byte| byte != 0)?;
    head[start..].starts_with(b"PK\x03\x04").then_some(start)
}

/// Any other zip is an archive, whose files are one model.
pub fn is_bundle(file: &File, head: &[u8]) -> bool {
    zip_start(head).is_some_and(|start| start > 0 || file.extension() == "task")
}

fn head_of(file: &File) -> Result<bytes::Bytes> {
    file.read(0, file.size().min(2 * MOST_PADDING as u64))
}

/// Adds the models in `zip` to `members`, with `folder` before their paths.
fn gather(zip: &File, folder: &str, depth: usize, is_model: fn(&File) -> bool, members: &mut Vec<File>) -> Result<()> {
    let start = zip_start(&head_of(zip)?).unwrap_or_default() as u64;
    // The zip's offsets may count from before the padding or from after it.
    let files = zip_in_place(zip).or_else(|_| zip_in_place(&zip.part(start, zip.size() - start)?))?;
    for file in files.all() {
        let path = format!("{folder}{}", file.path);
        if depth < MOST_DEPTH && is_bundle(file, &head_of(file)?) {
            gather(file, &format!("{path}/"), depth + 1, is_model, members)?;
        } else if is_model(file) {
            let mut member = file.clone();
            member.path = path;
            members.push(member);
        }
        ensure_limit!(members.len() <= MOST_MEMBERS, "the bundle is past the limit of {MOST_MEMBERS} models");
    }
    Ok(())
}

impl Bundle {
    #[inline(never)]
    pub fn read(file: &File, is_model: fn(&File) -> bool) -> Result<Self> {
        let mut members = Vec::new();
        gather(file, "", 1, is_model, &mut members)?;
        ensure!(!members.is_empty(), "the bundle holds no model");
        Ok(Self { name: file.name().into(), members, open: 0 })
    }

    /// The same bundle, open at the member of this path or name, or else at its first.
    #[inline(never)]
    pub fn at(&self, member: Option<&str>) -> Result<Self> {
        let Some(wanted) = member else { return Ok(Self { open: 0, ..self.clone() }) };
        let by_path = self.members.iter().position(|file| file.path == wanted);
        let Some(open) = by_path.or_else(|| self.members.iter().position(|file| file.name() == wanted)) else {
            return Err(bad_option!(
                "there is no member \"{wanted}\"; {} has [{}]",
                self.name,
                self.paths().join(", ")
            ));
        };
        Ok(Self { open, ..self.clone() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn open_member(&self) -> &File {
        &self.members[self.open]
    }

    /// The members' paths, with that of the open one first.
    pub fn paths(&self) -> Vec<String> {
        let mut paths: Vec<String> = self.members.iter().map(|file| file.path.clone()).collect();
        paths[..=self.open].rotate_right(1);
        paths
    }
}
