//! Summaries of repeated measurements.

/// One quantity, measured at least once.
pub struct Sample {
    sorted: Vec<f64>,
}

impl Sample {
    pub fn of<T>(items: &[T], quantity: impl Fn(&T) -> f64) -> Self {
        let mut sorted: Vec<f64> = items.iter().map(quantity).collect();
        sorted.sort_by(f64::total_cmp);
        Self { sorted }
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The noise: the distance between the quartiles, as a percentage of the median.
    pub fn spread(&self) -> f64 {
        100.0 * (self.quantile(0.75) - self.quantile(0.25)) / self.median()
    }

    /// The median's standard error. Its rank varies as the number of heads among so many coins.
    pub fn error_of_median(&self) -> f64 {
        let fraction = 0.5 / (self.sorted.len() as f64).sqrt();
        (self.quantile(0.5 + fraction) - self.quantile(0.5 - fraction)) / 2.0
    }

    pub fn geometric_mean(&self) -> f64 {
        (self.sorted.iter().map(|value| value.ln()).sum::<f64>() / self.sorted.len() as f64).exp()
    }

    fn quantile(&self, fraction: f64) -> f64 {
        let rank = fraction * (self.sorted.len() - 1) as f64;
        let (low, high) = (self.sorted[rank.floor() as usize], self.sorted[rank.ceil() as usize]);
        low + (high - low) * rank.fract()
    }
}
