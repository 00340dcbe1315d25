//! What would make a step faster. Each rule looks for one cause, and asks the replay what it costs.

mod finding;
mod phrases;
mod replay;
mod rules;

use std::cmp::Reverse;

use crate::{Trace, sorting};
pub use finding::{Finding, FindingKind};
use replay::Job;

impl Trace {
    /// The largest gain first.
    pub fn findings(&self) -> Vec<Finding> {
        let job = Job::new(self);
        let mut findings = Vec::from_iter(rules::ALL.iter().flat_map(|rule| rule(&job)));
        rules::fold_into_slow_rank(&job, &mut findings);
        for finding in &mut findings {
            finding.at_ns = finding.at.since(self.began);
        }
        sorting::by_key(&mut findings, |finding| Reverse(finding.gain_ns));
        rules::hide_behind_loader(&mut findings);
        sorting::by_key(&mut findings, |finding| Reverse(finding.gain_ns));
        findings
    }
}
