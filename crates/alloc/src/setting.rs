//! The names of the settings, and the text of their values.
//!
//! A setting has one name. `top-pad` is the flag `--top-pad` and the variable `CLEARHEAP_TOP_PAD`.

use core::ffi::CStr;
use core::fmt;

/// Something that a user can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Setting::about` describes each one")]
pub enum Setting {
    Stats,
    Fit,
    NoSlabs,
    NoHugePages,
    TopPad,
    MmapThreshold,
    MmapMax,
    TrimThreshold,
    Perturb,
    ArenaMax,
    TcacheCount,
    Mxfast,
}

/// The values that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// A flag with no value; `1` or `0` in a variable.
    Switch,
    /// The name of a [`Fit`].
    Fit,
    /// A number up to this one: decimal or `0x` hexadecimal, then perhaps `K`, `M` or `G`.
    UpTo(usize),
}

/// How a setting is spelled and described.
#[derive(Clone, Copy, Debug)]
pub struct About {
    /// The flag, without its dashes.
    pub name: &'static str,
    /// The environment variable.
    pub variable: &'static CStr,
    /// What it takes.
    pub values: Values,
    /// One line for `--help`.
    pub help: &'static str,
}

/// Which free chunk serves a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Fit {
    /// The one with the lowest address that is large enough.
    First,
    /// The smallest that is large enough.
    Best,
    /// The largest.
    Worst,
}

impl Fit {
    /// Every policy, in the order of its number as a setting's value.
    pub const ALL: [Self; 3] = [Self::First, Self::Best, Self::Worst];

    /// The word that users type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Best => "best",
            Self::Worst => "worst",
        }
    }
}

/// The largest request that may use a fastbin, as in glibc.
pub(crate) const MAX_MXFAST: usize = 160;

impl Setting {
    /// Every setting, in the order of `--help`.
    pub const ALL: [Self; 12] = [
        Self::Stats,
        Self::Fit,
        Self::NoSlabs,
        Self::NoHugePages,
        Self::TopPad,
        Self::MmapThreshold,
        Self::MmapMax,
        Self::TrimThreshold,
        Self::Perturb,
        Self::ArenaMax,
        Self::TcacheCount,
        Self::Mxfast,
    ];

    /// Its value while it is not set, unless the heap then adapts or does without.
    pub const fn default(self) -> Option<usize> {
        match self {
            Self::TopPad | Self::MmapThreshold => Some(128 << 10),
            Self::MmapMax => Some(65536),
            Self::Mxfast => Some(128),
            Self::Stats | Self::NoSlabs | Self::NoHugePages | Self::Perturb | Self::ArenaMax => {
                Some(0)
            }
            Self::Fit | Self::TrimThreshold | Self::TcacheCount => None,
        }
    }

    /// Its spelling and description.
    #[rustfmt::skip]
    pub const fn about(self) -> About {
        const ANY: Values = Values::UpTo(usize::MAX);
        let (name, variable, values, help) = match self {
            Self::Stats => ("stats", c"CLEARHEAP_STATS", Values::Switch,
                "Print a table of the heap's figures when each process exits"),
            Self::Fit => ("fit", c"CLEARHEAP_FIT", Values::Fit,
                "Place every block by this policy, with tcache, fastbins and slabs off"),
            Self::NoSlabs => ("no-slabs", c"CLEARHEAP_NO_SLABS", Values::Switch,
                "Serve hot sizes from chunks too"),
            Self::NoHugePages => ("no-huge-pages", c"CLEARHEAP_NO_HUGE_PAGES", Values::Switch,
                "Never ask the kernel for huge pages"),
            Self::TopPad => ("top-pad", c"CLEARHEAP_TOP_PAD", ANY,
                "Spare bytes that top gains when an arena grows, and keeps when it is trimmed"),
            Self::MmapThreshold => ("mmap-threshold", c"CLEARHEAP_MMAP_THRESHOLD", ANY,
                "Bytes from which a request that no free chunk fits gets a mapping of its own"),
            Self::MmapMax => ("mmap-max", c"CLEARHEAP_MMAP_MAX", ANY,
                "How many chunks may have a mapping of their own"),
            Self::TrimThreshold => ("trim-threshold", c"CLEARHEAP_TRIM_THRESHOLD", ANY,
                "Free bytes that may stay resident; with more, all are given back at once"),
            Self::Perturb => ("perturb", c"CLEARHEAP_PERTURB", Values::UpTo(255),
                "Fill freed blocks with this byte, and new ones with its complement"),
            Self::ArenaMax => ("arena-max", c"CLEARHEAP_ARENA_MAX", ANY,
                "How many arenas threads may spread over; 0 is one for each CPU, and at least 8"),
            Self::TcacheCount => ("tcache-count", c"CLEARHEAP_TCACHE_COUNT", Values::UpTo(65535),
                "The most blocks of one size in a thread's tcache; 0 turns it off"),
            Self::Mxfast => ("mxfast", c"CLEARHEAP_MXFAST", Values::UpTo(MAX_MXFAST),
                "The largest request that uses a fastbin; 0 turns them off"),
        };
        About { name, variable, values, help }
    }
}

impl Values {
    /// The number that `text` stands for, if it is one of these values.
    pub fn parse(self, text: &[u8]) -> Option<usize> {
        let text = str::from_utf8(text.trim_ascii()).ok()?;
        let position = |words: &[&str]| words.iter().position(|w| w.eq_ignore_ascii_case(text));
        match self {
            Self::Switch => {
                position(&["0", "1", "no", "yes", "off", "on", "false", "true"]).map(|at| at % 2)
            }
            Self::Fit => position(&Fit::ALL.map(Fit::name)),
            Self::UpTo(max) => number(text).filter(|&value| value <= max),
        }
    }
}

/// Completes "expected …".
impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch => f.write_str("1 or 0"),
            Self::Fit => f.write_str("first, best or worst"),
            Self::UpTo(usize::MAX) => f.write_str("a number such as 4096, 0x1000 or 4K"),
            Self::UpTo(max) => write!(f, "a number from 0 to {max}"),
        }
    }
}

fn number(text: &str) -> Option<usize> {
    if let Some(digits) = text.strip_prefix("0x") {
        return usize::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = match text.as_bytes().last()?.to_ascii_uppercase() {
        b'K' => (text.get(..text.len() - 1)?, 1 << 10),
        b'M' => (text.get(..text.len() - 1)?, 1 << 20),
        b'G' => (text.get(..text.len() - 1)?, 1 << 30),
        _ => (text, 1),
    };
    digits.parse::<usize>().ok()?.checked_mul(unit)
}
