//! Who belongs to an ensemble: the server, group and weight lines, and changes to them.

mod compare;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::member::Member;
use super::message::{ConfigError, escaped};
use super::setting::Setting;
use super::sources::{self, Settings};
use super::{Address, keys};
use crate::id::{ServerId, Zxid};
use crate::quorum::QuorumRule;

/// One version of an ensemble's configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    /// The zxid of the reconfig that made it; zero for a static file.
    pub version: Zxid,
    pub members: BTreeMap<ServerId, Member>,
    rule: QuorumRule,
}

impl Membership {
    /// A standalone server's quorum. Its addresses are never bound or dialed.
    pub fn solo(id: ServerId) -> Membership {
        let address = |port| Address {
            host: "0.0.0.0".to_owned(),
            port,
        };
        let member = Member {
            quorum: address(0).into(),
            election: address(1).into(),
            observer: false,
            client: None,
            secure_client: None,
        };
        Membership::majority(BTreeMap::from([(id, member)]))
    }

    /// From the text that peers and txns carry. The result has at least one voter.
    pub fn parse(text: &[u8]) -> Result<Membership, String> {
        let membership = Settings::parse(Path::new("membership"), text)
            .and_then(|settings| Membership::from_dynamic(&settings))
            .map_err(|error| error.to_string())?;
        membership.with_voters(1)
    }

    /// The inverse of [`Membership::parse`], and the data of `/zookeeper/config`.
    pub fn text(&self) -> String {
        let mut lines = self.lines();
        lines.push(format!("version={:x}", self.version.0));
        lines.join("\n")
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.members.get(&id).is_some_and(|member| !member.observer)
    }

    pub fn voters(&self) -> impl Iterator<Item = ServerId> + Clone {
        let voters = self.members.iter().filter(|(_, member)| !member.observer);
        voters.map(|(id, _)| *id)
    }

    /// Whether there are two voters, and each quorum needs both.
    pub fn is_pair(&self) -> bool {
        self.voters().count() == 2 && self.voters().all(|id| !self.is_quorum(|it| it == id))
    }

    /// A member that has several addresses.
    pub fn multi_homed(&self) -> Option<ServerId> {
        let mut members = self.members.iter();
        members.find_map(|(&id, line)| (line.quorum.len() > 1).then_some(id))
    }

    pub fn weight(&self, id: ServerId) -> u64 {
        self.rule.weight(id)
    }

    /// Whether the voters for which `has` holds can decide for all.
    pub fn is_quorum(&self, has: impl Fn(ServerId) -> bool) -> bool {
        self.rule.is_met(self.voters(), has)
    }

    /// What a reconfig request asks for. `members` replaces everything, and wins over the two lists.
    pub fn reconfigured(
        &self,
        joining: Option<&[u8]>,
        leaving: Option<&[u8]>,
        members: Option<&[u8]>,
        version: Zxid,
        voters_min: usize,
    ) -> Result<Membership, String> {
        let text = |bytes: Option<&[u8]>| sources::text(bytes.unwrap_or_default());
        let next = match members {
            Some(_) => Membership::parse(text(members).replace(',', "\n").as_bytes())?,
            None => self.amended(&text(joining), &text(leaving))?,
        };
        Membership { version, ..next }.with_voters(voters_min.max(1))
    }

    /// From a source that may hold nothing but a membership.
    pub(super) fn from_dynamic(settings: &Settings) -> Result<Membership, ConfigError> {
        let mut membership = Membership::from_lines(settings)?;
        for (key, line) in settings.iter() {
            if key == "version" {
                membership.version = parse_version(&line.value)
                    .ok_or_else(|| line.error("write a zxid in hex, without 0x"))?;
            } else if !keys::is_membership(key) {
                return Err(line.error("only server, group and weight lines belong here"));
            }
        }
        Ok(membership)
    }

    /// From the server, group and weight lines among other settings. There may be none.
    pub(super) fn from_lines(settings: &Settings) -> Result<Membership, ConfigError> {
        let mut this = Membership::majority(BTreeMap::new());
        let servers = numbered(settings, "server.")?;
        for (&id, line) in &servers {
            let member = Member::parse(&line.value).map_err(|remedy| line.error(remedy))?;
            this.members.insert(ServerId(id), member);
        }
        for (id, line) in numbered(settings, "weight")? {
            let weight = line.integer(0..=i64::MAX, "votes")?;
            this.rule.set_weight(ServerId(id), weight.unsigned_abs());
        }
        let mut grouped = BTreeSet::new();
        for (number, line) in numbered(settings, "group")? {
            for id in line.value.trim_end_matches(':').split(':') {
                let id = id.trim().parse().map(ServerId).map_err(|_| {
                    line.error("write server ids with colons between them, such as 1:2:3")
                })?;
                if !grouped.insert(id) {
                    return Err(line.error(format!("server {id} is already in a group")));
                }
                if !this.is_voter(id) && !this.rule.weights().contains_key(&id) {
                    return Err(line.error(format!("server {id} is not a voter; take it out")));
                }
                this.rule.add_to_group(number, id);
            }
        }
        let ungrouped = this.voters().find(|id| !grouped.contains(id));
        match ungrouped.and_then(|id| servers.get(&id.0)) {
            Some(line) if !this.rule.weights().is_empty() => Err(line.error(
                "with groups or weights every voter needs a group; add it to a group.<number> line",
            )),
            _ => Ok(this),
        }
    }

    /// Every line but the version.
    pub fn lines(&self) -> Vec<String> {
        let servers = self.members.iter();
        let servers = servers.map(|(id, member)| format!("server.{id}={member}"));
        let groups = self.rule.groups().iter().map(|(number, group)| {
            let ids: Vec<String> = group.iter().map(ServerId::to_string).collect();
            format!("group.{number}={}", ids.join(":"))
        });
        let weights = self.rule.weights().iter();
        let weights = weights.map(|(id, weight)| format!("weight.{id}={weight}"));
        servers.chain(groups).chain(weights).collect()
    }

    fn majority(members: BTreeMap<ServerId, Member>) -> Membership {
        Membership {
            version: Zxid::ZERO,
            members,
            rule: QuorumRule::default(),
        }
    }

    fn with_voters(self, min: usize) -> Result<Membership, String> {
        match self.voters().count() {
            count if count < min => {
                Err(format!("too few voters: {count}, where {min} is the least"))
            }
            _ => Ok(self),
        }
    }

    /// Leavers go first, so that one request can hand an address from one server to another.
    fn amended(&self, joining: &str, leaving: &str) -> Result<Membership, String> {
        if !self.rule.groups().is_empty() {
            return Err("a membership with groups can only be replaced whole".to_owned());
        }
        let parse_id = |text: &str| {
            text.parse()
                .map(ServerId)
                .map_err(|_| format!("\"{}\" is not a server id", escaped(text)))
        };
        let mut members = self.members.clone();
        for leaver in items(leaving, ',') {
            members.remove(&parse_id(leaver)?);
        }
        // An index, because a request may list tens of thousands of joiners.
        let mut owners: BTreeMap<_, BTreeSet<ServerId>> = BTreeMap::new();
        for (&id, member) in &members {
            for socket in member.exclusive_sockets() {
                owners.entry(socket).or_default().insert(id);
            }
        }
        for joiner in items(joining, ',') {
            let invalid = |remedy: &str| format!("\"{}\": {remedy}", escaped(joiner));
            let [key, value] = items(joiner, '=').collect::<Vec<_>>()[..] else {
                return Err(invalid("write server.<number>=<addresses>"));
            };
            let id = parse_id(key.rsplit_once('.').map_or(key, |(_, id)| id))?;
            let member = Member::parse(value).map_err(invalid)?;
            if member.client.is_none() {
                return Err(invalid("a joining server needs a client port, after a ;"));
            }
            for socket in members
                .get(&id)
                .into_iter()
                .flat_map(Member::exclusive_sockets)
            {
                owners.entry(socket).or_default().remove(&id);
            }
            for socket in member.exclusive_sockets() {
                let owners = owners.entry(socket).or_default();
                if let Some(other) = owners.iter().find(|owner| **owner != id) {
                    return Err(invalid(&format!(
                        "server {other} has one of these addresses"
                    )));
                }
                owners.insert(id);
            }
            members.insert(id, member);
        }
        Ok(Membership::majority(members))
    }
}

/// Java reads a version as a signed long, so one with the top bit set is none.
pub fn parse_version(hex: &str) -> Option<Zxid> {
    let version = i64::from_str_radix(hex, 16).ok()?;
    version.try_into().ok().map(Zxid)
}

/// The lines of one family, by the number after the key's first dot.
fn numbered<'a>(
    settings: &'a Settings,
    family: &str,
) -> Result<BTreeMap<i64, &'a Setting>, ConfigError> {
    let mut lines = BTreeMap::new();
    for (key, line) in settings.iter().filter(|(key, _)| key.starts_with(family)) {
        let number = key.split_once('.').and_then(|(_, text)| text.parse().ok());
        let number = number.ok_or_else(|| {
            let family = family.trim_end_matches('.');
            line.error(format!("write this key as {family}.<number>"))
        })?;
        if let Some(first) = lines.insert(number, line) {
            return Err(line.error(format!("{} has the same number; keep one", first.origin)));
        }
    }
    Ok(lines)
}

fn items(list: &str, separator: char) -> impl Iterator<Item = &str> {
    let items = list.split(separator).map(sources::trim);
    items.filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests;
