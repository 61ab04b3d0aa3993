//! Findings as words: each field in its order, and a length before each list.

use core::slice;

use clearheap_alloc::address::Address;

use super::{Finding, Frame};
use crate::Message;
use crate::message::{put_bytes, take_bytes};

const WORD: usize = size_of::<usize>();

pub trait Field<'a>: Sized {
    fn put(&self, put: &mut dyn FnMut(usize));
    fn take(words: &mut &'a [usize]) -> Option<Self>;
}

/// Defines structs whose fields are all [`Field`]s.
macro_rules! records {
    ($($(#[$about:meta])* pub struct $name:ident $(<$a:lifetime>)? {
        $($(#[$field_about:meta])* pub $field:ident: $kind:ty,)*
    })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name $(<$a>)? { $($(#[$field_about])* pub $field: $kind,)* }

        impl<'a> $crate::check::encoding::Field<'a> for $name $(<$a>)? {
            fn put(&self, put: &mut dyn FnMut(usize)) {
                $($crate::check::encoding::Field::put(&self.$field, put);)*
            }

            fn take(words: &mut &'a [usize]) -> Option<Self> {
                Some(Self { $($field: $crate::check::encoding::Field::take(words)?,)* })
            }
        }
    )*};
}

/// Defines enums without fields.
macro_rules! choices {
    ($($(#[$about:meta])* pub enum $name:ident { $($(#[$case_about:meta])* $case:ident,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$case_about])* $case,)* }

        impl $crate::check::encoding::Field<'_> for $name {
            fn put(&self, put: &mut dyn FnMut(usize)) {
                put(*self as usize);
            }

            fn take(words: &mut &[usize]) -> Option<Self> {
                [$(Self::$case),*].get(*words.split_off_first()?).copied()
            }
        }
    )*};
}

pub(super) use {choices, records};

macro_rules! single_words {
    ($($kind:ty: $put:expr, $take:expr;)*) => {$(
        impl Field<'_> for $kind {
            fn put(&self, put: &mut dyn FnMut(usize)) {
                put($put(*self));
            }

            fn take(words: &mut &[usize]) -> Option<Self> {
                words.split_off_first().copied().map($take)
            }
        }
    )*};
}

single_words! {
    usize: |word| word, |word| word;
    u64: |number| number as usize, |word| word as u64;
    u32: |number| number as usize, |word| word as u32;
    bool: usize::from, |word| word != 0;
    Address: |Address(word)| word, Address;
    Frame: |Frame(word)| word, Frame;
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    fn put(&self, put: &mut dyn FnMut(usize)) {
        put(self.is_some().into());
        self.iter().for_each(|value| value.put(put));
    }

    fn take(words: &mut &'a [usize]) -> Option<Self> {
        if bool::take(words)? { T::take(words).map(Some) } else { Some(None) }
    }
}

impl<'a> Field<'a> for &'a [u8] {
    fn put(&self, mut put: &mut dyn FnMut(usize)) {
        put_bytes(self, &mut put);
    }

    fn take(words: &mut &'a [usize]) -> Option<Self> {
        let bytes;
        (bytes, *words) = take_bytes(words)?;
        Some(bytes)
    }
}

impl<'a> Field<'a> for &'a str {
    fn put(&self, put: &mut dyn FnMut(usize)) {
        Field::put(&self.as_bytes(), put);
    }

    fn take(words: &mut &'a [usize]) -> Option<Self> {
        str::from_utf8(Field::take(words)?).ok()
    }
}

impl<'a> Field<'a> for &'a [Frame] {
    fn put(&self, put: &mut dyn FnMut(usize)) {
        put(self.len());
        self.iter().for_each(|frame| frame.put(put));
    }

    fn take(words: &mut &'a [usize]) -> Option<Self> {
        let len = usize::take(words)?;
        let frames = words.split_off(..len)?;
        // SAFETY: a `Frame` is a transparent `usize`.
        Some(unsafe { slice::from_raw_parts(frames.as_ptr().cast(), len) })
    }
}

macro_rules! findings {
    ($($kind:literal $case:ident)*) => {
        impl<'a> Finding<'a> {
            fn put(&self, put: &mut dyn FnMut(usize)) -> u8 {
                match self {
                    $(Self::$case(body) => {
                        body.put(put);
                        $kind
                    })*
                }
            }

            fn take(kind: u8, words: &mut &'a [usize]) -> Option<Self> {
                match kind {
                    $($kind => Field::take(words).map(Self::$case),)*
                    _ => None,
                }
            }
        }
    };
}

findings!(0 Started 1 Fault 2 Repeated 3 Gap 4 Crash 5 Leak 6 Totals 7 Exec 8 ExecFailed);

impl<'a> Finding<'a> {
    /// The length of the longest finding, which has three stacks.
    pub const MAX_WORDS: usize = Message::MAX_BYTES / WORD;

    /// The message that carries it, with its bytes in `room`.
    pub fn to_message<'room>(
        &self,
        room: &'room mut [usize; Finding::MAX_WORDS],
    ) -> Message<'room> {
        let mut len = 0;
        let kind = self.put(&mut |word| {
            room[len] = word;
            len += 1;
        });
        // SAFETY: any words can be read as bytes.
        let bytes = unsafe { slice::from_raw_parts(room.as_ptr().cast(), len * WORD) };
        Message::Other { kind, bytes }
    }

    /// The finding that `message` carries, if any.
    pub fn from_message(message: &Message<'a>) -> Option<Self> {
        let Message::Other { kind, bytes } = *message else { return None };
        // SAFETY: any aligned bytes can be read as words.
        let ([], mut words, []) = (unsafe { bytes.align_to() }) else { return None };
        Self::take(kind, &mut words)
    }
}

#[cfg(test)]
mod tests {
    use super::super::*;
    use crate::MAX_DEPTH;

    #[test]
    fn the_longest_finding_fits_and_reads_back() {
        let frame = Frame::in_module(70_000, 0xf_1234_5678).unwrap();
        assert_eq!(frame.place(), Ok((70_000, 0xf_1234_5678)));

        let event = Event { thread: 3, stack: &[frame; MAX_DEPTH] };
        let call = Call { function: "_ZdlPvSt11align_val_tRKSt9nothrow_t", event };
        let finding = Finding::Fault(Fault {
            number: 7,
            kind: FaultKind::UseAfterFree,
            action: Action::KernelWrite,
            address: Address(0x1000),
            size: 9,
            offending: Address(0x1001),
            function: "read",
            parameter: "buf",
            event,
            block: Some(Block { address: Address(8), size: 1, allocated: call, freed: Some(call) }),
            region: Region::Heap,
        });
        let mut room = [0; Finding::MAX_WORDS];
        assert_eq!(Finding::from_message(&finding.to_message(&mut room)), Some(finding));
    }
}
