//! The chunks around one, as a line of text.
//!
//! ```text
//! … [#1: 32][free: 2,016][tcache: 112][top: 132,960]
//! ```

use std::collections::VecDeque;

use clearheap_alloc::address::{Address, Span};
use clearheap_text::BOLD;

use super::labels::{Look, number};
use super::picture::{Layer, Picture, Piece, State};
use clearheap_alloc::observer::Place;

/// With the topic before it, it fits 100 columns.
const WIDTH: usize = 76;

/// The strip around the chunk that holds `block`, in styles. A mapping of its own has none.
pub fn strip(picture: &Picture, block: Address) -> Option<String> {
    let middle = picture.covering(Layer::Chunk, block)?;
    let region = picture.covering(Layer::Region, block).filter(|it| it.state != State::Mapping)?;
    let chunks = |start, end| picture.within(Layer::Chunk, Span { start, end });
    let mut below = chunks(region.span.start, middle.span.start).rev().peekable();
    let mut above = chunks(middle.span.end, region.span.end).peekable();

    let mut room = WIDTH.saturating_sub(cell(&middle).len());
    let mut fits =
        |chunk: &&Piece| room.checked_sub(cell(chunk).len()).map(|left| room = left).is_some();
    let mut shown = VecDeque::from([&middle]);
    loop {
        let (lower, upper) = (below.next_if(&mut fits), above.next_if(&mut fits));
        if lower.or(upper).is_none() {
            break;
        }
        lower.into_iter().for_each(|chunk| shown.push_front(chunk));
        shown.extend(upper);
    }

    let styled = |chunk: &Piece| {
        let style = Look::of(chunk).style();
        let style = if *chunk == middle { style | BOLD.get_effects() } else { style };
        format!("{style}{}{style:#}", cell(chunk))
    };
    let cells: String = shown.into_iter().map(styled).collect();
    let (before, after) = (below.peek().map_or("", |_| "… "), above.peek().map_or("", |_| " …"));
    Some(format!("{before}{cells}{after}"))
}

/// A chunk in use goes by the call that returned it.
fn cell(chunk: &Piece) -> String {
    let name = match (chunk.state, Look::of(chunk)) {
        (State::Slab(slots), _) => {
            let (in_use, count) = (number(slots.in_use), number(slots.count));
            return format!("[slab: {in_use} of {count} slots in use]");
        }
        (_, Look::Tcache) => "tcache".into(),
        (State::Free(Place::Depot), _) => "depot".into(),
        (_, Look::Fastbin) => "fastbin".into(),
        (_, Look::Free) => "free".into(),
        (_, Look::Top) => "top".into(),
        _ => chunk.since.map_or("in use".into(), |call| format!("#{call}")),
    };
    format!("[{name}: {}]", number(chunk.span.len()))
}
