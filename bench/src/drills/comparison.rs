//! What floodwall made of a drill, beside no filter and a rival.

pub struct Comparison<T> {
    /// With no filter, and with the rival. A quick run leaves them out.
    pub others: Option<[T; 2]>,
    pub ours: T,
}

impl<T> Comparison<T> {
    pub fn play<D>([none, rival, ours]: [D; 3], is_quick: bool, play: impl Fn(D) -> T) -> Self {
        Self { others: (!is_quick).then(|| [none, rival].map(&play)), ours: play(ours) }
    }

    pub fn unfiltered(&self) -> Option<&T> {
        self.others.as_ref().map(|it| &it[0])
    }

    pub fn cells(&self, show: impl Fn(&T) -> String) -> Vec<String> {
        let other = |n: usize| self.others.as_ref().map_or("-".to_owned(), |it| show(&it[n]));
        vec![other(0), other(1), show(&self.ours)]
    }
}
