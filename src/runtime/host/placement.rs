//! Which executor runs which role, and on which CPU.

use std::fmt;
use std::num::NonZeroUsize;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::config::Config;
use crate::runtime::error::{Context, ServeError};

/// One processor serves all shards, so more of them soon only add hops.
const EXECUTORS_MAX: usize = 6;

/// Roles are given by their executor's place in `cpus`.
#[derive(Clone, Debug)]
pub struct Placement {
    pub cpus: Vec<usize>,
    pub shards: Vec<usize>,
    pub processor: usize,
    pub log: usize,
    pub background: usize,
}

impl Placement {
    pub fn of_this_machine(config: &Config) -> Result<Placement, ServeError> {
        let mask = sched_getaffinity(None).context("read the CPU affinity")?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|&cpu| mask.is_set(cpu))
            .collect();
        if let Some(cpus) = &config.cores {
            return match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
                Some(&cpu) => Err(ServeError::Cores { cpu, allowed }),
                None => Ok(Placement::on(cpus.clone())),
            };
        }
        // This count respects the cgroup's quota.
        let quota = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Ok(Placement::choose(allowed, quota, config.my_id.unwrap_or(0)))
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
    fn on(cpus: Vec<usize>) -> Placement {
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
