//! Varints, and columns of them.
//!
//! gzip gives a short code to each common byte. That does most for bytes of one kind, so sizes and
//! ages are kept apart from the events, and their low bits apart from their high ones.

use std::mem;

use prost::encoding::decode_varint;

use super::Fault;
use super::schema::Column;

const MORE: u8 = 0x80;
const CUT_SHORT: Fault = "ends within an event";

impl Column {
    #[inline(always)]
    pub fn push(&mut self, value: u64) {
        let rest = value >> 7;
        self.firsts.push(value as u8 | if rest != 0 { MORE } else { 0 });
        if rest != 0 {
            put_varint(&mut self.rests, rest);
        }
    }

    /// In bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.firsts.len() + self.rests.len()
    }

    /// Empties it into two that merge to what it was.
    pub fn take(&mut self) -> [Self; 2] {
        let Self { firsts, rests } = mem::take(self);
        [Self { firsts, ..Self::default() }, Self { rests, ..Self::default() }]
    }
}

#[derive(Default)]
pub struct ColumnReader<'a> {
    firsts: &'a [u8],
    rests: &'a [u8],
}

impl<'a> ColumnReader<'a> {
    pub fn new(column: &'a Option<Column>) -> Self {
        column
            .as_ref()
            .map_or_else(Self::default, |Column { firsts, rests }| Self { firsts, rests })
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<u64, Fault> {
        let &first = self.firsts.split_off_first().ok_or(CUT_SHORT)?;
        let rest = if first & MORE != 0 { take_varint(&mut self.rests)? } else { 0 };
        Ok(rest << 7 | u64::from(first & !MORE))
    }
}

/// prost's own is a call for each, and goes through `BufMut`.
#[inline(always)]
pub fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= MORE.into() {
        bytes.push(value as u8 | MORE);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[inline(always)]
pub fn take_varint(bytes: &mut &[u8]) -> Result<u64, Fault> {
    // prost's is a call, and most are this short.
    let (value, rest) = match **bytes {
        [low @ ..MORE, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..MORE, ref rest @ ..] => {
            (u64::from(low & !MORE) | u64::from(high) << 7, rest)
        }
        _ => return decode_varint(bytes).map_err(|_| CUT_SHORT),
    };
    *bytes = rest;
    Ok(value)
}
