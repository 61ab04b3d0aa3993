//! A hash table that needs no allocator. Nothing is ever taken out of it.

use super::Room;

/// A number whose bits all depend on all of `value`'s. No two values give the same.
#[inline(always)]
pub fn mix(value: u64) -> u64 {
    let once = (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    once ^ once >> 29
}

/// Its keys are not 0.
pub struct Table<V> {
    slots: Room<(u64, V)>,
    len: usize,
}

impl<V: Copy + Default> Table<V> {
    pub const EMPTY: Self = Self { slots: Room::EMPTY, len: 0 };

    /// The value for `key`, which starts as the default. `None` if memory has run out.
    #[inline]
    pub fn entry(&mut self, key: u64) -> Option<&mut V> {
        if self.len >= self.slots.len() / 8 * 5 {
            self.grow()?;
        }
        let slot = find(&mut self.slots, key);
        self.len += usize::from(slot.0 == 0);
        slot.0 = key;
        Some(&mut slot.1)
    }

    pub fn values(&mut self) -> impl Iterator<Item = &mut V> {
        self.slots.iter_mut().filter(|(key, _)| *key != 0).map(|(_, value)| value)
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let mut slots = Room::filled((2 * self.slots.len()).max(64), (0, V::default()))?;
        for &slot in self.slots.iter().filter(|(key, _)| *key != 0) {
            *find(&mut slots, slot.0) = slot;
        }
        self.slots = slots;
        Some(())
    }
}

/// The slot that has `key`, or the empty one where it belongs.
#[inline]
fn find<V>(slots: &mut [(u64, V)], key: u64) -> &mut (u64, V) {
    let mask = slots.len() - 1;
    let mut index = mix(key) as usize & mask;
    while slots[index].0 != key && slots[index].0 != 0 {
        index = (index + 1) & mask;
    }
    &mut slots[index]
}
