//! Which executor runs which role, and on which CPU.

use std::fmt;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::config::Config;
use crate::runtime::error::{Context, ServeError};

/// One processor serves all shards, so more of them soon only add hops.
const EXECUTORS_MAX: usize = 6;
/// The inode that Linux gives the machine's own namespace of processes.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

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
    /// Why the kernel places the threads, if it does. `cpus` then gives only their number.
    unpinned_since: Option<&'static str>,
}

/// Tells the machine's other servers that a CPU is taken, for as long as this process holds it.
pub struct CpuClaim(#[expect(dead_code)] Option<UnixDatagram>);

impl CpuClaim {
    /// `None` if another server has it. The name is in no directory, and goes with its process.
    fn take(cpu: usize) -> Option<CpuClaim> {
        let name = SocketAddr::from_abstract_name(format!("ringkeeper/cpu/{cpu}"));
        match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => None,
            bound => Some(CpuClaim(bound.ok())),
        }
    }
}

impl Placement {
    pub fn of_this_machine(config: &Config) -> Result<(Placement, Vec<CpuClaim>), ServeError> {
        let mask = sched_getaffinity(None).context("read the CPU affinity")?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|&cpu| mask.is_set(cpu))
            .collect();
        // This count respects the cgroup's quota.
        let quota = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let namespace = std::fs::metadata("/proc/self/ns/pid").map(|it| it.ino());
        let obstacle = if sched_setaffinity(None, &mask).is_err() {
            Some("sched_setaffinity is denied")
        } else if config.cores.is_some() {
            None
        } else if quota < allowed.len() {
            Some("the CPU quota is less than the CPUs that are allowed")
        } else if !namespace.is_ok_and(|it| it == FIRST_PID_NAMESPACE) {
            Some("a container cannot see what else runs on its CPUs")
        } else {
            None
        };
        let (mut placement, claims) = match &config.cores {
            Some(cpus) => match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
                Some(&cpu) => return Err(ServeError::Cores { cpu, allowed }),
                None => {
                    let claims = cpus.iter().copied().filter_map(CpuClaim::take);
                    (Placement::on(cpus.clone()), claims.collect())
                }
            },
            None => Placement::choose(&allowed, quota, |cpu| {
                obstacle.is_none().then(|| CpuClaim::take(cpu))?
            }),
        };
        placement.unpinned_since = obstacle.or(placement.unpinned_since);
        // The count is never below one, so on one CPU it cannot show a quota.
        placement.is_rationed = quota < allowed.len() || allowed.len() == 1;
        Ok((placement, claims))
    }

    /// Gives the calling thread, and those that it starts, this executor's CPU.
    pub fn pin(&self, executor: usize) {
        let mut only = CpuSet::new();
        only.set(self.cpus[executor]);
        if self.unpinned_since.is_none()
            && let Err(error) = sched_setaffinity(None, &only)
        {
            let cpu = self.cpus[executor];
            tracing::warn!("cannot pin a thread to CPU {cpu}: {error}; the kernel places it");
        }
    }

    /// Whether an executor can poll without taking time from another, or from a quota.
    pub fn has_time_to_spare(&self, executor: usize) -> bool {
        self.has_own_cpu(executor) && !self.is_rationed
    }

    pub fn has_own_cpu(&self, executor: usize) -> bool {
        let sharers = self.cpus.iter().filter(|&&cpu| cpu == self.cpus[executor]);
        sharers.count() == 1
    }

    /// Pins only if `claim` gets a CPU for every executor.
    fn choose<Claim>(
        allowed: &[usize],
        quota: usize,
        claim: impl Fn(usize) -> Option<Claim>,
    ) -> (Placement, Vec<Claim>) {
        let executors = quota.min(allowed.len()).min(EXECUTORS_MAX);
        let free = allowed.iter().filter_map(|&cpu| Some((cpu, claim(cpu)?)));
        let (cpus, claims): (Vec<_>, _) = free.take(executors).unzip();
        if cpus.len() == executors {
            return (Placement::on(cpus), claims);
        }
        let mut placement = Placement::on(allowed[..executors].to_vec());
        placement.unpinned_since = Some("another server has the CPUs");
        (placement, Vec::new())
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
            unpinned_since: None,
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
        let each = self.cpus.iter().enumerate().map(|(at, cpu)| {
            let roles = self.roles_of(at).join(", ");
            match self.unpinned_since {
                None => format!("CPU {cpu}: {roles}"),
                Some(_) => format!("executor {at}: {roles}"),
            }
        });
        f.write_str(&each.collect::<Vec<_>>().join("; "))?;
        (self.unpinned_since).map_or(Ok(()), |why| write!(f, "; not pinned, since {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CPUs below `taken` are another server's.
    fn shown(cpus: &[usize], taken: usize) -> String {
        let claim = |cpu| (cpu >= taken).then_some(());
        Placement::choose(cpus, cpus.len(), claim).0.to_string()
    }

    #[test]
    fn roles_fold_onto_the_cores_there_are() {
        assert_eq!(shown(&[5], 0), "CPU 5: network, processor, log, background");
        assert_eq!(
            shown(&[0, 1], 0),
            "CPU 0: network, processor, log; CPU 1: background"
        );
        assert_eq!(
            shown(&[0, 1, 2], 0),
            "CPU 0: network, processor; CPU 1: log; CPU 2: background"
        );
        assert_eq!(
            shown(&[0, 1, 2, 3, 4], 0),
            "CPU 0: network; CPU 1: processor; CPU 2: log; CPU 3: background; CPU 4: network"
        );
    }

    #[test]
    fn a_second_server_takes_other_cpus_or_none() {
        let twelve = Vec::from_iter(0..12);
        assert!(shown(&twelve, 6).starts_with("CPU 6: network; CPU 7: processor"));
        assert!(shown(&twelve, 7).ends_with("not pinned, since another server has the CPUs"));
    }
}
