//! The heap and the resident memory over time, in a bounded number of steps.

use crate::trace::Time;

/// When there would be more, pairs of steps become one.
const MAX_STEPS: u64 = 1024;
/// The recorder writes the time no more often.
const SHORTEST_STEP: Time = Time(100);

pub struct Timeline {
    pub start: Time,
    pub end: Time,
    pub step: Time,
    /// Never empty. The last is that of `end`.
    pub steps: Vec<Step>,
    pub peak_time: Time,
    pub peak_resident: u64,
    peak_heap: f64,
    resident: u64,
}

/// The most bytes that there were during a step.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub heap: f64,
    pub resident: u64,
}

impl Step {
    pub fn highest(steps: &[Self]) -> Self {
        steps.iter().fold(Self::default(), |most, step| Self {
            heap: most.heap.max(step.heap),
            resident: most.resident.max(step.resident),
        })
    }
}

impl Timeline {
    pub fn new(start: Time) -> Self {
        Self {
            start,
            end: start,
            step: SHORTEST_STEP,
            steps: vec![Step::default()],
            peak_time: start,
            peak_resident: 0,
            peak_heap: 0.0,
            resident: 0,
        }
    }

    /// Returns whether it is a new peak.
    #[inline(always)]
    pub fn note_heap(&mut self, bytes: f64) -> bool {
        let step = self.last();
        if bytes > step.heap {
            step.heap = bytes;
        }
        let is_peak = bytes > self.peak_heap;
        if is_peak {
            (self.peak_heap, self.peak_time) = (bytes, self.end);
        }
        is_peak
    }

    pub fn note_resident(&mut self, bytes: u64) {
        self.resident = bytes;
        self.peak_resident = self.peak_resident.max(bytes);
        self.last().resident = self.last().resident.max(bytes);
    }

    /// Only what comes from now on can be a peak.
    pub fn restart_peaks(&mut self, heap: f64) {
        (self.peak_heap, self.peak_resident, self.peak_time) = (heap, self.resident, self.end);
    }

    /// The heap has had this size since the last event.
    pub fn advance(&mut self, time: Time, heap: f64) {
        self.end = self.end.max(time);
        let passed = self.end.0 - self.start.0;
        while passed / self.step.0 >= MAX_STEPS {
            self.steps = self.steps.chunks(2).map(Step::highest).collect();
            self.step.0 *= 2;
        }
        self.steps
            .resize((passed / self.step.0) as usize + 1, Step { heap, resident: self.resident });
    }

    #[inline(always)]
    fn last(&mut self) -> &mut Step {
        self.steps.last_mut().expect("there is always a step")
    }
}
