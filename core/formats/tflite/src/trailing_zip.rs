//! Finds the zip of labels and other files that may follow a model, without reading the model, and moves it.
//!
//! Its records are described at <https://pkware.cachefly.net/webdocs/casestudies/APPNOTE.TXT>.

use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_ir::Result;

const END_SIGNATURE: &[u8] = b"PK\x05\x06";
const ENTRY_SIGNATURE: &[u8] = b"PK\x01\x02";
/// The size of the last record, without its comment, and where it has the directory's size and offset.
const END_BYTES: usize = 22;
const DIRECTORY_SIZE: usize = 12;
const DIRECTORY_OFFSET: usize = 16;
const LONGEST_COMMENT: usize = 0xffff;
/// The size of a directory's entry, without the three texts that follow it, and where it has their lengths.
const ENTRY_BYTES: usize = 46;
const TEXT_LENGTHS: [usize; 3] = [28, 30, 32];
/// Where an entry has the offset of its file.
const FILE_OFFSET: usize = 42;

pub struct TrailingZip {
    /// Where its first file lies, and where its directory does.
    pub start: u64,
    pub directory_start: u64,
    /// The directory and the last record.
    directory: Bytes,
    /// The position of each offset in those, and how far past `start` it leads.
    offsets: Vec<(usize, u64)>,
}

fn number_at(bytes: &[u8], position: usize, size: usize) -> Option<usize> {
    Some(bytes.get(position..position + size)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

impl TrailingZip {
    #[inline(never)]
    pub fn find(file: &File) -> Result<Option<Self>> {
        let tail_start = file.size().saturating_sub((END_BYTES + LONGEST_COMMENT) as u64);
        let tail = file.read(tail_start, file.size() - tail_start)?;
        let is_end = |&at: &usize| {
            tail[at..].starts_with(END_SIGNATURE)
                && number_at(&tail, at + END_BYTES - 2, 2).is_some_and(|comment| at + END_BYTES + comment == tail.len())
        };
        let Some(end) = (0..tail.len()).rfind(is_end) else { return Ok(None) };
        let size = number_at(&tail, end + DIRECTORY_SIZE, 4).unwrap_or_default();
        let Some(directory_start) = (tail_start + end as u64).checked_sub(size as u64) else { return Ok(None) };
        Ok(Self::of_directory(file.read(directory_start, file.size() - directory_start)?, directory_start, size))
    }

    fn of_directory(directory: Bytes, directory_start: u64, size: usize) -> Option<Self> {
        let mut positions = vec![size + DIRECTORY_OFFSET];
        let mut entry = 0;
        while entry < size {
            directory[entry..].starts_with(ENTRY_SIGNATURE).then_some(())?;
            positions.push(entry + FILE_OFFSET);
            let lengths = TEXT_LENGTHS.map(|position| number_at(&directory, entry + position, 2));
            entry += ENTRY_BYTES + lengths.into_iter().sum::<Option<usize>>()?;
        }
        // The offsets count from the start of the model or from that of the zip, so only their differences tell.
        let stated: Vec<usize> = positions.iter().map(|&at| number_at(&directory, at, 4)).collect::<Option<_>>()?;
        let least = *stated.iter().min()?;
        let start = directory_start.checked_sub((stated[0] - least) as u64)?;
        let offsets = positions.into_iter().zip(stated.iter().map(|offset| (offset - least) as u64)).collect();
        Some(Self { start, directory_start, directory, offsets })
    }

    /// The directory and the last record, for a file in which the zip starts at `start`.
    pub fn directory_at(&self, start: u64) -> Vec<u8> {
        // Past 4 GiB the offsets can only count from the zip's own start, which readers accept too.
        let fits = self.offsets.iter().all(|(_, offset)| start + offset < u32::MAX.into());
        let mut directory = self.directory.to_vec();
        for &(position, offset) in &self.offsets {
            let moved = if fits { start + offset } else { offset };
            directory[position..][..4].copy_from_slice(&(moved as u32).to_le_bytes());
        }
        directory
    }

    /// The zip as a file of its own.
    pub fn read(&self, file: &File) -> Result<Bytes> {
        Ok([&file.read(self.start, self.directory_start - self.start)?[..], &self.directory_at(0)].concat().into())
    }
}
