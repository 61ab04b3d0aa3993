//! The values of one heap's settings. They may change at any time, as `mallopt` needs.

use super::relaxed::Word;
use crate::setting::{Fit, Setting};

/// Each holds its value plus one, or zero while it is not set.
pub(crate) struct Settings([Word; Setting::ALL.len()]);

impl Settings {
    pub const fn new() -> Self {
        Self([const { Word::zero() }; _])
    }

    pub fn set(&self, setting: Setting, value: usize) {
        self.0[setting as usize].set(value.saturating_add(1));
    }

    #[inline]
    pub fn get(&self, setting: Setting) -> Option<usize> {
        self.0[setting as usize].get().checked_sub(1)
    }

    /// For a setting that has a default.
    #[inline]
    pub fn or_default(&self, setting: Setting) -> usize {
        self.get(setting).or(setting.default()).unwrap_or(0)
    }

    #[inline]
    pub fn is_on(&self, setting: Setting) -> bool {
        self.0[setting as usize].get() > 1
    }

    #[inline]
    pub fn fit(&self) -> Option<Fit> {
        Fit::ALL.get(self.get(Setting::Fit)?).copied()
    }

    #[inline]
    pub fn uses_slabs(&self) -> bool {
        self.fit().is_none() && !self.is_on(Setting::NoSlabs)
    }

    /// The most blocks of a class in a tcache. Perturbing must see every block, so it allows none.
    #[inline]
    pub fn tcache_count(&self) -> Option<usize> {
        let is_off = self.fit().is_some() || self.is_on(Setting::Perturb);
        if is_off { Some(0) } else { self.get(Setting::TcacheCount) }
    }

    /// The byte for freed blocks.
    #[inline]
    pub fn perturb(&self) -> Option<u8> {
        self.get(Setting::Perturb).map(|byte| byte as u8).filter(|&byte| byte != 0)
    }

    pub fn top_pad(&self) -> usize {
        self.or_default(Setting::TopPad)
    }

    pub fn mxfast(&self) -> usize {
        self.or_default(Setting::Mxfast)
    }

    #[inline]
    pub fn mmap_max(&self) -> usize {
        self.or_default(Setting::MmapMax)
    }

    /// As in glibc, any of these four settings stops the mmap threshold from adapting.
    #[inline]
    pub fn fixes_mmap_threshold(&self) -> bool {
        use Setting::{MmapMax, MmapThreshold, TopPad, TrimThreshold};
        [MmapThreshold, MmapMax, TopPad, TrimThreshold].iter().any(|&s| self.get(s).is_some())
    }
}
