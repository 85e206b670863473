//! Figures from several runs.

/// The median of some figures, and their range.
pub struct Spread {
    pub median: f64,
    low: f64,
    high: f64,
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        Self { median: sorted[sorted.len() / 2], low: sorted[0], high: sorted[sorted.len() - 1] }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} ({}–{})", short(self.median), short(self.low), short(self.high))
    }
}

/// To three digits.
pub fn short(figure: f64) -> String {
    let excess = if figure.is_normal() { figure.log10().floor() as i32 - 2 } else { 0 };
    let unit = 10f64.powi(excess);
    format!("{:.*}", (-excess).clamp(0, 3) as usize, (figure / unit).round() * unit)
}
