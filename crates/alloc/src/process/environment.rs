//! Settings from the environment: `MALLOC_*`, then `GLIBC_TUNABLES`, then `CLEARHEAP_*`, each
//! overriding the one before.

use core::ffi::{CStr, c_char, c_int};
use core::iter;

use crate::heap::{Heap, Tcache};
use crate::observer::Observer;
use crate::os::System;
use crate::os::linux::environ;
use crate::os::message::say;
use crate::setting::{Setting, Values};

/// glibc's names for a setting: its number for `mallopt`, its variable and its tunable.
#[rustfmt::skip]
const GLIBC: [(Setting, Option<c_int>, Option<&str>, &str); 8] = [
    (Setting::Mxfast,        Some(1),  None,                           "mxfast"),
    (Setting::TrimThreshold, Some(-1), Some("MALLOC_TRIM_THRESHOLD_"), "trim_threshold"),
    (Setting::TopPad,        Some(-2), Some("MALLOC_TOP_PAD_"),        "top_pad"),
    (Setting::MmapThreshold, Some(-3), Some("MALLOC_MMAP_THRESHOLD_"), "mmap_threshold"),
    (Setting::MmapMax,       Some(-4), Some("MALLOC_MMAP_MAX_"),       "mmap_max"),
    (Setting::Perturb,       Some(-6), Some("MALLOC_PERTURB_"),        "perturb"),
    (Setting::ArenaMax,      Some(-8), Some("MALLOC_ARENA_MAX"),       "arena_max"),
    (Setting::TcacheCount,   None,     None,                           "tcache_count"),
];

/// The setting that `mallopt` knows by `number`.
pub fn mallopt_setting(number: c_int) -> Option<Setting> {
    GLIBC.iter().find(|row| row.1 == Some(number)).map(|row| row.0)
}

/// A process's variables.
#[derive(Clone, Copy)]
pub struct Environment(*const *const c_char);

impl Environment {
    /// libc's. It is empty until libc's own constructor has run.
    pub fn current() -> Self {
        // SAFETY: as for `getenv`, no other thread may be changing the environment.
        Self(unsafe { environ })
    }

    /// # Safety
    /// `variables` is a null-terminated array of C strings that stays as it is.
    pub unsafe fn of(variables: *const *const c_char) -> Self {
        Self(variables)
    }

    /// Whether there is no array yet.
    pub fn is_missing(self) -> bool {
        self.0.is_null()
    }

    /// The names and values of the variables that could be settings.
    fn candidates(self) -> impl Iterator<Item = (&'static [u8], &'static [u8])> + Clone {
        let entries =
            iter::successors((!self.is_missing()).then_some(self.0), |at| Some(at.wrapping_add(1)));
        // SAFETY: the array is read up to its null, and each string up to its own.
        entries
            .map_while(|at| unsafe { (*at).as_ref() })
            .filter(|&&first| b"CGM".contains(&(first as u8)))
            .filter_map(|first| split(unsafe { CStr::from_ptr(first) }.to_bytes(), b'='))
    }

    /// Applies every setting to `heap`. A bad value gets one line, and is ignored. A set-user-ID
    /// program takes no settings from its caller.
    pub fn configure<S: System, O: Observer>(self, heap: &Heap<S, O>, tcache: &Tcache) {
        // SAFETY: `getauxval` has no preconditions.
        if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
            return;
        }
        let set = |setting: Setting, name: &[u8], text: &[u8], value: Option<usize>| match value {
            Some(value) => heap.set(tcache, setting, value),
            None => {
                let (name, text) = (name.escape_ascii(), text.escape_ascii());
                say(format_args!("ignoring {name}={text}: expected {}", setting.about().values));
            }
        };
        let variables = self.candidates().filter(|(_, text)| !text.is_empty());
        for (name, text) in variables.clone() {
            if let Some(row) = GLIBC.iter().find(|row| row.2.is_some_and(|n| n.as_bytes() == name))
            {
                set(row.0, name, text, parse_as_glibc(row.0.about().values, text));
            }
        }
        let tunables = variables.clone().filter(|&(name, _)| name == b"GLIBC_TUNABLES");
        let pairs = tunables.flat_map(|(_, list)| list.split(|&byte| byte == b':'));
        for (name, text) in pairs.filter_map(|pair| split(pair, b'=')) {
            let short = name.strip_prefix(b"glibc.malloc.");
            if let Some(row) = GLIBC.iter().find(|row| short == Some(row.3.as_bytes())) {
                set(row.0, name, text, parse_as_glibc(row.0.about().values, text));
            }
        }
        for (name, text) in variables.filter(|(name, _)| name.starts_with(b"CLEARHEAP_")) {
            if let Some(&setting) =
                Setting::ALL.iter().find(|s| s.about().variable.to_bytes() == name)
            {
                set(setting, name, text, setting.about().values.parse(text));
            }
        }
    }
}

fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

/// glibc also reads octal, and takes -1 for the largest number.
fn parse_as_glibc(values: Values, text: &[u8]) -> Option<usize> {
    let Values::UpTo(max) = values else { return None };
    match text {
        b"-1" if max == usize::MAX => Some(max),
        [b'0', b'0'..=b'9', ..] => {
            usize::from_str_radix(str::from_utf8(text).ok()?, 8).ok().filter(|&n| n <= max)
        }
        _ => values.parse(text),
    }
}
