//! How each field of TFLite's schema is stored. A FlatBuffer does not tell a number from an offset by itself.
//!
//! A table's layout has a letter for each slot. A digit is a scalar of so many bytes. `b`, `h`, `i` and `l` are vectors
//! of 1, 2, 4 and 8 bytes, `s` is a string, and a capital stands for another table, as [`slot`] says.

pub type Layout = &'static str;

pub const MODEL: Layout = "4CGsBiMSXE";

/// The tables of the union `BuiltinOptions`, from code 1 on.
const OPTIONS: &str = "1441441,1444144,4ii,1,144441,411,11,11111b,4,41,11,1,4444,14411,4411,4,i,441,4,1,1,,44,,,,1,11,1,i,\
    111,444441,,,4,,11,,,1,,,,,,,,,14411,1,,,,,1,,1,4441,44,,4,,,44,,,,,144111,1111,144111,,,11,4,,1,,4,1,,,,,,,44,,,,,44,\
    44,4,,,,,,,111,11,4,,,14441444,411,,,,ss,,,88,i,1,,,,,,,,,,";
/// The same for `BuiltinOptions2`.
const LATER_OPTIONS: &str =
    "8,l,lll,llllb88l88l88l88i,s1s4ib,l4,1lll814,44,l,lll,8,lllli,lllll4,814,44,lll8l1,l,,1,4,s4b14,,i";

pub enum Slot {
    Scalar(usize),
    /// With the size of an element.
    Vector(usize),
    Text,
    Table(Layout),
    Tables(Layout),
    /// The layouts of its members, with commas between them. The slot before it says which one it is.
    Union(&'static str),
    /// A position in the file, past the flatbuffer. The slot after it has the length of the data there.
    Outside,
}

pub fn slot(letter: u8) -> Slot {
    match letter {
        b'b' => Slot::Vector(1),
        b'h' => Slot::Vector(2),
        b'i' => Slot::Vector(4),
        b'l' => Slot::Vector(8),
        b's' => Slot::Text,
        b'@' => Slot::Outside,
        // Op codes, subgraphs, buffers, metadata or a signature's ports, signatures, and external buffers with groups.
        b'C' => Slot::Tables("1s44"),
        b'G' => Slot::Tables("TiiPs4"),
        b'B' => Slot::Tables("b@8"),
        b'M' => Slot::Tables("s4"),
        b'S' => Slot::Tables("MMss4"),
        b'E' => Slot::Tables("4488s"),
        b'X' => Slot::Tables("s"),
        // Tensors, their quantization and its details, their sparsity with its levels and indices, and their variants.
        b'T' => Slot::Tables("i14sQ1Ri1V4"),
        b'Q' => Slot::Table("iiil1D4"),
        b'D' => Slot::Union("b,444i,444i"),
        b'R' => Slot::Table("iiL"),
        b'L' => Slot::Tables("141I1I"),
        b'I' => Slot::Union("i,h,b"),
        b'V' => Slot::Tables("i11"),
        // Operators, and their two unions of options.
        b'P' => Slot::Tables("4ii1Ob1bi@81N4"),
        b'O' => Slot::Union(OPTIONS),
        b'N' => Slot::Union(LATER_OPTIONS),
        digit => Slot::Scalar(usize::from(digit - b'0')),
    }
}
