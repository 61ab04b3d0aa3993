//! Puts the checker's two variables back in an environment that has lost them, and takes them out
//! again in the child, which so finds just what its parent gave it.
//!
//! ```text
//! the parent's choice …   LD_PRELOAD=probe:theirs   CLEARHEAP_PROBE=setup,restored   null
//! ```
//!
//! The loader obeys the last `LD_PRELOAD`, so an earlier one can stay.

use core::ffi::{CStr, c_char};
use core::fmt::{self, Write};
use core::{ptr, slice};

use clearheap_wire::{CodeAddress, Setup};
use rustix::fs::{Access, access};

use super::memory::Room;
use super::next::Strings;
use super::stacks;
use crate::{modules, setup};

unsafe extern "C" {
    pub static mut environ: Strings;
}

const PRELOAD: &str = "LD_PRELOAD";
const SETUP: &str = match Setup::VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};
/// What ends a restored setup.
const MARK: &str = ",restored";
/// More than the two names, a setup and the mark.
const FIXED_TEXT: usize = 512;

/// An environment.
#[derive(Clone, Copy)]
pub struct Variables<'a>(&'a [*const c_char]);

impl<'a> Variables<'a> {
    /// # Safety
    /// `array` is null or valid, and does not change while the result is used.
    pub unsafe fn of(array: Strings) -> Self {
        if array.is_null() {
            return Self(&[]);
        }
        // SAFETY: the caller's promise.
        unsafe {
            let len = (0..).take_while(|&index| !(*array.add(index)).is_null()).count();
            Self(slice::from_raw_parts(array, len))
        }
    }

    pub fn len(self) -> usize {
        self.0.len()
    }

    /// A name may occur more than once.
    pub fn values(self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: the promise of `of`.
        let entries = self.0.iter().map(|&entry| unsafe { CStr::from_ptr(entry) }.to_bytes());
        entries.filter_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// One that has another command's setup is that command's to follow.
    pub fn lack_checker(self) -> bool {
        let has_probe = self.preloads().split(|byte| b" :".contains(byte)).any(|it| it == probe());
        let parse = |value| Setup::parse(str::from_utf8(value).ok()?);
        match self.values(SETUP).next().map(parse) {
            Some(setup) => setup.as_ref() == setup::get() && !has_probe,
            None => true,
        }
    }

    fn preloads(self) -> &'a [u8] {
        self.values(PRELOAD).last().unwrap_or_default()
    }
}

fn probe() -> &'static [u8] {
    modules::containing(CodeAddress(stacks::probe().start.0)).map_or(&[], |module| module.path)
}

/// A thread's latest restored environment. It outlives the call, since a child of `vfork` has no
/// chance to unmap it. All zeroes are an empty one.
pub struct Restored {
    entries: Room<*const c_char>,
    text: Room<u8>,
}

impl Restored {
    /// `None` if `variables` are best left as they are.
    pub fn of(&mut self, variables: Variables) -> Option<Strings> {
        let (probe, theirs) = (probe(), variables.preloads());
        // After a `chroot` or a change of user, the loader would only complain.
        if !variables.lack_checker() || access(probe, Access::READ_OK).is_err() {
            return None;
        }
        self.text = Room::filled(FIXED_TEXT + probe.len() + theirs.len(), 0)?;
        let mut text = Text(&mut self.text);
        let preload = text.0.as_ptr();
        for part in [PRELOAD.as_bytes(), b"=", probe, b":", theirs, b"\0"] {
            text.push(part).ok()?;
        }
        let setup = text.0.as_ptr();
        write!(text, "{SETUP}={}{MARK}\0", setup::get()?).ok()?;

        self.entries = Room::filled(variables.len() + 3, ptr::null())?;
        let all = variables.0.iter().copied().chain([preload.cast(), setup.cast()]);
        self.entries.iter_mut().zip(all).for_each(|(place, entry)| *place = entry);
        Some(self.entries.as_ptr())
    }
}

/// Drops the two variables if the parent's checker has added them.
///
/// # Safety
/// Nothing else uses the environment meanwhile.
pub unsafe fn hide_restored() {
    // SAFETY: the caller's promise, and the array is writable.
    unsafe {
        let Some((_, pair)) = Variables::of(environ).0.split_last_chunk::<2>() else { return };
        let has_mark = |value: &[u8]| value.ends_with(MARK.as_bytes());
        if Variables(&pair[..1]).values(PRELOAD).count() == 1
            && Variables(&pair[1..]).values(SETUP).any(has_mark)
        {
            // Go's runtime and others expect the auxiliary vector right after the null. With the
            // old null for its value, the second word is an entry that they skip.
            let place = environ.add(pair.as_ptr().offset_from_unsigned(environ));
            place.cast_mut().cast::<[usize; 2]>().write([0, libc::AT_IGNORE as usize]);
        }
    }
}

/// The room that is left.
struct Text<'a>(&'a mut [u8]);

impl Text<'_> {
    fn push(&mut self, bytes: &[u8]) -> fmt::Result {
        self.0.split_off_mut(..bytes.len()).ok_or(fmt::Error)?.copy_from_slice(bytes);
        Ok(())
    }
}

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes())
    }
}
