//! A figure over the calls of a trace, in bounded memory.

use serde::Serialize;

/// Enough for a chart as wide as a screen.
const MAX_POINTS: usize = 1024;

/// The highest value in each run of `calls_per_point` calls, so that no peak is lost.
#[derive(Debug, Serialize)]
pub struct Timeline {
    calls_per_point: u64,
    points: Vec<usize>,
    /// The calls that the last point still has room for.
    #[serde(skip)]
    room: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { calls_per_point: 1, points: Vec::new(), room: 0 }
    }
}

impl Timeline {
    /// Adds the value after one more call.
    #[inline]
    pub fn push(&mut self, value: usize) {
        match self.points.last_mut() {
            Some(last) if self.room > 0 => *last = value.max(*last),
            _ => self.begin_point(value),
        }
        self.room -= 1;
    }

    fn begin_point(&mut self, value: usize) {
        if self.points.len() == MAX_POINTS {
            self.points = self.points.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
            self.calls_per_point *= 2;
        }
        self.points.push(value);
        self.room = self.calls_per_point;
    }

    /// The highest value of all.
    pub fn peak(&self) -> usize {
        self.points.iter().copied().max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_of_one_call_keeps_its_height_and_its_place() {
        let mut timeline = Timeline::default();
        (0..100_000).for_each(|call| timeline.push(if call == 4321 { 9 } else { 1 }));
        assert!(timeline.points.len() <= MAX_POINTS);
        assert_eq!(timeline.points.len() as u64, 100_000_u64.div_ceil(timeline.calls_per_point));
        assert_eq!(timeline.points[4321 / timeline.calls_per_point as usize], 9);
        assert_eq!(timeline.peak(), 9);
    }
}
