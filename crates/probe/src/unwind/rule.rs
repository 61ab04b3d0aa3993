//! How to get from a frame to its caller, in one word, and the process's cache of such rules.
//!
//! The CFA (canonical frame address) is the stack pointer as the caller had it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use clearheap_alloc::address::{Address, Span};
use clearheap_wire::CodeAddress;

use super::cfi;

/// How a rule finds the CFA.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `sp + offset`.
    FromSp,
    /// `fp + offset`.
    FromFp,
    /// The word at `fp + offset`, with the caller's `fp` at `fp`: GCC's frame for an over-aligned
    /// variable.
    Realigned,
    /// There is no caller, or nothing says where it is.
    Outermost,
    /// Only the general walk can tell.
    General,
}

/// ```text
/// 63           40 39  32 31               16 15            0
/// | CFA's offset | kind | return slot - CFA | fp slot - CFA |
/// ```
#[derive(Clone, Copy)]
pub struct Rule(u64);

impl Rule {
    pub const OUTERMOST: Self = Self((Kind::Outermost as u64) << 32);
    pub const GENERAL: Self = Self((Kind::General as u64) << 32);

    /// `None` if an offset is too large. `fp_slot` is `return_slot` if the frame leaves `fp` alone.
    pub fn new(kind: Kind, cfa: i64, return_slot: i64, fp_slot: i64) -> Option<Self> {
        let narrow = |offset| i16::try_from(offset).ok().map(|offset| u64::from(offset as u16));
        let cfa = cfa.checked_mul(1 << 40)? as u64;
        Some(Self(cfa | (kind as u64) << 32 | narrow(return_slot)? << 16 | narrow(fp_slot)?))
    }

    /// The rule for a frame that is at `address`.
    #[inline]
    pub fn at(address: CodeAddress) -> Self {
        let pair = &CACHE[(address.0 ^ address.0 >> 13) % CACHE.len()];
        match pair.0[0].load() {
            (key, rule) if key == address => rule,
            _ => pair.miss(address),
        }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match (self.0 >> 32) as u8 {
            0 => Kind::FromSp,
            1 => Kind::FromFp,
            2 => Kind::Realigned,
            3 => Kind::Outermost,
            _ => Kind::General,
        }
    }

    #[inline]
    pub fn cfa(self, base: Address) -> Address {
        base + (self.0 as i64 >> 40) as usize
    }

    #[inline]
    pub fn return_slot(self, cfa: Address) -> Address {
        cfa + (self.0 >> 16) as i16 as usize
    }

    #[inline]
    pub fn fp_slot(self, cfa: Address) -> Address {
        cfa + self.0 as i16 as usize
    }
}

/// Room for the call sites of a large compiler.
static CACHE: [Pair; 8192] = [const { Pair([const { Entry::empty() }; 2]) }; _];

/// The two entries that an address may use, the newer first.
#[repr(align(32))]
struct Pair([Entry; 2]);

impl Pair {
    #[inline(never)]
    fn miss(&self, address: CodeAddress) -> Rule {
        let [newer, older] = &self.0;
        let (key, rule) = older.load();
        if key == address {
            return rule;
        }
        // Code outside modules is not cached: a module may be loaded there without notice.
        let Some(rule) = cfi::rule(address) else { return Rule::OUTERMOST };
        older.store(newer.load());
        newer.store((address, rule));
        rule
    }
}

/// Threads share entries without a lock. The key is stored mixed with the rule, so the halves of
/// two different entries make a key that matches nothing.
struct Entry {
    mixed_key: AtomicU64,
    rule: AtomicU64,
}

impl Entry {
    const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

    const fn empty() -> Self {
        Self { mixed_key: AtomicU64::new(0), rule: AtomicU64::new(0) }
    }

    /// An empty entry has a key that is no address: zero, inverted.
    #[inline]
    fn load(&self) -> (CodeAddress, Rule) {
        let rule = self.rule.load(Relaxed);
        let key = !self.mixed_key.load(Relaxed) ^ rule.wrapping_mul(Self::MIXER);
        (CodeAddress(key as usize), Rule(rule))
    }

    fn store(&self, (key, rule): (CodeAddress, Rule)) {
        self.mixed_key.store(!(key.0 as u64) ^ rule.0.wrapping_mul(Self::MIXER), Relaxed);
        self.rule.store(rule.0, Relaxed);
    }
}

/// Drops the rules for the code in `span`.
pub fn forget(span: Span) {
    for entry in CACHE.iter().flat_map(|pair| &pair.0) {
        if span.contains(Address(entry.load().0.0)) {
            entry.store((CodeAddress(usize::MAX), Rule::OUTERMOST));
        }
    }
}
