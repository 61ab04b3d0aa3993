//! A process's picture from call to call, as the page gets it: the first, and then what changes.
//!
//! The chunks that no call touches are summed up, so the page grows with the calls that it tells
//! and not with the heap.

use std::collections::{BTreeMap, BTreeSet};

use clearheap_alloc::address::Span;
use clearheap_alloc::observer::Place;
use serde::Serialize;

use super::labels::{Bin, Look, status, summary};
use super::picture::{Key, Layer, Picture, Piece, Slots, State};
use super::story::Passage;

/// A stretch of untouched chunks is shown one by one up to this length.
const MAX_UNTOUCHED: usize = 12;

pub struct Film {
    title: String,
    has_bins: bool,
    first: Picture,
    touched: BTreeSet<Key>,
    scenes: Vec<Scene>,
}

/// A film with its first picture cut down.
#[derive(Serialize)]
pub struct Finished {
    title: String,
    has_bins: bool,
    first: Vec<Shape>,
    /// The bins that have members in stretches that are summed up, and how many.
    unshown: Vec<(Bin, usize)>,
    scenes: Vec<Scene>,
}

#[derive(Serialize)]
struct Scene {
    #[serde(flatten)]
    passage: Passage,
    gone: Vec<(Layer, usize)>,
    changed: Vec<Shape>,
}

/// A piece, as the page draws it.
#[derive(Serialize)]
struct Shape {
    layer: Layer,
    start: usize,
    size: usize,
    address: usize,
    look: Look,
    status: String,
    /// What the next chunk's `PREV_INUSE` is.
    looks_in_use: bool,
    recency: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bin: Option<Bin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slots: Option<Slots>,
}

impl Film {
    pub fn new(title: String, has_bins: bool, first: &Picture) -> Self {
        Self { title, has_bins, first: first.clone(), touched: BTreeSet::new(), scenes: Vec::new() }
    }

    /// Adds a passage, and the changes by which it led to `picture`.
    pub fn add(&mut self, passage: Passage, changes: Vec<(Key, Option<Piece>)>, picture: &Picture) {
        let mut scene = Scene { passage, gone: Vec::new(), changed: Vec::new() };
        for (key, piece) in changes {
            self.touched.insert(key);
            match piece {
                Some(piece) => scene.changed.push(Shape::of(&piece, picture)),
                None => scene.gone.push((key.0, key.1.0)),
            }
        }
        self.scenes.push(scene);
    }

    pub fn finish(self) -> Finished {
        let Self { title, has_bins, first: picture, touched, scenes } = self;
        let (mut first, mut unshown) = (Vec::new(), BTreeMap::new());
        let is_touched = |chunk: &Piece| touched.contains(&chunk.key());
        let is_plain = |chunk: &Piece| !is_touched(chunk) && chunk.state != State::Free(Place::Top);
        let shape = |piece: &Piece| Shape::of(piece, &picture);
        let slots_of = |chunk: &Piece| picture.within(Layer::Slot, chunk.span);

        for region in picture.pieces().take_while(|piece| piece.layer == Layer::Region) {
            first.push(shape(region));
            let chunks: Vec<_> = picture.within(Layer::Chunk, region.span).collect();
            for stretch in chunks.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
                let pieces = stretch.iter().flat_map(|&chunk| slots_of(chunk).chain([chunk]));
                if stretch.len() <= MAX_UNTOUCHED {
                    first.extend(pieces.map(shape));
                    continue;
                }
                first.push(Shape::of_stretch(stretch, &picture));
                for bin in pieces.filter_map(|piece| Bin::of(piece, &picture)) {
                    *unshown.entry(bin).or_default() += 1;
                }
            }
        }
        Finished { title, has_bins, first, unshown: unshown.into_iter().collect(), scenes }
    }
}

impl Shape {
    fn of(piece: &Piece, picture: &Picture) -> Self {
        Self {
            layer: piece.layer,
            start: piece.span.start.0,
            size: piece.span.len(),
            address: piece.address().0,
            look: Look::of(piece),
            status: status(piece),
            looks_in_use: piece.looks_in_use(),
            recency: piece.recency,
            since: piece.since,
            bin: Bin::of(piece, picture),
            slots: if let State::Slab(slots) = piece.state { Some(slots) } else { None },
        }
    }

    /// One shape for neighbours, of which there are some.
    fn of_stretch(chunks: &[&Piece], picture: &Picture) -> Self {
        let (first, last) = (chunks[0], chunks[chunks.len() - 1]);
        Self {
            size: Span { start: first.span.start, end: last.span.end }.len(),
            look: Look::Stretch,
            status: summary(chunks),
            looks_in_use: last.looks_in_use(),
            bin: None,
            slots: None,
            ..Self::of(first, picture)
        }
    }
}
