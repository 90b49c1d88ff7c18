//! Gathers the codes of blocks from the fields that hold their bits, eight codes at a time.

/// Times a byte, this is that byte eight times.
const EACH_BYTE: u64 = u64::MAX / 0xff;

/// Where a block has its codes.
pub enum Codes {
    /// Each is its bits from all the fields, plus a number. A sum wraps around at 256.
    InFields(&'static [Field], u8),
    /// Gives the code of the element at this position in a block.
    OneByOne(fn(&[u8], usize) -> u8),
}

/// Some bits of every code. From `start` on, each `run` of bytes has those of as many codes in its lowest bits, and
/// then those of the next as many in the bits above.
pub struct Field {
    pub start: usize,
    /// A multiple of 8, or 1 for a field of one bit.
    pub run: usize,
    pub bits: usize,
    /// How many bits of a code lie below these.
    pub place: usize,
}

/// Where a field has its bits of eight neighbouring codes.
struct Source {
    byte: usize,
    /// It is `None` if they are the bits of that one byte. Otherwise they lie this high in eight bytes.
    shift: Option<usize>,
    mask: u64,
    place: usize,
}

impl Field {
    fn source_of(&self, position: usize) -> Source {
        let Self { start, run, bits, place } = *self;
        let layers = 8 / bits;
        Source {
            byte: start + position / (run * layers) * run + position % run,
            shift: (run > 1).then_some(position / run % layers * bits),
            mask: EACH_BYTE * ((1 << bits) - 1),
            place,
        }
    }
}

impl Source {
    /// The bits in their places, with a byte for each code.
    #[inline(always)]
    fn read(&self, block: &[u8]) -> u64 {
        let lowest = match self.shift {
            Some(shift) => block[self.byte..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) >> shift,
            // Each copy of the byte keeps another of its bits, which a sum then carries to the top.
            None => (((EACH_BYTE * u64::from(block[self.byte])) & 0x8040_2010_0804_0201) + EACH_BYTE * 0x7f) >> 7,
        };
        (lowest & self.mask) << self.place
    }
}

/// The sums of the words' bytes, none of which carries into the next.
fn add_bytes(left: u64, right: u64) -> u64 {
    const TOPS: u64 = EACH_BYTE * 0x80;
    ((left & !TOPS) + (right & !TOPS)) ^ ((left ^ right) & TOPS)
}

/// Moves eight codes of `bits`, each in a byte, side by side into the word's first bytes.
#[inline(always)]
fn close_up(codes: u64, bits: usize) -> u64 {
    let join = |word: u64, firsts: u64, gap: usize| word & firsts | (word & !firsts) >> gap;
    let gap = 8 - bits;
    let pairs = join(codes, 0x00ff_00ff_00ff_00ff, gap);
    join(join(pairs, 0x0000_ffff_0000_ffff, 2 * gap), 0xffff_ffff, 4 * gap)
}

impl Codes {
    /// The codes of blocks of so many `elements`, in `bits` each and with the lowest bits of a byte first.
    pub fn packed(&self, blocks: std::slice::ChunksExact<u8>, elements: usize, bits: usize) -> Vec<u8> {
        let length = blocks.len() * (elements / 8 * bits);
        // Each word is written whole, and the next overwrites its empty end.
        let mut packed = vec![0; length + size_of::<u64>()];
        let mut filled = 0;
        let mut push = |codes: u64| {
            packed[filled..][..size_of::<u64>()].copy_from_slice(&close_up(codes, bits).to_le_bytes());
            filled += bits;
        };
        let positions = (0..elements).step_by(8);
        match *self {
            Self::InFields(fields, addend) => {
                let sources_of = |position| fields.iter().map(move |field| field.source_of(position));
                let sources: Vec<Source> = positions.flat_map(sources_of).collect();
                for block in blocks {
                    for sources in sources.chunks(fields.len()) {
                        let codes = sources.iter().fold(0, |codes, source| codes | source.read(block));
                        push(add_bytes(codes, EACH_BYTE * u64::from(addend)));
                    }
                }
            }
            Self::OneByOne(code) => {
                for block in blocks {
                    for position in positions.clone() {
                        push(u64::from_le_bytes(std::array::from_fn(|index| code(block, position + index))));
                    }
                }
            }
        }
        packed.truncate(length);
        packed
    }
}
