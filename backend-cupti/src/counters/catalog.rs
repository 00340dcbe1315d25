//! What `gputrace metrics` asks. Do so in a process of its own: with no driver, some releases of CUPTI crash.

use std::path::Path;

use gputrace_core::{Error, Preset, Result};
use gputrace_cuda_driver::driver::Driver;

use super::api::Api;
use super::host::{Metric, ProfilerHost, Purpose};
use super::metric_set::MetricSet;
use super::presets;
use crate::discovery;
use crate::sys::SUCCESS;

pub struct MetricCatalog {
    host: ProfilerHost,
    /// No other kind of chip is among the GPUs.
    pub is_the_only_chip: bool,
}

impl MetricCatalog {
    /// With no `chip`, that of the first GPU.
    pub fn open(cupti: Option<&Path>, chip: Option<&str>, purpose: Purpose) -> Result<Self> {
        // The search for CUPTI looks at the loaded driver's version.
        let driver = Driver::load().ok();
        let name_one = "Name a chip with --chip, such as GH100, which needs no GPU.";
        let gpus = match chip {
            Some(_) => 0,
            None => driver.as_ref().and_then(start_and_count).ok_or(Error::new("there is no NVIDIA GPU", name_one))?,
        };
        let api = Api::open(&discovery::load(cupti)?.1)?;
        let chips = (0..gpus as u32).map(|device| api.chip_of(device)).collect::<Result<Vec<_>>>();
        let chips = chips.map_err(|error| Error::new(error.problem, format!("{} {name_one}", error.remedy)))?;
        let chip = chips.first().cloned().or(chip.map(str::to_uppercase)).unwrap_or_default();
        let is_the_only_chip = chips.iter().all(|other| *other == chip);
        Ok(Self { host: ProfilerHost::open(api, &chip, purpose, Vec::new())?, is_the_only_chip })
    }

    pub fn chip(&self) -> &str {
        self.host.chip()
    }

    /// The presets, nvprof's names, and then the chip's own by name.
    pub fn metrics(&self) -> Result<Vec<Metric>> {
        let mut metrics = if self.host.purpose() == Purpose::Kernels { self.short_names() } else { Vec::new() };
        let mut names = self.host.names()?;
        // The few with capitals are for NVIDIA's own tools.
        names.sort_by_cached_key(|name| (name.starts_with(char::is_uppercase), name.clone()));
        for name in names {
            if let Some(metric) = self.host.metric(&name) {
                metrics.push(Metric { name, ..metric });
            }
        }
        Ok(metrics)
    }

    /// The presets and those of nvprof's names that the chip can give, each described by what it stands for.
    fn short_names(&self) -> Vec<Metric> {
        let has = |name: &&str| self.host.metric(name).is_some();
        let short =
            |name: &str, unit: &str, description| Metric { name: name.into(), unit: unit.into(), description, kind: 0 };
        let term =
            |&(name, factor): &(&str, f64)| if factor == 1.0 { name.into() } else { format!("{factor} * {name}") };
        let mut metrics = Vec::new();
        for &preset in Preset::ALL {
            let members = Vec::from_iter(presets::of_preset(preset).into_iter().filter(has));
            metrics.push(short(preset.name(), "preset", members.join(", ")));
        }
        for (old, terms) in presets::OLD_NAMES {
            if terms.iter().all(|(name, _)| has(name)) {
                metrics.push(short(old, "nvprof", Vec::from_iter(terms.iter().map(term)).join(" + ")));
            }
        }
        metrics
    }

    /// One of the chip's own, with or without a suffix, and the suffixes that it takes.
    pub fn describe(&self, name: &str) -> Option<(Metric, Vec<String>)> {
        self.host.metric(name).map(|metric| (metric.clone(), self.host.suffixes(&metric)))
    }

    /// The metrics that these names stand for, and how many passes they need.
    pub fn plan(self, names: &[String]) -> Result<(Vec<Metric>, u32)> {
        let set = MetricSet::new(self.host, names)?;
        Ok((set.metrics().to_vec(), set.config().passes()))
    }
}

/// `None` if the driver does not start, or has no GPU.
fn start_and_count(driver: &Driver) -> Option<i32> {
    // SAFETY: takes a number.
    if unsafe { (driver.init)(0) } != SUCCESS {
        return None;
    }
    driver.gpu_count().filter(|&gpus| gpus > 0)
}
