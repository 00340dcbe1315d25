//! How much of the work a family of ranges must hold to be the step, in a report and while the program runs.

/// Of the work from the family's first range on, the share that is launched inside its ranges.
#[derive(Clone, Copy)]
pub struct HeldShare(pub f64);

impl HeldShare {
    /// For ranges that are called a step, or that come once in each period of the launches.
    pub fn confirms_a_step(self) -> bool {
        self.0 >= 0.75
    }

    /// For any ranges, where the launches have no period.
    pub fn is_better_than_no_step(self) -> bool {
        self.0 >= 0.5
    }
}
