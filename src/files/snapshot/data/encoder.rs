//! From a serde value to bytes.
//!
//! A struct is a map from its fields' names. A variant is its name, or a map from that to its contents.

use serde::{Serialize, Serializer, ser};

use super::{Error, deeper, tag};

type Done = Result<(), Error>;

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    value.serialize(Encoder { bytes: &mut bytes, depth: 0, open: 0 }).map(|()| bytes)
}

struct Encoder<'a> {
    bytes: &'a mut Vec<u8>,
    depth: usize,
    /// The lists and maps that it has begun and must end.
    open: usize,
}

impl Encoder<'_> {
    fn put(self, tag: u8, payload: &[u8]) -> Done {
        self.bytes.push(tag);
        self.bytes.extend(payload);
        Ok(())
    }

    /// Seven bits to a byte, the lowest first. The top bit says that more follow.
    fn number(&mut self, tag: u8, mut number: u128) {
        self.bytes.push(tag);
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }

    fn sized(mut self, tag: u8, bytes: &[u8]) -> Done {
        self.number(tag, bytes.len() as u128);
        self.bytes.extend(bytes);
        Ok(())
    }

    fn begin(self, tag: u8) -> Result<Self, Error> {
        self.bytes.push(tag);
        Ok(Self { depth: deeper(self.depth)?, open: self.open + 1, ..self })
    }

    fn variant(self, name: &str) -> Result<Self, Error> {
        let mut map = self.begin(tag::MAP)?;
        map.item(name).map(|()| map)
    }

    fn item(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        value.serialize(Encoder { bytes: self.bytes, depth: self.depth, open: 0 })
    }

    fn finish(self) -> Done {
        self.bytes.extend(std::iter::repeat_n(tag::END, self.open));
        Ok(())
    }
}

macro_rules! widened {
    ($wide:ident: $($method:ident $type:ty),+) => {$(
        fn $method(self, value: $type) -> Done {
            self.$wide(value.into())
        }
    )+};
}

impl Serializer for Encoder<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    widened!(serialize_i128: serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    widened!(serialize_u128: serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);

    fn serialize_bool(self, value: bool) -> Done {
        self.put(if value { tag::TRUE } else { tag::FALSE }, &[])
    }

    fn serialize_i128(mut self, value: i128) -> Done {
        let (tag, number) = if value < 0 { (tag::NEGATIVE, !value) } else { (tag::NATURAL, value) };
        self.number(tag, number as u128);
        Ok(())
    }

    fn serialize_u128(mut self, value: u128) -> Done {
        self.number(tag::NATURAL, value);
        Ok(())
    }

    fn serialize_f32(self, value: f32) -> Done {
        self.put(tag::F32, &value.to_le_bytes())
    }

    fn serialize_f64(self, value: f64) -> Done {
        self.put(tag::F64, &value.to_le_bytes())
    }

    fn serialize_char(self, value: char) -> Done {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Done {
        self.sized(tag::TEXT, value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Done {
        self.sized(tag::BYTES, value)
    }

    fn serialize_none(self) -> Done {
        self.put(tag::NONE, &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.begin(tag::SOME)?.item(value)
    }

    fn serialize_unit(self) -> Done {
        self.put(tag::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Done {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Done {
        let mut map = self.variant(variant)?;
        map.item(value).and_then(|()| map.finish())
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.begin(tag::LIST)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        self.begin(tag::LIST)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.begin(tag::LIST)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Self, Error> {
        self.variant(variant)?.begin(tag::LIST)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        self.begin(tag::MAP)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.begin(tag::MAP)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Self, Error> {
        self.variant(variant)?.begin(tag::MAP)
    }
}

/// Implements a trait of serde's whose methods each add an item, some after a key.
macro_rules! compound {
    ($($trait:ident: $($method:ident($($key:ident)?))+;)+) => {$(
        impl ser::$trait for Encoder<'_> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Done {
                $(self.item($key)?;)?
                self.item(value)
            })+

            fn end(self) -> Done {
                self.finish()
            }
        }
    )+};
}

compound! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(key);
    SerializeStructVariant: serialize_field(key);
}
