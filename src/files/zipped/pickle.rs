//! A pickle, read as data.
//!
//! A pickle is a program for a stack machine, which in Python can call any function. Here a call only records what would be
//! called, and with which arguments. The objects lie in one list and name each other by their places in it, so that neither
//! depth nor cycles matter.

use foldhash::HashMap;
use neurula_tensor::{Error, Result, ensure};

/// A checkpoint takes about 30 for each tensor.
const MAX_INSTRUCTIONS: usize = 1 << 22;
/// The characters of a class's module, and of its name.
const MAX_NAME: usize = 200;

/// A place in [`Pickle::objects`].
pub type Id = usize;

pub enum Object<'a> {
    Integer(i64),
    Text(&'a str),
    /// A tuple, a list or a set.
    Sequence(Vec<Id>),
    /// The keys and the values, in turn.
    Dict(Vec<Id>),
    /// A class or a function, by its module and its name.
    Global(&'a str, &'a str),
    /// A function and a sequence of arguments.
    Call(Id, Id),
    /// Something that lies outside the pickle.
    Persistent(Id),
    None,
    /// A value that describes no tensor, such as a float.
    Other,
}

pub struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Id,
    /// The bytes after its end.
    pub rest: &'a [u8],
    stack: Vec<Id>,
    /// The heights of the stack at which groups begin.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

pub fn damaged() -> Error {
    Error::Format("its pickle is truncated or damaged".into())
}

impl<'a> Pickle<'a> {
    /// It fails at the first global that is not `known`, which gets its dotted name.
    pub fn read(bytes: &'a [u8], known: fn(&str) -> Result<()>) -> Result<Self> {
        let (objects, stack, marks, memo) = Default::default();
        let mut pickle = Self { objects, root: 0, rest: bytes, stack, marks, memo };
        for _ in 0..MAX_INSTRUCTIONS {
            match pickle.take(1)?[0] {
                b'.' => return Ok(Self { root: pickle.pop()?, ..pickle }),
                code => pickle.follow(code, known)?,
            }
        }
        Err(Error::Unsupported(format!("its pickle has over {MAX_INSTRUCTIONS} instructions")))
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(damaged)
    }

    /// An unsigned one of this many bytes.
    fn number(&mut self, width: usize) -> Result<usize> {
        let number = self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        usize::try_from(number).map_err(|_| damaged())
    }

    /// The bytes after their count, which has this `width`.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        self.number(width).and_then(|count| self.take(count))
    }

    fn line(&mut self) -> Result<&'a str> {
        let end = self.rest.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
        str::from_utf8(&self.take(end + 1)?[..end]).map_err(|_| damaged())
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(damaged)
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(damaged)
    }

    /// The last `count` objects, or those since the last mark.
    fn group(&mut self, count: Option<usize>) -> Result<Vec<Id>> {
        let start = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count));
        let start = start.filter(|&start| start <= self.stack.len()).ok_or_else(damaged)?;
        Ok(self.stack.split_off(start))
    }

    fn follow(&mut self, code: u8, known: fn(&str) -> Result<()>) -> Result<()> {
        if let Some(object) = self.make(code)? {
            if let Object::Global(module, name) = object {
                ensure!(
                    module.len().max(name.len()) <= MAX_NAME,
                    Format,
                    "its pickle has a name that is too long"
                );
                known(&format!("{module}.{name}"))?;
            }
            self.stack.push(self.objects.len());
            self.objects.push(object);
            return Ok(());
        }
        let width = if matches!(code, b'q' | b'h') { 1 } else { 4 };
        match code {
            // The protocol, and the length of a frame.
            0x80 => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),
            b'(' => self.marks.push(self.stack.len()),
            // An object's state holds no tensor of a model.
            b'0' | b'b' => drop(self.pop()?),
            b'1' => drop(self.group(None)?),
            b'q' | b'r' | 0x94 => {
                let key = if code == 0x94 { self.memo.len() } else { self.number(width)? };
                self.memo.insert(key, self.top()?);
            }
            b'h' | b'j' => {
                let key = self.number(width)?;
                self.stack.push(*self.memo.get(&key).ok_or_else(damaged)?);
            }
            b'a' => self.fill(Some(1))?,
            b's' => self.fill(Some(2))?,
            b'e' | b'u' | 0x90 => self.fill(None)?,
            _ => {
                return Err(Error::Format(format!(
                    "its pickle is damaged, or has the unknown instruction {code:#04x}"
                )));
            }
        }
        Ok(())
    }

    /// The new object, if the instruction makes one.
    fn make(&mut self, code: u8) -> Result<Option<Object<'a>>> {
        let text = |bytes| str::from_utf8(bytes).map_or(Object::Other, Object::Text);
        Ok(Some(match code {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Other,
            b'G' => self.take(8).map(|_| Object::Other)?,
            b'K' => Object::Integer(self.number(1)? as i64),
            b'M' => Object::Integer(self.number(2)? as i64),
            b'J' => Object::Integer((self.number(4)? as i32).into()),
            0x8a | 0x8b => match self.counted(if code == 0x8a { 1 } else { 4 })? {
                [low @ .., high] if low.len() < 8 => Object::Integer(
                    low.iter().rev().fold((*high as i8).into(), |all, &byte| all << 8 | i64::from(byte)),
                ),
                _ => Object::Other,
            },
            0x8c | b'U' | b'C' => text(self.counted(1)?),
            b'X' | b'T' | b'B' => text(self.counted(4)?),
            0x8d | 0x8e | 0x96 => text(self.counted(8)?),
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()),
            0x85..=0x87 => Object::Sequence(self.group(Some(usize::from(code - 0x84)))?),
            b't' | b'l' | 0x91 => Object::Sequence(self.group(None)?),
            b'}' => Object::Dict(Vec::new()),
            b'c' => Object::Global(self.line()?, self.line()?),
            0x93 => match [self.pop()?, self.pop()?].map(|id| &self.objects[id]) {
                [Object::Text(name), Object::Text(module)] => Object::Global(module, name),
                _ => return Err(damaged()),
            },
            b'Q' => Object::Persistent(self.pop()?),
            b'R' | 0x81 => {
                let (arguments, function) = (self.pop()?, self.pop()?);
                match self.objects[function] {
                    Object::Global("collections", "OrderedDict") => self.ordered_dict(arguments)?,
                    Object::Global("collections", "defaultdict") => Object::Dict(Vec::new()),
                    _ => Object::Call(function, arguments),
                }
            }
            _ => return Ok(None),
        }))
    }

    /// Python 3 fills one afterwards, and Python 2 gave it a list of pairs.
    fn ordered_dict(&mut self, arguments: Id) -> Result<Object<'a>> {
        let Some(&pairs) = self.sequence(arguments)?.first() else { return Ok(Object::Dict(Vec::new())) };
        let pair = |&pair: &Id| <[Id; 2]>::try_from(self.sequence(pair)?).map_err(|_| damaged());
        let entries = self.sequence(pairs)?.iter().map(pair).collect::<Result<Vec<_>>>()?.concat();
        // One list must not be copied many times.
        self.objects[pairs] = Object::Other;
        Ok(Object::Dict(entries))
    }

    /// Adds a group to the container below it.
    fn fill(&mut self, count: Option<usize>) -> Result<()> {
        let (items, container) = (self.group(count)?, self.top()?);
        match &mut self.objects[container] {
            Object::Sequence(own) => own.extend(items),
            Object::Dict(own) if items.len().is_multiple_of(2) => own.extend(items),
            Object::Call(..) => {}
            _ => return Err(damaged()),
        }
        Ok(())
    }

    pub fn sequence(&self, id: Id) -> Result<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Ok(items) } else { Err(damaged()) }
    }

    pub fn text(&self, id: Id) -> Result<&'a str> {
        if let Object::Text(text) = self.objects[id] { Ok(text) } else { Err(damaged()) }
    }

    pub fn count(&self, id: Id) -> Result<usize> {
        if let Object::Integer(number) = self.objects[id] {
            number.try_into().map_err(|_| damaged())
        } else {
            Err(damaged())
        }
    }

    /// The keys and the values of a dict, and none for any other object.
    pub fn entries(&self, id: Id) -> &[[Id; 2]] {
        if let Object::Dict(entries) = &self.objects[id] { entries.as_chunks().0 } else { &[] }
    }

    /// The value of a dict under `key`.
    pub fn get(&self, dict: Id, key: &str) -> Option<Id> {
        let is_key = |own: Id| matches!(self.objects[own], Object::Text(own) if own == key);
        self.entries(dict).iter().find(|entry| is_key(entry[0])).map(|entry| entry[1])
    }
}
