//! Statistics, tables and targets.

/// One figure's measurements, one from each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    pub fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    /// Sorted, without the lowest and the highest quarter.
    pub fn middle_half(&self) -> Vec<f64> {
        let quarter = self.0.len() / 4;
        self.sorted()[quarter..self.0.len() - quarter].to_vec()
    }

    /// Round by round.
    #[must_use]
    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a - b).collect())
    }

    /// Round by round.
    #[must_use]
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }

    pub fn largest_magnitude(&self) -> f64 {
        self.0.iter().fold(0.0, |most, sample| sample.abs().max(most))
    }
}

/// Measures `N` things in turn, and starts each round one further on, so that drift in the
/// machine's speed falls on all alike.
pub fn alternate<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<f64>,
) -> anyhow::Result<[Samples; N]> {
    let mut samples = std::array::from_fn(|_| Samples::default());
    for round in 0..rounds {
        for which in (0..N).map(|i| (i + round) % N) {
            samples[which].0.push(measure(which)?);
        }
    }
    Ok(samples)
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}

pub fn row(name: &str, cells: &[String]) {
    println!("| {name} | {} |", cells.join(" | "));
}

#[derive(Default)]
pub struct Targets {
    met: usize,
    missed: Vec<String>,
}

impl Targets {
    pub fn at_least(&mut self, what: &str, figure: f64, target: f64) {
        self.note(figure >= target, format!("{what}: {figure:.2}, under {target:.2}"));
    }

    pub fn at_most(&mut self, what: &str, figure: f64, target: f64) {
        self.note(figure <= target, format!("{what}: {figure:.2}, over {target:.2}"));
    }

    fn note(&mut self, met: bool, otherwise: String) {
        if met { self.met += 1 } else { self.missed.push(otherwise) }
    }

    /// Returns whether all were met.
    pub fn print(&self) -> bool {
        println!("\n{} targets met, {} missed", self.met, self.missed.len());
        for miss in &self.missed {
            println!("- {miss}");
        }
        self.missed.is_empty()
    }
}
