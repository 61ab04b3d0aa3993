//! libc's string routines read whole vectors, past the ends of their data. So each runs natively,
//! behind a wrapper that checks the bytes which C says that it touches.
//!
//! `T` is a character: a byte, or a `wchar_t`.

use core::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8};
use core::ffi::CStr;
use core::mem::{transmute, zeroed};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Span};
use clearheap_malloc::{Entry, c_name};
use clearheap_translate::{Pc, Substitute};
use clearheap_wire::check::Action::{self, Read, Write};

use crate::check::faults::{self, Deed};
use crate::check::local::Local;
use crate::check::settings;
use crate::system::PAGE;
use crate::unwind::Registers;

type Wide = u32;

/// A call to a routine. None has more than four arguments, and each is a word or less.
#[derive(Clone, Copy)]
struct Call {
    name: &'static str,
    real: *mut (),
    arguments: [usize; 4],
}

trait Character: Copy + Eq + Into<u32> {
    /// The length of a string, but at most `limit`.
    fn length(text: usize, limit: usize) -> usize;
}

impl Character for u8 {
    #[inline(always)]
    fn length(text: usize, limit: usize) -> usize {
        // SAFETY: the routine is about to read as much. If that faults, the fault is the program's.
        unsafe {
            if limit == usize::MAX {
                libc::strlen(text as _)
            } else {
                libc::strnlen(text as _, limit)
            }
        }
    }
}

impl Character for Wide {
    fn length(text: usize, limit: usize) -> usize {
        (0..limit).take_while(|&index| at::<Self>(text, index) != 0).count()
    }
}

#[inline(always)]
fn at<T: Character>(text: usize, index: usize) -> u32 {
    // SAFETY: as for `length`.
    unsafe { (text as *const T).add(index).read_unaligned() }.into()
}

impl Call {
    #[inline(always)]
    fn run(self) -> usize {
        let [a, b, c, d] = self.arguments;
        // SAFETY: the routine gets the registers that the program gave it.
        unsafe {
            transmute::<*mut (), extern "C" fn(usize, usize, usize, usize) -> usize>(self.real)(
                a, b, c, d,
            )
        }
    }

    #[inline(always)]
    fn check<T>(self, action: Action, start: usize, count: usize) {
        let size = count.saturating_mul(size_of::<T>());
        if let Some(offending) = first_forbidden(start, size) {
            report(self.name, action, Span::at(Address(start), size), offending);
        }
    }

    /// Checks a string and its terminator, up to `limit` characters, and returns its length.
    #[inline(always)]
    fn read_text<T: Character>(self, text: usize, limit: usize) -> usize {
        let length = T::length(text, limit);
        self.check::<T>(Read, text, (length + 1).min(limit));
        length
    }

    /// Checks the characters up to the one that was found, or else `otherwise` of them.
    #[inline(always)]
    fn searched<T>(self, found: usize, otherwise: impl FnOnce() -> usize) -> usize {
        let start = self.arguments[0];
        let count = if found == 0 { otherwise() } else { (found - start) / size_of::<T>() + 1 };
        self.check::<T>(Read, start, count);
        found
    }
}

#[inline(always)]
fn first_forbidden(start: usize, size: usize) -> Option<Address> {
    let found = settings::get().shadow?.first_forbidden(start as u64, size as u64)?;
    Some(Address(found as usize))
}

#[cold]
#[inline(never)]
fn report(function: &'static str, action: Action, span: Span, offending: Address) {
    let registers = Registers::here();
    Local::current().visit(&mut |thread| {
        let origin = thread.witness.origin(&registers, Entry::Malloc);
        faults::access(Deed { function, ..Deed::new(action, span, offending, origin) });
    });
}

/// `(to, from, count)`
#[inline(always)]
fn copy<T>(call: Call) -> usize {
    let [to, from, count, _] = call.arguments;
    call.check::<T>(Read, from, count);
    call.check::<T>(Write, to, count);
    call.run()
}

/// `(to, character, count)`
#[inline(always)]
fn fill<T>(call: Call) -> usize {
    call.check::<T>(Write, call.arguments[0], call.arguments[2]);
    call.run()
}

/// `(text)` or `(text, limit)`
#[inline(always)]
fn measure<T, const LIMITED: bool>(call: Call) -> usize {
    let ([text, limit, ..], length) = (call.arguments, call.run());
    call.check::<T>(Read, text, if LIMITED { limit.min(length + 1) } else { length + 1 });
    length
}

/// `(memory, character, count)`
#[inline(always)]
fn search<T>(call: Call) -> usize {
    call.searched::<T>(call.run(), || call.arguments[2])
}

/// `(memory, character, count)`
fn search_backwards(call: Call) -> usize {
    let ([start, _, count, _], found) = (call.arguments, call.run());
    call.check::<u8>(Read, start.max(found), start + count - start.max(found));
    found
}

/// `(text, character)`
#[inline(always)]
fn search_text<T: Character>(call: Call) -> usize {
    call.searched::<T>(call.run(), || T::length(call.arguments[0], usize::MAX) + 1)
}

/// `(text, character)`
fn search_whole_text<T: Character>(call: Call) -> usize {
    call.read_text::<T>(call.arguments[0], usize::MAX);
    call.run()
}

/// `(text, set)`, for a length.
fn span(call: Call) -> usize {
    call.read_text::<u8>(call.arguments[1], usize::MAX);
    measure::<u8, false>(call)
}

/// `(text, set)`, for a pointer.
fn search_set(call: Call) -> usize {
    call.read_text::<u8>(call.arguments[1], usize::MAX);
    search_text::<u8>(call)
}

/// `(text, needle)`
fn search_needle(call: Call) -> usize {
    let [text, needle, ..] = call.arguments;
    let (length, found) = (call.read_text::<u8>(needle, usize::MAX), call.run());
    let count = if found == 0 { u8::length(text, usize::MAX) + 1 } else { found - text + length };
    call.check::<u8>(Read, text, count);
    found
}

/// `(to, from)` or `(to, from, limit)`. With a limit, it pads.
#[inline(always)]
fn copy_text<T: Character, const LIMITED: bool>(call: Call) -> usize {
    let [to, from, limit, _] = call.arguments;
    let length = call.read_text::<T>(from, if LIMITED { limit } else { usize::MAX });
    call.check::<T>(Write, to, if LIMITED { limit } else { length + 1 });
    call.run()
}

/// `(to, from)` or `(to, from, limit)`
fn append<T: Character, const LIMITED: bool>(call: Call) -> usize {
    let [to, from, limit, _] = call.arguments;
    let end = to + call.read_text::<T>(to, usize::MAX) * size_of::<T>();
    let length = call.read_text::<T>(from, if LIMITED { limit } else { usize::MAX });
    call.check::<T>(Write, end, length + 1);
    call.run()
}

/// `(one, other, count)`. Like valgrind, this takes it to stop at the first difference.
#[inline(always)]
fn compare<T: Character>(call: Call) -> usize {
    /// Comparing is cheap if the difference comes early, and so must its check be.
    const LONG: usize = 1024;
    let [one, other, count, _] = call.arguments;
    let size = count.saturating_mul(size_of::<T>());
    if size > LONG || first_forbidden(one, size).or(first_forbidden(other, size)).is_some() {
        check_compared::<T>(call, count, same_bytes::<false>(one, other, size) / size_of::<T>());
    }
    call.run()
}

/// `(one, other)` or `(one, other, limit)`
#[inline(always)]
fn compare_text<T: Character, const LIMITED: bool, const FOLDS: bool>(call: Call) -> usize {
    // Bytes beyond ASCII that are equal only in the locale end the check early.
    let fold = |it: u32| {
        if FOLDS { u8::try_from(it).map_or(it, |it| it.to_ascii_lowercase().into()) } else { it }
    };
    let [one, other, limit, _] = call.arguments;
    let limit = if LIMITED { limit } else { usize::MAX };
    let goes_on = |&index: &usize| {
        let character = at::<T>(one, index);
        character != 0 && fold(character) == fold(at::<T>(other, index))
    };
    let same = match size_of::<T>() {
        1 if !FOLDS => same_bytes::<true>(one, other, limit),
        _ => (0..limit).take_while(goes_on).count(),
    };
    check_compared::<T>(call, limit, same);
    call.run()
}

/// Checks the characters that are the `same`, and the one after them.
#[inline(always)]
fn check_compared<T>(call: Call, limit: usize, same: usize) {
    call.check::<T>(Read, call.arguments[0], limit.min(same + 1));
    call.check::<T>(Read, call.arguments[1], limit.min(same + 1));
}

/// How many bytes come before the first difference, or a terminator if it `IS_TEXT`. At most `limit`.
#[inline(always)]
fn same_bytes<const IS_TEXT: bool>(one: usize, other: usize, limit: usize) -> usize {
    const WIDTH: usize = size_of::<__m128i>();
    let mut same = 0;
    while same < limit {
        let (one, other) = (one + same, other + same);
        if (one % PAGE).max(other % PAGE) > PAGE - WIDTH {
            if at::<u8>(one, 0) != at::<u8>(other, 0) || IS_TEXT && at::<u8>(one, 0) == 0 {
                return same;
            }
            same += 1;
            continue;
        }
        // SAFETY: the routine reads the first byte of each, and the rest is in the same page.
        let going_on = unsafe {
            let [one, other] = [one, other].map(|start| _mm_loadu_si128(start as *const _));
            let ends = if IS_TEXT { _mm_movemask_epi8(_mm_cmpeq_epi8(one, zeroed())) } else { 0 };
            _mm_movemask_epi8(_mm_cmpeq_epi8(one, other)) & !ends
        };
        if going_on != 0xffff {
            return limit.min(same + going_on.trailing_ones() as usize);
        }
        same += WIDTH;
    }
    limit
}

/// Some share an address, and then the first name is the one that is reported.
macro_rules! routines {
    ($($($name:ident)+ => $check:expr;)*) => {
        const ROUTINES: &[(&CStr, fn(*mut ()) -> *const ())] = &[$($({
            static REAL: AtomicPtr<()> = AtomicPtr::new(null_mut());
            extern "C" fn wrapper(a: usize, b: usize, c: usize, d: usize) -> usize {
                let name = stringify!($name);
                $check(Call { name, real: REAL.load(Relaxed), arguments: [a, b, c, d] })
            }
            (c_name(concat!(stringify!($name), "\0")), |real| {
                REAL.store(real, Relaxed);
                wrapper as *const ()
            })
        },)+)*];
    };
}

routines! {
    memcpy memmove mempcpy __memcpy_chk __memmove_chk __mempcpy_chk => copy::<u8>;
    memset __memset_chk => fill::<u8>;
    wmemset __wmemset_chk => fill::<Wide>;
    memcmp __memcmpeq => compare::<u8>;
    wmemcmp => compare::<Wide>;
    memchr rawmemchr => search::<u8>;
    wmemchr => search::<Wide>;
    memrchr => search_backwards;
    strlen => measure::<u8, false>;
    wcslen => measure::<Wide, false>;
    strnlen => measure::<u8, true>;
    wcsnlen => measure::<Wide, true>;
    strchr strchrnul => search_text::<u8>;
    wcschr => search_text::<Wide>;
    strrchr => search_whole_text::<u8>;
    wcsrchr => search_whole_text::<Wide>;
    strspn strcspn => span;
    strpbrk => search_set;
    strstr => search_needle;
    strcpy stpcpy => copy_text::<u8, false>;
    wcscpy wcpcpy => copy_text::<Wide, false>;
    strncpy stpncpy => copy_text::<u8, true>;
    wcsncpy wcpncpy => copy_text::<Wide, true>;
    strcat => append::<u8, false>;
    wcscat => append::<Wide, false>;
    strncat => append::<u8, true>;
    wcsncat => append::<Wide, true>;
    strcmp => compare_text::<u8, false, false>;
    wcscmp => compare_text::<Wide, false, false>;
    strncmp => compare_text::<u8, true, false>;
    wcsncmp => compare_text::<Wide, true, false>;
    strcasecmp strcasecmp_l => compare_text::<u8, false, true>;
    strncasecmp strncasecmp_l => compare_text::<u8, true, true>;
}

/// Looks up the variants that libc has chosen for this processor. All are in glibc 2.35, so no
/// lookup fails, which would allocate.
pub fn find() -> [Substitute; ROUTINES.len()] {
    core::array::from_fn(|index| {
        let (name, wrap) = ROUTINES[index];
        // SAFETY: the name is a C string.
        let real = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        Substitute { function: Pc(real as u64), replacement: wrap(real.cast()) }
    })
}
