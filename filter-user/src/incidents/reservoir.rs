//! A bounded sample of weighted items, whose weights still add up rightly.
//!
//! This is priority sampling (Duffield, Lund and Thorup, 2007).

#[derive(Clone)]
pub struct Reservoir<T> {
    size: usize,
    /// Each with its priority and its weight.
    items: Vec<(f64, f64, T)>,
    /// The highest priority that has been let go.
    threshold: f64,
}

impl<T> Reservoir<T> {
    pub fn new(size: usize) -> Self {
        Self { size, items: Vec::new(), threshold: 0.0 }
    }

    pub fn offer(&mut self, weight: f64, item: impl FnOnce() -> T) {
        let priority = weight / (1.0 - fastrand::f64());
        if priority > self.threshold {
            self.items.push((priority, weight, item()));
        }
        if self.items.len() > self.size + self.size / 4 {
            self.trim();
        }
    }

    /// Brings it down to its size, which it may otherwise pass by a quarter.
    pub fn trim(&mut self) {
        if self.items.len() > self.size {
            self.threshold =
                self.items.select_nth_unstable_by(self.size, |a, b| b.0.total_cmp(&a.0)).1.0;
            self.items.truncate(self.size);
        }
    }

    /// Each item, with the weight that it stands for.
    pub fn iter(&self) -> impl Iterator<Item = (&T, f64)> + Clone {
        self.items.iter().map(|(_, weight, item)| (item, weight.max(self.threshold)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weights_of_each_kind_add_up_to_those_that_were_offered() {
        fastrand::seed(1);
        let (mut reservoir, mut sums) = (Reservoir::new(4000), [0.0; 3]);
        for _ in 0..300_000 {
            let kind = fastrand::usize(..3);
            let weight = f64::from(fastrand::u32(1..[100, 200, 700][kind]));
            sums[kind] += weight;
            reservoir.offer(weight, || kind);
        }
        assert!(reservoir.iter().count() <= 5000);
        for (kind, sum) in sums.into_iter().enumerate() {
            let kept: f64 = reservoir.iter().filter(|it| *it.0 == kind).map(|it| it.1).sum();
            assert!((kept / sum - 1.0).abs() < 0.15, "{kept} for {sum}");
        }
    }
}
