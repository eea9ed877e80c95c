//! From bytes to a serde value.
//!
//! The bytes say what each value is, so nearly every request is answered with whatever comes next.

use serde::{
    Deserializer,
    de::{
        DeserializeOwned, DeserializeSeed, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::MapAccessDeserializer,
    },
    forward_to_deserialize_any,
};

use super::{Error, deeper, tag};

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    T::deserialize(&mut Decoder { rest: bytes, depth: 0 })
}

struct Decoder<'a> {
    rest: &'a [u8],
    depth: usize,
}

fn damaged() -> Error {
    Error::custom("it is damaged")
}

impl<'a> Decoder<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.rest.split_off(..N).and_then(|bytes| bytes.try_into().ok()).ok_or_else(damaged)
    }

    /// Passes over the next byte if it is `tag`.
    fn skips(&mut self, tag: u8) -> bool {
        self.rest.strip_prefix(&[tag]).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<u128, Error> {
        let mut number = 0;
        for shift in (0..u128::BITS).step_by(7) {
            let [byte] = self.take()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged())
    }

    fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let length = self.number()?.try_into().map_err(|_| damaged())?;
        self.rest.split_off(..length).ok_or_else(damaged)
    }

    fn text(&mut self) -> Result<&'a str, Error> {
        str::from_utf8(self.bytes()?).map_err(|_| damaged())
    }

    /// Has `read` take what lies within a value.
    fn within<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.depth = deeper(self.depth)?;
        read(self).inspect(|_| self.depth -= 1)
    }

    /// The same for a list or a map, of which nothing may be left.
    fn all<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let value = self.within(read)?;
        if self.skips(tag::END) { Ok(value) } else { Err(Error::custom("it has more items than that")) }
    }
}

impl<'a> Deserializer<'a> for &mut Decoder<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.take::<1>()?[0] {
            tag::UNIT => visitor.visit_unit(),
            tag::FALSE => visitor.visit_bool(false),
            tag::TRUE => visitor.visit_bool(true),
            tag::NATURAL => match self.number()? {
                number if number <= u64::MAX.into() => visitor.visit_u64(number as u64),
                number => visitor.visit_u128(number),
            },
            tag::NEGATIVE => match !(self.number()? as i128) {
                number if number >= i64::MIN.into() => visitor.visit_i64(number as i64),
                number => visitor.visit_i128(number),
            },
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.take()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.take()?)),
            tag::TEXT => visitor.visit_borrowed_str(self.text()?),
            tag::BYTES => visitor.visit_borrowed_bytes(self.bytes()?),
            tag::NONE => visitor.visit_none(),
            tag::SOME => self.within(|inner| visitor.visit_some(inner)),
            tag::LIST => self.all(|items| visitor.visit_seq(items)),
            tag::MAP => self.all(|entries| visitor.visit_map(entries)),
            _ => Err(damaged()),
        }
    }

    /// A field that has become optional since the file was saved is there.
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.rest.first() {
            Some(&(tag::NONE | tag::SOME)) => self.deserialize_any(visitor),
            _ => self.within(|inner| visitor.visit_some(inner)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        if self.skips(tag::TEXT) {
            visitor.visit_enum(self.text()?.into_deserializer())
        } else if self.skips(tag::MAP) {
            self.all(|entry| visitor.visit_enum(MapAccessDeserializer::new(entry)))
        } else {
            self.deserialize_any(visitor)
        }
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}

impl<'a> SeqAccess<'a> for Decoder<'a> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        if self.rest.first() == Some(&tag::END) { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'a> MapAccess<'a> for Decoder<'a> {
    type Error = Error;

    fn next_key_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self)
    }
}
