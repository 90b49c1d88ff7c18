//! Follows a pickle's opcodes as Python would, except that it imports nothing and calls nothing.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_files::{Cursor, File, damage};
use tensorlathe_ir::{Error, Result, interrupt};

use crate::object::{Call, Id, Object, Objects};

/// A tensor takes about 30 opcodes and 15 objects.
const MOST_OPCODES: u32 = 20_000_000;
const MOST_OBJECTS: usize = 8_000_000;
/// A shared tuple's items are copied into each call that takes it.
const MOST_ARGUMENTS: usize = 20_000_000;
const MOST_NAME_BYTES: usize = 1024;
const OPCODES_BETWEEN_POLLS: u32 = 1 << 16;
const STOP: u8 = b'.';

/// Reads the pickle that `input` is at into `objects`, and gives its value.
pub fn unpickle(input: &mut Cursor, objects: &mut Objects) -> Result<Id> {
    let mut machine =
        Machine { input, objects, stack: vec![], marks: vec![], memo: HashMap::new(), copied_arguments: 0 };
    for count in 0..MOST_OPCODES {
        if count.is_multiple_of(OPCODES_BETWEEN_POLLS) {
            interrupt::poll();
        }
        match machine.input.unsigned(1)? as u8 {
            STOP => return machine.pop(),
            opcode => machine.step(opcode)?,
        }
    }
    Err(past_limit!("the pickle is past the limit of {MOST_OPCODES} opcodes"))
}

struct Machine<'a> {
    input: &'a mut Cursor,
    objects: &'a mut Objects,
    stack: Vec<Id>,
    /// The height of the stack at each open `MARK`.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
    copied_arguments: usize,
}

impl Machine<'_> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        let object = match opcode {
            // PROTO, FRAME and READONLY_BUFFER change nothing here.
            0x80 => return self.input.unsigned(1).map(drop),
            0x95 => return self.input.unsigned(8).map(drop),
            0x98 => return Ok(()),
            b'(' | b'0' | b'1' | b'2' => return self.rearrange(opcode),
            b'p' | b'q' | b'r' | 0x94 => return self.remember(opcode),
            b'g' | b'h' | b'j' => return self.recall(opcode),
            b'a' | b'e' | 0x90 | b's' | b'u' | b'b' => return self.fill(opcode),
            // EMPTY_TUPLE, EMPTY_LIST and EMPTY_SET; TUPLE, LIST and FROZENSET; TUPLE1 to TUPLE3.
            b')' | b']' | 0x8f => Object::Sequence(vec![]),
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_to_mark()?),
            0x85..=0x87 => Object::Sequence(self.pop_last(usize::from(opcode - 0x84))?),
            // EMPTY_DICT and DICT.
            b'}' => Object::Dict(vec![]),
            b'd' => Object::Dict(self.pop_pairs()?),
            b'c' | 0x93 | 0x82..=0x84 => self.global(opcode)?,
            b'R' | 0x81 | 0x92 | b'o' | b'i' => self.call(opcode)?,
            // BINPERSID and PERSID.
            b'Q' => Object::Persistent(self.pop()?),
            b'P' => {
                let key = Object::Text(self.input.line()?);
                Object::Persistent(self.add(key)?)
            }
            _ => self.literal(opcode)?,
        };
        let id = self.add(object)?;
        self.stack.push(id);
        Ok(())
    }

    fn literal(&mut self, opcode: u8) -> Result<Object> {
        let text = |bytes: Vec<u8>| Object::Text(String::from_utf8_lossy(&bytes).into_owned());
        Ok(match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(opcode == 0x88),
            // BININT1, BININT2, BININT, LONG1 and LONG4.
            b'K' => Object::Int(self.input.unsigned(1)? as i64),
            b'M' => Object::Int(self.input.unsigned(2)? as i64),
            b'J' => Object::Int((self.input.unsigned(4)? as i32).into()),
            0x8a => long_integer(&self.input.counted(1)?),
            0x8b => long_integer(&self.input.counted(4)?),
            // BINFLOAT is big-endian.
            b'G' => Object::Float(f64::from_bits(self.input.unsigned(8)?.swap_bytes())),
            // SHORT_BINUNICODE, BINUNICODE and BINUNICODE8.
            0x8c => text(self.input.counted(1)?),
            b'X' => text(self.input.counted(4)?),
            0x8d => text(self.input.counted(8)?),
            // SHORT_BINSTRING and BINSTRING.
            b'U' => python_2_string(self.input.counted(1)?, &self.input.file),
            b'T' => python_2_string(self.input.counted(4)?, &self.input.file),
            // SHORT_BINBYTES, BINBYTES, BINBYTES8 and BYTEARRAY8.
            b'C' => self.bytes(1)?,
            b'B' => self.bytes(4)?,
            0x8e | 0x96 => self.bytes(8)?,
            b'I' | b'L' | b'F' | b'S' | b'V' => self.literal_in_a_line(opcode)?,
            0x97 => unsupported!("the pickle refers to a buffer that was passed outside it"),
            _ => return Err(self.damaged(&format!("{opcode:#04x} is no opcode"))),
        })
    }

    /// INT, LONG, FLOAT, STRING and UNICODE, of protocol 0. Escapes in a text are left as they are.
    fn literal_in_a_line(&mut self, opcode: u8) -> Result<Object> {
        let line = self.input.line()?;
        Ok(match (opcode, line.as_str()) {
            (b'I', "00" | "01") => Object::Bool(line == "01"),
            (b'I' | b'L', _) => line.trim_end_matches('L').parse().map_or(Object::LongInt(line), Object::Int),
            (b'F', _) => Object::Float(line.parse().map_err(|_| self.damaged("a float is not a number"))?),
            (b'S', _) => Object::Text(line.trim_matches(['\'', '"']).into()),
            _ => Object::Text(line),
        })
    }

    fn bytes(&mut self, width: usize) -> Result<Object> {
        let length = self.input.unsigned(width)?;
        Ok(Object::Bytes(self.input.skip(length)?.into()))
    }

    /// GLOBAL and INST, STACK_GLOBAL, and EXT1 to EXT4.
    fn global(&mut self, opcode: u8) -> Result<Object> {
        let name = match opcode {
            b'c' | b'i' => format!("{}.{}", self.input.line()?, self.input.line()?),
            0x93 => {
                let parts = self.pop_last(2)?;
                let (Some(module), Some(name)) = (self.objects.text(parts[0]), self.objects.text(parts[1])) else {
                    return Err(self.damaged("a global's name is not text"));
                };
                format!("{module}.{name}")
            }
            _ => format!("copyreg.extension_{}", self.input.unsigned(1 << (opcode - 0x82))?),
        };
        ensure_limit!(name.len() <= MOST_NAME_BYTES, "a global's name is past the limit of {MOST_NAME_BYTES} bytes");
        self.objects.globals.insert(name.clone());
        Ok(Object::Global(name))
    }

    /// INST and OBJ; REDUCE, NEWOBJ and NEWOBJ_EX.
    fn call(&mut self, opcode: u8) -> Result<Object> {
        let mut operands = match opcode {
            b'i' => {
                let class = self.global(opcode)?;
                [vec![self.add(class)?], self.pop_to_mark()?].concat()
            }
            b'o' => self.pop_to_mark()?,
            _ => {
                let popped = self.pop_last(if opcode == 0x92 { 3 } else { 2 })?;
                let arguments = self.objects.sequence(popped[1]).unwrap_or(&popped[1..2]);
                self.copied_arguments += arguments.len();
                [&popped[..1], arguments, &popped[2..]].concat()
            }
        };
        let are_few = self.copied_arguments <= MOST_ARGUMENTS;
        ensure_limit!(are_few, "the pickle's calls are past the limit of {MOST_ARGUMENTS} arguments");
        if operands.is_empty() {
            return Err(self.damaged("an object has no class"));
        }
        let callable = operands.remove(0);
        Ok(Object::Call(Call { callable, arguments: operands, state: None, items: vec![], entries: vec![] }.into()))
    }

    /// APPEND, APPENDS and ADDITEMS; SETITEM and SETITEMS; BUILD.
    fn fill(&mut self, opcode: u8) -> Result<()> {
        let operands = match opcode {
            b'a' | b'b' => self.pop_last(1)?,
            b's' => self.pop_last(2)?,
            b'u' => self.pop_pairs()?,
            _ => self.pop_to_mark()?,
        };
        let target = self.top()?;
        match (&mut self.objects.table[target.0 as usize], opcode) {
            (Object::Call(call), b'b') => call.state = Some(operands[0]),
            (Object::Call(call), b's' | b'u') => call.entries.extend(operands),
            (Object::Call(call), _) => call.items.extend(operands),
            (Object::Dict(items), b's' | b'u') | (Object::Sequence(items), b'a' | b'e' | 0x90) => {
                items.extend(operands)
            }
            // Python would change what it imported, which might then do anything.
            (Object::Global(_), _) => _ = self.objects.globals.insert("builtins.setattr".into()),
            (Object::Persistent(_), _) => {}
            _ => return Err(self.damaged("something is added to an object that cannot hold it")),
        }
        Ok(())
    }

    /// MARK, POP, POP_MARK and DUP.
    fn rearrange(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.height() > 0 => _ = self.pop()?,
            b'0' | b'1' => _ = self.pop_to_mark()?,
            _ => self.stack.push(self.top()?),
        }
        Ok(())
    }

    /// PUT, BINPUT, LONG_BINPUT and MEMOIZE.
    fn remember(&mut self, opcode: u8) -> Result<()> {
        let key = if opcode == 0x94 { self.memo.len() as u64 } else { self.memo_key(opcode)? };
        ensure_limit!(self.memo.len() < MOST_OBJECTS, "the pickle's memo is past the limit of {MOST_OBJECTS} objects");
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    /// GET, BINGET and LONG_BINGET.
    fn recall(&mut self, opcode: u8) -> Result<()> {
        let key = self.memo_key(opcode)?;
        self.stack.push(*self.memo.get(&key).ok_or_else(|| self.damaged("it refers to an object that it lacks"))?);
        Ok(())
    }

    fn memo_key(&mut self, opcode: u8) -> Result<u64> {
        match opcode {
            b'q' | b'h' => self.input.unsigned(1),
            b'r' | b'j' => self.input.unsigned(4),
            _ => self.input.line()?.parse().map_err(|_| self.damaged("a key of the memo is not a number")),
        }
    }

    fn add(&mut self, object: Object) -> Result<Id> {
        let count = self.objects.table.len();
        ensure_limit!(count < MOST_OBJECTS, "the pickle is past the limit of {MOST_OBJECTS} objects");
        self.objects.table.push(object);
        Ok(Id(count as u32))
    }

    /// How many objects lie above the last mark.
    fn height(&self) -> usize {
        self.stack.len() - self.marks.last().unwrap_or(&0)
    }

    fn top(&self) -> Result<Id> {
        let top = self.stack.last().filter(|_| self.height() > 0);
        top.copied().ok_or_else(|| self.damaged("an opcode lacks its operand"))
    }

    fn pop(&mut self) -> Result<Id> {
        Ok(self.pop_last(1)?[0])
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>> {
        if self.height() < count {
            return Err(self.damaged("an opcode lacks its operand"));
        }
        Ok(self.stack.split_off(self.stack.len() - count))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().ok_or_else(|| self.damaged("an opcode lacks its mark"))?;
        Ok(self.stack.split_off(mark))
    }

    fn pop_pairs(&mut self) -> Result<Vec<Id>> {
        let items = self.pop_to_mark()?;
        if items.len().is_multiple_of(2) { Ok(items) } else { Err(self.damaged("a key has no value")) }
    }

    fn damaged(&self, cause: &str) -> Error {
        damage::damaged("the pickle", &format_args!("before byte {}, {cause}", self.input.position))
    }
}

/// An integer in little-endian two's complement. One past 128 bits is shown by its size.
fn long_integer(bytes: &[u8]) -> Object {
    let is_negative = bytes.last().is_some_and(|last| *last >= 0x80);
    let mut widened = [if is_negative { 0xff } else { 0 }; 16];
    let Some(low) = widened.get_mut(..bytes.len()) else {
        return Object::LongInt(format!("an integer of {} bytes", bytes.len()));
    };
    low.copy_from_slice(bytes);
    let number = i128::from_le_bytes(widened);
    i64::try_from(number).map_or_else(|_| Object::LongInt(number.to_string()), Object::Int)
}

/// Python 2 had one type for text and for bytes.
fn python_2_string(bytes: Vec<u8>, file: &File) -> Object {
    match String::from_utf8(bytes) {
        Ok(text) => Object::Text(text),
        Err(error) => Object::Bytes(File::new(&file.path, Arc::new(Bytes::from(error.into_bytes()))).into()),
    }
}
