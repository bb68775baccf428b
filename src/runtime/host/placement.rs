//! Which executor runs which role, and on which CPU.

use std::fmt;
use std::num::NonZeroUsize;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::config::Config;
use crate::runtime::error::{Context, ServeError};

/// One processor serves all shards, so more of them soon only add hops.
pub const EXECUTORS_MAX: usize = 6;

/// Roles are given by their executor's place in `cpus`.
#[derive(Clone, Debug)]
pub struct Placement {
    pub cpus: Vec<usize>,
    pub shards: Vec<usize>,
    pub processor: usize,
    pub log: usize,
    pub background: usize,
    /// Whether a cgroup's quota may allow less CPU time than the CPUs have.
    is_rationed: bool,
}

impl Placement {
    pub fn of_this_machine(config: &Config) -> Result<Placement, ServeError> {
        let mask = sched_getaffinity(None).context("read the CPU affinity")?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|&cpu| mask.is_set(cpu))
            .collect();
        // This count respects the cgroup's quota.
        let quota = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        // The count is never below one, so on one CPU it cannot show a quota.
        let is_rationed = quota < allowed.len() || allowed.len() == 1;
        let placement = match &config.cores {
            Some(cpus) => match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
                Some(&cpu) => return Err(ServeError::Cores { cpu, allowed }),
                None => Placement::on(cpus.clone()),
            },
            None => Placement::choose(allowed, quota, config.my_id.unwrap_or(0)),
        };
        Ok(Placement {
            is_rationed,
            ..placement
        })
    }

    /// Whether an executor can poll without taking time from another, or from a quota.
    pub fn has_time_to_spare(&self, executor: usize) -> bool {
        self.has_own_cpu(executor) && !self.is_rationed
    }

    pub fn has_own_cpu(&self, executor: usize) -> bool {
        let sharers = self.cpus.iter().filter(|&&cpu| cpu == self.cpus[executor]);
        sharers.count() == 1
    }

    /// Members that share a machine start from different CPUs.
    fn choose(mut allowed: Vec<usize>, quota: usize, my_id: u64) -> Placement {
        let (cpus, executors) = (allowed.len(), quota.min(allowed.len()).min(EXECUTORS_MAX));
        let stride = if cpus >= 2 * executors { executors } else { 1 };
        allowed.rotate_left(my_id as usize % cpus * stride % cpus);
        allowed.truncate(executors);
        Placement::on(allowed)
    }

    /// A hop between cores costs more than a role's work, so roles part only when cores abound.
    pub fn on(cpus: Vec<usize>) -> Placement {
        let (processor, log, background) = match cpus.len() {
            1 => (0, 0, 0),
            2 => (0, 0, 1),
            3 => (0, 1, 2),
            _ => (1, 2, 3),
        };
        let shards = [0].into_iter().chain(4..cpus.len()).collect();
        Placement {
            cpus,
            shards,
            processor,
            log,
            background,
            is_rationed: false,
        }
    }

    pub fn roles_of(&self, executor: usize) -> Vec<&'static str> {
        let roles = [
            ("network", self.shards.contains(&executor)),
            ("processor", self.processor == executor),
            ("log", self.log == executor),
            ("background", self.background == executor),
        ];
        roles
            .into_iter()
            .filter_map(|(role, here)| here.then_some(role))
            .collect()
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self
            .cpus
            .iter()
            .enumerate()
            .map(|(at, cpu)| format!("CPU {cpu}: {}", self.roles_of(at).join(", ")));
        f.write_str(&each.collect::<Vec<_>>().join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_fold_onto_the_cores_there_are() {
        let shown = |cpus: &[usize], quota, my_id| {
            Placement::choose(cpus.to_vec(), quota, my_id).to_string()
        };
        assert_eq!(
            shown(&[5], 1, 0),
            "CPU 5: network, processor, log, background"
        );
        assert_eq!(
            shown(&[0, 1], 2, 1),
            "CPU 1: network, processor, log; CPU 0: background"
        );
        assert_eq!(
            shown(&[0, 1, 2], 3, 0),
            "CPU 0: network, processor; CPU 1: log; CPU 2: background"
        );
        assert_eq!(
            shown(&[0, 1, 2, 3, 4, 5], 2, 2),
            "CPU 4: network, processor, log; CPU 5: background"
        );
        assert_eq!(
            shown(&[0, 1, 2, 3, 4], 5, 0),
            "CPU 0: network; CPU 1: processor; CPU 2: log; CPU 3: background; CPU 4: network"
        );
    }
}
