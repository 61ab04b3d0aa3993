//! A hash table from addresses to records that its user provides.

use core::iter;
use core::ptr::NonNull;

use crate::address::Address;

/// Keeps chains short for some thousands of threads or mappings.
pub(crate) const BUCKETS: usize = 256;

pub(crate) type Link<T> = Option<NonNull<Entry<T>>>;

#[repr(C)]
pub(crate) struct Entry<T> {
    pub value: T,
    pub key: Address,
    pub next: Link<T>,
}

#[repr(C)]
pub(crate) struct Table<T> {
    pub buckets: [Link<T>; BUCKETS],
}

fn bucket_of(key: Address) -> usize {
    (key.hash() >> (u64::BITS - BUCKETS.ilog2())) as usize
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self { buckets: [None; BUCKETS] }
    }

    /// # Safety
    /// `entry` holds a value, and stays valid and in no other table until it is removed.
    pub unsafe fn insert(&mut self, key: Address, entry: NonNull<Entry<T>>) {
        let next = self.buckets[bucket_of(key)].replace(entry);
        // SAFETY: the caller's promise.
        unsafe { ((*entry.as_ptr()).key, (*entry.as_ptr()).next) = (key, next) };
    }

    pub fn remove(&mut self, key: Address) -> Link<T> {
        let mut link = &mut self.buckets[bucket_of(key)];
        while let Some(entry) = *link {
            // SAFETY: the promise of `insert`; only the table uses these two fields.
            let (other, next) = unsafe { ((*entry.as_ptr()).key, &mut (*entry.as_ptr()).next) };
            if other == key {
                *link = *next;
                return Some(entry);
            }
            link = next;
        }
        None
    }

    pub fn get(&self, key: Address) -> Option<&T> {
        self.chain(bucket_of(key)).find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        (0..BUCKETS).flat_map(|bucket| self.chain(bucket)).map(|entry| &entry.value)
    }

    fn chain(&self, bucket: usize) -> impl Iterator<Item = &Entry<T>> {
        // SAFETY: the promise of `insert`.
        let follow = |link: Link<T>| link.map(|entry| unsafe { entry.as_ref() });
        iter::successors(follow(self.buckets[bucket]), move |entry| follow(entry.next))
    }
}
