//! Means, and how far they can be trusted.

/// Some measurements of one thing, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Extend<f64> for Sample {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, values: I) {
        for value in values {
            let step = value - self.mean;
            self.count += 1.0;
            self.mean += step / self.count;
            self.squares += step * (value - self.mean);
        }
    }
}

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Sample {
        let mut sample = Sample::default();
        sample.extend(values);
        sample
    }
}

impl Sample {
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The standard deviation of one measurement.
    pub fn deviation(&self) -> f64 {
        (self.squares / (self.count - 1.0).max(1.0)).sqrt()
    }

    /// That of the mean.
    pub fn error(&self) -> f64 {
        self.deviation() / self.count.max(1.0).sqrt()
    }

    /// The true mean is within this much of ours in 95 cases of 100.
    pub fn margin(&self) -> f64 {
        student(self.count - 1.0) * self.error()
    }

    pub fn percent_of_mean(&self, value: f64) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * value / self.mean }
    }
}

/// The 97.5% point of Student's distribution. From 3 degrees of freedom on, its series around the normal one is close enough.
fn student(degrees: f64) -> f64 {
    if degrees < 3.0 {
        return if degrees < 2.0 { 12.706 } else { 4.303 };
    }
    [1.5896, 2.5558, 2.8225, 2.3723, 1.96].into_iter().fold(0.0, |sum, term| sum / degrees + term)
}

#[test]
fn the_margin_is_that_of_the_tables() {
    for (degrees, right) in [(1.0, 12.706), (3.0, 3.182), (9.0, 2.262), (30.0, 2.042)] {
        assert!((student(degrees) - right).abs() < 0.005, "{degrees}");
    }
    let sample = Sample::from_iter([2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0]);
    assert_eq!(format!("{} {:.3} {:.2}", sample.mean(), sample.deviation(), sample.margin()), "5 2.138 1.79");
}
