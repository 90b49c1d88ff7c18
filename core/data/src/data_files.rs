//! Tells which of the files that a user gave hold data, and of what kind.

use tensorlathe_files::{File, Files, Notes, archive};
use tensorlathe_ir::{Error, Result};

/// The kinds of data file.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Npy,
    Npz,
    Table,
    Records,
    Image,
    Sound,
    Archive,
}

impl Kind {
    /// The kind that a file's name says.
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let (_, extension) = name.rsplit_once('.')?;
        Some(match extension {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "csv" | "tsv" => Self::Table,
            "png" | "jpg" | "jpeg" | "jpe" | "jfif" | "webp" | "bmp" => Self::Image,
            "wav" | "wave" => Self::Sound,
            "zip" | "tar" | "tgz" => Self::Archive,
            _ if name.ends_with(".tar.gz") => Self::Archive,
            // A shard's number or `.gz` may follow these.
            _ if name.contains(".tfrec") || name.contains(".record") => Self::Records,
            "gz" => Self::Archive,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub struct DataFile {
    pub file: File,
    pub kind: Kind,
}

/// Like [`unpacked_or_failed`], but an unreadable archive is an error.
fn unpacked(files: &Files, notes: &Notes) -> Result<Vec<File>> {
    let (plain_files, failures) = unpacked_or_failed(files, notes);
    failures.into_iter().next().map_or(Ok(plain_files), Err)
}

/// The files that are not hidden, with each archive's in its place, and an error for each archive that is unreadable.
pub fn unpacked_or_failed(files: &Files, notes: &Notes) -> (Vec<File>, Vec<Error>) {
    let mut plain_files = vec![];
    let mut failures = vec![];
    for file in files.visible(notes) {
        if Kind::of(file.name()) != Some(Kind::Archive) {
            plain_files.push(file.clone());
            continue;
        }
        match archive::unpacked(file) {
            Ok(contents) => plain_files.extend(contents.visible(notes).into_iter().cloned()),
            Err(error) => failures.push(error.in_file(&file.path)),
        }
    }
    (plain_files, failures)
}

/// Notes that a file was skipped. Files of one extension share a note, so that many of one kind do not hide a few of
/// another.
pub fn note_unread(file: &File, notes: &Notes) {
    let remark = match file.extension().as_str() {
        "" => "skipped, for want of an extension".into(),
        extension => format!("skipped, since .{extension} files are not read here"),
    };
    notes.add(&file.path, &remark);
}

/// The files that hold samples, in the order of their paths. There is at least one.
pub fn with_samples(files: &Files, notes: &Notes) -> Result<Vec<DataFile>> {
    let mut data_files = vec![];
    for file in unpacked(files, notes)? {
        match Kind::of(file.name()) {
            Some(kind) => data_files.push(DataFile { file, kind }),
            None => note_unread(&file, notes),
        }
    }
    if has_any(&data_files, &[Kind::Npy, Kind::Npz, Kind::Records, Kind::Image]) {
        let remark = "skipped, since sound beside other samples is taken for their source";
        skip(&mut data_files, Kind::Sound, remark, notes);
    }
    if has_any(&data_files, &[Kind::Image, Kind::Sound]) {
        let remark = "skipped, since a table beside pictures or sound is taken for labels";
        skip(&mut data_files, Kind::Table, remark, notes);
    }
    let first_path = files.all().first().map_or("the calibration data", |file| &file.path);
    ensure!(
        !data_files.is_empty(),
        "{first_path}: calibration data is .npy, .npz, .csv, .tfrecord, WAV, or PNG, JPEG, WebP and BMP pictures"
    );
    data_files.sort_by(|a, b| a.file.path.cmp(&b.file.path));
    Ok(data_files)
}

fn has_any(data_files: &[DataFile], kinds: &[Kind]) -> bool {
    data_files.iter().any(|data_file| kinds.contains(&data_file.kind))
}

fn skip(data_files: &mut Vec<DataFile>, kind: Kind, remark: &str, notes: &Notes) {
    for skipped in data_files.extract_if(.., |data_file| data_file.kind == kind) {
        notes.add(&skipped.file.path, remark);
    }
}
